//! The promises, and those of their checks that need only the recorded calls.

use std::collections::{BTreeSet, HashMap};
use std::fmt;

use crate::Call;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Promise {
    CredentialWorks,
    NothingLeaks,
    ForeignUntouched,
    OneWriter,
    SameEnd,
    Quiet,
    KeepsRunning,
    /// No pod outlives a change of what it consumes.
    ChangeTakenUp,
    /// A change costs one rollout, or one eviction of each pod, and nothing else costs any.
    OneRestart,
    /// A restart takes at most one pod out of service.
    OneAtATime,
}

#[derive(Clone, Debug)]
pub struct Breach {
    pub promise: Promise,
    pub evidence: String,
    /// The calls of the trial, and the ends of the controllers' logs.
    pub trace: String,
}

pub type Kept<T = ()> = Result<T, Breach>;

impl Promise {
    pub(super) fn broken(self, evidence: impl fmt::Display) -> Breach {
        Breach { promise: self, evidence: format!("{evidence:#}"), trace: String::new() }
    }

    pub(super) fn untouched_unless(allowed: bool, write: &Call) -> Kept {
        if allowed {
            Ok(())
        } else {
            Err(Self::ForeignUntouched.broken(format!("{} {}", write.op, write.target)))
        }
    }
}

impl fmt::Display for Breach {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:?} is broken: {}\n{}", self.promise, self.evidence, self.trace)
    }
}

/// Follows the writes of the Leases, to know who else may write.
#[derive(Default)]
pub struct Writers(HashMap<String, BTreeSet<String>>);

impl Writers {
    /// Takes the API server's writes in their order of arrival.
    pub fn check(&mut self, call: &Call) -> Kept {
        if call.op.ends_with(" leases") {
            let holders = self.0.entry(call.target.clone()).or_default();
            match call.status {
                Some(..300) => *holders = BTreeSet::from([call.caller.clone()]),
                // With no answer, it may or may not have been applied.
                None => drop(holders.insert(call.caller.clone())),
                Some(_) => {}
            }
        } else if !self.0.values().any(|holders| holders.contains(&call.caller)) {
            return Err(Promise::OneWriter.broken(format!("{} {} came from a standby", call.op, call.target)));
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn write(caller: &str, op: &str, target: &str, status: u16) -> Call {
        let (caller, op, target) = (caller.into(), op.into(), target.into());
        Call { caller, op, target, write: true, status: Some(status), ..Call::default() }
    }

    #[test]
    fn only_the_last_pod_to_write_a_lease_may_write_anything_else() {
        let mut writers = Writers::default();
        let mut allows = |caller, op, status| writers.check(&write(caller, op, "n/x", status)).is_ok();
        assert!(allows("a", "create leases", 201) && allows("b", "update leases", 409));
        assert!(allows("a", "patch secrets", 200) && !allows("b", "patch secrets", 200));
        assert!(allows("b", "update leases", 200) && !allows("a", "patch secrets", 409));
    }
}
