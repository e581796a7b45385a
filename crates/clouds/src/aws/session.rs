//! SDK clients that use our HTTP client, never retry, and never look for credentials or a region themselves.

use std::error::Error;
use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use aws_sdk_iam::config::retry::RetryConfig;
use aws_sdk_iam::config::{
    BehaviorVersion, Credentials, IdentityCache, Region, StalledStreamProtectionConfig,
};
use aws_sdk_iam::error::{ProvideErrorMetadata, SdkError};
use aws_smithy_runtime_api::client::http::{
    HttpConnector, HttpConnectorFuture, SharedHttpConnector, http_client_fn,
};
use aws_smithy_runtime_api::client::orchestrator::{HttpRequest, HttpResponse};
use aws_smithy_runtime_api::client::result::ConnectorError;
use aws_smithy_types::body::SdkBody;
use bytes::Bytes;
use keyturn_common::api::config::AwsStatus;
use keyturn_common::text;
use parking_lot::Mutex;

use super::forms;
use crate::calls::Calls;
use crate::client::{self, CloudHttp, Effect};
use crate::failure::{Cause, Failure, Result};
use crate::secret::Data;

const DEFAULT_REGION: &str = "us-east-1";

/// Configures either SDK, whose builders are alike but share no trait.
macro_rules! config {
    ($sdk:ident, $sessions:expr, $service:literal, $credentials:expr) => {{
        let connector = SharedHttpConnector::new(Connector($sessions.calls.http.clone()));
        let mut config = $sdk::Config::builder()
            .behavior_version(BehaviorVersion::latest())
            .region(Region::new($sessions.region($service).to_owned()))
            .retry_config(RetryConfig::disabled())
            .identity_cache(IdentityCache::no_cache())
            .stalled_stream_protection(StalledStreamProtectionConfig::disabled())
            .http_client(http_client_fn(move |_, _| connector.clone()));
        config.set_endpoint_url($sessions.endpoint($service));
        if let Some(credentials) = $credentials {
            config = config.credentials_provider(credentials);
        }
        $sdk::Client::from_conf(config.build())
    }};
}

pub struct Sessions {
    pub calls: Calls,
    settings: AwsStatus,
    /// The IAM client of the key that was last used, which is nearly always the root.
    last: Mutex<Option<(String, Arc<Iam>)>>,
}

/// IAM, as one key.
pub struct Iam {
    pub client: aws_sdk_iam::Client,
    pub calls: Calls,
}

impl Sessions {
    pub fn new(settings: AwsStatus, calls: Calls) -> Self {
        Self { calls, settings, last: Mutex::default() }
    }

    /// The SDK derives the partition, host and signing region from this.
    fn region(&self, service: &str) -> &str {
        let region = if self.settings.region.is_empty() { DEFAULT_REGION } else { &self.settings.region };
        // Given an endpoint, the SDK signs for the region as it is, and IAM accepts only one.
        if service == "IAM" && self.endpoint(service).is_some() { iam_region(region) } else { region }
    }

    fn endpoint(&self, service: &str) -> Option<String> {
        let listed =
            self.settings.service_endpoints.iter().find(|entry| entry.name.eq_ignore_ascii_case(service));
        let variables = [format!("AWS_ENDPOINT_URL_{service}"), "AWS_ENDPOINT_URL".to_owned()];
        let from_environment = variables.into_iter().filter_map(|name| std::env::var(name).ok());
        listed.map(|entry| entry.url.clone()).into_iter().chain(from_environment).find(|url| !url.is_empty())
    }

    pub fn iam(&self, key: &Data) -> Result<Arc<Iam>> {
        let (digest, mut last) = (key.digest(), self.last.lock());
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

/// Sends an SDK call: `send!(calls, "iam:GetUser", client.get_user().user_name(name))`.
macro_rules! send {
    ($calls:expr, $operation:literal, $builder:expr) => {
        $calls
            .call($operation, || async { $builder.send().await.map_err($crate::aws::session::explain) })
            .await
    };
}
pub(super) use send;

pub fn explain<E: ProvideErrorMetadata + Error + 'static>(error: SdkError<E, HttpResponse>) -> Failure {
    if let Some(answer) = error.raw_response() {
        let pause = answer.headers().get("retry-after").and_then(|seconds| seconds.parse().ok());
        return read_error(answer.status().as_u16(), error.code(), error.message(), pause.unwrap_or(0));
    }
    let mut chain = std::iter::successors(error.source(), |error| (*error).source());
    match chain.find_map(|error| error.downcast_ref::<client::Failure>()) {
        Some(failure) => failure.clone().into(),
        None => Cause::Other.because(format!("check the region and endpoints: {}", text::root_cause(&error))),
    }
}

/// AWS's own text is passed on only where it helps and is the same each time.
fn read_error(status: u16, code: Option<&str>, message: Option<&str>, pause: u32) -> Failure {
    let code = code.map_or_else(|| format!("HTTP {status}"), str::to_owned);
    let theirs = without_request_ids(message.unwrap_or_default());
    let throttled = (Cause::Throttled(Duration::from_secs(pause.into())), "AWS is throttling calls");
    let (cause, text) = match code.as_str() {
        "InvalidClientTokenId" | "InvalidAccessKeyId" | "AuthFailure" | "UnrecognizedClientException" => {
            (Cause::Refused, "AWS does not know this access key, or it is inactive")
        }
        "SignatureDoesNotMatch"
            if theirs.starts_with("Signature expired") || theirs.starts_with("Signature not yet") =>
        {
            (Cause::Passing, "this node's clock is too far from AWS's")
        }
        "SignatureDoesNotMatch" | "IncompleteSignature" => (Cause::Refused, "the secret access key is wrong"),
        "InvalidIdentityToken" | "ExpiredTokenException" | "IDPRejectedClaim" => (Cause::Refused, &*theirs),
        "AccessDenied" | "AccessDeniedException" => (Cause::Denied, &*theirs),
        "NoSuchEntity" => (Cause::NotFound, &*theirs),
        "EntityAlreadyExists" => (Cause::AlreadyExists, &*theirs),
        "LimitExceeded" => (Cause::OverLimit, &*theirs),
        "DeleteConflict" => (Cause::InUse, &*theirs),
        "MalformedPolicyDocument" | "InvalidInput" | "ValidationError" => (Cause::Invalid, &*theirs),
        "RequestLimitExceeded" | "TooManyRequestsException" => throttled,
        code if status == 429 || code.contains("Throttl") => throttled,
        "ConcurrentModification" | "EntityTemporarilyUnmodifiable" | "IDPCommunicationError" => {
            (Cause::Passing, &*theirs)
        }
        _ if (400..500).contains(&status) => (Cause::Other, &*theirs),
        _ => (Cause::Passing, "AWS failed to answer properly"),
    };
    cause.because(if text.is_empty() { code } else { format!("{text} ({code})") })
}

/// Drops the words that differ between attempts: request ids and other long runs of hex.
fn without_request_ids(message: &str) -> String {
    let is_id = |word: &str| {
        let word =
            word.rsplit([':', '=']).next().unwrap_or(word).trim_matches(|c: char| !c.is_alphanumeric());
        word.len() >= 20 && word.chars().all(|c| c.is_ascii_hexdigit() || c == '-')
    };
    let words = message.split_whitespace().map(|word| if is_id(word) { "..." } else { word });
    words.collect::<Vec<_>>().join(" ")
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

    #[test]
    fn answers_are_sorted_by_what_should_happen_next() {
        for (status, code, message, cause) in [
            (403, Some("InvalidClientTokenId"), "", Cause::Refused),
            (403, Some("SignatureDoesNotMatch"), "Signature expired: 1 is before 2", Cause::Passing),
            (400, Some("Throttling"), "", Cause::Throttled(Duration::ZERO)),
            (409, Some("LimitExceeded"), "", Cause::OverLimit),
            (409, Some("DeleteConflict"), "", Cause::InUse),
            (403, None, "", Cause::Other),
            (502, None, "", Cause::Passing),
            (200, None, "", Cause::Passing),
        ] {
            assert_eq!(read_error(status, code, Some(message), 0).cause, cause, "{code:?}");
        }
    }

    #[test]
    fn a_request_id_never_reaches_a_message() {
        let [a, b] = ["1", "2"].map(|digit| {
            let message = format!("No. RequestID: 0a1b2c3d-0000-4000-8000-00000000000{digit}, sorry");
            read_error(403, Some("AccessDenied"), Some(&message), 0)
        });
        assert_eq!(a, b);
    }
}
