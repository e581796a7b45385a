//! What IAM's users and roles have in common.

use aws_sdk_iam::types::Tag;
use keyturn_rules::failure::{Cause, Failure, Result, Tolerate};
use keyturn_rules::secret::Data;

use super::context::Aws;
use super::tags::Tags;

impl Aws {
    /// Calls `create` with the boundary that a CredentialsPolicy has `demanded`, or else with the root's own.
    pub async fn create_bounded<T, F>(
        &self,
        root: &Data,
        demanded: Option<&str>,
        create: impl FnOnce(Option<String>) -> F,
    ) -> Result<T>
    where
        F: Future<Output = Result<T>>,
    {
        let caller = self.caller(root).await.unless(Cause::Denied)?;
        let of_root = caller.as_ref().and_then(|caller| caller.boundary.clone());
        let boundary = demanded.map(str::to_owned).or(of_root);
        let is_blind = caller.is_none() && boundary.is_none();
        create(boundary).await.map_err(|failure| match failure.cause {
            Cause::Denied if is_blind => failure.during(
                "no permissions boundary was set, since the root is denied iam:GetUser on itself, or iam:GetRole if it is a role, and cannot read its own",
            ),
            Cause::Denied => {
                // The root may have been given a boundary since we looked.
                self.callers.forget(&root.digest());
                failure
            }
            _ => failure,
        })
    }
}

pub fn tags_in(tags: &[Tag]) -> Tags {
    tags.iter().map(|tag| (tag.key.clone(), tag.value.clone())).collect()
}

pub fn sdk_tags(tags: &Tags) -> Option<Vec<Tag>> {
    tags.iter().map(|(key, value)| Tag::builder().key(key).value(value).build().ok()).collect()
}

/// AWS is the judge of a policy, its size included.
pub fn policy_refused(failure: Failure, document: &str) -> Failure {
    match failure.cause {
        Cause::Invalid => failure.during("AWS rejected the policy made from spec.providerSpec.statementEntries"),
        Cause::OverLimit => Cause::Invalid.because(format!(
            "the policy made from spec.providerSpec.statementEntries is too large at {} bytes; use wildcards or \
             split the request: {failure}",
            document.len()
        )),
        _ => failure,
    }
}

/// A refusal is the CredentialsPolicy's, so the earlier grant stays, and a user's keys can still be replaced.
pub fn boundary_refused(failure: Failure, arn: &str) -> Failure {
    match failure.cause {
        Cause::Denied | Cause::NotFound | Cause::Invalid | Cause::Other => Cause::PolicyDenied
            .because(format!("cannot set the CredentialsPolicy's permissions boundary {arn}: {failure}")),
        _ => failure,
    }
}

/// For a call that removes something.
pub fn gone<T>(result: Result<T>) -> Result<()> {
    result.unless(Cause::NotFound).map(drop)
}
