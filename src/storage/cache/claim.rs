//! One reader fetches a range while the others wait for it to appear in the cache.

use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use futures::lock::{Mutex, OwnedMutexGuard};
use shardctl_format::Hash;

use crate::base::process::Registry;
use crate::storage::lock_file::LockFile;
use crate::storage::runtime;

pub(super) const FOLDER: &str = "claims";
/// The holder of a lock may be stopped, or stuck on its own network. After this long, others go ahead.
pub(super) const PATIENCE: Duration = Duration::from_secs(10);

/// The right to fetch something.
pub(crate) struct Claim {
    /// Readers in this process queue here, so that only one of them polls the file.
    _turn: OwnedMutexGuard<()>,
    /// Without it, another process may make the same request, and that is all.
    _lock: Option<LockFile>,
}

impl Claim {
    pub(super) async fn take(root: &Path, key: &Hash) -> Self {
        static TURNS: Registry<PathBuf, Mutex<()>> = Registry::new();
        let path = root.join(FOLDER).join(key.short());
        let turn = TURNS.get(path.clone(), Mutex::default).lock_owned().await;
        Self { _turn: turn, _lock: lock_file(&path).await }
    }
}

async fn lock_file(path: &Path) -> Option<LockFile> {
    for pause in pauses(PATIENCE) {
        match LockFile::try_take(path).ok()? {
            None => runtime::sleep(pause).await.ok()?,
            taken => return taken,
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
