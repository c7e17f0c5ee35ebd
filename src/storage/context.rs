use std::num::NonZeroUsize;
use std::sync::Arc;

use super::{Commits, Counters, Sessions, StoreOptions};
use crate::base::error::Result;
use crate::base::observer::{Observer, Unobserved};
use crate::base::parallel::Pool;

/// What every job needs, whatever it does.
#[derive(Clone)]
pub(crate) struct Context {
    pub pool: Pool,
    pub observer: Arc<dyn Observer>,
    pub store_options: StoreOptions,
    pub counters: Arc<Counters>,
    pub sessions: Arc<Sessions>,
    pub commits: Arc<Commits>,
}

impl Context {
    /// A context with `threads` threads, or one a core, that reports to nobody.
    pub fn new(threads: Option<NonZeroUsize>) -> Result<Self> {
        let threads = threads.or_else(|| std::thread::available_parallelism().ok()).map_or(1, usize::from);
        Ok(Self {
            pool: Pool::shared(threads)?,
            observer: Arc::new(Unobserved),
            store_options: StoreOptions::default(),
            counters: Arc::default(),
            sessions: Sessions::shared(),
            commits: Arc::default(),
        })
    }

    /// The same with fewer threads, if all would need more than `memory` at `bytes_a_thread` each.
    pub fn within(&self, memory: u64, bytes_a_thread: u64) -> Result<Self> {
        let affordable = usize::try_from(memory / bytes_a_thread).unwrap_or(usize::MAX).max(1);
        Ok(Self { pool: Pool::shared(self.pool.threads().min(affordable))?, ..self.clone() })
    }

    /// The same, for work that the person need not hear of.
    pub fn unobserved(&self) -> Self {
        Self { observer: Arc::new(Unobserved), ..self.clone() }
    }
}
