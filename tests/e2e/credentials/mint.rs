//! A request's life in mint mode.

use anyhow::ensure;
use serde_json::json;
use testbed::aws::{allow, policy, provider_spec};
use testbed::{AwsKey, CLUSTER_NAME, Cloud, HOME, REQUEST, Signal, eventually};

use crate::fixtures::*;

#[tokio::test]
async fn a_request_is_minted_as_written_and_follows_its_edits() {
    let (rig, controller) = start("").await;
    the_stored_forms_are_the_go_operators(&rig).await;
    the_key_may_do_what_was_asked_and_nothing_else(&rig).await;
    long_names_with_one_prefix_get_users_of_their_own(&rig).await;
    resource_tags_come_and_go(&rig).await;
    a_new_secret_ref_leaves_no_old_secret_or_key(&rig).await;
    a_lost_status_leads_back_to_the_same_user(&rig).await;
    deletion_removes_the_user_whatever_was_added_to_it(&rig).await;
    deletion_works_after_the_kind_has_changed(&rig).await;
    assert_no_key_is_shown(&rig, &controller).await;

    // A restart with everything in order changes nothing.
    rig.quiet().await;
    assert!(controller.stop(Signal::TERM).await.success());
    let before = rig.cloud.faults().writes().len();
    let successor = rig.cred_controller().lead().await;
    mint(&rig, "marker").await;
    rig.quiet().await;
    let cloud_writes = rig.cloud.faults().writes().split_off(before);
    assert!(cloud_writes.iter().all(|call| call.target.contains("marker")), "{cloud_writes:#?}");
    let writes = successor.writes();
    assert!(
        writes.iter().all(|call| call.name.contains("marker") || call.resource == "events"),
        "{writes:#?}"
    );
}

async fn the_stored_forms_are_the_go_operators(rig: &Rig) {
    let entries = json!([
        {"effect": "Allow", "action": ["s3:PutObject", "s3:GetObject"], "resource": "arn:aws:s3:::a/<b>&\"c\""},
        {"effect": "Deny", "action": ["kms:CreateGrant"], "resource": "*",
         "policyCondition": {"StringEquals": {"z:z": ["2", "1"], "a:a": "x"}, "Bool": {"kms:For": true}}},
    ]);
    rig.request("forms").provider("statementEntries", entries).apply(rig).await;
    let user = minted(rig, "forms").await;
    rig.root_annotated("mint").await;

    let suffix = user.name.strip_prefix(&format!("{CLUSTER_NAME}-forms-")).unwrap();
    assert!(
        suffix.len() == 5 && suffix.chars().all(|it| "bcdfghjklmnpqrstvwxz2456789".contains(it)),
        "{suffix}"
    );
    let document = [
        r#"{"Version":"2012-10-17","Statement":["#,
        r#"{"Effect":"Allow","Action":["s3:PutObject","s3:GetObject"],"#,
        r#""Resource":"arn:aws:s3:::a/\u003cb\u003e\u0026\"c\""},"#,
        r#"{"Effect":"Deny","Action":["kms:CreateGrant"],"Resource":"*","#,
        r#""Condition":{"Bool":{"kms:For":true},"StringEquals":{"a:a":"x","z:z":["2","1"]}}},"#,
        &format!(r#"{{"Effect":"Allow","Action":["iam:GetUser"],"Resource":"{}"}}]}}"#, user.arn),
    ]
    .concat();
    let policy_name = format!("{}-policy", user.name);
    assert_eq!(user.policies, testbed::data([(&policy_name, &document)]));
    assert_eq!(user.tags[&format!("kubernetes.io/cluster/{CLUSTER_NAME}")], "owned");

    let secret = rig.get("Secret", "app/forms").await.unwrap();
    let (data, metadata) = (testbed::data_of(&secret), &secret["metadata"]);
    assert_eq!(data, published(&data));
    assert_eq!(secret["type"], "Opaque");
    assert_eq!(metadata["labels"], json!({OWNER: "true"}));
    assert_eq!(metadata["annotations"][OWNER], format!("{HOME}/forms"));
    assert_eq!(metadata["annotations"][LAST_POLICY], document);
    assert!(metadata["ownerReferences"].is_null());

    let request = rig.get(REQUEST, "forms").await.unwrap();
    assert_eq!(request["metadata"]["finalizers"], json!(["cloudcredential.openshift.io/deprovision"]));
    let status = &request["status"];
    status["lastSyncTimestamp"].as_str().unwrap().parse::<jiff::Timestamp>().unwrap();
    assert!(status["lastSyncCloudCredsSecretResourceVersion"].is_string(), "{status}");
    let infrastructure = rig.get("Infrastructure", "cluster").await.unwrap();
    assert_eq!(
        status["lastSyncInfrastructureResourceVersion"],
        infrastructure["metadata"]["resourceVersion"]
    );
    assert_eq!(
        status["providerStatus"],
        json!({
            "apiVersion": "cloudcredential.openshift.io/v1", "kind": "AWSProviderStatus",
            "user": user.name, "policy": policy_name,
            "keyturnHistory": status["providerStatus"]["keyturnHistory"],
        })
    );
    rig.has_event("forms", "Normal", "").await;
}

async fn the_key_may_do_what_was_asked_and_nothing_else(rig: &Rig) {
    let key = AwsKey::of(&rig.provision("rights").await).unwrap();
    rig.cloud.call(&key, "iam:ListAccountAliases", &[]).await.unwrap();
    rig.cloud.call(&key, "iam:GetUser", &[]).await.unwrap();
    assert!(rig.cloud.call(&key, "iam:ListUsers", &[]).await.is_err());
    assert!(rig.cloud.call(&key, "iam:GetUser", &[("UserName", &root_user(rig).await)]).await.is_err());

    rig.request("rights").spec("providerSpec", provider_spec(&["iam:ListUsers"])).apply(rig).await;
    assert_eq!(AwsKey::of(&rig.provisioned("rights").await).unwrap(), key, "an edit keeps the key");
    rig.cloud.call(&key, "iam:ListUsers", &[]).await.unwrap();
    assert!(rig.cloud.call(&key, "iam:ListAccountAliases", &[]).await.is_err());
}

async fn long_names_with_one_prefix_get_users_of_their_own(rig: &Rig) {
    let stem = "l".repeat(37);
    let first = mint(rig, &format!("{stem}-one")).await;
    let second = mint(rig, &format!("{stem}-two")).await;
    assert_ne!(first.name, second.name);
    assert_eq!(users_of(rig, &stem).await.len(), 2);
}

async fn resource_tags_come_and_go(rig: &Rig) {
    let user = mint(rig, "tags").await.name;
    let tagged = |team: Option<&'static str>| {
        let user = &user;
        eventually("the user has the cluster's tags and keeps the admin's", move || async move {
            let tags = rig.cloud.user(user).await?.tags;
            ensure!(tags.get("team").map(String::as_str) == team && tags.contains_key("note"), "{tags:?}");
            Ok(())
        })
    };
    let note = [("UserName", user.as_str()), ("Tags.member.1.Key", "note"), ("Tags.member.1.Value", "mine")];
    rig.cloud.admin("iam:TagUser", &note).await;
    for team in ["red", "blue"] {
        set_aws_status(rig, json!({"resourceTags": [{"key": "team", "value": team}]})).await;
        tagged(Some(team)).await;
    }
    set_aws_status(rig, json!({"resourceTags": null})).await;
    tagged(None).await;
}

async fn a_new_secret_ref_leaves_no_old_secret_or_key(rig: &Rig) {
    let before = mint(rig, "moved").await;
    rig.request("moved")
        .secret("default/elsewhere")
        .annotation("keyturn.dev/max-overlap", "0")
        .apply(rig)
        .await;
    assert_eq!(minted(rig, "moved").await.name, before.name);
    rig.gone("Secret", "app/moved").await;
}

async fn a_lost_status_leads_back_to_the_same_user(rig: &Rig) {
    let before = mint(rig, "restored").await;
    rig.patch_status(REQUEST, "restored", serde_json::Value::Null).await;
    assert_eq!(minted(rig, "restored").await, before);
    assert_eq!(users_of(rig, "restored").await.len(), 1);
}

async fn deletion_removes_the_user_whatever_was_added_to_it(rig: &Rig) {
    let (aws, user) = (&rig.cloud, mint(rig, "deleted").await.name);
    let (name, rights) = (("UserName", user.as_str()), [allow(&["s3:GetObject"])]);
    let managed = aws.create_policy("managed", &rights).await;
    aws.admin("iam:AttachUserPolicy", &[name, ("PolicyArn", &managed)]).await;
    aws.admin("iam:PutUserPolicy", &[name, ("PolicyName", "more"), ("PolicyDocument", &policy(&rights))])
        .await;
    aws.admin("iam:CreateGroup", &[("GroupName", "staff")]).await;
    aws.admin("iam:AddUserToGroup", &[name, ("GroupName", "staff")]).await;
    aws.create_key(&user).await;

    rig.delete(REQUEST, "deleted").await;
    rig.gone(REQUEST, "deleted").await;
    assert_eq!(users_of(rig, "deleted").await, []);
    assert!(!rig.exists("Secret", "app/deleted").await.unwrap());
}

async fn deletion_works_after_the_kind_has_changed(rig: &Rig) {
    mint(rig, "changed").await;
    rig.request("changed").provider("kind", "GCPProviderSpec").apply(rig).await;
    rig.reports("changed", "Ignored", "").await;
    rig.delete(REQUEST, "changed").await;
    rig.gone(REQUEST, "changed").await;
    assert_eq!(users_of(rig, "changed").await, []);
    assert!(!rig.exists("Secret", "app/changed").await.unwrap());
}
