//! Brings the samples of one dataset into another, and decodes as few of its blocks as it can.

use std::collections::HashSet;
use std::sync::Arc;

use shardctl_format::manifest::{Shard, Snapshot};
use shardctl_format::track::Layout;

use super::catalog::have_their_sizes;
use super::chunks::{KnownChunks, copy_large};
use super::journal::Progress;
use super::packer::{Packed, Packer};
use super::pipeline::Pipeline;
use super::repack::{Repacker, Step, thinned_tracks, thinning};
use super::reuse::{Placement, Reuse};
use super::traces::trailer_of;
use super::{Catalog, Choice, Destination, Prepared, ShardOptions, copy_shards};
use crate::base::error::Result;
use crate::base::parallel::each_or_error;
use crate::dataset::Dataset;
use crate::read::{self, Block, NeedsBlocks, OpenPiece, Wanted};

/// A transfer that is worked out from the indexes alone, and has not started.
pub(super) struct Transfer<'a> {
    source: &'a Dataset,
    destination: &'a Destination,
    catalog: Arc<Catalog>,
    method: Method,
    /// The stored bytes of what the destination lacks. Where blocks are made anew, those of all that is read.
    pub new_bytes: u64,
    /// The stored bytes of what it has already.
    pub reused_bytes: u64,
}

enum Method {
    /// These shards are copied byte for byte. The destination has the source's others.
    Shards(Vec<Shard>),
    /// The blocks that the catalog lacks are packed into new shards.
    Blocks,
    /// The same, after the rows that are no samples have been taken out of them.
    Thinned,
    /// The samples are cut into blocks anew.
    Samples(Layout),
}

impl<'a> Transfer<'a> {
    /// Chooses whichever sends less: whole shards or single blocks. `other_layout` is one that the samples must get.
    pub fn plan(
        source: &'a Dataset,
        destination: &'a Destination,
        catalog: Arc<Catalog>,
        other_layout: Option<Layout>,
    ) -> Result<Self> {
        let (snapshot, mut reused_bytes) = (source.snapshot()?, 0);
        let mut new_bytes = source.manifest().totals().span_bytes;
        let thinned = snapshot.selection.as_ref().map(|_| Method::Thinned);
        if let Some(method) = other_layout.map(Method::Samples).or(thinned) {
            return Ok(Self { source, destination, catalog, method, new_bytes, reused_bytes });
        }
        new_bytes = snapshot.spans.iter().map(|span| span.stored_bytes).fold(0, u64::saturating_add);
        if !catalog.shards.is_empty() {
            new_bytes = 0;
            for step in reusing(source, &catalog) {
                match step? {
                    Step::Refer(_, span) => reused_bytes += span.stored_bytes,
                    step => new_bytes += step.blocks().iter().map(Block::stored_bytes).sum::<u64>(),
                }
            }
        }
        if !snapshot.extents.is_empty() {
            let mut known = KnownChunks::of(&catalog)?;
            for chunk in read::chunks(source) {
                let info = chunk?.entry.info;
                *(if known.is_new(&info)? { &mut new_bytes } else { &mut reused_bytes }) +=
                    u64::from(info.stored_bytes);
            }
        }
        let mut method = Method::Blocks;
        // A shard with removed samples in it must not travel whole: they may be private.
        if catalog.salt.is_none() && snapshot.is_all_live() {
            let absent = absent_shards(&snapshot.shards, destination, &catalog)?;
            if absent.iter().map(Shard::block_bytes).sum::<u64>() <= new_bytes {
                new_bytes = absent.iter().map(|shard| shard.size).sum();
                reused_bytes = snapshot.shards.iter().map(|shard| shard.size).sum::<u64>() - new_bytes;
                method = Method::Shards(absent);
            }
        }
        Ok(Self { source, destination, catalog, method, new_bytes, reused_bytes })
    }

    /// Whether its sizes are known only once it has run.
    pub fn makes_blocks(&self) -> bool {
        matches!(self.method, Method::Thinned | Method::Samples(_))
    }

    /// Whether it is sure to leave a file that the destination does not have yet.
    pub fn adds_a_file(&self) -> bool {
        match &self.method {
            // Where sizes are not trusted, the shards of earlier versions are copied again.
            Method::Shards(absent) => !absent.is_empty() && self.destination.store.tuning().trusts_sizes,
            Method::Blocks => self.new_bytes + self.reused_bytes > 0,
            Method::Thinned | Method::Samples(_) => false,
        }
    }

    /// Stores what is missing. Gives the source's samples as they now lie, and the bytes sent.
    pub fn run(self, shard_size: u64) -> Result<(Snapshot, u64)> {
        let Self { source, destination, catalog, method, .. } = self;
        let (snapshot, store) = (source.snapshot()?, &destination.store);
        let mut packer = Packer::new(store.clone(), shard_size, catalog.shards.clone(), catalog.salt);
        let (run, repacker) =
            (destination.placed(trailer_of(snapshot)), Repacker::new(source, thinned_tracks(snapshot)));
        let packed = match method {
            Method::Shards(shards) => {
                copy_shards(source, store.as_ref(), &shards, &destination.context.observer)?;
                return Ok((snapshot.clone(), self.new_bytes));
            }
            Method::Blocks => {
                repacker.run(reusing(source, &catalog), &mut packer)?;
                copy_large(source, &catalog, |_| false, &mut packer)?;
                packer.finish(run, self.reused_bytes > 0)?
            }
            Method::Thinned => {
                Repacker { catalog: catalog.clone(), ..repacker }
                    .run(thinning(source, snapshot, Step::Copy), &mut packer)?;
                copy_large(source, &catalog, |_| false, &mut packer)?;
                packer.finish(run, false)?
            }
            Method::Samples(layout) => cut_anew(source, destination, layout, packer, catalog)?,
        };
        let mut copy = packed.snapshot();
        if copy.id() == snapshot.id() {
            copy.ancestors.clone_from(&snapshot.ancestors);
        }
        Ok((copy, packed.sent_bytes))
    }
}

fn cut_anew(
    source: &Dataset,
    destination: &Destination,
    layout: Layout,
    packer: Packer,
    catalog: Arc<Catalog>,
) -> Result<Packed> {
    let (schema, context) = (source.columns(), &destination.context);
    let progress = Progress { schema: Some(Arc::new(schema.clone())), ..Progress::default() };
    let options = ShardOptions::like(source.outline());
    let mut pipeline = Pipeline::new(progress, Choice::of(layout), packer, catalog, options, context)?;
    let layout = pipeline.layout.clone();
    // In the types of their blocks, so that they give the blocks that converting them would.
    let prepare = move |piece: OpenPiece| {
        Ok((Prepared::of_samples(piece.samples()?, Default::default(), &layout)?, piece.piece.stored_bytes()))
    };
    for prepared in read::map_pieces(
        source,
        Wanted::columns(source.outline(), schema).streamed(),
        0..source.len(),
        prepare,
    ) {
        let (prepared, bytes) = prepared?;
        pipeline.write(prepared)?;
        context.observer.advance(bytes);
    }
    pipeline.flush()?;
    let run = destination.placed(pipeline.trailer(schema.clone()));
    pipeline.finish(run, false)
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

/// Moves the samples in the shards that are `marked` in `current` into new shards. Every shard with a row that
/// is no sample must be marked. Gives its samples as they now lie, and the bytes written.
pub(crate) fn compact(
    current: &Dataset,
    destination: &Destination,
    marked: &[bool],
) -> Result<(Snapshot, u64)> {
    let snapshot = current.snapshot()?;
    let step =
        |block: Block| if marked[block.shard.position] { Step::Copy(block) } else { Step::keep(&block) };
    // Without a salt, a new shard could take the name of an old file that is about to be deleted.
    let (old, salt) = (snapshot.shards.clone(), Some(current.manifest().hash()));
    let mut packer = Packer::new(destination.store.clone(), ShardOptions::default().shard_size, old, salt);
    Repacker::new(current, thinned_tracks(snapshot)).run(thinning(current, snapshot, step), &mut packer)?;
    copy_large(current, &Arc::default(), |extent| !marked[extent.span.shard], &mut packer)?;
    let packed = packer.finish(trailer_of(snapshot), snapshot.selection.is_some())?;
    let mut compacted = packed.snapshot();
    compacted.ancestors.clone_from(&snapshot.ancestors);
    Ok((compacted, packed.sent_bytes))
}

/// What becomes of each block of `source`, given the blocks that the destination has.
fn reusing(source: &Dataset, catalog: &Arc<Catalog>) -> impl Iterator<Item = Result<Step>> + use<> {
    let (mut reuse, mut current) = (Reuse::new(catalog.clone()), 0);
    let steps = |track, placements: Vec<Placement<Block>>| {
        Vec::from_iter(placements.into_iter().map(|placement| match placement {
            Placement::Reuse(span) => Step::Refer(track, span),
            Placement::Store(block) => Step::Copy(block),
        }))
    };
    let mut next = move |block: Option<Result<Block>>| {
        let block = block.transpose()?;
        let goes_on = block.as_ref().is_some_and(|block| block.track == current && block.is_whole());
        let mut decided = if goes_on { Vec::new() } else { steps(current, reuse.end_stretch()) };
        if let Some(block) = block {
            current = block.track;
            match block.is_whole() {
                true => decided.extend(steps(current, reuse.push(block.entry.info, block)?)),
                false => decided.push(Step::edit(block, |rows| Ok(rows.clone()))),
            }
        }
        Ok(decided)
    };
    read::blocks(source).map(Some).chain([None]).flat_map(move |block| each_or_error(next(block)))
}
