//! Reading samples by their numbers.

use std::collections::HashMap;
use std::fmt;
use std::sync::Arc;

use arrow_array::RecordBatch;
use arrow_schema::SchemaRef;
use quick_cache::Weighter;
use quick_cache::sync::Cache;

use super::gather::{Columns, copy_rows, gather};
use super::tasks::{Task, in_order};
use super::{Block, Dataset, StoredBlock, choose_columns};
use crate::base::error::{Error, Result};

const DEFAULT_MEMORY: u64 = 128 << 20;
const BYTES_UNDER_WAY: u64 = 64 << 20;

/// A block's shard, and where it starts there.
type Key = (usize, u64);

#[derive(Clone)]
struct BySize;

impl Weighter<Key, (RecordBatch, u64)> for BySize {
    fn weight(&self, _: &Key, (records, bytes): &(RecordBatch, u64)) -> u64 {
        bytes + 256 * (1 + records.num_columns() as u64)
    }
}

/// Reads samples by their numbers, and keeps the blocks that it decoded last.
///
/// Made by [`Dataset::lookup`]. Clones share those blocks, and many threads may use one.
#[derive(Clone)]
#[must_use]
pub struct Lookup {
    dataset: Dataset,
    columns: Arc<Columns>,
    decoded: Arc<Cache<Key, (RecordBatch, u64), BySize>>,
}

impl Lookup {
    pub(super) fn new(dataset: Dataset) -> Self {
        let columns = Arc::new(Columns::new(dataset.columns().clone()));
        Self { dataset, columns, decoded: Arc::new(Cache::with_weighter(32, DEFAULT_MEMORY, BySize)) }
    }

    /// Only these columns, in this order.
    pub fn columns(self, names: impl IntoIterator<Item = impl Into<String>>) -> Result<Self> {
        let names: Vec<String> = names.into_iter().map(Into::into).collect();
        let columns = Arc::new(Columns::new(choose_columns(self.dataset.columns(), &names)?));
        let memory = self.decoded.capacity();
        Ok(Self { columns, ..self }.memory(memory))
    }

    /// The most bytes of decoded blocks to keep: 128 MiB by default.
    pub fn memory(self, bytes: u64) -> Self {
        Self { decoded: Arc::new(Cache::with_weighter(32, bytes, BySize)), ..self }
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
            [sample] => self.take_one(*sample),
            _ => self.take_many(samples),
        }
    }

    /// All on the caller's thread, since handing it over would take as long as doing it.
    fn take_one(&self, sample: u64) -> Result<RecordBatch> {
        let block = self.dataset.block_of(sample)?;
        let records = match self.decoded.get(&key(&block)) {
            Some((records, _)) => records,
            None => self.decode(&self.dataset.load_one(&block)?)?,
        };
        // A slice would keep the block's other samples in memory.
        let only =
            if records.num_rows() == 1 { records } else { copy_rows(&records, &[block.row_of(sample)])? };
        self.columns.restore(only)
    }

    fn take_many(&self, samples: &[u64]) -> Result<RecordBatch> {
        let find = |sample| -> Task<Block> {
            if self.dataset.is_local() || self.dataset.knows_block_of(sample) {
                let block = self.dataset.block_of(sample);
                return Box::new(|| block);
            }
            self.dataset.read_aside(move |dataset| dataset.block_of(sample))
        };
        let (mut parts, mut part_of) = (Vec::<(Block, Vec<u32>)>::new(), HashMap::new());
        let mut rows = Vec::with_capacity(samples.len());
        for (block, sample) in in_order(samples.iter().map(|sample| (0, *sample)), 0, find).zip(samples) {
            let block = block?;
            let row = block.row_of(*sample);
            let part = *part_of.entry(key(&block)).or_insert_with(|| {
                parts.push((block, Vec::new()));
                parts.len() - 1
            });
            rows.push((part, parts[part].1.len()));
            parts[part].1.push(row);
        }
        let copy = |(block, rows): (Block, Vec<u32>)| -> Task<RecordBatch> {
            if let Some((records, _)) = self.decoded.get(&key(&block)) {
                return Box::new(move || copy_rows(&records, &rows));
            }
            let lookup = self.clone();
            let decode = move |stored| copy_rows(&lookup.decode(&stored)?, &rows);
            self.dataset.read_and_decode(move |dataset| dataset.load_one(&block), decode)
        };
        let parts = parts.into_iter().map(|part| (part.0.working_bytes(), part));
        let parts = in_order(parts, BYTES_UNDER_WAY, copy).collect::<Result<Vec<_>>>()?;
        self.columns.restore(gather(&parts.iter().collect::<Vec<_>>(), &rows)?)
    }

    fn decode(&self, stored: &StoredBlock) -> Result<RecordBatch> {
        let (records, bytes) = self.columns.decode(stored)?;
        self.decoded.insert(key(&stored.block), (records.clone(), bytes));
        Ok(records)
    }
}

impl fmt::Debug for Lookup {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Lookup({:?})", self.dataset)
    }
}

fn key(block: &Block) -> Key {
    (block.shard, block.entry.offset)
}

impl Dataset {
    fn block_of(&self, sample: u64) -> Result<Block> {
        let block = self.blocks(sample..sample + 1).next();
        block.unwrap_or_else(|| Err(Error::data(format!("no block holds sample {sample}"))))
    }

    fn load_one(&self, block: &Block) -> Result<StoredBlock> {
        Ok(self.load(std::slice::from_ref(block), &[0])?.remove(0))
    }
}
