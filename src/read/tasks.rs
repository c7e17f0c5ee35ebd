//! Reads that run side by side, and whose results are taken in order.

use std::collections::VecDeque;

use super::Dataset;
use crate::base::error::{Error, Result};
use crate::base::parallel::{Job, Queue, guarded};

/// How many reads from a bucket are open at once. The store may hold some of them back.
pub(crate) const OPEN_READS: usize = 32;

/// Work that has been started. Calling it waits for the result.
pub(crate) type Task<T> = Box<dyn FnOnce() -> Result<T> + Send>;

impl Dataset {
    /// Starts `work` on the pool.
    pub(crate) fn compute<T: Send + 'static>(
        &self,
        work: impl FnOnce() -> Result<T> + Send + 'static,
    ) -> Task<T> {
        let mut queue = Queue::new(&self.context().pool);
        queue.push(Job::new(0, work));
        Box::new(move || queue.pop().expect("one job was pushed"))
    }

    /// Starts `work`, which reads from the store. If that may mean a wait, it gets its own thread.
    pub(crate) fn read_aside<T: Send + 'static>(
        &self,
        work: impl FnOnce(&Self) -> Result<T> + Send + 'static,
    ) -> Task<T> {
        let dataset = self.clone();
        if self.is_local() {
            return self.compute(move || work(&dataset));
        }
        let thread = spawn("shardctl-read", move || guarded(|| work(&dataset)));
        Box::new(move || {
            thread?.join().unwrap_or_else(|_| Err(Error::environment("a reading thread ended early")))
        })
    }

    /// Starts to `read`, and then to `decode` what was read on the pool.
    pub(crate) fn read_and_decode<R: Send + 'static, T: Send + 'static>(
        &self,
        read: impl FnOnce(&Self) -> Result<R> + Send + 'static,
        decode: impl FnOnce(R) -> Result<T> + Send + 'static,
    ) -> Task<T> {
        self.read_aside(move |dataset| {
            let read = read(dataset)?;
            if dataset.is_local() { decode(read) } else { dataset.compute(move || decode(read))() }
        })
    }
}

pub(crate) fn spawn<T: Send + 'static>(
    name: &str,
    work: impl FnOnce() -> T + Send + 'static,
) -> Result<std::thread::JoinHandle<T>> {
    let thread = std::thread::Builder::new().name(name.to_owned()).stack_size(8 << 20).spawn(work);
    thread.map_err(|error| Error::environment(format!("cannot start a thread: {error}")))
}

/// The results of `start` for each of `items`, with at most [`OPEN_READS`] of them under way.
///
/// Each item comes with the bytes that it holds meanwhile. Those stay within `most_bytes`, unless
/// one item alone has more.
pub(crate) fn in_order<I, T>(
    items: impl IntoIterator<Item = (u64, I)>,
    most_bytes: u64,
    mut start: impl FnMut(I) -> Task<T>,
) -> impl Iterator<Item = Result<T>> {
    let (mut items, mut started, mut bytes) = (items.into_iter().peekable(), VecDeque::new(), 0);
    std::iter::from_fn(move || {
        while started.len() < OPEN_READS
            && let Some((size, item)) =
                items.next_if(|(size, _)| started.is_empty() || bytes + size <= most_bytes)
        {
            bytes += size;
            started.push_back((size, start(item)));
        }
        let (size, task) = started.pop_front()?;
        bytes -= size;
        Some(task())
    })
}
