//! The ledger, as a Secret in the home namespace.
//!
//! It is a Secret because it holds the staged key, and it must outlive a deletion of the request's own Secret.

use jiff::Timestamp;
use keyturn_common::{Key, digest};
use serde::{Deserialize, Serialize};

use super::version::{self, Unreadable};
use crate::ledger::{Item, Ledger, Reason, Staged, When};
use crate::secret::Secret;

/// The label of every ledger, and the annotation that holds it.
pub const LABEL: &str = "keyturn.dev/rotation";
pub const NAME_PREFIX: &str = "keyturn-rotation-";
const FORMAT: u64 = 2;
/// A release that knows no roles must leave such a ledger alone, and can go on with any other.
const WITH_ROLE: u64 = 3;

#[derive(Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Form {
    v: u64,
    pub request: Key,
    /// The name of the identity that its entries speak of, or empty.
    pub identity: String,
    #[serde(flatten)]
    pub ledger: Ledger,
    /// The value of `rotate` that the staged key answers. If the request's note is lost before that key is
    /// published, nothing else knows it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub trigger: Option<String>,
    /// Format 1 knew that a revocation's staged key was in no Secret yet.
    #[serde(skip)]
    pub is_withheld: bool,
}

pub fn name(request: &Key) -> String {
    format!("{NAME_PREFIX}{}", &digest::of([request.to_string()])[..24])
}

pub fn text(request: Key, identity: String, ledger: Ledger, trigger: Option<String>) -> String {
    // With no staged key, a later value can be answered without a write of the ledger.
    let trigger = trigger.filter(|_| ledger.staged_key().is_some());
    let v = if ledger.when(&Item::Role).is_some() { WITH_ROLE } else { FORMAT };
    serde_json::json!(Form { v, request, identity, ledger, trigger, is_withheld: false }).to_string()
}

/// Whatever its format.
pub fn request_of(secret: &Secret) -> Option<Key> {
    let text = secret.metadata.annotation(LABEL)?;
    Key::deserialize(&text.parse::<serde_json::Value>().ok()?["request"]).ok()
}

/// `staged` is the id of the key in the Secret's data.
pub fn read(secret: &Secret, staged: Option<String>) -> Result<Form, Unreadable> {
    let text = secret.metadata.annotation(LABEL).ok_or(Unreadable::Damaged)?;
    match version::version(text)? {
        1 => version::read::<Format1>(text, 1).map(|record| record.migrate(staged)),
        _ => version::read_any(text, &[FORMAT, WITH_ROLE]),
    }
}

#[derive(Deserialize)]
struct Format1 {
    request: Key,
    identity: String,
    reason: Reason,
    trigger: Option<String>,
    /// The keys that there were at the start.
    old: Vec<String>,
    started: Timestamp,
    published: Option<Timestamp>,
    /// The Secret was deleted meanwhile, so the staged key is to be revoked in its turn.
    again: bool,
}

impl Format1 {
    fn migrate(self, staged: Option<String>) -> Form {
        let Self { request, identity, reason, trigger, old, started, published, again } = self;
        let mut ledger = Ledger { reason: Some(reason), published, ..Default::default() };
        let when = match (reason, published) {
            (Reason::Revocation, _) => When::Revoked(started),
            (_, None) => When::Replaced,
            (_, Some(_)) => When::Drained,
        };
        old.into_iter().for_each(|id| ledger.set(Item::Key(id), when));
        match (reason, staged) {
            (Reason::ModeChange, _) if identity.is_empty() => ledger.set(Item::Application, When::Drained),
            (Reason::ModeChange, _) => ledger.set(Item::Identity, When::Drained),
            (_, Some(id)) if again => {
                ledger.revoke(Item::Key(id), started);
                ledger.ask_for_key(reason, started);
            }
            (_, key) => ledger.staged = Some(Staged { key, since: started }),
        }
        let is_withheld = reason == Reason::Revocation && published.is_none();
        Form { v: FORMAT, request, identity, ledger, trigger, is_withheld }
    }
}

#[cfg(test)]
mod tests {
    use kube::ResourceExt;
    use serde_json::{Value, json};

    use super::*;

    const TIME: &str = "2030-01-01T00:00:00Z";

    fn open(stored: &Value, staged: Option<&str>) -> Result<Form, Unreadable> {
        let mut secret = Secret::default();
        secret.annotations_mut().insert(LABEL.into(), stored.to_string());
        read(&secret, staged.map(str::to_owned))
    }

    #[test]
    fn format_2_opens_whole_and_a_later_one_does_not_open() {
        let stored = json!({
            "v": 2, "request": {"namespace": "n", "name": "r"}, "identity": "u", "reason": "mode_change",
            "staged": {"key": "k", "since": TIME}, "movingFrom": {"namespace": "n", "name": "s"}, "published": TIME,
            "sighting": {"released": TIME}, "reenabled": TIME, "trigger": "t",
            "retiring": [
                {"item": {"key": "c"}, "when": "disabling"}, {"item": {"key": "d"}, "when": {"disabled": TIME}},
                {"item": {"key": "a"}, "when": "replaced"}, {"item": {"key": "b"}, "when": {"lost": TIME}},
                {"item": "identity", "when": "drained"}, {"item": "application", "when": {"revoked": TIME}},
                {"item": {"secret": {"namespace": "n", "name": "s"}}, "when": "drained"},
            ],
        });
        let Form { request, identity, ledger, trigger, .. } = open(&stored, None).unwrap();
        assert_eq!(text(request, identity, ledger, trigger).parse::<Value>().unwrap(), stored);
        assert_eq!(open(&json!({"v": 4}), None), Err(Unreadable::Version(4)));
    }

    #[test]
    fn a_ledger_with_a_role_has_format_3() {
        let mut ledger = Ledger::default();
        ledger.drain(Item::Role);
        let stored: Value = text(Key::new("n", "r"), String::new(), ledger.clone(), None).parse().unwrap();
        assert_eq!((&stored["v"], &stored["retiring"][0]["item"]), (&json!(3), &json!("role")));
        assert_eq!(open(&stored, None).unwrap().ledger, ledger);
    }

    #[test]
    fn each_kind_of_format_1_record_keeps_what_it_owed() {
        let time: Timestamp = TIME.parse().unwrap();
        let migrated = |identity: &str, reason: &str, published: Option<&str>, again: bool| {
            let stored = json!({
                "v": 1, "request": {"namespace": "n", "name": "r"}, "identity": identity, "reason": reason,
                "trigger": "t", "old": ["a"], "started": TIME, "published": published, "again": again,
            });
            open(&stored, Some("b")).unwrap().ledger
        };
        let key = |id: &str| Item::Key(id.into());
        assert_eq!(migrated("u", "age", None, false).when(&key("a")), Some(When::Replaced));
        let waiting = migrated("u", "demand", Some(TIME), false);
        assert_eq!((waiting.when(&key("a")), waiting.published), (Some(When::Drained), Some(time)));
        assert_eq!(waiting.staged_key(), Some("b"));
        let twice = migrated("u", "revocation", Some(TIME), true);
        assert!(twice.awaits_key() && twice.when(&key("b")) == Some(When::Revoked(time)));
        assert_eq!(migrated("u", "mode_change", None, false).when(&Item::Identity), Some(When::Drained));
        assert_eq!(migrated("", "mode_change", None, false).when(&Item::Application), Some(When::Drained));
    }
}
