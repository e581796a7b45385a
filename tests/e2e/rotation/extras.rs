//! `secret-labels` and `secret-annotations`.

use anyhow::ensure;
use serde_json::{Value, json};
use testbed::{Aws, Rig, eventually};

use crate::fixtures::*;

const LABELS: &str = "keyturn.dev/secret-labels";
const ANNOTATIONS: &str = "keyturn.dev/secret-annotations";

pub async fn all(rig: &Rig<Aws>) {
    let mut request = Minted::new(rig, "extras", "0").await;
    labels_and_annotations_come_back_with_the_secret_and_others_survive(&mut request).await;
    bad_ones_are_refused_by_name(&request).await;
    request.delete().await;
}

/// A null stands for an absent key.
async fn carries(request: &Minted<'_, Aws>, expected: &[(&str, &str, Value)]) {
    eventually(&format!("the Secret carries {expected:?}"), || async {
        let meta = request.rig.get("Secret", &request.target()).await?["metadata"].take();
        ensure!(expected.iter().all(|(part, key, value)| meta[part][key] == *value), "{meta}");
        Ok(())
    })
    .await;
}

async fn labels_and_annotations_come_back_with_the_secret_and_others_survive(request: &mut Minted<'_, Aws>) {
    request.set(LABELS, r#"{"team": "web", "tier": "gold"}"#).await;
    request.set(ANNOTATIONS, r#"{"example.com/note": "a \"b\""}"#).await;
    let (team, note) =
        (("labels", "team", json!("web")), ("annotations", "example.com/note", json!("a \"b\"")));
    carries(request, &[team.clone(), note.clone(), ("labels", "tier", json!("gold"))]).await;

    request.rig.delete("Secret", &request.target()).await;
    request.rotated().await;
    carries(request, &[team.clone(), note.clone()]).await;

    let others =
        json!({"metadata": {"labels": {"theirs": "1", "team": "edited"}, "annotations": {"theirs": "2"}}});
    request.rig.patch("Secret", &request.target(), others).await;
    request.set(LABELS, r#"{"team": "web"}"#).await;
    request.trigger().await;
    request.rotated().await;
    let theirs = [("labels", "theirs", json!("1")), ("annotations", "theirs", json!("2"))];
    carries(request, &[&theirs[..], &[team, note, ("labels", "tier", Value::Null)]].concat()).await;
}

async fn bad_ones_are_refused_by_name(request: &Minted<'_, Aws>) {
    for (text, problem) in [
        ("team=web", "secret-annotations must be a JSON object"),
        (r#"{"keyturn.dev/state": "{}"}"#, r#"may not set "keyturn.dev/state""#),
        (r#"{"cloudcredential.openshift.io/credentials-request": "a/b"}"#, r#"may not set "cloudcredential"#),
    ] {
        request.set(ANNOTATIONS, text).await;
        request.rig.reports(request.name, FAILURE, problem).await;
        request.assert_old_key_is_published().await;
    }
}
