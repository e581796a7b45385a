//! How pods are replaced where a stamp will not do. The tests play the GitOps tool and OpenShift's operator.

use anyhow::Context;
use aws_lc_rs::digest::{SHA256, digest};
use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use jiff::Timestamp;
use serde_json::{Value, json};
use testbed::kubelet::UNREADY;
use testbed::{Cluster, Controller, eventually, key_of, object};

use crate::app::{App, STAMP, drain, namespace, publish, served_namespace, set};

const CONFIG_HASH: &str = "operator.openshift.io/config-hash";

/// Waits for a pod that is held unready, and returns its key.
pub async fn unready_pod(app: &App) -> String {
    eventually("a pod is held unready", || async {
        let pods = app.pods().await?;
        pods.iter()
            .find(|pod| pod["metadata"]["annotations"][UNREADY].is_string())
            .map(key_of)
            .context("none is")
    })
    .await
}

pub async fn a_reverted_stamp_gives_way_to_eviction(cluster: &Cluster) {
    namespace(cluster, "gitops").await;
    let app = App::new(cluster, "Deployment", "gitops/app").start().await;
    let old = app.ready().await;
    // No pod can be added, so the old one outlives the stamp however late the revert comes.
    let quota =
        json!({"spec": {"hard": {"pods": "1"}}, "status": {"hard": {"pods": "1"}, "used": {"pods": "1"}}});
    cluster.apply(object("ResourceQuota", "gitops/full", quota)).await;
    let probe =
        object("Pod", "gitops/probe", json!({"spec": {"containers": [{"name": "c", "image": "idle"}]}}));
    eventually("the quota is in force", || async {
        let refusal = cluster.try_apply(probe.clone()).await.err();
        cluster.delete("Pod", "gitops/probe").await;
        refusal.context("a pod was admitted")
    })
    .await;

    set(cluster, "gitops/s", "second").await;
    app.record_shows("the stamp", |record| record["stamp"].is_array()).await;
    app.annotate_template(STAMP, Value::Null).await;
    app.event("StampReverted", "evicted").await;
    app.event("PodEvicted", "app-").await;
    cluster.delete("ResourceQuota", "gitops/full").await;
    let newer = app.replaced(&old).await;

    set(cluster, "gitops/s", "third").await;
    app.replaced(&newer).await;
    assert_eq!(app.get().await["metadata"]["generation"], 3, "one stamp and one revert");
}

/// An Argo Rollout takes its template from a Deployment of the same name, and names its ReplicaSets alike.
pub async fn the_pods_of_a_rollout_that_refers_to_a_deployment_are_not_that_deployments(cluster: &Cluster) {
    served_namespace(cluster, "argo").await;
    let app = App::plain(cluster, "Deployment", "argo/web").with("spec/replicas", json!(0));
    let rollout = json!({"apiVersion": "argoproj.io/v1alpha1", "kind": "Rollout", "name": "web",
        "uid": "of-the-rollout", "controller": true});
    let mut stable = app.clone().with("spec/replicas", json!(2));
    for labels in ["selector/matchLabels", "template/metadata/labels"] {
        stable = stable.with(&format!("spec/{labels}/rollouts-pod-template-hash"), json!("5d9c"));
    }
    let labels = &stable.manifest["spec"]["template"]["metadata"]["labels"];
    let set = json!({"metadata": {"labels": labels, "ownerReferences": [rollout]}, "spec": stable.manifest["spec"]});
    cluster.create(object("ReplicaSet", "argo/web-5d9c", set)).await;
    let pods = stable.ready().await;
    let app = app.create().await;
    app.followed().await;

    publish(cluster, "argo/s", "second", Value::Null).await;
    drain(cluster, "argo/s", Timestamp::now().to_string()).await;
    app.event("Restarted", "secret/argo/s").await;
    assert!(app.stamp().await.is_string());
    assert_eq!((app.evictions(), stable.pod_uids().await), (0, pods));
}

pub async fn a_refused_stamp_is_reported_with_the_answer(cluster: &Cluster) {
    namespace(cluster, "frozen").await;
    let app = App::new(cluster, "Deployment", "frozen/app").start().await;
    let rule = json!({"apiGroups": ["apps"], "apiVersions": ["v1"], "resources": ["deployments"], "operations": ["UPDATE"]});
    let policy = json!({"spec": {
        "matchConstraints": {"resourceRules": [rule]},
        "validations": [{"expression": "request.namespace != 'frozen'", "message": "change freeze"}],
    }});
    cluster.create(object("ValidatingAdmissionPolicy", "freeze", policy)).await;
    let binding = json!({"spec": {"policyName": "freeze", "validationActions": ["Deny"]}});
    cluster.create(object("ValidatingAdmissionPolicyBinding", "freeze", binding)).await;
    eventually("the policy is in force", || async {
        cluster
            .try_apply(app.manifest.clone())
            .await
            .err()
            .filter(|it| format!("{it:#}").contains("freeze"))
            .context("it is not")
    })
    .await;

    set(cluster, "frozen/s", "second").await;
    app.event("RestartStuck", "change freeze").await;
    cluster.delete("ValidatingAdmissionPolicyBinding", "freeze").await;
    app.event("Restarted", "secret/frozen/s").await;
}

fn hash_with(token: &str) -> Value {
    let json = json!({"configMaps": {}, "secrets": {"s": {"token": BASE64_STANDARD.encode(token)}}});
    hex::encode(digest(&SHA256, json.to_string().as_bytes())).into()
}

/// A CCM as the operator makes it. Secret `s` is in its hash, and Secret `nutanix` is not.
async fn operators_ccm(cluster: &Cluster, name: &str) -> App {
    namespace(cluster, name).await;
    set(cluster, &format!("{name}/nutanix"), "first").await;
    App::new(cluster, "Deployment", &format!("{name}/ccm"))
        .annotated(json!({"operator.openshift.io/spec-hash": "abc", "operator.openshift.io/generation": "1"}))
        .with("metadata/labels", json!({"infrastructure.openshift.io/cloud-controller-manager": "Nutanix"}))
        .with("spec/replicas", json!(2))
        .with("spec/strategy", json!({"type": "Recreate"}))
        .with("spec/template/metadata/annotations", json!({CONFIG_HASH: hash_with("first")}))
        .with("main/env", json!([{"name": "NUTANIX_SECRET_NAME", "value": "nutanix"}]))
        .start()
        .await
}

pub async fn openshifts_operator_is_neither_fought_nor_repeated(cluster: &Cluster) {
    let app = operators_ccm(cluster, "cccmo").await;
    let old = app.ready().await;
    set(cluster, "cccmo/s", "second").await;
    app.annotate_template(CONFIG_HASH, hash_with("second")).await;
    app.event("RestartSkipped", "secret/cccmo/s").await;
    let rolled = app.replaced(&old).await;
    assert_eq!(app.evictions(), 0);

    set(cluster, "cccmo/nutanix", "second").await;
    app.event("Restarted", "secret/cccmo/nutanix").await;
    app.replaced(&rolled).await;
    let edits = cluster.audit(|call| call.by("ccm-restarter") && call.is_write() && call.name == "ccm");
    assert_eq!(edits, []);
}

pub async fn a_stale_hash_is_reported_and_nothing_is_evicted(cluster: &Cluster) {
    let app = operators_ccm(cluster, "degraded").await;
    let old = app.ready().await;
    set(cluster, "degraded/s", "second").await;
    app.event("RestartStuck", "CCM operator").await;
    assert_eq!(app.pod_uids().await, old);
    app.annotate_template(CONFIG_HASH, hash_with("second")).await;
    app.owed_nothing().await;
    assert_eq!(app.evictions(), 0);
}

async fn on_delete(cluster: &Cluster, kind: &'static str, name: &str) -> App {
    namespace(cluster, name).await;
    App::new(cluster, kind, &format!("{name}/app"))
        .with("spec/updateStrategy/type", json!("OnDelete"))
        .start()
        .await
}

pub async fn a_disruption_budget_is_honoured(cluster: &Cluster, leader: &Controller, standby: &Controller) {
    let app = on_delete(cluster, "StatefulSet", "budget").await;
    let old = app.ready().await;
    let budget = json!({"spec": {"minAvailable": 1, "selector": app.manifest["spec"]["selector"]}});
    cluster.create(object("PodDisruptionBudget", "budget/all", budget)).await;
    set(cluster, "budget/s", "second").await;

    assert!(app.event("RestartStuck", "PodDisruptionBudget").await.contains("app-0"));
    leader.gauge_is("keyturn_stuck_restarts{reason=\"disruption_budget\"}", 1.0).await;
    assert!(leader.metric("keyturn_stale_pods").await.unwrap() >= 1.0);
    for gauge in ["keyturn_stuck_restarts", "keyturn_stale_pods", "keyturn_followed_workloads"] {
        assert_eq!(standby.metric(gauge).await.unwrap(), 0.0);
    }
    assert_eq!(app.pod_uids().await, old);

    cluster.delete("PodDisruptionBudget", "budget/all").await;
    app.replaced(&old).await;
    assert_eq!(app.stamp().await, Value::Null);
}

pub async fn the_next_eviction_waits_for_a_ready_replacement(cluster: &Cluster) {
    let app = on_delete(cluster, "DaemonSet", "gradual").await;
    let old = app.ready().await;
    app.annotate_template(UNREADY, json!("true")).await;
    set(cluster, "gradual/s", "second").await;
    let replacement = unready_pod(&app).await;
    app.event("RestartStuck", "a replacement pod is missing or not ready").await;
    assert_eq!(app.pod_uids().await.intersection(&old).count(), 1);

    app.annotate_template(UNREADY, Value::Null).await;
    cluster.annotate("Pod", &replacement, UNREADY, Value::Null).await;
    app.event("Restarted", "secret/gradual/s").await;
    assert!(app.pod_uids().await.is_disjoint(&old));
}
