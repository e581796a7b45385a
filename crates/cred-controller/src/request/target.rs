//! What a request's Secret is to look like. Others' keys, labels and annotations stay.

use std::collections::BTreeMap;

use keyturn_common::api::request::{OWNER_LABEL, STATE};
use keyturn_rules::extras::{self, Edits};
use keyturn_rules::failure::{Cause, Failure};
use keyturn_rules::ledger::{Item, Reason};
use keyturn_rules::secret::{Data, Secret};
use keyturn_rules::stored::Unreadable;
use keyturn_rules::stored::state::{ForeignKey, State};
use serde_json::{Map, Value, json};

use super::ownership::WRITTEN_AS;
use super::view::{View, own_data};
use crate::lifecycle::desired::Desired;
use crate::lifecycle::memory::KEY_LAG;
use crate::lifecycle::observed::Held;
use crate::lifecycle::step::Source;
use crate::shape::{self, Shaped};

/// The merge patch that publishes from `source`, or else puts what the Secret holds into its proper form.
/// `None` if there is nothing to change.
pub fn patch(view: &View, source: Option<&Source>) -> Option<Value> {
    let old = view.secret.clone().unwrap_or_default();
    let former = |at| view.others.iter().find(|other| other.metadata.key() == at);
    let (wanted, state) = match source {
        _ if view.seen.desired != Desired::Minted => (view.unminted.clone(), retiring_state(view, &old)),
        // Nothing is known of this key yet, so we do not vouch for it any more than before.
        Some(Source::Former(at)) => {
            former(at.clone()).map(|it| (own_data(&*view.platform, it), State::of(it)))?
        }
        Some(Source::Made) => minted(view, &view.made, &old),
        Some(_) => minted(view, &view.staged(), &old),
        None => minted(view, &view.held(), &old),
    };
    let (extra, old_extra) = (shaped(view, &wanted), shape::extra_data(&*view.platform, &old));
    // The extra keys of an immutable Secret stay as they are, which `shape_fault` reports.
    let kept = if old.immutable { &old_extra } else { &extra.data };
    let wanted: Data = kept.iter().chain(wanted.iter()).collect();
    let is_ours = |key: &str| view.platform.owns_key(key) || wanted.get(key).or(old_extra.get(key)).is_some();
    let data = wanted.patch_from(&old.data.only(is_ours));
    let (mut labels, mut annotations) =
        extras::edits(&view.request.metadata, Some(&old.metadata)).unwrap_or_default();
    let of_cloud = match view.seen.desired {
        Desired::Minted => {
            view.granted.as_ref().map(|granted| granted.annotations.clone()).unwrap_or_default()
        }
        desired => view.platform.unminted_annotations(matches!(desired, Desired::Token | Desired::Federated)),
    };
    labels.insert(OWNER_LABEL.into(), Some("true".into()));
    annotations.extend(of_cloud.into_iter().map(|(key, value)| (key.to_owned(), value)));
    annotations.insert(OWNER_LABEL.into(), Some(view.key().to_string()));
    annotations.insert(WRITTEN_AS.into(), Some(view.seen.target.to_string()));
    if !old.immutable {
        annotations.insert(shape::RECORD.into(), extra.record);
    }
    // A later release's state is left alone for as long as the data that it describes.
    if !data.is_empty() || !matches!(State::read(&old), Some(Err(Unreadable::Version(_)))) {
        annotations.insert(STATE.into(), state.map(|state| json!(state).to_string()));
    }
    let (labels, annotations) =
        (differences(labels, old.metadata.labels()), differences(annotations, old.metadata.annotations()));
    let differs = !(data.is_empty() && labels.is_empty() && annotations.is_empty());
    differs.then(|| json!({"metadata": {"labels": labels, "annotations": annotations}, "data": data}))
}

/// A Secret under a new name takes the last good annotations from the former one.
fn shaped(view: &View, credential: &Data) -> Shaped {
    let old = view.secret.as_ref().or(view.others.first()).cloned().unwrap_or_default();
    shape::extras(&*view.platform, &view.request.metadata, credential, &old)
}

/// Why the Secret's extra keys are not the ones that the request asks for.
pub fn shape_fault(view: &View) -> Option<Failure> {
    let (at, annotations) = (&view.seen.target, [shape::FORMAT, shape::TEMPLATE]);
    let invalid = |why: &str| {
        Cause::Invalid
            .because(format!("Secret {at} cannot follow {}, since {why}", annotations.join(" and ")))
    };
    if view.seen.desired == Desired::Unmanaged && shape::is_asked(&view.request.metadata) {
        return Some(invalid("Keyturn does not write it"));
    }
    let secret = view.secret.as_deref().filter(|_| view.seen.is_in_order())?;
    let Shaped { data, fault, .. } = shaped(view, &view.held());
    let is_stuck = secret.immutable && data != shape::extra_data(&*view.platform, secret);
    fault.or_else(|| is_stuck.then(|| invalid("it is immutable; name a new Secret in spec.secretRef")))
}

fn minted(view: &View, key: &Data, old: &Secret) -> (Data, Option<State>) {
    let (seen, key) = (&view.seen, view.render(key));
    let id = view.platform.minter().and_then(|minter| minter.key_id(&key)).unwrap_or_default();
    let known = State::of(old).filter(|state| state.key == id);
    let is_staged = seen.ledger.staged_key() == Some(&id);
    // Without the cloud's list, a key's age is unknown, and so is whose key it is.
    let Some(listed) = seen.listed(&id) else { return (key, known) };
    // The cloud's clock and ours differ a little, which is no reason for a write.
    let agrees = |at: &jiff::Timestamp| {
        listed.created.is_none_or(|it| it.duration_since(*at).unsigned_abs() < KEY_LAG)
    };
    let revoked = known.as_ref().is_some_and(|state| state.revoked && !seen.ledger.is_draining())
        || is_staged && seen.ledger.reason == Some(Reason::Revocation);
    let repaired =
        known.as_ref().is_some_and(|state| state.repaired && (is_staged || !seen.ledger.is_draining()))
            || !revoked && seen.secret.is_some() && seen.held() == Some(Held::Nothing);
    let created = known.map(|state| state.created).filter(agrees).or(listed.created).unwrap_or(seen.now);
    let replaced = seen.ledger.retiring.iter().filter_map(|entry| match &entry.item {
        Item::Key(old) if *old != id && !entry.when.is_disabled() => Some(old.clone()),
        _ => None,
    });
    let displaced = seen.secret.as_ref().and_then(|secret| secret.key.clone());
    let foreign = displaced
        .filter(|_| seen.held() == Some(Held::Foreign))
        .map(|id| ForeignKey { id, until: seen.now })
        .or_else(|| State::of(old)?.foreign);
    let state = State {
        v: State::FORMAT,
        identity: view.named().to_owned(),
        digest: key.digest(),
        created,
        answered: seen.note.answered.clone(),
        draining_since: seen.ledger.draining_since(),
        revoked,
        repaired,
        foreign,
        rotation: is_staged.then(|| replaced.collect()),
        key: id.clone(),
    };
    (key, Some(state))
}

/// The restarter is to treat a change of mode as a rotation.
fn retiring_state(view: &View, old: &Secret) -> Option<State> {
    let ledger = &view.seen.ledger;
    let items = [Item::Identity, Item::Application, Item::Role];
    let when = items.iter().filter_map(|item| ledger.when(item)).find(|when| !when.is_disabled());
    // Pods may still have the root that a role has replaced, and the root's own rotation must wait for them.
    let displaced = view.seen.secret.as_ref().and_then(|secret| secret.key.clone());
    let foreign = displaced
        .filter(|_| !view.seen.has_identity)
        .map(|id| ForeignKey { id, until: view.seen.now })
        .or_else(|| State::of(old)?.foreign)
        .filter(|_| view.seen.desired == Desired::Federated);
    if when.is_none() && foreign.is_none() {
        return None;
    }
    let known = State::of(old).filter(|state| state.key.is_empty());
    Some(State {
        v: State::FORMAT,
        identity: view.named().to_owned(),
        key: String::new(),
        digest: String::new(),
        created: known.map_or(view.seen.now, |state| state.created),
        answered: view.seen.note.answered.clone(),
        draining_since: ledger.draining_since(),
        revoked: when.is_some_and(|when| !when.is_draining()),
        repaired: false,
        foreign,
        rotation: when.map(|_| Vec::new()),
    })
}

fn differences(edits: Edits, present: &BTreeMap<String, String>) -> Map<String, Value> {
    edits
        .into_iter()
        .filter(|(key, value)| present.get(key) != value.as_ref())
        .map(|(key, value)| (key, json!(value)))
        .collect()
}
