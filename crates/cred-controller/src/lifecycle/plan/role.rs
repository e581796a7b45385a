//! A request's role, from before it is made until it is deleted.
//!
//! Until the role can take over, the request is served as it was, so nothing here may hold up its keys.

use std::collections::BTreeSet;
use std::ops::ControlFlow::{Break, Continue};

use keyturn_rules::ledger::{Item, Reason};
use keyturn_rules::note::Note;

use super::flow::{Flow, known, save, step_if, wait_if};
use super::formers;
use crate::lifecycle::desired::Desired;
use crate::lifecycle::observed::Observed;
use crate::lifecycle::step::{RoleStep, Step, Wait};

/// Has the role in the ledger for exactly as long as it is not wanted.
pub fn reckon(seen: &Observed) -> Flow {
    let (role, mut next) = (&seen.role, seen.ledger.clone());
    if role.is_wanted || role.is_in_use {
        next.remove(&Item::Role);
    } else if role.exists && next.when(&Item::Role).is_none() {
        // Draining restarts pods, which a role that was never made is not worth.
        if seen.has_root && !role.is_hindered {
            let is_there = known(role.found, Step::Role(RoleStep::Find))?;
            step_if(!is_there && !seen.memory.expects_role(seen.now), Step::Retire(Item::Role))?;
        }
        next.drain(Item::Role);
        if seen.desired != Desired::Minted {
            next.reason = Some(Reason::ModeChange);
        }
    }
    save(seen, next)
}

/// Makes or mends the role. Returns whether the Secret may name it, and what the Secret held before may go.
pub fn prepare(seen: &Observed) -> Flow<bool> {
    let (role, check) = (&seen.role, Step::Role(RoleStep::CheckConsumers));
    if !role.is_wanted || role.is_hindered || !seen.has_root {
        return Continue(false);
    }
    let is_served_otherwise = seen.desired != Desired::Federated;
    let replaces = is_served_otherwise
        || seen.secret.as_ref().is_some_and(|secret| secret.has_credential && !secret.is_unminted);
    // Adopting a role narrows its trust, so the consumers come first. A role that is ours follows edits in any case.
    if !role.is_recorded && (!role.has_issuer || replaces && !known(role.consumers_fit, check.clone())?) {
        return Continue(false);
    }
    step_if(seen.note.role != role.name, Step::Note(Note { role: role.name.clone(), ..seen.note.clone() }))?;
    let formers = former_namespaces(seen);
    step_if(role.granted.as_ref() != Some(&formers), Step::Role(RoleStep::Grant(formers)))?;
    if !role.has_issuer || !replaces {
        return Continue(role.has_issuer);
    }
    let is_spreading = seen.role_spreads_until().is_some_and(|end| seen.now < end);
    if !known(role.consumers_fit, check)? || is_spreading {
        return Continue(false);
    }
    step_if(role.needs_trial && !role.is_tried, Step::Role(RoleStep::Try))?;
    step_if(is_served_otherwise, Step::Role(RoleStep::TakeOver))?;
    Continue(true)
}

/// Where pods may still assume the role with a former Secret.
fn former_namespaces(seen: &Observed) -> Vec<String> {
    let ledger = formers::enter(seen);
    let others = ledger.former_secrets().filter(|at| at.namespace != seen.target.namespace);
    BTreeSet::from_iter(others.map(|at| at.namespace.clone())).into_iter().collect()
}

pub fn remove(seen: &Observed) -> Flow {
    wait_if(!seen.has_root, Wait::Root)?;
    if seen.memory.expects_role(seen.now) {
        let is_there = !seen.role.is_hindered && known(seen.role.found, Step::Role(RoleStep::Find))?;
        wait_if(!is_there, Wait::UnseenRole)?;
    }
    Break(Step::Retire(Item::Role))
}
