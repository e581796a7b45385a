//! What is said about one request and its keys, as a pure function. The fields are the members of the JSON output.

use jiff::Timestamp;
use keyturn_common::Key;
use keyturn_common::api::request::CredentialsRequest;
use keyturn_common::duration;
use keyturn_rules::inspect::row::{FEDERATE, Row};
use keyturn_rules::inspect::snapshot::Snapshot;
use keyturn_rules::phases::PAUSED;
use keyturn_rules::policy::{Defaults, Policy};
use keyturn_rules::stored::history::{self, PastKey};
use keyturn_rules::stored::state::State;
use serde::Serialize;

const MINT: &str = "mint";
pub const PASSTHROUGH: &str = "passthrough";
/// The states of a key: in the Secret, not yet in it, replaced and still working, and disabled or deleted.
const CURRENT: &str = "current";
pub const STAGED: &str = "staged";
const OLD: &str = "old";
pub const RETIRED: &str = "retired";

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Item {
    #[serde(flatten)]
    pub row: Row,
    pub next_rotation: Option<Timestamp>,
    pub paused: bool,
    /// The newest comes first.
    pub keys: Vec<KeyRow>,
    /// The publication by which the holders of an old key are told.
    #[serde(skip)]
    pub draining_since: Option<Timestamp>,
    #[serde(skip)]
    pub request: CredentialsRequest,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct KeyRow {
    /// `None` for a key that Keyturn has not described, or only in a Secret that is hidden.
    pub id: Option<String>,
    pub state: &'static str,
    pub made: Option<Timestamp>,
    pub age_seconds: Option<u64>,
    pub due: Option<Timestamp>,
    pub published: Option<Timestamp>,
    pub retired: Option<Timestamp>,
    pub why: Option<String>,
    pub asked_by: Option<String>,
}

impl Item {
    pub fn of(request: CredentialsRequest, snapshot: &Snapshot, defaults: &Defaults, now: Timestamp) -> Self {
        let mut row = Row::of(&request, snapshot, now);
        let status = request.status.clone().unwrap_or_default();
        let stated = [MINT, FEDERATE, PASSTHROUGH, "token", "manual"]
            .into_iter()
            .find(|it| status.mode.as_deref() == Some(*it));
        let has_role = row.role.is_some() && !row.awaits_role;
        let guessed = has_role.then_some(FEDERATE).or(row.identity.as_ref().map(|_| MINT));
        row.mode = row.mode.or(stated).or(guessed);
        let state = snapshot.secret_of(&request).and_then(State::of);
        let time = |text: &Option<String>| text.as_ref().and_then(|text| text.parse::<Timestamp>().ok());
        let mut keys = keys(history::read(&request), state.as_ref(), row.mode == Some(MINT));
        let policy = Policy::read(&request.metadata, defaults).ok();
        let mut next_rotation = time(&status.next_rotation);
        let mut published = None;
        if let Some(key) = keys.iter_mut().find(|key| key.state == CURRENT) {
            // Whoever uses the Secret can edit its state, so that is believed last.
            key.made = key.made.or(time(&status.key_created)).or(state.as_ref().map(|state| state.created));
            // OpenShift's CRD drops the field.
            if status.observed_generation.is_none()
                && let (Some(policy), Some(id)) = (&policy, &key.id)
            {
                next_rotation = key.made.and_then(|made| policy.rotate_at(id, Some(made), now));
            }
            (key.due, published) = (next_rotation, key.published);
            row.key_age_seconds = key.made.map(|made| duration::until(now, made).as_secs());
        }
        for key in &mut keys {
            key.age_seconds = key.made.map(|made| duration::until(now, made).as_secs());
        }
        let draining_since = match &state {
            Some(state) => state.draining_since,
            None => published.filter(|_| keys.iter().any(|key| key.state == OLD)),
        };
        let is_held = row.rotation.as_ref().is_some_and(|rotation| rotation.phase == PAUSED);
        let paused = is_held || policy.is_some_and(|policy| policy.paused);
        Self { row, next_rotation, paused, keys, draining_since, request }
    }

    pub fn key(&self) -> Key {
        self.request.metadata.key()
    }

    pub fn is_minted(&self) -> bool {
        self.row.mode == Some(MINT)
    }

    pub fn is_federated(&self) -> bool {
        self.row.mode == Some(FEDERATE)
    }

    pub fn current_id(&self) -> Option<&str> {
        self.keys.iter().find(|key| key.state == CURRENT)?.id.as_deref()
    }
}

/// The history, and the keys that only the Secret's state tells of. A minted request always has a current key.
fn keys(mut past: Vec<PastKey>, state: Option<&State>, is_minted: bool) -> Vec<KeyRow> {
    let of_history =
        || past.iter().find(|key| key.retired.is_none() && !key.is_staged()).map(|key| key.id.clone());
    let current = state.map(|state| state.key.clone()).filter(|id| !id.is_empty()).or_else(of_history);
    let current = is_minted.then(|| current.unwrap_or_default());
    if let Some(id) = current.clone().filter(|id| past.iter().all(|key| key.id != *id)) {
        past.insert(0, PastKey { id, ..Default::default() });
    }
    for id in state.iter().flat_map(|state| state.rotation.iter().flatten()) {
        if past.iter().all(|key| key.id != *id) {
            past.push(PastKey { id: id.clone(), ..Default::default() });
        }
    }
    let row = |key: PastKey| {
        let state = if current.as_ref() == Some(&key.id) {
            CURRENT
        } else if key.retired.is_some() {
            RETIRED
        } else if key.is_staged() {
            STAGED
        } else {
            OLD
        };
        let PastKey { id, made, published, retired, why, asked_by } = key;
        let id = Some(id).filter(|id| !id.is_empty());
        KeyRow { id, state, made, age_seconds: None, due: None, published, retired, why, asked_by }
    };
    past.into_iter().map(row).collect()
}

#[cfg(test)]
mod tests {
    use keyturn_common::api::request::{OWNER_LABEL, STATE};
    use keyturn_rules::secret::Secret;
    use serde_json::{Value, json};

    use super::*;

    const T0: &str = "1970-01-01T00:00:00Z";
    const T1: &str = "1970-01-01T00:01:00Z";

    /// At second 100, with a status that OpenShift's CRD has pruned.
    fn item(history: Value, state: Option<Value>) -> Item {
        let request = json!({
            "metadata": {"namespace": "n", "name": "a", "annotations": {"keyturn.dev/max-age": "1000s"}},
            "spec": {"secretRef": {"name": "s"}, "providerSpec": {"kind": "AWSProviderSpec"}},
            "status": {
                "provisioned": true, "lastSyncGeneration": 0,
                "providerStatus": {"user": "u", "keyturnHistory": history},
            },
        });
        let secrets = state.map(|state| {
            let secret = json!({"metadata": {"annotations": {OWNER_LABEL: "n/a", STATE: state.to_string()}}});
            [(Key::new("n", "s"), serde_json::from_value::<Secret>(secret).unwrap())].into()
        });
        let snapshot = Snapshot { secrets, ..Default::default() };
        let request = serde_json::from_str(&request.to_string()).unwrap();
        Item::of(request, &snapshot, &Defaults::default(), Timestamp::from_second(100).unwrap())
    }

    #[test]
    fn the_status_alone_tells_the_keys_apart_and_when_the_next_is_due() {
        let item = item(
            json!([
                {"id": "d", "why": "age"}, {"id": "c", "why": "age", "made": T1, "published": T1},
                {"id": "b", "made": T0}, {"id": "a", "retired": T0},
            ]),
            None,
        );
        assert_eq!(Vec::from_iter(item.keys.iter().map(|key| key.state)), [STAGED, CURRENT, OLD, RETIRED]);
        assert_eq!((item.row.key_age_seconds, item.draining_since), (Some(40), T1.parse().ok()));
        assert!((960..=1060).contains(&item.next_rotation.unwrap().as_second()));
    }

    #[test]
    fn an_edit_of_the_secret_hides_neither_a_key_nor_its_age() {
        for id in ["real", "forged"] {
            let state = json!({"v": 1, "identity": "u", "key": id, "digest": "", "created": T1});
            let item = item(json!([{"id": "real", "made": T0}]), Some(state));
            assert!(item.keys.iter().any(|key| key.age_seconds == Some(100) && key.state != RETIRED), "{id}");
        }
    }

    #[test]
    fn a_key_that_nothing_describes_is_listed_without_an_age() {
        let keys = item(json!([]), None).keys;
        assert!(matches!(&keys[..], [KeyRow { id: None, state: CURRENT, age_seconds: None, .. }]));
    }
}
