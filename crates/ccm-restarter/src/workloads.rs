//! The workloads of interest, cached on every replica so that a standby can take over at once.

use std::fmt;
use std::sync::Arc;

use k8s_openapi::api::core::v1::Secret;
use keyturn_common::Key;
use keyturn_common::api::MetadataOf;
use keyturn_common::api::request::OWNER_LABEL;
use keyturn_common::followed::{Workload, WorkloadKind};
use keyturn_common::queue::Queue;
use keyturn_common::references::{Source, SourceKind};
use keyturn_common::watch::{Cache, Watch};
use kube::{Api, Client};

use crate::scope::CachedWorkload;
use crate::settings::Settings;

/// Names a workload, as `Deployment/NAMESPACE/NAME`.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Id {
    pub kind: WorkloadKind,
    pub key: Key,
}

impl Id {
    pub fn parse(text: &str) -> Option<Self> {
        let (kind, key) = text.split_once('/')?;
        Some(Self { kind: kind.parse().ok()?, key: Key::parse(key)? })
    }

    /// The workloads of its kind and namespace.
    pub fn api(&self, client: &Client) -> Api<Workload> {
        Api::namespaced_with(client.clone(), &self.key.namespace, &self.kind)
    }

    /// Whether a live read agrees with the cache on what is to be followed.
    pub async fn is_as_cached(
        &self,
        cached: Option<&CachedWorkload>,
        client: &Client,
        settings: &Settings,
    ) -> kube::Result<bool> {
        let namespaces = settings.workload_namespaces();
        if !namespaces.contains("") && !namespaces.contains(self.key.namespace.as_str()) {
            return Ok(true);
        }
        let live = self.api(client).get_opt(&self.key.name).await?;
        let live = live.and_then(|workload| CachedWorkload::of(&workload, settings));
        Ok(live.as_ref().map(|it| (&it.uid, &it.scope)) == cached.map(|it| (&it.uid, &it.scope)))
    }
}

impl fmt::Display for Id {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}/{}", self.kind, self.key)
    }
}

#[derive(Clone)]
pub struct Workloads {
    caches: Vec<(WorkloadKind, Cache<CachedWorkload>)>,
    /// With `--consumers`, the names of the Secrets that CredentialsRequests own.
    requested: Vec<Cache<()>>,
}

impl Workloads {
    /// Starts the watches. Every change that matters to a workload puts it in the queue.
    pub fn watch(client: &Client, settings: &Settings, queue: &Queue<Id>) -> Self {
        let mut workloads = Self { caches: Vec::new(), requested: Vec::new() };
        for namespace in settings.workload_namespaces() {
            for kind in WorkloadKind::ALL {
                let (settings, queue) = (settings.clone(), queue.clone());
                let cache = Watch::of_kind(client, &kind, namespace)
                    .cache_with(move |workload: Workload| CachedWorkload::of(&workload, &settings));
                cache.on_change(move |key, _, _| queue.add(Id { kind, key: key.clone() }));
                workloads.caches.push((kind, cache));
            }
        }
        if settings.consumers {
            let watch = |namespace| workloads.watch_requested(client, namespace, queue.clone());
            workloads.requested = settings.workload_namespaces().into_iter().map(watch).collect();
        }
        workloads
    }

    fn watch_requested(&self, client: &Client, namespace: &str, queue: Queue<Id>) -> Cache<()> {
        let watch =
            Watch::<MetadataOf<Secret>>::new(client, namespace).labels(&format!("{OWNER_LABEL}=true"));
        let cache = watch.cache_with(|_| Some(()));
        let workloads = self.clone();
        cache.on_change(move |key, _, _| {
            let secret = Source::new(SourceKind::Secret, &key.namespace, &key.name);
            let consumes = |id: &Id| {
                id.key.namespace == key.namespace
                    && workloads.get(id).is_some_and(|entry| entry.scope.if_requested.contains_key(&secret))
            };
            queue.add_bulk(workloads.ids().into_iter().filter(consumes));
        });
        cache
    }

    pub async fn synced(&self) {
        for (_, cache) in &self.caches {
            cache.synced().await;
        }
        for cache in &self.requested {
            cache.synced().await;
        }
    }

    pub fn get(&self, id: &Id) -> Option<Arc<CachedWorkload>> {
        self.caches.iter().filter(|(kind, _)| *kind == id.kind).find_map(|(_, cache)| cache.get(&id.key))
    }

    pub fn ids(&self) -> Vec<Id> {
        let ids = |&(kind, ref cache): &(_, Cache<CachedWorkload>)| {
            cache.keys().into_iter().map(move |key| Id { kind, key })
        };
        self.caches.iter().flat_map(ids).collect()
    }

    pub fn is_requested(&self, source: &Source) -> bool {
        let key = Key::new(&source.namespace, &source.name);
        source.kind == SourceKind::Secret && self.requested.iter().any(|cache| cache.get(&key).is_some())
    }
}
