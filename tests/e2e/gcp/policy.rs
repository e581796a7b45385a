use anyhow::ensure;
use serde_json::json;
use testbed::gcp::Binding;
use testbed::{Cloud, REQUEST, eventually};

use crate::fixtures::*;

const ROLE: &str = "roles/iam.serviceAccountUser";
const RIGHT: &str = "iam.serviceAccounts.actAs";

#[tokio::test]
async fn the_policy_keeps_what_others_wrote_and_our_edits_share_writes() {
    let (rig, _controller) = start().await;
    conditions_and_a_concurrent_change_are_kept(&rig).await;
    waiting_edits_go_together_and_a_bad_one_fails_alone(&rig).await;
    an_account_that_google_does_not_show_yet_is_neither_doubled_nor_lost(&rig).await;
    a_refusal_over_someone_elses_account_passes_with_no_edit(&rig).await;
}

async fn a_refusal_over_someone_elses_account_passes_with_no_edit(rig: &Rig) {
    rig.cloud.edit(|project| project.bind(ROLE, "vanishing"));
    request("patient", &[ROLE], &[]).apply(rig).await;
    let told = rig.reports("patient", FAILURE, "others keep changing").await;
    assert!(told["message"].to_string().contains("vanishing@"), "{told}");
    rig.cloud.edit(|project| project.delete_account("vanishing"));
    minted(rig, "patient", &[RIGHT]).await;
}

async fn conditions_and_a_concurrent_change_are_kept(rig: &Rig) {
    let binding =
        |member: &str, condition| Binding { role: ROLE.into(), members: vec![member.into()], condition };
    let until = json!({"title": "until", "expression": "request.time < timestamp('2099-01-01T00:00:00Z')"});
    let (conditional, concurrent) =
        (binding("group:a@corp.test", Some(until)), binding("group:b@corp.test", None));
    rig.cloud.edit(|project| project.add_binding(conditional.clone()));
    let held = rig.cloud.faults().on("SetIamPolicy").hold_before();
    request("first", &[ROLE], &[]).apply(rig).await;
    held.hit(1).await;
    let expected = rig.cloud.edit(|project| {
        project.add_binding(concurrent);
        project.bindings.clone()
    });
    held.clear();
    minted(rig, "first", &[RIGHT]).await;
    assert!(
        rig.cloud.faults().calls().iter().any(|call| call.op == "SetIamPolicy" && call.status == Some(409))
    );
    assert!(rig.cloud.project().bindings.contains(&conditional));
    rig.remove_request("first").await;
    assert_eq!(rig.cloud.project().bindings, expected);
}

async fn waiting_edits_go_together_and_a_bad_one_fails_alone(rig: &Rig) {
    let (faults, names) =
        (rig.cloud.faults(), (0..12).map(|number| format!("r{number}")).collect::<Vec<_>>());
    let (earlier, held) = (faults.count("*"), faults.on("GetIamPolicy").hold_before());
    for name in &names {
        request(name, &[ROLE], &[]).apply(rig).await;
    }
    request("bad", &["roles/billing.creator"], &[]).apply(rig).await;
    eventually("every account is made", || async {
        ensure!(rig.cloud.identities().await.len() > names.len());
        Ok(())
    })
    .await;
    faults.on("SetIamPolicy").times(1).throttle();
    let slow = faults.on("SetIamPolicy").delay(std::time::Duration::from_millis(300));
    held.clear();
    for name in &names {
        minted(rig, name, &[RIGHT]).await;
    }
    rig.reports("bad", FAILURE, "roles/billing.creator is not supported").await;
    slow.clear();
    let calls = faults.calls().into_iter().skip(earlier);
    let writes = calls.filter(|call| call.op == "SetIamPolicy" && call.status == Some(200)).count();
    assert!((1..names.len()).contains(&writes), "{writes} writes");
    rig.remove_request("bad").await;
}

async fn an_account_that_google_does_not_show_yet_is_neither_doubled_nor_lost(rig: &Rig) {
    rig.cloud.edit(|project| project.lag.accounts = true);
    for name in ["slow", "brief"] {
        request(name, &[], &[LIST]).apply(rig).await;
        rig.reports(name, FAILURE, " yet").await;
    }
    rig.delete(REQUEST, "brief").await;
    rig.reports("brief", "CredentialsDeprovisionFailure", "is not visible yet").await;
    rig.cloud.edit(|project| project.catch_up());
    let slow = minted(rig, "slow", &[LIST]).await;
    rig.gone(REQUEST, "brief").await;
    assert_eq!(traces(rig, "-brief-"), [""; 0]);
    let accounts: Vec<_> =
        rig.cloud.project().accounts.into_keys().filter(|id| id.contains("-slow-")).collect();
    assert_eq!(accounts, [slow.account]);
}
