//! The one place that applies a step to the root. It decides nothing.

use std::sync::Arc;

use jiff::Timestamp;
use keyturn_common::api::MetadataOf;
use keyturn_rules::failure::{Cause, Failure, Result};
use keyturn_rules::ledger::{Item, Ledger};
use keyturn_rules::note::Orders;
use keyturn_rules::secret::{Data, Secret};
use keyturn_rules::stored::ledger::LABEL;
use keyturn_rules::stored::root as stored;
use serde_json::json;

use super::copies::{Copies, data_written};
use super::report;
use super::view::{View, record_key};
use crate::consumers::Consumers;
use crate::lifecycle::step::{Answer, Source, Step};
use crate::request::Context;

/// A stamp gets its time here, so the step is changed to hold what was written.
pub async fn apply(
    cx: &Context,
    consumers: &Consumers,
    copies: &mut Copies,
    view: &mut View<'_>,
    step: &mut Step,
) -> Result<Answer> {
    let (root, keys, answered) = (view.root.clone(), view.keys, view.seen.note.answered.clone());
    match step {
        Step::Confirm => confirm(cx, view).await?,
        Step::Stop(_) => {}
        Step::Grant => {
            let owner = keys.owner(&root.data).await?;
            let listed = keys.list(&root.data, &owner).await?;
            if let Some(own) = &mut view.seen.own {
                own.has_moved = !view.seen.ledger.is_empty() && owner != view.recorded_owner;
            }
            view.owner = Some(owner);
            return Ok(Answer::Granted { keys: Some(listed), is_new: false });
        }
        Step::Verify(id) => {
            let tried = if id.as_str() == view.held() { root.data.clone() } else { view.next_root()? };
            return match view.platform.verify(&tried).await {
                Err(failure) if matches!(failure.cause, Cause::Refused | Cause::Denied) => {
                    Ok(Answer::Works(false))
                }
                verified => verified.map(|_| Answer::Works(true)),
            };
        }
        Step::AskUse(id) => {
            let last = view.minter.last_use(&root.data, id).await;
            return if_allowed(cx, view, last.map(Answer::Used), "asking when the old key was last used");
        }
        Step::ListPods { fresh } => {
            let pods = copies.pods(cx, consumers, view, *fresh).await;
            return pods.map(Answer::Pods).map_err(|it| it.during("cannot list the root's consumers"));
        }
        Step::Note(note) => {
            let ledger = view.seen.ledger.clone();
            save(cx, view, note.answered.clone(), ledger).await?;
        }
        Step::Save(ledger) => save(cx, view, answered, ledger.clone()).await?,
        Step::Stamp(ledger) => {
            *ledger = ledger.clone().stamped(publication(cx, view).await?);
            save(cx, view, answered, ledger.clone()).await?;
        }
        Step::CreateKey => return create_key(cx, view).await,
        Step::Publish(Source::Staged) => {
            let (at, patch) =
                (root.metadata.key(), json!({"data": view.next_root()?.patch_from(&root.data)}));
            let written = cx.write_secret(&at, Some(&*root), patch).await;
            // The cache is not told, since it is the watch that has the new root verified and copied.
            view.root = Arc::new(
                written.map_err(|it| Failure::from(it).during(format!("cannot write Secret {at}")))?,
            );
            view.describe();
        }
        Step::Enable(id) => {
            let enabled = keys.switch(&root.data, view.owner(), id, true).await;
            return if_allowed(cx, view, enabled.map(|()| Answer::Done), "enabling the old key again");
        }
        // The old value can come back at any moment, so the last look is as late as it can be.
        Step::Disable(id) => {
            confirm(cx, view).await?;
            let disabled = keys.switch(&root.data, view.owner(), id, false).await.map(|()| Answer::Done);
            return if_allowed(cx, view, disabled, "disabling the old key before it is deleted");
        }
        Step::Retire(Item::Key(id)) => {
            confirm(cx, view).await?;
            keys.erase(&root.data, view.owner(), id).await?;
        }
        Step::Try
        | Step::Find
        | Step::Relist
        | Step::Release
        | Step::Role(_)
        | Step::Publish(_)
        | Step::Retire(_) => {
            return Err(Cause::Other.because("its ledger asks for a step that only a request has"));
        }
    }
    Ok(Answer::Done)
}

/// The ledger was read at the start of the pass, and every write of it is conditional.
async fn confirm(cx: &Context, view: &View<'_>) -> Result<()> {
    let (at, known) = (&view.seen.target, &view.root.metadata);
    match cx.api::<MetadataOf<Secret>>(&at.namespace).get_opt(&at.name).await? {
        Some(live) if live.metadata.resource_version == known.resource_version => Ok(()),
        _ => Err(Cause::Outdated.because(format!("Secret {at} has changed"))),
    }
}

/// It does not fail if the root has changed again. That the publication is on record is what shows a reversion.
async fn publication(cx: &Context, view: &View<'_>) -> Result<Timestamp> {
    let at = &view.seen.target;
    let live = cx.api::<Secret>(&at.namespace).get_metadata_opt(&at.name).await?;
    let staged = view.seen.ledger.staged.as_ref().map(|staged| staged.since.as_second());
    let written = live.and_then(|live| data_written(&live.metadata));
    Ok(written
        .filter(|at| staged.is_some_and(|since| at.as_second() >= since))
        .unwrap_or_else(Timestamp::now))
}

async fn create_key(cx: &Context, view: &mut View<'_>) -> Result<Answer> {
    let made = view.keys.create(&view.root.data, view.owner()).await;
    // This call has made nothing. A key that a person makes next must not look like its result.
    if made.as_ref().is_err_and(|failure| failure.cause != Cause::Passing) {
        let attempt = view.seen.own.as_ref().and_then(|own| own.inherited.clone());
        let (answered, ledger) =
            (view.seen.note.answered.clone(), Ledger { attempt, ..view.seen.ledger.clone() });
        save(cx, view, answered, ledger).await?;
    }
    view.made = made?;
    view.keys.id_in(&view.made).map(Answer::Made)
}

async fn save(cx: &Context, view: &mut View<'_>, answered: Orders, next: Ledger) -> Result<()> {
    let staged = match next.staged_key() {
        None => Data::default(),
        Some(_) if view.seen.learned.made.is_some() => view.made.clone(),
        Some(_) => view.staged(),
    };
    let text = stored::text(view.owner().to_owned(), answered, next);
    view.record = Some(Arc::new(write(cx, view.record.as_deref(), text, &staged).await?));
    Ok(())
}

/// The root has become a role. The ledger's keys are those of another identity, which the role is not to touch.
pub async fn give_up_keys(
    cx: &Context,
    root: &Secret,
    record: Option<&Secret>,
    form: stored::Form,
) -> Result<()> {
    let text = stored::text(form.owner.clone(), form.answered, Ledger::default());
    write(cx, record, text, &Data::default()).await?;
    report::keys_kept(cx, root, &form.ledger, &form.owner);
    Ok(())
}

async fn write(cx: &Context, record: Option<&Secret>, text: String, staged: &Data) -> Result<Secret> {
    let (at, before) = (record_key(cx), record.map(|record| record.data.clone()).unwrap_or_default());
    let body = json!({
        "metadata": {"labels": {LABEL: "true"}, "annotations": {LABEL: text}},
        "data": staged.patch_from(&before),
    });
    let written = cx.write_secret(&at, record, body).await;
    let written = written.map_err(|it| Failure::from(it).during(format!("cannot write Secret {at}")))?;
    cx.objects.records.remember(&at, written.metadata.resource_version(), written.clone());
    Ok(written)
}

/// For a call that a rotation can do without.
fn if_allowed(cx: &Context, view: &View<'_>, answer: Result<Answer>, step: &str) -> Result<Answer> {
    match answer {
        Err(failure) if failure.cause == Cause::Denied => {
            report::warn(cx, &view.root, "PermissionMissing", format!("left out {step}: {failure}"));
            Ok(Answer::Denied)
        }
        answer => answer,
    }
}
