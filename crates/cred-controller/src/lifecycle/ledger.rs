//! The one record of what is staged and what is yet to be retired. A request at rest has none.

use jiff::Timestamp;
use keyturn_common::Key;
use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Ledger {
    /// Why the credential is being replaced, if it is.
    pub reason: Option<Reason>,
    pub staged: Option<Staged>,
    /// The former Secret, until the one that `secretRef` names now exists. Meanwhile its absence is no deletion.
    pub moving_from: Option<Key>,
    pub retiring: Vec<Entry>,
    /// When draining began, by the API server's clock like the creation times of the pods that it is compared with.
    /// It is cleared before each publication and whenever there is more to drain.
    pub published: Option<Timestamp>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Reason {
    Demand,
    Age,
    /// The Secret was deleted.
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
}

impl Ledger {
    pub fn is_empty(&self) -> bool {
        *self == Self::default()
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

    /// Whether something waits for an overlap that has no start yet.
    pub fn lacks_time(&self) -> bool {
        let waits = |entry: &Entry| matches!(entry.when, When::Drained | When::Lost(_));
        self.published.is_none() && self.retiring.iter().any(waits)
    }
}
