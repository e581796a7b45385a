//! The Events, log lines and counters that tell of what has been done.

use std::sync::LazyLock;

use keyturn_common::api::Condition;
use keyturn_common::api::request::{CredentialsRequest, STATE, condition};
use keyturn_common::metrics::{self, IntCounterVec};
use keyturn_rules::ledger::{Entry, Item, Ledger, Reason, When};
use keyturn_rules::note::{Note, REENABLE, REVOKE};
use keyturn_rules::phases::NEED_A_PERSON;
use keyturn_rules::stored::Unreadable;
use keyturn_rules::stored::state::State;
use kube::Resource;

use super::context::Context;
use super::phase::Phase;
use super::stuck_pods;
use super::view::View;
use crate::lifecycle::desired::Desired;
use crate::lifecycle::step::{Source, Step};

static ROTATIONS: LazyLock<IntCounterVec> = LazyLock::new(|| {
    metrics::counter("keyturn_rotations_total", "Rotations that were completed.", &["reason"])
});

/// Gives every series a zero, so that the first rotation shows as an increase.
pub fn declare_metrics() {
    stuck_pods::declare_metric();
    for reason in Reason::ALL {
        ROTATIONS.with_label_values(&[reason.label()]);
    }
}

fn tell(cx: &Context, request: &CredentialsRequest, reason: &'static str, note: String) {
    tracing::info!("{note}");
    cx.shell.events.milestone(request.object_ref(&()), reason, note);
}

pub fn warn(cx: &Context, request: &CredentialsRequest, reason: &'static str, note: impl AsRef<str>) {
    tracing::warn!("{}", note.as_ref());
    cx.shell.events.warning(request.object_ref(&()), reason, note);
}

/// `view` is still as it was before the step.
pub fn step(cx: &Context, view: &View, step: &Step) {
    let (request, seen) = (&view.request, &view.seen);
    match step {
        Step::Release => tracing::info!("deprovisioned"),
        _ if seen.desired == Desired::Absent => {}
        Step::Save(next) => saved(cx, view, next),
        Step::Note(note) if seen.is_noted => answered(cx, view, note),
        Step::Publish(Source::Staged) => {
            let id = seen.ledger.staged_key().unwrap_or_default();
            tell(
                cx,
                request,
                "KeyPublished",
                format!("published the new key {id} in Secret {}", seen.target),
            );
        }
        // A first role needs no more than the Event for a provisioned Secret.
        Step::Publish(Source::Unminted) if seen.desired == Desired::Federated && seen.secret.is_some() => {
            let note = format!("published role {} in Secret {}", view.role_name(), seen.target);
            tell(cx, request, "RolePublished", note);
        }
        Step::Retire(Item::Role) if seen.role.found != Some(false) => {
            tell(cx, request, "IdentityRemoved", format!("role {} is retired", view.role_name()));
        }
        Step::Publish(Source::Made) => {
            tracing::info!(key = seen.learned.made.as_deref(), "published a first key")
        }
        Step::Retire(Item::Key(id)) => {
            tracing::info!(identity = view.named(), key = id.as_str(), "deleted a key")
        }
        Step::Retire(Item::Identity) if seen.learned.found != Some(None) => {
            tell(cx, request, "IdentityRemoved", format!("cloud identity {} is retired", view.named()));
        }
        Step::Retire(Item::Secret(at)) => tracing::info!(secret = %at, "retired a former Secret"),
        _ => {}
    }
}

/// Tells of an order that found nothing to act on.
fn answered(cx: &Context, view: &View, note: &Note) {
    let (seen, new) = (&view.seen, note.answered.without(&view.seen.note.answered));
    if new.revoke.is_some() && seen.desired != Desired::Minted && !seen.has_identity && !seen.has_application
    {
        let remedy = match seen.desired {
            Desired::Federated => {
                "to shut a workload out, take its ServiceAccount out of spec.serviceAccountNames"
            }
            _ => "replace the credential that it was made from",
        };
        let note = format!(
            "annotation {REVOKE} does nothing, since Secret {} has no key of its own; {remedy}",
            seen.target
        );
        warn(cx, &view.request, "NothingToDo", note);
    }
    if new.reenable.is_some() && seen.learned.enabled.is_empty() && !seen.learned.may_not_switch {
        let note =
            format!("annotation {REENABLE} does nothing, since there is no key that Keyturn has disabled");
        warn(cx, &view.request, "NothingToDo", note);
    }
}

fn saved(cx: &Context, view: &View, next: &Ledger) {
    let (request, before, name) = (&view.request, &view.seen.ledger, view.named());
    let begins = next.staged.is_some() && (before.staged.is_none() || before.reason != next.reason);
    if let Some(reason) = next.reason.filter(|_| begins) {
        let key = view.seen.published_key().map_or("the key".to_owned(), |id| format!("key {id}"));
        tell(cx, request, "RotationStarted", format!("replacing {key} of {name} ({})", reason.label()));
    }
    for Entry { item, when } in next.retiring.iter().filter(|entry| before.when(&entry.item).is_none()) {
        let later = "will be removed once its consumers have moved";
        match (item, when) {
            (Item::Identity, When::Drained) => {
                tell(cx, request, "ModeChanged", format!("cloud identity {name} {later}"))
            }
            (Item::Role, _) => tell(cx, request, "ModeChanged", format!("role {} {later}", view.role_name())),
            (Item::Secret(at), _) => tell(cx, request, "SecretRefChanged", format!("Secret {at} {later}")),
            (Item::Key(id), When::Drained) if !begins && before.staged_key() != Some(id) => {
                warn(
                    cx,
                    request,
                    "UnknownKey",
                    format!("key {id} of {name} is not in the Secret, and {later}"),
                );
            }
            _ => {}
        }
    }
    for Entry { item, when } in &next.retiring {
        let (Item::Key(id), was_disabled) = (item, before.when(item).is_some_and(When::is_disabled)) else {
            continue;
        };
        if let Some(at) = view.seen.delete_at(*when).filter(|_| !was_disabled) {
            let undo = format!("until {at:.0}, annotation {REENABLE} can take that back");
            tell(cx, request, "KeyDisabled", format!("disabled key {id} of {name}; {undo}"));
        } else if was_disabled && *when == When::Drained {
            tell(cx, request, "KeyEnabled", format!("key {id} of {name} works again, and drains anew"));
        }
    }
    if let Some(reason) = before.reason.filter(|_| next.is_idle()) {
        ROTATIONS.with_label_values(&[reason.label()]).inc();
        if view.seen.desired == Desired::Minted {
            let id = view.seen.published_key().unwrap_or_default();
            tell(cx, request, "Rotated", format!("{name} has key {id}, and no old key left that works"));
        }
    }
}

/// The same warning is sent only once in a while.
pub fn obstacles(cx: &Context, view: &View, phase: Option<&Phase>) {
    let subject = || view.request.object_ref(&());
    if let Some(phase) = phase.filter(|phase| NEED_A_PERSON.contains(&phase.reason)) {
        cx.shell.events.warning(subject(), "RotationStuck", &phase.message);
    }
    if let Some(unfit) = &view.federation.unfit {
        cx.shell.events.warning(subject(), condition::CONSUMERS_UNFIT, unfit);
    }
    let is_overdue = |entry: &Entry| view.seen.delete_at(entry.when).is_some_and(|at| at <= view.seen.now);
    if let (Err(lack), true) = (&view.root, view.seen.ledger.retiring.iter().any(is_overdue)) {
        let note =
            format!("a disabled key of {} stays, since deleting it needs the root: {lack}", view.named());
        cx.shell.events.warning(subject(), "KeyKept", note);
    }
    let pending = view.seen.pending();
    if view.seen.desired == Desired::Unmanaged && pending.revoke.or(pending.reenable).is_some() {
        let note = format!(
            "annotations {REVOKE} and {REENABLE} wait until Keyturn has a Secret to write for this request"
        );
        cx.shell.events.warning(subject(), "NothingToDo", note);
    }
    if let Some(Err(unknown @ Unreadable::Version(_))) = view.secret.as_deref().and_then(State::read) {
        let note = format!("annotation {STATE} of Secret {} {unknown}, and is left alone", view.seen.target);
        cx.shell.events.warning(subject(), "UnknownFormat", note);
    }
}

pub fn status(cx: &Context, before: &CredentialsRequest, after: &CredentialsRequest, is_served: bool) {
    let is_new = |found: &&Condition| {
        !before.true_conditions().any(|old| (&old.kind, &old.message) == (&found.kind, &found.message))
    };
    for found in after.true_conditions().filter(is_new) {
        let mut warned_of = condition::FAILURES.into_iter().chain([condition::STATIC]);
        if let Some(reason) = warned_of.find(|kind| *kind == found.kind) {
            warn(cx, after, reason, &found.message);
        }
    }
    if is_served && !before.is_provisioned() {
        // A copy of the root takes so few calls that its Event must give way to the next copy.
        let note = format!("provisioned Secret {}", after.target());
        tracing::info!("{note}");
        cx.shell.events.normal(after.object_ref(&()), "Provisioned", note);
    }
}
