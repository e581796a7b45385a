//! Background tasks that the process cannot do without.

use std::panic::AssertUnwindSafe;
use std::sync::LazyLock;

use futures::FutureExt;
use futures::future::RemoteHandle;
use tokio::sync::watch;

static FAILED: LazyLock<watch::Sender<Option<String>>> = LazyLock::new(|| watch::Sender::new(None));

/// Stops its task when dropped, and can be awaited.
pub type Task = RemoteHandle<()>;

/// Runs the future in the background. If it panics, the process releases its Lease and exits.
pub fn essential(name: impl Into<String>, future: impl Future<Output = ()> + Send + 'static) -> Task {
    let name = name.into();
    let guarded = AssertUnwindSafe(future.boxed()).catch_unwind().map(move |outcome| {
        if outcome.is_err() {
            FAILED.send_replace(Some(name));
        }
    });
    let (remote, handle) = guarded.remote_handle();
    tokio::spawn(remote);
    handle
}

/// The name of an essential task that panicked, as soon as one does.
pub(crate) async fn failure() -> String {
    let mut failed = FAILED.subscribe();
    failed.wait_for(Option::is_some).await.ok().and_then(|name| name.clone()).unwrap_or_default()
}

/// Sleeps until the instant, or for ever if there is none.
pub async fn sleep_until(when: Option<tokio::time::Instant>) {
    match when {
        Some(when) => tokio::time::sleep_until(when).await,
        None => std::future::pending().await,
    }
}

#[cfg(test)]
mod tests {
    #[tokio::test]
    async fn a_panic_in_an_essential_task_is_reported_by_name() {
        let _task = super::essential("doomed", async { panic!("planted") });
        assert_eq!(super::failure().await, "doomed");
    }
}
