//! What stands in the life cycle's way is named, and nothing is taken away because of it.

use anyhow::ensure;
use serde_json::{Value, json};
use testbed::{Aws, Cloud, HOME, REQUEST, Rig, eventually};

use crate::fixtures::*;
use crate::site::*;

const CRD: &str = "CustomResourceDefinition";

#[tokio::test]
async fn obstacles_are_named_and_uninstalling_revokes_nothing() {
    let rig = Rig::start(Aws::start()).await;
    rig.set_mode("Mint").await;
    let mut leader = Leader::start(&rig).await;
    a_finalizer_that_holds_up_a_revocation_is_named(&rig).await;
    an_immutable_secret_is_named_and_the_remedy_costs_no_key(&rig).await;
    no_remedy_for_a_clash_is_to_delete_the_secret(&rig).await;
    a_later_format_is_reported_and_left_alone(&mut leader).await;
    deleting_the_crd_keeps_identities_and_secrets_for_the_next_installation(&rig).await;
}

async fn a_finalizer_that_holds_up_a_revocation_is_named(rig: &Rig<Aws>) {
    let mut request = Minted::new(rig, "guarded", "1h").await;
    rig.patch("Secret", "app/guarded", json!({"metadata": {"finalizers": ["example.com/backup"]}})).await;
    rig.delete("Secret", "app/guarded").await;
    request.phase("SecretBlocked", "example.com/backup").await;
    warned(rig, "guarded", "RotationStuck", "example.com/backup").await;
    rig.patch("Secret", "app/guarded", json!({"metadata": {"finalizers": null}})).await;
    request.rotated().await;
}

async fn an_immutable_secret_is_named_and_the_remedy_costs_no_key(rig: &Rig<Aws>) {
    let request = held(rig, "frozen").await;
    rig.patch("Secret", "app/frozen", json!({"immutable": true})).await;
    request.trigger().await;
    request.phase("SecretBlocked", "is immutable").await;
    assert_eq!(request.keys().await, [request.id()]);

    rig.patch(REQUEST, "frozen", json!({"spec": {"secretRef": {"name": "thawed"}}})).await;
    request.phase("ConsumersStuck", "app/frozen").await;
    request.assert_old_key_is_published().await;
    rig.delete("Pod", "app/frozen").await;
    assert_ne!(request.at_rest().await, request.key);
}

async fn no_remedy_for_a_clash_is_to_delete_the_secret(rig: &Rig<Aws>) {
    rig.put_secret("app/clash", [("mine", "1")]).await;
    rig.request("clash").apply(rig).await;
    let message = rig.reports("clash", FAILURE, "keyturn.dev/adopt").await["message"].to_string();
    assert!(!message.contains("delete"), "{message}");
}

async fn a_later_format_is_reported_and_left_alone(leader: &mut Leader<'_, Aws>) {
    let rig = leader.rig;
    let mut request = held(rig, "later").await;
    edit_state(rig, "app/later", |state| state["v"] = json!(9)).await;
    warned(rig, "later", "UnknownFormat", "format 9").await;
    served_again(rig, "later").await;
    edit_state(rig, "app/later", |state| assert_eq!(state["v"], 9)).await;

    // Anyone who uses the Secret can write that annotation, so it holds up no rotation.
    request.trigger().await;
    request.phase("ConsumersStuck", "app/later").await;
    let ledgers = rig.select("Secret", HOME, "keyturn.dev/rotation").await.unwrap();
    let (at, mut ledger) = (testbed::key_of(&ledgers[0]), request.record().await.unwrap().unwrap());
    let set =
        async |ledger: &Value| rig.annotate("Secret", &at, "keyturn.dev/rotation", ledger.to_string()).await;
    ledger["v"] = json!(9);
    let stored = set(&ledger).await;
    rig.reports("later", FAILURE, "format 9").await;
    leader.away(rig.delete("Pod", "app/later")).await;
    rig.provision("marker").await;
    rig.quiet().await;
    assert_eq!(rig.get("Secret", &at).await.unwrap(), stored);
    request.assert_old_key_works().await;
    ledger["v"] = json!(2);
    set(&ledger).await;
    request.rotated().await;
}

async fn deleting_the_crd_keeps_identities_and_secrets_for_the_next_installation(rig: &Rig<Aws>) {
    let name = "credentialsrequests.cloudcredential.openshift.io";
    let mut request = held(rig, "kept").await;
    request.set("keyturn.dev/rotate", "once").await;
    request.phase("ConsumersStuck", "app/kept").await;
    let (new, users, mut crd) =
        (request.published().await, rig.cloud.users().await, rig.get(CRD, name).await.unwrap());
    rig.delete(CRD, name).await;
    rig.gone(CRD, name).await;
    assert_eq!((rig.cloud.users().await, request.secret().await.unwrap()), (users, new.clone()));

    crd["metadata"] = json!({"name": name});
    crd.as_object_mut().unwrap().remove("status");
    rig.create(crd).await;
    let again = rig.request("kept").annotation("keyturn.dev/rotate", "once").annotation(MAX_OVERLAP, "0");
    eventually("the request is back", || rig.try_apply(again.0.clone())).await;
    request.phase("ConsumersStuck", "app/kept").await;
    request.assert_old_key_works().await;
    rig.delete("Pod", "app/kept").await;
    request.rotated().await;
    served_again(rig, "kept").await;
    eventually("no second rotation follows", || async {
        ensure!(request.secret().await? == new);
        rig.cloud.works(&new).await
    })
    .await;
}
