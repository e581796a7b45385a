//! One replica of a controller, as a local process with its real ServiceAccount and RBAC.

use std::collections::BTreeMap;
use std::ops::Deref;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use http::Method;
use serde_json::{Value, json};
use tempfile::TempDir;

use crate::issuer::unverified_claims;
use crate::{ApiCall, Cluster, HOME, Port, Process, eventually, http_client, paths};

/// Most tests are not about these waits, which would add up to hours.
const WAITS: [&str; 3] = ["KEYTURN_KUBELET_LAG", "KEYTURN_KEY_PROPAGATION", "KEYTURN_KEEP_DISABLED"];

/// How to start a replica. Each `start` makes a new one, with a pod name and UID of its own.
#[derive(Clone)]
#[must_use]
pub struct ControllerBuilder {
    cluster: Cluster,
    binary: String,
    folder: Option<PathBuf>,
    args: Vec<String>,
    env: BTreeMap<String, Option<String>>,
    server: String,
    admin: bool,
    installed_in: Option<String>,
}

impl ControllerBuilder {
    pub fn args<S: ToString>(mut self, args: impl IntoIterator<Item = S>) -> Self {
        self.args.extend(args.into_iter().map(|arg| arg.to_string()));
        self
    }

    pub fn env(mut self, name: &str, value: impl ToString) -> Self {
        self.env.insert(name.to_owned(), Some(value.to_string()));
        self
    }

    /// Leaves out a variable that would be set, such as `POD_UID`.
    pub fn without_env(mut self, name: &str) -> Self {
        self.env.insert(name.to_owned(), None);
        self
    }

    /// Keeps the waits that are otherwise set to zero, as a user's controller has them.
    pub fn with_default_waits(self) -> Self {
        WAITS.into_iter().fold(self, Self::without_env)
    }

    /// Reaches the API server through the proxy at this URL.
    pub fn via(mut self, url: &str) -> Self {
        self.server = url.to_owned();
        self
    }

    /// Takes the binary from this folder instead of from the running program's build.
    pub fn built_in(mut self, folder: &Path) -> Self {
        self.folder = Some(folder.to_owned());
        self
    }

    /// Adds `cluster-admin` to its ServiceAccount, for all its replicas.
    pub fn as_admin(mut self) -> Self {
        self.admin = true;
        self
    }

    /// Runs in this namespace, under the ServiceAccount and roles of an overlay that the test has applied.
    pub fn installed_in(mut self, namespace: &str) -> Self {
        self.installed_in = Some(namespace.to_owned());
        self.env("POD_NAMESPACE", namespace)
    }

    /// Starts it and does not wait. See [`Controller::ready`] and [`Controller::leading`].
    pub async fn start(&self) -> Controller {
        let token = match &self.installed_in {
            Some(namespace) => self.cluster.token(&format!("{namespace}/{}", self.binary)).await,
            None => {
                self.grant().await;
                self.cluster.token(&self.binary).await
            }
        };
        let dir = paths::scratch(&self.binary);
        let kubeconfig = self.cluster.kubeconfig_text(&self.server, &token);
        std::fs::write(dir.path().join("kubeconfig"), kubeconfig).expect("write a kubeconfig");
        let given = |name: &str| self.env.get(name).cloned().flatten();
        let pod = Pod {
            name: given("POD_NAME")
                .unwrap_or_else(|| format!("{}-{:06x}", self.binary, fastrand::u32(..1 << 24))),
            uid: given("POD_UID").unwrap_or_else(|| format!("{:032x}", fastrand::u128(..))),
            token_id: unverified_claims(&token)
                .and_then(|it| it["jti"].as_str().map(str::to_owned))
                .expect("a jti"),
            dir,
        };
        self.spawn(Arc::new(pod))
    }

    /// Starts it and waits until it leads.
    pub async fn lead(&self) -> Controller {
        let controller = self.start().await;
        controller.leading().await;
        controller
    }

    fn spawn(&self, pod: Arc<Pod>) -> Controller {
        let port = Port::reserve();
        let elsewhere = self.folder.as_ref().map(|folder| folder.join(&self.binary));
        let mut command = Process::command(elsewhere.unwrap_or_else(|| paths::binary(&self.binary)));
        command.args(&self.args).current_dir(pod.dir.path());
        command.env("KUBECONFIG", pod.dir.path().join("kubeconfig")).env("TMPDIR", pod.dir.path());
        command.env("POD_NAME", &pod.name).env("POD_UID", &pod.uid).env("POD_NAMESPACE", HOME);
        command.env("KEYTURN_METRICS_ADDR", port.addr().to_string()).envs(WAITS.map(|name| (name, "0s")));
        for (name, value) in &self.env {
            match value {
                Some(value) => command.env(name, value),
                None => command.env_remove(name),
            };
        }
        let process =
            Process::spawn(&pod.name, &mut command, pod.dir.path().join(format!("{}.log", port.number())));
        Controller { process, port, pod, http: http_client(), builder: self.clone() }
    }

    /// Applies the shipped RBAC once, and waits for the authorizer, whose cache lags.
    pub async fn grant(&self) {
        let cluster = &self.cluster;
        let mut objects = Vec::new();
        if !cluster.exists("ServiceAccount", &self.binary).await.expect("read a ServiceAccount") {
            objects = paths::documents(&paths::repo().join(format!("deploy/base/{}/rbac.yaml", self.binary)));
            // Last, so that its existence shows that the rest is there.
            objects.sort_by_key(|object| object["kind"] == "ServiceAccount");
        }
        if self.admin {
            objects.push(crate::object(
                "ClusterRoleBinding",
                &format!("{}-as-admin", self.binary),
                json!({
                    "roleRef": {"apiGroup": "rbac.authorization.k8s.io", "kind": "ClusterRole", "name": "cluster-admin"},
                    "subjects": [{"kind": "ServiceAccount", "namespace": HOME, "name": self.binary}],
                }),
            ));
        }
        for object in &objects {
            cluster.apply(object.clone()).await;
        }
        for role in objects.iter().filter(|object| object["rules"][0]["resources"].is_array()) {
            let review = self.access_review(role);
            let path = "/apis/authorization.k8s.io/v1/subjectaccessreviews";
            eventually("the role is in force", || async {
                let answer = cluster.call(Method::POST, path, Some(("application/json", &review))).await?;
                ensure!(answer["status"]["allowed"] == true, "{review} is refused");
                Ok(())
            })
            .await;
        }
    }

    fn access_review(&self, role: &Value) -> Value {
        let rule = &role["rules"][0];
        json!({"spec": {
            "user": format!("system:serviceaccount:{HOME}:{}", self.binary),
            "resourceAttributes": {
                "namespace": role["metadata"]["namespace"], "group": rule["apiGroups"][0],
                "resource": rule["resources"][0], "name": rule["resourceNames"][0], "verb": rule["verbs"][0],
            },
        }})
    }
}

/// What outlives a container.
struct Pod {
    name: String,
    uid: String,
    token_id: String,
    dir: TempDir,
}

/// A running replica, killed on drop. It derefs to its [`Process`], for signals and the log.
pub struct Controller {
    process: Process,
    port: Port,
    pod: Arc<Pod>,
    http: reqwest::Client,
    builder: ControllerBuilder,
}

impl Deref for Controller {
    type Target = Process;

    fn deref(&self) -> &Process {
        &self.process
    }
}

impl Controller {
    /// `binary` is `cred-controller`, `status-controller` or `ccm-restarter`.
    pub fn builder(cluster: &Cluster, binary: &str) -> ControllerBuilder {
        ControllerBuilder {
            cluster: cluster.clone(),
            binary: binary.to_owned(),
            folder: None,
            args: Vec::new(),
            env: BTreeMap::new(),
            server: cluster.url(),
            admin: false,
            installed_in: None,
        }
    }

    /// Another process in the same pod, with the same token and temporary folder, as after a
    /// container's restart. This one is left as it is.
    pub fn respawn(&self) -> Controller {
        self.builder.spawn(self.pod.clone())
    }

    pub fn pod_name(&self) -> &str {
        &self.pod.name
    }

    /// What [`crate::ApiProxy`] records as the caller of this pod's calls.
    pub fn token_id(&self) -> &str {
        &self.pod.token_id
    }

    /// Its `TMPDIR` and working folder.
    pub fn dir(&self) -> &Path {
        self.pod.dir.path()
    }

    /// `HOST:PORT` of its probes and metrics.
    pub fn addr(&self) -> String {
        self.port.addr().to_string()
    }

    /// The body of a successful GET.
    pub async fn fetch(&self, path: &str) -> Result<String> {
        let request = self.http.get(format!("http://{}{path}", self.addr())).timeout(Duration::from_secs(30));
        Ok(request.send().await?.error_for_status()?.text().await?)
    }

    pub async fn metrics(&self) -> Result<String> {
        self.fetch("/metrics").await
    }

    /// See [`metric`].
    pub async fn metric(&self, selector: &str) -> Result<f64> {
        metric(&self.metrics().await?, selector).with_context(|| format!("no series matches {selector}"))
    }

    /// Waits until [`Self::metric`] has this value.
    pub async fn gauge_is(&self, selector: &str, expected: f64) {
        eventually(&format!("{selector} is {expected}"), || async {
            let value = self.metric(selector).await?;
            ensure!(value == expected, "it is {value}");
            Ok(())
        })
        .await;
    }

    pub async fn ready(&self) {
        self.until("is ready", || self.fetch("/readyz")).await;
    }

    pub async fn is_leader(&self) -> Result<bool> {
        Ok(self.metric("keyturn_leader").await? > 0.0)
    }

    /// Waits until it is ready and leads.
    pub async fn leading(&self) {
        self.ready().await;
        self.until("leads", || async {
            ensure!(self.is_leader().await?, "it is a standby");
            Ok(())
        })
        .await;
    }

    /// The calls that this pod has made to the API server.
    pub fn api_calls(&self) -> Vec<ApiCall> {
        self.builder.cluster.audit(|call| call.token_id == self.pod.token_id)
    }

    /// This pod's writes, other than to Leases.
    pub fn writes(&self) -> Vec<ApiCall> {
        self.api_calls().into_iter().filter(ApiCall::is_work).collect()
    }
}

/// The sum of the series in `text` that match `name` or `name{label="value",...}`, if there are any.
pub fn metric(text: &str, selector: &str) -> Option<f64> {
    fn split(series: &str) -> (&str, Vec<&str>) {
        let (name, labels) = series.split_once('{').unwrap_or((series, ""));
        (name, labels.trim_end_matches('}').split(',').filter(|label| !label.is_empty()).collect())
    }
    let (name, wanted) = split(selector);
    let samples = text.lines().filter(|line| !line.starts_with('#')).filter_map(|line| line.rsplit_once(' '));
    let matching = samples.filter(|(series, _)| {
        let (found, labels) = split(series);
        found == name && wanted.iter().all(|label| labels.contains(label))
    });
    matching.filter_map(|(_, value)| value.parse::<f64>().ok()).reduce(|sum, value| sum + value)
}
