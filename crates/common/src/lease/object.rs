//! What a Lease says, and what we write into one.

use std::time::Duration;

use jiff::Timestamp;
use k8s_openapi::api::coordination::v1 as coordination;
use kube::core::ObjectMeta;
use kube::{Client, Resource, ResourceExt};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use tokio::time::Instant;

use super::identity;
use crate::watch::{Cache, Watch};

const VERSION_ANNOTATION: &str = "keyturn.dev/version";

/// One version of a Lease. It keeps the whole object, since a write replaces that.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, Resource)]
#[resource(inherit = coordination::Lease)]
pub struct Lease {
    pub(super) metadata: Box<ObjectMeta>,
    #[serde(default)]
    pub(super) spec: Value,
}

impl Lease {
    pub(super) fn blank(name: &str) -> Self {
        let metadata = ObjectMeta { name: Some(name.to_owned()), ..Default::default() };
        Self { metadata: metadata.into(), spec: Value::Null }
    }

    pub fn name(&self) -> &str {
        self.metadata.name.as_deref().unwrap_or_default()
    }

    /// `None` once released.
    pub fn holder(&self) -> Option<&str> {
        self.spec["holderIdentity"].as_str().filter(|holder| !holder.is_empty())
    }

    pub fn is_held_by_keyturn(&self) -> bool {
        self.holder().is_some_and(identity::is_keyturn)
    }

    /// The release that its holder runs, if that is Keyturn.
    pub fn version(&self) -> Option<&str> {
        self.annotations().get(VERSION_ANNOTATION).map(String::as_str).filter(|_| self.is_held_by_keyturn())
    }

    /// The duration that the Lease states, or a minute.
    pub fn duration(&self) -> Duration {
        let stated = self.spec["leaseDurationSeconds"].as_u64().filter(|seconds| *seconds > 0);
        Duration::from_secs(stated.unwrap_or(60).min(i32::MAX as u64))
    }

    /// By the holder's clock, so comparable only with other times from the holder's node.
    pub(super) fn acquired(&self) -> Option<Timestamp> {
        self.spec["acquireTime"].as_str()?.parse().ok()
    }

    /// By the holder's clock, so no proof that the holder is alive or dead.
    pub fn renewed(&self) -> Option<Timestamp> {
        self.spec["renewTime"].as_str()?.parse().ok()
    }

    pub(super) fn revision(&self) -> u64 {
        self.metadata.resource_version.as_ref().and_then(|text| text.parse().ok()).unwrap_or(0)
    }

    /// This Lease, acquired or renewed. It keeps its `resourceVersion`, which makes the write conditional.
    pub(super) fn held_by(&self, holder: &str, version: &str, duration: Duration, now: Timestamp) -> Self {
        let (mut lease, now) = (self.clone(), format!("{now:.6}"));
        if self.holder() != Some(holder) {
            let transitions = lease.spec["leaseTransitions"].as_u64().map_or(0, |n| (n + 1) % (1 << 31));
            lease.spec["leaseTransitions"] = json!(transitions);
            lease.spec["acquireTime"] = json!(now);
        }
        lease.spec["holderIdentity"] = json!(holder);
        lease.spec["renewTime"] = json!(now);
        lease.spec["leaseDurationSeconds"] = json!(duration.as_secs_f64().ceil() as u64);
        lease.annotations_mut().insert(VERSION_ANNOTATION.to_owned(), version.to_owned());
        lease
    }

    pub(super) fn released(&self) -> Self {
        let mut lease = self.clone();
        lease.spec["holderIdentity"] = json!("");
        lease
    }
}

/// A Lease as an onlooker knows it. Its own timestamps are never used: they come from another clock.
#[derive(Clone, Debug)]
pub struct Sighting {
    pub lease: Lease,
    /// When this version was first seen.
    pub since: Instant,
}

impl PartialEq for Sighting {
    fn eq(&self, other: &Self) -> bool {
        self.lease == other.lease
    }
}

impl Sighting {
    /// When the holder's claim ends unless it is renewed. `None` if nobody holds the Lease.
    pub fn expires(&self) -> Option<Instant> {
        self.lease.holder().map(|_| self.since + self.lease.duration())
    }

    pub fn is_live(&self, now: Instant) -> bool {
        self.expires().is_some_and(|expires| now < expires)
    }
}

/// Every Lease of the namespace.
pub fn sightings(client: &Client, namespace: &str) -> Cache<Sighting> {
    Watch::new(client, namespace).cache_with(|lease| Some(Sighting { lease, since: Instant::now() }))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_holder_of_unknown_form_is_a_stranger_and_unknown_fields_outlast_our_write() {
        let theirs: Lease = serde_json::from_value(json!({
            "metadata": {"annotations": {VERSION_ANNOTATION: "9.0.0", "later": "kept"}},
            "spec": {"holderIdentity": "keyturn/v2/pod/uid", "leaseDurationSeconds": 90, "later": "kept"},
        }))
        .unwrap();
        assert_eq!((theirs.is_held_by_keyturn(), theirs.version()), (false, None));
        let sighting = Sighting { lease: theirs.clone(), since: Instant::now() };
        assert_eq!(sighting.expires(), Some(sighting.since + Duration::from_secs(90)));

        let ours = json!(theirs.held_by("me", "1.0.0", Duration::from_secs(60), Timestamp::UNIX_EPOCH));
        assert_eq!([&ours["metadata"]["annotations"]["later"], &ours["spec"]["later"]], ["kept", "kept"]);
    }
}
