//! What a request's pass learns of the issuer.

use std::cell::OnceCell;
use std::collections::BTreeSet;
use std::sync::Arc;

use keyturn_common::api::request::CredentialsRequest;
use keyturn_common::mode::Mode;
use keyturn_common::queue::Queue;
use keyturn_common::shell::Shell;
use keyturn_common::watch::{Cache, Watch};
use keyturn_common::{Key, mode};
use keyturn_rules::failure::{Cause, Failure};
use keyturn_rules::issuer::Record;
use keyturn_rules::secret::Secret;
use keyturn_rules::stored::issuer::NAME;
use parking_lot::Mutex;
use tokio::sync::Notify;

use super::record;
use crate::objects::Objects;

/// With neither providers nor a fault, the answer is on its way.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Trust {
    /// The ARNs that a role is to trust, the current one first. During a fault they are the last that were known.
    pub providers: Vec<String>,
    /// While there is a fault, no credential that works may be replaced by a role.
    pub fault: Option<Failure>,
}

impl Trust {
    fn of(record: &Record) -> Self {
        let fault = record.problem().map(|message| Cause::Blocked.because(message));
        let is_settled = fault.is_some() || record.providers.first().is_some_and(|it| it.arn.is_some());
        let providers = record.providers.iter().filter_map(|provider| provider.arn.clone());
        Self { providers: providers.filter(|_| is_settled).collect(), fault }
    }

    fn failing(message: impl AsRef<str>) -> Self {
        Self { providers: Vec::new(), fault: Some(Cause::Blocked.because(message)) }
    }
}

pub struct Issuer {
    shell: Shell,
    cluster: String,
    is_shard: bool,
    queue: Queue<Key>,
    /// Begun by the first request that asks.
    watch: OnceCell<Cache<Trust>>,
    /// The requests that have asked since the answer last changed.
    askers: Arc<Mutex<BTreeSet<Key>>>,
    /// A request needs the issuer.
    pub(super) asked: Arc<Notify>,
}

impl Issuer {
    /// `cluster` is the UID of `kube-system`.
    pub fn new(shell: &Shell, objects: &Objects, cluster: String, is_shard: bool) -> Self {
        let asked = Arc::new(Notify::new());
        let ask = asked.clone();
        objects.requests.on_change(move |_, _, new| {
            if new.is_some_and(asks_from_a_shard) {
                ask.notify_one();
            }
        });
        let (shell, queue) = (shell.clone(), objects.queue.clone());
        Self { shell, cluster, is_shard, queue, watch: OnceCell::new(), askers: Arc::default(), asked }
    }

    /// For a request that is admitted and wants a role. It is woken when the answer changes.
    pub async fn trust(&self, request: &Key) -> Trust {
        self.askers.lock().insert(request.clone());
        self.asked.notify_one();
        let cache = self.watch.get_or_init(|| self.follow());
        // The watch may be refused for a time, and nothing would wake the request when that ends. So it waits here.
        cache.synced().await;
        match cache.values().pop() {
            Some(trust) => Trust::clone(&trust),
            None if self.is_shard => Trust::failing(
                "the cred-controller without a shard has not published the issuer yet; it must see this request, or \
                 have --oidc-bucket or --credentials-mode=Federate",
            ),
            None => Trust::default(),
        }
    }

    fn follow(&self) -> Cache<Trust> {
        let cluster = self.cluster.clone();
        let watch = Watch::<Secret>::new(&self.shell.client, &self.shell.namespace).named(NAME);
        let cache = watch.cache_with(move |secret| match record::open(&secret, &cluster) {
            Ok(record) => record.filter(|record| !record.idle).as_ref().map(Trust::of),
            Err(failure) => Some(Trust::failing(failure.message)),
        });
        let (queue, askers) = (self.queue.clone(), self.askers.clone());
        cache.on_change(move |_, _, _| {
            let askers = std::mem::take(&mut *askers.lock());
            queue.add_bulk(askers);
        });
        cache
    }
}

pub fn asks_for_a_role(request: &CredentialsRequest) -> bool {
    mode::asked(&request.metadata) == Ok(Some(Mode::Federate))
}

/// A shard's passes run in another process, so the request itself must ask.
pub fn asks_from_a_shard(request: &CredentialsRequest) -> bool {
    asks_for_a_role(request) && request.shard().is_some()
}
