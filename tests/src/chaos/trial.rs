//! One run of a life cycle, watched from outside until it has ended and all is quiet.

use std::time::{Duration, Instant};

use tokio::sync::mpsc;

use super::course::Course;
use super::injection::Injection;
use super::point::{self, Point, Side, Write};
use super::promises::{Kept, Promise};
use super::snapshot::Snapshot;
use crate::Call;

const TICK: Duration = Duration::from_millis(25);
/// Quiet enough on the way to a trial's starting state, where nothing is to be proved.
const PAUSE: Duration = Duration::from_millis(150);

/// A clean run.
pub struct Recording {
    pub(super) writes: Vec<Write>,
    end: Snapshot,
}

struct Trial<'a, L: Course> {
    lane: &'a mut L,
    life: L::Life,
    wanted: Snapshot,
    quiet: Duration,
    injection: Option<Injection>,
    /// How many writes have been seen, and when the last came.
    writes: usize,
    last_write: Instant,
}

/// Runs the life cycle without a fault.
pub async fn record<L: Course>(lane: &mut L, life: L::Life) -> Kept<Recording> {
    approach(lane, life).await?;
    Trial::new(lane, life, L::designed(life), L::QUIET).run(None).await
}

/// Returns whether the run came to the point's write.
pub async fn attempt<L: Course>(lane: &mut L, life: L::Life, point: &Point, clean: &Recording) -> Kept<bool> {
    approach(lane, life).await?;
    let mut trial = Trial::new(lane, life, clean.end.clone(), L::QUIET);
    trial.run(Some(point)).await?;
    Ok(trial.injection.is_some_and(|injection| injection.is_over()))
}

async fn approach<L: Course>(lane: &mut L, life: L::Life) -> Kept {
    while let Some(step) = lane.step_towards(life) {
        Trial::new(lane, step, L::designed(step), PAUSE).run(None).await?;
    }
    Ok(())
}

/// Takes the calls since the last trial, and checks who made each write and to what.
pub fn judge(lane: &mut impl Course) -> (Vec<(Side, Call)>, Kept) {
    let calls = lane.harness().take_calls();
    let mut writes = calls.iter().filter(|(side, call)| *side == Side::Api && call.write);
    let judgement = writes.try_for_each(|(_, call)| {
        lane.check_reach(call)?;
        lane.harness().writers.check(call)
    });
    (calls, judgement)
}

impl<'a, L: Course> Trial<'a, L> {
    fn new(lane: &'a mut L, life: L::Life, wanted: Snapshot, quiet: Duration) -> Self {
        Self { lane, life, wanted, quiet, injection: None, writes: 0, last_write: Instant::now() }
    }

    async fn run(&mut self, point: Option<&Point>) -> Kept<Recording> {
        self.lane.prepare(self.life).await;
        let ended = self.watch(point).await;
        let (calls, judgement) = judge(self.lane);
        let judgement = judgement.and_then(|()| self.lane.check_calls(self.life, &calls));
        let harness = self.lane.harness();
        Side::BOTH.into_iter().for_each(|side| harness.faults(side).clear());
        let end = judgement.and(ended).map_err(|mut breach| {
            let life = point::name(self.life);
            breach.trace = format!("in {life}:\n{}{}", listing(&calls), harness.fleet.logs());
            breach
        })?;
        Ok(Recording { writes: point::number(&calls), end })
    }

    async fn watch(&mut self, point: Option<&Point>) -> Kept<Snapshot> {
        let (inspector, mut checkpoints) = mpsc::unbounded_channel();
        for side in Side::BOTH {
            // As a pointer it outlives `L`.
            let is_checkpoint: fn(Side, &Call) -> bool = L::is_checkpoint;
            let writes = self.lane.harness().faults(side).on("*").writes();
            writes.when(move |call| is_checkpoint(side, call)).checkpoint(&inspector);
        }
        self.injection = point.map(|point| Injection::arm(self.lane, point));
        self.lane.begin(self.life).await;

        let patience = *self.lane.patience();
        let (mut deadline, mut next_look) = (Instant::now() + patience, Instant::now() + PAUSE);
        self.last_write = Instant::now();
        loop {
            if let Ok(Some(checkpoint)) = tokio::time::timeout(TICK, checkpoints.recv()).await {
                self.lane.inspect(self.life, &checkpoint.call).await?;
                self.last_write = Instant::now();
            }
            if let Some(injection) = &mut self.injection {
                injection.advance(self.lane.harness()).await;
            }
            let is_faulty = self.injection.as_ref().is_some_and(Injection::is_in_force);
            if is_faulty {
                deadline = Instant::now() + patience;
            }
            let is_settled = self.lane.harness().fleet.tend().await? && !is_faulty;
            if !is_settled {
                // Quiet counts from the end of the fault.
                self.last_write = Instant::now();
            }
            if self.has_written() {
                next_look = Instant::now() + PAUSE;
            }
            let is_late = Instant::now() > deadline;
            if !is_late && (Instant::now() < next_look || !checkpoints.is_empty()) {
                continue;
            }
            let is_busy = self.lane.serve().await;
            let calm = self.last_write.elapsed();
            next_look = Instant::now() + self.quiet.checked_sub(calm).unwrap_or((calm / 2).min(L::QUIET * 2));
            if !is_late && (is_busy || !is_settled || calm < self.quiet) {
                continue;
            }
            let found = self.lane.observe(self.life).await?;
            match found.difference(&self.wanted) {
                None if is_settled && calm >= self.quiet && !self.has_written() => {
                    return self.lane.finish(self.life).await.map(|()| found);
                }
                Some(difference) if is_late => return Err(L::blame(&found, &self.wanted).broken(difference)),
                // Twice the patience, since the machine may only be slow.
                None if Instant::now() > deadline + patience => {
                    return Err(Promise::Quiet.broken("the writes do not stop"));
                }
                _ => {}
            }
        }
    }

    /// Whether a write has come since this was last asked.
    fn has_written(&mut self) -> bool {
        let before = std::mem::replace(&mut self.writes, self.lane.harness().new_writes());
        if self.writes > before {
            self.last_write = Instant::now();
        }
        self.writes > before
    }
}

fn listing(calls: &[(Side, Call)]) -> String {
    let start = calls.first().and_then(|(_, call)| call.at);
    let mut shown: Vec<_> = calls.iter().filter(|(side, call)| call.write || *side == Side::Cloud).collect();
    shown.dedup_by(|(_, next), (_, call)| !call.write && (&next.op, next.status) == (&call.op, call.status));
    let line = |(_, call): &(Side, Call)| {
        let after = call.at.zip(start).map(|(at, start)| (at - start).as_secs_f32()).unwrap_or_default();
        let status = call.status.map_or("---".into(), |status| status.to_string());
        format!("  {after:7.2} {status} {} {}\n", call.op, call.target)
    };
    shown.into_iter().take(100).map(line).collect()
}
