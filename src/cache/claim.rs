//! One process fetches a range while the others wait.

use std::fs::{self, File, TryLockError};
use std::io;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use shardctl_format::Hash;

pub(super) const FOLDER: &str = "claims";
/// The holder may be stopped, or stuck on its own network. After this long, the others go ahead.
pub(super) const PATIENCE: Duration = Duration::from_secs(10);
const LONGEST_PAUSE: Duration = Duration::from_millis(20);

/// A lock on a file, which the kernel releases if the process is killed.
pub(crate) struct Claim {
    file: File,
    path: PathBuf,
}

impl Claim {
    /// `None` if it cannot be had, which costs no more than a second request.
    pub(super) fn take(root: &Path, key: &Hash) -> Option<Self> {
        let (folder, started) = (root.join(FOLDER), Instant::now());
        let path = folder.join(key.short());
        let open = || File::options().create(true).append(true).open(&path);
        while started.elapsed() < PATIENCE {
            let file = open().or_else(|_| fs::create_dir_all(&folder).and_then(|()| open())).ok()?;
            lock_within(&file, PATIENCE.saturating_sub(started.elapsed())).ok()?;
            // The holder before us removed the file that we opened.
            if fs::metadata(&path).is_ok_and(|now| file.metadata().is_ok_and(|ours| ours.ino() == now.ino()))
            {
                return Some(Self { file, path });
            }
        }
        None
    }
}

impl Drop for Claim {
    fn drop(&mut self) {
        let _ = fs::remove_file(&self.path);
        // Closing would not do it, if a forked child has the file open too.
        let _ = self.file.unlock();
    }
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
