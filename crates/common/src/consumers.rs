//! The pods that hold a Secret's value, read live: a rotation retires the old key on this answer.

use std::collections::BTreeMap;

use jiff::Timestamp;
use k8s_openapi::api::core::v1::{self as core, PodSpec};
use kube::api::ListParams;
use kube::{Api, Client, Resource};
use serde::Deserialize;

use crate::api::{ConfigMap, Meta};
use crate::followed::{self, Following, Workload, WorkloadKind, following};
use crate::references::{Source, SourceKind, consumed};
use crate::{Key, apiserver};

/// A pod that consumes a Secret and has not finished. A terminating pod has not.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Consumer {
    pub pod: Key,
    pub created: Timestamp,
    /// It may have the new value without a restart, and nothing is set to restart it.
    pub may_reload: bool,
}

#[derive(Default, Deserialize, Resource)]
#[resource(inherit = core::Pod)]
#[serde(default)]
struct Pod {
    metadata: Meta,
    spec: PodSpec,
}

/// A followed workload that is beside the Secret or reads it.
struct Owner<'a> {
    kind: WorkloadKind,
    workload: &'a Workload,
    reads_through_api: bool,
}

/// The workloads that the restarter follows, as of one list, for use with many Secrets.
pub struct Survey(Vec<(WorkloadKind, Workload, Following)>);

impl Survey {
    pub async fn take(client: &Client) -> kube::Result<Self> {
        let mut found = Vec::new();
        for kind in WorkloadKind::ALL {
            let visit = |mut workload: Workload| {
                let wish = following(&workload);
                if wish.followed == Some(true) {
                    // Only what tells its pods from others is kept.
                    (workload.metadata.labels, workload.metadata.annotations) = (None, None);
                    workload.spec.template = Default::default();
                    found.push((kind, workload, wish));
                }
            };
            apiserver::for_each(Api::all_with(client.clone(), &kind), ListParams::default(), visit).await?;
        }
        Ok(Self(found))
    }

    /// Every consumer of the Secret, with the pods read live.
    ///
    /// Anyone can claim to read a Secret of another namespace. Unless the admin has `shared` that namespace,
    /// the restarter ignores the claim, and here it cannot keep an old key alive without end.
    pub async fn consumers(
        &self,
        client: &Client,
        secret: &Key,
        shared: bool,
    ) -> kube::Result<Vec<Consumer>> {
        let source = Source::new(SourceKind::Secret, &secret.namespace, &secret.name);
        let mut owners = BTreeMap::from([(secret.namespace.as_str(), Vec::new())]);
        for (kind, workload, wish) in &self.0 {
            let reads_through_api = reads_through_api(client, wish, &source).await?;
            if reads_through_api || workload.namespace() == secret.namespace {
                let owner = Owner { kind: *kind, workload, reads_through_api };
                owners.entry(workload.namespace()).or_default().push(owner);
            }
        }
        let mut found = Vec::new();
        for (namespace, owners) in &owners {
            let unfinished = ListParams::default().fields("status.phase!=Succeeded,status.phase!=Failed");
            let visit = |pod: Pod| found.extend(consumer(&pod, &source, owners, shared));
            apiserver::for_each(Api::namespaced(client.clone(), namespace), unfinished, visit).await?;
        }
        Ok(found)
    }
}

async fn reads_through_api(client: &Client, wish: &Following, source: &Source) -> kube::Result<bool> {
    let mut reads = wish.api_sources.contains(source);
    for config in &wish.vsphere_configs {
        let maps = Api::<ConfigMap>::namespaced(client.clone(), &config.namespace);
        reads |= match maps.get_opt(&config.name).await {
            Ok(map) => {
                let mut texts = map.iter().flat_map(|map| map.data.values());
                texts
                    .any(|text| followed::secrets_in_vsphere_config(text, &config.namespace).contains(source))
            }
            Err(error) if apiserver::code(&error) == Some(403) => {
                *source
                    == Source::new(SourceKind::Secret, &config.namespace, followed::VSPHERE_DEFAULT_SECRET)
            }
            Err(error) => return Err(error),
        };
    }
    Ok(reads)
}

/// The pod's own spec decides, since its workload's template may have moved on.
fn consumer(pod: &Pod, source: &Source, owners: &[Owner], shared: bool) -> Option<Consumer> {
    let meta = &pod.metadata;
    let key = meta.key();
    let owner = owners.iter().find(|owner| owner.workload.owns(owner.kind, meta));
    let may_reload = match consumed(&key.namespace, &pod.spec).get(source) {
        Some(usage) => !usage.frozen && owner.is_none(),
        None if owner?.reads_through_api => key.namespace != source.namespace && !shared,
        None => return None,
    };
    Some(Consumer { pod: key, created: meta.creation_timestamp.as_ref()?.0, may_reload })
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    /// Whether a pod may reload `n/s`, if it consumes it. `followed` holds whether its owner reads the API.
    fn may_reload(namespace: &str, mut container: Value, followed: Option<bool>) -> Option<bool> {
        container["name"] = json!("c");
        let pod = json!({
            "metadata": {"namespace": namespace, "name": "p", "creationTimestamp": "2026-01-01T00:00:00Z",
                "ownerReferences": [{"uid": "u", "controller": true}]},
            "spec": {"containers": [container], "volumes": [{"name": "v", "secret": {"secretName": "s"}}]},
        });
        let workload = &serde_json::from_value(json!({"metadata": {"uid": "u"}})).unwrap();
        let owner = |reads_through_api| Owner { kind: WorkloadKind::DaemonSet, workload, reads_through_api };
        let owners: Vec<_> = followed.into_iter().map(owner).collect();
        let source = Source::new(SourceKind::Secret, "n", "s");
        let shared = namespace == "trusted";
        consumer(&serde_json::from_value(pod).unwrap(), &source, &owners, shared)
            .map(|found| found.may_reload)
    }

    #[test]
    fn only_a_plain_mount_that_nothing_restarts_may_reload() {
        let mount = json!({"volumeMounts": [{"name": "v"}]});
        assert_eq!(may_reload("n", mount.clone(), None), Some(true));
        assert_eq!(may_reload("n", mount, Some(false)), Some(false));
        assert_eq!(
            may_reload("n", json!({"volumeMounts": [{"name": "v", "subPath": "k"}]}), None),
            Some(false)
        );
        assert_eq!(may_reload("n", json!({"envFrom": [{"secretRef": {"name": "s"}}]}), None), Some(false));
    }

    #[test]
    fn a_reader_through_the_api_counts_from_any_namespace_and_a_namesakes_consumer_does_not() {
        assert_eq!(may_reload("n", json!({}), Some(true)), Some(false));
        assert_eq!(may_reload("trusted", json!({}), Some(true)), Some(false));
        assert_eq!(may_reload("stranger", json!({}), Some(true)), Some(true));
        assert_eq!(may_reload("n", json!({}), Some(false)), None);
        assert_eq!(may_reload("other", json!({"volumeMounts": [{"name": "v"}]}), None), None);
    }
}
