use std::num::NonZeroUsize;
use std::sync::Arc;

use super::{Counters, Sessions, StoreOptions};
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
        })
    }

    /// The same, for work that the person need not hear of.
    pub fn unobserved(&self) -> Self {
        Self { observer: Arc::new(Unobserved), ..self.clone() }
    }
}
