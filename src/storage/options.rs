use std::sync::atomic::AtomicU64;
use std::time::Duration;

/// How to reach a bucket, beyond what the environment says.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub(crate) struct StoreOptions {
    pub endpoint: Option<String>,
    pub profile: Option<String>,
    /// How long a request is tried again for. Given, it also covers a store that never answered.
    pub retry_for: Option<Duration>,
}

/// What the remote stores of one context have done so far.
#[derive(Debug, Default)]
pub(crate) struct Counters {
    /// Retries and hedges included.
    pub requests: AtomicU64,
    pub fetched_bytes: AtomicU64,
    pub retries: AtomicU64,
    pub hedges: AtomicU64,
}
