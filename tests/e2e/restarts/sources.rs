//! Which changes restart a workload.

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use futures::future::join_all;
use serde_json::{Value, json};
use testbed::{Cluster, Controller, HOME, object};

use crate::app::{App, STATE, namespace, set};

const VALUE: &str = "a-value-that-only-the-secret-may-hold";

pub async fn each_kind_is_restarted_and_confirmed_on_its_pods(cluster: &Cluster) {
    namespace(cluster, "kinds").await;
    let start =
        |kind: &'static str| App::new(cluster, kind, &format!("kinds/{}", kind.to_lowercase())).start();
    let apps = join_all(["Deployment", "DaemonSet", "StatefulSet"].map(start)).await;
    let old = join_all(apps.iter().map(App::ready)).await;
    set(cluster, "kinds/s", VALUE).await;
    for (app, old) in apps.iter().zip(old) {
        app.event("SourceChanged", "secret/kinds/s changed (keys: token)").await;
        app.event("Restarted", "secret/kinds/s").await;
        assert!(app.pod_uids().await.is_disjoint(&old), "{} was called restarted too early", app.key);
        assert_eq!(app.get().await["metadata"]["generation"], 2);
    }
    assert_eq!(apps[0].evictions(), 0);
}

pub async fn no_value_is_kept_or_shown(cluster: &Cluster, restarter: &Controller) {
    let mut objects = cluster.select("ConfigMap", HOME, STATE).await.unwrap();
    objects.extend(cluster.list("Event", "kinds").await.unwrap());
    objects.extend(cluster.list("Deployment", "kinds").await.unwrap());
    let shown = format!("{}{}{}", json!(objects), restarter.log(), restarter.metrics().await.unwrap());
    assert!(shown.contains("secret/kinds/s"));
    assert!(!shown.contains(VALUE) && !shown.contains(&BASE64_STANDARD.encode(VALUE)));
}

pub async fn an_unused_key_and_a_metadata_edit_restart_nothing(cluster: &Cluster) {
    namespace(cluster, "unused").await;
    let picky = App::new(cluster, "Deployment", "unused/picky")
        .with("main/envFrom", Value::Null)
        .with("main/volumeMounts", json!([{"name": "v", "mountPath": "/etc/token", "subPath": "token"}]))
        .with("pod/volumes", json!([{"name": "v", "secret": {"secretName": "s"}}]));
    let out = App::new(cluster, "Deployment", "unused/cloud-controller-manager")
        .annotated(json!({"keyturn.dev/restart": "false"}));
    let unasked = App::new(cluster, "Deployment", "unused/unasked")
        .annotated(json!({"reloader.stakater.com/auto": "true"}));
    let (out, unasked, picky) = tokio::join!(out.create(), unasked.create(), picky.start());
    let witness = App::new(cluster, "Deployment", "unused/witness").start().await;

    cluster.annotate("Secret", "unused/s", "note", "edited").await;
    cluster.put_secret("unused/s", [("token", "first"), ("other", "new")]).await;
    witness.event("Restarted", "(keys: other)").await;
    for app in [&picky, &out, &unasked] {
        app.assert_untouched().await;
    }
    cluster.put_secret("unused/s", [("token", "second"), ("other", "new")]).await;
    picky.event("Restarted", "(keys: token)").await;
}

pub async fn binary_data_projected_into_an_init_container_and_an_optional_source_count(cluster: &Cluster) {
    namespace(cluster, "forms").await;
    cluster.create(object("ConfigMap", "forms/c", json!({"binaryData": {"blob": "AA=="}}))).await;
    let parts = json!([{"configMap": {"name": "c"}}, {"secret": {"name": "later", "optional": true}}]);
    let mounts = json!([{"name": "v", "mountPath": "/etc/v"}]);
    let app = App::new(cluster, "Deployment", "forms/app")
        .with("pod/initContainers", json!([{"name": "init", "image": "idle", "volumeMounts": mounts}]))
        .with("pod/volumes", json!([{"name": "v", "projected": {"sources": parts}}]))
        .start()
        .await;
    cluster.patch("ConfigMap", "forms/c", json!({"binaryData": {"blob": "AQ=="}})).await;
    app.event("Restarted", "configmap/forms/c changed (keys: blob)").await;
    set(cluster, "forms/later", "here").await;
    app.event("Restarted", "secret/forms/later was created").await;
    cluster.delete("Secret", "forms/later").await;
    app.event("Restarted", "secret/forms/later was deleted").await;
}

fn ccm(cluster: &Cluster, kind: &'static str, key: &str) -> App {
    App::new(cluster, kind, key).annotated(json!({})).with("main/envFrom", Value::Null)
}

/// Makes a vSphere configuration that names Secret `s`, and returns a CCM that mounts it.
async fn configure_vsphere(cluster: &Cluster, namespace: &str) -> App {
    let text = format!("global:\n  secretName: s\n  secretNamespace: {namespace}\n");
    let key = format!("{namespace}/vsphere-cloud-config");
    cluster.create(object("ConfigMap", &key, json!({"data": {"vsphere.conf": text}}))).await;
    ccm(cluster, "DaemonSet", &format!("{namespace}/vsphere-cpi"))
        .with("main/volumeMounts", json!([{"name": "v", "mountPath": "/etc/cloud"}]))
        .with("pod/volumes", json!([{"name": "v", "configMap": {"name": "vsphere-cloud-config"}}]))
}

pub async fn a_secret_that_changes_while_its_configuration_is_gone_counts(cluster: &Cluster) {
    namespace(cluster, "reapplied").await;
    let app = configure_vsphere(cluster, "reapplied").await.start().await;
    cluster.delete("ConfigMap", "reapplied/vsphere-cloud-config").await;
    app.event("SourceMissing", "vsphere-cloud-config").await;
    set(cluster, "reapplied/s", "second").await;
    configure_vsphere(cluster, "reapplied").await;
    app.event("Restarted", "secret/reapplied/s changed").await;
    let broken = json!({"data": {"vsphere.conf": "global:\n  secretName: s\n secretNamespace: [\n"}});
    cluster.create(object("ConfigMap", "reapplied/cloud-config", broken)).await;
    let app = ccm(cluster, "DaemonSet", "reapplied/vsphere-cloud-controller-manager")
        .with("main/args", json!(["--cloud-provider=vsphere"]))
        .with("main/volumeMounts", json!([{"name": "v", "mountPath": "/etc/cloud"}]))
        .with("pod/volumes", json!([{"name": "v", "configMap": {"name": "cloud-config"}}]));
    app.start().await.event("BadAnnotation", "cloud-config is not a valid vSphere configuration").await;
}

pub async fn ccms_are_followed_unasked_with_the_secrets_that_they_read_through_the_api(cluster: &Cluster) {
    namespace(cluster, "ccms").await;
    let vsphere = configure_vsphere(cluster, "ccms").await;
    let azure = ccm(cluster, "Deployment", "ccms/cloud-controller-manager")
        .with("main/args", json!(["--cloud-config-secret-name=s", "--cloud-config-secret-namespace=ccms"]));
    let labelled = ccm(cluster, "Deployment", "ccms/labelled")
        .with("metadata/labels", json!({"infrastructure.openshift.io/cloud-controller-manager": "VSphere"}))
        .with("main/env", json!([{"name": "VSPHERE_SECRET_NAME", "value": "s"}]));
    let ini = "[Global]\nsecret-name = \"s\"\nsecret-namespace = \"ccms\"\n";
    cluster.create(object("ConfigMap", "ccms/cloud-config", json!({"data": {"vsphere.conf": ini}}))).await;
    let by_flag = ccm(cluster, "DaemonSet", "ccms/vsphere-cloud-controller-manager")
        .with("main/args", json!(["--cloud-provider=vsphere"]))
        .with("main/volumeMounts", json!([{"name": "v", "mountPath": "/etc/cloud"}]))
        .with("pod/volumes", json!([{"name": "v", "configMap": {"name": "cloud-config"}}]));
    let apps = join_all([vsphere, azure, labelled, by_flag].map(App::start)).await;
    set(cluster, "ccms/s", "second").await;
    join_all(apps.iter().map(|app| app.event("Restarted", "secret/ccms/s changed"))).await;
}

pub async fn a_bad_entry_and_a_foreign_secret_are_reported_and_the_rest_is_followed(cluster: &Cluster) {
    join_all(["tenant", "shared", "private"].map(|name| namespace(cluster, name))).await;
    let list = "pod/x,secret/private/s,secret/shared/s,secret/mistyped";
    let app =
        App::new(cluster, "Deployment", "tenant/app").annotated(json!({"keyturn.dev/restart-on": list}));
    let app = app.start().await;
    app.event("BadAnnotation", "keyturn.dev/restart-on has the entry \"pod/x\"").await;
    app.event("BadAnnotation", "--shared-namespaces=private").await;
    app.event("SourceMissing", "secret/tenant/mistyped").await;

    set(cluster, "private/s", "second").await;
    set(cluster, "shared/s", "second").await;
    assert!(!app.event("Restarted", "secret/shared/s").await.contains("private"));
    assert_eq!(cluster.audit(|call| call.by("ccm-restarter") && call.namespace == "private"), []);
}

pub async fn a_misspelt_annotation_is_reported_once_on_a_workload_that_is_not_followed(cluster: &Cluster) {
    namespace(cluster, "misspelt").await;
    let app =
        App::new(cluster, "Deployment", "misspelt/app").annotated(json!({"keyturn.dev/restarts": "true"}));
    let app = app.create().await;
    app.event("BadAnnotation", "did you mean keyturn.dev/restart?").await;
    app.ready().await;
    assert_eq!(app.state().await.unwrap(), None);
    app.patch(json!({"metadata": {"annotations": {"keyturn.dev/restart": "True"}}})).await;
    app.followed().await;
    assert_eq!(app.reasons().await, ["BadAnnotation"]);
}
