//! What a mint left unfinished is removed, whatever comes next.

use anyhow::ensure;
use serde_json::json;
use testbed::{ApiProxy, Aws, Cloud, Gcp, REQUEST, Rig, Signal, eventually, object};

use crate::fixtures::FAILURE;

const STATIC: &str = "StaticCredentialKept";

async fn none_is_left_of<C: Cloud>(rig: &Rig<C>, request: &str) {
    eventually(&format!("no identity is left of {request}"), || async {
        let all = rig.cloud.identities().await;
        ensure!(all.iter().all(|identity| !identity.name.contains(request)), "{all:?}");
        Ok(())
    })
    .await;
}

async fn a_secret_that_cannot_be_created_costs_no_key_for_each_attempt(rig: &Rig<Aws>, proxy: &ApiProxy) {
    rig.provision("blocked").await;
    let webhook = proxy.faults().on("create secrets").target("app/blocked").fail();
    rig.delete("Secret", "app/blocked").await;
    webhook.hit(3).await;
    assert_eq!(rig.cloud.faults().count("CreateAccessKey"), 2);
    rig.delete(REQUEST, "blocked").await;
    rig.gone(REQUEST, "blocked").await;
}

#[tokio::test]
async fn token_mode_removes_a_killed_mint_and_tells_of_a_key_that_it_cannot_replace() {
    let rig = Rig::start(Aws::start()).await;
    rig.set_mode("Mint").await;
    let proxy = ApiProxy::start(&rig).await;
    let leader = rig.cred_controller().via(&proxy.url()).lead().await;
    a_secret_that_cannot_be_created_costs_no_key_for_each_attempt(&rig, &proxy).await;
    let kept = rig.provision("kept").await;
    // This one has a status before its mint begins.
    let role = "arn:aws:iam::123456789012:role/app";
    rig.request("with-role").provider("statementEntries", 7).apply(&rig).await;
    rig.reports("with-role", FAILURE, "statementEntries").await;
    let unanswered = rig.cloud.faults().on("CreateAccessKey").hold_after();
    rig.request("with-role").provider("stsIAMRoleARN", role).apply(&rig).await;
    rig.request("roleless").apply(&rig).await;
    unanswered.hit(2).await;
    leader.stop(Signal::KILL).await;
    unanswered.clear();
    assert_eq!(rig.cloud.identities().await.len(), 3);

    rig.apply(object(
        "Authentication",
        "cluster",
        json!({"spec": {"serviceAccountIssuer": rig.issuer().url}}),
    ))
    .await;
    rig.set_mode("Manual").await;
    let _leader = leader.respawn();
    none_is_left_of(&rig, "with-role").await;
    none_is_left_of(&rig, "roleless").await;
    assert!(rig.provisioned("with-role").await["credentials"].contains(role));

    assert_eq!(rig.reports("kept", STATIC, "keeps its keys").await["reason"], "NoIdentityNamed");
    assert_eq!(rig.provisioned("kept").await, kept);
    rig.cloud.works(&kept).await.unwrap();
    rig.request("kept")
        .provider("stsIAMRoleARN", role)
        .annotation("keyturn.dev/max-overlap", "0")
        .apply(&rig)
        .await;
    rig.wait_condition(REQUEST, "kept", STATIC, "False").await;
    none_is_left_of(&rig, "kept").await;
}

#[tokio::test]
async fn a_deletion_waits_for_an_account_that_google_made_and_does_not_show_yet() {
    let rig = Rig::start(Gcp::start()).await;
    rig.set_mode("Mint").await;
    let faults = rig.cloud.faults();
    let leader = rig.cred_controller().lead().await;
    let unanswered = faults.on("CreateServiceAccount").hold_after();
    rig.request("unseen").apply(&rig).await;
    unanswered.hit(1).await;
    leader.stop(Signal::KILL).await;
    unanswered.clear();

    let hidden = faults.on("GetServiceAccount").error(404, "");
    rig.delete(REQUEST, "unseen").await;
    let _leader = leader.respawn();
    rig.reports("unseen", "CredentialsDeprovisionFailure", "does not show it yet").await;
    assert_eq!(rig.cloud.identities().await.len(), 1);
    hidden.clear();
    rig.gone(REQUEST, "unseen").await;
    assert_eq!(rig.cloud.identities().await, []);
}
