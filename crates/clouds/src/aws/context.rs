//! What all calls to AWS share. Its SDK clients use our HTTP client, never retry, and never look for credentials or a
//! region themselves.

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use aws_sdk_iam::config::retry::RetryConfig;
use aws_sdk_iam::config::{
    BehaviorVersion, Credentials, IdentityCache, Region, StalledStreamProtectionConfig,
};
use aws_sdk_iam::types::User;
use aws_smithy_runtime_api::client::http::{
    HttpConnector, HttpConnectorFuture, SharedHttpConnector, http_client_fn,
};
use aws_smithy_runtime_api::client::orchestrator::HttpRequest;
use aws_smithy_runtime_api::client::result::ConnectorError;
use aws_smithy_types::body::SdkBody;
use bytes::Bytes;
use keyturn_common::api::config::AwsStatus;
use parking_lot::Mutex;

use super::forms;
use super::send::send;
use crate::calls::Calls;
use crate::client::{CloudHttp, Effect};
use crate::failure::{Cause, Result};
use crate::memo::Memo;
use crate::outage::Outage;
use crate::secret::Data;
use crate::traits::Cluster;

const DEFAULT_REGION: &str = "us-east-1";
/// Long enough for a burst of requests to share one look at the root's boundary.
const CALLER_KNOWN_FOR: Duration = Duration::from_secs(30);

/// Configures either SDK, whose builders are alike but share no trait.
macro_rules! config {
    ($sdk:ident, $aws:expr, $service:literal, $credentials:expr) => {{
        let connector = SharedHttpConnector::new(Connector($aws.calls.http.clone()));
        let mut config = $sdk::Config::builder()
            .behavior_version(BehaviorVersion::latest())
            .region(Region::new($aws.region($service).to_owned()))
            .retry_config(RetryConfig::disabled())
            .identity_cache(IdentityCache::no_cache())
            .stalled_stream_protection(StalledStreamProtectionConfig::disabled())
            .http_client(http_client_fn(move |_, _| connector.clone()));
        config.set_endpoint_url($aws.endpoint($service));
        if let Some(credentials) = $credentials {
            config = config.credentials_provider(credentials);
        }
        $sdk::Client::from_conf(config.build())
    }};
}

pub struct Aws {
    pub cluster: Cluster,
    pub calls: Calls,
    /// The root's own user, by the root's digest.
    pub callers: Memo<User>,
    pub outage: Outage,
    /// The IAM client of the key that was last used, which is nearly always the root.
    last_iam: Mutex<Option<(String, Arc<Iam>)>>,
}

/// IAM, as one key.
pub struct Iam {
    pub client: aws_sdk_iam::Client,
    pub calls: Calls,
}

impl Iam {
    /// The user whose key makes the call.
    pub async fn caller(&self) -> Result<User> {
        let answer = send!(self.calls, "iam:GetUser", self.client.get_user())?;
        answer.user.ok_or_else(|| Cause::Passing.because("iam:GetUser named no user"))
    }
}

impl Aws {
    pub fn new(cluster: Cluster, calls: Calls) -> Self {
        let callers = Memo::new(CALLER_KNOWN_FOR);
        Self { cluster, calls, callers, outage: Outage::default(), last_iam: Mutex::default() }
    }

    pub fn settings(&self) -> &AwsStatus {
        &self.cluster.infrastructure.platform_status.aws
    }

    /// The SDK derives the partition, host and signing region from this.
    fn region(&self, service: &str) -> &str {
        let region = if self.settings().region.is_empty() { DEFAULT_REGION } else { &self.settings().region };
        // Given an endpoint, the SDK signs for the region as it is, and IAM accepts only one.
        if service == "IAM" && self.endpoint(service).is_some() { iam_region(region) } else { region }
    }

    fn endpoint(&self, service: &str) -> Option<String> {
        let listed =
            self.settings().service_endpoints.iter().find(|entry| entry.name.eq_ignore_ascii_case(service));
        let variables = [format!("AWS_ENDPOINT_URL_{service}"), "AWS_ENDPOINT_URL".to_owned()];
        let from_environment = variables.into_iter().filter_map(|name| std::env::var(name).ok());
        listed.map(|entry| entry.url.clone()).into_iter().chain(from_environment).find(|url| !url.is_empty())
    }

    pub fn iam(&self, key: &Data) -> Result<Arc<Iam>> {
        let (digest, mut last) = (key.digest(), self.last_iam.lock());
        if let Some((_, iam)) = last.as_ref().filter(|(of, _)| *of == digest) {
            return Ok(iam.clone());
        }
        let client = config!(aws_sdk_iam, self, "IAM", Some(credentials(key)?));
        Ok(last.insert((digest, Arc::new(Iam { client, calls: self.calls.clone() }))).1.clone())
    }

    /// Without a key, calls are unsigned.
    pub fn sts(&self, key: Option<&Data>) -> Result<aws_sdk_sts::Client> {
        Ok(config!(aws_sdk_sts, self, "STS", key.map(credentials).transpose()?))
    }

    /// The ARN of whoever has the key. It needs no permission, so it tests the key and nothing else.
    pub async fn whoami(&self, key: &Data) -> Result<String> {
        let sts = self.sts(Some(key))?;
        Ok(send!(self.calls, "sts:GetCallerIdentity", sts.get_caller_identity())?.arn.unwrap_or_default())
    }

    pub async fn caller(&self, root: &Data) -> Result<Arc<User>> {
        self.callers.get(&root.digest(), |_| true, async { self.iam(root)?.caller().await }).await
    }
}

/// The region in which the partition of `region` keeps IAM.
fn iam_region(region: &str) -> &'static str {
    let partitions = [
        ("cn-", "cn-north-1"),
        ("us-gov-", "us-gov-west-1"),
        ("us-iso-", "us-iso-east-1"),
        ("us-isob-", "us-isob-east-1"),
        ("us-isof-", "us-isof-south-1"),
        ("eu-isoe-", "eu-isoe-west-1"),
        ("eusc-", "eusc-de-east-1"),
    ];
    let found = partitions.into_iter().find(|(prefix, _)| region.starts_with(prefix));
    found.map_or(DEFAULT_REGION, |(_, iam)| iam)
}

fn credentials(key: &Data) -> Result<Credentials> {
    forms::access_key(key).map(|(id, secret)| Credentials::new(id, secret, None, None, "Secret"))
}

struct Connector(CloudHttp);

impl fmt::Debug for Connector {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Connector")
    }
}

impl HttpConnector for Connector {
    fn call(&self, request: HttpRequest) -> HttpConnectorFuture {
        let http = self.0.clone();
        HttpConnectorFuture::new(async move {
            let request = request.try_into_http1x().map_err(|error| ConnectorError::user(error.into()))?;
            let request = request.map(|body| Bytes::copy_from_slice(body.bytes().unwrap_or_default()));
            let reads = ["Action=Get", "Action=List", "Action=Simulate", "Action=AssumeRole"];
            let is_read = reads.iter().any(|action| request.body().starts_with(action.as_bytes()));
            let answer = http.send(if is_read { Effect::Read } else { Effect::Write }, request).await;
            let answer = answer.map_err(|failure| ConnectorError::io(failure.into()))?;
            answer.map(SdkBody::from).try_into().map_err(|error| ConnectorError::io(Box::new(error)))
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn iam_is_signed_for_one_region_of_each_partition() {
        let regions = ["eu-west-2", "cn-northwest-1", "us-gov-east-1", "us-iso-west-1", "us-isob-west-1"];
        let expected = ["us-east-1", "cn-north-1", "us-gov-west-1", "us-iso-east-1", "us-isob-east-1"];
        assert_eq!(regions.map(iam_region), expected);
    }
}
