//! When each thing in the ledger may be retired.

use std::ops::ControlFlow::{Break, Continue};

use keyturn_clouds::CloudKey;
use keyturn_common::holders::fresh_from;
use keyturn_rules::holders::Pods;
use keyturn_rules::ledger::{Entry, Item, Ledger, Sighting, When};

use super::flow::{Flow, known, save, step_if};
use crate::lifecycle::observed::Observed;
use crate::lifecycle::overlap::{Overlap, Terms, later};
use crate::lifecycle::step::{Step, Wait};

/// Starts the overlap. It is the first write after a publication, so the time that it gets is the publication's.
pub fn stamp(seen: &Observed, mut next: Ledger, published: Option<&str>) -> Flow {
    for Entry { item, when } in next.retiring.clone() {
        if when == When::Replaced && !matches!(&item, Item::Key(id) if published == Some(id)) {
            next.drain(item);
        }
    }
    next.moving_from.take_if(|_| seen.secret.is_some());
    step_if(next.lacks_time(), Step::Stamp(next))
}

/// The first of these entries that may go now, or `None` if none is draining. If all must wait, the pass ends.
pub fn first_due<'a>(
    seen: &Observed,
    entries: impl IntoIterator<Item = &'a Entry>,
    wait: fn(Overlap) -> Wait,
) -> Flow<Option<&'a Entry>> {
    let mut entries = Vec::from_iter(entries);
    let is_revoked = |entry: &&&Entry| matches!(entry.when, When::Revoked(_));
    let has_expired = |entry: &&&Entry| seen.delete_at(entry.when).is_some_and(|at| at <= seen.now);
    if let Some(due) = entries.iter().find(is_revoked).or(entries.iter().find(has_expired)) {
        return Continue(Some(due));
    }
    entries.retain(|entry| entry.when.is_draining());
    // A lost key has the fewest holders, so its wait is the one to tell of. Trouble in the cloud must not keep a
    // former Secret, nor trouble with a role an old key.
    entries.sort_by_key(|Entry { item, when }| {
        (!matches!(when, When::Lost(_)), !matches!(item, Item::Secret(_)), *item == Item::Role)
    });
    let mut waiting = None;
    for entry in entries {
        match remaining(seen, entry)? {
            None => return Continue(Some(entry)),
            Some(overlap) => waiting.get_or_insert(overlap),
        };
    }
    wait_out(seen, waiting, wait).map_continue(|()| None)
}

/// What was revoked does not wait for a successor that cannot be published, or making the Secret immutable would
/// keep a leaked key alive.
pub fn revoked_beyond_repair(seen: &Observed) -> Option<&Entry> {
    seen.secret.as_ref().filter(|secret| secret.is_immutable)?;
    seen.ledger.retiring.iter().find(|entry| matches!(entry.when, When::Revoked(_)))
}

/// Ends the pass if the cloud says that something may still use this key.
pub fn until_unused(seen: &Observed, key: &CloudKey, wait: fn(Overlap) -> Wait) -> Flow {
    let Some(unrecorded) = seen.rules.unrecorded_use else { return Continue(()) };
    let Some(last) = known(seen.learned.uses.get(&key.id), Step::AskUse(key.id.clone()))? else {
        return Continue(());
    };
    let item = Item::Key(key.id.clone());
    // Somebody has this key, so it is no lost one.
    if matches!(seen.ledger.when(&item), Some(When::Lost(_))) {
        let mut next = seen.ledger.clone();
        next.drain(item);
        return Break(Step::Save(next));
    }
    let (terms, _, sighting) = look(seen)?;
    wait_out(seen, terms.for_use(last, unrecorded, sighting), wait)
}

/// What was seen of the consumers is written down first, since they may be gone at the next look.
fn wait_out(seen: &Observed, overlap: Option<Overlap>, wait: fn(Overlap) -> Wait) -> Flow {
    let Some(overlap) = overlap else { return Continue(()) };
    save(seen, Ledger { sighting: look(seen)?.2, ..seen.ledger.clone() })?;
    Break(Step::Stop(Some(wait(overlap))))
}

fn look(seen: &Observed) -> Flow<(Terms, &Pods, Option<Sighting>)> {
    let published = known(seen.ledger.published, Step::Stamp(seen.ledger.clone()))?;
    let policy = known(seen.policy.clone(), Step::Stop(Some(Wait::Policy)))?;
    let fresh_from = fresh_from(published, seen.kubelet_lag);
    let terms = Terms { published: later(published, seen.ledger.delay), fresh_from, policy, now: seen.now };
    let (pods, _) = known(seen.learned.pods.as_ref(), Step::ListPods { fresh: false })?;
    let sighting = terms.sighting(seen.ledger.sighting, pods);
    Continue((terms, pods, sighting))
}

fn remaining(seen: &Observed, entry: &Entry) -> Flow<Option<Overlap>> {
    let (terms, pods, sighting) = look(seen)?;
    let was_seen = sighting.is_some();
    let remaining = match (&entry.item, entry.when) {
        (_, When::Lost(created)) => terms
            .for_pods(&pods.since(created), was_seen)
            .filter(|overlap| matches!(overlap, Overlap::Awaited(..) | Overlap::HeldBy(_))),
        (Item::Secret(_), _) => {
            terms.for_pods(&Pods { former: pods.former.clone(), current: Vec::new() }, was_seen)
        }
        _ => terms.for_pods(pods, was_seen).or_else(|| terms.for_reenabling(seen.ledger.reenabled?)),
    };
    // A watch may be behind, so it can prolong a wait but must never end one.
    let is_fresh = seen.learned.pods.as_ref().is_some_and(|(_, is_fresh)| *is_fresh);
    step_if(remaining.is_none() && !is_fresh, Step::ListPods { fresh: true })?;
    Continue(remaining)
}
