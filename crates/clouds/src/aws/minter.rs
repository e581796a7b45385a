//! One IAM user for each request, with one inline policy.

use std::collections::BTreeSet;
use std::time::Duration;

use async_trait::async_trait;
use aws_sdk_iam::types::User;
use keyturn_common::api::request::CredentialsRequest;
use keyturn_common::platform::Provider;
use keyturn_rules::aws::spec::Spec;
use keyturn_rules::failure::{Cause, Result, Tolerate};
use keyturn_rules::provider;
use keyturn_rules::secret::Data;
use keyturn_rules::spec::status_field;
use serde_json::json;

use super::context::Aws;
use super::forms::{self, POLICY_ANNOTATION};
use super::tags::{self, Tags};
use super::users::{UserCalls, boundary_of, last_use, tags_of};
use crate::naming;
use crate::owner::Owner;
use crate::traits::{CloudKey, Granted, Identity, KeyRules, KeyUse, Minter};

/// In `providerStatus`, as JSON text: the `resourceTags` keys that we set, so that one can be removed when it is dropped.
const TAGS_FIELD: &str = "resourceTags";
/// Where format 1 kept that, on the Secret.
const TAGS_ANNOTATION: &str = "keyturn.dev/aws-tags";

fn policy_name(identity: Identity<'_>) -> String {
    let is_recorded = status_field(identity.request, "user").as_deref() == Some(identity.name);
    status_field(identity.request, "policy")
        .filter(|_| is_recorded)
        .unwrap_or_else(|| format!("{}-policy", identity.name))
}

fn noted_tags(identity: Identity<'_>) -> Option<String> {
    let of_format_1 =
        || identity.target.filter(|_| identity.is_of_format_1)?.metadata.annotation(TAGS_ANNOTATION);
    status_field(identity.request, TAGS_FIELD).or_else(|| of_format_1().map(str::to_owned))
}

/// The policy's boundary, unless the user has it. One that no policy asks for any more stays.
fn missing_boundary<'a>(identity: Identity<'a>, user: &User) -> Option<&'a str> {
    identity.boundary.filter(|arn| boundary_of(user) != Some(*arn))
}

fn granted(identity: Identity<'_>, keys: Vec<CloudKey>, document: String, tags: Option<String>) -> Granted {
    let mut status = json!({"user": identity.name, "policy": policy_name(identity)});
    if let Some(tags) = tags {
        status[TAGS_FIELD] = json!(tags);
    }
    let annotations = [(POLICY_ANNOTATION, Some(document)), (TAGS_ANNOTATION, None)].into();
    Granted { keys, annotations, status, ..Default::default() }
}

impl Aws {
    fn user<'a>(&self, key: &Data, identity: Identity<'a>) -> Result<UserCalls<'a>> {
        Ok(UserCalls { iam: self.iam(key)?, name: identity.name })
    }

    fn owner(&self, identity: Identity<'_>, user: &User) -> Result<Owner> {
        tags::owner(&self.cluster, identity.request, &tags_of(user))
            .admit(identity, &format!("IAM user {}", identity.name))
    }

    fn missing_tags(&self, identity: Identity<'_>, user: &User) -> Result<Tags> {
        let wanted = tags::wanted(&self.cluster, identity.request, &self.owner(identity, user)?);
        Ok(tags::missing(wanted, &tags_of(user)))
    }

    fn dropped_tags(&self, identity: Identity<'_>, user: &User) -> Vec<String> {
        let wanted = tags::wanted(&self.cluster, identity.request, &Owner::Us);
        tags::dropped(noted_tags(identity), &wanted, &tags_of(user))
    }

    /// The user, and whether it is new.
    async fn find_or_create(&self, root: &Data, identity: Identity<'_>) -> Result<(User, bool)> {
        let calls = self.user(root, identity)?;
        if !identity.likely_new
            && let Some(user) = calls.get().await?
        {
            return Ok((user, false));
        }
        let tags = tags::wanted(&self.cluster, identity.request, &Owner::Us);
        match self.create_bounded(root, identity.boundary, |boundary| calls.create(&tags, boundary)).await? {
            Some(user) => Ok((user, true)),
            None => Ok((calls.get().await?.ok_or_else(|| calls.unseen())?, false)),
        }
    }

    async fn retag(&self, calls: &UserCalls<'_>, identity: Identity<'_>, user: &User) -> Result<()> {
        let (missing, dropped) = (self.missing_tags(identity, user)?, self.dropped_tags(identity, user));
        if !dropped.is_empty() {
            match calls.untag(dropped).await {
                // The Go operator never needed this permission, so many roots lack it.
                Err(failure) if failure.cause == Cause::Denied => {
                    tracing::warn!(%failure, "left old tags on the user")
                }
                other => other?,
            }
        }
        if missing.is_empty() { Ok(()) } else { calls.tag(&missing).await }
    }
}

#[async_trait]
impl Minter for Aws {
    fn derive_name(&self, request: &CredentialsRequest) -> Result<String> {
        let (name, id) = (naming::head(request.metadata.name(), 37), &self.cluster.openshift_id);
        // The Go operator mints on a nameless OpenShift cluster, and tags by its id.
        if self.cluster.infrastructure.infrastructure_name.is_empty() && !id.is_empty() {
            return Ok(format!("{name}-{}", naming::suffix(id, request)));
        }
        let cluster = naming::cluster_name(&self.cluster)?;
        Ok(format!("{}-{name}-{}", naming::head(cluster, 20), naming::suffix(cluster, request)))
    }

    fn recorded_name(&self, request: &CredentialsRequest) -> Option<String> {
        provider::recorded_name(Provider::Aws, request)
    }

    async fn owner_of(&self, key: &Data) -> Result<Option<String>> {
        Ok(self.whoami(key).await?.split_once(":user/").map(|(_, name)| name.to_owned()))
    }

    fn key_rules(&self) -> KeyRules {
        KeyRules {
            limit: 2,
            propagation: Duration::from_secs(10),
            can_disable: true,
            // AWS records only the first use in 15 minutes, and gives its time to the minute.
            unrecorded_use: Some(Duration::from_secs(16 * 60)),
        }
    }

    fn key_id(&self, key: &Data) -> Option<String> {
        forms::access_key(key).ok().map(|(id, _)| id)
    }

    fn render(&self, key: &Data, _root: Option<&Data>) -> Data {
        forms::access_key(key).map_or_else(|_| key.clone(), |(id, secret)| forms::with_key(&id, &secret))
    }

    fn read_only_secret(&self) -> Option<&'static str> {
        Some("cloud-credential-operator-iam-ro-creds")
    }

    async fn unclaimed(&self, root: &Data, claimed: &BTreeSet<String>) -> Result<BTreeSet<String>> {
        self.unclaimed_users(root, claimed).await
    }

    async fn converge(&self, root: &Data, identity: Identity<'_>) -> Result<Granted> {
        let (spec, policy) = (Spec::of(identity.request)?, policy_name(identity));
        spec.check_statements()?;
        let calls = self.user(root, identity)?;
        let (user, created) = self.find_or_create(root, identity).await?;
        let mut keys = Vec::new();
        if !created {
            self.retag(&calls, identity, &user).await?;
            // Before the statements, which the policy may admit only within its boundary.
            if let Some(arn) = missing_boundary(identity, &user) {
                calls.set_boundary(arn).await?;
            }
            keys = calls.keys().await?;
        }
        let document = spec.policy(&user.arn);
        if (created || !calls.has_policy(&policy, &document).await?)
            && let Err(failure) = calls.put_policy(&policy, &document).await
        {
            // A user that has no key and can get no policy is litter.
            if failure.cause == Cause::Invalid && keys.is_empty() && (created || identity.target.is_none()) {
                calls.delete(&policy).await?;
            }
            return Err(failure);
        }
        Ok(Granted { created, ..granted(identity, keys, document, tags::keys_for_status(&self.cluster)) })
    }

    async fn inspect(&self, read_only: &Data, identity: Identity<'_>) -> Result<Option<Granted>> {
        let calls = self.user(read_only, identity)?;
        let Some(user) = calls.get().await? else { return Ok(None) };
        let document = Spec::of(identity.request)?.policy(&user.arn);
        if !self.missing_tags(identity, &user)?.is_empty()
            || missing_boundary(identity, &user).is_some()
            || !calls.has_policy(&policy_name(identity), &document).await?
        {
            return Ok(None);
        }
        // Dropped tags stay noted until a root can remove them.
        Ok(Some(granted(identity, calls.keys().await?, document, noted_tags(identity))))
    }

    async fn find(&self, root: &Data, identity: Identity<'_>) -> Result<Option<Vec<CloudKey>>> {
        let calls = self.user(root, identity)?;
        let Some(user) = calls.get().await? else { return Ok(None) };
        self.owner(identity, &user)?;
        calls.keys().await.map(Some)
    }

    async fn keys(&self, root: &Data, identity: Identity<'_>) -> Result<Option<Vec<CloudKey>>> {
        self.user(root, identity)?.keys().await.unless(Cause::NotFound)
    }

    async fn create_key(&self, root: &Data, identity: Identity<'_>) -> Result<Data> {
        self.user(root, identity)?.create_key().await
    }

    async fn try_key(&self, key: &Data) -> Result<()> {
        self.whoami(key).await.map(drop)
    }

    async fn last_use(&self, root: &Data, id: &str) -> Result<Option<KeyUse>> {
        last_use(&*self.iam(root)?, id).await
    }

    async fn set_active(&self, root: &Data, identity: Identity<'_>, id: &str, active: bool) -> Result<()> {
        self.user(root, identity)?.set_active(id, active).await
    }

    async fn delete_key(&self, root: &Data, identity: Identity<'_>, id: &str) -> Result<()> {
        self.user(root, identity)?.delete_key(id).await
    }

    async fn remove(&self, root: &Data, identity: Identity<'_>) -> Result<()> {
        let calls = self.user(root, identity)?;
        let Some(user) = calls.get().await? else { return Ok(()) };
        self.owner(identity, &user)?;
        calls.delete(&policy_name(identity)).await
    }
}
