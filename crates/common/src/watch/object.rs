//! A watched object, kept as JSON until its user names a type.

use std::fmt;

use kube::Resource;
use kube::core::{ApiResource, DynamicResourceScope, ObjectMeta};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Deserializer};
use serde_json::value::RawValue;

use crate::Key;

/// An object that has not been parsed yet.
pub struct Object {
    pub key: Key,
    /// Its `resourceVersion`, or 0 if that is not a number.
    pub version: u64,
    json: Box<RawValue>,
}

impl Object {
    pub fn parse<T: DeserializeOwned>(&self) -> serde_json::Result<T> {
        serde_json::from_str(self.json.get())
    }
}

/// Just enough of an object for kube's watcher. `METADATA` picks the metadata-only API.
#[derive(Clone)]
pub(super) struct Raw<const METADATA: bool> {
    metadata: ObjectMeta,
    json: Box<RawValue>,
}

impl<const METADATA: bool> From<Raw<METADATA>> for Object {
    fn from(Raw { metadata: meta, json }: Raw<METADATA>) -> Self {
        Self {
            key: Key::new(meta.namespace.unwrap_or_default(), meta.name.unwrap_or_default()),
            version: meta.resource_version.and_then(|version| version.parse().ok()).unwrap_or(0),
            json,
        }
    }
}

impl<const METADATA: bool> fmt::Debug for Raw<METADATA> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.metadata.name.fmt(f)
    }
}

impl<'de, const METADATA: bool> Deserialize<'de> for Raw<METADATA> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        #[derive(Deserialize)]
        struct Head {
            metadata: Names,
        }
        #[derive(Deserialize)]
        #[serde(rename_all = "camelCase")]
        struct Names {
            name: Option<String>,
            namespace: Option<String>,
            resource_version: Option<String>,
        }
        let json = Box::<RawValue>::deserialize(deserializer)?;
        let Head { metadata: Names { name, namespace, resource_version } } =
            serde_json::from_str(json.get()).map_err(serde::de::Error::custom)?;
        Ok(Self { metadata: ObjectMeta { name, namespace, resource_version, ..Default::default() }, json })
    }
}

impl<const METADATA: bool> Resource for Raw<METADATA> {
    type DynamicType = ApiResource;
    type Scope = DynamicResourceScope;

    crate::resource!(@methods of, [&of.group, &of.version, &of.kind, &of.plural].map(String::as_str));

    fn metadata_api() -> bool {
        METADATA
    }
}
