//! One IAM role for each federated request, with one inline policy. Names and tags are ccoctl's where that is safe.

mod calls;
mod converge;
mod marks;
mod names;
mod trust;

use std::collections::{BTreeMap, BTreeSet};

use async_trait::async_trait;
use keyturn_common::api::request::CredentialsRequest;
use keyturn_rules::aws::spec::Spec;
use keyturn_rules::aws::{role_in, token_path};
use keyturn_rules::failure::{Cause, Result, Tolerate};
use keyturn_rules::secret::Data;
use keyturn_rules::spec::status_field;

use self::calls::RoleCalls;
use self::converge::{Convergence, NAME_FIELD};
use self::marks::Standing;
use self::names::Names;
use super::context::Aws;
use super::send::send;
use super::{forms, tags};
use crate::traits::{Converged, Identity, Roles, Trust};

impl Aws {
    fn role_names(&self, request: &CredentialsRequest) -> Result<Names> {
        match self.cluster.infrastructure.infrastructure_name.as_str() {
            "" => Err(Cause::Blocked
                .because("a role needs a cluster name: set --cluster-name (KEYTURN_CLUSTER_NAME)")),
            name => Ok(Names::of(name, request)),
        }
    }
}

#[async_trait]
impl Roles for Aws {
    fn derive_name(&self, request: &CredentialsRequest) -> Result<String> {
        Ok(self.role_names(request)?.first().to_owned())
    }

    fn recorded_name(&self, request: &CredentialsRequest) -> Option<String> {
        status_field(request, NAME_FIELD)
    }

    fn check(&self, request: &CredentialsRequest) -> Result<()> {
        trust::check_accounts(request)?;
        Spec::of(request)?.check_statements()?;
        if !token_path(request).starts_with('/') {
            return Err(Cause::Invalid.because("spec.cloudTokenPath must be an absolute path"));
        }
        forms::with_role("", token_path(request)).map(drop)
    }

    fn secret(&self, request: &CredentialsRequest, arn: &str) -> Result<Data> {
        forms::with_role(arn, token_path(request))
    }

    fn arn_in(&self, data: &Data) -> Option<String> {
        role_in(data)
    }

    async fn converge(&self, root: &Data, identity: Identity<'_>, trust: Trust<'_>) -> Result<Converged> {
        Roles::check(self, identity.request)?;
        let convergence = Convergence::new(self, root, identity, trust, self.role_names(identity.request)?)?;
        convergence.run().await
    }

    async fn exists(&self, root: &Data, identity: Identity<'_>) -> Result<bool> {
        if !names::is_valid(identity.name) {
            return Ok(false);
        }
        let calls = RoleCalls { iam: self.iam(root)?, name: identity.name };
        let Some(role) = calls.get().await? else { return Ok(false) };
        match Standing::of(&role, &self.cluster, identity.request, &[]) {
            Standing::Ours => Ok(true),
            _ => Err(Cause::Taken.because(format!(
                "its tags {} and {} do not name this request; delete it by hand if nobody else has taken it over",
                tags::CLUSTER,
                tags::REQUEST
            ))),
        }
    }

    async fn remove(&self, root: &Data, identity: Identity<'_>) -> Result<()> {
        if !Roles::exists(self, root, identity).await? {
            return Ok(());
        }
        let calls = RoleCalls { iam: self.iam(root)?, name: identity.name };
        calls.delete().await
    }

    async fn exchange(&self, arn: &str, token: &str) -> Result<()> {
        let assume = self.sts(None)?.assume_role_with_web_identity().role_arn(arn).web_identity_token(token);
        let assume = assume.role_session_name("keyturn-token-check").duration_seconds(900);
        send!(self.calls, "sts:AssumeRoleWithWebIdentity", assume.clone()).map(drop)
    }

    fn mark(&self, request: &CredentialsRequest) -> String {
        tags::request_mark(request)
    }

    /// AWS's list has no tags, so each role costs a call. Only those named after this cluster are looked at.
    async fn unclaimed(&self, root: &Data, claimed: &BTreeSet<String>) -> Result<BTreeMap<String, String>> {
        let prefix = names::stem(&self.cluster.infrastructure.infrastructure_name);
        let (iam, mut marker, mut found) = (self.iam(root)?, None::<String>, BTreeMap::new());
        loop {
            let list = iam.client.list_roles().max_items(1000).set_marker(marker);
            let page = send!(iam.calls, "iam:ListRoles", list.clone())?;
            for listed in page.roles() {
                let name = listed.role_name();
                if !name.starts_with(&prefix) || claimed.contains(name) {
                    continue;
                }
                let calls = RoleCalls { iam: iam.clone(), name };
                // A root's permissions may cover only some roles, and the others are not ours.
                let mut marks = calls.get().await.unless(Cause::Denied)?.flatten().unwrap_or_default().tags;
                if marks.get(tags::CLUSTER) == Some(&self.cluster.uid) {
                    found.insert(name.to_owned(), marks.remove(tags::REQUEST).unwrap_or_default());
                }
            }
            marker = page.marker.filter(|_| page.is_truncated);
            if marker.is_none() {
                return Ok(found);
            }
        }
    }
}
