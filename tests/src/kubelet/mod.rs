//! A stand-in for the scheduler and the kubelet, which runs a cluster's pods as local processes.
//!
//! A process gets its arguments, variables, volumes and ServiceAccount token from the pod's spec, so a wrong
//! manifest or a missing permission fails a test. A container whose image is unknown has no process, and just
//! becomes Ready. Nothing is isolated: security contexts, resources and network policies have no effect.

mod container;
mod environment;
mod launch;
mod nodes;
mod pod;
mod probes;
mod sandbox;
mod sources;
mod status;
mod volumes;

use std::collections::{BTreeMap, BTreeSet};
use std::net::SocketAddr;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result};
use futures::StreamExt;
use k8s_openapi::api::core::v1::{Container, Node, Pod};
use kube::runtime::watcher;
use kube::runtime::watcher::Event;
use kube::{Api, Client, ResourceExt};
use parking_lot::Mutex;
use rustix::process::Signal;
use tokio::sync::watch;
use tokio::task::JoinSet;

pub use launch::Image;
use sandbox::Sandbox;

use crate::{Cluster, Process};

/// A pod with this annotation does not become Ready until it is removed.
pub const UNREADY: &str = "testbed.keyturn.dev/unready";

const RETRY: Duration = Duration::from_millis(250);

/// Dropping it kills every process that it started. It needs a cluster with a controller manager.
pub struct Kubelet {
    host: Arc<Host>,
    _tasks: JoinSet<()>,
    /// Its folder holds the pods' files.
    _cluster: Cluster,
}

pub struct Builder {
    cluster: Cluster,
    nodes: usize,
    taints: Vec<&'static str>,
    images: BTreeMap<String, Image>,
}

/// One run of one container. It stays on record after the container or its pod has gone.
#[derive(Clone)]
pub struct Run {
    /// As `namespace/name`.
    pub pod: String,
    pub node: String,
    pub container: String,
    pub process: Arc<Process>,
    sandbox: Sandbox,
}

#[derive(Default)]
struct Controls {
    hold_restarts: bool,
    hold_readiness: bool,
}

/// What the workers of all pods share.
struct Host {
    client: Client,
    server: String,
    ca_file: PathBuf,
    folder: PathBuf,
    images: BTreeMap<String, Image>,
    nodes: Mutex<BTreeMap<String, Node>>,
    scheduler: Mutex<nodes::Scheduler>,
    controls: watch::Sender<Controls>,
    runs: Mutex<Vec<Run>>,
}

impl Builder {
    /// They are named `node-0`, `node-1` and so on, and all belong to the control plane.
    pub fn nodes(self, nodes: usize) -> Self {
        Self { nodes, ..self }
    }

    /// Gives every node a NoSchedule taint.
    pub fn taint(mut self, key: &'static str) -> Self {
        self.taints.push(key);
        self
    }

    /// Adds or replaces an image. A name without a tag stands for every tag.
    pub fn image(mut self, name: &str, image: Image) -> Self {
        self.images.insert(name.into(), image);
        self
    }

    pub async fn start(self) -> Kubelet {
        let client = self.cluster.client();
        let mut nodes = BTreeMap::new();
        for name in (0..self.nodes).map(|index| format!("node-{index}")) {
            let node = nodes::register(&client, &name, &self.taints).await.expect("register a node");
            nodes.insert(name, node);
        }
        let host = Arc::new(Host {
            client,
            server: self.cluster.url(),
            ca_file: self.cluster.ca_file(),
            folder: self.cluster.dir().join("pods"),
            images: self.images,
            nodes: Mutex::new(nodes),
            scheduler: Mutex::default(),
            controls: watch::Sender::default(),
            runs: Mutex::default(),
        });
        let mut tasks = JoinSet::new();
        tasks.spawn(host.clone().follow_pods());
        tasks.spawn(host.clone().follow_nodes());
        Kubelet { host, _tasks: tasks, _cluster: self.cluster }
    }
}

impl Kubelet {
    /// One node, which knows the images `keyturn` and `sample-ccm`.
    pub async fn start(cluster: &Cluster) -> Self {
        Self::builder(cluster).start().await
    }

    pub fn builder(cluster: &Cluster) -> Builder {
        Builder { cluster: cluster.clone(), nodes: 1, taints: Vec::new(), images: BTreeMap::new() }
            .image("keyturn", Image::of(&["cred-controller", "status-controller", "ccm-restarter"]))
            .image("sample-ccm", Image::of(&["sample-ccm"]))
    }

    /// Every run so far, oldest first, in the pods whose `namespace/name` starts with `prefix`.
    pub fn runs(&self, prefix: &str) -> Vec<Run> {
        self.host.runs.lock().iter().filter(|run| run.pod.starts_with(prefix)).cloned().collect()
    }

    /// Those of [`Self::runs`] that have not ended.
    pub fn running(&self, prefix: &str) -> Vec<Run> {
        self.runs(prefix).into_iter().filter(|run| run.process.exited().is_none()).collect()
    }

    /// The newest of [`Self::running`].
    pub fn newest(&self, prefix: &str) -> Result<Run> {
        self.running(prefix).pop().with_context(|| format!("nothing runs in a pod {prefix}*"))
    }

    /// The output of all [`Self::runs`].
    pub fn logs(&self, prefix: &str) -> String {
        self.runs(prefix).iter().map(|run| run.process.log()).collect()
    }

    /// While held, a container that exits is reported as terminated and is not started again.
    pub fn hold_restarts(&self, hold: bool) {
        self.host.controls.send_modify(|controls| controls.hold_restarts = hold);
    }

    /// While held, no container becomes Ready. Those that are stay so.
    pub fn hold_readiness(&self, hold: bool) {
        self.host.controls.send_modify(|controls| controls.hold_readiness = hold);
    }
}

impl Drop for Kubelet {
    fn drop(&mut self) {
        // The workers hold the processes, and end only after the logs have been removed.
        if std::thread::panicking() {
            for run in self.runs("") {
                eprintln!("---- log of {} ----\n{}", run.pod, run.process.tail(40));
            }
        }
        self.hold_restarts(true);
        self.running("").iter().for_each(Run::kill);
    }
}

impl Run {
    pub fn kill(&self) {
        self.process.signal(Signal::KILL);
    }

    /// Where one of the container's ports is on this machine.
    pub fn address(&self, port: u16) -> Result<SocketAddr> {
        self.sandbox.address(port).with_context(|| format!("{} does not listen on {port}", self.pod))
    }

    /// Where one of the container's mounted paths is on this machine.
    pub fn path(&self, path: &str) -> Result<PathBuf> {
        self.sandbox.path(path).with_context(|| format!("{} mounts nothing at {path}", self.pod))
    }
}

impl Host {
    fn image(&self, container: &Container) -> Option<&Image> {
        let name = container.image.as_deref()?.rsplit('/').next()?;
        self.images.get(name).or_else(|| self.images.get(name.split([':', '@']).next()?))
    }

    async fn until(&self, condition: impl FnMut(&Controls) -> bool) {
        let _ = self.controls.subscribe().wait_for(condition).await;
    }

    /// Gives each pod a worker, and each worker the versions of its pod.
    async fn follow_pods(self: Arc<Self>) {
        let mut events = watcher(Api::<Pod>::all(self.client.clone()), watcher::Config::default()).boxed();
        let mut pods = BTreeMap::<_, watch::Sender<Arc<Pod>>>::new();
        let mut listed = BTreeSet::new();
        let mut workers = JoinSet::new();
        while let Some(event) = events.next().await {
            while workers.try_join_next().is_some() {}
            match event {
                Ok(Event::Init) => listed.clear(),
                Ok(Event::InitDone) => pods.retain(|uid, _| listed.contains(uid)),
                Ok(Event::Delete(pod)) => drop(pods.remove(&pod.uid())),
                Ok(Event::InitApply(pod) | Event::Apply(pod)) => {
                    let pod = Arc::new(pod);
                    listed.insert(pod.uid());
                    let versions = pods.entry(pod.uid()).or_insert_with(|| {
                        let (versions, latest) = watch::channel(pod.clone());
                        workers.spawn(pod::run(self.clone(), latest));
                        versions
                    });
                    versions.send_replace(pod);
                }
                Err(_) => tokio::time::sleep(RETRY).await,
            }
        }
    }

    /// Follows the labels and taints of our own nodes.
    async fn follow_nodes(self: Arc<Self>) {
        let mut events = watcher(Api::<Node>::all(self.client.clone()), watcher::Config::default()).boxed();
        while let Some(event) = events.next().await {
            match event {
                Ok(Event::InitApply(node) | Event::Apply(node)) => {
                    self.nodes.lock().entry(node.name_any()).and_modify(|known| *known = node);
                }
                Ok(_) => {}
                Err(_) => tokio::time::sleep(RETRY).await,
            }
        }
    }
}
