//! The way of large values through the pipeline. Each is read once, and hashed and cut as it passes.

use std::sync::Arc;

use bytes::{Buf, Bytes};
use shardctl_format::chunks::Splitter;
use shardctl_format::{Handle, block};

use super::{Output, Pipeline};
use crate::base::batch::CHUNK_BYTES;
use crate::base::error::Result;
use crate::base::large;
use crate::base::parallel::{Job, Queue};
use crate::write::Prepared;
use crate::write::blocks::Encoded;
use crate::write::chunks::{Cell, KnownChunks};

/// A value whose bytes are arriving.
struct OpenValue {
    cell: Cell,
    /// How many of the coming bytes an earlier try has stored.
    to_skip: u64,
    splitter: Splitter,
    /// Chunks, until there are enough for a job.
    chunks: Vec<Bytes>,
}

impl Pipeline {
    /// Writes the large values in `row` of `batch`. Says whether that has given the row its hashes only now.
    pub(super) fn write_large(&mut self, batch: &mut Prepared, row: usize) -> Result<bool> {
        let Some(sample) = batch.with_large().map(|samples| samples.slice(row..row + 1)) else {
            return Ok(false);
        };
        // Where shards end depends on the order of all blocks, which must not depend on how jobs were filled.
        if !self.ended.is_empty() {
            self.encode();
        }
        for (_, column, bytes) in sample.large_cells().filter(|(.., cell)| Handle::of(cell).is_none()) {
            let mut value = self.open_value(column);
            self.add_bytes(&mut value, bytes)?;
            self.end_value(value)?;
        }
        if large::handles(&sample).next().is_none() {
            return Ok(false);
        }
        let measured = self.layout.get().measure(&sample, &mut |column, handle, hasher| {
            let mut value = self.open_value(column);
            large::read(handle, |segment| {
                hasher.update(&segment);
                self.observer.advance(segment.len() as u64);
                self.add_bytes(&mut value, segment)
            })?;
            self.end_value(value)
        })?;
        batch.measured.hashes.iter_mut().zip(measured.hashes).for_each(|(all, own)| all[row] = own[0]);
        batch.measured.weights.iter_mut().zip(measured.weights).for_each(|(all, own)| all[row] = own[0]);
        Ok(true)
    }

    fn open_value(&mut self, column: &str) -> OpenValue {
        let cell = (self.row, Arc::from(column));
        let to_skip = self.resumed_values.remove(&cell).unwrap_or(0);
        OpenValue { cell, to_skip, splitter: Splitter::default(), chunks: Vec::new() }
    }

    fn add_bytes(&mut self, value: &mut OpenValue, mut bytes: Bytes) -> Result<()> {
        let skipped = usize::try_from(value.to_skip).unwrap_or(usize::MAX).min(bytes.len());
        bytes.advance(skipped);
        value.to_skip -= skipped as u64;
        for chunk in value.splitter.push(bytes) {
            value.chunks.push(chunk);
            if size_of(&value.chunks) >= CHUNK_BYTES {
                self.encode_chunks(&value.cell, std::mem::take(&mut value.chunks))?;
            }
        }
        Ok(())
    }

    fn end_value(&mut self, OpenValue { cell, splitter, mut chunks, .. }: OpenValue) -> Result<()> {
        chunks.extend(splitter.finish());
        self.encode_chunks(&cell, chunks)
    }

    fn encode_chunks(&mut self, cell: &Cell, chunks: Vec<Bytes>) -> Result<()> {
        let (cell, compression) = (cell.clone(), self.options.compression);
        let encode = move |chunk| {
            Ok(block::encode_chunk(chunk, compression).map(|(info, bytes)| Encoded { info, bytes })?)
        };
        self.encoding.push(Job::new(size_of(&chunks), move || {
            Ok(Output::Chunks(cell, chunks.into_iter().map(encode).collect::<Result<_>>()?))
        }));
        self.pack_while(Queue::is_full)
    }

    pub(super) fn pack_chunks(&mut self, cell: &Cell, chunks: Vec<Encoded>) -> Result<()> {
        let known = self.known_chunks.take();
        let mut known = known.map_or_else(|| KnownChunks::for_packer(&self.catalog, &self.packer), Ok)?;
        for Encoded { info, bytes } in chunks {
            if self.packer.is_full() {
                self.end_shards()?;
            }
            known.place(&mut self.packer, cell, info, Some(bytes))?;
        }
        self.known_chunks = Some(known);
        Ok(())
    }
}

fn size_of(chunks: &[Bytes]) -> u64 {
    chunks.iter().map(|chunk| chunk.len() as u64).sum()
}
