//! IAM roles that a cluster's ServiceAccounts assume with their tokens.

use std::collections::BTreeMap;
use std::time::Duration;

use anyhow::{Context, Result};
use serde::Deserialize;
use serde_json::{Value, json};

use super::{Aws, AwsKey, client, policy, xml_field};
use crate::Issuer;

#[derive(Clone, Debug, PartialEq, Deserialize)]
pub struct Role {
    pub name: String,
    pub arn: String,
    pub path: String,
    pub description: String,
    /// As it was written. IAM's own answers give it in another form.
    pub trust: Value,
    pub tags: BTreeMap<String, String>,
    /// Inline policies by name, byte for byte.
    pub policies: BTreeMap<String, String>,
    /// The ARNs of its managed policies.
    pub attached: Vec<String>,
    pub boundary: Option<String>,
}

/// An IAM OIDC provider.
#[derive(Clone, Debug, PartialEq, Deserialize)]
pub struct Provider {
    pub arn: String,
    pub url: String,
    pub audiences: Vec<String>,
    pub tags: BTreeMap<String, String>,
}

impl Aws {
    /// Every role but those of [`Self::create_role`], sorted by name.
    pub async fn roles(&self) -> Vec<Role> {
        let mut roles: Vec<Role> = self.control("/roles", json!({})).await.expect("moto's roles");
        roles.retain(|role| !self.own_roles.lock().contains(&role.name));
        roles
    }

    /// The role of this name or ARN.
    pub async fn role(&self, name: &str) -> Result<Role> {
        let roles: Vec<Role> = self.control("/roles", json!({})).await?;
        let found = roles.into_iter().find(|role| role.name == name || role.arn == name);
        found.with_context(|| format!("there is no role {name}"))
    }

    pub async fn providers(&self) -> Vec<Provider> {
        self.control("/providers", json!({})).await.expect("moto's providers")
    }

    /// Sessions that begin from now on end after this time, whatever their clients ask for.
    pub async fn set_session_lifetime(&self, lifetime: Duration) {
        self.state(json!({"session_seconds": lifetime.as_secs_f64()})).await;
    }

    /// Lets STS find the API server under the issuer's host. A bucket's host leads to S3 in any case.
    pub async fn reach(&self, issuer: &Issuer) {
        issuer.open_to_strangers().await;
        let host = issuer.url.split('/').nth(2).expect("an issuer's URL has a host");
        self.state(json!({"sites": {host: {"address": issuer.address, "ca": issuer.ca.pem()}}})).await;
    }

    /// What STS gets when it fetches this URL.
    pub async fn read_public(&self, url: &str) -> Result<String> {
        self.control("/public", json!({"url": url})).await
    }

    /// The ids of the keys to which this issuer's discovery document leads, sorted.
    pub async fn published_key_ids(&self, issuer: &str) -> Result<Vec<String>> {
        let discovery = self.read_public(&format!("{issuer}/.well-known/openid-configuration")).await?;
        let discovery: Value = serde_json::from_str(&discovery)?;
        let keys = self.read_public(discovery["jwks_uri"].as_str().context("there is no jwks_uri")?).await?;
        let keys: Value = serde_json::from_str(&keys)?;
        let keys = keys["keys"].as_array().context("there is no list of keys")?;
        let mut ids: Vec<_> = keys.iter().filter_map(|key| key["kid"].as_str()).map(str::to_owned).collect();
        ids.sort();
        Ok(ids)
    }

    /// Registers a cluster's issuer as an OIDC provider for these audiences, and returns its ARN.
    pub async fn trust(&self, issuer: &Issuer, audiences: &[&str]) -> String {
        self.reach(issuer).await;
        let names: Vec<_> =
            (1..=audiences.len()).map(|index| format!("ClientIDList.member.{index}")).collect();
        let thumbprint = "0".repeat(40);
        let mut params = vec![("Url", issuer.url.as_str()), ("ThumbprintList.member.1", &thumbprint)];
        params.extend(names.iter().map(String::as_str).zip(audiences.iter().copied()));
        let answer = self.admin("iam:CreateOpenIDConnectProvider", &params).await;
        xml_field(&answer, "OpenIDConnectProviderArn").expect("an ARN")
    }

    /// A role that ServiceAccount `namespace/name` may assume through `provider`, an ARN from
    /// [`Self::trust`]. Returns its ARN.
    pub async fn create_role(
        &self,
        name: &str,
        provider: &str,
        service_account: &str,
        statements: &[Value],
    ) -> String {
        self.own_roles.lock().insert(name.to_owned());
        let (_, host) = provider.split_once('/').expect("a provider's ARN");
        let subject = format!("system:serviceaccount:{}", service_account.replace('/', ":"));
        let trust = policy(&[json!({
            "Effect": "Allow", "Action": "sts:AssumeRoleWithWebIdentity", "Principal": {"Federated": provider},
            "Condition": {"StringEquals": {format!("{host}:sub"): subject}},
        })]);
        let role =
            self.admin("iam:CreateRole", &[("RoleName", name), ("AssumeRolePolicyDocument", &trust)]).await;
        let params = [("RoleName", name), ("PolicyName", "testbed"), ("PolicyDocument", &policy(statements))];
        self.admin("iam:PutRolePolicy", &params).await;
        xml_field(&role, "Arn").expect("an ARN")
    }

    /// Exchanges a ServiceAccount token for a role's key.
    pub async fn assume_role(&self, role: &str, token: &str) -> Result<AwsKey> {
        let params = [("RoleArn", role), ("RoleSessionName", "testbed"), ("WebIdentityToken", token)];
        let body = client::query("sts:AssumeRoleWithWebIdentity", &params);
        AwsKey::from_xml(
            &self
                .send(http::Request::post("/").header("content-type", client::FORM).body(body.into())?)
                .await?,
        )
    }
}
