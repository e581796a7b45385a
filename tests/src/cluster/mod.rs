//! A real etcd and kube-apiserver on loopback, gone when the last clone is dropped.

mod audit;
mod crds;
mod kinds;
mod objects;
mod servers;
mod signing;

use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::Result;
use parking_lot::Mutex;
use serde_json::json;
use tempfile::TempDir;

pub use self::audit::ApiCall;
pub use self::objects::{ApiError, Data, condition, data, data_of, key_of, object};
use crate::{Ca, Issuer, Port, Process, Signal, paths};

/// The controllers' home namespace, which every cluster has from the start.
pub const HOME: &str = "openshift-cloud-credential-operator";

#[derive(Clone)]
pub struct Cluster(Arc<Inner>);

struct Inner {
    // Processes come first, so that they are dropped before their ports and their folder.
    api_server: Mutex<Option<Arc<Process>>>,
    others: Mutex<Vec<Process>>,
    options: ClusterBuilder,
    etcd_port: Port,
    etcd_peer_port: Port,
    port: Port,
    ca: Ca,
    issuer: Issuer,
    /// The first signs new tokens, and all are accepted.
    signing_keys: Mutex<Vec<usize>>,
    admin_token: String,
    http: reqwest::Client,
    audit: Mutex<audit::Reader>,
    dir: TempDir,
}

#[derive(Clone, Copy, Default, PartialEq)]
enum Crds {
    None,
    #[default]
    Ours,
    OpenShift,
    Real,
}

#[derive(Clone, Default)]
#[must_use]
pub struct ClusterBuilder {
    crds: Crds,
    controller_manager: bool,
    issuer: Option<String>,
    api_server_args: Vec<String>,
}

impl ClusterBuilder {
    /// Adds the workload, garbage, namespace, ServiceAccount and disruption controllers.
    pub fn controller_manager(mut self) -> Self {
        self.controller_manager = true;
        self
    }

    /// Adds schemaless CRDs for the optional OpenShift kinds, with no objects.
    pub fn openshift(mut self) -> Self {
        self.crds = Crds::OpenShift;
        self
    }

    /// OpenShift's own CRDs, from `KEYTURN_REAL_DATA`, in place of ours.
    pub fn real_crds(mut self) -> Self {
        self.crds = Crds::Real;
        self
    }

    pub fn no_crds(mut self) -> Self {
        self.crds = Crds::None;
        self
    }

    /// The `iss` of its tokens. The `jwks_uri` is then the API server's own address, as it is by default.
    pub fn issuer(mut self, url: &str) -> Self {
        self.issuer = Some(url.to_owned());
        self
    }

    pub fn api_server_arg(mut self, arg: &str) -> Self {
        self.api_server_args.push(arg.to_owned());
        self
    }

    pub async fn start(self) -> Cluster {
        let (ca, port, admin_token) =
            (Ca::generate(), Port::reserve(), format!("{:032x}", fastrand::u128(..)));
        let url =
            self.issuer.clone().unwrap_or_else(|| format!("https://issuer-{:08x}.test", fastrand::u32(..)));
        let issuer = Issuer {
            url,
            address: port.addr().to_string(),
            ca: ca.clone(),
            admin_token: admin_token.clone(),
        };
        let cluster = Cluster(Arc::new(Inner {
            api_server: Mutex::default(),
            others: Mutex::default(),
            options: self,
            etcd_port: Port::reserve(),
            etcd_peer_port: Port::reserve(),
            port,
            http: ca.client(),
            ca,
            issuer,
            signing_keys: Mutex::new(vec![0]),
            admin_token,
            audit: Mutex::default(),
            dir: paths::scratch("cluster"),
        }));
        cluster.write_configuration();
        cluster.start_etcd().await;
        cluster.start_api_server().await;
        cluster.namespace(HOME).await;
        cluster.install_crds(&crds::for_start(cluster.0.options.crds)).await;
        if cluster.0.options.controller_manager {
            cluster.start_controller_manager().await;
        }
        cluster
    }
}

impl Cluster {
    /// A plain Kubernetes API server with the CRDs of `deploy/crds`.
    pub async fn start() -> Self {
        Self::builder().start().await
    }

    pub fn builder() -> ClusterBuilder {
        ClusterBuilder::default()
    }

    pub fn url(&self) -> String {
        format!("https://{}", self.0.port.addr())
    }

    /// The processes of the control plane.
    pub fn pids(&self) -> Vec<u32> {
        let api_server = self.0.api_server.lock().as_ref().map(|server| server.pid());
        self.0.others.lock().iter().map(Process::pid).chain(api_server).collect()
    }

    pub fn port(&self) -> u16 {
        self.0.port.number()
    }

    /// A folder for the test's own files too.
    pub fn dir(&self) -> &Path {
        self.0.dir.path()
    }

    /// Writes a file into [`Self::dir`].
    pub fn write_file(&self, name: &str, text: &str) -> PathBuf {
        let path = self.dir().join(name);
        std::fs::write(&path, text).unwrap_or_else(|error| panic!("write {name}: {error}"));
        path
    }

    pub fn ca(&self) -> &Ca {
        &self.0.ca
    }

    pub fn ca_file(&self) -> PathBuf {
        self.dir().join("ca.crt")
    }

    pub fn issuer(&self) -> &Issuer {
        &self.0.issuer
    }

    pub fn admin_token(&self) -> &str {
        &self.0.admin_token
    }

    /// The kubeconfig of user `admin`.
    pub fn kubeconfig(&self) -> PathBuf {
        self.dir().join("kubeconfig")
    }

    /// A kubeconfig's text, for a server with a certificate of this cluster's CA.
    pub fn kubeconfig_text(&self, server: &str, token: &str) -> String {
        let cluster = json!({"server": server, "certificate-authority": self.ca_file()});
        json!({
            "apiVersion": "v1", "kind": "Config", "current-context": "testbed",
            "clusters": [{"name": "testbed", "cluster": cluster}],
            "users": [{"name": "testbed", "user": {"token": token}}],
            "contexts": [{"name": "testbed", "context": {"cluster": "testbed", "user": "testbed"}}],
        })
        .to_string()
    }

    /// A typed client for user `admin`.
    pub fn client(&self) -> kube::Client {
        let mut config = kube::Config::new(self.url().parse().expect("our own URL"));
        config.root_cert = Some(vec![self.0.ca.der()]);
        config.auth_info.token = Some(self.0.admin_token.clone().into());
        kube::Client::try_from(config).expect("build a client")
    }

    /// Runs kubectl as `admin`, in the repository's root.
    pub async fn kubectl(&self, args: &[&str]) -> Result<String> {
        let mut command = Process::command(paths::tool("kube", "kubectl"));
        command.args(args).env("KUBECONFIG", self.kubeconfig()).env("HOME", self.dir());
        command.current_dir(paths::repo());
        crate::process::output(command).await
    }

    /// Kills the API server. Its data stays, for [`Self::start_api_server`].
    pub async fn stop_api_server(&self) {
        let process = self.0.api_server.lock().take();
        process.expect("the API server is running").stop(Signal::KILL).await;
    }
}
