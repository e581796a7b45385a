//! Whoever can write a request's Secret gains nothing by it.

use anyhow::ensure;
use serde_json::{Value, json};
use testbed::{REQUEST, data_of, eventually};

use crate::fixtures::*;
use crate::platforms::Minting;
use crate::site::*;

pub async fn all<C: Minting>(leader: &mut Leader<'_, C>) {
    a_forged_age_postpones_no_rotation(leader).await;
    a_forged_answer_swallows_no_demand(leader).await;
    no_annotation_ends_an_overlap_and_the_old_key_does_not_come_back(leader).await;
    a_restore_from_before_a_rotation_costs_no_held_key(leader).await;
}

async fn a_forged_age_postpones_no_rotation<C: Minting>(leader: &mut Leader<'_, C>) {
    let rig = leader.rig;
    let request = Minted::new(rig, "aged", "1h").await;
    let forge = async {
        edit_state(rig, "app/aged", |state| state["created"] = json!("2099-01-01T00:00:00Z")).await;
        request.set(MAX_AGE, "2s").await;
    };
    leader.away(forge).await;
    request.published().await;
    request.delete().await;
}

async fn a_forged_answer_swallows_no_demand<C: Minting>(leader: &mut Leader<'_, C>) {
    let rig = leader.rig;
    rig.request("answered").annotation("keyturn.dev/rotate", "now").apply(rig).await;
    rig.provisioned("answered").await;
    let mut answer = Value::Null;
    edit_state(rig, "app/answered", |state| answer = state["trigger"].clone()).await;
    assert!(answer.is_string());

    let mut request = Minted::new(rig, "demanded", "0").await;
    let forge = async {
        edit_state(rig, "app/demanded", |state| state["trigger"] = answer).await;
        request.set("keyturn.dev/rotate", "now").await;
    };
    leader.away(forge).await;
    request.rotated().await;

    // Nor does the loss of the annotation repeat it.
    leader.away(async { drop(rig.annotate("Secret", "app/demanded", STATE, Value::Null).await) }).await;
    served_again(rig, "demanded").await;
    assert_eq!(request.at_rest().await, request.key);
    request.delete().await;
    rig.delete(REQUEST, "answered").await;
}

async fn no_annotation_ends_an_overlap_and_the_old_key_does_not_come_back<C: Minting>(
    leader: &mut Leader<'_, C>,
) {
    let rig = leader.rig;
    let mut request = held(rig, "edited").await;
    request.trigger().await;
    request.phase("ConsumersStuck", "app/edited").await;
    let new = request.published().await;

    edit_state(rig, "app/edited", |state| drop(state.as_object_mut().unwrap().remove("rotation").unwrap()))
        .await;
    served_again(rig, "edited").await;
    request.assert_old_key_works().await;

    // As `kubectl replace` does.
    let strip = json!({"metadata": {"annotations": null, "labels": null}});
    leader.away(async { drop(rig.patch("Secret", "app/edited", strip).await) }).await;
    served_again(rig, "edited").await;
    assert_eq!(rig.get("Secret", "app/edited").await.unwrap()["metadata"]["labels"][OWNER], "true");
    request.assert_old_key_works().await;

    rig.patch("Secret", "app/edited", json!({"stringData": request.key})).await;
    assert_eq!(request.published().await, new);
    request.phase("ConsumersStuck", "app/edited").await;
    request.assert_old_key_works().await;
    rig.delete("Pod", "app/edited").await;
    request.rotated().await;
    assert_eq!(request.key, new);
    request.delete().await;
}

/// The restored key is revoked, and younger than the time that a cloud may take to list a key.
async fn a_restore_from_before_a_rotation_costs_no_held_key<C: Minting>(leader: &mut Leader<'_, C>) {
    let rig = leader.rig;
    let mut request = Minted::new(rig, "restored", "0").await;
    let (secret, asked) =
        (rig.get("Secret", "app/restored").await.unwrap(), rig.get(REQUEST, "restored").await.unwrap());
    request.trigger().await;
    request.rotated().await;
    consume(rig, "app/restored", "restored").await;
    let restore = async {
        let mut annotations = asked["metadata"]["annotations"].clone();
        annotations["keyturn.dev/rotate"] = Value::Null;
        rig.patch(REQUEST, "restored", json!({"metadata": {"annotations": annotations}})).await;
        let old =
            json!({"data": secret["data"], "metadata": {"annotations": secret["metadata"]["annotations"]}});
        rig.patch("Secret", "app/restored", old).await;
    };
    leader.away(restore).await;
    eventually("the Secret has a key that works", || async {
        let found = request.secret().await?;
        ensure!(found != data_of(&secret), "it has the revoked one");
        rig.cloud.works(&found).await
    })
    .await;
    request.phase("ConsumersStuck", "app/restored").await;
    request.assert_old_key_works().await;
    rig.delete("Pod", "app/restored").await;
    request.rotated().await;
    request.delete().await;
}
