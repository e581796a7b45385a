//! What a release had stored at one moment, as a file that can be loaded into another cluster.
//!
//! A load changes only what the new cluster dictates: UIDs, and all times by one amount, so that the
//! state is as young as it was. Keys and digests stay as they were captured.

use std::path::Path;

use anyhow::ensure;
use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use jiff::{SignedDuration, Timestamp};
use regex_lite::{Captures, Regex};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use crate::aws::SavedUser;
use crate::{Cluster, Data, eventually, key_of};

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Fixture {
    /// The moment, in words.
    pub about: String,
    pub captured: Timestamp,
    /// Of namespace `kube-system`.
    pub cluster_uid: String,
    /// An object comes before any that names its UID.
    pub objects: Vec<Value>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub users: Vec<SavedUser>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub consumer: Option<Consumer>,
}

/// A pod that read a Secret into its environment.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Consumer {
    pub pod: Value,
    pub created: Timestamp,
    pub holds: Data,
}

impl Consumer {
    pub async fn create(cluster: &Cluster, pod: Value, holds: Data) -> Self {
        let created = cluster.create(pod.clone()).await["metadata"]["creationTimestamp"].take();
        Self { pod, holds, created: serde_json::from_value(created).expect("a time of creation") }
    }

    pub fn key(&self) -> String {
        key_of(&self.pod)
    }
}

impl Fixture {
    /// Reads these objects, each given by kind and key.
    pub async fn capture(cluster: &Cluster, about: &str, objects: &[(&str, String)]) -> Self {
        let mut found = Vec::new();
        for (kind, key) in objects {
            found.push(readable(cluster.get(kind, key).await.expect("an object to capture")));
        }
        Self {
            about: about.to_owned(),
            captured: Timestamp::now(),
            cluster_uid: cluster_uid(cluster).await,
            objects: found,
            users: Vec::new(),
            consumer: None,
        }
    }

    pub fn write(&self, folder: &Path, name: &str) {
        let text = serde_json::to_string_pretty(self).expect("a fixture is JSON") + "\n";
        std::fs::write(folder.join(format!("{name}.json")), text).expect("write a fixture");
    }

    pub fn read(folder: &Path, name: &str) -> Self {
        let text = std::fs::read_to_string(folder.join(format!("{name}.json"))).expect("read a fixture");
        serde_json::from_str(&text).expect("a fixture")
    }

    /// Creates the pod and the objects, in place of any of the same names. Returns the fixture as it
    /// was loaded. Its users are the caller's to restore, and no controller may start before [`Self::is_due`].
    pub async fn load(self, cluster: &Cluster) -> Self {
        // A pod's age cannot be set, so every other time follows it.
        let (then, now) = match self.consumer.clone() {
            Some(Consumer { pod, created, holds }) => {
                (created, Consumer::create(cluster, pod, holds).await.created)
            }
            None => (self.captured, Timestamp::now()),
        };
        let shift = SignedDuration::from_secs(now.as_second() - then.as_second());
        let uid = cluster_uid(cluster).await;
        let mut loaded = self.edited(|text| shifted(text, shift).replace(&self.cluster_uid, &uid));
        for index in 0..loaded.objects.len() {
            let mut object = loaded.objects[index].clone();
            let old_uid = text_of(&object["metadata"]["uid"].take());
            cluster.delete(&text_of(&object["kind"]), &key_of(&object)).await;
            let new_uid = text_of(&cluster.create(object.clone()).await["metadata"]["uid"]);
            if object["status"].is_object() {
                cluster
                    .patch_status(&text_of(&object["kind"]), &key_of(&object), object["status"].clone())
                    .await;
            }
            loaded = loaded.edited(|text| text.replace(&old_uid, &new_uid));
        }
        loaded
    }

    /// Waits until none of its times lies in the future.
    pub async fn is_due(&self) {
        eventually("the moment of the capture has come", || async {
            ensure!(Timestamp::now() >= self.captured, "it is {}", self.captured);
            Ok(())
        })
        .await;
    }

    /// Works on the text, since much of what is stored is JSON within a string.
    fn edited(&self, edit: impl FnOnce(&str) -> String) -> Self {
        serde_json::from_str(&edit(&json!(self).to_string())).expect("a fixture")
    }
}

fn text_of(value: &Value) -> String {
    value.as_str().expect("a string").to_owned()
}

async fn cluster_uid(cluster: &Cluster) -> String {
    text_of(&cluster.get("Namespace", "kube-system").await.expect("read kube-system")["metadata"]["uid"])
}

/// Without what the API server sets anew, and with a Secret's text in the clear.
fn readable(mut object: Value) -> Value {
    let metadata = object["metadata"].as_object_mut().expect("metadata");
    for field in ["creationTimestamp", "generation", "managedFields", "resourceVersion"] {
        metadata.remove(field);
    }
    if object["kind"] == "Secret" {
        let data = object.as_object_mut().and_then(|fields| fields.remove("data")).unwrap_or_default();
        for (key, value) in data.as_object().into_iter().flatten() {
            match String::from_utf8(BASE64_STANDARD.decode(text_of(value)).expect("base64 in a Secret")) {
                Ok(text) => object["stringData"][key] = text.into(),
                Err(_) => object["data"][key] = value.clone(),
            }
        }
    }
    object
}

/// Moves every time in `text`, and keeps its fraction of a second as it is written.
fn shifted(text: &str, shift: SignedDuration) -> String {
    let times = Regex::new(r"\d{4}-\d\d-\d\dT\d\d:\d\d:\d\d").expect("a pattern");
    let later = |found: &Captures<'_>| {
        let time: Timestamp = format!("{}Z", &found[0]).parse().expect("a time");
        (time + shift).strftime("%FT%T").to_string()
    };
    times.replace_all(text, later).into_owned()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn times_move_and_their_fractions_and_plain_dates_stay() {
        let moved =
            shifted(r#"{\"at\":\"2030-01-01T23:59:59.25Z\"} 2012-10-17"#, SignedDuration::from_secs(2));
        assert_eq!(moved, r#"{\"at\":\"2030-01-02T00:00:01.25Z\"} 2012-10-17"#);
    }
}
