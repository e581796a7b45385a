//! The edge of the life cycle: all that one request's pass reads from and writes to the cluster and the cloud.

mod admit;
mod announce;
mod apply;
mod carried;
mod claim;
mod context;
mod detour;
mod federation;
mod history;
mod identity;
mod kept;
mod locks;
mod mode;
mod observe;
mod ownership;
mod pass;
pub mod phase;
mod pods;
mod policies;
mod read;
mod ready;
mod report;
mod role;
mod status;
mod stuck_pods;
mod target;
mod token_check;
mod view;

pub use announce::declare_metrics;
pub use context::Context;
pub use pass::run;
