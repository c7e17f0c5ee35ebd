//! From samples to shards: cuts them into blocks, encodes those on the pool, and packs or reuses them.

use std::sync::Arc;

use shardctl_format::Cutter;
use shardctl_format::block::Compression;

use super::blocks::{Cut, Encoded, Prepared};
use super::journal::Progress;
use super::packer::Packer;
use super::reuse::{Placement, Reuse};
use super::{Catalog, ShardOptions};
use crate::base::batch::CHUNK_BYTES;
use crate::base::error::Result;
use crate::base::parallel::{Job, Pool, Queue};

pub(super) struct Pipeline {
    pub progress: Progress,
    pub packer: Packer,
    /// How many of the coming samples are already in a finished shard. A run goes on from a
    /// bookmark in its input, which may lie before the end of that shard.
    to_skip: u64,
    cutter: Cutter,
    open: Cut,
    /// Ended blocks, until there are enough for a job.
    ended: Vec<Cut>,
    ended_bytes: u64,
    compression: Compression,
    encoding: Queue<Vec<Encoded>>,
    reuse: Reuse<Encoded>,
}

impl Pipeline {
    /// A pipeline that goes on from `progress`, and reuses the blocks in `catalog`.
    pub fn new(
        progress: Progress,
        packer: Packer,
        catalog: Arc<Catalog>,
        options: ShardOptions,
        pool: &Pool,
    ) -> Self {
        Self {
            packer,
            to_skip: progress.since_bookmark,
            cutter: Cutter::new(options.block_size),
            open: Cut { rows: Vec::new(), before: progress.clone() },
            progress,
            ended: Vec::new(),
            ended_bytes: 0,
            compression: options.compression,
            encoding: Queue::new(pool),
            reuse: Reuse::new(catalog),
        }
    }

    pub fn write(&mut self, batch: Prepared) -> Result<()> {
        self.cut(batch);
        if self.ended_bytes >= CHUNK_BYTES / 2 && !self.ended.is_empty() {
            self.encode();
        }
        self.pack_while(Queue::is_full)
    }

    /// Hands every sample so far to the packer.
    pub fn flush(&mut self) -> Result<()> {
        if !self.open.rows.is_empty() {
            self.end_block();
        }
        self.encode();
        self.pack_while(|_| true)?;
        self.reuse.end_stretch().into_iter().try_for_each(|placement| self.place(placement))
    }

    fn cut(&mut self, batch: Prepared) {
        let rows = batch.hashes.len();
        let mut start = usize::try_from(self.to_skip).unwrap_or(rows).min(rows);
        self.to_skip -= start as u64;
        self.progress.since_bookmark += start as u64;
        for (row, sample) in batch.hashes.iter().enumerate().skip(start) {
            self.progress.content.push(sample);
            self.progress.since_bookmark += 1;
            self.ended_bytes += sample.size;
            if self.cutter.ends_block(sample) {
                self.open.rows.push((batch.source.clone(), start..row + 1));
                self.end_block();
                start = row + 1;
            }
        }
        if start < rows {
            self.open.rows.push((batch.source, start..rows));
        }
    }

    fn end_block(&mut self) {
        let next = Cut { rows: Vec::new(), before: self.progress.clone() };
        self.ended.push(std::mem::replace(&mut self.open, next));
    }

    fn encode(&mut self) {
        let (cuts, compression) = (std::mem::take(&mut self.ended), self.compression);
        let schema = self.progress.schema.clone().unwrap_or_default();
        self.encoding.push(Job::new(std::mem::take(&mut self.ended_bytes), move || {
            let mut blocks = Vec::with_capacity(cuts.len());
            for cut in cuts {
                blocks.extend(cut.encode(&schema, compression)?);
            }
            Ok(blocks)
        }));
    }

    fn pack_while(&mut self, go_on: fn(&Queue<Vec<Encoded>>) -> bool) -> Result<()> {
        while go_on(&self.encoding)
            && let Some(blocks) = self.encoding.pop()
        {
            for block in blocks? {
                self.reuse
                    .push(block.info, block)
                    .into_iter()
                    .try_for_each(|placement| self.place(placement))?;
            }
        }
        Ok(())
    }

    fn place(&mut self, placement: Placement<Encoded>) -> Result<()> {
        match placement {
            Placement::Reuse(span) => self.packer.refer(span),
            Placement::Store(block) => {
                // A shard ends only where a later run could go on.
                if block.before.is_some() {
                    self.packer.end_if_full(block.before)?;
                }
                self.packer.store(block.info, block.bytes)?;
            }
        }
        Ok(())
    }
}
