//! Ends a pass: writes the status if it differs, sends Events, and sets the time of the next pass.

use std::time::Duration;

use jiff::Timestamp;
use keyturn_clouds::failure::{Cause, Failure, Result};
use keyturn_common::api::request::{CredentialsRequest, RequestStatus, condition};
use keyturn_common::api::{Condition, RawJson};
use keyturn_common::apiserver;
use keyturn_common::queue::Next;
use kube::Resource;
use kube::api::Patch;
use serde_json::{Value, json};
use tokio::time::Instant;

use super::Pass;
use super::findings::{Findings, Outcome};
use super::status::status;

fn next(outcome: &Outcome, findings: &Findings) -> Next {
    let orphaned = findings.leftovers.as_ref().and_then(|removed| removed.as_ref().err());
    let failure = findings.failure(outcome).or(orphaned);
    let resync = findings.resync.map(|at| at.saturating_duration_since(Instant::now()));
    let retry = match failure.map(|failure| failure.cause) {
        // An edit, a new root or a new namespace wakes the request.
        None
        | Some(
            Cause::Invalid
            | Cause::MissingNamespace
            | Cause::RootMissing
            | Cause::RootIncomplete
            | Cause::RootMalformed
            | Cause::RootRefused
            | Cause::Insufficient,
        ) => None,
        Some(Cause::Throttled(pause)) => Some(pause),
        Some(_) => Some(Duration::ZERO),
    };
    match (retry, findings.wake, resync) {
        (Some(pause), ..) => Next::Retry(pause),
        (_, Some(wake), resync) if resync.is_none_or(|resync| wake < resync) => Next::After(wake),
        (_, _, Some(resync)) => Next::Resync(resync),
        _ => Next::Done,
    }
}

impl Pass<'_> {
    pub(super) async fn report(&mut self, outcome: Outcome) -> Next {
        if let Some(failure) = self.findings.failure(&outcome).cloned() {
            match failure.cause {
                Cause::Outdated => return self.again(&failure),
                Cause::Refused | Cause::Denied => self.controller.roots.doubt(),
                // The cloud may have been the judge, and may judge otherwise later.
                Cause::Invalid => self.recheck_within(self.controller.options.resync_every),
                _ => {}
            }
        }
        if !matches!(outcome, Outcome::Untouched)
            && let Err(failure) = self.write_status(&outcome).await
        {
            if failure.cause != Cause::Outdated {
                tracing::warn!(%failure, "cannot write the request's status");
            }
            return self.again(&failure);
        }
        if self.is_overtaken() { Next::After(Duration::ZERO) } else { next(&outcome, &self.findings) }
    }

    fn again(&self, failure: &Failure) -> Next {
        tracing::debug!(%failure, "the pass will be repeated");
        if self.is_overtaken() { Next::After(Duration::ZERO) } else { Next::RETRY }
    }

    /// Someone else has changed the request, and the change may have been mistaken for the pass's own write.
    fn is_overtaken(&self) -> bool {
        let cached = self.controller.objects.requests.get(&self.key());
        cached
            .is_some_and(|cached| cached.metadata.resource_version != self.request.metadata.resource_version)
    }

    async fn write_status(&mut self, outcome: &Outcome) -> Result<()> {
        let (request, now) = (self.request.clone(), Timestamp::now());
        let mut new = status(
            &request,
            outcome,
            &self.findings,
            &self.setup.settings.cluster.infrastructure.platform,
            now,
        );
        let fields = self.provider_status(&mut new);
        let synced = matches!(outcome, Outcome::Served);
        if request.status.as_ref() == Some(&new) && !(synced && self.findings.wrote_data) {
            return Ok(());
        }
        if synced {
            new.last_sync_timestamp = Some(format!("{now:.0}"));
        }
        if synced && !self.setup.uses_tokens() {
            new.last_sync_cloud_creds_secret_resource_version = self.controller.roots.version();
            let infrastructure = self.controller.infrastructure.values().pop();
            new.last_sync_infrastructure_resource_version =
                infrastructure.map(|found| found.metadata.resource_version().to_owned());
        }
        let mut patch = json!({
            "metadata": {"resourceVersion": request.metadata.resource_version},
            "status": RequestStatus { provider_status: None, ..new },
        });
        if let Some(fields) = fields {
            patch["status"]["providerStatus"] = fields;
        }
        match self
            .requests()
            .patch_status(request.metadata.name(), &apiserver::patch_params(), &Patch::Merge(patch))
            .await
        {
            Err(error) if apiserver::code(&error) == Some(404) => return Ok(()),
            written => self.wrote(written?),
        }
        self.announce_changes(&request, synced);
        Ok(())
    }

    /// Puts the new `providerStatus` into the status, and returns its merge patch if it differs.
    fn provider_status(&self, status: &mut RequestStatus) -> Option<Value> {
        let mut fields = self.findings.provider_status.clone()?;
        fields["apiVersion"] = json!(CredentialsRequest::api_version(&()));
        fields["kind"] = json!(self.setup.cloud.as_ref()?.provider.spec_kind().replace("Spec", "Status"));
        let old: Value = status
            .provider_status
            .as_ref()
            .and_then(|old| serde_json::from_str(old.text()).ok())
            .unwrap_or_default();
        if old == fields {
            return None;
        }
        status.provider_status = Some(RawJson::new(&fields));
        for key in old.as_object().into_iter().flat_map(|old| old.keys()) {
            fields.as_object_mut()?.entry(key).or_insert(Value::Null);
        }
        Some(fields)
    }

    fn announce_changes(&self, before: &CredentialsRequest, synced: bool) {
        let is_new = |found: &&Condition| {
            !before.true_conditions().any(|old| (&old.kind, &old.message) == (&found.kind, &found.message))
        };
        for found in self.request.failures().filter(is_new) {
            let reason = condition::FAILURES.into_iter().find(|kind| *kind == found.kind).unwrap_or_default();
            self.warn(reason, &found.message);
        }
        if synced && !before.is_provisioned() {
            self.announce("Provisioned", format!("provisioned Secret {}", self.request.target()));
        }
    }
}
