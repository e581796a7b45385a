//! A request's role: its name, trust, policy and tags, and whose role a request may have.

use std::collections::BTreeMap;

use anyhow::ensure;
use serde_json::{Value, json};
use testbed::aws::{Role, allow, policy, provider_spec};
use testbed::{CLUSTER_NAME, Cloud, Controller, HOME, REQUEST, Signal, eventually, object};

use crate::fixtures::*;

const ADOPT: &str = "keyturn.dev/adopt";

#[tokio::test]
async fn a_request_has_one_role_that_grants_what_it_asks_and_is_no_one_elses() {
    let (rig, controller) = start(&[]).await;
    let provider = a_new_role_costs_two_calls_and_trusts_only_its_accounts(&rig).await;
    edits_reach_the_same_role(&rig).await;
    long_and_like_names_do_not_collide(&rig).await;
    what_iam_cannot_hold_is_named(&rig).await;
    a_strangers_role_is_left_alone(&rig, &provider).await;
    ccoctls_role_is_adopted_only_when_asked(&rig, &provider).await;
    a_secret_leads_only_to_a_role_that_was_made_for_it(&rig, &provider).await;
    an_adoption_that_the_root_is_denied_is_named_and_makes_no_other_role(&rig, &provider).await;
    a_role_that_has_lost_its_marks_is_left_with_a_warning(&rig).await;
    drift_is_repaired_and_an_orphan_is_reported(&rig, controller).await;
}

#[tokio::test]
async fn a_boundary_follows_the_policy_and_is_put_back_but_a_later_one_of_the_root_is_for_new_roles() {
    let (rig, controller) = start_with_policies(&[]).await;
    let (rig, aws) = (&rig, &rig.cloud);
    let all = [allow(&["*"])];
    let (of_root, wide, narrow) = (
        aws.create_policy("of-root", &all).await,
        aws.create_policy("wide", &all).await,
        aws.create_policy("narrow", &[allow(&["s3:Get*"])]).await,
    );
    rig.federate("earlier").await;
    controller.stop(Signal::TERM).await;

    let root = aws.owner(&rig.root).await.unwrap().name;
    aws.admin("iam:PutUserPermissionsBoundary", &[("UserName", &root), ("PermissionsBoundary", &of_root)])
        .await;
    rig.namespace("team").await;
    demand_boundary(rig, &wide).await;
    let controller = rig.publisher().lead().await;
    let tenant = "team/reader";
    rig.federated(tenant).spec("providerSpec", provider_spec(&["s3:GetObject"])).apply(rig).await;
    rig.federated("stripped").apply(rig).await;
    rig.federated("swapped").apply(rig).await;
    has_boundary(rig, tenant, &wide).await;
    demand_boundary(rig, &narrow).await;
    let of_tenant = has_boundary(rig, tenant, &narrow).await;
    let stripped = has_boundary(rig, "stripped", &of_root).await;
    let swapped = has_boundary(rig, "swapped", &of_root).await;
    controller.stop(Signal::TERM).await;

    for role in [&of_tenant, &stripped] {
        aws.admin("iam:DeleteRolePermissionsBoundary", &[("RoleName", &role.name)]).await;
    }
    let params = [("RoleName", swapped.name.as_str()), ("PermissionsBoundary", wide.as_str())];
    aws.admin("iam:PutRolePermissionsBoundary", &params).await;
    let _controller = rig.publisher().lead().await;
    for (request, boundary) in [(tenant, &narrow), ("stripped", &of_root), ("swapped", &of_root)] {
        has_boundary(rig, request, boundary).await;
    }
    rig.quiet().await;
    assert_eq!(rig.has_role("earlier").await.boundary, None);
}

async fn has_boundary(rig: &Rig, request: &str, boundary: &str) -> Role {
    eventually(&format!("the role of {request} has boundary {boundary}, and its request knows"), || async {
        let role = rig.check_federated(request).await?;
        ensure!(role.boundary.as_deref() == Some(boundary), "{role:?}");
        let stored = rig.get(REQUEST, request).await?;
        ensure!(stored["status"]["providerStatus"]["roleBoundary"] == boundary, "{stored}");
        Ok(role)
    })
    .await
}

fn name_for(secret: &str) -> String {
    format!("{CLUSTER_NAME}-app-{secret}")
}

fn trust(provider: &str, conditions: &[(&str, Value)]) -> Value {
    let (_, issuer) = provider.split_once('/').unwrap();
    let conditions: BTreeMap<String, &Value> =
        conditions.iter().map(|(claim, value)| (format!("{issuer}:{claim}"), value)).collect();
    json!({"Version": "2012-10-17", "Statement": [{
        "Effect": "Allow", "Action": "sts:AssumeRoleWithWebIdentity", "Principal": {"Federated": provider},
        "Condition": {"StringEquals": conditions},
    }]})
}

/// The role that `ccoctl aws create-iam-roles --name CLUSTER` makes for Secret `app/SECRET`.
async fn of_ccoctl(rig: &Rig, cluster: &str, secret: &str, provider: &str) -> Role {
    let mut name = format!("{cluster}-app-{secret}");
    name.truncate(64);
    let trust = trust(provider, &[("sub", json!(["system:serviceaccount:app:worker"]))]).to_string();
    let (description, owner) = (
        format!("OpenShift role for app/{secret}"),
        format!("openshift.io/cloud-credential-operator/{cluster}"),
    );
    let params = [
        ("RoleName", name.as_str()),
        ("AssumeRolePolicyDocument", &trust),
        ("Description", &description),
        ("Tags.member.1.Key", &owner),
        ("Tags.member.1.Value", "owned"),
        ("Tags.member.2.Key", "Name"),
        ("Tags.member.2.Value", cluster),
    ];
    rig.cloud.admin("iam:CreateRole", &params).await;
    put_policy(rig, &name, &name, "ec2:*").await;
    rig.cloud.role(&name).await.unwrap()
}

async fn put_policy(rig: &Rig, role: &str, name: &str, action: &str) {
    let document = policy(&[allow(&[action])]);
    rig.cloud
        .admin(
            "iam:PutRolePolicy",
            &[("RoleName", role), ("PolicyName", name), ("PolicyDocument", &document)],
        )
        .await;
}

/// Returns the provider's ARN.
async fn a_new_role_costs_two_calls_and_trusts_only_its_accounts(rig: &Rig) -> String {
    let role = rig.federate("first").await;
    let provider = rig.cloud.providers().await.remove(0).arn;
    let conditions = [("aud", json!(AUDIENCE)), ("sub", json!(["system:serviceaccount:app:worker"]))];
    assert_eq!((&role.name, &role.trust), (&name_for("first"), &trust(&provider, &conditions)));
    assert_eq!(role.tags[&format!("openshift.io/cloud-credential-operator/{CLUSTER_NAME}")], "owned");
    assert_eq!(role.tags["Name"], CLUSTER_NAME);
    assert_eq!(role.tags["keyturn.dev/request"], format!("{HOME}/first"));

    let secret = rig.secret("app/first").await.unwrap();
    assert!(secret["credentials"].ends_with(&format!("web_identity_token_file = {TOKEN_PATH}")));
    let session = rig.assume(&secret, "app/worker").await.unwrap();
    rig.cloud.call(&session, "iam:ListAccountAliases", &[]).await.unwrap();
    assert!(rig.cloud.call(&session, "iam:ListUsers", &[]).await.is_err());
    assert!(rig.assume(&secret, "app/other").await.is_err());
    assert!(rig.assume(&secret, "default/worker").await.is_err());

    let second = rig.federate("second").await;
    let calls = rig.cloud.faults().calls();
    let first_calls = calls.iter().filter(|call| call.target == second.name).take(2);
    assert_eq!(Vec::from_iter(first_calls.map(|call| call.op.as_str())), ["CreateRole", "PutRolePolicy"]);
    provider
}

async fn edits_reach_the_same_role(rig: &Rig) {
    let before = rig.federate("edited").await;
    let edited = rig.federated("edited").spec("serviceAccountNames", json!(["web", "job"]));
    let edited =
        edited.spec("cloudTokenPath", "/token").annotation("keyturn.dev/secret-format", "env,velero");
    edited.clone().spec("providerSpec", provider_spec(&["iam:ListUsers"])).apply(rig).await;
    assert_eq!(rig.has_role("edited").await.arn, before.arn);
    let secret = rig.secret("app/edited").await.unwrap();
    assert_eq!([&*secret["AWS_ROLE_ARN"], &*secret["AWS_WEB_IDENTITY_TOKEN_FILE"]], [&*before.arn, "/token"]);
    assert_eq!(secret["cloud"], secret["credentials"]);
    assert!(rig.assume(&secret, "app/worker").await.is_err());
    let session = rig.assume(&secret, "app/job").await.unwrap();
    rig.cloud.call(&session, "iam:ListUsers", &[]).await.unwrap();
    assert!(rig.cloud.call(&session, "iam:ListAccountAliases", &[]).await.is_err());

    edited.provider("statementEntries", json!([])).apply(rig).await;
    assert_eq!(rig.has_role("edited").await.policies, BTreeMap::new());

    for team in [Some("red"), None] {
        let tags = team.map(|team| json!([{"key": "team", "value": team}]));
        let status = json!({"platformStatus": {"aws": {"resourceTags": tags}}});
        rig.patch_status("Infrastructure", "cluster", status).await;
        eventually(&format!("the role's team is {team:?}, and its request knows"), || async {
            let role = rig.cloud.role(&before.name).await?;
            ensure!(role.tags.get("team").map(String::as_str) == team, "{role:?}");
            let request = rig.get(REQUEST, "edited").await?;
            ensure!(
                request["status"]["providerStatus"]["roleTags"].is_string() == team.is_some(),
                "{request}"
            );
            Ok(())
        })
        .await;
    }
}

async fn long_and_like_names_do_not_collide(rig: &Rig) {
    let long = "x".repeat(60);
    let (one, other) = (rig.federate(&format!("{long}-1")).await, rig.federate(&format!("{long}-2")).await);
    assert!(one.name != other.name && one.name.starts_with(&name_for("xxx")), "{one:?}");

    rig.namespace("app-b").await;
    let first = rig.federate("b-c").await;
    rig.federated("like").secret("app-b/c").apply(rig).await;
    let like = rig.has_role("like").await;
    assert!(like.name.starts_with(&format!("{}_", first.name)), "{like:?}");
    rig.remove_request("like").await;
    role_gone(rig, &like.name).await;
    assert_eq!(rig.has_role("b-c").await, first);
}

async fn what_iam_cannot_hold_is_named(rig: &Rig) {
    let many = |stem: &str, count: usize| Vec::from_iter((0..count).map(|number| format!("{stem}{number}")));
    rig.federated("starred").spec("serviceAccountNames", json!(["*"])).apply(rig).await;
    rig.federated("crowded").spec("serviceAccountNames", many("account-", 60)).apply(rig).await;
    let statement =
        json!({"effect": "Allow", "action": "s3:GetObject", "resource": many("arn:aws:s3:::bucket-", 500)});
    rig.federated("wordy").provider("statementEntries", json!([statement])).apply(rig).await;
    for (request, text) in [
        ("starred", "spec.serviceAccountNames has the invalid name"),
        ("crowded", "spec.serviceAccountNames is too large"),
        ("wordy", "statementEntries is too large"),
    ] {
        not_ready(rig, request, text).await;
        assert!(!rig.exists("Secret", &format!("app/{request}")).await.unwrap());
        rig.remove_request(request).await;
        role_gone(rig, &name_for(request)).await;
    }
}

async fn a_strangers_role_is_left_alone(rig: &Rig, provider: &str) {
    let arn = rig.cloud.create_role(&name_for("taken"), provider, "app/theirs", &[allow(&["*"])]).await;
    let before = rig.cloud.role(&arn).await.unwrap();
    rig.federated("taken").annotation(ADOPT, "true").apply(rig).await;
    not_ready(rig, "taken", "belongs to someone else").await;
    rig.federated("taken").annotation(ADOPT, "true").secret("app/free").apply(rig).await;
    assert_eq!(rig.has_role("taken").await.name, name_for("free"));
    rig.remove_request("taken").await;
    assert_eq!(rig.cloud.role(&arn).await.unwrap(), before);
}

async fn ccoctls_role_is_adopted_only_when_asked(rig: &Rig, provider: &str) {
    let before = of_ccoctl(rig, CLUSTER_NAME, "legacy", provider).await;
    rig.federated("legacy").apply(rig).await;
    not_ready(rig, "legacy", "keyturn.dev/adopt=true").await;
    assert_eq!(rig.cloud.role(&before.name).await.unwrap(), before);

    rig.annotate(REQUEST, "legacy", ADOPT, "true").await;
    let adopted = rig.has_role("legacy").await;
    assert_eq!(adopted.arn, before.arn);
    assert!(adopted.trust.to_string().contains(":aud"), "{adopted:?}");
    assert!(!json!(adopted.policies).to_string().contains("ec2"), "{adopted:?}");

    // ccoctl cuts both names to the same, and made the role for the first.
    let [own, other] = ["1", "2"].map(|end| format!("{}-{end}", "y".repeat(60)));
    let cut = of_ccoctl(rig, CLUSTER_NAME, &own, provider).await;
    for (request, gets_it) in [(other, false), (own, true)] {
        rig.federated(&request).annotation(ADOPT, "true").apply(rig).await;
        assert_eq!(rig.has_role(&request).await.arn == cut.arn, gets_it);
    }
}

async fn a_secret_leads_only_to_a_role_that_was_made_for_it(rig: &Rig, provider: &str) {
    let elsewhere = format!("{provider}/elsewhere");
    for (secret, made_for, trusted, is_adopted) in [
        ("renamed", "renamed", provider, true),
        ("thief", "victim", provider, false),
        ("namesake", "namesake", elsewhere.as_str(), false),
    ] {
        let before = of_ccoctl(rig, "earlier", made_for, trusted).await;
        let file = format!("[default]\nrole_arn = {}\nweb_identity_token_file = {TOKEN_PATH}", before.arn);
        let content =
            json!({"metadata": {"annotations": {ADOPT: "true"}}, "stringData": {"credentials": file}});
        rig.create(object("Secret", &format!("app/{secret}"), content)).await;
        rig.federated(secret).annotation(ADOPT, "true").apply(rig).await;
        let expected = if is_adopted { before.name.clone() } else { name_for(secret) };
        eventually(&format!("{secret} has role {expected}"), || async {
            let role = rig.check_federated(secret).await?;
            ensure!(role.name == expected && role.tags.contains_key("keyturn.dev/request"), "{role:?}");
            Ok(())
        })
        .await;
        rig.remove_request(secret).await;
        role_gone(rig, &expected).await;
        let left = rig.cloud.role(&before.name).await.ok();
        assert_eq!(left, (!is_adopted).then_some(before));
    }
}

async fn an_adoption_that_the_root_is_denied_is_named_and_makes_no_other_role(rig: &Rig, provider: &str) {
    let request = "z".repeat(60);
    let theirs = of_ccoctl(rig, CLUSTER_NAME, &request, provider).await;
    let before = rig.cloud.roles().await;
    let denial = rig.cloud.faults().on("GetRole").target(&theirs.name).error(403, "AccessDenied");
    rig.federated(&request).annotation(ADOPT, "true").apply(rig).await;
    not_ready(rig, &request, &format!("cannot adopt IAM role {}", theirs.name)).await;
    assert_eq!(rig.cloud.roles().await, before);

    rig.patch(REQUEST, &request, json!({"metadata": {"annotations": {ADOPT: null}}})).await;
    assert_ne!(rig.has_role(&request).await.arn, theirs.arn);
    denial.clear();
    assert_eq!(rig.cloud.role(&theirs.name).await.unwrap(), theirs);
}

async fn a_role_that_has_lost_its_marks_is_left_with_a_warning(rig: &Rig) {
    for (request, is_deleted) in [("unmarked", true), ("unwanted", false)] {
        let name = rig.federate(request).await.name;
        rig.quiet().await;
        let params = [("RoleName", name.as_str()), ("TagKeys.member.1", "keyturn.dev/cluster")];
        rig.cloud.admin("iam:UntagRole", &params).await;
        let before = rig.cloud.role(&name).await.unwrap();
        if is_deleted {
            rig.remove_request(request).await;
        } else {
            rig.annotate(REQUEST, request, "keyturn.dev/mode", "mint").await;
        }
        rig.has_event(request, "Warning", &format!("left role {name} alone")).await;
        assert_eq!(rig.cloud.role(&name).await.unwrap(), before);
    }
    rig.remove_request("unwanted").await;
}

/// No watch tells of a change in the cloud, so these are found by the check at start.
async fn drift_is_repaired_and_an_orphan_is_reported(rig: &Rig, controller: Controller) {
    let (drifted, lost) = (rig.federate("drifted").await, rig.federate("lost").await);
    let (orphan, burdened) = (rig.federate("orphan").await, rig.federate("burdened").await);
    controller.stop(Signal::TERM).await;

    let aws = &rig.cloud;
    let open = drifted.trust.to_string().replace("app:worker", "app:intruder");
    aws.admin("iam:UpdateAssumeRolePolicy", &[("RoleName", &drifted.name), ("PolicyDocument", &open)]).await;
    aws.admin("iam:UntagRole", &[("RoleName", &drifted.name), ("TagKeys.member.1", "Name")]).await;
    put_policy(rig, &drifted.name, &drifted.name, "*").await;
    aws.admin("iam:DeleteRolePolicy", &[("RoleName", &lost.name), ("PolicyName", &lost.name)]).await;
    aws.admin("iam:DeleteRole", &[("RoleName", &lost.name)]).await;
    rig.patch(REQUEST, "orphan", json!({"metadata": {"finalizers": null}})).await;
    rig.delete(REQUEST, "orphan").await;

    let managed = aws.create_policy("theirs", &[allow(&["ec2:*"])]).await;
    put_policy(rig, &burdened.name, "theirs", "ec2:*").await;
    aws.admin("iam:AttachRolePolicy", &[("RoleName", &burdened.name), ("PolicyArn", &managed)]).await;
    let profile = ("InstanceProfileName", "theirs");
    aws.admin("iam:CreateInstanceProfile", &[profile]).await;
    aws.admin("iam:AddRoleToInstanceProfile", &[profile, ("RoleName", &burdened.name)]).await;
    let burdened = aws.role(&burdened.name).await.unwrap();

    let earlier = aws.faults().calls().len();
    let _controller = rig.publisher().lead().await;
    for before in [&drifted, &lost] {
        eventually(&format!("{} is repaired", before.name), || async {
            let now = aws.role(&before.name).await?;
            ensure!(now == *before, "{now:?}");
            Ok(())
        })
        .await;
    }
    let warning = rig.root_warned("UnclaimedIdentity", &format!("role/{}", orphan.name)).await;
    assert_eq!(warning.matches("role/").count(), 1, "{warning}");
    eventually("the role with others' policies was looked at", || async {
        let calls = aws.faults().calls_after(earlier);
        ensure!(calls.iter().any(|call| call.op == "GetRolePolicy" && call.target == burdened.name));
        Ok(())
    })
    .await;
    rig.quiet().await;
    let calls = aws.faults().calls_after(earlier);
    let mut writes = calls.iter().filter(|call| call.write && call.target.starts_with(CLUSTER_NAME));
    assert!(writes.all(|call| call.target == drifted.name || call.target == lost.name), "{calls:?}");
    assert_eq!(aws.role(&burdened.name).await.unwrap(), burdened);

    rig.remove_request("burdened").await;
    role_gone(rig, &burdened.name).await;
    assert_eq!(aws.role(&orphan.name).await.unwrap(), orphan);
}
