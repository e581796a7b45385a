//! Watches that outlast outages, missing CRDs and malformed objects, and caches built on them.
//!
//! Objects arrive as raw JSON and are parsed one by one into the lean type that the user names, so
//! one bad object spoils only itself.

mod cache;
mod first_list;
mod object;
mod stream;

use std::marker::PhantomData;

pub use cache::{Cache, Changes};
use futures::stream::BoxStream;
use kube::{Client, Resource};
pub use object::Object;
use serde::de::DeserializeOwned;
pub use stream::Event;
use stream::Selection;

/// Which objects of type `K` to watch. Finish with [`Watch::cache`] or [`Watch::events`].
pub struct Watch<K>(Selection, PhantomData<K>);

impl<K: Resource<DynamicType = ()> + DeserializeOwned> Watch<K> {
    /// An empty namespace means all of them, or a cluster-scoped kind.
    pub fn new(client: &Client, namespace: &str) -> Self {
        Self::of_kind(client, &(), namespace)
    }

    /// The object named `cluster` of an OpenShift kind that the cluster may lack.
    pub fn cluster_config(client: &Client) -> Self {
        Self::new(client, "").named("cluster").optional()
    }
}

impl<K: Resource + DeserializeOwned> Watch<K> {
    /// For a type that stands for several kinds.
    pub fn of_kind(client: &Client, kind: &K::DynamicType, namespace: &str) -> Self {
        Self(Selection::all::<K>(client, kind, namespace), PhantomData)
    }

    pub fn named(self, name: &str) -> Self {
        Self(self.0.named(name), PhantomData)
    }

    pub fn labels(mut self, selector: &str) -> Self {
        self.0.config.label_selector = Some(selector.to_owned());
        self
    }

    /// A missing CRD means no objects, not a failure.
    pub fn optional(mut self) -> Self {
        self.0.optional = true;
        self
    }

    /// The first list may come from the API server's cache, which spares it reading the whole kind from etcd.
    /// It may then be behind, as any watch may. Later lists are consistent, so nothing goes back in time.
    pub fn first_from_cache(mut self) -> Self {
        self.0.first_from_cache = true;
        self
    }

    /// Every event, for a user that stores little or nothing. The stream never ends.
    pub fn events(self) -> BoxStream<'static, Event> {
        self.0.events()
    }

    /// Caches each object whole.
    pub fn cache(self) -> Cache<K>
    where
        K: PartialEq + Send + Sync + 'static,
    {
        self.cache_with(Some)
    }

    /// Caches what `project` makes of each object, and nothing where it returns `None`.
    pub fn cache_with<V: PartialEq + Send + Sync + 'static>(
        self,
        project: impl Fn(K) -> Option<V> + Send + Sync + 'static,
    ) -> Cache<V> {
        Cache::follow(self.0, move |object| object.parse().map(&project))
    }
}
