//! Takes a user out of one moto and puts it into another, with the same keys.

use std::collections::BTreeMap;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use serde_json::json;

use super::Aws;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct SavedUser {
    pub name: String,
    pub tags: BTreeMap<String, String>,
    pub policies: BTreeMap<String, String>,
    /// Oldest first.
    pub keys: Vec<SavedKey>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct SavedKey {
    pub id: String,
    pub secret: String,
    pub created: Timestamp,
}

impl Aws {
    pub async fn save_user(&self, name: &str) -> SavedUser {
        let user = self.user(name).await.expect("a user to save");
        let keys = self.exchange_keys(name, &[]).await;
        SavedUser { name: user.name, tags: user.tags, policies: user.policies, keys }
    }

    /// Does nothing if there is a user of that name.
    pub async fn restore_user(&self, user: &SavedUser) {
        if self.user(&user.name).await.is_ok() {
            return;
        }
        let name = ("UserName", user.name.as_str());
        self.admin("iam:CreateUser", &[name]).await;
        for (key, value) in &user.tags {
            self.admin("iam:TagUser", &[name, ("Tags.member.1.Key", key), ("Tags.member.1.Value", value)])
                .await;
        }
        for (policy, document) in &user.policies {
            self.admin("iam:PutUserPolicy", &[name, ("PolicyName", policy), ("PolicyDocument", document)])
                .await;
        }
        self.exchange_keys(&user.name, &user.keys).await;
    }

    async fn exchange_keys(&self, user: &str, add: &[SavedKey]) -> Vec<SavedKey> {
        self.control("/keys", json!({"user": user, "add": add})).await.expect("the user's keys")
    }
}
