//! When a restart happens.

use serde_json::{Value, json};
use testbed::kubelet::UNREADY;
use testbed::{Cluster, Controller};

use crate::app::{App, namespace, set};

/// A workload without pods, which is stamped for every change at once.
async fn empty(cluster: &Cluster, name: &str) -> App {
    namespace(cluster, name).await;
    App::new(cluster, "Deployment", &format!("{name}/app")).with("spec/replicas", json!(0)).start().await
}

pub async fn a_burst_is_one_restart(cluster: &Cluster) {
    // On a starved machine a second can pass between two edits, which rightly makes two bursts.
    for attempt in 0..20 {
        let app = empty(cluster, &format!("burst-{attempt}")).await;
        for edit in 0..5 {
            let patch = json!({"stringData": {format!("edit-{edit}"): "x"}});
            cluster.patch("Secret", &format!("{}/s", app.namespace()), patch).await;
            tokio::time::sleep(std::time::Duration::from_millis(100)).await;
        }
        app.event("Restarted", "edit-4").await;
        if app.get().await["metadata"]["generation"] == 2 {
            return;
        }
    }
    panic!("no burst was merged");
}

pub async fn the_eleventh_restart_in_ten_minutes_is_deferred(cluster: &Cluster) {
    let app = empty(cluster, "flapping").await;
    for restart in 1..=10 {
        set(cluster, "flapping/s", &restart.to_string()).await;
        let counted =
            |record: &Value| record["restarts"][restart - 1].is_string() && record["pending"].is_null();
        app.record_shows("one more restart", counted).await;
    }
    let last = app.stamp().await;
    set(cluster, "flapping/s", "eleventh").await;
    app.event("RestartDeferred", "ten restarts").await;
    assert_eq!(app.stamp().await, last);
    assert!(app.record().await.unwrap()["pending"].is_object());
}

/// A workload whose Secret `other` has changed while its Secret `s` is missing.
async fn held(cluster: &Cluster, name: &str) -> App {
    let [s, other] = ["s", "other"].map(|secret| format!("{name}/{secret}"));
    namespace(cluster, name).await;
    set(cluster, &other, "first").await;
    let both = json!([{"secretRef": {"name": "s"}}, {"secretRef": {"name": "other"}}]);
    let app =
        App::new(cluster, "Deployment", &format!("{name}/app")).with("main/envFrom", both).start().await;
    cluster.delete("Secret", &s).await;
    app.event("SourceMissing", &format!("secret/{s}")).await;
    set(cluster, &other, "second").await;
    app.record_shows("a held restart", |record| record["pending"]["hadPods"] == true).await;
    assert_eq!(app.stamp().await, Value::Null);
    app
}

pub async fn a_held_restart_takes_in_the_change_that_ends_the_hold(cluster: &Cluster) {
    let app = held(cluster, "returning").await;
    set(cluster, "returning/s", "second").await;
    app.event("Restarted", "secret/returning/s").await;
    assert_eq!(app.get().await["metadata"]["generation"], 2);
}

pub async fn a_missing_source_holds_restarts_until_it_returns(cluster: &Cluster) {
    let app = held(cluster, "missing").await;
    set(cluster, "missing/s", "first").await;
    assert!(!app.event("Restarted", "secret/missing/other").await.contains("missing/s"));
}

pub async fn a_source_that_stays_missing_counts_as_stuck(cluster: &Cluster, restarter: &Controller) {
    let app = empty(cluster, "gone").await;
    let gauge = "keyturn_stuck_restarts{reason=\"source_missing\"}";
    cluster.delete("Secret", "gone/s").await;
    app.event("RestartStuck", "secret/gone/s").await;
    restarter.gauge_is(gauge, 1.0).await;
    set(cluster, "gone/s", "first").await;
    restarter.gauge_is(gauge, 0.0).await;
    app.assert_untouched().await;
}

pub async fn a_pod_that_waited_for_its_first_secret_is_left_alone(cluster: &Cluster) {
    namespace(cluster, "bootstrap").await;
    let from = json!([{"secretRef": {"name": "minted"}}]);
    let app = App::new(cluster, "Deployment", "bootstrap/app").with("main/envFrom", from).create().await;
    app.followed().await;
    set(cluster, "bootstrap/minted", "first").await;
    app.record_shows("the Secret", |record| record["baseline"]["secret/bootstrap/minted"]["present"] == true)
        .await;
    app.assert_untouched().await;
}

/// A Deployment with one ready pod, and one of a newer template that does not become ready.
async fn mid_rollout(cluster: &Cluster, name: &str) -> (App, String) {
    namespace(cluster, name).await;
    let app = App::new(cluster, "Deployment", &format!("{name}/app")).start().await;
    app.annotate_template(UNREADY, json!("true")).await;
    let unready = super::methods::unready_pod(&app).await;
    (app, unready)
}

pub async fn a_progressing_rollout_ends_first(cluster: &Cluster) {
    let (app, unready) = mid_rollout(cluster, "rolling").await;
    set(cluster, "rolling/s", "second").await;
    app.record_shows("a waiting restart", |record| record["pending"]["hadPods"] == true).await;
    assert_eq!(app.stamp().await, Value::Null);
    cluster.annotate("Pod", &unready, UNREADY, Value::Null).await;
    app.stamped().await;
}

pub async fn a_stuck_rollout_does_not_hold_its_cure_back(cluster: &Cluster) {
    let (app, _) = mid_rollout(cluster, "wedged").await;
    set(cluster, "wedged/s", "second").await;
    app.stamped().await;
    app.event("RestartStuck", "the rollout does not advance").await;
    assert_eq!(app.evictions(), 0);
    app.annotate_template(UNREADY, Value::Null).await;
    app.event("Restarted", "secret/wedged/s").await;
}

pub async fn a_paused_deployment_restarts_when_it_is_resumed(cluster: &Cluster) {
    namespace(cluster, "paused").await;
    let app = App::new(cluster, "Deployment", "paused/app").start().await;
    app.patch(json!({"spec": {"paused": true}})).await;
    set(cluster, "paused/s", "second").await;
    app.event("RestartStuck", "paused").await;
    app.patch(json!({"spec": {"paused": false}})).await;
    app.event("Restarted", "secret/paused/s").await;
}
