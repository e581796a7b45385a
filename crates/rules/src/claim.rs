//! What workloads say about their pods which the pods' own specs do not, and how far that is believed.

use std::sync::Arc;

use keyturn_common::api::ConfigMap;
use keyturn_common::followed::{self, Workload, WorkloadKind, following};
use keyturn_common::holders::RELOADS;
use keyturn_common::references::{Source, SourceKind};
use keyturn_common::{Key, apiserver};
use kube::{Api, Client};

use crate::failure::Result;
use crate::holders::Consumer;
use crate::pod::{Pod, Said};

#[derive(PartialEq)]
pub struct Claim {
    pub key: Key,
    pub uid: String,
    pub reloads: bool,
    pub has_opted_out: bool,
    pub kind: WorkloadKind,
    api_sources: Vec<Source>,
    vsphere_configs: Vec<Source>,
}

impl Claim {
    pub fn of(kind: WorkloadKind, workload: &Workload) -> Option<Self> {
        let (meta, wish) = (&workload.metadata, following(workload));
        let (reloads, has_opted_out) = (meta.switch(RELOADS) == Some(true), wish.followed == Some(false));
        // Nothing restarts a workload for what it reads through the API unless it is followed.
        let (api_sources, vsphere_configs) = if wish.followed.is_some() {
            (wish.api_sources, wish.vsphere_configs)
        } else {
            Default::default()
        };
        let says_something =
            reloads || has_opted_out || !api_sources.is_empty() || !vsphere_configs.is_empty();
        let (key, uid) = (meta.key(), meta.uid().to_owned());
        says_something.then_some(Self {
            key,
            uid,
            reloads,
            has_opted_out,
            kind,
            api_sources,
            vsphere_configs,
        })
    }

    /// A ReplicaSet is named for its Deployment, cut to fit, and the hash of its template. So is that of an Argo
    /// Rollout, whose pods are made from the same template and read the same Secrets.
    pub fn may_own(&self, pod: &Pod) -> bool {
        let Some(owner) = pod.owner.as_ref().filter(|_| pod.key.namespace == self.key.namespace) else {
            return false;
        };
        let name = &self.key.name;
        let is_ours =
            |(stem, _): (&str, &str)| stem == name || owner.name.len() >= 253 && name.starts_with(stem);
        match self.kind {
            WorkloadKind::Deployment => {
                owner.is_replica_set && owner.name.rsplit_once('-').is_some_and(is_ours)
            }
            _ => owner.uid == self.uid,
        }
    }

    pub async fn reads_through_api(&self, client: &Client, secret: &Key) -> Result<bool> {
        let source = Source::new(SourceKind::Secret, &secret.namespace, &secret.name);
        let mut reads = self.api_sources.contains(&source);
        for Source { namespace, name, .. } in &self.vsphere_configs {
            // What cannot be read now may have named the Secret when the pods started.
            let names = |text: &String| match followed::secrets_in_vsphere_config(text, namespace) {
                Some(named) => named.contains(&source),
                None => text.contains(&secret.name),
            };
            reads |= match Api::<ConfigMap>::namespaced(client.clone(), namespace).get_opt(name).await {
                Ok(map) => map.iter().flat_map(|map| map.data.values()).any(names),
                Err(error) if apiserver::code(&error) == Some(403) => {
                    *secret == Key::new(namespace, followed::VSPHERE_DEFAULT_SECRET)
                }
                Err(error) => return Err(error.into()),
            };
        }
        Ok(reads)
    }
}

/// The claims that bear on one Secret.
pub struct Claims<'a> {
    secret: &'a Key,
    all: Vec<Arc<Claim>>,
    /// Those of the workloads that read the Secret through the API.
    pub readers: Vec<Arc<Claim>>,
}

impl<'a> Claims<'a> {
    /// Anyone can claim to read a Secret of another namespace. That counts for nothing unless the admin has shared
    /// the Secret's namespace.
    pub async fn on(
        secret: &'a Key,
        mut all: Vec<Arc<Claim>>,
        is_shared: bool,
        client: &Client,
    ) -> Result<Self> {
        all.retain(|claim| is_shared || claim.key.namespace == secret.namespace);
        let mut readers = Vec::new();
        for claim in &all {
            if claim.reads_through_api(client, secret).await? {
                readers.push(claim.clone());
            }
        }
        Ok(Self { secret, all, readers })
    }

    /// What the pod is to the Secret. `top_owner` gives the UID of its workload, and is awaited only if that matters.
    pub async fn consumer(
        &self,
        pod: &Pod,
        top_owner: impl Future<Output = Result<Option<String>>>,
    ) -> Result<Option<Consumer>> {
        let claim = self.all.iter().find(|claim| claim.may_own(pod));
        let is_reader = self.readers.iter().any(|claim| claim.may_own(pod));
        // A pod is let off only on the word of the workload that is its owner for certain.
        let reloads = match claim.filter(|claim| claim.reloads) {
            Some(claim) => top_owner.await?.is_some_and(|uid| uid == claim.uid),
            None => false,
        };
        let has_opted_out = claim.is_some_and(|claim| claim.has_opted_out);
        Ok(pod.consumer(self.secret, Said { is_reader, reloads, has_opted_out }))
    }
}
