//! The first release gave each account a custom role of its own.

use serde_json::json;
use testbed::gcp::{FILE, Role, RoleState};
use testbed::{CLUSTER_NAME, Cloud, HOME, REQUEST, data, object};

use crate::fixtures::*;

/// All that the first release's manual asked for, without the optional permissions.
const RIGHTS: [&str; 14] = [
    "iam.roles.create",
    "iam.roles.get",
    "iam.roles.undelete",
    "iam.roles.update",
    "iam.serviceAccountKeys.create",
    "iam.serviceAccountKeys.delete",
    "iam.serviceAccountKeys.list",
    "iam.serviceAccounts.create",
    "iam.serviceAccounts.delete",
    "iam.serviceAccounts.get",
    "resourcemanager.projects.get",
    "resourcemanager.projects.getIamPolicy",
    "resourcemanager.projects.setIamPolicy",
    "serviceusage.services.list",
];

/// What that release leaves of a request for [`LIST`]. `number` ends the id of a role whose first id was barred.
async fn left_by_first_release(rig: &Rig, name: &str, number: &str) -> Minted {
    let account = format!("{}-{name}-b2c4d", &CLUSTER_NAME[..12]);
    let role_id = format!("keyturn_{}{number}", account.replace('-', "_"));
    let cluster = rig.get("Namespace", "kube-system").await.unwrap();
    let uid = cluster["metadata"]["uid"].as_str().unwrap();
    let file = rig.cloud.edit(|project| {
        project.create_account(&account, &format!("{CLUSTER_NAME}-{name}")).description =
            format!("Managed by Keyturn: cluster={uid} request={HOME}/{name}");
        project.roles.insert(role_name(&role_id), Role::of(&[LIST]));
        project.bind(&role_name(&role_id), &account);
        project.create_key(&account)
    });
    record(rig, name, &[LIST], &account, &role_id).await;
    let metadata = json!({"labels": {OWNER: "true"}, "annotations": {OWNER: format!("{HOME}/{name}")}});
    let secret = json!({"metadata": metadata, "stringData": {FILE: file}});
    rig.create(object("Secret", &format!("app/{name}"), secret)).await;
    Minted { account, role: Some(role_name(&role_id)), secret: data([(FILE, file)]) }
}

#[tokio::test]
async fn the_first_releases_accounts_roles_and_roots_keep_working_and_leave_nothing() {
    let rig = rig().await;
    rig.set_root(&rig.cloud.root_with(&[&RIGHTS[..], &["iam.roles.delete"]].concat())).await;
    let kept = left_by_first_release(&rig, "kept", "").await;
    let edited = left_by_first_release(&rig, "edited", ".2").await;
    let lost = left_by_first_release(&rig, "lost", ".3").await;
    let least = left_by_first_release(&rig, "least", "").await;
    let _controller = rig.cred_controller().lead().await;
    for (name, before) in [("kept", &kept), ("edited", &edited), ("lost", &lost), ("least", &least)] {
        taken_over(&rig, name).await;
        assert_eq!(&minted(&rig, name, &[LIST]).await, before);
    }
    assert_eq!(rig.cloud.faults().writes(), []);

    let moved = mint(&rig, "edited", &[LIST, CREATE]).await;
    assert!(moved.secret == edited.secret && moved.role != edited.role);
    assert_eq!(rig.cloud.project().roles[edited.role.as_ref().unwrap()].state, RoleState::Deleted);

    // The controller must not make this account again before its request goes.
    let held = rig.cloud.faults().on("CreateServiceAccount").fail();
    rig.cloud.edit(|project| project.delete_account(&lost.account));
    for (name, before) in [("lost", &lost), ("kept", &kept), ("edited", &edited)] {
        rig.remove_request(name).await;
        assert_eq!(traces(&rig, &before.account), [""; 0]);
    }
    held.clear();
    the_least_root_of_that_release_does_all_that_it_did(&rig, &least).await;
}

async fn the_least_root_of_that_release_does_all_that_it_did(rig: &Rig, before: &Minted) {
    let root = rig.cloud.root_with(&RIGHTS);
    rig.set_root(&root).await;
    let key = testbed::gcp::key_id(&root).unwrap();
    let used = rig.cloud.faults().on("GetServiceAccount").when(move |call| call.caller == key);
    used.delay(std::time::Duration::ZERO).hit(1).await;
    rig.root_annotated("mint").await;

    let moved = mint(rig, "least", &["dns.changes.create"]).await;
    rig.annotate(REQUEST, "least", "keyturn.dev/rotate", "1").await;
    testbed::eventually("the key is replaced", || async {
        anyhow::ensure!(rig.cloud.owner(&moved.secret).is_err(), "it is there");
        Ok(())
    })
    .await;
    rig.cloud.edit(|project| {
        project.roles.get_mut(moved.role.as_ref().unwrap()).unwrap().state = RoleState::Deleted;
        project.delete_account(&moved.account);
    });
    poke(rig, "least").await;
    assert_eq!(minted(rig, "least", &["dns.changes.create"]).await.role, moved.role);

    // As before, a root without iam.roles.delete leaves the role, unbound.
    rig.remove_request("least").await;
    assert_eq!(traces(rig, &before.account), [before.role.clone().unwrap()]);
    assert_eq!(rig.cloud.identities().await, []);
}
