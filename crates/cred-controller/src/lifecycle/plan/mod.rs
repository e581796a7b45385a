//! The next step for one request, as a pure function of what was observed.
//!
//! Each step leaves a state from which this finds the next, so a crash anywhere is only a pause. Whatever a step
//! could lose track of is written down before it.

mod absent;
mod disable;
mod drain;
mod flow;
mod formers;
mod hold;
mod keys;
mod minted;
mod role;
mod root;
mod unminted;

use std::ops::ControlFlow::{Break, Continue};

use keyturn_rules::ledger::{Item, Ledger, When};
use keyturn_rules::note::Note;

use self::flow::{Flow, step_if, wait_if};
use super::desired::Desired;
use super::observed::Observed;
use super::step::{RoleStep, Source, Step, Wait};

pub fn plan(seen: &Observed) -> Step {
    let step = match decide(seen) {
        Break(step) => step,
        Continue(()) => Step::Stop(None),
    };
    let is_remembered = seen.learned.listing.as_ref().is_some_and(|listing| listing.is_remembered);
    if is_remembered && let Some(look) = look_before(&step, seen) {
        look
    } else if !seen.learned.is_confirmed && is_unsafe_on_a_stale_cache(&step, seen) {
        Step::Confirm
    } else {
        step
    }
}

fn decide(seen: &Observed) -> Flow {
    if let Some(own) = &seen.own {
        return root::plan(seen, own);
    }
    if seen.desired != Desired::Absent {
        let note = note(seen);
        step_if(!seen.is_noted || note != seen.note, Step::Note(note))?;
    }
    match seen.desired {
        Desired::Unmanaged => absent::without_secret(seen),
        Desired::Absent => absent::plan(seen),
        // Nothing may come between a new key and the write that stores it.
        Desired::Minted if seen.learned.made.is_some() => minted::plan(seen),
        Desired::Minted | Desired::Federated | Desired::RootCopy | Desired::Token => serve(seen),
    }
}

fn serve(seen: &Observed) -> Flow {
    role::reckon(seen)?;
    let has_role = role::prepare(seen)?;
    match seen.desired {
        Desired::Minted => minted::plan(seen)?,
        Desired::Federated if !has_role => unminted::without_role(seen)?,
        _ => unminted::plan(seen)?,
    }
    wait_if(seen.role.is_wanted && !has_role, Wait::Role)
}

/// What must be asked of the cloud before this step, if its keys are known only from an earlier pass.
fn look_before(step: &Step, seen: &Observed) -> Option<Step> {
    let disables = |next: &Ledger| next.retiring.iter().any(|entry| entry.when == When::Disabling);
    match step {
        Step::Stop(_) | Step::ListPods { .. } | Step::AskUse(_) | Step::Verify(_) | Step::Note(_) => None,
        Step::Role(_) => None,
        // The staged key has just been seen to work, and nothing is taken away.
        Step::Publish(Source::Staged) | Step::Stamp(_) => None,
        Step::Save(next) if *next == (Ledger { sighting: next.sighting, ..seen.ledger.clone() }) => None,
        Step::Save(next) if seen.has_root && disables(next) => Some(Step::Relist),
        Step::Disable(_) | Step::Retire(Item::Key(_)) => Some(Step::Relist),
        _ => Some(Step::Grant),
    }
}

/// A first key and a plain copy are conditional writes with nothing to lose, so they go without the extra reads.
fn is_unsafe_on_a_stale_cache(step: &Step, seen: &Observed) -> bool {
    match step {
        Step::Save(_) | Step::Stamp(_) | Step::Disable(_) | Step::Enable(_) | Step::Retire(_) => true,
        Step::Publish(Source::Staged | Source::Former(_)) => true,
        // A stale ledger could lack a former Secret, whose consumers would lose the role.
        Step::Role(RoleStep::Grant(_)) => seen.role.exists,
        Step::Note(_) | Step::CreateKey | Step::Publish(Source::Unminted) => !seen.ledger.is_empty(),
        _ => false,
    }
}

fn note(seen: &Observed) -> Note {
    let (old, is_minted) = (&seen.note, seen.desired == Desired::Minted);
    // A former Secret stays in the note until the ledger has it.
    let former = old.secret.as_ref().filter(|at| formers::is_unentered(seen, at));
    // A first key answers every order, and saying so now saves a write.
    let answers = !seen.is_noted && seen.secret.is_none() && seen.others.is_empty() && seen.ledger.is_empty();
    // So does noting a first role with the finalizer.
    let role = &seen.role;
    let is_to_be_made = seen.desired == Desired::Federated
        && seen.secret.is_none()
        && seen.has_root
        && role.has_issuer
        && !role.is_hindered;
    let unnoted = role.name.clone().filter(|_| role.exists || is_to_be_made);
    Note {
        role: old.role.clone().or(unnoted).filter(|_| !seen.is_retired(&Item::Role)),
        secret: match seen.desired {
            Desired::Unmanaged if seen.is_hand_made => old.secret.clone().filter(|at| *at != seen.target),
            Desired::Unmanaged => old.secret.clone().or(seen.secret.as_ref().map(|_| seen.target.clone())),
            _ => Some(former.unwrap_or(&seen.target).clone()),
        },
        minted: !seen.is_retired(&Item::Identity) && (seen.has_identity || is_minted && seen.has_root),
        answered: if answers { seen.orders.clone().or(old.answered.clone()) } else { old.answered.clone() },
    }
}
