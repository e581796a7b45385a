//! Kubernetes Events, sent in the background so that they never slow or fail a reconcile.

use std::collections::HashMap;
use std::hash::{BuildHasher, RandomState};
use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;
use k8s_openapi::api::core::v1::ObjectReference;
use k8s_openapi::api::events::v1 as api;
use kube::{Api, Client};
use serde_json::json;
use tokio::sync::mpsc;
use tokio::time::Instant;

use crate::api::MetadataOf;
use crate::task::{self, Task};
use crate::{apiserver, text};

const BACKLOG: usize = 256;
/// At most 25 a second, which leaves the API server to the real work in a bulk change.
const SPACING: Duration = Duration::from_millis(40);
const REPEAT_AFTER: Duration = Duration::from_secs(600);

/// The object that an Event is about, as `Resource::object_ref` gives it.
pub type Subject = ObjectReference;

struct Event {
    subject: Subject,
    warning: bool,
    reason: &'static str,
    note: String,
}

/// The same warning is sent once in ten minutes. When the backlog is full, Events are dropped.
#[derive(Clone)]
pub struct Events {
    backlog: mpsc::Sender<Event>,
    _sender: Arc<Task>,
}

impl Events {
    pub fn new(client: Client, controller: &'static str, instance: String) -> Self {
        let (backlog, events) = mpsc::channel(BACKLOG);
        Self {
            backlog,
            _sender: Arc::new(task::essential("events", send(client, controller, instance, events))),
        }
    }

    pub fn normal(&self, subject: Subject, reason: &'static str, note: impl AsRef<str>) {
        self.push(subject, false, reason, note.as_ref());
    }

    pub fn warning(&self, subject: Subject, reason: &'static str, note: impl AsRef<str>) {
        self.push(subject, true, reason, note.as_ref());
    }

    fn push(&self, subject: Subject, warning: bool, reason: &'static str, note: &str) {
        if self.backlog.try_send(Event { subject, warning, reason, note: text::bounded(note, 1024) }).is_err()
        {
            tracing::debug!(reason, "dropped an Event: too many are waiting");
        }
    }
}

async fn send(client: Client, controller: &'static str, instance: String, mut events: mpsc::Receiver<Event>) {
    let (hasher, mut warned) = (RandomState::new(), HashMap::new());
    while let Some(event) = events.recv().await {
        let fingerprint = hasher.hash_one((&event.subject.uid, event.warning, event.reason, &event.note));
        warned.retain(|_, at: &mut Instant| at.elapsed() < REPEAT_AFTER);
        if warned.contains_key(&fingerprint) {
            continue;
        }
        let name = event.subject.name.as_deref().unwrap_or_default();
        let now = Timestamp::now();
        let stem = name[..name.floor_char_boundary(200)].trim_end_matches(['.', '-']);
        let body = json!({
            "metadata": {"name": format!("{stem}.{:x}", now.as_nanosecond())},
            "eventTime": format!("{now:.6}"),
            "type": if event.warning { "Warning" } else { "Normal" },
            "reason": event.reason,
            "action": "Reconcile",
            "note": event.note,
            "reportingController": format!("keyturn.dev/{controller}"),
            "reportingInstance": text::bounded(&instance, 128),
            "regarding": event.subject,
        });
        let namespace = event.subject.namespace.as_deref().unwrap_or("default");
        let api = Api::<MetadataOf<api::Event>>::namespaced(client.clone(), namespace);
        match apiserver::create(&api, &body).await {
            Ok(_) if event.warning => drop(warned.insert(fingerprint, Instant::now())),
            Ok(_) => {}
            Err(error) => tracing::debug!(error = apiserver::describe(&error), "could not send an Event"),
        }
        tokio::time::sleep(SPACING).await;
    }
}
