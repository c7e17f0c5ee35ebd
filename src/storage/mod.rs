//! The places where datasets and inputs lie, behind one trait.

pub(crate) mod cache;
mod context;
mod hashing;
mod local;
mod lock_file;
#[cfg(test)]
mod memory;
mod metered;
mod options;
mod pinned;
mod remote;
mod runtime;
pub(crate) mod scratch;
#[cfg(test)]
#[path = "../../tests/stores/suite.rs"]
mod suite;
mod timings;

use std::ffi::OsStr;
use std::fs::FileType;
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::SystemTime;

use bytes::Bytes;
pub(crate) use context::Context;
pub(crate) use hashing::{TreeHash, hash_shards};
pub(crate) use local::read_range;
pub(crate) use metered::Metered;
pub(crate) use options::{Counters, StoreOptions, Tuning};
pub(crate) use pinned::{Pinned, changed};
pub(crate) use remote::Sessions;
pub(crate) use remote::hub::{Commits, HubUrl, is_hub, refuse_hub, takes_revision};
pub(crate) use runtime::start as in_background;
use shardctl_format::manifest::SHARDS_FOLDER;

use crate::base::error::{Error, Result, damage};
use crate::base::observer::Observer;
use crate::base::parallel::Pending;

/// The folder for what a writer has not published yet. No reader looks at it.
pub(crate) const UNFINISHED_FOLDER: &str = ".shardctl-unfinished";
const LOCK_FILE: &str = ".shardctl-unfinished/lock";

/// A small file as it was when it was read.
#[derive(Clone)]
pub(crate) struct Revision {
    pub bytes: Bytes,
    /// The ETag or generation that a bucket compares in a conditional write.
    version: Option<object_store::UpdateVersion>,
}

/// A file in a listing.
#[derive(Clone, Debug)]
pub(crate) struct Listed {
    /// Its path from the root of the store.
    pub name: String,
    pub size: u64,
    /// For a file on a web server this is the start of 1970.
    pub modified: SystemTime,
    /// The ETag or its like, which changes whenever the file does. Not every store has one.
    pub tag: Option<String>,
}

/// Keeps other writers out for as long as it lives.
pub(crate) type Lock = Arc<dyn Send + Sync>;

/// Files under one root, named by relative paths with `/`. Calls block, and errors name the file.
///
/// The name `""` is the root itself, which may be a file.
pub(crate) trait Store: Send + Sync {
    /// How a message names a file, or with `""` the root. It holds no secret.
    fn locate(&self, name: &str) -> String;

    /// Differs between places, and is the same for one file however the root was named.
    fn full_name(&self, name: &str) -> String {
        self.locate(name)
    }

    fn tuning(&self) -> Tuning;

    /// A whole file, or `None` if there is none. One of more than `limit` bytes is a data error.
    fn read(&self, name: &str, limit: u64) -> Result<Option<Revision>>;

    /// Starts to read exactly `range`. A file that is missing or too short is a data error.
    fn fetch(&self, name: &str, range: Range<u64>) -> Pending<Bytes>;

    /// As [`Self::fetch`] for a file that no hash vouches for. It is an error if the file has changed.
    fn fetch_pinned(&self, file: &Arc<Pinned>, range: Range<u64>) -> Pending<Bytes> {
        self.fetch(&file.listed.name, range)
    }

    /// What a listing would say of a file, or `None` if there is none.
    fn stat(&self, name: &str) -> Result<Option<Listed>>;

    /// Starts a [`Self::stat`], so that many can be under way at once.
    fn start_stat(&self, name: &str) -> Pending<Option<Listed>> {
        Pending::new(std::future::ready(self.stat(name)))
    }

    /// The length of a file, or `None` if there is none.
    fn size(&self, name: &str) -> Result<Option<u64>> {
        Ok(self.stat(name)?.map(|file| file.size))
    }

    /// Whether it can keep a file in the class that [`StoreOptions::storage_class`] names.
    fn has_storage_classes(&self) -> bool {
        false
    }

    /// Whether a file or a folder is in the way at `name`. In a bucket nothing ever is.
    fn obstacle(&self, _name: &str) -> Option<FileType> {
        None
    }

    /// The files under `folder`, at any depth, sorted by name. A web server cannot tell.
    fn list(&self, folder: &str) -> Result<Vec<Listed>>;

    /// Starts a file whose name may depend on what it will hold.
    fn create(&self) -> Result<Box<dyn NewFile>>;

    /// Starts a file that will be finished as `name`, so that it can be sent while it is written.
    /// `progress` is told of the bytes as they reach the store.
    fn create_as(&self, name: &str, size: u64, progress: Arc<dyn Observer>) -> Result<Box<dyn NewFile>>;

    /// Writes a small file in one durable step.
    fn put(&self, name: &str, bytes: Bytes) -> Result<()> {
        let mut file = self.create()?;
        file.write(bytes)?;
        file.finish(name)
    }

    /// As [`Self::put`], but only if the file is still `expected`. Says whether it was.
    ///
    /// Stores differ on a file that has been deleted since: MinIO writes it, and S3 does not.
    fn swap(&self, name: &str, expected: Option<&Revision>, bytes: Bytes) -> Result<bool>;

    /// Whether the store lets a swap through whose condition fails. `name` holds `bytes`, and is not `stale`.
    fn ignores_conditions(&self, _name: &str, _stale: Option<&Revision>, _bytes: Bytes) -> Result<bool> {
        Ok(false)
    }

    /// The files that are being sent in parts, or were when their writer was killed. Each tag names an upload.
    fn open_uploads(&self) -> Result<Vec<Listed>> {
        Ok(Vec::new())
    }

    /// Frees the parts of one of the [`Self::open_uploads`].
    fn abort_upload(&self, _upload: &Listed) -> Result<()> {
        Ok(())
    }

    /// Moves a file in one step. Only a store whose tuning says [`Tuning::renames`] can.
    fn rename(&self, from: &str, _to: &str) -> Result<()> {
        Err(Error::usage("this store cannot rename files").at(self.locate(from)))
    }

    /// Removes files. One that is not there is no error.
    fn delete(&self, names: &[String]) -> Result<()>;

    /// Removes [`UNFINISHED_FOLDER`] if it is empty, in a store that has real folders.
    fn tidy(&self) {}

    /// Keeps other writers out, where the store can. Fails with a conflict if one is at work.
    ///
    /// If the file system does not show that one is, this writer takes over, and the other can write no more.
    fn lock(&self) -> Result<Option<Lock>> {
        Ok(None)
    }
}

/// A file that nobody sees until it is finished. Dropping it leaves nothing behind.
pub(crate) trait NewFile: Send {
    fn write(&mut self, bytes: Bytes) -> Result<()>;

    /// Makes the file durable under `name`, in place of any other of that name.
    fn finish(self: Box<Self>, name: &str) -> Result<()>;
}

/// The store whose root is `location`.
pub(crate) fn open(location: &OsStr, context: &Context) -> Result<Arc<dyn Store>> {
    if location.is_empty() {
        return Err(Error::usage("the name of a dataset is empty"));
    }
    Ok(match location.to_str().filter(|_| is_url(location)) {
        Some(url) if is_hub(location) => Arc::new(remote::hub::HubStore::open(url, context)?),
        Some(url) => Arc::new(remote::RemoteStore::new(url, context)?),
        None => Arc::new(local::LocalStore::new(meant_as_folder(location)?)),
    })
}

/// `location`, unless it is a typing mistake that would quietly make a folder of an odd name.
fn meant_as_folder(location: &OsStr) -> Result<PathBuf> {
    let first = Path::new(location).iter().next().unwrap_or_default();
    let help = match first.to_str() {
        Some("s3:" | "gs:" | "az:" | "hf:" | "http:" | "https:") => "a URL has two slashes after the colon",
        Some("~") => "the shell did not expand the `~`: write $HOME",
        Some("-") => "a dataset is a folder, and cannot be piped",
        _ => return Ok(location.into()),
    };
    let error = Error::usage("this does not look like the name of a folder").at(location.display());
    Err(error.with_help(format!("{help}; for a folder of this name, start it with ./")))
}

/// The files in `store` that are named like shards, whether or not a manifest lists them.
pub(crate) fn shard_files(store: &dyn Store) -> Result<Vec<Listed>> {
    let mut files = store.list(SHARDS_FOLDER)?;
    files.retain(|file| file.name.ends_with(".shard"));
    Ok(files)
}

/// What writers have left in `store`, apart from the lock.
pub(crate) fn unfinished_files(store: &dyn Store) -> Result<Vec<Listed>> {
    let mut files = store.list(UNFINISHED_FOLDER)?;
    files.retain(|file| file.name != LOCK_FILE);
    Ok(files)
}

/// The names of those [`unfinished_files`] that `matches` accepts.
pub(crate) fn unfinished_names(store: &dyn Store, matches: impl Fn(&str) -> bool) -> Result<Vec<String>> {
    Ok(unfinished_files(store)?.into_iter().map(|file| file.name).filter(|name| matches(name)).collect())
}

/// Whether `location` starts with a scheme, such as `s3://`.
pub(crate) fn is_url(location: &OsStr) -> bool {
    let is_scheme = |text: &str| !text.is_empty() && text.bytes().all(|byte| byte.is_ascii_alphanumeric());
    location.to_string_lossy().split_once("://").is_some_and(|(scheme, _)| is_scheme(scheme))
}

/// What `check` makes of `bytes`, which were fetched as `range` of the file `name`. Bytes that it
/// refuses may have been damaged on the way, so they are fetched up to [`Tuning::tries`] times.
pub(crate) async fn refetch_if_damaged<T, E>(
    store: &dyn Store,
    name: &str,
    range: Range<u64>,
    bytes: &mut Bytes,
    check: impl Fn(&[u8]) -> Result<T, E>,
) -> Result<Result<T, E>> {
    for _ in 1..store.tuning().tries {
        if let Ok(checked) = check(bytes) {
            return Ok(Ok(checked));
        }
        // The file itself may be gone, if `bytes` were rebuilt from parity.
        let Ok(again) = damage(store.fetch(name, range.clone()).await)? else { break };
        *bytes = again;
    }
    Ok(check(bytes))
}

/// The part `range` of a file, out of `bytes` that start at byte `start` of it.
pub(crate) fn slice(bytes: &Bytes, start: u64, range: &Range<u64>) -> Bytes {
    let at = |offset: u64| usize::try_from(offset - start).map_or(bytes.len(), |at| at.min(bytes.len()));
    bytes.slice(at(range.start)..at(range.end))
}

fn cut_short(end: u64) -> Error {
    Error::data(format!("the file is cut short: it ends before byte {end}"))
}

fn over_limit(limit: u64) -> Error {
    Error::data(format!("the file is over the limit of {limit} bytes"))
}

/// The error for a file that a manifest names and a store lacks.
pub(crate) fn missing(place: String) -> Error {
    Error::data("the file is missing").at(place)
}
