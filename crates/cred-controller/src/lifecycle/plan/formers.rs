//! The Secrets that an earlier `secretRef` named.

use keyturn_common::Key;
use keyturn_rules::ledger::{Item, Ledger, Reason};

use crate::lifecycle::desired::Desired;
use crate::lifecycle::observed::{Observed, Other};

/// Whether the ledger has yet to learn that the request has left this Secret.
pub fn is_unentered(seen: &Observed, at: &Key) -> bool {
    let item = Item::Secret(at.clone());
    // Its entry may be from an earlier move. The new Secret would then look as if someone had deleted it.
    let lacks_the_move = seen.note.secret.as_ref() == Some(at)
        && seen.secret.is_none()
        && seen.ledger.moving_from.as_ref() != Some(at);
    seen.other(at).is_some()
        && (seen.ledger.when(&item).is_none() || lacks_the_move)
        && !seen.is_retired(&item)
}

/// The ledger with every former Secret in it, and without what this pass has retired.
///
/// The note names the former Secret, unless the request was replaced or restored. Then the Secret's own annotations
/// are all that is left. Anyone can write those, so they count only beside one of the identity's keys, or
/// when an edit of the request has left it without a Secret.
pub fn enter(seen: &Observed) -> Ledger {
    let mut next = seen.ledger.clone();
    next.retiring.retain(|entry| !seen.is_retired(&entry.item));
    // A Secret that is named again stays in the ledger until the note has it, which is the next step. Otherwise
    // one more edit of `secretRef` would leave no trace of it.
    if !seen.note.secret.as_ref().is_some_and(|at| is_unentered(seen, at)) {
        next.remove(&Item::Secret(seen.target.clone()));
    }
    let had_credential = seen.desired != Desired::Minted || !seen.keys().is_empty();
    let may_have_moved = seen.is_edited && seen.secret.is_none() && had_credential;
    let is_noted = |other: &Other| seen.note.secret.as_ref() == Some(&other.at);
    let mut found: Vec<&Other> = seen.others.iter().filter(|other| is_unentered(seen, &other.at)).collect();
    found.sort_by_key(|other| is_noted(other));
    for other in found {
        let was_left = is_noted(other) || may_have_moved;
        // A key's id is no secret, and pods in another namespace have no other way to hold a key.
        let is_plausible = seen.is_edited || other.at.namespace == seen.target.namespace;
        if was_left || is_plausible && other.key.as_deref().is_some_and(|id| seen.listed(id).is_some()) {
            next.drain(Item::Secret(other.at.clone()));
        }
        if was_left {
            next.moving_from = Some(other.at.clone());
            // A key stays in the namespace that it was published in.
            if other.at.namespace != seen.target.namespace && next.staged_key().is_some() {
                next.ask_for_key(next.reason.unwrap_or(Reason::Conversion), seen.now);
            }
        }
    }
    next.moving_from.take_if(|at| seen.secret.is_some() || seen.other(at).is_none());
    next
}

/// Whether the Secret is absent because someone deleted it, or because there never was one.
pub fn is_given_up(seen: &Observed, ledger: &Ledger) -> bool {
    seen.secret.is_none() && ledger.moving_from.is_none()
}
