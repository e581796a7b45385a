//! What is known of the root, for every request to read.

use std::sync::Arc;

use keyturn_clouds::Verdict;
use keyturn_clouds::failure::Result;
use keyturn_clouds::secret::Data;
use parking_lot::Mutex;
use tokio::sync::Notify;

use crate::setup::Setup;

/// A root that may be used.
#[derive(Debug, PartialEq)]
pub struct Root {
    pub data: Data,
    pub digest: String,
    /// What a target holds in passthrough mode.
    pub passthrough: Data,
    /// The explicit mode, or the probe's finding.
    pub verdict: Verdict,
    /// False if it is to be published without asking the cloud.
    pub verify: bool,
}

/// A root, or why there is none to use.
pub type Standing = Result<Arc<Root>>;

#[derive(Default)]
pub(super) struct State {
    /// With the epoch of the setup that it holds for. `None` while the cloud is being asked.
    pub standing: Option<(u64, Standing)>,
    pub version: Option<String>,
    pub last_good: Option<Arc<Root>>,
}

#[derive(Clone, Default)]
pub struct Roots {
    pub(super) state: Arc<Mutex<State>>,
    pub(super) doubted: Arc<Notify>,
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

    /// The value before the present bad one, if this process has seen it work.
    pub fn last_good(&self) -> Option<Arc<Root>> {
        self.state.lock().last_good.clone()
    }

    /// A call made with the root was refused or denied: ask the cloud again soon.
    pub fn doubt(&self) {
        self.doubted.notify_one();
    }

    pub fn forget(&self) {
        *self.state.lock() = State::default();
    }
}
