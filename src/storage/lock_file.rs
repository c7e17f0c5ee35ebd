//! A lock between processes, as a file that exists while it is held.

use std::fs::{self, File, TryLockError};
use std::io;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use super::local::{create_folder, if_present};

/// The kernel releases the lock if the process is killed.
pub(super) struct LockFile {
    file: File,
    path: PathBuf,
}

impl LockFile {
    /// Takes the lock, or gives `None` if another holds it.
    pub fn try_take(path: &Path) -> io::Result<Option<Self>> {
        loop {
            // The holder before us may remove the folder and the file at any moment.
            path.parent().map(create_folder).transpose()?;
            let Some(file) = if_present(File::options().create(true).append(true).open(path))? else {
                continue;
            };
            match file.try_lock() {
                Err(TryLockError::WouldBlock) => return Ok(None),
                other => other?,
            }
            let inode = file.metadata()?.ino();
            if fs::metadata(path).is_ok_and(|current| current.ino() == inode) {
                return Ok(Some(Self { file, path: path.into() }));
            }
        }
    }
}

impl Drop for LockFile {
    fn drop(&mut self) {
        let _ = fs::remove_file(&self.path);
        // Closing would not release it, if a forked child has the file open too.
        let _ = self.file.unlock();
    }
}
