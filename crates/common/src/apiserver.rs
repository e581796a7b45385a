//! What kube's `Api` leaves to its user: paging, conditional deletion, and the meaning of errors.
//!
//! Our types are lean, so they are never written back whole. Updates are merge patches, which drop no
//! field that the types do not know.

use std::fmt::Debug;

use kube::api::{DeleteParams, ListParams, PatchParams, PostParams, Preconditions};
use kube::core::{ListMeta, Request};
use kube::{Api, Error, Resource, ResourceExt, Result};
use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::Value;
use serde_json::value::RawValue;

use crate::text;

/// The field manager of all our writes.
const MANAGER: &str = "keyturn";
pub(crate) const PAGE: u32 = 250;

pub fn post_params() -> PostParams {
    PostParams { field_manager: Some(MANAGER.to_owned()), ..Default::default() }
}

pub fn patch_params() -> PatchParams {
    PatchParams { field_manager: Some(MANAGER.to_owned()), ..Default::default() }
}

/// Creates an object from JSON. `Api::create` would send a `K`, which has only the fields that we read.
pub async fn create<K: Resource + Clone + DeserializeOwned>(api: &Api<K>, object: &Value) -> Result<K> {
    let request = Request::new(api.resource_url()).create(&post_params(), object.to_string().into());
    api.clone().into_client().request(request.map_err(Error::BuildRequest)?).await
}

/// Deletes the object if it is still at this version. One that is already gone is success.
pub async fn delete<K: Resource + Clone + DeserializeOwned + Debug>(api: &Api<K>, object: &K) -> Result<()> {
    let unchanged = Preconditions { resource_version: object.resource_version(), uid: None };
    api.delete_opt(&object.name_any(), &DeleteParams::default().preconditions(unchanged)).await.map(drop)
}

/// Visits every object, a page at a time. One that is not a `K` is logged and skipped.
pub async fn for_each<K: Resource + DeserializeOwned>(
    api: Api<K>,
    params: ListParams,
    mut visit: impl FnMut(K),
) -> Result<()> {
    #[derive(Deserialize)]
    struct Page<'a> {
        metadata: ListMeta,
        #[serde(borrow)]
        items: Option<Vec<&'a RawValue>>,
    }
    let (url, client, mut params) = (Request::new(api.resource_url()), api.into_client(), params.limit(PAGE));
    loop {
        let request = if K::metadata_api() { url.list_metadata(&params) } else { url.list(&params) };
        let body = client.request_text(request.map_err(Error::BuildRequest)?).await?;
        let page: Page = serde_json::from_str(&body).map_err(Error::SerdeError)?;
        for item in page.items.unwrap_or_default() {
            match serde_json::from_str(item.get()) {
                Ok(object) => visit(object),
                Err(error) => tracing::warn!(list = url.url_path, %error, "skipped a malformed object"),
            }
        }
        params.continue_token = page.metadata.continue_.filter(|token| !token.is_empty());
        if params.continue_token.is_none() {
            return Ok(());
        }
    }
}

/// Reads a path that is not an object's.
pub async fn get_text(client: &kube::Client, path: &'static str) -> Result<String> {
    let mut request = http::Request::new(Vec::new());
    *request.uri_mut() = http::Uri::from_static(path);
    client.request_text(request).await
}

/// The HTTP status, if the API server answered.
pub fn code(error: &Error) -> Option<u16> {
    match error {
        Error::Api(status) => Some(status.code),
        _ => None,
    }
}

/// Someone else wrote or created the object first.
pub fn is_conflict(error: &Error) -> bool {
    code(error) == Some(409)
}

/// The error in one bounded line, fit for a condition or a log.
pub fn describe(error: &Error) -> String {
    let line = match error {
        Error::Api(status) => format!("{} (HTTP {})", status.message, status.code),
        other => format!("no answer from the API server: {}", text::root_cause(other)),
    };
    text::bounded(&line, 512)
}
