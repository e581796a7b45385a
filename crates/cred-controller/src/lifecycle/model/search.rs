//! Tries every event between every two steps, up to a number of events, and then lets things calm down.

use std::collections::HashSet;
use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};

use super::edge::Progress;
use super::events::Event;
use super::promises::{self, Breach};
use super::world::{MAX_OVERLAP, Mode, Root, World};
use crate::lifecycle::observed::Observed;
use crate::lifecycle::step::Step;

/// More than any pass needs.
const MOST_STEPS: usize = 120;
const MOST_ROUNDS: usize = 16;

pub type Plan = fn(&Observed) -> Step;

pub struct Search {
    plan: Plan,
    visited: HashSet<u64>,
    /// How often the plan was asked.
    pub steps: usize,
    /// The way to the present state.
    pub trail: Vec<Move>,
}

#[derive(Debug)]
#[expect(dead_code, reason = "it is read through Debug, when a promise is broken")]
#[expect(clippy::large_enum_variant, reason = "nearly every move is a step")]
pub enum Move {
    Event(Event),
    Step(Step),
}

impl Search {
    pub fn new(plan: Plan) -> Self {
        Self { plan, visited: HashSet::new(), steps: 0, trail: Vec::new() }
    }

    /// Whether the search has not been here before.
    fn is_new(&mut self, world: &World, events_left: Option<usize>) -> bool {
        self.visited.insert(BuildHasherDefault::<DefaultHasher>::default().hash_one((world, events_left)))
    }

    /// After a breach, [`Self::trail`] leads to it.
    pub fn explore(&mut self, mut world: World, events_left: usize) -> Result<(), Breach> {
        let start = self.trail.len();
        if events_left == 0 {
            world.past = None;
        }
        for steps in 0.. {
            // With no event left, ways are likely to meet only between passes.
            if (events_left > 0 || world.pass.is_none()) && !self.is_new(&world, Some(events_left)) {
                break;
            } else if steps > MOST_STEPS {
                return Err(Breach::NeverSteady);
            }
            self.branch(&world, events_left)?;
            if let Progress::Stopped(_) = self.step(&mut world, true)? {
                if events_left > 0 && self.is_new(&world, Some(events_left)) {
                    self.branch(&world, events_left)?;
                }
                self.calm_down(world)?;
                break;
            }
        }
        self.trail.truncate(start);
        Ok(())
    }

    fn branch(&mut self, world: &World, events_left: usize) -> Result<(), Breach> {
        for event in if events_left > 0 { world.events() } else { Vec::new() } {
            let (mut world, start) = (world.clone(), self.trail.len());
            self.trail.push(Move::Event(event));
            world.suffer(event);
            if event == Event::LostAnswer {
                self.step(&mut world, false)?;
            }
            self.explore(world, events_left - 1)?;
            self.trail.truncate(start);
        }
        Ok(())
    }

    /// Begins a pass, or takes its next step.
    fn step(&mut self, world: &mut World, is_answered: bool) -> Result<Progress, Breach> {
        let Some(pass) = &world.pass else {
            world.begin(world.cluster.clone());
            return Ok(if world.pass.is_some() { Progress::GoesOn } else { Progress::Stopped(None) });
        };
        let step = (self.plan)(&pass.seen);
        self.steps += 1;
        self.trail.push(Move::Step(step.clone()));
        world.take(&step, is_answered)
    }

    /// Runs passes until one stops. Returns whether it waits for something, if only to delete a disabled key.
    pub fn run(&mut self, world: &mut World) -> Result<bool, Breach> {
        for _ in 0..MOST_STEPS {
            if let Progress::Stopped(wait) = self.step(world, true)? {
                return Ok(wait.is_some() || world.ledger().is_some_and(|ledger| ledger.is_idle()));
            }
        }
        Err(Breach::NeverSteady)
    }

    /// Events stop, the admin gives Keyturn a root, a mode and all the time to work in, and pods are mended and
    /// replaced in good time.
    fn calm_down(&mut self, mut world: World) -> Result<(), Breach> {
        (world.root, world.past, world.hindrance) = (Root::MayMint, None, None);
        (world.is_paused, world.has_window) = (false, false);
        if world.mode == Mode::Manual {
            world.mode = Mode::Mint;
        }
        for _ in 0..MOST_ROUNDS {
            if !self.is_new(&world, None) {
                return Ok(());
            } else if !self.run(&mut world)? {
                return promises::is_steady(&world);
            }
            for event in [Event::RollOut, Event::Wait(2 * MAX_OVERLAP)] {
                self.trail.push(Move::Event(event));
                world.suffer(event);
            }
        }
        Err(Breach::NeverSteady)
    }
}
