//! Where a request stands, in the words of condition `Rotating`, and when to look again.

use std::time::Duration;

use keyturn_clouds::KeyUse;
use keyturn_common::{Key, duration, text};
use keyturn_rules::failure::{Cause, Failure};
use keyturn_rules::holders::{Consumer, Renewal};
use keyturn_rules::ledger::Item;
use keyturn_rules::phases::{
    COPIES_STUCK, CREATING, IN_USE, INTERRUPTED, NO_ROOM, NOT_ACCEPTED, PAUSED, PUBLISHING, RETIRING,
    REVERTED, ROOT_UNAVAILABLE, SECRET_BLOCKED, STUCK, VERIFYING, WAITING,
};
use kube::ResourceExt;

use super::stuck_pods::with_remedies;
use super::view::View;
use crate::lifecycle::desired::Desired;
use crate::lifecycle::observed::Observed;
use crate::lifecycle::overlap::{Overlap, later};
use crate::lifecycle::step::{Source, Step, Wait};

const PATIENCE: Duration = Duration::from_secs(600);

#[derive(Debug)]
pub struct Phase {
    pub reason: &'static str,
    pub message: String,
    /// The pods that keep an old key past `max-overlap`.
    pub stuck: Vec<Consumer>,
}

fn phase(reason: &'static str, message: impl Into<String>) -> Phase {
    Phase { reason, message: message.into(), stuck: Vec::new() }
}

/// The phase, and the time after which the wait may be over without a watch telling of it.
pub fn of_wait(view: &View, wait: &Wait) -> (Phase, Option<Duration>) {
    in_words(&view.seen, view.left_in_cloud(), view.root.as_ref().err(), wait)
}

/// The same for the root's own key too. `name` is the identity's, and `lack` says why the root cannot be used.
pub fn in_words(
    seen: &Observed,
    name: &str,
    lack: Option<&Failure>,
    wait: &Wait,
) -> (Phase, Option<Duration>) {
    let pause = |overlap: &Overlap| overlap.end().map(|end| duration::until(end, seen.now));
    match wait {
        Wait::Acceptance => {
            let waited = staged_for(seen);
            (verifying(waited), Some((waited / 4).clamp(Duration::from_millis(500), Duration::from_secs(60))))
        }
        Wait::Propagation(at) => {
            let time = duration::short(seen.propagation());
            let message =
                format!("the new key is published once the cloud has accepted it throughout {time}");
            (phase(VERIFYING, message), Some(duration::until(*at, seen.now)))
        }
        Wait::Listing => (
            phase(RETIRING, "the cloud does not list the old key as disabled yet"),
            Some(Duration::from_secs(5)),
        ),
        Wait::Consumers(overlap) => {
            (draining(seen, "the new credential is published", overlap), pause(overlap))
        }
        Wait::Room(overlap) => (
            draining(seen, "the cloud allows no further key until an old one has gone", overlap),
            pause(overlap),
        ),
        Wait::Policy => (phase(STUCK, "the old key stays until the rotation annotations are mended"), None),
        Wait::Paused => {
            let state = if seen.ledger.is_idle() {
                "a rotation is due, and has not begun"
            } else {
                "the rotation stands still"
            };
            let remedy = "remove annotation keyturn.dev/paused or the flag --paused to go on";
            (phase(PAUSED, format!("{state}; {remedy}")), None)
        }
        Wait::Window(at) => {
            let message = format!("the key is past max-age, and its window holds the rotation until {at:.0}");
            (phase("WaitingForWindow", message), Some(duration::until(*at, seen.now)))
        }
        Wait::Root => {
            let lack = lack.map_or("", |lack| &lack.message);
            let message = match seen.desired {
                Desired::Minted => format!("the old key stays, since rotation needs the root: {lack}"),
                _ => format!("cloud identity {name} stays, since removing it needs the root: {lack}"),
            };
            (phase(ROOT_UNAVAILABLE, message), None)
        }
        Wait::Reverted(id) => {
            let message = match seen.ledger.disabled_keys().any(|key| key == id.as_str()) {
                true => format!(
                    "someone has written key {id} back into the root Secret, and Keyturn had disabled it; enable it in \
                     the cloud, or store a key that works. Nothing is retired meanwhile"
                ),
                false => format!(
                    "someone has written the old key {id} back into the root Secret, so nothing is retired; stop what \
                     writes it, such as a GitOps tool, and then give keyturn.dev/rotate a new value"
                ),
            };
            (phase(REVERTED, message), None)
        }
        Wait::Copies(secrets) => awaiting_copies(seen, secrets),
        Wait::OthersKeys(ids) => {
            let message = format!(
                "{name} can have no further key, and Keyturn deletes none that it did not make; delete one of {}",
                text::some_of(ids, 10)
            );
            (phase(NO_ROOM, message), Some(Duration::from_secs(30)))
        }
        Wait::Identity => {
            let message = format!("the cloud may have made identity {name}, and does not show it yet");
            (phase(RETIRING, message), Some(Duration::from_secs(5)))
        }
        Wait::Role => (phase(INTERRUPTED, "nothing is retired until the request's role can be used"), None),
        Wait::UnseenRole => {
            let role = seen.role.name.as_deref().unwrap_or_default();
            let message = format!("the cloud may have made role {role}, and does not show it yet");
            (phase(RETIRING, message), Some(Duration::from_secs(5)))
        }
        Wait::Immutable if !seen.has_credential() && seen.desired == Desired::Minted => {
            let message = format!(
                "Secret {} is immutable and holds no key that works; delete it to get a new one",
                seen.target
            );
            (phase(SECRET_BLOCKED, message), None)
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
        Step::CreateKey => phase(CREATING, "a new key is being made"),
        Step::Verify(_) => verifying(staged_for(&view.seen)),
        Step::Publish(Source::Staged | Source::Unminted | Source::Former(_)) => {
            phase(PUBLISHING, format!("the new credential cannot be written to Secret {}", view.seen.target))
        }
        Step::Retire(Item::Identity) if failure.cause == Cause::Denied => {
            phase(ROOT_UNAVAILABLE, &failure.message)
        }
        Step::AskUse(_) | Step::Disable(_) => phase(RETIRING, "the old key is being retired"),
        Step::Retire(Item::Key(_)) => phase(RETIRING, "the old key is being deleted"),
        Step::Find | Step::Retire(Item::Identity) => {
            phase(RETIRING, format!("cloud identity {} is being removed", view.named()))
        }
        Step::Retire(Item::Role) => phase(RETIRING, format!("role {} is being removed", view.role_name())),
        _ => return None,
    })
}

/// The plan has nothing to wait for, and yet the ledger is open.
pub fn of_interruption(view: &View) -> Option<Phase> {
    let is_idle = matches!(view.seen.desired, Desired::Unmanaged | Desired::Absent) && !view.seen.is_deleted;
    let message = "all keys stay until Keyturn has a Secret to write for this request again";
    (is_idle && !view.seen.ledger.is_idle()).then(|| phase(INTERRUPTED, message))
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

fn awaiting_copies(seen: &Observed, secrets: &[Key]) -> (Phase, Option<Duration>) {
    let names = text::some_of(secrets, 8);
    let longest = seen.ledger.published.zip(seen.policy.as_ref());
    let end =
        longest.map(|(published, policy)| later(later(published, seen.ledger.delay), policy.max_overlap));
    match end.filter(|end| seen.now < *end) {
        Some(end) => (
            phase("WaitingForCopies", format!("waiting for Secrets {names} to get the new root")),
            Some(duration::until(end, seen.now)),
        ),
        None => {
            let message = format!(
                "the old key is kept past max-overlap for Secrets {names}, which still hold it; see the conditions \
                 of their requests, and delete a Secret that has no request"
            );
            (phase(COPIES_STUCK, message), None)
        }
    }
}

fn staged_for(seen: &Observed) -> Duration {
    let staged = seen.ledger.staged.as_ref();
    staged.map(|staged| duration::until(seen.now, staged.since)).unwrap_or_default()
}

fn verifying(waited: Duration) -> Phase {
    match waited < PATIENCE {
        true => phase(VERIFYING, "the old key stays until the cloud accepts the new one"),
        false => {
            phase(NOT_ACCEPTED, "the cloud has refused the new key for over 10 minutes; the old one stays")
        }
    }
}

fn draining(seen: &Observed, state: &str, overlap: &Overlap) -> Phase {
    let waiting = match overlap {
        Overlap::Moved(end) => {
            format!("every consumer has moved; waiting for min-overlap to end at {end:.0}")
        }
        Overlap::Unseen(end) => {
            format!("no consumer is in sight; waiting for max-overlap to end at {end:.0}")
        }
        Overlap::Awaited(_, pods) if pods.iter().all(|pod| pod.renewal == Renewal::Restart) => {
            format!("waiting for pods {} to be replaced", text::some_of(pods.iter().map(|it| &it.pod), 8))
        }
        Overlap::Awaited(_, pods) => format!("waiting for pods {}", with_remedies(pods)),
        Overlap::Reenabled(end) => {
            format!("the old key was enabled again, and stays until {end:.0} at least")
        }
        Overlap::Watched(end) => {
            format!("no holder is left; waiting until {end:.0} to see whether anything else uses the old key")
        }
        Overlap::HeldBy(pods) => {
            let mut message =
                format!("the old key is kept past max-overlap for pods {}", with_remedies(pods));
            if pods.iter().any(|pod| pod.renewal == Renewal::Move) {
                let formers = text::some_of(seen.ledger.former_secrets(), 4);
                message += &format!("; pods should use Secret {} and not {formers}", seen.target);
            }
            return Phase { stuck: pods.clone(), ..phase(STUCK, message) };
        }
        Overlap::InUse(end, KeyUse { at, service, region }) => {
            let message = format!(
                "something other than the known pods used the old key for service {service} in region {region} at \
                 {at:.0}; give it the new key. The old one stays until it has been idle for max-overlap, which is \
                 at {end:.0} at the earliest"
            );
            return phase(IN_USE, message);
        }
    };
    phase(WAITING, format!("{state}; {waiting}"))
}

#[cfg(test)]
mod tests {
    use keyturn_rules::phases::NEED_A_PERSON;

    use super::*;

    #[test]
    fn a_key_that_is_refused_for_ten_minutes_needs_a_person() {
        let is_stuck = |seconds| NEED_A_PERSON.contains(&verifying(Duration::from_secs(seconds)).reason);
        assert_eq!([0, 599, 600].map(is_stuck), [false, false, true]);
    }
}
