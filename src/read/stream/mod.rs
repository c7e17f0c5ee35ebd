//! Batches for training: one shuffled order on any cluster, from a folder or straight from a bucket.
//!
//! A [`Loader`] says which batches one rank gets. It starts a [`Stream`], which fetches and decodes
//! them ahead of the consumer. A [`Checkpoint`] continues the same sequence on any number of ranks.
//!
//! ```
//! # use std::sync::Arc;
//! # use shardctl::arrow_array::{ArrayRef, Int64Array, RecordBatch};
//! use shardctl::Dataset;
//! use shardctl::stream::{Checkpoint, Loader, StreamOptions};
//!
//! # let scratch = tempfile::tempdir()?;
//! # let folder = scratch.path().join("numbers");
//! # let numbers = Arc::new(Int64Array::from_iter_values(0..100)) as ArrayRef;
//! # let mut writer = shardctl::Writer::create(&folder, shardctl::WriteOptions::new())?;
//! # writer.write(&RecordBatch::try_from_iter([("n", numbers)])?)?;
//! # writer.finish()?;
//! let dataset = Dataset::open(&folder)?;
//! let loader = Loader::new(&dataset, StreamOptions::new(10).shuffle(true).seed(7))?;
//! let mut stream = loader.start()?;
//! assert_eq!(stream.next().transpose()?.map(|batch| batch.num_rows()), Some(10));
//! let saved = loader.checkpoint(0, 1).to_json();
//!
//! // Later, as the first of three ranks.
//! let options = StreamOptions::new(10).rank(0, 3).resume(Checkpoint::from_json(&saved)?);
//! assert_eq!(Loader::new(&dataset, options)?.start()?.count(), 3);
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```

mod checkpoint;
mod deliver;
mod loader;
mod options;
mod orders;
mod packed;
mod planner;
mod prefetch;
mod queue;
mod resume;
mod round;
mod sharing;
mod source;

use std::fmt;
use std::sync::Arc;
use std::time::{Duration, Instant};

use arrow_array::RecordBatch;
pub use checkpoint::Checkpoint;
pub use loader::Loader;
pub use options::{Mix, StreamOptions};
#[doc(hidden)]
pub use packed::{Packed, PackedTotals};
pub(crate) use prefetch::{warm, warm_shared};
use queue::{BatchQueue, Bundle, Item};
#[doc(inline)]
pub use shardctl_format::Tail;
#[doc(hidden)]
pub use source::Source;

use crate::base::error::Result;

/// What a [`Stream`] has next.
#[derive(Debug)]
pub enum Next {
    /// The next batch. It is never empty.
    Batch(RecordBatch),
    /// The epoch is over. An [endless](StreamOptions::endless) stream goes on with the next.
    EndOfEpoch,
    /// Nothing came in time. Nothing is lost, so ask again.
    TimedOut,
}

/// The batches of a [`Loader`], made ahead on other threads. Dropping it stops them, and cancels their reads.
///
/// As an iterator it ends with each epoch, and after an error.
pub struct Stream {
    loader: Loader,
    queue: Arc<BatchQueue>,
    bundle: Option<Bundle>,
    /// Whether the iterator has given its error.
    failed: bool,
}

impl Stream {
    fn start(loader: Loader) -> Result<Self> {
        loader.advise();
        let queue = Arc::new(BatchQueue::new(loader.budget().ready));
        // It exists first, so that a thread that fails to start stops the others.
        let stream = Self { loader, queue, bundle: None, failed: false };
        deliver::start(&stream.loader, &stream.queue)?;
        prefetch::start(&stream.loader, &stream.queue)?;
        Ok(stream)
    }

    /// Waits up to `timeout` for what comes next. After an error, each call gives that error again.
    pub fn poll(&mut self, timeout: Duration) -> Result<Next> {
        loop {
            if let Some((batch, origins)) = self.bundle.as_mut().and_then(Bundle::next_batch) {
                self.loader.add_delivered(origins);
                return self.restored(batch).map(Next::Batch);
            }
            self.bundle = None;
            match self.wait(timeout)? {
                Some(Item::Bundle(bundle)) => self.bundle = Some(bundle),
                Some(Item::EndOfEpoch) => return Ok(Next::EndOfEpoch),
                None => return Ok(Next::TimedOut),
            }
        }
    }

    /// The rest of the epoch, several batches at a time, in plain types.
    pub(crate) fn into_bundles(self) -> impl Iterator<Item = Result<RecordBatch>> {
        crate::base::parallel::until_error(std::iter::from_fn(move || match self.wait(Duration::MAX) {
            Ok(Some(Item::Bundle(bundle))) => Some(Ok(bundle.records)),
            Ok(_) => None,
            Err(error) => Some(Err(error)),
        }))
    }

    fn restored(&mut self, batch: RecordBatch) -> Result<RecordBatch> {
        let columns = self.loader.columns();
        // A dictionary with narrow keys may hold the values of a batch, but not those of a bundle.
        let restored = if columns.is_plain { Ok(batch) } else { columns.restore(batch) };
        restored.inspect_err(|error| {
            self.bundle = None;
            self.queue.abort(error.clone());
        })
    }

    fn wait(&self, timeout: Duration) -> Result<Option<Item>> {
        if let Some(item) = self.queue.pop(Duration::ZERO)? {
            return Ok(Some(item));
        }
        let started = Instant::now();
        let item = self.queue.pop(timeout);
        self.loader.add_wait(started.elapsed());
        item
    }
}

impl Iterator for Stream {
    type Item = Result<RecordBatch>;

    fn next(&mut self) -> Option<Self::Item> {
        while !self.failed {
            match self.poll(Duration::MAX) {
                Ok(Next::Batch(batch)) => return Some(Ok(batch)),
                Ok(Next::EndOfEpoch) => break,
                Ok(Next::TimedOut) => {}
                Err(error) => {
                    self.failed = true;
                    return Some(Err(error));
                }
            }
        }
        None
    }
}

impl Drop for Stream {
    fn drop(&mut self) {
        self.queue.close();
    }
}

impl fmt::Debug for Stream {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Stream({:?})", self.loader)
    }
}
