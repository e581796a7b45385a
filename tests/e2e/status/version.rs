//! The reported version follows the leaders of the real controllers, and no request.

use anyhow::ensure;
use serde_json::json;
use testbed::install::CONTROLLERS;
use testbed::{Cluster, Controller, Signal, condition, eventually, object};

use crate::fixtures::*;

const NEXT: &str = "4.21.0";

async fn standby(cluster: &Cluster, binary: &str, version: &str) -> Controller {
    let replica = controller(cluster, binary).env("RELEASE_VERSION", version).start().await;
    replica.ready().await;
    replica
}

/// As a rolling update does it.
async fn roll(cluster: &Cluster, leaders: &mut [Controller], index: usize, version: &str) {
    let successor = standby(cluster, CONTROLLERS[index], version).await;
    leaders[index].stop(Signal::TERM).await;
    successor.leading().await;
    leaders[index] = successor;
}

async fn stays_at(cluster: &Cluster, version: &str) {
    cluster.quiet().await;
    assert_eq!(version_of(&cluster.get(KIND, NAME).await.unwrap()), version);
}

async fn has_event(cluster: &Cluster, reason: &str, text: &str) {
    eventually(&format!("an Event says {text}"), || async {
        let events = cluster.events(KIND, NAME).await?;
        let told = |event: &serde_json::Value| {
            event["reason"] == reason && event["message"].to_string().contains(text)
        };
        ensure!(events.iter().any(told), "there are {events:?}");
        Ok(())
    })
    .await;
}

#[tokio::test]
async fn the_version_moves_when_every_controller_leads_at_it_and_depends_on_no_request() {
    const CRED: usize = 0;
    const STATUS: usize = 1;
    const RESTARTER: usize = 2;
    let cluster = Cluster::builder().openshift().start().await;
    set_platform(&cluster, "AWS").await;
    let mut leaders = Vec::new();
    for binary in CONTROLLERS {
        leaders.push(controller(&cluster, binary).lead().await);
    }
    settles_at(&cluster, VERSION).await;

    // An upgrade with no requests.
    roll(&cluster, &mut leaders, STATUS, NEXT).await;
    says(&cluster, "Progressing", "True VersionChanged", "cred-controller leads at 4.20.0").await;
    stays_at(&cluster, VERSION).await;
    roll(&cluster, &mut leaders, CRED, NEXT).await;
    leaders[RESTARTER].leading().await;
    cluster
        .patch_status(
            KIND,
            NAME,
            json!({"versions": [{"name": "operator", "version": NEXT}], "conditions": []}),
        )
        .await;
    let waiting = says(&cluster, "Progressing", "True VersionChanged", "ccm-restarter leads at 4.20.0").await;
    assert_eq!(version_of(&waiting), VERSION);
    roll(&cluster, &mut leaders, RESTARTER, NEXT).await;
    settles_at(&cluster, NEXT).await;
    has_event(&cluster, "VersionChanged", "from 4.20.0 to 4.21.0").await;

    // An outsider's edit is undone, and a deleted ClusterOperator comes back, with an old pod looking on.
    let old = standby(&cluster, "status-controller", VERSION).await;
    cluster.patch_status(KIND, NAME, json!({"versions": [{"name": "operator", "version": VERSION}]})).await;
    let repaired = settles_at(&cluster, NEXT).await;
    cluster.delete(KIND, NAME).await;
    assert_ne!(settles_at(&cluster, NEXT).await["metadata"]["uid"], repaired["metadata"]["uid"]);
    assert_eq!(old.writes(), []);

    // Even as the leader, the old pod cannot write its version back.
    leaders[STATUS].stop(Signal::TERM).await;
    leaders[STATUS] = old;
    says(&cluster, "Progressing", "True RollingBack", "cred-controller leads at 4.21.0").await;
    stays_at(&cluster, NEXT).await;

    // The rollback goes through, in Manual.
    set_mode(&cluster, "Manual").await;
    says(&cluster, "Available", "True OperatorDisabledByAdmin", "").await;
    for index in [CRED, RESTARTER] {
        roll(&cluster, &mut leaders, index, VERSION).await;
    }
    settles_at(&cluster, VERSION).await;
    has_event(&cluster, "RolledBack", "from 4.21.0 to 4.20.0").await;

    // On a platform with no provider, a restarter that is installed but not running holds the version.
    set_platform(&cluster, "None").await;
    set_mode(&cluster, "").await;
    let labels = json!({"app.kubernetes.io/name": "ccm-restarter"});
    let template =
        json!({"metadata": {"labels": labels}, "spec": {"containers": [{"name": "c", "image": "i"}]}});
    let spec = json!({"selector": {"matchLabels": labels}, "template": template});
    cluster
        .apply(object("Deployment", "ccm-restarter", json!({"metadata": {"labels": labels}, "spec": spec})))
        .await;
    leaders[RESTARTER].stop(Signal::TERM).await;
    for index in [STATUS, CRED] {
        roll(&cluster, &mut leaders, index, "4.22.0").await;
    }
    let waiting = says(&cluster, "Progressing", "True VersionChanged", "ccm-restarter has no leader").await;
    assert_eq!(version_of(&waiting), VERSION);
    cluster.patch("Deployment", "ccm-restarter", json!({"spec": {"replicas": 0}})).await;
    let done = settles_at(&cluster, "4.22.0").await;
    assert_eq!(["Available", "Degraded"].map(|kind| &condition(&done, kind)["status"]), ["True", "False"]);
}
