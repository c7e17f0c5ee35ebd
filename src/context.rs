use std::num::NonZeroUsize;
use std::sync::Arc;

use crate::error::{Error, Result};
use crate::parallel::Pool;
use crate::store::{Counters, Sessions, StoreOptions};

/// Follows a job for the person who waits for it.
pub(crate) trait Observer: Send + Sync {
    /// A stage starts. `total` is how many bytes it will get through, if that is known.
    fn begin(&self, _stage: &str, _total: Option<u64>) {}
    /// The stage got through more bytes.
    fn advance(&self, _bytes: u64) {}
    /// Something may not be as the person expects.
    fn warn(&self, _message: &str) {}
    /// Something was decided on the person's behalf.
    fn note(&self, _message: &str) {}
}

struct Unobserved;

impl Observer for Unobserved {}

/// What every job needs, whatever it does.
#[derive(Clone)]
pub(crate) struct Context {
    pub pool: Pool,
    pub observer: Arc<dyn Observer>,
    pub store_options: StoreOptions,
    pub counters: Arc<Counters>,
    pub sessions: Arc<Sessions>,
}

impl Context {
    /// A context with `threads` threads, or one a core, that reports to nobody.
    pub fn new(threads: Option<NonZeroUsize>) -> Result<Self> {
        let threads = threads.or_else(|| std::thread::available_parallelism().ok()).map_or(1, usize::from);
        let pool = Pool::new(threads)
            .map_err(|error| Error::environment(format!("cannot start threads: {error}")))?;
        Ok(Self {
            pool,
            observer: Arc::new(Unobserved),
            store_options: StoreOptions::default(),
            counters: Arc::default(),
            sessions: Arc::default(),
        })
    }

    /// The same, for work that the person need not hear of.
    pub fn unobserved(&self) -> Self {
        Self { observer: Arc::new(Unobserved), ..self.clone() }
    }
}
