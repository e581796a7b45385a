//! A request whose Secret should hold the root or a token form. What was minted for it before is retired.

use std::ops::ControlFlow::{Break, Continue};

use keyturn_clouds::CloudKey;
use keyturn_rules::ledger::{Entry, Item, Ledger, Reason, When};

use super::flow::{Flow, answer_revocation, before_publishing, known, save, step_if, wait_if};
use super::{absent, disable, drain, formers, hold, role};
use crate::lifecycle::observed::Observed;
use crate::lifecycle::step::{Source, Step, Wait};

pub fn plan(seen: &Observed) -> Flow {
    let is_published = seen.secret.as_ref().is_some_and(|secret| secret.is_unminted);
    if is_published {
        // No key is published again after this, so one that is younger than the stamp gives a restore away.
        let mut next = seen.ledger.clone();
        let was_staged = next.staged.take().is_some();
        drain::stamp(seen, next.clone(), None)?;
        step_if(was_staged, Step::Save(next))?;
        forget_removed_identity(seen)?;
    }
    save(seen, reckon(seen, is_published))?;
    answer_revocation(seen)?;
    if !is_published {
        drain::revoked_beyond_repair(seen).into_iter().try_for_each(|entry| retire(seen, entry))?;
        before_publishing(seen)?;
        return Break(Step::Publish(Source::Unminted));
    }
    hold::record_pause(seen)?;
    let is_switched = |entry: &Entry| matches!(entry.when, When::Disabling | When::Disabled(_));
    if seen.pending().reenable.is_some() && seen.ledger.retiring.iter().any(is_switched) {
        wait_if(!seen.has_root, Wait::Root)?;
        enter_switched(seen, found_keys(seen)?)?;
    }
    disable::reenable(seen)?;
    // Other keys go with their identity.
    let own_turn =
        |entry: &&Entry| !matches!(entry.item, Item::Key(_)) || matches!(entry.when, When::Revoked(_));
    let mut entries: Vec<&Entry> = seen.ledger.retiring.iter().filter(own_turn).collect();
    // Trouble in the cloud must not keep a former Secret.
    entries.sort_by_key(|entry| !matches!(entry.item, Item::Secret(_)));
    let entries = hold::retirements(seen, entries)?;
    drain::first_due(seen, entries, Wait::Consumers)?.map_or(Continue(()), |entry| retire(seen, entry))
}

/// While the role is of no use, nothing is replaced, and only what a person has given up is taken away.
pub fn without_role(seen: &Observed) -> Flow {
    let is_published = seen.is_in_order();
    if is_published {
        forget_removed_identity(seen)?;
    }
    save(seen, reckon(seen, is_published))?;
    answer_revocation(seen)?;
    let is_lost = !seen.secret.as_ref().is_some_and(|secret| secret.has_credential);
    if is_lost && seen.role.is_recorded && !seen.is_edited {
        before_publishing(seen)?;
        return Break(Step::Publish(Source::Unminted));
    }
    let mut revoked = seen.ledger.retiring.iter().filter(|entry| matches!(entry.when, When::Revoked(_)));
    revoked.try_for_each(|entry| retire(seen, entry))
}

/// The last leader may have removed the identity and died before it wrote the status.
fn forget_removed_identity(seen: &Observed) -> Flow {
    if !seen.has_identity || !seen.has_root || seen.ledger.when(&Item::Identity).is_some() {
        return Continue(());
    }
    let keys = known(seen.learned.found.as_ref(), Step::Find)?;
    step_if(keys.is_none() && !seen.memory.expects_identity(seen.now), Step::Retire(Item::Identity))
}

fn reckon(seen: &Observed, is_published: bool) -> Ledger {
    let mut next = formers::enter(seen);
    let is_given_up = formers::is_given_up(seen, &next) || seen.pending().revoke.is_some();
    let held_other = !is_published && seen.secret.as_ref().is_some_and(|secret| secret.has_credential);
    for (item, exists, is_unused) in [
        (Item::Identity, seen.has_identity, false),
        (Item::Application, seen.has_application, !held_other && next.moving_from.is_none()),
    ] {
        let is_new = next.when(&item).is_none();
        if !exists {
            next.remove(&item);
            continue;
        } else if is_given_up || is_new && is_unused {
            next.revoke(item, seen.now);
        } else if is_new {
            next.drain(item);
        }
        next.reason = Some(Reason::ModeChange);
    }
    next.retiring.retain(|entry| seen.has_identity || !matches!(entry.item, Item::Key(_)));
    // A lost key is disabled with the rest. If it stayed active, the identity would be removed and not kept.
    next.retiring.retain(|entry| !matches!(entry.when, When::Lost(_)));
    next.settled()
}

fn retire(seen: &Observed, Entry { item, when }: &Entry) -> Flow {
    wait_if(!seen.has_root && !matches!(item, Item::Secret(_)), Wait::Root)?;
    if *item == Item::Role {
        return role::remove(seen);
    } else if *item != Item::Identity {
        return Break(Step::Retire(item.clone()));
    }
    let (keys, mut next) = (found_keys(seen)?, seen.ledger.clone());
    let given_up = if let When::Revoked(at) = when { Some(*at) } else { seen.ledger.published };
    // The ledger has been restored from before this key was made, so the key has not drained.
    if keys.iter().any(|key| key.created > given_up && (key.active || !when.is_disabled())) {
        next.drain(Item::Identity);
        return Break(Step::Save(next));
    }
    if !matches!(when, When::Revoked(_)) {
        disable_keys(seen, keys, *when)?;
    }
    absent::remove_identity(seen)
}

fn found_keys(seen: &Observed) -> Flow<&[CloudKey]> {
    known(seen.learned.found.as_ref(), Step::Find).map_continue(|keys| keys.as_deref().unwrap_or_default())
}

fn enter_switched(seen: &Observed, keys: &[CloudKey]) -> Flow {
    let mut next = seen.ledger.clone();
    disable::enter(seen, keys, &mut next);
    save(seen, next)
}

/// Goes on if the identity may be removed. It stays for as long as a key that we have disabled.
fn disable_keys(seen: &Observed, keys: &[CloudKey], identity: When) -> Flow {
    enter_switched(seen, keys)?;
    let mut next = seen.ledger.clone();
    let is_kept = |key: &CloudKey| seen.ledger.disabled_keys().any(|id| id == key.id);
    if identity.is_disabled() && keys.iter().any(|key| key.active && !is_kept(key)) {
        next.drain(Item::Identity);
        return Break(Step::Save(next));
    }
    keys.iter().try_for_each(|key| disable::until_idle(seen, key, Wait::Consumers))?;
    keys.iter().try_for_each(|key| disable::disable(seen, key))?;
    if !identity.is_disabled() && keys.iter().any(is_kept) && !keys.iter().any(|key| key.active) {
        next.retiring.retain(|entry| !matches!(entry.item, Item::Key(_)) || entry.when.is_disabled());
        next.set(Item::Identity, When::Disabled(seen.now));
    }
    save(seen, next)
}
