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
mod handover;
mod loader;
mod options;
mod plan;
mod prefetch;

use std::fmt;
use std::sync::Arc;
use std::time::{Duration, Instant};

use arrow_array::RecordBatch;
pub use checkpoint::Checkpoint;
use handover::{Chunk, Handover, Item};
pub use loader::Loader;
pub use options::{Mix, StreamOptions};
pub(crate) use prefetch::warm;
#[doc(inline)]
pub use shardctl_format::Tail;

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

/// The batches of a [`Loader`], made ahead on other threads. Dropping it stops them.
///
/// As an iterator it ends with each epoch, and after an error.
pub struct Stream {
    loader: Loader,
    handover: Arc<Handover>,
    chunk: Option<Chunk>,
    /// Whether the iterator has given its error.
    failed: bool,
}

impl Stream {
    fn start(loader: Loader) -> Result<Self> {
        let handover = Arc::new(Handover::new(loader.budget().ready));
        // It exists first, so that a thread that fails to start stops the others.
        let stream = Self { loader, handover, chunk: None, failed: false };
        deliver::start(&stream.loader, &stream.handover)?;
        prefetch::start(&stream.loader, &stream.handover)?;
        Ok(stream)
    }

    /// Waits up to `timeout` for what comes next. After an error, each call gives that error again.
    pub fn poll(&mut self, timeout: Duration) -> Result<Next> {
        loop {
            if let Some(batch) = self.chunk.as_mut().and_then(Chunk::next_batch) {
                return self.restored(batch).map(Next::Batch);
            }
            self.chunk = None;
            match self.wait(timeout)? {
                Some(Item::Chunk(chunk)) => self.chunk = Some(chunk),
                Some(Item::EndOfEpoch) => return Ok(Next::EndOfEpoch),
                None => return Ok(Next::TimedOut),
            }
        }
    }

    /// The rest of the epoch, several batches at a time, in plain types.
    pub(crate) fn into_chunks(self) -> impl Iterator<Item = Result<RecordBatch>> {
        crate::base::parallel::until_error(std::iter::from_fn(move || match self.wait(Duration::MAX) {
            Ok(Some(Item::Chunk(chunk))) => Some(Ok(chunk.records)),
            Ok(_) => None,
            Err(error) => Some(Err(error)),
        }))
    }

    fn restored(&mut self, batch: RecordBatch) -> Result<RecordBatch> {
        let columns = self.loader.columns();
        // A dictionary with narrow keys may hold the values of a batch, but not those of a chunk.
        let restored = if columns.is_plain { Ok(batch) } else { columns.restore(batch) };
        restored.inspect_err(|error| {
            self.chunk = None;
            self.handover.abort(error.clone());
        })
    }

    fn wait(&self, timeout: Duration) -> Result<Option<Item>> {
        if let Some(item) = self.handover.pop(Duration::ZERO)? {
            return Ok(Some(item));
        }
        let started = Instant::now();
        let item = self.handover.pop(timeout);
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
        self.handover.close();
    }
}

impl fmt::Debug for Stream {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Stream({:?})", self.loader)
    }
}
