//! `ccm-restarter` under its own RBAC, with the real API server and controller manager.
//!
//! A cluster is costly, so each test runs several claims side by side, each in a namespace of its own.

mod app;
mod consumers;
mod draining;
mod faults;
mod flags;
mod limit;
mod methods;
mod pacing;
mod reloads;
mod sources;
mod state;
mod windows;

use testbed::kubelet::Kubelet;
use testbed::{Cluster, Controller, ControllerBuilder};

async fn cluster() -> (Cluster, Kubelet) {
    let cluster = Cluster::builder().controller_manager().no_crds().start().await;
    let kubelet = Kubelet::builder(&cluster).nodes(2).start().await;
    (cluster, kubelet)
}

fn restarter(cluster: &Cluster, flags: &str) -> ControllerBuilder {
    Controller::builder(cluster, "ccm-restarter").args(["--settle=0s"]).args(flags.split_whitespace())
}

#[tokio::test]
async fn a_change_restarts_its_consumers_and_nothing_else() {
    let (cluster, _kubelet) = cluster().await;
    let flags = "--shared-namespaces=shared --rollout-patience=1h --log-level=trace";
    let restarter = restarter(&cluster, flags).lead().await;
    let cluster = &cluster;
    tokio::join!(
        sources::each_kind_is_restarted_and_confirmed_on_its_pods(cluster),
        sources::an_unused_key_and_a_metadata_edit_restart_nothing(cluster),
        sources::binary_data_projected_into_an_init_container_and_an_optional_source_count(cluster),
        sources::ccms_are_followed_unasked_with_the_secrets_that_they_read_through_the_api(cluster),
        sources::a_secret_that_changes_while_its_configuration_is_gone_counts(cluster),
        sources::a_bad_entry_and_a_foreign_secret_are_reported_and_the_rest_is_followed(cluster),
        sources::a_misspelt_annotation_is_reported_once_on_a_workload_that_is_not_followed(cluster),
        pacing::a_burst_is_one_restart(cluster),
        pacing::a_missing_source_holds_restarts_until_it_returns(cluster),
        pacing::a_held_restart_takes_in_the_change_that_ends_the_hold(cluster),
        pacing::a_pod_that_waited_for_its_first_secret_is_left_alone(cluster),
        pacing::a_progressing_rollout_ends_first(cluster),
        pacing::the_eleventh_restart_in_ten_minutes_is_deferred(cluster),
        methods::a_reverted_stamp_gives_way_to_eviction(cluster),
        methods::openshifts_operator_is_neither_fought_nor_repeated(cluster),
    );
    for method in ["stamp", "evict"] {
        let selector = format!("keyturn_restarts_total{{method=\"{method}\"}}");
        assert!(restarter.metric(&selector).await.unwrap() >= 1.0);
    }
    sources::no_value_is_kept_or_shown(cluster, &restarter).await;
}

#[tokio::test]
async fn the_consumers_of_a_requests_secret_are_restarted_unasked() {
    let (cluster, _kubelet) = cluster().await;
    let flags = format!("--max-restarts=100 --kubelet-lag={}s", draining::LAG);
    let _restarter = restarter(&cluster, &flags).lead().await;
    let cluster = &cluster;
    tokio::join!(
        consumers::each_kind_restarts_for_that_secret_alone_unless_it_opts_out(cluster),
        consumers::a_first_secret_restarts_nothing_and_its_next_value_does(cluster),
        consumers::a_change_just_before_the_first_sight_counts(cluster),
        consumers::a_missing_source_that_is_not_followed_holds_the_restart(cluster),
        reloads::a_workload_template_or_pod_that_reloads_a_mount_is_spared(cluster),
        reloads::variables_and_sub_paths_are_restarted_all_the_same(cluster),
        reloads::a_pod_that_takes_its_word_back_is_replaced_while_the_old_key_waits(cluster),
        draining::a_rotation_is_one_restart_after_the_kubelets_lag(cluster),
        windows::a_restart_waits_for_the_window_unless_the_key_is_dead(cluster),
        draining::a_pod_made_within_the_lag_is_replaced(cluster),
        draining::each_later_date_restarts_the_pods_that_are_older(cluster),
        methods::the_pods_of_a_rollout_that_refers_to_a_deployment_are_not_that_deployments(cluster),
    );
    // Several of the old keys still wait, and that is no reason to write.
    cluster.quiet().await;
}

#[tokio::test]
async fn a_stuck_restart_is_reported_and_goes_on_when_it_can() {
    let (cluster, _kubelet) = cluster().await;
    let restarter = restarter(&cluster, "--stuck-after=2s --rollout-patience=2s").lead().await;
    let standby = self::restarter(&cluster, "").start().await;
    standby.ready().await;
    tokio::join!(
        methods::a_disruption_budget_is_honoured(&cluster, &restarter, &standby),
        methods::the_next_eviction_waits_for_a_ready_replacement(&cluster),
        methods::a_stale_hash_is_reported_and_nothing_is_evicted(&cluster),
        pacing::a_stuck_rollout_does_not_hold_its_cure_back(&cluster),
        methods::a_refused_stamp_is_reported_with_the_answer(&cluster),
        pacing::a_source_that_stays_missing_counts_as_stuck(&cluster, &restarter),
        pacing::a_paused_deployment_restarts_when_it_is_resumed(&cluster),
    );
    restarter.gauge_is("keyturn_stuck_restarts", 0.0).await;
    restarter.gauge_is("keyturn_stale_pods", 0.0).await;
    assert_eq!(standby.writes(), []);
}

#[tokio::test]
async fn flags_widen_and_narrow_the_reach() {
    let (cluster, _kubelet) = cluster().await;
    flags::a_dry_run_only_reports(&cluster).await;
    let flags = "--reloader --consumers --namespaces=reloader,recreated,listed,consumers,inside";
    let restarter = restarter(&cluster, flags).lead().await;
    tokio::join!(
        flags::reloaders_annotations_are_honoured(&cluster),
        flags::a_secret_that_a_pattern_names_may_be_deleted_and_made_anew(&cluster),
        flags::a_deleted_secret_that_only_reloaders_list_names_holds_no_restart(&cluster),
        flags::with_consumers_every_source_of_a_consumer_is_followed(&cluster),
        flags::other_namespaces_are_not_even_read(&cluster, &restarter),
    );
}
