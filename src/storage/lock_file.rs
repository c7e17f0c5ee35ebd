//! A lock between processes, as a file that exists while it is held.
//!
//! Cluster file systems may have no `flock`, or one that holds on each node alone. Two processes can then both
//! take the lock. Where that matters, each signs the file, and the lock belongs to the one that signed last.

use std::fs::{self, File, TryLockError};
use std::io;
use std::os::unix::fs::{FileExt, MetadataExt};
use std::path::{Path, PathBuf};

use rustix::io::Errno;

use super::local::{create_folder, if_present};

/// Says whether nobody is known to hold a lock on `file`, and takes one if the file system has them.
pub(super) fn try_lock(file: &File) -> io::Result<bool> {
    let has_no_locks =
        |error| matches!(Errno::from_io_error(error), Some(Errno::NOSYS | Errno::OPNOTSUPP | Errno::NOLCK));
    match &file.try_lock() {
        Err(TryLockError::WouldBlock) => Ok(false),
        Err(TryLockError::Error(error)) if !has_no_locks(error) => {
            Err(io::Error::new(error.kind(), error.to_string()))
        }
        _ => Ok(true),
    }
}

/// The kernel releases the lock if the process is killed.
pub(super) struct LockFile {
    file: File,
    path: PathBuf,
    signature: Option<String>,
}

impl LockFile {
    /// Takes the lock, or gives `None` if another holds it.
    pub fn try_take(path: &Path) -> io::Result<Option<Self>> {
        loop {
            // The holder before us may remove the folder and the file at any moment.
            path.parent().map(create_folder).transpose()?;
            let opened = File::options().create(true).truncate(false).write(true).open(path);
            let Some(file) = if_present(opened)? else { continue };
            if !try_lock(&file)? {
                return Ok(None);
            }
            let inode = file.metadata()?.ino();
            if fs::metadata(path).is_ok_and(|current| current.ino() == inode) {
                return Ok(Some(Self { file, path: path.into(), signature: None }));
            }
        }
    }

    /// Takes the lock away from any holder that `flock` did not show.
    pub fn sign(&mut self) -> io::Result<()> {
        // A forked child would repeat its parent's random numbers.
        let signature = format!("{:032x}", fastrand::u128(..) ^ u128::from(std::process::id()));
        self.file.write_all_at(signature.as_bytes(), 0)?;
        self.file.sync_data()?;
        self.signature = Some(signature);
        Ok(())
    }

    /// Whether nobody has signed it since we did.
    pub fn is_held(&self) -> io::Result<bool> {
        let Some(own) = &self.signature else { return Ok(true) };
        Ok(if_present(fs::read(&self.path))?.is_some_and(|found| found == own.as_bytes()))
    }
}

impl Drop for LockFile {
    fn drop(&mut self) {
        if self.is_held().unwrap_or(false) {
            let _ = fs::remove_file(&self.path);
        }
        // Closing would not release it, if a forked child has the file open too.
        let _ = self.file.unlock();
    }
}
