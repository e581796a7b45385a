//! Follows every change of the pods, so that no extra pod and no outage is too short to be seen.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use futures::StreamExt;
use k8s_openapi::api::core::v1::Pod;
use kube::runtime::watcher::{self, Event};
use kube::{Api, ResourceExt};
use tokio::sync::watch;
use tokio::task::JoinSet;
use tokio::time::sleep;

use crate::{APP, Cluster, Kubelet};

/// Longer than a killed restarter takes to come back, so that it finds the restart half done.
const START_UP: Duration = Duration::from_millis(600);
const WATCH_AGAIN: Duration = Duration::from_millis(250);

#[derive(Clone, Debug, PartialEq)]
struct Seen {
    workload: String,
    /// And not terminating.
    ready: bool,
    starting: bool,
}

/// The pods by UID, and what has befallen those of one workload since [`Self::mark`].
#[derive(Clone, Debug, Default)]
pub struct Ledger {
    pods: BTreeMap<String, Seen>,
    marked: String,
    old: BTreeSet<String>,
    new: BTreeSet<String>,
    pub fewest_ready: usize,
}

impl Ledger {
    pub fn uids(&self, workload: &str) -> BTreeSet<String> {
        self.pods.iter().filter(|(_, pod)| pod.workload == workload).map(|(uid, _)| uid.clone()).collect()
    }

    pub fn ready(&self, workload: &str) -> usize {
        self.pods.values().filter(|pod| pod.workload == workload && pod.ready).count()
    }

    /// How many of the pods at the mark are left, terminating ones included.
    pub fn old(&self) -> usize {
        self.old.intersection(&self.uids(&self.marked)).count()
    }

    /// How many have come since, whether or not they have gone again.
    pub fn made(&self) -> usize {
        self.new.len()
    }

    fn mark(&mut self, workload: &str) {
        (self.old, self.new) = (self.uids(workload), BTreeSet::new());
        (self.marked, self.fewest_ready) = (workload.to_owned(), self.ready(workload));
    }

    fn change(&mut self, edit: impl FnOnce(&mut BTreeMap<String, Seen>)) {
        edit(&mut self.pods);
        self.new.extend(self.uids(&self.marked).difference(&self.old).cloned());
        self.fewest_ready = self.fewest_ready.min(self.ready(&self.marked));
    }
}

pub struct Pods {
    ledger: watch::Sender<Ledger>,
    _watch: JoinSet<()>,
    slowness: JoinSet<()>,
    kubelet: Arc<Kubelet>,
}

impl Pods {
    /// Runs the cluster's pods, and watches those in [`APP`].
    pub async fn start(cluster: &Cluster) -> Self {
        let (ledger, mut tasks) = (watch::Sender::default(), JoinSet::new());
        tasks.spawn(follow(Api::namespaced(cluster.client(), APP), ledger.clone()));
        let kubelet = Arc::new(Kubelet::start(cluster).await);
        Self { ledger, _watch: tasks, slowness: JoinSet::new(), kubelet }
    }

    pub fn ledger(&self) -> Ledger {
        self.ledger.borrow().clone()
    }

    pub fn mark(&self, workload: &str) {
        self.ledger.send_modify(|ledger| ledger.mark(workload));
    }

    /// While slow, a new pod takes [`START_UP`] to become ready.
    pub async fn set_slow(&mut self, slow: bool) {
        self.slowness.shutdown().await;
        self.kubelet.hold_readiness(slow);
        if slow {
            self.slowness.spawn(release_late(self.kubelet.clone(), self.ledger.subscribe()));
        }
    }
}

async fn release_late(kubelet: Arc<Kubelet>, mut ledger: watch::Receiver<Ledger>) {
    let starting = |ledger: &Ledger| ledger.pods.values().any(|pod| pod.starting);
    while ledger.wait_for(starting).await.is_ok() {
        sleep(START_UP).await;
        kubelet.hold_readiness(false);
        drop(ledger.wait_for(|ledger| !starting(ledger)).await);
        kubelet.hold_readiness(true);
    }
}

async fn follow(pods: Api<Pod>, ledger: watch::Sender<Ledger>) {
    let (mut events, mut listed) =
        (watcher::watcher(pods, watcher::Config::default()).boxed(), BTreeMap::new());
    while let Some(event) = events.next().await {
        match event {
            Ok(Event::Init) => listed.clear(),
            Ok(Event::InitApply(pod)) => listed.extend([entry(&pod)]),
            Ok(Event::InitDone) => ledger.send_modify(|it| it.change(|pods| pods.clone_from(&listed))),
            Ok(Event::Apply(pod)) => ledger.send_modify(|it| it.change(|pods| pods.extend([entry(&pod)]))),
            Ok(Event::Delete(pod)) => {
                ledger.send_modify(|it| it.change(|pods| drop(pods.remove(&entry(&pod).0))))
            }
            Err(_) => sleep(WATCH_AGAIN).await,
        }
    }
}

fn entry(pod: &Pod) -> (String, Seen) {
    let mut conditions = pod.status.iter().flat_map(|status| status.conditions.iter().flatten());
    let ready = conditions.any(|condition| condition.type_ == "Ready" && condition.status == "True");
    let stays = pod.metadata.deletion_timestamp.is_none();
    let workload = pod.labels().get("app").cloned().unwrap_or_default();
    (pod.uid().unwrap_or_default(), Seen { workload, ready: stays && ready, starting: stays && !ready })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_outage_and_an_extra_pod_stay_on_record_after_they_have_passed() {
        let mut ledger = Ledger::default();
        let set = |ledger: &mut Ledger, uids: &[&str]| {
            let pod = Seen { workload: "w".into(), ready: true, starting: false };
            ledger.change(|pods| *pods = uids.iter().map(|uid| (uid.to_string(), pod.clone())).collect());
        };
        set(&mut ledger, &["a", "b"]);
        ledger.mark("w");
        set(&mut ledger, &["b", "c"]);
        assert_eq!((ledger.old(), ledger.made(), ledger.fewest_ready), (1, 1, 2));
        set(&mut ledger, &[]);
        set(&mut ledger, &["d", "e"]);
        assert_eq!((ledger.old(), ledger.made(), ledger.fewest_ready), (0, 3, 0));
    }
}
