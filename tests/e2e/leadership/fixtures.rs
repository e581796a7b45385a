//! Work for each controller to do, and a check of who wrote when.

use anyhow::{Result, ensure};
use serde_json::{Value, json};
use testbed::install::{self, CONTROLLERS};
use testbed::{APP, ApiCall, Cluster, Controller, ControllerBuilder, Request, Signal, eventually, object};

pub const LONG: [&str; 6] = ["--lease-duration", "3h", "--renew-deadline", "2h", "--renew-every", "1h"];
/// On a loaded machine this can be lost by accident, so its rivals have [`LONG`] and never give it back.
pub const SHORT: [&str; 6] = ["--lease-duration", "8s", "--renew-deadline", "5s", "--renew-every", "1s"];

/// One controller's election on a cluster that has no cloud.
#[derive(Clone, Copy)]
pub struct Seat<'a> {
    pub cluster: &'a Cluster,
    pub binary: &'static str,
}

/// Runs the claim for the three controllers at once.
pub async fn for_each_controller(cluster: &Cluster, claim: impl AsyncFn(Seat)) {
    futures::future::join_all(CONTROLLERS.map(|binary| claim(Seat { cluster, binary }))).await;
}

pub async fn start(cluster: testbed::ClusterBuilder) -> Cluster {
    let cluster = cluster.start().await;
    cluster.namespace(APP).await;
    cluster.put_secret("app/source", [("key", "value")]).await;
    cluster
}

/// Starts a replica, and waits until it has seen another one's claim.
pub async fn standby(builder: ControllerBuilder) -> Controller {
    let replica = builder.start().await;
    replica.ready().await;
    replica.logged("on standby").await;
    replica
}

pub async fn steps_down(replica: &Controller) {
    let check = || async {
        ensure!(!replica.is_leader().await?, "it leads");
        Ok(())
    };
    replica.until("steps down", check).await;
}

/// Ends the replica in good order, which leaves the Lease free for the next claim.
pub async fn retire(replica: &Controller) {
    assert_eq!(replica.exited(), None, "{} ended by itself", replica.pod_name());
    assert!(replica.stop(Signal::TERM).await.success());
}

impl Seat<'_> {
    pub fn replica(&self, timings: [&str; 6]) -> ControllerBuilder {
        Controller::builder(self.cluster, self.binary).args(timings)
    }

    pub fn lease_name(&self) -> String {
        install::lease(self.binary)
    }

    pub async fn lease(&self) -> Result<Value> {
        self.cluster.get("Lease", &self.lease_name()).await
    }

    pub async fn holder(&self) -> Result<String> {
        install::holder(self.cluster, self.binary).await
    }

    /// Writes the Lease as someone else.
    pub async fn impose(&self, holder: &str, seconds: u32, time: &str) {
        let spec = json!({
            "holderIdentity": holder, "leaseDurationSeconds": seconds, "acquireTime": time, "renewTime": time,
        });
        self.cluster.apply(object("Lease", &self.lease_name(), json!({"spec": spec}))).await;
    }

    /// Makes a change that the leader must answer with a write. Returns the name to give to [`Self::done`].
    pub async fn demand(&self) -> String {
        let name = format!("work-{:08x}", fastrand::u32(..));
        match self.binary {
            "cred-controller" => {
                Request::new(&name, json!({"kind": "NutanixProviderSpec"})).apply(self.cluster).await;
            }
            "status-controller" => self.cluster.delete("ClusterOperator", "cloud-credential").await,
            _ => {
                let mut follower = install::follower(&format!("{APP}/{name}"), "source");
                follower["spec"]["replicas"] = 0.into();
                self.cluster.create(follower).await;
            }
        }
        name
    }

    pub async fn done(&self, name: &str) {
        match self.binary {
            "cred-controller" => drop(self.cluster.reports(name, "Ignored", "").await),
            "status-controller" => {
                self.cluster.wait_condition("ClusterOperator", "cloud-credential", "Degraded", "False").await;
            }
            _ => install::followed(self.cluster, &format!("{APP}/{name}")).await,
        }
    }

    pub async fn works(&self) {
        self.done(&self.demand().await).await;
    }

    /// Every write so far came from the pod that was the last to write the Lease.
    pub async fn had_one_writer_at_a_time(&self) {
        eventually(&format!("the audit log shows one {} writing at a time", self.binary), || async {
            let mut calls = self.cluster.audit(|call| call.by(self.binary) && call.is_write());
            calls.sort_by_key(|call| call.at);
            ensure!(calls.iter().any(ApiCall::is_work), "it has written nothing");
            let mut holder = None;
            for call in &calls {
                if call.is_work() {
                    ensure!(holder == Some(&call.token_id), "out of turn: {call:?}");
                } else if call.code < 300 {
                    holder = Some(&call.token_id);
                }
            }
            Ok(())
        })
        .await;
    }
}
