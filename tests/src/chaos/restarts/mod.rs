//! The life cycles of a workload that `ccm-restarter` follows, with the real workload controllers.

mod lane;
mod life;
mod observation;
mod pods;

pub use self::lane::RestarterLane;
pub use self::life::RestarterLife;
use super::explorer::{self, Choice, Report};

/// Runs this many lanes, and prints a line for each point.
pub async fn explore_restarter(lanes: usize, choice: &Choice) -> Report {
    explorer::explore(RestarterLane::start, lanes, choice).await
}
