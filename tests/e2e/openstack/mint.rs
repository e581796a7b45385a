use anyhow::ensure;
use http::Method;
use serde_json::{Value, json};
use testbed::openstack::{CLOUDS_YAML, User, key_id};
use testbed::{Cloud, Controller, OpenStack, REQUEST, Signal, eventually};

use crate::fixtures::*;

const MAX_OVERLAP: &str = "keyturn.dev/max-overlap";
const LEFT_BEHIND: &str = "keyturn.dev/openstack-left-behind";

#[tokio::test]
async fn in_mode_mint_each_request_has_a_restricted_credential_of_its_own() {
    let rig = Rig::start(OpenStack::start()).await;
    let controller = rig.cred_controller().lead().await;
    rig.request("first").annotation(MAX_OVERLAP, "0").apply(&rig).await;
    holds(&rig, "first", &rig.root).await;
    rig.request("app/tenant").apply(&rig).await;
    rig.reports("app/tenant", "InsufficientCloudCreds", "set credentialsMode").await;
    assert!(!rig.exists("Secret", "app/tenant").await.unwrap());
    rig.remove_request("app/tenant").await;
    rig.set_mode("Mint").await;
    rig.root_annotated("mint").await;

    the_credential_is_restricted_marked_and_free_of_the_root(&rig).await;
    a_lost_answer_leaks_nothing_and_deletion_takes_only_the_requests_own(&rig).await;
    another_owners_credential_is_refused_until_adopted(&rig).await;
    a_restricted_root_is_named_as_the_cause(&rig).await;
    an_edited_secret_steers_no_call(&rig, &controller).await;
    a_root_of_another_user_or_project_replaces_the_credential(&rig).await;

    let last = rig.secret("app/first").await.unwrap();
    assert_never_shown(&rig, &controller, &[&rig.root, &last]).await;
    a_first_key_that_keystone_makes_after_a_crash_is_deleted(&rig, controller).await;
}

async fn a_first_key_that_keystone_makes_after_a_crash_is_deleted(rig: &Rig, controller: Controller) {
    let faults = rig.cloud.faults();
    let hold_next = || faults.on("Create*").target("-late-").times(1).hold_before();
    let applied = |count| {
        eventually("the held creations are applied", move || async move {
            let creations = faults.calls().into_iter().filter(|call| call.target.contains("-late-"));
            ensure!(creations.take(count).all(|call| call.status.is_some()), "they are not");
            Ok(())
        })
    };
    let first = hold_next();
    rig.request("late").apply(rig).await;
    first.hit(1).await;
    controller.stop(Signal::KILL).await;

    // The successor has seen an empty list by the time that the dead leader's call is applied.
    let (second, _successor) = (hold_next(), controller.respawn());
    second.hit(1).await;
    first.clear();
    applied(1).await;
    second.clear();
    applied(2).await;
    minted(rig, "late", |_| true).await;
}

async fn the_credential_is_restricted_marked_and_free_of_the_root(rig: &Rig) {
    let (secret, credential) = minted(rig, "first", |_| true).await;
    assert!(credential.unrestricted == Some(false) && credential.project_id == rig.cloud.project());
    let text = &secret[CLOUDS_YAML];
    assert!(!text.contains(&secret_of(&rig.root)) && !text.contains(&key_id(&rig.root).unwrap()));
    assert!(text.contains("RegionOne"));

    let marks: Value = serde_json::from_str(&credential.description.unwrap()).unwrap();
    let kube_system = rig.get("Namespace", "kube-system").await.unwrap();
    assert_eq!(marks["keyturn.dev/cluster-uid"], kube_system["metadata"]["uid"]);
    assert_eq!(marks["keyturn.dev/request"], format!("{}/first", testbed::HOME));

    let path = format!("users/{}/application_credentials", credential.user_id);
    let child = json!({"application_credential": {"name": "child"}});
    let refusal = rig.cloud.call(&secret, Method::POST, &path, child).await.unwrap_err();
    assert!(refusal.to_string().starts_with("403"), "{refusal}");
}

async fn a_lost_answer_leaks_nothing_and_deletion_takes_only_the_requests_own(rig: &Rig) {
    let lost = rig.cloud.faults().on("Create*").target("second").times(1).lose_answer();
    rig.request("second").apply(rig).await;
    lost.hit(1).await;
    let (secret, _) = minted(rig, "second", |_| true).await;
    rig.remove_request("second").await;
    assert!(credentials_of(rig, "second").await.is_empty() && rig.cloud.works(&secret).await.is_err());
    rig.cloud.works(&rig.root).await.unwrap();
    minted(rig, "first", |_| true).await;
}

async fn another_owners_credential_is_refused_until_adopted(rig: &Rig) {
    rig.request("twin").apply(rig).await;
    let (_, earlier) = minted(rig, "twin", |_| true).await;
    rig.remove_request("twin").await;
    let mut marks: Value = serde_json::from_str(&earlier.description.unwrap()).unwrap();
    marks["keyturn.dev/cluster-uid"] = "another".into();
    let theirs = json!({"application_credential": {"name": earlier.name, "description": marks.to_string()}});
    let path = format!("users/{}/application_credentials", earlier.user_id);
    let theirs = rig.cloud.call(&rig.root, Method::POST, &path, theirs).await.unwrap();
    let theirs = theirs["application_credential"]["id"].as_str().unwrap();

    rig.request("twin").apply(rig).await;
    rig.reports("twin", FAILURE, "kube-system has UID another").await;
    assert!(matches!(&credentials_of(rig, "twin").await[..], [only] if only.id == theirs));
    rig.annotate(REQUEST, "twin", "keyturn.dev/adopt", "true").await;
    minted(rig, "twin", |found| found.id != theirs).await;
    rig.remove_request("twin").await;
}

async fn a_restricted_root_is_named_as_the_cause(rig: &Rig) {
    let before = rig.secret("app/first").await.unwrap();
    rig.set_root(&rig.cloud.refused_root().await).await;
    rig.reports("first", FAILURE, "was deleted").await;
    rig.set_root(&rig.cloud.application_root(&rig.cloud.user(), false).await).await;
    rig.request("third").apply(rig).await;
    rig.reports("third", FAILURE, "the root is a restricted application credential").await;
    holds(rig, "first", &before).await;

    rig.set_root(&rig.cloud.password_root(&rig.cloud.user())).await;
    let (secret, _) = minted(rig, "third", |_| true).await;
    assert!(!secret[CLOUDS_YAML].contains(&rig.cloud.user().password));
    rig.remove_request("third").await;
}

async fn an_edited_secret_steers_no_call(rig: &Rig, controller: &Controller) {
    let elsewhere = OpenStack::start().await;
    let before = rig.secret("app/first").await.unwrap();
    let mut edited = file(&before[CLOUDS_YAML].replace(&rig.cloud.url(), &elsewhere.url()));
    edited.insert("cacert".into(), elsewhere.ca_pem());
    std::fs::write(rig.cloud_ca_file(), rig.cloud.ca_pem() + &elsewhere.ca_pem()).unwrap();
    rig.put_secret("app/first", &edited).await;
    holds(rig, "first", &before).await;

    rig.delete("Secret", ROOT).await;
    controller.logged("unable to fetch root").await;
    let checks = rig.cloud.faults().on("Login").target(&key_id(&before).unwrap()).delay(Default::default());
    rig.put_secret("app/first", &edited).await;
    checks.hit(1).await;
    rig.set_root(&rig.root).await;
    holds(rig, "first", &before).await;
    assert_eq!(elsewhere.faults().calls(), []);
}

async fn a_root_of_another_user_or_project_replaces_the_credential(rig: &Rig) {
    let project = rig.cloud.create_project().await;
    rig.cloud.grant(&rig.cloud.user(), &project, "member").await;
    let in_project = |user: &User| {
        file(&rig.cloud.password_root(user)[CLOUDS_YAML].replace(rig.cloud.project(), &project))
    };
    rig.set_root(&in_project(&rig.cloud.user())).await;
    let told = rig.reports("first", FAILURE, &format!("OpenStack project {project}")).await;
    assert!(told["message"].to_string().contains(rig.cloud.project()), "{told}");
    rig.annotate("Secret", ROOT, "keyturn.dev/adopt", "true").await;
    let (old, _) = minted(rig, "first", |found| found.project_id == project).await;

    // An admin may revoke another user's credential, and does so only after the overlap.
    let admin = rig.cloud.create_user("admin").await;
    rig.annotate(REQUEST, "first", MAX_OVERLAP, "1h").await;
    rig.set_root(&rig.cloud.password_root(&admin)).await;
    rig.reports("first", FAILURE, "keyturn.dev/adopt=true").await;
    rig.annotate("Secret", ROOT, "keyturn.dev/adopt", "true").await;
    rig.reports("first", "Rotating", "waiting for max-overlap").await;
    rig.cloud.works(&old).await.unwrap();
    // A token that ends between two calls does not say that the admin may not ask.
    let expired = rig.cloud.faults().on("List*").target(&rig.cloud.user().id).times(1).error(401, "");
    rig.annotate(REQUEST, "first", MAX_OVERLAP, "0").await;
    let (old, _) = minted(rig, "first", |found| found.user_id == admin.id).await;
    expired.hit(1).await;
    assert!(rig.get("Secret", "app/first").await.unwrap()["metadata"]["annotations"][LEFT_BEHIND].is_null());

    // A plain member may not, so the Secret says what is left.
    let member = rig.cloud.create_user("member").await;
    rig.set_root(&rig.cloud.password_root(&member)).await;
    eventually("the new user's credential is published and the old one is named", || async {
        let secret = rig.get("Secret", "app/first").await?;
        let note = secret["metadata"]["annotations"][LEFT_BEHIND].to_string();
        ensure!(note.contains(&admin.id), "{note}");
        let (id, all) = (key_id(&testbed::data_of(&secret))?, credentials_of(rig, "first").await);
        ensure!(all.iter().any(|found| found.id == id && found.user_id == member.id), "{all:?}");
        Ok(())
    })
    .await;
    rig.cloud.works(&old).await.unwrap();
}
