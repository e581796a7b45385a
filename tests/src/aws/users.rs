//! IAM users, keys and policies, as a test makes and reads them.

use std::collections::BTreeMap;

use anyhow::{Context, Result};
use serde::Deserialize;
use serde_json::{Value, json};

use super::{Aws, AwsKey, policy, xml_field};
use crate::Data;

#[derive(Clone, Debug, PartialEq, Deserialize)]
pub struct User {
    pub name: String,
    pub arn: String,
    /// Ids, oldest first.
    pub keys: Vec<String>,
    pub tags: BTreeMap<String, String>,
    /// Inline policies by name, byte for byte.
    pub policies: BTreeMap<String, String>,
    pub boundary: Option<String>,
}

impl Aws {
    /// Every user but those of [`Self::create_user`], sorted by name.
    pub async fn users(&self) -> Vec<User> {
        let mut users = self.state(json!({})).await;
        users.retain(|user| !self.own_users.lock().contains(&user.name));
        users
    }

    pub async fn user(&self, name: &str) -> Result<User> {
        let mut users = self.state(json!({})).await.into_iter();
        users.find(|user| user.name == name).with_context(|| format!("there is no user {name}"))
    }

    /// The user that has the key in this Secret.
    pub async fn owner(&self, secret: &Data) -> Result<User> {
        let id = AwsKey::of(secret)?.id;
        let mut users = self.state(json!({})).await.into_iter();
        users.find(|user| user.keys.contains(&id)).with_context(|| format!("no user has key {id}"))
    }

    /// A user of the test's own, with one key and these statements.
    pub async fn create_user(&self, name: &str, statements: &[Value]) -> AwsKey {
        self.create_user_with(name, statements, &[]).await
    }

    /// `params` go to `CreateUser`, as in `("PermissionsBoundary", arn)`.
    pub async fn create_user_with(
        &self,
        name: &str,
        statements: &[Value],
        params: &[(&str, &str)],
    ) -> AwsKey {
        self.own_users.lock().insert(name.to_owned());
        self.admin("iam:CreateUser", &[&[("UserName", name)], params].concat()).await;
        self.set_policy(name, statements).await;
        self.create_key(name).await
    }

    /// Replaces the statements that [`Self::create_user`] gave.
    pub async fn set_policy(&self, user: &str, statements: &[Value]) {
        let params = [("UserName", user), ("PolicyName", "testbed"), ("PolicyDocument", &policy(statements))];
        self.admin("iam:PutUserPolicy", &params).await;
    }

    /// Creates a managed policy and returns its ARN.
    pub async fn create_policy(&self, name: &str, statements: &[Value]) -> String {
        let params = [("PolicyName", name), ("PolicyDocument", &policy(statements))];
        xml_field(&self.admin("iam:CreatePolicy", &params).await, "Arn").expect("an ARN")
    }

    pub async fn create_key(&self, user: &str) -> AwsKey {
        AwsKey::from_xml(&self.admin("iam:CreateAccessKey", &[("UserName", user)]).await).expect("a key")
    }

    /// Deletes the key that is in this Secret.
    pub async fn revoke(&self, secret: &Data) {
        let user = self.owner(secret).await.expect("a live key").name;
        self.admin(
            "iam:DeleteAccessKey",
            &[("UserName", &user), ("AccessKeyId", &secret["aws_access_key_id"])],
        )
        .await;
    }
}
