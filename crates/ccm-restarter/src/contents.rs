//! What is kept of a Secret or ConfigMap: a keyed digest and a date for each key, and never a value.

use std::collections::BTreeMap;
use std::fmt;

use aws_lc_rs::hmac;
use jiff::Timestamp;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::{ManagedFieldsEntry, ObjectMeta};
use keyturn_common::api::request::OWNER_LABEL;
use keyturn_common::followed::{MAX_RESTART_ON, secrets_in_vsphere_config};
use keyturn_common::references::{Source, SourceKind};
use kube::ResourceExt;
use serde::{Deserialize, Serialize};

use crate::key_state::KeyState;
use crate::reloader;

/// A Secret or a ConfigMap as the API server sends it. `Debug` shows its name alone.
#[derive(Clone, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Object {
    pub metadata: ObjectMeta,
    /// A Secret's values stay in base64.
    pub data: BTreeMap<String, String>,
    pub binary_data: BTreeMap<String, String>,
}

keyturn_common::resource!(Object, DynamicResourceScope, |kind: SourceKind| match kind {
    SourceKind::Secret => ["", "v1", "Secret", "secrets"],
    SourceKind::ConfigMap => ["", "v1", "ConfigMap", "configmaps"],
});

impl fmt::Debug for Object {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.metadata.name.fmt(f)
    }
}

/// 63 bits of an HMAC. The lowest bit tells whether the value is in `binaryData`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Digest(u64);

impl Digest {
    pub fn is_binary(self) -> bool {
        self.0 & 1 == 1
    }
}

/// The key of all digests. Without it, a guess at a value cannot be tested against the state.
#[derive(Clone)]
pub struct DigestKey(hmac::Key);

impl DigestKey {
    pub fn new(secret: &[u8]) -> Self {
        Self(hmac::Key::new(hmac::HMAC_SHA256, secret))
    }

    /// Tells this key from another.
    pub fn id(&self) -> Digest {
        self.digest(["key id"], false)
    }

    fn digest<'a>(&self, parts: impl IntoIterator<Item = &'a str>, binary: bool) -> Digest {
        let mut context = hmac::Context::with_key(&self.0);
        for part in parts {
            context.update(&(part.len() as u64).to_be_bytes());
            context.update(part.as_bytes());
        }
        let bits = context.sign().as_ref().iter().take(8).fold(0, |bits, byte| bits << 8 | u64::from(*byte));
        Digest(bits & !1 | u64::from(binary))
    }
}

/// One key of a source.
#[derive(Clone, Copy, Debug)]
pub struct Value {
    pub digest: Digest,
    /// No earlier than the value's last change, by the API server's clock.
    pub written: Option<Timestamp>,
}

/// One reading of a source that exists.
#[derive(Clone, Debug)]
pub struct Contents {
    pub values: BTreeMap<String, Value>,
    /// One digest of `data`, and one of `data` and `binaryData` together.
    pub text_digest: Digest,
    pub whole_digest: Digest,
    /// A CredentialsRequest owns it.
    pub requested: bool,
    pub created: Option<Timestamp>,
    pub state: KeyState,
    pub reloader: reloader::Marks,
    /// The Secrets that it would name as a vSphere configuration.
    pub vsphere_secrets: Vec<Source>,
    pub is_broken_vsphere_config: bool,
}

impl Contents {
    pub fn new(key: &DigestKey, source: &Source, object: &Object) -> Self {
        let (meta, id) = (&object.metadata, source.to_string());
        let text = object.data.iter().map(|entry| (entry, false));
        let all = text.clone().chain(object.binary_data.iter().map(|entry| (entry, true)));
        let value = |((name, value), binary): ((&String, &String), bool)| {
            let digest = key.digest([id.as_str(), name, value], binary);
            (name.clone(), Value { digest, written: written(meta, name) })
        };
        let together = |entries: &mut dyn Iterator<Item = ((&String, &String), bool)>, binary| {
            let parts = entries.flat_map(|((name, value), _)| [name.as_str(), value.as_str()]);
            key.digest([id.as_str(), "*"].into_iter().chain(parts), binary)
        };
        let configs = object.data.values().filter(|_| source.kind == SourceKind::ConfigMap);
        let configs = Vec::from_iter(configs.map(|text| secrets_in_vsphere_config(text, &source.namespace)));
        Self {
            values: all.clone().map(value).collect(),
            text_digest: together(&mut text.clone(), false),
            whole_digest: together(&mut all.clone(), !object.binary_data.is_empty()),
            requested: source.kind == SourceKind::Secret
                && (object.annotations().contains_key(OWNER_LABEL)
                    || object.labels().contains_key(OWNER_LABEL)),
            created: meta.creation_timestamp.as_ref().map(|time| time.0),
            state: KeyState::of(object.annotations()),
            reloader: reloader::Marks::of(object.annotations()),
            is_broken_vsphere_config: configs.contains(&None),
            vsphere_secrets: configs.into_iter().flatten().flatten().take(MAX_RESTART_ON).collect(),
        }
    }
}

/// Whoever changes a key becomes one of its managers, and the API server dates each manager's last write.
fn written(meta: &ObjectMeta, key: &str) -> Option<Timestamp> {
    let field = format!("f:{key}");
    let manages = |entry: &&ManagedFieldsEntry| {
        let has = |map: &&str| entry.fields_v1.as_ref().is_some_and(|set| set.0[*map].get(&field).is_some());
        ["f:data", "f:binaryData", "f:stringData"].iter().any(has)
    };
    let times =
        meta.managed_fields.iter().flatten().filter(manages).map(|entry| Some(entry.time.as_ref()?.0));
    let latest = times.collect::<Option<Vec<_>>>()?.into_iter().max()?;
    // A restored object can bring the dates of its managers along.
    Some(meta.creation_timestamp.as_ref().map_or(latest, |created| latest.max(created.0)))
}

#[cfg(test)]
mod tests {
    use keyturn_common::api::request::STATE;
    use proptest::prelude::*;
    use serde_json::json;

    use super::*;
    use crate::fixtures::{at, contents, secret, seeded};

    #[test]
    fn a_digest_depends_on_the_key_the_source_and_the_name() {
        let object: Object = serde_json::from_value(json!({"data": {"a": "x", "b": "x"}})).unwrap();
        let digest = |key: &[u8], source: &str, name: &str| {
            Contents::new(&DigestKey::new(key), &secret(source), &object).values[name].digest
        };
        assert_eq!(digest(b"1", "s", "a"), digest(b"1", "s", "a"));
        for other in [digest(b"2", "s", "a"), digest(b"1", "t", "a"), digest(b"1", "s", "b")] {
            assert_ne!(digest(b"1", "s", "a"), other);
        }
    }

    #[test]
    fn a_key_is_dated_by_its_own_managers() {
        let entry = |second, fields| json!({"time": at(second), "fieldsV1": fields});
        let found = contents(json!({"data": {"a": "", "b": "", "c": "", "d": ""}, "metadata": {
            "creationTimestamp": at(5),
            "managedFields": [
                entry(1, json!({"f:data": {"f:a": {}, "f:b": {}}})),
                entry(20, json!({"f:stringData": {"f:b": {}}})),
                entry(30, json!({"f:data": {"f:c": {}}})),
                entry(40, json!({"f:metadata": {"f:labels": {"f:a": {}}}})),
            ],
        }}));
        let dates: Vec<_> = found.values.values().map(|value| value.written).collect();
        assert_eq!(dates, [Some(at(5)), Some(at(20)), Some(at(30)), None]);
    }

    #[test]
    fn a_configuration_names_no_more_secrets_than_the_limit_however_many_keys_it_has() {
        let data = (0..2 * MAX_RESTART_ON).map(|n| (n.to_string(), format!("secret-name = s{n}"))).collect();
        let source = Source::new(SourceKind::ConfigMap, "n", "c");
        let found = Contents::new(&DigestKey::new(b"key"), &source, &Object { data, ..Object::default() });
        assert_eq!(found.vsphere_secrets.len(), MAX_RESTART_ON);
    }

    proptest! {
        #![proptest_config(seeded())]

        #[test]
        fn only_a_state_that_names_a_rotation_is_one(text in r#"(\{"rotation":|[\[\]{}",1]|null|\PC){0,5}"#) {
            let fields = serde_json::from_str(&text).unwrap_or(json!(text));
            let metadata = json!({"annotations": {STATE: text}, "managedFields": [{"fieldsV1": fields}]});
            let found = contents(json!({"metadata": metadata, "data": {"a": ""}}));
            prop_assert!(!found.state.rotating || text.contains("rotation"));
            prop_assert_eq!(found.values["a"].written, None);
        }
    }
}
