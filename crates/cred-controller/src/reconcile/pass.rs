//! What one pass knows, and what it leaves for the next.

use std::sync::Arc;
use std::time::Duration;

use k8s_openapi::api::core::v1::Namespace;
use keyturn_clouds::Granted;
use keyturn_clouds::failure::{Cause, Result};
use keyturn_clouds::secret::Secret;
use keyturn_common::api::MetadataOf;
use keyturn_common::api::request::CredentialsRequest;
use keyturn_common::backoff::jitter;
use keyturn_common::events::Subject;
use keyturn_common::watch::Cache;
use keyturn_common::{Key, apiserver, digest};
use kube::api::Patch;
use kube::{Api, Resource};
use serde_json::{Value, json};
use tokio::time::Instant;

use super::findings::Findings;
use crate::controller::Controller;
use crate::setup::Setup;

/// Kept in memory between passes. Losing it costs a look at the cloud and nothing more.
#[derive(Default)]
pub struct Memo {
    /// The inputs with which the cloud was last found in order, and when that finding runs out.
    checked: Option<(String, Instant)>,
    pub granted: Option<Granted>,
    /// When we last lost track of a key that may exist: its creation went unanswered, or no list showed it.
    pub lost_key: Option<Instant>,
    pub awaits_claim: bool,
    /// A watch of someone else's Secret that is in the way.
    pub obstacle: Option<(Key, Cache<MetadataOf<Secret>>)>,
}

pub struct Pass<'a> {
    pub controller: &'a Controller,
    pub setup: Arc<Setup>,
    pub request: Arc<CredentialsRequest>,
    /// The request's Secret, once [`super::ownership::load`] has found it to be ours.
    pub target: Option<Arc<Secret>>,
    /// Whether `target` comes from the API server during this pass and not from the cache.
    pub(super) target_is_live: bool,
    request_is_live: bool,
    /// An earlier pass got as far as the finalizer, so it may have made something.
    pub was_begun: bool,
    pub memo: Memo,
    pub findings: Findings,
}

impl Drop for Pass<'_> {
    fn drop(&mut self) {
        self.controller.objects.busy.lock().remove(&self.key());
    }
}

impl<'a> Pass<'a> {
    pub(super) fn begin(controller: &'a Controller, request: Arc<CredentialsRequest>, memo: Memo) -> Self {
        controller.objects.busy.lock().insert(request.metadata.key());
        let (setup, findings) = (controller.setup(), Findings::default());
        Self {
            controller,
            setup,
            was_begun: super::has_finalizer(&request),
            request,
            target: None,
            target_is_live: false,
            request_is_live: false,
            memo,
            findings,
        }
    }

    pub fn key(&self) -> Key {
        self.request.metadata.key()
    }

    pub fn secrets(&self, namespace: &str) -> Api<Secret> {
        Api::namespaced(self.controller.shell.client.clone(), namespace)
    }

    pub(super) fn requests(&self) -> Api<CredentialsRequest> {
        Api::namespaced(self.controller.shell.client.clone(), self.request.metadata.namespace())
    }

    /// Whether this generation of the spec has been provisioned before.
    pub fn was_served(&self) -> bool {
        let served = |status: &keyturn_common::api::request::RequestStatus| {
            status.provisioned && status.last_sync_generation == self.request.metadata.generation()
        };
        self.request.status.as_ref().is_some_and(served)
    }

    /// Makes sure that the cached request and Secret are current. It goes before anything that cannot be undone.
    pub async fn confirm(&mut self) -> Result<()> {
        self.confirm_request().await?;
        if !self.target_is_live {
            let key = self.request.target();
            let live: Option<MetadataOf<Secret>> =
                Api::namespaced(self.controller.shell.client.clone(), &key.namespace)
                    .get_opt(&key.name)
                    .await?;
            let cached = self.target.as_ref().map(|target| target.metadata.resource_version());
            if live.as_ref().map(|live| live.metadata.resource_version()) != cached {
                return Err(Cause::Outdated.because("the Secret has changed"));
            }
            self.target_is_live = true;
        }
        Ok(())
    }

    pub async fn confirm_request(&mut self) -> Result<()> {
        if !self.request_is_live {
            let live: Option<MetadataOf<CredentialsRequest>> =
                Api::namespaced(self.controller.shell.client.clone(), self.request.metadata.namespace())
                    .get_opt(self.request.metadata.name())
                    .await?;
            if live
                .is_none_or(|live| live.metadata.resource_version != self.request.metadata.resource_version)
            {
                return Err(Cause::Outdated.because("the request has changed"));
            }
            self.request_is_live = true;
        }
        Ok(())
    }

    /// Patches the request's metadata, provided that nobody else has changed the request.
    pub(super) async fn patch_metadata(&mut self, mut metadata: Value) -> Result<()> {
        metadata["resourceVersion"] = json!(self.request.metadata.resource_version);
        let written = self
            .requests()
            .patch(
                self.request.metadata.name(),
                &apiserver::patch_params(),
                &Patch::Merge(json!({"metadata": metadata})),
            )
            .await?;
        self.wrote(written);
        Ok(())
    }

    pub(super) fn wrote(&mut self, request: CredentialsRequest) {
        self.controller.objects.requests.remember(
            &self.key(),
            request.metadata.resource_version(),
            request.clone(),
        );
        (self.request, self.request_is_live) = (Arc::new(request), true);
    }

    /// The cache may lag behind a namespace that was applied together with the request.
    pub(super) async fn lacks_namespace(&self) -> Result<bool> {
        let name = &self.request.spec.secret_ref.namespace;
        if self.controller.objects.namespaces.get(&Key::new("", name)).is_some_and(|found| !found.terminating)
        {
            return Ok(false);
        }
        let live: Option<MetadataOf<Namespace>> =
            Api::all(self.controller.shell.client.clone()).get_opt(name).await?;
        // Pods of a namespace that is going may need their credential to the end.
        let has_secret = self.controller.objects.secrets.get(&self.request.target()).is_some();
        Ok(live.is_none_or(|live| live.metadata.deletion_timestamp.is_some() && !has_secret))
    }

    fn inputs(&self, credential: &str) -> String {
        let metadata = &self.request.metadata;
        let target = self.target.as_ref().map_or("", |target| target.metadata.resource_version());
        let numbers =
            format!("{} {} {}", self.setup.epoch, metadata.generation(), json!(metadata.annotations));
        digest::of([metadata.uid(), &numbers, target, credential])
    }

    /// Whether the cloud was found in order lately, with the same inputs. If so, a wake is set for when that runs out.
    pub fn is_checked(&mut self, credential: &str) -> bool {
        let checked = self.memo.checked.take();
        let checked =
            checked.filter(|(inputs, until)| Instant::now() < *until && *inputs == self.inputs(credential));
        self.findings.resync = checked.as_ref().map(|(_, until)| *until);
        checked.is_some()
    }

    /// Notes that the cloud is in order, as of this pass or of the one that [`Self::is_checked`] relied on.
    pub fn note_checked(&mut self, credential: &str) {
        let until = *self
            .findings
            .resync
            .get_or_insert_with(|| Instant::now() + jitter(self.controller.options.resync_every));
        self.memo.checked = Some((self.inputs(credential), until));
    }

    /// Asks for another look at the cloud within this time.
    pub fn recheck_within(&mut self, delay: Duration) {
        let at = Instant::now() + delay.min(self.controller.options.resync_every);
        self.findings.resync = Some(self.findings.resync.map_or(at, |earlier| earlier.min(at)));
    }

    /// Asks for another pass within this time.
    pub fn wake_within(&mut self, delay: Duration) {
        self.findings.wake = Some(self.findings.wake.map_or(delay, |earlier| earlier.min(delay)));
    }

    pub fn announce(&self, reason: &'static str, note: impl AsRef<str>) {
        tracing::info!("{}", note.as_ref());
        self.controller.shell.events.normal(self.subject(), reason, note);
    }

    pub fn warn(&self, reason: &'static str, note: impl AsRef<str>) {
        tracing::warn!("{}", note.as_ref());
        self.controller.shell.events.warning(self.subject(), reason, note);
    }

    pub fn subject(&self) -> Subject {
        self.request.object_ref(&())
    }
}
