//! Workloads with no annotation of ours that consume the Secret of a CredentialsRequest.

use futures::future::join_all;
use jiff::Timestamp;
use serde_json::{Value, json};
use testbed::{Cluster, HOME, object};

use crate::app::{App, drain, namespace, next_second, publish, served_namespace, set, stop};
use crate::{cluster, restarter};

pub async fn each_kind_restarts_for_that_secret_alone_unless_it_opts_out(cluster: &Cluster) {
    served_namespace(cluster, "unasked").await;
    set(cluster, "unasked/other", "first").await;
    let both = json!([{"secretRef": {"name": "s"}}, {"secretRef": {"name": "other"}}]);
    let app = |kind, name: &str| App::plain(cluster, kind, &format!("unasked/{}", name.to_lowercase()));
    let start = |kind| app(kind, kind).with("main/envFrom", both.clone()).start();
    let apps = join_all(["Deployment", "DaemonSet", "StatefulSet"].map(start)).await;
    let old = join_all(apps.iter().map(App::ready)).await;

    let opted_out = app("Deployment", "out").annotated(json!({"keyturn.dev/restart": "false"}));
    let bystander = app("Deployment", "bystander").with("main/envFrom", json!([both[1]]));
    let job = app("Job", "job").with("spec/selector", Value::Null).with("pod/restartPolicy", json!("Never"));
    let mut spared = join_all([opted_out, bystander, job].map(App::create)).await;
    // The test plays the Job's controller.
    let uid = spared[2].get().await["metadata"]["uid"].take();
    let owner =
        json!({"apiVersion": "batch/v1", "kind": "Job", "name": "job", "uid": uid, "controller": true});
    spared.push(app("Pod", "bare"));
    for (app, owners) in spared[2..].iter().zip([json!([owner]), json!([])]) {
        let mut pod = app.manifest["spec"]["template"].clone();
        pod["metadata"]["ownerReferences"] = owners;
        cluster.create(object("Pod", &app.key, pod)).await;
    }
    let kept = join_all(spared.iter().map(App::ready)).await;

    set(cluster, "unasked/other", "second").await;
    publish(cluster, "unasked/s", "second", Value::Null).await;
    for (app, old) in apps.iter().zip(&old) {
        app.replaced(old).await;
        assert!(!app.event("Restarted", "secret/unasked/s changed").await.contains("other"));
        let record = app.record().await.unwrap();
        assert!(record["baseline"].as_object().unwrap().keys().eq(["secret/unasked/s"]), "{record}");
    }
    for (app, kept) in spared.iter().zip(kept) {
        assert_eq!((app.state().await.unwrap(), app.pod_uids().await), (None, kept), "{}", app.key);
    }
}

pub async fn a_first_secret_restarts_nothing_and_its_next_value_does(cluster: &Cluster) {
    namespace(cluster, "early").await;
    let from = json!([{"secretRef": {"name": "minted"}}]);
    let app = App::plain(cluster, "Deployment", "early/app").with("main/envFrom", from).create().await;
    next_second().await;
    publish(cluster, "early/minted", "first", Value::Null).await;
    app.followed().await;
    let old = app.ready().await;
    app.assert_untouched().await;

    publish(cluster, "early/minted", "second", Value::Null).await;
    app.replaced(&old).await;
}

/// A request adopts the Secret, so the write that makes it of interest also changes it.
pub async fn a_change_just_before_the_first_sight_counts(cluster: &Cluster) {
    namespace(cluster, "adopted").await;
    let app = App::plain(cluster, "Deployment", "adopted/app").create().await;
    let old = app.ready().await;
    next_second().await;
    publish(cluster, "adopted/s", "second", Value::Null).await;
    app.replaced(&old).await;
    app.event("Restarted", "secret/adopted/s changed just before it was followed").await;
}

pub async fn a_missing_source_that_is_not_followed_holds_the_restart(cluster: &Cluster) {
    served_namespace(cluster, "lacking").await;
    set(cluster, "lacking/other", "first").await;
    let both = json!([{"secretRef": {"name": "s"}}, {"secretRef": {"name": "other"}}]);
    let app = App::plain(cluster, "StatefulSet", "lacking/app").with("main/envFrom", both).start().await;
    cluster.delete("Secret", "lacking/other").await;
    publish(cluster, "lacking/s", "second", Value::Null).await;
    app.record_shows("a held restart", |record| record["pending"]["turn"] == "wanted").await;
    app.event("RestartDeferred", "secret/lacking/other").await;
    assert_eq!(app.stamp().await, Value::Null);
    set(cluster, "lacking/other", "first").await;
    app.event("Restarted", "secret/lacking/s").await;
}

#[tokio::test]
async fn an_upgrade_restarts_only_what_an_old_key_waits_for_and_no_later_change_is_missed() {
    let (cluster, _kubelet) = cluster().await;
    let start = async |name: &str| {
        served_namespace(&cluster, name).await;
        let app = App::plain(&cluster, "Deployment", &format!("{name}/app")).create().await;
        app.ready().await;
        app
    };
    let (stale, awaited, revoked) = tokio::join!(start("stale"), start("awaited"), start("revoked"));

    // The first release left its key, followed none of these, and let their pods fall behind.
    let key = json!({"stringData": {"key": "k".repeat(32)}});
    let key = cluster.create(object("Secret", &format!("{HOME}/ccm-restarter-key"), key)).await;
    next_second().await;
    publish(&cluster, "stale/s", "second", Value::Null).await;
    publish(&cluster, "awaited/s", "second", Value::Null).await;
    drain(&cluster, "awaited/s", Timestamp::now().to_string()).await;
    let first = restarter(&cluster, "").lead().await;
    first.gauge_is("keyturn_followed_workloads", 3.0).await;
    awaited.event("Restarted", "the old one waits").await;
    cluster.quiet().await;
    for app in [&stale, &revoked] {
        app.assert_untouched().await;
        assert_eq!(app.reasons().await, [""; 0]);
    }
    assert_eq!(cluster.get("Secret", "ccm-restarter-key").await.unwrap()["data"], key["data"]);

    // While no restarter runs, a consumer comes and falls behind, a Secret goes, and a record is lost.
    stop(&first).await;
    let unseen = start("unseen").await;
    next_second().await;
    publish(&cluster, "unseen/s", "second", Value::Null).await;
    cluster.delete("Secret", "revoked/s").await;
    cluster.delete("ConfigMap", &testbed::key_of(&awaited.state().await.unwrap().unwrap())).await;
    let old = awaited.ready().await;
    drain(&cluster, "awaited/s", Timestamp::now().to_string()).await;
    let _second = restarter(&cluster, "").lead().await;
    unseen.event("Restarted", "secret/unseen/s").await;
    awaited.event("BaselineLost", "its record is gone").await;
    awaited.replaced(&old).await;
    revoked.event("SourceMissing", "secret/revoked/s").await;
    publish(&cluster, "revoked/s", "second", Value::Null).await;
    revoked.event("Restarted", "secret/revoked/s changed").await;
    stale.assert_untouched().await;
}
