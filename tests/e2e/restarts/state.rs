//! The baseline through installs, failovers, downtime and its own loss.

use anyhow::ensure;
use futures::future::join_all;
use futures::{StreamExt, stream};
use serde_json::json;
use testbed::{Cluster, HOME, eventually, key_of, object};

use crate::app::{App, STATE, namespace, next_second, set, stop};
use crate::{cluster, restarter};

const FOLLOWED: &str = "keyturn_followed_workloads";

#[tokio::test]
async fn only_a_change_restarts_and_none_is_missed() {
    let (cluster, _kubelet) = cluster().await;
    let start = async |name: &str| {
        namespace(&cluster, name).await;
        let app = App::new(&cluster, "Deployment", &format!("{name}/app")).create().await;
        app.ready().await;
        app
    };
    let (steady, changed, renewed) = tokio::join!(start("steady"), start("changed"), start("renewed"));

    // An install, then a failover to a newer version.
    let first = restarter(&cluster, "").lead().await;
    first.gauge_is(FOLLOWED, 3.0).await;
    let second = restarter(&cluster, "").env("RELEASE_VERSION", "9.9.9").start().await;
    second.ready().await;
    stop(&first).await;
    second.gauge_is(FOLLOWED, 3.0).await;
    cluster.quiet().await;
    assert_eq!(second.writes(), []);
    join_all([&steady, &changed, &renewed].map(App::assert_untouched)).await;

    // Two changes during downtime, after one of which someone replaced the pod.
    stop(&second).await;
    set(&cluster, "changed/s", "second").await;
    set(&cluster, "renewed/s", "second").await;
    let old = renewed.ready().await;
    next_second().await;
    cluster.delete("Pod", &key_of(&renewed.pods().await.unwrap()[0])).await;
    renewed.replaced(&old).await;
    let third = restarter(&cluster, "").lead().await;
    changed.event("Restarted", "secret/changed/s").await;
    renewed.event("RestartSkipped", "secret/renewed/s").await;
    join_all([&steady, &renewed].map(App::assert_untouched)).await;

    // The loss of the key, with one record deleted and one from another version.
    stop(&third).await;
    let stamp = changed.stamp().await;
    cluster.delete("Secret", "ccm-restarter-key").await;
    cluster.delete("ConfigMap", &key_of(&changed.state().await.unwrap().unwrap())).await;
    let future = json!({"data": {"record": r#"{"format": 2}"#}});
    cluster.patch("ConfigMap", &key_of(&renewed.state().await.unwrap().unwrap()), future).await;
    let _fourth = restarter(&cluster, "").lead().await;
    steady.event("BaselineLost", "the key of its digests is gone").await;
    changed.event("BaselineLost", "its record is gone").await;
    renewed.event("BaselineLost", "format 2").await;
    cluster.quiet().await;
    join_all([&steady, &renewed].map(App::assert_untouched)).await;
    assert_eq!(changed.stamp().await, stamp);
    set(&cluster, "steady/s", "second").await;
    steady.event("Restarted", "secret/steady/s").await;
}

#[tokio::test]
async fn state_of_an_unknown_format_is_reported_and_left_alone_and_changes_still_restart() {
    let (cluster, _kubelet) = cluster().await;
    namespace(&cluster, "later").await;
    let app = App::new(&cluster, "Deployment", "later/app").create().await;
    app.ready().await;
    let first = restarter(&cluster, "").lead().await;
    first.gauge_is(FOLLOWED, 1.0).await;
    stop(&first).await;
    let name = key_of(&app.state().await.unwrap().unwrap());
    let original = cluster.get("ConfigMap", &name).await.unwrap();

    // One record is of a later format, and so is another, of a kind that this version cannot name.
    let later = json!({"record": r#"{"format": 2}"#});
    cluster.patch("ConfigMap", &name, json!({"data": later})).await;
    let mut of_new_kind = object("ConfigMap", &format!("{HOME}/of-a-new-kind"), json!({"data": later}));
    of_new_kind["metadata"]["labels"] = original["metadata"]["labels"].clone();
    cluster.create(of_new_kind).await;
    let stored = async || {
        let key = cluster.get("Secret", "ccm-restarter-key").await.unwrap();
        (cluster.list("ConfigMap", HOME).await.unwrap(), key)
    };
    let before = stored().await;
    let second = restarter(&cluster, "").lead().await;
    app.event("BaselineLost", "format 2").await;
    set(&cluster, "later/s", "second").await;
    app.event("Restarted", "secret/later/s").await;
    stop(&second).await;
    assert!(second.log().contains("of-a-new-kind is left alone"));
    assert!(stored().await == before, "the state was written");

    // The key is of a later format, so a record that is readable must not get digests of another key.
    cluster.patch("ConfigMap", &name, json!({"data": original["data"]})).await;
    cluster.patch("Secret", "ccm-restarter-key", json!({"stringData": {"format": "2"}})).await;
    let before = stored().await;
    let third = restarter(&cluster, "").lead().await;
    app.event("BaselineLost", "the key of its digests").await;
    stop(&third).await;
    assert!(third.log().contains("ccm-restarter-key has an unknown format"));
    assert!(stored().await == before, "the state was written");
}

/// The default is more than one page of a list. Set `TEST_WORKLOADS=2000` for the full size.
#[tokio::test]
async fn many_workloads_are_recorded_pruned_and_restarted_and_unused_secrets_are_never_read() {
    let count: usize = std::env::var("TEST_WORKLOADS").map_or(260, |count| count.parse().expect("a number"));
    let cluster = &Cluster::builder().no_crds().start().await;
    cluster.namespace("many").await;
    set(cluster, "many/s", "first").await;
    let app = |n| App::new(cluster, "Deployment", &format!("many/app-{n}"));
    stream::iter(0..count).for_each_concurrent(4, async |n| drop(app(n).create().await)).await;
    let first = restarter(cluster, "").lead().await;
    cluster.create(object("Secret", "many/unused", json!({"stringData": {"a": "b"}}))).await;
    first.gauge_is(FOLLOWED, count as f64).await;
    records_are(cluster, count).await;

    cluster.delete("Deployment", &app(0).key).await;
    cluster.annotate("Deployment", &app(1).key, "keyturn.dev/restart", "false").await;
    records_are(cluster, count - 2).await;
    stop(&first).await;
    let reads = cluster
        .audit(|call| call.by("ccm-restarter") && call.namespace == "many" && call.resource == "secrets");
    assert!(reads.iter().all(|call| call.name == "s") && reads.len() < 20, "{reads:?}");

    cluster.delete("Deployment", &app(2).key).await;
    let second = restarter(cluster, "--lease-duration=1h --renew-deadline=30m").lead().await;
    second.gauge_is(FOLLOWED, (count - 3) as f64).await;
    records_are(cluster, count - 3).await;
    assert_eq!(second.writes().into_iter().find(|call| call.verb != "delete"), None);

    // Every watch breaks, and the change may come before any has resumed.
    cluster.stop_api_server().await;
    cluster.start_api_server().await;
    set(cluster, "many/s", "second").await;
    eventually("every followed workload is stamped", || async {
        let stamps = second.metric("keyturn_restarts_total").await?;
        ensure!(stamps >= (count - 3) as f64, "{stamps} are");
        Ok(())
    })
    .await;
    app(count - 1).stamped().await;
    app(1).assert_untouched().await;
}

async fn records_are(cluster: &Cluster, count: usize) {
    eventually(&format!("there are {count} records"), || async {
        let found = cluster.select("ConfigMap", HOME, STATE).await?.len();
        ensure!(found == count, "there are {found}");
        Ok(())
    })
    .await;
}
