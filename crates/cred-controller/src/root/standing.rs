//! What is known of the root, for every request to read.

use std::sync::Arc;

use jiff::Timestamp;
use keyturn_clouds::Verdict;
use keyturn_common::watch::Changes;
use keyturn_rules::failure::{Failure, Result};
use keyturn_rules::secret::Data;
use parking_lot::Mutex;
use tokio::sync::Notify;

use crate::setup::Setup;

/// A root that may be used.
#[derive(Debug, PartialEq)]
pub struct Root {
    pub data: Data,
    pub digest: String,
    /// What a target holds in passthrough mode. `None` for a role, which is never copied.
    pub passthrough: Option<Data>,
    /// The explicit mode, or the probe's finding.
    pub verdict: Verdict,
    /// False if it is to be published without asking the cloud.
    pub verify: bool,
    /// Why the cloud has not said yes to it, though it was asked.
    pub unchecked: Option<Failure>,
    /// The account, project or tenant that the cluster uses. An unchecked root may be of another.
    pub account: Option<String>,
}

/// What a copy may hold while the root cannot be used. It goes only into a Secret where it replaces nothing that works.
#[derive(Debug, PartialEq)]
pub struct Fallback {
    pub copy: Data,
    /// The digest of a copy that the cloud refuses.
    replaces: Option<String>,
    /// The verdict, if it does not depend on the root.
    pub verdict: Option<Verdict>,
}

impl Fallback {
    pub fn new(copy: Data, replaces: Option<String>) -> Self {
        Self { copy, replaces, verdict: None }
    }

    /// Whether this is a root that has been published.
    pub fn knows(&self, held: &Data) -> bool {
        *held == self.copy || self.replaces.as_ref().is_some_and(|refused| *refused == held.digest())
    }
}

/// A root, or why there is none to use.
pub type Standing = Result<Arc<Root>>;

#[derive(Default)]
pub(super) struct State {
    /// With the epoch of the setup that it holds for. `None` while the cloud is being asked.
    pub standing: Option<(u64, Standing)>,
    pub version: Option<String>,
    pub fallback: Option<Arc<Fallback>>,
    pub unclaimed: Option<usize>,
    pub overdue_from: Option<Timestamp>,
}

#[derive(Clone, Default)]
pub struct Roots {
    pub(super) state: Arc<Mutex<State>>,
    pub(super) doubted: Arc<Notify>,
    pub(super) settled: Arc<Notify>,
    /// The same signal as `settled`, for the root's rotation.
    pub(super) judged: Arc<Notify>,
    pub(super) reminted: Arc<Notify>,
    pub(super) changed: tokio::sync::watch::Sender<()>,
}

impl Roots {
    /// `None` means that the answer is on its way, and that every request will be woken by it.
    pub fn standing(&self, setup: &Setup) -> Option<Standing> {
        self.state
            .lock()
            .standing
            .clone()
            .filter(|(epoch, _)| *epoch == setup.epoch)
            .map(|(_, standing)| standing)
    }

    /// The `resourceVersion` of the root that [`Self::standing`] speaks of.
    pub fn version(&self) -> Option<String> {
        self.state.lock().version.clone()
    }

    pub fn fallback(&self) -> Option<Arc<Fallback>> {
        self.state.lock().fallback.clone()
    }

    /// How many of the cluster's identities belong to no request, if that is known.
    pub fn unclaimed(&self) -> Option<usize> {
        self.state.lock().unclaimed
    }

    /// A request that may have lost the name of its identity has got a new one, so the first may be unclaimed now.
    pub fn look_for_unclaimed(&self) {
        self.reminted.notify_one();
    }

    /// A call made with the root was refused or denied: ask the cloud again soon.
    pub fn doubt(&self) {
        self.doubted.notify_one();
    }

    /// Waits until the standing has changed. It serves one caller.
    pub async fn next_standing(&self) {
        self.judged.notified().await;
    }

    /// Signals each later change of the standing.
    pub fn changes(&self) -> Changes {
        self.changed.subscribe().into()
    }

    /// When the root's key reaches its `max-age`, if it has one.
    pub fn overdue_from(&self) -> Option<Timestamp> {
        self.state.lock().overdue_from
    }

    pub fn set_overdue_from(&self, time: Option<Timestamp>) {
        self.state.lock().overdue_from = time;
    }

    pub fn forget(&self) {
        *self.state.lock() = State::default();
    }
}
