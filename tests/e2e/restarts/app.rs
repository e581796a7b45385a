//! A workload under test, and what can be seen of its restarts from outside.

use std::collections::BTreeSet;

use anyhow::{Context, Result, ensure};
use jiff::Timestamp;
use serde_json::{Value, json};
use testbed::{Cluster, Controller, HOME, Signal, condition, eventually, key_of, object};

pub const STAMP: &str = "keyturn.dev/restarted-for";
pub const STATE: &str = "keyturn.dev/restarter-state";
pub const RELOADS: &str = "keyturn.dev/reloads";
const OWNER: &str = "cloudcredential.openshift.io/credentials-request";
const KEY_STATE: &str = "keyturn.dev/state";

#[derive(Clone)]
pub struct App {
    cluster: Cluster,
    pub manifest: Value,
    pub kind: &'static str,
    pub key: String,
}

impl App {
    /// It has opted in, and takes its environment from Secret `s`.
    pub fn new(cluster: &Cluster, kind: &'static str, key: &str) -> Self {
        let labels = json!({"app": key.replace('/', ".")});
        let container = json!({"name": "main", "image": "idle", "envFrom": [{"secretRef": {"name": "s"}}]});
        let manifest = json!({
            "metadata": {"annotations": {"keyturn.dev/restart": "true"}},
            "spec": {
                "selector": {"matchLabels": labels},
                "template": {"metadata": {"labels": labels}, "spec": {"containers": [container]}},
            },
        });
        Self { cluster: cluster.clone(), manifest: object(kind, key, manifest), kind, key: key.into() }
    }

    /// It has no annotation, and takes its environment from Secret `s`.
    pub fn plain(cluster: &Cluster, kind: &'static str, key: &str) -> Self {
        Self::new(cluster, kind, key).annotated(json!({}))
    }

    /// Mounts Secret `s` instead.
    pub fn mounting(self) -> Self {
        self.with("main/envFrom", json!([]))
            .with("main/volumeMounts", json!([{"name": "v", "mountPath": "/etc/s"}]))
            .with("pod/volumes", json!([{"name": "v", "secret": {"secretName": "s"}}]))
    }

    /// Sets the field at a path such as `spec/replicas`. `pod` and `main` stand for its spec and container.
    pub fn with(mut self, path: &str, value: Value) -> Self {
        let pod = &mut self.manifest;
        let (root, path) = match path.split_once('/') {
            Some(("pod", rest)) => (&mut pod["spec"]["template"]["spec"], rest),
            Some(("main", rest)) => (&mut pod["spec"]["template"]["spec"]["containers"][0], rest),
            _ => (pod, path),
        };
        *path.split('/').fold(root, |parent, field| &mut parent[field]) = value;
        self
    }

    /// Replaces the annotations, and so the opt-in.
    pub fn annotated(self, annotations: Value) -> Self {
        self.with("metadata/annotations", annotations)
    }

    pub async fn create(self) -> Self {
        self.cluster.create(self.manifest.clone()).await;
        self
    }

    /// Creates it, and waits for its pods and its baseline.
    pub async fn start(self) -> Self {
        let app = self.create().await;
        app.ready().await;
        app.followed().await;
        app
    }

    pub async fn patch(&self, patch: Value) {
        self.cluster.patch(self.kind, &self.key, patch).await;
    }

    pub async fn annotate_template(&self, name: &str, value: Value) {
        self.patch(json!({"spec": {"template": {"metadata": {"annotations": {name: value}}}}})).await;
        eventually("its controller has seen the new template", || async {
            let now = self.get().await;
            ensure!(now["status"]["observedGeneration"] == now["metadata"]["generation"], "it lags");
            Ok(())
        })
        .await;
    }

    pub async fn get(&self) -> Value {
        self.cluster.get(self.kind, &self.key).await.unwrap()
    }

    pub async fn stamp(&self) -> Value {
        self.get().await["spec"]["template"]["metadata"]["annotations"][STAMP].take()
    }

    pub async fn stamped(&self) {
        eventually(&format!("{} is stamped", self.key), || async {
            ensure!(self.stamp().await.is_string(), "it has no stamp");
            Ok(())
        })
        .await;
    }

    /// How often its spec has been edited, which a stamp does.
    pub async fn edits(&self) -> u64 {
        self.get().await["metadata"]["generation"].as_u64().unwrap() - 1
    }

    pub async fn reasons(&self) -> Vec<String> {
        let mut events = self.cluster.events(self.kind, &self.key).await.unwrap();
        events.retain(|event| event["reportingComponent"] == "keyturn.dev/ccm-restarter");
        events.sort_by_key(|event| event["eventTime"].to_string());
        events.iter().map(|event| event["reason"].as_str().unwrap().to_owned()).collect()
    }

    pub fn namespace(&self) -> &str {
        self.key.split_once('/').unwrap().0
    }

    pub async fn pods(&self) -> Result<Vec<Value>> {
        self.cluster.select("Pod", self.namespace(), &format!("app={}", self.key.replace('/', "."))).await
    }

    pub async fn pod_uids(&self) -> BTreeSet<String> {
        self.pods().await.unwrap().iter().map(|pod| pod["metadata"]["uid"].to_string()).collect()
    }

    /// Waits until it has exactly its pods, all ready, and returns their UIDs.
    pub async fn ready(&self) -> BTreeSet<String> {
        self.replaced(&BTreeSet::new()).await
    }

    /// [`Self::ready`], with none of the old pods left.
    pub async fn replaced(&self, old: &BTreeSet<String>) -> BTreeSet<String> {
        let wanted = self.manifest["spec"]["replicas"].as_u64().unwrap_or(if self.kind == "DaemonSet" {
            2
        } else {
            1
        });
        eventually(&format!("{} has new, ready pods", self.key), || async {
            let pods = self.pods().await?;
            ensure!(pods.len() as u64 == wanted, "it has {} pods", pods.len());
            for pod in &pods {
                ensure!(!old.contains(&pod["metadata"]["uid"].to_string()), "{} is old", key_of(pod));
                ensure!(pod["metadata"]["deletionTimestamp"].is_null(), "{} is terminating", key_of(pod));
                ensure!(condition(pod, "Ready")["status"] == "True", "{} is not ready", key_of(pod));
            }
            Ok(pods.iter().map(|pod| pod["metadata"]["uid"].to_string()).collect())
        })
        .await
    }

    /// The ConfigMap with its record, if it has one.
    pub async fn state(&self) -> Result<Option<Value>> {
        let id = format!("{}/{}", self.kind, self.key);
        Ok(self
            .cluster
            .select("ConfigMap", HOME, STATE)
            .await?
            .into_iter()
            .find(|map| map["data"]["workload"] == id))
    }

    pub async fn record(&self) -> Result<Value> {
        let map = self.state().await?.context("it has no record")?;
        Ok(serde_json::from_str(map["data"]["record"].as_str().context("no text")?)?)
    }

    pub async fn record_shows(&self, what: &str, check: impl Fn(&Value) -> bool) {
        eventually(&format!("the record of {} shows {what}", self.key), || async {
            let record = self.record().await?;
            ensure!(check(&record), "it is {record}");
            Ok(())
        })
        .await;
    }

    pub async fn followed(&self) {
        self.record_shows("a baseline", |_| true).await;
    }

    pub async fn owed_nothing(&self) {
        self.record_shows("no pending restart", |record| record["pending"].is_null()).await;
    }

    /// Waits for an Event of this reason that contains `text`, and returns its message.
    pub async fn event(&self, reason: &str, text: &str) -> String {
        eventually(&format!("{} has an Event {reason} with {text:?}", self.key), || async {
            let events = self.cluster.events(self.kind, &self.key).await?;
            let messages = events.iter().filter(|event| event["reason"] == reason);
            let found = messages.filter_map(|event| event["message"].as_str()).find(|it| it.contains(text));
            let all =
                || events.iter().map(|it| format!("{} {}", it["reason"], it["message"])).collect::<Vec<_>>();
            found.map(String::from).with_context(|| format!("it has {:#?}", all()))
        })
        .await
    }

    /// The restarter's evictions in its namespace that went through.
    pub fn evictions(&self) -> usize {
        let calls = self.cluster.writes().into_iter().filter(|call| call.namespace == self.namespace());
        calls.filter(|call| call.resource == "pods/eviction" && call.code < 300).count()
    }

    /// Asserts that it has not been restarted and is not about to be. Wait for a positive sign first.
    pub async fn assert_untouched(&self) {
        let record = self.record().await.unwrap_or_default();
        assert_eq!(record["pending"], Value::Null, "{} is owed a restart", self.key);
        assert_eq!(self.stamp().await, Value::Null, "{} was stamped", self.key);
    }
}

/// Makes a namespace with a Secret `s`.
pub async fn namespace(cluster: &Cluster, name: &str) {
    cluster.namespace(name).await;
    set(cluster, &format!("{name}/s"), "first").await;
    takes_pods(cluster, name).await;
}

/// Without its ServiceAccount a pod is refused, and the pod's controller backs off.
async fn takes_pods(cluster: &Cluster, name: &str) {
    let account = format!("{name}/default");
    eventually("the namespace has its ServiceAccount", || cluster.get("ServiceAccount", &account)).await;
}

/// Sets the key `token`, the only one, of a Secret.
pub async fn set(cluster: &Cluster, secret: &str, value: &str) {
    cluster.put_secret(secret, [("token", value)]).await;
}

/// Makes a namespace whose Secret `s` is a CredentialsRequest's.
pub async fn served_namespace(cluster: &Cluster, name: &str) {
    cluster.namespace(name).await;
    publish(cluster, &format!("{name}/s"), "first", Value::Null).await;
    takes_pods(cluster, name).await;
}

/// Writes a Secret as `cred-controller` does, in one call. Returns the second in which the API server did it.
pub async fn publish(cluster: &Cluster, secret: &str, value: &str, state: Value) -> i64 {
    let state = (!state.is_null()).then(|| state.to_string());
    let mut metadata = json!({"labels": {OWNER: "true"}, "annotations": {OWNER: "home/request"}});
    let written = if cluster.exists("Secret", secret).await.unwrap() {
        metadata["annotations"][KEY_STATE] = json!(state);
        cluster.patch("Secret", secret, json!({"metadata": metadata, "stringData": {"token": value}})).await
    } else {
        cluster
            .create(object("Secret", secret, json!({"metadata": metadata, "stringData": {"token": value}})))
            .await
    };
    let managers = written["metadata"]["managedFields"].as_array().unwrap();
    managers.iter().map(|manager| second_of(&manager["time"])).max().unwrap()
}

/// Says that an old key has waited since then, and changes no data.
pub async fn drain(cluster: &Cluster, secret: &str, since: impl Into<Value>) {
    let state = json!({"v": 1, "rotation": ["old"], "drainingSince": since.into()});
    cluster.annotate("Secret", secret, KEY_STATE, state.to_string()).await;
}

pub fn second_of(time: &Value) -> i64 {
    time.as_str().unwrap().parse::<Timestamp>().unwrap().as_second()
}

/// Objects are dated to the second, so only what follows this is later than what came before.
pub async fn next_second() {
    let now = Timestamp::now().as_second();
    eventually("the second is over", || async {
        ensure!(Timestamp::now().as_second() > now);
        Ok(())
    })
    .await;
}

pub async fn stop(restarter: &Controller) {
    restarter.signal(Signal::TERM);
    assert!(restarter.wait().await.success());
}
