//! The one place that writes a request's status: a pure function of the last one and of the pass's report.

use std::sync::Arc;

use jiff::Timestamp;
use keyturn_common::api::request::{CredentialsRequest, RequestStatus, condition};
use keyturn_common::api::{Condition, RawJson};
use keyturn_common::queue::Next;
use keyturn_common::{apiserver, text};
use keyturn_rules::failure::{Cause, Failure, Result};
use kube::Resource;
use kube::api::Patch;
use serde_json::{Value, json};

use super::context::Context;
use super::report::{Outcome, Report};
use super::{announce, history, kept, ready};
use crate::setup::Setup;

/// Conditions are added only when True, and afterwards flip.
struct Conditions<'a>(&'a mut Vec<Condition>, Timestamp);

impl Conditions<'_> {
    fn set(&mut self, kind: &str, status: bool, reason: &str, message: &str) {
        if status && !self.0.iter().any(|found| found.kind == kind) {
            self.0.push(Condition { kind: kind.to_owned(), ..Default::default() });
        }
        if let Some(found) = self.0.iter_mut().find(|found| found.kind == kind && (status || found.is_true()))
            && found.set(status, reason, &text::bounded(message, 1024), self.1)
        {
            found.last_probe_time = Some(format!("{:.0}", self.1));
        }
    }

    /// Raises the conditions that describe the failure, and lowers the other provisioning ones.
    fn provisioning(&mut self, failure: Option<&Failure>, namespace: &str) {
        let cause = failure.map(|failure| failure.cause);
        let message = failure.map_or("", |failure| &failure.message);
        match cause {
            Some(Cause::MissingNamespace) => {
                self.set(condition::MISSING_NAMESPACE, true, "NamespaceMissing", message)
            }
            _ => self.set(
                condition::MISSING_NAMESPACE,
                false,
                "NamespaceExists",
                &format!("target namespace {namespace} found"),
            ),
        }
        match cause {
            Some(Cause::Insufficient | Cause::RootIncomplete) => {
                let message =
                    format!("cloud creds are insufficient to satisfy CredentialsRequest: {message}");
                self.set(condition::INSUFFICIENT, true, "CloudCredsInsufficient", &message);
            }
            _ => {
                let message = "cloud credentials sufficient for minting or passthrough";
                self.set(condition::INSUFFICIENT, false, "CloudCredsSufficient", message);
            }
        }
        let reason = match cause {
            None | Some(Cause::MissingNamespace | Cause::Insufficient) => {
                let message = "successfully granted credentials request";
                return self.set(condition::PROVISION_FAILURE, false, "CredentialsProvisionSuccess", message);
            }
            Some(Cause::RootRefused) => "RootCredentialRefused",
            Some(Cause::RootHeldBack) => "RootCredentialHeldBack",
            Some(Cause::RootIncomplete | Cause::RootMalformed) => "RootCredentialMalformed",
            Some(Cause::Invalid | Cause::Unmet | Cause::Taken) => condition::INVALID_REQUEST,
            Some(Cause::PolicyDenied) => condition::POLICY_DENIED,
            Some(_) => condition::PROVISION_FAILURE,
        };
        self.set(
            condition::PROVISION_FAILURE,
            true,
            reason,
            &format!("{}{message}", condition::PROVISION_FAILURE_PREFIX),
        );
    }
}

/// The status that the outcome calls for, apart from the marks of when and from what it was synced.
fn status(request: &CredentialsRequest, report: &Report, platform: &str, now: Timestamp) -> RequestStatus {
    let outcome = &report.outcome;
    let mut status = request.status.clone().unwrap_or_default();
    let mut conditions = Conditions(&mut status.conditions, now);
    match outcome {
        Outcome::Untouched => {}
        Outcome::Stale => {
            let message = "CredentialsRequest is no longer required. Delete CR, Secret containing credentials, and \
                           associated platform/cloud resources";
            conditions.set(condition::STALE, true, "CredentialsNoLongerRequired", message);
        }
        Outcome::Ignored => {
            let message = format!("CredentialsRequest is not for platform {platform}");
            for kind in condition::FAILURES.into_iter().chain([condition::ROTATING, condition::IGNORED]) {
                conditions.set(kind, kind == condition::IGNORED, "InfrastructureMismatch", &message);
            }
        }
        Outcome::Failed(failure) if request.metadata.deletion_timestamp.is_some() => {
            let message = format!("failed to deprovision resource: {failure}");
            conditions.set(condition::DEPROVISION_FAILURE, true, "CloudCredDeprovisionFailure", &message);
        }
        Outcome::Served | Outcome::Failed(_) => {
            let served = matches!(outcome, Outcome::Served);
            conditions.set(
                condition::IGNORED,
                false,
                "InfrastructureMatch",
                &format!("CredentialsRequest is for platform {platform}"),
            );
            conditions.provisioning(report.failure(), &request.target().namespace);
            match &report.phase {
                Some(phase) => conditions.set(condition::ROTATING, true, phase.reason, &phase.message),
                None if served
                    || report.failure().is_some_and(|failure| failure.cause == Cause::MissingNamespace) =>
                {
                    conditions.set(
                        condition::ROTATING,
                        false,
                        "RotationComplete",
                        "no rotation is in progress",
                    );
                }
                None => {}
            }
            match &report.removal {
                Some(Err(failure)) => {
                    conditions.set(condition::ORPHANED, true, "CloudResourceOrphaned", &failure.message)
                }
                Some(Ok(())) => conditions.set(
                    condition::ORPHANED,
                    false,
                    "CloudResourceCleaned",
                    "cleaned up the cloud resource",
                ),
                None => {}
            }
            match &report.static_credential {
                Some(message) => conditions.set(condition::STATIC, true, "NoIdentityNamed", message),
                None if served => {
                    conditions.set(condition::STATIC, false, "NoStaticCredential", "none is kept")
                }
                None => {}
            }
            let passing = report.failure().is_some_and(|failure| failure.cause.is_passing());
            let as_asked = status.last_sync_generation == request.metadata.generation();
            status.provisioned =
                served || (status.provisioned && !report.lacks_credential && (as_asked || passing));
            if served && !report.has_faulty_spec {
                status.last_sync_generation = request.metadata.generation();
            }
        }
    }
    let summary = report.summary.as_ref().filter(|_| matches!(outcome, Outcome::Served));
    ready::complete(&mut status, request, summary, report.unready.as_ref(), now);
    status
}

pub enum Written {
    Nothing,
    /// Only the marks of the sync are behind, and other requests are waiting for a worker.
    Postponed,
    Request(Arc<CredentialsRequest>),
}

/// The Secret is a copy of the root, and the status names another version of that. This is read from the objects
/// alone, so a postponed write is still made after a crash.
fn names_an_older_root(cx: &Context, setup: &Setup, request: &CredentialsRequest) -> bool {
    let named =
        request.status.as_ref().and_then(|it| it.last_sync_cloud_creds_secret_resource_version.as_ref());
    let holds_root = || {
        let (root, secret) = (cx.roots.standing(setup)?.ok()?, cx.objects.secrets.get(&request.target())?);
        Some(root.passthrough.as_ref()?.iter().all(|(key, value)| secret.data.get(key) == Some(value)))
    };
    !setup.uses_tokens() && named != cx.roots.version().as_ref() && holds_root() == Some(true)
}

/// A deadline must not wait behind a backlog. Nor must the mark that vouches for a Secret that was made anew.
fn may_wait(cx: &Context, request: &CredentialsRequest, report: &Report) -> bool {
    let created =
        cx.objects.secrets.get(&request.target()).and_then(|it| it.metadata.creation_timestamp.clone());
    matches!(report.next(cx.options.resync_every), Next::Done | Next::Resync(_))
        && created.is_some_and(|created| Some(created.0) <= request.last_synced())
}

/// Writes the status if it differs. A new root goes into all Secrets first, since those are what workloads wait for.
pub async fn write(
    cx: &Context,
    setup: &Setup,
    request: &CredentialsRequest,
    report: &Report,
) -> Result<Written> {
    let (now, synced) = (Timestamp::now(), matches!(report.outcome, Outcome::Served));
    let mut new = status(request, report, &setup.settings.cluster.infrastructure.platform, now);
    let fields = provider_status(setup, request, report, &mut new);
    if request.status.as_ref().is_some_and(|stored| ready::is_stored(stored, &new)) {
        let is_behind = synced && names_an_older_root(cx, setup, request);
        if is_behind && cx.objects.queue.has_backlog() && may_wait(cx, request, report) {
            return Ok(Written::Postponed);
        } else if !(is_behind || synced && report.wrote_data) {
            return Ok(Written::Nothing);
        }
    }
    if synced {
        new.last_sync_timestamp = Some(format!("{now:.0}"));
    }
    if synced && !setup.uses_tokens() {
        new.last_sync_cloud_creds_secret_resource_version = cx.roots.version();
        new.last_sync_infrastructure_resource_version =
            cx.infrastructure.values().pop().map(|found| found.metadata.resource_version().to_owned());
    }
    let mut patch = json!({
        "metadata": {"resourceVersion": request.metadata.resource_version},
        "status": RequestStatus { provider_status: None, ..new },
    });
    if let Some(fields) = fields {
        patch["status"]["providerStatus"] = fields;
    }
    let requests = cx.api::<CredentialsRequest>(request.metadata.namespace());
    let written = match requests
        .patch_status(request.metadata.name(), &apiserver::patch_params(), &Patch::Merge(patch))
        .await
    {
        Err(error) if apiserver::code(&error) == Some(404) => return Ok(Written::Nothing),
        written => written?,
    };
    cx.objects.remember_request(&written);
    announce::status(cx, request, &written, synced);
    Ok(Written::Request(Arc::new(written)))
}

/// Puts the new `providerStatus` into the status, and returns its merge patch if it differs.
fn provider_status(
    setup: &Setup,
    request: &CredentialsRequest,
    report: &Report,
    status: &mut RequestStatus,
) -> Option<Value> {
    let old = status.provider_status.as_ref().and_then(|old| serde_json::from_str(old.text()).ok());
    let old: Value = old.unwrap_or_default();
    let mut fields = match report.provider_status.clone() {
        Some(mut fields) => {
            fields["apiVersion"] = json!(CredentialsRequest::api_version(&()));
            fields["kind"] = json!(setup.cloud.as_ref()?.provider.spec_kind().replace("Spec", "Status"));
            fields
        }
        None => old.clone(),
    };
    kept::record(request, &mut fields);
    history::record(request, report.history.as_ref(), &mut fields);
    if old == fields {
        return None;
    }
    status.provider_status = Some(RawJson::new(&fields));
    for key in old.as_object().into_iter().flat_map(|old| old.keys()) {
        fields.as_object_mut()?.entry(key).or_insert(Value::Null);
    }
    Some(fields)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn after(
        request: &CredentialsRequest,
        outcome: Outcome,
        lacks_credential: bool,
        second: i64,
    ) -> CredentialsRequest {
        let report = Report { lacks_credential, ..outcome.into() };
        let status = status(request, &report, "AWS", Timestamp::from_second(second).unwrap());
        CredentialsRequest { status: Some(status), ..request.clone() }
    }

    fn failed(cause: Cause) -> Outcome {
        Outcome::Failed(cause.because("why"))
    }

    #[test]
    fn a_healthy_request_is_only_ready_and_a_passing_error_does_not_unprovision_it() {
        let healthy = after(&Default::default(), Outcome::Served, false, 0);
        let conditions = &healthy.status.as_ref().unwrap().conditions;
        assert!(matches!(&conditions[..], [one] if one.kind == condition::READY && one.is_true()));
        let troubled = after(&healthy, failed(Cause::Passing), false, 1);
        assert!(troubled.is_provisioned() && troubled.failures().count() == 1);
        assert!(!after(&healthy, failed(Cause::RootMissing), true, 1).is_provisioned());
    }

    #[test]
    fn the_reason_tells_a_fault_of_the_request_from_any_other() {
        let is_own = |cause| {
            let request = after(&Default::default(), failed(cause), true, 0);
            request.failures().all(|found| found.reason == condition::INVALID_REQUEST)
        };
        assert_eq!([Cause::Invalid, Cause::Taken].map(is_own), [true; 2]);
        assert_eq!([Cause::Blocked, Cause::Denied, Cause::RootMissing].map(is_own), [false; 3]);
    }

    #[test]
    fn the_same_failure_later_is_the_same_status() {
        let first = after(&Default::default(), failed(Cause::Denied), true, 0);
        assert_eq!(after(&first, failed(Cause::Denied), true, 500), first);
    }

    #[test]
    fn ignoring_a_request_clears_its_failures_and_serving_it_clears_that() {
        let ignored = after(
            &after(&Default::default(), failed(Cause::RootIncomplete), true, 0),
            Outcome::Ignored,
            false,
            1,
        );
        assert_eq!(
            ignored.true_conditions().map(|found| &*found.kind).collect::<Vec<_>>(),
            [condition::IGNORED]
        );
        assert_eq!(after(&ignored, Outcome::Served, false, 2).true_conditions().count(), 0);
    }
}
