//! How a dataset is opened.

use std::ffi::{OsStr, OsString};
use std::fmt;
use std::num::NonZeroUsize;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use super::Dataset;
use crate::base::error::Result;
use crate::base::observer::{Observer, Warnings};
use crate::storage::Context;
use crate::storage::StoreOptions;
use crate::storage::cache::CacheOptions;

/// How to open a [`Dataset`]. The datasets of a process share their threads and connections.
#[derive(Clone, Default)]
#[must_use]
pub struct OpenOptions {
    threads: Option<NonZeroUsize>,
    cache: CacheOptions,
    store: StoreOptions,
    observer: Option<Arc<dyn Observer>>,
}

impl OpenOptions {
    /// The defaults.
    pub fn new() -> Self {
        Self::default()
    }

    /// How many threads decode. The default is one a core.
    pub fn threads(mut self, threads: NonZeroUsize) -> Self {
        self.threads = Some(threads);
        self
    }

    /// Where blocks from a bucket are kept. The default is `$SHARDCTL_CACHE_DIR`, or else `shardctl`
    /// in the user's cache folder. A [`Scan`](crate::Scan) uses only a cache that is named here.
    pub fn cache_dir(mut self, folder: impl Into<PathBuf>) -> Self {
        self.cache.folder = Some(folder.into());
        self
    }

    /// The most bytes that the cache holds: 20 GB by default. 0 turns it off.
    pub fn cache_size(mut self, bytes: u64) -> Self {
        self.cache.size = Some(bytes);
        self
    }

    /// A folder or bucket that all nodes reach, where blocks are looked for before the source. The default is
    /// `$SHARDCTL_SHARED_CACHE`, unless the dataset is in a folder. An empty name turns it off.
    ///
    /// Call [`flush_shared_caches`](crate::flush_shared_caches) before the process ends.
    pub fn shared_cache(mut self, location: impl Into<OsString>) -> Self {
        self.cache.shared = Some(location.into());
        self
    }

    /// How long a request is tried again for in an outage: 10 minutes by default.
    pub fn retry_for(mut self, duration: Duration) -> Self {
        self.store.retry_for = Some(duration);
        self
    }

    /// The address of an S3-compatible store.
    pub fn endpoint(mut self, url: impl Into<String>) -> Self {
        self.store.endpoint = Some(url.into());
        self
    }

    /// The AWS profile to log in with.
    pub fn profile(mut self, name: impl Into<String>) -> Self {
        self.store.profile = Some(name.into());
        self
    }

    /// Calls `warn`, on any thread, when there is an outage or a cache fails.
    pub fn on_warning(mut self, warn: impl Fn(&str) + Send + Sync + 'static) -> Self {
        self.observer = Some(Arc::new(Warnings(warn)));
        self
    }

    /// Opens the dataset at `location`, which may end in `@N`, `@HASH` or `@NAME` for another version.
    pub fn open(&self, location: impl AsRef<OsStr>) -> Result<Dataset> {
        let mut context = Context { store_options: self.store.clone(), ..Context::new(self.threads)? };
        context.observer = self.observer.clone().unwrap_or(context.observer);
        Dataset::open_cached(location.as_ref(), &context, &self.cache)
    }
}

impl fmt::Debug for OpenOptions {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut fields = f.debug_struct("OpenOptions");
        fields
            .field("threads", &self.threads)
            .field("cache_dir", &self.cache.folder)
            .field("cache_size", &self.cache.size)
            .finish_non_exhaustive()
    }
}
