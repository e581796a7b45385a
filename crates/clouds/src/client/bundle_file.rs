//! Follows a file through the kubelet's symlink swap, a rename, a write in place, or its late arrival.
//!
//! Folders are watched and not the file, since a swap or a rename replaces the file's inode.

use std::io::Read;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use notify::{RecommendedWatcher, RecursiveMode, Watcher};
use tokio::sync::Notify;

/// Lets a write in place finish before the file is read.
const SETTLE: Duration = Duration::from_millis(50);
/// For file systems that send no events.
const FALLBACK: Duration = Duration::from_secs(30);
const WITHOUT_WATCH: Duration = Duration::from_millis(500);

pub struct BundleFile {
    path: PathBuf,
    touched: Arc<Notify>,
    watcher: Option<RecommendedWatcher>,
}

impl BundleFile {
    pub fn new(path: &Path) -> Self {
        let path = std::path::absolute(path).unwrap_or_else(|_| path.to_owned());
        Self { path, touched: Arc::default(), watcher: None }
    }

    /// The contents, up to one byte past the largest bundle, or `None` if there is no such file.
    pub fn read(&mut self) -> std::io::Result<Option<Vec<u8>>> {
        self.watcher = self.watch();
        let file = match std::fs::File::open(&self.path) {
            Err(error) if error.kind() == std::io::ErrorKind::NotFound => return Ok(None),
            opened => opened?,
        };
        let mut contents = Vec::new();
        file.take(super::bundle::LARGEST as u64 + 1).read_to_end(&mut contents)?;
        Ok(Some(contents))
    }

    /// Waits until the file may have changed since the last read.
    pub async fn touched(&self) {
        let longest = if self.watcher.is_none() { WITHOUT_WATCH } else { FALLBACK };
        let _ = tokio::time::timeout(longest, self.touched.notified()).await;
        tokio::time::sleep(SETTLE).await;
    }

    /// Watches the nearest folder that exists, and the one that a symlink leads to. `None` if neither can be watched.
    fn watch(&self) -> Option<RecommendedWatcher> {
        let touched = self.touched.clone();
        let handler = move |event: notify::Result<notify::Event>| {
            if !event.is_ok_and(|event| event.kind.is_access()) {
                touched.notify_one();
            }
        };
        let mut watcher = notify::recommended_watcher(handler).ok()?;
        let nearest = self.path.ancestors().skip(1).find(|folder| folder.is_dir());
        let real = self.path.canonicalize().ok();
        let folders = nearest.into_iter().chain(real.as_deref().and_then(Path::parent));
        let watched =
            folders.filter(|folder| watcher.watch(folder, RecursiveMode::NonRecursive).is_ok()).count();
        (watched > 0).then_some(watcher)
    }
}
