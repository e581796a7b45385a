//! What a busy and distributed AWS does to its clients: it throttles them, and its servers learn late of what is new.
//!
//! The delay is counted in calls and not in seconds, so that a slow machine cannot sit it out.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use http::StatusCode;

use crate::Call;

#[derive(Default)]
pub(super) struct Strain {
    /// How many calls fail on each new user, role or key.
    pub delay: usize,
    /// The least time between two calls that are accepted.
    pub gap: Duration,
    accepted: Option<Instant>,
    /// The failures that each new user or role has left.
    identities: BTreeMap<String, usize>,
    /// For each new key, whether it has been used, and the failures that it has left after that first success.
    keys: BTreeMap<String, (bool, usize)>,
}

impl Strain {
    /// The status, code and message with which this call is turned away.
    pub fn refusal(&mut self, call: &Call) -> Option<(StatusCode, &'static str, String)> {
        if self.accepted.is_some_and(|at| at.elapsed() < self.gap) {
            return Some((StatusCode::BAD_REQUEST, "Throttling", "Rate exceeded".into()));
        }
        self.accepted = Some(Instant::now());
        if let Some((is_used, left @ 1..)) = self.keys.get_mut(&call.caller)
            && std::mem::replace(is_used, true)
        {
            *left -= 1;
            let message = "The security token included in the request is invalid.";
            return Some((StatusCode::FORBIDDEN, "InvalidClientTokenId", message.into()));
        }
        let left = self
            .identities
            .get_mut(&call.target)
            .filter(|left| **left > 0 && !matches!(call.op.as_str(), "CreateUser" | "CreateRole"))?;
        *left -= 1;
        let kind = if call.op.contains("Role") { "role" } else { "user" };
        let message = format!("The {kind} with name {} cannot be found.", call.target);
        Some((StatusCode::NOT_FOUND, "NoSuchEntity", message))
    }

    pub fn made_identity(&mut self, name: &str) {
        self.identities.insert(name.to_owned(), self.delay);
    }

    pub fn made_key(&mut self, id: String) {
        self.keys.insert(id, (false, self.delay));
    }

    pub fn has_spread(&self, id: &str) -> bool {
        self.keys.get(id).is_none_or(|(_, left)| *left == 0)
    }
}
