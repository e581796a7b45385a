//! The issuer's two documents.

use std::collections::BTreeSet;

use keyturn_rules::issuer::Jwk;
use serde_json::{Value, json};

pub const DISCOVERY: &str = ".well-known/openid-configuration";
/// The name that ccoctl gives it.
pub const KEYS: &str = "keys.json";

pub fn below(issuer: &str, name: &str) -> String {
    format!("{}/{name}", issuer.trim_end_matches('/'))
}

pub fn discovery(issuer: &str, keys: &[Jwk]) -> Value {
    let algorithms: BTreeSet<_> =
        keys.iter().map(|key| key.member("alg")).filter(|it| !it.is_empty()).collect();
    json!({
        "issuer": issuer,
        "jwks_uri": below(issuer, KEYS),
        "response_types_supported": ["id_token"],
        "subject_types_supported": ["public"],
        "id_token_signing_alg_values_supported": algorithms,
        "claims_supported": ["aud", "exp", "iat", "iss", "sub"],
    })
}
