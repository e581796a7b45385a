//! What outsiders break is repaired, and a working key stays until its successor is published.

use anyhow::ensure;
use serde_json::json;
use testbed::aws::{allow, policy, provider_spec};
use testbed::{ApiProxy, Cloud, Flow, HOME, REQUEST, Request, Signal, eventually};

use crate::fixtures::*;

const READER: &str = "cloud-credential-operator-iam-ro";

#[tokio::test]
async fn drift_in_the_secret_and_in_the_cloud_is_repaired() {
    let (rig, controller) = start("Mint").await;
    a_deleted_secret_has_its_successor_before_the_old_key_is_revoked(&rig).await;
    an_edited_file_is_rebuilt_and_foreign_keys_survive(&rig).await;
    a_wrong_value_that_looks_consistent_is_replaced(&rig).await;
    a_stripped_label_comes_back_without_a_new_key(&rig).await;
    a_recreated_namespace_gets_its_secret_again(&rig).await;

    // No watch tells of a change in the cloud, so these are found by the check at start.
    let aws = &rig.cloud;
    let names = ["no-user", "no-key", "inactive", "policy", "tag"];
    let [gone, keyless, inactive, edited, untagged] =
        <[_; 5]>::try_from(futures::future::join_all(names.map(|name| mint(&rig, name))).await).unwrap();
    controller.stop(Signal::TERM).await;
    for user in [&gone, &keyless] {
        aws.admin("iam:DeleteAccessKey", &[("UserName", &user.name), ("AccessKeyId", &user.keys[0])]).await;
    }
    let policy_name = format!("{}-policy", gone.name);
    aws.admin("iam:DeleteUserPolicy", &[("UserName", &gone.name), ("PolicyName", &policy_name)]).await;
    aws.admin("iam:DeleteUser", &[("UserName", &gone.name)]).await;
    let params = [("UserName", &*inactive.name), ("AccessKeyId", &inactive.keys[0]), ("Status", "Inactive")];
    aws.admin("iam:UpdateAccessKey", &params).await;
    let (policy_name, wide) = (format!("{}-policy", edited.name), policy(&[allow(&["*"])]));
    let params = [("UserName", &*edited.name), ("PolicyName", &policy_name), ("PolicyDocument", &wide)];
    aws.admin("iam:PutUserPolicy", &params).await;
    let tag = format!("kubernetes.io/cluster/{}", testbed::CLUSTER_NAME);
    aws.admin("iam:UntagUser", &[("UserName", &untagged.name), ("TagKeys.member.1", &tag)]).await;

    let proxy = ApiProxy::start(&rig).await;
    let _controller = rig.cred_controller().via(&proxy.url()).lead().await;
    for (name, before) in names.into_iter().zip([gone, keyless, inactive, edited, untagged]) {
        eventually(&format!("{name} is repaired"), || async {
            let now = check_minted(&rig, name).await?;
            ensure!(
                (&now.name, &now.policies, &now.tags) == (&before.name, &before.policies, &before.tags),
                "{now:?}"
            );
            ensure!((now.keys == before.keys) == matches!(name, "policy" | "tag"), "{now:?}");
            Ok(())
        })
        .await;
    }
    a_lagging_cache_or_key_list_causes_no_second_key(&rig, &proxy).await;
}

async fn a_lagging_cache_or_key_list_causes_no_second_key(rig: &Rig, proxy: &ApiProxy) {
    proxy.set_flow("secrets", Flow::Hold);
    rig.cloud.hide_new_keys();
    let before = mint(rig, "lagging").await;
    rig.request("lagging").spec("providerSpec", provider_spec(&["iam:ListUsers"])).apply(rig).await;
    assert_eq!(minted(rig, "lagging").await.keys, before.keys);
}

async fn a_deleted_secret_has_its_successor_before_the_old_key_is_revoked(rig: &Rig) {
    let old = rig.provision("replaced").await;
    let revocation = rig.cloud.faults().on("DeleteAccessKey").hold_before();
    rig.delete("Secret", "app/replaced").await;
    revocation.hit(1).await;
    let new = rig.secret("app/replaced").await.expect("published by now");
    assert_ne!(new[KEY_ID], old[KEY_ID]);
    rig.cloud.works(&new).await.unwrap();
    rig.cloud.works(&old).await.unwrap();
    revocation.clear();
    assert_eq!(minted(rig, "replaced").await.keys, [new[KEY_ID].clone()]);
}

async fn an_edited_file_is_rebuilt_and_foreign_keys_survive(rig: &Rig) {
    let before = mint(rig, "edited").await;
    rig.patch("Secret", "app/edited", json!({"stringData": {"credentials": "junk", "theirs": "kept"}})).await;
    assert_eq!(minted(rig, "edited").await, before);
    assert_eq!(rig.secret("app/edited").await.unwrap()["theirs"], "kept");
}

async fn a_wrong_value_that_looks_consistent_is_replaced(rig: &Rig) {
    let old = rig.provision("wrong").await;
    let mut key = old.clone();
    key.insert(KEY_VALUE.into(), "x".repeat(40));
    rig.put_secret("app/wrong", published(&key)).await;
    // Pods may still hold the right value, so that key is retired as in a rotation.
    rig.reports("wrong", "Rotating", "max-overlap").await;
    rig.cloud.works(&old).await.unwrap();
    rig.annotate("CloudCredential", "cluster", "keyturn.dev/max-overlap", "1s").await;
    minted(rig, "wrong").await;
}

async fn a_stripped_label_comes_back_without_a_new_key(rig: &Rig) {
    let before = mint(rig, "unlabelled").await;
    rig.patch("Secret", "app/unlabelled", json!({"metadata": {"labels": null}})).await;
    eventually("the label is back", || async {
        ensure!(rig.get("Secret", "app/unlabelled").await?["metadata"]["labels"][OWNER] == "true");
        Ok(())
    })
    .await;
    assert_eq!(minted(rig, "unlabelled").await, before);
}

async fn a_recreated_namespace_gets_its_secret_again(rig: &Rig) {
    rig.namespace("brief").await;
    rig.request("homeless").secret("brief/key").apply(rig).await;
    let before = minted(rig, "homeless").await;
    rig.remove_namespace("brief").await;
    rig.reports("homeless", "MissingTargetNamespace", "brief").await;
    eventually("the key that nobody holds is revoked", || async {
        let users = users_of(rig, "homeless").await;
        ensure!(users.iter().all(|user| user.keys.is_empty()), "{users:?}");
        Ok(())
    })
    .await;
    rig.namespace("brief").await;
    assert_eq!(minted(rig, "homeless").await.name, before.name);
}

#[tokio::test]
async fn without_the_root_healthy_requests_stay_healthy_and_the_others_wait_for_it() {
    let (rig, controller) = start("").await;
    let spec = provider_spec(&["iam:GetUser", "iam:GetUserPolicy", "iam:ListAccessKeys"]);
    Request::new(READER, spec).secret(&format!("{HOME}/{READER}-creds")).apply(&rig).await;
    let reader = minted(&rig, READER).await;
    let healthy = mint(&rig, "healthy").await;
    let drifted = mint(&rig, "drifted").await;
    mint(&rig, "doomed").await;

    controller.stop(Signal::TERM).await;
    rig.delete("Secret", ROOT).await;
    let policy_name = format!("{}-policy", drifted.name);
    rig.cloud
        .admin("iam:DeleteUserPolicy", &[("UserName", &drifted.name), ("PolicyName", &policy_name)])
        .await;
    let _controller = rig.cred_controller().lead().await;
    rig.request("new").apply(&rig).await;
    rig.delete(REQUEST, "doomed").await;

    rig.reports("new", FAILURE, ROOT).await;
    rig.reports("drifted", FAILURE, ROOT).await;
    rig.reports("doomed", DEPROVISION_FAILURE, ROOT).await;
    rig.cloud.works(&rig.secret("app/doomed").await.unwrap()).await.unwrap();
    eventually("the read-only key has checked the healthy user", || async {
        let calls = rig.cloud.faults().calls();
        ensure!(calls.iter().any(|call| call.caller == reader.keys[0] && call.target == healthy.name));
        Ok(())
    })
    .await;
    rig.quiet().await;
    assert_eq!(check_minted(&rig, "healthy").await.unwrap(), healthy);

    rig.set_root(&rig.root).await;
    minted(&rig, "new").await;
    assert_eq!(minted(&rig, "drifted").await, drifted);
    rig.gone(REQUEST, "doomed").await;
    assert_eq!(users_of(&rig, "doomed").await, []);
}
