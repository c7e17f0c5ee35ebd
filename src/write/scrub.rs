//! Wiping the rows that no version needs out of the shards that still hold others.
//!
//! A wiped row keeps its place and loses its values. So the new shard can take the place of the old one in
//! every version at once, and versions that shared the one share the other. A chunk is wiped in the same way.

use std::collections::HashMap;

use arrow_array::UInt32Array;
use bytes::Bytes;
use shardctl_format::block::{self, Compression};
use shardctl_format::index::Entry;
use shardctl_format::manifest::{Shard, Snapshot};
use shardctl_format::track::Track;
use shardctl_format::{Bitmap, Hash, Samples, Schema, shard};

use super::Destination;
use super::blocks::Encoded;
use super::packer::Packer;
use super::repack::{Repacker, Step};
use crate::base::error::{At, Error, Result};
use crate::dataset::Dataset;
use crate::read::{self, Block, Fetched};
use crate::storage::Store;

/// A shard that holds a value which no version needs.
pub(crate) struct Tainted {
    /// A version that lists it, and its position there.
    owner: Dataset,
    position: usize,
    pub shard: Shard,
    /// Its rows that are samples of a version.
    live: Bitmap,
    /// Whether its rows are chunks.
    has_chunks: bool,
}

/// What a wiped chunk becomes.
fn wiped_chunk() -> Result<Encoded> {
    let (info, bytes) = block::encode_chunk(Bytes::from_static(&[0]), Compression::None)?;
    Ok(Encoded { info, bytes })
}

/// For each shard in which `version` has a span, its rows that are samples.
pub(crate) fn live_rows(version: &Snapshot) -> HashMap<Hash, Bitmap> {
    let mut all = HashMap::<Hash, Bitmap>::new();
    for (_, rows, span) in version.placed_spans() {
        let live = all.entry(version.shards[span.shard].hash).or_default();
        match version.selection.as_ref().filter(|kept| kept.count(&rows) < span.count) {
            Some(kept) => live.extend(kept.within(rows.clone()).map(|row| span.first + (row - rows.start))),
            None => live.insert_range(span.samples()),
        }
    }
    all
}

/// The shards of `versions` that hold a value which none of them has.
pub(crate) fn tainted_shards(versions: &[Dataset]) -> Result<Vec<Tainted>> {
    let (mut all, mut positions) = (Vec::<Tainted>::new(), HashMap::new());
    for version in versions {
        let snapshot = version.snapshot()?;
        let (mut rows_of, mut has_chunks) = (live_rows(snapshot), vec![false; snapshot.shards.len()]);
        for span in snapshot.extents.iter().map(|extent| extent.span) {
            rows_of.entry(snapshot.shards[span.shard].hash).or_default().insert_range(span.samples());
            has_chunks[span.shard] = true;
        }
        for (position, shard) in snapshot.shards.iter().enumerate() {
            let Some(rows) = rows_of.remove(&shard.hash) else { continue };
            let at = *positions.entry(shard.hash).or_insert_with(|| {
                all.push(Tainted {
                    owner: version.clone(),
                    position,
                    shard: shard.clone(),
                    live: Bitmap::default(),
                    has_chunks: has_chunks[position],
                });
                all.len() - 1
            });
            all[at].live.insert_all(&rows);
        }
    }
    all.retain(|shard| shard.live.len() < shard.shard.samples);
    all.into_iter()
        .filter_map(|shard| shard.has_dead_values().map(|found| found.then_some(shard)).transpose())
        .collect()
}

impl Tainted {
    fn blocks(&self) -> Result<Vec<Block>> {
        read::blocks_of_shard(&self.owner, self.position)
    }

    fn is_live(&self, block: &Block) -> bool {
        self.live.count(&block.rows()) == block.part.len() as u64
    }

    /// An earlier erasure may have wiped them all.
    fn has_dead_values(&self) -> Result<bool> {
        if self.has_chunks {
            let wiped = wiped_chunk()?.info;
            return Ok(self.blocks()?.iter().any(|chunk| !self.is_live(chunk) && chunk.entry.info != wiped));
        }
        let live = self.live.clone();
        let is_wiped = move |fetched: &mut Fetched, block: Block| {
            let dead = block.rows().zip(0..).filter(|(row, _)| !live.contains(*row)).map(|(_, at)| at);
            Ok(fetched.decode(&block)?.take(&UInt32Array::from_iter_values(dead))?.is_blank())
        };
        let doubtful = self.blocks()?.into_iter().filter(|block| !self.is_live(block)).map(Ok);
        Ok(read::map_fetched(&self.owner, doubtful, is_wiped)
            .find(|wiped| !matches!(wiped, Ok(true)))
            .transpose()?
            .is_some())
    }

    /// Writes the shard again without those values.
    fn scrub(&self, destination: &Destination) -> Result<Shard> {
        let step = |block: Block| {
            if self.is_live(&block) {
                return Ok(Step::Copy(block));
            } else if self.has_chunks {
                return Ok(Step::Store(block.track, wiped_chunk()?));
            }
            let kept = UInt32Array::from_iter(
                block.rows().zip(0..).map(|(row, at)| self.live.contains(row).then_some(at)),
            );
            Ok(Step::edit(block, move |rows: &Samples| Ok(rows.take(&kept)?)))
        };
        let mut packer = Packer::new(destination.store.clone(), u64::MAX, Vec::new(), Some(self.shard.hash));
        let repacker = Repacker::new(&self.owner, vec![Track::default()]);
        Repacker { schema: &Schema::default(), ends_shards: false, ..repacker }
            .run(self.blocks()?.into_iter().map(step), &mut packer)?;
        let written = packer.finish(shard::Run::of_changes(), false)?.shards.pop();
        written.ok_or_else(|| {
            Error::data("the shard has no block").at(destination.store.locate(&self.shard.file()))
        })
    }
}

/// Writes each of `tainted` again, and puts the new shards in the place of the old ones in `versions`.
pub(crate) fn scrub(
    tainted: &[Tainted],
    versions: &mut [&mut Snapshot],
    destination: &Destination,
) -> Result<()> {
    destination
        .context
        .observer
        .begin("erasing", Some(tainted.iter().map(|old| old.shard.block_bytes()).sum()));
    let mut replaced: HashMap<Hash, Shard> = HashMap::new();
    for old in tainted {
        let new = old.scrub(destination)?;
        let entries = entries_of(destination.store.as_ref(), &new)?;
        for Snapshot { shards, spans, .. } in versions.iter_mut().map(|version| &mut **version) {
            for span in spans.iter_mut().filter(|span| shards[span.shard].hash == old.shard.hash) {
                let first = entries.partition_point(|entry| entry.samples().end <= span.first);
                let end = entries.partition_point(|entry| entry.first_sample < span.samples().end);
                span.raw_bytes =
                    entries[first..end].iter().map(|entry| u64::from(entry.info.raw_bytes)).sum();
                span.stored_bytes =
                    entries[first..end].iter().map(|entry| u64::from(entry.info.stored_bytes)).sum();
            }
        }
        replaced.insert(old.shard.hash, new);
    }
    for version in versions {
        version
            .shards
            .iter_mut()
            .for_each(|shard| *shard = replaced.get(&shard.hash).unwrap_or(shard).clone());
        // The tracks sum up their spans.
        version.set_tracks(version.spans_by_track());
    }
    Ok(())
}

/// The checked index of `shard`.
pub(crate) fn entries_of(store: &dyn Store, shard: &Shard) -> Result<Vec<Entry>> {
    shard
        .index()
        .read(&store.fetch(&shard.file(), shard.index().range()).wait()?)
        .at(store.locate(&shard.file()))
}
