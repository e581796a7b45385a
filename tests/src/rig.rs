//! A cluster installed on a cloud, and the fixtures that most tests begin with.

use std::ops::Deref;
use std::path::PathBuf;

use anyhow::{Context, Result, ensure};
use serde_json::{Value, json};

use crate::{
    Cloud, Cluster, Controller, ControllerBuilder, Data, HOME, condition, data_of, eventually, key_of, object,
};

/// The cluster's `infrastructureName`.
pub const CLUSTER_NAME: &str = "testbed-x7k2p";

/// A namespace for consumers and their Secrets.
pub const APP: &str = "app";

/// The Secret in [`HOME`] in which `cred-controller` records the published root.
pub const ROOT_RECORD: &str = "keyturn-published-root";

pub const REQUEST: &str = "CredentialsRequest";

/// The condition of a request that cannot be served.
pub const FAILURE: &str = "CredentialsProvisionFailure";

/// It derefs to its [`Cluster`].
pub struct Rig<C> {
    pub cluster: Cluster,
    pub cloud: C,
    /// The root credential that the rig began with.
    pub root: Data,
    openshift: bool,
}

impl<C> Deref for Rig<C> {
    type Target = Cluster;

    fn deref(&self) -> &Cluster {
        &self.cluster
    }
}

impl<C: Cloud> Rig<C> {
    /// An OpenShift-like cluster: see [`Self::on`]. Takes `Aws::start()` or the like, not yet awaited.
    pub async fn start(cloud: impl Future<Output = C>) -> Self {
        let (cluster, cloud) = tokio::join!(Cluster::builder().openshift().start(), cloud);
        Self::on(cluster, cloud).await
    }

    /// Creates the root Secret and namespace [`APP`]. Where the cluster has their kinds, creates
    /// Infrastructure and CloudCredential in mode `""` too. Starts no controller.
    pub async fn on(cluster: Cluster, cloud: C) -> Self {
        let crd = cluster.exists("CustomResourceDefinition", "infrastructures.config.openshift.io").await;
        let rig = Self { root: cloud.new_root().await, openshift: crd.expect("read a CRD"), cluster, cloud };
        std::fs::write(rig.cloud_ca_file(), rig.cloud.ca_pem()).expect("write the cloud's CA");
        rig.namespace(APP).await;
        if rig.openshift {
            let status = json!({
                "infrastructureName": CLUSTER_NAME,
                "platform": rig.cloud.platform(),
                "platformStatus": rig.cloud.platform_status(),
            });
            rig.apply(object("Infrastructure", "cluster", json!({"spec": {}, "status": status}))).await;
            rig.set_mode("").await;
        }
        rig.cloud.prepare(&rig.cluster).await;
        rig.set_root(&rig.root).await;
        rig
    }

    /// The file that `cred-controller` has as `KEYTURN_TRUSTED_CA_BUNDLE`.
    pub fn cloud_ca_file(&self) -> PathBuf {
        self.dir().join("cloud-ca.crt")
    }

    /// `cred-controller`, pointed at the cloud and trusting its CA.
    pub fn cred_controller(&self) -> ControllerBuilder {
        let mut builder = Controller::builder(self, "cred-controller");
        builder = builder.env("KEYTURN_TRUSTED_CA_BUNDLE", self.cloud_ca_file().display());
        for (name, value) in self.cloud.env() {
            builder = builder.env(&name, value);
        }
        if !self.openshift {
            builder = builder.args(["--platform", self.cloud.platform(), "--cluster-name", CLUSTER_NAME]);
            builder = builder.args(self.cloud.plain_args());
        }
        builder
    }

    pub fn status_controller(&self) -> ControllerBuilder {
        let builder = Controller::builder(self, "status-controller");
        if self.openshift { builder } else { builder.args(["--platform", self.cloud.platform()]) }
    }

    pub fn ccm_restarter(&self) -> ControllerBuilder {
        Controller::builder(self, "ccm-restarter")
    }

    /// `""`, `Mint`, `Passthrough` or `Manual`.
    pub async fn set_mode(&self, mode: &str) {
        self.apply(object("CloudCredential", "cluster", json!({"spec": {"credentialsMode": mode}}))).await;
    }

    pub async fn set_root(&self, root: &Data) {
        self.put_secret(self.cloud.root_secret(), root).await;
    }

    /// Waits until the root's mode annotation is `mint`, `passthrough` or `insufficient`.
    pub async fn root_annotated(&self, mode: &str) {
        eventually(&format!("the root is annotated {mode}"), || async {
            let root = self.get("Secret", self.cloud.root_secret()).await?;
            let annotations = &root["metadata"]["annotations"];
            ensure!(annotations["cloudcredential.openshift.io/mode"] == mode, "it has {annotations}");
            Ok(())
        })
        .await;
    }

    /// Waits for a Warning Event on the root Secret with `text` in its message, and returns the message.
    pub async fn root_warned(&self, reason: &str, text: &str) -> String {
        eventually(&format!("the root has a Warning {reason} about {text:?}"), || async {
            let events = self.events("Secret", self.cloud.root_secret()).await?;
            let warnings = events.iter().filter(|it| it["type"] == "Warning" && it["reason"] == reason);
            let told =
                warnings.filter_map(|it| it["message"].as_str()).find(|message| message.contains(text));
            told.map(str::to_owned).with_context(|| format!("it has {events:?}"))
        })
        .await
    }

    /// A request of this cloud's sample spec: see [`Request::new`].
    pub fn request(&self, name: &str) -> Request {
        Request::new(name, self.cloud.provider_spec())
    }

    /// Applies [`Self::request`] and waits until it is provisioned. Returns its Secret's data.
    pub async fn provision(&self, name: &str) -> Data {
        self.request(name).apply(self).await;
        self.provisioned(name).await
    }

    /// Waits until the controllers have stopped writing and the cloud gets no more calls.
    pub async fn quiet(&self) -> Activity {
        crate::quiet("the controllers", || async { self.activity() }).await
    }

    pub fn activity(&self) -> Activity {
        Activity { api_writes: self.writes().len(), cloud_calls: self.cloud.faults().count("*") }
    }
}

/// Counts so far. Lease renewals are left out.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Activity {
    pub api_writes: usize,
    pub cloud_calls: usize,
}

impl Cluster {
    /// The data of the request's Secret, if the request is provisioned at its present generation.
    pub async fn check_provisioned(&self, request: &str) -> Result<Data> {
        let request = self.get(REQUEST, request).await?;
        let (status, target) = (&request["status"], &request["spec"]["secretRef"]);
        let current = status["lastSyncGeneration"] == request["metadata"]["generation"];
        ensure!(status["provisioned"] == true && current, "its status is {status}");
        Ok(data_of(&self.get("Secret", &key_of(&json!({"metadata": target}))).await?))
    }

    /// Waits for [`Self::check_provisioned`].
    pub async fn provisioned(&self, request: &str) -> Data {
        eventually(&format!("{request} is provisioned"), || self.check_provisioned(request)).await
    }

    /// Deletes a request, and waits until it is gone.
    pub async fn remove_request(&self, request: &str) {
        self.delete(REQUEST, request).await;
        self.gone(REQUEST, request).await;
    }

    /// Waits until the request has an Event of this type (`Normal`, `Warning`) with `text` in its message.
    pub async fn has_event(&self, request: &str, kind: &str, text: &str) {
        eventually(&format!("{request} has a {kind} Event about {text:?}"), || async {
            let events = self.events(REQUEST, request).await?;
            let told = |event: &&Value| event["type"] == kind && event["message"].to_string().contains(text);
            events.iter().find(told).map(drop).with_context(|| format!("{events:?}"))
        })
        .await;
    }

    /// Waits until the request has this condition True, with `text` in its message. Returns the condition.
    pub async fn reports(&self, request: &str, condition_type: &str, text: &str) -> Value {
        eventually(&format!("{request} has {condition_type} about {text:?}"), || async {
            let request = self.get(REQUEST, request).await?;
            let found = condition(&request, condition_type);
            let told = found["message"].as_str().unwrap_or_default().contains(text);
            ensure!(found["status"] == "True" && told, "its status is {}", request["status"]);
            Ok(found.clone())
        })
        .await
    }
}

/// A CredentialsRequest in the making. Its JSON is open to any other edit.
#[derive(Clone, Debug)]
#[must_use]
pub struct Request(pub Value);

impl Request {
    /// A bare `name` is in [`HOME`] with Secret `app/NAME`. `namespace/name` has its Secret beside it.
    pub fn new(key: &str, provider_spec: Value) -> Self {
        let (namespace, name) = key.split_once('/').unwrap_or((HOME, key));
        let target = json!({"namespace": if namespace == HOME { APP } else { namespace }, "name": name});
        Self(object(REQUEST, key, json!({"spec": {"secretRef": target, "providerSpec": provider_spec}})))
    }

    /// Sets `secretRef` to `namespace/name`.
    pub fn secret(self, key: &str) -> Self {
        let (namespace, name) = key.split_once('/').expect("namespace/name");
        self.spec("secretRef", json!({"namespace": namespace, "name": name}))
    }

    /// Sets a field of `spec`, or removes it if `value` is null.
    pub fn spec(mut self, field: &str, value: impl Into<Value>) -> Self {
        self.0["spec"][field] = value.into();
        self.0["spec"].as_object_mut().expect("spec is an object").retain(|_, value| !value.is_null());
        self
    }

    /// Sets a field of `providerSpec`.
    pub fn provider(mut self, field: &str, value: impl Into<Value>) -> Self {
        self.0["spec"]["providerSpec"][field] = value.into();
        self
    }

    pub fn annotation(mut self, name: &str, value: &str) -> Self {
        self.0["metadata"]["annotations"][name] = value.into();
        self
    }

    pub fn label(mut self, name: &str, value: &str) -> Self {
        self.0["metadata"]["labels"][name] = value.into();
        self
    }

    pub async fn apply(self, cluster: &Cluster) -> Value {
        cluster.apply(self.0).await
    }
}
