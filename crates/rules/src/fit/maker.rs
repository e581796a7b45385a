//! The kinds that have a pod template, and the part of them that is read.

use k8s_openapi::api::core::v1::PodSpec;
use keyturn_common::api::Meta;
use serde::Deserialize;

/// The group, version, name and plural of a kind that has a pod template.
#[derive(Clone, Copy)]
pub struct MakerKind([&'static str; 4]);

impl MakerKind {
    pub const ALL: [Self; 5] = [
        Self(["apps", "v1", "Deployment", "deployments"]),
        Self(["apps", "v1", "DaemonSet", "daemonsets"]),
        Self(["apps", "v1", "StatefulSet", "statefulsets"]),
        Self(["batch", "v1", "CronJob", "cronjobs"]),
        Self(["batch", "v1", "Job", "jobs"]),
    ];

    pub(super) fn name(self) -> &'static str {
        self.0[2]
    }
}

/// An object that makes pods from a template, even if it has none now.
#[derive(Default, Deserialize)]
#[serde(default)]
pub struct Maker {
    pub(super) metadata: Meta,
    spec: Spec,
    status: Status,
}

keyturn_common::resource!(Maker, DynamicResourceScope, |kind: MakerKind| kind.0);

impl Maker {
    pub(super) fn pod_spec(&self) -> &PodSpec {
        let spec = self.spec.job_template.as_ref().map_or(&self.spec, |job| &job.spec);
        &spec.template.spec
    }

    /// For a Job.
    pub(super) fn has_finished(&self) -> bool {
        let is_end =
            |it: &Condition| it.status == "True" && matches!(it.r#type.as_str(), "Complete" | "Failed");
        self.status.conditions.iter().flatten().any(is_end)
    }
}

/// A CronJob has the spec of a Job inside its own.
#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Spec {
    template: Template<PodSpec>,
    job_template: Option<Box<Template<Spec>>>,
}

#[derive(Default, Deserialize)]
struct Template<S> {
    spec: S,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Status {
    conditions: Option<Vec<Condition>>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Condition {
    r#type: String,
    status: String,
}
