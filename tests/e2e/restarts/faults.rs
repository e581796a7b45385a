//! Lost answers, refusals and a cache that lags, made by a proxy before the API server.

use anyhow::ensure;
use serde_json::json;
use testbed::{ApiProxy, Cluster, Flow, eventually};

use crate::app::{App, set, stop};
use crate::restarter;

/// Without a controller manager it has no pods, and is stamped for every change at once.
async fn app(cluster: &Cluster, name: &str) -> App {
    cluster.namespace(name).await;
    set(cluster, &format!("{name}/s"), "first").await;
    let app = App::new(cluster, "Deployment", &format!("{name}/app")).create().await;
    app.followed().await;
    app
}

#[tokio::test]
async fn no_fault_of_the_api_server_drops_a_change_or_invents_one() {
    let cluster = &Cluster::builder().no_crds().start().await;
    let proxy = &ApiProxy::start(cluster).await;
    let first = restarter(cluster, "").lead().await;
    let edited = app(cluster, "edited").await;
    let replaced = app(cluster, "replaced").await;
    let second = restarter(cluster, "").via(&proxy.url()).start().await;
    second.ready().await;

    // The next leader's cache misses a new workload, a namesake and a new source.
    proxy.set_flow("deployments", Flow::Hold);
    let created = app(cluster, "created").await;
    cluster.delete("Deployment", &replaced.key).await;
    let replaced = replaced.create().await;
    let uid = replaced.get().await["metadata"]["uid"].take();
    replaced.record_shows("the namesake", |record| record["uid"] == uid).await;
    set(cluster, "edited/t", "first").await;
    cluster.annotate("Deployment", &edited.key, "keyturn.dev/restart-on", "secret/t").await;
    edited.record_shows("the new source", |record| record["baseline"]["secret/edited/t"].is_object()).await;
    stop(&first).await;
    for app in [&created, &replaced, &edited] {
        eventually(&format!("the new leader has looked {} up", app.key), || async {
            let calls = proxy.faults().calls();
            ensure!(
                calls.iter().any(|call| call.op == "get deployments" && call.target == app.key),
                "not yet"
            );
            Ok(())
        })
        .await;
    }
    for secret in ["created/s", "replaced/s", "edited/t"] {
        set(cluster, secret, "second").await;
    }
    proxy.set_flow("deployments", Flow::Pass);
    for app in [&created, &replaced, &edited] {
        app.stamped().await;
        app.owed_nothing().await;
    }

    a_record_whose_answer_was_lost_does_not_outlive_its_cause(cluster, proxy).await;
    a_refusal_is_reported_and_the_change_waits(cluster, proxy).await;
    a_name_in_a_volume_never_becomes_a_path(cluster, proxy).await;
}

async fn a_record_whose_answer_was_lost_does_not_outlive_its_cause(cluster: &Cluster, proxy: &ApiProxy) {
    let app = app(cluster, "unanswered").await;
    let lost = proxy.faults().on("update configmaps").lose_answer();
    set(cluster, "unanswered/s", "second").await;
    app.record_shows("a restart", |record| record["pending"].is_object()).await;
    set(cluster, "unanswered/s", "first").await;
    app.owed_nothing().await;
    lost.clear();
    app.assert_untouched().await;
}

async fn a_refusal_is_reported_and_the_change_waits(cluster: &Cluster, proxy: &ApiProxy) {
    let app = app(cluster, "refused").await;
    let refusal = proxy.faults().on("update configmaps").error(403, "");
    set(cluster, "refused/s", "second").await;
    app.event("FollowFailed", "HTTP 403").await;
    refusal.clear();
    app.stamped().await;
}

async fn a_name_in_a_volume_never_becomes_a_path(cluster: &Cluster, proxy: &ApiProxy) {
    let app = app(cluster, "paths").await;
    let owned = json!({"operator.openshift.io/spec-hash": "abc", "operator.openshift.io/generation": "1"});
    let volumes = json!([{"name": "v", "secret": {"secretName": "../../refused/secrets/s"}}]);
    app.patch(
        json!({"metadata": {"annotations": owned}, "spec": {"template": {"spec": {"volumes": volumes}}}}),
    )
    .await;
    set(cluster, "paths/s", "second").await;
    app.event("RestartSkipped", "secret/paths/s").await;
    assert!(proxy.faults().calls().iter().all(|call| !call.detail.contains("..")));
}
