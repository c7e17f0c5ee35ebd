//! The threads that requests and timers run on.

use std::time::Duration;

use futures::channel::oneshot;
use tokio::runtime::Runtime;
use tokio::task::AbortHandle;

use crate::base::error::{Error, Result};
use crate::base::parallel::{Pending, cannot_start};
use crate::base::process::PerProcess;

/// The threads only move bytes, sign and decrypt.
const MOST_THREADS: usize = 8;
/// These look up host names. Many connections that open at once would otherwise start a thread each.
const MOST_BLOCKING_THREADS: usize = 4;

static RUNTIME: PerProcess<Result<Runtime>> = PerProcess::new();

fn start_runtime() -> Result<Runtime> {
    let threads = std::thread::available_parallelism().map_or(1, usize::from).min(MOST_THREADS);
    let mut builder = tokio::runtime::Builder::new_multi_thread();
    builder.worker_threads(threads).max_blocking_threads(MOST_BLOCKING_THREADS);
    builder.thread_name("shardctl-network").enable_all().build().map_err(cannot_start)
}

/// Cancels a task when it is dropped.
struct Running {
    task: AbortHandle,
    process: u32,
}

impl Running {
    fn is_inherited(&self) -> bool {
        self.process != std::process::id()
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        if !self.is_inherited() {
            self.task.abort();
        }
    }
}

/// Starts `work` at once, in the background.
pub(crate) fn start<T: Send + 'static>(work: impl Future<Output = Result<T>> + Send + 'static) -> Pending<T> {
    // Tokio's own channels can stall a thread that blocks for them inside a caller's runtime.
    let (sender, result) = oneshot::channel();
    let running = RUNTIME.get(start_runtime).as_ref().map_err(Error::clone).map(|runtime| Running {
        task: runtime.spawn(async move { drop(sender.send(work.await)) }).abort_handle(),
        process: std::process::id(),
    });
    Pending::new(async move {
        let running = running?;
        if running.is_inherited() {
            return Err(Error::usage("a read that began before a fork cannot be finished in the child"));
        }
        result.await.unwrap_or_else(|_| Err(Error::environment("a request ended early")))
    })
}

/// Waits without holding up a thread.
pub(super) fn sleep(length: Duration) -> Pending<()> {
    start(async move {
        tokio::time::sleep(length).await;
        Ok(())
    })
}
