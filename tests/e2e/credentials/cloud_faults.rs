//! AWS fails, throttles, hangs and loses answers.

use testbed::aws::provider_spec;
use testbed::{Cloud, REQUEST, Signal, condition};

use crate::fixtures::*;

#[tokio::test]
async fn a_troubled_cloud_causes_no_write_loop_no_leak_and_no_outage() {
    let (rig, controller) = start("").await;
    a_lasting_error_is_written_once(&rig).await;
    a_lost_answer_leaks_nothing(&rig).await;
    throttled_requests_are_all_served(&rig).await;
    a_stuck_call_holds_up_no_other_request(&rig).await;
    a_key_that_has_not_spread_yet_is_not_replaced(&rig).await;
    a_failed_replacement_revokes_nothing(&rig).await;
    a_failed_deletion_keeps_the_secret_and_goes_on_later(&rig).await;
    assert_no_key_is_shown(&rig, &controller).await;

    // An outage that meets the probe and the check at start changes no verdict.
    let healthy = mint(&rig, "healthy").await;
    controller.stop(Signal::TERM).await;
    let outage = rig.cloud.faults().on("*").throttle();
    let _controller = rig.cred_controller().lead().await;
    rig.request("during").apply(&rig).await;
    rig.reports("during", FAILURE, "Throttling").await;
    assert_eq!(check_minted(&rig, "healthy").await.unwrap(), healthy);
    let root = rig.get("Secret", ROOT).await.unwrap();
    assert_eq!(root["metadata"]["annotations"]["cloudcredential.openshift.io/mode"], "mint");
    outage.clear();
    minted(&rig, "during").await;
}

/// Each of AWS's answers has a new request id.
async fn a_lasting_error_is_written_once(rig: &Rig) {
    mint(rig, "looping").await;
    let rule = rig.cloud.faults().on("PutUserPolicy").target("looping").error(409, "ConcurrentModification");
    rig.request("looping").spec("providerSpec", provider_spec(&["iam:ListUsers"])).apply(rig).await;
    rig.reports("looping", FAILURE, "ConcurrentModification").await;
    let before = rig.get(REQUEST, "looping").await.unwrap();
    rule.hit(rule.hits() + 2).await;
    assert_eq!(rig.get(REQUEST, "looping").await.unwrap(), before);
    rule.clear();
    minted(rig, "looping").await;
}

async fn a_lost_answer_leaks_nothing(rig: &Rig) {
    futures::future::join_all(["CreateUser", "PutUserPolicy", "CreateAccessKey"].map(|op| async move {
        let name = format!("lost-{}", op.to_lowercase());
        let rule = rig.cloud.faults().on(op).target(&name).times(1).lose_answer();
        mint(rig, &name).await;
        assert_eq!((rule.hits(), users_of(rig, &name).await.len()), (1, 1));
    }))
    .await;
}

async fn throttled_requests_are_all_served(rig: &Rig) {
    let rule = rig.cloud.faults().on("*").target("throttled").times(6).throttle();
    let names = ["throttled-a", "throttled-b", "throttled-c", "throttled-d", "throttled-e", "throttled-f"];
    futures::future::join_all(names.map(|name| mint(rig, name))).await;
    assert_eq!(rule.hits(), 6);
}

async fn a_stuck_call_holds_up_no_other_request(rig: &Rig) {
    // The connection stays open, so only the call's own deadline can end it.
    let rule = rig.cloud.faults().on("PutUserPolicy").target("stuck").times(1).hang();
    rig.request("stuck").apply(rig).await;
    rule.hit(1).await;
    mint(rig, "overtaking").await;
    minted(rig, "stuck").await;
}

async fn a_key_that_has_not_spread_yet_is_not_replaced(rig: &Rig) {
    rig.cloud.refuse_new_keys();
    let first = rig.provision("fresh").await;
    rig.request("fresh").spec("providerSpec", provider_spec(&["iam:ListUsers"])).apply(rig).await;
    rig.provisioned("fresh").await;
    rig.cloud.accept_new_keys();
    assert_eq!(minted(rig, "fresh").await.keys, [first[KEY_ID].clone()]);
}

async fn a_failed_replacement_revokes_nothing(rig: &Rig) {
    let old = rig.provision("unlucky").await;
    let rule = rig.cloud.faults().on("CreateAccessKey").target("unlucky").fail();
    rig.delete("Secret", "app/unlucky").await;
    rig.reports("unlucky", FAILURE, "ServiceFailure").await;
    rig.cloud.works(&old).await.unwrap();
    rule.clear();
    assert_ne!(minted(rig, "unlucky").await.keys, [old[KEY_ID].clone()]);
}

async fn a_failed_deletion_keeps_the_secret_and_goes_on_later(rig: &Rig) {
    mint(rig, "clinging").await;
    let rule = rig.cloud.faults().on("Delete*").target("clinging").fail();
    rig.delete(REQUEST, "clinging").await;
    rig.reports("clinging", DEPROVISION_FAILURE, "failed to deprovision resource: ").await;
    let request = rig.get(REQUEST, "clinging").await.unwrap();
    assert_eq!(condition(&request, DEPROVISION_FAILURE)["reason"], "CloudCredDeprovisionFailure");
    assert!(rig.exists("Secret", "app/clinging").await.unwrap());
    rule.clear();
    rig.gone(REQUEST, "clinging").await;
    assert_eq!(users_of(rig, "clinging").await, []);
}
