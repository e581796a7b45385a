//! AWS: moto with signatures and policies checked, behind a TLS front with the fault layer.
//!
//! The test's own calls (`admin`, `call`, `works` and the rest) are not recorded and meet no fault rule.

mod buckets;
mod client;
mod front;
mod roles;
mod saved;
mod strain;
mod users;

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use async_trait::async_trait;
use axum::Router;
use bytes::Bytes;
use http::request::Parts;
use parking_lot::Mutex;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};
use tempfile::TempDir;

pub use self::buckets::{Bucket, bucket_url};
pub use self::client::{AwsKey, outcome, xml_field};
use self::front::{Front, Query};
pub use self::roles::{Provider, Role};
pub use self::saved::{SavedKey, SavedUser};
pub use self::users::User;
use crate::{Ca, Cloud, Data, Faults, Identity, PATIENCE, Port, Process, Server, http_client, paths};

pub const ACCOUNT: &str = "123456789012";

pub struct Aws {
    _moto: Process,
    front: Arc<Front>,
    server: Server,
    faults: Faults,
    ca: Ca,
    own_users: Mutex<BTreeSet<String>>,
    own_roles: Mutex<BTreeSet<String>>,
    _port: Port,
    _dir: TempDir,
}

/// A policy's statement that allows `actions` on everything.
pub fn allow(actions: &[&str]) -> Value {
    json!({"Effect": "Allow", "Action": actions, "Resource": "*"})
}

pub fn policy(statements: &[Value]) -> String {
    json!({"Version": "2012-10-17", "Statement": statements}).to_string()
}

/// A `providerSpec` that asks for `actions` on everything.
pub fn provider_spec(actions: &[&str]) -> Value {
    json!({
        "apiVersion": "cloudcredential.openshift.io/v1",
        "kind": "AWSProviderSpec",
        "statementEntries": [{"effect": "Allow", "action": actions, "resource": "*"}],
    })
}

impl Aws {
    pub async fn start() -> Self {
        Self::in_region("us-east-1").await
    }

    /// The account lives in this region's partition, and its keys are unknown in the others.
    pub async fn in_region(region: &str) -> Self {
        let (port, dir) = (Port::reserve(), paths::scratch("moto"));
        let mut command = Process::command(paths::tool("moto", "python"));
        command
            .arg(paths::repo().join("tests/tools/moto_serve.py"))
            .args([&port.number().to_string(), region]);
        command.env("HOME", dir.path()).env("AWS_EC2_METADATA_DISABLED", "true");
        let moto = Process::spawn("moto", &mut command, dir.path().join("log")).with_tail(20);
        let front = Arc::new(Front {
            moto: format!("http://{}", port.addr()),
            region: region.to_owned(),
            http: http_client(),
            unspread: Mutex::default(),
            unlisted: Mutex::default(),
            strain: Mutex::default(),
        });
        // moto loads a service on its first call, which would eat into a controller's deadline.
        for action in ["iam:ListUsers", "sts:GetCallerIdentity"] {
            moto.until("answers", || admin_call(&front, action, &[])).await;
        }
        let (faults, ca, handler) = (Faults::default(), Ca::generate(), front.clone());
        let router = Router::new()
            .fallback(move |parts: Parts, body: Bytes| async move { handler.serve(parts, body).await });
        let server = Server::https(faults.wrap(router, Query), &ca).await;
        Self {
            _moto: moto,
            front,
            server,
            faults,
            ca,
            own_users: Mutex::default(),
            own_roles: Mutex::default(),
            _port: port,
            _dir: dir,
        }
    }

    /// The endpoint of every service.
    pub fn url(&self) -> String {
        self.server.url()
    }

    pub fn region(&self) -> &str {
        &self.front.region
    }

    pub fn ca(&self) -> &Ca {
        &self.ca
    }

    /// The front, to stop it or to swap its certificate.
    pub fn server(&self) -> &Server {
        &self.server
    }

    /// Calls an action such as `iam:DeleteAccessKey` with every right. Returns the XML, or panics.
    pub async fn admin(&self, action: &str, params: &[(&str, &str)]) -> String {
        admin_call(&self.front, action, params).await.unwrap_or_else(|error| panic!("{action}: {error:#}"))
    }

    /// Calls an action with `key`: see [`AwsKey::request`]. An error begins with AWS's code.
    pub async fn call(&self, key: &AwsKey, action: &str, params: &[(&str, &str)]) -> Result<String> {
        self.send(key.request(&self.url(), self.region(), action, params)).await
    }

    async fn send(&self, request: http::Request<Bytes>) -> Result<String> {
        let (parts, body) = request.into_parts();
        let (head, body) = self.front.handle(parts, body).await.into_parts();
        anyhow::ensure!(head.headers.contains_key(http::header::CONTENT_TYPE), "moto did not answer");
        outcome(head.status, &axum::body::to_bytes(body, usize::MAX).await?)
    }

    async fn state(&self, settings: Value) -> Vec<User> {
        self.control("", settings).await.expect("moto's users")
    }

    /// Calls a path under `/testbed`: see `moto_serve.py`.
    async fn control<T: DeserializeOwned>(&self, path: &str, given: Value) -> Result<T> {
        let request = self.front.http.post(format!("{}/testbed{path}", self.front.moto)).json(&given);
        let response = request.timeout(PATIENCE).send().await?;
        let text = outcome(response.status(), &response.bytes().await?)?;
        Ok(serde_json::from_str(&text)?)
    }

    /// Keys that clients create from now on get `InvalidClientTokenId`, until [`Self::accept_new_keys`].
    pub fn refuse_new_keys(&self) {
        self.front.unspread.lock().get_or_insert_default();
    }

    pub fn accept_new_keys(&self) {
        *self.front.unspread.lock() = None;
    }

    /// Keys that clients create from now on are left out of `ListAccessKeys`, until [`Self::list_new_keys`].
    pub fn hide_new_keys(&self) {
        self.front.unlisted.lock().get_or_insert_default();
    }

    pub fn list_new_keys(&self) {
        *self.front.unlisted.lock() = None;
    }

    /// From now on, a client's first `calls` calls about a new user or role get `NoSuchEntity`. A new key works
    /// once, and is then refused as many times.
    pub fn delay_propagation(&self, calls: usize) {
        self.front.strain.lock().delay = calls;
    }

    /// Whether this key has no refusal of [`Self::delay_propagation`] left.
    pub fn has_spread(&self, id: &str) -> bool {
        self.front.strain.lock().has_spread(id)
    }

    /// A client's call gets `Throttling` if another was accepted less than `gap` before it.
    pub fn limit_rate(&self, gap: Duration) {
        self.front.strain.lock().gap = gap;
    }

    /// Makes the policy simulator answer in pages of this many results.
    pub async fn set_simulation_page(&self, results: usize) {
        self.state(json!({"simulation_page": results})).await;
    }

    /// Makes the simulator deny actions that really succeed.
    pub async fn set_simulator_denies(&self, actions: &[&str]) {
        self.state(json!({"simulator_denies": actions})).await;
    }
}

async fn admin_call(front: &Front, action: &str, params: &[(&str, &str)]) -> Result<String> {
    let service = action.split(':').next().unwrap_or_default();
    let request = front.http.post(&front.moto).header("authorization", front.routing(service));
    let request = request.header("x-testbed-admin", "true").header("content-type", client::FORM);
    let response = request.body(client::query(action, params)).timeout(PATIENCE).send().await?;
    outcome(response.status(), &response.bytes().await?)
}

#[async_trait]
impl Cloud for Aws {
    fn platform(&self) -> &'static str {
        "AWS"
    }

    fn root_secret(&self) -> &'static str {
        "kube-system/aws-creds"
    }

    async fn new_root(&self) -> Data {
        self.create_user(&format!("root-{:08x}", fastrand::u32(..)), &[allow(&["*"])]).await.data()
    }

    async fn refused_root(&self) -> Data {
        let root = self.new_root().await;
        self.revoke(&root).await;
        root
    }

    fn provider_spec(&self) -> Value {
        provider_spec(&["s3:ListAllMyBuckets", "iam:ListAccountAliases"])
    }

    fn platform_status(&self) -> Value {
        json!({"type": "AWS", "aws": {"region": self.region()}})
    }

    fn env(&self) -> Vec<(String, String)> {
        vec![("AWS_ENDPOINT_URL".to_owned(), self.url())]
    }

    fn plain_args(&self) -> Vec<String> {
        vec!["--region".to_owned(), self.region().to_owned()]
    }

    fn ca_pem(&self) -> String {
        self.ca.pem()
    }

    /// Unlike [`Aws::call`], this does not count as a use of the key.
    async fn works(&self, secret: &Data) -> Result<()> {
        let mut request =
            AwsKey::of(secret)?.request(&self.url(), self.region(), "sts:GetCallerIdentity", &[]);
        request.headers_mut().insert("x-testbed-check", http::HeaderValue::from_static("true"));
        self.send(request).await.map(drop)
    }

    async fn identities(&self) -> Vec<Identity> {
        self.users().await.into_iter().map(|user| Identity { name: user.name, keys: user.keys }).collect()
    }

    fn faults(&self) -> &Faults {
        &self.faults
    }
}
