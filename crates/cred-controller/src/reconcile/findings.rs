//! What a pass has to report when it ends.

use std::time::Duration;

use keyturn_clouds::failure::{Failure, Result};
use serde_json::Value;
use tokio::time::Instant;

#[derive(Debug)]
pub enum Outcome {
    /// Not ours to serve or to report on, for now.
    Untouched,
    Ignored,
    Stale,
    Served,
    Failed(Failure),
}

/// Where a rotation stands: the reason and message of condition `Rotating`.
#[derive(Debug)]
pub struct Phase {
    pub reason: &'static str,
    pub message: String,
}

impl Phase {
    pub fn new(reason: &'static str, message: impl Into<String>) -> Self {
        Self { reason, message: message.into() }
    }
}

/// What a pass learned on its way.
#[derive(Default)]
pub struct Findings {
    /// The Secret or its identity is known not to be in order, so a failure unprovisions the request.
    pub spoiled: bool,
    pub hand_made: bool,
    pub wrote_data: bool,
    /// Something is wrong, though the request is served.
    pub(super) complaint: Option<Failure>,
    /// The new fields of `providerStatus`.
    pub provider_status: Option<Value>,
    pub rotation: Option<Phase>,
    pub leftovers: Option<Result<()>>,
    pub wake: Option<Duration>,
    pub resync: Option<Instant>,
}

impl Findings {
    pub fn complain(&mut self, failure: Failure) {
        self.complaint.get_or_insert(failure);
    }

    pub(super) fn failure<'a>(&'a self, outcome: &'a Outcome) -> Option<&'a Failure> {
        match outcome {
            Outcome::Failed(failure) => Some(failure),
            _ => self.complaint.as_ref(),
        }
    }
}
