//! ClusterOperator.

use kube::{CustomResource, Resource};
use schemars::JsonSchema;
use serde::{Deserialize, Deserializer, Serialize};

use super::condition::Condition;
use super::meta::{Meta, RawJson};

#[derive(Clone, Debug, PartialEq, Deserialize, Resource)]
#[resource(inherit = OperatorResource)]
pub struct ClusterOperator {
    pub metadata: Meta,
    #[serde(default, deserialize_with = "our_part")]
    pub status: OperatorStatus,
}

/// A status that cannot be parsed counts as empty, so that it is replaced.
fn our_part<'de, D: Deserializer<'de>>(from: D) -> Result<OperatorStatus, D::Error> {
    let status = serde_json::from_str(RawJson::deserialize(from)?.text()).unwrap_or_default();
    // The extension is not ours: it is neither compared nor patched.
    Ok(OperatorStatus { extension: None, ..status })
}

/// A ClusterOperator has no settings.
#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema, CustomResource)]
#[kube(
    group = "config.openshift.io",
    version = "v1",
    kind = "ClusterOperator",
    root = "OperatorResource",
    doc = "The health and version of an operator.",
    shortname = "co",
    status = "OperatorStatus",
    printcolumn = r#"{"name":"Version","type":"string","jsonPath":".status.versions[?(@.name==\"operator\")].version"}"#,
    printcolumn = r#"{"name":"Available","type":"string","jsonPath":".status.conditions[?(@.type==\"Available\")].status"}"#,
    printcolumn = r#"{"name":"Progressing","type":"string","jsonPath":".status.conditions[?(@.type==\"Progressing\")].status"}"#,
    printcolumn = r#"{"name":"Degraded","type":"string","jsonPath":".status.conditions[?(@.type==\"Degraded\")].status"}"#,
    printcolumn = r#"{"name":"Upgradeable","type":"string","jsonPath":".status.conditions[?(@.type==\"Upgradeable\")].status"}"#,
    printcolumn = r#"{"name":"Since","type":"date","jsonPath":".status.conditions[?(@.type==\"Available\")].lastTransitionTime"}"#
)]
pub struct OperatorSpec {}

/// What the operator reports.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct OperatorStatus {
    #[serde(default)]
    pub conditions: Vec<Condition>,
    #[serde(default)]
    pub versions: Vec<OperandVersion>,
    /// Objects worth collecting when the operator is debugged.
    #[serde(default)]
    pub related_objects: Vec<RelatedObject>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub extension: Option<RawJson>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct OperandVersion {
    pub name: String,
    pub version: String,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema)]
pub struct RelatedObject {
    pub name: String,
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub namespace: String,
    pub group: String,
    pub resource: String,
}
