//! Requests and roots as people type them. What is not understood is named, and changes no grant.

use anyhow::ensure;
use serde_json::{Value, json};
use testbed::{AwsKey, Cloud, Data, REQUEST, Request, data, eventually};

use crate::fixtures::*;

const SUGGESTION: &str = "statementEntries[0].condition is not a known field; did you mean policyCondition?";

#[tokio::test]
async fn what_people_type_is_understood_or_named_and_never_widens_a_grant() {
    let (rig, controller) = start("Mint").await;
    a_new_request_with_a_misspelt_condition_gets_nothing(&rig).await;
    a_provisioned_one_keeps_its_grant_and_can_be_rotated_and_revoked(&rig).await;
    strings_and_lists_are_alike_and_the_secrets_namespace_is_optional(&rig).await;
    a_root_may_have_upper_case_names_or_be_a_file_but_may_not_be_temporary(&rig).await;
    a_copy_of_the_root_follows_the_root_despite_a_faulty_spec(&rig).await;
    assert_no_key_is_shown(&rig, &controller).await;
}

/// Asks for `iam:ListUsers` under a condition that never holds, in the field `condition`.
fn restricted(rig: &Rig, name: &str, condition: &str) -> Request {
    let never = json!({"StringEquals": {"aws:RequestedRegion": "nowhere"}});
    let entry = json!({"effect": "Allow", "action": ["iam:ListUsers"], "resource": "*", condition: never});
    rig.request(name).provider("statementEntries", json!([entry])).annotation("keyturn.dev/max-overlap", "0")
}

async fn a_new_request_with_a_misspelt_condition_gets_nothing(rig: &Rig) {
    restricted(rig, "new", "condition").apply(rig).await;
    rig.reports("new", FAILURE, SUGGESTION).await;
    assert_eq!(users_of(rig, "new").await, []);
    assert!(!rig.exists("Secret", "app/new").await.unwrap());
}

/// Waits until the Secret has another key that works, and the old one does not.
async fn replaced(rig: &Rig, old: &Data) -> Data {
    eventually("the key is replaced", || async {
        // First, or the Secret that is read may still hold the old key.
        ensure!(rig.cloud.works(old).await.is_err(), "the old key works");
        let new = rig.secret("app/kept").await?;
        rig.cloud.works(&new).await?;
        Ok(new)
    })
    .await
}

async fn a_provisioned_one_keeps_its_grant_and_can_be_rotated_and_revoked(rig: &Rig) {
    restricted(rig, "kept", "policyCondition").apply(rig).await;
    let (user, mut key) = (minted(rig, "kept").await, rig.secret("app/kept").await.unwrap());
    restricted(rig, "kept", "condition").apply(rig).await;
    rig.reports("kept", FAILURE, SUGGESTION).await;
    assert_eq!(rig.cloud.owner(&key).await.unwrap(), user);

    for order in ["keyturn.dev/rotate", "keyturn.dev/revoke"] {
        rig.annotate(REQUEST, "kept", order, "now").await;
        key = replaced(rig, &key).await;
    }
    rig.delete("Secret", "app/kept").await;
    key = replaced(rig, &key).await;
    assert_eq!(rig.cloud.owner(&key).await.unwrap().policies, user.policies);
    assert!(rig.cloud.call(&AwsKey::of(&key).unwrap(), "iam:ListUsers", &[]).await.is_err());
    eventually("the status has the fault and the generation that was served", || async {
        let request = rig.get(REQUEST, "kept").await?;
        let (status, told) = (&request["status"], &testbed::condition(&request, FAILURE)["message"]);
        ensure!(told.to_string().contains(SUGGESTION), "{status}");
        ensure!(status["provisioned"] == true && status["lastSyncGeneration"] == 1, "{status}");
        Ok(())
    })
    .await;

    // These faults show only when the policy is made.
    for (order, effect, action, told) in [
        ("a", "allow", "s3:GetObject", "effect must be"),
        ("b", "Allow", "GetObject", "MalformedPolicyDocument"),
    ] {
        let entries = json!([{"effect": effect, "action": action, "resource": "*"}]);
        rig.patch(REQUEST, "kept", json!({"spec": {"providerSpec": {"statementEntries": entries}}})).await;
        rig.reports("kept", FAILURE, told).await;
        rig.annotate(REQUEST, "kept", "keyturn.dev/revoke", order).await;
        key = replaced(rig, &key).await;
        assert_eq!(rig.cloud.owner(&key).await.unwrap().policies, user.policies);
        rig.reports("kept", FAILURE, told).await;
    }

    // The old grant does not follow a faulty edit into another namespace.
    restricted(rig, "kept", "polcyCondition").secret("default/kept").apply(rig).await;
    rig.reports("kept", FAILURE, "polcyCondition").await;
    assert!(!rig.exists("Secret", "default/kept").await.unwrap());

    rig.request("kept").apply(rig).await;
    assert_eq!(rig.provisioned("kept").await, key);
    cleared(rig, "kept", FAILURE).await;
}

async fn strings_and_lists_are_alike_and_the_secrets_namespace_is_optional(rig: &Rig) {
    let buckets = json!(["arn:aws:s3:::one", "arn:aws:s3:::two"]);
    let entries = json!([{"effect": "Allow", "action": "s3:CreateBucket", "resource": buckets}]);
    let request = |target: Value| {
        rig.request("app/short").provider("statementEntries", entries.clone()).spec("secretRef", target)
    };
    request(json!({"name": "short", "namepsace": "default"})).apply(rig).await;
    rig.reports("app/short", FAILURE, "did you mean namespace?").await;

    request(json!({"name": "short"})).apply(rig).await;
    let key = eventually("the Secret is beside the request", || rig.secret("app/short")).await;
    for (bucket, is_allowed) in [("one", true), ("two", true), ("three", false)] {
        let made = rig.cloud.call(&AwsKey::of(&key).unwrap(), "s3:CreateBucket", &[("Bucket", bucket)]).await;
        assert_eq!(made.is_ok(), is_allowed, "{bucket}: {made:?}");
    }
}

fn as_file(root: &Data) -> Data {
    data([("credentials", published(root)["credentials"].replace('\n', "\r\n"))])
}

async fn a_root_may_have_upper_case_names_or_be_a_file_but_may_not_be_temporary(rig: &Rig) {
    let temporary =
        [(KEY_ID, "ASIAEXAMPLE"), (KEY_VALUE, "not-a-real-secret"), ("aws_session_token", "token")];
    rig.set_root(&data(temporary)).await;
    let refusal = rig.reports("kept", FAILURE, "a temporary key cannot be a root").await;
    assert_eq!(refusal["reason"], "RootCredentialMalformed");

    let in_upper_case: fn(&Data) -> Data =
        |root| data(root.iter().map(|(key, value)| (key.to_uppercase(), value)));
    let mut old = rig.root.clone();
    for (name, form) in [("upper", in_upper_case), ("file", as_file)] {
        let root = rig.cloud.new_root().await;
        rig.cloud.revoke(&std::mem::replace(&mut old, root.clone())).await;
        rig.set_root(&form(&root)).await;
        mint(rig, name).await;
    }
}

async fn a_copy_of_the_root_follows_the_root_despite_a_faulty_spec(rig: &Rig) {
    rig.set_mode("Passthrough").await;
    rig.provision("copy").await;
    rig.request("copy").provider("statementEntries", "all").apply(rig).await;
    rig.reports("copy", FAILURE, "statementEntries").await;
    let root = rig.cloud.new_root().await;
    rig.set_root(&as_file(&root)).await;
    holds(rig, "copy", &root).await;
}
