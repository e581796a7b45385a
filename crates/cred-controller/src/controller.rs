//! Wires the parts together, and runs them for each term of leadership.

use std::cell::RefCell;
use std::collections::HashMap;
use std::sync::Arc;

use keyturn_clouds::calls::Calls;
use keyturn_clouds::client::CloudHttp;
use keyturn_common::Key;
use keyturn_common::api::config::Infrastructure;
use keyturn_common::lease::{self, Sighting};
use keyturn_common::queue::Queue;
use keyturn_common::shell::Shell;
use keyturn_common::task::sleep_until;
use keyturn_common::watch::Cache;
use tokio::sync::watch;
use tokio::time::Instant;

use crate::flags::Options;
use crate::mint::Surveys;
use crate::objects::Objects;
use crate::reconcile::{self, Memo, TargetLocks};
use crate::root::Roots;
use crate::setup::{Setup, Sources};
use crate::{gauges, trust};

/// What every pass shares.
pub struct Controller {
    pub shell: Shell,
    pub options: Options,
    pub calls: Calls,
    pub queue: Queue<Key>,
    pub objects: Objects,
    pub setup: watch::Receiver<Arc<Setup>>,
    pub infrastructure: Cache<Infrastructure>,
    pub leases: Cache<Sighting>,
    pub roots: Roots,
    pub memos: RefCell<HashMap<Key, Memo>>,
    pub target_locks: TargetLocks,
    pub surveys: Surveys,
}

pub async fn run(shell: Shell, options: Options) -> anyhow::Result<()> {
    let (calls, queue) = (Calls::new(CloudHttp::new(shell.gate.clone())), Queue::new("credreq"));
    let objects = Objects::watch(&shell, options.request_namespaces.clone(), &queue);
    let leases = lease::sightings(&shell.client, &shell.namespace);
    let provider_ca =
        trust::config_map_key(&shell, "openshift-config", "cloud-provider-config", "ca-bundle.pem");
    let sources =
        Sources::watch(&shell, &options, calls.clone(), objects.namespaces.clone(), provider_ca.clone());
    let infrastructure = sources.infrastructure.clone();
    let (_trust, (setup, _settings), (), ()) = tokio::join!(
        trust::follow(&shell, options.trusted_ca_bundle.as_deref(), provider_ca, calls.http.clone()),
        sources.follow(),
        objects.synced(),
        leases.synced(),
    );
    let controller = Controller {
        shell: shell.clone(),
        options,
        calls,
        queue,
        objects,
        setup,
        infrastructure,
        leases,
        roots: Roots::default(),
        memos: RefCell::default(),
        target_locks: TargetLocks::default(),
        surveys: Surveys::default(),
    };
    let _gauges = gauges::register(&controller);
    shell.lead(async || controller.term().await).await
}

impl Controller {
    pub fn setup(&self) -> Arc<Setup> {
        self.setup.borrow().clone()
    }

    pub fn wake_all(&self) {
        self.queue.add_bulk(self.objects.by_need());
    }

    async fn term(&self) -> anyhow::Result<()> {
        // Another leader may have changed the cloud since they were made.
        self.memos.borrow_mut().clear();
        loop {
            self.until_main_lease_is_ours(true).await;
            self.roots.forget();
            let passes = self.queue.run(
                self.options.concurrency.get(),
                || self.objects.by_need(),
                |key| reconcile::run(self, key),
            );
            tokio::select! {
                biased;
                () = self.until_main_lease_is_ours(false) => tracing::warn!("paused: Keyturn does not hold the main Lease"),
                () = self.roots.supervise(self) => {}
                () = self.wake_on_changes() => {}
                () = passes => {}
            }
        }
    }

    /// The Go operator knows nothing of shards, so a shard may work only while it is shut out.
    async fn until_main_lease_is_ours(&self, wanted: bool) {
        let mut changes = self.leases.changes();
        loop {
            let main = self.leases.get(&Key::new(&self.shell.namespace, lease::CRED_CONTROLLER));
            let expires = main
                .filter(|main| main.lease.is_held_by_keyturn() && main.is_live(Instant::now()))
                .and_then(|main| main.expires());
            if (self.options.shard.is_none() || expires.is_some()) == wanted {
                return;
            }
            tokio::select! {
                () = changes.next() => {}
                () = sleep_until(expires) => {}
            }
        }
    }

    async fn wake_on_changes(&self) {
        let (mut setup, mut route, mut leases) =
            (self.setup.clone(), self.calls.http.changes(), self.leases.changes());
        setup.mark_unchanged();
        loop {
            tokio::select! {
                Ok(()) = setup.changed() => self.wake_all(),
                () = route.next() => self.queue.retry_now(),
                () = leases.next() => {
                    let memos = self.memos.borrow();
                    self.queue.add_bulk(memos.iter().filter(|(_, memo)| memo.awaits_claim).map(|(key, _)| key.clone()));
                }
            }
        }
    }
}
