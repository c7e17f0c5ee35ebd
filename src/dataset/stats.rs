//! What reading has cost.

use std::collections::HashSet;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use serde::Serialize;

use super::Dataset;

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
    /// Blocks and indexes that were read from the shared cache. They count for no requests or bytes.
    pub shared_cache_hits: u64,
    /// Requests that repeated one that had failed.
    pub retries: u64,
    /// Requests that repeated one that was slow.
    pub hedges: u64,
    /// The time that 99 in 100 fetches from a bucket took at most, queueing and retries included.
    pub fetch_p99_seconds: f64,
    /// How long the consumer of a stream has waited for batches.
    pub wait_seconds: f64,
}

impl Stats {
    pub(crate) fn of(datasets: &[Dataset]) -> Self {
        let (mut stats, mut counted) = (Self::default(), HashSet::new());
        let all = datasets.iter().map(|dataset| &dataset.context().counters);
        // The datasets of one command share their counters.
        for counters in all.filter(|counters| counted.insert(Arc::as_ptr(counters))) {
            stats.requests += counters.requests.load(Relaxed);
            stats.bytes += counters.fetched_bytes.load(Relaxed);
            stats.cache_hits += counters.cache_hits.load(Relaxed);
            stats.shared_cache_hits += counters.shared_cache_hits.load(Relaxed);
            stats.retries += counters.retries.load(Relaxed);
            stats.hedges += counters.hedges.load(Relaxed);
            stats.fetch_p99_seconds = stats.fetch_p99_seconds.max(counters.fetch_times.p99());
        }
        stats
    }
}
