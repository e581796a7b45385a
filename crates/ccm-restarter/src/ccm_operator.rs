//! What OpenShift's CCM operator (CCCMO) does by itself, so that we neither fight nor repeat it.
//!
//! It reverts any foreign edit of its workloads, and rolls them when a hash of some of their sources moves.

use std::collections::{BTreeMap, BTreeSet};

use aws_lc_rs::digest::{SHA256, digest};
use keyturn_common::followed::Workload;
use keyturn_common::references::{Source, SourceKind, in_environment};
use serde::Serialize;

/// The pod template annotation that holds its hash.
pub const CONFIG_HASH: &str = "operator.openshift.io/config-hash";

type Data = BTreeMap<String, String>;

pub fn owns(workload: &Workload) -> bool {
    ["operator.openshift.io/spec-hash", "operator.openshift.io/generation"]
        .iter()
        .all(|name| workload.metadata.annotation(name).is_some())
}

/// The sources in its hash: plain volumes, mounted or not, and the environment.
pub fn hashed_sources(workload: &Workload) -> BTreeSet<Source> {
    let (namespace, spec) = (workload.namespace(), workload.pod_spec());
    let mut sources: BTreeSet<_> = in_environment(namespace, spec).into_keys().collect();
    for volume in spec.volumes.iter().flatten() {
        let secret = volume.secret.as_ref().and_then(|v| v.secret_name.as_ref());
        sources.extend(secret.map(|name| Source::new(SourceKind::Secret, namespace, name)));
        sources
            .extend(volume.config_map.iter().map(|v| Source::new(SourceKind::ConfigMap, namespace, &v.name)));
    }
    sources
}

/// Its hash of these sources' `data`, in which a Secret's values are base64.
pub fn hash(sources: &[(Source, Data)]) -> String {
    #[derive(Default, Serialize)]
    #[serde(rename_all = "camelCase")]
    struct Hashed<'a> {
        config_maps: BTreeMap<&'a str, Option<&'a Data>>,
        secrets: BTreeMap<&'a str, Option<&'a Data>>,
    }
    let mut hashed = Hashed::default();
    for (source, data) in sources {
        let map = match source.kind {
            SourceKind::Secret => &mut hashed.secrets,
            SourceKind::ConfigMap => &mut hashed.config_maps,
        };
        map.insert(&source.name, (!data.is_empty()).then_some(data));
    }
    let mut json = serde_json::to_string(&hashed).expect("maps of strings serialize");
    // Go's encoder escapes these. They can only occur inside strings.
    for c in ['<', '>', '&', '\u{2028}', '\u{2029}'] {
        json = json.replace(c, &format!("\\u{:04x}", u32::from(c)));
    }
    hex::encode(digest(&SHA256, json.as_bytes()))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::fixtures::secret;

    #[test]
    fn the_hash_is_that_of_gos_json() {
        assert_eq!(hash(&[]), "100444e91862dd77d7ebe29f050c1e9a7f357c771e1a7b7650aae27e6a3a031d");
        let sources = [
            (secret("s"), [("p".into(), "eA==".into())].into()),
            (Source::new(SourceKind::ConfigMap, "n", "c"), [("k".into(), "a<b\n".into())].into()),
            (secret("e"), Data::new()),
        ];
        assert_eq!(hash(&sources), "31566e2d268969dfb24b9e09883234b3d1061c185ec4ce2b18240cc964454bc9");
    }
}
