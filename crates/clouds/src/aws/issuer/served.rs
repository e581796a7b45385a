//! Reads an issuer's documents from its URL, as STS does: with no credential, and following no redirect.

use keyturn_common::text;
use keyturn_rules::failure::{Cause, Result};
use keyturn_rules::issuer::Jwk;

use super::address;
use super::documents::{DISCOVERY, below};
use crate::calls::Calls;
use crate::http::{Answer, Request};

pub async fn confirm(calls: &Calls, issuer: &str, keys: &[Jwk]) -> Result<()> {
    let discovery = fetch(calls, &below(issuer, DISCOVERY)).await?.value();
    let [named, keys_url] = ["issuer", "jwks_uri"].map(|name| discovery[name].as_str().unwrap_or_default());
    if named != issuer {
        return Err(Cause::Blocked.because(format!("its discovery document is for {}", text::quoted(named))));
    }
    if let Err(flaw) = address::public(keys_url) {
        return Err(Cause::Blocked.because(format!(
            "its jwks_uri {} {flaw}; set --service-account-jwks-uri on the API servers to a public URL",
            text::quoted(keys_url)
        )));
    }
    let served = Jwk::all_in(&fetch(calls, keys_url).await?.body);
    match keys.iter().find(|key| !served.iter().any(|it| it.is_same_as(key))) {
        Some(key) => Err(Cause::Blocked.because(format!("{keys_url} lacks the signing key {}", key.id()))),
        None => Ok(()),
    }
}

async fn fetch(calls: &Calls, url: &str) -> Result<Answer> {
    Request::get(url).send(calls, "oidc:GetDocument", Answer::failure).await.map_err(|it| it.during(url))
}
