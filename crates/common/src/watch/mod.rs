//! Watches that outlast outages, missing CRDs and malformed objects, and caches built on them.
//!
//! Objects arrive as raw JSON and are parsed one by one into the lean type that the user names, so
//! one bad object spoils only itself.

mod cache;
mod first_list;
mod object;
mod stream;

pub use cache::{Cache, Changes};
use kube::Client;
pub use object::Object;
pub use stream::Event;

use crate::kinds::Kind;

/// What to watch. Finish with [`Watch::cache`] or [`Watch::events`].
#[derive(Clone)]
pub struct Watch {
    client: Client,
    kind: Kind,
    namespace: String,
    labels: Option<String>,
    fields: Option<String>,
    metadata_only: bool,
    optional: bool,
    first_from_cache: bool,
}

impl Watch {
    /// An empty namespace means all of them, or a cluster-scoped kind.
    pub fn new(client: &Client, kind: Kind, namespace: &str) -> Self {
        Self {
            client: client.clone(),
            kind,
            namespace: namespace.to_owned(),
            labels: None,
            fields: None,
            metadata_only: false,
            optional: false,
            first_from_cache: false,
        }
    }

    /// The object named `cluster` of an OpenShift kind that the cluster may lack.
    pub fn cluster_config(client: &Client, kind: Kind) -> Self {
        Self::new(client, kind, "").named("cluster").optional()
    }

    pub fn named(self, name: &str) -> Self {
        self.fields(&format!("metadata.name={name}"))
    }

    pub fn labels(self, selector: &str) -> Self {
        Self { labels: Some(selector.to_owned()), ..self }
    }

    pub fn fields(self, selector: &str) -> Self {
        Self { fields: Some(selector.to_owned()), ..self }
    }

    /// The server sends `metadata` and nothing else.
    pub fn metadata_only(self) -> Self {
        Self { metadata_only: true, ..self }
    }

    /// A missing CRD means no objects, not a failure.
    pub fn optional(self) -> Self {
        Self { optional: true, ..self }
    }

    /// The first list may come from the API server's cache, which spares it reading the whole kind from etcd.
    /// It may then be behind, as any watch may. Later lists are consistent, so nothing goes back in time.
    pub fn first_from_cache(self) -> Self {
        Self { first_from_cache: true, ..self }
    }
}
