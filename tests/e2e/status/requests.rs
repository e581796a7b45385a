//! Degraded and Progressing name the requests behind them.

use jiff::{SignedDuration, Timestamp};
use serde_json::{Value, json};
use testbed::{
    APP, Aws, Cloud, Cluster, FAILURE, HOME, REQUEST, Request, Rig, Signal, aws, condition, object,
};

use crate::fixtures::*;

fn request(key: &str) -> Request {
    Request::new(key, aws::provider_spec(&["s3:ListAllMyBuckets"]))
}

fn served(generation: u32) -> Value {
    json!({"provisioned": true, "lastSyncGeneration": generation, "conditions": []})
}

fn failing_for(seconds: i64) -> Value {
    let since = format!("{:.0}", Timestamp::now() - SignedDuration::from_secs(seconds));
    let failure = json!({
        "type": FAILURE, "status": "True", "reason": FAILURE, "message": "the cloud said no",
        "lastTransitionTime": since,
    });
    json!({"provisioned": false, "lastSyncGeneration": 1, "conditions": [failure]})
}

/// The test plays cred-controller, so that it can date the failures. The grace is the default.
#[tokio::test]
async fn degraded_waits_five_minutes_and_progressing_follows_generations() {
    let cluster = Cluster::builder().openshift().start().await;
    cluster.namespace(APP).await;
    set_platform(&cluster, "AWS").await;
    lead(&cluster, CRED_LEASE).await;
    let status = controller(&cluster, "status-controller").lead().await;
    settles_at(&cluster, VERSION).await;

    request("app/one").apply(&cluster).await;
    says(&cluster, "Progressing", "True Reconciling", "0 of 1 credentials requests provisioned").await;
    cluster.patch_status(REQUEST, "app/one", served(1)).await;
    says(&cluster, "Progressing", "False AsExpected", "").await;
    request("app/one").secret("app/elsewhere").apply(&cluster).await;
    says(&cluster, "Progressing", "True Reconciling", "Waiting: app/one.").await;

    cluster.patch_status(REQUEST, "app/one", failing_for(0)).await;
    says(&cluster, "Degraded", "False RecentFailures", "app/one").await;
    // The rest of the grace ends with no event.
    cluster.patch_status(REQUEST, "app/one", failing_for(297)).await;
    says(&cluster, "Degraded", "True CredentialsFailing", "the cloud said no").await;

    // A failing request keeps Progressing True, and that must not hide it during a cluster's upgrade.
    set_cluster_version(&cluster, "next", true).await;
    let upgrading = says(&cluster, "Upgradeable", "False ErrorDeterminingUpgradeable", "").await;
    assert_eq!(condition(&upgrading, "Degraded")["status"], "True");
    status.stop(Signal::TERM).await;
    let status = controller(&cluster, "status-controller").env("RELEASE_VERSION", "4.21.0").lead().await;
    let held = says(&cluster, "Degraded", "False UpgradeInProgress", "CredentialsFailing").await;
    assert_eq!(version_of(&held), VERSION);
    status.stop(Signal::TERM).await;

    cluster.patch_status(REQUEST, "app/one", served(2)).await;
    let status = controller(&cluster, "status-controller").args(["--degraded-after", "1s"]).lead().await;
    says(&cluster, "Degraded", "False AsExpected", "").await;
    a_request_whose_shard_has_no_leader_is_reported(&cluster).await;
    a_burst_is_merged_and_its_message_is_sorted_and_bounded(&cluster).await;
    status.stop(Signal::TERM).await;

    let _status = controller(&cluster, "status-controller").args(["--request-namespaces", HOME]).lead().await;
    says(&cluster, "Degraded", "False AsExpected", "").await;
}

async fn a_request_whose_shard_has_no_leader_is_reported(cluster: &Cluster) {
    request("app/sharded").label("keyturn.dev/shard", "blue").apply(cluster).await;
    says(cluster, "Degraded", "False TenantRequestsInvalid", "app/sharded").await;
    hold(cluster, &format!("{CRED_LEASE}-blue"), "", 1).await;
    says(cluster, "Progressing", "True ShardHasNoLeader", "app/sharded (blue)").await;
    says(cluster, "Degraded", "True ShardHasNoLeader", "app/sharded (blue)").await;
    lead(cluster, &format!("{CRED_LEASE}-blue")).await;
    says(cluster, "Degraded", "False AsExpected", "").await;
    cluster.delete(REQUEST, "app/sharded").await;
}

async fn a_burst_is_merged_and_its_message_is_sorted_and_bounded(cluster: &Cluster) {
    const COUNT: usize = 40;
    let (writes, start) = (cluster.quiet().await, std::time::Instant::now());
    for index in (0..COUNT).rev() {
        let key = format!("app/r{index:02}");
        request(&key).apply(cluster).await;
        cluster.patch_status(REQUEST, &key, failing_for(600)).await;
    }
    let named = Vec::from_iter((0..5).map(|index| format!("app/r0{index} ({FAILURE}: the cloud said no)")));
    let message = format!(
        "40 of 41 credentials requests are failing to sync. Failing: {} and 35 more.",
        named.join(", ")
    );
    says(cluster, "Degraded", "True CredentialsFailing", &message).await;
    // One write a second for details, however slow the machine, and a few for changes of status.
    let (made, allowed) = (cluster.writes().len() - writes, start.elapsed().as_secs() as usize + 10);
    assert!(made <= allowed, "{made} writes for {} changes", 2 * COUNT);
}

#[tokio::test]
async fn real_failures_reach_the_cluster_operator_and_unserved_requests_do_not() {
    let rig = Rig::start(Aws::start()).await;
    rig.set_mode("Passthrough").await;
    rig.delete("Secret", rig.cloud.root_secret()).await;
    let _cred = unhurried(rig.cred_controller()).lead().await;
    let _status = unhurried(rig.status_controller()).args(["--degraded-after", "1s"]).lead().await;

    a_missing_root_is_named_in_full(&rig).await;
    a_bad_root_degrades_though_the_request_stays_provisioned(&rig).await;
    a_tenants_mistakes_degrade_nothing(&rig).await;
    requests_that_are_not_served_raise_nothing(&rig).await;
}

async fn a_missing_root_is_named_in_full(rig: &Rig<Aws>) {
    rig.request("app/one").apply(rig).await;
    let operator = says(rig, "Degraded", "True CredentialsFailing", "kube-system/aws-creds").await;
    for kind in ["Degraded", "Progressing"] {
        let message = condition(&operator, kind)["message"].to_string();
        assert!(message.contains("app/one") && message.contains("kube-system/aws-creds"), "{message}");
    }
    rig.set_root(&rig.root).await;
    rig.provisioned("app/one").await;
    says(rig, "Degraded", "False AsExpected", "").await;
    says(rig, "Progressing", "False AsExpected", "").await;
}

async fn a_bad_root_degrades_though_the_request_stays_provisioned(rig: &Rig<Aws>) {
    rig.set_root(&rig.cloud.refused_root().await).await;
    says(rig, "Degraded", "True CredentialsFailing", "RootCredentialRefused: ").await;
    rig.put_secret(rig.cloud.root_secret(), [("wrong", "key")]).await;
    says(rig, "Degraded", "True CredentialsFailing", "RootCredentialMalformed: ").await;
    assert_eq!(rig.get(REQUEST, "app/one").await.unwrap()["status"]["provisioned"], true);
    rig.set_root(&rig.root).await;
    says(rig, "Degraded", "False AsExpected", "").await;
}

async fn a_tenants_mistakes_degrade_nothing(rig: &Rig<Aws>) {
    rig.put_secret("app/taken", [("mine", "1")]).await;
    rig.request("app/taken").apply(rig).await;
    rig.request("app/no-spec").spec("providerSpec", Value::Null).apply(rig).await;
    rig.request("app/reaching").secret("default/reaching").apply(rig).await;
    says(rig, "Degraded", "False TenantRequestsInvalid", "3 of 4").await;
    says(rig, "Progressing", "False AsExpected", "").await;
    for key in ["app/taken", "app/no-spec", "app/reaching"] {
        rig.delete(REQUEST, key).await;
    }

    // A bad setting is the admin's fault, though only a tenant's request shows it.
    rig.annotate("CloudCredential", "cluster", "keyturn.dev/max-age", "1,000h").await;
    rig.set_mode("Mint").await;
    says(rig, "Degraded", "True CredentialsFailing", "is ambiguous").await;
    rig.annotate("CloudCredential", "cluster", "keyturn.dev/max-age", "P90D").await;
    says(rig, "Degraded", "False AsExpected", "").await;
    rig.set_mode("Passthrough").await;
}

async fn requests_that_are_not_served_raise_nothing(rig: &Rig<Aws>) {
    rig.request("no-spec").spec("providerSpec", Value::Null).apply(rig).await;
    rig.request("no-secret").spec("secretRef", json!({})).apply(rig).await;
    says(rig, "Degraded", "True CredentialsFailing", "2 of 3").await;

    // Both keep their failure conditions.
    rig.set_mode("Manual").await;
    let manual = says(rig, "Available", "True OperatorDisabledByAdmin", "").await;
    assert_eq!(
        ["Degraded", "Progressing"].map(|kind| &condition(&manual, kind)["reason"]),
        ["AsExpected"; 2]
    );
    let issuer = json!({"spec": {"serviceAccountIssuer": "https://issuer.example"}});
    rig.apply(object("Authentication", "cluster", issuer)).await;
    says(rig, "Degraded", "True CredentialsFailing", "/no-spec").await;
    rig.delete("Authentication", "cluster").await;
    rig.set_mode("Passthrough").await;
    says(rig, "Available", "True AsExpected", "").await;

    for key in ["no-spec", "no-secret"] {
        rig.request(key).spec("providerSpec", json!({"kind": "GCPProviderSpec"})).apply(rig).await;
        rig.reports(key, "Ignored", "").await;
    }
    says(rig, "Degraded", "False AsExpected", "").await;
    says(rig, "Progressing", "False AsExpected", "").await;
}
