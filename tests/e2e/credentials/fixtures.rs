use anyhow::{Result, ensure};
use serde_json::{Value, json};
pub use testbed::FAILURE;
use testbed::aws::User;
use testbed::{Aws, Cloud, Controller, Data, REQUEST, condition, data_of, eventually};

pub type Rig = testbed::Rig<Aws>;

pub const ROOT: &str = "kube-system/aws-creds";
pub const DEPROVISION_FAILURE: &str = "CredentialsDeprovisionFailure";
pub const OWNER: &str = "cloudcredential.openshift.io/credentials-request";
pub const LAST_POLICY: &str = "cloudcredential.openshift.io/aws-policy-last-applied";
pub const KEY_ID: &str = "aws_access_key_id";
pub const KEY_VALUE: &str = "aws_secret_access_key";

/// Enough for passthrough, and too little to mint.
pub const PASSTHROUGH_RIGHTS: &[&str] = &[
    "iam:Get*",
    "iam:List*",
    "iam:Simulate*",
    "elasticloadbalancing:*",
    "route53:*",
    "tag:*",
    "s3:*",
    "ec2:*",
];

pub async fn start(mode: &str) -> (Rig, Controller) {
    let rig = Rig::start(Aws::start()).await;
    rig.set_mode(mode).await;
    let controller = rig.cred_controller().lead().await;
    (rig, controller)
}

/// What a consumer's Secret holds for the key in `key`.
pub fn published(key: &Data) -> Data {
    let (id, value) = (&key[KEY_ID], &key[KEY_VALUE]);
    let file = format!("[default]\naws_access_key_id = {id}\naws_secret_access_key = {value}");
    testbed::data([(KEY_ID, id), (KEY_VALUE, value), ("credentials", &file)])
}

/// The IAM user, if the request is provisioned and its Secret has that user's only key, which works.
pub async fn check_minted(rig: &Rig, request: &str) -> Result<User> {
    let secret = rig.check_provisioned(request).await?;
    rig.cloud.works(&secret).await?;
    let user = rig.cloud.owner(&secret).await?;
    ensure!(user.keys.len() == 1, "{user:?}");
    ensure!(secret.get("credentials") == published(&secret).get("credentials"), "the file is not the key's");
    let status = &rig.get(REQUEST, request).await?["status"];
    ensure!(status["providerStatus"]["user"] == user.name, "{status}");
    Ok(user)
}

pub async fn minted(rig: &Rig, request: &str) -> User {
    eventually(&format!("{request} has one working key"), || check_minted(rig, request)).await
}

pub async fn mint(rig: &Rig, request: &str) -> User {
    rig.request(request).apply(rig).await;
    minted(rig, request).await
}

/// Waits until the Secret `app/NAME` holds this key.
pub async fn holds(rig: &Rig, name: &str, key: &Data) {
    eventually(&format!("Secret {name} holds key {}", key[KEY_ID]), || async {
        let found = rig.secret(&format!("app/{name}")).await?;
        ensure!(found == published(key), "it holds {:?}", found.get(KEY_ID));
        Ok(())
    })
    .await;
}

/// The IAM users minted for requests of this name.
pub async fn users_of(rig: &Rig, request: &str) -> Vec<User> {
    let mut users = rig.cloud.users().await;
    let stem = format!("{}-{request}", testbed::CLUSTER_NAME);
    users.retain(|user| user.name.rsplit_once('-').is_some_and(|(start, _)| start == stem));
    users
}

pub async fn root_user(rig: &Rig) -> String {
    rig.cloud.owner(&rig.root).await.unwrap().name
}

pub async fn set_aws_status(rig: &Rig, aws: Value) {
    rig.patch_status("Infrastructure", "cluster", json!({"platformStatus": {"aws": aws}})).await;
}

/// Waits until the condition is False or absent.
pub async fn cleared(rig: &Rig, request: &str, kind: &str) {
    eventually(&format!("{request} is clear of {kind}"), || async {
        let request = rig.get(REQUEST, request).await?;
        ensure!(condition(&request, kind)["status"] != "True", "{}", request["status"]);
        Ok(())
    })
    .await;
}

pub async fn assert_no_key_is_shown(rig: &Rig, controller: &Controller) {
    let secrets = rig.list("Secret", "").await.unwrap();
    let mut shown = controller.log() + &controller.metrics().await.unwrap();
    for kind in [REQUEST, "Event"] {
        shown += &json!(rig.list(kind, "").await.unwrap()).to_string();
    }
    shown.extend(secrets.iter().map(|secret| secret["metadata"].to_string()));
    let values: Vec<_> = secrets.iter().filter_map(|secret| data_of(secret).remove(KEY_VALUE)).collect();
    assert!(!values.is_empty());
    for value in values {
        assert!(!shown.contains(value.trim()), "a secret key is shown outside its Secret");
    }
}
