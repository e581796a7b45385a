//! Handovers that wait for no expiry, and what must not cause one.

use serde_json::json;
use testbed::{ApiProxy, Cluster, Signal, eventually, object};

use crate::fixtures::*;

const PAST: &str = "1999-01-01T00:00:00.000000Z";
const FUTURE: &str = "2999-01-01T00:00:00.000000Z";

#[tokio::test]
async fn a_successor_waits_for_no_expiry_and_takes_no_living_leaders_lease() {
    let cluster = start(Cluster::builder()).await;
    for_each_controller(&cluster, async |seat| {
        every_orderly_exit_releases_the_lease(seat).await;
        a_lease_won_while_stopping_is_released(seat).await;
        a_restarted_container_resumes_and_a_second_process_does_not(seat).await;
        a_deleted_lease_is_recreated_by_its_holder(seat).await;
        seat.had_one_writer_at_a_time().await;
    })
    .await;
    for_each_controller(&cluster, only_a_real_termination_proves_a_death).await;
    for_each_controller(&cluster, the_timestamps_in_a_lease_count_for_nothing).await;
    the_go_operator_and_keyturn_exclude_each_other(Seat { cluster: &cluster, binary: "cred-controller" })
        .await;
}

async fn every_orderly_exit_releases_the_lease(seat: Seat<'_>) {
    let mut leader = seat.replica(LONG).lead().await;
    for signal in [Signal::TERM, Signal::INT] {
        let successor = standby(seat.replica(LONG)).await;
        seat.works().await;
        assert_eq!(successor.writes(), []);
        assert!(leader.stop(signal).await.success());
        seat.works().await;
        leader = successor;
    }
    retire(&leader).await;

    let taken = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    let failed = seat.replica(LONG).env("KEYTURN_METRICS_ADDR", taken.local_addr().unwrap()).start().await;
    failed.logged("--metrics-addr").await;
    assert_eq!(failed.wait().await.code(), Some(1));
    assert_eq!(seat.lease().await.unwrap()["spec"]["holderIdentity"], "");
}

async fn a_lease_won_while_stopping_is_released(seat: Seat<'_>) {
    let proxy = ApiProxy::start(seat.cluster).await;
    let acquisition = proxy.faults().on("update leases").times(1).hold_after();
    let replica = seat.replica(LONG).via(&proxy.url()).start().await;
    acquisition.hit(1).await;
    replica.signal(Signal::TERM);
    replica.logged("stopping").await;
    acquisition.clear();
    assert!(replica.wait().await.success());
    retire(&seat.replica(LONG).lead().await).await;
}

async fn a_restarted_container_resumes_and_a_second_process_does_not(seat: Seat<'_>) {
    let leader = seat.replica(LONG).lead().await;
    let holder = seat.holder().await.unwrap();
    let second = leader.respawn();
    second.logged("on standby").await;
    retire(&second).await;
    assert_eq!(seat.holder().await.unwrap(), holder);

    leader.stop(Signal::KILL).await;
    let work = seat.demand().await;
    let restarted = leader.respawn();
    restarted.leading().await;
    seat.done(&work).await;
    retire(&restarted).await;
}

async fn a_deleted_lease_is_recreated_by_its_holder(seat: Seat<'_>) {
    let leader = seat.replica(LONG).lead().await;
    let rival = standby(seat.replica(LONG)).await;
    let holder = seat.holder().await.unwrap();
    // Frozen, so that the standby has every chance to be first.
    leader.signal(Signal::STOP);
    seat.cluster.delete("Lease", &seat.lease_name()).await;
    assert!(!testbed::quiet("the Lease", || async { seat.lease().await.is_ok() }).await);
    leader.signal(Signal::CONT);
    assert_eq!(eventually("the Lease is back", || seat.holder()).await, holder);
    seat.works().await;
    assert!(!rival.api_calls().iter().any(|call| call.is_write()));
    retire(&rival).await;
    retire(&leader).await;
}

async fn only_a_real_termination_proves_a_death(seat: Seat<'_>) {
    let (cluster, name) = (seat.cluster, format!("{}-pod", seat.binary));
    let spec =
        json!({"serviceAccountName": seat.binary, "containers": [{"name": seat.binary, "image": "keyturn"}]});
    let pod = cluster.create(object("Pod", &name, json!({"spec": spec}))).await;
    let uid = pod["metadata"]["uid"].as_str().unwrap();
    let leader = seat.replica(LONG).env("POD_NAME", &name).env("POD_UID", uid).lead().await;
    let rival = standby(seat.replica(LONG)).await;
    let holder = seat.holder().await.unwrap();
    let report = |reason: &str| {
        let run = json!({"reason": reason, "exitCode": 137, "startedAt": PAST, "finishedAt": FUTURE});
        let container = json!({
            "name": seat.binary, "image": "keyturn", "imageID": "", "ready": false, "restartCount": 0,
            "state": {"terminated": run},
        });
        let conditions = json!([{"type": "Ready", "status": "False"}]);
        cluster.patch_status(
            "Pod",
            &name,
            json!({"conditions": conditions, "containerStatuses": [container]}),
        )
    };
    report("ContainerStatusUnknown").await;
    assert_eq!(testbed::quiet("the Lease", || async { seat.holder().await.unwrap() }).await, holder);
    leader.stop(Signal::KILL).await;
    report("OOMKilled").await;
    rival.leading().await;
    retire(&rival).await;
}

async fn the_timestamps_in_a_lease_count_for_nothing(seat: Seat<'_>) {
    const OTHER: &str = "other__keyturn-1";
    seat.impose(OTHER, 3600, PAST).await;
    let replica = standby(seat.replica(LONG)).await;
    assert_eq!(testbed::quiet("the Lease", || async { seat.holder().await.unwrap() }).await, OTHER);
    seat.impose(OTHER, 1, FUTURE).await;
    replica.leading().await;
    seat.works().await;
    retire(&replica).await;
}

async fn the_go_operator_and_keyturn_exclude_each_other(seat: Seat<'_>) {
    const GO: &str = "0c5a7e52-8d1b-4f63-b0a4-91e7c2d35f68";
    seat.impose(GO, 360, PAST).await;
    let replica = standby(seat.replica(LONG)).await;
    let work = seat.demand().await;
    seat.cluster.quiet().await;
    assert_eq!(replica.writes(), []);
    // This is how client-go releases a Lease.
    seat.impose("", 1, PAST).await;
    seat.done(&work).await;

    seat.impose(GO, 360, PAST).await;
    steps_down(&replica).await;
    let writes = seat.cluster.quiet().await;
    seat.demand().await;
    assert_eq!(seat.cluster.quiet().await, writes);
    retire(&replica).await;
    assert_eq!(seat.holder().await.unwrap(), GO);
}
