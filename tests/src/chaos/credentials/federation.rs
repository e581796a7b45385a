//! The issuer and the roles of a lane on AWS: what the user does to them, and what can be seen of them.

use anyhow::Result;
use serde_json::{Value, json};

use super::life::State;
use super::{Lane, Life, Subject};
use crate::aws::{self, Provider, Role};
use crate::chaos::fleet::CRED_LEASE;
use crate::chaos::point::ISSUER_RECORD;
use crate::chaos::promises::{Kept, Promise};
use crate::federation::{AUDIENCE, BUCKET, WORKER, role_arn};
use crate::{APP, Aws, Data, Request, Rig, issuer};

pub const MODE: &str = "keyturn.dev/mode";
const ASSUME: &str = "AssumeRoleWithWebIdentity";
/// The ServiceAccount that an edit adds, and the action that [`Subject::edited_spec`] does.
const ADDED: (&str, &str) = ("added", "s3:CreateBucket");

/// What IAM holds besides users. It is empty on any other cloud.
#[derive(Default)]
pub struct Federated {
    roles: Vec<Role>,
    providers: Vec<Provider>,
}

impl Federated {
    pub async fn read<C: Subject>(rig: &Rig<C>) -> Self {
        let Some(rig) = C::with_roles(rig) else { return Self::default() };
        Self { roles: rig.cloud.roles().await, providers: rig.cloud.providers().await }
    }

    /// Leaves out what was there before, all of which must be unchanged.
    pub fn without(mut self, foreign: &Self) -> Kept<Self> {
        let roles = foreign.roles.iter().filter(|role| !self.roles.contains(role)).map(|role| &role.arn);
        let providers = foreign.providers.iter().filter(|it| !self.providers.contains(it)).map(|it| &it.arn);
        if let Some(arn) = roles.chain(providers).next() {
            return Err(Promise::ForeignUntouched.broken(format!("{arn} has changed or gone")));
        }
        self.roles.retain(|role| !foreign.roles.contains(role));
        self.providers.retain(|provider| !foreign.providers.contains(provider));
        Ok(self)
    }

    /// Whether this Secret's data names one of the roles.
    pub fn is_named_by(&self, secret: &Data) -> bool {
        role_arn(secret).is_ok_and(|arn| self.roles.iter().any(|role| role.arn == arn))
    }
}

/// The root as a role.
#[derive(Default)]
pub struct Keyless {
    /// The role is made once for a lane.
    root: Option<Data>,
    /// In a trial that changes to it: the key that it replaces, and how often a role had been assumed by then.
    change: Option<(Data, usize)>,
}

impl<C: Subject> Lane<C> {
    fn aws(&self) -> &Rig<Aws> {
        C::with_roles(&self.rig).expect("only a cloud with roles runs this life cycle")
    }

    /// Starts a `cred-controller` with `--oidc-bucket` in place of the present ones.
    pub(super) async fn publish_issuer(&mut self) {
        self.harness.fleet.remove(CRED_LEASE).await;
        let publisher = self.cred.clone().args(["--oidc-bucket", BUCKET, "--oidc-poll-every=1s"]);
        self.harness.fleet.enlist(CRED_LEASE, publisher);
        self.harness.fleet.launch(CRED_LEASE).await;
    }

    /// Ends `cred-controller` and removes all that was published. The next one starts without `--oidc-bucket`.
    pub(super) async fn withdraw_issuer(&mut self) {
        self.harness.fleet.remove(CRED_LEASE).await;
        self.harness.fleet.enlist(CRED_LEASE, self.cred.clone());
        let Some(rig) = C::with_roles(&self.rig) else { return };
        rig.delete("Secret", ISSUER_RECORD).await;
        if let Ok(bucket) = rig.cloud.bucket(BUCKET).await {
            for key in bucket.objects.keys() {
                rig.cloud.s3("DELETE", &format!("/{BUCKET}/{key}"), "").await;
            }
            rig.cloud.s3("DELETE", &format!("/{BUCKET}"), "").await;
        }
        for provider in rig.cloud.providers().await.iter().filter(|it| it.url == aws::bucket_url(BUCKET)) {
            let params = [("OpenIDConnectProviderArn", provider.arn.as_str())];
            rig.cloud.admin("iam:DeleteOpenIDConnectProvider", &params).await;
        }
    }

    pub(super) fn federated_request(&self) -> Request {
        self.aws().federated(&self.name).annotation("keyturn.dev/min-overlap", "0s")
    }

    /// With another policy and one more subject to trust.
    pub(super) fn edited_federated_request(&self) -> Request {
        let request = self.federated_request().spec("providerSpec", self.rig.cloud.edited_spec());
        request.spec("serviceAccountNames", json!([WORKER, ADDED.0]))
    }

    pub(super) async fn give_root_a_role(&mut self) {
        let root = match self.keyless.root.clone() {
            Some(root) => root,
            None => self.aws().keyless_root(&[aws::allow(&["*"])]).await,
        };
        let key = std::mem::replace(&mut self.roots[0], root.clone());
        let change = Some((key, self.rig.cloud.faults().count(ASSUME)));
        self.keyless = Keyless { root: Some(root), change };
        self.rig.set_root(&self.roots[0]).await;
    }

    /// Deletes the key that a role has just replaced as the root, so that no later trial can pass by using it.
    pub(super) async fn revoke_replaced_root(&mut self) {
        if let Some((key, _)) = self.keyless.change.take() {
            self.aws().cloud.revoke(&key).await;
        }
    }

    /// Takes a new key as the root in use, if that is a role.
    pub(super) async fn give_root_a_key(&mut self) {
        self.revoke_replaced_root().await;
        if self.keyless.root.as_ref() == Some(&self.roots[0]) {
            self.roots[0] = self.rig.cloud.new_root().await;
        }
    }

    /// Does as a pod with this Secret: exchanges a token, and makes a call that the role's policy must allow.
    pub(super) async fn try_role(&self, secret: &Data) -> Result<()> {
        let session = self.aws().assume(secret, &format!("{APP}/{WORKER}")).await?;
        self.aws().cloud.call(&session, "s3:ListAllMyBuckets", &[]).await.map(drop)
    }

    /// `general` takes the names of this run out of a text.
    pub(super) async fn federation_facts(
        &self,
        made: &Federated,
        general: impl Fn(&str) -> String,
    ) -> Vec<(&'static str, Value)> {
        let form = |role: &Role| {
            let Role { name, description, trust, tags, policies, attached, boundary, .. } = role;
            let tags = tags.keys();
            general(&format!(
                "{name} {description:?} {trust} {tags:?} {policies:?} {attached:?} {boundary:?}"
            ))
        };
        let is_edited = |role: &Role| {
            role.trust.to_string().contains(&format!("{APP}:{}", ADDED.0))
                && role.policies.values().any(|policy| policy.contains(ADDED.1))
        };
        let provider = |it: &Provider| json!({"url": it.url, "audiences": it.audiences});
        let tags = |it: &Provider| json!(Vec::from_iter(it.tags.keys()));
        let change = self.keyless.change.as_ref();
        let is_assumed = change.is_some_and(|(_, before)| self.rig.cloud.faults().count(ASSUME) > *before);
        let (issuer, bucket) = self.issuer_facts().await.unwrap_or_default();
        vec![
            ("roles", made.roles.len().into()),
            ("roles' form", made.roles.iter().map(form).collect()),
            ("roles are edited", made.roles.iter().any(is_edited).into()),
            ("providers", made.providers.iter().map(provider).collect()),
            ("providers' tags", made.providers.iter().map(tags).collect()),
            ("the issuer", issuer),
            ("the bucket's form", bucket),
            ("the root's role was assumed", is_assumed.into()),
        ]
    }

    /// What is published, and how the bucket is set up, if there is one.
    async fn issuer_facts(&self) -> Option<(Value, Value)> {
        let rig = C::with_roles(&self.rig)?;
        let bucket = rig.cloud.bucket(BUCKET).await.ok()?;
        let record = rig.secret(ISSUER_RECORD).await.unwrap_or_default();
        let is_recorded = |text: &String| {
            let record = serde_json::from_str::<Value>(text).unwrap_or_default();
            record["providers"][0]["arn"].is_string() && record["fault"].is_null()
        };
        let issuer = json!({
            "objects": Vec::from_iter(bucket.objects.keys()),
            "public keys": rig.cloud.published_key_ids(&aws::bucket_url(BUCKET)).await.ok(),
            "is on record": record.values().any(is_recorded),
        });
        let tags = Vec::from_iter(bucket.tags.keys());
        Some((issuer, json!({"tags": tags, "policy": bucket.policy, "blocks": bucket.public_access_block})))
    }
}

pub fn designed(life: Life) -> Vec<(&'static str, Value)> {
    let state = life.end();
    let provider = || json!({"url": aws::bucket_url(BUCKET), "audiences": [AUDIENCE]});
    let issuer = || {
        let objects = [".well-known/openid-configuration", "keys.json"];
        json!({"objects": objects, "public keys": [issuer::key_id(0)], "is on record": true})
    };
    vec![
        ("roles", json!(usize::from(state.has_role()))),
        ("roles are edited", json!(state == State::FederatedEdited)),
        ("providers", state.has_issuer().then(provider).into_iter().collect()),
        ("the issuer", json!(state.has_issuer().then(issuer))),
        ("the root's role was assumed", json!(life == Life::ToKeyless)),
    ]
}
