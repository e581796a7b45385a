//! Which shard may write for a request.
//!
//! The label says who should; the claim says who does. The claimant hands the claim on between two
//! passes, so the request never has two writers. The finalizer with no annotation is the unsharded
//! controller's claim, which keeps a cluster without shards free of the annotation.

use keyturn_clouds::failure::{Cause, Result};
use keyturn_common::Key;
use keyturn_common::api::request::CredentialsRequest;
use keyturn_common::lease::{self, Lease};
use kube::{Api, ResourceExt};
use serde_json::json;
use tokio::time::Instant;

use super::Pass;

pub(super) const FINALIZER: &str = "cloudcredential.openshift.io/deprovision";
const CLAIM: &str = "keyturn.dev/claimed-by";

/// A shard's name, or `None` for the unsharded controller.
type Shard<'a> = Option<&'a str>;

#[derive(Debug, PartialEq)]
enum Standing<'a> {
    Ours,
    NotOurs,
    HandOver(Shard<'a>),
    HeldBy(Shard<'a>),
}

pub fn has_finalizer(request: &CredentialsRequest) -> bool {
    request.finalizers().iter().any(|name| name == FINALIZER)
}

fn standing<'a>(request: &'a CredentialsRequest, me: Shard<'_>) -> Standing<'a> {
    let claimant = has_finalizer(request)
        .then(|| request.metadata.annotation(CLAIM).filter(|name| keyturn_common::key::is_label(name)));
    match (request.shard() == me, claimant) {
        (true, Some(other)) if other != me => Standing::HeldBy(other),
        (true, _) => Standing::Ours,
        (false, Some(claimant)) if claimant == me => Standing::HandOver(request.shard()),
        (false, _) => Standing::NotOurs,
    }
}

pub(super) async fn is_ours(pass: &mut Pass<'_>) -> Result<bool> {
    let (request, me) = (pass.request.clone(), pass.controller.options.shard.as_deref());
    pass.memo.awaits_claim = false;
    match standing(&request, me) {
        Standing::Ours => Ok(true),
        Standing::NotOurs => Ok(false),
        // A label that no shard can have leaves the claim where it is.
        Standing::HandOver(Some(name)) if !keyturn_common::key::is_label(name) => Ok(false),
        Standing::HandOver(next) => {
            pass.memo = Default::default();
            pass.patch_metadata(json!({"annotations": {CLAIM: next}})).await.map(|()| false)
        }
        Standing::HeldBy(other) => {
            let free = has_no_leader(pass, other).await?;
            pass.memo.awaits_claim = !free;
            if free {
                pass.patch_metadata(json!({"annotations": {CLAIM: me}})).await?;
            }
            Ok(free)
        }
    }
}

async fn has_no_leader(pass: &mut Pass<'_>, shard: Shard<'_>) -> Result<bool> {
    let (shell, name) = (&pass.controller.shell, lease::of_shard(shard));
    let seen = pass.controller.leases.get(&Key::new(&shell.namespace, &name));
    if let Some(expires) =
        seen.as_ref().and_then(|seen| seen.expires()).filter(|expires| Instant::now() < *expires)
    {
        pass.wake_within(expires - Instant::now());
        return Ok(false);
    }
    let live: Option<Lease> = Api::namespaced(shell.client.clone(), &shell.namespace).get_opt(&name).await?;
    match live.as_ref() == seen.as_ref().map(|seen| &seen.lease) {
        true => Ok(true),
        false => Err(Cause::Outdated.because("the claimant's Lease has changed")),
    }
}

/// Adds the finalizer, and with it the claim. It goes before anything is made for the request.
pub(super) async fn secure(pass: &mut Pass<'_>) -> Result<()> {
    if has_finalizer(&pass.request) {
        return Ok(());
    }
    let finalizers = [pass.request.finalizers(), &[FINALIZER.to_owned()]].concat();
    pass.patch_metadata(
        json!({"finalizers": finalizers, "annotations": {CLAIM: pass.controller.options.shard}}),
    )
    .await
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_state_of_label_and_claim_gives_two_shards_the_right_to_write() {
        let shards = [None, Some("a"), Some("b")];
        for label in shards {
            for claim in shards.map(Some).into_iter().chain([None]) {
                let mut request = CredentialsRequest::default();
                request.labels_mut().extend(label.map(|name| ("keyturn.dev/shard".into(), name.into())));
                request.finalizers_mut().extend(claim.map(|_| FINALIZER.into()));
                request.annotations_mut().extend(claim.flatten().map(|name| (CLAIM.into(), name.into())));
                let writes =
                    |me: &Shard| matches!(standing(&request, *me), Standing::Ours | Standing::HandOver(_));
                assert_eq!(shards.into_iter().filter(writes).collect::<Vec<_>>(), [claim.unwrap_or(label)]);
            }
        }
    }
}
