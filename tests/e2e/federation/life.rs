//! A request goes from a key to a role and back, and nothing is taken from a pod on the way.

use anyhow::ensure;
use serde_json::{Value, json};
use testbed::aws::{allow, provider_spec};
use testbed::{ApiProxy, CLUSTER_NAME, Cloud, Controller, Data, HOME, REQUEST, Signal, eventually, object};

use crate::fixtures::*;

const MODE: &str = "keyturn.dev/mode";
/// A role of the admin's making.
const NAMED_ROLE: &str = "arn:aws:iam::123456789012:role/named";
/// Only a pod keeps anything from going.
const NO_OVERLAP: [&str; 4] = ["--min-overlap", "0s", "--max-overlap", "0s"];

#[tokio::test]
async fn a_request_changes_between_a_key_and_a_role_and_no_pod_loses_its_credential() {
    let (rig, controller) = start_with_policies(&NO_OVERLAP).await;
    rig.apply(object("ServiceAccount", &format!("app/{WORKER}"), json!({}))).await;
    a_key_and_then_a_role_stay_for_as_long_as_a_pod_holds_them(&rig).await;
    an_unfit_pod_keeps_the_key_which_can_still_be_revoked(&rig, &controller).await;
    a_slip_or_a_refused_role_takes_nothing_away(&rig).await;
    an_immutable_secret_keeps_its_key(&rig).await;
    a_bad_spec_does_not_shield_the_key_that_a_role_has_replaced(&rig).await;
    a_named_role_stays_while_a_pod_could_not_use_a_key(&rig).await;
    a_secret_that_moves_keeps_its_role_for_the_pods_that_it_leaves(&rig).await;
    a_role_that_the_request_names_as_its_own_stays(&rig).await;
    a_status_that_names_a_removed_user_brings_no_key_back(&rig).await;
    an_edited_note_neither_loses_the_role_nor_leads_to_anothers(&rig).await;
    a_policy_bounds_a_tenants_role(&rig).await;
    a_copy_of_the_root_gives_way_to_a_role_or_a_key(&rig).await;
    let controller = a_new_leader_finishes_a_deletion_without_waiting_for_the_role(&rig, controller).await;
    a_role_that_no_status_names_goes_with_its_request(&rig, controller).await;
}

#[tokio::test]
async fn mode_federate_replaces_a_key_only_with_a_role_that_a_token_was_seen_to_assume() {
    let (rig, minting) = start(&NO_OVERLAP).await;
    let first = rig.provision("old").await;
    minting.stop(Signal::TERM).await;
    let flags = ["--credentials-mode", "Federate", "--check-tokens"];
    let federating = rig.publisher().as_admin().args(NO_OVERLAP).args(flags);
    let controller = federating.lead().await;
    controller.gauge_is(r#"cco_credentials_mode{mode="federate"}"#, 1.0).await;

    rig.request("bare").apply(&rig).await;
    rig.request("elsewhere").provider("kind", "GCPProviderSpec").apply(&rig).await;
    rig.wait_condition(REQUEST, "elsewhere", "Ignored", "True").await;
    for request in ["old", "bare"] {
        assert_eq!(not_ready(&rig, request, "spec.serviceAccountNames").await["reason"], "InvalidRequest");
    }
    assert!(!rig.exists("Secret", "app/bare").await.unwrap());
    rig.annotate(REQUEST, "old", "keyturn.dev/rotate", "1").await;
    let key = new_key(&rig, "old", &first).await;
    assert!(with_key(&rig, "exempt").await.contains_key("aws_access_key_id"));

    rig.apply(object("ServiceAccount", &format!("app/{WORKER}"), json!({}))).await;
    let refusal = rig.cloud.faults().on("AssumeRoleWithWebIdentity").error(403, "AccessDenied");
    rig.patch(REQUEST, "old", json!({"spec": {"serviceAccountNames": [WORKER]}})).await;
    assert_eq!(not_ready(&rig, "old", "token check").await["reason"], "RoleUnavailable");
    assert_eq!(rig.secret("app/old").await.unwrap(), key);
    refusal.clear();
    rig.has_role("old").await;
    key_gone(&rig, &key).await;
    assert_eq!(rig.cloud.roles().await.len(), 1);

    // A role that AWS may not know everywhere yet replaces no key either.
    controller.stop(Signal::TERM).await;
    let key = rig.secret("app/exempt").await.unwrap();
    let _controller = federating.args(["--key-propagation=1h"]).lead().await;
    rig.annotate(REQUEST, "exempt", MODE, "federate").await;
    assert_eq!(not_ready(&rig, "exempt", "once the cloud has had it").await["reason"], "RolePropagating");
    assert_eq!(rig.secret("app/exempt").await.unwrap(), key);
}

#[tokio::test]
async fn a_key_is_revoked_while_its_consumers_cannot_be_listed() {
    let rig = Rig::federating().await;
    let proxy = ApiProxy::start(&rig).await;
    let _controller = rig.cred_controller().args(NO_OVERLAP).via(&proxy.url()).lead().await;
    let key = with_key(&rig, "blind").await;

    let refusal = proxy.faults().on("list cronjobs").error(403, "");
    rig.patch(REQUEST, "blind", json!({"spec": {"providerSpec": {"stsIAMRoleARN": NAMED_ROLE}}})).await;
    rig.annotate(REQUEST, "blind", MODE, "federate").await;
    rig.reports("blind", FAILURE, "cannot list the Secret's consumers").await;
    rig.annotate(REQUEST, "blind", "keyturn.dev/revoke", "1").await;
    new_key(&rig, "blind", &key).await;
    key_gone(&rig, &key).await;

    refusal.clear();
    shows_mode(&rig, "blind", "token").await;
}

async fn with_key(rig: &Rig, name: &str) -> Data {
    rig.federated(name).annotation(MODE, "mint").apply(rig).await;
    rig.provisioned(name).await
}

async fn start_pod(rig: &Rig, name: &str, spec: Value) {
    rig.create(object("Pod", &format!("app/{name}"), json!({"spec": spec}))).await;
}

async fn shows_mode(rig: &Rig, request: &str, mode: &str) -> Value {
    eventually(&format!("{request} is in mode {mode}"), || async {
        let status = rig.get(REQUEST, request).await?["status"].clone();
        ensure!(status["mode"] == mode, "its status is {status}");
        Ok(status)
    })
    .await
}

async fn new_key(rig: &Rig, name: &str, old: &Data) -> Data {
    eventually(&format!("{name} has a new key"), || async {
        let secret = rig.check_provisioned(name).await?;
        ensure!(secret != *old, "its Secret is as it was");
        rig.cloud.works(&secret).await?;
        Ok(secret)
    })
    .await
}

async fn key_gone(rig: &Rig, key: &Data) {
    eventually("the old key is deleted", || async {
        let identities = rig.cloud.identities().await;
        ensure!(!identities.iter().any(|it| it.keys.contains(&key["aws_access_key_id"])), "it is there");
        Ok(())
    })
    .await;
}

/// Each case begins and ends with an empty account.
async fn delete(rig: &Rig, request: &str) {
    rig.delete(REQUEST, request).await;
    rig.gone(REQUEST, request).await;
    assert!(rig.cloud.roles().await.is_empty(), "a role is left");
    assert!(rig.cloud.identities().await.is_empty(), "a user is left");
}

async fn a_key_and_then_a_role_stay_for_as_long_as_a_pod_holds_them(rig: &Rig) {
    let key = with_key(rig, "both").await;
    start_pod(rig, "with-key", fit_pod_spec("both")).await;
    rig.annotate(REQUEST, "both", MODE, "federate").await;
    let role = rig.has_role("both").await;
    announced(rig, REQUEST, "both", "RolePublished").await;
    rig.reports("both", "Rotating", "app/with-key").await;
    rig.cloud.works(&key).await.expect("a pod holds the key");
    rig.delete("Pod", "app/with-key").await;
    key_gone(rig, &key).await;
    rig.wait_condition(REQUEST, "both", "Rotating", "False").await;
    let fields = shows_mode(rig, "both", "federate").await["providerStatus"].clone();
    assert_eq!((&fields["roleARN"], &fields["user"]), (&json!(role.arn), &Value::Null));

    let token_form = rig.secret("app/both").await.unwrap();
    start_pod(rig, "with-role", fit_pod_spec("both")).await;
    rig.annotate(REQUEST, "both", MODE, "mint").await;
    new_key(rig, "both", &token_form).await;
    rig.reports("both", "Rotating", "app/with-role").await;
    rig.assume(&token_form, "app/worker").await.expect("a pod holds the role");
    rig.delete("Pod", "app/with-role").await;
    role_gone(rig, &role.name).await;
    rig.wait_condition(REQUEST, "both", "Rotating", "False").await;
    assert_eq!(shows_mode(rig, "both", "mint").await["providerStatus"]["role"], Value::Null);
    delete(rig, "both").await;
}

async fn an_unfit_pod_keeps_the_key_which_can_still_be_revoked(rig: &Rig, controller: &Controller) {
    let key = with_key(rig, "unfit").await;
    let mut spec = fit_pod_spec("unfit");
    spec["volumes"][1] = json!({"name": "token", "emptyDir": {}});
    start_pod(rig, "no-token", spec).await;
    rig.annotate(REQUEST, "unfit", MODE, "federate").await;
    let ready = not_ready(rig, "unfit", "app/no-token").await;
    assert_eq!(ready["reason"], "ConsumersUnfit");
    assert!(ready["message"].as_str().unwrap().contains("serviceAccountToken"), "{ready}");
    rig.has_event("unfit", "Warning", "app/no-token").await;
    eventually("the request is counted", || async {
        ensure!(controller.metric(r#"keyturn_federated_requests{state="unfit"}"#).await? == 1.0);
        Ok(())
    })
    .await;
    assert_eq!(rig.secret("app/unfit").await.unwrap(), key);

    rig.annotate(REQUEST, "unfit", "keyturn.dev/revoke", "1").await;
    new_key(rig, "unfit", &key).await;
    key_gone(rig, &key).await;
    assert!(rig.cloud.roles().await.is_empty());

    rig.delete("Pod", "app/no-token").await;
    rig.has_role("unfit").await;
    rig.wait_condition(REQUEST, "unfit", "Ready", "True").await;
    delete(rig, "unfit").await;
}

async fn a_slip_or_a_refused_role_takes_nothing_away(rig: &Rig) {
    let key = rig.provision("slip").await;
    for (asked, told) in [("passthrough", "use mint or federate"), ("federate", "serviceAccountNames")] {
        rig.annotate(REQUEST, "slip", MODE, asked).await;
        assert_eq!(not_ready(rig, "slip", told).await["reason"], "InvalidRequest");
        assert_eq!(rig.secret("app/slip").await.unwrap(), key);
    }

    let refusal = rig.cloud.faults().on("CreateRole").error(403, "AccessDenied");
    rig.patch(REQUEST, "slip", json!({"spec": {"serviceAccountNames": [WORKER]}})).await;
    assert_eq!(not_ready(rig, "slip", "iam:CreateRole").await["reason"], "RoleUnavailable");
    rig.annotate(REQUEST, "slip", "keyturn.dev/rotate", "1").await;
    new_key(rig, "slip", &key).await;
    refusal.clear();
    rig.annotate(REQUEST, "slip", MODE, "Federate").await;
    rig.has_role("slip").await;

    let token_form = rig.secret("app/slip").await.unwrap();
    rig.annotate(REQUEST, "slip", MODE, "mnit").await;
    not_ready(rig, "slip", "use mint or federate").await;
    assert_eq!(rig.secret("app/slip").await.unwrap(), token_form);
    rig.assume(&token_form, "app/worker").await.expect("the role stays");
    delete(rig, "slip").await;
}

async fn an_immutable_secret_keeps_its_key(rig: &Rig) {
    let key = with_key(rig, "frozen").await;
    rig.patch("Secret", "app/frozen", json!({"immutable": true})).await;
    // The controller learns of Secrets and of requests through separate watches.
    rig.quiet().await;
    rig.annotate(REQUEST, "frozen", MODE, "federate").await;
    let ready = not_ready(rig, "frozen", "is immutable, so it cannot get a role").await;
    assert_eq!(ready["reason"], "InvalidRequest");
    rig.quiet().await;
    assert_eq!(rig.secret("app/frozen").await.unwrap(), key);
    rig.cloud.works(&key).await.expect("the key stays");
    assert!(rig.cloud.roles().await.is_empty());
    delete(rig, "frozen").await;
}

async fn a_bad_spec_does_not_shield_the_key_that_a_role_has_replaced(rig: &Rig) {
    let key = with_key(rig, "typo").await;
    start_pod(rig, "holder", fit_pod_spec("typo")).await;
    rig.annotate(REQUEST, "typo", MODE, "federate").await;
    rig.has_role("typo").await;
    let token_form = rig.secret("app/typo").await.unwrap();
    rig.patch(REQUEST, "typo", json!({"spec": {"providerSpec": {"statementEntries": "none"}}})).await;
    assert_eq!(not_ready(rig, "typo", "providerSpec").await["reason"], "InvalidRequest");
    rig.cloud.works(&key).await.expect("a pod holds the key");

    rig.annotate(REQUEST, "typo", "keyturn.dev/revoke", "1").await;
    key_gone(rig, &key).await;
    assert_eq!(rig.secret("app/typo").await.unwrap(), token_form);
    rig.delete("Pod", "app/holder").await;
    delete(rig, "typo").await;
}

async fn a_named_role_stays_while_a_pod_could_not_use_a_key(rig: &Rig) {
    let request = rig.federated("theirs").provider("stsIAMRoleARN", NAMED_ROLE);
    request.annotation("keyturn.dev/secret-format", "env").apply(rig).await;
    let token_form = rig.provisioned("theirs").await;
    let mut spec = fit_pod_spec("theirs");
    let from = json!({"secretKeyRef": {"name": "theirs", "key": "AWS_ROLE_ARN"}});
    spec["containers"][0]["env"] = json!([{"name": "AWS_ROLE_ARN", "valueFrom": from}]);
    start_pod(rig, "needs-arn", spec).await;
    rig.annotate(REQUEST, "theirs", MODE, "mint").await;
    assert_eq!(not_ready(rig, "theirs", "app/needs-arn").await["reason"], "ConsumersUnfit");
    assert_eq!(rig.secret("app/theirs").await.unwrap(), token_form);

    rig.delete("Pod", "app/needs-arn").await;
    new_key(rig, "theirs", &token_form).await;
    delete(rig, "theirs").await;
}

async fn a_secret_that_moves_keeps_its_role_for_the_pods_that_it_leaves(rig: &Rig) {
    let role = rig.federate("moved").await;
    let token_form = rig.secret("app/moved").await.unwrap();
    start_pod(rig, "left", fit_pod_spec("moved")).await;
    rig.patch(REQUEST, "moved", json!({"spec": {"secretRef": {"namespace": "default"}}})).await;
    assert_eq!(rig.has_role("moved").await.arn, role.arn);
    rig.reports("moved", "Rotating", "app/left").await;
    rig.assume(&token_form, "app/worker").await.expect("a pod uses the former Secret");

    rig.delete("Pod", "app/left").await;
    rig.gone("Secret", "app/moved").await;
    rig.wait_condition(REQUEST, "moved", "Rotating", "False").await;
    assert!(rig.assume(&token_form, "app/worker").await.is_err(), "the former namespace is still trusted");
    delete(rig, "moved").await;
}

async fn a_role_that_the_request_names_as_its_own_stays(rig: &Rig) {
    let role = rig.federate("named").await;
    let spec = json!({"providerSpec": {"stsIAMRoleARN": role.arn}, "cloudTokenPath": TOKEN_PATH});
    rig.patch(REQUEST, "named", json!({"spec": spec})).await;
    shows_mode(rig, "named", "token").await;
    rig.quiet().await;
    assert_eq!(rig.has_role("named").await.arn, role.arn);
    delete(rig, "named").await;
}

/// A crash can leave such a status. The slip stands for all that keeps a pass from the role, such as a stale issuer.
async fn a_status_that_names_a_removed_user_brings_no_key_back(rig: &Rig) {
    let names_no_user = || async {
        let status = rig.get(REQUEST, "late").await?["status"].clone();
        ensure!(status["providerStatus"]["user"].is_null(), "its status is {status}");
        Ok(())
    };
    with_key(rig, "late").await;
    let user = shows_mode(rig, "late", "mint").await["providerStatus"]["user"].clone();
    rig.annotate(REQUEST, "late", MODE, "federate").await;
    rig.has_role("late").await;
    eventually("the user is removed", names_no_user).await;
    let token_form = rig.secret("app/late").await.unwrap();

    rig.annotate(REQUEST, "late", MODE, "slip-1").await;
    not_ready(rig, "late", "slip-1").await;
    rig.patch_status(REQUEST, "late", json!({"providerStatus": {"user": user}})).await;
    rig.annotate(REQUEST, "late", MODE, "slip-2").await;
    eventually("the user is forgotten", names_no_user).await;
    assert_eq!(rig.secret("app/late").await.unwrap(), token_form);
    assert!(rig.cloud.identities().await.is_empty());
    delete(rig, "late").await;
}

async fn an_edited_note_neither_loses_the_role_nor_leads_to_anothers(rig: &Rig) {
    let (own, others) = (rig.federate("noted").await, rig.federate("other").await);
    let edit = |secret: &str, role: &str| {
        let note = json!({"v": 3, "request": {"namespace": HOME, "name": "noted"}, "role": role});
        json!({
            "metadata": {"annotations": {"keyturn.dev/served": note.to_string()}},
            "spec": {"secretRef": {"name": secret}},
        })
    };
    // A Secret that does not exist yet gives no hint at the role.
    for (secret, role) in [("second", format!("{CLUSTER_NAME}-app-second")), ("third", others.name.clone())] {
        rig.patch(REQUEST, "noted", edit(secret, &role)).await;
        assert_eq!(rig.has_role("noted").await.arn, own.arn);
    }
    let refusal = rig.cloud.faults().on("GetRole").target("out-of-reach").error(403, "AccessDenied");
    rig.patch(REQUEST, "noted", edit("third", "out-of-reach")).await;
    rig.delete(REQUEST, "noted").await;
    rig.gone(REQUEST, "noted").await;
    refusal.clear();
    assert_eq!(rig.cloud.roles().await, [others]);
    delete(rig, "other").await;
}

async fn a_policy_bounds_a_tenants_role(rig: &Rig) {
    let (tenant, boundary) = ("team/reader", rig.cloud.create_policy("teams", &[allow(&["s3:*"])]).await);
    rig.namespace("team").await;
    let asking = |action| rig.federated(tenant).spec("providerSpec", provider_spec(&[action]));
    demand_boundary(rig, &boundary).await;
    rig.quiet().await;
    asking("iam:CreateUser").apply(rig).await;
    assert_eq!(not_ready(rig, tenant, "iam:CreateUser").await["reason"], "PolicyDenied");
    assert!(rig.cloud.roles().await.is_empty());

    asking("s3:GetObject").apply(rig).await;
    let role = rig.has_role(tenant).await;
    assert_eq!(role.boundary, Some(boundary));
    asking("s3:PutObject").apply(rig).await;
    assert_eq!(not_ready(rig, tenant, "s3:PutObject").await["reason"], "PolicyDenied");
    assert_eq!(rig.cloud.role(&role.name).await.unwrap().policies, role.policies);
    delete(rig, tenant).await;
}

async fn a_copy_of_the_root_gives_way_to_a_role_or_a_key(rig: &Rig) {
    rig.set_mode("Passthrough").await;
    rig.root_annotated("passthrough").await;
    rig.request("copy").spec("serviceAccountNames", json!([WORKER])).apply(rig).await;
    assert_eq!(rig.provisioned("copy").await["aws_access_key_id"], rig.root["aws_access_key_id"]);
    rig.annotate(REQUEST, "copy", MODE, "federate").await;
    let role = rig.has_role("copy").await;

    let token_form = rig.secret("app/copy").await.unwrap();
    rig.annotate(REQUEST, "copy", MODE, "mint").await;
    let key = new_key(rig, "copy", &token_form).await;
    assert_ne!(key["aws_access_key_id"], rig.root["aws_access_key_id"]);
    role_gone(rig, &role.name).await;
    delete(rig, "copy").await;
}

async fn a_new_leader_finishes_a_deletion_without_waiting_for_the_role(
    rig: &Rig,
    controller: Controller,
) -> Controller {
    rig.federate("going").await;
    let deletion = rig.cloud.faults().on("DeleteRole").hold_after();
    rig.delete(REQUEST, "going").await;
    deletion.hit(1).await;
    controller.stop(Signal::KILL).await;
    deletion.clear();
    let next = controller.respawn();
    next.leading().await;
    rig.gone(REQUEST, "going").await;
    next
}

/// The role's name follows from a `secretRef` that the next leader never sees.
async fn a_role_that_no_status_names_goes_with_its_request(rig: &Rig, controller: Controller) {
    let creation = rig.cloud.faults().on("CreateRole").hold_after();
    rig.federated("lost").apply(rig).await;
    creation.hit(1).await;
    controller.stop(Signal::KILL).await;
    creation.clear();
    rig.cloud.role(&format!("{CLUSTER_NAME}-app-lost")).await.expect("the call took effect");
    rig.patch(REQUEST, "lost", json!({"spec": {"secretRef": {"name": "renamed"}}})).await;
    rig.delete(REQUEST, "lost").await;
    let next = controller.respawn();
    next.leading().await;
    rig.gone(REQUEST, "lost").await;
    assert!(rig.cloud.roles().await.is_empty());
}
