//! Consumers get the root's key, and never a worse one than they have.

use serde_json::json;
use testbed::aws::provider_spec;
use testbed::{Cloud, Controller, HOME, Port, REQUEST, Signal, data, eventually};

use crate::fixtures::*;

const NAMES: [&str; 3] = ["one", "two", "three"];

async fn all_hold(rig: &Rig, key: &testbed::Data) {
    for name in NAMES {
        holds(rig, name, key).await;
        rig.provisioned(name).await;
    }
}

#[tokio::test]
async fn a_new_root_reaches_every_secret_unless_aws_refuses_it() {
    let (rig, controller) = start("Passthrough").await;
    let aws = &rig.cloud;
    for name in NAMES {
        rig.request(name).apply(&rig).await;
    }
    all_hold(&rig, &rig.root).await;
    rig.root_annotated("passthrough").await;
    let annotations = &rig.get("Secret", "app/one").await.unwrap()["metadata"]["annotations"];
    assert_eq!(annotations[OWNER], format!("{HOME}/one"));
    assert_eq!(annotations[LAST_POLICY], "");
    assert!(rig.get(REQUEST, "one").await.unwrap()["status"]["providerStatus"].is_null());

    let second = aws.new_root().await;
    rig.set_root(&data(second.iter().map(|(key, value)| (key, format!("{value}\n"))))).await;
    all_hold(&rig, &second).await;

    let halved = data([(KEY_ID, &second[KEY_ID])]);
    for (root, cause) in [(aws.refused_root().await, "InvalidClientTokenId"), (halved, KEY_VALUE)] {
        rig.set_root(&root).await;
        for name in NAMES {
            eventually(&format!("{name} says why it keeps its key"), || async {
                let told = rig.get(REQUEST, name).await?["status"]["conditions"].to_string();
                anyhow::ensure!(told.contains(cause) && told.contains(ROOT), "{told}");
                Ok(())
            })
            .await;
            assert_eq!(rig.secret(&format!("app/{name}")).await.unwrap(), published(&second));
        }
    }

    // While AWS cannot say whether a root is good, the last good one stays.
    let (third, outage) = (aws.new_root().await, aws.faults().on("*").fail());
    rig.set_root(&third).await;
    outage.hit(2).await;
    assert_eq!(rig.secret("app/one").await.unwrap(), published(&second));
    outage.clear();
    all_hold(&rig, &third).await;

    rig.put_secret("app/one", [(KEY_ID, "edited")]).await;
    rig.delete("Secret", "app/two").await;
    all_hold(&rig, &third).await;

    rig.request("two").secret("app/moved").annotation("keyturn.dev/max-overlap", "0").apply(&rig).await;
    holds(&rig, "moved", &third).await;
    rig.gone("Secret", "app/two").await;
    rig.delete(REQUEST, "three").await;
    rig.gone("Secret", "app/three").await;
    rig.gone(REQUEST, "three").await;

    aws.works(&third).await.unwrap();
    assert_eq!(aws.faults().writes(), []);
    assert_eq!(aws.faults().count("Simulate*"), 0);
    assert_no_key_is_shown(&rig, &controller).await;

    a_refusal_outlasts_its_leader_while_aws_is_out_of_reach(&rig, controller, &third).await;
    a_failed_conversion_leaves_no_user(&rig, &third).await;
}

async fn a_refusal_outlasts_its_leader_while_aws_is_out_of_reach(
    rig: &Rig,
    leader: Controller,
    good: &testbed::Data,
) {
    rig.set_root(&rig.cloud.refused_root().await).await;
    rig.reports("one", FAILURE, "InvalidClientTokenId").await;
    leader.stop(Signal::TERM).await;
    let closed = Port::reserve();
    let cut_off = rig.cred_controller().env("AWS_ENDPOINT_URL", format!("https://{}", closed.addr()));
    let cut_off = cut_off.lead().await;
    rig.request("late").apply(rig).await;
    rig.reports("late", FAILURE, "InvalidClientTokenId").await;
    assert_eq!(rig.secret("app/one").await.unwrap(), published(good));

    // Another value has no refusal against it.
    rig.set_root(good).await;
    holds(rig, "late", good).await;
    cut_off.stop(Signal::TERM).await;
}

async fn a_failed_conversion_leaves_no_user(rig: &Rig, root: &testbed::Data) {
    let garbled = provider_spec(&["not an action"]);
    rig.request("late").spec("providerSpec", garbled).apply(rig).await;
    let _outage = rig.cloud.faults().on("PutUserPolicy").target("-one-").fail();
    rig.set_mode("Mint").await;
    let _controller = rig.cred_controller().lead().await;

    rig.reports("late", FAILURE, "MalformedPolicyDocument").await;
    eventually("no user is left of a refused policy", || async {
        anyhow::ensure!(users_of(rig, "late").await.is_empty());
        Ok(())
    })
    .await;
    holds(rig, "late", root).await;

    rig.reports("one", FAILURE, "PutUserPolicy").await;
    assert_eq!(users_of(rig, "one").await.len(), 1);
    rig.delete(REQUEST, "one").await;
    rig.gone(REQUEST, "one").await;
    assert_eq!(users_of(rig, "one").await, []);
}

#[tokio::test]
async fn a_mint_that_failed_or_was_killed_leaves_no_user_once_the_mode_is_passthrough() {
    let (rig, controller) = start("Mint").await;
    let faults = rig.cloud.faults();
    let published = rig.provision("published").await;
    let _outage = faults.on("PutUserPolicy").target("-failed-").fail();
    rig.request("failed").apply(&rig).await;
    rig.reports("failed", FAILURE, "PutUserPolicy").await;
    let unanswered = faults.on("CreateAccessKey").target("-killed-").hold_after();
    rig.request("killed").apply(&rig).await;
    unanswered.hit(1).await;
    controller.stop(Signal::KILL).await;
    unanswered.clear();
    // As if its leader had died before the status, and the successor's cache lacked the Secret.
    rig.patch("Secret", "app/published", json!({"metadata": {"labels": null}})).await;
    rig.patch_status(REQUEST, "published", json!(null)).await;
    faults.on("DeleteUser").target("-killed-").times(1).fail();

    rig.set_mode("Passthrough").await;
    rig.delete("Lease", "cloud-credential-operator-leader").await;
    for name in ["failed", "killed"] {
        assert_eq!(users_of(&rig, name).await.len(), 1);
    }
    let controller = rig.cred_controller().lead().await;
    for name in ["failed", "killed"] {
        rig.provisioned(name).await;
        holds(&rig, name, &rig.root).await;
        eventually(&format!("no user is left of {name}"), || async {
            anyhow::ensure!(users_of(&rig, name).await.is_empty());
            Ok(())
        })
        .await;
    }
    rig.reports("published", "Rotating", "waiting for max-overlap").await;
    rig.cloud.works(&published).await.expect("a key that was published gets its overlap");
    a_new_root_does_not_wait_for_the_answer_about_the_last(&rig, &controller).await;
}

async fn a_new_root_does_not_wait_for_the_answer_about_the_last(rig: &Rig, controller: &Controller) {
    let (skipped, next) = (rig.cloud.new_root().await, rig.cloud.new_root().await);
    let id = skipped[KEY_ID].clone();
    let unanswered = rig.cloud.faults().on("*").when(move |call| call.caller == id).hang();
    rig.set_root(&skipped).await;
    unanswered.hit(1).await;
    rig.set_root(&next).await;
    holds(rig, "failed", &next).await;
    assert!(!controller.log().contains("cannot check root"), "it waited for the call to time out");
}
