//! Copies the root into a request's Secret.

use keyturn_clouds::Verdict;
use keyturn_clouds::failure::{Cause, Failure, Result};
use keyturn_common::mode::Mode;

use super::Pass;
use crate::mint;
use crate::root::{Root, Standing};
use crate::setup::Cloud;

pub(super) async fn run(pass: &mut Pass<'_>, cloud: &Cloud, standing: &Standing) -> Result<()> {
    let root = match standing {
        Ok(root) => root,
        Err(failure) => return without_root(pass, cloud, failure).await,
    };
    let (platform, probed) = (&*cloud.platform, pass.setup.settings.mode == Ok(Mode::Probe));
    let is_current = pass.was_served() && pass.held(platform) == root.passthrough;
    if !is_current {
        if let Verdict::Insufficient(lack) = &root.verdict {
            return Err(insufficient(cloud, lack));
        }
        if root.verify {
            platform.check_passthrough(&root.data, &pass.request, probed).await?;
        }
    }
    if platform.has_leftovers(&pass.request) {
        return Box::pin(remove_leftovers(pass, cloud, root)).await;
    }
    mint::publish_unminted(pass, cloud, &root.passthrough, false, standing).await
}

pub fn insufficient(cloud: &Cloud, lack: &str) -> Failure {
    Cause::Insufficient.because(format!("root Secret {}: {lack}", cloud.provider.root()))
}

/// A bad root changes no Secret. One that is missing meanwhile gets the last good value, if that is known.
async fn without_root(pass: &mut Pass<'_>, cloud: &Cloud, failure: &Failure) -> Result<()> {
    let platform = &*cloud.platform;
    let held = pass.held(platform);
    let stored = cloud.root.values().pop().and_then(|root| platform.passthrough(&root.data).ok());
    // The cloud is having trouble, and there is nothing to change in any case.
    if failure.cause.is_passing() && pass.was_served() && stored.as_ref() == Some(&held) {
        return Ok(());
    }
    let last_good = pass.controller.roots.last_good().filter(|root| root.verdict == Verdict::Passthrough);
    if let Some(root) = last_good.filter(|_| held.is_empty() && pass.was_served()) {
        pass.write_target(platform, &root.passthrough, &platform.unminted_annotations(false), None).await?;
        pass.findings.spoiled = false;
    }
    Err(failure.clone())
}

async fn remove_leftovers(pass: &mut Pass<'_>, cloud: &Cloud, root: &Root) -> Result<()> {
    if mint::replace_leftover(pass, &*cloud.platform, &root.passthrough).await? {
        pass.confirm().await?;
        let removed = cloud.platform.remove_leftovers(&root.data, &pass.request).await;
        if removed.is_ok() {
            pass.findings.provider_status = Some(serde_json::json!({}));
            // The next pass deletes the record of the wait.
            pass.wake_within(std::time::Duration::ZERO);
        }
        pass.findings.leftovers = Some(removed);
    }
    Ok(())
}
