//! What a restart needs to know of a pod.

use jiff::Timestamp;
use k8s_openapi::api::core::v1 as core;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;
use keyturn_common::apiserver;
use keyturn_common::followed::{Workload, WorkloadKind, annotation};
use kube::api::ListParams;
use kube::{Api, Client, Resource};
use serde::Deserialize;
use serde_json::Value;

use crate::cccmo::CONFIG_HASH;

/// Reasons for a container's wait that time alone will not end.
const FAILURES: [&str; 5] = [
    "CrashLoopBackOff",
    "CreateContainerConfigError",
    "CreateContainerError",
    "ImagePullBackOff",
    "ErrImagePull",
];

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Pod {
    pub name: String,
    pub uid: String,
    pub created: Timestamp,
    /// When its grace period ends, if it is terminating.
    pub deadline: Option<Timestamp>,
    pub running: bool,
    pub ready_since: Option<Timestamp>,
    pub failing: bool,
    pub config_hash: Option<String>,
}

#[derive(Default, Deserialize, Resource)]
#[resource(inherit = core::Pod)]
#[serde(default)]
struct Object {
    metadata: ObjectMeta,
    status: Value,
}

/// The workload's pods that have not finished, read live.
pub async fn list(client: &Client, kind: WorkloadKind, workload: &Workload) -> kube::Result<Vec<Pod>> {
    let mut pods = Vec::new();
    let visit = |pod: Object| {
        if workload.owns(kind, &pod.metadata) {
            pods.extend(Pod::of(pod));
        }
    };
    let selected = ListParams::default().labels_from(&workload.selector());
    apiserver::for_each(Api::namespaced(client.clone(), workload.namespace()), selected, visit).await?;
    Ok(pods)
}

impl Pod {
    fn of(Object { metadata: meta, status }: Object) -> Option<Self> {
        if matches!(status["phase"].as_str(), Some("Succeeded" | "Failed")) {
            return None;
        }
        let created = meta.creation_timestamp.as_ref()?.0;
        let each = |list: &str| status[list].as_array().into_iter().flatten();
        let ready = each("conditions").find(|it| it["type"] == "Ready" && it["status"] == "True");
        let since = |ready: &Value| ready["lastTransitionTime"].as_str()?.parse().ok();
        let containers = each("initContainerStatuses").chain(each("containerStatuses"));
        let mut waits = containers.filter_map(|it| it["state"]["waiting"]["reason"].as_str());
        Some(Self {
            config_hash: annotation(&meta, CONFIG_HASH).map(String::from),
            name: meta.name?,
            uid: meta.uid?,
            created,
            deadline: meta.deletion_timestamp.map(|time| time.0),
            running: status["phase"] == "Running",
            ready_since: ready.map(|ready| since(ready).unwrap_or(created)),
            failing: waits.any(|reason| FAILURES.contains(&reason)),
        })
    }

    pub fn is_terminating(&self) -> bool {
        self.deadline.is_some()
    }
}
