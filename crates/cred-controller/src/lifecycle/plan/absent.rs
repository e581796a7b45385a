//! A request that should have nothing of ours.

use std::ops::ControlFlow::{Break, Continue};

use keyturn_rules::ledger::{Item, Ledger};
use keyturn_rules::note::Note;

use super::flow::{Flow, known, save, step_if, wait_if};
use super::role;
use crate::lifecycle::observed::Observed;
use crate::lifecycle::step::{Step, Wait};

/// Takes back the identity and the role, then the Secrets, and last the finalizer.
pub fn plan(seen: &Observed) -> Flow {
    if !seen.is_deleted {
        return without_secret(seen);
    }
    if seen.has_identity {
        wait_if(!seen.has_root, Wait::Root)?;
        remove_identity(seen)?;
    }
    if seen.role.exists {
        role::remove(seen)?;
    }
    step_if(seen.has_application && seen.has_root, Step::Retire(Item::Application))?;
    let mut secrets =
        seen.others.iter().map(|other| &other.at).chain(seen.secret.as_ref().map(|_| &seen.target));
    if let Some(at) = secrets.next() {
        return Break(Step::Retire(Item::Secret(at.clone())));
    }
    // A stale cache could hide a ledger.
    step_if(!seen.learned.is_confirmed, Step::Confirm)?;
    save(seen, Ledger::default())?;
    Break(Step::Release)
}

/// The Secret went with its namespace, was deleted or was never written, so nobody has a right to a key.
pub fn without_secret(seen: &Observed) -> Flow {
    // After an edit of `secretRef`, the former Secret is still in use.
    if seen.secret.is_some() || !seen.others.is_empty() || !seen.has_root {
        return Continue(());
    }
    if seen.has_identity {
        remove_identity(seen)?;
    }
    if seen.role.exists {
        role::remove(seen)?;
    }
    let note = Note { minted: false, role: None, ..seen.note.clone() };
    step_if(note != seen.note, Step::Note(note))?;
    save(seen, Ledger::default())
}

pub fn remove_identity(seen: &Observed) -> Flow {
    if seen.memory.expects_identity(seen.now) {
        wait_if(known(seen.learned.found.as_ref(), Step::Find)?.is_none(), Wait::Identity)?;
    }
    Break(Step::Retire(Item::Identity))
}
