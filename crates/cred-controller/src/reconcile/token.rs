//! Token mode: the Secret names an identity that the workload assumes with its ServiceAccount token.

use base64::Engine;
use base64::prelude::BASE64_URL_SAFE_NO_PAD;
use k8s_openapi::api::core::v1::ServiceAccount;
use keyturn_clouds::Tokens;
use keyturn_clouds::failure::{Cause, Failure, Result};
use keyturn_common::{apiserver, key};
use kube::Api;
use serde_json::{Value, json};

use super::findings::Outcome;
use super::{Pass, ownership, target};
use crate::mint;
use crate::root::Standing;
use crate::setup::Cloud;

pub(super) async fn run(
    pass: &mut Pass<'_>,
    cloud: &Cloud,
    tokens: &dyn Tokens,
    root: &Standing,
) -> Result<Outcome> {
    // Without an identity to assume, the Secret is the admin's to make.
    let Some(data) = tokens.secret(&pass.request)? else { return Ok(Outcome::Served) };
    match ownership::load(pass, false).await {
        Ok(()) => {
            mint::publish_unminted(pass, cloud, &data, true, root).await?;
            target::remove_abandoned(pass).await?;
        }
        Err(_) if pass.findings.hand_made => pass.wake_within(pass.controller.options.resync_every),
        Err(failure) => return Err(failure),
    }
    if pass.controller.options.check_tokens {
        let checked = if pass.is_checked("") { Ok(()) } else { check(pass, tokens).await };
        match checked {
            Ok(()) => pass.note_checked(""),
            Err(failure) => pass.findings.complain(failure),
        }
    }
    Ok(Outcome::Served)
}

async fn check(pass: &Pass<'_>, tokens: &dyn Tokens) -> Result<()> {
    let (namespace, names) =
        (&pass.request.spec.secret_ref.namespace, &pass.request.spec.service_account_names);
    let accounts = Api::<ServiceAccount>::namespaced(pass.controller.shell.client.clone(), namespace);
    let mut checked = names.is_empty();
    for name in names {
        if !key::is_subdomain(name) {
            return Err(
                Cause::Invalid.because(format!("spec.serviceAccountNames has the invalid name {name:?}"))
            );
        }
        let ask = json!({"spec": {"audiences": [pass.controller.options.token_audience], "expirationSeconds": 600}});
        let answer: Value =
            match accounts.create_subresource("token", name, &apiserver::post_params(), &ask).await {
                // Real requests list accounts that exist on some clusters only.
                Err(error) if apiserver::code(&error) == Some(404) => continue,
                answer => answer.map_err(|error| {
                    Failure::from(error).during(format!("token check for ServiceAccount {namespace}/{name}"))
                })?,
            };
        let token = answer["status"]["token"].as_str().unwrap_or_default();
        tokens.exchange(&pass.request, token).await.map_err(|failure| {
            let what = if failure.cause.is_passing() { "cannot try" } else { "the cloud does not trust" };
            // The remedy lies in the cloud, so this is retried whatever the cause.
            Cause::Other.because(format!(
                "token check: {what} a token with {}: {}",
                claims(token),
                failure.message.replace(token, "...")
            ))
        })?;
        checked = true;
    }
    match checked {
        true => Ok(()),
        false => Err(Cause::Other.because(format!(
            "token check: none of spec.serviceAccountNames exists in namespace {namespace}"
        ))),
    }
}

/// The claims that a cloud's trust settings must match.
fn claims(token: &str) -> String {
    let payload = token.split('.').nth(1).and_then(|part| BASE64_URL_SAFE_NO_PAD.decode(part).ok());
    let claims: Value = payload.and_then(|json| serde_json::from_slice(&json).ok()).unwrap_or_default();
    let [issuer, subject, audience] =
        [&claims["iss"], &claims["sub"], &claims["aud"][0]].map(|claim| claim.as_str().unwrap_or("?"));
    format!("issuer {issuer}, subject {subject} and audience {audience}")
}
