//! One IAM user for each request, with one inline policy.

use async_trait::async_trait;
use aws_sdk_iam::types::User;
use keyturn_common::api::request::CredentialsRequest;
use serde_json::{Value, json};

use super::context::Aws;
use super::forms::{self, POLICY_ANNOTATION};
use super::spec::{self, Spec};
use super::tags::{self, Owner, Tags};
use super::users::{UserCalls, tags_of};
use crate::failure::{Cause, Result};
use crate::naming;
use crate::secret::{Data, Secret};
use crate::spec::status_field;
use crate::traits::{CloudKey, Granted, Identity, Minter};

/// On the Secret: the `resourceTags` keys that we set, so that one can be removed when it is dropped.
const TAGS_ANNOTATION: &str = "keyturn.dev/aws-tags";

fn policy_name(identity: Identity<'_>) -> String {
    let is_recorded = status_field(identity.request, "user").as_deref() == Some(identity.name);
    status_field(identity.request, "policy")
        .filter(|_| is_recorded)
        .unwrap_or_else(|| format!("{}-policy", identity.name))
}

impl Aws {
    fn owner(&self, identity: Identity<'_>, user: &User) -> Result<Owner> {
        match tags::owner(&self.cluster, identity.request, &tags_of(user)) {
            Owner::Other(owner) if !identity.adopt => {
                Err(naming::taken(&format!("IAM user {}", identity.name), &owner))
            }
            owner => Ok(owner),
        }
    }

    fn missing_tags(&self, identity: Identity<'_>, user: &User) -> Result<Tags> {
        let mut tags = tags::wanted(&self.cluster, identity.request, &self.owner(identity, user)?);
        let present = tags_of(user);
        tags.retain(|key, value| present.get(key) != Some(value));
        Ok(tags)
    }

    fn dropped_tags(&self, identity: Identity<'_>, user: &User) -> Vec<String> {
        let noted = identity.target.and_then(|secret| secret.metadata.annotation(TAGS_ANNOTATION));
        let mut keys: Vec<String> =
            noted.and_then(|text| serde_json::from_str(text).ok()).unwrap_or_default();
        let (wanted, present) = (tags::wanted(&self.cluster, identity.request, &Owner::Us), tags_of(user));
        keys.retain(|key| present.contains_key(key) && !wanted.contains_key(key));
        keys
    }

    fn granted(&self, keys: Vec<CloudKey>, created: bool, document: String) -> Granted {
        let tags: Vec<&str> = self.settings().resource_tags.iter().map(|tag| tag.key.as_str()).collect();
        let tags = (!tags.is_empty()).then(|| json!(tags).to_string());
        Granted {
            keys,
            created,
            annotations: [(POLICY_ANNOTATION, Some(document)), (TAGS_ANNOTATION, tags)].into(),
        }
    }

    /// The user, and whether it is new.
    async fn find_or_create(
        &self,
        root: &Data,
        calls: &UserCalls<'_>,
        identity: Identity<'_>,
    ) -> Result<(User, bool)> {
        if !identity.likely_new
            && let Some(user) = calls.get().await?
        {
            return Ok((user, false));
        }
        let boundary = self
            .caller(root)
            .await?
            .permissions_boundary()
            .and_then(|set| set.permissions_boundary_arn.clone());
        match calls.create(&tags::wanted(&self.cluster, identity.request, &Owner::Us), boundary).await {
            Ok(Some(user)) => Ok((user, true)),
            Ok(None) => {
                let unseen = || {
                    Cause::Passing
                        .because(format!("IAM user {} exists but is not visible yet", identity.name))
                };
                Ok((calls.get().await?.ok_or_else(unseen)?, false))
            }
            Err(failure) => {
                // The root may have been given a boundary since we looked.
                if failure.cause == Cause::Denied {
                    self.callers.forget(&root.digest());
                }
                Err(failure)
            }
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
        // The Go operator mints on a nameless OpenShift cluster, and tags by its id.
        let nameless = self.cluster.infrastructure.infrastructure_name.is_empty()
            && !self.cluster.openshift_id.is_empty();
        let (cluster, prefix) = match nameless {
            true => (self.cluster.openshift_id.as_str(), String::new()),
            false => naming::cluster_name(&self.cluster)
                .map(|name| (name, format!("{}-", naming::head(name, 20))))?,
        };
        Ok(format!(
            "{prefix}{}-{}",
            naming::head(request.metadata.name(), 37),
            naming::suffix(cluster, request)
        ))
    }

    fn recorded_name(&self, request: &CredentialsRequest) -> Option<String> {
        status_field(request, "user")
    }

    fn name_in_secret(&self, target: &Secret) -> Option<String> {
        spec::user_of_policy(target.metadata.annotation(POLICY_ANNOTATION)?)
    }

    fn provider_status(&self, identity: Identity<'_>) -> Value {
        json!({"user": identity.name, "policy": policy_name(identity)})
    }

    fn key_limit(&self) -> usize {
        2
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

    async fn converge(&self, root: &Data, identity: Identity<'_>) -> Result<Granted> {
        let (spec, policy, iam) =
            (Spec::of(identity.request)?, policy_name(identity), self.sessions.iam(root)?);
        let calls = UserCalls { iam: &iam, name: identity.name };
        let (user, created) = self.find_or_create(root, &calls, identity).await?;
        let mut keys = Vec::new();
        if !created {
            self.retag(&calls, identity, &user).await?;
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
        Ok(self.granted(keys, created, document))
    }

    async fn inspect(&self, read_only: &Data, identity: Identity<'_>) -> Result<Option<Granted>> {
        let iam = self.sessions.iam(read_only)?;
        let calls = UserCalls { iam: &iam, name: identity.name };
        let Some(user) = calls.get().await? else { return Ok(None) };
        let document = Spec::of(identity.request)?.policy(&user.arn);
        if !self.missing_tags(identity, &user)?.is_empty()
            || !calls.has_policy(&policy_name(identity), &document).await?
        {
            return Ok(None);
        }
        let mut granted = self.granted(calls.keys().await?, false, document);
        // Dropped tags stay noted until a root can remove them.
        granted.annotations.remove(TAGS_ANNOTATION);
        Ok(Some(granted))
    }

    async fn create_key(&self, root: &Data, identity: Identity<'_>) -> Result<Data> {
        UserCalls { iam: &*self.sessions.iam(root)?, name: identity.name }.create_key().await
    }

    async fn try_key(&self, key: &Data) -> Result<()> {
        self.whoami(key).await
    }

    async fn delete_key(&self, root: &Data, identity: Identity<'_>, id: &str) -> Result<()> {
        UserCalls { iam: &*self.sessions.iam(root)?, name: identity.name }.delete_key(id).await
    }

    async fn remove(&self, root: &Data, identity: Identity<'_>) -> Result<()> {
        let iam = self.sessions.iam(root)?;
        let calls = UserCalls { iam: &iam, name: identity.name };
        let Some(user) = calls.get().await? else { return Ok(()) };
        self.owner(identity, &user)?;
        calls.delete(&policy_name(identity)).await
    }
}
