//! Configuration that is missing, late, contradictory or unreadable, and another operator in charge.

use serde_json::json;
use testbed::{ApiProxy, Cluster, HOME, condition, object};

use crate::fixtures::*;

const LEGACY: &str = "cloud-credential-operator-config";

#[tokio::test]
async fn the_status_tells_the_truth_about_its_configuration() {
    let cluster = Cluster::start().await;
    let proxy = ApiProxy::start(&cluster).await;
    hold(&cluster, CRED_LEASE, "5f0e2a1c-the-go-operator", 360).await;
    let status = controller(&cluster, "status-controller").args(["--degraded-after", "1s"]);
    let status = status.via(&proxy.url()).lead().await;

    // Nothing is written while the Go operator holds its Lease.
    status.logged("writing no status").await;
    assert!(!cluster.exists(KIND, NAME).await.unwrap());
    lead(&cluster, CRED_LEASE).await;
    settles_at(&cluster, VERSION).await;

    kinds_that_come_late_are_followed(&cluster).await;
    a_mode_that_makes_no_sense_is_degraded(&cluster).await;
    a_refused_watch_is_degraded_until_it_recovers(&cluster, &proxy).await;

    // Inputs that change nothing cause no write.
    let writes = cluster.quiet().await;
    let passes = status.metric("keyturn_reconciles_total").await.unwrap();
    cluster.put_secret("kube-system/aws-creds", [("key", "another")]).await;
    cluster.annotate("CloudCredential", "cluster", "note", "unrelated").await;
    cluster.annotate(KIND, NAME, "note", "unrelated").await;
    testbed::eventually("there has been a pass", || async {
        anyhow::ensure!(status.metric("keyturn_reconciles_total").await? > passes, "not yet");
        Ok(())
    })
    .await;
    assert_eq!(cluster.quiet().await, writes);

    // The Lease expires, and two durations pass, with no event to say so.
    hold(&cluster, CRED_LEASE, "pod_uid_keyturn-1", 1).await;
    says(&cluster, "Available", "False NoLeader", &format!("{HOME}/{CRED_LEASE}")).await;
    lead(&cluster, CRED_LEASE).await;
    says(&cluster, "Available", "True AsExpected", "").await;

    // A Go operator that dies is waited out.
    let yields = || status.log().matches("writing no status").count();
    hold(&cluster, CRED_LEASE, "5f0e2a1c-the-go-operator", 360).await;
    testbed::eventually("it yields again", || async {
        anyhow::ensure!(yields() == 2, "not yet");
        Ok(())
    })
    .await;
    let writes = cluster.quiet().await;
    cluster.patch_status(KIND, NAME, json!({"conditions": []})).await;
    assert_eq!(cluster.quiet().await, writes);
    hold(&cluster, CRED_LEASE, "5f0e2a1c-the-go-operator", 1).await;
    says(&cluster, "Degraded", "False AsExpected", "").await;
}

async fn kinds_that_come_late_are_followed(cluster: &Cluster) {
    for kind in ["Infrastructure", "CloudCredential"] {
        cluster.install_kind(kind).await;
    }
    set_platform(cluster, "AWS").await;
    says(cluster, "Upgradeable", "False MissingRootCredential", "kube-system/aws-creds").await;
    cluster.put_secret("kube-system/aws-creds", [("key", "value")]).await;
    says(cluster, "Upgradeable", "True AsExpected", "").await;
}

async fn a_mode_that_makes_no_sense_is_degraded(cluster: &Cluster) {
    let disable =
        |value: &str| cluster.apply(object("ConfigMap", LEGACY, json!({"data": {"disabled": value}})));
    let before = cluster.get(KIND, NAME).await.unwrap();
    disable("true").await;
    let disabled = says(cluster, "Available", "True OperatorDisabledByAdmin", "").await;
    let since = |operator| &condition(operator, "Available")["lastTransitionTime"];
    assert_eq!(since(&disabled), since(&before));
    lists(cluster, LEGACY).await;

    set_mode(cluster, "Mint").await;
    says(cluster, "Degraded", "True ModeMismatch", "conflicts with operator config mode of Mint").await;
    disable("maybe").await;
    says(cluster, "Degraded", "True ConfigurationUnreadable", "\"maybe\"").await;
    says(cluster, "Upgradeable", "False ErrorDeterminingUpgradeable", LEGACY).await;
    cluster.delete("ConfigMap", LEGACY).await;
    set_mode(cluster, "Sometimes").await;
    says(cluster, "Degraded", "True ModeInvalid", "operator mode of Sometimes is invalid").await;
    set_mode(cluster, 7).await;
    says(cluster, "Degraded", "True ConfigurationUnreadable", "CloudCredential cluster is malformed").await;
    set_mode(cluster, "Mint").await;
    says(cluster, "Degraded", "False AsExpected", "").await;
}

async fn a_refused_watch_is_degraded_until_it_recovers(cluster: &Cluster, proxy: &ApiProxy) {
    for resource in ["secrets", "credentialsrequests"] {
        let refusal = proxy.faults().on(&format!("* {resource}")).error(403, "");
        testbed::eventually("the watch is cut", || async {
            anyhow::ensure!(proxy.close_watches(resource) > 0 || refusal.hits() > 0, "none is open");
            Ok(())
        })
        .await;
        says(cluster, "Degraded", "True ConfigurationUnreadable", &format!("cannot watch {resource}")).await;
        refusal.clear();
        says(cluster, "Degraded", "False AsExpected", "").await;
    }
}
