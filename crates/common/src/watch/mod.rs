//! Watches that outlast outages, missing CRDs and malformed objects, and caches built on them.
//!
//! Objects arrive as raw JSON and are parsed one by one into the lean type that the user names, so
//! one bad object spoils only itself.

mod asks;
mod cache;
mod object;
mod stream;

use std::marker::PhantomData;

pub use cache::{Cache, Changes};
use futures::stream::BoxStream;
pub use kube::runtime::watcher::Event;
use kube::{Client, Resource};
pub use object::Object;
use serde::de::DeserializeOwned;
pub use stream::Notice;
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
        self.0.asks.from_cache = true;
        self
    }

    /// Every event, for a user that stores little or nothing. The stream never ends.
    pub fn events(self) -> BoxStream<'static, Notice> {
        self.0.events()
    }

    /// Events without the listed objects, so the cost ignores how many exist. At [`Event::InitDone`] any
    /// object may have changed unnoticed, and from there on none will.
    pub fn events_from_now(mut self) -> BoxStream<'static, Notice> {
        self.0.asks.version_only = true;
        // The server ends each watch after two minutes, so one that lasts longer has a dead connection.
        self.0.config = self.0.config.page_size(1).timeout(120);
        self.events()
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

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use futures::StreamExt;
    use http::{Request, Response};
    use kube::client::Body;
    use parking_lot::Mutex;

    use super::*;
    use crate::api::{ConfigMap, MetadataOf};

    #[tokio::test]
    async fn a_watch_from_now_asks_for_one_short_page_of_metadata_and_goes_on_from_its_version() {
        let asked = Arc::new(Mutex::new(Vec::new()));
        let log = asked.clone();
        let server = tower::service_fn(move |request: Request<Body>| {
            let line = format!("{} {:?}", request.uri(), request.headers()["accept"]);
            let body = match line.contains("watch=true") {
                true => r#"{"type":"ADDED","object":{"metadata":{"name":"new","resourceVersion":"8"}}}"#,
                false => r#"{"metadata":{"resourceVersion":"7","continue":"x"},"items":[{"metadata":{}}]}"#,
            };
            log.lock().push(line);
            std::future::ready(Response::builder().body(Body::from(body.as_bytes().to_vec())))
        });
        let watch = Watch::<MetadataOf<ConfigMap>>::new(&Client::new(server, ""), "n");
        let notices: Vec<_> = watch.events_from_now().take(3).collect().await;
        let [Ok(Event::Init), Ok(Event::InitDone), Ok(Event::Apply(new))] = &notices[..] else {
            panic!("{notices:?}")
        };
        assert_eq!(new.key().name, "new");
        let [list, watch] = &asked.lock().clone()[..] else { panic!("{asked:?}") };
        assert!(list.contains("limit=1 ") && list.contains("as=PartialObjectMetadataList;"), "{list}");
        assert!(
            watch.contains("resourceVersion=7") && watch.contains("as=PartialObjectMetadata;"),
            "{watch}"
        );
    }
}
