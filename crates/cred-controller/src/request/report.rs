//! What a pass has to report, as a pure function of its view and of how it ended.

use std::time::Duration;

use keyturn_common::duration;
use keyturn_common::mode::Mode;
use keyturn_common::queue::Next;
use keyturn_rules::failure::{Cause, Failure, Result};
use keyturn_rules::ledger::Item;
use keyturn_rules::spec::status_field;
use serde_json::{Value, json};

use super::mode::COPIED_TO;
use super::phase::{self, Phase};
use super::ready::{Summary, Unready};
use super::view::View;
use super::{role, target};
use crate::lifecycle::desired::Desired;
use crate::lifecycle::history::History;
use crate::lifecycle::observed::Held;
use crate::lifecycle::step::{Step, Wait};

/// A wait that ends within this time goes before the next try of a role that cannot be had.
const SOON: Duration = Duration::from_secs(60);
/// For how long a new request waits in silence for the first look at the issuer.
const FIRST_LOOK: Duration = Duration::from_secs(30);

#[derive(Debug, Default)]
pub enum Outcome {
    /// Not ours to serve or to report on, for now.
    #[default]
    Untouched,
    Ignored,
    Stale,
    Served,
    Failed(Failure),
}

#[derive(Default)]
pub struct Report {
    pub outcome: Outcome,
    /// The Secret or its identity is known not to be in order, so a failure unprovisions the request.
    pub lacks_credential: bool,
    pub summary: Option<Summary>,
    pub unready: Option<Unready>,
    pub wrote_data: bool,
    /// Something is wrong, though the request is served.
    pub complaint: Option<Failure>,
    /// The spec was not applied, so its generation does not count as served.
    pub has_faulty_spec: bool,
    /// The new fields of `providerStatus`.
    pub provider_status: Option<Value>,
    pub history: Option<History>,
    pub phase: Option<Phase>,
    /// How the removal of something that another mode left in the cloud went.
    pub removal: Option<Result<()>>,
    /// Why a static credential stays in token mode.
    pub static_credential: Option<String>,
    pub awaits_claim: bool,
    /// A deadline falls then.
    pub wake: Option<Duration>,
    /// A routine look at the cloud is due then.
    pub resync: Option<Duration>,
}

impl From<Outcome> for Report {
    fn from(outcome: Outcome) -> Self {
        Self { outcome, ..Default::default() }
    }
}

impl Report {
    /// `last` is the step that ended the pass, and `result` how that went.
    pub fn of(view: &View, last: &Step, result: Result<()>) -> Self {
        let seen = &view.seen;
        let wait = if let Step::Stop(wait) = last { wait.as_ref() } else { None };
        if wait == Some(&Wait::Role) && is_new_to_the_issuer(view) {
            return Self { wake: Some(FIRST_LOOK), ..Default::default() };
        }
        // The wait for a role is no rotation by itself.
        let rotation = wait.filter(|wait| **wait != Wait::Role || !seen.ledger.is_idle());
        let (mut phase, wake) = rotation.map(|wait| phase::of_wait(view, wait)).unzip();
        let is_removal = match last {
            Step::AskUse(_) | Step::Disable(_) => seen.desired != Desired::Minted,
            _ => matches!(last, Step::Find | Step::Retire(Item::Identity | Item::Application | Item::Role)),
        };
        let mut removal = has_removed(view).then_some(Ok(()));
        let outcome = match result {
            Ok(()) if *last == Step::Release => Outcome::Untouched,
            Ok(()) => failure_at_stop(view, wait, phase.as_ref()).map_or(Outcome::Served, Outcome::Failed),
            Err(failure) => {
                phase = phase::of_failure(view, last, &failure);
                // The request is served all the same, and a root for passthrough often lacks the right to do this.
                if is_removal && seen.desired != Desired::Absent && failure.cause != Cause::Outdated {
                    removal = Some(Err(failure));
                    Outcome::Served
                } else {
                    Outcome::Failed(failure)
                }
            }
        };
        // Removing the root after minting is supported. Replacing it with a bad one is a fault.
        let is_fault = |lack: &Failure| !matches!(lack.cause, Cause::RootMissing | Cause::Insufficient);
        let bad_root =
            view.root.clone().err().filter(|lack| seen.desired == Desired::Minted && is_fault(lack));
        let has_lost_its_identity = view.spec_fault.is_some()
            && *last == Step::Grant
            && matches!(&outcome, Outcome::Failed(it) if matches!(it.cause, Cause::Invalid | Cause::Unmet | Cause::PolicyDenied));
        Self {
            lacks_credential: lacks_credential(view, wait) || has_lost_its_identity,
            summary: Summary::of(view),
            unready: role::unready(view),
            wrote_data: view.wrote_data,
            complaint: view
                .spec_fault
                .clone()
                .or_else(|| target::shape_fault(view))
                .or(view.complaint.clone())
                .or_else(|| role::complaint(view))
                .or(bad_root),
            has_faulty_spec: view.spec_fault.is_some() || seen.is_federated() && seen.role.granted.is_none(),
            provider_status: with_role(view, provider_status(view, matches!(outcome, Outcome::Served))),
            phase: phase::of_unfinished_deletion(view).or(phase).or_else(|| phase::of_interruption(view)),
            static_credential: static_credential(view),
            wake: seen.deadlines().map(|at| duration::until(at, seen.now)).chain(wake.flatten()).min(),
            removal,
            outcome,
            ..Default::default()
        }
    }

    pub fn failure(&self) -> Option<&Failure> {
        match &self.outcome {
            Outcome::Failed(failure) => Some(failure),
            _ => self.complaint.as_ref(),
        }
    }

    pub fn next(&self, resync_every: Duration) -> Next {
        let orphaned = self.removal.as_ref().and_then(|removed| removed.as_ref().err());
        let resync = match self.failure().or(orphaned).map(|failure| failure.cause) {
            None => self.resync,
            // An edit, a new root or a new namespace wakes the request. But the cloud may have been the judge,
            // and may judge otherwise later.
            Some(cause) if cause.awaits_a_change() => self.resync.or(Some(resync_every)),
            Some(Cause::Throttled(pause)) => return Next::Retry(pause),
            Some(_) => {
                let is_served_meanwhile = self.unready.is_some() && matches!(self.outcome, Outcome::Served);
                return self
                    .wake
                    .filter(|wake| is_served_meanwhile && *wake < SOON)
                    .map_or(Next::RETRY, Next::After);
            }
        };
        match (self.wake, resync) {
            (Some(wake), resync) if resync.is_none_or(|resync| wake < resync) => Next::After(wake),
            (_, resync) => resync.map_or(Next::Done, Next::Resync),
        }
    }
}

fn is_new_to_the_issuer(view: &View) -> bool {
    let created = view.request.metadata.creation_timestamp.as_ref();
    let is_young = created.is_some_and(|created| duration::until(view.seen.now, created.0) < FIRST_LOOK);
    view.federation.awaits_issuer && view.request.status.is_none() && is_young
}

/// The plan has stopped. That is a failure if the request is left without what it asked for.
fn failure_at_stop(view: &View, wait: Option<&Wait>, phase: Option<&Phase>) -> Option<Failure> {
    let (seen, name) = (&view.seen, view.left_in_cloud());
    // The wait has a wake of its own.
    let cause = if wait == Some(&Wait::Immutable) { Cause::Invalid } else { Cause::Blocked };
    let waiting = || phase.map(|phase| cause.because(&phase.message));
    let lack = |what: String| view.root.clone().err().map(|lack| lack.during(what));
    match (seen.desired, wait) {
        (Desired::Absent, _) if !seen.is_deleted => Some(
            Cause::MissingNamespace.because(format!("target namespace {} not found", seen.target.namespace)),
        ),
        (Desired::Absent, Some(Wait::Root)) => lack(format!("cannot remove cloud identity {name}")),
        (Desired::Absent, _) | (_, Some(Wait::Immutable)) => waiting(),
        (Desired::Minted, Some(Wait::Root)) if !seen.is_in_order() => match &seen.secret {
            Some(secret) if secret.key.is_some() => {
                lack(format!("cloud identity {name} or its key needs mending"))
            }
            _ => view.root.clone().err(),
        },
        (Desired::Federated, _) if !seen.is_in_order() => view.federation.fault.clone(),
        (Desired::Minted, _) if !seen.has_credential() => waiting(),
        _ => None,
    }
}

fn has_removed(view: &View) -> bool {
    [Item::Identity, Item::Application, Item::Role].iter().any(|item| view.seen.is_retired(item))
}

fn lacks_credential(view: &View, wait: Option<&Wait>) -> bool {
    let needs_mending =
        view.seen.desired == Desired::Minted && wait == Some(&Wait::Root) && !view.seen.is_in_order();
    view.secret.is_none() || view.seen.held() == Some(Held::Nothing) || needs_mending
}

fn provider_status(view: &View, is_served: bool) -> Option<Value> {
    let seen = &view.seen;
    if let Some(granted) = &view.granted {
        return Some(granted.status.clone());
    } else if seen.has_identity || seen.has_application {
        return None;
    }
    let is_probed = view.setup.settings.mode == Ok(Mode::Probe) && view.platform.minter().is_some();
    if is_served && is_probed && seen.desired == Desired::RootCopy {
        return Some(json!({COPIED_TO: seen.target.to_string()}));
    }
    let was_copied = is_served && status_field(&view.request, COPIED_TO).is_some();
    let had_status = view.request.status.as_ref().is_some_and(|status| status.provider_status.is_some());
    (has_removed(view) && had_status || was_copied).then(|| json!({}))
}

/// Adds the role's fields to the `others`, which are `None` if they stay as they are. They go only with the role.
fn with_role(view: &View, others: Option<Value>) -> Option<Value> {
    let role = &view.seen.role;
    if !role.exists && !view.seen.is_retired(&Item::Role) {
        return others;
    }
    let stored = view.request.status.as_ref().and_then(|status| status.provider_status.as_ref());
    let stored: Value =
        stored.and_then(|stored| serde_json::from_str(stored.text()).ok()).unwrap_or_default();
    let of_role = view.federation.granted.as_ref().map_or(&stored, |granted| &granted.status);
    let part = |fields: &Value, is_of_role: bool| {
        let mut fields = fields.as_object().cloned().unwrap_or_default();
        fields.retain(|name, _| name.starts_with("role") == is_of_role);
        fields
    };
    let mut fields = part(others.as_ref().unwrap_or(&stored), false);
    if role.exists {
        fields.extend(part(of_role, true));
    }
    (!fields.is_empty() || !stored.is_null()).then_some(Value::Object(fields))
}

fn static_credential(view: &View) -> Option<String> {
    let (seen, held) = (&view.seen, view.held());
    let is_static = !held.is_empty() && !view.platform.tokens()?.is_token_form(&held);
    let kept = match (seen.desired, seen.has_identity, is_static) {
        (Desired::Unmanaged, true, _) => format!("cloud identity {} keeps its keys", view.named()),
        (Desired::Unmanaged, false, true) => format!("Secret {} keeps its static credential", seen.target),
        _ => return None,
    };
    Some(format!(
        "{kept}, since Keyturn has no token form to replace that with; name an identity to assume in \
         spec.providerSpec, and annotate a hand-made Secret with keyturn.dev/adopt=true"
    ))
}
