//! Reading samples in their stored order.

use std::ops::{Bound, Range, RangeBounds};
use std::sync::Arc;

use arrow_array::RecordBatch;
use arrow_schema::SchemaRef;
use shardctl_format::Schema;

use super::fetch::fetch;
use super::piece::Handles;
use super::plan::{Group, in_groups};
use super::{Fetched, NeedsBlocks, OpenPiece, Wanted, choose_columns, pieces};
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
    handles: Handles,
}

impl Scan {
    pub(super) fn new(dataset: Dataset) -> Self {
        Self {
            samples: 0..dataset.len(),
            dataset: dataset.for_scanning(),
            columns: None,
            handles: Handles::None,
        }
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

    /// For the Python package: with a handle in place of each large value of `columns`.
    #[doc(hidden)]
    pub fn with_handles(self, columns: &[String]) -> Self {
        Self { handles: Handles::Columns(columns.to_vec()), ..self }
    }

    /// With a handle in place of each value that is too large to hold.
    pub(crate) fn streamed(self) -> Self {
        Self { handles: Handles::Streamed(Vec::new()), ..self }
    }

    /// The samples, about a block at a time. Blocks are fetched and decoded ahead, on every core.
    pub fn batches(self) -> Result<Batches> {
        let schema = self.schema()?;
        Ok(Batches { schema: schema.to_arrow(), batches: Box::new(self.map(schema, Ok)) })
    }

    /// The chosen columns.
    pub(crate) fn schema(&self) -> Result<Schema> {
        let whole = self.dataset.columns();
        self.columns.as_ref().map_or_else(|| Ok(whole.clone()), |names| choose_columns(whole, names))
    }

    /// What `work` makes of each piece's samples under `schema`. It ends after the first error.
    pub(crate) fn map<T, F>(
        &self,
        schema: Schema,
        work: F,
    ) -> impl Iterator<Item = Result<T>> + Send + use<T, F>
    where
        T: Send + 'static,
        F: Fn(RecordBatch) -> Result<T> + Send + Sync + 'static,
    {
        let (arrow, wanted) = (schema.to_arrow(), Wanted::columns(self.dataset.outline(), &schema));
        map_pieces(&self.dataset, wanted.taking(self.handles.clone()), self.samples.clone(), move |piece| {
            work(piece.to_batch(&schema, &arrow)?)
        })
    }
}

/// What `work` makes of each piece of `samples`, as in [`map_fetched`].
pub(crate) fn map_pieces<T, F>(
    dataset: &Dataset,
    wanted: Wanted,
    samples: Range<u64>,
    work: F,
) -> impl Iterator<Item = Result<T>> + Send + use<T, F>
where
    T: Send + 'static,
    F: Fn(OpenPiece) -> Result<T> + Send + Sync + 'static,
{
    map_fetched(dataset, pieces(dataset, Arc::new(wanted), samples), move |fetched, piece| {
        work(fetched.open(&piece)?)
    })
}

/// What `work` makes of each of `items` with its blocks, in order and on every core. It ends after the first error.
pub(crate) fn map_fetched<N, T, I, F>(
    dataset: &Dataset,
    items: I,
    work: F,
) -> impl Iterator<Item = Result<T>> + use<N, T, I, F>
where
    N: NeedsBlocks + Send + 'static,
    T: Send + 'static,
    I: Iterator<Item = Result<N>>,
    F: Fn(&mut Fetched, N) -> Result<T> + Send + Sync + 'static,
{
    let (pool, work) = (dataset.context().pool.clone(), Arc::new(work));
    let limit = pool.limit();
    let started = fetch_ahead(dataset, items).map(move |group| {
        let (FetchingGroup { weight, items, fetched }, work) = (group?, work.clone());
        let job = async move {
            let mut fetched = fetched.await?;
            Ok(Vec::from_iter(items.into_iter().map(|item| work(&mut fetched, item))))
        };
        Ok((weight, pool.spawn(job)))
    });
    let groups = look_ahead(limit, started).map(|group| group?.wait());
    until_error(groups.flat_map(each_or_error).map(Result::flatten))
}

/// Some items whose blocks are being fetched.
pub(crate) struct FetchingGroup<N> {
    /// That of the job that decodes them.
    pub weight: u64,
    pub items: Vec<N>,
    pub fetched: Pending<Fetched>,
}

/// `items` in groups that are being fetched.
pub(crate) fn fetch_ahead<N: NeedsBlocks, I: Iterator<Item = Result<N>>>(
    dataset: &Dataset,
    items: I,
) -> impl Iterator<Item = Result<FetchingGroup<N>>> + use<N, I> {
    let (dataset, tuning) = (dataset.clone(), dataset.store().tuning());
    let started = in_groups(items, GROUP_STORED_BYTES, tuning.job_bytes).map(move |items| {
        let items = items?;
        let group = Group::all_of(&items);
        let (stored, raw) = (group.stored_bytes(), group.raw_bytes());
        // A group from a bucket is large. It counts for less, so that each thread still has a few.
        let weight = raw.min(2 * stored.max(GROUP_STORED_BYTES)).max(raw / 3);
        let fetched = fetch(&dataset, group);
        let fetched = if dataset.cache().is_some() { dataset.context().pool.spawn(fetched) } else { fetched };
        Ok((stored, FetchingGroup { weight, items, fetched }))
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
