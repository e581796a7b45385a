//! A request's next status, as a pure function of its last one and of what a pass found.

use jiff::Timestamp;
use keyturn_clouds::failure::{Cause, Failure};
use keyturn_common::api::Condition;
use keyturn_common::api::request::{CredentialsRequest, RequestStatus, condition};
use keyturn_common::text;

use super::findings::{Findings, Outcome};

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
            Some(Cause::RootIncomplete | Cause::RootMalformed) => "RootCredentialMalformed",
            Some(_) => condition::PROVISION_FAILURE,
        };
        self.set(condition::PROVISION_FAILURE, true, reason, &format!("failed to grant creds: {message}"));
    }
}

/// The status that the outcome calls for, apart from the marks of when and from what it was synced.
pub(super) fn status(
    request: &CredentialsRequest,
    outcome: &Outcome,
    findings: &Findings,
    platform: &str,
    now: Timestamp,
) -> RequestStatus {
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
            conditions.provisioning(findings.failure(outcome), &request.spec.secret_ref.namespace);
            match &findings.rotation {
                Some(phase) => conditions.set(condition::ROTATING, true, phase.reason, &phase.message),
                None if served
                    || findings
                        .failure(outcome)
                        .is_some_and(|failure| failure.cause == Cause::MissingNamespace) =>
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
            match &findings.leftovers {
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
            let passing = findings.failure(outcome).is_some_and(|failure| failure.cause.is_passing());
            let as_asked = status.last_sync_generation == request.metadata.generation();
            status.provisioned = served || (status.provisioned && !findings.spoiled && (as_asked || passing));
            if served {
                status.last_sync_generation = request.metadata.generation();
            }
        }
    }
    status
}

#[cfg(test)]
mod tests {
    use super::*;

    fn after(
        request: &CredentialsRequest,
        outcome: Outcome,
        spoiled: bool,
        second: i64,
    ) -> CredentialsRequest {
        let findings = Findings { spoiled, ..Default::default() };
        let status = status(request, &outcome, &findings, "AWS", Timestamp::from_second(second).unwrap());
        CredentialsRequest { status: Some(status), ..request.clone() }
    }

    fn failed(cause: Cause) -> Outcome {
        Outcome::Failed(cause.because("why"))
    }

    #[test]
    fn a_healthy_request_has_no_conditions_and_a_passing_error_does_not_unprovision_it() {
        let healthy = after(&Default::default(), Outcome::Served, false, 0);
        assert!(healthy.is_provisioned() && healthy.status.as_ref().unwrap().conditions.is_empty());
        let troubled = after(&healthy, failed(Cause::Passing), false, 1);
        assert!(troubled.is_provisioned() && troubled.failures().count() == 1);
        assert!(!after(&healthy, failed(Cause::RootMissing), true, 1).is_provisioned());
    }

    #[test]
    fn f13_the_same_failure_later_is_the_same_status() {
        let first = after(&Default::default(), failed(Cause::Denied), true, 0);
        assert_eq!(after(&first, failed(Cause::Denied), true, 500), first);
    }

    #[test]
    fn f12_ignoring_a_request_clears_its_failures_and_serving_it_clears_that() {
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
