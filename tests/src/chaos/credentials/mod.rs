//! The life cycles of a CredentialsRequest, on each cloud that mints.

mod beside;
mod consumer;
mod federation;
mod holds;
mod lane;
mod lateness;
mod life;
mod observation;
mod root;
mod script;
mod shards;
mod subject;

pub use self::lane::Lane;
pub use self::life::Life;
pub use self::subject::Subject;
use super::explorer::{self, Choice, Report};

/// Runs this many lanes on one cloud, and prints a line for each point.
pub async fn explore<C: Subject>(lanes: usize, choice: &Choice) -> Report {
    explorer::explore(Lane::<C>::start, lanes, choice).await
}
