//! Where finished batches wait for the consumer.

use std::collections::VecDeque;
use std::mem::take;
use std::sync::{Condvar, Mutex, MutexGuard, PoisonError};
use std::task::{Poll, Waker};
use std::time::Duration;

use arrow_array::RecordBatch;

use crate::base::error::{Error, Result};
use crate::base::parallel::Pending;
use crate::base::process::lock;

/// A batch of a stream. Later ones compare as greater.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct BatchId {
    pub epoch: u64,
    /// Counted from where the stream starts in that epoch.
    pub number: u64,
}

/// Consecutive batches in one, so that a small batch costs no more than a slice.
pub(super) struct Bundle {
    pub records: RecordBatch,
    /// Only the last batch of an epoch has fewer rows.
    pub batch_size: usize,
    pub taken: usize,
    pub first: BatchId,
    /// One for each row.
    pub origins: Vec<Origin>,
}

/// What a row adds to the statistics of its dataset.
#[derive(Clone, Copy)]
pub(super) struct Origin {
    /// The position of that dataset in the mix.
    pub source: u32,
    pub tokens: u32,
}

impl Bundle {
    pub fn next_batch(&mut self) -> Option<(RecordBatch, &[Origin])> {
        let rows = self.batch_size.min(self.records.num_rows() - self.taken);
        self.taken += rows;
        let first = self.taken - rows;
        (rows > 0).then(|| (self.records.slice(first, rows), &self.origins[first..self.taken]))
    }
}

pub(super) enum Item {
    Bundle(Bundle),
    EndOfEpoch,
}

#[derive(Default)]
struct State {
    /// Each with the bytes that it counts for.
    items: VecDeque<(u64, Item)>,
    bytes: u64,
    /// The bytes of all bundles so far of the epoch that is being added.
    epoch_bytes: u64,
    /// How it ended, once no more items will come.
    ended: Option<Result<()>>,
    /// Whether the stream was dropped.
    closed: bool,
    /// The threads that wait for a read, and must hear when the stream is dropped.
    readers: Vec<Waker>,
    /// The batch that the consumer has got to, once it has had one.
    reached: Option<BatchId>,
}

pub(super) struct BatchQueue {
    state: Mutex<State>,
    changed: Condvar,
    capacity: u64,
}

impl BatchQueue {
    pub fn new(capacity: u64) -> Self {
        Self { state: Mutex::default(), changed: Condvar::new(), capacity: capacity.max(2) }
    }

    fn wait_until(&self, ready: impl Fn(&State) -> bool) -> MutexGuard<'_, State> {
        let waiting = self.changed.wait_while(lock(&self.state), |state| !state.closed && !ready(state));
        waiting.unwrap_or_else(PoisonError::into_inner)
    }

    /// Adds `item`, and waits until there is room for another. Fails if nobody wants more.
    pub fn push(&self, item: Item) -> Result<()> {
        let mut state = lock(&self.state);
        let bytes = match &item {
            Item::Bundle(bundle) => {
                let bytes = bundle.records.get_array_memory_size() + size_of_val(&bundle.origins[..]);
                state.epoch_bytes += bytes as u64;
                bytes as u64
            }
            // It takes so much room that the next epoch starts only in the last quarter of this one. Otherwise a
            // small dataset would be read again while the consumer needs the cores, and perhaps in vain.
            Item::EndOfEpoch => self.capacity - (take(&mut state.epoch_bytes) / 4).min(self.capacity / 2),
        };
        if !state.closed {
            state.bytes += bytes;
            state.items.push_back((bytes, item));
        }
        drop(state);
        self.changed.notify_all();
        drop(self.wait_until(|state| state.bytes < self.capacity));
        self.check_open()
    }

    /// No more items will come.
    pub fn end(&self, result: Result<()>) {
        lock(&self.state).ended.get_or_insert(result);
        self.changed.notify_all();
    }

    /// The next item, or `None` if there is none within `timeout`.
    pub fn pop(&self, timeout: Duration) -> Result<Option<Item>> {
        let nothing = |state: &mut State| state.items.is_empty() && state.ended.is_none();
        let waiting = self.changed.wait_timeout_while(lock(&self.state), timeout, nothing);
        let mut state = waiting.unwrap_or_else(PoisonError::into_inner).0;
        let Some((bytes, item)) = state.items.pop_front() else {
            return state.ended.clone().map(|ended| ended.map(|()| Item::EndOfEpoch)).transpose();
        };
        state.bytes -= bytes;
        if let Item::Bundle(bundle) = &item {
            state.reached = Some(bundle.first);
        }
        drop(state);
        self.changed.notify_all();
        Ok(Some(item))
    }

    /// Nobody wants more.
    pub fn close(&self) {
        let mut state = lock(&self.state);
        state.closed = true;
        state.items.clear();
        state.readers.drain(..).for_each(Waker::wake);
        self.changed.notify_all();
    }

    /// As [`Self::close`], and the consumer gets `error` from now on.
    pub fn abort(&self, error: Error) {
        self.close();
        lock(&self.state).ended = Some(Err(error));
    }

    /// Fails once nobody wants more, which unwinds whoever works for the stream.
    pub fn check_open(&self) -> Result<()> {
        if lock(&self.state).closed { Err(Error::usage("the stream was dropped")) } else { Ok(()) }
    }

    /// Waits for `read`, unless the stream is dropped first. That cancels it.
    pub fn wait<T>(&self, read: Pending<T>) -> Result<T> {
        let dropped = std::future::poll_fn(|context| {
            let mut state = lock(&self.state);
            // A thread has the same waker each time, so the list stays short.
            if !state.readers.iter().any(|waker| waker.will_wake(context.waker())) {
                state.readers.push(context.waker().clone());
            }
            drop(state);
            self.check_open().err().map_or(Poll::Pending, |error| Poll::Ready(Err(error)))
        });
        futures_lite::future::block_on(futures_lite::future::or(read, dropped))
    }

    /// Waits until the consumer has got to `batch` or further, and says where it is.
    pub fn wait_for(&self, batch: BatchId) -> Result<BatchId> {
        let reached = self.wait_until(|state| state.reached >= Some(batch)).reached;
        self.check_open().map(|()| reached.unwrap_or(batch))
    }
}
