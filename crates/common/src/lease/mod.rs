//! Leader election on a watched Lease.
//!
//! `election` decides, as a pure state machine; `candidate` does its I/O and works the gate.

mod candidate;
mod election;
mod evidence;
mod identity;
mod object;
#[cfg(test)]
mod simulation;

pub(crate) use candidate::{Candidate, Leadership};
pub use election::Timings;
pub(crate) use identity::Identity;
pub use object::{Lease, Sighting, sightings};

/// The Go operator's own name, so that the two can never mint at once.
pub const CRED_CONTROLLER: &str = "cloud-credential-operator-leader";
pub const STATUS_CONTROLLER: &str = "status-controller-leader";
pub const CCM_RESTARTER: &str = "ccm-restarter-leader";

/// The Lease of a shard of cred-controller, or of the unsharded one.
pub fn of_shard(shard: Option<&str>) -> String {
    shard.map_or_else(|| CRED_CONTROLLER.to_owned(), |shard| format!("{CRED_CONTROLLER}-{shard}"))
}
