//! What a leader remembers of its own calls, since a cloud's lists lag behind them.
//!
//! Losing it can cost a spare key or a longer wait, and never a key that someone holds.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use jiff::Timestamp;
use keyturn_clouds::CloudKey;
use keyturn_common::duration;

use super::overlap::later;

/// How long a cloud may take to list or to accept a new key.
pub const KEY_LAG: Duration = Duration::from_secs(60);
/// How long it may take to show a new identity.
pub const IDENTITY_LAG: Duration = Duration::from_secs(120);

/// Into how many parts the tries of a new key divide the propagation time.
const PROBE_INTERVALS: u32 = 4;

pub fn is_within(lag: Duration, since: Timestamp, now: Timestamp) -> bool {
    duration::until(now, since) < lag
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Memory {
    made: BTreeMap<String, Timestamp>,
    deleted: BTreeMap<String, Timestamp>,
    /// When a call that may have made the identity last went unanswered.
    pub identity_unanswered: Option<Timestamp>,
    /// The same for the role.
    pub role_unanswered: Option<Timestamp>,
    /// Since when the role has been as it should be.
    pub role_since: Option<Timestamp>,
    /// When a call that may have made a key last went unanswered, with the keys that are known not to be that one.
    key_unanswered: Option<(Timestamp, BTreeSet<String>)>,
    /// An earlier leader may have died in the middle of making a key.
    pub inherits_key_call: bool,
    /// The staged key, while it is certain that no Secret has ever held it.
    pub withheld: Option<String>,
    accepted: Option<Accepted>,
}

/// A key that the cloud has accepted at every try from one time to another.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
struct Accepted {
    id: String,
    first: Timestamp,
    last: Timestamp,
}

impl Memory {
    /// Notes a call that makes a key. `id` is `None` if there was no answer.
    pub fn made_key(&mut self, id: Option<&str>, listed: &[CloudKey], now: Timestamp) {
        if std::mem::take(&mut self.inherits_key_call) || id.is_none() {
            self.key_unanswered = Some((now, listed.iter().map(|key| key.id.clone()).collect()));
        }
        if let Some(id) = id {
            self.key_unanswered.iter_mut().for_each(|(_, known)| known.extend([id.to_owned()]));
            self.made.insert(id.to_owned(), now);
            self.withheld = Some(id.to_owned());
        }
    }

    /// `at` is `None` if there was no answer. Then only the cloud can tell.
    pub fn deleted_key(&mut self, id: &str, at: Option<Timestamp>) {
        self.made.remove(id);
        self.deleted.extend(at.map(|at| (id.to_owned(), at)));
    }

    /// The identity is new or gone, so no key that was made before is alive.
    pub fn forget_keys(&mut self) {
        self.made.clear();
    }

    pub fn tried_key(&mut self, id: &str, works: bool, now: Timestamp) {
        let first = self.accepted.take().filter(|it| it.id == id).map_or(now, |it| it.first);
        self.accepted = works.then(|| Accepted { id: id.to_owned(), first, last: now });
    }

    pub fn has_worked(&self, id: &str) -> bool {
        self.accepted.as_ref().is_some_and(|it| it.id == id)
    }

    /// When to try a key again that works, but has not yet worked throughout the propagation time.
    pub fn next_try(&self, id: &str, propagation: Duration) -> Option<Timestamp> {
        let Accepted { first, last, .. } = self.accepted.as_ref().filter(|it| it.id == id)?;
        let end = later(*first, propagation);
        (*last < end).then(|| later(*last, propagation / PROBE_INTERVALS).min(end))
    }

    /// Brings a list up to date. Returns whether the list was behind.
    pub fn correct(&mut self, keys: &mut Vec<CloudKey>, now: Timestamp) -> bool {
        self.made.retain(|_, at| is_within(KEY_LAG, *at, now));
        self.deleted.retain(|_, at| is_within(KEY_LAG, *at, now));
        keys.retain(|key| !self.deleted.contains_key(&key.id));
        let listed = keys.len();
        for (id, at) in &self.made {
            if !keys.iter().any(|key| key.id == *id) {
                keys.push(CloudKey { id: id.clone(), active: true, created: Some(*at) });
            }
        }
        keys.len() > listed
    }

    /// Whether a key whose creation went unanswered may still show.
    pub fn expects_key(&self, now: Timestamp) -> bool {
        self.key_unanswered.as_ref().is_some_and(|(at, _)| is_within(KEY_LAG, *at, now))
    }

    /// Whether this is such a key. Nobody has ever seen its secret.
    pub fn is_unanswered(&self, id: &str, now: Timestamp) -> bool {
        self.expects_key(now) && self.key_unanswered.as_ref().is_some_and(|(_, known)| !known.contains(id))
    }

    /// Whether "not found" proves nothing about the identity yet.
    pub fn expects_identity(&self, now: Timestamp) -> bool {
        self.identity_unanswered.is_some_and(|at| is_within(IDENTITY_LAG, at, now))
    }

    pub fn expects_role(&self, now: Timestamp) -> bool {
        self.role_unanswered.is_some_and(|at| is_within(IDENTITY_LAG, at, now))
    }

    /// The identity is gone, and only the role is left to remember.
    pub fn forget_identity(&mut self) {
        *self =
            Self { role_unanswered: self.role_unanswered, role_since: self.role_since, ..Self::default() };
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn one_refusal_starts_the_propagation_time_anew() {
        let mut memory = Memory::default();
        let mut next_after = |second, works| {
            memory.tried_key("k", works, Timestamp::from_second(second).unwrap());
            memory.next_try("k", Duration::from_secs(60)).map(Timestamp::as_second)
        };
        assert_eq!([next_after(0, true), next_after(50, true)], [Some(15), Some(60)]);
        assert_eq!(
            [next_after(60, false), next_after(61, true), next_after(121, true)],
            [None, Some(76), None]
        );
    }
}
