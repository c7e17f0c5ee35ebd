//! Brings the blocks of one dataset into another, without decoding them.

use std::collections::HashSet;
use std::sync::Arc;

use shardctl_format::manifest::{Shard, Snapshot};

use super::packer::{Packed, Packer};
use super::reuse::{Placement, Reuse, have_their_sizes, span_of};
use super::{Catalog, Destination, ShardOptions, copy_shards};
use crate::base::error::{Error, Result};
use crate::base::parallel::each_or_error;
use crate::dataset::Dataset;
use crate::read::{self, Block, StoredBlock};

/// A transfer that is worked out from the indexes alone, and has not started.
pub(super) struct Transfer<'a> {
    source: &'a Dataset,
    destination: &'a Destination,
    catalog: Arc<Catalog>,
    /// The shards to copy byte for byte; the destination has the source's others. If this is `None`,
    /// the blocks that the catalog lacks are packed into new shards.
    copies: Option<Vec<Shard>>,
    /// The stored bytes of what the destination lacks.
    pub new_bytes: u64,
    /// The stored bytes of what it has already.
    pub reused_bytes: u64,
}

impl<'a> Transfer<'a> {
    /// Chooses whichever sends less: whole shards or single blocks.
    pub fn plan(source: &'a Dataset, destination: &'a Destination, catalog: Arc<Catalog>) -> Result<Self> {
        let (snapshot, mut new_bytes, mut reused_bytes) = (source.snapshot()?, 0, 0);
        if catalog.shards.is_empty() {
            new_bytes = snapshot.spans.iter().map(|span| span.stored_bytes).sum();
        } else {
            for placement in reusing(source, &catalog) {
                match placement? {
                    Placement::Reuse(span) => reused_bytes += span.stored_bytes,
                    Placement::Store(block) => new_bytes += block.stored_bytes(),
                }
            }
        }
        let mut copies = None;
        // A shard with removed samples in it must not travel whole: they may be private.
        if catalog.salt.is_none() && snapshot.is_all_live() {
            let absent = absent_shards(&snapshot.shards, destination, &catalog)?;
            if absent.iter().map(Shard::block_bytes).sum::<u64>() <= new_bytes {
                new_bytes = absent.iter().map(|shard| shard.size).sum();
                reused_bytes = snapshot.shards.iter().map(|shard| shard.size).sum::<u64>() - new_bytes;
                copies = Some(absent);
            }
        }
        Ok(Self { source, destination, catalog, copies, new_bytes, reused_bytes })
    }

    /// Whether it is sure to leave a file that the destination does not have yet.
    pub fn adds_a_file(&self) -> bool {
        match &self.copies {
            // Where sizes are not trusted, the shards of earlier versions are copied again.
            Some(absent) => !absent.is_empty() && self.destination.store.tuning().trusts_sizes,
            None => self.new_bytes + self.reused_bytes > 0,
        }
    }

    /// Stores what is missing. Gives the source's samples as they now lie.
    pub fn run(self, shard_size: u64) -> Result<Packed> {
        let Self { source, destination, catalog, .. } = self;
        if let Some(shards) = &self.copies {
            copy_shards(
                source.store().as_ref(),
                destination.store.as_ref(),
                shards,
                &destination.context.observer,
            )?;
            return Ok(Packed { snapshot: source.snapshot()?.clone(), sent_bytes: self.new_bytes });
        }
        let packer = Packer::new(destination.store.clone(), shard_size, catalog.shards.clone(), catalog.salt);
        repack(source, destination, packer, || reusing(source, &catalog), self.reused_bytes > 0)
    }
}

/// Those of `shards` that the destination needs to be sent.
fn absent_shards(shards: &[Shard], destination: &Destination, catalog: &Catalog) -> Result<Vec<Shard>> {
    let present = if destination.store.tuning().trusts_sizes {
        have_their_sizes(destination.store.as_ref(), shards)?
    } else {
        // Whatever has not just been hashed is written again, which also repairs it.
        let intact = catalog.shards.iter().zip(&catalog.intact).filter(|(_, intact)| **intact);
        let intact: HashSet<_> = intact.map(|(shard, _)| &shard.name).collect();
        shards.iter().map(|shard| intact.contains(&shard.name)).collect()
    };
    Ok(shards.iter().zip(present).filter(|(_, present)| !present).map(|(shard, _)| shard.clone()).collect())
}

/// Moves the live blocks of the shards that are `marked` in `current` into new shards.
/// Gives its samples as they now lie, and the bytes written.
pub(crate) fn compact(
    current: &Dataset,
    destination: &Destination,
    marked: &[bool],
) -> Result<(Snapshot, u64)> {
    let place = |block: Block| match block.shard.position {
        shard if marked[shard] => Placement::Store(block),
        shard => Placement::Reuse(span_of(shard, block.entry.first_sample, &block.entry.info)),
    };
    // Without a salt, a new shard could take the name of an old file that is about to be deleted.
    let (old, salt) = (current.snapshot()?.shards.clone(), Some(current.manifest().hash()));
    let packer = Packer::new(destination.store.clone(), ShardOptions::default().shard_size, old, salt);
    let packed =
        repack(current, destination, packer, || whole_blocks(current).map(|block| block.map(place)), false)?;
    Ok((packed.snapshot, packed.sent_bytes))
}

fn whole_blocks(source: &Dataset) -> impl Iterator<Item = Result<Block>> + use<> {
    read::blocks(source, 0..source.len()).map(|block| match block? {
        block if block.rows.len() == block.entry.info.samples as usize => Ok(block),
        _ => Err(Error::data("a span ends inside a block, so the blocks cannot be copied")),
    })
}

/// What becomes of each block of `source`, given the blocks that the destination has.
fn reusing(
    source: &Dataset,
    catalog: &Arc<Catalog>,
) -> impl Iterator<Item = Result<Placement<Block>>> + use<> {
    let mut reuse = Reuse::new(catalog.clone());
    whole_blocks(source).map(Some).chain([None]).flat_map(move |block| {
        each_or_error(match block {
            Some(block) => block.map(|block| reuse.push(block.entry.info, block)),
            None => Ok(reuse.end_stretch()),
        })
    })
}

/// `placements` is called twice, so that the blocks to store can be fetched ahead of the packer.
fn repack<I: Iterator<Item = Result<Placement<Block>>>>(
    source: &Dataset,
    destination: &Destination,
    mut packer: Packer,
    placements: impl Fn() -> I,
    even_if_empty: bool,
) -> Result<Packed> {
    let to_store = placements().filter_map(|placement| match placement {
        Ok(Placement::Reuse(_)) => None,
        Ok(Placement::Store(block)) => Some(Ok(block)),
        Err(error) => Some(Err(error)),
    });
    let mut fetched = read::map_blocks(source, to_store, StoredBlock::checked);
    for placement in placements() {
        match placement? {
            Placement::Reuse(span) => packer.refer(span),
            Placement::Store(block) => {
                let bytes = fetched.next().ok_or_else(|| Error::data("a block was not fetched"))??;
                destination.context.observer.advance(bytes.len() as u64);
                packer.end_if_full(None)?;
                packer.store(block.entry.info, bytes)?;
            }
        }
    }
    packer.finish(destination.run_trailer(*source.content(), source.columns().clone()), even_if_empty)
}
