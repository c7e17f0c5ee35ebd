//! How a dataset is opened, and what reading it has cost.

use std::ffi::OsStr;
use std::fmt;
use std::num::NonZeroUsize;
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use serde::Serialize;

use super::Dataset;
use crate::base::error::Result;
use crate::base::observer::Observer;
use crate::base::text::printable;
use crate::storage::Context;
use crate::storage::StoreOptions;
use crate::storage::cache::CacheOptions;

/// How to open a [`Dataset`]. Each dataset has its own threads and connections.
#[derive(Clone, Default)]
#[must_use]
pub struct OpenOptions {
    threads: Option<NonZeroUsize>,
    cache: CacheOptions,
    store: StoreOptions,
    observer: Option<Arc<dyn Observer>>,
}

struct Warnings<F>(F);

impl<F: Fn(&str) + Send + Sync> Observer for Warnings<F> {
    fn warn(&self, message: &str) {
        self.0(&printable(message));
    }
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

    /// Calls `warn`, on any thread, when there is an outage or the cache cannot be written.
    pub fn on_warning(mut self, warn: impl Fn(&str) + Send + Sync + 'static) -> Self {
        self.observer = Some(Arc::new(Warnings(warn)));
        self
    }

    /// Opens the dataset at `location`, which may end in `@N` or `@HASH` for an earlier version.
    pub fn open(&self, location: impl AsRef<OsStr>) -> Result<Dataset> {
        let mut context = Context { store_options: self.store.clone(), ..Context::new(self.threads)? };
        context.observer = self.observer.clone().unwrap_or(context.observer);
        Dataset::open_cached(location.as_ref(), &context, &self.cache)
    }
}

impl fmt::Debug for OpenOptions {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut fields = f.debug_struct("OpenOptions");
        fields.field("threads", &self.threads).field("cache", &self.cache).finish_non_exhaustive()
    }
}

/// What reading has cost since the datasets were opened. Local files cost no requests.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize)]
#[non_exhaustive]
pub struct Stats {
    /// Requests to a bucket, retries and hedges included.
    pub requests: u64,
    /// Bytes that came from a bucket.
    pub bytes: u64,
    /// Blocks and indexes that were read from the disk cache, prefetched ones included.
    pub cache_hits: u64,
    /// Requests that repeated one that had failed.
    pub retries: u64,
    /// Requests that repeated one that was slow.
    pub hedges: u64,
    /// The time that 99 in 100 fetches of blocks took at most, queueing and retries included.
    pub fetch_p99_seconds: f64,
    /// How long the consumer of a stream has waited for batches.
    pub wait_seconds: f64,
}

impl Stats {
    pub(crate) fn of(datasets: &[Dataset]) -> Self {
        let mut stats = Self::default();
        for (at, dataset) in datasets.iter().enumerate() {
            let (counters, earlier) = (&dataset.context().counters, &datasets[..at]);
            if !earlier.iter().any(|other| Arc::ptr_eq(&other.context().counters, counters)) {
                stats.requests += counters.requests.load(Relaxed);
                stats.bytes += counters.fetched_bytes.load(Relaxed);
                stats.retries += counters.retries.load(Relaxed);
                stats.hedges += counters.hedges.load(Relaxed);
            }
            stats.fetch_p99_seconds = stats.fetch_p99_seconds.max(dataset.0.fetch_times.p99());
            if let Some(cache) = dataset.cache()
                && !earlier.iter().filter_map(Dataset::cache).any(|other| Arc::ptr_eq(other, cache))
            {
                stats.cache_hits += cache.hits.load(Relaxed);
            }
        }
        stats
    }
}
