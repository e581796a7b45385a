use std::fs;
use std::ops::RangeBounds;
use std::os::unix::fs::symlink;
use std::path::Path;

use anyhow::ensure;
use serde_json::json;
use testbed::{Aws, Ca, Controller, HOME, Rig, eventually, object};

use crate::{FAILURE, assert_still_in_its_first_term, rig};

const UNTRUSTED: &str = "certificate";

/// Gives the cloud a certificate of a new CA, and waits until a request fails on it. Returns that CA.
async fn cloud_changes_ca(rig: &Rig<Aws>, request: &str) -> String {
    let ca = Ca::generate();
    rig.cloud.server().set_certificate(&ca.issue(&[])).await;
    rig.request(request).apply(rig).await;
    rig.reports(request, FAILURE, UNTRUSTED).await;
    ca.pem()
}

/// As the kubelet updates a volume.
fn swap(mount: &Path, version: &str, pem: &str) {
    fs::create_dir_all(mount.join(version)).unwrap();
    fs::write(mount.join(version).join("ca.crt"), pem).unwrap();
    symlink(version, mount.join("..data_tmp")).unwrap();
    fs::rename(mount.join("..data_tmp"), mount.join("..data")).unwrap();
}

async fn metric_reaches(controller: &Controller, selector: &str, range: impl RangeBounds<f64>) {
    eventually(selector, || async {
        let found = controller.metric(selector).await?;
        ensure!(range.contains(&found), "it is {found}");
        Ok(())
    })
    .await;
}

#[tokio::test]
async fn a_bundle_file_is_followed_however_it_is_written() {
    let rig = rig().await;
    let mount = rig.dir().join("not/yet/mounted");
    let file = mount.join("ca.crt");
    let controller = rig.cred_controller().env("KEYTURN_TRUSTED_CA_BUNDLE", file.display()).lead().await;

    let pem = cloud_changes_ca(&rig, "appears").await;
    swap(&mount, "..1", &pem);
    symlink("..data/ca.crt", &file).unwrap();
    rig.provisioned("appears").await;

    let pem = cloud_changes_ca(&rig, "swapped").await;
    swap(&mount, "..2", &pem);
    fs::remove_dir_all(mount.join("..1")).unwrap();
    rig.provisioned("swapped").await;

    let pem = cloud_changes_ca(&rig, "renamed").await;
    fs::write(mount.join("new"), pem).unwrap();
    fs::rename(mount.join("new"), &file).unwrap();
    rig.provisioned("renamed").await;

    let pem = cloud_changes_ca(&rig, "in-place").await;
    let saved = format!("# Our proxy\n{}\n# The cloud\n{pem}", Ca::generate().pem()).replace('\n', "\r\n");
    fs::write(&file, &saved).unwrap();
    rig.provisioned("in-place").await;

    let rejected = r#"keyturn_trust_bundle_rejected{source="file"}"#;
    for (request, bad) in [("empty", ""), ("garbled", &pem[..300])] {
        fs::write(&file, bad).unwrap();
        metric_reaches(&controller, rejected, 1.0..).await;
        rig.cloud.server().start().await;
        rig.provision(request).await;
        fs::write(&file, &saved).unwrap();
        metric_reaches(&controller, rejected, ..=0.0).await;
    }
    controller.logged("keeping the last good one").await;

    // The cloud keeps its connections open, so this also shows that none of the old ones is reused.
    let applied = r#"keyturn_trust_reloads_total{source="file",result="applied"}"#;
    let before = controller.metric(applied).await.unwrap();
    fs::write(mount.join("new"), Ca::generate().pem()).unwrap();
    fs::rename(mount.join("new"), &file).unwrap();
    metric_reaches(&controller, applied, before + 1.0..).await;
    rig.request("removed").apply(&rig).await;
    rig.reports("removed", FAILURE, UNTRUSTED).await;
    assert_still_in_its_first_term(&controller).await;
}

#[tokio::test]
async fn config_maps_apply_through_the_api() {
    let rig = rig().await;
    let controller = rig.cred_controller().without_env("KEYTURN_TRUSTED_CA_BUNDLE").lead().await;
    rig.namespace("openshift-config-managed").await;
    for (namespace, name, key) in [
        (HOME, "cco-trusted-ca", "ca-bundle.crt"),
        ("openshift-config-managed", "kube-cloud-config", "ca-bundle.pem"),
    ] {
        let (map, pem) = (format!("{namespace}/{name}"), cloud_changes_ca(&rig, name).await);
        rig.apply(object("ConfigMap", &map, json!({"data": {key: pem}}))).await;
        rig.provisioned(name).await;

        rig.delete("ConfigMap", &map).await;
        metric_reaches(
            &controller,
            &format!(r#"keyturn_trust_reloads_total{{source="{name}",result="applied"}}"#),
            2.0..,
        )
        .await;
        let after = format!("after-{name}");
        rig.request(&after).apply(&rig).await;
        rig.reports(&after, FAILURE, UNTRUSTED).await;
    }
    assert_still_in_its_first_term(&controller).await;
}
