//! Keeps the cloud's view of the cluster's token issuer current, and tells requests which providers to trust.
//!
//! The leader without a shard does the work, and writes a record. Requests read only that, so shards need no more.
//! Nothing here makes a call or starts a watch until something asks for federation.

mod gauges;
mod keeper;
mod record;
mod round;
mod rule;
mod survey;
mod trust;

pub use keeper::Keeper;
pub use trust::Issuer;
