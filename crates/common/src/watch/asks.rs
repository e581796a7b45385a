//! What a watch can ask of the API server and kube's watcher cannot, done by rewriting its requests.

use http::header::ACCEPT;
use http::{Request, Response};
use kube::Client;
use kube::client::Body;
use serde_json::{Value, json};
use tower::BoxError;

/// Version 0 would make the server ignore `limit`. Every cache has reached version 1.
const ANY_VERSION: &str = "resourceVersion=1&resourceVersionMatch=NotOlderThan";

#[derive(Clone, Copy, Default, PartialEq)]
pub(super) struct Asks {
    /// kube decides this by the watched type, which here is the same for every kind.
    pub metadata_only: bool,
    /// A list is both paged and served from the API server's cache.
    pub from_cache: bool,
    /// A list gives its version, and neither objects nor further pages.
    pub version_only: bool,
}

impl Asks {
    /// A client for one watcher's use.
    pub fn through(self, client: Client) -> Client {
        if self == Self::default() {
            return client;
        }
        Client::new(tower::service_fn(move |request| self.send(client.clone(), request)), "")
    }

    async fn send(self, client: Client, mut request: Request<Body>) -> Result<Response<Body>, BoxError> {
        let query = request.uri().query().unwrap_or_default();
        let has = |prefix| query.split('&').any(|pair| pair.starts_with(prefix));
        let (is_list, is_later_page) = (!has("watch="), has("continue="));
        if self.metadata_only {
            let kind = if is_list { "PartialObjectMetadataList" } else { "PartialObjectMetadata" };
            let accept = format!("application/json;as={kind};g=meta.k8s.io;v=v1");
            request.headers_mut().insert(ACCEPT, accept.parse()?);
        }
        // A watch and a later page each bring a version of their own.
        if self.from_cache && is_list && !is_later_page {
            *request.uri_mut() = format!("{}&{ANY_VERSION}", request.uri()).parse()?;
        }
        if self.version_only && is_list {
            let page: Value = client.request(request.map(|_| Vec::new())).await?;
            let version = &page["metadata"]["resourceVersion"];
            let empty = json!({"metadata": {"resourceVersion": version}, "items": []});
            return Ok(Response::new(serde_json::to_vec(&empty)?.into()));
        }
        Ok(client.send(request).await?)
    }
}
