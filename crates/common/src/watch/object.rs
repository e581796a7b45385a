//! A watched object, kept as JSON until its user names a type.

use std::borrow::Cow;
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
    meta: ObjectMeta,
    json: Box<RawValue>,
}

impl<const METADATA: bool> From<Raw<METADATA>> for Object {
    fn from(Raw { meta, json }: Raw<METADATA>) -> Self {
        Self {
            key: Key::new(meta.namespace.unwrap_or_default(), meta.name.unwrap_or_default()),
            version: meta.resource_version.and_then(|version| version.parse().ok()).unwrap_or(0),
            json,
        }
    }
}

impl<const METADATA: bool> fmt::Debug for Raw<METADATA> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.meta.name.fmt(f)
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
        Ok(Self { meta: ObjectMeta { name, namespace, resource_version, ..Default::default() }, json })
    }
}

impl<const METADATA: bool> Resource for Raw<METADATA> {
    type DynamicType = ApiResource;
    type Scope = DynamicResourceScope;

    fn kind(resource: &ApiResource) -> Cow<'_, str> {
        resource.kind.as_str().into()
    }

    fn group(resource: &ApiResource) -> Cow<'_, str> {
        resource.group.as_str().into()
    }

    fn version(resource: &ApiResource) -> Cow<'_, str> {
        resource.version.as_str().into()
    }

    fn plural(resource: &ApiResource) -> Cow<'_, str> {
        resource.plural.as_str().into()
    }

    fn metadata_api() -> bool {
        METADATA
    }

    fn meta(&self) -> &ObjectMeta {
        &self.meta
    }

    fn meta_mut(&mut self) -> &mut ObjectMeta {
        &mut self.meta
    }
}
