//! The rotation annotations, on a request and on CloudCredential.

use anyhow::ensure;
use serde_json::Value;
use testbed::{Aws, Controller, Rig, Signal, eventually};

use crate::fixtures::*;

pub async fn all(rig: &Rig<Aws>, leader: &Controller) {
    let mut request = Minted::new(rig, "settings", "0").await;
    a_bad_duration_is_named_and_rotates_nothing(&mut request).await;
    cloud_credential_sets_the_age_for_all_and_a_request_may_opt_out(&mut request).await;
    the_end_of_the_overlap_survives_a_restart(&mut request, leader).await;
}

async fn a_bad_duration_is_named_and_rotates_nothing(request: &mut Minted<'_, Aws>) {
    request.set(MAX_AGE, "soon").await;
    request.trigger().await;
    for text in ["30", "-1h", "1 month"] {
        request.set(MAX_AGE, text).await;
        request.rig.reports(request.name, FAILURE, &format!("{MAX_AGE} on the request: {text:?}")).await;
    }
    request.set(MIN_OVERLAP, "90m").await;
    request.set(MAX_AGE, "720h").await;
    request.rig.reports(request.name, FAILURE, &format!("is longer than {MAX_OVERLAP}")).await;
    request.assert_old_key_is_published().await;
    assert_eq!(request.keys().await.len(), 1);
    request.rig.check_provisioned(request.name).await.unwrap();

    request.set(MIN_OVERLAP, "0").await;
    request.rotated().await;
}

async fn cloud_credential_sets_the_age_for_all_and_a_request_may_opt_out(request: &mut Minted<'_, Aws>) {
    let rig = request.rig;
    let exempt = Minted::new(rig, "exempt", "0").await;
    exempt.set(MAX_AGE, "0").await;
    served_again(rig, exempt.name).await;
    request.set(MAX_OVERLAP, "1h").await;
    request.set(MAX_AGE, Value::Null).await;
    rig.annotate("CloudCredential", "cluster", MAX_AGE, "weekly").await;
    rig.reports(request.name, FAILURE, "on CloudCredential cluster").await;
    rig.annotate("CloudCredential", "cluster", MAX_AGE, "1ms").await;
    request.published().await;
    served_again(rig, exempt.name).await;
    assert_eq!(exempt.at_rest().await, exempt.key);
    request.set(MAX_AGE, "30d").await;
}

async fn the_end_of_the_overlap_survives_a_restart(request: &mut Minted<'_, Aws>, leader: &Controller) {
    let before = request.phase("WaitingForConsumers", "to end at").await["message"].take();
    let noted = jiff::Timestamp::now().as_second();
    leader.stop(Signal::KILL).await;
    eventually("the clock has moved on", || async {
        ensure!(jiff::Timestamp::now().as_second() > noted);
        Ok(())
    })
    .await;
    let _successor = leader.respawn();
    served_again(request.rig, request.name).await;
    assert_eq!(request.phase("WaitingForConsumers", "").await["message"], before);
    request.assert_old_key_works().await;
    request.set(MAX_OVERLAP, "0").await;
    request.rotated().await;
}
