//! Everything that can happen to the controller from outside, between any two of its steps.

use std::collections::BTreeSet;

use keyturn_rules::ledger::{Item, Sighting};

use super::world::*;

const MOST_PODS: usize = 3;
/// How many changes a cache can be behind.
const MOST_LAG: usize = 4;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Event {
    Crash,
    /// The next step takes effect, and its answer is lost. The search applies it.
    LostAnswer,
    /// A pass begins with these objects as they were in that earlier state.
    StaleCache(Objects, usize),
    Restore(Objects, usize),
    /// With `true`, the state annotation is forged to match.
    Edit(Content, bool),
    StripAnnotations,
    DeleteSecret(usize),
    LoseStatus,
    LoseProviderStatus,
    SetMode(Mode),
    SetTarget(usize),
    SetRoot(Root),
    ReplaceRoot,
    Rotate,
    Revoke,
    Reenable,
    Pause,
    Resume,
    /// Only an opening has this.
    SetWindow,
    /// Someone enables a disabled key in the cloud's console.
    EnableByHand(u8),
    /// Something outside the cluster uses an old key.
    UseOutside(u8),
    /// The root loses the permissions that a rotation can do without.
    DenyExtras,
    /// Someone makes a key in the cloud's console.
    StrangersKey,
    DeleteRequest,
    /// The request asks for other permissions.
    EditSpec,
    Hinder(Option<Hindrance>),
    StartPod,
    /// Its kubelet's cache has not heard of the last publication.
    StartLaggingPod,
    StartReloadingPod,
    EndPod(usize),
    /// A new pod starts, and all others end.
    RollOut,
    Wait(i64),
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Objects {
    Request,
    Secrets,
    Ledger,
    /// What a backup of the application holds: the request without its status, and the Secrets.
    Application,
    All,
}

impl Objects {
    fn take_from(self, past: &Cluster, present: &Cluster) -> Cluster {
        let mut mixed = present.clone();
        if matches!(self, Self::Request | Self::Application | Self::All) {
            mixed.request = past.request.clone();
        }
        if matches!(self, Self::Secrets | Self::Application | Self::All) {
            mixed.secrets = past.secrets;
        }
        if matches!(self, Self::Ledger | Self::All) {
            mixed.ledger = past.ledger.clone();
        }
        mixed
    }
}

impl World {
    pub fn events(&self) -> Vec<Event> {
        use Event::*;
        let Some(request) = self.cluster.request.as_ref().filter(|request| !request.is_deleted) else {
            return if self.pass.is_some() { vec![Crash, LostAnswer] } else { Vec::new() };
        };
        let mut events = vec![Crash, Rotate, Revoke, ReplaceRoot, Wait(2 * MAX_OVERLAP), Wait(MAX_AGE)];
        let modes = [Mode::Probe, Mode::Mint, Mode::Passthrough, Mode::Federate, Mode::Token, Mode::Manual];
        events.extend(modes.into_iter().filter(|mode| *mode != self.mode).map(SetMode));
        if self.mode == Mode::Federate {
            let hindrances = [None, Some(Hindrance::UnfitConsumer), Some(Hindrance::BrokenIssuer)];
            events.extend(hindrances.into_iter().filter(|it| *it != self.hindrance).map(Hinder));
            events.push(EditSpec);
        }
        let roots = [Root::MayMint, Root::MayNotMint, Root::Missing];
        events.extend(roots.into_iter().filter(|root| *root != self.root).map(SetRoot));
        events.extend((0..PLACES.len()).filter(|at| *at != request.target).map(SetTarget));
        events.extend((0..PLACES.len()).filter(|at| self.cluster.secrets[*at].is_some()).map(DeleteSecret));
        events.extend((0..self.pods.len()).map(EndPod));
        events.extend(request.note.is_some().then_some(DeleteRequest));
        events.extend(request.status.iter().flat_map(|_| [LoseStatus, LoseProviderStatus]));
        events.extend(self.keys.as_ref().filter(|keys| keys.len() < KEY_LIMIT).map(|_| StrangersKey));
        events.extend(self.ledger().filter(|_| self.has_extras).map(|_| DenyExtras));
        events.extend((!self.disabled.is_empty()).then_some(Reenable));
        for key in self.key_ids().into_iter().filter(|_| self.pass.is_none()) {
            match self.ledger().and_then(|ledger| ledger.when(&Item::Key(key.to_string()))) {
                Some(when) if when.is_disabled() && !self.is_alive(key) => events.push(EnableByHand(key)),
                Some(when) if when.is_draining() && self.is_alive(key) => events.push(UseOutside(key)),
                _ => {}
            }
        }
        if self.published().is_some() {
            events.extend([StripAnnotations, RollOut]);
            if self.pods.len() < MOST_PODS {
                events.extend([StartPod, StartReloadingPod]);
                events.extend(self.lagging_read(self.clock + 2).map(|_| StartLaggingPod));
            }
            events.extend(
                self.edits().into_iter().flat_map(|content| [Edit(content, false), Edit(content, true)]),
            );
        }
        for age in 0..self.past().len() {
            events.extend(
                [Objects::Secrets, Objects::Application, Objects::All].map(|them| Restore(them, age)),
            );
            if self.pass.is_none() && age + MOST_LAG >= self.past().len() {
                let parts = [Objects::Request, Objects::Secrets, Objects::Ledger, Objects::All];
                events.extend(parts.map(|them| StaleCache(them, age)));
            }
        }
        events.extend(self.pass.as_ref().map(|_| LostAnswer));
        events.push(if self.is_paused { Resume } else { Pause });
        events
    }

    fn lagging_read(&self, now: i64) -> Option<Secret> {
        self.published()
            .filter(|it| !it.is_by_outsider && now <= it.written + KUBELET_LAG)
            .and(self.truth.outdated)
    }

    /// Whoever edits a Secret can put in whatever it has ever held.
    fn edits(&self) -> BTreeSet<Content> {
        let secrets = self.past().iter().flat_map(|past| past.secrets).chain(self.cluster.secrets).flatten();
        let mangled = self.published().and_then(|secret| match secret.content {
            Content::Key(key) => Some(Content::Mangled(key)),
            _ => None,
        });
        secrets.map(|secret| secret.content).chain(mangled).chain([Content::Junk]).collect()
    }

    pub fn suffer(&mut self, event: Event) {
        self.clock += 2;
        let (clock, here) = (self.clock, self.target().unwrap_or_default());
        match event {
            Event::Crash => (self.pass, self.memory) = (None, None),
            Event::LostAnswer => {}
            Event::StaleCache(them, age) => self.begin(them.take_from(&self.past()[age], &self.cluster)),
            Event::Restore(them, age) => self.restore(them, age),
            Event::Edit(content, is_forged) => {
                let described = is_forged.then_some(clock);
                self.edit(here, |old| Secret {
                    content,
                    written: clock,
                    described,
                    is_by_outsider: old.is_by_outsider || content != old.content,
                    ..old
                });
            }
            Event::StripAnnotations => self.write(|cluster| {
                let strip = |old| Secret { is_marked: false, described: None, ..old };
                cluster.secrets[here] = cluster.secrets[here].map(strip);
            }),
            Event::DeleteSecret(at) => self.delete_secret(at),
            Event::LoseStatus => self.edit_request(|request| request.status = None),
            Event::LoseProviderStatus => self.edit_request(|request| {
                request.status =
                    request.status.map(|old| Status { is_current: old.is_current, ..Default::default() });
            }),
            Event::SetMode(mode) => {
                self.mode = mode;
                self.truth.was_minted &= mode != Mode::Passthrough;
            }
            Event::SetTarget(at) => {
                self.truth.must_go.clear();
                (self.truth.is_racing, self.truth.outdated) = (true, None);
                self.edit_request(|request| {
                    request.target = at;
                    request.status.iter_mut().for_each(|status| status.is_current = false);
                });
            }
            Event::EditSpec => self.edit_request(|request| {
                request.spec += 1;
                request.status.iter_mut().for_each(|status| status.is_current = false);
            }),
            Event::Hinder(hindrance) => {
                self.hindrance = hindrance;
                self.pass.iter_mut().for_each(|pass| pass.is_hindered = false);
            }
            Event::SetRoot(root) => self.root = root,
            Event::ReplaceRoot => self.root_value += 1,
            Event::Rotate => {
                // A key that is being made at this very moment is as new as any.
                let is_making = self.pass.as_ref().is_some_and(|pass| pass.seen.learned.made.is_some());
                self.truth.least_key = self.next_key - u8::from(is_making);
                self.edit_request(|request| request.orders.rotate = Some(clock.to_string()));
            }
            Event::Revoke => {
                self.truth.given_up.extend(self.key_ids());
                let read = self.pods.iter().map(|pod| pod.read).chain(self.published());
                let leaked = Vec::from_iter(read.filter_map(|it| it.content.key()));
                self.truth.must_go.extend(leaked);
                self.edit_request(|request| request.orders.revoke = Some(clock.to_string()));
            }
            Event::Reenable => self.edit_request(|request| request.orders.reenable = Some(clock.to_string())),
            Event::Pause => self.is_paused = true,
            Event::Resume => self.is_paused = false,
            Event::SetWindow => self.has_window = true,
            Event::EnableByHand(key) => self.enable(key),
            Event::UseOutside(key) => self.use_outside(key),
            Event::DenyExtras => self.has_extras = false,
            Event::StartLaggingPod => {
                let read = self.lagging_read(clock);
                self.start_pod();
                self.pods.last_mut().into_iter().zip(read).for_each(|(pod, read)| pod.read = read);
            }
            Event::StartReloadingPod => {
                self.start_pod();
                self.pods.last_mut().into_iter().for_each(|pod| pod.reloads = true);
            }
            Event::StrangersKey => _ = self.make_key(),
            Event::DeleteRequest => {
                self.truth.given_up.extend(0..=self.next_key);
                self.edit_request(|request| request.is_deleted = true);
            }
            Event::StartPod => self.start_pod(),
            Event::EndPod(index) => _ = self.pods.remove(index),
            Event::RollOut => {
                self.pods.clear();
                self.start_pod();
            }
            Event::Wait(seconds) => self.clock += seconds,
        }
        self.pass.iter_mut().for_each(|pass| pass.seen.now = time(self.clock));
        if self.truth.was_restored {
            self.excuse_unknown_secrets();
        }
    }

    /// A Secret has lost its annotations, and the restored request its note of it, so nothing links the two.
    fn excuse_unknown_secrets(&mut self) {
        let (target, cluster) = (self.target(), &self.cluster);
        let noted = cluster.request.as_ref().and_then(|request| request.note.as_ref()?.secret.as_ref());
        for pod in
            self.pods.iter_mut().filter(|pod| Some(pod.place) != target && noted != Some(&place(pod.place)))
        {
            pod.is_protected &= cluster.secrets[pod.place].is_some_and(|secret| secret.is_marked);
        }
    }

    fn edit_request(&mut self, edit: impl FnOnce(&mut Request)) {
        self.write(|cluster| edit(cluster.request.as_mut().expect("events end with the request")));
    }

    fn start_pod(&mut self) {
        let Some((place, read)) = self.target().zip(self.published()) else { return };
        let is_protected = !(read.is_by_outsider && self.truth.is_racing);
        self.pods.push(Pod { place, read, created: self.clock, is_protected, reloads: false });
    }

    /// The controller can tell such a use from a holder's only once it has seen the last holder go.
    fn use_outside(&mut self, key: u8) {
        self.last_uses.insert(key, self.clock);
        let sighting =
            self.ledger().filter(|ledger| ledger.published.is_some()).and_then(|ledger| ledger.sighting);
        let has_reloader = self.pods.iter().any(|pod| pod.reloads);
        if matches!(sighting, Some(Sighting::Released(at)) if at < time(self.clock)) && !has_reloader {
            self.truth.used_outside.insert(key, self.clock);
        }
    }

    /// What one outsider wrote and another overwrote, the controller may never have seen.
    fn overwrite(&mut self) {
        (self.truth.is_racing, self.truth.outdated) = (true, None);
        self.pods.iter_mut().for_each(|pod| pod.is_protected &= !pod.read.is_by_outsider);
    }

    fn edit(&mut self, at: usize, edit: impl FnOnce(Secret) -> Secret) {
        self.overwrite();
        self.write(|cluster| cluster.secrets[at] = cluster.secrets[at].map(edit));
    }

    fn delete_secret(&mut self, at: usize) {
        self.overwrite();
        self.pods.iter_mut().for_each(|pod| pod.is_protected &= pod.place != at);
        let is_moving = self.cluster.ledger.as_ref().is_some_and(|(ledger, _)| ledger.moving_from.is_some());
        let is_current =
            self.cluster.request.as_ref().and_then(|it| it.status).is_some_and(|it| it.is_current);
        if let Some(Content::Key(key)) = self.published().map(|secret| secret.content)
            && self.target() == Some(at)
            && is_current
            && !is_moving
        {
            self.truth.must_go.insert(key);
        }
        self.write(|cluster| cluster.secrets[at] = None);
        if self.published().is_none() {
            self.truth.given_up.extend(self.key_ids());
        }
    }

    /// A restore of everything also takes away what came later. The others only put objects back.
    fn restore(&mut self, them: Objects, age: usize) {
        self.overwrite();
        let (present, mut restored) =
            (self.cluster.clone(), them.take_from(&self.past()[age], &self.cluster));
        for (at, secret) in restored.secrets.iter_mut().enumerate() {
            match secret {
                Some(secret) => secret.is_by_outsider = true,
                None if them == Objects::All => {
                    self.pods.iter_mut().for_each(|pod| pod.is_protected &= pod.place != at);
                }
                None => *secret = present.secrets[at],
            }
        }
        if them == Objects::Application {
            restored.request.iter_mut().for_each(|request| request.status = None);
        }
        let note = restored.request.as_ref().and_then(|request| request.note.as_ref());
        self.truth.is_forgotten |= !note.is_some_and(|note| note.minted);
        self.truth.is_role_forgotten |= note.is_none_or(|note| note.role.is_none());
        self.write(|cluster| *cluster = restored);
        if self.published().is_none() {
            self.truth.given_up.extend(self.key_ids());
        }
        (self.truth.was_restored, self.truth.least_key) = (true, 0);
        self.truth.must_go.clear();
    }
}
