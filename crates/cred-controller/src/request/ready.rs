//! Condition `Ready` and the fields behind `kubectl get`: the rest of the status in short, for people and tools.

use jiff::Timestamp;
use keyturn_common::api::Condition;
use keyturn_common::api::request::{CredentialsRequest, RequestStatus, condition};
use keyturn_common::text;
use keyturn_rules::stored::state::State;

use super::view::View;
use crate::lifecycle::desired::Desired;

/// The reasons of a failure that mean that the request does not get what it asks for, whatever its Secret holds.
const REFUSALS: [&str; 2] = [condition::INVALID_REQUEST, condition::POLICY_DENIED];
/// A new key's age is first known by our clock, and then by the cloud's. That is no reason for a write.
const SAME_TIME_SECONDS: u64 = 60;

/// Why a request does not have the role that it asks for, though it may be served as it was.
pub struct Unready {
    pub reason: &'static str,
    pub message: String,
}

/// How a request is being served.
pub struct Summary {
    mode: &'static str,
    key_created: Option<Timestamp>,
    next_rotation: Option<Timestamp>,
}

impl Summary {
    pub fn of(view: &View) -> Option<Self> {
        let mode = match view.seen.desired {
            Desired::Minted => "mint",
            Desired::Federated => "federate",
            Desired::RootCopy => "passthrough",
            Desired::Token => "token",
            Desired::Unmanaged => "manual",
            Desired::Absent => return None,
        };
        let key = view.seen.published_key();
        let state = view.secret.as_deref().and_then(State::of);
        let key_created = state.filter(|state| key == Some(state.key.as_str())).map(|state| state.created);
        Some(Self { mode, key_created, next_rotation: view.seen.rotate_at() })
    }

    fn record(&self, status: &mut RequestStatus) {
        let stored = status.next_rotation.as_ref().and_then(|text| text.parse::<Timestamp>().ok());
        let is_close = |stored: &Timestamp| {
            self.next_rotation
                .is_some_and(|at| at.as_second().abs_diff(stored.as_second()) < SAME_TIME_SECONDS)
        };
        status.next_rotation = stored.filter(is_close).or(self.next_rotation).map(|at| format!("{at:.0}"));
        status.key_created = self.key_created.map(|at| format!("{at:.0}"));
        status.mode = Some(self.mode.to_owned());
    }
}

/// Completes a status whose other conditions are up to date. `served` is `None` if the pass did not serve the request.
pub fn complete(
    status: &mut RequestStatus,
    request: &CredentialsRequest,
    served: Option<&Summary>,
    unready: Option<&Unready>,
    now: Timestamp,
) {
    served.into_iter().for_each(|summary| summary.record(status));
    status.observed_generation = Some(request.metadata.generation());
    let at = status.conditions.iter().position(|found| found.kind == condition::READY);
    let mut ready = at.map_or_else(Condition::default, |at| status.conditions.remove(at));
    ready.kind = condition::READY.to_owned();
    // A pass that failed has not seen whatever made it False to be over.
    let may_be_ready = served.is_some() || at.is_none() || ready.is_true();
    let judged = judge(status, request, may_be_ready);
    let (is_ready, reason, message) = match unready.filter(|_| !REFUSALS.contains(&judged.1.as_str())) {
        Some(Unready { reason, message }) => (false, (*reason).to_owned(), message.clone()),
        None => judged,
    };
    if ready.set(is_ready, &reason, &text::bounded(&message, 1024), now) {
        ready.last_probe_time = Some(format!("{now:.0}"));
    }
    // The column STATE shows the first condition that is True, and any other says more than this one.
    status.conditions.push(ready);
}

/// Trouble with the cloud or the root leaves a request ready for as long as its Secret holds what it asks for.
fn judge(status: &RequestStatus, request: &CredentialsRequest, may_be_ready: bool) -> (bool, String, String) {
    let raised = || status.conditions.iter().filter(|found| found.is_true());
    let failure = raised().find(|found| condition::FAILURES.contains(&found.kind.as_str()));
    let is_unserved = |found: &&Condition| {
        [condition::IGNORED, condition::STALE, condition::DEPROVISION_FAILURE].contains(&found.kind.as_str())
            || REFUSALS.contains(&found.reason.as_str())
    };
    let is_current =
        may_be_ready && status.provisioned && status.last_sync_generation == request.metadata.generation();
    let secret = request.target();
    match raised().find(is_unserved).or(failure.filter(|_| !is_current)) {
        Some(cause) => (false, cause.reason.clone(), cause.message.clone()),
        None if !is_current => (false, "NotProvisioned".into(), format!("Secret {secret} is not up to date")),
        None => (true, "Provisioned".into(), "the request has what it asks for".into()),
    }
}

/// Whether writing `new` would change nothing. OpenShift's CRD drops the fields that only ours has.
pub fn is_stored(stored: &RequestStatus, new: &RequestStatus) -> bool {
    let pruned = || RequestStatus {
        observed_generation: None,
        mode: None,
        key_created: None,
        next_rotation: None,
        ..new.clone()
    };
    stored == new || stored.observed_generation.is_none() && *stored == pruned()
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    fn summary(next_rotation: Option<i64>) -> Summary {
        let next_rotation = next_rotation.map(|second| Timestamp::from_second(second).unwrap());
        Summary { mode: "mint", key_created: None, next_rotation }
    }

    fn completed(status: Value, served: Option<&Summary>) -> RequestStatus {
        let request = json!({"metadata": {"generation": 2}, "spec": {"secretRef": {"name": "s"}}});
        let request: CredentialsRequest = serde_json::from_str(&request.to_string()).unwrap();
        let mut status: RequestStatus = serde_json::from_str(&status.to_string()).unwrap();
        complete(&mut status, &request, served, None, Timestamp::UNIX_EPOCH);
        status
    }

    fn healthy() -> Value {
        json!({"provisioned": true, "lastSyncGeneration": 2})
    }

    #[test]
    fn a_request_is_ready_while_its_secret_holds_what_its_present_generation_asks_for() {
        let failure = condition::PROVISION_FAILURE;
        for (provisioned, generation, kind, reason, expected) in [
            (true, 2, condition::ROTATING, "WaitingForConsumers", ["True", "Provisioned"]),
            (true, 2, failure, "RootCredentialRefused", ["True", "Provisioned"]),
            (true, 1, failure, "RootCredentialRefused", ["False", "RootCredentialRefused"]),
            (true, 2, failure, "InvalidRequest", ["False", "InvalidRequest"]),
            (true, 2, failure, "PolicyDenied", ["False", "PolicyDenied"]),
            (true, 2, condition::IGNORED, "InfrastructureMismatch", ["False", "InfrastructureMismatch"]),
            (false, 2, condition::MISSING_NAMESPACE, "NamespaceMissing", ["False", "NamespaceMissing"]),
        ] {
            let conditions = json!([{"type": "Ready", "status": "True"}, {"type": kind, "status": "True", "reason": reason}]);
            let before = json!({"provisioned": provisioned, "lastSyncGeneration": generation, "conditions": conditions});
            let status = completed(before, None);
            let ready = &status.conditions[1];
            assert_eq!([ready.status.as_str(), ready.reason.as_str()], expected, "{reason}");
            assert_eq!(status.observed_generation, Some(2));
        }
    }

    #[test]
    fn only_a_pass_that_serves_the_request_makes_it_ready_again() {
        let mut before = healthy();
        before["conditions"] = json!([{"type": "Ready", "status": "False"}]);
        assert!(!completed(before.clone(), None).conditions[0].is_true());
        assert!(completed(before, Some(&summary(None))).conditions[0].is_true());
    }

    #[test]
    fn neither_pruned_fields_nor_a_small_difference_between_clocks_cause_a_write() {
        let first = completed(healthy(), Some(&summary(Some(1000))));
        let later = |second| completed(json!(first), Some(&summary(second)));
        assert!(is_stored(&first, &later(Some(1003))));
        assert!(!is_stored(&first, &later(Some(5000))) && !is_stored(&first, &later(None)));
        let mut pruned = healthy();
        pruned["conditions"] = json!(first.conditions);
        let stored: RequestStatus = serde_json::from_str(&pruned.to_string()).unwrap();
        assert!(is_stored(&stored, &completed(pruned, Some(&summary(Some(1000))))));
    }
}
