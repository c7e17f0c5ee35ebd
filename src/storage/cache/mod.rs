//! The disk cache that all processes on a node share. Behind it there may be a [`shared`] one.
//!
//! An entry is a file named by a hash, which appears by a rename. Whoever reads one checks it, so
//! nothing is flushed and no failure of the cache is an error: it costs a request.

mod claim;
mod eviction;
mod ledger;
mod shared;

use std::ffi::OsString;
use std::fs::{self, File};
use std::io::{self, Read, Write};
use std::os::unix::fs::PermissionsExt;
use std::path::PathBuf;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, Mutex};
use std::time::{Duration, SystemTime};

use bytes::Bytes;
pub(crate) use claim::Claim;
use claim::PATIENCE;
pub(crate) use eviction::Eviction;
use ledger::Ledger;
pub(crate) use ledger::{Usage, disk_bytes};
use shardctl_format::Hash;
pub use shared::flush_shared_caches;
pub(crate) use shared::{FromSource, Need, ShardKey, SharedCache};

use crate::base::error::{At, Error, Result};
use crate::base::process::Registry;
use crate::storage::{Context, Store};

const DEFAULT_BYTES: u64 = 20_000_000_000;
/// All that the cache makes or removes is in here, so the folder above may hold anything.
const OWN_FOLDER: &str = "shardctl-cache-1";

/// Where the caches are and how large, as far as the user said so.
#[derive(Clone, Default)]
pub(crate) struct CacheOptions {
    pub folder: Option<PathBuf>,
    pub size: Option<u64>,
    /// Empty for none, whatever the environment says.
    pub shared: Option<OsString>,
}

impl CacheOptions {
    pub fn folder(&self) -> Result<PathBuf> {
        let variable = |name| std::env::var_os(name).filter(|value| !value.is_empty()).map(PathBuf::from);
        let usual = || variable("XDG_CACHE_HOME").or_else(|| Some(std::env::home_dir()?.join(".cache")));
        let folder = (self.folder.clone())
            .or_else(|| variable("SHARDCTL_CACHE_DIR"))
            .or_else(|| Some(usual()?.join("shardctl")));
        let folder = folder.ok_or_else(|| {
            Error::environment("there is no home folder for the cache")
                .with_help("--cache-dir names a folder")
        })?;
        // A trainer may change its working folder later.
        std::path::absolute(&folder).map_err(|error| Error::usage(error).at("the cache folder"))
    }

    pub fn shared(&self, need: Need, context: &Context) -> Result<Option<Arc<SharedCache>>> {
        let location = self.shared.clone().or_else(|| std::env::var_os("SHARDCTL_SHARED_CACHE"));
        let location = location.filter(|location| !location.is_empty());
        location.map(|location| SharedCache::open(&location, need, context)).transpose()
    }

    /// Whether readers of `source` use the shared cache. The environment speaks for a whole cluster, where a
    /// folder is usually the fastest place there is, so a folder is cached only if the reader asks.
    pub fn shares(&self, source: &dyn Store) -> bool {
        self.shared.is_some() || source.tuning().caching_pays
    }
}

pub(crate) struct DiskCache {
    root: PathBuf,
    limit: u64,
    /// Whether reading in stored order goes through it too.
    pub serves_scans: bool,
    state: Arc<FolderState>,
    context: Context,
}

/// What all users of one folder in this process share.
#[derive(Default)]
struct FolderState {
    /// Threads queue here for the ledger, since its file lock can only be polled.
    counting: Mutex<()>,
    failing: AtomicBool,
    warned: AtomicBool,
}

impl DiskCache {
    /// It touches no file until it is used.
    pub fn new(options: &CacheOptions, context: &Context) -> Result<Self> {
        static FOLDERS: Registry<PathBuf, FolderState> = Registry::new();
        let root = options.folder()?.join(OWN_FOLDER);
        Ok(Self {
            limit: options.size.unwrap_or(DEFAULT_BYTES),
            serves_scans: options.folder.is_some(),
            state: FOLDERS.get(root.clone(), FolderState::default),
            context: context.clone(),
            root,
        })
    }

    pub fn limit(&self) -> u64 {
        self.limit
    }

    /// Whether the last write failed, so that fetching ahead would be in vain.
    pub fn is_failing(&self) -> bool {
        self.state.failing.load(Relaxed)
    }

    /// Whether an entry of this length would be kept.
    pub fn takes(&self, length: u64) -> bool {
        disk_bytes(length) <= self.limit / 2
    }

    fn path(&self, key: &Hash) -> PathBuf {
        ledger::bin_folder(&self.root, key.0[0]).join(key.to_string())
    }

    /// Whether there is such an entry, intact or not. It then counts as just used.
    pub fn keep(&self, key: &Hash) -> bool {
        self.open(key).is_some()
    }

    fn open(&self, key: &Hash) -> Option<File> {
        let file = File::open(self.path(key)).ok()?;
        // Another user's entry cannot be touched, and is still good.
        let _ = file.set_modified(SystemTime::now());
        Some(file)
    }

    /// What `check` makes of the entry of `length` bytes. One that it refuses is removed.
    pub fn get<T>(&self, key: &Hash, length: u64, check: impl FnOnce(Bytes) -> Option<T>) -> Option<T> {
        let file = self.open(key)?;
        let mut bytes = Vec::with_capacity(usize::try_from(length).ok()?);
        let intact = file.take(length).read_to_end(&mut bytes).ok().and_then(|_| check(bytes.into()));
        if intact.is_some() {
            self.context.counters.cache_hits.fetch_add(1, Relaxed);
        } else {
            let _ = fs::remove_file(self.path(key));
        }
        intact
    }

    /// Whether anything was ever put into it.
    pub fn exists(&self) -> bool {
        self.root.exists()
    }

    /// Removes an entry that must not stay, and says whether there was one.
    pub fn remove(&self, key: &Hash) -> Result<bool> {
        match fs::remove_file(self.path(key)) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(false),
            removed => removed.map(|()| true).at(self.path(key).display()),
        }
    }

    /// Adds an entry, and removes those that were used longest ago to make room.
    pub fn put(&self, key: &Hash, bytes: &[u8]) {
        if !self.takes(bytes.len() as u64) {
            return;
        }
        let written = self.write(key, bytes);
        self.state.failing.store(written.is_err(), Relaxed);
        if let Err(error) = written
            && !self.state.warned.swap(true, Relaxed)
        {
            let root = self.root.display();
            self.context
                .observer
                .warn(&format!("{root}: cannot add to the cache, so reading goes on without: {error}"));
        }
    }

    fn write(&self, key: &Hash, bytes: &[u8]) -> io::Result<()> {
        let (path, folder) = (self.path(key), ledger::bin_folder(&self.root, key.0[0]));
        let mut builder = tempfile::Builder::new();
        builder.prefix(ledger::PARTIAL_PREFIX).permissions(fs::Permissions::from_mode(0o666));
        let mut file = builder.tempfile_in(&folder).or_else(|_| {
            fs::create_dir_all(&folder)?;
            builder.tempfile_in(&folder)
        })?;
        let turn = self.state.counting.lock();
        // A process that is stopped while it holds the ledger should delay the others just once.
        let patience = if self.is_failing() { Duration::from_millis(5) } else { PATIENCE };
        let mut ledger = Ledger::lock(&self.root, patience)?;
        ledger.add(key.0[0], disk_bytes(bytes.len() as u64), self.limit)?;
        // With its full length, another process that counts the bin now counts it too.
        file.as_file().set_len(bytes.len() as u64)?;
        drop((ledger, turn));
        match file.write_all(bytes).and_then(|()| file.persist(path).map_err(|failure| failure.error)) {
            // It was evicted or cleared while it was written.
            Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(()),
            other => other.map(drop),
        }
    }

    /// Waits until no other reader on this machine is fetching what `key` stands for.
    pub async fn claim(&self, key: &Hash) -> Claim {
        Claim::take(&self.root, key).await
    }

    /// Counts the entries.
    pub fn usage(&self) -> Result<Usage> {
        ledger::usage(&self.root).at(self.root.display())
    }

    /// Removes every entry, and says what there was. Readers may be at work meanwhile.
    pub fn clear(&self) -> Result<Usage> {
        let usage = self.usage()?;
        if self.root.exists() {
            Ledger::lock(&self.root, PATIENCE)
                .and_then(|mut ledger| ledger.clear())
                .at(self.root.display())?;
            // Killed processes leave empty files there.
            let _ = fs::remove_dir_all(self.root.join(claim::FOLDER));
        }
        Ok(usage)
    }
}
