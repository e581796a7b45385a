//! A watched object, kept as JSON until its user names a type.

use std::fmt;

use kube::ResourceExt;
use kube::core::{ApiResource, ObjectMeta};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Deserializer};
use serde_json::value::RawValue;

use crate::Key;

/// An object that has not been parsed yet, with just enough metadata for kube's watcher.
#[derive(Clone)]
pub struct Object {
    metadata: ObjectMeta,
    json: Box<RawValue>,
}

crate::resource!(Object, DynamicResourceScope, |of: ApiResource| {
    [&of.group, &of.version, &of.kind, &of.plural]
});

impl Object {
    pub fn key(&self) -> Key {
        Key::new(self.namespace().unwrap_or_default(), self.name_any())
    }

    /// Its `resourceVersion`, or 0 if that is not a number.
    pub fn version(&self) -> u64 {
        self.metadata.resource_version.as_ref().and_then(|version| version.parse().ok()).unwrap_or(0)
    }

    pub fn parse<T: DeserializeOwned>(&self) -> serde_json::Result<T> {
        serde_json::from_str(self.json.get())
    }
}

impl fmt::Debug for Object {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.metadata.name.fmt(f)
    }
}

impl<'de> Deserialize<'de> for Object {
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
