//! The IAM calls on one user.

use std::sync::Arc;

use aws_sdk_iam::types::{StatusType, User};
use jiff::Timestamp;
use keyturn_rules::failure::{Cause, Failure, Result, Tolerate};
use keyturn_rules::secret::Data;

use super::context::Iam;
use super::document::is_stored_as;
use super::entity::{self, gone, sdk_tags};
use super::forms;
use super::send::{list, send};
use super::tags::Tags;
use crate::traits::{CloudKey, KeyUse};

pub struct UserCalls<'a> {
    pub iam: Arc<Iam>,
    pub name: &'a str,
}

/// A call about the user, whose name it fills in: `call!(self, "iam:TagUser", tag_user().set_tags(tags))`.
macro_rules! call {
    ($user:expr, $operation:literal, $($builder:tt)+) => {
        send!($user.iam.calls, $operation, $user.iam.client.$($builder)+.user_name($user.name))
    };
}

/// Collects a field of every page of a listing about the user.
macro_rules! list_of {
    ($user:expr, $operation:literal, $builder:ident, $field:ident) => {
        list!($user.iam.calls, $operation, $user.iam.client.$builder().user_name($user.name), $field)
    };
}

pub fn tags_of(user: &User) -> Tags {
    entity::tags_in(user.tags())
}

pub fn boundary_of(user: &User) -> Option<&str> {
    user.permissions_boundary()?.permissions_boundary_arn()
}

pub async fn last_use(iam: &Iam, id: &str) -> Result<Option<KeyUse>> {
    let answer =
        send!(iam.calls, "iam:GetAccessKeyLastUsed", iam.client.get_access_key_last_used().access_key_id(id));
    Ok(answer.unless(Cause::NotFound)?.and_then(|answer| {
        let last = answer.access_key_last_used?;
        let at = Timestamp::from_second(last.last_used_date?.secs()).ok()?;
        Some(KeyUse { at, service: last.service_name, region: last.region })
    }))
}

impl UserCalls<'_> {
    pub async fn get(&self) -> Result<Option<User>> {
        let found = call!(self, "iam:GetUser", get_user()).unless(Cause::NotFound)?;
        Ok(found.and_then(|answer| answer.user))
    }

    /// Tags go in the same call, so that no crash leaves a user without them. `None` if the name is taken.
    pub async fn create(&self, tags: &Tags, boundary: Option<String>) -> Result<Option<User>> {
        let created = call!(
            self,
            "iam:CreateUser",
            create_user().set_tags(sdk_tags(tags)).set_permissions_boundary(boundary.clone())
        );
        Ok(created.unless(Cause::AlreadyExists)?.and_then(|answer| answer.user))
    }

    pub async fn set_boundary(&self, arn: &str) -> Result<()> {
        let put = call!(
            self,
            "iam:PutUserPermissionsBoundary",
            put_user_permissions_boundary().permissions_boundary(arn)
        );
        put.map(drop).map_err(|failure| entity::boundary_refused(failure, arn))
    }

    pub async fn tag(&self, tags: &Tags) -> Result<()> {
        call!(self, "iam:TagUser", tag_user().set_tags(sdk_tags(tags))).map(drop)
    }

    pub async fn untag(&self, keys: Vec<String>) -> Result<()> {
        call!(self, "iam:UntagUser", untag_user().set_tag_keys(Some(keys.clone()))).map(drop)
    }

    pub async fn has_policy(&self, policy: &str, document: &str) -> Result<bool> {
        let answer = call!(self, "iam:GetUserPolicy", get_user_policy().policy_name(policy));
        Ok(answer.unless(Cause::NotFound)?.is_some_and(|it| is_stored_as(document, &it.policy_document)))
    }

    pub async fn put_policy(&self, policy: &str, document: &str) -> Result<()> {
        let put =
            call!(self, "iam:PutUserPolicy", put_user_policy().policy_name(policy).policy_document(document));
        put.map(drop).map_err(|failure| match failure.cause {
            // It has just been made or seen.
            Cause::NotFound => self.unseen(),
            _ => entity::policy_refused(failure, document),
        })
    }

    /// IAM's servers learn of a new user one by one.
    pub fn unseen(&self) -> Failure {
        Cause::Passing.because(format!("IAM user {} exists but is not visible yet", self.name))
    }

    pub async fn keys(&self) -> Result<Vec<CloudKey>> {
        let keys = list_of!(self, "iam:ListAccessKeys", list_access_keys, access_key_metadata);
        let keys = keys.into_iter().map(|key| CloudKey {
            active: key.status == Some(StatusType::Active),
            created: key.create_date.and_then(|date| Timestamp::from_second(date.secs()).ok()),
            id: key.access_key_id.unwrap_or_default(),
        });
        Ok(keys.collect())
    }

    pub async fn create_key(&self) -> Result<Data> {
        let key = call!(self, "iam:CreateAccessKey", create_access_key())?.access_key;
        let key = key.ok_or_else(|| Cause::Passing.because("iam:CreateAccessKey returned no key"))?;
        Ok(forms::with_key(&key.access_key_id, &key.secret_access_key))
    }

    pub async fn set_active(&self, id: &str, active: bool) -> Result<()> {
        let status = if active { StatusType::Active } else { StatusType::Inactive };
        gone(call!(self, "iam:UpdateAccessKey", update_access_key().access_key_id(id).status(status.clone())))
    }

    pub async fn delete_key(&self, id: &str) -> Result<()> {
        gone(call!(self, "iam:DeleteAccessKey", delete_access_key().access_key_id(id)))
    }

    /// What others have attached is looked for only if it is in the way, since that needs more permissions.
    /// Policies and groups are taken off. A person's ways to sign in are named, and left to a person.
    pub async fn delete(&self, policy: &str) -> Result<()> {
        for key in self.keys().await.unless(Cause::NotFound)?.unwrap_or_default() {
            self.delete_key(&key.id).await?;
        }
        self.delete_policy(policy).await?;
        let delete = || async { gone(call!(self, "iam:DeleteUser", delete_user())) };
        if delete().await.unless(Cause::InUse)?.is_some() {
            return Ok(());
        }
        let denial = match self.detach_all().await {
            Err(denial) if denial.cause == Cause::Denied => {
                format!("; if it has policies or groups, remove them, since the root may not: {denial}")
            }
            detached => detached.map(|()| String::new())?,
        };
        delete().await.map_err(|failure| match failure.cause {
            Cause::InUse => Cause::InUse.because(format!(
                "IAM user {} has lost its access keys, but has something that Keyturn did not give it: {failure}{denial}",
                self.name
            )),
            _ => failure,
        })
    }

    async fn delete_policy(&self, policy: &str) -> Result<()> {
        gone(call!(self, "iam:DeleteUserPolicy", delete_user_policy().policy_name(policy)))
    }

    async fn detach_all(&self) -> Result<()> {
        for policy in list_of!(self, "iam:ListUserPolicies", list_user_policies, policy_names) {
            self.delete_policy(&policy).await?;
        }
        for policy in
            list_of!(self, "iam:ListAttachedUserPolicies", list_attached_user_policies, attached_policies)
        {
            let arn = policy.policy_arn().unwrap_or_default();
            gone(call!(self, "iam:DetachUserPolicy", detach_user_policy().policy_arn(arn)))?;
        }
        for group in list_of!(self, "iam:ListGroupsForUser", list_groups_for_user, groups) {
            let name = group.group_name();
            gone(call!(self, "iam:RemoveUserFromGroup", remove_user_from_group().group_name(name)))?;
        }
        Ok(())
    }
}
