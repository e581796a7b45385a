//! What Keyturn knows of the cluster's token issuer. None of it is secret.

use std::collections::BTreeMap;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use serde_json::Value;

/// The members of a public RSA or elliptic key. No other is ever kept, so no private part can be published.
const PUBLIC_MEMBERS: [&str; 9] = ["kty", "kid", "use", "alg", "n", "e", "crv", "x", "y"];

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Record {
    /// The UID of `kube-system`. A record that was restored from another cluster says nothing about this one.
    pub cluster: String,
    pub bucket: Option<String>,
    /// The current one is first.
    pub providers: Vec<Provider>,
    pub keys: Vec<SigningKey>,
    /// Where Keyturn keeps the key set. A key there that is not among `keys` is a stranger's.
    pub published: Option<Publication>,
    /// The API servers that name no key, each with the cause. Nothing is withdrawn while there is one.
    pub silent: Vec<String>,
    pub fault: Option<Fault>,
    /// Nothing asks for the issuer any more, so it is not looked at.
    pub idle: bool,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Publication {
    pub bucket: String,
    pub url: String,
}

/// An issuer's URL, and what stands for it in the cloud. It is written down before the provider is made.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Provider {
    pub url: String,
    /// Set while roles are to trust it.
    pub arn: Option<String>,
    /// Since when every API server has answered, and none with this URL.
    pub unserved_since: Option<Timestamp>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct SigningKey {
    pub jwk: Jwk,
    /// Since when every API server has answered, and none with this key.
    pub unserved_since: Option<Timestamp>,
}

/// Why the cloud may refuse the cluster's tokens, now or after the next change of a key.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Fault {
    pub message: String,
    pub since: Timestamp,
}

impl Record {
    pub fn url(&self) -> Option<&str> {
        self.providers.first().map(|provider| provider.url.as_str())
    }

    /// What is wrong now, if anything.
    pub fn problem(&self) -> Option<&str> {
        self.fault.as_ref().filter(|_| !self.idle).map(|fault| fault.message.as_str())
    }

    pub fn jwks(&self) -> Vec<Jwk> {
        self.keys.iter().map(|key| key.jwk.clone()).collect()
    }
}

/// A public key, as in RFC 7517.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(transparent)]
pub struct Jwk(BTreeMap<String, String>);

impl Jwk {
    /// The public keys of a key set. Whatever else the text holds is passed over.
    pub fn all_in(set: &[u8]) -> Vec<Self> {
        let set: Value = serde_json::from_slice(set).unwrap_or_default();
        set["keys"].as_array().into_iter().flatten().filter_map(Self::of).collect()
    }

    fn of(key: &Value) -> Option<Self> {
        let member = |name: &str| Some((name.to_owned(), key[name].as_str()?.to_owned()));
        let key = Self(PUBLIC_MEMBERS.into_iter().filter_map(member).collect());
        let needed: &[&str] = match key.member("kty") {
            "RSA" => &["n", "e"],
            "EC" => &["crv", "x", "y"],
            _ => return None,
        };
        // The modulus of a key of 16384 bits has 2731 characters.
        let is_sane = key.0.values().all(|value| value.len() <= 3000);
        (is_sane && needed.iter().all(|name| !key.member(name).is_empty())).then_some(key)
    }

    /// Empty if the key lacks it.
    pub fn member(&self, name: &str) -> &str {
        self.0.get(name).map_or("", String::as_str)
    }

    pub fn id(&self) -> &str {
        self.member("kid")
    }

    /// Whether a token that one of them verifies is verified by the other.
    pub fn is_same_as(&self, other: &Self) -> bool {
        ["kid", "n", "e", "x", "y"].iter().all(|name| self.member(name) == other.member(name))
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn only_the_public_part_of_a_whole_key_is_kept() {
        let set = json!({"keys": [
            {"kty": "RSA", "kid": "a", "n": "AQ", "e": "AQAB", "d": "private"},
            {"kty": "oct", "kid": "b", "k": "private"},
            {"kty": "EC", "kid": "c", "crv": "P-256", "x": "AQ"},
            7,
        ]});
        let keys = Jwk::all_in(set.to_string().as_bytes());
        assert_eq!(json!(keys), json!([{"kty": "RSA", "kid": "a", "n": "AQ", "e": "AQAB"}]));
        for text in ["", "[]", "<html>", r#"{"keys": null}"#] {
            assert!(Jwk::all_in(text.as_bytes()).is_empty(), "{text}");
        }
    }
}
