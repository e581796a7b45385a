//! All that the plan knows about one request.
//!
//! Of a target Secret's annotations, only [`Target::is_described`] and [`Target::claimed_birth`] get here. The one
//! can save a call while nothing is at stake, and the other only changes what is reported.

use std::collections::BTreeMap;
use std::time::Duration;

use jiff::Timestamp;
use keyturn_clouds::{CloudKey, KeyRules, KeyUse};
use keyturn_common::Key;
use keyturn_rules::holders::Pods;
use keyturn_rules::ledger::{Item, Ledger, Reason, When};
use keyturn_rules::note::{Note, Orders};
use keyturn_rules::policy::Policy;

use super::desired::Desired;
use super::memory::{KEY_LAG, Memory, is_within};
use super::overlap::later;
use super::own::Own;
use super::role::Role;
use super::step::{Answer, RoleStep, Source, Step};

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Observed {
    pub now: Timestamp,
    /// A request that wants a role is [`Desired::Federated`] only once that role can take over from what it has.
    pub desired: Desired,
    /// The Secret that `secretRef` names.
    pub target: Key,
    /// `None` while an annotation is bad. Nothing rotates then, and no overlap ends.
    pub policy: Option<Policy>,
    pub kubelet_lag: Duration,
    pub orders: Orders,
    pub is_deleted: bool,
    /// The status does not say that the request was served as its spec is now.
    pub is_edited: bool,
    /// What the note says or, where there is none, what an older release left in its place.
    pub note: Note,
    /// The request has that note and the finalizer.
    pub is_noted: bool,
    /// There is a root that may do what [`Self::desired`] needs of the cloud.
    pub has_root: bool,
    pub rules: KeyRules,
    /// The request has an identity, or may have.
    pub has_identity: bool,
    pub has_application: bool,
    pub role: Role,
    pub secret: Option<Target>,
    /// A Secret that is not ours has the name.
    pub is_hand_made: bool,
    /// The Secrets that `secretRef` may have named before.
    pub others: Vec<Other>,
    /// `None` for a request. With it, [`Self::target`] is the root Secret.
    pub own: Option<Own>,
    pub ledger: Ledger,
    pub learned: Learned,
    pub memory: Memory,
}

/// The request's Secret.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Target {
    /// The id of the key that it holds, if it holds anything like one.
    pub key: Option<String>,
    /// It holds something that has the form of a credential.
    pub has_credential: bool,
    /// It holds the staged key, secret part and all.
    pub is_staged: bool,
    /// It holds the root or the token form, whichever is desired.
    pub is_unminted: bool,
    /// It holds a token form, whichever identity that names.
    pub is_token: bool,
    pub is_immutable: bool,
    /// Its annotation says that its data is as we wrote it.
    pub is_described: bool,
    /// When its annotation says that the key was made.
    pub claimed_birth: Option<Timestamp>,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Other {
    pub at: Key,
    pub key: Option<String>,
}

/// What the steps of this pass have answered.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Learned {
    pub is_confirmed: bool,
    pub listing: Option<Listing>,
    pub found: Option<Option<Vec<CloudKey>>>,
    /// Whether the Secret's key worked when it was tried once.
    pub works: Option<bool>,
    /// The key that was last verified, and whether the cloud accepts it.
    pub verified: Option<(String, bool)>,
    /// The last use of each key that the cloud was asked about.
    pub uses: BTreeMap<String, Option<KeyUse>>,
    /// The root may not disable keys, or may not enable them.
    pub may_not_switch: bool,
    pub enabled: Vec<String>,
    /// With whether it is certain that no holder is missing.
    pub pods: Option<(Pods, bool)>,
    /// A key that is stored nowhere yet.
    pub made: Option<String>,
    pub retired: Vec<Item>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Listing {
    /// `None` if there is no credential to list them with.
    pub keys: Option<Vec<CloudKey>>,
    /// No earlier key can be alive.
    pub is_new: bool,
    /// The cloud's own list lacked a key that is too new.
    pub was_behind: bool,
    /// It is from an earlier pass, which is good enough to wait on and not to act on.
    pub is_remembered: bool,
}

/// What a minted request's Secret holds.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Held<'a> {
    /// There is no Secret, or nothing in it works.
    Nothing,
    /// A credential that is not this identity's, and that may well work.
    Foreign,
    /// A working key of this identity.
    Key(&'a str),
}

impl Observed {
    /// Starts the memory of a leader that sees the request for the first time. `is_named` if the status has the
    /// identity's name. A predecessor's last call may still take effect.
    pub fn first_sight(&mut self, is_named: bool) {
        let is_minting = self.note.minted && self.secret.is_none();
        self.memory.identity_unanswered = (self.note.minted && !is_named).then_some(self.now);
        self.memory.role_unanswered =
            (self.note.role.is_some() && !self.role.is_recorded).then_some(self.now);
        self.memory.inherits_key_call = is_minting || self.ledger.awaits_key();
    }

    /// The orders that have not been acted on.
    pub fn pending(&self) -> Orders {
        self.orders.without(&self.note.answered)
    }

    pub fn keys(&self) -> &[CloudKey] {
        self.learned.listing.as_ref().and_then(|listing| listing.keys.as_deref()).unwrap_or_default()
    }

    pub fn listed(&self, id: &str) -> Option<&CloudKey> {
        self.keys().iter().find(|key| key.id == id)
    }

    pub fn other(&self, at: &Key) -> Option<&Other> {
        self.others.iter().find(|other| other.at == *at)
    }

    /// Whether a former Secret that the cache lacks would turn a move into a revocation.
    pub fn may_miss_a_former(&self) -> bool {
        self.secret.is_none() && self.is_edited && !self.is_deleted && self.ledger.moving_from.is_none()
    }

    pub fn is_retired(&self, item: &Item) -> bool {
        self.learned.retired.contains(item)
    }

    /// Whether the staged key works, or can still come to work.
    pub fn staged_is_alive(&self) -> bool {
        let Some((staged, listing)) = self.ledger.staged.as_ref().zip(self.learned.listing.as_ref()) else {
            return false;
        };
        staged.key.as_deref().is_some_and(|id| match self.listed(id) {
            Some(key) => key.active,
            None => listing.keys.is_none() || !listing.is_new && is_within(KEY_LAG, staged.since, self.now),
        })
    }

    /// `None` until the keys have been listed and, where that leaves doubt, the Secret's has been tried.
    pub fn held(&self) -> Option<Held<'_>> {
        let listing = self.learned.listing.as_ref()?;
        let Some(secret) = &self.secret else { return Some(Held::Nothing) };
        let Some(id) = secret.key.as_deref() else {
            return Some(if secret.has_credential { Held::Foreign } else { Held::Nothing });
        };
        let (works, if_it_does) = match self.listed(id) {
            _ if self.ledger.staged_key() == Some(id) => {
                (secret.is_staged && self.staged_is_alive(), Held::Key(id))
            }
            Some(key) if !key.active => (false, Held::Key(id)),
            None if listing.keys.is_some() => (self.learned.works?, Held::Foreign),
            _ => (self.learned.works.or(secret.is_described.then_some(true))?, Held::Key(id)),
        };
        Some(if works { if_it_does } else { Held::Nothing })
    }

    /// The Secret's key, if that is a working one of this identity.
    pub fn published_key(&self) -> Option<&str> {
        match self.held()? {
            Held::Key(id) => Some(id),
            _ => None,
        }
    }

    /// Whether the Secret holds what is desired.
    pub fn is_in_order(&self) -> bool {
        match self.desired {
            Desired::Minted => self.published_key().is_some(),
            Desired::Federated | Desired::RootCopy | Desired::Token => {
                self.secret.as_ref().is_some_and(|secret| secret.is_unminted)
            }
            Desired::Unmanaged | Desired::Absent => false,
        }
    }

    /// Whether the Secret names the role that the request wants.
    pub fn is_federated(&self) -> bool {
        self.desired == Desired::Federated && self.is_in_order()
    }

    /// When all of the cloud's servers know the role that is to be published.
    pub fn role_spreads_until(&self) -> Option<Timestamp> {
        let since = self.memory.role_since.filter(|_| self.role.granted.is_some() && !self.is_federated())?;
        Some(later(since, self.rules.propagation))
    }

    /// Whether it holds what is desired, or something that serves until its turn comes.
    pub fn has_credential(&self) -> bool {
        self.is_in_order() || self.held() == Some(Held::Foreign)
    }

    /// The published key, and when it was made. The Secret is believed only if the cloud cannot be asked, and then
    /// nothing can rotate anyway.
    fn birth(&self) -> Option<(&str, Option<Timestamp>)> {
        let id = self.published_key()?;
        let created = match self.listed(id) {
            Some(key) => key.created,
            None => Some(self.secret.as_ref()?.claimed_birth?),
        };
        Some((id, created))
    }

    /// When the published key's rotation by age begins. `None` if it has no `max-age`, or is paused for good.
    pub fn rotate_at(&self) -> Option<Timestamp> {
        let (id, created) = self.birth()?;
        self.policy.as_ref()?.rotate_at(id, created, self.now)
    }

    /// When the published key reaches `max-age`.
    pub fn expires_at(&self) -> Option<Timestamp> {
        self.policy.as_ref()?.expires_at(self.birth()?.1)
    }

    /// When the oldest key that works reaches the limit.
    fn limit_at(&self) -> Option<Timestamp> {
        let policy = self.policy.as_ref()?;
        self.keys().iter().filter(|key| key.active).filter_map(|key| policy.limit_at(key.created)).min()
    }

    pub fn is_past_limit(&self, id: &str) -> bool {
        let created = self.listed(id).and_then(|key| key.created);
        self.policy.as_ref().and_then(|policy| policy.limit_at(created)).is_some_and(|at| at <= self.now)
    }

    /// Under a limit, a pause holds only while every key that works is known to be younger.
    pub fn is_paused(&self) -> bool {
        self.policy.as_ref().is_some_and(|policy| {
            policy.paused && (policy.limit.is_none() || self.limit_at().is_some_and(|at| self.now < at))
        })
    }

    /// The times to come at which the plan may change, with no wait that tells of them.
    pub fn deadlines(&self) -> impl Iterator<Item = Timestamp> {
        let deletions = self.ledger.retiring.iter().filter_map(|entry| self.delete_at(entry.when));
        let ages = [self.rotate_at(), self.expires_at(), self.limit_at(), self.role_spreads_until()];
        deletions.chain(ages.into_iter().flatten()).filter(|at| *at > self.now)
    }

    /// Moves the clock on after a step. After the last one it stays, or a deadline that the plan took for a coming
    /// one could count as past, and nothing would wake the request for it.
    pub fn advance(&mut self, step: &Step, now: Timestamp) {
        if !matches!(step, Step::Stop(_)) {
            self.now = now;
        }
    }

    /// How long the staged key must work before it is published. It does not wait to replace nothing, or a leaked key.
    pub fn propagation(&self) -> Duration {
        let is_urgent = self.held() == Some(Held::Nothing) || self.ledger.reason == Some(Reason::Revocation);
        if is_urgent { Duration::ZERO } else { self.rules.propagation }
    }

    /// When something that is disabled is to be deleted.
    pub fn delete_at(&self, when: When) -> Option<Timestamp> {
        let When::Disabled(at) = when else { return None };
        Some(later(at, self.policy.as_ref()?.keep_disabled))
    }

    /// Takes in how a step went. The edge observes the Secret and the time of a stamp itself.
    pub fn learn(&mut self, step: &Step, answer: Answer) {
        let now = self.now;
        match (step, answer) {
            (Step::Confirm, Answer::Done) => self.learned.is_confirmed = true,
            (Step::Grant, Answer::Granted { keys, is_new }) => self.list(keys, is_new),
            (Step::Grant, Answer::Unanswered) => self.memory.identity_unanswered = Some(now),
            (Step::Relist, Answer::Found(keys)) => self.relist(keys),
            (Step::AskUse(id), Answer::Used(last)) => _ = self.learned.uses.insert(id.clone(), last),
            (Step::AskUse(id), Answer::Denied) => _ = self.learned.uses.insert(id.clone(), None),
            (Step::Disable(_) | Step::Enable(_), Answer::Denied) => self.learned.may_not_switch = true,
            (Step::Disable(id), Answer::Done) => self.switched(id, false),
            (Step::Enable(id), Answer::Done) => {
                self.switched(id, true);
                self.learned.enabled.push(id.clone());
            }
            (Step::Find, Answer::Found(keys)) => {
                self.memory.identity_unanswered.take_if(|_| keys.is_some());
                self.learned.found = Some(keys);
            }
            (Step::Try, Answer::Works(works)) => self.learned.works = Some(works),
            (Step::Verify(id), Answer::Works(works)) => self.verified(id, works),
            (Step::ListPods { fresh }, Answer::Pods(pods)) => self.learned.pods = Some((pods, *fresh)),
            (Step::Note(note), Answer::Done) => (self.note, self.is_noted) = (note.clone(), true),
            (Step::Save(ledger) | Step::Stamp(ledger), Answer::Done) => {
                (self.ledger, self.learned.made, self.learned.pods) = (ledger.clone(), None, None);
            }
            (Step::Role(RoleStep::TakeOver), Answer::Done) => {
                (self.desired, self.learned.listing, self.learned.works) = (Desired::Federated, None, None);
            }
            (Step::Role(step), answer) => {
                let has_begun = self.ledger.when(&Item::Identity).is_some()
                    || self.secret.as_ref().is_some_and(|secret| secret.is_token);
                let was_ready = self.desired == Desired::Minted && has_begun;
                self.role.learn(step, answer, &mut self.memory, now, was_ready);
            }
            (Step::CreateKey, Answer::Made(id)) => self.made(Some(id)),
            (Step::CreateKey, Answer::Unanswered) => self.made(None),
            (Step::Publish(_), Answer::Unanswered) => self.memory.withheld = None,
            (Step::Publish(source), Answer::Done) => {
                (self.memory.withheld, self.learned.made) = (None, None);
                // What a former Secret held is still to be judged.
                self.learned.works = (!matches!(source, Source::Former(_))).then_some(true);
            }
            (Step::Retire(item), Answer::Done) => self.retired(item),
            (Step::Retire(Item::Key(id)), Answer::Unanswered) => self.memory.deleted_key(id, None),
            (Step::Retire(Item::Identity), Answer::Unanswered) => self.memory.forget_keys(),
            _ => {}
        }
    }

    fn list(&mut self, mut keys: Option<Vec<CloudKey>>, is_new: bool) {
        // Where an identity is only its keys, a list that lags looks like a new identity. That must not lose the
        // key that we have just made.
        let is_new = is_new && self.memory.withheld.is_none();
        if is_new {
            self.memory.forget_keys();
        }
        self.memory.identity_unanswered.take_if(|_| keys.is_some() && self.has_root);
        // What was remembered of the Secret's key went with the remembered list.
        self.learned.works = None;
        let was_behind = keys.as_mut().is_some_and(|keys| self.memory.correct(keys, self.now));
        self.learned.listing = Some(Listing { keys, is_new, was_behind, is_remembered: false });
    }

    /// Any difference calls for a whole look at the identity.
    fn relist(&mut self, keys: Option<Vec<CloudKey>>) {
        let states =
            |keys: &[CloudKey]| BTreeMap::from_iter(keys.iter().map(|key| (key.id.clone(), key.active)));
        let is_the_same = keys.is_some_and(|keys| states(&keys) == states(self.keys()));
        self.learned.listing.take_if(|_| !is_the_same);
        self.learned.listing.iter_mut().for_each(|listing| listing.is_remembered = false);
    }

    fn known_keys(&mut self) -> impl Iterator<Item = &mut Vec<CloudKey>> {
        let Learned { listing, found, .. } = &mut self.learned;
        listing.iter_mut().flat_map(|listing| &mut listing.keys).chain(found.iter_mut().flatten())
    }

    fn switched(&mut self, id: &str, active: bool) {
        self.known_keys().flatten().filter(|key| key.id == id).for_each(|key| key.active = active);
    }

    fn verified(&mut self, id: &str, works: bool) {
        self.memory.tried_key(id, works, self.now);
        let is_new = |key: &CloudKey| key.created.is_some_and(|at| is_within(KEY_LAG, at, self.now));
        // So the Secret's annotation was wrong to vouch for it.
        if !works && self.ledger.staged_key() != Some(id) && !self.listed(id).is_some_and(is_new) {
            self.learned.works = Some(false);
        }
        self.learned.verified = Some((id.to_owned(), works));
    }

    fn made(&mut self, id: Option<String>) {
        let keys = self.learned.listing.get_or_insert_default().keys.get_or_insert_default();
        self.memory.made_key(id.as_deref(), keys, self.now);
        keys.extend(id.clone().map(|id| CloudKey { id, active: true, created: Some(self.now) }));
        self.learned.made = id;
    }

    fn retired(&mut self, item: &Item) {
        match item {
            Item::Key(id) => {
                self.memory.deleted_key(id, Some(self.now));
                self.known_keys().for_each(|keys| keys.retain(|key| key.id != *id));
            }
            Item::Identity => {
                self.has_identity = false;
                self.memory.forget_identity();
            }
            Item::Role => {
                self.role.exists = false;
                (self.memory.role_since, self.memory.role_unanswered) = (None, None);
            }
            Item::Application => self.has_application = false,
            Item::Secret(at) if *at == self.target => self.secret = None,
            Item::Secret(at) => self.others.retain(|other| other.at != *at),
        }
        self.learned.retired.push(item.clone());
    }
}
