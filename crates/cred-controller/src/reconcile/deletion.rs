//! Takes back what a request was given: the cloud identity, then the Secret, and last the finalizer.

use std::sync::Arc;

use keyturn_clouds::Verdict;
use keyturn_clouds::failure::{Cause, Result, Tolerate};
use keyturn_clouds::secret::Secret;
use keyturn_common::api::request::condition;
use keyturn_common::apiserver;
use keyturn_common::mode::Mode;
use kube::api::Patch;
use serde_json::json;

use super::findings::Outcome;
use super::{Pass, claim, ownership, target};
use crate::mint::{self, record};
use crate::root::Standing;
use crate::setup::Cloud;

pub(super) async fn run(pass: &mut Pass<'_>) -> Result<Outcome> {
    if !claim::has_finalizer(&pass.request) {
        return Ok(Outcome::Untouched);
    }
    let setup = pass.setup.clone();
    pass.confirm_request().await?;
    if ownership::check_reach(&pass.request, &pass.controller.shell.namespace).is_ok() {
        let key = pass.request.target();
        let secret: Option<Secret> = pass.secrets(&key.namespace).get_opt(&key.name).await?;
        pass.target = secret.filter(|secret| secret.owner() == Some(pass.key())).map(Arc::new);
    }
    if let Some(cloud) = &setup.cloud {
        let Some(root) = pass.controller.roots.standing(&setup) else { return Ok(Outcome::Untouched) };
        remove_identity(pass, cloud, &root, true).await?;
        if let Some(root) =
            root.ok().filter(|_| !setup.is_manual() && cloud.platform.has_leftovers(&pass.request))
            && let Err(failure) = cloud.platform.remove_leftovers(&root.data, &pass.request).await
        {
            pass.warn("CloudResourceOrphaned", format!("left in the cloud: {failure}"));
        }
    }
    if let Some(secret) = &pass.target {
        apiserver::delete(&pass.secrets(secret.metadata.namespace()), secret).await?;
    }
    target::remove_abandoned(pass).await?;
    record::Stored::load(pass).await?.delete(pass).await?;
    let finalizers: Vec<&String> =
        pass.request.metadata.finalizers.iter().flatten().filter(|name| *name != claim::FINALIZER).collect();
    let patch = json!({"metadata": {"finalizers": finalizers, "resourceVersion": pass.request.metadata.resource_version}});
    pass.requests()
        .patch(pass.request.metadata.name(), &apiserver::patch_params(), &Patch::Merge(patch))
        .await?;
    tracing::info!("deprovisioned");
    Ok(Outcome::Untouched)
}

/// The Secret went with its namespace, so nobody holds the key that is still alive.
pub(super) async fn after_namespace(pass: &mut Pass<'_>, cloud: &Cloud, root: &Standing) -> Result<()> {
    pass.findings.spoiled = true;
    // After a mistyped edit of secretRef, the old Secret is still in use.
    if root.is_err() || pass.setup.is_manual() || !pass.abandoned().is_empty() {
        return Ok(());
    }
    // Once the missing namespace has been reported, only a name in the status can mean an identity.
    let reported = pass.request.failures().any(|found| found.kind == condition::MISSING_NAMESPACE);
    let known = cloud.platform.minter().is_some_and(|minter| mint::known_name(pass, minter).is_some());
    if known || (!reported && pass.request.failures().next().is_some()) {
        pass.confirm_request().await?;
        remove_identity(pass, cloud, root, !reported).await?;
        record::Stored::load(pass).await?.delete(pass).await?;
        pass.findings.provider_status = known.then(|| json!({}));
    }
    Ok(())
}

/// With `search`, also looks for an identity that a crash may have left before anything was noted.
async fn remove_identity(pass: &mut Pass<'_>, cloud: &Cloud, root: &Standing, search: bool) -> Result<()> {
    let Some(minter) = cloud.platform.minter() else { return Ok(()) };
    let known = mint::known_name(pass, minter);
    let was_minting = match root {
        Ok(root) => root.verdict == Verdict::Mint,
        Err(failure) => failure.cause.is_passing(),
    };
    // Mode Mint also converts a Secret that exists, and that names the identity only once it holds its key.
    let was_due = pass.target.is_none() || pass.setup.settings.mode == Ok(Mode::Mint);
    let may_have_left_one = search && was_minting && was_due && !pass.setup.is_manual();
    let Some(name) =
        known.clone().or_else(|| minter.derive_name(&pass.request).ok().filter(|_| may_have_left_one))
    else {
        return Ok(());
    };
    if pass.setup.is_manual() && (!pass.setup.uses_tokens() || root.is_err()) {
        return Err(Cause::Invalid.because(format!(
            "cloud identity {name} is not removed in mode Manual; deletion finishes when the mode is Mint or Passthrough again"
        )));
    }
    let root =
        root.clone().map_err(|failure| failure.during(format!("cannot remove cloud identity {name}")))?;
    let removed = minter.remove(&root.data, mint::identity(pass, &name)).await;
    let removed = if known.is_some() { removed } else { removed.unless(Cause::Denied).map(drop) };
    if removed.unless(Cause::Taken)?.is_none() {
        pass.warn("IdentityKept", format!("left cloud identity {name} alone: it has another owner"));
    }
    Ok(())
}
