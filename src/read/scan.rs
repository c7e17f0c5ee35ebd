//! Reading samples in their stored order.

use std::ops::{Bound, Range, RangeBounds};
use std::sync::Arc;

use arrow_array::RecordBatch;
use arrow_schema::SchemaRef;
use shardctl_format::Schema;

use super::{Dataset, StoredBlock, choose_columns};
use crate::base::error::Result;
use crate::base::parallel::until_error;

/// Which samples and columns to read. Made by [`Dataset::scan`].
#[derive(Clone, Debug)]
#[must_use]
pub struct Scan {
    dataset: Dataset,
    samples: Range<u64>,
    columns: Option<Vec<String>>,
}

impl Scan {
    pub(super) fn new(dataset: Dataset) -> Self {
        // One pass over a large dataset would push out all that training runs have cached.
        let bypass = dataset.cache().is_some_and(|cache| !cache.serves_scans);
        let dataset = if bypass { dataset.with_cache(None) } else { dataset };
        Self { samples: 0..dataset.len(), dataset, columns: None }
    }

    /// Only the samples with these numbers, as far as there are any. Only their blocks are read.
    pub fn range(mut self, samples: impl RangeBounds<u64>) -> Self {
        let end = match samples.end_bound() {
            Bound::Included(last) => last.saturating_add(1),
            Bound::Excluded(end) => *end,
            Bound::Unbounded => u64::MAX,
        };
        let start = match samples.start_bound() {
            Bound::Included(first) => *first,
            Bound::Excluded(before) => before.saturating_add(1),
            Bound::Unbounded => 0,
        };
        let end = end.min(self.dataset.len());
        self.samples = start.min(end)..end;
        self
    }

    /// Only these columns, in this order.
    pub fn columns(mut self, names: impl IntoIterator<Item = impl Into<String>>) -> Self {
        self.columns = Some(names.into_iter().map(Into::into).collect());
        self
    }

    /// The samples, a block at a time. Blocks are fetched and decoded ahead, on every core.
    pub fn batches(self) -> Result<Batches> {
        let schema = self.schema()?;
        Ok(Batches { schema: schema.to_arrow(), batches: Box::new(self.map(schema, Ok)) })
    }

    /// The chosen columns.
    pub(crate) fn schema(&self) -> Result<Schema> {
        let whole = self.dataset.columns();
        self.columns.as_ref().map_or_else(|| Ok(whole.clone()), |names| choose_columns(whole, names))
    }

    /// What `work` makes of each block's samples under `schema`. It ends after the first error.
    pub(crate) fn map<T, F>(
        &self,
        schema: Schema,
        work: F,
    ) -> impl Iterator<Item = Result<T>> + Send + use<T, F>
    where
        T: Send + 'static,
        F: Fn(RecordBatch) -> Result<T> + Send + Sync + 'static,
    {
        let shared = Arc::new((schema.to_arrow(), schema, work));
        let decode = move |blocks: Vec<StoredBlock>| {
            let (arrow, schema, work) = &*shared;
            let one = |block: StoredBlock| {
                work(block.decode()?.to_batch(schema, arrow).map_err(|error| block.placed(error))?)
            };
            Ok(blocks.into_iter().map(one).collect::<Vec<_>>())
        };
        let jobs = self.dataset.block_jobs(self.dataset.blocks(self.samples.clone()), decode);
        let results = self
            .dataset
            .context()
            .pool
            .run(jobs)
            .flat_map(|group| group.unwrap_or_else(|error| vec![Err(error)]));
        until_error(results)
    }
}

/// The batches of a [`Scan`]. After an error there are no more.
pub struct Batches {
    schema: SchemaRef,
    batches: Box<dyn Iterator<Item = Result<RecordBatch>> + Send>,
}

impl Batches {
    /// The schema of every batch.
    pub fn schema(&self) -> SchemaRef {
        self.schema.clone()
    }
}

impl Iterator for Batches {
    type Item = Result<RecordBatch>;

    fn next(&mut self) -> Option<Self::Item> {
        self.batches.next()
    }
}
