//! What a restart needs to know of a pod.

use jiff::Timestamp;
use k8s_openapi::api::core::v1::PodCondition;
use keyturn_common::api::PodWithStatus;
use keyturn_common::apiserver;
use keyturn_common::followed::{Workload, WorkloadKind};
use kube::api::ListParams;
use kube::{Api, Client};

use crate::ccm_operator::CONFIG_HASH;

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

/// The workload's pods that have not finished, read live.
pub async fn list(client: &Client, kind: WorkloadKind, workload: &Workload) -> kube::Result<Vec<Pod>> {
    let mut pods = Vec::new();
    let visit = |pod: PodWithStatus| {
        if workload.owns(kind, &pod.metadata) {
            pods.extend(Pod::of(pod));
        }
    };
    let selected = ListParams::default().labels_from(&workload.selector());
    apiserver::for_each(Api::namespaced(client.clone(), workload.namespace()), selected, visit).await?;
    Ok(pods)
}

impl Pod {
    fn of(PodWithStatus { metadata: meta, status }: PodWithStatus) -> Option<Self> {
        if matches!(status.phase.as_deref(), Some("Succeeded" | "Failed")) {
            return None;
        }
        let created = meta.creation_timestamp.as_ref()?.0;
        let ready = status.conditions.iter().flatten().find(|it| it.type_ == "Ready" && it.status == "True");
        let since = |ready: &PodCondition| ready.last_transition_time.as_ref().map_or(created, |time| time.0);
        let containers = status.init_container_statuses.iter().chain(&status.container_statuses).flatten();
        let mut waits = containers.filter_map(|it| it.state.as_ref()?.waiting.as_ref()?.reason.as_deref());
        Some(Self {
            config_hash: meta.annotation(CONFIG_HASH).map(String::from),
            name: meta.name.clone()?,
            uid: meta.uid.clone()?,
            created,
            deadline: meta.deletion_timestamp.as_ref().map(|time| time.0),
            running: status.phase.as_deref() == Some("Running"),
            ready_since: ready.map(since),
            failing: waits.any(|reason| FAILURES.contains(&reason)),
        })
    }

    pub fn is_terminating(&self) -> bool {
        self.deadline.is_some()
    }
}
