//! The one record of what is staged and what is yet to be retired. A request with one key has none.

use std::time::Duration;

use jiff::Timestamp;
use keyturn_common::Key;
use keyturn_common::duration::until;
use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Ledger {
    /// Why the credential is being replaced, if it is.
    pub reason: Option<Reason>,
    pub staged: Option<Staged>,
    /// Only the root's ledger has one.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub attempt: Option<Attempt>,
    /// The former Secret, until the one that `secretRef` names now exists. Meanwhile its absence is no deletion.
    pub moving_from: Option<Key>,
    pub retiring: Vec<Entry>,
    /// When draining began, by the API server's clock like the creation times of the pods that it is compared with.
    /// It is cleared before each publication and whenever there is more to drain.
    pub published: Option<Timestamp>,
    /// `None` if no consumer has been in sight since then.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub sighting: Option<Sighting>,
    /// When a disabled key was last enabled again.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub reenabled: Option<Timestamp>,
    /// Since when the deadlines stand still.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub paused: Option<Timestamp>,
    /// How much later this overlap ends for the pauses that are over. `published` cannot move, since it tells holders.
    #[serde(default, skip_serializing_if = "Duration::is_zero")]
    pub delay: Duration,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Sighting {
    /// There were holders at the last look.
    Held,
    /// No holder has used an old key since this time.
    Released(Timestamp),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Reason {
    Demand,
    Age,
    /// The Secret was deleted, or the request has a new `revoke` annotation.
    Revocation,
    /// The Secret's key does not work.
    Repair,
    /// The Secret is to get its first key, in place of the root or of a key in another namespace.
    Conversion,
    /// Another mode was chosen, and the whole identity goes.
    ModeChange,
}

impl Reason {
    pub const ALL: [Self; 6] =
        [Self::Demand, Self::Age, Self::Revocation, Self::Repair, Self::Conversion, Self::ModeChange];

    pub fn label(self) -> &'static str {
        match self {
            Self::Demand => "demand",
            Self::Age => "age",
            Self::Revocation => "revocation",
            Self::Repair => "repair",
            Self::Conversion => "conversion",
            Self::ModeChange => "mode_change",
        }
    }
}

/// The key that the Secret is to hold. It stays after its publication, so that an edit of the Secret can be undone.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Staged {
    /// Its id, once it has been made. The key itself is stored beside the ledger.
    pub key: Option<String>,
    /// When it was asked for, and then when it was made.
    pub since: Timestamp,
}

/// A call that makes a key, written down before it is sent. It tells a key that a crash has lost from those of others.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Attempt {
    pub at: Timestamp,
    /// The keys that are known not to be a lost one.
    pub known: Vec<String>,
    /// How many calls there have been, this one included.
    pub count: u32,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Entry {
    pub item: Item,
    pub when: When,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Item {
    Key(String),
    /// The request's identity, with all its keys.
    Identity,
    /// The request's role. It has no secret that could leak, so it always drains.
    Role,
    /// The Azure application that an older operator minted.
    Application,
    /// One that `secretRef` no longer names.
    Secret(Key),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum When {
    /// The Secret still holds it. It drains from the moment that the Secret holds something else.
    Replaced,
    Drained,
    /// It was made at this time and never stored, so an older pod cannot hold it. A later pod can, if the ledger
    /// has been restored from before the key's publication.
    Lost(Timestamp),
    /// It was given up at this time, whoever holds it.
    Revoked(Timestamp),
    /// It has drained, and we are about to disable it. A key that someone else has disabled is not ours to enable.
    Disabling,
    /// We disabled it at this time. Of an identity: we had disabled the last of its keys.
    Disabled(Timestamp),
}

impl When {
    /// Whether it waits for holders.
    pub fn is_draining(self) -> bool {
        matches!(self, Self::Drained | Self::Lost(_) | Self::Disabling)
    }

    pub fn is_disabled(self) -> bool {
        matches!(self, Self::Disabled(_))
    }
}

impl Ledger {
    pub fn is_empty(&self) -> bool {
        *self == Self::default()
    }

    /// Whether all that is left is to delete what is disabled. A rotation is complete then.
    pub fn is_idle(&self) -> bool {
        self.reason.is_none() && self.staged.is_none() && self.retiring.iter().all(|it| it.when.is_disabled())
    }

    /// For a Secret that holds what it should. The publication's time stays, in case a key is enabled again.
    pub fn settled(self) -> Self {
        match &self.retiring[..] {
            [] => Self::default(),
            all if all.iter().all(|entry| entry.when.is_disabled()) => {
                Self { reason: None, staged: None, reenabled: None, ..self }
            }
            _ => self,
        }
    }

    /// With an overlap that begins at this time.
    pub fn stamped(self, published: Timestamp) -> Self {
        Self { published: Some(published), sighting: None, delay: Duration::ZERO, ..self }
    }

    /// Only what is being retired has a deadline, so a request at rest needs no ledger for its pause.
    pub fn pause(self, now: Timestamp) -> Self {
        let paused = self.paused.or(Some(now)).filter(|_| !self.retiring.is_empty());
        Self { paused, ..self }
    }

    /// Each deadline is as far off as it was when the pause began.
    pub fn resume(mut self, now: Timestamp) -> Self {
        let Some(since) = self.paused.take() else { return self };
        let stood_still = |start: Timestamp| until(now, start.max(since));
        let moved = |start: Timestamp| start.checked_add(stood_still(start)).unwrap_or(start);
        self.delay += self.published.map(stood_still).unwrap_or_default();
        self.reenabled = self.reenabled.map(moved);
        for entry in &mut self.retiring {
            if let When::Disabled(at) = &mut entry.when {
                *at = moved(*at);
            }
        }
        self
    }

    /// When the overlap began, if pods must be replaced for it to end.
    pub fn draining_since(&self) -> Option<Timestamp> {
        let waits = |entry: &Entry| entry.when.is_draining() && !matches!(entry.item, Item::Secret(_));
        self.published.filter(|_| self.retiring.iter().any(waits))
    }

    pub fn staged_key(&self) -> Option<&str> {
        self.staged.as_ref()?.key.as_deref()
    }

    /// Whether a key has been asked for and none is stored yet.
    pub fn awaits_key(&self) -> bool {
        self.staged.as_ref().is_some_and(|staged| staged.key.is_none())
    }

    pub fn when(&self, item: &Item) -> Option<When> {
        self.retiring.iter().find(|entry| entry.item == *item).map(|entry| entry.when)
    }

    pub fn former_secrets(&self) -> impl Iterator<Item = &Key> {
        self.retiring
            .iter()
            .filter_map(|entry| if let Item::Secret(at) = &entry.item { Some(at) } else { None })
    }

    pub fn disabled_keys(&self) -> impl Iterator<Item = &str> {
        self.retiring.iter().filter_map(|entry| match &entry.item {
            Item::Key(id) if entry.when.is_disabled() => Some(id.as_str()),
            _ => None,
        })
    }

    pub fn is_retiring_key(&self, id: &str) -> bool {
        self.retiring.iter().any(|entry| matches!(&entry.item, Item::Key(key) if key == id))
    }

    pub fn set(&mut self, item: Item, when: When) {
        match self.retiring.iter_mut().find(|entry| entry.item == item) {
            Some(entry) => entry.when = when,
            None => self.retiring.push(Entry { item, when }),
        }
    }

    /// Any pod that there is now may hold the item, so the overlap begins anew.
    pub fn drain(&mut self, item: Item) {
        self.set(item, When::Drained);
        self.published = None;
    }

    /// The key works again. It has not been in the Secret meanwhile, so no pod becomes a holder by that.
    pub fn reenable(&mut self, id: &str, now: Timestamp) {
        self.set(Item::Key(id.to_owned()), When::Drained);
        if self.when(&Item::Identity).is_some_and(When::is_disabled) {
            self.set(Item::Identity, When::Drained);
        }
        self.reenabled = Some(now);
    }

    /// A second revocation keeps the time of the first.
    pub fn revoke(&mut self, item: Item, now: Timestamp) {
        if !matches!(self.when(&item), Some(When::Revoked(_))) {
            self.set(item, When::Revoked(now));
        }
    }

    pub fn remove(&mut self, item: &Item) {
        self.retiring.retain(|entry| entry.item != *item);
    }

    /// Asks for a new key. One that was staged before may have been published, so it drains.
    pub fn ask_for_key(&mut self, reason: Reason, now: Timestamp) {
        self.unstage();
        (self.reason, self.staged) = (Some(reason), Some(Staged { key: None, since: now }));
    }

    pub fn unstage(&mut self) {
        if let Some(id) = self.staged.take().and_then(|staged| staged.key) {
            self.drain(Item::Key(id));
        }
    }

    pub fn is_draining(&self) -> bool {
        self.retiring.iter().any(|entry| entry.when.is_draining())
    }

    /// Whether something waits for an overlap that has no start yet.
    pub fn lacks_time(&self) -> bool {
        self.published.is_none() && self.is_draining()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn at(second: i64) -> Timestamp {
        Timestamp::from_second(second).unwrap()
    }

    #[test]
    fn a_pause_moves_each_deadline_by_the_time_that_it_stood_still() {
        let (old, older) = (Item::Key("old".into()), Item::Key("older".into()));
        let mut ledger = Ledger::default();
        ledger.drain(old);
        ledger.set(older.clone(), When::Disabled(at(50)));
        let paused = ledger.stamped(at(100)).pause(at(110)).pause(at(120));
        let resumed = paused.clone().resume(at(140));
        assert_eq!((resumed.published, resumed.delay.as_secs(), resumed.paused), (Some(at(100)), 30, None));
        assert_eq!(resumed.when(&older), Some(When::Disabled(at(80))));
        let repaired_meanwhile = paused.stamped(at(135)).resume(at(140));
        assert_eq!(repaired_meanwhile.delay.as_secs(), 5);
        assert!(Ledger::default().pause(at(0)).is_empty());
    }
}
