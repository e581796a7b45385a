//! Kubernetes' own kinds, cut down to what is read of them.

use std::collections::BTreeMap;

use k8s_openapi::api::core::v1 as core;
use kube::Resource;
use serde::Deserialize;

use super::meta::Meta;

#[derive(Clone, Debug, Default, PartialEq, Deserialize, Resource)]
#[resource(inherit = core::ConfigMap)]
#[serde(default)]
pub struct ConfigMap {
    pub metadata: Meta,
    pub data: BTreeMap<String, String>,
}

#[derive(Default, Deserialize, Resource)]
#[resource(inherit = core::Pod)]
#[serde(default)]
pub struct PodWithStatus {
    pub metadata: Meta,
    pub status: core::PodStatus,
}
