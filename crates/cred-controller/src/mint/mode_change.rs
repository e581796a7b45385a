//! Publishes a credential that is not minted, and retires the identity that the request had before.

use std::time::Duration;

use keyturn_clouds::failure::{Cause, Result, Tolerate};
use keyturn_clouds::secret::Data;
use keyturn_clouds::{Annotations, Platform};
use serde_json::json;

use super::record::{Reason, Record, Stored};
use super::state::{FORMAT, State};
use super::{ROOT_UNAVAILABLE, ROTATIONS, identity, known_name, overlap, read_policy, unfinished};
use crate::reconcile::{Pass, Phase};
use crate::root::Standing;
use crate::setup::Cloud;

pub async fn publish_unminted(
    pass: &mut Pass<'_>,
    cloud: &Cloud,
    data: &Data,
    tokens: bool,
    root: &Standing,
) -> Result<()> {
    let (platform, notes) = (&*cloud.platform, cloud.platform.unminted_annotations(tokens));
    let mut stored = Stored::cached(pass);
    let Some((minter, name)) = platform.minter().and_then(|minter| Some((minter, known_name(pass, minter)?)))
    else {
        pass.write_target(platform, data, &notes, None).await?;
        if let (Some(minter), Ok(root)) = (platform.minter(), root) {
            Box::pin(unfinished::remove(pass, minter, root)).await?;
        }
        // The record goes last, once neither the Secret nor the status names the identity.
        return stored.delete(pass).await;
    };

    let is_ours = |record: &Record| record.reason == Reason::ModeChange && record.identity == name;
    let still_minted = pass.target.as_deref().and_then(State::of).is_some_and(|state| !state.key.is_empty());
    if still_minted || stored.record().filter(is_ours).is_none_or(|record| record.published.is_none()) {
        pass.confirm().await?;
        stored = Stored::load(pass).await?;
    }
    let record = match stored
        .record()
        .filter(|record| is_ours(record) && !(still_minted && record.published.is_some()))
    {
        Some(record) => record,
        None => {
            let record = Record::new(pass.key(), &name, Reason::ModeChange, Vec::new(), None);
            stored.save(pass, &record, &Data::default()).await?;
            pass.announce(
                "ModeChanged",
                format!("cloud identity {name} will be removed once its consumers have moved"),
            );
            record
        }
    };
    let state = State {
        v: FORMAT,
        identity: name.clone(),
        key: String::new(),
        digest: String::new(),
        created: record.started,
        trigger: None,
        rotation: Some(Vec::new()),
    };
    if !supersede(pass, platform, stored, data, &notes, Some(&state)).await? {
        return Ok(());
    }
    let root = match root {
        Ok(root) => root,
        Err(lack) => {
            let message = format!("cloud identity {name} stays, since removing it needs the root: {lack}");
            pass.findings.rotation = Some(Phase::new(ROOT_UNAVAILABLE, message));
            return Ok(());
        }
    };
    pass.confirm().await?;
    pass.findings.rotation =
        Some(Phase::new("RetiringKey", format!("cloud identity {name} is being removed")));
    let removed = minter.remove(&root.data, identity(pass, &name)).await.unless(Cause::Taken).map(drop);
    let removed = removed.map_err(|failure| failure.during(format!("cannot remove cloud identity {name}")));
    // The request is served all the same, and a root for passthrough often lacks the right to do this.
    if let Err(failure) = pass.findings.leftovers.insert(removed) {
        if failure.cause == Cause::Denied {
            pass.findings.rotation = Some(Phase::new(ROOT_UNAVAILABLE, &failure.message));
        }
        return Ok(());
    }
    pass.write_target(platform, data, &notes, None).await?;
    (pass.findings.provider_status, pass.findings.rotation) = (Some(json!({})), None);
    ROTATIONS.with_label_values(&[Reason::ModeChange.label()]).inc();
    pass.announce("IdentityRemoved", format!("removed cloud identity {name}"));
    pass.wake_within(Duration::ZERO);
    Ok(())
}

/// Publishes `data` over a credential that an older operator minted, and returns whether that may go.
/// There is no wait if the Secret no longer held it.
pub async fn replace_leftover(pass: &mut Pass<'_>, platform: &dyn Platform, data: &Data) -> Result<bool> {
    let (held, mut stored) = (pass.held(platform), Stored::cached(pass));
    if stored.record().is_none_or(|record| record.published.is_none()) {
        pass.confirm().await?;
        stored = Stored::load(pass).await?;
    }
    if !stored.exists() && !held.is_empty() && held != *data {
        let record = Record::new(pass.key(), "", Reason::ModeChange, Vec::new(), None);
        stored.save(pass, &record, &Data::default()).await?;
    }
    supersede(pass, platform, stored, data, &platform.unminted_annotations(false), None).await
}

/// Writes the Secret, notes the time in the record if there is one, and returns whether the overlap is over.
async fn supersede(
    pass: &mut Pass<'_>,
    platform: &dyn Platform,
    mut stored: Stored,
    data: &Data,
    notes: &Annotations,
    state: Option<&State>,
) -> Result<bool> {
    pass.write_target(platform, data, notes, state).await?;
    pass.findings.spoiled = false;
    if let Some(record) = stored.record().filter(|record| record.published.is_none()) {
        stored.stamp(pass, record).await?;
    }
    let Some(published) = stored.record().and_then(|record| record.published) else { return Ok(true) };
    let policy = read_policy(pass);
    overlap::is_over(pass, published, policy).await
}
