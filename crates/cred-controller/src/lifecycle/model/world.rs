//! A cluster with one request, a cloud with room for two keys, and what the checker knows about both.

use std::collections::{BTreeMap, BTreeSet};
use std::rc::Rc;

use jiff::Timestamp;
use keyturn_common::Key;
use keyturn_rules::ledger::Ledger;
use keyturn_rules::note::{Note, Orders};

use crate::lifecycle::memory::Memory;
use crate::lifecycle::observed::Observed;

/// Seconds. Each event takes two, and a step takes none.
pub const MIN_OVERLAP: i64 = 2;
pub const MAX_OVERLAP: i64 = 100;
pub const KUBELET_LAG: i64 = 2;
pub const PROPAGATION: i64 = 1;
pub const KEEP_DISABLED: i64 = 150;
pub const MAX_AGE: i64 = 10_000;
/// It is open for the first [`WINDOW_LENGTH`] seconds of each hour.
pub const WINDOW: &str = "0 * * * *; 10m";
pub const WINDOW_LENGTH: i64 = 600;
pub const KEY_LIMIT: usize = 2;

/// The Secrets that `secretRef` can name: two in one namespace, and one in another.
pub const PLACES: [(&str, &str); 3] = [("a", "first"), ("a", "second"), ("b", "third")];

pub fn place(index: usize) -> Key {
    Key::new(PLACES[index].0, PLACES[index].1)
}

pub fn index_of(key: &Key) -> usize {
    PLACES.iter().position(|(_, name)| *name == key.name).expect("one of the places")
}

pub fn time(second: i64) -> Timestamp {
    Timestamp::from_second(second).expect("a small number")
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub enum Content {
    Key(u8),
    /// That key's id with a wrong secret.
    Mangled(u8),
    /// One value of the root.
    Root(u8),
    Token,
    /// The name of the request's own role.
    Role,
    Junk,
}

impl Content {
    pub fn key(self) -> Option<u8> {
        if let Self::Key(key) = self { Some(key) } else { None }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Secret {
    pub content: Content,
    pub written: i64,
    /// It has the annotations that name its request.
    pub is_marked: bool,
    /// Its state annotation vouches for the content, and says that the key was made at this time.
    pub described: Option<i64>,
    pub is_by_outsider: bool,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Request {
    pub target: usize,
    /// One version of the permissions that it asks for.
    pub spec: u8,
    pub orders: Orders,
    /// With the finalizer.
    pub note: Option<Note>,
    pub is_deleted: bool,
    pub status: Option<Status>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct Status {
    /// It was served as its spec is now.
    pub is_current: bool,
    pub names_identity: bool,
    pub names_role: bool,
    pub copied: Option<usize>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Cluster {
    /// `None` once it is gone.
    pub request: Option<Request>,
    pub secrets: [Option<Secret>; 3],
    /// With the time of its last write.
    pub ledger: Option<(Ledger, i64)>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Mode {
    Probe,
    Mint,
    Passthrough,
    Federate,
    Token,
    Manual,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Root {
    MayMint,
    MayNotMint,
    Missing,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Role {
    pub created: i64,
    pub spec: u8,
    /// The namespaces whose pods can assume it.
    pub trusts: BTreeSet<String>,
}

/// Why a role would be of no use.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Hindrance {
    UnfitConsumer,
    BrokenIssuer,
}

/// It read its Secret when it started.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Pod {
    pub place: usize,
    pub read: Secret,
    pub created: i64,
    /// False if it read something that the controller never had a chance to see.
    pub is_protected: bool,
    /// It is annotated as reading the mounted file again. The model never lets it do so.
    pub reloads: bool,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Pass {
    /// The objects as the pass believes them to be.
    pub view: Cluster,
    pub seen: Observed,
    /// The mode, the root and its value, as they were when the pass began.
    pub settings: (Mode, Root, u8),
    /// There has been a hindrance ever since the pass began.
    pub is_hindered: bool,
}

/// What the checker knows and the controller does not.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Truth {
    /// The keys that a person gave up, by `revoke`, or by deleting a Secret or the request.
    pub given_up: BTreeSet<u8>,
    /// Those of them that must be gone in the end.
    pub must_go: BTreeSet<u8>,
    /// When the controller last replaced each key that it had published.
    pub replaced: BTreeMap<u8, i64>,
    /// When something outside the cluster last used each key, at a time when no holder could have.
    pub used_outside: BTreeMap<u8, i64>,
    /// When each key was last enabled again.
    pub reenabled: BTreeMap<u8, i64>,
    /// What the controller's last publication replaced, which a kubelet's cache may still have.
    pub outdated: Option<Secret>,
    /// The first key that can answer the `rotate` annotation.
    pub least_key: u8,
    /// The last thing that the controller published was a minted key.
    pub was_minted: bool,
    pub was_restored: bool,
    /// The request was restored from before its identity was made. Only minting again finds that.
    pub is_forgotten: bool,
    /// The same for its role.
    pub is_role_forgotten: bool,
    /// An outsider has written a Secret, or named another in the request, since this pass began.
    pub is_racing: bool,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct World {
    pub clock: i64,
    pub mode: Mode,
    pub root: Root,
    pub root_value: u8,
    pub is_paused: bool,
    pub has_window: bool,
    pub cluster: Cluster,
    /// Every earlier state of the cluster, for restores and stale caches. `None` once no event can follow.
    pub past: Option<Vec<Rc<Cluster>>>,
    /// The identity's keys with the times of their creation, or `None` if there is no identity.
    pub keys: Option<BTreeMap<u8, i64>>,
    /// The keys that are disabled, with the time at which they were.
    pub disabled: BTreeMap<u8, i64>,
    pub last_uses: BTreeMap<u8, i64>,
    /// The root may disable keys and read their last use.
    pub has_extras: bool,
    pub next_key: u8,
    pub role: Option<Role>,
    pub hindrance: Option<Hindrance>,
    pub pods: Vec<Pod>,
    pub pass: Option<Pass>,
    /// `None` for a leader that has not seen the request yet.
    pub memory: Option<Memory>,
    pub truth: Truth,
}

impl World {
    pub fn new(mode: Mode) -> Self {
        Self {
            clock: 1000,
            mode,
            root: Root::MayMint,
            root_value: 0,
            is_paused: false,
            has_window: false,
            cluster: Cluster { request: Some(Request::default()), ..Default::default() },
            past: Some(Vec::new()),
            keys: None,
            disabled: BTreeMap::new(),
            last_uses: BTreeMap::new(),
            has_extras: true,
            next_key: 0,
            role: None,
            hindrance: None,
            pods: Vec::new(),
            pass: None,
            memory: None,
            truth: Truth::default(),
        }
    }

    pub fn past(&self) -> &[Rc<Cluster>] {
        self.past.as_deref().unwrap_or_default()
    }

    pub fn target(&self) -> Option<usize> {
        Some(self.cluster.request.as_ref()?.target)
    }

    pub fn published(&self) -> Option<Secret> {
        self.cluster.secrets[self.target()?]
    }

    pub fn created(&self, key: u8) -> Option<i64> {
        self.keys.as_ref()?.get(&key).copied()
    }

    pub fn is_alive(&self, key: u8) -> bool {
        self.created(key).is_some() && !self.disabled.contains_key(&key)
    }

    pub fn ledger(&self) -> Option<&Ledger> {
        self.cluster.ledger.as_ref().map(|(ledger, _)| ledger)
    }

    pub fn enable(&mut self, key: u8) {
        if self.disabled.remove(&key).is_some() {
            self.truth.reenabled.insert(key, self.clock);
        }
    }

    pub fn key_ids(&self) -> Vec<u8> {
        self.keys.iter().flat_map(BTreeMap::keys).copied().collect()
    }

    /// `None` if there is no identity, or no room.
    pub fn make_key(&mut self) -> Option<u8> {
        self.keys.as_mut().filter(|keys| keys.len() < KEY_LIMIT)?.insert(self.next_key, self.clock);
        self.next_key += 1;
        Some(self.next_key - 1)
    }

    /// Changes the cluster, and keeps how it was.
    pub fn write(&mut self, change: impl FnOnce(&mut Cluster)) {
        let before = self.past.as_ref().map(|_| self.cluster.clone());
        change(&mut self.cluster);
        self.past
            .iter_mut()
            .for_each(|past| past.extend(before.clone().filter(|it| *it != self.cluster).map(Rc::new)));
    }
}
