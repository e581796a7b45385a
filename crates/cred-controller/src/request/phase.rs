//! Where a request stands, in the words of condition `Rotating`, and when to look again.

use std::time::Duration;

use keyturn_clouds::failure::{Cause, Failure};
use keyturn_common::{duration, text};
use kube::ResourceExt;

use super::view::View;
use crate::lifecycle::desired::Desired;
use crate::lifecycle::ledger::Item;
use crate::lifecycle::overlap::Overlap;
use crate::lifecycle::step::{Source, Step, Wait};

const STUCK: &str = "ConsumersStuck";
const NOT_ACCEPTED: &str = "KeyNotAccepted";
const ROOT_UNAVAILABLE: &str = "RootUnavailable";
const SECRET_BLOCKED: &str = "SecretBlocked";
const RETIRING: &str = "RetiringKey";
/// The reasons that do not pass by themselves.
pub const NEED_A_PERSON: [&str; 4] = [STUCK, NOT_ACCEPTED, ROOT_UNAVAILABLE, SECRET_BLOCKED];
const PATIENCE: Duration = Duration::from_secs(600);

#[derive(Debug)]
pub struct Phase {
    pub reason: &'static str,
    pub message: String,
}

fn phase(reason: &'static str, message: impl Into<String>) -> Phase {
    Phase { reason, message: message.into() }
}

/// The phase, and the time after which the wait may be over without a watch telling of it.
pub fn of_wait(view: &View, wait: &Wait) -> (Phase, Option<Duration>) {
    let (seen, name) = (&view.seen, view.named());
    let pause = |overlap: &Overlap| {
        let waited = seen.ledger.published.map(|at| duration::until(seen.now, at)).unwrap_or_default();
        let pause = (waited / 10).clamp(Duration::from_secs(1), Duration::from_secs(30));
        Some(overlap.end().map_or(pause, |end| pause.min(duration::until(end, seen.now))))
    };
    match wait {
        Wait::Acceptance => {
            let waited = staged_for(view);
            (verifying(waited), Some((waited / 4).clamp(Duration::from_millis(500), Duration::from_secs(60))))
        }
        Wait::Consumers(overlap) => {
            (draining(view, "the new credential is published", overlap), pause(overlap))
        }
        Wait::Room(overlap) => (
            draining(view, "the cloud allows no further key until an old one has gone", overlap),
            pause(overlap),
        ),
        Wait::Policy => (phase(STUCK, "the old key stays until the rotation annotations are mended"), None),
        Wait::Root => {
            let lack = view.root.as_ref().err().map_or("", |lack| &lack.message);
            let message = match seen.desired {
                Desired::Minted => format!("the old key stays, since rotation needs the root: {lack}"),
                _ => format!("cloud identity {name} stays, since removing it needs the root: {lack}"),
            };
            (phase(ROOT_UNAVAILABLE, message), None)
        }
        Wait::Identity => {
            let message = format!("the cloud may have made identity {name}, and does not show it yet");
            (phase(RETIRING, message), Some(Duration::from_secs(5)))
        }
        Wait::Immutable => {
            let remedy = "name a new Secret in spec.secretRef, and move the pods to it";
            (
                phase(
                    SECRET_BLOCKED,
                    format!("Secret {} is immutable, so it keeps its credential; {remedy}", seen.target),
                ),
                None,
            )
        }
    }
}

pub fn of_failure(view: &View, step: &Step, failure: &Failure) -> Option<Phase> {
    Some(match step {
        _ if view.seen.ledger.is_empty() => return None,
        Step::CreateKey => phase("CreatingKey", "a new key is being made"),
        Step::Verify(_) => verifying(staged_for(view)),
        Step::Publish(Source::Staged | Source::Unminted | Source::Former(_)) => phase(
            "PublishingKey",
            format!("the new credential cannot be written to Secret {}", view.seen.target),
        ),
        Step::Retire(Item::Identity) if failure.cause == Cause::Denied => {
            phase(ROOT_UNAVAILABLE, &failure.message)
        }
        Step::Retire(Item::Key(_)) => phase(RETIRING, "the old key is being revoked"),
        Step::Find | Step::Retire(Item::Identity) => {
            phase(RETIRING, format!("cloud identity {} is being removed", view.named()))
        }
        _ => return None,
    })
}

/// The plan has nothing to wait for, and yet the ledger is open.
pub fn of_interruption(view: &View) -> Option<Phase> {
    let is_idle = matches!(view.seen.desired, Desired::Unmanaged | Desired::Absent) && !view.seen.is_deleted;
    let message = "all keys stay until Keyturn has a Secret to write for this request again";
    (is_idle && !view.seen.ledger.is_empty()).then(|| phase("Interrupted", message))
}

/// Deleting the Secret revokes its keys, but only once it is gone.
pub fn of_unfinished_deletion(view: &View) -> Option<Phase> {
    let secret = view.secret.as_ref().filter(|secret| secret.metadata.deletion_timestamp.is_some())?;
    let (at, finalizers) = (secret.metadata.key(), text::some_of(secret.finalizers(), 4));
    let message = format!(
        "Secret {at} is being deleted, and nothing is revoked until its finalizers are gone: {finalizers}"
    );
    (view.seen.has_identity || view.seen.desired == Desired::Minted).then(|| phase(SECRET_BLOCKED, message))
}

fn staged_for(view: &View) -> Duration {
    let staged = view.seen.ledger.staged.as_ref();
    staged.map(|staged| duration::until(view.seen.now, staged.since)).unwrap_or_default()
}

fn verifying(waited: Duration) -> Phase {
    match waited < PATIENCE {
        true => phase("VerifyingKey", "the old key stays until the cloud accepts the new one"),
        false => {
            phase(NOT_ACCEPTED, "the cloud has refused the new key for over 10 minutes; the old one stays")
        }
    }
}

fn draining(view: &View, state: &str, overlap: &Overlap) -> Phase {
    let formers = text::some_of(view.seen.ledger.former_secrets(), 4);
    let waiting = match overlap {
        Overlap::Moved(end) => {
            format!("every consumer has moved; waiting for min-overlap to end at {end:.0}")
        }
        Overlap::Unseen(end) => {
            format!("no consumer is in sight; waiting for max-overlap to end at {end:.0}")
        }
        Overlap::Awaited(end, pods) => {
            format!(
                "waiting for pods {} to be replaced, or for max-overlap to end at {end:.0}",
                text::some_of(pods, 8)
            )
        }
        Overlap::HeldBy(pods) => {
            let remedy = match formers.is_empty() {
                true => "restart them".to_owned(),
                false => {
                    format!("replace them by pods that use Secret {} and not {formers}", view.seen.target)
                }
            };
            return phase(
                STUCK,
                format!("the old key is kept past max-overlap for pods {}; {remedy}", text::some_of(pods, 8)),
            );
        }
    };
    phase("WaitingForConsumers", format!("{state}; {waiting}"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_key_that_is_refused_for_ten_minutes_needs_a_person() {
        let is_stuck = |seconds| NEED_A_PERSON.contains(&verifying(Duration::from_secs(seconds)).reason);
        assert_eq!([0, 599, 600].map(is_stuck), [false, false, true]);
    }
}
