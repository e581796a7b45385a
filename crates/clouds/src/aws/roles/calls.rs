//! The IAM calls on one role.

use std::sync::Arc;

use aws_sdk_iam::types::Role;
use jiff::Timestamp;
use keyturn_rules::failure::{Cause, Failure, Result, Tolerate};

use super::marks::Found;
use crate::aws::context::Iam;
use crate::aws::document;
use crate::aws::entity::{self, gone, sdk_tags};
use crate::aws::send::{list, send};
use crate::aws::tags::Tags;

/// The size of a trust policy that every account allows. An account can ask for more, so AWS is the judge.
const USUAL_TRUST_QUOTA: usize = 2048;

/// The role's one inline policy has the role's name, as with ccoctl.
pub struct RoleCalls<'a> {
    pub iam: Arc<Iam>,
    pub name: &'a str,
}

/// A call about the role, whose name it fills in.
macro_rules! call {
    ($role:expr, $operation:literal, $($builder:tt)+) => {
        send!($role.iam.calls, $operation, $role.iam.client.$($builder)+.role_name($role.name))
    };
}

/// Collects a field of every page of a listing about the role.
macro_rules! list_of {
    ($role:expr, $operation:literal, $builder:ident, $field:ident) => {
        list!($role.iam.calls, $operation, $role.iam.client.$builder().role_name($role.name), $field)
    };
}

fn read(role: Role) -> Found {
    Found {
        created: Timestamp::from_second(role.create_date.secs()).ok(),
        trust: role.assume_role_policy_document().and_then(document::read).unwrap_or_default(),
        tags: entity::tags_in(role.tags()),
        boundary: role.permissions_boundary.and_then(|boundary| boundary.permissions_boundary_arn),
        description: role.description.unwrap_or_default(),
        arn: role.arn,
    }
}

fn trust_refused(failure: Failure, trust: &str) -> Failure {
    match failure.cause {
        Cause::OverLimit | Cause::Invalid if trust.len() > USUAL_TRUST_QUOTA => Cause::Invalid.because(format!(
            "the trust policy made from spec.serviceAccountNames is too large at {} bytes; split the request, or \
             raise the account's quota for the length of a role's trust policy: {failure}",
            trust.len()
        )),
        _ => failure,
    }
}

impl RoleCalls<'_> {
    pub async fn get(&self) -> Result<Option<Found>> {
        let found = call!(self, "iam:GetRole", get_role()).unless(Cause::NotFound)?;
        Ok(found.and_then(|answer| answer.role).map(read))
    }

    /// Tags go in the same call, so that no crash leaves a role without them. `None` if the name is taken.
    pub async fn create(
        &self,
        description: &str,
        trust: &str,
        tags: &Tags,
        boundary: Option<String>,
    ) -> Result<Option<Found>> {
        let create = self.iam.client.create_role().role_name(self.name).description(description);
        let create = create
            .assume_role_policy_document(trust)
            .set_tags(sdk_tags(tags))
            .set_permissions_boundary(boundary.clone());
        let created = send!(self.iam.calls, "iam:CreateRole", create.clone()).unless(Cause::AlreadyExists);
        let role = created.map_err(|failure| trust_refused(failure, trust))?.and_then(|answer| answer.role);
        Ok(role.map(|role| Found { boundary, ..read(role) }))
    }

    /// IAM's servers learn of a new role one by one.
    pub fn unseen(&self) -> Failure {
        Cause::Passing.because(format!("IAM role {} exists but is not visible yet", self.name))
    }

    pub async fn set_trust(&self, trust: &str) -> Result<()> {
        let put =
            call!(self, "iam:UpdateAssumeRolePolicy", update_assume_role_policy().policy_document(trust));
        put.map(drop).map_err(|failure| trust_refused(failure, trust))
    }

    pub async fn set_boundary(&self, arn: &str) -> Result<()> {
        call!(
            self,
            "iam:PutRolePermissionsBoundary",
            put_role_permissions_boundary().permissions_boundary(arn)
        )
        .map(drop)
    }

    pub async fn tag(&self, tags: &Tags) -> Result<()> {
        call!(self, "iam:TagRole", tag_role().set_tags(sdk_tags(tags))).map(drop)
    }

    pub async fn untag(&self, keys: Vec<String>) -> Result<()> {
        call!(self, "iam:UntagRole", untag_role().set_tag_keys(Some(keys.clone()))).map(drop)
    }

    /// `None` stands for no policy.
    pub async fn has_policy(&self, document: Option<&str>) -> Result<bool> {
        let answer = call!(self, "iam:GetRolePolicy", get_role_policy().policy_name(self.name));
        Ok(match (answer.unless(Cause::NotFound)?, document) {
            (Some(stored), Some(document)) => document::is_stored_as(document, &stored.policy_document),
            (stored, document) => stored.is_none() && document.is_none(),
        })
    }

    pub async fn put_policy(&self, document: &str) -> Result<()> {
        let put = call!(
            self,
            "iam:PutRolePolicy",
            put_role_policy().policy_name(self.name).policy_document(document)
        );
        put.map(drop).map_err(|failure| match failure.cause {
            // It has just been made or seen.
            Cause::NotFound => self.unseen(),
            _ => entity::policy_refused(failure, document),
        })
    }

    pub async fn delete_policy(&self, policy: &str) -> Result<()> {
        gone(call!(self, "iam:DeleteRolePolicy", delete_role_policy().policy_name(policy)))
    }

    /// What others have attached is looked for only if it is in the way, since that needs more permissions.
    pub async fn delete(&self) -> Result<()> {
        self.delete_policy(self.name).await?;
        if self.delete_bare().await.unless(Cause::InUse)?.is_some() {
            return Ok(());
        }
        match self.detach_all().await {
            Ok(()) => self.delete_bare().await,
            // The root may have been allowed to take off all that was there.
            Err(denial) if denial.cause == Cause::Denied => {
                self.delete_bare().await.unless(Cause::InUse)?.ok_or_else(|| {
                    Cause::InUse.because(format!(
                        "IAM role {} has a policy or an instance profile that Keyturn did not give it; remove \
                         that, since the root may not: {denial}",
                        self.name
                    ))
                })
            }
            Err(failure) => Err(failure),
        }
    }

    async fn delete_bare(&self) -> Result<()> {
        gone(call!(self, "iam:DeleteRole", delete_role()))
    }

    async fn detach_all(&self) -> Result<()> {
        for policy in list_of!(self, "iam:ListRolePolicies", list_role_policies, policy_names) {
            self.delete_policy(&policy).await?;
        }
        for policy in
            list_of!(self, "iam:ListAttachedRolePolicies", list_attached_role_policies, attached_policies)
        {
            let arn = policy.policy_arn().unwrap_or_default();
            gone(call!(self, "iam:DetachRolePolicy", detach_role_policy().policy_arn(arn)))?;
        }
        for profile in list_of!(
            self,
            "iam:ListInstanceProfilesForRole",
            list_instance_profiles_for_role,
            instance_profiles
        ) {
            let name = profile.instance_profile_name();
            gone(call!(
                self,
                "iam:RemoveRoleFromInstanceProfile",
                remove_role_from_instance_profile().instance_profile_name(name)
            ))?;
        }
        Ok(())
    }
}
