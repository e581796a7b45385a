//! One pass over one request: observe, decide, act, and report once.

mod claim;
mod deletion;
mod extras;
mod findings;
mod ownership;
mod pass;
mod passthrough;
mod report;
mod status;
mod target;
mod token;

use keyturn_clouds::Verdict;
use keyturn_clouds::failure::{Cause, Result};
use keyturn_common::api::request::CredentialsRequest;
use keyturn_common::mode::Mode;
use keyturn_common::platform::Provider;
use keyturn_common::queue::Next;
use keyturn_common::{Key, apiserver};

pub use self::claim::has_finalizer;
use self::findings::Outcome;
pub use self::findings::Phase;
pub use self::ownership::{ADOPT, TargetLocks};
pub use self::pass::{Memo, Pass};
pub use self::passthrough::insufficient;
use crate::controller::Controller;
use crate::mint;
use crate::root::Standing;
use crate::setup::Cloud;

/// A request of old OpenShift releases that nothing uses any more.
const STALE_REQUEST: &str = "cloud-credential-operator-s3";

pub async fn run(controller: &Controller, key: Key) -> Next {
    let memo = controller.memos.borrow_mut().remove(&key);
    let Some(request) = controller.objects.requests.get(&key) else { return Next::Done };
    let mut pass = Pass::begin(controller, request, memo.unwrap_or_default());
    let outcome = Box::pin(decide(&mut pass)).await.unwrap_or_else(Outcome::Failed);
    let next = pass.report(outcome).await;
    controller.memos.borrow_mut().insert(key, std::mem::take(&mut pass.memo));
    next
}

async fn decide(pass: &mut Pass<'_>) -> Result<Outcome> {
    let setup = pass.setup.clone();
    if setup.settings.mode.is_err() || !claim::is_ours(pass).await? {
        return Ok(Outcome::Untouched);
    }
    let request = pass.request.clone();
    if request.metadata.deletion_timestamp.is_some() {
        return Box::pin(deletion::run(pass)).await;
    }
    if request.metadata.key() == Key::new(&pass.controller.shell.namespace, STALE_REQUEST) {
        return remove_stale(pass).await;
    }
    if setup.is_manual() && !setup.uses_tokens() {
        return Ok(Outcome::Untouched);
    }
    let kind = provider_kind(&request)?;
    let Some(cloud) = setup.cloud.as_ref().filter(|cloud| cloud.provider.spec_kind() == kind) else {
        return Ok(Outcome::Ignored);
    };
    ownership::check_reach(&request, &pass.controller.shell.namespace)?;
    cloud.platform.check_spec(&request)?;
    let Some(root) = pass.controller.roots.standing(&setup) else { return Ok(Outcome::Untouched) };
    claim::secure(pass).await?;
    let _lock = pass.controller.target_locks.lock(request.target()).await;
    Box::pin(serve(pass, cloud, root)).await
}

fn provider_kind(request: &CredentialsRequest) -> Result<String> {
    request.provider_kind().ok_or_else(|| match request.spec.provider_spec {
        None => Cause::Invalid.because("spec.providerSpec is missing"),
        Some(_) => Cause::Invalid.because("spec.providerSpec.kind is missing or is not a string"),
    })
}

async fn remove_stale(pass: &Pass<'_>) -> Result<Outcome> {
    if pass.setup.is_manual() {
        return Ok(Outcome::Stale);
    }
    apiserver::delete(&pass.requests(), &pass.request).await?;
    Ok(Outcome::Untouched)
}

async fn serve(pass: &mut Pass<'_>, cloud: &Cloud, root: Standing) -> Result<Outcome> {
    if pass.lacks_namespace().await? {
        Box::pin(deletion::after_namespace(pass, cloud, &root)).await?;
        let namespace = &pass.request.spec.secret_ref.namespace;
        return Err(Cause::MissingNamespace.because(format!("target namespace {namespace} not found")));
    }
    if let Some(tokens) = cloud.platform.tokens().filter(|_| pass.setup.uses_tokens()) {
        return Box::pin(token::run(pass, cloud, tokens, &root)).await;
    }
    let mode = pass.setup.settings.mode.clone().unwrap_or(Mode::Manual);
    // A target that is simply absent is found out by creating it, which saves a read. Minting must know first,
    // and so must a request that an earlier pass may have minted for.
    let copies = root.is_ok() && mode == Mode::Passthrough;
    ownership::load(pass, copies && pass.request.status.is_none() && !pass.was_begun).await?;
    let held = pass.held(&*cloud.platform);
    let holds = match cloud.platform.minter() {
        _ if held.is_empty() || cloud.platform.tokens().is_some_and(|tokens| tokens.is_token_form(&held)) => {
            Holds::Nothing
        }
        _ if root.as_ref().is_ok_and(|root| root.passthrough == held) => Holds::Root,
        Some(minter) if mint::known_name(pass, minter).is_some() && !mint::is_retiring(pass) => {
            Holds::MintedKey
        }
        // What an adopted Secret holds is not an earlier root, whatever the status says.
        _ if pass.request.is_provisioned() && !pass.findings.hand_made => Holds::Root,
        _ => Holds::Nothing,
    };
    let verdict = root.as_ref().ok().map(|root| &root.verdict);
    match (mints(cloud.provider, mode, verdict, holds), cloud.platform.minter()) {
        (true, Some(minter)) => Box::pin(mint::run(pass, cloud, minter, &root)).await?,
        (true, None) => {
            let platform = cloud.provider.name();
            let remedy = "set credentialsMode on CloudCredential cluster to Passthrough or Manual";
            return Err(Cause::Invalid.because(format!("mode Mint is not supported on {platform}; {remedy}")));
        }
        (false, _) => Box::pin(passthrough::run(pass, cloud, &root)).await?,
    }
    target::remove_abandoned(pass).await?;
    Ok(Outcome::Served)
}

#[derive(Clone, Copy, PartialEq)]
enum Holds {
    Nothing,
    MintedKey,
    Root,
}

/// Only an explicit mode converts a Secret that works.
fn mints(provider: Provider, mode: Mode, verdict: Option<&Verdict>, holds: Holds) -> bool {
    match mode {
        // The Go operator copies the root there whatever the mode.
        Mode::Mint => !matches!(provider, Provider::Ovirt | Provider::KubeVirt),
        Mode::Probe if holds == Holds::Nothing => verdict == Some(&Verdict::Mint),
        Mode::Probe => holds == Holds::MintedKey,
        Mode::Passthrough | Mode::Manual => false,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_probes_verdict_decides_only_for_a_secret_that_holds_nothing() {
        for (mode, verdict, holds, expected) in [
            (Mode::Probe, Verdict::Mint, Holds::Nothing, true),
            (Mode::Probe, Verdict::Mint, Holds::Root, false),
            (Mode::Probe, Verdict::Passthrough, Holds::MintedKey, true),
            (Mode::Probe, Verdict::Passthrough, Holds::Nothing, false),
            (Mode::Mint, Verdict::Mint, Holds::Root, true),
            (Mode::Passthrough, Verdict::Passthrough, Holds::MintedKey, false),
        ] {
            assert_eq!(mints(Provider::Aws, mode, Some(&verdict), holds), expected);
        }
    }
}
