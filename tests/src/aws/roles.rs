//! IAM roles that a cluster's ServiceAccounts assume with their tokens.

use anyhow::Result;
use serde_json::{Value, json};

use super::{Aws, AwsKey, client, policy, xml_field};
use crate::Issuer;

impl Aws {
    /// Registers a cluster's issuer as an OIDC provider for these audiences, and returns its ARN.
    pub async fn trust(&self, issuer: &Issuer, audiences: &[&str]) -> String {
        self.front.issuers.lock().push(issuer.clone());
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
