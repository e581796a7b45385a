//! Proof that the checks can fail: each test plants faults, and expects the right promise to be named.

use std::time::Duration;

use serde_json::json;
use testbed::chaos::{Lane, Life, Promise, RestarterLane, RestarterLife, Subject};
use testbed::{Aws, Cloud, Flow, Gcp, PATIENCE};

async fn breach<C: Subject>(lane: &mut Lane<C>, life: Life) -> Promise {
    lane.record(life).await.err().expect("the planted fault is noticed").promise
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn the_checker_catches_an_early_revocation_a_leak_and_a_strangers_loss() {
    let mut lane = Lane::<Gcp>::start().await;
    let rig = lane.rig.clone();
    let mint = async |lane: &mut Lane<Gcp>| {
        if let Err(breach) = lane.record(Life::Mint).await {
            panic!("{breach}");
        }
        let secrets =
            rig.select("Secret", testbed::APP, "cloudcredential.openshift.io/credentials-request").await;
        testbed::data_of(&secrets.unwrap()[0])
    };

    // As if the old key were revoked before the new one is published. The end state would be right.
    let old = mint(&mut lane).await;
    let creation = rig.cloud.faults().on("CreateServiceAccountKey").hold_after();
    let revoke_early = async {
        creation.hit(1).await;
        rig.cloud.revoke(&old);
        creation.clear();
    };
    assert_eq!(tokio::join!(breach(&mut lane, Life::Rotate), revoke_early).0, Promise::CredentialWorks);

    lane.reset().await;
    mint(&mut lane).await;
    rig.cloud.edit(|project| project.create_account("leaked", "").description = "planted".into());
    lane.patience = Duration::from_secs(2);
    assert_eq!(breach(&mut lane, Life::Edit).await, Promise::NothingLeaks);

    lane.patience = PATIENCE;
    lane.reset().await;
    rig.cloud.edit(|project| project.account("stranger").keys.clear());
    assert_eq!(breach(&mut lane, Life::Mint).await, Promise::ForeignUntouched);
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn the_checker_catches_a_role_that_stops_working_early_and_one_that_leaks() {
    let mut lane = Lane::<Aws>::start().await;
    let rig = lane.rig.clone();
    let federate = async |lane: &mut Lane<Aws>| {
        let before = rig.cloud.roles().await;
        if let Err(breach) = lane.record(Life::FirstRole).await {
            panic!("{breach}");
        }
        rig.cloud.roles().await.into_iter().find(|role| !before.contains(role)).expect("a new role")
    };

    // As if the role lost its policy while a pod still uses it. The end state would be right.
    let role = federate(&mut lane).await;
    let creation = rig.cloud.faults().on("CreateAccessKey").hold_after();
    let strip_early = async {
        creation.hit(1).await;
        for policy in role.policies.keys() {
            rig.cloud
                .admin("iam:DeleteRolePolicy", &[("RoleName", &role.name), ("PolicyName", policy)])
                .await;
        }
        creation.clear();
    };
    assert_eq!(tokio::join!(breach(&mut lane, Life::RoleToKeys), strip_early).0, Promise::CredentialWorks);

    lane.reset().await;
    let trust = federate(&mut lane).await.trust.to_string();
    rig.cloud.admin("iam:CreateRole", &[("RoleName", "leaked"), ("AssumeRolePolicyDocument", &trust)]).await;
    lane.patience = Duration::from_secs(2);
    assert_eq!(breach(&mut lane, Life::EditRole).await, Promise::NothingLeaks);
}

async fn restart_breach(lane: &mut RestarterLane) -> Promise {
    lane.record(RestarterLife::Stamp).await.err().expect("the planted fault is noticed").promise
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn the_checker_catches_a_lost_change_and_a_double_rollout() {
    let mut lane = RestarterLane::start().await;
    if let Err(breach) = lane.record(RestarterLife::Stamp).await {
        panic!("{breach}");
    }

    // As if the restarter dropped the change. Nothing is written, so all is quiet.
    lane.proxy().set_flow("secrets", Flow::Discard);
    lane.patience = Duration::from_secs(5);
    assert_eq!(restart_breach(&mut lane).await, Promise::ChangeTakenUp);

    // As if it stamped twice. No stale pod would be left.
    lane.patience = PATIENCE;
    lane.reset().await;
    if let Err(breach) = lane.record(RestarterLife::FirstSight).await {
        panic!("{breach}");
    }
    let (cluster, faults) = (lane.cluster.clone(), lane.proxy().faults().clone());
    let stamp = faults.on("patch deployments").hold_after();
    let stamp_again = async {
        stamp.hit(1).await;
        let stamped = faults.writes().into_iter().rfind(|call| call.op == "patch deployments").unwrap();
        let patch = json!({"spec": {"template": {"metadata": {"annotations": {"planted": "true"}}}}});
        cluster.patch("Deployment", &stamped.target, patch).await;
        stamp.clear();
    };
    assert_eq!(tokio::join!(restart_breach(&mut lane), stamp_again).0, Promise::OneRestart);
}
