//! A root that is a role, with only the policies of `examples/aws`.

use std::collections::BTreeSet;
use std::time::Duration;

use anyhow::{Context, ensure};
use serde_json::{Value, json};
use testbed::aws::{self, ACCOUNT};
use testbed::federation::{AUDIENCE, BUCKET};
use testbed::{Aws, CLUSTER_NAME, Cloud, Data, Evidence, HOME, REQUEST, data, eventually, issuer, paths};

use crate::fixtures::{FAILURE, Rig, role_gone, start};

const ROLE: &str = "keyturn-root";
const BRIEF: Duration = Duration::from_secs(4);
const EDITED: &str = "ec2:DescribeRegions";

fn example(name: &str) -> Value {
    let text = std::fs::read_to_string(paths::repo().join(format!("examples/aws/{name}.json"))).unwrap();
    let text = text
        .replace("ISSUER", aws::bucket_url(BUCKET).trim_start_matches("https://"))
        .replace("ACCOUNT_ID", ACCOUNT)
        .replace("CLUSTER_NAME", CLUSTER_NAME)
        .replace("BUCKET_NAME", BUCKET);
    serde_json::from_str(&text).unwrap()
}

fn statements(policy: &str) -> Vec<Value> {
    example(&format!("root-policy-{policy}"))["Statement"].as_array().unwrap().clone()
}

fn token_of(root: &Data) -> String {
    std::fs::read_to_string(&root["web_identity_token_file"]).unwrap().trim().to_owned()
}

/// Waits until a session that begins now has expired, and with it every earlier one.
async fn outlive_sessions(rig: &Rig, root: &Data) {
    let session = rig.cloud.assume_role(&root["role_arn"], &token_of(root)).await.unwrap();
    eventually("the session expires", || async {
        let refusal =
            rig.cloud.call(&session, "sts:GetCallerIdentity", &[]).await.err().context("it works")?;
        ensure!(refusal.to_string().starts_with("ExpiredToken"), "{refusal}");
        Ok(())
    })
    .await;
}

async fn root_says(rig: &Rig, text: &str) {
    eventually(&format!("the root says {text:?}"), || async {
        let root = rig.get("Secret", rig.cloud.root_secret()).await?;
        let progress = root["metadata"]["annotations"]["keyturn.dev/rotating"].as_str().unwrap_or_default();
        ensure!(progress.contains(text), "it says {progress:?}");
        Ok(())
    })
    .await;
}

/// The IAM calls that these files of the AWS platform make, each of which is named in a string.
fn calls_in(files: &[&str]) -> BTreeSet<String> {
    let mut calls = BTreeSet::new();
    for file in files {
        let code = std::fs::read_to_string(paths::repo().join("crates/clouds/src/aws").join(file)).unwrap();
        let names = code.split("\"iam:").skip(1).filter_map(|rest| rest.split(['"', ' ']).next());
        calls.extend(names.map(|name| format!("iam:{name}")));
    }
    calls
}

#[test]
fn the_example_policies_allow_each_call_that_is_made_and_no_other() {
    // Tags in a creating call need a permission of their own, and a root that is a role reads its own boundary.
    for (policy, files, implied) in [
        (
            "federate",
            &["roles/calls.rs", "roles/mod.rs", "issuer/provider.rs"][..],
            "iam:TagOpenIDConnectProvider",
        ),
        ("mint", &["users.rs", "unclaimed.rs"][..], "iam:GetRole"),
    ] {
        let mut needed = calls_in(files);
        needed.insert(implied.to_owned());
        let actions = |it: Value| serde_json::from_value::<Vec<String>>(it["Action"].clone()).unwrap();
        let allowed: BTreeSet<String> = statements(policy).into_iter().flat_map(actions).collect();
        assert_eq!(allowed, needed, "{policy}");
    }
}

#[tokio::test]
async fn a_role_takes_over_from_a_key_is_never_copied_and_mints_across_the_expiry_of_its_sessions() {
    let rig = Rig::start(Aws::start()).await;
    let secret = rig.cloud.root_secret();
    rig.set_mode("Passthrough").await;
    let controller = rig.cred_controller().lead().await;
    rig.provision("copy").await;

    // The key is in the middle of its own rotation when the role takes its place.
    let overlaps =
        json!({"keyturn.dev/rotate": "1", "keyturn.dev/min-overlap": "1h", "keyturn.dev/max-overlap": "1h"});
    rig.patch("Secret", secret, json!({"metadata": {"annotations": overlaps}})).await;
    let copied = eventually("the copy has the root's next key", || async {
        let copy = rig.secret("app/copy").await?;
        ensure!(copy["aws_access_key_id"] != rig.root["aws_access_key_id"], "it has the first");
        Ok(copy)
    })
    .await;
    let root = rig.keyless_root(&statements("mint")).await;
    let boundary = rig.cloud.create_policy("boundary", &[aws::allow(&["*"])]).await;
    let params = [("RoleName", ROLE), ("PermissionsBoundary", boundary.as_str())];
    rig.cloud.admin("iam:PutRolePermissionsBoundary", &params).await;
    rig.cloud.set_session_lifetime(BRIEF).await;
    rig.set_root(&root).await;
    rig.root_warned("KeyKept", &rig.root["aws_access_key_id"]).await;
    rig.annotate("Secret", secret, "keyturn.dev/rotate", "2").await;
    root_says(&rig, "it is a role").await;

    rig.request("late").apply(&rig).await;
    for request in ["copy", "late"] {
        rig.reports(request, FAILURE, "never copied").await;
    }
    assert!(rig.secret("app/copy").await.unwrap() == copied, "the copy stays as it is");
    rig.cloud.works(&copied).await.expect("the copy works");
    assert!(!rig.exists("Secret", "app/late").await.unwrap());

    rig.set_mode("Mint").await;
    let minted = rig.provisioned("late").await;
    let user = rig.cloud.owner(&minted).await.unwrap();
    assert_eq!(user.boundary, Some(boundary), "the role's boundary is passed on");

    outlive_sessions(&rig, &root).await;
    rig.patch(REQUEST, "late", json!({"spec": {"providerSpec": aws::provider_spec(&[EDITED])}})).await;
    eventually("the user has the new policy", || async {
        let policies = rig.cloud.user(&user.name).await?.policies;
        ensure!(policies.values().any(|policy| policy.contains(EDITED)), "it has {policies:?}");
        Ok(())
    })
    .await;

    rig.set_mode("Passthrough").await;
    rig.reports("late", FAILURE, "never copied").await;
    rig.annotate(REQUEST, "late", "keyturn.dev/revoke", "1").await;
    eventually("the key that no copy can replace is revoked", || async {
        ensure!(rig.cloud.works(&minted).await.is_err(), "the old key works");
        rig.cloud.works(&rig.secret("app/late").await?).await
    })
    .await;

    outlive_sessions(&rig, &root).await;
    rig.delete(REQUEST, "late").await;
    rig.gone(REQUEST, "late").await;
    assert!(rig.cloud.user(&user.name).await.is_err(), "the user is deleted");

    let file = rig.write_file("no-token", "hush-this-is-no-token").display().to_string();
    rig.set_root(&data([("role_arn", format!("{}-2", root["role_arn"])), ("web_identity_token_file", file)]))
        .await;
    rig.root_warned("RootNotAccepted", "holds no ServiceAccount token").await;
    let mut absent = root.clone();
    absent.insert("role_arn".to_owned(), format!("{}-2", root["role_arn"]));
    rig.set_root(&absent).await;
    rig.root_warned("RootNotAccepted", ":cred-controller with audience openshift").await;

    let evidence = Evidence::default();
    evidence.hides(&token_of(&root));
    evidence.hides("hush-this-is-no-token");
    evidence.look(&rig).await;
    evidence.hear(&controller).await;
    evidence.assert_nothing_leaked();
}

#[tokio::test]
async fn a_cluster_with_no_key_keeps_roles_and_comes_through_a_change_of_the_signing_key() {
    let (rig, _controller) = start(&["--credentials-mode", "Federate", "--root-check-every", "1s"]).await;
    rig.federate("first").await;
    let root = rig.keyless_root(&[statements("federate"), statements("bucket")].concat()).await;
    let trust = example("root-trust").to_string();
    rig.cloud.admin("iam:UpdateAssumeRolePolicy", &[("RoleName", ROLE), ("PolicyDocument", &trust)]).await;
    rig.cloud.set_session_lifetime(BRIEF).await;
    let (role, token) = (&root["role_arn"], &root["web_identity_token_file"]);
    let file = format!("[default]\nrole_arn = {role}\nweb_identity_token_file = {token}\n");
    rig.set_root(&data([("credentials", file)])).await;
    rig.cloud.revoke(&rig.root).await;

    let second = rig.federate("second").await;
    outlive_sessions(&rig, &root).await;
    rig.cloud.set_session_lifetime(Duration::from_secs(3600)).await;
    let faults = rig.cloud.faults();
    let renewals = faults.count("AssumeRoleWithWebIdentity");
    rig.patch(REQUEST, "second", json!({"spec": {"providerSpec": aws::provider_spec(&[EDITED])}})).await;
    eventually("the role has the new policy, and the root a long session", || async {
        let policies = rig.cloud.role(&second.name).await?.policies;
        ensure!(policies.values().any(|policy| policy.contains(EDITED)), "it has {policies:?}");
        ensure!(faults.count("AssumeRoleWithWebIdentity") >= renewals + 2, "it has not been renewed");
        Ok(())
    })
    .await;

    // Keyturn's own token has the new key before AWS can know of it.
    let unpublished = faults.on("PutObject").fail();
    rig.set_signing_keys(&[1, 0]).await;
    rig.token_file(&format!("{HOME}/cred-controller"), AUDIENCE).await;
    rig.root_warned("RootNotRenewed", "InvalidIdentityToken").await;
    unpublished.clear();
    eventually("the old session publishes the new key", || async {
        let published = rig.cloud.published_key_ids(&aws::bucket_url(BUCKET)).await?;
        ensure!(published.contains(&issuer::key_id(1)), "the bucket has {published:?}");
        Ok(())
    })
    .await;
    rig.cloud.assume_role(role, &token_of(&root)).await.expect("the new token gives a session");

    let profile = ("InstanceProfileName", "theirs");
    rig.cloud.admin("iam:CreateInstanceProfile", &[profile]).await;
    rig.cloud.admin("iam:AddRoleToInstanceProfile", &[profile, ("RoleName", &second.name)]).await;
    rig.delete(REQUEST, "second").await;
    role_gone(&rig, &second.name).await;
    rig.check_federated("first").await.expect("the role from the time of the key is still served");
}
