//! State that a forked child must not inherit, and the runtime that requests run on.

use std::sync::mpsc::{Receiver, sync_channel};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use tokio::runtime::Runtime;
use tokio::task::AbortHandle;

use crate::error::{Error, Result};

/// The threads only move bytes, sign and decrypt.
const MOST_THREADS: usize = 8;

/// None of the state here can be left half changed.
pub(super) fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

/// A value that each process makes for itself. A child leaks its parent's: the threads behind it
/// are gone, and its sockets are still the parent's.
pub(super) struct PerProcess<T>(Mutex<Option<(u32, Arc<T>)>>);

impl<T> PerProcess<T> {
    pub const fn new() -> Self {
        Self(Mutex::new(None))
    }

    pub fn get(&self, make: impl FnOnce() -> Result<T>) -> Result<Arc<T>> {
        let (mut slot, process) = (lock(&self.0), std::process::id());
        if let Some((_, value)) = slot.as_ref().filter(|(owner, _)| *owner == process) {
            return Ok(value.clone());
        }
        let value = Arc::new(make()?);
        std::mem::forget(slot.replace((process, value.clone())));
        Ok(value)
    }
}

impl<T> Drop for PerProcess<T> {
    fn drop(&mut self) {
        std::mem::forget(lock(&self.0).take_if(|(owner, _)| *owner != std::process::id()));
    }
}

static RUNTIME: PerProcess<Runtime> = PerProcess::new();

fn start_runtime() -> Result<Runtime> {
    let threads = std::thread::available_parallelism().map_or(1, usize::from).min(MOST_THREADS);
    let mut builder = tokio::runtime::Builder::new_multi_thread();
    let started = builder.worker_threads(threads).thread_name("shardctl-network").enable_all().build();
    started.map_err(|error| Error::environment(format!("cannot start threads: {error}")))
}

/// Work that runs in the background. Dropping it cancels it.
pub(super) struct Task<T> {
    result: Receiver<Result<T>>,
    running: AbortHandle,
    process: u32,
}

impl<T: Send + 'static> Task<T> {
    pub fn start(work: impl Future<Output = Result<T>> + Send + 'static) -> Result<Self> {
        let (sender, result) = sync_channel(1);
        let running = RUNTIME.get(start_runtime)?.spawn(async move { drop(sender.send(work.await)) });
        Ok(Self { result, running: running.abort_handle(), process: std::process::id() })
    }

    pub fn wait(self) -> Result<T> {
        if self.process != std::process::id() {
            return Err(Error::usage("a read that began before a fork cannot be finished in the child"));
        }
        self.result.recv().unwrap_or_else(|_| Err(Error::environment("a request ended early")))
    }
}

impl<T> Drop for Task<T> {
    fn drop(&mut self) {
        if self.process == std::process::id() {
            self.running.abort();
        }
    }
}
