//! A real Prometheus, with the shipped rules and dashboard, over leaders, standbys and a shard.

use std::collections::BTreeSet;

use anyhow::{Context, ensure};
use serde_json::{Value, json};
use testbed::aws::allow;
use testbed::openshift::go_operator;
use testbed::prometheus::Target;
use testbed::{
    Aws, Cloud, Controller, HOME, Prometheus, REQUEST, Rig, Signal, eventually, install, key_of, object,
    workload,
};

use crate::monitors::{groups, items, monitored, of_kind, rules};
use crate::{follower, metric, reference, rotate};

#[tokio::test]
async fn prometheus_counts_nothing_twice_answers_the_dashboard_and_alerts_until_the_fix() {
    let objects = monitored().render().await;
    let groups = without_waits(&objects);
    let (rig, prometheus) = tokio::join!(Rig::start(Aws::start()), Prometheus::start(&groups));
    let cred = rig.cred_controller().lead().await;
    let status = rig.status_controller().lead().await;
    let restarter = rig.ccm_restarter().args(["--stuck-after=1s"]).lead().await;
    let shard = rig.cred_controller().args(["--shard=blue"]).lead().await;
    let one_at_a_time = rig.ccm_restarter().args(["--max-restarts=1"]);
    let standbys = [rig.cred_controller().start().await, one_at_a_time.start().await];
    let replicas = [&cred, &status, &restarter, &shard, &standbys[0], &standbys[1]];
    prometheus.scrape(replicas.map(target));

    rig.provision("main").await;
    rig.request("sharded").label("keyturn.dev/shard", "blue").apply(&rig).await;
    rig.provisioned("sharded").await;
    rotate(&rig, "main").await;
    rig.put_secret("app/source", [("token", "first")]).await;
    follower(&rig, "app/follower", "source").await;

    for (query, expected) in [
        ("sum(up)", 6.0),
        ("count(keyturn_leader)", 6.0),
        ("count(sum by (lease) (keyturn_leader) == 1)", 4.0),
        (r#"sum(cco_credentials_requests{cloud_type="aws"})"#, 2.0),
        (r#"sum(cco_credentials_mode{mode="mint"})"#, 1.0),
        ("sum(keyturn_root_valid)", 1.0),
        ("count(keyturn_key_age_seconds)", 1.0),
        (r#"count(keyturn_rotations_total{reason="demand"} > 0)"#, 1.0),
        ("sum(keyturn_followed_workloads)", 1.0),
    ] {
        answers(&prometheus, &format!("{query} == {expected}")).await;
    }
    // Nothing happens to the keys, so only a gauge that is computed for the scrape can move.
    let age = metric(&cred, "keyturn_key_age_seconds", |_| true).await;
    metric(&cred, "keyturn_key_age_seconds", |later| later > age).await;
    for query in dashboard_queries(&objects) {
        answers(&prometheus, &query).await;
    }
    for rule in rules(&objects).filter(|rule| rule["expr"].as_str().unwrap().ends_with("> 0")) {
        // A misspelt metric or label would leave the alert silent for ever.
        answers(&prometheus, &rule["expr"].as_str().unwrap().replace("> 0", "== 0")).await;
    }
    firing(&prometheus, &[]).await;

    break_and_mend(&rig, &prometheus, &replicas).await;
    starve_the_root(&rig, &prometheus).await;
    federate_with_a_private_issuer(&rig, &prometheus).await;
    leave_requests_behind(&rig, &prometheus).await;
    restarter.stop(Signal::TERM).await;
    standbys[1].leading().await;
    keep_a_restart_waiting(&rig, &prometheus).await;

    status.stop(Signal::TERM).await;
    shard.stop(Signal::TERM).await;
    firing(&prometheus, &["KeyturnNoLeader", "KeyturnShardHasNoLeader"]).await;
    answers(&prometheus, r#"ALERTS{alertname="KeyturnNoLeader",lease="status-controller-leader"}"#).await;
    // No Lease is meant to be held while the Go operator has the work.
    rig.apply(go_operator::deployment("4.20.0")).await;
    let no_leader = r#"absent(keyturn_leader{lease="cloud-credential-operator-leader"} == 1)"#;
    answers(&prometheus, no_leader).await;
    firing(&prometheus, &[]).await;
    let loaded = prometheus.api("rules", &[]).await.unwrap();
    let loaded: Vec<_> = items(&loaded["groups"]).flat_map(|group| items(&group["rules"])).collect();
    assert_eq!(loaded.len(), rules(&objects).count());
    assert_eq!(loaded.iter().find(|rule| rule["health"] == "err"), None);
}

async fn break_and_mend(rig: &Rig<Aws>, prometheus: &Prometheus, replicas: &[&Controller]) {
    rig.request("lost").secret("nowhere/lost").apply(rig).await;
    install::trust(rig, "not a certificate").await;
    rig.delete("Secret", "app/source").await;
    hold_key(rig, "main").await;
    let again = json!({"keyturn.dev/rotate": "again", "keyturn.dev/max-age": "1s"});
    rig.patch(REQUEST, "main", json!({"metadata": {"annotations": again}})).await;
    let expected = [
        "CloudCredentialOperatorTargetNamespaceMissing",
        "KeyturnCABundleRejected",
        "KeyturnKeyOverdue",
        "KeyturnPodHoldsOldKey",
        "KeyturnRestartStuck",
        "KeyturnRotationStuck",
    ];
    firing(prometheus, &expected).await;
    answers(prometheus, r#"ALERTS{holder="app/holder",remedy=~"nothing restarts it.*"}"#).await;
    reference::lists_these_metrics(replicas).await;

    rig.namespace("nowhere").await;
    install::trust(rig, &rig.cloud.ca_pem()).await;
    rig.put_secret("app/source", [("token", "first")]).await;
    rig.annotate(REQUEST, "main", "keyturn.dev/max-age", "30d").await;
    rig.delete("Pod", "app/holder").await;
    firing(prometheus, &[]).await;

    at_rest(rig).await;
    rig.set_root(&rig.cloud.refused_root().await).await;
    rig.request("late").apply(rig).await;
    firing(prometheus, &["CloudCredentialOperatorProvisioningFailed", "KeyturnRootRefused"]).await;
    rig.set_root(&rig.root).await;
    firing(prometheus, &[]).await;
}

async fn federate_with_a_private_issuer(rig: &Rig<Aws>, prometheus: &Prometheus) {
    rig.federated("keyless").apply(rig).await;
    answers(prometheus, r#"ALERTS{alertname="KeyturnIssuerStale",alertstate="firing"}"#).await;
    rig.delete(REQUEST, "keyless").await;
    rig.gone(REQUEST, "keyless").await;
    firing(prometheus, &[]).await;
}

async fn starve_the_root(rig: &Rig<Aws>, prometheus: &Prometheus) {
    at_rest(rig).await;
    let rights = [allow(&["iam:GetUser", "iam:SimulatePrincipalPolicy"])];
    rig.set_root(&rig.cloud.create_user("weak", &rights).await.data()).await;
    rig.root_annotated("insufficient").await;
    rig.request("starved").apply(rig).await;
    firing(prometheus, &["CloudCredentialOperatorInsufficientCloudCreds"]).await;
    rig.set_root(&rig.root).await;
    firing(prometheus, &[]).await;
}

async fn leave_requests_behind(rig: &Rig<Aws>, prometheus: &Prometheus) {
    at_rest(rig).await;
    let outage = rig.cloud.faults().on("Delete*").target("-late-").fail();
    rig.delete(REQUEST, "late").await;
    firing(prometheus, &["CloudCredentialOperatorDeprovisioningFailed"]).await;
    outage.clear();
    rig.gone(REQUEST, "late").await;

    // In any other mode the stale request is deleted, so it must not overtake the change.
    rig.set_mode("Manual").await;
    answers(prometheus, r#"cco_credentials_mode{mode="manual"}"#).await;
    rig.request("cloud-credential-operator-s3").apply(rig).await;
    firing(prometheus, &["CloudCredentialOperatorStaleCredentials"]).await;
    rig.delete(REQUEST, "cloud-credential-operator-s3").await;
    firing(prometheus, &[]).await;
}

/// No controller replaces their pods, so the first keeps the only place.
async fn keep_a_restart_waiting(rig: &Rig<Aws>, prometheus: &Prometheus) {
    let labels = json!({"cloudcredential.openshift.io/credentials-request": "true"});
    rig.create(object("Secret", "app/shared", json!({"metadata": {"labels": labels}}))).await;
    for name in ["one", "two"] {
        let key = format!("app/{name}");
        rig.create(workload::manifest("Deployment", name, 1, "shared")).await;
        let metadata = workload::owned_pod_metadata(rig, name).await;
        rig.create(object("Pod", &key, json!({"metadata": metadata, "spec": workload::pod_spec("shared")})))
            .await;
        install::followed(rig, &key).await;
    }
    rig.put_secret("app/shared", [("token", "new")]).await;
    firing(prometheus, &["KeyturnRestartsWaiting"]).await;
    rig.delete("Deployment", "app/one").await;
    firing(prometheus, &[]).await;
}

/// A mint or a rotation that the next fault caught halfway would raise an alert of its own.
async fn at_rest(rig: &Rig<Aws>) {
    eventually("every request is provisioned, and none rotates", || async {
        for request in rig.list(REQUEST, HOME).await? {
            rig.check_provisioned(&key_of(&request)).await?;
            let mut conditions = request["status"]["conditions"].as_array().into_iter().flatten();
            ensure!(
                conditions.all(|found| (found["status"] == "True") == (found["type"] == "Ready")),
                "{}",
                request["status"]
            );
        }
        ensure!(rig.select("Secret", HOME, "keyturn.dev/rotation").await?.is_empty(), "a record is left");
        Ok(())
    })
    .await;
}

/// A running pod that has the Secret in its environment, and so cannot reload it.
async fn hold_key(rig: &Rig<Aws>, secret: &str) {
    rig.apply(object("ServiceAccount", "app/default", json!({}))).await;
    let container = json!({"name": "main", "image": "idle", "envFrom": [{"secretRef": {"name": secret}}]});
    rig.create(object("Pod", "app/holder", json!({"spec": {"containers": [container]}}))).await;
    rig.patch_status("Pod", "app/holder", json!({"phase": "Running"})).await;
}

fn without_waits(objects: &[Value]) -> Value {
    let mut groups: Vec<Value> = groups(objects).cloned().collect();
    for rule in groups.iter_mut().flat_map(|group| group["rules"].as_array_mut().unwrap()) {
        rule["for"] = "0s".into();
    }
    groups.into()
}

fn target(replica: &Controller) -> Target {
    let (controller, _) = replica.pod_name().rsplit_once('-').unwrap();
    let (pod, address) = (replica.pod_name().into(), replica.addr().parse().unwrap());
    Target { controller: controller.into(), pod, address }
}

fn dashboard_queries(objects: &[Value]) -> Vec<String> {
    let text = of_kind(objects, "ConfigMap").find_map(|map| map["data"]["keyturn.json"].as_str()).unwrap();
    let dashboard: Value = serde_json::from_str(text).unwrap();
    let targets = items(&dashboard["panels"]).flat_map(|panel| items(&panel["targets"]));
    let queries: Vec<_> =
        targets.map(|target| target["expr"].as_str().unwrap().replace("$__rate_interval", "5m")).collect();
    assert!(!queries.is_empty());
    queries
}

async fn answers(prometheus: &Prometheus, query: &str) {
    eventually(&format!("Prometheus answers {query}"), || async {
        ensure!(!prometheus.query(query).await?.is_empty(), "no series");
        Ok(())
    })
    .await;
}

/// Waits until exactly these alerts fire, each with its text filled in.
async fn firing(prometheus: &Prometheus, expected: &[&str]) {
    eventually(&format!("the alerts are {expected:?}"), || async {
        let answer = prometheus.api("alerts", &[]).await?;
        let mut names = BTreeSet::new();
        for alert in items(&answer["alerts"]) {
            let text = alert["annotations"]["description"].as_str().context("no description")?;
            let has_gap = ["{{", "<error", "  ", " :", " ,"].iter().any(|gap| text.contains(gap));
            ensure!(alert["state"] == "firing" && !has_gap, "{alert}");
            names.insert(alert["labels"]["alertname"].as_str().context("no name")?);
        }
        ensure!(names == expected.iter().copied().collect(), "they are {names:?}");
        Ok(())
    })
    .await;
}
