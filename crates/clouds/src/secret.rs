//! Secrets, with values that cannot be printed by accident.

use std::collections::BTreeMap;
use std::fmt;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use keyturn_common::api::Meta;
use keyturn_common::api::request::OWNER_LABEL;
use keyturn_common::{Key, digest};
use serde::{Deserialize, Deserializer};
use serde_json::{Map, Value};

use crate::failure::{Cause, Result};

#[derive(Clone, Debug, Default, PartialEq, Deserialize, kube::Resource)]
#[resource(inherit = k8s_openapi::api::core::v1::Secret)]
#[serde(default)]
pub struct Secret {
    pub metadata: Meta,
    pub data: Data,
}

impl Secret {
    pub fn owner(&self) -> Option<Key> {
        Key::parse(self.metadata.annotation(OWNER_LABEL)?)
    }
}

/// The keys and values of a Secret. `Debug` shows the keys alone.
#[derive(Clone, Default, PartialEq)]
pub struct Data(BTreeMap<String, Vec<u8>>);

impl Data {
    pub fn get(&self, key: &str) -> Option<&[u8]> {
        self.0.get(key).map(Vec::as_slice)
    }

    /// The value without a BOM or surrounding white space, if that is text and not empty.
    pub fn text(&self, key: &str) -> Option<&str> {
        let text = std::str::from_utf8(self.get(key)?).ok()?;
        Some(text.trim_start_matches('\u{feff}').trim()).filter(|text| !text.is_empty())
    }

    /// Like [`Self::text`], for a key that a root must have.
    pub fn required(&self, key: &str) -> Result<&str> {
        self.text(key).ok_or_else(|| match self.get(key).map(std::str::from_utf8) {
            Some(Err(_)) => Cause::RootMalformed.because(format!("key {key} is not UTF-8 text")),
            _ => Cause::RootIncomplete.because(format!("key {key} is missing or empty")),
        })
    }

    pub fn iter(&self) -> impl Iterator<Item = (&str, &[u8])> {
        self.0.iter().map(|(key, value)| (key.as_str(), value.as_slice()))
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// Only the keys that pass the test.
    pub fn only(&self, wanted: impl Fn(&str) -> bool) -> Self {
        self.iter().filter(|(key, _)| wanted(key)).collect()
    }

    pub fn digest(&self) -> String {
        digest::of(self.iter().flat_map(|(key, value)| [key.as_bytes(), value]))
    }

    /// The `data` of a merge patch that turns `old` into this.
    pub fn patch_from(&self, old: &Self) -> Map<String, Value> {
        let removed =
            old.iter().filter(|(key, _)| self.get(key).is_none()).map(|(key, _)| (key.into(), Value::Null));
        let changed = self.iter().filter(|(key, value)| old.get(key) != Some(value));
        removed
            .chain(changed.map(|(key, value)| (key.into(), BASE64_STANDARD.encode(value).into())))
            .collect()
    }
}

impl<K: Into<String>, V: Into<Vec<u8>>> FromIterator<(K, V)> for Data {
    fn from_iter<I: IntoIterator<Item = (K, V)>>(pairs: I) -> Self {
        Self(pairs.into_iter().map(|(key, value)| (key.into(), value.into())).collect())
    }
}

impl fmt::Debug for Data {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_set().entries(self.0.keys()).finish()
    }
}

impl<'de> Deserialize<'de> for Data {
    fn deserialize<D: Deserializer<'de>>(from: D) -> Result<Self, D::Error> {
        let encoded = BTreeMap::<String, Option<String>>::deserialize(from)?;
        let decode = |(key, value): (String, Option<String>)| match BASE64_STANDARD
            .decode(value.unwrap_or_default())
        {
            Ok(value) => Ok((key, value)),
            Err(_) => Err(serde::de::Error::custom(format!("key {key} is not base64"))),
        };
        encoded.into_iter().map(decode).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn values_read_without_their_padding_and_never_print() {
        let data = Data::from_iter([("id", "\u{feff} hush\r\n"), ("blank", "\n")]);
        assert_eq!(data.required("id"), Ok("hush"));
        assert_eq!(data.required("blank").unwrap_err().cause, Cause::RootIncomplete);
        assert_eq!(format!("{data:?}"), r#"{"blank", "id"}"#);
    }

    #[test]
    fn a_patch_holds_only_what_differs() {
        let old = Data::from_iter([("same", "1"), ("gone", "1"), ("new", "1")]);
        let patch = Data::from_iter([("same", "1"), ("new", "2")]).patch_from(&old);
        assert_eq!(Value::from(patch), serde_json::json!({"gone": null, "new": "Mg=="}));
    }
}
