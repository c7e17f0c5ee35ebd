//! Storing the chunks of large values, each once: one that the destination has is pointed at.

use std::cell::RefCell;
use std::collections::hash_map::{Entry, HashMap};
use std::sync::Arc;

use bytes::Bytes;
use futures_lite::future::block_on;
use shardctl_format::block::{self, BlockInfo, Compression};
use shardctl_format::chunks::Splitter;
use shardctl_format::manifest::{Extent, Shard, Span};

use super::Catalog;
use super::blocks::Encoded;
use super::catalog::is_intact;
use super::chunk_table::ChunkTable;
use super::packer::Packer;
use super::reuse::span_of;
use crate::base::error::{Result, damage};
use crate::base::parallel::{each_or_error, look_ahead};
use crate::dataset::Dataset;
use crate::read::{self, Block, Fetched, NeedsBlocks};
use crate::storage::Store;

/// A chunk of fewer stored bytes, such as a run of zeros, is stored again: pointing at it would cost more.
const SMALLEST_SHARED: u32 = 256;

/// The row and the column of a large value.
pub(super) type Cell = (u64, Arc<str>);

/// The chunks that a destination has, and those that a packer has added.
pub(super) struct KnownChunks {
    catalog: Arc<Catalog>,
    table: ChunkTable,
    /// For those shards of the catalog that have been looked at.
    intact: HashMap<usize, bool>,
    /// In the table, the packer's new shards of chunks are numbered from here.
    first_new: usize,
}

impl KnownChunks {
    /// The chunks of `catalog`.
    pub fn of(catalog: &Arc<Catalog>) -> Result<Self> {
        let blocks =
            catalog.chunk_shards.iter().map(|position| u64::from(catalog.shards[*position].blocks)).sum();
        let intact = catalog.intact.iter().copied().enumerate().collect();
        let mut known =
            Self { catalog: catalog.clone(), table: ChunkTable::new(blocks), intact, first_new: usize::MAX };
        if let Some(old) = &catalog.dataset {
            known.add_shards(old.store().as_ref(), &catalog.shards, &catalog.chunk_shards)?;
        }
        Ok(known)
    }

    /// Those of `catalog`, and those that `packer` took over from an earlier try. It has stored no other yet.
    pub fn for_packer(catalog: &Arc<Catalog>, packer: &Packer) -> Result<Self> {
        let mut known = Self { first_new: packer.known_shards().len(), ..Self::of(catalog)? };
        known.add_shards(packer.store_of_shards(), packer.known_shards(), &packer.resumed_chunk_shards())?;
        Ok(known)
    }

    fn add_shards(&mut self, store: &dyn Store, shards: &[Shard], positions: &[usize]) -> Result<()> {
        let fetches = positions.iter().map(|&position| {
            let range = shards[position].index().range();
            Ok((range.end - range.start, (position, store.fetch(&shards[position].file(), range))))
        });
        for fetch in look_ahead(store.tuning().look_ahead, fetches) {
            let (position, fetch) = fetch?;
            let entries = damage(fetch.wait().and_then(|bytes| Ok(shards[position].index().read(&bytes)?)))?;
            for entry in entries.unwrap_or_default() {
                self.table.set(&entry.info, position, entry.first_sample)?;
            }
        }
        Ok(())
    }

    /// Where such a chunk lies, if it is worth pointing at.
    pub fn find(&mut self, info: &BlockInfo) -> Result<Option<(usize, u64)>> {
        let found = self.table.get(info)?.filter(|_| info.stored_bytes >= SMALLEST_SHARED);
        let Some((shard, _)) = found else { return Ok(None) };
        let Some((old, own)) = self.catalog.dataset.as_ref().zip(self.catalog.shards.get(shard)) else {
            return Ok(found);
        };
        if let Entry::Vacant(unknown) = self.intact.entry(shard) {
            unknown.insert(is_intact(old, own)?);
        }
        Ok(found.filter(|_| self.intact[&shard]))
    }

    /// Whether a copy would have to store such a chunk, if it has stored those that this was asked about before.
    pub fn is_new(&mut self, info: &BlockInfo) -> Result<bool> {
        let is_new = self.find(info)?.is_none();
        is_new.then(|| self.table.set(info, self.catalog.shards.len(), 0)).transpose().map(|_| is_new)
    }

    /// Makes a chunk the next of the value in `cell`. It needs no `bytes` if [`Self::find`] has found it.
    pub fn place(
        &mut self,
        packer: &mut Packer,
        cell: &Cell,
        info: BlockInfo,
        bytes: Option<Bytes>,
    ) -> Result<()> {
        let (shard, number) = match self.find(&info)? {
            Some(found) => found,
            None => {
                let bytes = bytes.expect("a chunk that was found stays known");
                let (ordinal, number) = packer.store_chunk(Encoded { info, bytes })?;
                self.table.set(&info, self.first_new + ordinal, number)?;
                (self.first_new + ordinal, number)
            }
        };
        let position = shard.checked_sub(self.first_new).map_or(shard, |ordinal| packer.chunk_shard(ordinal));
        packer.add_extent(cell, span_of(position, number, &info));
        Ok(())
    }

    /// Stores a value that is at hand, on this thread.
    pub fn store(
        &mut self,
        packer: &mut Packer,
        cell: &Cell,
        value: Bytes,
        compression: Compression,
    ) -> Result<()> {
        let mut splitter = Splitter::default();
        for chunk in splitter.push(value).into_iter().chain(splitter.finish()) {
            packer.make_room()?;
            let (info, bytes) = block::encode_chunk(chunk, compression)?;
            self.place(packer, cell, info, Some(bytes))?;
        }
        Ok(())
    }
}

/// What comes next in a value that is copied.
enum Step {
    /// Chunks that stay where they are.
    Keep(Span),
    /// One that the destination has.
    Known(BlockInfo),
    Copy(Block),
}

impl NeedsBlocks for (Cell, Step) {
    fn blocks(&self) -> &[Block] {
        if let Step::Copy(block) = &self.1 { block.blocks() } else { &[] }
    }
}

/// Gives `packer` the large values of `source`, in the rows that its samples have once all others are gone.
///
/// An extent that `stays` is pointed at, which takes a packer that knows the shards of `source`.
pub(super) fn copy_large(
    source: &Dataset,
    catalog: &Arc<Catalog>,
    stays: impl Fn(&Extent) -> bool,
    packer: &mut Packer,
) -> Result<()> {
    let snapshot = source.snapshot()?;
    if snapshot.extents.is_empty() {
        return Ok(());
    }
    let known = RefCell::new(KnownChunks::for_packer(catalog, packer)?);
    let steps = |extent: &Extent| {
        let cell = (snapshot.samples_in(&(extent.row..extent.row)).start, extent.column.clone());
        if stays(extent) {
            return Ok(vec![(cell, Step::Keep(extent.span))]);
        }
        let step = |chunk: Block| match known.borrow_mut().find(&chunk.entry.info)? {
            Some(_) => Ok((cell.clone(), Step::Known(chunk.entry.info))),
            None => Ok((cell.clone(), Step::Copy(chunk))),
        };
        block_on(read::chunks_of(source, extent.row, extent.span))?.into_iter().map(step).collect()
    };
    let with_bytes = |fetched: &mut Fetched, step: (Cell, Step)| {
        Ok((step.blocks().first().map(|chunk| fetched.checked(chunk)).transpose()?, step))
    };
    for done in
        read::map_fetched(source, snapshot.extents.iter().map(steps).flat_map(each_or_error), with_bytes)
    {
        let (bytes, (cell, step)) = done?;
        let info = match step {
            Step::Keep(span) => {
                packer.add_extent(&cell, span);
                continue;
            }
            Step::Known(info) => info,
            Step::Copy(chunk) => chunk.entry.info,
        };
        source.context().observer.advance(bytes.as_ref().map_or(0, Bytes::len) as u64);
        packer.make_room()?;
        known.borrow_mut().place(packer, &cell, info, bytes)?;
    }
    Ok(())
}
