//! One process fetches a range while the others wait.

use std::collections::HashSet;
use std::fs::{self, File, TryLockError};
use std::io;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::{Condvar, Mutex, PoisonError};
use std::time::{Duration, Instant};

use shardctl_format::Hash;

pub(super) const FOLDER: &str = "claims";
/// The holder may be stopped, or stuck on its own network. After this long, the others go ahead.
pub(super) const PATIENCE: Duration = Duration::from_secs(10);
const LONGEST_PAUSE: Duration = Duration::from_millis(20);

/// What the threads of this process are fetching. They wait for each other without polling.
#[derive(Default)]
pub(super) struct Claims {
    taken: Mutex<HashSet<Hash>>,
    released: Condvar,
}

/// The right to fetch something. The kernel releases its file lock if the process is killed.
pub(crate) struct Claim<'a> {
    claims: &'a Claims,
    key: Hash,
    /// Without it, another process may make the same request, and that is all.
    lock: Option<(File, PathBuf)>,
}

impl Claims {
    pub fn take(&self, root: &Path, key: &Hash) -> Claim<'_> {
        let taken = self.taken.lock().unwrap_or_else(PoisonError::into_inner);
        drop(self.released.wait_while(taken, |taken| !taken.insert(*key)));
        Claim { claims: self, key: *key, lock: lock_file(root, key) }
    }
}

impl Drop for Claim<'_> {
    fn drop(&mut self) {
        if let Some((file, path)) = &self.lock {
            let _ = fs::remove_file(path);
            // Closing would not do it, if a forked child has the file open too.
            let _ = file.unlock();
        }
        self.claims.taken.lock().unwrap_or_else(PoisonError::into_inner).remove(&self.key);
        self.claims.released.notify_all();
    }
}

fn lock_file(root: &Path, key: &Hash) -> Option<(File, PathBuf)> {
    let (folder, started) = (root.join(FOLDER), Instant::now());
    let path = folder.join(key.short());
    let open = || File::options().create(true).append(true).open(&path);
    while started.elapsed() < PATIENCE {
        let file = open().or_else(|_| fs::create_dir_all(&folder).and_then(|()| open())).ok()?;
        lock_within(&file, PATIENCE.saturating_sub(started.elapsed())).ok()?;
        // The holder before us removed the file that we opened.
        if fs::metadata(&path).is_ok_and(|now| file.metadata().is_ok_and(|ours| ours.ino() == now.ino())) {
            return Some((file, path));
        }
    }
    None
}

/// Locks `file`, unless that takes longer than `patience`.
pub(super) fn lock_within(file: &File, patience: Duration) -> io::Result<()> {
    let (started, mut pause) = (Instant::now(), Duration::from_micros(50));
    loop {
        match file.try_lock() {
            Err(TryLockError::WouldBlock) if started.elapsed() < patience => std::thread::sleep(pause),
            Err(TryLockError::WouldBlock) => return Err(io::Error::other("another process keeps it locked")),
            other => return Ok(other?),
        }
        pause = LONGEST_PAUSE.min(pause * 2);
    }
}
