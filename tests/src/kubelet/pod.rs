//! The life of one pod: placed, mounted, run, reported on, stopped and removed.

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use futures::future::join_all;
use k8s_openapi::api::core::v1::{Container, Pod, PodSpec};
use kube::api::{DeleteParams, Patch, PatchParams, Preconditions};
use kube::{Api, ResourceExt};
use serde_json::{Value, json};
use tokio::sync::watch;
use tokio::time::sleep;

use super::container::{Restart, Supervisor};
use super::status::{Records, Reporter, State};
use super::volumes::Volumes;
use super::{Host, RETRY, nodes};

/// The kubelet's grace for a pod that was deleted by force.
const SHORTEST_GRACE: Duration = Duration::from_secs(2);

/// The newest version of a pod. The channel closes when the pod has gone.
pub(super) type Latest = watch::Receiver<Arc<Pod>>;

pub(super) struct Worker {
    pub host: Arc<Host>,
    /// As it was when it was placed.
    pub pod: Arc<Pod>,
    pub spec: PodSpec,
    pub latest: Latest,
    pub records: watch::Sender<Records>,
    pub folder: PathBuf,
}

pub(super) async fn run(host: Arc<Host>, mut latest: Latest) {
    let Some(pod) = placed(&host, &mut latest).await else { return };
    let spec = pod.spec.clone().unwrap_or_default();
    if !host.nodes.lock().contains_key(spec.node_name.as_deref().unwrap_or_default()) {
        return;
    }
    let folder = host.folder.join(pod.uid().unwrap_or_default());
    Worker { host, pod, spec, latest, records: watch::Sender::default(), folder }.run().await;
}

async fn placed(host: &Host, latest: &mut Latest) -> Option<Arc<Pod>> {
    let mut node = None;
    loop {
        let pod = latest.borrow_and_update().clone();
        if pod.spec.as_ref()?.node_name.is_some() {
            return Some(pod);
        }
        node = node.or_else(|| host.scheduler.lock().place(&pod, host.nodes.lock().values()));
        let bound = match &node {
            Some(node) => nodes::bind(&host.client, &pod, node).await.is_ok(),
            None => false,
        };
        tokio::select! {
            changed = latest.changed() => changed.ok()?,
            () = sleep(RETRY), if !bound => {}
        }
    }
}

impl Worker {
    async fn run(self) {
        let (mut reporter, records) = (Reporter::new(), self.records.subscribe());
        tokio::select! {
            () = self.run_containers() => {}
            () = self.keep_reporting(&mut reporter, records) => {}
        }
        self.report(&mut reporter, true).await;
        self.stop_requested().await;
        let preconditions = Some(Preconditions { uid: self.pod.uid(), resource_version: None });
        let delete = DeleteParams { grace_period_seconds: Some(0), preconditions, ..DeleteParams::default() };
        while !settled(self.api().delete(&self.pod.name_any(), &delete).await) {
            sleep(RETRY).await;
        }
    }

    async fn run_containers(&self) {
        let init = self.spec.init_containers.as_deref().unwrap_or_default();
        let all = || init.iter().chain(&self.spec.containers);
        let has_process = all().any(|container| self.host.image(container).is_some());
        let root = has_process.then(|| self.folder.join("volumes"));
        let mut volumes = Volumes::new(self.host.client.clone(), Pod::clone(&self.pod), root);
        let mount = async {
            while let Err(error) = volumes.refresh().await {
                let state = State::Waiting { reason: "ContainerCreating", message: format!("{error:#}") };
                self.records.send_modify(|records| {
                    all().for_each(|c| records.entry(c.name.clone()).or_default().enter(state.clone()));
                });
                sleep(RETRY).await;
            }
        };
        tokio::select! {
            biased;
            _ = self.stop_requested() => return,
            () = mount => {}
        }

        let is_sidecar = |container: &&Container| container.restart_policy.as_deref() == Some("Always");
        let restart = match self.spec.restart_policy.as_deref() {
            Some("Never") => Restart::Never,
            Some("OnFailure") => Restart::OnFailure,
            _ => Restart::Always,
        };
        let supervise = |container, restart| Supervisor { worker: self, container, restart }.run();
        let sidecars = join_all(init.iter().filter(is_sidecar).map(|c| supervise(c, Restart::Always)));
        let main = async {
            for container in init.iter().filter(|container| !is_sidecar(container)) {
                supervise(container, Restart::Init).await;
            }
            join_all(self.spec.containers.iter().map(|container| supervise(container, restart))).await
        };
        tokio::select! {
            _ = futures::future::join(sidecars, main) => {}
            () = volumes.follow() => {}
        }
    }

    async fn keep_reporting(&self, reporter: &mut Reporter, mut records: watch::Receiver<Records>) {
        while records.changed().await.is_ok() {
            self.report(reporter, false).await;
        }
    }

    async fn report(&self, reporter: &mut Reporter, finished: bool) {
        let uid = self.pod.uid().unwrap_or_default();
        loop {
            let status = reporter.render(&uid, &self.spec, &self.records.borrow(), finished);
            // The UID keeps this from a successor of the same name.
            let patch = Patch::<Value>::Merge(json!({"metadata": {"uid": uid}, "status": status}));
            let written =
                self.api().patch_status(&self.pod.name_any(), &PatchParams::default(), &patch).await;
            if let Err(kube::Error::Api(refusal)) = &written
                && refusal.code == 422
                && !refusal.message.contains("metadata.uid")
            {
                eprintln!("kubelet stand-in: {}", refusal.message);
            }
            if settled(written) {
                return;
            }
            sleep(RETRY).await;
        }
    }

    /// Returns the grace period, once the pod is being deleted.
    pub async fn stop_requested(&self) -> Duration {
        let mut latest = self.latest.clone();
        let deleted = latest.wait_for(|pod| pod.metadata.deletion_timestamp.is_some()).await;
        let seconds = deleted.ok().and_then(|pod| pod.metadata.deletion_grace_period_seconds);
        Duration::from_secs(seconds.unwrap_or(0).unsigned_abs()).max(SHORTEST_GRACE)
    }

    fn api(&self) -> Api<Pod> {
        Api::namespaced(self.host.client.clone(), &self.pod.namespace().unwrap_or_default())
    }
}

/// Whether a write is done, or can never be because the pod has gone or been replaced.
fn settled<T>(outcome: kube::Result<T>) -> bool {
    match outcome {
        Ok(_) => true,
        Err(kube::Error::Api(refusal)) => matches!(refusal.code, 404 | 409 | 422),
        Err(_) => false,
    }
}
