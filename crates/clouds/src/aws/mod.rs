//! AWS: minted IAM users, passthrough, roles that are assumed with a ServiceAccount token, and the issuer they trust.

mod caller;
mod context;
mod document;
mod endpoints;
mod entity;
mod formats;
mod forms;
mod issuer;
mod minter;
mod own_keys;
mod own_token;
mod probe;
mod roles;
mod root;
mod root_role;
#[cfg(test)]
mod scripted_tests;
mod send;
mod session;
mod tags;
mod unclaimed;
mod users;

use async_trait::async_trait;
use keyturn_common::api::request::CredentialsRequest;
use keyturn_rules::aws::spec::Spec;
use keyturn_rules::failure::Result;
use keyturn_rules::secret::Data;

pub use self::context::Aws;
use self::forms::POLICY_ANNOTATION;
use self::root::RootKey;
use self::root_role::RootRole;
use crate::issuers::Issuers;
use crate::traits::{Accepted, Annotations, Format, Minter, OwnKeys, Platform, Roles, Tokens, Verdict};

#[async_trait]
impl Platform for Aws {
    fn owns_key(&self, key: &str) -> bool {
        [forms::KEY_ID, forms::SECRET_KEY, forms::CREDENTIALS].contains(&key)
    }

    fn in_format(&self, format: Format, credential: &Data) -> Option<Data> {
        formats::render(format, credential, Platform::region(self, credential))
    }

    fn region(&self, _credential: &Data) -> Option<String> {
        Some(self.settings().region.clone()).filter(|region| !region.is_empty())
    }

    fn passthrough(&self, root: &Data) -> Result<Data> {
        RootKey::of(root)?.refuse_temporary().map(|key| forms::with_key(&key.id, &key.secret))
    }

    fn copy_of(&self, root: &Data) -> Result<Option<Data>> {
        match RootRole::of(root)? {
            Some(_) => Ok(None),
            None => self.passthrough(root).map(Some),
        }
    }

    fn renewal_fault(&self, root: &Data) -> Option<String> {
        let session = self.session(root).ok()??;
        let (ends, failure) = (session.ends()?, session.failure()?);
        Some(format!("the root's session works until {ends:.0}, and could not be renewed: {failure}"))
    }

    fn unused_in_root(&self, root: &Data) -> Vec<String> {
        root_role::unused(root)
    }

    fn unminted_annotations(&self, tokens: bool) -> Annotations {
        [(POLICY_ANNOTATION, (!tokens).then(String::new))].into()
    }

    async fn verify(&self, root: &Data) -> Result<Accepted> {
        let arn = self.outage.note(self.check_root(root).await)?;
        Ok(Accepted::within(arn.split(':').nth(4).map(|id| format!("AWS account {id}"))))
    }

    async fn probe(&self, root: &Data) -> Result<Verdict> {
        let is_role = RootRole::of(root)?.is_some();
        probe::verdict(&*self.iam(root)?, self.caller(root), is_role, &self.settings().region).await
    }

    async fn check_passthrough(&self, root: &Data, request: &CredentialsRequest, probed: bool) -> Result<()> {
        if !probed {
            return Ok(());
        }
        let check = async {
            let (iam, user) = (self.iam(root)?, self.caller(root).await?);
            probe::check_request(&iam, &user, &Spec::of(request)?, &self.settings().region).await
        };
        self.outage.check_if_reachable(check).await
    }

    fn issuers(&self) -> Option<&dyn Issuers> {
        Some(self)
    }

    fn minter(&self) -> Option<&dyn Minter> {
        Some(self)
    }

    fn roles(&self) -> Option<&dyn Roles> {
        Some(self)
    }

    fn own_keys(&self) -> Option<&dyn OwnKeys> {
        Some(self)
    }

    fn tokens(&self) -> Option<&dyn Tokens> {
        Some(self)
    }
}

#[async_trait]
impl Tokens for Aws {
    fn secret(&self, request: &CredentialsRequest) -> Result<Option<Data>> {
        let role = Spec::of(request)?.role_arn;
        (!role.trim().is_empty()).then(|| forms::with_role(&role, &request.spec.cloud_token_path)).transpose()
    }

    fn fields(&self) -> &'static [&'static str] {
        &["stsIAMRoleARN"]
    }

    fn is_token_form(&self, data: &Data) -> bool {
        keyturn_rules::aws::is_token_form(data)
    }

    async fn exchange(&self, request: &CredentialsRequest, token: &str) -> Result<()> {
        let role = Spec::of(request)?.role_arn;
        Roles::exchange(self, role.trim(), token).await
    }
}

#[cfg(test)]
mod tests {
    use keyturn_rules::failure::Cause;
    use serde_json::json;

    use super::*;
    use crate::fixtures::{calls, closed_port, request_with};
    use crate::traits::Cluster;

    #[tokio::test]
    async fn a_probed_root_is_passed_through_while_aws_is_out_of_reach() {
        let (_port, url) = closed_port();
        let endpoints = ["iam", "sts"].map(|name| json!({"name": name, "url": url}));
        let status = json!({"platformStatus": {"aws": {"serviceEndpoints": endpoints}}});
        let cluster =
            Cluster { infrastructure: serde_json::from_value(status).unwrap(), ..Default::default() };
        let (aws, root) = (Aws::new(cluster, calls()), forms::with_key("id", "secret"));
        let failure = aws.verify(&root).await.unwrap_err();
        assert!(failure.cause == Cause::Unreachable && failure.message.contains("127.0.0.1"), "{failure}");
        assert_eq!(aws.check_passthrough(&root, &request_with(json!({})), true).await, Ok(()));
    }
}
