//! A tenant who has only the rights of the component `tenants`, under the policy of `examples/team`.

use anyhow::{Result, ensure};
use serde_json::{Value, json};
use testbed::aws::allow;
use testbed::{
    Aws, Cloud, Controller, HOME, Install, REQUEST, Request, condition, eventually, object, paths,
};

use crate::fixtures::*;

const POLICY: &str = "keyturn.dev/v1alpha1/CredentialsPolicy";
const UPLOADS: &str = "team-a/uploads";
const BUCKET: &str = "arn:aws:s3:::example-team-a/*";

#[tokio::test]
async fn a_tenant_gets_what_the_policy_admits_and_nothing_more() {
    let rig = Rig::start(Aws::start()).await;
    rig.set_mode("Mint").await;
    let _controller = install(&rig).await;
    a_request_waits_for_a_policy_and_then_gets_its_boundary(&rig).await;
    a_wider_grant_is_refused_without_a_cloud_call(&rig).await;
    another_namespace_is_out_of_reach(&rig).await;
    the_guards_cannot_be_edited_away(&rig).await;
    tightening_takes_no_key_away_and_a_new_boundary_is_set(&rig).await;
    deleting_the_last_policy_refuses_new_requests(&rig).await;
    no_setting_and_no_denial_makes_a_key_live_longer(&rig).await;
    the_root_is_copied_only_if_the_policy_allows_it(&rig).await;
    the_right_to_write_secrets_does_not_freeze_or_replace_a_requests_own(&rig).await;
}

fn example(name: &str) -> Value {
    paths::documents(&paths::repo().join(format!("examples/team/{name}.yaml"))).remove(0)
}

/// The controller gets the variable that the component gives it, and the tenant gets the component's role.
async fn install(rig: &Rig) -> Controller {
    let objects = Install::overlay("kubernetes").component("tenants").render().await;
    let named = |kind: &str, name: &str| {
        objects.iter().find(|it| it["kind"] == kind && it["metadata"]["name"] == name).unwrap().clone()
    };
    rig.install_crds(&[named("CustomResourceDefinition", "credentialspolicies.keyturn.dev")]).await;
    for kind in ["ValidatingAdmissionPolicy", "ValidatingAdmissionPolicyBinding"] {
        rig.apply(named(kind, "keyturn-tenant-secrets")).await;
        rig.apply(named(kind, "keyturn-tenants")).await;
    }
    let role = rig.apply(named("ClusterRole", "keyturn-tenant")).await;
    assert_eq!(role["metadata"]["labels"]["rbac.authorization.k8s.io/aggregate-to-admin"], "true");
    rig.apply(example("namespace")).await;
    let binding = json!({
        "roleRef": {"apiGroup": "rbac.authorization.k8s.io", "kind": "ClusterRole", "name": "keyturn-tenant"},
        "subjects": [{"apiGroup": "rbac.authorization.k8s.io", "kind": "User", "name": "tenant"}],
    });
    rig.apply(object("RoleBinding", "team-a/tenant", binding)).await;

    let deployment = named("Deployment", "cred-controller");
    let variables = deployment["spec"]["template"]["spec"]["containers"][0]["env"].as_array().unwrap();
    let required = variables.iter().find(|it| it["name"] == "KEYTURN_REQUIRE_POLICY").unwrap();
    let controller =
        rig.cred_controller().env("KEYTURN_REQUIRE_POLICY", required["value"].as_str().unwrap()).lead().await;
    eventually("the role and the admission policy are in force", || async {
        let sharded = request("probe", "s3:GetObject", BUCKET).label("keyturn.dev/shard", "none");
        let refusal = format!("{:?}", apply(rig, sharded, &["--dry-run=server"]).await);
        ensure!(refusal.contains("may set the label"), "{refusal}");
        Ok(())
    })
    .await;
    controller
}

async fn as_tenant(rig: &Rig, args: &[&str]) -> Result<String> {
    rig.kubectl(&[&["--as=tenant"], args].concat()).await
}

fn request(name: &str, action: &str, resource: &str) -> Request {
    let statement = json!({"effect": "Allow", "action": [action], "resource": resource});
    Request::new(&format!("team-a/{name}"), example("request")["spec"]["providerSpec"].clone())
        .provider("statementEntries", json!([statement]))
}

async fn apply(rig: &Rig, request: Request, flags: &[&str]) -> Result<String> {
    let file = rig.write_file("tenant.json", &request.0.to_string());
    let args = ["apply", "--server-side", "--validate=false", "-f", file.to_str().unwrap()];
    as_tenant(rig, &[&args[..], flags].concat()).await
}

async fn ask(rig: &Rig, request: Request) {
    apply(rig, request, &[]).await.unwrap();
}

async fn denied(rig: &Rig, request: &str, text: &str) {
    assert_eq!(rig.reports(request, FAILURE, text).await["reason"], "PolicyDenied");
    let found = rig.get(REQUEST, request).await.unwrap();
    let ready = condition(&found, "Ready");
    assert!(ready["status"] == "False" && ready["reason"] == "PolicyDenied", "{ready}");
}

async fn edit_policy(rig: &Rig, spec: Value) {
    rig.patch(POLICY, "teams", json!({"spec": spec})).await;
}

async fn a_request_waits_for_a_policy_and_then_gets_its_boundary(rig: &Rig) {
    ask(rig, Request(example("request"))).await;
    denied(rig, UPLOADS, "no CredentialsPolicy selects").await;
    assert_eq!(mint(rig, "of-the-admin").await.boundary, None);
    assert_eq!(rig.cloud.users().await.len(), 1);

    let boundary = rig.cloud.create_policy("teams", &[allow(&["s3:*"])]).await;
    rig.apply(example("policy")).await;
    assert_eq!(minted(rig, UPLOADS).await.boundary, Some(boundary));
}

async fn a_wider_grant_is_refused_without_a_cloud_call(rig: &Rig) {
    // A new request's first call to the cloud.
    let attempts = || rig.cloud.faults().count("CreateUser");
    let (user, before) = (minted(rig, UPLOADS).await, attempts());
    for (name, action, resource, text) in [
        ("admin", "*", BUCKET, "statementEntries[0] has action"),
        ("wildcard", "s3:G*", BUCKET, "s3:G*"),
        ("neighbour", "s3:GetObject", "arn:aws:s3:::example-team-b/*", "example-team-b"),
        ("variable", "s3:GetObject", "arn:aws:s3:::example-team-a${aws:username}/*", "has resource"),
    ] {
        ask(rig, request(name, action, resource)).await;
        denied(rig, &format!("team-a/{name}"), text).await;
    }
    assert_eq!(attempts(), before);

    ask(rig, request("uploads", "iam:*", "*")).await;
    denied(rig, UPLOADS, "iam:*").await;
    assert_eq!(rig.cloud.user(&user.name).await.unwrap(), user);
    ask(rig, Request(example("request"))).await;
    assert_eq!(minted(rig, UPLOADS).await, user);
}

async fn another_namespace_is_out_of_reach(rig: &Rig) {
    ask(rig, request("reach", "s3:GetObject", BUCKET).secret("app/reach")).await;
    rig.reports("team-a/reach", FAILURE, "spec.secretRef.namespace must be team-a").await;
    assert!(!rig.exists("Secret", "app/reach").await.unwrap());

    let mut at_home = request("at-home", "*", "*");
    at_home.0["metadata"]["namespace"] = HOME.into();
    let refusal = apply(rig, at_home, &[]).await.unwrap_err().to_string();
    assert!(refusal.contains("forbidden"), "{refusal}");
}

async fn the_guards_cannot_be_edited_away(rig: &Rig) {
    let own = "credentialsrequest/uploads";
    for (target, patch, text) in [
        (own, json!({"metadata": {"finalizers": null}}), "may remove its finalizer"),
        (own, json!({"metadata": {"annotations": {"keyturn.dev/served": "{"}}}), "may write the annotations"),
        (own, json!({"metadata": {"labels": {"keyturn.dev/shard": "none"}}}), "may set the label"),
        (own, json!({"spec": {"secretRef": {"namespace": "app"}}}), "cannot change"),
        (own, json!({"spec": {"providerSpec": {"kind": "GCPProviderSpec"}}}), "cannot change"),
        ("credentialspolicy/teams", json!({"spec": {"allowRootCopy": true}}), "forbidden"),
        ("namespace/team-a", json!({"metadata": {"labels": {"tier": null}}}), "forbidden"),
    ] {
        let patch = patch.to_string();
        let refused = as_tenant(rig, &["-n", "team-a", "patch", target, "--type=merge", "-p", &patch]).await;
        let refusal = refused.unwrap_err().to_string();
        assert!(refusal.contains(text), "{patch}: {refusal}");
    }
    let padded = Request(example("request")).annotation("padding", "x".repeat(200 << 10).as_str());
    let refusal = apply(rig, padded, &[]).await.unwrap_err().to_string();
    assert!(refusal.contains("up to 128 KiB"), "{refusal}");
    let status = ["-n", "team-a", "patch", own, "--subresource=status", "--type=merge", "-p", "{}"];
    let refusal = as_tenant(rig, &status).await.unwrap_err().to_string();
    assert!(refusal.contains("forbidden"), "{refusal}");
}

async fn tightening_takes_no_key_away_and_a_new_boundary_is_set(rig: &Rig) {
    let user = minted(rig, UPLOADS).await;
    edit_policy(rig, json!({"aws": {"actions": ["s3:GetObject"]}})).await;
    denied(rig, UPLOADS, "s3:PutObject").await;
    assert_eq!(minted(rig, UPLOADS).await, user);

    let boundary = rig.cloud.create_policy("narrower", &[allow(&["s3:Get*"])]).await;
    let aws = json!({"actions": ["s3:GetObject", "s3:PutObject"], "permissionsBoundary": boundary});
    edit_policy(rig, json!({"aws": aws})).await;
    cleared(rig, UPLOADS, FAILURE).await;
    let fenced = minted(rig, UPLOADS).await;
    assert_eq!((fenced.boundary, fenced.keys), (Some(boundary), user.keys));
}

async fn deleting_the_last_policy_refuses_new_requests(rig: &Rig) {
    let user = minted(rig, UPLOADS).await;
    rig.delete(POLICY, "teams").await;
    denied(rig, UPLOADS, "no CredentialsPolicy selects").await;
    ask(rig, request("late", "s3:GetObject", BUCKET)).await;
    denied(rig, "team-a/late", "no CredentialsPolicy selects").await;
    assert!(!rig.exists("Secret", "team-a/late").await.unwrap());
    assert_eq!(minted(rig, UPLOADS).await, user);

    as_tenant(rig, &["-n", "team-a", "delete", "credentialsrequest/late", "--wait=false"]).await.unwrap();
    rig.gone(REQUEST, "team-a/late").await;
    rig.apply(example("policy")).await;
    cleared(rig, UPLOADS, FAILURE).await;
}

async fn no_setting_and_no_denial_makes_a_key_live_longer(rig: &Rig) {
    for (name, value) in [("keyturn.dev/min-overlap", "0s"), ("keyturn.dev/max-overlap", "1s")] {
        rig.annotate("CloudCredential", "cluster", name, value).await;
    }
    let settings = [
        ("max-age", "0"),
        ("paused", "true"),
        ("window", "CRON_TZ=UTC 0 2 1 7 *; 1h"),
        ("min-overlap", "900h"),
        ("max-overlap", "900h"),
        ("keep-disabled", "900h"),
    ];
    let annotate = |request: Request, (name, value): (&str, &str)| {
        request.annotation(&format!("keyturn.dev/{name}"), value)
    };
    ask(rig, settings.into_iter().fold(request("uploads", "iam:*", "*"), annotate)).await;
    denied(rig, UPLOADS, "iam:*").await;
    let old = rig.secret(UPLOADS).await.unwrap();
    let user = rig.cloud.owner(&old).await.unwrap();

    edit_policy(rig, json!({"maxAge": "3s"})).await;
    eventually("the old key is refused and a new one works", || async {
        ensure!(rig.cloud.works(&old).await.is_err(), "the old key works");
        rig.cloud.works(&rig.secret(UPLOADS).await?).await
    })
    .await;
    assert_eq!(rig.cloud.user(&user.name).await.unwrap().policies, user.policies);
    edit_policy(rig, json!({"maxAge": "90d"})).await;
    ask(rig, Request(example("request"))).await;
    minted(rig, UPLOADS).await;
}

async fn the_root_is_copied_only_if_the_policy_allows_it(rig: &Rig) {
    rig.set_mode("Passthrough").await;
    denied(rig, UPLOADS, "allowRootCopy").await;
    rig.root_annotated("passthrough").await;
    let old = rig.secret(UPLOADS).await.unwrap();
    rig.annotate(REQUEST, UPLOADS, "keyturn.dev/revoke", "1").await;
    eventually("the key that stays can be revoked", || async {
        ensure!(rig.cloud.works(&old).await.is_err(), "the old key works");
        rig.cloud.works(&rig.secret(UPLOADS).await?).await
    })
    .await;
    denied(rig, UPLOADS, "allowRootCopy").await;
    assert_ne!(rig.secret(UPLOADS).await.unwrap()[KEY_ID], rig.root[KEY_ID]);
    ask(rig, request("copy", "s3:GetObject", BUCKET)).await;
    denied(rig, "team-a/copy", "allowRootCopy").await;
    assert!(!rig.exists("Secret", "team-a/copy").await.unwrap());

    edit_policy(rig, json!({"allowRootCopy": true})).await;
    assert_eq!(rig.provisioned("team-a/copy").await[KEY_ID], rig.root[KEY_ID]);
}

/// A namespace's admin has that right beside the component's.
async fn the_right_to_write_secrets_does_not_freeze_or_replace_a_requests_own(rig: &Rig) {
    let rule = json!({"apiGroups": [""], "resources": ["secrets"], "verbs": ["*"]});
    rig.apply(object("Role", "team-a/secrets", json!({"rules": [rule]}))).await;
    let binding = json!({
        "roleRef": {"apiGroup": "rbac.authorization.k8s.io", "kind": "Role", "name": "secrets"},
        "subjects": [{"apiGroup": "rbac.authorization.k8s.io", "kind": "User", "name": "tenant"}],
    });
    rig.apply(object("RoleBinding", "team-a/secrets", binding)).await;
    eventually("the tenant may write Secrets", || async {
        as_tenant(rig, &["-n", "team-a", "create", "secret", "generic", "theirs"]).await.map(drop)
    })
    .await;
    as_tenant(rig, &["-n", "team-a", "delete", "secret/theirs"]).await.unwrap();

    for edit in [
        r#"patch secret/uploads -p {"immutable":true}"#,
        "label secret/uploads cloudcredential.openshift.io/credentials-request-",
        "annotate secret/uploads cloudcredential.openshift.io/credentials-request-",
        "delete secret/uploads",
    ] {
        let args: Vec<&str> = ["-n", "team-a"].into_iter().chain(edit.split(' ')).collect();
        let refusal = as_tenant(rig, &args).await.unwrap_err().to_string();
        assert!(refusal.contains("only Keyturn may change or delete"), "{edit}: {refusal}");
    }
    as_tenant(rig, &["-n", "team-a", "delete", "credentialsrequest/copy", "--wait=false"]).await.unwrap();
    rig.gone("Secret", "team-a/copy").await;
}
