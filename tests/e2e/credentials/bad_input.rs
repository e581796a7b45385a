//! Bad input gets a condition that names the cause, leaves nothing in the cloud and harms nobody else.

use serde_json::{Value, json};
use testbed::aws::provider_spec;
use testbed::{Cloud, HOME, REQUEST, condition, data, object};

use crate::fixtures::*;

#[tokio::test]
async fn bad_and_foreign_requests_are_explained_and_harm_nothing() {
    let (rig, controller) = start("Mint").await;
    let bystander = mint(&rig, "bystander").await;
    a_malformed_request_names_its_field(&rig).await;
    a_policy_that_aws_refuses_is_explained_and_leaves_no_user(&rig).await;
    a_missing_namespace_is_awaited(&rig).await;
    a_secret_that_is_someone_elses_is_never_touched(&rig).await;
    another_clusters_user_is_refused_until_it_is_adopted(&rig).await;
    a_request_outside_the_home_namespace_reaches_only_its_own(&rig).await;
    ignoring_a_request_clears_its_failures_and_ends_with_the_right_kind(&rig).await;
    the_stale_request_is_deleted(&rig).await;
    a_root_with_a_key_missing_is_named(&rig).await;
    a_root_with_stray_white_space_works(&rig).await;
    assert_eq!(minted(&rig, "bystander").await, bystander);
    assert_no_key_is_shown(&rig, &controller).await;
}

fn assert_no_cloud_call_for(rig: &Rig, request: &str) {
    let calls = rig.cloud.faults().calls();
    assert!(!calls.iter().any(|call| call.target.contains(request)), "{calls:#?}");
}

async fn a_malformed_request_names_its_field(rig: &Rig) {
    let entry = |action: Value| json!([{"effect": "Allow", "action": action, "resource": "*"}]);
    let cases = [
        (rig.request("bad-no-spec").spec("providerSpec", Value::Null), "providerSpec"),
        (rig.request("bad-no-kind").spec("providerSpec", json!({"statementEntries": []})), "kind"),
        (rig.request("bad-list").provider("statementEntries", "all"), "statementEntries"),
        (
            rig.request("bad-action").provider("statementEntries", entry(json!(7))),
            "statementEntries[0].action",
        ),
        (rig.request("bad-ref").spec("secretRef", json!({})), "secretRef"),
        (rig.request("bad-ref-name").secret("app/Not A Name"), "secretRef"),
    ];
    for (request, field) in cases {
        let name = testbed::key_of(&request.apply(rig).await);
        rig.reports(&name, FAILURE, field).await;
        rig.has_event(&name, "Warning", field).await;
        rig.delete(REQUEST, &name).await;
        rig.gone(REQUEST, &name).await;
    }
    assert!(rig.cloud.faults().writes().iter().all(|call| !call.target.contains("-bad-")));
}

async fn a_policy_that_aws_refuses_is_explained_and_leaves_no_user(rig: &Rig) {
    let cases = [
        ("huge", provider_spec(&["s3:GetObject"; 200]), "2048"),
        ("garbled", provider_spec(&["not an action"]), "MalformedPolicyDocument"),
    ];
    for (name, spec, cause) in cases {
        rig.request(name).spec("providerSpec", spec).apply(rig).await;
        rig.reports(name, FAILURE, cause).await;
        testbed::eventually("no user is left", || async {
            anyhow::ensure!(users_of(rig, name).await.is_empty());
            Ok(())
        })
        .await;
        assert!(!rig.exists("Secret", &format!("app/{name}")).await.unwrap());
        mint(rig, name).await;
        let fixed = rig.wait_condition(REQUEST, name, FAILURE, "False").await;
        assert_eq!(fixed["reason"], "CredentialsProvisionSuccess");
        assert_eq!(fixed["message"], "successfully granted credentials request");
    }
}

async fn a_missing_namespace_is_awaited(rig: &Rig) {
    rig.request("early").secret("later/key").apply(rig).await;
    let missing = rig.reports("early", "MissingTargetNamespace", "target namespace later not found").await;
    assert_eq!(missing["reason"], "NamespaceMissing");
    assert_no_cloud_call_for(rig, "early");
    rig.namespace("later").await;
    minted(rig, "early").await;
    let found = rig.wait_condition(REQUEST, "early", "MissingTargetNamespace", "False").await;
    assert_eq!(found["reason"], "NamespaceExists");
    assert_eq!(found["message"], "target namespace later found");
}

async fn a_secret_that_is_someone_elses_is_never_touched(rig: &Rig) {
    rig.put_secret("app/by-hand", [("mine", "1")]).await;
    let owner = format!("{HOME}/bystander");
    for (name, secret, cause) in
        [("squatter", "app/by-hand", "app/by-hand"), ("rival", "app/bystander", &owner)]
    {
        let before = rig.get("Secret", secret).await.unwrap();
        rig.request(name).secret(secret).apply(rig).await;
        rig.reports(name, FAILURE, cause).await;
        assert_no_cloud_call_for(rig, name);
        rig.delete(REQUEST, name).await;
        rig.gone(REQUEST, name).await;
        assert_eq!(rig.get("Secret", secret).await.unwrap(), before);
    }

    rig.request("heir").secret("app/by-hand").apply(rig).await;
    rig.reports("heir", FAILURE, "keyturn.dev/adopt").await;
    rig.annotate("Secret", "app/by-hand", "keyturn.dev/adopt", "true").await;
    minted(rig, "heir").await;
    assert_eq!(rig.secret("app/by-hand").await.unwrap()["mine"], "1");
}

async fn another_clusters_user_is_refused_until_it_is_adopted(rig: &Rig) {
    let name = mint(rig, "twin").await.name;
    rig.delete(REQUEST, "twin").await;
    rig.gone(REQUEST, "twin").await;
    let tag = [("Tags.member.1.Key", "keyturn.dev/cluster"), ("Tags.member.1.Value", "another")];
    rig.cloud.create_user_with(&name, &[testbed::aws::allow(&["s3:GetObject"])], &tag).await;
    let theirs = rig.cloud.user(&name).await.unwrap();

    rig.request("twin").apply(rig).await;
    rig.reports("twin", FAILURE, "keyturn.dev/adopt").await;
    assert_eq!(rig.cloud.user(&name).await.unwrap(), theirs);
    rig.annotate(REQUEST, "twin", "keyturn.dev/adopt", "true").await;
    assert_eq!(minted(rig, "twin").await.name, name);
}

async fn a_request_outside_the_home_namespace_reaches_only_its_own(rig: &Rig) {
    rig.request("app/reaching").secret("default/reaching").apply(rig).await;
    rig.reports("app/reaching", FAILURE, "secretRef").await;
    assert_no_cloud_call_for(rig, "reaching");
    assert!(!rig.exists("Secret", "default/reaching").await.unwrap());
    mint(rig, "app/tenant").await;
}

async fn ignoring_a_request_clears_its_failures_and_ends_with_the_right_kind(rig: &Rig) {
    rig.request("foreign").provider("statementEntries", 7).apply(rig).await;
    rig.reports("foreign", FAILURE, "statementEntries").await;
    rig.request("foreign").provider("kind", "NeverHeardOfProviderSpec").apply(rig).await;
    let ignored = rig.reports("foreign", "Ignored", "CredentialsRequest is not for platform AWS").await;
    assert_eq!(ignored["reason"], "InfrastructureMismatch");
    assert_eq!(condition(&rig.get(REQUEST, "foreign").await.unwrap(), FAILURE)["status"], "False");
    mint(rig, "foreign").await;
    cleared(rig, "foreign", "Ignored").await;

    // Requests for different clouds may name one Secret.
    let before = rig.get("Secret", "app/bystander").await.unwrap();
    rig.request("azure").secret("app/bystander").provider("kind", "AzureProviderSpec").apply(rig).await;
    rig.reports("azure", "Ignored", "").await;
    assert!(rig.get(REQUEST, "azure").await.unwrap()["metadata"]["finalizers"].is_null());
    rig.delete(REQUEST, "azure").await;
    mint(rig, "marker").await;
    assert_eq!(rig.get("Secret", "app/bystander").await.unwrap(), before);
}

async fn the_stale_request_is_deleted(rig: &Rig) {
    rig.request("cloud-credential-operator-s3").apply(rig).await;
    rig.gone(REQUEST, "cloud-credential-operator-s3").await;
    assert_eq!(users_of(rig, "cloud-credential-operator-s3").await, []);
}

async fn a_root_with_a_key_missing_is_named(rig: &Rig) {
    rig.delete("Secret", ROOT).await;
    rig.create(object("Secret", ROOT, json!({"stringData": {KEY_ID: rig.root[KEY_ID]}}))).await;
    // One that comes before the controller has seen the change is served with the old root.
    for attempt in 0.. {
        let name = format!("rootless-{attempt}");
        rig.request(&name).apply(rig).await;
        let served = testbed::eventually("the request is served or told why not", || async {
            let status = rig.get(REQUEST, &name).await?["status"].take();
            let told = status["conditions"].to_string();
            anyhow::ensure!(
                status["provisioned"] == true || told.contains(KEY_VALUE) && told.contains(ROOT),
                "{status}"
            );
            Ok(status["provisioned"] == true)
        });
        if !served.await {
            return;
        }
        assert!(attempt < 20, "a root without its secret key keeps minting");
    }
}

async fn a_root_with_stray_white_space_works(rig: &Rig) {
    let root = rig.cloud.new_root().await;
    rig.cloud.revoke(&rig.root).await;
    rig.set_root(&data(root.iter().map(|(key, value)| (key, format!(" {value} \n"))))).await;
    mint(rig, "spaced").await;
}
