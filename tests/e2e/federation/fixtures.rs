use anyhow::{Context, ensure};
use serde_json::Value;
pub use testbed::federation::*;
use testbed::{Aws, Controller, Install, REQUEST, condition, eventually};

pub type Rig = testbed::Rig<Aws>;

pub const FAILURE: &str = "CredentialsProvisionFailure";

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

/// Waits for an Event of this type (`Normal`, `Warning`) with `text` in its message.
pub async fn event(rig: &Rig, request: &str, kind: &str, text: &str) {
    eventually(&format!("{request} has a {kind} Event about {text:?}"), || async {
        let events = rig.events(REQUEST, request).await?;
        let told = |event: &&Value| event["type"] == kind && says(event, text);
        events.iter().find(told).map(drop).with_context(|| format!("{events:?}"))
    })
    .await;
}

/// Waits until `Ready` is False with `text` in its message, and returns the condition.
pub async fn not_ready(rig: &Rig, request: &str, text: &str) -> Value {
    eventually(&format!("{request} is not ready because of {text:?}"), || async {
        let request = rig.get(REQUEST, request).await?;
        let ready = condition(&request, "Ready");
        ensure!(ready["status"] == "False" && says(ready, text), "its status is {}", request["status"]);
        Ok(ready.clone())
    })
    .await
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

fn says(report: &Value, text: &str) -> bool {
    report["message"].as_str().is_some_and(|message| message.contains(text))
}
