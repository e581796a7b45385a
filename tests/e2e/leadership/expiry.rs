//! Leaders that go silent, freeze or lose the API server.

use anyhow::ensure;
use testbed::install::CONTROLLERS;
use testbed::{ApiProxy, Cluster, Signal, eventually};

use crate::fixtures::*;

#[tokio::test]
async fn a_lost_leader_is_replaced_when_its_lease_expires_and_starts_no_write_after() {
    let cluster = start(Cluster::builder()).await;
    for_each_controller(&cluster, async |seat| {
        a_silent_loss_ends_with_the_lease(seat).await;
        a_frozen_leader_wakes_as_a_standby(seat).await;
        a_leader_that_is_cut_off_stops_before_its_rival_starts(seat).await;
        seat.had_one_writer_at_a_time().await;
    })
    .await;
}

async fn a_silent_loss_ends_with_the_lease(seat: Seat<'_>) {
    let leader = seat.replica(SHORT).lead().await;
    let rival = standby(seat.replica(LONG)).await;
    leader.stop(Signal::KILL).await;
    seat.works().await;
    rival.leading().await;
    retire(&rival).await;
}

async fn a_frozen_leader_wakes_as_a_standby(seat: Seat<'_>) {
    let frozen = seat.replica(SHORT).lead().await;
    seat.works().await;
    // A write that is on its way when the process freezes is not one that it starts afterwards.
    testbed::quiet("the leader", || async { frozen.writes().len() }).await;
    frozen.signal(Signal::STOP);
    let rival = seat.replica(LONG).lead().await;
    seat.works().await;
    // The rival sleeps in turn, so that there is work which only a wrongful leader would do.
    rival.signal(Signal::STOP);
    let work = seat.demand().await;
    frozen.signal(Signal::CONT);
    frozen.logged("lost leadership").await;
    testbed::quiet("the woken replica", || async { frozen.writes().len() }).await;
    assert!(!frozen.is_leader().await.unwrap());
    rival.signal(Signal::CONT);
    seat.done(&work).await;
    retire(&frozen).await;
    retire(&rival).await;
}

async fn a_leader_that_is_cut_off_stops_before_its_rival_starts(seat: Seat<'_>) {
    let proxy = ApiProxy::start(seat.cluster).await;
    let isolated = seat.replica(SHORT).via(&proxy.url()).lead().await;
    proxy.black_hole();
    let rival = seat.replica(LONG).lead().await;
    assert!(!isolated.is_leader().await.unwrap());
    proxy.restore().await;
    seat.works().await;
    assert!(!isolated.is_leader().await.unwrap());
    retire(&rival).await;
    seat.works().await;
    retire(&isolated).await;
}

#[tokio::test]
async fn a_hanging_renewal_costs_no_term_and_after_an_outage_exactly_one_replica_works() {
    let cluster = start(Cluster::builder()).await;
    for_each_controller(&cluster, a_hanging_renewal_is_given_up_and_tried_again).await;

    let mut pairs = Vec::new();
    for binary in CONTROLLERS {
        let seat = Seat { cluster: &cluster, binary };
        pairs.push((seat, [seat.replica(SHORT).lead().await, standby(seat.replica(SHORT)).await]));
    }
    cluster.stop_api_server().await;
    // Not a wait for an effect: the outage has to outlast the Lease.
    tokio::time::sleep(std::time::Duration::from_secs(9)).await;
    for replica in pairs.iter().flat_map(|(_, pair)| pair) {
        steps_down(replica).await;
    }
    cluster.start_api_server().await;
    for (seat, [first, second]) in &pairs {
        seat.works().await;
        eventually(&format!("exactly one {} leads", seat.binary), || async {
            ensure!(first.is_leader().await? != second.is_leader().await?, "both or neither do");
            Ok(())
        })
        .await;
        assert_eq!([first.exited(), second.exited()], [None; 2]);
    }
}

async fn a_hanging_renewal_is_given_up_and_tried_again(seat: Seat<'_>) {
    let proxy = ApiProxy::start(seat.cluster).await;
    let eager = ["--lease-duration", "3h", "--renew-deadline", "2h", "--renew-every", "1s"];
    let leader = seat.replica(eager).via(&proxy.url()).lead().await;
    proxy.faults().on("update leases").times(1).hang().hit(1).await;
    let stuck = seat.lease().await.unwrap()["spec"]["renewTime"].take();
    seat.works().await;
    eventually("a later renewal gets through", || async {
        ensure!(seat.lease().await?["spec"]["renewTime"] != stuck, "none has");
        Ok(())
    })
    .await;
    assert_eq!(leader.metric("keyturn_leader_terms_total").await.unwrap(), 1.0);
    retire(&leader).await;
}
