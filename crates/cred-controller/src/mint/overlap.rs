//! The wait between publishing a credential and revoking the one that it replaced.

use std::time::Duration;

use jiff::Timestamp;
use keyturn_clouds::failure::{Failure, Result};
use keyturn_common::consumers::{self, Consumer};
use keyturn_common::{Key, duration, text};

use super::policy::Policy;
use crate::reconcile::{Pass, Phase};

pub const WAITING: &str = "WaitingForConsumers";
pub const STUCK: &str = "ConsumersStuck";

#[derive(Debug, PartialEq)]
enum Overlap {
    Over,
    /// It ends then at the latest, unless one of these pods cannot have reloaded.
    Until(Timestamp, Vec<Key>),
    /// Past the longest overlap, these pods still hold the old key for certain.
    HeldBy(Vec<Key>),
}

/// Both kinds of time are whole seconds, so a pod of the publication's own second counts as older.
fn overlap(published: Timestamp, policy: Policy, consumers: &[Consumer], now: Timestamp) -> Overlap {
    let after =
        |wait: Duration| published.saturating_add(wait + Duration::from_secs(1)).unwrap_or(Timestamp::MAX);
    let older = || consumers.iter().filter(|consumer| consumer.created <= published);
    let all_moved = !consumers.is_empty() && older().next().is_none();
    let end = after(if all_moved { policy.min_overlap } else { policy.max_overlap });
    if now < end {
        return Overlap::Until(end, older().map(|consumer| consumer.pod.clone()).collect());
    }
    let holders: Vec<Key> =
        older().filter(|consumer| !consumer.may_reload).map(|consumer| consumer.pod.clone()).collect();
    if holders.is_empty() { Overlap::Over } else { Overlap::HeldBy(holders) }
}

/// Whether the old credential may go. If not, the pass is told why and when to look again.
pub async fn is_over(pass: &mut Pass<'_>, published: Timestamp, policy: Option<Policy>) -> Result<bool> {
    let Some(policy) = policy else {
        pass.findings.rotation =
            Some(Phase::new(STUCK, "the old key stays until the rotation annotations are mended"));
        return Ok(false);
    };
    let (consumers, now) = look(pass, published, policy)
        .await
        .map_err(|error| Failure::from(error).during("cannot list the Secret's consumers"))?;
    // Pods are listed and not watched, so that memory does not follow the cluster's size.
    let mut pause =
        (duration::until(now, published) / 10).clamp(Duration::from_secs(1), Duration::from_secs(30));
    let phase = match overlap(published, policy, &consumers, now) {
        Overlap::Over => return Ok(true),
        Overlap::Until(end, pods) => {
            pause = pause.min(duration::until(end, now));
            let waiting = match (pods.is_empty(), consumers.is_empty()) {
                (false, _) => {
                    format!("waiting for pods {} to be replaced, or for max-overlap", text::some_of(pods, 8))
                }
                (_, false) => "every consumer has moved; waiting for min-overlap".to_owned(),
                (_, true) => "no consumer is in sight; waiting for max-overlap".to_owned(),
            };
            Phase::new(WAITING, format!("the new credential is published; {waiting} to end at {end:.0}"))
        }
        Overlap::HeldBy(pods) => {
            let message = format!(
                "the old key is kept past max-overlap for pods {}; restart them",
                text::some_of(pods, 8)
            );
            pass.controller.shell.events.warning(pass.subject(), "RotationStuck", &message);
            Phase::new(STUCK, message)
        }
    };
    pass.findings.rotation = Some(phase);
    pass.wake_within(pause);
    Ok(false)
}

/// The consumers and the time to judge them by. Any that would end the wait come from a list of this call's own.
async fn look(
    pass: &Pass<'_>,
    published: Timestamp,
    policy: Policy,
) -> kube::Result<(Vec<Consumer>, Timestamp)> {
    let (controller, secret) = (pass.controller, pass.request.target());
    let (client, shared) =
        (&controller.shell.client, controller.options.shared_namespaces.contains(&secret.namespace));
    let found = controller.surveys.recent(client).await?.consumers(client, &secret, shared).await?;
    let now = Timestamp::now();
    if overlap(published, policy, &found, now) != Overlap::Over {
        return Ok((found, now));
    }
    if controller.objects.records.keys().len() <= 1 {
        controller.surveys.forget().await;
    }
    Ok((consumers::find(client, &secret, shared).await?, Timestamp::now()))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_old_key_lives_as_long_as_a_pod_may_need_it() {
        let at = |second| Timestamp::from_second(second).unwrap();
        let policy = Policy {
            max_age: None,
            min_overlap: Duration::from_secs(10),
            max_overlap: Duration::from_secs(100),
        };
        let pod =
            |created, may_reload| Consumer { pod: Key::new("n", "p"), created: at(created), may_reload };
        let named = || vec![Key::new("n", "p")];
        for (consumers, now, expected) in [
            (vec![pod(1001, false)], 1005, Overlap::Until(at(1011), vec![])),
            (vec![pod(1001, false)], 1011, Overlap::Over),
            (vec![], 1011, Overlap::Until(at(1101), vec![])),
            (vec![], 1101, Overlap::Over),
            (vec![pod(1000, true)], 1011, Overlap::Until(at(1101), named())),
            (vec![pod(1000, true)], 1101, Overlap::Over),
            (vec![pod(1000, false), pod(1001, false)], 9999, Overlap::HeldBy(named())),
        ] {
            assert_eq!(overlap(at(1000), policy, &consumers, at(now)), expected);
        }
    }
}
