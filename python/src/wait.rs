//! Waiting without the GIL, in a way that Ctrl-C ends.

use std::sync::mpsc::{Receiver, RecvTimeoutError, sync_channel};
use std::time::Duration;

use pyo3::exceptions::PyRuntimeError;
use pyo3::prelude::*;

use crate::error::Raise;

/// How often a wait looks for signals.
pub(crate) const TICK: Duration = Duration::from_millis(50);

/// The items of an iterator that runs two items ahead on a thread of its own.
pub(crate) struct Feed<T> {
    items: Receiver<Option<T>>,
    ended: bool,
}

impl<T: Send + 'static> Feed<T> {
    pub fn start(items: impl Iterator<Item = T> + Send + 'static) -> PyResult<Self> {
        let (sender, receiver) = sync_channel(1);
        // The end is an item too, so that a panic cannot pass for it.
        let send = move || items.map(Some).chain([None]).try_for_each(|item| sender.send(item).ok());
        std::thread::Builder::new().name("shardctl-feed".into()).stack_size(8 << 20).spawn(send).raise()?;
        Ok(Self { items: receiver, ended: false })
    }

    /// No item is lost when a signal's handler raises.
    pub fn next(&mut self, py: Python<'_>) -> PyResult<Option<T>> {
        while !self.ended {
            let items = &mut self.items;
            match items.try_recv().or_else(|_| py.detach(move || items.recv_timeout(TICK))) {
                Ok(Some(item)) => return Ok(Some(item)),
                Ok(None) => self.ended = true,
                Err(RecvTimeoutError::Timeout) => py.check_signals()?,
                Err(RecvTimeoutError::Disconnected) => return Err(ended_early()),
            }
        }
        Ok(None)
    }
}

/// What `work` gives. If the wait is interrupted, the work goes on and its result is dropped.
pub(crate) fn interruptibly<T: Send + 'static>(
    py: Python<'_>,
    work: impl FnOnce() -> shardctl::Result<T> + Send + 'static,
) -> PyResult<T> {
    Feed::start(std::iter::once_with(work))?.next(py)?.ok_or_else(ended_early)?.raise()
}

fn ended_early() -> PyErr {
    PyRuntimeError::new_err("a thread of shardctl ended early")
}
