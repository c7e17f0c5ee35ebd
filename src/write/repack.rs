//! Writing a version block by block from another: each is pointed at, copied, or changed and encoded again.
//!
//! Uploads, compaction, updates and erasing differ only in the steps that they plan.

use std::ops::Range;
use std::sync::Arc;

use arrow_array::UInt32Array;
use shardctl_format::block::{Codec, Compression};
use shardctl_format::limits::MAX_BLOCK_SAMPLES;
use shardctl_format::manifest::{Snapshot, Span};
use shardctl_format::track::Track;
use shardctl_format::{Samples, Schema};

use super::blocks::{Encoded, encode};
use super::packer::Packer;
use super::reuse::{Placement, Reuse, span_of};
use super::{Catalog, ShardOptions};
use crate::base::error::Result;
use crate::dataset::Dataset;
use crate::read::{self, Block, Fetched, NeedsBlocks};

/// Blocks that are joined are decoded together, so there may be only so many.
const MOST_JOINED_BYTES: u64 = 8 << 20;

/// Turns the rows of some blocks into those of one new block.
pub(super) type Edit = Box<dyn FnOnce(Vec<Samples>) -> Result<Vec<Samples>> + Send>;

/// What comes next in a track of the new version.
pub(super) enum Step {
    /// Rows that stay where they are, in the track at this position.
    Refer(usize, Span),
    Copy(Block),
    /// A block that is at hand, for the track at this position.
    Store(usize, Encoded),
    /// There is at least one block.
    Encode(Vec<Block>, Edit),
}

impl NeedsBlocks for Step {
    fn blocks(&self) -> &[Block] {
        match self {
            Self::Refer(..) | Self::Store(..) => &[],
            Self::Copy(block) => block.blocks(),
            Self::Encode(blocks, _) => blocks,
        }
    }
}

impl Step {
    /// Leaves `block` where it is.
    pub fn keep(block: &Block) -> Self {
        let span = span_of(
            block.shard.position,
            block.entry.first_sample + block.part.start as u64,
            &block.entry.info,
        );
        Self::Refer(block.track, Span { count: block.part.len() as u64, ..span })
    }

    pub fn edit(block: Block, edit: impl FnOnce(&Samples) -> Result<Samples> + Send + 'static) -> Self {
        Self::Encode(vec![block], Box::new(|rows| Ok(vec![edit(&rows[0])?])))
    }
}

/// Carries out steps.
pub(super) struct Repacker<'a> {
    pub source: &'a Dataset,
    /// Those of the new version. Each has the position that it has in the source.
    pub tracks: Vec<Track>,
    pub schema: &'a Schema,
    /// The blocks to point at, if a step gives an equal one.
    pub catalog: Arc<Catalog>,
    /// Whether each shard holds one track, and ends when it is full. If not, all blocks go into one.
    pub ends_shards: bool,
}

impl<'a> Repacker<'a> {
    pub fn new(source: &'a Dataset, tracks: Vec<Track>) -> Self {
        Self { source, tracks, schema: source.columns(), catalog: Arc::default(), ends_shards: true }
    }

    /// Gives the blocks of `steps` to `packer`. They come one track after another.
    pub fn run(self, steps: impl Iterator<Item = Result<Step>>, packer: &mut Packer) -> Result<()> {
        let Self { source, tracks, schema, catalog, ends_shards } = self;
        packer.set_tracks(tracks.clone());
        let (schema, usual) = (schema.clone(), ShardOptions::like(source.outline()).compression);
        let work = move |fetched: &mut Fetched, step: Step| match step {
            Step::Refer(track, span) => Ok((track, vec![Placement::Reuse(span)])),
            Step::Store(track, block) => Ok((track, vec![Placement::Store(block)])),
            Step::Copy(block) => Ok((
                block.track,
                vec![Placement::Store(Encoded { info: block.entry.info, bytes: fetched.checked(&block)? })],
            )),
            Step::Encode(blocks, edit) => {
                let rows = edit(blocks.iter().map(|block| fetched.decode(block)).collect::<Result<_>>()?)?;
                let is_raw = blocks.iter().all(|block| block.entry.info.codec == Codec::Raw);
                let (track, compression) = (blocks[0].track, if is_raw { Compression::None } else { usual });
                let encoded = encode(rows, &tracks[track].role, &schema, compression)?;
                Ok((track, encoded.into_iter().map(Placement::Store).collect()))
            }
        };
        let (mut reuse, mut current) = (Reuse::new(catalog), 0);
        for done in read::map_fetched(source, steps, work) {
            let (track, placements) = done?;
            if track != current {
                packer.place(std::mem::replace(&mut current, track), reuse.end_stretch())?;
            }
            for placement in placements {
                match placement {
                    Placement::Reuse(span) => packer.refer(track, span),
                    Placement::Store(block) => {
                        source.context().observer.advance(block.bytes.len() as u64);
                        if ends_shards && (packer.is_full() || packer.is_busy_with_others(track)) {
                            packer.end_shards(None)?;
                        }
                        packer.place(track, reuse.push(block.info, block)?)?;
                    }
                }
            }
        }
        packer.place(current, reuse.end_stretch())
    }
}

/// The members of `rows`, counted from the row `first`.
pub(super) fn offsets(rows: impl Iterator<Item = u64>, first: u64) -> Vec<u32> {
    rows.map(|row| u32::try_from(row - first).unwrap_or(u32::MAX)).collect()
}

/// The tracks of `snapshot` once the rows that are no samples are gone.
pub(super) fn thinned_tracks(snapshot: &Snapshot) -> Vec<Track> {
    let thinned = |track: &Track| Track::new(track.role.clone(), snapshot.samples_in(&track.rows()).start);
    snapshot.all_tracks().iter().map(thinned).collect()
}

/// Steps that leave out the rows of `source` that are no samples. `intact` plans the blocks that lose none.
///
/// What is left of neighbouring blocks is joined, until it is about as large as one of them was.
pub(super) fn thinning<'a>(
    source: &'a Dataset,
    snapshot: &'a Snapshot,
    intact: impl Fn(Block) -> Step + 'a,
) -> impl Iterator<Item = Result<Step>> + 'a {
    let kept = move |rows: &Range<u64>| {
        snapshot.selection.as_ref().map_or(rows.end - rows.start, |kept| kept.count(rows))
    };
    let is_intact = move |block: &Block| block.is_whole() && kept(&block.rows()) == block.part.len() as u64;
    let is_gone = move |block: &Result<Block>| block.as_ref().is_ok_and(|block| kept(&block.rows()) == 0);
    let mut blocks = read::blocks(source).filter(move |block| !is_gone(block)).peekable();
    // Whether a column has a track of its own must stay the same throughout a block.
    let stretch = move |row: u64| {
        snapshot
            .tracks
            .iter()
            .flat_map(|track| [track.first, track.rows().end])
            .filter(|border| *border <= row)
            .max()
    };
    std::iter::from_fn(move || {
        Some(blocks.next()?.map(|first| {
            if is_intact(&first) {
                return intact(first);
            }
            let (most_rows, place) =
                (u64::from(first.entry.info.samples), (first.track, stretch(first.first_row)));
            let share =
                |block: &Block| block.raw_bytes() * kept(&block.rows()) / u64::from(block.entry.info.samples);
            let (mut rows, mut bytes, mut read_bytes) =
                (kept(&first.rows()), share(&first), first.raw_bytes());
            let (enough_bytes, mut group) = (first.raw_bytes() / 3 * 2, vec![first]);
            while bytes < enough_bytes
                && read_bytes < MOST_JOINED_BYTES
                && let Some(Ok(block)) = blocks.next_if(|next| {
                    next.as_ref().is_ok_and(|next| {
                        let fits = rows + kept(&next.rows()) <= (2 * most_rows).min(MAX_BLOCK_SAMPLES.into());
                        fits && !is_intact(next)
                            && (next.track, stretch(next.first_row)) == place
                            && next.raw_bytes() < MOST_JOINED_BYTES
                    })
                })
            {
                (rows, bytes, read_bytes) =
                    (rows + kept(&block.rows()), bytes + share(&block), read_bytes + block.raw_bytes());
                group.push(block);
            }
            let picks = |block: &Block| match &snapshot.selection {
                Some(kept) => UInt32Array::from(offsets(kept.within(block.rows()), block.first_row)),
                None => UInt32Array::from(offsets(block.rows(), block.first_row)),
            };
            let picks = Vec::from_iter(group.iter().map(picks));
            Step::Encode(
                group,
                Box::new(move |rows| {
                    rows.iter().zip(&picks).map(|(rows, picks)| Ok(rows.take(picks)?)).collect()
                }),
            )
        }))
    })
}
