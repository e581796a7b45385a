//! `--dry-run`, `--namespaces`, `--consumers` and `--reloader`.

use futures::future::join_all;
use serde_json::{Value, json};
use testbed::{Cluster, Controller, object};

use crate::app::{App, namespace, publish, set, stop};
use crate::restarter;

pub async fn a_dry_run_only_reports(cluster: &Cluster) {
    namespace(cluster, "dry").await;
    let app = App::new(cluster, "Deployment", "dry/app").create().await;
    app.ready().await;
    let restarter = restarter(cluster, "--dry-run").lead().await;
    restarter.gauge_is("keyturn_followed_workloads", 1.0).await;
    set(cluster, "dry/s", "second").await;
    app.event("WouldRestart", "secret/dry/s changed (keys: token)").await;
    stop(&restarter).await;
    assert_eq!(restarter.writes().into_iter().find(|call| call.resource != "events"), None);
}

pub async fn other_namespaces_are_not_even_read(cluster: &Cluster, restarter: &Controller) {
    join_all(["inside", "outside"].map(|name| namespace(cluster, name))).await;
    let outside = App::new(cluster, "Deployment", "outside/app").create().await;
    let inside = App::new(cluster, "Deployment", "inside/app").start().await;
    set(cluster, "outside/s", "second").await;
    set(cluster, "inside/s", "second").await;
    inside.event("Restarted", "secret/inside/s").await;
    outside.assert_untouched().await;
    let namespaced = ["secrets", "configmaps", "pods", "deployments", "daemonsets", "statefulsets"];
    for call in restarter.api_calls().iter().filter(|call| namespaced.contains(&call.resource.as_str())) {
        assert!(!["", "outside"].contains(&call.namespace.as_str()), "{call:?}");
    }
}

pub async fn reloaders_annotations_are_honoured(cluster: &Cluster) {
    namespace(cluster, "reloader").await;
    for (name, mark) in [("ignored", "ignore"), ("marked", "match")] {
        let marks = json!({"metadata": {"annotations": {format!("reloader.stakater.com/{mark}"): "true"}}});
        cluster.create(object("Secret", &format!("reloader/{name}"), marks)).await;
    }
    set(cluster, "reloader/db-1", "first").await;
    let from = ["s", "ignored", "marked"].map(|name| json!({"secretRef": {"name": name}}));
    let exclude = "secrets.exclude.reloader.stakater.com/reload";
    let cases = [
        ("auto", json!({"reloader.stakater.com/auto": "true"}), vec!["marked", "s"]),
        ("search", json!({"reloader.stakater.com/search": "true"}), vec!["marked"]),
        ("pattern", json!({"secret.reloader.stakater.com/reload": "db-.*"}), vec!["db-1"]),
        ("except", json!({"secret.reloader.stakater.com/auto": "true", exclude: "marked"}), vec!["s"]),
    ];
    let start = |(name, annotations, _): &(_, Value, _)| {
        let app = App::new(cluster, "Deployment", &format!("reloader/{name}")).annotated(annotations.clone());
        app.with("main/envFrom", json!(from)).start()
    };
    let apps = join_all(cases.iter().map(start)).await;
    for name in ["ignored", "db-1", "marked", "s"] {
        set(cluster, &format!("reloader/{name}"), "second").await;
    }
    for (app, (_, _, followed)) in apps.iter().zip(cases) {
        let followed: Vec<_> = followed.iter().map(|name| format!("secret/reloader/{name}")).collect();
        join_all(followed.iter().map(|source| app.event("SourceChanged", source))).await;
        app.stamped().await;
        let record = app.record().await.unwrap();
        assert!(record["baseline"].as_object().unwrap().keys().eq(&followed), "{} has {record}", app.key);
    }
    cluster.annotate("Secret", "reloader/s", "reloader.stakater.com/ignore", "yes").await;
    apps[0].event("BadAnnotation", "On secret/reloader/s: Annotation reloader.stakater.com/ignore is").await;
}

pub async fn a_secret_that_a_pattern_names_may_be_deleted_and_made_anew(cluster: &Cluster) {
    namespace(cluster, "recreated").await;
    set(cluster, "recreated/db-1", "first").await;
    let pattern = json!({"secret.reloader.stakater.com/reload": "db-.*"});
    let app = App::new(cluster, "Deployment", "recreated/app").annotated(pattern).start().await;
    cluster.delete("Secret", "recreated/db-1").await;
    app.record_shows("the loss", |record| record["baseline"]["secret/recreated/db-1"]["departed"] == 0).await;
    app.assert_untouched().await;
    set(cluster, "recreated/db-1", "second").await;
    app.event("Restarted", "secret/recreated/db-1 changed").await;
}

pub async fn a_deleted_secret_that_only_reloaders_list_names_holds_no_restart(cluster: &Cluster) {
    namespace(cluster, "listed").await;
    set(cluster, "listed/tracing", "first").await;
    let annotations =
        json!({"secret.reloader.stakater.com/reload": "tracing", "reloader.stakater.com/auto": "true"});
    let app = App::new(cluster, "Deployment", "listed/app").annotated(annotations).start().await;
    cluster.delete("Secret", "listed/tracing").await;
    app.event("SourceMissing", "secret/listed/tracing").await;
    app.assert_untouched().await;
    set(cluster, "listed/s", "second").await;
    app.event("Restarted", "secret/listed/s changed").await;
}

pub async fn with_consumers_every_source_of_a_consumer_is_followed(cluster: &Cluster) {
    namespace(cluster, "consumers").await;
    let plain = |name: &str| App::plain(cluster, "Deployment", &format!("consumers/{name}"));
    let bystander = plain("bystander").create().await;
    let both = json!([{"secretRef": {"name": "minted"}}, {"secretRef": {"name": "s"}}]);
    let app = plain("app").with("main/envFrom", both).create().await;
    publish(cluster, "consumers/minted", "first", Value::Null).await;
    app.followed().await;
    app.ready().await;

    set(cluster, "consumers/s", "second").await;
    app.event("Restarted", "secret/consumers/s changed").await;
    cluster.delete("Secret", "consumers/minted").await;
    app.event("SourceMissing", "secret/consumers/minted").await;
    publish(cluster, "consumers/minted", "second", Value::Null).await;
    app.event("Restarted", "secret/consumers/minted changed").await;
    assert_eq!(bystander.state().await.unwrap(), None);
}
