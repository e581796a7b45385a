//! Requests move between shards, and never have two writers.

use anyhow::ensure;
use serde_json::{Value, json};
use testbed::{Aws, Cloud, Controller, REQUEST, Rig, Signal, eventually, object};

use crate::assert_one_key_each;

const SHARD: &str = "keyturn.dev/shard";

async fn move_to(rig: &Rig<Aws>, request: &str, shard: Option<&str>) {
    rig.patch(REQUEST, request, json!({"metadata": {"labels": {SHARD: shard}}})).await;
}

async fn claimed_by(rig: &Rig<Aws>, request: &str, shard: Value) {
    eventually("the claim has moved", || async {
        let claim = &rig.get(REQUEST, request).await?["metadata"]["annotations"]["keyturn.dev/claimed-by"];
        ensure!(*claim == shard, "it is {claim}");
        Ok(())
    })
    .await;
}

fn wrote(controller: &Controller, name: &str) -> bool {
    controller.writes().iter().any(|call| call.name == name)
}

#[tokio::test]
async fn a_request_has_one_writer_as_it_moves_between_shards() {
    let rig = Rig::start(Aws::start()).await;
    rig.set_mode("Mint").await;
    let shard = |name| rig.cred_controller().args(["--shard", name]);

    // While the Go operator leads, a shard leaves even its own requests alone.
    let spec = |holder| json!({"spec": {"holderIdentity": holder, "leaseDurationSeconds": 3600}});
    rig.apply(object("Lease", "cloud-credential-operator-leader", spec("go-operator"))).await;
    rig.request("blue").label(SHARD, "blue").apply(&rig).await;
    let blue = shard("blue").lead().await;
    assert_eq!(rig.quiet().await, testbed::Activity { api_writes: 0, cloud_calls: 0 });
    rig.apply(object("Lease", "cloud-credential-operator-leader", spec(""))).await;
    let main = rig.cred_controller().lead().await;
    rig.provisioned("blue").await;
    rig.provision("plain").await;
    rig.quiet().await;
    assert!(wrote(&blue, "blue") && wrote(&main, "plain") && !wrote(&blue, "plain") && !wrote(&main, "blue"));

    // Moved in the middle of a mint, a request stays its old shard's until that call is over.
    let held = rig.cloud.faults().on("CreateAccessKey").hold_after();
    rig.request("moved").apply(&rig).await;
    held.hit(1).await;
    move_to(&rig, "moved", Some("blue")).await;
    rig.request("marker").label(SHARD, "blue").spec("providerSpec", Value::Null).apply(&rig).await;
    rig.reports("marker", "CredentialsProvisionFailure", "providerSpec").await;
    assert!(!wrote(&blue, "moved"));
    held.clear();
    claimed_by(&rig, "moved", json!("blue")).await;
    rig.provisioned("moved").await;
    rig.delete(REQUEST, "marker").await;

    let _status = rig.status_controller().lead().await;
    rig.request("orphan").label(SHARD, "green").apply(&rig).await;
    eventually("the ClusterOperator names the request whose shard has no leader", || async {
        let conditions =
            rig.get("ClusterOperator", "cloud-credential").await?["status"]["conditions"].to_string();
        ensure!(conditions.contains("ShardHasNoLeader") && conditions.contains("orphan"), "{conditions}");
        Ok(())
    })
    .await;

    // A claimant that dies keeps its claim until its Lease has expired.
    let green =
        shard("green").args(["--lease-duration=6s", "--renew-deadline=5s", "--renew-every=1s"]).lead().await;
    rig.provisioned("orphan").await;
    green.stop(Signal::KILL).await;
    move_to(&rig, "orphan", None).await;
    claimed_by(&rig, "orphan", Value::Null).await;
    let renewed = green
        .api_calls()
        .into_iter()
        .filter(|call| call.is_write() && call.resource == "leases" && call.code < 300);
    let taken = eventually("the claim is in the audit log", || async {
        main.writes().into_iter().find(|call| call.name == "orphan").ok_or(anyhow::anyhow!("not yet"))
    });
    assert!(taken.await.at.duration_since(renewed.map(|call| call.at).max().unwrap()).as_secs() >= 5);

    rig.quiet().await;
    assert_one_key_each(&rig, &["blue", "plain", "moved", "orphan"].map(str::to_owned)).await;
    assert_eq!(rig.cloud.faults().count("DeleteUser"), 0);
}
