//! What the explorer must know of a cloud, beyond [`Cloud`].

use std::collections::BTreeSet;

use async_trait::async_trait;
use serde_json::Value;

use crate::chaos::point::Fault;
use crate::federation::BUCKET;
use crate::{Aws, Call, Cloud, Cluster, ClusterBuilder, Data, Gcp, OpenStack, Rig, aws, gcp, openstack};

const AWS_ROLE: &str = "arn:aws:iam::123456789012:role/trial";

#[async_trait]
pub trait Subject: Cloud + Sized + 'static {
    /// Begins the names of its fault points.
    const NAME: &str;
    /// The code that meets the API server's errors is the same for all clouds, so they share those out.
    const API_ERROR: Fault;
    /// The status and code with which it refuses a key that it does not know yet.
    const UNKNOWN_KEY: (u16, &str);
    /// The code of its 404 for an identity that it does not show yet, if identities are objects there.
    const UNKNOWN_IDENTITY: Option<&str>;
    /// Whether it also runs the life cycles in which the cloud makes no difference.
    const STANDS_FOR_ALL: bool = false;
    const CAN_DISABLE: bool = true;
    /// Whether Keyturn makes roles there. If so, [`Self::with_roles`] gives the rig.
    const HAS_ROLES: bool = false;

    fn cluster() -> ClusterBuilder {
        Cluster::builder().openshift()
    }

    fn with_roles(_: &Rig<Self>) -> Option<&Rig<Aws>> {
        None
    }

    /// The cloud, with an identity in it that belongs to someone else.
    async fn populated() -> Self;

    /// The `providerSpec` of each request. Where token mode is explored, it serves for that too.
    fn usual_spec(&self) -> Value {
        self.provider_spec()
    }

    /// Whether the Secret has the form for tokens and the role that the request gives, which does not exist.
    fn names_role(_: &Data) -> bool {
        false
    }

    /// A `providerSpec` that drops one permission of the usual one and adds another, where it has any.
    fn edited_spec(&self) -> Value;

    fn key_id(secret: &Data) -> Option<String>;

    fn is_login(call: &Call) -> bool;

    /// How many keys the identity of this working root has, apart from those of requests.
    async fn count_keys(&self, root: &Data) -> usize;

    /// A line for everything, besides identities and keys, that a controller can leave in the cloud.
    async fn grants(&self) -> BTreeSet<String>;

    /// Removes what controllers leave for others to use, so that each run has to make it again. What is in use goes
    /// only when the lane starts afresh.
    fn remove_shared(&self, _even_in_use: bool) {}
}

#[async_trait]
impl Subject for Aws {
    const NAME: &str = "aws";
    const API_ERROR: Fault = Fault::Conflict;
    const UNKNOWN_KEY: (u16, &str) = (403, "InvalidClientTokenId");
    const UNKNOWN_IDENTITY: Option<&str> = Some("NoSuchEntity");
    const STANDS_FOR_ALL: bool = true;
    const HAS_ROLES: bool = true;

    fn cluster() -> ClusterBuilder {
        Cluster::builder().openshift().issuer(&aws::bucket_url(BUCKET))
    }

    fn with_roles(rig: &Rig<Self>) -> Option<&Rig<Aws>> {
        Some(rig)
    }

    async fn populated() -> Self {
        let (cloud, user) = (Self::start().await, format!("{}-stranger", crate::CLUSTER_NAME));
        cloud.admin("iam:CreateUser", &[("UserName", &user)]).await;
        cloud.set_policy(&user, &[aws::allow(&["s3:*"])]).await;
        cloud.create_key(&user).await;
        let provider = [("Url", "https://stranger.test"), ("ClientIDList.member.1", "stranger")];
        cloud.admin("iam:CreateOpenIDConnectProvider", &provider).await;
        let trust = aws::policy(&[serde_json::json!({
            "Effect": "Allow", "Action": "sts:AssumeRole", "Principal": {"Service": "ec2.amazonaws.com"},
        })]);
        cloud.admin("iam:CreateRole", &[("RoleName", &user), ("AssumeRolePolicyDocument", &trust)]).await;
        cloud
    }

    fn usual_spec(&self) -> Value {
        let mut spec = self.provider_spec();
        spec["stsIAMRoleARN"] = AWS_ROLE.into();
        spec
    }

    fn names_role(secret: &Data) -> bool {
        let has_only_role = |file: &String| file.contains(AWS_ROLE) && !file.contains("access_key");
        secret.len() == 1 && secret.get("credentials").is_some_and(has_only_role)
    }

    fn edited_spec(&self) -> Value {
        aws::provider_spec(&["s3:ListAllMyBuckets", "s3:CreateBucket"])
    }

    fn key_id(secret: &Data) -> Option<String> {
        secret.get("aws_access_key_id").cloned()
    }

    fn is_login(call: &Call) -> bool {
        call.op == "GetCallerIdentity"
    }

    async fn count_keys(&self, root: &Data) -> usize {
        self.owner(root).await.map_or(0, |user| user.keys.len())
    }

    async fn grants(&self) -> BTreeSet<String> {
        let line = |user: aws::User| format!("{} {:?} {:?}", user.name, user.tags.keys(), user.policies);
        self.users().await.into_iter().map(line).collect()
    }
}

#[async_trait]
impl Subject for Gcp {
    const NAME: &str = "gcp";
    const API_ERROR: Fault = Fault::ServerError;
    const UNKNOWN_KEY: (u16, &str) = (401, "");
    const UNKNOWN_IDENTITY: Option<&str> = Some("NOT_FOUND");

    async fn populated() -> Self {
        let cloud = Self::start().await;
        cloud.edit(|project| {
            project.create_account("stranger", "someone else's");
            project.create_key("stranger");
            project.bind("roles/dns.reader", "stranger");
        });
        cloud
    }

    fn edited_spec(&self) -> Value {
        gcp::provider_spec(&["roles/storage.objectViewer"], &["storage.buckets.create"])
    }

    fn key_id(secret: &Data) -> Option<String> {
        gcp::key_id(secret).ok()
    }

    fn is_login(call: &Call) -> bool {
        call.op == "Token"
    }

    async fn count_keys(&self, root: &Data) -> usize {
        self.owner(root).map_or(0, |id| self.edit(|project| project.account(&id).keys.len()))
    }

    async fn grants(&self) -> BTreeSet<String> {
        let project = self.project();
        let roles = project.roles.iter().filter(|(name, _)| name.starts_with("projects/"));
        let live =
            roles.filter(|(name, role)| role.state == gcp::RoleState::Live && !is_spare(&project, name));
        let mut lines: BTreeSet<String> =
            live.map(|(name, role)| format!("{name} {:?}", role.permissions)).collect();
        for binding in &project.bindings {
            lines.extend(binding.members.iter().map(|member| format!("{member} has {}", binding.role)));
        }
        lines
    }

    fn remove_shared(&self, even_in_use: bool) {
        self.edit(|project| {
            if even_in_use {
                project.bindings.retain(|binding| !is_shared(&binding.role));
            }
            let spare: Vec<_> =
                project.roles.keys().filter(|name| is_spare(project, name)).cloned().collect();
            project.roles.retain(|name, _| !spare.contains(name));
        });
    }
}

/// Whether it is the first choice of role for some set of permissions. No fault is a reason for a second choice.
fn is_shared(role: &str) -> bool {
    let digest = role.rsplit_once("/keyturn_").map(|(_, digest)| digest);
    digest.is_some_and(|digest| digest.bytes().all(|c| c.is_ascii_hexdigit()))
}

/// Such a role stays by design when its last account has left it.
fn is_spare(project: &gcp::Project, role: &str) -> bool {
    is_shared(role) && project.bindings.iter().all(|binding| binding.role != role)
}

#[async_trait]
impl Subject for OpenStack {
    const NAME: &str = "openstack";
    const API_ERROR: Fault = Fault::Throttled;
    const UNKNOWN_KEY: (u16, &str) = (401, "");
    const UNKNOWN_IDENTITY: Option<&str> = None;
    const CAN_DISABLE: bool = false;

    async fn populated() -> Self {
        let cloud = Self::start().await;
        let (user, name) = (cloud.user(), format!("{}-stranger-1", crate::CLUSTER_NAME));
        let path = format!("users/{}/application_credentials", user.id);
        let body = serde_json::json!({"application_credential": {"name": name}});
        cloud.call(&cloud.password_root(&user), http::Method::POST, &path, body).await.expect("a credential");
        cloud
    }

    fn edited_spec(&self) -> Value {
        self.provider_spec()
    }

    fn key_id(secret: &Data) -> Option<String> {
        openstack::key_id(secret).ok()
    }

    fn is_login(call: &Call) -> bool {
        call.op == "Login"
    }

    async fn count_keys(&self, _: &Data) -> usize {
        self.roots().await.len()
    }

    async fn grants(&self) -> BTreeSet<String> {
        BTreeSet::new()
    }
}
