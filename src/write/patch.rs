//! Changing values where they lie: only the blocks that hold them are written again.

use std::ops::Range;
use std::sync::Arc;

use shardctl_format::manifest::{Snapshot, Span};
use shardctl_format::track::{Holds, Layout, Track};
use shardctl_format::{Bitmap, Schema, shard};

use super::packer::{Packed, Packer};
use super::repack::{Repacker, Step, offsets};
use super::{Destination, ShardOptions, Spill};
use crate::base::error::Result;
use crate::dataset::Dataset;
use crate::read::{self, Block};

/// The blocks of a version that a change concerns, and the rows around them that stay where they are.
pub(crate) struct Patch<'a> {
    source: &'a Dataset,
    snapshot: &'a Snapshot,
    /// Each with its first row, one track after another.
    places: Vec<(u64, Place)>,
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
        Ok(Self { source, snapshot, places })
    }

    /// The row after the last one in a block that changes.
    pub fn end(&self) -> u64 {
        let end =
            |(_, place): &(u64, Place)| if let Place::Changed(block) = place { block.rows().end } else { 0 };
        self.places.iter().map(end).max().unwrap_or(0)
    }

    /// Writes the blocks with `new` in them and without the `dropped` columns. Gives all tracks of its share,
    /// apart from those of a dropped column. `schema` is that of the new version.
    pub fn write(
        self,
        new: &NewValues,
        dropped: &[String],
        schema: &Schema,
        destination: &Destination,
    ) -> Result<Packed> {
        let Self { source, snapshot, places } = self;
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
            let dropped = if is_hashes { Vec::new() } else { dropped.to_vec() };
            Ok(Step::edit(block, move |old| {
                let kept = old.project(|name| dropped.iter().all(|other| other != name));
                let Some(spill) = spill.filter(|_| !rows.is_empty()) else { return Ok(kept) };
                let values = spill.take(&Vec::from_iter(numbers))?;
                Ok(kept.patched(&rows, &values.project(|name| columns.iter().any(|own| own == name)))?)
            }))
        };
        let shard_size = ShardOptions::default().shard_size;
        let mut packer =
            Packer::new(destination.store.clone(), shard_size, snapshot.shards.clone(), destination.origin());
        let steps = places.into_iter().filter(|(_, place)| !is_dropped(track_of(place))).map(step);
        Repacker { schema, ..Repacker::new(source, tracks) }.run(steps, &mut packer)?;
        packer.finish(shard::Run::of_changes(), false)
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
