//! Where finished batches wait for the consumer.

use std::collections::VecDeque;
use std::sync::{Condvar, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use arrow_array::RecordBatch;

use crate::base::error::{Error, Result};

/// A batch of a stream: its epoch, and its number there.
pub(super) type Place = (u64, u64);

/// Consecutive batches in one, so that a small batch costs no more than a slice.
pub(super) struct Chunk {
    pub records: RecordBatch,
    /// Only the last batch of an epoch has fewer rows.
    pub batch_size: usize,
    pub taken: usize,
    pub first: Place,
}

impl Chunk {
    pub fn next_batch(&mut self) -> Option<RecordBatch> {
        let rows = self.batch_size.min(self.records.num_rows() - self.taken);
        self.taken += rows;
        (rows > 0).then(|| self.records.slice(self.taken - rows, rows))
    }
}

pub(super) enum Item {
    Chunk(Chunk),
    EndOfEpoch,
}

#[derive(Default)]
struct State {
    items: VecDeque<(u64, Item)>,
    bytes: u64,
    /// How it ended, once no more items will come.
    ended: Option<Result<()>>,
    closed: bool,
    /// The batch that the consumer has got to, once it has had one.
    reached: Option<Place>,
}

pub(super) struct Handover {
    state: Mutex<State>,
    changed: Condvar,
    capacity: u64,
}

impl Handover {
    pub fn new(capacity: u64) -> Self {
        Self { state: Mutex::default(), changed: Condvar::new(), capacity: capacity.max(2) }
    }

    fn lock(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn wait_until(&self, ready: impl Fn(&State) -> bool) -> MutexGuard<'_, State> {
        let waiting = self.changed.wait_while(self.lock(), |state| !state.closed && !ready(state));
        waiting.unwrap_or_else(PoisonError::into_inner)
    }

    /// Adds `item`, and waits until there is room for another. Fails if nobody wants more.
    pub fn push(&self, item: Item) -> Result<()> {
        let bytes = match &item {
            Item::Chunk(chunk) => chunk.records.get_array_memory_size() as u64,
            // A tiny dataset should not be read thousands of epochs ahead.
            Item::EndOfEpoch => self.capacity.div_ceil(2),
        };
        let mut state = self.lock();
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
        self.lock().ended.get_or_insert(result);
        self.changed.notify_all();
    }

    /// The next item, or `None` if there is none within `timeout`.
    pub fn pop(&self, timeout: Duration) -> Result<Option<Item>> {
        let nothing = |state: &mut State| state.items.is_empty() && state.ended.is_none();
        let waiting = self.changed.wait_timeout_while(self.lock(), timeout, nothing);
        let mut state = waiting.unwrap_or_else(PoisonError::into_inner).0;
        let Some((bytes, item)) = state.items.pop_front() else {
            return state.ended.clone().map(|ended| ended.map(|()| Item::EndOfEpoch)).transpose();
        };
        state.bytes -= bytes;
        if let Item::Chunk(chunk) = &item {
            state.reached = Some(chunk.first);
        }
        drop(state);
        self.changed.notify_all();
        Ok(Some(item))
    }

    /// Nobody wants more.
    pub fn close(&self) {
        let mut state = self.lock();
        state.closed = true;
        state.items.clear();
        self.changed.notify_all();
    }

    /// As [`Self::close`], and the consumer gets `error` from now on.
    pub fn abort(&self, error: Error) {
        self.close();
        self.lock().ended = Some(Err(error));
    }

    /// Fails once nobody wants more, which unwinds whoever works for the stream.
    pub fn check_open(&self) -> Result<()> {
        if self.lock().closed { Err(Error::usage("the stream was dropped")) } else { Ok(()) }
    }

    /// Waits until the consumer has got to `place` or further, and says where it is.
    pub fn wait_for(&self, place: Place) -> Result<Place> {
        let reached = self.wait_until(|state| state.reached >= Some(place)).reached;
        self.check_open().map(|()| reached.unwrap_or(place))
    }
}
