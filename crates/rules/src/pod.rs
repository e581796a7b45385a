//! What is kept of a pod, and what that makes it to a Secret.

use jiff::{SignedDuration, Timestamp};
use k8s_openapi::api::core::v1::{self as core, PodSpec};
use keyturn_common::Key;
use keyturn_common::api::Meta;
use keyturn_common::holders::RELOADS;
use keyturn_common::references::{SourceKind, consumed};
use kube::Resource;
use serde::Deserialize;

use crate::holders::{Consumer, Renewal};

#[derive(Default, Deserialize, Resource)]
#[resource(inherit = core::Pod)]
#[serde(default)]
pub struct WatchedPod {
    metadata: Meta,
    spec: PodSpec,
    status: Status,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Status {
    phase: String,
}

#[derive(PartialEq)]
pub struct Pod {
    pub key: Key,
    pub owner: Option<Owner>,
    /// Their names, each with whether the kubelet refreshes every use of it.
    secrets: Vec<(String, bool)>,
    created: Timestamp,
    reloads: bool,
}

#[derive(PartialEq)]
pub struct Owner {
    pub name: String,
    pub uid: String,
    pub is_replica_set: bool,
    renewal: Renewal,
}

/// What a pod's workload says of itself.
#[derive(Clone, Copy, Default)]
pub struct Said {
    /// It reads the Secret through the API.
    pub is_reader: bool,
    pub reloads: bool,
    pub has_opted_out: bool,
}

impl WatchedPod {
    pub fn spec(&self) -> &PodSpec {
        &self.spec
    }

    /// A time at which the API server had not yet sent this version of the pod.
    pub fn sent_after(&self) -> Option<Timestamp> {
        let grace = SignedDuration::from_secs(self.metadata.deletion_grace_period_seconds.unwrap_or(0));
        let deleted = self.metadata.deletion_timestamp.as_ref().and_then(|end| end.0.checked_sub(grace).ok());
        deleted.max(self.metadata.creation_timestamp.as_ref().map(|time| time.0))
    }

    /// `None` if it can be no Secret's consumer.
    pub fn lean(self) -> Option<Pod> {
        let Self { metadata: meta, spec, status } = self;
        let controller = meta.owner_references.iter().flatten().find(|owner| owner.controller == Some(true));
        let owner = controller.map(|owner| {
            let renewal = match (owner.api_version.as_str(), owner.kind.as_str()) {
                ("batch/v1", "Job") => Renewal::Completion,
                ("apps/v1", "DaemonSet" | "StatefulSet") => Renewal::Restart,
                // Only a Deployment sets that label. This chooses the remedy that is named, and nothing else.
                ("apps/v1", "ReplicaSet") if meta.label("pod-template-hash").is_some() => Renewal::Restart,
                _ => Renewal::Deletion,
            };
            Owner {
                name: owner.name.clone(),
                uid: owner.uid.clone(),
                is_replica_set: owner.kind == "ReplicaSet",
                renewal,
            }
        });
        let usages = consumed(meta.namespace(), &spec).into_iter();
        let secrets = usages.filter(|(source, _)| source.kind == SourceKind::Secret);
        let secrets: Vec<_> = secrets.map(|(source, usage)| (source.name, !usage.frozen)).collect();
        if matches!(status.phase.as_str(), "Succeeded" | "Failed") || secrets.is_empty() && owner.is_none() {
            return None;
        }
        let (created, reloads) = (meta.creation_timestamp.as_ref()?.0, meta.switch(RELOADS) == Some(true));
        Some(Pod { key: meta.key(), owner, secrets, created, reloads })
    }
}

impl Pod {
    pub fn secrets(&self) -> impl Iterator<Item = &str> {
        self.secrets.iter().map(|(name, _)| name.as_str())
    }

    /// The pod's own spec decides, since its workload's template may have moved on.
    pub fn consumer(&self, secret: &Key, said: Said) -> Option<Consumer> {
        let used = self
            .secrets
            .iter()
            .find(|(name, _)| self.key.namespace == secret.namespace && *name == secret.name);
        let is_refreshed = match used {
            _ if said.is_reader => false,
            used => used?.1,
        };
        let renewal = match &self.owner {
            _ if is_refreshed && (self.reloads || said.reloads) => Renewal::Reload,
            _ if said.has_opted_out => Renewal::OptedOut,
            Some(owner) => owner.renewal,
            None => Renewal::Deletion,
        };
        Some(Consumer { pod: self.key.clone(), created: self.created, renewal })
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    /// How a pod comes by a new value of `n/s`, if it consumes that.
    fn renewal(mut metadata: Value, mut container: Value, said: Said) -> Option<Renewal> {
        container["name"] = json!("c");
        metadata["creationTimestamp"] = json!("2026-01-01T00:00:00Z");
        metadata.as_object_mut()?.entry("namespace").or_insert(json!("n"));
        let spec =
            json!({"containers": [container], "volumes": [{"name": "v", "secret": {"secretName": "s"}}]});
        let pod: WatchedPod = serde_json::from_value(json!({"metadata": metadata, "spec": spec})).unwrap();
        Some(pod.lean()?.consumer(&Key::new("n", "s"), said)?.renewal)
    }

    fn mount() -> Value {
        json!({"volumeMounts": [{"name": "v"}]})
    }

    fn owned(version: &str, kind: &str) -> Value {
        json!({"ownerReferences": [{"apiVersion": version, "kind": kind, "name": "o", "uid": "u", "controller": true}]})
    }

    #[test]
    fn only_a_plain_mount_can_be_said_to_reload() {
        let (annotated, nothing) = (json!({"annotations": {RELOADS: "true"}}), Said::default());
        assert_eq!(renewal(json!({}), mount(), nothing), Some(Renewal::Deletion));
        assert_eq!(renewal(annotated.clone(), mount(), nothing), Some(Renewal::Reload));
        assert_eq!(renewal(json!({}), mount(), Said { reloads: true, ..nothing }), Some(Renewal::Reload));
        for frozen in [
            json!({"volumeMounts": [{"name": "v", "subPath": "k"}]}),
            json!({"envFrom": [{"secretRef": {"name": "s"}}]}),
        ] {
            assert_eq!(renewal(annotated.clone(), frozen, nothing), Some(Renewal::Deletion));
        }
    }

    #[test]
    fn the_owner_tells_whether_anything_will_restart_a_pod() {
        let of = |version, kind| renewal(owned(version, kind), mount(), Said::default()).unwrap();
        assert_eq!(of("apps/v1", "StatefulSet"), Renewal::Restart);
        assert_eq!(of("batch/v1", "Job"), Renewal::Completion);
        assert_eq!(
            [of("apps/v1", "ReplicaSet"), of("apps.kruise.io/v1", "StatefulSet")],
            [Renewal::Deletion; 2]
        );
    }

    #[test]
    fn a_reader_through_the_api_counts_and_a_namesakes_consumer_does_not() {
        let (owner, nothing) = (owned("apps/v1", "DaemonSet"), Said::default());
        assert_eq!(
            renewal(owner.clone(), json!({}), Said { is_reader: true, ..nothing }),
            Some(Renewal::Restart)
        );
        assert_eq!(renewal(owner, json!({}), nothing), None);
        assert_eq!(renewal(json!({"namespace": "other"}), mount(), nothing), None);
    }
}
