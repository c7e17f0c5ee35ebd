//! Reading samples in their stored order.

use std::ops::{Bound, Range, RangeBounds};
use std::sync::Arc;

use arrow_array::RecordBatch;
use arrow_schema::SchemaRef;
use shardctl_format::Schema;

use super::fetch::fetch;
use super::plan::{Group, in_groups};
use super::{Block, StoredBlock, blocks, choose_columns};
use crate::base::error::Result;
use crate::base::parallel::{Pending, each_or_error, look_ahead, until_error};
use crate::dataset::Dataset;

/// A group is one request and one job. It ends at this size, or at the store's `job_bytes` when decoded.
const GROUP_STORED_BYTES: u64 = 1 << 20;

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
        let arrow = schema.to_arrow();
        let decode = move |stored: StoredBlock| work(stored.to_batch(&schema, &arrow)?);
        map_blocks(&self.dataset, blocks(&self.dataset, self.samples.clone()), decode)
    }
}

/// What `work` makes of each of `blocks`, in order and on every core. It ends after the first error.
pub(crate) fn map_blocks<T, I, F>(
    dataset: &Dataset,
    blocks: I,
    work: F,
) -> impl Iterator<Item = Result<T>> + use<T, I, F>
where
    T: Send + 'static,
    I: Iterator<Item = Result<Block>>,
    F: Fn(StoredBlock) -> Result<T> + Send + Sync + 'static,
{
    let (pool, work) = (dataset.context().pool.clone(), Arc::new(work));
    let limit = pool.limit();
    let started = fetch_ahead(dataset, blocks).map(move |group| {
        let ((weight, fetched), work) = (group?, work.clone());
        Ok((weight, pool.spawn(async move { Ok(Vec::from_iter(fetched.await?.into_iter().map(&*work))) })))
    });
    let groups = look_ahead(limit, started).map(|group| group?.wait());
    until_error(groups.flat_map(each_or_error).map(Result::flatten))
}

/// `blocks` in groups that are being fetched, each with the weight of the job that decodes it.
pub(crate) fn fetch_ahead<I: Iterator<Item = Result<Block>>>(
    dataset: &Dataset,
    blocks: I,
) -> impl Iterator<Item = Result<(u64, Pending<Vec<StoredBlock>>)>> + use<I> {
    let (dataset, tuning) = (dataset.clone(), dataset.store().tuning());
    let started = in_groups(blocks, GROUP_STORED_BYTES, tuning.job_bytes).map(move |blocks| {
        let group = Group::all_of(blocks?);
        let (stored, raw) = (group.stored_bytes(), group.raw_bytes());
        // A group from a bucket is large. It counts for less, so that each thread still has a few.
        let weight = raw.min(2 * stored.max(GROUP_STORED_BYTES)).max(raw / 3);
        let fetched = fetch(&dataset, group);
        let fetched = if dataset.cache().is_some() { dataset.context().pool.spawn(fetched) } else { fetched };
        Ok((stored, (weight, fetched)))
    });
    look_ahead(tuning.look_ahead, started)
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
