use std::sync::atomic::AtomicU64;
use std::time::Duration;

use super::timings::Timings;
use crate::base::parallel::Limit;

/// How to reach a bucket, beyond what the environment says.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub(crate) struct StoreOptions {
    pub endpoint: Option<String>,
    pub profile: Option<String>,
    /// How long a request is tried again for. If it is set, it also applies to a store that never answered.
    pub retry_for: Option<Duration>,
    /// The class of new shards and parity files. All other files get the bucket's default.
    pub storage_class: Option<String>,
}

/// How to use a store without waste.
#[derive(Clone, Copy)]
pub(crate) struct Tuning {
    /// How many reads to have under way when reading in order.
    pub look_ahead: Limit,
    /// About how much one job should work on, counted after decompression.
    pub job_bytes: u64,
    /// Whether a copy on the local disk is quicker to read.
    pub caching_pays: bool,
    /// How often to fetch bytes that arrive damaged before believing that they are stored so.
    pub tries: u32,
    /// Whether a writer takes a shard for intact if it has its name and size. Where moving bytes
    /// costs little, it hashes the shard or writes it again.
    pub trusts_sizes: bool,
    /// Whether a file can be renamed in an instant.
    pub renames: bool,
}

impl Tuning {
    /// A read costs no round trip, and small jobs share out better.
    pub const LOCAL: Self = Self {
        look_ahead: Limit { items: 1, bytes: 0, slow_start: false },
        job_bytes: 1 << 20,
        caching_pays: false,
        tries: 1,
        trusts_sizes: false,
        renames: true,
    };
    /// A few dozen large requests at once hide the delay of a network.
    pub const NETWORK: Self = Self {
        look_ahead: Limit { items: 256, bytes: 32 << 20, slow_start: true },
        job_bytes: 6 << 20,
        caching_pays: true,
        tries: 3,
        trusts_sizes: true,
        renames: false,
    };
}

/// What the remote stores and the caches of one context have done so far.
#[derive(Default)]
pub(crate) struct Counters {
    /// Retries and hedges included.
    pub requests: AtomicU64,
    pub fetched_bytes: AtomicU64,
    pub retries: AtomicU64,
    pub hedges: AtomicU64,
    pub cache_hits: AtomicU64,
    pub shared_cache_hits: AtomicU64,
    pub fetch_times: Timings,
}
