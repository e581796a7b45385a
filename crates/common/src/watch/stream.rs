//! The endless stream of one watch.

use std::future::ready;
use std::time::{Duration, Instant};

use futures::StreamExt;
use futures::stream::BoxStream;
use k8s_openapi::apiextensions_apiserver::pkg::apis::apiextensions::v1::CustomResourceDefinition;
use kube::core::ApiResource;
use kube::runtime::watcher;
use kube::{Api, Client, Resource};

use super::first_list;
use super::object::{Object, Raw};
use crate::api::MetadataOf;
use crate::apiserver;
use crate::backoff::Backoff;

const AFTER_OUTAGE: Backoff = Backoff { first: Duration::from_millis(50), longest: Duration::from_secs(2) };
const AFTER_REFUSAL: Backoff =
    Backoff { first: Duration::from_millis(100), longest: Duration::from_secs(10) };
/// Failures further apart than this are unrelated.
const CALM: Duration = Duration::from_secs(45);
/// A watch that the server has not refused within this time has begun.
const ADMISSION: Duration = Duration::from_secs(1);
/// Only a fallback: the CRD is watched too.
const WITHOUT_CRD: Backoff = Backoff { first: Duration::from_millis(100), longest: Duration::from_secs(600) };

pub enum Event {
    /// A list begins. Whatever it does not name before [`Event::ListEnd`] has been deleted.
    ListStart,
    Listed(Object),
    ListEnd,
    Changed(Object),
    Deleted(Object),
    /// The server will not show these objects. The watch keeps trying, and recovers with a list.
    Refused(String),
}

/// What is watched. It has no type parameter, so that the code below is in a binary only once.
pub(super) struct Selection {
    client: Client,
    pub resource: ApiResource,
    namespace: String,
    metadata_only: bool,
    pub config: watcher::Config,
    pub optional: bool,
    pub first_from_cache: bool,
}

impl Selection {
    pub fn all<K: Resource>(client: &Client, kind: &K::DynamicType, namespace: &str) -> Self {
        Self {
            client: client.clone(),
            resource: ApiResource::erase::<K>(kind),
            namespace: namespace.to_owned(),
            metadata_only: K::metadata_api(),
            config: watcher::Config::default().page_size(apiserver::PAGE),
            optional: false,
            first_from_cache: false,
        }
    }

    pub fn named(self, name: &str) -> Self {
        Self { config: self.config.fields(&format!("metadata.name={name}")), ..self }
    }

    pub fn events(self) -> BoxStream<'static, Event> {
        let client =
            if self.first_from_cache { first_list::from_cache(&self.client) } else { self.client.clone() };
        let source = Source {
            inner: self.open(client),
            watch: self,
            failures: 0,
            last_failure: None,
            pause: None,
            crd: None,
            watch_was_refused: false,
        };
        futures::stream::unfold(source, |mut source| async { Some((source.next().await, source)) })
            .flat_map(futures::stream::iter)
            .boxed()
    }

    fn open(&self, client: Client) -> Inner {
        if self.metadata_only { self.open_as::<true>(client) } else { self.open_as::<false>(client) }
    }

    fn open_as<const METADATA: bool>(&self, client: Client) -> Inner {
        let api = Api::all_with(client, &self.resource).constrain(&self.namespace);
        let convert = |event: watcher::Event<Raw<METADATA>>| match event {
            watcher::Event::Init => Event::ListStart,
            watcher::Event::InitApply(raw) => Event::Listed(raw.into()),
            watcher::Event::InitDone => Event::ListEnd,
            watcher::Event::Apply(raw) => Event::Changed(raw.into()),
            watcher::Event::Delete(raw) => Event::Deleted(raw.into()),
        };
        watcher(api, self.config.clone()).map(move |event| event.map(convert)).boxed()
    }
}

type Inner = BoxStream<'static, watcher::Result<Event>>;

struct Source {
    watch: Selection,
    inner: Inner,
    failures: u32,
    last_failure: Option<Instant>,
    /// To pass before the next attempt.
    pause: Option<Duration>,
    /// A watch of the kind's CRD while that is missing.
    crd: Option<BoxStream<'static, Event>>,
    watch_was_refused: bool,
}

impl Source {
    async fn next(&mut self) -> Vec<Event> {
        if let Some(pause) = self.pause.take() {
            self.wait(pause).await;
        }
        let item = self.inner.next().await;
        // A role can allow the list and not the watch. The list's end then comes together with the next
        // refusal, so that no cache looks healthy in between.
        if matches!(item, Some(Ok(Event::ListEnd)))
            && std::mem::take(&mut self.watch_was_refused)
            && let Ok(following) = tokio::time::timeout(ADMISSION, self.inner.next()).await
        {
            return self.handle(item).into_iter().chain(self.handle(following)).collect();
        }
        self.handle(item)
    }

    fn handle(&mut self, item: Option<watcher::Result<Event>>) -> Vec<Event> {
        match item.unwrap_or(Err(watcher::Error::NoResourceVersion)) {
            Ok(event) => {
                if !matches!(event, Event::ListStart | Event::Listed(_)) {
                    self.crd = None;
                }
                // A list proves little: the watch that follows it may be refused again.
                if matches!(event, Event::Changed(_) | Event::Deleted(_)) {
                    self.failures = 0;
                }
                vec![event]
            }
            Err(error) => self.recover(error),
        }
    }

    async fn wait(&mut self, pause: Duration) {
        let Some(crd) = &mut self.crd else { return tokio::time::sleep(pause).await };
        let mut installed = crd.filter(|event| ready(matches!(event, Event::Listed(_) | Event::Changed(_))));
        if tokio::time::timeout(pause, installed.next()).await.is_ok() {
            self.failures = 0;
        }
    }

    fn recover(&mut self, error: watcher::Error) -> Vec<Event> {
        use watcher::Error::*;
        let was_listing = matches!(error, InitialListFailed(_));
        let error = match error {
            InitialListFailed(error) | WatchStartFailed(error) | WatchFailed(error) => error,
            WatchError(status) => kube::Error::Api(status),
            NoResourceVersion => kube::Error::Service("the answer had no resourceVersion".into()),
        };
        let code = apiserver::code(&error);
        if apiserver::may_have_lost_events(&error) {
            self.inner = self.watch.open(self.watch.client.clone());
        }
        if self.last_failure.replace(Instant::now()).is_some_and(|last| last.elapsed() > CALM)
            && self.crd.is_none()
        {
            self.failures = 0;
        }
        self.failures = self.failures.saturating_add(1);
        let ApiResource { group, plural, .. } = &self.watch.resource;
        let is_custom = group.contains('.') && !group.ends_with(".k8s.io");
        if code == Some(404) && is_custom {
            return self.without_crd();
        }
        let cause = format!("cannot watch {plural}: {}", apiserver::describe(&error));
        // A server that is starting refuses everyone for a moment.
        let refused = matches!(code, Some(400..=405 | 500)) && self.failures > 2;
        if self.failures == 3 {
            tracing::warn!("{cause}");
        }
        self.watch_was_refused = refused && !was_listing;
        let backoff = if refused { AFTER_REFUSAL } else { AFTER_OUTAGE };
        (self.pause, self.crd) = (Some(backoff.delay(self.failures - 1)), None);
        if refused { vec![Event::Refused(cause)] } else { Vec::new() }
    }

    fn without_crd(&mut self) -> Vec<Event> {
        let Selection { client, resource, optional, .. } = &self.watch;
        let name = format!("{}.{}", resource.plural, resource.group);
        self.crd.get_or_insert_with(|| {
            Selection::all::<MetadataOf<CustomResourceDefinition>>(client, &(), "").named(&name).events()
        });
        self.pause = Some(WITHOUT_CRD.delay(self.failures - 1));
        if *optional {
            return vec![Event::ListStart, Event::ListEnd];
        }
        let cause = format!("the CRD {name} is not installed");
        if self.failures == 1 {
            tracing::warn!("{cause}; waiting for it");
        }
        vec![Event::Refused(cause)]
    }
}

#[cfg(test)]
mod tests {
    use futures::FutureExt;
    use http::{Request, Response};
    use kube::client::Body;

    use super::*;

    async fn lists_and_refuses_watches(request: Request<Body>) -> Result<Response<Body>, http::Error> {
        let (code, body) = match request.uri().to_string().contains("watch=true") {
            true => (
                403,
                r#"{"kind":"Status","status":"Failure","message":"no","reason":"Forbidden","code":403}"#,
            ),
            false => (200, r#"{"metadata":{"resourceVersion":"1"},"items":[]}"#),
        };
        Response::builder().status(code).body(Body::from(body.as_bytes().to_vec()))
    }

    #[tokio::test]
    async fn a_list_that_is_allowed_does_not_end_the_refusal_of_its_watch() {
        let client = Client::new(tower::service_fn(lists_and_refuses_watches), "");
        let mut events = Selection::all::<crate::api::ConfigMap>(&client, &(), "").events();
        while !matches!(events.next().await, Some(Event::Refused(_))) {}
        while !matches!(events.next().await, Some(Event::ListEnd)) {}
        assert!(matches!(events.next().now_or_never(), Some(Some(Event::Refused(_)))));
    }
}
