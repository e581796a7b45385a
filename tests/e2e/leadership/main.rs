//! Leadership, with the real binaries. A claim runs for all three controllers at once, on one cluster.
//!
//! Most Leases here last for hours, so that only a release or a proof of death can explain a handover.

mod expiry;
mod fixtures;
mod handover;
mod mint;
mod panic;
mod process;
mod rollout;
