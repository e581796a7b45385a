//! CredentialsRequest, and the names that go with it.

use std::collections::BTreeMap;

use kube::{CustomResource, Resource};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::condition::Condition;
use super::meta::{Meta, RawJson};
use crate::Key;
use crate::homes::GO_NAMESPACE;

/// The name of its CustomResourceDefinition.
pub const CRD: &str = "credentialsrequests.cloudcredential.openshift.io";
/// Label that picks the shard which serves a request.
pub const SHARD_LABEL: &str = "keyturn.dev/shard";
/// Label that is `true` on every request's Secret. The annotation of the same name holds the request's key.
pub const OWNER_LABEL: &str = "cloudcredential.openshift.io/credentials-request";
pub const FINALIZER: &str = "cloudcredential.openshift.io/deprovision";
/// Annotation in which a minted Secret describes its own key.
pub const STATE: &str = "keyturn.dev/state";

/// The types of a request's conditions.
pub mod condition {
    /// True while the Secret holds what the present generation asks for.
    pub const READY: &str = "Ready";
    pub const INSUFFICIENT: &str = "InsufficientCloudCreds";
    pub const MISSING_NAMESPACE: &str = "MissingTargetNamespace";
    pub const PROVISION_FAILURE: &str = "CredentialsProvisionFailure";
    pub const DEPROVISION_FAILURE: &str = "CredentialsDeprovisionFailure";
    pub const IGNORED: &str = "Ignored";
    pub const STALE: &str = "StaleCredentials";
    pub const ORPHANED: &str = "OrphanedCloudResource";
    /// True from the start of a rotation until the old key is gone. Its reason is the phase.
    pub const ROTATING: &str = "Rotating";

    /// True while a request in token mode keeps a credential of an earlier mode.
    pub const STATIC: &str = "StaticCredentialKept";
    /// The reason of [`PROVISION_FAILURE`] if the fault lies with the request or its Secret.
    pub const INVALID_REQUEST: &str = "InvalidRequest";
    /// The reason of [`PROVISION_FAILURE`] if no CredentialsPolicy admits the request.
    pub const POLICY_DENIED: &str = "PolicyDenied";
    /// The reasons of [`READY`] while a request waits for its role: for its consumers, for the cloud to know the
    /// role everywhere, or for the issuer, the root or the cloud to allow it.
    pub const CONSUMERS_UNFIT: &str = "ConsumersUnfit";
    pub const ROLE_PROPAGATING: &str = "RolePropagating";
    pub const ROLE_UNAVAILABLE: &str = "RoleUnavailable";
    /// What the message of [`PROVISION_FAILURE`] begins with.
    pub const PROVISION_FAILURE_PREFIX: &str = "failed to grant creds: ";

    /// Those that mean that the request is failing.
    pub const FAILURES: [&str; 4] = [INSUFFICIENT, MISSING_NAMESPACE, PROVISION_FAILURE, DEPROVISION_FAILURE];
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize, Resource)]
#[resource(inherit = RequestResource)]
#[serde(default)]
pub struct CredentialsRequest {
    pub metadata: Meta,
    pub spec: RequestSpec,
    pub status: Option<RequestStatus>,
}

/// The cloud permissions that a workload needs, and the Secret that is to hold its credential.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema, CustomResource)]
#[kube(
    group = "cloudcredential.openshift.io",
    version = "v1",
    kind = "CredentialsRequest",
    root = "RequestResource",
    doc = "A request for a cloud credential.",
    namespaced,
    status = "RequestStatus",
    printcolumn = r#"{"name":"Provider","type":"string","jsonPath":".spec.providerSpec.kind"}"#,
    printcolumn = r#"{"name":"Secret","type":"string","jsonPath":".spec.secretRef.name"}"#,
    printcolumn = r#"{"name":"Secret namespace","type":"string","priority":1,"jsonPath":".spec.secretRef.namespace"}"#,
    printcolumn = r#"{"name":"Ready","type":"string","jsonPath":".status.conditions[?(@.type==\"Ready\")].status"}"#,
    printcolumn = r#"{"name":"State","type":"string","jsonPath":".status.conditions[?(@.status==\"True\")].reason"}"#,
    printcolumn = r#"{"name":"Mode","type":"string","jsonPath":".status.mode"}"#,
    printcolumn = r#"{"name":"Key-Age","type":"date","jsonPath":".status.keyCreated"}"#,
    printcolumn = r#"{"name":"Next-Rotation","type":"string","jsonPath":".status.nextRotation"}"#,
    printcolumn = r#"{"name":"Age","type":"date","jsonPath":".metadata.creationTimestamp"}"#,
    printcolumn = r#"{"name":"Provisioned","type":"boolean","priority":1,"jsonPath":".status.provisioned"}"#,
    printcolumn = r#"{"name":"Message","type":"string","priority":1,"jsonPath":".status.conditions[?(@.status==\"True\")].message"}"#
)]
#[serde(rename_all = "camelCase")]
pub struct RequestSpec {
    /// The Secret to write.
    pub secret_ref: SecretRef,
    /// What to grant. Its kind selects the cloud.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub provider_spec: Option<RawJson>,
    /// The ServiceAccounts, in the Secret's namespace, whose tokens the cloud is to trust.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub service_account_names: Vec<String>,
    /// Where the workload mounts its ServiceAccount token.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub cloud_token_path: String,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct SecretRef {
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub name: String,
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub namespace: String,
    // The other fields of an ObjectReference are allowed and unused.
    #[serde(flatten)]
    pub other: BTreeMap<String, serde_json::Value>,
}

/// What has been done for the request.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct RequestStatus {
    /// Whether the Secret holds what was asked for.
    pub provisioned: bool,
    /// The generation of the spec that was last served.
    pub last_sync_generation: i64,
    // OpenShift's CRD lacks the next four. They are sent as null when absent, so that a merge patch removes them.
    /// The generation of the spec that this status describes.
    pub observed_generation: Option<i64>,
    /// One of mint, federate, passthrough, token and manual.
    pub mode: Option<String>,
    /// When the minted key in the Secret was made.
    pub key_created: Option<String>,
    /// When that key is next replaced for its age.
    pub next_rotation: Option<String>,
    /// When the request was last found or made right.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub last_sync_timestamp: Option<String>,
    /// The version of the root Secret at that time.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub last_sync_cloud_creds_secret_resource_version: Option<String>,
    /// The version of the Infrastructure at that time.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub last_sync_infrastructure_resource_version: Option<String>,
    /// The names of what was minted in the cloud.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub provider_status: Option<RawJson>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub conditions: Vec<Condition>,
}

impl CredentialsRequest {
    /// The Secret that `secretRef` names. It is beside the request unless a namespace is given.
    pub fn target(&self) -> Key {
        let SecretRef { namespace, name, .. } = &self.spec.secret_ref;
        Key::new(if namespace.is_empty() { self.metadata.namespace() } else { namespace }, name)
    }

    /// `spec.providerSpec.kind`, if there is one and it is a string that is not empty.
    pub fn provider_kind(&self) -> Option<String> {
        #[derive(Deserialize)]
        struct Kinded {
            kind: String,
        }
        let spec: Kinded = serde_json::from_str(self.spec.provider_spec.as_ref()?.text()).ok()?;
        Some(spec.kind).filter(|kind| !kind.is_empty())
    }

    /// Whether OpenShift's cluster-version operator applies it. That replaces all its annotations and labels
    /// whenever `spec` differs from the release's, and applies only what names a profile in this way.
    pub fn is_of_release(&self) -> bool {
        self.metadata.namespace() == GO_NAMESPACE && self.metadata.is_of_release()
    }

    /// The shard that the request is meant for. `None` is the unsharded controller.
    ///
    /// A release's request has none: it would lose label and claim at once, while its shard is still at work.
    pub fn shard(&self) -> Option<&str> {
        self.metadata.label(SHARD_LABEL).filter(|shard| !shard.is_empty() && !self.is_of_release())
    }

    pub fn is_provisioned(&self) -> bool {
        self.status.as_ref().is_some_and(|status| status.provisioned)
    }

    /// Whether this generation of the spec has been provisioned.
    pub fn was_served(&self) -> bool {
        self.is_provisioned()
            && self.status.iter().all(|it| it.last_sync_generation == self.metadata.generation())
    }

    pub fn last_synced(&self) -> Option<jiff::Timestamp> {
        self.status.as_ref()?.last_sync_timestamp.as_ref()?.parse().ok()
    }

    pub fn has_finalizer(&self) -> bool {
        self.metadata.finalizers.iter().flatten().any(|name| name == FINALIZER)
    }

    /// Apart from `Ready`, which only sums up the others.
    pub fn true_conditions(&self) -> impl Iterator<Item = &Condition> {
        let all = self.status.iter().flat_map(|status| &status.conditions);
        all.filter(|found| found.is_true() && found.kind != condition::READY)
    }

    /// The failure conditions that are True.
    pub fn failures(&self) -> impl Iterator<Item = &Condition> {
        self.true_conditions().filter(|found| condition::FAILURES.contains(&found.kind.as_str()))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_provider_spec_of_any_depth_leaves_the_request_readable() {
        let deep = format!("{}{}", "[".repeat(5000), "]".repeat(5000));
        let json = format!(r#"{{"spec":{{"secretRef":{{}},"providerSpec":{{"x":{deep},"kind":"K"}}}}}}"#);
        let request: CredentialsRequest = serde_json::from_str(&json).unwrap();
        assert_eq!(request.provider_kind().as_deref(), Some("K"));
    }
}
