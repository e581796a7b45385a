//! The endless stream of one watch.

use std::future::ready;
use std::time::{Duration, Instant};

use futures::StreamExt;
use futures::stream::BoxStream;
use k8s_openapi::apiextensions_apiserver::pkg::apis::apiextensions::v1::CustomResourceDefinition;
use kube::core::ApiResource;
use kube::runtime::watcher::{self, Event, watcher};
use kube::{Api, Client, Resource};

use super::asks::Asks;
use super::object::Object;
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

/// An error says why the server will not show these objects. The watch keeps trying, and recovers with a list.
pub type Notice = Result<Event<Object>, String>;

/// What is watched. It has no type parameter, so that the code below is in a binary only once.
pub(super) struct Selection {
    client: Client,
    pub resource: ApiResource,
    namespace: String,
    pub asks: Asks,
    pub config: watcher::Config,
    pub optional: bool,
}

impl Selection {
    pub fn all<K: Resource>(client: &Client, kind: &K::DynamicType, namespace: &str) -> Self {
        Self {
            client: client.clone(),
            resource: ApiResource::erase::<K>(kind),
            namespace: namespace.to_owned(),
            asks: Asks { metadata_only: K::metadata_api(), ..Asks::default() },
            config: watcher::Config::default().page_size(apiserver::PAGE),
            optional: false,
        }
    }

    pub fn named(self, name: &str) -> Self {
        Self { config: self.config.fields(&format!("metadata.name={name}")), ..self }
    }

    pub fn events(mut self) -> BoxStream<'static, Notice> {
        let source = Source {
            inner: self.open(),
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

    fn open(&mut self) -> Inner {
        let client = self.asks.through(self.client.clone());
        // Only the first list may be behind.
        self.asks.from_cache = false;
        watcher(Api::all_with(client, &self.resource).constrain(&self.namespace), self.config.clone()).boxed()
    }
}

type Inner = BoxStream<'static, watcher::Result<Event<Object>>>;

struct Source {
    watch: Selection,
    inner: Inner,
    failures: u32,
    last_failure: Option<Instant>,
    /// To pass before the next attempt.
    pause: Option<Duration>,
    /// A watch of the kind's CRD while that is missing.
    crd: Option<BoxStream<'static, Notice>>,
    watch_was_refused: bool,
}

impl Source {
    async fn next(&mut self) -> Vec<Notice> {
        if let Some(pause) = self.pause.take() {
            self.wait(pause).await;
        }
        let item = self.inner.next().await;
        // A role can allow the list and not the watch. The list's end then comes together with the next
        // refusal, so that no cache looks healthy in between.
        if matches!(item, Some(Ok(Event::InitDone)))
            && std::mem::take(&mut self.watch_was_refused)
            && let Ok(following) = tokio::time::timeout(ADMISSION, self.inner.next()).await
        {
            return self.handle(item).into_iter().chain(self.handle(following)).collect();
        }
        self.handle(item)
    }

    fn handle(&mut self, item: Option<watcher::Result<Event<Object>>>) -> Vec<Notice> {
        match item.unwrap_or(Err(watcher::Error::NoResourceVersion)) {
            Ok(event) => {
                if !matches!(event, Event::Init | Event::InitApply(_)) {
                    self.crd = None;
                }
                // A list proves little: the watch that follows it may be refused again.
                if matches!(event, Event::Apply(_) | Event::Delete(_)) {
                    self.failures = 0;
                }
                vec![Ok(event)]
            }
            Err(error) => self.recover(error),
        }
    }

    async fn wait(&mut self, pause: Duration) {
        let Some(crd) = &mut self.crd else { return tokio::time::sleep(pause).await };
        let mut installed =
            crd.filter(|event| ready(matches!(event, Ok(Event::InitApply(_) | Event::Apply(_)))));
        if tokio::time::timeout(pause, installed.next()).await.is_ok() {
            self.failures = 0;
        }
    }

    fn recover(&mut self, error: watcher::Error) -> Vec<Notice> {
        use watcher::Error::*;
        let was_listing = matches!(error, InitialListFailed(_));
        let error = match error {
            InitialListFailed(error) | WatchStartFailed(error) | WatchFailed(error) => error,
            WatchError(status) => kube::Error::Api(status),
            NoResourceVersion => kube::Error::Service("the answer had no resourceVersion".into()),
        };
        let code = apiserver::code(&error);
        // Only a broken or throttled watch can be resumed. Any other may have lost events.
        if code.is_some_and(|code| code != 429) || matches!(error, kube::Error::SerdeError(_)) {
            self.inner = self.watch.open();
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
        if refused { vec![Err(cause)] } else { Vec::new() }
    }

    fn without_crd(&mut self) -> Vec<Notice> {
        let Selection { client, resource, optional, .. } = &self.watch;
        let name = format!("{}.{}", resource.plural, resource.group);
        self.crd.get_or_insert_with(|| {
            Selection::all::<MetadataOf<CustomResourceDefinition>>(client, &(), "").named(&name).events()
        });
        self.pause = Some(WITHOUT_CRD.delay(self.failures - 1));
        if *optional {
            return vec![Ok(Event::Init), Ok(Event::InitDone)];
        }
        let cause = format!("the CRD {name} is not installed");
        if self.failures == 1 {
            tracing::warn!("{cause}; waiting for it");
        }
        vec![Err(cause)]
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
        while !matches!(events.next().await, Some(Err(_))) {}
        while !matches!(events.next().await, Some(Ok(Event::InitDone))) {}
        assert!(matches!(events.next().now_or_never(), Some(Some(Err(_)))));
    }
}
