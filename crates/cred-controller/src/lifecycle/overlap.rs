//! The wait between publishing a credential and retiring what it replaced.

use std::time::Duration;

use jiff::Timestamp;
use keyturn_common::Key;
use keyturn_common::consumers::Consumer;

use super::policy::Policy;

/// Why an overlap is not over.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Overlap {
    /// Every consumer has moved, and `min-overlap` ends at this time.
    Moved(Timestamp),
    /// No consumer is in sight, and `max-overlap` ends at this time.
    Unseen(Timestamp),
    /// These pods are older than the publication, and `max-overlap` ends at this time.
    Awaited(Timestamp, Vec<Key>),
    /// Past `max-overlap`, these pods still hold the old credential for certain.
    HeldBy(Vec<Key>),
}

impl Overlap {
    pub fn end(&self) -> Option<Timestamp> {
        match self {
            Self::Moved(end) | Self::Unseen(end) | Self::Awaited(end, _) => Some(*end),
            Self::HeldBy(_) => None,
        }
    }
}

/// The consumers of a request's Secrets.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Pods {
    pub current: Vec<Consumer>,
    /// Nothing new is written to a former Secret, so these are holders whenever they started.
    pub former: Vec<Consumer>,
}

impl Pods {
    /// Those that can have started with a key of this age.
    pub fn since(&self, created: Timestamp) -> Self {
        let later = |pods: &[Consumer]| {
            pods.iter().filter(|pod| pod.created.as_second() >= created.as_second()).cloned().collect()
        };
        Self { current: later(&self.current), former: later(&self.former) }
    }
}

/// `None` if it is over. Both kinds of time are whole seconds, so a pod of the publication's own second is older.
pub fn overlap(published: Timestamp, policy: Policy, pods: &Pods, now: Timestamp) -> Option<Overlap> {
    let after =
        |wait: Duration| published.saturating_add(wait + Duration::from_secs(1)).unwrap_or(Timestamp::MAX);
    let older = || pods.current.iter().filter(|pod| pod.created <= published);
    let names = |pods: &mut dyn Iterator<Item = &Consumer>| Vec::from_iter(pods.map(|pod| pod.pod.clone()));
    let awaited = names(&mut older().chain(&pods.former));
    let holders = names(&mut older().filter(|pod| !pod.may_reload).chain(&pods.former));
    let waiting = match (awaited.is_empty(), pods.current.is_empty()) {
        (true, false) => Overlap::Moved(after(policy.min_overlap)),
        (true, true) => Overlap::Unseen(after(policy.max_overlap)),
        (false, _) => Overlap::Awaited(after(policy.max_overlap), awaited),
    };
    match waiting.end().is_some_and(|end| now < end) {
        true => Some(waiting),
        false => (!holders.is_empty()).then_some(Overlap::HeldBy(holders)),
    }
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
        for (current, former, now, expected) in [
            (vec![pod(1001, false)], vec![], 1005, Some(Overlap::Moved(at(1011)))),
            (vec![pod(1001, false)], vec![], 1011, None),
            (vec![], vec![], 1011, Some(Overlap::Unseen(at(1101)))),
            (vec![], vec![], 1101, None),
            (vec![pod(1000, true)], vec![], 1011, Some(Overlap::Awaited(at(1101), named()))),
            (vec![pod(1000, true)], vec![], 1101, None),
            (vec![pod(1000, false), pod(1001, false)], vec![], 9999, Some(Overlap::HeldBy(named()))),
            (vec![], vec![pod(1001, true)], 9999, Some(Overlap::HeldBy(named()))),
        ] {
            assert_eq!(overlap(at(1000), policy, &Pods { current, former }, at(now)), expected);
        }
    }
}
