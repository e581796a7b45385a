//! When each thing in the ledger may be retired.

use std::ops::ControlFlow::{Break, Continue};

use super::flow::{Flow, known, step_if};
use crate::lifecycle::ledger::{Entry, Item, Ledger, When};
use crate::lifecycle::observed::Observed;
use crate::lifecycle::overlap::{Overlap, overlap};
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

/// The first of these entries that may go now, or `None` if there are none. If all must wait, the pass ends.
pub fn first_due<'a>(
    seen: &Observed,
    entries: impl IntoIterator<Item = &'a Entry>,
    wait: fn(Overlap) -> Wait,
) -> Flow<Option<&'a Entry>> {
    let mut entries = Vec::from_iter(entries.into_iter().filter(|entry| entry.when != When::Replaced));
    if let Some(revoked) = entries.iter().find(|entry| matches!(entry.when, When::Revoked(_))) {
        return Continue(Some(revoked));
    }
    // A lost key has the fewest holders, so its wait is the one to tell of.
    entries.sort_by_key(|entry| entry.when == When::Drained);
    let mut waiting = None;
    for entry in entries {
        match remaining(seen, entry.when)? {
            None => return Continue(Some(entry)),
            Some(overlap) => waiting.get_or_insert(overlap),
        };
    }
    waiting.map_or(Continue(None), |overlap| Break(Step::Stop(Some(wait(overlap)))))
}

fn remaining(seen: &Observed, when: When) -> Flow<Option<Overlap>> {
    let published = known(seen.ledger.published, Step::Stamp(seen.ledger.clone()))?;
    let policy = known(seen.policy, Step::Stop(Some(Wait::Policy)))?;
    let (pods, is_fresh) = known(seen.learned.pods.as_ref(), Step::ListPods { fresh: false })?;
    let remaining = match when {
        When::Lost(created) => overlap(published, policy, &pods.since(created), seen.now)
            .filter(|overlap| matches!(overlap, Overlap::Awaited(..) | Overlap::HeldBy(_))),
        _ => overlap(published, policy, pods, seen.now),
    };
    // A shared list may be some seconds old, so it can prolong a wait but must never end one.
    step_if(remaining.is_none() && !is_fresh, Step::ListPods { fresh: true })?;
    Continue(remaining)
}
