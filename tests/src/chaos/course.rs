//! What the explorer needs of a lane: one cluster, on which trials run one after another.
//!
//! A trial that passes leaves its lane in a known state, so the next one needs little or no setting up.

use std::fmt::Debug;
use std::time::Duration;

use super::harness::Harness;
use super::injection::Caught;
use super::point::{Fault, Side, Write};
use super::promises::{Kept, Promise};
use super::snapshot::Snapshot;
use crate::{Call, Rule};

pub trait Course {
    /// Its `Debug` form names it in a point.
    type Life: Copy + Ord + Debug + 'static;

    /// Begins the names of its points.
    const NAME: &str;
    /// How long no write must come before a state counts as the end.
    const QUIET: Duration;

    /// The life cycles that get faults.
    fn lives() -> Vec<Self::Life>;

    /// Starts afresh after a breach.
    async fn clear(&mut self);

    fn harness(&mut self) -> &mut Harness;

    /// How long a life cycle may take to reach its end state.
    fn patience(&mut self) -> &mut Duration;

    /// Whether this write gets any fault.
    fn explores(_: Self::Life, _: &Write) -> bool {
        true
    }

    /// Whether it gets this fault, of those that could befall it.
    fn meets(_: Self::Life, _: &Write, _: Fault) -> bool {
        true
    }

    /// Rules that make the cloud lag behind this write.
    fn show_late(&self, _: &Write, _: &Caught) -> Vec<Rule> {
        Vec::new()
    }

    /// The life cycle that must run next, if this one cannot start yet.
    fn step_towards(&self, life: Self::Life) -> Option<Self::Life>;

    /// What must be so before a fault is armed.
    async fn prepare(&mut self, life: Self::Life);

    /// Does what a user does to set the life cycle going.
    async fn begin(&mut self, life: Self::Life);

    /// Whether the answer to this write waits for [`Self::inspect`].
    fn is_checkpoint(_: Side, _: &Call) -> bool {
        false
    }

    async fn inspect(&mut self, _: Self::Life, _: &Call) -> Kept {
        Ok(())
    }

    /// Plays the parts that no controller does. Returns whether the life cycle is known to go on.
    async fn serve(&mut self) -> bool {
        false
    }

    /// Whether a write to the API server keeps to the life cycle's objects and to Keyturn's own.
    fn check_reach(&self, write: &Call) -> Kept;

    /// What this life cycle demands of its calls taken together.
    fn check_calls(&self, _: Self::Life, _: &[(Side, Call)]) -> Kept {
        Ok(())
    }

    /// The facts that the design gives for the end. A clean run must have them, and supplies the others.
    fn designed(life: Self::Life) -> Snapshot;

    /// The present state, or a breach that no waiting can mend.
    async fn observe(&self, life: Self::Life) -> Kept<Snapshot>;

    /// The promise that is broken if `found` stays as it is.
    fn blame(found: &Snapshot, wanted: &Snapshot) -> Promise;

    /// Takes the end state as the start of the next trial.
    async fn finish(&mut self, life: Self::Life) -> Kept;
}
