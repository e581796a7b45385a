//! The next step for one request, as a pure function of what was observed.
//!
//! Each step leaves a state from which this finds the next, so a crash anywhere is only a pause. Whatever a step
//! could lose track of is written down before it.

mod absent;
mod drain;
mod flow;
mod formers;
mod keys;
mod minted;
mod unminted;

use std::ops::ControlFlow::{Break, Continue};

use self::flow::{Flow, step_if};
use super::desired::Desired;
use super::ledger::Item;
use super::note::Note;
use super::observed::Observed;
use super::step::{Source, Step};

pub fn plan(seen: &Observed) -> Step {
    let step = match decide(seen) {
        Break(step) => step,
        Continue(()) => Step::Stop(None),
    };
    let only_waits = matches!(step, Step::Stop(_) | Step::ListPods { .. } | Step::Note(_));
    if !only_waits && seen.learned.listing.as_ref().is_some_and(|listing| listing.is_remembered) {
        Step::Grant
    } else if !seen.learned.is_confirmed && is_unsafe_on_a_stale_cache(&step, seen) {
        Step::Confirm
    } else {
        step
    }
}

fn decide(seen: &Observed) -> Flow {
    if seen.desired != Desired::Absent {
        let note = note(seen);
        step_if(!seen.is_noted || note != seen.note, Step::Note(note))?;
    }
    match seen.desired {
        Desired::Minted => minted::plan(seen),
        Desired::RootCopy | Desired::Token => unminted::plan(seen),
        Desired::Unmanaged => absent::without_secret(seen),
        Desired::Absent => absent::plan(seen),
    }
}

/// A first key and a plain copy are conditional writes with nothing to lose, so they go without the extra reads.
fn is_unsafe_on_a_stale_cache(step: &Step, seen: &Observed) -> bool {
    match step {
        Step::Save(_) | Step::Stamp(_) | Step::Retire(_) => true,
        Step::Publish(Source::Staged | Source::Former(_)) => true,

        Step::Note(_) | Step::CreateKey | Step::Publish(Source::Unminted) => !seen.ledger.is_empty(),
        _ => false,
    }
}

fn note(seen: &Observed) -> Note {
    let (old, is_minted) = (&seen.note, seen.desired == Desired::Minted);
    // A former Secret stays in the note until the ledger has it.
    let former = old.secret.as_ref().filter(|at| formers::is_unentered(seen, at));
    // A first key answers the `rotate` annotation, and saying so now saves a write.
    let answers = !seen.is_noted && seen.secret.is_none() && seen.others.is_empty() && seen.ledger.is_empty();
    Note {
        secret: match seen.desired {
            Desired::Unmanaged if seen.is_hand_made => old.secret.clone().filter(|at| *at != seen.target),
            Desired::Unmanaged => old.secret.clone().or(seen.secret.as_ref().map(|_| seen.target.clone())),
            _ => Some(former.unwrap_or(&seen.target).clone()),
        },
        minted: !seen.is_retired(&Item::Identity) && (seen.has_identity || is_minted && seen.has_root),
        trigger: seen.trigger.clone().filter(|_| answers).or_else(|| old.trigger.clone()),
    }
}
