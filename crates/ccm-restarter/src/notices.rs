//! A watch of metadata that lists nothing and stores nothing, so its cost ignores how many objects exist.

use std::pin::pin;
use std::time::{Duration, Instant};

use futures::StreamExt;
use keyturn_common::api::{Meta, Named};
use keyturn_common::backoff::Backoff;
use keyturn_common::kinds::Kind;
use keyturn_common::rest;
use kube::Client;
use kube::api::{ListParams, WatchEvent, WatchParams};
use kube::core::Request;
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

/// Reports on a kind of the core group until dropped, starting with a gap. No namespace means all.
pub async fn follow(client: &Client, kind: Kind, namespace: &str, report: impl Fn(Notice<'_>)) {
    let url = Request::new(match namespace {
        "" => format!("/api/v1/{}", kind.plural),
        _ => format!("/api/v1/namespaces/{namespace}/{}", kind.plural),
    });
    let (mut version, mut failures) = (None, 0);
    loop {
        let began = Instant::now();
        match timeout(LONGEST_WATCH, watch(client, &url, &mut version, &report)).await {
            Ok(Err(error)) => {
                // A gap has every source read again, which is no answer to throttling or a broken connection.
                if rest::may_have_lost_events(&error) {
                    version = None;
                }
                failures = if began.elapsed() < SOUND { failures + 1 } else { 1 };
                if failures == 3 {
                    tracing::warn!("cannot watch {}: {}", kind.plural, rest::describe(&error));
                }
            }
            Ok(Ok(())) | Err(_) => failures = 0,
        }
        sleep(BACKOFF.delay(failures)).await;
    }
}

async fn watch(
    client: &Client,
    url: &Request,
    version: &mut Option<String>,
    report: &impl Fn(Notice<'_>),
) -> rest::Result<()> {
    let version = match version {
        Some(version) => version,
        None => {
            let first =
                url.list_metadata(&ListParams::default().limit(1)).map_err(kube::Error::BuildRequest)?;
            let list: Named =
                serde_json::from_str(&client.request_text(first).await?).map_err(kube::Error::SerdeError)?;
            report(Notice::Gap);
            version.insert(list.metadata.resource_version)
        }
    };
    let params = WatchParams::default().timeout(WATCH_SECONDS);
    let request = url.watch_metadata(&params, version).map_err(kube::Error::BuildRequest)?;
    let mut events = pin!(client.request_events::<Named>(request).await?);
    while let Some(event) = events.next().await {
        match event? {
            WatchEvent::Added(object) | WatchEvent::Modified(object) | WatchEvent::Deleted(object) => {
                report(Notice::Touched(&object.metadata));
                *version = object.metadata.resource_version;
            }
            WatchEvent::Bookmark(mark) => *version = mark.metadata.resource_version,
            WatchEvent::Error(status) => return Err(kube::Error::Api(status)),
        }
    }
    Ok(())
}
