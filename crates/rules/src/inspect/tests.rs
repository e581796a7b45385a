use jiff::Timestamp;
use keyturn_common::api::request::condition;
use keyturn_common::api::request::{OWNER_LABEL, STATE};
use serde_json::{Value, json};

use super::row::Row;
use super::snapshot::Snapshot;
use super::{remedy, table};
use crate::phases::NEED_A_PERSON;
use crate::secret::{Data, Secret};

fn request(name: &str, status: Value) -> Value {
    let spec =
        json!({"secretRef": {"namespace": "app", "name": name}, "providerSpec": {"kind": "AWSProviderSpec"}});
    json!({"metadata": {"namespace": "ns", "name": name, "generation": 1}, "spec": spec, "status": status})
}

fn served(more: Value) -> Value {
    let mut status = json!({"provisioned": true, "lastSyncGeneration": 1});
    more.as_object().unwrap().iter().for_each(|(key, value)| status[key] = value.clone());
    status
}

fn secret(name: &str, owner: &str, key: Option<&str>, credentials: &str) -> Secret {
    let mut secret = Secret { data: Data::from_iter([("credentials", credentials)]), ..Default::default() };
    (secret.metadata.namespace, secret.metadata.name) = (Some("app".into()), Some(name.into()));
    secret.metadata.annotations.get_or_insert_default().insert(OWNER_LABEL.into(), format!("ns/{owner}"));
    if let Some(key) = key {
        let state =
            json!({"v": 1, "identity": "u", "key": key, "digest": "", "created": "1970-01-01T00:00:00Z"});
        secret.metadata.annotations.get_or_insert_default().insert(STATE.into(), state.to_string());
    }
    secret
}

fn table(requests: &[Value], secrets: Option<Vec<Secret>>, is_manual: bool) -> String {
    let snapshot = Snapshot {
        requests: requests
            .iter()
            .map(|request| serde_json::from_str(&request.to_string()).unwrap())
            .collect(),
        secrets: secrets.map(|all| all.into_iter().map(|secret| (secret.metadata.key(), secret)).collect()),
        is_manual,
        warnings: Vec::new(),
    };
    let now = Timestamp::from_second(90_000).unwrap();
    table::render(&Vec::from_iter(snapshot.requests.iter().map(|request| Row::of(request, &snapshot, now))))
}

fn holds(kind: &str, reason: &str, message: &str) -> Value {
    served(json!({"conditions": [{"type": kind, "status": "True", "reason": reason, "message": message}]}))
}

#[test]
fn the_mode_is_what_the_requests_own_secret_holds() {
    let requests = [
        request("minted", holds("Rotating", "WaitingForConsumers", "")),
        request("by-go", served(json!({"providerStatus": {"user": "go"}}))),
        request("leaving", served(json!({}))),
        request("token", served(json!({}))),
        request("rival", Value::Null),
        request("foreign", holds("Ignored", "InfrastructureMismatch", "")),
    ];
    let secrets = vec![
        secret("minted", "minted", Some("k"), "hush"),
        secret("by-go", "by-go", None, "hush"),
        secret("leaving", "leaving", Some(""), "hush"),
        secret("token", "token", None, "[default]\nrole_arn = r\nweb_identity_token_file = /t"),
        secret("rival", "minted", Some("k"), "hush"),
    ];
    let expected = "\
REQUEST     STATE        MODE         SECRET       IDENTITY  KEY AGE  ROTATION
ns/minted   Provisioned  mint         app/minted   u         1d1h     WaitingForConsumers
ns/by-go    Provisioned  mint         app/by-go    go        -        -
ns/leaving  Provisioned  passthrough  app/leaving  u         -        -
ns/token    Provisioned  token        app/token    -         -        -
ns/rival    Pending      -            app/rival    -         -        -
ns/foreign  Ignored      -            app/foreign  -         -        -
";
    assert_eq!(table(&requests, Some(secrets), false), expected);
}

#[test]
fn a_role_is_shown_once_the_secret_names_it_and_an_unfit_consumer_is_a_problem() {
    let names = json!({"user": "u", "roleARN": "arn:aws:iam::1:role/r"});
    let unfit =
        json!({"type": "Ready", "status": "False", "reason": condition::CONSUMERS_UNFIT, "message": "why"});
    let requests = [
        request("a", served(json!({"providerStatus": names}))),
        request("b", served(json!({"providerStatus": names, "conditions": [unfit]}))),
    ];
    let form = "[default]\nrole_arn = arn:aws:iam::1:role/r\nweb_identity_token_file = /t";
    let secrets = vec![secret("a", "a", None, form), secret("b", "b", Some("k"), "hush")];
    let expected = "\
REQUEST  STATE        MODE      SECRET  IDENTITY  KEY AGE  ROTATION
ns/a     Provisioned  federate  app/a   r         -        -
ns/b     Pending      mint      app/b   u         1d1h     -

ns/b: Ready
  cause:  why
  remedy: change the workloads";
    let report = table(&requests, Some(secrets), false);
    assert!(report.starts_with(expected), "{report}");
}

#[test]
fn a_secret_is_called_manual_only_if_it_is_known_not_to_be_ours() {
    let requests = [request("a", Value::Null)];
    assert!(table(&requests, Some(vec![]), true).contains("Unmanaged  manual "));
    assert!(table(&requests, None, true).contains("Unmanaged  - "));
}

#[test]
fn a_cause_cannot_steer_the_terminal() {
    let report = table(&[request("a", holds(condition::MISSING_NAMESPACE, "", "x\x1b[2J\ny"))], None, false);
    assert!(report.contains("ns/a: MissingTargetNamespace\n  cause:  x [2J y\n  remedy: create"), "{report}");
}

#[test]
fn every_failure_and_stuck_phase_has_a_remedy() {
    assert!(condition::FAILURES.iter().all(|kind| remedy::of(kind, "").is_some()));
    assert!(NEED_A_PERSON.iter().all(|phase| remedy::of(condition::ROTATING, phase).is_some()));
}
