//! What an operator sees: metrics, alerts, traces, logs, `inspect` and the reference.

mod alerts;
mod collector;
mod inspect;
mod leaks;
mod monitors;
mod reference;
mod tls;
mod traces;

use anyhow::ensure;
use serde_json::json;
use testbed::{Aws, Cloud, Cluster, Controller, Data, REQUEST, Rig, condition, eventually, install};

/// A Deployment that has opted in to restarts, once the restarter follows it. It has no pods.
async fn follower(cluster: &Cluster, key: &str, secret: &str) {
    cluster.create(install::follower(key, secret)).await;
    install::followed(cluster, key).await;
}

/// Rotates a request's key with the shortest overlap, and returns the new data once the old key is gone.
async fn rotate(rig: &Rig<Aws>, request: &str) -> Data {
    let old = rig.provisioned(request).await;
    let annotations = json!({"keyturn.dev/max-overlap": "0s", "keyturn.dev/rotate": "now"});
    rig.patch(REQUEST, request, json!({"metadata": {"annotations": annotations}})).await;
    eventually("the rotation is complete", || async {
        let (now, new) = (rig.get(REQUEST, request).await?, rig.check_provisioned(request).await?);
        ensure!(new != old && condition(&now, "Rotating")["status"] != "True", "{}", now["status"]);
        ensure!(rig.cloud.works(&old).await.is_err(), "the old key works");
        Ok(new)
    })
    .await
}

/// Waits until a metric passes the test, and returns its value.
async fn metric(controller: &Controller, selector: &str, test: impl Fn(f64) -> bool) -> f64 {
    eventually(&format!("{selector} is as expected"), || async {
        let value = controller.metric(selector).await?;
        ensure!(test(value), "it is {value}");
        Ok(value)
    })
    .await
}
