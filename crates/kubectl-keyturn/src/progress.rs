//! How far an order has come, as a pure function of the objects that follow it.
//!
//! Just after an order, the status still tells of the last rotation. So an order is done only when it has been
//! answered, and a key is in use that was not there before.

use std::collections::BTreeSet;

use keyturn_common::api::request::{CredentialsRequest, condition};
use keyturn_rules::aws::role_of;
use keyturn_rules::note::Orders;
use keyturn_rules::phases::{self, COMPLETE};
use keyturn_rules::policy::{Defaults, Policy};
use keyturn_rules::secret::Secret;
use keyturn_rules::stored::{history, note, root};

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Order {
    Rotate,
    Revoke,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Stage {
    Going,
    Stuck,
    Done,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Progress {
    pub stage: Stage,
    pub reason: String,
    pub message: String,
}

impl Progress {
    pub fn new(stage: Stage, reason: &str, message: &str) -> Self {
        Self { stage, reason: reason.to_owned(), message: message.to_owned() }
    }

    fn requested() -> Self {
        Self::new(Stage::Going, "Requested", "waiting for cred-controller")
    }

    fn of_phase(reason: &str, message: &str) -> Self {
        // Keyturn tries again by itself while it is failing.
        let is_stuck = phases::is_stuck(reason) && reason != phases::FAILING
            || [phases::PAUSED, phases::INTERRUPTED].contains(&reason);
        Self::new(if is_stuck { Stage::Stuck } else { Stage::Going }, reason, message)
    }
}

/// An order on a request.
pub struct Awaited {
    order: Order,
    /// The keys that had been published before the order was answered.
    earlier: BTreeSet<String>,
}

impl Awaited {
    /// `request` is the answer to the write of the order.
    pub fn new(order: Order, request: &CredentialsRequest) -> Self {
        let mut awaited = Self { order, earlier: BTreeSet::new() };
        awaited.see(request);
        awaited
    }

    pub fn see(&mut self, request: &CredentialsRequest) -> Progress {
        let answered = note::read(request).ok().flatten().unwrap_or_default().answered;
        let pending = Orders::of(&request.metadata).without(&answered);
        let is_pending = if self.order == Order::Rotate { pending.rotate } else { pending.revoke }.is_some();
        let keys = history::read(request);
        if is_pending {
            self.earlier.extend(keys.iter().filter(|key| !key.is_staged()).map(|key| key.id.clone()));
        }
        if request.metadata.deletion_timestamp.is_some() {
            return Progress::new(Stage::Stuck, "Deleting", "the request is being deleted");
        }
        if let Some(phase) = request.true_conditions().find(|found| found.kind == condition::ROTATING) {
            // A revocation waits for none of these, so they are left from before it.
            let is_overruled = [phases::WAITING, phases::STUCK, phases::IN_USE, phases::PAUSED]
                .contains(&phase.reason.as_str());
            return match self.order {
                Order::Revoke if is_overruled => Progress::requested(),
                _ => Progress::of_phase(&phase.reason, &phase.message),
            };
        }
        let all_are_retired = !keys.is_empty() && keys.iter().all(|key| key.retired.is_some());
        if !is_pending && all_are_retired && role_of(request).is_some() {
            return Progress::new(Stage::Done, COMPLETE, "the request has a role now, and no old key works");
        }
        let new = keys.iter().find(|key| {
            // After a crash the history may not know of the publication.
            let is_published = key.published.is_some() || !self.earlier.is_empty() && !key.is_staged();
            is_published && key.retired.is_none() && !self.earlier.contains(&key.id)
        });
        let others_are_retired = keys.iter().filter(|key| key.retired.is_none()).count() == 1;
        match (new.filter(|_| !is_pending && others_are_retired), request.failures().next()) {
            (Some(key), _) => Progress::new(
                Stage::Done,
                COMPLETE,
                &format!("key {} is in use, and no old key works", key.id),
            ),
            (None, Some(failure)) => {
                let has_bad_setting = Policy::read(&request.metadata, &Defaults::default()).is_err();
                let is_stuck = is_pending && self.order == Order::Rotate && has_bad_setting;
                Progress::new(
                    if is_stuck { Stage::Stuck } else { Stage::Going },
                    &failure.reason,
                    &failure.message,
                )
            }
            (None, None) => Progress::requested(),
        }
    }
}

/// `before` is the root Secret as it was at the order, and `ledger` is the Secret with the root's ledger.
pub fn of_root(before: &Secret, now: &Secret, ledger: Option<&Secret>) -> Progress {
    let form = ledger.and_then(|ledger| root::read(ledger).ok()).unwrap_or_default();
    let is_answered = Orders::of(&now.metadata).without(&form.answered).rotate.is_none();
    if is_answered && form.ledger.is_idle() && now.data != before.data {
        return Progress::new(
            Stage::Done,
            COMPLETE,
            "the root has a new key, and the old one no longer works",
        );
    }
    match now.metadata.annotation(root::PROGRESS).and_then(|text| text.split_once(": ")) {
        Some((reason, message)) if reason != COMPLETE => Progress::of_phase(reason, message),
        _ => Progress::requested(),
    }
}

#[cfg(test)]
mod tests {
    use keyturn_common::Key;
    use keyturn_common::api::RawJson;
    use keyturn_rules::ledger::{Ledger, Reason};
    use keyturn_rules::note::{Note, REVOKE, ROTATE};
    use keyturn_rules::secret::Data;
    use keyturn_rules::stored::ledger::LABEL;
    use kube::ResourceExt;
    use serde_json::{Value, json};

    use super::*;

    const AT: &str = "2030-01-01T00:00:00Z";

    fn request(is_answered: bool, phase: &str, keys: &Value) -> CredentialsRequest {
        let status = if phase == COMPLETE { "False" } else { "True" };
        let request = json!({
            "metadata": {"namespace": "n", "name": "a", "annotations": {ROTATE: "1", REVOKE: "1"}},
            "status": {
                "provisioned": true, "lastSyncGeneration": 0, "providerStatus": {"keyturnHistory": keys},
                "conditions": [{"type": "Rotating", "status": status, "reason": phase}],
            },
        });
        let mut request: CredentialsRequest = serde_json::from_str(&request.to_string()).unwrap();
        if is_answered {
            let noted = Note { answered: Orders::of(&request.metadata), ..Default::default() };
            request.annotations_mut().insert(note::ANNOTATION.into(), note::text(Key::new("n", "a"), noted));
        }
        request
    }

    #[test]
    fn the_end_of_an_earlier_rotation_is_not_taken_for_this_one() {
        let first = json!([{"id": "a", "published": AT}]);
        let second = json!([{"id": "b", "published": AT}, {"id": "a", "retired": AT}]);
        let third = json!([{"id": "c", "published": AT}, {"id": "b", "retired": AT}]);
        let mut awaited = Awaited::new(Order::Rotate, &request(false, phases::VERIFYING, &first));
        for (is_answered, phase, keys, stage) in [
            (false, COMPLETE, &second, Stage::Going),
            (true, COMPLETE, &second, Stage::Going),
            (true, phases::WAITING, &third, Stage::Going),
            (true, phases::STUCK, &third, Stage::Stuck),
            (true, COMPLETE, &third, Stage::Done),
        ] {
            assert_eq!(awaited.see(&request(is_answered, phase, keys)).stage, stage, "{phase} {keys}");
        }
    }

    #[test]
    fn a_pause_or_a_holder_stops_a_rotation_and_not_a_revocation() {
        for phase in [phases::PAUSED, phases::STUCK] {
            let request = request(false, phase, &json!([]));
            let stages =
                [Order::Rotate, Order::Revoke].map(|order| Awaited::new(order, &request).see(&request).stage);
            assert_eq!(stages, [Stage::Stuck, Stage::Going]);
        }
    }

    #[test]
    fn a_wait_ends_when_a_role_has_taken_the_place_of_the_last_key() {
        let stage = |key: Value| {
            let mut request = request(true, COMPLETE, &json!([]));
            let fields = json!({"roleARN": "arn", "keyturnHistory": [key]});
            request.status.as_mut().unwrap().provider_status = Some(RawJson::new(&fields));
            Awaited::new(Order::Rotate, &request).see(&request).stage
        };
        let keys = [json!({"id": "a", "made": AT}), json!({"id": "a", "retired": AT})];
        assert_eq!(keys.map(stage), [Stage::Going, Stage::Done]);
    }

    #[test]
    fn the_root_is_done_when_its_key_is_new_and_its_ledger_is_idle() {
        let with_key = |key: &str| {
            let mut secret = Secret { data: Data::from_iter([("id", key)]), ..Default::default() };
            secret.annotations_mut().insert(ROTATE.into(), "1".into());
            secret.annotations_mut().insert(root::PROGRESS.into(), format!("{COMPLETE}: long ago"));
            secret
        };
        let (old, new) = (with_key("old"), with_key("new"));
        let stage = |now: &Secret, answered: Orders, reason: Option<Reason>| {
            let text = root::text("u".into(), answered, Ledger { reason, ..Default::default() });
            let mut ledger = Secret::default();
            ledger.annotations_mut().insert(LABEL.into(), text);
            of_root(&old, now, Some(&ledger)).stage
        };
        assert_eq!(stage(&new, Orders::default(), None), Stage::Going);
        assert_eq!(stage(&old, Orders::of(&old.metadata), None), Stage::Going);
        assert_eq!(stage(&new, Orders::of(&old.metadata), Some(Reason::Demand)), Stage::Going);
        assert_eq!(stage(&new, Orders::of(&old.metadata), None), Stage::Done);
    }
}
