//! Which Secrets and ConfigMaps a pod consumes, which of their keys, and how.
//!
//! Only what reaches a container counts. A volume that nothing mounts and `imagePullSecrets` do not.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;

use k8s_openapi::api::core::v1::{Container, KeyToPath, PodSpec, Volume, VolumeMount};
use serde::{Deserialize, Serialize};

use crate::key;

/// How many pairs of a `subPath` and a volume's item are compared for one pod. Any tenant can write a pod
/// template, and the pairs grow with its square. Past this, a volume counts as mounted whole.
const MAX_SUB_PATH_PAIRS: usize = 20_000;
const LONGEST_KEY: usize = 253;

/// The two kinds of object that configure a pod, shown as annotations spell them.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, strum::Display, strum::EnumString)]
#[strum(serialize_all = "lowercase", ascii_case_insensitive)]
pub enum SourceKind {
    Secret,
    ConfigMap,
}

impl SourceKind {
    pub const ALL: [Self; 2] = [Self::Secret, Self::ConfigMap];
}

/// A Secret or a ConfigMap.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Source {
    pub kind: SourceKind,
    pub namespace: String,
    pub name: String,
}

impl Source {
    pub fn new(kind: SourceKind, namespace: &str, name: &str) -> Self {
        Self { kind, namespace: namespace.into(), name: name.into() }
    }

    /// `None` unless an object can have these names. No others may go into a request's path.
    pub fn checked(kind: SourceKind, namespace: &str, name: &str) -> Option<Self> {
        (key::is_label(namespace) && key::is_subdomain(name)).then(|| Self::new(kind, namespace, name))
    }

    /// Reads `KIND/NAMESPACE/NAME`, or `KIND/NAME` for a source in `home`.
    pub fn parse(text: &str, home: &str) -> Option<Self> {
        let (kind, rest) = text.split_once('/')?;
        let (namespace, name) = rest.split_once('/').unwrap_or((home, rest));
        Self::checked(kind.parse().ok()?, namespace, name)
    }
}

/// The form that the `restart-on` annotation takes: `secret/NAMESPACE/NAME`.
impl fmt::Display for Source {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}/{}/{}", self.kind, self.namespace, self.name)
    }
}

/// How much of a source is consumed beyond the keys that are named.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Extent {
    /// Nothing.
    #[default]
    Named,
    /// Every key outside `binaryData`, which is what `envFrom` reads.
    Text,
    /// Every key.
    Whole,
}

/// Every use that one pod makes of one source, taken together.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Usage {
    pub extent: Extent,
    /// Keys that are consumed by name.
    pub keys: BTreeSet<String>,
    /// A new pod cannot start without the source.
    pub required: bool,
    /// A new pod cannot start without these keys.
    pub required_keys: BTreeSet<String>,
    /// Some use is never refreshed by the kubelet: env, `subPath`, or a volume driver's Secret.
    pub frozen: bool,
    /// The program itself reads the source from the API server.
    pub through_api: bool,
    pub deletion: Deletion,
}

/// What the deletion of a source means, if the pod spec does not require it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Deletion {
    /// The pod spec calls it optional, so a new pod would see the difference.
    #[default]
    IsAChange,
    /// The program reads it, and nothing declares that it can do without.
    HoldsRestarts,
    /// It is only named as a reason to restart.
    IsIgnored,
}

/// The sources of one pod or workload.
pub type Usages = BTreeMap<Source, Usage>;

/// What a pod with this spec, in `namespace`, consumes.
pub fn consumed(namespace: &str, spec: &PodSpec) -> Usages {
    let mut found = Collector { namespace, usages: in_environment(namespace, spec), pairs: 0 };
    let mounts = containers(spec).flat_map(|container| container.volume_mounts.iter().flatten());
    found.mounts(mounts, spec.volumes.as_deref().unwrap_or_default());
    let mut usages = found.usages;
    // The API server does not check the names in volumes.
    usages.retain(|source, _| key::is_subdomain(&source.name));
    usages
}

/// What one container gets from the pod's volumes. The sources have no namespace.
pub fn mounted_by(container: &Container, volumes: &[Volume]) -> Usages {
    let mut found = Collector { namespace: "", usages: Usages::new(), pairs: 0 };
    found.mounts(container.volume_mounts.iter().flatten(), volumes);
    found.usages
}

/// What a pod consumes through `env` and `envFrom`.
pub fn in_environment(namespace: &str, spec: &PodSpec) -> Usages {
    let mut found = Collector { namespace, usages: Usages::new(), pairs: 0 };
    containers(spec).for_each(|container| found.environment(container));
    found.usages
}

/// Init containers, sidecars among them, and then the main ones.
pub fn containers(spec: &PodSpec) -> impl Iterator<Item = &Container> {
    spec.init_containers.iter().flatten().chain(&spec.containers)
}

/// What all the mounts of one volume show of it.
#[derive(Default)]
struct View<'a> {
    /// The empty path is the whole volume.
    paths: BTreeSet<Vec<&'a str>>,
    frozen: bool,
}

impl<'a> View<'a> {
    fn add(&mut self, mount: &'a VolumeMount) {
        let [path, expression] =
            [&mount.sub_path, &mount.sub_path_expr].map(|text| text.as_deref().unwrap_or_default());
        self.frozen |= !path.is_empty() || !expression.is_empty();
        self.paths.insert(segments(path));
    }
}

struct Collector<'a> {
    namespace: &'a str,
    usages: Usages,
    /// Counts towards [`MAX_SUB_PATH_PAIRS`].
    pairs: usize,
}

impl Collector<'_> {
    fn usage(&mut self, kind: SourceKind, name: &str, optional: Option<bool>) -> &mut Usage {
        let usage = self.usages.entry(Source::new(kind, self.namespace, name)).or_default();
        usage.required |= optional != Some(true);
        usage
    }

    fn environment(&mut self, container: &Container) {
        for from in container.env.iter().flatten().filter_map(|var| var.value_from.as_ref()) {
            if let Some(r) = &from.secret_key_ref {
                self.variable(SourceKind::Secret, &r.name, &r.key, r.optional);
            }
            if let Some(r) = &from.config_map_key_ref {
                self.variable(SourceKind::ConfigMap, &r.name, &r.key, r.optional);
            }
        }
        for from in container.env_from.iter().flatten() {
            if let Some(r) = &from.secret_ref {
                self.read_once(SourceKind::Secret, &r.name, Extent::Whole, r.optional);
            }
            if let Some(r) = &from.config_map_ref {
                self.read_once(SourceKind::ConfigMap, &r.name, Extent::Text, r.optional);
            }
        }
    }

    fn variable(&mut self, kind: SourceKind, name: &str, key: &str, optional: Option<bool>) {
        let usage = self.usage(kind, name, optional);
        usage.frozen = true;
        usage.keys.insert(key.into());
        if optional != Some(true) {
            usage.required_keys.insert(key.into());
        }
    }

    fn read_once(&mut self, kind: SourceKind, name: &str, extent: Extent, optional: Option<bool>) {
        let usage = self.usage(kind, name, optional);
        usage.frozen = true;
        usage.extent = usage.extent.max(extent);
    }

    fn mounts<'m>(&mut self, mounts: impl Iterator<Item = &'m VolumeMount>, volumes: &[Volume]) {
        let mut views = BTreeMap::<&str, View>::new();
        for mount in mounts {
            views.entry(mount.name.as_str()).or_default().add(mount);
        }
        for volume in volumes {
            if let Some(view) = views.remove(volume.name.as_str()) {
                self.volume(volume, &view);
            }
        }
    }

    fn volume(&mut self, volume: &Volume, view: &View) {
        if let Some(v) = &volume.secret {
            let name = v.secret_name.as_deref().unwrap_or_default();
            self.files(SourceKind::Secret, name, v.items.as_deref(), v.optional, view);
        }
        if let Some(v) = &volume.config_map {
            self.files(SourceKind::ConfigMap, &v.name, v.items.as_deref(), v.optional, view);
        }
        for part in volume.projected.iter().flat_map(|v| v.sources.iter().flatten()) {
            if let Some(v) = &part.secret {
                self.files(SourceKind::Secret, &v.name, v.items.as_deref(), v.optional, view);
            }
            if let Some(v) = &part.config_map {
                self.files(SourceKind::ConfigMap, &v.name, v.items.as_deref(), v.optional, view);
            }
        }
        if let Some(name) = driver_secret(volume) {
            self.read_once(SourceKind::Secret, name, Extent::Whole, None);
        }
    }

    fn files(
        &mut self,
        kind: SourceKind,
        name: &str,
        items: Option<&[KeyToPath]>,
        optional: Option<bool>,
        view: &View,
    ) {
        let items = items.unwrap_or_default();
        let mut whole = view.paths.first().is_some_and(Vec::is_empty);
        if !whole {
            self.pairs = self.pairs.saturating_add(view.paths.len() * items.len().max(1));
            whole = self.pairs > MAX_SUB_PATH_PAIRS;
        }

        let usage = self.usage(kind, name, optional);
        usage.frozen |= view.frozen;
        for item in items {
            let path = segments(&item.path);
            if whole || view.paths.iter().any(|shown| path.starts_with(shown)) {
                usage.keys.insert(item.key.clone());
            }
            if optional != Some(true) {
                usage.required_keys.insert(item.key.clone());
            }
        }
        if items.is_empty() && whole {
            usage.extent = Extent::Whole;
        } else if items.is_empty() {
            let keys = view.paths.iter().filter_map(|shown| shown.first());
            usage.keys.extend(keys.filter(|key| key.len() <= LONGEST_KEY).map(|key| key.to_string()));
        }
    }
}

/// The parts of a path in a volume. `..data` is the kubelet's link to the volume's own root.
pub fn segments(path: &str) -> Vec<&str> {
    path.split('/').filter(|part| !matches!(*part, "" | "." | "..data")).collect()
}

/// The Secret that a storage driver uses to mount this volume.
pub fn driver_secret(v: &Volume) -> Option<&str> {
    let references = [
        v.csi.as_ref().and_then(|v| v.node_publish_secret_ref.as_ref()),
        v.cephfs.as_ref().and_then(|v| v.secret_ref.as_ref()),
        v.cinder.as_ref().and_then(|v| v.secret_ref.as_ref()),
        v.flex_volume.as_ref().and_then(|v| v.secret_ref.as_ref()),
        v.iscsi.as_ref().and_then(|v| v.secret_ref.as_ref()),
        v.rbd.as_ref().and_then(|v| v.secret_ref.as_ref()),
        v.scale_io.as_ref().map(|v| &v.secret_ref),
        v.storageos.as_ref().and_then(|v| v.secret_ref.as_ref()),
    ];
    let named = references.into_iter().flatten().map(|reference| reference.name.as_str()).next();
    named.or(v.azure_file.as_ref().map(|v| v.secret_name.as_str()))
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    /// One line for each source: its extent, its keys (`!` if required) and its flags.
    fn summary(spec: Value) -> Vec<String> {
        let describe = |(source, usage): (Source, Usage)| {
            let mut words = vec![source.to_string(), format!("{:?}", usage.extent)];
            words.extend(usage.keys);
            words.extend(usage.required_keys.iter().map(|key| format!("!{key}")));
            words.extend(usage.required.then(|| "required".into()));
            words.extend(usage.frozen.then(|| "frozen".into()));
            words.join(" ")
        };
        consumed("n", &serde_json::from_value(spec).unwrap()).into_iter().map(describe).collect()
    }

    fn mounted(mut volume: Value, mut mount: Value) -> Vec<String> {
        volume["name"] = json!("v");
        mount["name"] = json!("v");
        summary(json!({"volumes": [volume], "containers": [{"name": "c", "volumeMounts": [mount]}]}))
    }

    #[test]
    fn a_mount_consumes_the_keys_that_it_shows() {
        let plain = json!({"secret": {"secretName": "s"}});
        let items = json!([{"key": "a", "path": "dir/a"}, {"key": "b", "path": "dirty"}]);
        let some = json!({"configMap": {"name": "c", "items": items}});
        let optional = json!({"configMap": {"name": "c", "items": items, "optional": true}});
        for (volume, mount, expected) in [
            (&plain, json!({}), "secret/n/s Whole required"),
            (&plain, json!({"subPath": "k"}), "secret/n/s Named k required frozen"),
            (&plain, json!({"subPath": "..data/k"}), "secret/n/s Named k required frozen"),
            (&plain, json!({"subPathExpr": "$(X)"}), "secret/n/s Whole required frozen"),
            (&some, json!({}), "configmap/n/c Named a b !a !b required"),
            (&some, json!({"subPath": "./dir/"}), "configmap/n/c Named a !a !b required frozen"),
            (&optional, json!({}), "configmap/n/c Named a b"),
        ] {
            assert_eq!(mounted(volume.clone(), mount), [expected]);
        }
    }

    #[test]
    fn the_mounts_of_a_volume_add_up_and_past_the_limit_it_counts_whole() {
        let spec = |parts: usize, mounts: usize| {
            let parts: Vec<_> = (0..parts).map(|_| json!({"secret": {"name": "s"}})).collect();
            let mounts: Vec<_> =
                (0..mounts).map(|n| json!({"name": "v", "subPath": format!("k{n}")})).collect();
            json!({"volumes": [{"name": "v", "projected": {"sources": parts}}],
                "containers": [{"name": "c", "volumeMounts": mounts}]})
        };
        assert_eq!(summary(spec(1, 2)), ["secret/n/s Named k0 k1 required frozen"]);
        assert_eq!(summary(spec(5000, MAX_SUB_PATH_PAIRS + 1)), ["secret/n/s Whole required frozen"]);
    }

    #[test]
    fn each_part_of_a_projected_volume_counts() {
        let volume = json!({"projected": {"sources": [
            {"secret": {"name": "s", "items": [{"key": "a", "path": "a"}]}},
            {"configMap": {"name": "c", "optional": true}},
            {"serviceAccountToken": {"path": "token"}},
        ]}});
        assert_eq!(mounted(volume, json!({})), ["secret/n/s Named a !a required", "configmap/n/c Whole"]);
    }

    #[test]
    fn a_storage_drivers_secret_is_read_once() {
        let by_reference = ["cephfs", "cinder", "flexVolume", "iscsi", "rbd", "scaleIO", "storageos"]
            .map(|driver| json!({driver: {"secretRef": {"name": "s"}}}));
        let others = [
            json!({"csi": {"nodePublishSecretRef": {"name": "s"}}}),
            json!({"azureFile": {"secretName": "s"}}),
        ];
        for volume in by_reference.into_iter().chain(others) {
            assert_eq!(mounted(volume, json!({})), ["secret/n/s Whole required frozen"]);
        }
    }

    #[test]
    fn the_environments_of_all_containers_add_up() {
        let spec = json!({
            "initContainers": [{"name": "i",
                "env": [{"name": "A", "valueFrom": {"secretKeyRef": {"name": "s", "key": "a"}}}],
                "envFrom": [{"configMapRef": {"name": "c"}}]}],
            "containers": [{"name": "m",
                "env": [
                    {"name": "B", "valueFrom": {"secretKeyRef": {"name": "s", "key": "b", "optional": true}}},
                    {"name": "C", "valueFrom": {"configMapKeyRef": {"name": "d", "key": "c"}}}],
                "envFrom": [{"secretRef": {"name": "t", "optional": true}}]}],
        });
        let expected = [
            "secret/n/s Named a b !a required frozen",
            "secret/n/t Whole frozen",
            "configmap/n/c Text required frozen",
            "configmap/n/d Named c !c required frozen",
        ];
        assert_eq!(summary(spec), expected);
    }

    #[test]
    fn unmounted_volumes_and_pull_secrets_are_not_consumed() {
        let spec = json!({"containers": [{"name": "c"}], "imagePullSecrets": [{"name": "p"}],
            "volumes": [{"name": "v", "secret": {"secretName": "s"}}]});
        assert!(summary(spec).is_empty());
    }
}
