//! What `request` does for real, done to the model: observe, apply one step, and write the status.

use std::collections::BTreeSet;
use std::sync::LazyLock;
use std::time::Duration;

use keyturn_clouds::{CloudKey, KeyRules, KeyUse, Verdict};
use keyturn_common::window::Window;
use keyturn_common::{Key, mode};
use keyturn_rules::holders::{Consumer, Pods, Renewal};
use keyturn_rules::ledger::{Item, Ledger, Sighting};
use keyturn_rules::policy::Policy;

use super::promises::{self, Breach, Kept};
use super::world::*;
use crate::lifecycle::desired::{Desired, History, desired, until_federated};
use crate::lifecycle::observed::{Observed, Other, Target};
use crate::lifecycle::role;
use crate::lifecycle::step::{Answer, RoleStep, Source, Step, Wait};

const POLICY: Policy = Policy {
    max_age: Some(Duration::from_secs(MAX_AGE as u64)),
    min_overlap: Duration::from_secs(MIN_OVERLAP as u64),
    max_overlap: Duration::from_secs(MAX_OVERLAP as u64),
    keep_disabled: Duration::from_secs(KEEP_DISABLED as u64),
    paused: false,
    window: None,
    limit: None,
};
static HOURLY: LazyLock<Option<Window>> = LazyLock::new(|| Window::parse(WINDOW).expect("a window"));
pub const RULES: KeyRules = KeyRules {
    limit: KEY_LIMIT,
    propagation: Duration::from_secs(PROPAGATION as u64),
    can_disable: true,
    unrecorded_use: Some(Duration::ZERO),
};

pub enum Progress {
    GoesOn,
    Failed,
    Stopped(Option<Wait>),
}

fn key_id(content: Content) -> Option<String> {
    match content {
        Content::Key(key) | Content::Mangled(key) => Some(key.to_string()),
        Content::Root(value) => Some(format!("root-{value}")),
        Content::Token | Content::Role | Content::Junk => None,
    }
}

fn number(id: &str) -> u8 {
    id.parse().expect("a minted key")
}

fn unminted(desired: Desired, root_value: u8) -> Content {
    match desired {
        Desired::Token => Content::Token,
        Desired::Federated => Content::Role,
        _ => Content::Root(root_value),
    }
}

fn target(secret: Secret, ledger: &Ledger, desired: Desired, root_value: u8) -> Target {
    Target {
        key: key_id(secret.content),
        has_credential: secret.content != Content::Junk,
        is_staged: ledger.staged_key().is_some_and(|id| secret.content == Content::Key(number(id))),
        is_unminted: secret.content == unminted(desired, root_value),
        is_token: matches!(secret.content, Content::Token | Content::Role),
        is_immutable: false,
        is_described: secret.described.is_some(),
        claimed_birth: secret.described.map(time),
    }
}

/// With `has_identity`, anything at all says that there may be one.
fn desire(
    world: &World,
    request: &Request,
    secret: Option<Secret>,
    ledger: &Ledger,
    has_identity: bool,
) -> Option<Desired> {
    let (status, is_retiring) = (request.status.unwrap_or_default(), ledger.when(&Item::Identity).is_some());
    let history = History {
        has_identity: status.names_identity && !is_retiring,
        may_have_minted: request.note.as_ref().is_some_and(|note| note.minted)
            && secret.is_some()
            && !is_retiring,
        was_copied: status.copied == Some(request.target),
        has_root_already: status.is_current
            && secret.is_some_and(|it| it.content == Content::Root(world.root_value)),
        needs_consent: false,
        has_role_already: status.names_role && secret.is_some_and(|it| it.content == Content::Role),
    };
    let verdict = match world.root {
        Root::MayMint => Some(Verdict::Mint),
        Root::MayNotMint => Some(Verdict::Passthrough),
        Root::Missing => None,
    };
    let mode = match world.mode {
        _ if request.is_deleted => return Some(Desired::Absent),
        Mode::Manual => return None,
        Mode::Token => return Some(Desired::Token),
        Mode::Federate => {
            let has_key =
                secret.is_some_and(|it| matches!(it.content, Content::Key(_) | Content::Mangled(_)));
            let history = History { may_have_minted: has_identity && has_key, was_copied: false, ..history };
            let desired = until_federated(mode::Mode::Federate, history);
            return Some(if desired == Desired::RootCopy && verdict.is_none() {
                Desired::Federated
            } else {
                desired
            });
        }
        Mode::Probe => mode::Mode::Probe,
        Mode::Mint => mode::Mode::Mint,
        Mode::Passthrough => mode::Mode::Passthrough,
    };
    desired(mode, verdict.as_ref(), history).filter(|it| *it != Desired::RootCopy || verdict.is_some())
}

impl World {
    /// Begins a pass on this view of the cluster, unless there is nothing that it could do.
    pub fn begin(&mut self, mut view: Cluster) {
        let Some(request) = view.request.clone() else { return };
        let ledger = view.ledger.clone().unwrap_or_default().0;
        let note = request.note.clone().unwrap_or_default();
        let is_named =
            |at: usize| note.secret.iter().chain(ledger.former_secrets()).any(|it| *it == place(at));
        // A Secret that the cache lacks is read from the API server, and so is one that is being left.
        for at in 0..PLACES.len() {
            if if at == request.target { view.secrets[at].is_none() } else { is_named(at) } {
                view.secrets[at] = self.cluster.secrets[at];
            }
        }
        let secret = view.secrets[request.target];
        let may_be_held = note.minted || note.role.is_some();
        let others = (0..PLACES.len()).filter(|at| *at != request.target).filter_map(|at| {
            let other = view.secrets[at].filter(|other| other.is_marked || may_be_held && is_named(at))?;
            Some(Other { at: place(at), key: key_id(other.content).filter(|_| other.is_marked) })
        });
        let status = request.status.unwrap_or_default();
        let has_keys = ledger.staged.is_some()
            || ledger.retiring.iter().any(|it| !matches!(it.item, Item::Secret(_) | Item::Role));
        let is_suspect = request.note.is_none() && request.status.is_none() && secret.is_some();
        let has_identity = status.names_identity || note.minted || has_keys || is_suspect;
        let Some(desired) = desire(self, &request, secret, &ledger, has_identity) else { return };
        let mut seen = Observed {
            now: time(self.clock),
            desired,
            target: place(request.target),
            policy: Some(Policy {
                paused: self.is_paused,
                window: Option::clone(&HOURLY).filter(|_| self.has_window),
                ..POLICY
            }),
            kubelet_lag: Duration::from_secs(KUBELET_LAG as u64),
            orders: request.orders.clone(),
            is_deleted: request.is_deleted,
            is_edited: !status.is_current,
            is_noted: request.note.is_some(),
            has_root: match (desired, self.root) {
                (_, Root::Missing) => false,
                (Desired::Minted, root) => {
                    root == Root::MayMint || matches!(self.mode, Mode::Mint | Mode::Federate)
                }
                _ => self.mode != Mode::Manual,
            },
            rules: RULES,
            has_identity,
            role: role::Role {
                is_wanted: self.mode == Mode::Federate && !request.is_deleted,
                name: Some("role".to_owned()),
                exists: note.role.is_some() || status.names_role || ledger.when(&Item::Role).is_some(),
                is_recorded: status.names_role,
                has_issuer: self.hindrance != Some(Hindrance::BrokenIssuer),
                ..Default::default()
            },
            has_application: false,
            is_hand_made: false,
            secret: secret.map(|secret| target(secret, &ledger, desired, self.root_value)),
            others: others.collect(),
            own: None,
            learned: Default::default(),
            memory: self.memory.clone().unwrap_or_default(),
            note,
            ledger,
        };
        if self.memory.is_none() {
            seen.first_sight(status.names_identity);
        }
        self.truth.is_racing = false;
        // A revocation that is still to be answered gives up the keys that were made meanwhile too.
        let asks =
            |it: &Request| it.orders.without(&it.note.clone().unwrap_or_default().answered).revoke.is_some();
        if self.cluster.request.as_ref().is_some_and(asks) {
            self.truth.given_up.extend(self.key_ids());
        }
        let settings = (self.mode, self.root, self.root_value);
        self.pass = Some(Pass { view, seen, settings, is_hindered: self.hindrance.is_some() });
    }

    /// Applies the step. With `is_answered` false, it takes effect and the controller is told that it failed.
    pub fn take(&mut self, step: &Step, is_answered: bool) -> Result<Progress, Breach> {
        let mut pass = self.pass.take().expect("a pass is under way");
        promises::keeps_the_schedule(&pass.seen, step)?;
        let mut step = step.clone();
        let answer = self.apply(&mut pass, &mut step)?;
        let answer = if is_answered { answer } else { Answer::Unanswered };
        let is_propagating = matches!(step, Step::Stop(Some(Wait::Propagation(_))));
        let progress = match (&step, &answer) {
            (_, Answer::Refused | Answer::Unanswered) => Progress::Failed,
            // Nothing but time ends this wait, so the search goes on with the next pass.
            _ if is_propagating => Progress::Failed,
            (Step::Stop(wait), _) => Progress::Stopped(wait.clone()),
            (Step::Release, _) => Progress::Stopped(None),
            _ => Progress::GoesOn,
        };
        pass.seen.learn(&step, answer);
        pass.seen.secret = (pass.view.secrets[index_of(&pass.seen.target)])
            .map(|secret| target(secret, &pass.seen.ledger, pass.seen.desired, pass.settings.2));
        if !matches!(progress, Progress::GoesOn) {
            self.memory = Some(pass.seen.memory.clone());
        }
        match progress {
            Progress::GoesOn => self.pass = Some(pass),
            Progress::Failed if step == Step::Confirm => {}
            _ => self.report(pass, matches!(progress, Progress::Stopped(_)) || is_propagating),
        }
        self.clock += if is_propagating { PROPAGATION } else { 0 };
        Ok(progress)
    }

    /// A conditional write of one object, which the pass then sees too.
    fn put<T: PartialEq + Clone>(
        &mut self,
        pass: &mut Pass,
        part: impl Fn(&mut Cluster) -> &mut T,
        value: T,
    ) -> Answer {
        if part(&mut pass.view) != part(&mut self.cluster) {
            return Answer::Refused;
        }
        *part(&mut pass.view) = value.clone();
        self.write(|cluster| *part(cluster) = value);
        Answer::Done
    }

    fn apply(&mut self, pass: &mut Pass, step: &mut Step) -> Result<Answer, Breach> {
        let (here, request) = (index_of(&pass.seen.target), pass.view.request.clone().unwrap_or_default());
        let request_is_live = pass.view.request == self.cluster.request;
        let works = |content| {
            matches!(content, Content::Root(_)) || matches!(content, Content::Key(key) if self.is_alive(key))
        };
        Ok(match step {
            Step::Confirm => {
                let (view, live) = (&pass.view, &self.cluster);
                let is_live =
                    request_is_live && view.ledger == live.ledger && view.secrets[here] == live.secrets[here];
                let has_all = !pass.seen.may_miss_a_former() || view.secrets == live.secrets;
                if is_live && has_all { Answer::Done } else { Answer::Refused }
            }
            Step::Grant if !pass.seen.has_root => Answer::Granted { keys: None, is_new: false },
            Step::Grant if !request_is_live => Answer::Refused,
            Step::Grant => {
                let is_new = self.keys.is_none();
                self.truth.is_forgotten = false;
                self.keys.get_or_insert_default();
                Answer::Granted { keys: self.listing(), is_new }
            }
            Step::Find | Step::Relist => Answer::Found(self.listing()),
            Step::AskUse(_) | Step::Disable(_) | Step::Enable(_) if !self.has_extras => Answer::Denied,
            Step::AskUse(id) => Answer::Used(self.last_uses.get(&number(id)).map(|at| KeyUse {
                at: time(*at),
                service: String::new(),
                region: String::new(),
            })),
            Step::Disable(id) => {
                promises::may_take_key(self, number(id))?;
                self.disabled.entry(number(id)).or_insert(self.clock);
                Answer::Done
            }
            Step::Enable(id) => {
                self.enable(number(id));
                Answer::Done
            }
            Step::Verify(id) if pass.seen.ledger.staged_key() == Some(id) => {
                Answer::Works(self.is_alive(number(id)))
            }
            Step::Try | Step::Verify(_) => {
                Answer::Works(pass.view.secrets[here].is_some_and(|it| works(it.content)))
            }
            Step::ListPods { .. } => Answer::Pods(self.consumers(&pass.seen)),
            Step::Note(note) => {
                self.put(pass, |it| &mut it.request, Some(Request { note: Some(note.clone()), ..request }))
            }
            Step::Save(ledger) => {
                if ledger.sighting == Some(Sighting::Held) {
                    self.truth.used_outside.clear();
                }
                let stored = (!ledger.is_empty()).then(|| (ledger.clone(), self.clock));
                self.put(pass, |it| &mut it.ledger, stored)
            }
            Step::Stamp(_) if pass.view.secrets[here] != self.cluster.secrets[here] => Answer::Refused,
            Step::Stamp(ledger) => {
                let floor = self.cluster.ledger.as_ref().map_or(self.clock, |(_, written)| *written);
                let written = self.cluster.secrets[here].map(|it| it.written).filter(|at| *at >= floor);
                *ledger = ledger.clone().stamped(time(written.unwrap_or(self.clock)));
                self.truth.used_outside.clear();
                self.put(pass, |it| &mut it.ledger, Some((ledger.clone(), self.clock)))
            }
            Step::CreateKey => self.make_key().map_or(Answer::Refused, |key| Answer::Made(key.to_string())),
            Step::Role(RoleStep::CheckConsumers) => {
                Answer::Is(self.hindrance != Some(Hindrance::UnfitConsumer))
            }
            Step::Role(RoleStep::Find) => Answer::Is(self.role.is_some()),
            Step::Role(RoleStep::Grant(_)) if !request_is_live => Answer::Refused,
            Step::Role(RoleStep::Grant(formers)) => self.grant_role(&request, formers)?,
            Step::Role(RoleStep::Try | RoleStep::TakeOver) => Answer::Done,
            Step::Publish(_) if pass.view.secrets[here].is_none() && !request_is_live => Answer::Refused,
            Step::Publish(source) => self.publish(pass, source)?,
            Step::Retire(item) => self.retire(pass, item)?,
            Step::Release => self.put(pass, |it| &mut it.request, None),
            Step::Stop(_) => {
                let mend = |secret: Secret| Secret { is_marked: true, ..secret };
                if pass.seen.is_in_order() {
                    self.put(pass, |it| &mut it.secrets[here], pass.view.secrets[here].map(mend));
                }
                Answer::Done
            }
        })
    }

    fn grant_role(&mut self, request: &Request, formers: &[String]) -> Result<Answer, Breach> {
        let trusted = self.role.iter().flat_map(|role| &role.trusts);
        let kept = trusted.filter(|namespace| formers.contains(namespace)).cloned();
        let trusts = BTreeSet::from_iter(kept.chain([place(request.target).namespace]));
        promises::may_trust_only(self, &trusts)?;
        let created = self.role.as_ref().map_or(self.clock, |role| role.created);
        let role = Some(Role { created, spec: request.spec, trusts });
        let is_changed = self.role != role;
        (self.role, self.truth.is_role_forgotten) = (role, false);
        Ok(Answer::Role { is_changed, created: Some(time(created)) })
    }

    fn listing(&self) -> Option<Vec<CloudKey>> {
        let listed = |(id, at): (&u8, &i64)| CloudKey {
            id: id.to_string(),
            active: self.is_alive(*id),
            created: Some(time(*at)),
        };
        self.keys.as_ref().map(|keys| keys.iter().map(listed).collect())
    }

    fn consumers(&self, seen: &Observed) -> Pods {
        let of = |wanted: &dyn Fn(Key) -> bool| {
            let consumer = |pod: &Pod| {
                let reloads = pod.reloads && place(pod.place) == seen.target;
                let renewal = if reloads { Renewal::Reload } else { Renewal::Restart };
                Consumer { pod: Key::default(), created: time(pod.created), renewal }
            };
            self.pods.iter().filter(|pod| wanted(place(pod.place))).map(consumer).collect()
        };
        Pods {
            current: of(&|at| at == seen.target),
            former: of(&|at| seen.ledger.when(&Item::Secret(at)).is_some()),
        }
    }

    fn publish(&mut self, pass: &mut Pass, source: &Source) -> Result<Answer, Breach> {
        let (seen, (mode, root, root_value)) = (&pass.seen, pass.settings);
        let (here, minted) =
            (index_of(&seen.target), |id: Option<&str>| Content::Key(number(id.expect("a key"))));
        let content = match source {
            Source::Made => minted(seen.learned.made.as_deref()),
            Source::Staged => minted(seen.ledger.staged_key()),
            Source::Former(at) => pass.view.secrets[index_of(at)].expect("it was observed").content,
            Source::Unminted => unminted(seen.desired, root_value),
        };
        let is_carried = matches!(source, Source::Former(_));
        if pass.view.secrets[here] == self.cluster.secrets[here] && !is_carried {
            promises::may_publish(self, here, content, mode, root)?;
            if content == Content::Role {
                promises::may_publish_role(self, here, pass.is_hindered)?;
            }
            self.truth.was_minted = matches!(content, Content::Key(_));
            self.truth.outdated = self.cluster.secrets[here].filter(|old| !old.is_by_outsider);
            if let Some(Secret { content: Content::Key(old), is_by_outsider: false, .. }) =
                self.cluster.secrets[here]
            {
                self.truth.replaced.insert(old, self.clock);
            }
        }
        let described = match source {
            Source::Former(at) => pass.view.secrets[index_of(at)].and_then(|it| it.described),
            _ => matches!(content, Content::Key(_)).then_some(self.clock),
        };
        let secret =
            Secret { content, written: self.clock, is_marked: true, described, is_by_outsider: false };
        Ok(self.put(pass, |it| &mut it.secrets[here], Some(secret)))
    }

    fn retire(&mut self, pass: &mut Pass, item: &Item) -> Result<Answer, Breach> {
        match item {
            Item::Key(id) => self.delete_key(number(id))?,
            Item::Identity => {
                self.key_ids().into_iter().try_for_each(|key| self.delete_key(key))?;
                self.keys = None;
            }
            Item::Role => {
                promises::may_delete_role(self)?;
                self.role = None;
            }
            Item::Application => unreachable!("the model has none"),
            Item::Secret(at) => {
                let (is_target, at) = (*at == pass.seen.target, index_of(at));
                if self.cluster.secrets[at].is_none() {
                    pass.view.secrets[at] = None;
                } else if pass.view.secrets[at].is_some_and(|it| is_target || it.is_marked) {
                    promises::may_delete_secret(self, at)?;
                    return Ok(self.put(pass, |it| &mut it.secrets[at], None));
                }
            }
        }
        Ok(Answer::Done)
    }

    fn delete_key(&mut self, key: u8) -> Kept {
        promises::may_delete_key(self, key)?;
        self.keys.iter_mut().for_each(|keys| keys.retain(|id, _| *id != key));
        self.disabled.remove(&key);
        Ok(())
    }

    fn report(&mut self, mut pass: Pass, has_stopped: bool) {
        let seen = &pass.seen;
        let Some(request) = pass.view.request.clone() else { return };
        let mut status = request.status.unwrap_or_default();
        let is_served = has_stopped && seen.has_credential();
        status.is_current |= is_served;
        if seen.learned.listing.as_ref().is_some_and(|listing| listing.keys.is_some()) {
            (status.names_identity, status.copied) = (true, None);
        }
        status.names_identity &= !seen.is_retired(&Item::Identity);
        status.names_role = seen.role.granted.is_some() || status.names_role && seen.role.exists;
        if is_served && !status.names_identity {
            let is_probed_copy = seen.desired == Desired::RootCopy && pass.settings.0 == Mode::Probe;
            status.copied = is_probed_copy.then_some(request.target);
        }
        self.put(&mut pass, |it| &mut it.request, Some(Request { status: Some(status), ..request }));
    }
}
