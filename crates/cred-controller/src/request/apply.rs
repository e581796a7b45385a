//! The one place that applies a step. It decides nothing, and returns what it did.

use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;
use keyturn_common::api::request::{CredentialsRequest, OWNER_LABEL};
use keyturn_common::api::{Meta, MetadataOf};
use keyturn_common::{Key, apiserver};
use keyturn_rules::failure::{Cause, Failure, Result, Tolerate};
use keyturn_rules::ledger::{Item, Ledger};
use keyturn_rules::secret::{Data, Secret};
use keyturn_rules::stored::{ledger, note};
use kube::Api;
use kube::api::ListParams;
use serde_json::json;

use super::context::Context;
use super::view::{Effect, Name, View};
use super::{announce, claim, pods, role, target};
use crate::lifecycle::memory::KEY_LAG;
use crate::lifecycle::overlap::later;
use crate::lifecycle::step::{Answer, RoleStep, Source, Step};

/// One success does not prove that a key has reached every server of the cloud. These stand in for the propagation
/// time where that is not waited out.
const PROBES: u32 = 3;
const BETWEEN_PROBES: Duration = Duration::from_millis(200);

const DONE: Effect = Effect::Answer(Answer::Done);

pub async fn apply(cx: &Context, view: &View, step: &Step) -> Result<Effect> {
    Ok(match step {
        Step::Confirm => confirm(cx, view).await.map(|()| DONE)?,
        Step::Grant => grant(cx, view).await?,
        Step::Find => Effect::Answer(find(view).await?),
        Step::Try => try_key(view, &view.held(), 1).await?,
        Step::Verify(id) => verify(view, id).await?,
        Step::Relist => {
            Effect::Answer(Answer::Found(view.minter()?.keys(&view.root()?.data, view.identity()?).await?))
        }
        Step::AskUse(id) => {
            let last = view.minter()?.last_use(&view.root()?.data, id).await;
            if_allowed(cx, view, last.map(Answer::Used), "asking when the old key was last used")?
        }
        Step::Disable(id) => {
            let disabled = set_active(view, id, false).await.map(|()| Answer::Done);
            if_allowed(cx, view, disabled, "disabling the old key before it is deleted")?
        }
        Step::Enable(id) => {
            let enabled = set_active(view, id, true).await.map(|()| Answer::Done);
            if_allowed(cx, view, enabled, "enabling the old key again")?
        }
        Step::ListPods { fresh } => pods::list(cx, view, *fresh)
            .await
            .map_err(|it| it.during("cannot list the Secret's consumers"))?,
        Step::Note(noted) => {
            let mut metadata = claim::secured(cx, &view.request);
            metadata["annotations"][note::ANNOTATION] = json!(note::text(view.key(), noted.clone()));
            Effect::Request(cx.patch_request(&view.request, metadata).await?)
        }
        Step::Save(ledger) => save(cx, view, ledger.clone()).await?,
        Step::Stamp(ledger) => save(cx, view, ledger.clone().stamped(last_change(cx, view).await?)).await?,
        Step::CreateKey => {
            let key = view.minter()?.create_key(&view.root()?.data, view.identity()?).await?;
            let id = view.minter()?.key_id(&key);
            Effect::Made(
                id.ok_or_else(|| Cause::Passing.because("the cloud returned a key with no id"))?,
                key,
            )
        }
        Step::Role(step) => {
            if matches!(step, RoleStep::Grant(_)) {
                confirm_request(cx, view).await?;
            }
            Box::pin(role::apply(cx, view, step)).await?
        }
        Step::Publish(source) => write_target(cx, view, Some(source)).await?,
        Step::Retire(item) => retire(cx, view, item).await.map(|()| DONE)?,
        Step::Release => claim::release(cx, &view.request).await.map(|()| DONE)?,
        Step::Stop(_) if view.seen.is_in_order() => write_target(cx, view, None).await?,
        Step::Stop(_) => DONE,
    })
}

fn record_key(cx: &Context, view: &View) -> Key {
    Key::new(&cx.shell.namespace, ledger::name(&view.key()))
}

async fn confirm(cx: &Context, view: &View) -> Result<()> {
    let is_unchanged = async |at: Key, cached: Option<&Meta>| {
        let live = cx.api::<MetadataOf<Secret>>(&at.namespace).get_opt(&at.name).await?;
        match live.as_ref().map(|live| live.metadata.resource_version()) == cached.map(Meta::resource_version)
        {
            true => Ok(()),
            false => Err(Cause::Outdated.because(format!("Secret {at} has changed"))),
        }
    };
    if view.seen.may_miss_a_former() {
        let (ours, mut is_missed) = (ListParams::default().labels(&format!("{OWNER_LABEL}=true")), false);
        let look = |it: Secret| {
            is_missed |=
                it.owner() == Some(view.key()) && cx.objects.secrets.get(&it.metadata.key()).is_none()
        };
        apiserver::for_each(Api::all(cx.shell.client.clone()), ours, look).await?;
        if is_missed {
            return Err(Cause::Outdated.because("the cache lacks a Secret"));
        }
    }
    // A Secret that the cache lacked has been looked for during this pass.
    let secret = view.secret.iter().map(|secret| is_unchanged(secret.metadata.key(), Some(&secret.metadata)));
    let record = is_unchanged(record_key(cx, view), view.record.as_ref().map(|record| &record.metadata));
    tokio::try_join!(confirm_request(cx, view), futures::future::try_join_all(secret), record).map(drop)
}

async fn confirm_request(cx: &Context, view: &View) -> Result<()> {
    if view.request_is_live {
        return Ok(());
    }
    let cached = &view.request.metadata;
    match cx.api::<MetadataOf<CredentialsRequest>>(cached.namespace()).get_opt(cached.name()).await? {
        Some(live) if live.metadata.resource_version == cached.resource_version => Ok(()),
        _ => Err(Cause::Outdated.because("the request has changed")),
    }
}

/// Without the root, a read-only credential can still tell that nothing has drifted.
async fn grant(cx: &Context, view: &View) -> Result<Effect> {
    let (minter, identity) = (view.minter()?, view.identity());
    let withholds = |fault: &&Failure| minter.reads_spec() || fault.cause == Cause::PolicyDenied;
    if let Some(fault) = view.spec_fault.as_ref().filter(withholds) {
        return keep_grant(view, fault).await.map(Effect::Answer);
    }
    let lack = match &view.root {
        Ok(root) => {
            confirm_request(cx, view).await?;
            return minter.converge(&root.data, identity?).await.map(Effect::Granted);
        }
        Err(lack) => lack.clone(),
    };
    let unknown = Effect::Answer(Answer::Granted { keys: None, is_new: false });
    if view.seen.secret.as_ref().is_none_or(|secret| secret.key.is_none()) {
        return Ok(unknown);
    }
    let reader = minter
        .read_only_secret()
        .and_then(|name| cx.objects.secrets.get(&Key::new(cx.shell.homes().of_release, name)));
    if let Some(reader) = reader {
        match minter.inspect(&reader.data, identity?).await {
            Ok(Some(granted)) => return Ok(Effect::Granted(granted)),
            // No key of it counts until a root has mended it.
            Ok(None) => return Ok(Effect::Answer(Answer::Granted { keys: Some(Vec::new()), is_new: true })),
            Err(failure) if failure.cause.is_passing() || failure.cause == Cause::Taken => {
                return Err(if lack.cause.is_bad_root() { lack } else { failure });
            }
            Err(_) => {}
        }
    }
    if view.request.was_served() { Ok(unknown) } else { Err(lack) }
}

/// Lists the identity's keys, so that they can be replaced, and leaves the identity itself as it is.
async fn keep_grant(view: &View, fault: &Failure) -> Result<Answer> {
    let Ok(root) = &view.root else { return Ok(Answer::Granted { keys: None, is_new: false }) };
    match view.minter()?.find(&root.data, view.identity()?).await? {
        None => Err(fault.clone().during(format!("cannot create cloud identity {}", view.named()))),
        keys => Ok(Answer::Granted { keys, is_new: false }),
    }
}

async fn verify(view: &View, id: &str) -> Result<Effect> {
    let (seen, is_staged) = (&view.seen, view.seen.ledger.staged_key() == Some(id));
    let is_tried_again = is_staged && seen.published_key() != Some(id) && !seen.propagation().is_zero();
    let probes = if is_tried_again || seen.memory.has_worked(id) { 1 } else { PROBES };
    try_key(view, &if is_staged { view.staged() } else { view.held() }, probes).await
}

async fn set_active(view: &View, id: &str, active: bool) -> Result<()> {
    view.minter()?.set_active(&view.root()?.data, view.identity()?, id, active).await
}

/// For a call whose permission a root for minting need not have.
fn if_allowed(cx: &Context, view: &View, answer: Result<Answer>, step: &str) -> Result<Effect> {
    match answer {
        Err(failure) if failure.cause == Cause::Denied => {
            announce::warn(cx, &view.request, "PermissionMissing", format!("left out {step}: {failure}"));
            Ok(Effect::Answer(Answer::Denied))
        }
        answer => answer.map(Effect::Answer),
    }
}

async fn try_key(view: &View, key: &Data, probes: u32) -> Result<Effect> {
    let key = view.render(key);
    for probe in 0..probes {
        if probe > 0 {
            tokio::time::sleep(BETWEEN_PROBES).await;
        }
        if view.minter()?.try_key(&key).await.unless(Cause::Refused)?.is_none() {
            return Ok(Effect::Answer(Answer::Works(false)));
        }
    }
    Ok(Effect::Answer(Answer::Works(true)))
}

async fn save(cx: &Context, view: &View, next: Ledger) -> Result<Effect> {
    let at = record_key(cx, view);
    if next.is_empty() {
        if let Some(record) = &view.record {
            apiserver::delete(&cx.api(&at.namespace), &**record).await?;
        }
        return Ok(Effect::Record(next, None));
    }
    let staged = match next.staged_key() {
        None => Data::default(),
        Some(_) if view.seen.learned.made.is_some() => view.render(&view.made),
        Some(_) => view.staged(),
    };
    // A name in the ledger says that the identity exists, so a mere guess is left out.
    let has_identity =
        view.seen.has_identity && !matches!(view.name, Name::Derived(_)) || view.granted.is_some();
    let text = ledger::text(
        view.key(),
        if has_identity { view.named().into() } else { String::new() },
        next.clone(),
        view.seen.note.answered.rotate.clone(),
    );
    let body = json!({
        "metadata": {"labels": {ledger::LABEL: "true"}, "annotations": {ledger::LABEL: text}},
        "data": staged.patch_from(&view.staged()),
    });
    let written =
        cx.write_secret(&at, view.record.as_deref(), body).await.map_err(|error| unwritten(&at, error))?;
    cx.objects.records.remember(&at, written.metadata.resource_version(), written.clone());
    Ok(Effect::Record(next, Some(written)))
}

/// When the API server stored the Secret's data. Those who use the Secret can forge or restore that time, so it
/// counts only if it is as late as a publication: after the ledger's last write and the propagation time.
async fn last_change(cx: &Context, view: &View) -> Result<Timestamp> {
    let written = async |secret: &Option<Arc<Secret>>, field: &str| {
        let Some(Secret { metadata, .. }) = secret.as_deref() else { return Ok(None) };
        let live = cx.api::<Secret>(metadata.namespace()).get_metadata_opt(metadata.name()).await?;
        let live =
            live.map(|live| live.metadata).filter(|live| live.resource_version == metadata.resource_version);
        let entries = live.ok_or_else(|| Cause::Outdated.because("a Secret has changed"))?.managed_fields;
        let entries = entries
            .into_iter()
            .flatten()
            .filter(|it| it.fields_v1.iter().any(|it| it.0.get(field).is_some()));
        Ok::<_, Failure>(entries.filter_map(|entry| Some(entry.time?.0)).max())
    };
    let (data, ledger) =
        tokio::try_join!(written(&view.secret, "f:data"), written(&view.record, "f:metadata"))?;
    let now = Timestamp::now().max(ledger.unwrap_or(Timestamp::MIN));
    let staged = view.seen.ledger.staged.as_ref().filter(|_| !view.wrote_data);
    let spread = staged.map(|staged| later(staged.since, view.seen.rules.propagation).as_second());
    let is_late_enough = |at: &Timestamp| Some(*at) >= ledger && Some(at.as_second()) >= spread;
    Ok(data.filter(|at| is_late_enough(at) && *at < now + KEY_LAG).unwrap_or(now))
}

async fn write_target(cx: &Context, view: &View, source: Option<&Source>) -> Result<Effect> {
    let Some(patch) = target::patch(view, source) else { return Ok(Effect::Secret(None)) };
    if view.secret.is_none() {
        confirm_request(cx, view).await?;
    }
    let at = &view.seen.target;
    let written =
        cx.write_secret(at, view.secret.as_deref(), patch).await.map_err(|error| unwritten(at, error))?;
    cx.objects.remember_secret(&written);
    Ok(Effect::Secret(Some(written)))
}

fn unwritten(secret: &Key, error: kube::Error) -> Failure {
    Failure::from(error).during(format!("cannot write Secret {secret}"))
}

async fn find(view: &View) -> Result<Answer> {
    match view.minter()?.find(&view.root()?.data, view.identity()?).await {
        Ok(keys) => Ok(Answer::Found(keys)),
        Err(failure) if is_out_of_our_hands(view, &failure) => Ok(Answer::Found(None)),
        // The removal will tell whether this root lacks more than a look at the keys.
        Err(failure) if failure.cause == Cause::Denied => Ok(Answer::Found(Some(Vec::new()))),
        Err(failure) => Err(failure.during(format!("cannot remove cloud identity {}", view.named()))),
    }
}

/// The identity is another owner's. Or most likely there is none, and this root has no say over identities, or
/// this cluster no way to the cloud.
fn is_out_of_our_hands(view: &View, failure: &Failure) -> bool {
    let is_a_guess = matches!(view.name, Name::Derived(_));
    let is_only_checked = view.seen.ledger.is_empty() && view.seen.is_in_order();
    match failure.cause {
        Cause::Taken => true,
        Cause::Denied => is_a_guess,
        Cause::Unreachable => is_a_guess && is_only_checked,
        _ => false,
    }
}

async fn retire(cx: &Context, view: &View, item: &Item) -> Result<()> {
    match item {
        Item::Key(id) => view.minter()?.delete_key(&view.root()?.data, view.identity()?, id).await,
        Item::Identity => match view.minter()?.remove(&view.root()?.data, view.identity()?).await {
            Err(failure) if is_out_of_our_hands(view, &failure) => {
                let note = format!("left cloud identity {} alone, if there is one: {failure}", view.named());
                announce::warn(cx, &view.request, "IdentityKept", note);
                Ok(())
            }
            removed => {
                removed.map_err(|it| it.during(format!("cannot remove cloud identity {}", view.named())))
            }
        },
        Item::Role => Box::pin(role::remove(cx, view)).await,
        Item::Application => match view.platform.remove_leftovers(&view.root()?.data, &view.request).await {
            Err(failure) if view.seen.is_deleted => {
                announce::warn(
                    cx,
                    &view.request,
                    "CloudResourceOrphaned",
                    format!("left in the cloud: {failure}"),
                );
                Ok(())
            }
            removed => removed,
        },
        Item::Secret(at) => {
            let formers = view.others.iter().filter(|other| other.owner() == Some(view.key()));
            match view.secret.iter().chain(formers).find(|secret| secret.metadata.key() == *at) {
                Some(secret) => Ok(apiserver::delete(&cx.api(&at.namespace), &**secret).await?),
                None => Ok(()),
            }
        }
    }
}
