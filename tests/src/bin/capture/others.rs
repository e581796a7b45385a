//! What is stored besides keys: a refused password, a restart that is owed, and the Leases.

use anyhow::ensure;
use serde_json::json;
use testbed::stored::{Consumer, Fixture};
use testbed::workload::{self, RESTARTER_KEY};
use testbed::{APP, ApiProxy, Cloud, HOME, REQUEST, Rig, Signal, VSphere, eventually, key_of, object};

use crate::Folders;

pub async fn capture(folders: &Folders) {
    let rig = Rig::start(VSphere::start()).await;
    // First, so that no successor has to wait for a Lease of the usual length.
    leases(&rig, folders).await;
    refused_root(&rig, folders).await;
    restart_owed(&rig, folders).await;
}

async fn leases(rig: &Rig<VSphere>, folders: &Folders) {
    // Whoever loads them must wait for their expiry.
    let brief = ["--lease-duration=6s", "--renew-deadline=5s", "--renew-every=1s"];
    for controller in [rig.cred_controller(), rig.status_controller(), rig.ccm_restarter()] {
        controller.built_in(&folders.binaries).args(brief).lead().await.stop(Signal::KILL).await;
    }
    let leases = rig.list("Lease", HOME).await.expect("list Leases");
    let leases: Vec<_> = leases.iter().map(|lease| ("Lease", key_of(lease))).collect();
    let about = "The Leases of the three controllers, whose holders were killed";
    Fixture::capture(rig, about, &leases).await.write(&folders.fixtures, "leases");
}

async fn refused_root(rig: &Rig<VSphere>, folders: &Folders) {
    let name = "refused-root";
    rig.set_root(&rig.cloud.refused_root().await).await;
    let leader = rig.cred_controller().built_in(&folders.binaries).lead().await;
    rig.request(name).apply(rig).await;
    rig.reports(name, "CredentialsProvisionFailure", "only hourly").await;
    leader.stop(Signal::KILL).await;
    let objects = [
        (REQUEST, name.into()),
        ("Secret", rig.cloud.root_secret().into()),
        ("Secret", "keyturn-refused-roots".into()),
    ];
    let about = "vCenter has refused the root's password once";
    Fixture::capture(rig, about, &objects).await.write(&folders.fixtures, name);
}

async fn restart_owed(rig: &Rig<VSphere>, folders: &Folders) {
    let name = "restart-owed";
    let key = format!("{APP}/{name}");
    rig.put_secret(&key, [("password", "first")]).await;
    let mut deployment = workload::manifest("Deployment", name, 1, name);
    deployment["metadata"]["annotations"] = json!({"keyturn.dev/restart": "true"});
    deployment["status"] = json!({"observedGeneration": 1, "replicas": 1, "updatedReplicas": 1});
    rig.apply(deployment).await;
    let pod = json!({"metadata": workload::pod_metadata(name), "spec": workload::pod_spec(name)});
    let holds = rig.secret(&key).await.expect("read a Secret");
    let consumer = Consumer::create(rig, object("Pod", &format!("{key}-old"), pod), holds).await;

    let proxy = ApiProxy::start(rig).await;
    let restarter = rig.ccm_restarter().built_in(&folders.binaries).via(&proxy.url());
    let leader = restarter.args(["--settle=0s"]).lead().await;
    let state = eventually("the workload has a baseline", || async {
        let states = workload::states(rig).await;
        ensure!(states.len() == 1, "there are {} records", states.len());
        Ok(key_of(&states[0]))
    })
    .await;
    let stamp = proxy.faults().on("patch deployments").hang();
    rig.put_secret(&key, [("password", "second")]).await;
    stamp.hit(1).await;
    leader.stop(Signal::KILL).await;

    let objects = [
        ("Secret", key.clone()),
        ("Deployment", key),
        ("Secret", RESTARTER_KEY.into()),
        ("ConfigMap", state),
    ];
    let about = "The restarter has accepted a change of the Secret, and has not stamped the Deployment";
    let fixture = Fixture::capture(rig, about, &objects).await;
    Fixture { consumer: Some(consumer), ..fixture }.write(&folders.fixtures, name);
}
