//! Tells of the root's rotation. A Secret has no conditions, so an annotation stands in for condition `Rotating`.

use std::time::Duration;

use keyturn_common::api::Meta;
use keyturn_common::queue::Next;
use keyturn_common::{apiserver, duration, text};
use keyturn_rules::failure::{Cause, Failure, Result};
use keyturn_rules::ledger::{Entry, Item, Ledger, When};
use keyturn_rules::note::REENABLE;
use keyturn_rules::phases::{CANNOT, COMPLETE, FAILING, is_stuck};
use keyturn_rules::secret::Secret;
use keyturn_rules::stored::root::PROGRESS;
use kube::Resource;
use kube::api::Patch;
use serde_json::json;

use super::view::View;
use crate::lifecycle::step::{Step, Wait};
use crate::request::{Context, phase};
use crate::setup::Setup;

fn reason_on(root: &Meta) -> Option<&str> {
    root.annotation(PROGRESS)?.split(':').next()
}

pub fn needs_a_person(root: &Meta) -> bool {
    reason_on(root).is_some_and(is_stuck)
}

/// Whether the annotation tells of something that is not over.
pub fn is_open(root: &Meta) -> bool {
    reason_on(root).is_some_and(|reason| reason != COMPLETE)
}

fn complete() -> (&'static str, String) {
    (COMPLETE, "no key that Keyturn has replaced works any more".to_owned())
}

pub struct Report {
    /// A reason and a message. `None` removes the annotation.
    progress: Option<(&'static str, String)>,
    /// The pass has learned nothing that is worth telling.
    is_void: bool,
    next: Next,
}

impl Report {
    fn new(progress: Option<(&'static str, String)>, next: Next) -> Self {
        Self { progress, is_void: false, next }
    }

    /// Nothing is asked of the root any more. The pass that ended a rotation may have died before it said so.
    pub fn at_rest(root: &Secret, has_rotated: bool) -> Self {
        Self { is_void: !is_open(&root.metadata), ..Self::new(has_rotated.then(complete), Next::Done) }
    }

    pub fn of_failure(failure: &Failure, every: Duration) -> Self {
        let (reason, next) = match failure.cause {
            Cause::Outdated => return Self { is_void: true, ..Self::new(None, Next::RETRY) },
            Cause::Throttled(pause) => (FAILING, Next::Retry(pause)),
            cause if cause.is_passing() => (FAILING, Next::RETRY),
            cause if cause.awaits_a_change() => (CANNOT, Next::Resync(every)),
            _ => (CANNOT, Next::RETRY),
        };
        Self::new(Some((reason, format!("the root cannot replace its own key: {failure}"))), next)
    }

    pub fn of(view: &View<'_>, stopped: Result<Option<Wait>>, every: Duration) -> Self {
        let seen = &view.seen;
        let wait = match (stopped, &view.bad_setting) {
            (Err(failure), _) => return Self::of_failure(&failure, every),
            (Ok(None | Some(Wait::Policy)), Some(failure)) => return Self::of_failure(failure, every),
            (Ok(wait), _) => wait,
        };
        let (progress, pause) = match &wait {
            None => (complete(), None),
            Some(Wait::Immutable) => {
                ((CANNOT, "the root Secret is immutable; create it again without that".to_owned()), None)
            }
            Some(Wait::Root) if view.lack.is_none() => {
                let message = format!("the cloud does not list key {} as a working one", view.held());
                ((FAILING, message), Some(Duration::from_secs(15)))
            }
            Some(wait) => {
                let (phase, pause) = phase::in_words(seen, view.owner(), view.lack.as_ref(), wait);
                ((phase.reason, phase.message), pause)
            }
        };
        let deadlines = seen.deadlines().map(|at| duration::until(at, seen.now));
        let next = match deadlines.chain(pause).min() {
            Some(wake) if wake < every => Next::After(wake),
            _ => Next::Resync(every),
        };
        // A root that has never rotated has completed nothing.
        Self::new(Some(progress).filter(|_| wait.is_some() || view.record.is_some()), next)
    }

    /// Writes the annotation if it differs, and says when the next pass is due.
    pub async fn publish(self, cx: &Context, setup: &Setup, root: &Secret) -> Result<Next> {
        if self.is_void {
            return Ok(self.next);
        }
        let text = self.progress.as_ref().map(|(reason, message)| format!("{reason}: {message}"));
        let is_news = text.as_deref() != root.metadata.annotation(PROGRESS);
        match self.progress {
            Some((reason, message)) if is_stuck(reason) && is_news => {
                warn(cx, root, "RotationStuck", message)
            }
            _ => {}
        }
        // In mode Manual the root Secret is not ours to write.
        if is_news && !setup.is_manual() {
            let patch = Patch::Merge(json!({"metadata": {"annotations": {PROGRESS: text}}}));
            let secrets = cx.api::<Secret>(root.metadata.namespace());
            secrets.patch(root.metadata.name(), &apiserver::patch_params(), &patch).await?;
        }
        Ok(self.next)
    }
}

pub fn warn(cx: &Context, root: &Secret, reason: &'static str, note: String) {
    tracing::warn!(root = %root.metadata.key(), "{note}");
    cx.shell.events.warning(root.object_ref(&()), reason, note);
}

fn tell(cx: &Context, root: &Secret, reason: &'static str, note: String) {
    tracing::info!(root = %root.metadata.key(), "{note}");
    cx.shell.events.milestone(root.object_ref(&()), reason, note);
}

/// The plan has not learned of the step yet.
pub fn step(cx: &Context, view: &View<'_>, step: &Step) {
    let (root, seen) = (&*view.root, &view.seen);
    match step {
        Step::Save(_) if seen.own.as_ref().is_some_and(|own| own.has_moved) => {
            keys_kept(cx, root, &seen.ledger, &view.recorded_owner)
        }
        Step::Save(next) => saved(cx, view, next),
        Step::Publish(_) => {
            tell(cx, root, "KeyPublished", format!("published key {} as the root", view.held()))
        }
        Step::Retire(Item::Key(id)) => tracing::info!(key = id.as_str(), "deleted a key of the root"),
        Step::Note(note)
            if note.answered.reenable != seen.note.answered.reenable
                && seen.learned.enabled.is_empty()
                && !seen.learned.may_not_switch =>
        {
            let note = format!(
                "annotation {REENABLE} does nothing, since there is no key that Keyturn has disabled"
            );
            warn(cx, root, "NothingToDo", note);
        }
        _ => {}
    }
}

pub fn keys_kept(cx: &Context, root: &Secret, ledger: &Ledger, earlier: &str) {
    let retiring = ledger.retiring.iter().filter_map(|entry| match &entry.item {
        Item::Key(id) => Some(id.as_str()),
        _ => None,
    });
    let keys = text::some_of(retiring.chain(ledger.staged_key()), 12);
    let note = format!(
        "the root now belongs to another identity, so keys {keys} of {earlier} stay; delete them once nothing uses them"
    );
    warn(cx, root, "KeyKept", note);
}

fn saved(cx: &Context, view: &View<'_>, next: &Ledger) {
    let (root, before, owner) = (&*view.root, &view.seen.ledger, view.owner());
    if let Some(reason) = next.reason.filter(|_| next.staged.is_some() && before.staged.is_none()) {
        tell(
            cx,
            root,
            "RotationStarted",
            format!("replacing key {} of {owner} ({})", view.held(), reason.label()),
        );
    }
    for Entry { item, when } in &next.retiring {
        let (Item::Key(id), was_disabled) = (item, before.when(item).is_some_and(When::is_disabled)) else {
            continue;
        };
        if let Some(at) = view.seen.delete_at(*when).filter(|_| !was_disabled) {
            let undo = format!("until {at:.0}, annotation {REENABLE} can take that back");
            tell(cx, root, "KeyDisabled", format!("disabled key {id} of {owner}; {undo}"));
        } else if was_disabled && *when == When::Drained {
            tell(cx, root, "KeyEnabled", format!("key {id} of {owner} works again, and drains anew"));
        }
    }
    if before.reason.is_some() && next.is_idle() {
        tell(
            cx,
            root,
            "Rotated",
            format!("the root has key {}, and no key that it replaced works", view.held()),
        );
    }
}
