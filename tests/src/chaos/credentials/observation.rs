//! What can be seen of a request and its cloud from outside, and what the design says it must be.

use std::cmp::Ordering;
use std::collections::BTreeSet;

use anyhow::Result;
use serde_json::{Value, json};

use super::federation::{self, Federated};
use super::holds::Holds;
use super::life::State;
use super::root::ROOT_LEDGER;
use super::shards::{CLAIM, SHARDS};
use super::{Lane, Life, Subject};
use crate::chaos::fleet::{BESIDE_LEASE, CRED_LEASE};
use crate::chaos::point::ISSUER_RECORD;
use crate::chaos::promises::{Kept, Promise};
use crate::chaos::snapshot::Snapshot;
use crate::workload::{self, RESTARTER_KEY};
use crate::{APP, Data, HOME, Identity, REQUEST, Rig, data_of};

const HAND_MADE: &str = "hand-made";

/// What was there before any request.
#[derive(Default)]
pub struct Foreign {
    secret: Value,
    identities: Vec<Identity>,
    grants: BTreeSet<String>,
    federated: Federated,
}

impl Foreign {
    pub async fn plant<C: Subject>(rig: &Rig<C>) -> Self {
        let key = format!("{APP}/{HAND_MADE}");
        rig.put_secret(&key, [("note", "not for Keyturn")]).await;
        let secret = rig.get("Secret", &key).await.expect("read a Secret");
        let (identities, grants) = (rig.cloud.identities().await, rig.cloud.grants().await);
        Self { secret, identities, grants, federated: Federated::read(rig).await }
    }
}

fn members(object: &Value) -> Vec<&String> {
    object.as_object().into_iter().flatten().map(|(name, _)| name).collect()
}

fn true_conditions(object: &Value) -> Vec<&str> {
    let conditions = object["status"]["conditions"].as_array().into_iter().flatten();
    let raised = conditions.filter(|condition| condition["status"] == "True");
    raised.filter_map(|condition| condition["type"].as_str()).collect()
}

fn name_of(object: &Value) -> &str {
    object["metadata"]["name"].as_str().unwrap_or_default()
}

impl<C: Subject> Lane<C> {
    /// The name and data of each Secret that is published.
    pub(super) async fn published(&self) -> Result<Vec<(String, Data)>> {
        let mut secrets = self.rig.list("Secret", APP).await?;
        secrets.retain(|secret| name_of(secret) != HAND_MADE);
        Ok(secrets.iter().map(|secret| (name_of(secret).to_owned(), data_of(secret))).collect())
    }

    pub(super) async fn snapshot(&self, end: State) -> Kept<Snapshot> {
        let fleet = &self.harness.fleet;
        // In mode Manual a leader may have no call to make.
        let work = match end {
            _ if end.is_manual() => "keyturn_reconciles_total",
            _ if end.is_yielding() => "keyturn_leader",
            _ => "keyturn_cloud_calls_total",
        };
        let is_led = fleet.is_led(end.lease(), work).await?;
        let is_yielding =
            fleet.reports(BESIDE_LEASE, r#"keyturn_standing_by{reason="mode_not_manual"}"#).await;
        let is_manual = matches!(end, State::Manual | State::ManualOwing)
            && fleet.reports(CRED_LEASE, r#"cco_credentials_mode{mode="manual"}"#).await;
        let mut shards_led = 0;
        for shard in SHARDS {
            shards_led += usize::from(fleet.reports(shard.lease, "keyturn_leader").await);
        }
        let list = async |kind, namespace| self.rig.list(kind, namespace).await.expect("list objects");
        let (mut identities, grants) = (self.rig.cloud.identities().await, self.rig.cloud.grants().await);
        let mut secrets = list("Secret", APP).await;
        let root = self.rig.get("Secret", self.rig.cloud.root_secret()).await.expect("read the root");
        self.check_foreign(&secrets, &root, &identities, &grants)?;
        let made = Federated::read(&*self.rig).await.without(&self.foreign.federated)?;
        secrets.retain(|secret| name_of(secret) != HAND_MADE);
        identities.retain(|identity| !self.foreign.identities.contains(identity));

        let general = |text: &str| {
            let names = identities.iter().flat_map(|it| [it.name.clone(), it.name.replace('-', "_")]);
            names
                .fold(text.to_owned(), |text, name| text.replace(&name, "IDENTITY"))
                .replace(&self.name, "REQUEST")
        };
        let holder = |secret: &Value| match C::key_id(&data_of(secret)) {
            _ if C::names_role(&data_of(secret)) => "the role",
            None if made.is_named_by(&data_of(secret)) => "its own role",
            id if id == C::key_id(&self.roots[0]) => "the root",
            Some(id) if identities.iter().any(|identity| identity.keys.contains(&id)) => "its own key",
            _ => "something else",
        };
        let form = |secret: &Value| {
            let metadata = &secret["metadata"];
            let state = metadata["annotations"]["keyturn.dev/state"].as_str().unwrap_or_default();
            json!({
                "keys": members(&secret["data"]),
                "labels": metadata["labels"],
                "annotations": members(&metadata["annotations"]),
                "rotating": !serde_json::from_str::<Value>(state).unwrap_or_default()["rotation"].is_null(),
            })
        };
        let status = |request: &Value| {
            let (metadata, status) = (&request["metadata"], &request["status"]);
            let mut named = members(&status["providerStatus"]);
            named.retain(|name| {
                !["apiVersion", "kind", "keyturnSettings", "keyturnHistory"].contains(&name.as_str())
            });
            json!({
                "provisioned": status["provisioned"] == true && status["lastSyncGeneration"] == metadata["generation"],
                "conditions": true_conditions(request),
                "names an identity": !named.is_empty(),
                "finalizers": metadata["finalizers"],
                "claimed by": match metadata["annotations"][CLAIM].as_str() {
                    Some(shard) if shard == self.shards[0].name => Some("its shard"),
                    other => other,
                },
            })
        };
        let operators = if end == State::Reported { list("ClusterOperator", "").await } else { Vec::new() };
        let operator = |operator: &Value| {
            let mut conditions = true_conditions(operator);
            conditions.retain(|kind| *kind != "Upgradeable");
            let current = operator["status"]["versions"][0]["version"] == self.harness.fleet.version();
            json!({"current": current, "conditions": conditions})
        };
        let records = list("Secret", end.home()).await;
        let owed = if end == State::Followed { workload::owed(&self.rig).await } else { json!([]) };
        let is_disabled = end == State::Disabled && self.rig.cloud.works(&self.retired).await.is_err();
        let of_root = self.root_facts(&root).await;
        let of_roles = self.federation_facts(&made, &general).await;
        Ok(Snapshot::default().with(of_roles).with([
            ("the root's rotation", of_root),
            ("the retired key is disabled", is_disabled.into()),
            ("it was enabled again", (self.was_reenabled == Some(true)).into()),
            ("times that the rotation was held", self.holds.seen.into()),
            ("keys of each identity", identities.iter().map(|identity| identity.keys.len()).collect()),
            ("grants", grants.difference(&self.foreign.grants).map(|line| general(line)).collect()),
            (
                "rotation records",
                records
                    .iter()
                    .filter(|it| {
                        ![RESTARTER_KEY, crate::ROOT_RECORD, ROOT_LEDGER, ISSUER_RECORD]
                            .contains(&name_of(it))
                    })
                    .count()
                    .into(),
            ),
            ("Secrets", secrets.iter().map(|secret| general(name_of(secret))).collect()),
            ("Secrets hold", secrets.iter().map(holder).collect()),
            (
                "Secrets are edited",
                secrets.iter().any(|it| it["metadata"]["labels"]["edited"] == "true").into(),
            ),
            ("Secrets' form", secrets.iter().map(form).collect()),
            ("requests", list(REQUEST, HOME).await.iter().map(status).collect()),
            ("root's mode", root["metadata"]["annotations"]["cloudcredential.openshift.io/mode"].clone()),
            ("ClusterOperators", operators.iter().map(operator).collect()),
            ("restarts owed", owed),
            ("rollouts", self.deployment.as_ref().map_or(0, |deployment| deployment.new_rollouts).into()),
            ("new credentials", self.new_keys.len().into()),
            ("a leader is at work", is_led.into()),
            ("the leader knows of mode Manual", is_manual.into()),
            ("it stands by", is_yielding.into()),
            ("shards that lead", shards_led.into()),
        ]))
    }

    fn check_foreign(
        &self,
        secrets: &[Value],
        root: &Value,
        identities: &[Identity],
        grants: &BTreeSet<String>,
    ) -> Kept {
        let changed = if !secrets.iter().any(|secret| secret["metadata"] == self.foreign.secret["metadata"]) {
            format!("Secret {HAND_MADE}")
        } else if self.old_root.is_none() && data_of(root) != self.roots[0] {
            "the root's data".to_owned()
        } else if let Some(identity) = self.foreign.identities.iter().find(|old| !identities.contains(old)) {
            format!("identity {}", identity.name)
        } else if let Some(grant) = self.foreign.grants.difference(grants).next() {
            format!("grant {grant}")
        } else {
            return Ok(());
        };
        Err(Promise::ForeignUntouched.broken(format!("{changed} has changed or gone")))
    }
}

pub fn designed(life: Life) -> Snapshot {
    let state = life.end();
    let (exists, is_disabled) = (state.has_request(), state == State::Disabled);
    let minted = exists && !matches!(state, State::Copied | State::Tokens) && !state.has_role();
    let holds = match state {
        State::Copied => "the root",
        State::Tokens => "the role",
        _ if state.has_role() => "its own role",
        _ => "its own key",
    };
    let only_if = |present: bool, value: Value| json!(Vec::from_iter(present.then_some(value)));
    let request = json!({
        "provisioned": true,
        "conditions": ["Ready"],
        "names an identity": minted || state.has_role(),
        "finalizers": ["cloudcredential.openshift.io/deprovision"],
        "claimed by": state.has_shards().then_some("its shard"),
    });
    let of_root = json!({"is complete": true, "the old key works": false, "further keys": 0});
    let facts = Snapshot::default().with([
        ("the root's rotation", if life == Life::RotateRoot { of_root } else { Value::Null }),
        ("keys of each identity", only_if(minted, json!(1 + usize::from(is_disabled)))),
        ("the retired key is disabled", json!(is_disabled)),
        ("it was enabled again", json!(life == Life::Reenable)),
        ("times that the rotation was held", json!(Holds::of(life).wanted)),
        ("rotation records", json!(usize::from(is_disabled))),
        (
            "Secrets",
            only_if(exists, json!(if state == State::Renamed { "REQUEST-renamed" } else { "REQUEST" })),
        ),
        ("Secrets hold", only_if(exists, json!(holds))),
        ("Secrets are edited", json!(state == State::Edited)),
        ("requests", only_if(exists, request)),
        ("root's mode", json!(if state == State::Copied { "passthrough" } else { "mint" })),
        (
            "ClusterOperators",
            only_if(state == State::Reported, json!({"current": true, "conditions": ["Available"]})),
        ),
        ("restarts owed", only_if(state == State::Followed, json!(false))),
        ("rollouts", json!(usize::from(life == Life::RotateAndRestart))),
        ("new credentials", json!(usize::from(life.publishes()))),
        ("a leader is at work", json!(true)),
        ("the leader knows of mode Manual", json!(matches!(state, State::Manual | State::ManualOwing))),
        ("it stands by", json!(state.is_yielding())),
        ("shards that lead", json!(if state.has_shards() { SHARDS.len() } else { 0 })),
    ]);
    facts.with(federation::designed(life)).with((!minted).then(|| ("grants", json!([]))))
}

pub fn blame(found: &Snapshot, wanted: &Snapshot) -> Promise {
    // Of identities, keys, roles and providers.
    let counts = |snapshot: &Snapshot| -> [u64; 4] {
        let length = |name: &str| snapshot[name].as_array().map_or(0, |list| list.len() as u64);
        let keys = snapshot["keys of each identity"].as_array().into_iter().flatten();
        let roles = snapshot["roles"].as_u64().unwrap_or_default();
        [length("keys of each identity"), keys.filter_map(Value::as_u64).sum(), roles, length("providers")]
    };
    let has_more = counts(found).into_iter().zip(counts(wanted)).any(|(found, wanted)| found > wanted);
    match found["rollouts"].as_u64().cmp(&wanted["rollouts"].as_u64()) {
        // Without the rollout the old key rightly stays, so that is no leak.
        Ordering::Less => Promise::ChangeTakenUp,
        Ordering::Greater => Promise::OneRestart,
        _ if has_more => Promise::NothingLeaks,
        _ => Promise::SameEnd,
    }
}
