//! The cluster's ServiceAccount token issuer, as a cloud that federates with it sees it.

use std::fmt;
use std::sync::OnceLock;

use aws_lc_rs::digest::{SHA256, digest};
use aws_lc_rs::signature::{RSA_PKCS1_2048_8192_SHA256, UnparsedPublicKey};
use base64::Engine;
use base64::prelude::BASE64_URL_SAFE_NO_PAD;
use rcgen::{KeyPair, PublicKeyData, SigningKey};
use serde_json::{Value, json};

use crate::{Ca, PATIENCE, eventually, object};

/// The same keys for all the clusters of a process, since making one is slow. Their URLs tell them apart.
static KEYS: [OnceLock<KeyPair>; 5] = [const { OnceLock::new() }; 5];

fn key(number: usize) -> &'static KeyPair {
    KEYS[number].get_or_init(|| KeyPair::generate_for(&rcgen::PKCS_RSA_SHA256).expect("generate an RSA key"))
}

pub(crate) fn key_pem(number: usize) -> String {
    key(number).serialize_pem()
}

/// The `kid` that an API server gives to a key of [`crate::Cluster::set_signing_keys`].
pub fn key_id(number: usize) -> String {
    BASE64_URL_SAFE_NO_PAD.encode(digest(&SHA256, &key(number).subject_public_key_info()))
}

/// A token that no API server would issue, such as one that has expired.
pub fn sign(number: usize, claims: &Value) -> String {
    let header = json!({"alg": "RS256", "kid": key_id(number)});
    let signed = [&header, claims].map(|part| BASE64_URL_SAFE_NO_PAD.encode(part.to_string())).join(".");
    let signature = key(number).sign(signed.as_bytes()).expect("sign a token");
    format!("{signed}.{}", BASE64_URL_SAFE_NO_PAD.encode(signature))
}

#[derive(Clone)]
pub struct Issuer {
    /// The `iss` of its tokens. Nothing answers there.
    pub url: String,
    /// `HOST:PORT` of the API server, which serves its documents.
    pub(crate) address: String,
    pub(crate) ca: Ca,
    pub(crate) admin_token: String,
}

impl fmt::Debug for Issuer {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(&self.url)
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum TokenFault {
    Malformed,
    BadSignature,
    WrongIssuer,
    Expired,
}

impl Issuer {
    /// Lets anyone read the discovery document and the keys.
    pub(crate) async fn open_to_strangers(&self) {
        let (http, server, group) =
            (self.ca.client(), format!("https://{}", self.address), "rbac.authorization.k8s.io");
        let binding = object(
            "ClusterRoleBinding",
            "public-issuer",
            json!({
                "roleRef": {"apiGroup": group, "kind": "ClusterRole", "name": "system:service-account-issuer-discovery"},
                "subjects": [{"apiGroup": group, "kind": "Group", "name": "system:unauthenticated"}],
            }),
        );
        eventually("a stranger can read the issuer's keys", || async {
            // Its answer does not matter, since the binding may be there already.
            let bind = http.post(format!("{server}/apis/{group}/v1/clusterrolebindings")).json(&binding);
            bind.bearer_auth(&self.admin_token).timeout(PATIENCE).send().await?;
            http.get(format!("{server}/openid/v1/jwks"))
                .timeout(PATIENCE)
                .send()
                .await?
                .error_for_status()?;
            Ok(())
        })
        .await;
    }

    /// The claims of a token with a good issuer and expiry, and the first key's signature. Audience and
    /// subject are the caller's to check. The AWS stand-in has a check of its own, from the published keys.
    pub fn verify(&self, token: &str) -> Result<Value, TokenFault> {
        let claims = unverified_claims(token).ok_or(TokenFault::Malformed)?;
        let (signed, signature) = token.rsplit_once('.').ok_or(TokenFault::Malformed)?;
        let signature = BASE64_URL_SAFE_NO_PAD.decode(signature).map_err(|_| TokenFault::Malformed)?;
        if claims["iss"] != self.url {
            return Err(TokenFault::WrongIssuer);
        }
        let key = UnparsedPublicKey::new(&RSA_PKCS1_2048_8192_SHA256, key(0).public_key_raw());
        key.verify(signed.as_bytes(), &signature).map_err(|_| TokenFault::BadSignature)?;
        if claims["exp"].as_i64().is_none_or(|end| end <= jiff::Timestamp::now().as_second()) {
            return Err(TokenFault::Expired);
        }
        Ok(claims)
    }
}

pub fn unverified_claims(token: &str) -> Option<Value> {
    serde_json::from_slice(&BASE64_URL_SAFE_NO_PAD.decode(token.split('.').nth(1)?).ok()?).ok()
}
