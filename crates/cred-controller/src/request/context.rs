//! What every pass shares.

use std::cell::RefCell;
use std::collections::HashMap;
use std::sync::Arc;

use k8s_openapi::NamespaceResourceScope;
use keyturn_common::api::config::Infrastructure;
use keyturn_common::api::request::CredentialsRequest;
use keyturn_common::lease::Sighting;
use keyturn_common::shell::Shell;
use keyturn_common::watch::Cache;
use keyturn_common::{Key, apiserver};
use keyturn_rules::failure::Result;
use keyturn_rules::secret::Secret;
use kube::api::Patch;
use kube::{Api, Resource};
use serde_json::{Value, json};
use tokio::sync::watch;

use super::carried::Carried;
use super::locks::TargetLocks;
use crate::consumers::Consumers;
use crate::flags::Options;
use crate::issuer::Issuer;
use crate::objects::Objects;
use crate::root::Roots;
use crate::setup::Setup;

pub struct Context {
    pub shell: Shell,
    pub options: Options,
    pub objects: Objects,
    pub setup: watch::Receiver<Arc<Setup>>,
    pub infrastructure: Cache<Infrastructure>,
    pub leases: Cache<Sighting>,
    pub roots: Roots,
    pub issuer: Issuer,
    pub carried: RefCell<HashMap<Key, Carried>>,
    pub target_locks: TargetLocks,
    pub consumers: Consumers,
}

impl Context {
    pub fn api<K: Resource<Scope = NamespaceResourceScope, DynamicType = ()>>(
        &self,
        namespace: &str,
    ) -> Api<K> {
        Api::namespaced(self.shell.client.clone(), namespace)
    }

    pub async fn live_secret(&self, at: &Key) -> Result<Option<Arc<Secret>>> {
        Ok(self.api::<Secret>(&at.namespace).get_opt(&at.name).await?.map(Arc::new))
    }

    /// Creates the Secret, or patches it provided that it is still as `old`.
    pub async fn write_secret(
        &self,
        at: &Key,
        old: Option<&Secret>,
        mut body: Value,
    ) -> kube::Result<Secret> {
        let secrets = self.api::<Secret>(&at.namespace);
        body["metadata"]["name"] = json!(at.name);
        let Some(old) = old else { return apiserver::create(&secrets, &body).await };
        body["metadata"]["resourceVersion"] = json!(old.metadata.resource_version);
        secrets.patch(&at.name, &apiserver::patch_params(), &Patch::Merge(body)).await
    }

    /// Patches the request's metadata, provided that nobody else has changed the request.
    pub async fn patch_request(
        &self,
        old: &CredentialsRequest,
        mut metadata: Value,
    ) -> Result<CredentialsRequest> {
        metadata["resourceVersion"] = json!(old.metadata.resource_version);
        let (requests, patch) =
            (self.api(old.metadata.namespace()), Patch::Merge(json!({"metadata": metadata})));
        let written = requests.patch(old.metadata.name(), &apiserver::patch_params(), &patch).await?;
        self.objects.remember_request(&written);
        Ok(written)
    }
}
