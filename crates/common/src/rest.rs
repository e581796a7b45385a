//! Calls on one collection of the API server.
//!
//! Bodies go out as JSON and come back as whatever lean type the caller names. Updates are merge
//! patches, so a field that our types do not know is never dropped.

use kube::Client;
use kube::api::{DeleteParams, GetParams, ListParams, Patch, PatchParams, PostParams, Preconditions};
use kube::core::{DynamicObject, Request, Resource};
use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::Value;
use serde_json::value::RawValue;

use crate::kinds::Kind;
use crate::text;

pub type Result<T> = std::result::Result<T, kube::Error>;
type Built = std::result::Result<http::Request<Vec<u8>>, kube::core::request::Error>;

/// The field manager of all our writes.
pub const MANAGER: &str = "keyturn";
pub(crate) const PAGE: u32 = 250;

/// The objects of one kind, in one namespace or in all.
#[derive(Clone)]
pub struct Collection {
    client: Client,
    url: Request,
}

impl Collection {
    /// An empty namespace means all of them, or a cluster-scoped kind.
    pub fn new(client: &Client, kind: Kind, namespace: &str) -> Self {
        let path = DynamicObject::url_path(&kind.resource(), Some(namespace).filter(|n| !n.is_empty()));
        Self { client: client.clone(), url: Request::new(path) }
    }

    /// A live read. `None` is proof of absence.
    pub async fn get<T: DeserializeOwned>(&self, name: &str) -> Result<Option<T>> {
        absent_as_none(self.send(self.url.get(name, &GetParams::default())).await)?.map(parse).transpose()
    }

    /// Like [`Self::get`], but the server sends metadata only.
    pub async fn get_metadata<T: DeserializeOwned>(&self, name: &str) -> Result<Option<T>> {
        let request = self.url.get_metadata(name, &GetParams::default());
        absent_as_none(self.send(request).await)?.map(parse).transpose()
    }

    /// Visits every object, a page at a time. One that is not a `T` is logged and skipped.
    pub async fn for_each<T: DeserializeOwned>(
        &self,
        params: ListParams,
        mut visit: impl FnMut(T),
    ) -> Result<()> {
        #[derive(Deserialize)]
        struct Page<'a> {
            metadata: kube::core::ListMeta,
            #[serde(borrow)]
            items: Option<Vec<&'a RawValue>>,
        }
        let mut params = params.limit(PAGE);
        loop {
            let body = self.send(self.url.list(&params)).await?;
            let page: Page = serde_json::from_str(&body).map_err(kube::Error::SerdeError)?;
            for item in page.items.unwrap_or_default() {
                match serde_json::from_str(item.get()) {
                    Ok(object) => visit(object),
                    Err(error) => {
                        tracing::warn!(list = self.url.url_path, %error, "skipped a malformed object")
                    }
                }
            }
            params.continue_token = page.metadata.continue_.filter(|token| !token.is_empty());
            if params.continue_token.is_none() {
                return Ok(());
            }
        }
    }

    pub async fn create<T: DeserializeOwned>(&self, object: &Value) -> Result<T> {
        parse(self.send(self.url.create(&post(), object.to_string().into())).await?)
    }

    /// Posts to a subresource such as `eviction` or `token`.
    pub async fn create_under<T: DeserializeOwned>(
        &self,
        name: &str,
        subresource: &str,
        body: &Value,
    ) -> Result<T> {
        parse(
            self.send(self.url.create_subresource(subresource, name, &post(), body.to_string().into()))
                .await?,
        )
    }

    pub async fn replace<T: DeserializeOwned>(&self, name: &str, object: &Value) -> Result<T> {
        parse(self.send(self.url.replace(name, &post(), object.to_string().into())).await?)
    }

    /// A merge patch. It is conditional if it holds `metadata.resourceVersion`.
    pub async fn patch<T: DeserializeOwned>(&self, name: &str, patch: &Value) -> Result<T> {
        parse(self.send(self.url.patch(name, &merge(), &Patch::Merge(patch))).await?)
    }

    pub async fn patch_status<T: DeserializeOwned>(&self, name: &str, patch: &Value) -> Result<T> {
        parse(self.send(self.url.patch_subresource("status", name, &merge(), &Patch::Merge(patch))).await?)
    }

    /// Deletes the object if it is still at that version. One that is already gone is success.
    pub async fn delete(&self, name: &str, resource_version: &str) -> Result<()> {
        let preconditions = Preconditions { resource_version: Some(resource_version.to_owned()), uid: None };
        let params = DeleteParams::default().preconditions(preconditions);
        absent_as_none(self.send(self.url.delete(name, &params)).await).map(drop)
    }

    async fn send(&self, request: Built) -> Result<String> {
        self.client.request_text(request.map_err(kube::Error::BuildRequest)?).await
    }
}

fn post() -> PostParams {
    PostParams { field_manager: Some(MANAGER.to_owned()), ..Default::default() }
}

fn merge() -> PatchParams {
    PatchParams { field_manager: Some(MANAGER.to_owned()), ..Default::default() }
}

fn parse<T: DeserializeOwned>(body: String) -> Result<T> {
    serde_json::from_str(&body).map_err(kube::Error::SerdeError)
}

fn absent_as_none(result: Result<String>) -> Result<Option<String>> {
    match result {
        Err(error) if code(&error) == Some(404) => Ok(None),
        other => other.map(Some),
    }
}

/// The HTTP status, if the API server answered.
pub fn code(error: &kube::Error) -> Option<u16> {
    match error {
        kube::Error::Api(status) => Some(status.code),
        _ => None,
    }
}

/// Someone else wrote or created the object first.
pub fn is_conflict(error: &kube::Error) -> bool {
    code(error) == Some(409)
}

/// Whether a watch that failed so may have lost events. Only a broken or throttled one can be resumed.
pub fn may_have_lost_events(error: &kube::Error) -> bool {
    code(error).is_some_and(|code| code != 429) || matches!(error, kube::Error::SerdeError(_))
}

/// The error in one bounded line, fit for a condition or a log.
pub fn describe(error: &kube::Error) -> String {
    let line = match error {
        kube::Error::Api(status) => format!("{} (HTTP {})", status.message, status.code),
        other => format!("no answer from the API server: {}", text::root_cause(other)),
    };
    text::bounded(&line, 512)
}
