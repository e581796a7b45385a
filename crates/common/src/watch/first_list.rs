//! A list that is both paged and served from the API server's cache, which kube's watcher cannot ask for.

use http::{Request, Uri};
use kube::Client;
use kube::client::Body;
use tower::BoxError;

/// Version 0 would make the server ignore `limit`. Every cache has reached version 1.
const ANY_VERSION: &str = "resourceVersion=1&resourceVersionMatch=NotOlderThan";

/// A client whose lists accept any version. It is for one watcher's use.
pub(super) fn from_cache(client: &Client) -> Client {
    let inner = client.clone();
    let service = tower::service_fn(move |mut request: Request<Body>| {
        let client = inner.clone();
        async move {
            if is_first_page(request.uri()) {
                *request.uri_mut() = format!("{}&{ANY_VERSION}", request.uri()).parse()?;
            }
            Ok::<_, BoxError>(client.send(request).await?)
        }
    });
    Client::new(service, client.default_namespace())
}

/// A watch and a later page each bring a version of their own.
fn is_first_page(uri: &Uri) -> bool {
    let has = |prefix| uri.query().is_some_and(|query| query.split('&').any(|pair| pair.starts_with(prefix)));
    has("limit=") && !has("continue=") && !has("watch=")
}
