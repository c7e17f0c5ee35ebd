//! One reader fetches a range while the others wait for it to appear in the cache.

use std::fs::{self, File, TryLockError};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use futures::lock::{Mutex, OwnedMutexGuard};
use shardctl_format::Hash;

use crate::base::process::Registry;
use crate::storage::runtime;

pub(super) const FOLDER: &str = "claims";
/// The holder of a lock may be stopped, or stuck on its own network. After this long, others go ahead.
pub(super) const PATIENCE: Duration = Duration::from_secs(10);

/// The right to fetch something. The kernel releases its file lock if the process is killed.
pub(crate) struct Claim {
    /// Readers in this process queue here, so that only one of them polls the file.
    _turn: OwnedMutexGuard<()>,
    /// Without it, another process may make the same request, and that is all.
    lock: Option<(File, PathBuf)>,
}

impl Claim {
    pub(super) async fn take(root: &Path, key: &Hash) -> Self {
        static TURNS: Registry<PathBuf, Mutex<()>> = Registry::new();
        let path = root.join(FOLDER).join(key.short());
        let turn = TURNS.get(path.clone(), Mutex::default).lock_owned().await;
        Self { _turn: turn, lock: lock_file(&path).await.map(|file| (file, path)) }
    }
}

impl Drop for Claim {
    fn drop(&mut self) {
        if let Some((file, path)) = &self.lock {
            let _ = fs::remove_file(path);
            // Closing would not do it, if a forked child has the file open too.
            let _ = file.unlock();
        }
    }
}

async fn lock_file(path: &Path) -> Option<File> {
    let (folder, open) = (path.parent()?, || File::options().create(true).append(true).open(path));
    for pause in pauses(PATIENCE) {
        let file = open().or_else(|_| fs::create_dir_all(folder).and_then(|()| open())).ok()?;
        // The holder before us may have removed the file after we opened it.
        let is_current =
            || fs::metadata(path).is_ok_and(|now| file.metadata().is_ok_and(|ours| ours.ino() == now.ino()));
        match file.try_lock() {
            Ok(()) if is_current() => return Some(file),
            Ok(()) => {}
            Err(TryLockError::WouldBlock) => runtime::sleep(pause).await.ok()?,
            Err(TryLockError::Error(_)) => break,
        }
    }
    None
}

/// Growing pauses between tries for a file lock, until `patience` is over.
pub(super) fn pauses(patience: Duration) -> impl Iterator<Item = Duration> {
    let started = Instant::now();
    std::iter::successors(Some(Duration::from_micros(50)), move |pause| {
        (started.elapsed() < patience).then(|| Duration::from_millis(20).min(*pause * 2))
    })
}
