//! How long the old key lives, and for whom. Nothing runs these pods: only their specs and ages count.

use anyhow::{Context, ensure};
use jiff::{SignedDuration, Timestamp};
use serde_json::{Value, json};
use testbed::{Aws, Controller, REQUEST, Rig, eventually, object};

use crate::fixtures::*;

type Request<'a> = Minted<'a, Aws>;

pub async fn all(rig: &Rig<Aws>, leader: &Controller) {
    let mut request = Minted::new(rig, "overlap", "1h").await;
    it_ends_when_every_pod_is_newer_and_min_overlap_has_passed(&mut request, leader).await;
    a_pod_that_may_have_reloaded_is_waited_for_until_max_overlap(&mut request).await;
    a_pod_that_cannot_have_reloaded_keeps_the_old_key_alive(&mut request, leader).await;
    request.delete().await;
    rotations_that_wait_together_share_a_list_of_workloads(rig, leader).await;
}

async fn rotations_that_wait_together_share_a_list_of_workloads(rig: &Rig<Aws>, leader: &Controller) {
    let mut requests = Vec::new();
    for name in ["wait-a", "wait-b", "wait-c", "wait-d"] {
        requests.push(Minted::new(rig, name, "1h").await);
    }
    let since = Timestamp::now();
    futures::future::join_all(requests.iter().map(Minted::trigger)).await;
    eventually("pods are listed far more often than workloads", || async {
        let calls = leader.api_calls();
        let lists = |of| {
            calls.iter().filter(|call| call.at > since && call.verb == "list" && call.resource == of).count()
        };
        let (pods, workloads) = (lists("pods"), lists("deployments"));
        ensure!(pods >= 8 && pods >= 2 * workloads, "{pods} lists of pods and {workloads} of Deployments");
        Ok(())
    })
    .await;
    for request in requests {
        request.delete().await;
    }
}

async fn pod(request: &Request<'_>, name: &str, mut container: Value) {
    (container["name"], container["image"]) = (json!("main"), json!("any"));
    let volumes = json!([{"name": "key", "secret": {"secretName": request.name}}]);
    let spec = json!({"spec": {"containers": [container], "volumes": volumes}});
    request.rig.create(object("Pod", &format!("app/{name}"), spec)).await;
}

fn mount() -> Value {
    json!({"volumeMounts": [{"name": "key", "mountPath": "/key"}]})
}

/// Waits until the clock has left the second of the publication, and returns that.
async fn publication(request: &Request<'_>) -> Timestamp {
    eventually("a second has passed since the publication", || async {
        let record = request.record().await?.context("no record")?;
        let published: Timestamp = serde_json::from_value(record["published"].clone())?;
        ensure!(Timestamp::now().as_second() > published.as_second());
        Ok(published)
    })
    .await
}

async fn it_ends_when_every_pod_is_newer_and_min_overlap_has_passed(
    request: &mut Request<'_>,
    leader: &Controller,
) {
    pod(request, "old", mount()).await;
    request.set(MIN_OVERLAP, "30m").await;
    request.trigger().await;
    request.phase("WaitingForConsumers", "app/old").await;
    eventually("kubectl and a metric show the rotation", || async {
        let table = request.rig.kubectl(&["get", "credentialsrequests", "-n", testbed::HOME]).await?;
        ensure!(table.contains("WaitingForConsumers"), "{table}");
        ensure!(leader.metric("keyturn_rotations_in_progress").await? == 1.0);
        Ok(())
    })
    .await;

    let published = publication(request).await;
    pod(request, "new", mount()).await;
    request.rig.delete("Pod", "app/old").await;
    let end = published + SignedDuration::from_secs(30 * 60 + 1);
    request.phase("WaitingForConsumers", &format!("waiting for min-overlap to end at {end}")).await;
    request.assert_old_key_works().await;
    request.set(MIN_OVERLAP, "0").await;
    request.rotated().await;
}

async fn a_pod_that_may_have_reloaded_is_waited_for_until_max_overlap(request: &mut Request<'_>) {
    request.trigger().await;
    request.phase("WaitingForConsumers", "app/new").await;
    let published = publication(request).await;
    request.set(MAX_OVERLAP, "3s").await;
    request.rotated().await;
    assert!(Timestamp::now() >= published + SignedDuration::from_secs(3), "the old key went early");
}

async fn a_pod_that_cannot_have_reloaded_keeps_the_old_key_alive(
    request: &mut Request<'_>,
    leader: &Controller,
) {
    let rig = request.rig;
    pod(request, "by-env", json!({"envFrom": [{"secretRef": {"name": request.name}}]})).await;
    let sub_path = json!({"volumeMounts": [{"name": "key", "mountPath": "/key", "subPath": "credentials"}]});
    pod(request, "by-sub-path", sub_path).await;
    request.set(MAX_OVERLAP, "0").await;
    request.trigger().await;
    let message = request.phase("ConsumersStuck", "app/by-env").await["message"].to_string();
    assert!(message.contains("app/by-sub-path") && !message.contains("app/new"), "{message}");
    eventually("an Event and a metric raise the alarm", || async {
        ensure!(leader.metric(r#"keyturn_stuck_rotations{reason="ConsumersStuck"}"#).await? == 1.0);
        let events = rig.events(REQUEST, request.name).await?;
        let names_it =
            |event: &Value| event["type"] == "Warning" && event["message"].to_string().contains("by-env");
        ensure!(events.iter().any(names_it), "{events:?}");
        Ok(())
    })
    .await;

    rig.delete("Pod", "app/by-env").await;
    request.phase("ConsumersStuck", "pods app/by-sub-path;").await;
    request.assert_old_key_works().await;
    rig.patch_status("Pod", "app/by-sub-path", json!({"phase": "Succeeded"})).await;
    request.rotated().await;
}
