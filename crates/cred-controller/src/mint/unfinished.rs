//! An identity that a failed or killed mint may have left, with its name recorded nowhere.
//!
//! Another attempt finds it by its derived name. If the request stops minting, that name is looked up.

use keyturn_clouds::Minter;
use keyturn_clouds::failure::{Cause, Result};
use serde_json::json;

use super::identity;
use crate::reconcile::Pass;
use crate::root::Root;

/// A `providerStatus` with no name says that a mint was tried. A name would claim that the identity exists.
pub fn mark(pass: &mut Pass<'_>, minter: &dyn Minter) {
    if minter.recorded_name(&pass.request).is_none() {
        pass.findings.provider_status.get_or_insert(json!({}));
    }
}

/// Nobody was given a key of it, so there is nothing to wait for. A failure does not hold up the request.
pub async fn remove(pass: &mut Pass<'_>, minter: &dyn Minter, root: &Root) -> Result<()> {
    let request = &pass.request;
    let may_exist = match &request.status {
        None => pass.was_begun,
        Some(status) => status.provider_status.is_some() && request.failures().next().is_some(),
    };
    if !may_exist || !root.verify {
        return Ok(());
    }
    let Ok(name) = minter.derive_name(request) else { return Ok(()) };
    pass.confirm().await?;
    let Err(failure) = minter.remove(&root.data, identity(pass, &name)).await else { return Ok(()) };
    let failure = failure.during(format!("an unfinished mint may have left cloud identity {name}"));
    match failure.cause {
        // Most likely there is none: this root has no say over identities, or the name is someone else's.
        Cause::Denied | Cause::Taken => {}
        Cause::Outdated => return Err(failure),
        // The mark and the failure together bring the next pass here again.
        Cause::Passing | Cause::Throttled(_) => {
            mark(pass, minter);
            pass.findings.complain(failure);
        }
        // A cluster in passthrough may never reach the cloud, and must not be failing for good.
        _ => pass.warn("CloudResourceOrphaned", failure.message),
    }
    Ok(())
}
