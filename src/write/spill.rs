//! Rows that wait in a temporary file, and are read back by their numbers.

use std::fs::File;
use std::io::Write;
use std::os::unix::fs::FileExt;
use std::sync::Arc;

use arrow_array::RecordBatch;
use shardctl_format::block::{self, BlockInfo, Compression};
use shardctl_format::limits::MAX_BLOCK_SAMPLES;
use shardctl_format::{Samples, Schema};

use crate::base::error::Result;
use crate::base::memory_cache::MemoryCache;
use crate::read::decode::{copy_rows, gather};
use crate::storage::scratch::work_files::Scratch;

pub(crate) struct Spill {
    scratch: Scratch,
    file: File,
    /// Each block with its first row and its offset.
    blocks: Vec<(u64, u64, BlockInfo)>,
    rows: u64,
    bytes: u64,
    /// The plain types that the rows are read back in.
    schema: Schema,
    decoded: MemoryCache<usize>,
}

impl Spill {
    /// It keeps up to `memory` bytes of what it has read back.
    pub fn new(scratch: &Scratch, memory: u64) -> Result<Self> {
        let (file, decoded) = (scratch.file()?, MemoryCache::new(memory));
        Ok(Self {
            scratch: scratch.clone(),
            file,
            blocks: Vec::new(),
            rows: 0,
            bytes: 0,
            schema: Schema::default(),
            decoded,
        })
    }

    pub fn push(&mut self, samples: &Samples) -> Result<()> {
        for start in (0..samples.len()).step_by(MAX_BLOCK_SAMPLES as usize) {
            let rows = samples.slice(start..samples.len().min(start + MAX_BLOCK_SAMPLES as usize));
            let (info, bytes) = block::encode(vec![rows], Compression::None)?;
            self.file.write_all(&bytes).map_err(|error| self.scratch.failed(error))?;
            self.blocks.push((self.rows, self.bytes, info));
            (self.rows, self.bytes) = (self.rows + u64::from(info.samples), self.bytes + bytes.len() as u64);
        }
        Ok(())
    }

    /// Ends the writing. `schema` has the types of all rows, or wider ones.
    pub fn finish(self, schema: &Schema) -> Arc<Self> {
        Arc::new(Self { schema: schema.plain(), ..self })
    }

    pub fn rows(&self) -> u64 {
        self.rows
    }

    pub fn bytes(&self) -> u64 {
        self.bytes
    }

    pub fn schema(&self) -> &Schema {
        &self.schema
    }

    /// The rows with these numbers, of which there is at least one, in this order.
    pub fn take(&self, rows: &[u64]) -> Result<Samples> {
        let mut in_stored_order = Vec::from_iter(0..rows.len());
        in_stored_order.sort_by_key(|at| rows[*at]);
        let block_of = |at: &usize| self.blocks.partition_point(|(first, ..)| *first <= rows[*at]) - 1;
        let (mut parts, mut places) = (Vec::new(), vec![(0, 0); rows.len()]);
        for wanted in in_stored_order.chunk_by(|a, b| block_of(a) == block_of(b)) {
            let (block, mut offsets) = (block_of(&wanted[0]), Vec::new());
            for at in wanted {
                places[*at] = (parts.len(), offsets.len());
                offsets.push(u32::try_from(rows[*at] - self.blocks[block].0).unwrap_or(u32::MAX));
            }
            parts.push(copy_rows(&self.block(block)?, &offsets)?);
        }
        Ok(Samples::from_batch(&gather(&Vec::from_iter(&parts), &places)?)?.0)
    }

    fn block(&self, number: usize) -> Result<RecordBatch> {
        if let Some(records) = self.decoded.get::<RecordBatch>(&number) {
            return Ok(Arc::unwrap_or_clone(records));
        }
        let (_, offset, info) = self.blocks[number];
        let mut bytes = vec![0; info.stored_bytes as usize];
        self.file.read_exact_at(&mut bytes, offset).map_err(|error| self.scratch.failed(error))?;
        let records = info.decode(bytes.into())?.to_batch(&self.schema, &self.schema.to_arrow())?;
        self.decoded.insert(number, records.clone(), info.raw_bytes.into());
        Ok(records)
    }
}
