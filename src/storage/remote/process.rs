//! State that a forked child must not inherit, and the runtime that requests run on.

use std::sync::mpsc::{Receiver, sync_channel};
use std::sync::{Mutex, MutexGuard, OnceLock, PoisonError};

use tokio::runtime::Runtime;
use tokio::task::AbortHandle;

use crate::base::error::{Error, Result};

/// The threads only move bytes, sign and decrypt.
const MOST_THREADS: usize = 8;

/// None of the state here can be left half changed.
pub(super) fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

/// A value that each process makes for itself. A child leaks its parent's: the threads behind it
/// are gone, and its sockets are still the parent's.
///
/// Getting it takes no lock, which a fork could leave held for good.
pub(super) struct PerProcess<T>(OnceLock<Box<Made<T>>>);

struct Made<T> {
    process: u32,
    value: T,
    /// That of the child, if this is one.
    next: PerProcess<T>,
}

impl<T> PerProcess<T> {
    pub const fn new() -> Self {
        Self(OnceLock::new())
    }

    pub fn get(&self, make: impl Fn() -> T) -> &T {
        let process = std::process::id();
        let made = self.0.get_or_init(|| Box::new(Made { process, value: make(), next: Self::new() }));
        if made.process == process { &made.value } else { made.next.get(make) }
    }
}

impl<T> Drop for PerProcess<T> {
    fn drop(&mut self) {
        if let Some(inherited) = self.0.take().filter(|made| made.process != std::process::id()) {
            std::mem::forget(inherited.value);
        }
    }
}

static RUNTIME: PerProcess<Result<Runtime>> = PerProcess::new();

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
        let running = RUNTIME
            .get(start_runtime)
            .as_ref()
            .map_err(Error::clone)?
            .spawn(async move { drop(sender.send(work.await)) });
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
