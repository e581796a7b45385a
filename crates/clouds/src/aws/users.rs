//! The IAM calls on one user.

use aws_sdk_iam::types::{StatusType, Tag, User};
use jiff::Timestamp;
use serde_json::Value;

use super::forms;
use super::session::{Iam, send};
use super::tags::Tags;
use crate::CloudKey;
use crate::failure::{Cause, Result, Tolerate};
use crate::secret::Data;

pub struct UserCalls<'a> {
    pub iam: &'a Iam,
    pub name: &'a str,
}

/// Collects a field of every page of a listing.
macro_rules! all_pages {
    ($iam:expr, $operation:literal, $builder:expr, $field:ident) => {{
        let (mut items, mut marker) = (Vec::new(), None::<String>);
        loop {
            let page = send!($iam.calls, $operation, $builder.set_marker(marker.clone()))?;
            items.extend_from_slice(page.$field());
            marker = page.marker.filter(|_| page.is_truncated);
            if marker.is_none() {
                break items;
            }
        }
    }};
}

pub fn tags_of(user: &User) -> Tags {
    user.tags().iter().map(|tag| (tag.key.clone(), tag.value.clone())).collect()
}

fn sdk_tags(tags: &Tags) -> Option<Vec<Tag>> {
    tags.iter().map(|(key, value)| Tag::builder().key(key).value(value).build().ok()).collect()
}

impl UserCalls<'_> {
    pub async fn get(&self) -> Result<Option<User>> {
        let Self { iam, name } = *self;
        let found =
            send!(iam.calls, "iam:GetUser", iam.client.get_user().user_name(name)).unless(Cause::NotFound)?;
        Ok(found.and_then(|answer| answer.user))
    }

    /// Tags go in the same call, so that no crash leaves a user without them. `None` if the name is taken.
    pub async fn create(&self, tags: &Tags, boundary: Option<String>) -> Result<Option<User>> {
        let Self { iam, name } = *self;
        let ask = iam
            .client
            .create_user()
            .user_name(name)
            .set_tags(sdk_tags(tags))
            .set_permissions_boundary(boundary);
        Ok(send!(iam.calls, "iam:CreateUser", ask.clone())
            .unless(Cause::AlreadyExists)?
            .and_then(|answer| answer.user))
    }

    pub async fn tag(&self, tags: &Tags) -> Result<()> {
        let Self { iam, name } = *self;
        send!(iam.calls, "iam:TagUser", iam.client.tag_user().user_name(name).set_tags(sdk_tags(tags)))
            .map(drop)
    }

    pub async fn untag(&self, keys: Vec<String>) -> Result<()> {
        let Self { iam, name } = *self;
        send!(
            iam.calls,
            "iam:UntagUser",
            iam.client.untag_user().user_name(name).set_tag_keys(Some(keys.clone()))
        )
        .map(drop)
    }

    pub async fn has_policy(&self, policy: &str, document: &str) -> Result<bool> {
        let Self { iam, name } = *self;
        let answer = send!(
            iam.calls,
            "iam:GetUserPolicy",
            iam.client.get_user_policy().user_name(name).policy_name(policy)
        );
        let Some(answer) = answer.unless(Cause::NotFound)? else { return Ok(false) };
        let stored = percent_encoding::percent_decode_str(&answer.policy_document).decode_utf8_lossy();
        let read = |text: &str| serde_json::from_str::<Value>(text).ok();
        Ok(stored == document || read(&stored).is_some_and(|stored| Some(stored) == read(document)))
    }

    /// AWS is the judge of a policy, its size included.
    pub async fn put_policy(&self, policy: &str, document: &str) -> Result<()> {
        let Self { iam, name } = *self;
        let ask = iam.client.put_user_policy().user_name(name).policy_name(policy).policy_document(document);
        send!(iam.calls, "iam:PutUserPolicy", ask.clone()).map(drop).map_err(|failure| match failure.cause {
            Cause::Invalid => failure.during("AWS rejected the policy made from spec.providerSpec.statementEntries"),
            Cause::Other if failure.message.contains("LimitExceeded") => Cause::Invalid.because(format!(
                "the policy made from spec.providerSpec.statementEntries is too large at {} bytes; use wildcards or \
                 split the request: {failure}",
                document.len()
            )),
            _ => failure,
        })
    }

    pub async fn keys(&self) -> Result<Vec<CloudKey>> {
        let Self { iam, name } = *self;
        let keys = all_pages!(
            iam,
            "iam:ListAccessKeys",
            iam.client.list_access_keys().user_name(name),
            access_key_metadata
        );
        let keys = keys.into_iter().map(|key| CloudKey {
            active: key.status == Some(StatusType::Active),
            created: key.create_date.and_then(|date| Timestamp::from_second(date.secs()).ok()),
            id: key.access_key_id.unwrap_or_default(),
        });
        Ok(keys.collect())
    }

    pub async fn create_key(&self) -> Result<Data> {
        let Self { iam, name } = *self;
        let key = send!(iam.calls, "iam:CreateAccessKey", iam.client.create_access_key().user_name(name))?
            .access_key;
        let key = key.ok_or_else(|| Cause::Passing.because("iam:CreateAccessKey returned no key"))?;
        Ok(forms::with_key(&key.access_key_id, &key.secret_access_key))
    }

    pub async fn delete_key(&self, id: &str) -> Result<()> {
        let Self { iam, name } = *self;
        gone(send!(
            iam.calls,
            "iam:DeleteAccessKey",
            iam.client.delete_access_key().user_name(name).access_key_id(id)
        ))
    }

    /// What others have attached is looked for only if it is in the way, since that needs more permissions.
    pub async fn delete(&self, policy: &str) -> Result<()> {
        let Self { iam, name } = *self;
        for key in self.keys().await.unless(Cause::NotFound)?.unwrap_or_default() {
            self.delete_key(&key.id).await?;
        }
        self.delete_policy(policy).await?;
        let delete =
            || async { gone(send!(iam.calls, "iam:DeleteUser", iam.client.delete_user().user_name(name))) };
        match delete().await {
            Err(failure) if failure.message.contains("DeleteConflict") => {
                let context =
                    format!("IAM user {name} has policies or groups that someone added; remove them");
                self.strip().await.map_err(|failure| failure.during(context))?;
                delete().await.map_err(|failure| failure.during(format!("IAM user {name}")))
            }
            other => other,
        }
    }

    async fn delete_policy(&self, policy: &str) -> Result<()> {
        let Self { iam, name } = *self;
        gone(send!(
            iam.calls,
            "iam:DeleteUserPolicy",
            iam.client.delete_user_policy().user_name(name).policy_name(policy)
        ))
    }

    async fn strip(&self) -> Result<()> {
        let Self { iam, name } = *self;
        let client = &iam.client;
        for policy in
            all_pages!(iam, "iam:ListUserPolicies", client.list_user_policies().user_name(name), policy_names)
        {
            self.delete_policy(&policy).await?;
        }
        let attached = client.list_attached_user_policies().user_name(name);
        for policy in all_pages!(iam, "iam:ListAttachedUserPolicies", attached.clone(), attached_policies) {
            let detach = client.detach_user_policy().user_name(name).set_policy_arn(policy.policy_arn);
            gone(send!(iam.calls, "iam:DetachUserPolicy", detach.clone()))?;
        }
        for group in
            all_pages!(iam, "iam:ListGroupsForUser", client.list_groups_for_user().user_name(name), groups)
        {
            let leave = client.remove_user_from_group().user_name(name).group_name(group.group_name);
            gone(send!(iam.calls, "iam:RemoveUserFromGroup", leave.clone()))?;
        }
        Ok(())
    }
}

fn gone<T>(result: Result<T>) -> Result<()> {
    result.unless(Cause::NotFound).map(drop)
}
