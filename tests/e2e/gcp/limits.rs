use anyhow::ensure;
use serde_json::json;
use testbed::gcp::{Quotas, RoleState};
use testbed::{Cloud, REQUEST, Signal, eventually};

use crate::fixtures::*;

#[tokio::test]
async fn googles_lag_its_denials_and_its_quotas_are_each_taken_for_what_they_are() {
    let rig = rig().await;
    old_roles_stay_until_new_ones_count(&rig).await;
    let controller = rig.cred_controller().lead().await;
    a_denial_is_taken_for_absence_only_if_the_account_is_gone(&rig).await;
    requests_share_a_role_and_a_full_quota_is_named(&rig).await;
    let metrics = controller.metrics().await.unwrap();
    assert!(!metrics.contains("result=\"throttled\""), "a full quota slowed the other calls");
}

async fn old_roles_stay_until_new_ones_count(rig: &Rig) {
    let waiting = async |time| rig.cred_controller().args(["--gcp-role-propagation", time]).lead().await;
    let (controller, get) = (waiting("1h").await, "storage.objects.get");
    request("app", &["roles/storage.objectViewer"], &[LIST]).apply(rig).await;
    let first = minted(rig, "app", &[LIST, get, "storage.objects.list"]).await;

    // As in an upgrade of OpenShift, a predefined role gives way to single permissions.
    rig.cloud.edit(|project| project.lag.bindings = true);
    request("app", &[], &[LIST, get]).apply(rig).await;
    eventually("the edit is served, and the status names the old roles", || async {
        rig.check_provisioned("app").await?;
        let status = &rig.get(REQUEST, "app").await?["status"]["providerStatus"];
        ensure!(status["retiringRoles"] == json!([first.role, "roles/storage.objectViewer"]), "{status}");
        Ok(())
    })
    .await;
    let held = rig.cloud.permissions(&first.secret).unwrap();
    assert!(held.contains(LIST) && held.contains(get), "{held:?}");

    // Nothing but the end of the wait wakes this leader.
    controller.stop(Signal::TERM).await;
    rig.cloud.edit(|project| project.catch_up());
    let controller = waiting("1s").await;
    assert_eq!(minted(rig, "app", &[LIST, get]).await.secret, first.secret);
    controller.stop(Signal::TERM).await;
}

async fn a_denial_is_taken_for_absence_only_if_the_account_is_gone(rig: &Rig) {
    let first = mint(rig, "guarded", &[LIST]).await;
    rig.cloud.edit(|project| project.account(&first.account).is_shielded = true);
    rig.delete(REQUEST, "guarded").await;
    rig.reports("guarded", "CredentialsDeprovisionFailure", "or a deny policy covers it").await;
    assert_eq!(rig.cloud.permissions(&first.secret).unwrap(), [LIST.to_owned()].into());

    rig.cloud.edit(|project| project.delete_account(&first.account));
    rig.gone(REQUEST, "guarded").await;
    assert_eq!(traces(rig, &first.account), [""; 0]);
}

async fn requests_share_a_role_and_a_full_quota_is_named(rig: &Rig) {
    // Both find no role, and both try to create it.
    let creation = rig.cloud.faults().on("CreateRole").hold_before();
    for name in ["one", "two"] {
        request(name, &[], &[CREATE]).apply(rig).await;
    }
    creation.hit(2).await;
    creation.clear();
    let role = minted(rig, "one", &[CREATE]).await.role.unwrap();
    assert_eq!(minted(rig, "two", &[CREATE]).await.role.unwrap(), role);
    rig.remove_request("one").await;
    rig.remove_request("two").await;
    assert_eq!(rig.cloud.project().roles[&role].state, RoleState::Live);

    rig.cloud.edit(|project| project.quotas = Quotas { roles: 0, accounts: 0, keys: 0 });
    request("novel", &[], &["dns.changes.create"]).apply(rig).await;
    rig.reports("novel", FAILURE, "quota of custom roles is used up").await;
    request("three", &[], &[CREATE]).apply(rig).await;
    rig.reports("three", FAILURE, "quota of service accounts is used up").await;
    rig.cloud.edit(|project| project.quotas.accounts = 100);
    rig.reports("three", FAILURE, "quota of keys is used up").await;
    rig.cloud.edit(|project| project.quotas.keys = 10);
    assert_eq!(minted(rig, "three", &[CREATE]).await.role.unwrap(), role);

    // An edit that finds no room for its role does not keep a leaked key alive.
    let leaked = rig.secret("app/three").await.unwrap();
    request("three", &[], &["dns.changes.create"]).apply(rig).await;
    rig.reports("three", FAILURE, "quota of custom roles is used up").await;
    rig.annotate(REQUEST, "three", "keyturn.dev/revoke", "now").await;
    eventually("the key is replaced", || async {
        ensure!(rig.cloud.works(&leaked).await.is_err(), "the old key works");
        rig.cloud.works(&rig.secret("app/three").await?).await
    })
    .await;
}
