//! `--max-restarts`.

use anyhow::ensure;
use futures::future::join_all;
use serde_json::{Value, json};
use testbed::kubelet::UNREADY;
use testbed::{Cluster, Controller, HOME, eventually, quiet};

use crate::app::{App, drain, publish, served_namespace, stop};
use crate::methods::unready_pod;
use crate::{cluster, restarter};

const WAITING: &str = "keyturn_waiting_restarts";

/// Each of its pods becomes ready only when [`release`] lets it.
async fn slow(cluster: &Cluster, app: App) -> App {
    let app = app.with("spec/template/metadata/annotations", json!({UNREADY: "true"})).create().await;
    release(cluster, &app).await;
    app.ready().await;
    app.followed().await;
    app
}

async fn release(cluster: &Cluster, app: &App) {
    cluster.annotate("Pod", &unready_pod(app).await, UNREADY, Value::Null).await;
}

/// Waits until this many are stamped and the others wait, and the restarter makes no more calls.
async fn rests_with(restarter: &Controller, apps: &[App], stamped: usize) {
    let count =
        async || join_all(apps.iter().map(App::stamp)).await.iter().filter(|it| it.is_string()).count();
    eventually(&format!("{stamped} are stamped"), || async {
        ensure!(count().await >= stamped);
        Ok(())
    })
    .await;
    restarter.gauge_is(WAITING, (apps.len() - stamped) as f64).await;
    let calls = || async { restarter.api_calls().iter().filter(|call| call.resource != "leases").count() };
    quiet("the restarter's calls", calls).await;
    assert_eq!(count().await, stamped);
}

#[tokio::test]
async fn restarts_take_turns_ccms_first_under_any_leader_until_a_revocation() {
    let (cluster, _kubelet) = cluster().await;
    let flags = "--max-restarts=2 --kubelet-lag=3s";
    let first = restarter(&cluster, flags).lead().await;
    let second = restarter(&cluster, flags).start().await;

    // These would be first in line, and would never give their places up.
    let mut meddlers = Vec::new();
    for (name, date) in [("future", json!("9999-01-01T00:00:00Z")), ("garbage", json!(["soon"]))] {
        served_namespace(&cluster, name).await;
        let app = App::plain(&cluster, "Deployment", &format!("{name}/cloud-controller-manager"));
        meddlers.push(slow(&cluster, app).await);
        drain(&cluster, &format!("{name}/s"), date).await;
    }

    served_namespace(&cluster, "line").await;
    let app = |name| App::plain(&cluster, "Deployment", &format!("line/{name}"));
    let ccm = app("z").with("metadata/labels", json!({"component": "cloud-controller-manager"}));
    let apps = join_all([app("a"), app("b"), app("c"), app("d"), ccm].map(|it| slow(&cluster, it))).await;
    publish(&cluster, "line/s", "second", Value::Null).await;
    rests_with(&first, &apps, 2).await;
    assert!(apps[4].stamp().await.is_string(), "the CCM waits");
    for app in &apps {
        let has_place = app.stamp().await.is_string();
        app.event(if has_place { "Restarting" } else { "RestartWaiting" }, "").await;
    }

    second.ready().await;
    stop(&first).await;
    rests_with(&second, &apps, 2).await;
    release(&cluster, &apps[4]).await;
    apps[4].event("Restarted", "secret/line/s").await;
    second.gauge_is(WAITING, 2.0).await;
    rests_with(&second, &apps, 3).await;

    publish(&cluster, "line/s", "third", json!({"v": 1, "revoked": true})).await;
    rests_with(&second, &apps, 5).await;
    join_all(meddlers.iter().map(App::assert_untouched)).await;
    // In the home namespace, the election looks up the pod of the leader.
    let calls = cluster.audit(|call| call.by("ccm-restarter") && call.resource == "pods");
    assert_eq!(calls.iter().find(|call| !["line", HOME].contains(&call.namespace.as_str())), None);
}

#[tokio::test]
async fn a_workload_that_keeps_making_pods_that_never_work_loses_its_place() {
    let (cluster, _kubelet) = cluster().await;
    let _restarter = restarter(&cluster, "--max-restarts=1 --stuck-after=5s").lead().await;
    join_all(["churning", "patient"].map(|name| served_namespace(&cluster, name))).await;
    let churning = slow(&cluster, App::plain(&cluster, "Deployment", "churning/app")).await;
    let patient = App::plain(&cluster, "Deployment", "patient/app").start().await;
    publish(&cluster, "churning/s", "second", Value::Null).await;
    churning.stamped().await;
    publish(&cluster, "patient/s", "second", Value::Null).await;
    eventually("the other workload has its turn", || async {
        cluster.delete("Pod", &unready_pod(&churning).await).await;
        ensure!(patient.stamp().await.is_string(), "it waits");
        Ok(())
    })
    .await;
    churning.event("RestartOvertaken", "another may begin").await;
}

#[tokio::test]
async fn a_stuck_restart_gives_up_its_place_and_one_that_waits_is_not_stuck() {
    let (cluster, _kubelet) = cluster().await;
    let restarter = restarter(&cluster, "--max-restarts=1 --stuck-after=3s").lead().await;
    served_namespace(&cluster, "line").await;
    let start = |name| slow(&cluster, App::plain(&cluster, "Deployment", &format!("line/{name}")));
    let apps = join_all(["a", "b", "c"].map(start)).await;
    publish(&cluster, "line/s", "second", Value::Null).await;

    let mut waited = 0;
    for app in &apps {
        app.event("RestartStuck", "the rollout does not advance").await;
        let reasons = app.reasons().await;
        let before: Vec<_> = reasons.iter().take_while(|reason| *reason != "Restarting").collect();
        assert!(before.iter().all(|reason| *reason != "RestartStuck"), "{reasons:?}");
        waited += usize::from(before.iter().any(|reason| *reason == "RestartWaiting"));
    }
    assert_eq!(waited, 2);
    restarter.gauge_is("keyturn_stuck_restarts", 3.0).await;
    restarter.gauge_is(WAITING, 0.0).await;
    for app in &apps {
        release(&cluster, app).await;
        app.event("Restarted", "secret/line/s").await;
    }
}
