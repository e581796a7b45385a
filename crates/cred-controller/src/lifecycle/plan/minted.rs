//! A request that should have one key of an identity of its own.

use std::cmp::Reverse;
use std::ops::ControlFlow::{Break, Continue};

use keyturn_rules::ledger::{Entry, Item, Ledger, Staged};
use keyturn_rules::note::Orders;

use super::flow::{
    Flow, answer, answer_revocation, before_publishing, known, save, step_if, wait_if, writable,
};
use super::{disable, drain, formers, hold, keys, role};
use crate::lifecycle::memory::{KEY_LAG, is_within};
use crate::lifecycle::observed::{Held, Observed};
use crate::lifecycle::step::{Source, Step, Wait};

pub fn plan(seen: &Observed) -> Flow {
    if let Some(id) = &seen.learned.made {
        return store(seen, id);
    }
    carry_over(seen)?;
    known(seen.learned.listing.as_ref(), Step::Grant)?;
    let held = known(seen.held(), Step::Try)?;
    let published = seen.published_key();
    let unpublished = seen.ledger.staged_key().filter(|id| published != Some(id));
    if unpublished.is_none() {
        drain::stamp(seen, seen.ledger.clone(), published)?;
    }
    hold::record_pause(seen)?;
    if !seen.has_root {
        return without_root(seen);
    }
    save(seen, keys::reckon(seen, held))?;
    answer_revocation(seen)?;
    if let Some(entry) = drain::revoked_beyond_repair(seen) {
        return Break(Step::Retire(entry.item.clone()));
    }
    // A repair comes first.
    if published.is_some() {
        disable::reenable(seen)?;
    }
    hold::replacement(seen)?;
    if published.is_none() && seen.ledger.staged.is_none() || seen.ledger.awaits_key() {
        writable(seen)?;
        make_room(seen)?;
        // Any key that is made from now on answers the `rotate` annotation as it is now.
        answer(seen, Orders { rotate: seen.pending().rotate, ..Default::default() })?;
        return Break(Step::CreateKey);
    }
    if let Some(id) = unpublished {
        writable(seen)?;
        // With nothing that works in the Secret, a key that has not spread yet is the better of the two.
        if held != Held::Nothing || seen.listed(id).is_none() {
            if let Some(at) = seen.memory.next_try(id, seen.propagation()) {
                wait_if(seen.now < at, Wait::Propagation(at))?;
                return Break(Step::Verify(id.to_owned()));
            }
            verify(seen, id)?;
        }
        before_publishing(seen)?;
        return Break(Step::Publish(Source::Staged));
    }
    retire(seen, &seen.ledger.retiring)?;
    hold::start(seen)
}

/// A first key goes straight into the Secret. Any other is staged, so that a failed publication costs no second one.
fn store(seen: &Observed, id: &str) -> Flow {
    step_if(seen.ledger.staged.is_none(), Step::Publish(Source::Made))?;
    let staged = Some(Staged { key: Some(id.to_owned()), since: seen.now });
    save(seen, Ledger { staged, published: None, ..seen.ledger.clone() })
}

/// A Secret that is renamed within its namespace keeps its key, which needs no root.
fn carry_over(seen: &Observed) -> Flow {
    if seen.secret.is_some() {
        return Continue(());
    }
    let next = formers::enter(seen);
    let Some(former) = next.moving_from.as_ref().and_then(|at| seen.other(at)) else { return Continue(()) };
    save(seen, next)?;
    if former.at.namespace == seen.target.namespace && former.key.is_some() {
        before_publishing(seen)?;
        return Break(Step::Publish(Source::Former(former.at.clone())));
    }
    Continue(())
}

/// The request stays healthy for as long as nothing in the cloud has to change.
fn without_root(seen: &Observed) -> Flow {
    let next = formers::enter(seen);
    let is_secret = |entry: &&Entry| matches!(entry.item, Item::Secret(_));
    let only_secrets = next.retiring.iter().all(|entry| is_secret(&entry) || entry.when.is_disabled());
    let is_asked = seen.pending().revoke.is_some() || seen.pending().reenable.is_some();
    let is_idle = next.staged.is_none() && only_secrets && !is_asked && keys::due(seen).is_none();
    save(seen, if next.staged.is_none() { next.settled() } else { next })?;
    wait_if(!is_idle || seen.published_key().is_none(), Wait::Root)?;
    retire(seen, seen.ledger.retiring.iter().filter(is_secret))
}

/// At the cloud's limit, a key goes only if it is dead, revoked or drained.
fn make_room(seen: &Observed) -> Flow {
    if seen.keys().len() < seen.rules.limit {
        return Continue(());
    }
    let mut keys: Vec<_> = seen.keys().iter().filter(|key| seen.published_key() != Some(&key.id)).collect();
    keys.sort_by_key(|key| Reverse(key.created));
    let entry_of =
        |id: &str| seen.ledger.retiring.iter().find(|entry| entry.item == Item::Key(id.to_owned()));
    let is_disabled = |id: &str| entry_of(id).is_some_and(|entry| entry.when.is_disabled());
    // The list may not show yet that a key has been enabled again.
    let list_lags = seen.ledger.reenabled.is_some_and(|at| is_within(KEY_LAG, at, seen.now));
    let due = match keys.iter().rfind(|key| is_disabled(&key.id) || !key.active && !list_lags) {
        Some(dead) => Some(Item::Key(dead.id.clone())),
        None => drain::first_due(seen, keys.iter().filter_map(|key| entry_of(&key.id)), Wait::Room)?
            .map(|entry| entry.item.clone()),
    };
    let Some(key) = keys.iter().find(|key| due == Some(Item::Key(key.id.clone()))) else {
        return Continue(());
    };
    disable::until_idle(seen, key, Wait::Room)?;
    Break(Step::Retire(Item::Key(key.id.clone())))
}

/// Nothing goes until the published key has been seen to work.
fn retire<'a>(seen: &Observed, entries: impl IntoIterator<Item = &'a Entry>) -> Flow {
    let due = drain::first_due(seen, hold::retirements(seen, entries)?, Wait::Consumers)?;
    let Some((Entry { item, .. }, published)) = due.zip(seen.published_key()) else { return Continue(()) };
    if let Item::Key(id) = item {
        let key = seen.listed(id);
        key.into_iter().try_for_each(|key| disable::until_idle(seen, key, Wait::Consumers))?;
        verify(seen, published)?;
        key.into_iter().try_for_each(|key| disable::disable(seen, key))?;
    } else if *item == Item::Role {
        verify(seen, published)?;
        return role::remove(seen);
    }
    Break(Step::Retire(item.clone()))
}

fn verify(seen: &Observed, id: &str) -> Flow {
    let answer = seen.learned.verified.as_ref().filter(|(key, _)| key == id);
    let (_, is_accepted) = known(answer, Step::Verify(id.to_owned()))?;
    wait_if(!is_accepted, Wait::Acceptance)
}
