//! The watch of the workloads that say something about their pods which the pods' own specs do not.

use std::sync::Arc;

use keyturn_common::followed::WorkloadKind;
use keyturn_common::watch::{Cache, Watch};
use keyturn_rules::claim::Claim;
use keyturn_rules::failure::{Cause, Result};
use kube::Client;

use super::interests::{Interests, Topic};
use super::pod_watch::LIST_DEADLINE;

pub struct Workloads([Cache<Claim>; 3]);

impl Workloads {
    pub fn watch(client: &Client, interests: &Interests) -> Self {
        Self(WorkloadKind::ALL.map(|kind| {
            let cache = Watch::of_kind(client, &kind, "").cache_with(move |found| Claim::of(kind, &found));
            let interests = interests.clone();
            cache.on_change(move |_, _, _| interests.wake(Topic::Workloads));
            cache
        }))
    }

    pub async fn claims(&self) -> Result<Vec<Arc<Claim>>> {
        values(&self.0).await
    }
}

/// What the caches hold, once all are complete.
pub async fn values<V: PartialEq>(caches: &[Cache<V>]) -> Result<Vec<Arc<V>>> {
    let answered = futures::future::join_all(caches.iter().map(Cache::answered));
    let cause = tokio::time::timeout(LIST_DEADLINE, answered).await.map_or(Cause::Passing, |_| Cause::Other);
    match caches.iter().find_map(Cache::refusal) {
        Some(refusal) => Err(cause.because(refusal)),
        None => Ok(caches.iter().flat_map(Cache::values).collect()),
    }
}
