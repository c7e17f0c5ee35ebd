//! A folder on this machine.

use std::fs::{self, File, TryLockError};
use std::io::{self, BufWriter, Read, Write};
use std::ops::Range;
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::path::{Path, PathBuf};

use bytes::Bytes;
use rustix::buffer::spare_capacity;
use rustix::io::Errno;
use tempfile::NamedTempFile;

use super::{
    Listed, Lock, NewFile, Revision, Store, Tuning, UNFINISHED_FOLDER, cut_short, missing, over_limit,
};
use crate::base::error::{At, Error, ErrorKind, Result};
use crate::base::parallel::Pending;

pub(crate) const LOCK_FILE: &str = "lock";
const TEMPORARY_PREFIX: &str = "partial-";
/// Up to this size, allocating in vain costs less than asking for the size of the file.
const SMALL_READ: u64 = 1 << 20;

#[derive(Clone)]
pub(crate) struct LocalStore {
    root: PathBuf,
}

impl LocalStore {
    pub fn new(root: PathBuf) -> Self {
        Self { root }
    }

    fn path(&self, name: &str) -> PathBuf {
        if name.is_empty() { self.root.clone() } else { self.root.join(name) }
    }
}

fn if_present<T>(result: io::Result<T>) -> io::Result<Option<T>> {
    match result {
        Err(error) if matches!(error.kind(), io::ErrorKind::NotFound | io::ErrorKind::NotADirectory) => {
            Ok(None)
        }
        other => other.map(Some),
    }
}

/// Exactly `range` of the file at `path`.
pub(crate) fn read_range(path: &Path, range: Range<u64>) -> Result<Bytes> {
    let (place, length) = (path.display(), range.end.saturating_sub(range.start));
    let file = if_present(File::open(path)).at(&place)?.ok_or_else(|| missing(place.to_string()))?;
    let cut_short = || cut_short(range.end).at(&place);
    // Before allocating, since the range may come from a damaged file.
    if !(1..=SMALL_READ).contains(&length) && file.metadata().at(&place)?.len() < range.end {
        return Err(cut_short());
    }
    let length = usize::try_from(length).unwrap_or_default();
    let mut bytes = Vec::with_capacity(length);
    while bytes.len() < length {
        let offset = range.start + bytes.len() as u64;
        // Unlike the standard library's, this read needs no zeroed buffer.
        match rustix::io::retry_on_intr(|| rustix::io::pread(&file, spare_capacity(&mut bytes), offset)) {
            Ok(0) | Err(Errno::INVAL) => return Err(cut_short()),
            read => read.map_err(io::Error::from).at(&place)?,
        };
    }
    bytes.truncate(length);
    Ok(bytes.into())
}

/// Creates `folder` and its parents so that they outlast a power cut.
fn create_folder(folder: &Path) -> io::Result<()> {
    if folder.as_os_str().is_empty() || folder.is_dir() {
        return Ok(());
    }
    let parent = folder.parent().unwrap_or(Path::new(""));
    create_folder(parent)?;
    match fs::create_dir(folder) {
        Err(_) if folder.is_dir() => Ok(()),
        other => other.and_then(|()| sync_folder(parent)),
    }
}

fn sync_folder(folder: &Path) -> io::Result<()> {
    match File::open(Path::new(".").join(folder)).and_then(|folder| folder.sync_all()) {
        // Some network file systems cannot do it, and a parent may be closed to us.
        Err(error)
            if matches!(error.kind(), io::ErrorKind::InvalidInput | io::ErrorKind::PermissionDenied) =>
        {
            Ok(())
        }
        other => other,
    }
}

impl Store for LocalStore {
    fn locate(&self, name: &str) -> String {
        self.path(name).display().to_string()
    }

    fn folder(&self) -> Option<&Path> {
        Some(&self.root)
    }

    fn tuning(&self) -> Tuning {
        Tuning::LOCAL
    }

    fn read(&self, name: &str, limit: u64) -> Result<Option<Revision>> {
        let Some(file) = if_present(File::open(self.path(name))).at(self.locate(name))? else {
            return Ok(None);
        };
        if file.metadata().at(self.locate(name))?.len() > limit {
            return Err(over_limit(limit).at(self.locate(name)));
        }
        let mut bytes = Vec::new();
        file.take(limit).read_to_end(&mut bytes).at(self.locate(name))?;
        Ok(Some(Revision { bytes: bytes.into(), version: None }))
    }

    fn fetch(&self, name: &str, range: Range<u64>) -> Pending<Bytes> {
        let path = self.path(name);
        Pending::new(async move { read_range(&path, range) })
    }

    fn stat(&self, name: &str) -> Result<Option<Listed>> {
        let listed = fs::metadata(self.path(name)).and_then(|file| {
            Ok(Listed { name: name.to_owned(), size: file.len(), modified: file.modified()?, tag: None })
        });
        if_present(listed).at(self.locate(name))
    }

    fn list(&self, folder: &str) -> Result<Vec<Listed>> {
        let mut files = Vec::new();
        for entry in
            if_present(fs::read_dir(self.path(folder))).at(self.locate(folder))?.into_iter().flatten()
        {
            let entry = entry.at(self.locate(folder))?;
            let name = Path::new(folder).join(entry.file_name()).to_string_lossy().into_owned();
            if entry.file_type().at(self.locate(&name))?.is_dir() {
                files.extend(self.list(&name)?);
            } else {
                files.extend(self.stat(&name)?);
            }
        }
        files.sort_by(|a, b| a.name.cmp(&b.name));
        Ok(files)
    }

    fn create(&self) -> Result<Box<dyn NewFile>> {
        let folder = self.path(UNFINISHED_FOLDER);
        create_folder(&folder).at(self.locate(""))?;
        let mut builder = tempfile::Builder::new();
        // The umask decides, as for any other new file.
        builder.prefix(TEMPORARY_PREFIX).permissions(fs::Permissions::from_mode(0o666));
        let (file, path) = builder.tempfile_in(folder).at(self.locate(""))?.into_parts();
        // Tasks write without the folder's lock, and this tells its holder that the file is in use.
        let _ = file.try_lock();
        let file = NamedTempFile::from_parts(BufWriter::with_capacity(256 << 10, file), path);
        Ok(Box::new(LocalFile { store: self.clone(), file, unsynced: 0 }))
    }

    /// Whoever swaps holds [`Store::lock`], so nothing comes between the look and the rename.
    fn swap(&self, name: &str, expected: Option<&Revision>, bytes: Bytes) -> Result<bool> {
        let current = self.read(name, u64::MAX)?;
        let unchanged = current.as_ref().map(|file| &file.bytes) == expected.map(|file| &file.bytes);
        if unchanged {
            self.put(name, bytes)?;
        }
        Ok(unchanged)
    }

    fn delete(&self, names: &[String]) -> Result<()> {
        names
            .iter()
            .try_for_each(|name| if_present(fs::remove_file(self.path(name))).map(drop).at(self.locate(name)))
    }

    fn lock(&self) -> Result<Option<Lock>> {
        let (created, folder) = (!self.root.exists(), self.path(UNFINISHED_FOLDER));
        let path = folder.join(LOCK_FILE);
        loop {
            create_folder(&folder).at(self.locate(""))?;
            let opened = File::options().create(true).append(true).open(&path);
            let Some(file) = if_present(opened).at(self.locate(""))? else { continue };
            match file.try_lock() {
                Ok(()) => {}
                Err(TryLockError::WouldBlock) => {
                    let error = Error::new(ErrorKind::Conflict, "another writer is at work on this dataset");
                    return Err(error
                        .at(self.locate(""))
                        .with_help("run the command again when it has ended"));
                }
                Err(TryLockError::Error(error)) => return Err(error).at(path.display()),
            }
            // The holder before us may have removed the file that we opened.
            let inode = file.metadata().at(path.display())?.ino();
            if fs::metadata(&path).is_ok_and(|current| current.ino() == inode) {
                let lock = FolderLock { _file: file, root: self.root.clone(), created };
                lock.remove_partial_files();
                return Ok(Some(Box::new(lock)));
            }
        }
    }
}

/// The kernel releases it if the process is killed.
struct FolderLock {
    _file: File,
    root: PathBuf,
    created: bool,
}

impl FolderLock {
    /// Tidying is best effort: what stays behind is never read.
    fn remove_partial_files(&self) {
        for entry in fs::read_dir(self.root.join(UNFINISHED_FOLDER)).into_iter().flatten().flatten() {
            let is_abandoned =
                || File::options().append(true).open(entry.path()).is_ok_and(|file| file.try_lock().is_ok());
            if entry.file_name().to_string_lossy().starts_with(TEMPORARY_PREFIX) && is_abandoned() {
                let _ = fs::remove_file(entry.path());
            }
        }
    }
}

impl Drop for FolderLock {
    fn drop(&mut self) {
        let unfinished = self.root.join(UNFINISHED_FOLDER);
        let _ = fs::remove_file(unfinished.join(LOCK_FILE));
        // These fail, as they should, on a folder that holds anything.
        let _ = fs::remove_dir(unfinished);
        let _ = fs::remove_dir(self.root.join(shardctl_format::manifest::SHARDS_FOLDER));
        if self.created {
            let _ = fs::remove_dir(&self.root);
        }
    }
}

struct LocalFile {
    store: LocalStore,
    file: NamedTempFile<BufWriter<File>>,
    unsynced: usize,
}

/// Flushing as we go leaves little for the last flush, which the whole run waits for.
const SYNC_EVERY: usize = 8 << 20;

impl NewFile for LocalFile {
    fn write(&mut self, bytes: Bytes) -> Result<()> {
        let file = self.file.as_file_mut();
        self.unsynced += bytes.len();
        let mut written = file.write_all(&bytes);
        if written.is_ok() && self.unsynced >= SYNC_EVERY {
            self.unsynced = 0;
            written = file.get_ref().sync_data();
        }
        written.map_err(|error| Error::from(error).at(self.store.locate("")))
    }

    fn finish(mut self: Box<Self>, name: &str) -> Result<()> {
        let (path, place) = (self.store.path(name), self.store.locate(name));
        let folder = path.parent().unwrap_or(&self.store.root);
        self.file.as_file_mut().flush().at(&place)?;
        self.file.as_file().get_ref().sync_all().at(&place)?;
        create_folder(folder).at(&place)?;
        self.file.persist(&path).map_err(|failure| failure.error).at(&place)?;
        sync_folder(folder).at(&place)
    }
}
