//! S3 buckets, as a test makes and reads them.

use std::collections::BTreeMap;

use anyhow::{Context, Result};
use serde::Deserialize;
use serde_json::{Value, json};

use super::{Aws, outcome};
use crate::PATIENCE;

#[derive(Clone, Debug, PartialEq, Deserialize)]
pub struct Bucket {
    pub name: String,
    pub region: String,
    pub tags: BTreeMap<String, String>,
    pub policy: Option<Value>,
    /// By names such as `BlockPublicPolicy`.
    pub public_access_block: BTreeMap<String, bool>,
    pub objects: BTreeMap<String, String>,
}

/// The public address of a bucket in the region of [`Aws::start`].
pub fn bucket_url(bucket: &str) -> String {
    format!("https://{bucket}.s3.us-east-1.amazonaws.com")
}

impl Aws {
    /// In any account.
    pub async fn bucket(&self, name: &str) -> Result<Bucket> {
        let buckets: Vec<Bucket> = self.control("/buckets", json!({})).await?;
        buckets
            .into_iter()
            .find(|bucket| bucket.name == name)
            .with_context(|| format!("there is no bucket {name}"))
    }

    /// Calls S3 with every right, as in `s3("PUT", "/bucket?policy", text)`. Returns the body, or panics.
    pub async fn s3(&self, method: &str, path: &str, body: &str) -> String {
        let url = format!("{}{path}", self.front.moto);
        let request = self.front.http.request(method.parse().expect("an HTTP method"), url);
        let request =
            request.header("authorization", self.front.routing("s3")).header("x-testbed-admin", "true");
        let response = request.body(body.to_owned()).timeout(PATIENCE).send().await.expect("moto answers");
        outcome(response.status(), &response.bytes().await.expect("moto's answer"))
            .unwrap_or_else(|error| panic!("{method} {path}: {error:#}"))
    }

    /// Makes buckets in another account. They let everyone in, but refuse a call that expects us as their owner.
    pub async fn set_foreign_buckets(&self, names: &[&str]) {
        self.control::<Value>("/buckets", json!({"foreign": names})).await.expect("buckets of free names");
    }

    /// Turns on the account's own public access block, which no bucket can lift.
    pub async fn block_public_access(&self) {
        self.state(json!({"account_blocks_public": true})).await;
    }
}
