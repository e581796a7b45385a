use anyhow::ensure;
use serde_json::{Value, json};
pub use testbed::FAILURE;
pub use testbed::federation::*;
use testbed::{Aws, Controller, Install, REQUEST, condition, eventually};

pub type Rig = testbed::Rig<Aws>;

/// A cluster whose issuer is [`BUCKET`], and a leader that publishes it.
pub async fn start(args: &[&str]) -> (Rig, Controller) {
    let rig = Rig::federating().await;
    let controller = rig.publisher().args(args).lead().await;
    (rig, controller)
}

/// The same, with the CRD of CredentialsPolicy.
pub async fn start_with_policies(args: &[&str]) -> (Rig, Controller) {
    let rig = Rig::federating().await;
    let mut crds = Install::overlay("kubernetes").component("tenants").render().await;
    crds.retain(|it| it["metadata"]["name"] == "credentialspolicies.keyturn.dev");
    rig.install_crds(&crds).await;
    let controller = rig.publisher().args(args).lead().await;
    (rig, controller)
}

/// Has a CredentialsPolicy demand this boundary in namespace `team`.
pub async fn demand_boundary(rig: &Rig, boundary: &str) {
    rig.apply(json!({
        "apiVersion": "keyturn.dev/v1alpha1", "kind": "CredentialsPolicy", "metadata": {"name": "teams"},
        "spec": {
            "namespaceSelector": {"matchLabels": {"kubernetes.io/metadata.name": "team"}},
            "aws": {"actions": ["s3:Get*"], "resources": ["*"], "permissionsBoundary": boundary},
        },
    }))
    .await;
}

/// Waits until `Ready` is False with `text` in its message, and returns the condition.
pub async fn not_ready(rig: &Rig, request: &str, text: &str) -> Value {
    eventually(&format!("{request} is not ready because of {text:?}"), || async {
        let request = rig.get(REQUEST, request).await?;
        let ready = condition(&request, "Ready");
        let told = ready["message"].as_str().is_some_and(|message| message.contains(text));
        ensure!(ready["status"] == "False" && told, "its status is {}", request["status"]);
        Ok(ready.clone())
    })
    .await
}

/// Waits until the object has an Event with this reason.
pub async fn announced(rig: &Rig, kind: &str, key: &str, reason: &str) {
    eventually(&format!("{kind} {key} has an Event {reason}"), || async {
        let events = rig.events(kind, key).await?;
        ensure!(events.iter().any(|event| event["reason"] == reason), "{events:?}");
        Ok(())
    })
    .await;
}

/// Waits until there is no role of this name or ARN.
pub async fn role_gone(rig: &Rig, name: &str) {
    eventually(&format!("role {name} is gone"), || async {
        let roles = rig.cloud.roles().await;
        ensure!(!roles.iter().any(|role| role.name == name || role.arn == name), "it is there");
        Ok(())
    })
    .await;
}
