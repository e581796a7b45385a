//! Fixtures for requests that get a role on AWS, and for a root that is one.

use anyhow::{Context, Result, ensure};
use serde_json::{Value, json};

use crate::aws::{Role, bucket_url};
use crate::{Aws, AwsKey, Cluster, ControllerBuilder, Data, HOME, REQUEST, Request, Rig, data, eventually};

pub const BUCKET: &str = "testbed-oidc";
pub const AUDIENCE: &str = "openshift";
pub const TOKEN_PATH: &str = "/var/run/secrets/openshift/serviceaccount/token";

/// The ServiceAccount that [`Rig::federated`] names.
pub const WORKER: &str = "worker";

/// The role in a Secret's `credentials` file.
pub fn role_arn(secret: &Data) -> Result<String> {
    let file = secret.get("credentials").context("the Secret has no credentials file")?;
    let mut settings = file.lines().filter_map(|line| line.split_once('='));
    let (_, arn) = settings.find(|(name, _)| name.trim() == "role_arn").context("the file names no role")?;
    Ok(arn.trim().to_owned())
}

/// The spec of a pod of [`WORKER`] that works with a key in this Secret, and with a role.
pub fn fit_pod_spec(secret: &str) -> Value {
    let (folder, file) = TOKEN_PATH.rsplit_once('/').expect("a path");
    json!({
        "serviceAccountName": WORKER,
        "containers": [{
            "name": "app", "image": "app",
            "env": [{"name": "AWS_SHARED_CREDENTIALS_FILE", "value": "/etc/aws/credentials"}],
            "volumeMounts": [{"name": "aws", "mountPath": "/etc/aws"}, {"name": "token", "mountPath": folder}],
        }],
        "volumes": [
            {"name": "aws", "secret": {"secretName": secret}},
            {"name": "token", "projected": {"sources": [{"serviceAccountToken": {"audience": AUDIENCE, "path": file}}]}},
        ],
    })
}

impl Rig<Aws> {
    /// As [`Self::start`], with the address of [`BUCKET`] as the cluster's issuer.
    pub async fn federating() -> Self {
        let cluster = Cluster::builder().openshift().issuer(&bucket_url(BUCKET));
        let (cluster, cloud) = tokio::join!(cluster.start(), Aws::start());
        Self::on(cluster, cloud).await
    }

    /// `cred-controller`, publishing the issuer in [`BUCKET`].
    pub fn publisher(&self) -> ControllerBuilder {
        self.cred_controller().args(["--oidc-bucket", BUCKET])
    }

    /// [`Self::request`], asking for a role for [`WORKER`].
    pub fn federated(&self, name: &str) -> Request {
        self.request(name)
            .annotation("keyturn.dev/mode", "federate")
            .spec("serviceAccountNames", json!([WORKER]))
    }

    /// Assumes the role in this Secret, as an SDK does in a pod of ServiceAccount `namespace/name`.
    pub async fn assume(&self, secret: &Data, service_account: &str) -> Result<AwsKey> {
        let role = role_arn(secret)?;
        let token = self.workload_token(service_account, AUDIENCE).await;
        self.cloud.assume_role(&role, &token).await
    }

    /// The role, if the request is provisioned with no key and its first ServiceAccount can assume that role.
    pub async fn check_federated(&self, request: &str) -> Result<Role> {
        let secret = self.check_provisioned(request).await?;
        let role = role_arn(&secret)?;
        let has_key = |(name, value): (&String, &String)| {
            format!("{name}{value}").to_lowercase().contains("aws_secret_access_key")
        };
        ensure!(!secret.iter().any(has_key), "the Secret still has a key");
        let request = self.get(REQUEST, request).await?;
        let namespace =
            request["spec"]["secretRef"]["namespace"].as_str().context("it names no namespace")?;
        let account =
            request["spec"]["serviceAccountNames"][0].as_str().context("it names no ServiceAccount")?;
        self.assume(&secret, &format!("{namespace}/{account}")).await?;
        self.cloud.role(&role).await
    }

    /// Waits for [`Self::check_federated`].
    pub async fn has_role(&self, request: &str) -> Role {
        eventually(&format!("{request} has a role that works"), || self.check_federated(request)).await
    }

    /// Applies [`Self::federated`] and waits for its role.
    pub async fn federate(&self, name: &str) -> Role {
        self.federated(name).apply(self).await;
        self.has_role(name).await
    }

    /// Makes the role `keyturn-root` for `cred-controller`, and gives it as a root Secret holds it. An issuer in a
    /// bucket must have been published before the role can be assumed.
    pub async fn keyless_root(&self, statements: &[Value]) -> Data {
        // Its roles are applied only while its ServiceAccount is missing.
        self.cred_controller().grant().await;
        let known =
            self.cloud.providers().await.into_iter().find(|provider| provider.url == self.issuer().url);
        let provider = match known {
            Some(provider) => {
                self.cloud.reach(self.issuer()).await;
                provider.arn
            }
            None => self.cloud.trust(self.issuer(), &[AUDIENCE]).await,
        };
        let account = format!("{HOME}/cred-controller");
        let role = self.cloud.create_role("keyturn-root", &provider, &account, statements).await;
        let file = self.token_file(&account, AUDIENCE).await;
        data([("role_arn", role), ("web_identity_token_file", file.display().to_string())])
    }
}
