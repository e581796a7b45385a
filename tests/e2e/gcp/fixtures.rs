use std::collections::BTreeSet;

use anyhow::{Result, ensure};
use serde_json::json;
pub use testbed::FAILURE;
use testbed::gcp::{self, PROJECT};
use testbed::{Controller, Data, Gcp, REQUEST, Request, condition, eventually};

pub type Rig = testbed::Rig<Gcp>;

pub const INSUFFICIENT: &str = "InsufficientCloudCreds";
pub const ROOT: &str = "kube-system/gcp-credentials";
pub const READ_ONLY: &str = "cloud-credential-operator-gcp-ro-creds";
pub const OWNER: &str = "cloudcredential.openshift.io/credentials-request";
pub const LIST: &str = "storage.buckets.list";
pub const CREATE: &str = "storage.buckets.create";

/// A replaced key lives on for a second only.
pub async fn rig() -> Rig {
    let rig = Rig::start(Gcp::start()).await;
    for bound in ["keyturn.dev/min-overlap", "keyturn.dev/max-overlap"] {
        rig.annotate("CloudCredential", "cluster", bound, "1s").await;
    }
    rig
}

pub async fn start() -> (Rig, Controller) {
    let rig = rig().await;
    let controller = rig.cred_controller().lead().await;
    (rig, controller)
}

pub fn request(name: &str, roles: &[&str], permissions: &[&str]) -> Request {
    Request::new(name, gcp::provider_spec(roles, permissions))
}

pub fn role_name(id: &str) -> String {
    format!("projects/{PROJECT}/roles/{id}")
}

/// A request that is served, as its status and its Secret tell.
#[derive(Clone, Debug, PartialEq)]
pub struct Minted {
    pub account: String,
    /// The full name of its custom role.
    pub role: Option<String>,
    pub secret: Data,
}

async fn check_minted(rig: &Rig, request: &str, permissions: &[&str]) -> Result<Minted> {
    let secret = rig.check_provisioned(request).await?;
    let (account, project) = (rig.cloud.owner(&secret)?, rig.cloud.project());
    let request = rig.get(REQUEST, request).await?;
    let status = &request["status"]["providerStatus"];
    ensure!(status["serviceAccountID"] == account && status["kind"] == "GCPProviderStatus", "{status}");
    ensure!(condition(&request, FAILURE)["status"] != "True", "{}", request["status"]);
    let held = project.permissions_of(&account);
    ensure!(
        held == permissions.iter().map(|name| name.to_string()).collect::<BTreeSet<_>>(),
        "it holds {held:?}"
    );
    let role = status["roleID"].as_str().map(role_name);
    let custom: Vec<_> =
        project.roles_of(&account).into_iter().filter(|it| it.starts_with("projects/")).collect();
    ensure!(role.as_slice() == custom, "it is bound to {custom:?}, and the status is {status}");
    ensure!(status["retiringRoles"].is_null(), "{status}");
    let keys = project.accounts.get(&account).map(|account| &account.keys);
    ensure!(keys.is_some_and(|keys| keys.len() == 1), "{keys:?}");
    let ledgers = rig.select("Secret", testbed::HOME, "keyturn.dev/rotation").await?;
    ensure!(ledgers.is_empty(), "a rotation goes on");
    Ok(Minted { account, role, secret })
}

/// Waits until the request's Secret has its account's only key, which may do just these things.
pub async fn minted(rig: &Rig, request: &str, permissions: &[&str]) -> Minted {
    eventually(&format!("{request} has one key for {permissions:?}"), || {
        check_minted(rig, request, permissions)
    })
    .await
}

pub async fn mint(rig: &Rig, name: &str, permissions: &[&str]) -> Minted {
    request(name, &[], permissions).apply(rig).await;
    minted(rig, name, permissions).await
}

/// A request that an earlier controller has served.
pub async fn record(rig: &Rig, name: &str, permissions: &[&str], account: &str, role_id: &str) {
    let mut request = request(name, &[], permissions);
    request.0["metadata"]["finalizers"] = json!(["cloudcredential.openshift.io/deprovision"]);
    request.apply(rig).await;
    let ids = json!({
        "apiVersion": "cloudcredential.openshift.io/v1",
        "kind": "GCPProviderStatus",
        "serviceAccountID": account,
        "roleID": role_id,
    });
    rig.patch_status(
        REQUEST,
        name,
        json!({"provisioned": true, "lastSyncGeneration": 1, "providerStatus": ids}),
    )
    .await;
}

pub async fn taken_over(rig: &Rig, name: &str) {
    eventually(&format!("Secret {name} is taken over"), || async {
        let secret = rig.get("Secret", &format!("app/{name}")).await?;
        ensure!(secret["metadata"]["annotations"]["keyturn.dev/state"].is_string());
        Ok(())
    })
    .await;
}

/// Makes the controller look at the cloud now, and not at its next hourly check.
pub async fn poke(rig: &Rig, request: &str) {
    rig.annotate(REQUEST, request, "test/poke", fastrand::u64(..).to_string()).await;
}

/// Everything in the project that has this text in its name, written with dashes.
pub fn traces(rig: &Rig, text: &str) -> Vec<String> {
    let project = rig.cloud.project();
    let roles = project
        .roles
        .into_iter()
        .filter(|(_, role)| role.state == gcp::RoleState::Live)
        .map(|(name, _)| name);
    let members = project.bindings.into_iter().flat_map(|binding| binding.members);
    project
        .accounts
        .into_keys()
        .chain(roles)
        .chain(members)
        .filter(|name| name.replace('_', "-").contains(text))
        .collect()
}
