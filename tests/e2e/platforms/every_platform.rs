//! The shared scenario on each platform and in each mode. Azure and vSphere run it in their own files.

use serde_json::json;
use testbed::{Aws, Cloud, Data, FormOnly, Gcp, OpenStack, REQUEST, Rig, Server};

use crate::fixtures::*;
use crate::scenario::{Online, Scenario, a_refused_password_is_not_tried_again};

impl Online for Aws {
    async fn withdraw(&self, root: &Data) {
        self.revoke(root).await;
    }

    fn servers(&self) -> Vec<&Server> {
        vec![self.server()]
    }
}

impl Online for Gcp {
    async fn withdraw(&self, root: &Data) {
        self.revoke(root);
    }

    fn servers(&self) -> Vec<&Server> {
        vec![self.server()]
    }
}

impl Online for OpenStack {
    async fn withdraw(&self, root: &Data) {
        self.revoke(root).await;
    }

    fn servers(&self) -> Vec<&Server> {
        vec![self.server()]
    }
}

async fn minted_and_then_passed_through<C: Online>(cloud: impl Future<Output = C>) -> Site<C> {
    let mut site = Site::start(cloud, "Mint").await;
    Scenario::run(&mut site, true).await;
    site.set_mode("Passthrough").await;
    site.root_annotated("passthrough").await;
    Scenario::run(&mut site, false).await;
    site
}

#[tokio::test]
async fn aws_keeps_the_promises_when_it_mints_and_when_it_passes_through() {
    minted_and_then_passed_through(Aws::start()).await;
}

#[tokio::test]
async fn gcp_keeps_the_promises_when_it_mints_and_when_it_passes_through() {
    let mut site = minted_and_then_passed_through(Gcp::start()).await;
    mode_federate_is_refused_with_the_cause_and_changes_no_secret(&mut site).await;
}

async fn mode_federate_is_refused_with_the_cause_and_changes_no_secret(site: &mut Site<Gcp>) {
    site.set_mode("Mint").await;
    site.root_annotated("mint").await;
    let key = site.provision("served").await;
    let leave_it_to_the_flag = async |rig: &Rig<Gcp>| rig.set_mode("").await;
    site.restart_after(leave_it_to_the_flag, |builder| builder.args(["--credentials-mode=Federate"])).await;
    site.request("new").apply(site).await;
    for name in ["served", "new"] {
        site.reports(name, FAILURE, "Keyturn makes roles on AWS only").await;
    }
    site.quiet().await;
    assert_eq!(site.held("served").await, key);
    site.cloud.works(&key).await.unwrap();
    assert!(!site.exists("Secret", "app/new").await.unwrap());
}

#[tokio::test]
async fn openstack_keeps_the_promises_when_it_mints_and_when_it_passes_through() {
    let mut site = minted_and_then_passed_through(OpenStack::start()).await;
    let mut user = site.cloud.user();
    user.password.push('!');
    let refused = site.cloud.password_root(&user);
    a_refused_password_is_not_tried_again(&mut site, &refused).await;
    site.assert_nothing_leaked().await;
}

#[tokio::test]
async fn ovirt_keeps_the_promises_even_in_mode_mint() {
    let mut site = Site::start(FormOnly::ovirt(), "Mint").await;
    Scenario::begin(&mut site, false).await.end().await;

    let mut root = site.root.clone();
    root.insert("ovirt_insecure".into(), "T".into());
    site.set_root(&root).await;
    site.request("one").apply(&site).await;
    root.insert("ovirt_insecure".into(), "true".into());
    assert_eq!(site.holds("one", &root).await, root);

    root.remove("ovirt_ca_bundle");
    site.set_root(&root).await;
    site.reports("one", "InsufficientCloudCreds", "ovirt_ca_bundle").await;
    let annotations =
        &site.get("Secret", "kube-system/ovirt-credentials").await.unwrap()["metadata"]["annotations"];
    assert!(annotations["cloudcredential.openshift.io/mode"].is_null());
}

#[tokio::test]
async fn kubevirt_keeps_the_promises_and_platforms_without_a_provider_ignore_every_request() {
    let mut site = Site::start(FormOnly::kubevirt(), "").await;
    Scenario::begin(&mut site, false).await.end().await;

    for (platform, kind) in [
        ("IBMCloud", "IBMCloudProviderSpec"),
        ("PowerVS", "IBMCloudPowerVSProviderSpec"),
        ("Nutanix", "NutanixProviderSpec"),
        ("None", "AWSProviderSpec"),
        ("Unheard", "KubevirtProviderSpec"),
    ] {
        let status = json!({"platform": platform, "platformStatus": {"type": platform}});
        let move_there =
            async |rig: &Rig<_>| drop(rig.patch_status("Infrastructure", "cluster", status).await);
        site.restart_after(move_there, |builder| builder).await;
        let name = platform.to_lowercase();
        site.request(&name).provider("kind", kind).apply(&site).await;
        assert_eq!(site.reports(&name, "Ignored", platform).await["reason"], "InfrastructureMismatch");
        assert!(site.get(REQUEST, &name).await.unwrap()["metadata"]["finalizers"].is_null());
        for (kind, status) in [("Available", "True"), ("Degraded", "False"), ("Progressing", "False")] {
            site.operator_says(kind, status, "").await;
        }
    }
    assert_eq!(site.list("Secret", "app").await.unwrap().len(), 0);
}
