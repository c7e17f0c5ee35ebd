//! A folder on this machine.

use std::fs::{self, File, FileType};
use std::io::{self, BufWriter, Read, Write};
use std::ops::Range;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, Weak};

use bytes::Bytes;
use rustix::buffer::spare_capacity;
use rustix::io::Errno;
use tempfile::TempPath;

use super::lock_file::LockFile;
use super::{
    LOCK_FILE, Listed, Lock, NewFile, Revision, Store, Tuning, UNFINISHED_FOLDER, cut_short, missing,
    over_limit,
};
use crate::base::error::{At, Error, Result};
use crate::base::observer::{Observer, Unobserved};
use crate::base::parallel::Pending;
use crate::base::process::lock;

const TEMPORARY_PREFIX: &str = "partial-";
/// For the files of the writer that holds the lock.
const HOLDER_PREFIX: &str = "partial-locked-";
/// For the files of other writers, before a mark of their machine.
const NODE_PREFIX: &str = "partial-on-";
/// Up to this size, allocating in vain costs less than asking for the size of the file.
const SMALL_READ: u64 = 1 << 20;

#[derive(Clone)]
pub(super) struct LocalStore {
    root: PathBuf,
    /// The lock, while this store holds it.
    held: Arc<Mutex<Weak<LockFile>>>,
}

impl LocalStore {
    pub fn new(root: PathBuf) -> Self {
        Self { root, held: Arc::default() }
    }

    fn path(&self, name: &str) -> PathBuf {
        // With room for the name from the start, since every read of a sample comes through here.
        let mut path = PathBuf::with_capacity(self.root.as_os_str().len() + 1 + name.len());
        path.push(&self.root);
        path.extend(Some(name).filter(|name| !name.is_empty()));
        path
    }

    /// Fails if another writer has taken the lock over.
    fn check_lock(&self) -> Result<()> {
        let held = lock(&self.held).upgrade();
        if held.map_or(Ok(true), |held| held.is_held()).at(self.locate(LOCK_FILE))? {
            return Ok(());
        }
        let error = Error::conflict(
            "another writer has taken this dataset over, since the file system's locks did not keep it out",
        );
        Err(error.at(self.locate("")).with_help("run the command again when it has ended"))
    }

    /// Removes what killed writers left half written, and what the writer before us may be about to commit.
    fn remove_partial_files(&self) -> Result<()> {
        let files = self.list(UNFINISHED_FOLDER)?;
        // Otherwise they could be those of a writer after us.
        self.check_lock()?;
        for file in files {
            let (name, path) = (&file.name[UNFINISHED_FOLDER.len() + 1..], self.path(&file.name));
            let is_abandoned =
                || File::options().append(true).open(&path).is_ok_and(|file| file.try_lock().is_ok());
            // The lock of a task on another machine may not show here, so its file is left to `gc`.
            let is_far = name.starts_with(NODE_PREFIX) && !name.starts_with(&prefix_of_this_node());
            if name.starts_with(HOLDER_PREFIX) {
                if_present(fs::remove_file(&path)).at(path.display())?;
            } else if name.starts_with(TEMPORARY_PREFIX) && !is_far && is_abandoned() {
                // What stays behind is never read.
                let _ = fs::remove_file(&path);
            }
        }
        Ok(())
    }
}

fn prefix_of_this_node() -> String {
    format!(
        "{NODE_PREFIX}{}-",
        shardctl_format::Hash::of(rustix::system::uname().nodename().to_bytes()).short()
    )
}

pub(super) fn if_present<T>(result: io::Result<T>) -> io::Result<Option<T>> {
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
pub(super) fn create_folder(folder: &Path) -> io::Result<()> {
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

    fn obstacle(&self, name: &str) -> Option<FileType> {
        fs::metadata(self.path(name)).ok().map(|file| file.file_type())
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
        self.create_as("", 0, Arc::new(Unobserved))
    }

    fn create_as(&self, _: &str, _: u64, progress: Arc<dyn Observer>) -> Result<Box<dyn NewFile>> {
        let (folder, mut builder) = (self.path(UNFINISHED_FOLDER), tempfile::Builder::new());
        let own = prefix_of_this_node();
        builder.prefix(if lock(&self.held).strong_count() > 0 { HOLDER_PREFIX } else { &own });
        // The umask decides, as for any other new file.
        builder.permissions(fs::Permissions::from_mode(0o666));
        let (file, path) = loop {
            // Another process may remove the folder at any moment while it is empty.
            create_folder(&folder).at(self.locate(""))?;
            if let Some(file) = if_present(builder.tempfile_in(&folder)).at(self.locate(""))? {
                break file.into_parts();
            }
        };
        // Tasks write without the folder's lock, and this tells its holder that the file is in use.
        let _ = file.try_lock();
        let file = BufWriter::with_capacity(256 << 10, file);
        Ok(Box::new(LocalFile { store: self.clone(), file, path, unsynced: 0, progress }))
    }

    /// Whoever swaps holds [`Store::lock`]. A writer that takes it over first signs it, then removes our new
    /// file, and then reads. So either we see its signature, or our rename fails, or it sees what we wrote.
    fn swap(&self, name: &str, expected: Option<&Revision>, bytes: Bytes) -> Result<bool> {
        let mut file = self.create()?;
        let current = self.read(name, u64::MAX)?;
        let unchanged = current.as_ref().map(|file| &file.bytes) == expected.map(|file| &file.bytes);
        if unchanged {
            file.write(bytes)?;
            file.finish(name)?;
        }
        Ok(unchanged)
    }

    fn rename(&self, from: &str, to: &str) -> Result<()> {
        self.check_lock()?;
        fs::rename(self.path(from), self.path(to)).at(self.locate(to))
    }

    fn delete(&self, names: &[String]) -> Result<()> {
        names.iter().try_for_each(|name| {
            self.check_lock()?;
            if_present(fs::remove_file(self.path(name))).map(drop).at(self.locate(name))
        })
    }

    fn tidy(&self) {
        let folder = self.path(UNFINISHED_FOLDER);
        // NFS keeps a file that was removed while open, as the lock is, until some time after it is closed.
        for entry in fs::read_dir(&folder).into_iter().flatten().flatten() {
            if entry.file_name().as_encoded_bytes().starts_with(b".nfs") {
                let _ = fs::remove_file(entry.path());
            }
        }
        let _ = fs::remove_dir(folder);
    }

    fn lock(&self) -> Result<Option<Lock>> {
        let made_root = !self.root.exists();
        let mut taken = LockFile::try_take(&self.path(LOCK_FILE)).at(self.locate(""))?.ok_or_else(|| {
            let error = Error::conflict("another writer is at work on this dataset").at(self.locate(""));
            error.with_help("run the command again when it has ended")
        })?;
        let folders = EmptyFolders { store: self.clone(), made_root };
        let signed = taken.sign();
        // A pair is dropped from left to right, so the lock's file is gone before its folder is removed.
        let held = Arc::new((Arc::new(taken), folders));
        signed.at(self.locate(""))?;
        *lock(&self.held) = Arc::downgrade(&held.0);
        self.remove_partial_files()?;
        // Opening the folder makes NFS forget what it remembers of the names in it.
        let _ = File::open(Path::new(".").join(&self.root));
        Ok(Some(held))
    }
}

/// When it is dropped, it removes the folders that a writer made and left empty.
struct EmptyFolders {
    store: LocalStore,
    made_root: bool,
}

impl Drop for EmptyFolders {
    fn drop(&mut self) {
        self.store.tidy();
        // These fail, as they should, on a folder that holds anything.
        let _ = fs::remove_dir(self.store.path(shardctl_format::manifest::SHARDS_FOLDER));
        if self.made_root {
            let _ = fs::remove_dir(&self.store.root);
        }
    }
}

struct LocalFile {
    store: LocalStore,
    /// It is closed before its path is removed, or NFS would keep it under another name.
    file: BufWriter<File>,
    path: TempPath,
    unsynced: usize,
    progress: Arc<dyn Observer>,
}

/// Flushing as we go leaves little for the last flush, which the whole run waits for.
const SYNC_EVERY: usize = 8 << 20;

impl NewFile for LocalFile {
    fn write(&mut self, bytes: Bytes) -> Result<()> {
        let file = &mut self.file;
        self.unsynced += bytes.len();
        let mut written = file.write_all(&bytes);
        if written.is_ok() && self.unsynced >= SYNC_EVERY {
            self.unsynced = 0;
            written = file.get_ref().sync_data();
        }
        self.progress.advance(bytes.len() as u64);
        written.map_err(|error| Error::from(error).at(self.store.locate("")))
    }

    fn finish(mut self: Box<Self>, name: &str) -> Result<()> {
        let (path, place) = (self.store.path(name), self.store.locate(name));
        let folder = path.parent().unwrap_or(&self.store.root);
        self.file.flush().at(&place)?;
        self.file.get_ref().sync_all().at(&place)?;
        self.store.check_lock()?;
        loop {
            create_folder(folder).at(&place)?;
            match self.path.persist(&path) {
                Ok(()) => return sync_folder(folder).at(&place),
                // Another writer has removed the folder, since it was empty.
                Err(failure) if !folder.exists() => self.path = failure.path,
                Err(failure) => return self.store.check_lock().and(Err(failure.error).at(&place)),
            }
        }
    }
}
