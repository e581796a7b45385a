//! The shipped Deployments, under the real controller manager and the kubelet stand-in.

use anyhow::{Context, ensure};
use jiff::Timestamp;
use serde_json::json;
use testbed::{Cluster, HOME, Install, Kubelet, eventually, install};

use crate::fixtures::*;

#[tokio::test]
async fn rollouts_and_crashes_hand_over_at_once_with_one_replica_or_three() {
    let cluster = start(Cluster::builder().no_crds().controller_manager()).await;
    let kubelet = Kubelet::start(&cluster).await;
    Install::overlay("kubernetes")
        .setting("KEYTURN_LEASE_DURATION", "3h")
        .setting("KEYTURN_RENEW_DEADLINE", "2h")
        .setting("KEYTURN_RENEW_EVERY", "1h")
        .apply(&cluster)
        .await;
    install::all_rolled_out(&cluster).await;

    for_each_controller(&cluster, async |seat| {
        seat.works().await;
        roll(seat, "RollingUpdate").await;
        roll(seat, "Recreate").await;
        crash(seat, &kubelet).await;
        cluster.patch("Deployment", seat.binary, json!({"spec": {"replicas": 3}})).await;
        install::rolled_out(&cluster, &format!("{HOME}/{}", seat.binary)).await;
        roll(seat, "RollingUpdate").await;
        roll(seat, "Recreate").await;
    })
    .await;

    // With no restart, only the kubelet's report can move the Lease.
    kubelet.hold_restarts(true);
    for_each_controller(&cluster, async |seat| {
        crash(seat, &kubelet).await;
        seat.had_one_writer_at_a_time().await;
    })
    .await;
}

/// Replaces every pod, while work keeps coming.
async fn roll(seat: Seat<'_>, strategy: &str) {
    let before = seat.holder().await.unwrap();
    let surge = (strategy == "RollingUpdate").then(|| json!({"maxSurge": 1, "maxUnavailable": 0}));
    let spec = json!({
        "strategy": {"type": strategy, "rollingUpdate": surge},
        "template": {"metadata": {"annotations": {"round": fastrand::u64(..).to_string()}}},
    });
    seat.cluster.patch("Deployment", seat.binary, json!({"spec": spec})).await;
    let work = async {
        loop {
            seat.works().await;
            tokio::time::sleep(std::time::Duration::from_millis(500)).await;
        }
    };
    let deployment = format!("{HOME}/{}", seat.binary);
    tokio::select! {
        () = install::rolled_out(seat.cluster, &deployment) => {}
        () = work => {}
    }
    is_succeeded(seat, &before).await;
}

async fn crash(seat: Seat<'_>, kubelet: &Kubelet) {
    eventually("the kubelet's clock, which counts seconds, has moved on since the acquisition", || async {
        let lease = seat.lease().await?;
        let acquired: Timestamp = lease["spec"]["acquireTime"].as_str().context("no time")?.parse()?;
        ensure!(Timestamp::now().as_second() > acquired.as_second(), "not yet");
        Ok(())
    })
    .await;
    let before = seat.holder().await.unwrap();
    install::leader(seat.cluster, kubelet, seat.binary).await.unwrap().kill();
    is_succeeded(seat, &before).await;
}

async fn is_succeeded(seat: Seat<'_>, holder: &str) {
    eventually(&format!("another {} leads", seat.binary), || async {
        ensure!(seat.holder().await? != holder, "{holder} still holds the Lease");
        Ok(())
    })
    .await;
    seat.works().await;
}
