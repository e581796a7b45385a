use anyhow::ensure;
use serde_json::json;
use testbed::gcp::{self, FILE, MINT_RIGHTS, PASSTHROUGH_RIGHTS};
use testbed::{Cloud, Cluster, Data, Gcp, REQUEST, data, eventually};

use crate::fixtures::*;

async fn holds(rig: &Rig, name: &str, expected: &Data) {
    eventually(&format!("{name} holds the root"), || async {
        ensure!(rig.check_provisioned(name).await? == *expected, "it holds something else");
        Ok(())
    })
    .await;
}

#[tokio::test]
async fn a_root_is_probed_for_what_minting_really_needs_and_refused_in_plain_words() {
    let rig = Rig::start(Gcp::start()).await;
    let _controller = rig.cred_controller().args(["--root-check-every", "1s"]).lead().await;
    let least = [PASSTHROUGH_RIGHTS, MINT_RIGHTS].concat();

    rig.set_root(&rig.cloud.root_with(&[LIST])).await;
    rig.root_annotated("insufficient").await;
    request("app", &[], &[LIST]).apply(&rig).await;
    rig.reports("app", INSUFFICIENT, "it lacks resourcemanager.projects.get").await;

    // The documented rights are enough, for deletion too.
    rig.set_root(&rig.cloud.root_with(&least)).await;
    rig.root_annotated("mint").await;
    minted(&rig, "app", &[LIST]).await;
    mint(&rig, "app", &[CREATE]).await;
    rig.remove_request("app").await;
    assert_eq!(rig.cloud.identities().await, []);

    let failing = rig.cloud.faults().on("TestIamPermissions").fail();
    failing.hit(2).await;
    let annotations = &rig.get("Secret", ROOT).await.unwrap()["metadata"]["annotations"];
    assert_eq!(annotations["cloudcredential.openshift.io/mode"], "mint");
    failing.clear();

    // All that the Go operator probes for. It is enough until a role is missing or keys must be listed.
    let more = ["iam.roles.create", "iam.roles.undelete", "iam.serviceAccountKeys.list"];
    let mut rights: Vec<&str> = least.into_iter().filter(|name| !more.contains(name)).collect();
    rig.set_root(&rig.cloud.root_with(&[LIST])).await;
    rig.root_annotated("insufficient").await;
    rig.set_root(&rig.cloud.root_with(&rights)).await;
    rig.root_annotated("mint").await;
    request("novel", &[], &["dns.changes.create"]).apply(&rig).await;
    rig.reports("novel", FAILURE, "needs permission iam.roles.create").await;
    request("app", &[], &[LIST]).apply(&rig).await;
    rig.cloud.works(&rig.provisioned("app").await).await.unwrap();
    poke(&rig, "app").await;
    rig.reports("app", FAILURE, "needs permission iam.serviceAccountKeys.list").await;
    rig.remove_request("app").await;
    rig.remove_request("novel").await;
    assert_eq!(rig.cloud.identities().await, []);

    rights.retain(|name| *name != "iam.serviceAccounts.create");
    rights.extend(["dns.changes.list", "dns.managedZones.list"]);
    let root = rig.cloud.root_with(&rights);
    rig.set_root(&root).await;
    rig.root_annotated("passthrough").await;
    passthrough_tests_each_wanted_permission(&rig, &root).await;
    a_root_as_people_save_it_reaches_consumers_as_strict_json(&rig).await;
    a_refusal_says_why(&rig).await;
}

async fn passthrough_tests_each_wanted_permission(rig: &Rig, root: &Data) {
    // Two of this role's permissions cannot be tested on a project, though Google lists one of them as testable.
    request("dns", &["roles/dns.reader"], &[]).apply(rig).await;
    holds(rig, "dns", root).await;
    request("wide", &["roles/compute.viewer"], &[]).apply(rig).await;
    let found = rig.reports("wide", FAILURE, "lacks compute.things0.get").await;
    assert!(found["message"].as_str().unwrap().contains("and 218 more"), "{found}");
    assert!(!rig.exists("Secret", "app/wide").await.unwrap());
}

async fn a_root_as_people_save_it_reaches_consumers_as_strict_json(rig: &Rig) {
    rig.set_mode("Passthrough").await;
    let windows = rig.root[FILE].replace('\n', "\r\n");
    rig.set_root(&data([(FILE, format!("\u{feff}{windows}// the root"))])).await;
    let expected = data([(FILE, windows)]);
    holds(rig, "wide", &expected).await;
    holds(rig, "dns", &expected).await;
    rig.cloud.works(&expected).await.unwrap();
}

async fn a_refusal_says_why(rig: &Rig) {
    let (before, root) = (rig.secret("app/dns").await.unwrap(), rig.cloud.new_root().await);
    let account = rig.cloud.owner(&root).unwrap();
    rig.cloud.edit(|project| project.account(&account).disabled = true);
    rig.set_root(&root).await;
    rig.reports("dns", FAILURE, "the service account is disabled").await;
    rig.cloud.revoke(&root);
    rig.reports("dns", FAILURE, "the key is deleted, disabled or expired").await;
    rig.cloud.edit(|project| project.delete_account(&account));
    rig.reports("dns", FAILURE, "the service account does not exist").await;
    assert_eq!(rig.secret("app/dns").await.unwrap(), before);

    rig.cloud.edit(|project| project.services.remove("cloudresourcemanager"));
    rig.set_mode("").await;
    rig.set_root(&rig.root).await;
    request("new", &[], &[LIST]).apply(rig).await;
    rig.reports("new", INSUFFICIENT, "cloudresourcemanager API has not been used").await;
}

#[tokio::test]
async fn the_example_is_minted_and_rotated_in_another_universe_on_plain_kubernetes() {
    let (cluster, cloud) = tokio::join!(Cluster::builder().start(), Gcp::in_universe("sovereign.test"));
    let rig = Rig::on(cluster, cloud).await;
    let _controller = rig.cred_controller().lead().await;
    let example = testbed::paths::repo().join("examples/gcp");
    rig.kubectl(&["apply", "-k", example.to_str().unwrap()]).await.unwrap();
    let rights = [LIST, "storage.objects.get", "storage.objects.list"];
    let first = minted(&rig, "sample", &rights).await;

    let annotations =
        json!({"keyturn.dev/rotate": "1", "keyturn.dev/min-overlap": "1s", "keyturn.dev/max-overlap": "1s"});
    rig.cloud.refuse_new_keys();
    rig.patch(REQUEST, "sample", json!({"metadata": {"annotations": annotations}})).await;
    eventually("the new key is tried and refused", || async {
        ensure!(rig.cloud.faults().calls().iter().any(|call| call.status == Some(401)));
        Ok(())
    })
    .await;
    assert_eq!(rig.secret("sample/cloud-credentials").await.unwrap(), first.secret);
    rig.cloud.accept_new_keys();
    let second = minted(&rig, "sample", &rights).await;
    assert_ne!(gcp::key_id(&second.secret).unwrap(), gcp::key_id(&first.secret).unwrap());
    let calls = rig.cloud.faults().calls();
    assert!(
        calls.iter().all(|call| call.op != "Token" && call.detail.ends_with(".sovereign.test")),
        "{calls:?}"
    );
}
