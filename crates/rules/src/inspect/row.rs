//! What is said about one request. Its fields are the members of the JSON report.

use jiff::Timestamp;
use keyturn_common::api::Condition;
use keyturn_common::api::request::{CredentialsRequest, condition};
use keyturn_common::duration;
use keyturn_common::platform::Provider;
use serde::Serialize;

use super::remedy;
use super::snapshot::Snapshot;
use crate::aws::{role_in, role_of};
use crate::provider::{is_token_form, recorded_name};
use crate::stored::state::State;

/// The mode of a request whose Secret names a role that Keyturn keeps.
pub const FEDERATE: &str = "federate";
/// The reasons for which `Ready` is False until a role is in the Secret.
const BEFORE_A_ROLE: [&str; 3] =
    [condition::CONSUMERS_UNFIT, condition::ROLE_PROPAGATING, condition::ROLE_UNAVAILABLE];

#[derive(Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Row {
    pub namespace: String,
    pub name: String,
    pub state: &'static str,
    /// What the Secret holds now, which in mode `""` differs between requests.
    pub mode: Option<&'static str>,
    pub secret: String,
    /// The identity that has its minted keys.
    pub identity: Option<String>,
    /// The ARN of the role that Keyturn keeps for it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub role: Option<String>,
    #[serde(skip)]
    pub awaits_role: bool,
    pub key_age_seconds: Option<u64>,
    pub rotation: Option<Rotation>,
    pub problems: Vec<Problem>,
}

#[derive(Debug, Serialize)]
pub struct Rotation {
    pub phase: String,
    pub message: String,
}

#[derive(Debug, Serialize)]
pub struct Problem {
    pub condition: String,
    pub reason: String,
    pub cause: String,
    pub remedy: &'static str,
}

impl Row {
    pub fn of(request: &CredentialsRequest, snapshot: &Snapshot, now: Timestamp) -> Self {
        let secret = snapshot.secret_of(request);
        let stored = secret.and_then(State::of);
        let provider = request.provider_kind().and_then(|kind| Provider::of_spec_kind(&kind));
        let identity = (provider.and_then(|provider| recorded_name(provider, request)))
            .or_else(|| Some(stored.as_ref()?.identity.clone()).filter(|name| !name.is_empty()));
        let (role, wait) = (role_of(request), wait_for_role(request));
        // The Go operator's Secrets have no state. One that is leaving mint mode has a state but no key.
        let is_minted = stored.as_ref().map_or(identity.is_some(), |stored| !stored.key.is_empty());
        let state = state(request, snapshot.is_manual);
        let mode = match secret {
            Some(secret) if role.is_some() && role_in(&secret.data) == role => Some(FEDERATE),
            Some(secret) if provider.is_some_and(|provider| is_token_form(provider, &secret.data)) => {
                Some("token")
            }
            Some(_) if is_minted => Some("mint"),
            Some(_) => Some("passthrough"),
            None if snapshot.is_manual && snapshot.secrets.is_some() && state != "Ignored" => Some("manual"),
            None => None,
        };
        let rotating = request.true_conditions().find(|found| found.kind == condition::ROTATING);
        // Any other wait has a failure condition with the same cause, which is shown in its place.
        let told =
            wait.filter(|it| it.reason == condition::CONSUMERS_UNFIT || request.failures().count() == 0);
        let problems = request.true_conditions().chain(told).filter_map(|found| {
            let remedy = remedy::of(&found.kind, &found.reason)?;
            let (condition, reason, cause) =
                (found.kind.clone(), found.reason.clone(), found.message.clone());
            Some(Problem { condition, reason, cause, remedy })
        });
        Self {
            namespace: request.metadata.namespace().to_owned(),
            name: request.metadata.name().to_owned(),
            state,
            mode,
            secret: request.target().to_string(),
            identity,
            role,
            awaits_role: wait.is_some(),
            key_age_seconds: (stored.filter(|_| is_minted))
                .map(|stored| duration::until(now, stored.created).as_secs()),
            rotation: rotating
                .map(|found| Rotation { phase: found.reason.clone(), message: found.message.clone() }),
            problems: problems.collect(),
        }
    }

    /// The name of what the Secret's users act as in the cloud.
    pub fn acts_as(&self) -> Option<&str> {
        match self.mode {
            Some(FEDERATE) => self.role.as_deref()?.rsplit('/').next(),
            _ => self.identity.as_deref(),
        }
    }
}

fn wait_for_role(request: &CredentialsRequest) -> Option<&Condition> {
    let mut all = request.status.iter().flat_map(|status| &status.conditions);
    all.find(|it| it.kind == condition::READY && !it.is_true() && BEFORE_A_ROLE.contains(&it.reason.as_str()))
}

fn state(request: &CredentialsRequest, is_manual: bool) -> &'static str {
    let synced = request.status.as_ref().map(|status| status.last_sync_generation);
    if request.metadata.deletion_timestamp.is_some() {
        "Deleting"
    } else if request.true_conditions().any(|found| found.kind == condition::IGNORED) {
        "Ignored"
    } else if request.failures().next().is_some() {
        "Failing"
    } else if wait_for_role(request).is_some() {
        "Pending"
    } else if request.is_provisioned() && synced == Some(request.metadata.generation()) {
        "Provisioned"
    } else if is_manual {
        "Unmanaged"
    } else {
        "Pending"
    }
}
