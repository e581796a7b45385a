//! The same check for the root's own key: a root Secret with one copy, a pod on each, and other writers.
//!
//! Here a search runs through a whole rotation, so that every event meets every step of it.

use std::collections::{BTreeMap, BTreeSet, HashSet};
use std::hash::BuildHasher;
use std::time::Duration;

use keyturn_clouds::{CloudKey, KeyRules};
use keyturn_common::Key;
use keyturn_rules::holders::{Consumer, Renewal};
use keyturn_rules::ledger::{Item, Ledger};
use keyturn_rules::note::{Note, Orders};
use keyturn_rules::policy::Policy;

use self::Event::*;
use super::edge::RULES;
use super::plan_as_if;
use super::promises::{Breach, Kept};
use super::search::Plan;
use super::world::{KEEP_DISABLED, KUBELET_LAG, MAX_OVERLAP, MIN_OVERLAP, time};
use crate::lifecycle::desired::Desired;
use crate::lifecycle::memory::{KEY_LAG, Memory};
use crate::lifecycle::observed::{Observed, Target};
use crate::lifecycle::own::{Census, Own, RootCopy};
use crate::lifecycle::plan::plan;
use crate::lifecycle::step::{Answer, Step, Wait};

/// The key that the root begins with, and that a tool such as Argo CD keeps writing back.
const IN_GIT: u8 = 0;
const MOST_MOVES: usize = 600;

#[derive(Clone, Copy, Debug, PartialEq)]
enum Event {
    Crash,
    /// The next step takes effect, and its answer is lost.
    LostAnswer,
    Rotate,
    WriteBack,
    /// The copy's request has its pass.
    CopyRoot,
    /// Both pods are replaced, once every kubelet has caught up.
    RollOut,
    StrangersKey,
    StrangersLeave,
    Pause,
    Resume,
    Sleep(i64),
}

/// A key, with the time at which a Secret got it or a pod read it.
type Dated = (u8, i64);

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
struct World {
    clock: i64,
    limit: usize,
    /// With the times of their creation.
    keys: BTreeMap<u8, i64>,
    disabled: BTreeSet<u8>,
    strangers: BTreeSet<u8>,
    next_key: u8,
    root: Dated,
    copy: Dated,
    /// That of the root Secret, and that of the copy.
    pods: [Dated; 2],
    orders: Orders,
    is_paused: bool,
    ledger: Ledger,
    answered: Orders,
    memory: Memory,
    /// With the root as the pass knows it.
    pass: Option<(Observed, Dated)>,
    /// How often the controller has stopped, while the story lasts.
    chapter: usize,
}

fn number(id: &str) -> u8 {
    id.parse().expect("a number")
}

fn seconds(count: i64) -> Duration {
    Duration::from_secs(count as u64)
}

fn ensure(holds: bool, breach: Breach) -> Kept {
    if holds { Ok(()) } else { Err(breach) }
}

fn target(key: u8, ledger: &Ledger) -> Option<Target> {
    let key = key.to_string();
    let is_staged = ledger.staged_key() == Some(key.as_str());
    Some(Target { key: Some(key), is_staged, has_credential: true, is_described: true, ..Default::default() })
}

impl World {
    fn new(limit: usize) -> Self {
        Self {
            clock: 1000,
            limit,
            keys: BTreeMap::from([(IN_GIT, 0)]),
            next_key: IN_GIT + 1,
            root: (IN_GIT, 0),
            copy: (IN_GIT, 10),
            pods: [(IN_GIT, 20); 2],
            orders: Orders { rotate: Some("first".to_owned()), ..Default::default() },
            ..Default::default()
        }
    }

    fn is_alive(&self, key: u8) -> bool {
        self.keys.contains_key(&key) && !self.disabled.contains(&key)
    }

    fn make_key(&mut self) -> Option<u8> {
        (self.keys.len() < self.limit).then(|| {
            self.keys.insert(self.next_key, self.clock);
            self.next_key += 1;
            self.next_key - 1
        })
    }

    fn events(&self) -> Vec<Event> {
        let mut events = vec![Crash, Rotate, CopyRoot, RollOut, WriteBack, Pause, Sleep(2 * MAX_OVERLAP)];
        events.push(if self.pass.is_some() { LostAnswer } else { StrangersKey });
        events
    }

    fn suffer(&mut self, event: Event) {
        self.clock += 2;
        match event {
            Crash => (self.pass, self.memory) = (None, Memory::default()),
            Rotate => self.orders.rotate = Some(self.clock.to_string()),
            // Nothing can protect a root from a writer who stores a dead key.
            WriteBack if self.is_alive(IN_GIT) && self.root.0 != IN_GIT => self.root = (IN_GIT, self.clock),
            CopyRoot if self.copy.0 != self.root.0 => self.copy = (self.root.0, self.clock),
            RollOut => {
                self.clock += KUBELET_LAG;
                self.pods = [(self.root.0, self.clock), (self.copy.0, self.clock)];
            }
            // One that is made just after a call whose answer was lost cannot be told from that call's.
            StrangersKey
                if self.ledger.attempt.as_ref().is_none_or(|it| it.at + KEY_LAG < time(self.clock)) =>
            {
                let made = self.make_key();
                self.strangers.extend(made);
            }
            StrangersLeave => {
                let strangers = std::mem::take(&mut self.strangers);
                self.keys.retain(|key, _| !strangers.contains(key));
            }
            Pause | Resume => self.is_paused = event == Pause,
            Sleep(count) => self.clock += count,
            LostAnswer | WriteBack | CopyRoot | StrangersKey => {}
        }
        let now = time(self.clock);
        self.pass.iter_mut().for_each(|(seen, _)| seen.now = now);
    }

    /// What those whom the controller waits for do next, or `None` if all is done.
    fn remedy(&self, wait: Option<&Wait>) -> Option<Event> {
        let changed = time(self.root.1.max(self.copy.1)).max(self.ledger.published.unwrap_or_default());
        let is_asked = self.orders.without(&self.answered).rotate.is_some();
        Some(match wait {
            _ if self.is_paused => Resume,
            None if self.ledger.is_empty() && !is_asked => return None,
            Some(Wait::Reverted(_)) => Rotate,
            Some(Wait::OthersKeys(_)) => StrangersLeave,
            Some(Wait::Propagation(_)) => Sleep(0),
            _ if self.copy.0 != self.root.0 => CopyRoot,
            _ if self.pods.iter().any(|pod| time(pod.1 - KUBELET_LAG) <= changed) => RollOut,
            _ => Sleep(2 * MAX_OVERLAP),
        })
    }

    fn observe(&self) -> Observed {
        let policy = Policy {
            min_overlap: seconds(MIN_OVERLAP),
            max_overlap: seconds(MAX_OVERLAP),
            keep_disabled: seconds(KEEP_DISABLED),
            paused: self.is_paused,
            ..Default::default()
        };
        Observed {
            now: time(self.clock),
            desired: Desired::Minted,
            target: Key::default(),
            policy: Some(policy),
            kubelet_lag: seconds(KUBELET_LAG),
            orders: self.orders.clone(),
            is_deleted: false,
            is_edited: false,
            note: Note { answered: self.answered.clone(), ..Default::default() },
            is_noted: true,
            has_root: true,
            rules: KeyRules { limit: self.limit, ..RULES },
            has_identity: true,
            has_application: false,
            role: Default::default(),
            secret: target(self.root.0, &self.ledger),
            is_hand_made: false,
            others: Vec::new(),
            own: Some(Own { inherited: self.ledger.attempt.clone(), ..Default::default() }),
            ledger: self.ledger.clone(),
            learned: Default::default(),
            memory: self.memory.clone(),
        }
    }

    fn may_take(&self, key: u8) -> Kept {
        ensure(!self.strangers.contains(&key), Breach::KeyTakenFromOutsider)?;
        let is_held = [self.root, self.copy, self.pods[0], self.pods[1]].iter().any(|it| it.0 == key);
        ensure(!is_held, Breach::KeyTakenFromHolder)
    }

    fn list_pods(&self, seen: &mut Observed, held: u8) -> Answer {
        let consumer = |pod: Dated| {
            vec![Consumer { pod: Key::default(), created: time(pod.1), renewal: Renewal::Restart }]
        };
        let (key, changed) = (self.copy.0.to_string(), Some(time(self.copy.1)));
        let (held, copy) =
            (held.to_string(), RootCopy { at: Key::default(), key, created: time(0), changed, until: None });
        let mut census = Census::new(&seen.ledger, &held, seen.kubelet_lag, consumer(self.pods[0]));
        if census.concerns(&copy) {
            census.add(&copy, consumer(self.pods[1]));
        }
        let Census { pods, stale, copied, .. } = census;
        if let Some(own) = &mut seen.own {
            (own.stale, own.copied) = (stale, copied);
        }
        Answer::Pods(pods)
    }

    /// What `root_rotation` does for real.
    fn apply(&mut self, seen: &mut Observed, root: &mut Dated, step: &mut Step) -> Result<Answer, Breach> {
        let is_paused = seen.is_paused();
        match step {
            Step::Confirm | Step::Publish(_) | Step::Disable(_) | Step::Retire(_) if *root != self.root => {
                return Ok(Answer::Refused);
            }
            Step::Confirm | Step::Stop(_) => {}
            Step::Grant => {
                let listed = |(id, at): (&u8, &i64)| CloudKey {
                    id: id.to_string(),
                    active: self.is_alive(*id),
                    created: Some(time(*at)),
                };
                return Ok(Answer::Granted {
                    keys: Some(self.keys.iter().map(listed).collect()),
                    is_new: false,
                });
            }
            Step::Verify(id) => return Ok(Answer::Works(self.is_alive(number(id)))),
            Step::AskUse(_) => return Ok(Answer::Used(None)),
            Step::ListPods { .. } => return Ok(self.list_pods(seen, root.0)),
            Step::Note(note) => self.answered = note.answered.clone(),
            Step::Save(ledger) => self.ledger = ledger.clone(),
            Step::Stamp(ledger) => {
                let is_publication = ledger.staged.as_ref().is_some_and(|it| it.since <= time(self.root.1));
                *ledger = ledger.clone().stamped(time(if is_publication { self.root.1 } else { self.clock }));
                self.ledger = ledger.clone();
            }
            Step::CreateKey => {
                let Some(key) = self.make_key() else {
                    self.ledger.attempt = seen.own.as_ref().and_then(|own| own.inherited.clone());
                    return Ok(Answer::Refused);
                };
                return Ok(Answer::Made(key.to_string()));
            }
            Step::Publish(_) => {
                let key = number(seen.ledger.staged_key().expect("a staged key"));
                ensure(self.is_alive(key), Breach::DeadKeyPublished)?;
                ensure(!is_paused, Breach::KeyPublishedTooSoon)?;
                self.root = (key, self.clock);
                (*root, seen.secret) = (self.root, target(key, &seen.ledger));
            }
            Step::Disable(id) => {
                self.may_take(number(id))?;
                ensure(!is_paused, Breach::OverlapCutShort)?;
                self.disabled.insert(number(id));
            }
            Step::Retire(Item::Key(id)) => {
                self.may_take(number(id))?;
                self.keys.remove(&number(id));
            }
            other => panic!("{other:?} is no step of the root's"),
        }
        Ok(Answer::Done)
    }

    /// Takes the next step, and returns it.
    fn step(&mut self, plan: Plan, is_answered: bool) -> Result<Step, Breach> {
        let (mut seen, mut root) = self.pass.take().unwrap_or_else(|| (self.observe(), self.root));
        let mut step = plan(&seen);
        let answer = self.apply(&mut seen, &mut root, &mut step)?;
        let answer = if is_answered { answer } else { Answer::Unanswered };
        let goes_on =
            !matches!(answer, Answer::Refused | Answer::Unanswered) && !matches!(step, Step::Stop(_));
        seen.learn(&step, answer);
        self.memory = seen.memory.clone();
        self.pass = goes_on.then_some((seen, root));
        Ok(step)
    }

    fn is_steady(&self) -> Kept {
        ensure(self.root.0 != IN_GIT, Breach::RotationPostponed)?;
        ensure(self.is_alive(self.root.0), Breach::NeverSteady)?;
        ensure(self.keys.keys().all(|key| *key == self.root.0 || self.strangers.contains(key)), Breach::Leak)
    }
}

/// The cloud's limit on keys, and what happens each time that the controller stops. After that, remedies do.
type Story = (usize, &'static [Event]);

const PLAIN: Story = (2, &[]);
const WITH_ROOM: Story = (3, &[StrangersKey, Sleep(0), RollOut]);
const SLOW_COPY: Story = (2, &[Sleep(0), RollOut, Sleep(2 * MAX_OVERLAP), CopyRoot, Sleep(2 * MAX_OVERLAP)]);
const REVERTED: Story =
    (2, &[Sleep(0), CopyRoot, WriteBack, RollOut, Sleep(2 * MAX_OVERLAP), CopyRoot, RollOut]);
const REVERTED_AT_ONCE: Story = (3, &[Sleep(0), WriteBack, RollOut, Sleep(2 * MAX_OVERLAP)]);

struct Search {
    plan: Plan,
    story: &'static [Event],
    visited: HashSet<u64>,
    trail: Vec<String>,
}

impl Search {
    /// After a breach, the trail leads to it.
    fn explore(&mut self, mut world: World, events_left: usize) -> Kept {
        let start = self.trail.len();
        for moves in 0.. {
            ensure(moves < MOST_MOVES, Breach::NeverSteady)?;
            let fingerprint = || self.visited.hasher().hash_one((&world, events_left));
            if world.pass.is_none().then(fingerprint).is_some_and(|it| !self.visited.insert(it)) {
                break;
            }
            for event in if events_left > 0 { world.events() } else { Vec::new() } {
                let (mut world, start) = (world.clone(), self.trail.len());
                self.trail.push(format!("{event:?}"));
                world.suffer(event);
                if event == LostAnswer {
                    world.step(self.plan, false)?;
                }
                self.explore(world, events_left - 1)?;
                self.trail.truncate(start);
            }
            let Step::Stop(wait) = world.step(self.plan, true)? else { continue };
            let told = self.story.get(world.chapter).copied();
            let Some(event) = told.or_else(|| world.remedy(wait.as_ref())) else {
                world.is_steady()?;
                break;
            };
            world.chapter += usize::from(told.is_some());
            self.trail.push(format!("{wait:?}, and then {event:?}"));
            world.suffer(event);
        }
        self.trail.truncate(start);
        Ok(())
    }
}

fn check(plan: Plan, (limit, story): Story, events: usize) -> Result<(), (Breach, String)> {
    let mut search = Search { plan, story, visited: HashSet::new(), trail: Vec::new() };
    search.explore(World::new(limit), events).map_err(|breach| (breach, search.trail.join("\n")))
}

#[test]
fn the_promises_hold_for_the_root_and_its_copy_at_every_step_of_its_rotation() {
    let events = std::env::var("KEYTURN_MODEL_EVENTS").map_or(1, |text| text.parse().expect("a number"));
    for story in [PLAIN, WITH_ROOM, SLOW_COPY, REVERTED, REVERTED_AT_ONCE] {
        if let Err((breach, trail)) = check(plan, story, events) {
            panic!("{breach:?} in {story:?} after\n{trail}");
        }
    }
}

#[test]
fn a_key_that_is_made_after_a_stall_and_then_lost_is_still_retired() {
    let mut world = World::new(2);
    while world.ledger.attempt.is_none() {
        world.step(plan, true).unwrap();
    }
    world.suffer(Sleep(2 * MAX_OVERLAP));
    while world.keys.len() < 2 {
        let is_create = world.pass.as_ref().is_some_and(|(seen, _)| plan(seen) == Step::CreateKey);
        world.step(plan, !is_create).unwrap();
    }
    let mut search = Search { plan, story: &[], visited: HashSet::new(), trail: Vec::new() };
    assert_eq!(search.explore(world, 0), Ok(()));
}

fn breach_of(planted: Plan, story: Story) -> Breach {
    check(planted, story, 1).expect_err("the planted bug is found").0
}

#[test]
fn overlooking_the_copies_of_the_root_is_found() {
    let blind = |seen: &Observed| {
        plan_as_if(seen, |seen| {
            seen.own.iter_mut().for_each(|own| own.stale.clear());
            seen.learned.pods.iter_mut().for_each(|(pods, _)| pods.former.clear());
        })
    };
    assert_eq!(breach_of(blind, SLOW_COPY), Breach::KeyTakenFromHolder);
}

#[test]
fn forgetting_the_call_that_makes_the_roots_key_is_found() {
    let forgetful = |seen: &Observed| match plan(seen) {
        Step::Save(next) if next.awaits_key() && next.attempt != seen.ledger.attempt => Step::CreateKey,
        step => step,
    };
    assert_eq!(breach_of(forgetful, (3, &[])), Breach::Leak);
}

#[test]
fn retiring_a_key_that_someone_else_gave_the_roots_identity_is_found() {
    let greedy = |seen: &Observed| match plan(seen) {
        Step::Stop(None) => {
            let other =
                seen.keys().iter().find(|key| key.active && Some(key.id.as_str()) != seen.published_key());
            other.map_or(Step::Stop(None), |key| Step::Retire(Item::Key(key.id.clone())))
        }
        step => step,
    };
    assert_eq!(breach_of(greedy, WITH_ROOM), Breach::KeyTakenFromOutsider);
}
