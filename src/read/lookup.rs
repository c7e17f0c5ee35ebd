//! Reading samples by their numbers.

use std::collections::HashMap;
use std::fmt;
use std::sync::Arc;

use arrow_array::RecordBatch;
use arrow_schema::SchemaRef;
use futures_lite::future::block_on;

use super::decode::{Columns, DecodedBlocks, choose_columns, copy_rows, gather};
use super::fetch::fetch;
use super::locate::locate;
use super::plan::{Block, Group};
use super::scattered_reads;
use crate::base::error::{Error, Result};
use crate::base::memory_cache::Owner;
use crate::base::parallel::{Pending, look_ahead};
use crate::base::process::Registry;
use crate::dataset::Dataset;

const DEFAULT_MEMORY: u64 = 128 << 20;
const BYTES_UNDER_WAY: u64 = 64 << 20;

/// Reads samples by their numbers, and keeps the blocks that it decoded last.
///
/// Made by [`Dataset::lookup`]. Clones share those blocks, and many threads may use one.
#[derive(Clone)]
#[must_use]
pub struct Lookup {
    dataset: Dataset,
    columns: Arc<Columns>,
    owner: Owner,
    decoded: Arc<DecodedBlocks>,
}

impl Lookup {
    pub(super) fn new(dataset: Dataset) -> Self {
        static SHARED: Registry<(), DecodedBlocks> = Registry::new();
        let columns = Arc::new(Columns::new(dataset.columns().clone()));
        Self {
            dataset,
            columns,
            owner: Owner::new(),
            decoded: SHARED.get((), || DecodedBlocks::new(DEFAULT_MEMORY)),
        }
    }

    /// Only these columns, in this order.
    pub fn columns(self, names: impl IntoIterator<Item = impl Into<String>>) -> Result<Self> {
        let names: Vec<String> = names.into_iter().map(Into::into).collect();
        let columns = Arc::new(Columns::new(choose_columns(self.dataset.columns(), &names)?));
        Ok(Self { columns, owner: Owner::new(), ..self })
    }

    /// The most bytes of decoded blocks to keep. By default, all lookups of a process share 128 MiB.
    pub fn memory(self, bytes: u64) -> Self {
        Self { decoded: Arc::new(DecodedBlocks::new(bytes)), ..self }
    }

    /// The schema of every batch.
    pub fn schema(&self) -> SchemaRef {
        self.columns.arrow.clone()
    }

    /// The samples with these numbers, in this order. Numbers may repeat.
    pub fn take(&self, samples: &[u64]) -> Result<RecordBatch> {
        let length = self.dataset.len();
        if let Some(beyond) = samples.iter().find(|sample| **sample >= length) {
            return Err(Error::usage(format!("there is no sample {beyond}: the dataset has {length}")));
        }
        match samples {
            [] => Ok(RecordBatch::new_empty(self.schema())),
            [sample] => block_on(self.take_one(*sample)),
            _ => self.take_many(samples),
        }
    }

    /// All on the caller's thread, since handing it over would take as long as doing it.
    async fn take_one(&self, sample: u64) -> Result<RecordBatch> {
        let block = locate(&self.dataset, sample..sample + 1).await?.remove(0);
        let row = block.row_of(sample);
        let records = self.decode(block).await?;
        // A slice would keep the block's other samples in memory.
        self.columns.restore(if records.num_rows() == 1 { records } else { copy_rows(&records, &[row])? })
    }

    fn take_many(&self, samples: &[u64]) -> Result<RecordBatch> {
        let pool = &self.dataset.context().pool;
        let find = |&sample: &u64| Ok((0, pool.spawn_if_slow(locate(&self.dataset, sample..sample + 1))));
        // Each block once with its wanted rows, and for each sample its place among those.
        let (mut blocks, mut position_of) = (Vec::<(Block, Vec<u32>)>::new(), HashMap::new());
        let mut places = Vec::with_capacity(samples.len());
        for (found, sample) in look_ahead(scattered_reads(u64::MAX), samples.iter().map(find)).zip(samples) {
            let block = found?.wait()?.remove(0);
            let row = block.row_of(*sample);
            let position = *position_of.entry(block.address()).or_insert_with(|| {
                blocks.push((block, Vec::new()));
                blocks.len() - 1
            });
            let (_, rows) = &mut blocks[position];
            places.push((position, rows.len()));
            rows.push(row);
        }
        let start = |(block, rows): (Block, Vec<u32>)| {
            let (lookup, bytes) = (self.clone(), block.stored_bytes() + block.raw_bytes());
            let is_at_hand = self.cached(&block).is_some();
            let copy = async move { copy_rows(&lookup.decode(block).await?, &rows) };
            Ok((bytes, if is_at_hand { Pending::new(copy) } else { pool.spawn(copy) }))
        };
        let parts = look_ahead(scattered_reads(BYTES_UNDER_WAY), blocks.into_iter().map(start));
        let parts = parts.map(|part| part?.wait()).collect::<Result<Vec<_>>>()?;
        self.columns.restore(gather(&Vec::from_iter(&parts), &places)?)
    }

    fn cached(&self, block: &Block) -> Option<RecordBatch> {
        self.decoded.get::<RecordBatch>(&(self.owner, block.address())).as_deref().cloned()
    }

    async fn decode(&self, block: Block) -> Result<RecordBatch> {
        if let Some(records) = self.cached(&block) {
            return Ok(records);
        }
        let stored = fetch(&self.dataset, Group::all_of(vec![block])).await?.remove(0);
        let (records, bytes) = self.columns.decode(&stored)?;
        self.decoded.insert((self.owner, stored.block.address()), records.clone(), bytes);
        Ok(records)
    }
}

impl fmt::Debug for Lookup {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Lookup({:?})", self.dataset)
    }
}
