//! A watch of metadata that lists nothing and stores nothing, so its cost ignores how many objects exist.

use std::fmt::Debug;
use std::pin::pin;
use std::time::{Duration, Instant};

use futures::StreamExt;
use keyturn_common::api::{Meta, MetadataOf};
use keyturn_common::apiserver;
use keyturn_common::backoff::Backoff;
use kube::api::{ListParams, WatchEvent, WatchParams};
use kube::{Api, Resource};
use tokio::time::{sleep, timeout};

/// The server ends each watch after this, so one that lasts longer has a dead connection.
const WATCH_SECONDS: u32 = 120;
const LONGEST_WATCH: Duration = Duration::from_secs(WATCH_SECONDS as u64 + 15);
/// A watch that lasted this long was sound, however it ended.
const SOUND: Duration = Duration::from_secs(10);
const BACKOFF: Backoff = Backoff { first: Duration::from_millis(100), longest: Duration::from_secs(5) };

pub enum Notice<'a> {
    /// This object was created, changed or deleted.
    Touched(&'a Meta),
    /// Any object may have changed unnoticed. From here on none will.
    Gap,
}

/// Reports on these objects until dropped, starting with a gap.
pub async fn follow<K: Resource + Clone + Debug>(api: Api<MetadataOf<K>>, report: impl Fn(Notice<'_>)) {
    let (mut version, mut failures) = (None, 0);
    loop {
        let began = Instant::now();
        match timeout(LONGEST_WATCH, watch(&api, &mut version, &report)).await {
            Ok(Err(error)) => {
                // A gap has every source read again, which is no answer to throttling or a broken connection.
                if apiserver::may_have_lost_events(&error) {
                    version = None;
                }
                failures = if began.elapsed() < SOUND { failures + 1 } else { 1 };
                if failures == 3 {
                    tracing::warn!("cannot watch {}: {}", api.resource_url(), apiserver::describe(&error));
                }
            }
            Ok(Ok(())) | Err(_) => failures = 0,
        }
        sleep(BACKOFF.delay(failures)).await;
    }
}

async fn watch<K: Clone + Debug>(
    api: &Api<MetadataOf<K>>,
    version: &mut Option<String>,
    report: &impl Fn(Notice<'_>),
) -> kube::Result<()> {
    let version = match version {
        Some(version) => version,
        None => {
            let list = api.list(&ListParams::default().limit(1)).await?;
            report(Notice::Gap);
            version.insert(list.metadata.resource_version.unwrap_or_default())
        }
    };
    let mut events = pin!(api.watch(&WatchParams::default().timeout(WATCH_SECONDS), version).await?);
    while let Some(event) = events.next().await {
        match event? {
            WatchEvent::Added(object) | WatchEvent::Modified(object) | WatchEvent::Deleted(object) => {
                report(Notice::Touched(&object.metadata));
                *version = object.metadata.resource_version().to_owned();
            }
            WatchEvent::Bookmark(mark) => *version = mark.metadata.resource_version,
            WatchEvent::Error(status) => return Err(kube::Error::Api(status)),
        }
    }
    Ok(())
}
