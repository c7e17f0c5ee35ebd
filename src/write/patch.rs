//! Changing values where they lie: only the blocks that hold them are written again.

use std::collections::HashSet;
use std::ops::Range;
use std::sync::Arc;

use arrow_schema::DataType;
use serde::{Deserialize, Serialize};
use shardctl_format::manifest::{Extent, Snapshot, Span};
use shardctl_format::track::{Holds, Layout, Track};
use shardctl_format::{Bitmap, Kind, Schema, TOKENS, shard};

use super::chunks::{Cell, KnownChunks};
use super::packer::{Packed, Packer};
use super::repack::{Repacker, Step, offsets};
use super::{Catalog, Destination, ShardOptions, Spill};
use crate::base::error::Result;
use crate::dataset::Dataset;
use crate::read::{self, Block};

/// The blocks of a version that a change concerns, and the rows around them that stay where they are.
pub(crate) struct Patch<'a> {
    source: &'a Dataset,
    snapshot: &'a Snapshot,
    /// Each with its first row, one track after another.
    places: Vec<(u64, Place)>,
    share: Range<u64>,
}

/// What a patch has written.
#[derive(Serialize, Deserialize)]
pub(crate) struct Patched {
    /// All tracks of its share, and the large values that are new.
    packed: Packed,
    /// The large values that are gone.
    replaced: Vec<Cell>,
}

impl Patched {
    /// Changes the version that the patches were planned for. `all` are those of all its rows, in order.
    pub fn apply(all: Vec<Self>, snapshot: &mut Snapshot) {
        let replaced = HashSet::<_>::from_iter(
            all.iter().flat_map(|own| &own.replaced).map(|(row, column)| (*row, &**column)),
        );
        let is_kept = |extent: &Extent| {
            !replaced.contains(&extent.value()) && snapshot.schema.column(&extent.column).is_some()
        };
        snapshot.extents.retain(is_kept);
        let adopt = |Self { packed, .. }| snapshot.adopt(&packed.shards, packed.tracks, packed.extents);
        let tracks = all.into_iter().flat_map(adopt).collect();
        snapshot.set_tracks(tracks);
        snapshot.drop_unused_shards();
    }
}

enum Place {
    Kept(usize, Span),
    Changed(Block),
}

/// New values for some rows, in their order.
pub(crate) struct NewValues {
    pub rows: Bitmap,
    /// A null changes nothing.
    pub values: Option<Arc<Spill>>,
    /// For each part, the new sample hashes, if they change.
    pub hashes: Vec<Option<Arc<Spill>>>,
}

impl<'a> Patch<'a> {
    /// Finds the blocks that hold any of `rows` of `columns`, or their hashes. Only those that start in
    /// `share` are part of it, so that tasks can divide the work.
    pub fn plan(source: &'a Dataset, rows: &Bitmap, columns: &[String], share: &Range<u64>) -> Result<Self> {
        let snapshot = source.snapshot()?;
        let (tracks, layout, mut places) = (snapshot.all_tracks(), snapshot.layout(), Vec::new());
        let is_concerned = |track: usize, held: &Range<u64>| {
            let role = &tracks[track].role;
            let mut own = columns.iter().filter(|name| layout.part_of(name) == role.part);
            rows.count(held) > 0
                && own.any(|name| role.holds == Holds::Hashes || holds(&tracks, track, &layout, name, held))
        };
        for (track, held, span) in snapshot.placed_spans() {
            if !is_concerned(track, &held) {
                places.push((held.start, Place::Kept(track, span)));
            } else if held.start < share.end && share.start < held.end {
                for block in read::blocks_of_span(source, track, held, span)? {
                    let place = match Step::keep(&block) {
                        Step::Refer(_, span) if !is_concerned(track, &block.rows()) => {
                            Place::Kept(track, span)
                        }
                        _ => Place::Changed(block.clone()),
                    };
                    places.push((block.first_row, place));
                }
            }
        }
        places.retain(|(first, _)| share.contains(first));
        Ok(Self { source, snapshot, places, share: share.clone() })
    }

    /// The row after the last one in a block that changes.
    pub fn end(&self) -> u64 {
        let end =
            |(_, place): &(u64, Place)| if let Place::Changed(block) = place { block.rows().end } else { 0 };
        self.places.iter().map(end).max().unwrap_or(0)
    }

    /// Writes the blocks with `new` in them and without the `dropped` columns.
    /// `schema` is that of the new version.
    pub fn write(
        self,
        new: &NewValues,
        dropped: &[String],
        schema: &Schema,
        destination: &Destination,
    ) -> Result<Patched> {
        let (old, shard_size) = (self.snapshot.shards.clone(), ShardOptions::default().shard_size);
        let mut packer = Packer::new(destination.store.clone(), shard_size, old, destination.origin());
        let has_chunks = self.source.manifest().layout().has_chunks;
        let replaced = if has_chunks { self.write_large(new, &mut packer)? } else { Vec::new() };
        let Self { source, snapshot, places, .. } = self;
        let (all, layout) = (snapshot.all_tracks(), snapshot.layout());
        let mut tracks = Vec::from_iter(all.iter().map(|track| Track::new(track.role.clone(), track.first)));
        let track_of = |place: &Place| match place {
            Place::Kept(track, _) => *track,
            Place::Changed(block) => block.track,
        };
        places.iter().rev().for_each(|(first, place)| tracks[track_of(place)].first = *first);
        let is_dropped =
            |track: usize| matches!(&all[track].role.holds, Holds::Column(name) if dropped.contains(name));
        let step = |(_, place): (u64, Place)| {
            let block = match place {
                Place::Kept(track, span) => return Ok(Step::Refer(track, span)),
                Place::Changed(block) => block,
            };
            let (role, held) = (&all[block.track].role, block.rows());
            let is_hashes = role.holds == Holds::Hashes;
            let spill = if is_hashes { new.hashes[role.part].clone() } else { new.values.clone() };
            let columns =
                spill.iter().flat_map(|spill| &spill.schema().columns).map(|column| column.name.clone());
            let columns = Vec::from_iter(
                columns.filter(|name| is_hashes || holds(&all, block.track, &layout, name, &held)),
            );
            let (rows, numbers) = (
                offsets(new.rows.within(held.clone()), held.start),
                new.rows.rank(held.start)..new.rows.rank(held.end),
            );
            // Beside the hashes lie the numbers of tokens, which go when their column does.
            let dropped =
                Vec::from_iter(dropped.iter().filter(|name| !is_hashes || *name == TOKENS).cloned());
            Ok(Step::edit(block, move |old| {
                let kept = old.project(|name| dropped.iter().all(|other| other != name));
                let Some(spill) = spill.filter(|_| !rows.is_empty()) else { return Ok(kept) };
                let values = spill.take(&Vec::from_iter(numbers))?;
                let values = if has_chunks { values.without_large() } else { values };
                Ok(kept.patched(&rows, &values.project(|name| columns.iter().any(|own| own == name)))?)
            }))
        };
        let steps = places.into_iter().filter(|(_, place)| !is_dropped(track_of(place))).map(step);
        Repacker { schema, ..Repacker::new(source, tracks) }.run(steps, &mut packer)?;
        Ok(Patched { packed: packer.finish(shard::Run::of_changes(), false)?, replaced })
    }

    /// Stores the large ones among the `new` values of its share. Gives the large values that any new ones replace.
    fn write_large(&self, new: &NewValues, packer: &mut Packer) -> Result<Vec<Cell>> {
        let is_binary = |kind: &Kind| *kind == Kind::Scalar(DataType::Binary);
        let spill = new
            .values
            .as_ref()
            .filter(|spill| spill.schema().columns.iter().any(|column| is_binary(&column.kind)));
        let Some(spill) = spill else { return Ok(Vec::new()) };
        let (compression, mut known, mut replaced) =
            (ShardOptions::like(self.snapshot).compression, None, Vec::new());
        for (row, number) in new.rows.within(self.share.clone()).zip(new.rows.rank(self.share.start)..) {
            let values = spill.take(&[number])?;
            for (column, _) in values.columns().filter(|(_, array)| array.logical_null_count() == 0) {
                let was_large = self
                    .snapshot
                    .extents
                    .binary_search_by_key(&(row, column.name.as_str()), Extent::value)
                    .is_ok();
                replaced.extend(was_large.then(|| (row, column.name.as_str().into())));
            }
            for (_, column, value) in values.large_cells() {
                let known = match &mut known {
                    Some(known) => known,
                    None => known.insert(KnownChunks::for_packer(
                        &Arc::new(Catalog::of_latest_chunks(self.source)?),
                        packer,
                    )?),
                };
                known.store(packer, &(row, column.into()), value, compression)?;
            }
        }
        Ok(replaced)
    }
}

/// Whether the track at `position` holds `column` in any of `rows`.
fn holds(tracks: &[Track], position: usize, layout: &Layout, column: &str, rows: &Range<u64>) -> bool {
    let is_own = |track: &Track| matches!(&track.role.holds, Holds::Column(name) if name == column);
    let covers = |track: &Track| track.first <= rows.start && rows.end <= track.rows().end;
    match &tracks[position].role {
        role if role.holds == Holds::Rest => {
            layout.part_of(column) == role.part && !tracks.iter().any(|track| is_own(track) && covers(track))
        }
        _ => is_own(&tracks[position]),
    }
}
