//! What a cloud must answer. Ownership, rotation, status and retries are the same for all, and live elsewhere.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use async_trait::async_trait;
use jiff::Timestamp;
use keyturn_common::api::config::{InfrastructureStatus, VCenter};
use keyturn_common::api::request::CredentialsRequest;
use keyturn_rules::failure::{Cause, Failure, Result};
use keyturn_rules::secret::{Data, Secret};
use serde_json::Value;
use tokio::time::Instant;

use crate::issuers::Issuers;

/// The facts that a platform is built from. It is built anew when they change.
#[derive(Clone, Default, PartialEq)]
pub struct Cluster {
    /// With the flags laid over it.
    pub infrastructure: InfrastructureStatus,
    /// The UID of `kube-system`, which tells two clusters of one name apart.
    pub uid: String,
    /// ClusterVersion's `spec.clusterID`, if there is one.
    pub openshift_id: String,
    /// Key `ca-bundle.pem` of ConfigMap `openshift-config/cloud-provider-config`. Read on OpenStack only.
    pub provider_ca: Option<String>,
    /// From Infrastructure's `spec`.
    pub vcenters: Vec<VCenter>,
}

/// For a target Secret. `None` removes one.
pub type Annotations = BTreeMap<&'static str, Option<String>>;

/// What a root may be used for when no mode is chosen.
#[derive(Clone, Debug, PartialEq)]
pub enum Verdict {
    Mint,
    Passthrough,
    /// Says what is lacking.
    Insufficient(String),
}

/// The cloud's answer about a root that it does not refuse.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Accepted {
    /// Where the root acts, such as `AWS account 123456789012`. It is stored and compared, so its form may not change.
    pub account: Option<String>,
    /// For a root that names several servers: those that are out of reach, while another has accepted it.
    pub unreached: BTreeMap<String, Failure>,
}

impl Accepted {
    pub fn within(account: impl Into<Option<String>>) -> Self {
        Self { account: account.into(), ..Default::default() }
    }
}

/// A well-known shape for a credential.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Format {
    /// The variables that the cloud's SDKs read.
    Env,
    /// The key `cloud`, which Velero's plugins read.
    Velero,
}

/// `root` is the data of the root Secret as stored, which [`Self::copy_of`] has accepted, or what that returned.
#[async_trait]
pub trait Platform: Send + Sync {
    /// Whether this key of a target Secret is ours in any mode. Such a key is removed when the current form lacks it.
    fn owns_key(&self, key: &str) -> bool;

    /// False if the root decides the names of a target's keys, so that [`Self::owns_key`] is true of any name.
    fn has_fixed_keys(&self) -> bool {
        true
    }

    /// More keys for a target that holds this credential, or `None` if it has no such format.
    fn in_format(&self, _format: Format, _credential: &Data) -> Option<Data> {
        None
    }

    /// The region in which this credential is used, if that is known.
    fn region(&self, _credential: &Data) -> Option<String> {
        None
    }

    /// Checks the root's form, and returns what a target holds in passthrough mode.
    fn passthrough(&self, root: &Data) -> Result<Data>;

    /// Like [`Self::passthrough`], but also accepts a root that holds no credential. That one has no copy.
    fn copy_of(&self, root: &Data) -> Result<Option<Data>> {
        self.passthrough(root).map(Some)
    }

    /// A warning, if the root works only until its temporary credentials expire. It makes no call.
    fn renewal_fault(&self, _root: &Data) -> Option<String> {
        None
    }

    /// A sentence for each key or setting of the root that has no effect. It names no value. The root may be malformed.
    fn unused_in_root(&self, _root: &Data) -> Vec<String> {
        Vec::new()
    }

    /// What a target carries in passthrough mode, or in token mode.
    fn unminted_annotations(&self, _tokens: bool) -> Annotations {
        Annotations::new()
    }

    /// Asks the cloud whether it accepts the root. [`Cause::Refused`] means that it does not.
    async fn verify(&self, root: &Data) -> Result<Accepted>;

    /// The parts of the root that decide whether the cloud can be reached, such as a host or a CA. It is only compared.
    fn route(&self, _root: &Data) -> Vec<String> {
        Vec::new()
    }

    /// Whether asking again after a refusal could lock an account.
    fn is_password(&self, _root: &Data) -> bool {
        false
    }

    async fn probe(&self, _root: &Data) -> Result<Verdict> {
        Ok(Verdict::Passthrough)
    }

    /// Whether the root has the permissions that the request asks for. `probed` is false if the mode is explicit.
    async fn check_passthrough(
        &self,
        _root: &Data,
        _request: &CredentialsRequest,
        _probed: bool,
    ) -> Result<()> {
        Ok(())
    }

    /// A merge patch that the root Secret needs before it is used.
    fn repair_root(&self, _root: &Secret) -> Option<Value> {
        None
    }

    /// Whether `providerStatus` names something that an older operator minted and nobody needs.
    fn has_leftovers(&self, _request: &CredentialsRequest) -> bool {
        false
    }

    async fn remove_leftovers(&self, _root: &Data, _request: &CredentialsRequest) -> Result<()> {
        Ok(())
    }

    fn issuers(&self) -> Option<&dyn Issuers> {
        None
    }

    fn minter(&self) -> Option<&dyn Minter> {
        None
    }

    fn tokens(&self) -> Option<&dyn Tokens> {
        None
    }

    fn roles(&self) -> Option<&dyn Roles> {
        None
    }

    fn own_keys(&self) -> Option<&dyn OwnKeys> {
        None
    }
}

/// The keys of the identity that the root itself belongs to. Keyturn did not make that identity, and never changes it.
///
/// [`Cause::Blocked`] says why this root cannot replace its own key. `owner` is what [`Self::owner`] returned.
/// The platform's [`Minter`] has the rules for keys, and tells their last use.
#[async_trait]
pub trait OwnKeys: Send + Sync {
    /// The id of the key in a root, or in a copy of one.
    fn id_in(&self, root: &Data) -> Result<String>;

    /// The root with the key that `source` has. All else stays as the admin wrote it.
    fn with_key_of(&self, root: &Data, source: &Data) -> Result<Data>;

    /// Names the identity. The name is stored and compared, so its form may not change.
    async fn owner(&self, root: &Data) -> Result<String>;

    /// All its keys, whoever made them. Only a key that [`Self::create`] can have made needs a time of creation.
    async fn list(&self, root: &Data, owner: &str) -> Result<Vec<CloudKey>>;

    /// Makes a key that may do what the root's key may, and returns it in the form of a root.
    async fn create(&self, root: &Data, owner: &str) -> Result<Data>;

    /// Disables a key, or enables it again. A key that is gone is success.
    async fn switch(&self, _root: &Data, _owner: &str, _id: &str, _active: bool) -> Result<()> {
        Err(Cause::Denied.because("this cloud cannot disable a key"))
    }

    /// A key that is already gone is success.
    async fn erase(&self, root: &Data, owner: &str, id: &str) -> Result<()>;
}

/// Short-lived credentials, for which a workload exchanges its ServiceAccount token.
#[async_trait]
pub trait Tokens: Send + Sync {
    /// The target's data, or `None` if the request names no identity to assume.
    fn secret(&self, request: &CredentialsRequest) -> Result<Option<Data>>;

    /// The fields of `providerSpec` that name that identity.
    fn fields(&self) -> &'static [&'static str];

    fn is_token_form(&self, data: &Data) -> bool;

    /// Exchanges the token as the workload would.
    async fn exchange(&self, request: &CredentialsRequest, token: &str) -> Result<()>;
}

/// One request's identity in the cloud.
#[derive(Clone, Copy)]
pub struct Identity<'a> {
    pub name: &'a str,
    pub request: &'a CredentialsRequest,
    /// The request's Secret, if it has one.
    pub target: Option<&'a Secret>,
    /// The request was last served by a release that kept some of `providerStatus` in the Secret's annotations.
    pub is_of_format_1: bool,
    /// Nothing in the cluster says that the identity exists, so creating it first may save a call.
    pub likely_new: bool,
    /// An identity with only the Go operator's mark is this request's.
    pub inherits: bool,
    /// The request asks to take over an identity that another owner has marked.
    pub adopts: bool,
    pub is_at_home: bool,
    /// The permissions boundary that a CredentialsPolicy demands.
    pub boundary: Option<&'a str>,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct CloudKey {
    pub id: String,
    pub active: bool,
    pub created: Option<Timestamp>,
}

/// What a cloud allows of keys, and tells about them.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct KeyRules {
    /// How many an identity can have at once.
    pub limit: usize,
    /// How long some of the cloud's servers may refuse a new key that others accept.
    pub propagation: Duration,
    /// Whether [`Minter::set_active`] works.
    pub can_disable: bool,
    /// If [`Minter::last_use`] works: how long after one recorded use the cloud may leave others unrecorded.
    pub unrecorded_use: Option<Duration>,
}

/// The last call with a key that the cloud has recorded.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct KeyUse {
    pub at: Timestamp,
    pub service: String,
    pub region: String,
}

/// An identity that grants what its request asks for.
#[derive(Clone, Debug, Default)]
pub struct Granted {
    pub keys: Vec<CloudKey>,
    /// It did not exist before this call, so no earlier key can be alive.
    pub created: bool,
    pub annotations: Annotations,
    /// The fields of `providerStatus`, apart from `apiVersion` and `kind`.
    pub status: Value,
    /// Something is left for [`Minter::converge`] to do at this time.
    pub look_again_at: Option<Instant>,
}

/// A key is the data of a target Secret that holds it.
#[async_trait]
pub trait Minter: Send + Sync {
    /// The name that a new identity gets. It is the same every time, and ends in [`crate::naming::suffix`].
    fn derive_name(&self, request: &CredentialsRequest) -> Result<String>;

    /// The name in `providerStatus`.
    fn recorded_name(&self, request: &CredentialsRequest) -> Option<String>;

    /// Uses the key, and returns the name of the identity that has it, if the cloud tells.
    async fn owner_of(&self, _key: &Data) -> Result<Option<String>> {
        Ok(None)
    }

    fn key_rules(&self) -> KeyRules;

    fn key_id(&self, key: &Data) -> Option<String>;

    /// The key in its proper form, with whatever derives from it or from the root rebuilt.
    fn render(&self, key: &Data, root: Option<&Data>) -> Data;

    /// The Secret, in the home namespace, with which [`Self::inspect`] works when the root is gone.
    fn read_only_secret(&self) -> Option<&'static str> {
        None
    }

    /// Whether what [`Self::converge`] grants depends on `providerSpec`. If so, it is not called while that is faulty.
    fn reads_spec(&self) -> bool {
        true
    }

    /// Whether a root of another account can still retire the keys that were made in the earlier one.
    fn reaches_other_accounts(&self) -> bool {
        false
    }

    /// The names of the identities that carry this cluster's mark, apart from the `claimed` ones.
    async fn unclaimed(&self, root: &Data, claimed: &BTreeSet<String>) -> Result<BTreeSet<String>>;

    /// Creates the identity or mends it, and makes no write if it is in order. Another owner's is [`Cause::Taken`].
    async fn converge(&self, root: &Data, identity: Identity<'_>) -> Result<Granted>;

    /// Like [`Self::converge`], but changes nothing. `None` means that the identity has drifted.
    async fn inspect(&self, _read_only: &Data, _identity: Identity<'_>) -> Result<Option<Granted>> {
        Err(Cause::Denied.because("this platform has no read-only credential"))
    }

    /// The identity's keys, or `None` if there is no such identity. Another owner's is [`Cause::Taken`].
    async fn find(&self, root: &Data, identity: Identity<'_>) -> Result<Option<Vec<CloudKey>>>;

    /// The keys of an identity that is known to be the request's.
    async fn keys(&self, root: &Data, identity: Identity<'_>) -> Result<Option<Vec<CloudKey>>> {
        self.find(root, identity).await
    }

    async fn create_key(&self, root: &Data, identity: Identity<'_>) -> Result<Data>;

    /// Uses the key. [`Cause::Refused`] means that the cloud does not accept it, or not yet.
    async fn try_key(&self, key: &Data) -> Result<()>;

    /// `None` if no use is on record.
    async fn last_use(&self, _root: &Data, _id: &str) -> Result<Option<KeyUse>> {
        Err(Cause::Denied.because("this cloud does not tell when a key was used"))
    }

    /// Disables a key, or enables it again. A key that is gone is success.
    async fn set_active(
        &self,
        _root: &Data,
        _identity: Identity<'_>,
        _id: &str,
        _active: bool,
    ) -> Result<()> {
        Err(Cause::Denied.because("this cloud cannot disable a key"))
    }

    /// A key that is already gone is success.
    async fn delete_key(&self, root: &Data, identity: Identity<'_>, id: &str) -> Result<()>;

    /// Deletes the identity with its keys. One that is gone is success; another owner's is [`Cause::Taken`].
    async fn remove(&self, root: &Data, identity: Identity<'_>) -> Result<()>;
}

/// Whose tokens a role accepts, apart from the names of the ServiceAccounts, which its request has.
#[derive(Clone, Copy, Debug)]
pub struct Trust<'a> {
    /// The cloud's names for the cluster's issuer, and for its former ones while their tokens are in use.
    pub providers: &'a [String],
    pub audience: &'a str,
    /// The namespaces of the request's former Secrets, whose pods may still use the role. The ServiceAccounts
    /// there that it trusts already stay trusted, and none is added.
    pub former_namespaces: &'a [String],
}

/// A role that grants what its request asks for.
#[derive(Clone, Debug, PartialEq)]
pub struct Role {
    pub arn: String,
    pub created: Option<Timestamp>,
    /// This call made it, or wrote its trust, policy or boundary. Not all of the cloud's servers know that yet.
    pub is_changed: bool,
    /// The fields of `providerStatus` that describe it.
    pub status: Value,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Converged {
    InOrder(Role),
    /// Nothing was written. The request's role has this name, or is to get it.
    Elsewhere(String),
}

/// A role for each request, which its ServiceAccounts assume with their tokens. [`Identity::name`] names the role.
#[async_trait]
pub trait Roles: Send + Sync {
    /// The first name to try. It is the same every time.
    fn derive_name(&self, request: &CredentialsRequest) -> Result<String>;

    /// The name in `providerStatus`.
    fn recorded_name(&self, request: &CredentialsRequest) -> Option<String>;

    /// Finds what keeps the request from having a role, with no call.
    fn check(&self, request: &CredentialsRequest) -> Result<()>;

    /// The target's data.
    fn secret(&self, request: &CredentialsRequest, arn: &str) -> Result<Data>;

    /// The role that a target's data names.
    fn arn_in(&self, data: &Data) -> Option<String>;

    /// Creates the role or mends it, and makes no write if it is in order. Another owner's is [`Cause::Taken`].
    ///
    /// It writes to no other role than the named one, so a caller that notes the name first cannot lose a role.
    /// It creates one only under a name that derives from the request, so nobody gains by forging the name.
    async fn converge(&self, root: &Data, identity: Identity<'_>, trust: Trust<'_>) -> Result<Converged>;

    /// Whether there is a role of this name. One that lacks the request's marks is [`Cause::Taken`].
    async fn exists(&self, root: &Data, identity: Identity<'_>) -> Result<bool>;

    /// Deletes the role. One that is gone is success; one that lacks the request's marks is [`Cause::Taken`].
    async fn remove(&self, root: &Data, identity: Identity<'_>) -> Result<()>;

    /// Exchanges the token as the workload would.
    async fn exchange(&self, arn: &str, token: &str) -> Result<()>;

    /// What a role carries to say that it is this request's.
    fn mark(&self, request: &CredentialsRequest) -> String;

    /// The names of this cluster's roles, apart from the `claimed` ones, each with its [`Self::mark`].
    async fn unclaimed(&self, root: &Data, claimed: &BTreeSet<String>) -> Result<BTreeMap<String, String>>;
}
