//! What the plugin and the ClusterOperator say of roles, of the consumers that keep one out, and of the issuer.

use anyhow::ensure;
use serde_json::json;
use testbed::workload::{manifest, pod_spec};
use testbed::{Aws, Cloud, REQUEST, Shell, condition, eventually, object};

use crate::fixtures::{BUCKET, Rig, TOKEN_PATH, WORKER, fit_pod_spec, not_ready, role_arn};

#[tokio::test]
async fn the_plugin_shows_roles_unfit_templates_and_the_issuers_health() {
    let rig = testbed::Rig::<Aws>::federating().await;
    let admin = Shell::of_admin(&rig).await;
    let refusal = rig.cloud.faults().on("CreateOpenIDConnectProvider").error(403, "AccessDenied");
    let (_leader, _status) = (rig.publisher().lead().await, rig.status_controller().lead().await);
    admin.until("kubectl keyturn check", 1, "FAIL  issuer").await.says(&["Failing since"]);
    refusal.clear();
    let what_stays = ["OIDC provider", BUCKET, "keyturn-issuer"];
    admin.keyturn("uninstall --keep-credentials").await.exits(1).says(&what_stays);

    a_role_is_shown_and_has_no_key_to_replace(&rig, &admin).await;
    templates_without_pods_keep_the_key_until_they_are_fit(&rig, &admin).await;
    the_way_back_and_a_named_role_wait_for_their_consumers(&rig).await;

    admin.keyturn("uninstall --keep-credentials").await.exits(1).says(&["each new signing key"]);
    admin.keyturn("uninstall --delete-credentials --yes").await.succeeds().says(&what_stays);
    assert!(rig.cloud.roles().await.is_empty());
}

async fn a_role_is_shown_and_has_no_key_to_replace(rig: &Rig, admin: &Shell) {
    let role = rig.federate("web").await;
    let table = admin.until("kubectl keyturn status -o wide", 0, "is Healthy").await;
    assert_eq!(table.row("web")[1..3], ["Provisioned", "federate"]);
    table.says(&[&role.name]);
    admin.keyturn("status web").await.succeeds().says(&[&role.arn]);
    admin.keyturn("check").await.says(&["ok    issuer", "1 with a role"]);

    let audit = admin.keyturn("audit -o json --max-age 1s").await.succeeds().json();
    assert_eq!(audit["keys"], json!([]));
    assert_eq!(audit["roles"][0]["arn"], role.arn);
    assert_eq!(audit["roles"][0]["serviceAccounts"], json!(["app/worker"]));
    assert_eq!(audit["issuer"]["bucket"], BUCKET);
    assert_eq!(audit["issuer"]["keys"], json!([testbed::issuer::key_id(0)]));
    admin.keyturn("audit -o csv").await.succeeds().says(&[&format!("\"{}\",\"\",\"role\"", role.arn)]);

    for order in ["rotate web --wait", "revoke web --yes", "reenable web"] {
        admin.keyturn(order).await.exits(1).says(&["it has a role"]);
    }
}

async fn templates_without_pods_keep_the_key_until_they_are_fit(rig: &Rig, admin: &Shell) {
    let mut spec = pod_spec("batch");
    spec["restartPolicy"] = json!("Never");
    let job = json!({"schedule": "@yearly", "jobTemplate": {"spec": {"template": {"spec": spec}}}});
    rig.apply(object("CronJob", "app/nightly", json!({"spec": job}))).await;
    rig.apply(manifest("Deployment", "idle", 0, "batch")).await;
    let request = rig.request("batch").spec("serviceAccountNames", json!([WORKER]));
    request.spec("cloudTokenPath", TOKEN_PATH).apply(rig).await;
    let key = rig.provisioned("batch").await;

    rig.annotate(REQUEST, "batch", "keyturn.dev/mode", "federate").await;
    not_ready(rig, "batch", "CronJob app/nightly, Deployment app/idle cannot use a role").await;
    let table = admin.keyturn("status").await.succeeds();
    assert_eq!(table.row("batch")[1..3], ["Pending", "mint"]);
    table.says(&["add the volume", "remedy: change the workloads"]);
    eventually("a wait for consumers leaves the ClusterOperator healthy", || async {
        let operator = rig.get("ClusterOperator", "cloud-credential").await?;
        let is_false = |kind: &str| condition(&operator, kind)["status"] == "False";
        ensure!(is_false("Degraded") && is_false("Progressing"), "{}", operator["status"]);
        Ok(())
    })
    .await;

    rig.delete("CronJob", "app/nightly").await;
    not_ready(rig, "batch", "In Deployment app/idle").await;
    assert!(rig.secret("app/batch").await.unwrap() == key && rig.cloud.works(&key).await.is_ok());
    let template = json!({"spec": {"template": {"spec": fit_pod_spec("batch")}}});
    rig.patch("Deployment", "app/idle", template).await;
    rig.has_role("batch").await;
}

async fn the_way_back_and_a_named_role_wait_for_their_consumers(rig: &Rig) {
    rig.federated("back").annotation("keyturn.dev/secret-format", "env").apply(rig).await;
    let role = rig.has_role("back").await;
    let mut spec = fit_pod_spec("back");
    spec["containers"][0]["env"] = json!([{"name": "AWS_ROLE_ARN", "valueFrom": {"secretKeyRef": {"name": "back", "key": "AWS_ROLE_ARN"}}}]);
    let mut workload = manifest("Deployment", "by-name", 0, "back");
    workload["spec"]["template"]["spec"] = spec;
    rig.apply(workload).await;
    rig.annotate(REQUEST, "back", "keyturn.dev/mode", "mint").await;
    not_ready(rig, "back", "Deployment app/by-name cannot use a key").await;
    assert_eq!(role_arn(&rig.secret("app/back").await.unwrap()).unwrap(), role.arn);
    rig.delete("Deployment", "app/by-name").await;
    eventually("back has a key", || async {
        ensure!(rig.check_provisioned("back").await?.contains_key("AWS_ACCESS_KEY_ID"), "it has none");
        Ok(())
    })
    .await;

    rig.apply(manifest("Deployment", "no-token", 0, "named")).await;
    rig.federated("named").annotation("keyturn.dev/mode", "mint").apply(rig).await;
    let key = rig.provisioned("named").await;
    let theirs = "arn:aws:iam::123456789012:role/theirs";
    let spec = json!({"providerSpec": {"stsIAMRoleARN": theirs}, "cloudTokenPath": TOKEN_PATH});
    rig.patch(REQUEST, "named", json!({"spec": spec})).await;
    rig.annotate(REQUEST, "named", "keyturn.dev/mode", "federate").await;
    not_ready(rig, "named", "Deployment app/no-token cannot use a role").await;
    assert!(rig.secret("app/named").await.unwrap() == key && rig.cloud.works(&key).await.is_ok());
    rig.delete("Deployment", "app/no-token").await;
    eventually("named has the role that it names", || async {
        ensure!(role_arn(&rig.check_provisioned("named").await?)? == theirs, "it has another");
        Ok(())
    })
    .await;
}
