//! What all calls to AWS share. Its SDK clients use our HTTP client, never retry, and never look for credentials or a
//! region themselves.

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use aws_credential_types::provider::{ProvideCredentials, SharedCredentialsProvider};
use aws_sdk_iam::config::retry::RetryConfig;
use aws_sdk_iam::config::{
    BehaviorVersion, Credentials, IdentityCache, Region, StalledStreamProtectionConfig,
};
use aws_smithy_runtime_api::client::http::{
    HttpConnector, HttpConnectorFuture, SharedHttpConnector, http_client_fn,
};
use aws_smithy_runtime_api::client::orchestrator::HttpRequest;
use aws_smithy_runtime_api::client::result::ConnectorError;
use aws_smithy_types::body::SdkBody;
use bytes::Bytes;
use keyturn_common::api::config::AwsStatus;
use keyturn_rules::failure::Result;
use keyturn_rules::secret::Data;
use parking_lot::Mutex;
use tokio::time::Instant;

use super::endpoints::{Endpoint, Service};
use super::root::RootKey;
use super::root_role::RootRole;
use super::session::Session;
use crate::calls::Calls;
use crate::client::{CloudHttp, Effect};
use crate::memo::Memo;
use crate::outage::Outage;
use crate::traits::Cluster;

/// Long enough for a burst of requests to share one look at the root's boundary.
const CALLER_KNOWN_FOR: Duration = Duration::from_secs(30);

/// A key never moves to another account.
const ACCOUNT_KNOWN_FOR: Duration = Duration::from_secs(3600);

/// Configures either SDK, whose builders are alike but share no trait.
macro_rules! config {
    ($sdk:ident, $aws:expr, $endpoint:expr, $credentials:expr) => {{
        let (connector, endpoint) = ($aws.connector.clone(), $endpoint.clone()?);
        let mut config = $sdk::Config::builder()
            .behavior_version(BehaviorVersion::latest())
            .region(Region::new(endpoint.region))
            .use_fips(endpoint.is_fips)
            .retry_config(RetryConfig::disabled())
            .identity_cache(IdentityCache::no_cache())
            .stalled_stream_protection(StalledStreamProtectionConfig::disabled())
            .http_client(http_client_fn(move |_, _| connector.clone()));
        config.set_endpoint_url(endpoint.url);
        if let Some(credentials) = $credentials {
            config = config.credentials_provider(credentials);
        }
        $sdk::Client::from_conf(config.build())
    }};
}

pub struct Aws {
    pub cluster: Cluster,
    pub calls: Calls,
    /// The root's own user or role, by the root's digest.
    pub callers: Memo<Caller>,
    pub accounts: Memo<Account>,
    pub outage: Outage,
    /// When STS was last out of reach while IAM was not.
    pub sts_missed: Mutex<Option<Instant>>,
    iam_endpoint: Result<Endpoint>,
    sts_endpoint: Result<Endpoint>,
    pub(super) s3_endpoint: Result<Endpoint>,
    connector: SharedHttpConnector,
    /// The IAM client of the key that was last used, which is nearly always the root.
    last_iam: Mutex<Option<(String, Arc<Iam>)>>,
    /// One for each role that is the root, or was and still has credentials.
    sessions: Mutex<Vec<Arc<Session>>>,
}

/// The root's own user or role.
pub struct Caller {
    pub arn: String,
    pub boundary: Option<String>,
    pub is_account_root: bool,
}

pub struct Account {
    pub partition: String,
    pub id: String,
}

/// IAM, as one key or role.
pub struct Iam {
    pub client: aws_sdk_iam::Client,
    pub calls: Calls,
}

impl Aws {
    pub fn new(cluster: Cluster, calls: Calls) -> Self {
        let connector = SharedHttpConnector::new(Connector(calls.http.clone()));
        Self::with(cluster, calls, |name| std::env::var(name).ok(), connector)
    }

    pub(super) fn with(
        cluster: Cluster,
        calls: Calls,
        variable: impl Fn(&str) -> Option<String>,
        connector: SharedHttpConnector,
    ) -> Self {
        let endpoint =
            |service| Endpoint::of(service, &cluster.infrastructure.platform_status.aws, &variable);
        Self {
            iam_endpoint: endpoint(Service::Iam),
            sts_endpoint: endpoint(Service::Sts),
            s3_endpoint: endpoint(Service::S3),
            callers: Memo::new(CALLER_KNOWN_FOR),
            accounts: Memo::new(ACCOUNT_KNOWN_FOR),
            sessions: Mutex::default(),
            outage: Outage::default(),
            sts_missed: Mutex::default(),
            last_iam: Mutex::default(),
            cluster,
            calls,
            connector,
        }
    }

    pub fn settings(&self) -> &AwsStatus {
        &self.cluster.infrastructure.platform_status.aws
    }

    pub fn iam(&self, key: &Data) -> Result<Arc<Iam>> {
        let (digest, mut last) = (key.digest(), self.last_iam.lock());
        if let Some((_, iam)) = last.as_ref().filter(|(of, _)| *of == digest) {
            return Ok(iam.clone());
        }
        let provider = match self.session(key)? {
            Some(session) => SharedCredentialsProvider::from(session as Arc<dyn ProvideCredentials>),
            None => SharedCredentialsProvider::new(of_key(key)?),
        };
        let client = config!(aws_sdk_iam, self, self.iam_endpoint, Some(provider));
        Ok(last.insert((digest, Arc::new(Iam { client, calls: self.calls.clone() }))).1.clone())
    }

    /// Without a key, calls are unsigned.
    pub fn sts(&self, key: Option<&Data>) -> Result<aws_sdk_sts::Client> {
        self.sts_as(key.map(of_key).transpose()?)
    }

    pub fn sts_as(&self, credentials: Option<Credentials>) -> Result<aws_sdk_sts::Client> {
        Ok(config!(aws_sdk_sts, self, self.sts_endpoint, credentials))
    }

    /// What signs one call as the root.
    pub async fn credentials(&self, root: &Data) -> Result<Credentials> {
        match self.session(root)? {
            Some(session) => session.credentials().await,
            None => of_key(root),
        }
    }

    /// `None` if the root is a key.
    pub fn session(&self, root: &Data) -> Result<Option<Arc<Session>>> {
        let Some(role) = RootRole::of(root)? else { return Ok(None) };
        let mut sessions = self.sessions.lock();
        if let Some(session) = sessions.iter().find(|session| session.role == role) {
            return Ok(Some(session.clone()));
        }
        sessions.retain(|session| session.ends().is_some() || Arc::strong_count(session) > 1);
        let session = Arc::new(Session::new(role, self.sts(None)?, self.calls.clone()));
        sessions.push(session.clone());
        Ok(Some(session))
    }
}

fn of_key(key: &Data) -> Result<Credentials> {
    RootKey::of(key).map(|key| Credentials::new(key.id, key.secret, None, None, "Secret"))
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
