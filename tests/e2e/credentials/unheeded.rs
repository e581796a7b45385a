//! What has no effect gets one Warning Event, on the object that has it.

use anyhow::ensure;
use serde_json::{Value, json};
use testbed::{HOME, REQUEST, eventually, object};

use crate::fixtures::*;

const LEGACY: &str = "cloud-credential-operator-config";

/// The object, and a part of the message.
const FINDINGS: [(&str, &str, &str); 9] = [
    (
        REQUEST,
        "typed",
        "keyturn.dev/maxage is not known and has no effect; did you mean keyturn.dev/max-age?",
    ),
    (REQUEST, "typed", "keyturn.dev/rotate has no effect, since the Secret is a copy of the root"),
    (REQUEST, "typed", "stsIAMRoleARN has no effect outside token mode"),
    ("Secret", "app/typed", "keyturn.dev/revoke has no effect on a request's Secret"),
    ("Secret", ROOT, "keyturn.dev/revoke has no effect on the root Secret"),
    ("Secret", ROOT, "keyturn.dev/verify is \"no\""),
    ("Secret", ROOT, "aws_region"),
    ("CloudCredential", "cluster", "did you mean keyturn.dev/keep-disabled?"),
    ("ConfigMap", LEGACY, "did you mean disabled?"),
];

#[tokio::test]
async fn what_has_no_effect_is_reported_once() {
    let mut rig = Rig::start(testbed::Aws::start()).await;
    rig.set_mode("Passthrough").await;
    rig.root.insert("aws_region".into(), "us-east-1".into());
    rig.set_root(&rig.root).await;
    rig.annotate("Secret", ROOT, "keyturn.dev/revoke", "1").await;
    let builder = rig.cred_controller().args(["--request-namespaces=all"]).env("KEYTURN_REGOIN", "us-east-1");
    let controller = builder.lead().await;
    controller.logged("did you mean KEYTURN_REGION?").await;

    let request = rig.request("typed").provider("stsIAMRoleARN", "arn:aws:iam::123456789012:role/typed");
    request.annotation("keyturn.dev/maxage", "90d").annotation("keyturn.dev/rotate", "1").apply(&rig).await;
    rig.provisioned("typed").await;
    rig.annotate("Secret", "app/typed", "keyturn.dev/revoke", "1").await;
    rig.annotate("Secret", ROOT, "keyturn.dev/verify", "no").await;
    rig.annotate("CloudCredential", "cluster", "keyturn.dev/keep_disabled", "1d").await;
    rig.create(object("ConfigMap", &format!("{HOME}/{LEGACY}"), json!({"data": {"disable": "true"}}))).await;
    each_is_told_once(&rig).await;

    // Every object is looked at again, and the last finding shows that it has been.
    for (kind, key, _) in FINDINGS {
        rig.annotate(kind, key, "example.com/touched", "true").await;
    }
    rig.request("marker").annotation("keyturn.dev/colour", "blue").apply(&rig).await;
    rig.has_event("marker", "Warning", "keyturn.dev/colour").await;
    rig.quiet().await;
    each_is_told_once(&rig).await;
    let events = rig.list("Event", "").await.unwrap();
    assert_eq!(events.iter().filter(|event| event["reason"] == "NoEffect").count(), FINDINGS.len() + 1);
}

async fn each_is_told_once(rig: &Rig) {
    for (kind, key, text) in FINDINGS {
        eventually(&format!("{kind} {key} has one Warning about {text:?}"), || async {
            let events = rig.events(kind, key).await?;
            let tells = |event: &&Value| {
                event["type"] == "Warning" && event["message"].as_str().is_some_and(|it| it.contains(text))
            };
            ensure!(events.iter().filter(tells).count() == 1, "it has {events:?}");
            Ok(())
        })
        .await;
    }
}
