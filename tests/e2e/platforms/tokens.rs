//! Token mode, and the check of a request's trust with a real ServiceAccount token.

use serde_json::{Value, json};
use testbed::aws::allow;
use testbed::azure::Federation;
use testbed::{Aws, Azure, Cloud, Cluster, Data, HOME, REQUEST, Request, Rig, data, object};

use crate::fixtures::*;

const SUBJECT: &str = "system:serviceaccount:app:worker";

/// A cloud that exchanges ServiceAccount tokens.
trait Federated: Cloud {
    /// The `providerSpec` of a new identity that trusts [`SUBJECT`] of this cluster, for audience `openshift`.
    async fn federate(&self, cluster: &Cluster) -> Value;

    /// What the Secret of that spec holds, given the token's path.
    fn token_form(spec: &Value, path: &str) -> Data;
}

impl Federated for Aws {
    async fn federate(&self, cluster: &Cluster) -> Value {
        let (provider, mut spec) = (self.trust(cluster.issuer(), &["openshift"]).await, self.provider_spec());
        spec["stsIAMRoleARN"] =
            self.create_role("worker", &provider, "app/worker", &[allow(&["s3:*"])]).await.into();
        spec
    }

    fn token_form(spec: &Value, path: &str) -> Data {
        let role = spec["stsIAMRoleARN"].as_str().unwrap();
        let file = format!(
            "[default]\nsts_regional_endpoints = regional\nrole_arn = {role}\nweb_identity_token_file = {path}"
        );
        data([("credentials", file)])
    }
}

impl Federated for Azure {
    async fn federate(&self, cluster: &Cluster) -> Value {
        let (identity, issuer) = (self.create_application("worker", 1), cluster.issuer());
        let trust =
            Federation { issuer: issuer.url.clone(), subject: SUBJECT.into(), audience: "openshift".into() };
        self.discover(issuer);
        self.edit(&identity.client_id, |identity| identity.federations.push(trust));
        self.token_spec(&identity)
    }

    fn token_form(spec: &Value, path: &str) -> Data {
        let field = |name: &str| spec[name].as_str().unwrap();
        data([
            ("azure_client_id", field("azureClientID")),
            ("azure_tenant_id", field("azureTenantID")),
            ("azure_subscription_id", field("azureSubscriptionID")),
            ("azure_region", field("azureRegion")),
            ("azure_federated_token_file", path),
        ])
    }
}

fn request(name: &str, spec: &Value, account: &str) -> Request {
    Request::new(name, spec.clone())
        .spec("serviceAccountNames", json!([account]))
        .spec("cloudTokenPath", "/run/token")
}

#[tokio::test]
async fn token_mode_on_aws_leaves_no_static_key_spares_hand_made_secrets_and_checks_trust() {
    token_mode(Site::start(Aws::start(), "Passthrough").await).await;
}

#[tokio::test]
async fn token_mode_on_azure_leaves_no_static_key_spares_hand_made_secrets_and_checks_trust() {
    let (mut site, spec) = token_mode(Site::start(Azure::start(), "Passthrough").await).await;
    site.restart(&["--check-tokens"]).await;
    request("half", &spec, "worker").provider("azureRegion", "").apply(&site).await;
    site.reports("half", FAILURE, "azureRegion").await;
    assert!(!site.exists("Secret", "app/half").await.unwrap());

    let client = spec["azureClientID"].as_str().unwrap();
    site.cloud.edit(client, |identity| identity.federations[0].issuer.push('/'));
    request("slash", &spec, "worker").apply(&site).await;
    site.reports("slash", FAILURE, "no federated credential has this issuer").await;
    // The remedy is in the cloud alone.
    site.cloud.edit(client, |identity| identity.federations[0].issuer = site.issuer().url.clone());
    site.healthy("slash").await;
}

async fn token_mode<C: Federated>(mut site: Site<C>) -> (Site<C>, Value) {
    let spec = site.cloud.federate(&site).await;
    request("app", &spec, "worker").apply(&site).await;
    site.holds("app", &site.root).await;

    // Passthrough becomes token mode, which needs neither the root nor the cloud.
    set_issuer(&site, &site.issuer().url).await;
    site.set_mode("Manual").await;
    let expected = C::token_form(&spec, "/run/token");
    assert_eq!(site.holds("app", &expected).await, expected);
    let without_root = async |rig: &Rig<C>| rig.delete("Secret", rig.cloud.root_secret()).await;
    site.restart_after(without_root, |builder| builder).await;
    let calls = site.cloud.faults().count("*");
    site.put_secret("app/app", [("edited", "x")]).await;
    site.holds("app", &expected).await;

    hand_made_secrets_are_left_alone(&site, &spec).await;
    assert_eq!(site.cloud.faults().count("*"), calls);
    trust_is_checked_on_demand(&mut site, &spec).await;
    site.remove("app").await;
    site.gone("Secret", "app/app").await;
    (site, spec)
}

async fn hand_made_secrets_are_left_alone<C: Federated>(site: &Site<C>, spec: &Value) {
    let (names, mut made) = (["core", "named"], Vec::new());
    for name in names {
        site.put_secret(&format!("app/{name}"), [("credentials", "by hand")]).await;
        made.push(site.get("Secret", &format!("app/{name}")).await.unwrap());
    }
    site.request("core").apply(site).await;
    request("named", spec, "worker").apply(site).await;
    for name in names {
        site.healthy(name).await;
    }
    site.operator_says("Degraded", "False", "").await;
    site.quiet().await;
    let calls = || {
        site.controller
            .api_calls()
            .iter()
            .filter(|call| call.resource == "secrets" && call.verb != "watch")
            .count()
    };
    testbed::quiet("reads of Secrets", || async { calls() }).await;
    for (name, made) in names.into_iter().zip(made) {
        site.remove(name).await;
        assert_eq!(site.get("Secret", &format!("app/{name}")).await.unwrap(), made);
    }
}

async fn trust_is_checked_on_demand<C: Federated>(site: &mut Site<C>, spec: &Value) {
    for account in ["app/worker", "app/stranger"] {
        site.apply(object("ServiceAccount", account, json!({}))).await;
    }
    site.restart(&["--check-tokens"]).await;
    site.reports("app", FAILURE, "serviceaccounts/token").await;
    site.kubectl(&["apply", "-f", "deploy/components/token-check/rbac.yaml"]).await.unwrap();
    site.healthy("app").await;
    assert!(site.cloud.faults().calls().pop().is_some_and(|call| call.status == Some(200) && !call.write));

    let tried = |subject: &str, audience: &str| {
        format!(
            "does not trust a token with issuer {}, subject {subject} and audience {audience}",
            site.issuer().url
        )
    };
    let (stranger, other_audience) =
        (tried("system:serviceaccount:app:stranger", "openshift"), tried(SUBJECT, "other"));
    request("stranger", spec, "stranger").apply(site).await;
    site.reports("stranger", FAILURE, &stranger).await;
    site.operator_says("Degraded", "True", &format!("{HOME}/stranger")).await;
    assert_eq!(site.provisioned("stranger").await, C::token_form(spec, "/run/token"));
    site.remove("stranger").await;

    site.restart(&["--check-tokens", "--token-audience", "other"]).await;
    site.reports("app", FAILURE, &other_audience).await;
    site.assert_nothing_leaked().await;
    assert_eq!(site.get(REQUEST, "app").await.unwrap()["status"]["provisioned"], true);
}
