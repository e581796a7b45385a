//! Exchanges a token of each of a request's ServiceAccounts, as its workload would.

use base64::Engine;
use base64::prelude::BASE64_URL_SAFE_NO_PAD;
use k8s_openapi::api::core::v1::ServiceAccount;
use keyturn_clouds::Tokens;
use keyturn_common::api::request::CredentialsRequest;
use keyturn_common::{apiserver, key};
use keyturn_rules::failure::{Cause, Failure, Result};
use serde_json::{Value, json};

use super::context::Context;
use super::view::View;
use crate::lifecycle::desired::Desired;

/// The cloud to ask, if tokens are to be checked for this request.
pub fn due<'a>(cx: &Context, view: &'a View) -> Option<&'a dyn Tokens> {
    let has_tokens = view.setup.uses_tokens() || view.seen.desired == Desired::Token;
    let tokens = view.platform.tokens().filter(|_| cx.options.check_tokens && has_tokens)?;
    matches!(tokens.secret(&view.request), Ok(Some(_))).then_some(tokens)
}

pub async fn check(
    cx: &Context,
    request: &CredentialsRequest,
    exchange: impl AsyncFn(&str) -> Result<()>,
) -> Result<()> {
    let (namespace, names) = (&request.target().namespace, &request.spec.service_account_names);
    let accounts = cx.api::<ServiceAccount>(namespace);
    let mut checked = names.is_empty();
    for name in names {
        if !key::is_subdomain(name) {
            return Err(
                Cause::Invalid.because(format!("spec.serviceAccountNames has the invalid name {name:?}"))
            );
        }
        let ask = json!({"spec": {"audiences": [cx.options.token_audience], "expirationSeconds": 600}});
        let answer: Value =
            match accounts.create_subresource("token", name, &apiserver::post_params(), &ask).await {
                // Real requests list accounts that exist on some clusters only.
                Err(error) if apiserver::code(&error) == Some(404) => continue,
                answer => answer.map_err(|error| {
                    Failure::from(error).during(format!("token check for ServiceAccount {namespace}/{name}"))
                })?,
            };
        let token = answer["status"]["token"].as_str().unwrap_or_default();
        exchange(token).await.map_err(|failure| {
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

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default() })]

        #[test]
        fn any_token_is_described_by_three_claims_and_nothing_else(payload in r#"(\{"iss":|"a"|"aud":|[\[\]{},1]){0,6}"#) {
            let told = claims(&format!("hush.{}.hush", BASE64_URL_SAFE_NO_PAD.encode(payload)));
            prop_assert!(told.starts_with("issuer ") && told.contains(", subject ? and") && !told.contains("hush"));
        }
    }
}
