//! Turning the order into rounds: runs of batches whose samples fit into memory together.
//!
//! In a round each block is decoded once, and only the rows that the round wants are kept. A round
//! that covers a window of every lane wants every row. With less memory a window takes several
//! rounds, so the cost grows with window size over memory, and not with the samples in a block.

use std::collections::HashMap;
use std::ops::Range;

use shardctl_format::order::{Draw, Order};

use super::Loader;
use super::handover::{Handover, Place};
use crate::base::error::Result;
use crate::read::tasks::{Task, in_order};
use crate::read::{Block, in_groups};

/// Batches are put together in chunks of about this size, which stays in a core's cache.
const CHUNK_BYTES: u64 = 512 << 10;
/// In stored order a block is used at once, so a long round gains nothing.
const UNSHUFFLED_ROUND_BYTES: u64 = 32 << 20;
/// The order is walked, and its indexes fetched, this far at a time.
const STRIDE_SAMPLES: usize = 4096;
const STRIDE_UNITS: usize = 64;
/// A block this large probably ends in one large sample, since such a sample ends its block.
const LOPSIDED_BLOCK_BYTES: u64 = 1 << 20;

#[derive(Default)]
pub(super) struct Round {
    /// In the order in which they are first needed.
    pub loads: Vec<Load>,
    pub pieces: Vec<Piece>,
    pub chunks: Vec<PlannedChunk>,
    pub ends_epoch: bool,
}

/// Blocks that are read in one go.
pub(super) struct Load {
    pub source: usize,
    pub group: Vec<Block>,
    /// The wanted blocks, as positions in `group`, each with the number of its piece.
    pub wanted: Vec<(usize, usize)>,
}

/// What a round wants of one block.
#[derive(Default)]
pub(super) struct Piece {
    /// In the order in which they are due.
    pub rows: Vec<u32>,
    load: usize,
    /// About how much memory the rows take.
    bytes: u64,
}

#[derive(Default)]
pub(super) struct PlannedChunk {
    pub first: Place,
    /// For each sample, the piece whose next row it is.
    pub pieces: Vec<u32>,
    /// How many of the round's loads must be done first.
    pub loads: usize,
    bytes: u64,
}

/// A unit's source and first sample.
pub(super) type UnitKey = (usize, u64);

/// The blocks of a unit, and what the round has made of them so far.
struct Unit {
    groups: Vec<(Vec<Block>, Option<usize>)>,
    /// For each block: where its samples end, its group, its position there, and its piece.
    blocks: Vec<(u64, usize, usize, Option<usize>)>,
}

impl Unit {
    fn new(groups: Vec<Vec<Block>>) -> Self {
        let mut blocks = Vec::new();
        for (number, group) in groups.iter().enumerate() {
            blocks
                .extend(group.iter().enumerate().map(|(at, block)| (block.samples().end, number, at, None)));
        }
        Self { groups: groups.into_iter().map(|group| (group, None)).collect(), blocks }
    }
}

/// The groups of blocks of each of `units`. Indexes that have to be fetched are fetched together.
pub(super) fn locate<'a>(
    loader: &'a Loader,
    units: &'a [(usize, Range<u64>)],
) -> impl Iterator<Item = Result<Vec<Vec<Block>>>> + 'a {
    in_order(units.iter().cloned().map(|unit| (0, unit)), 0, |(source, samples)| -> Task<_> {
        let dataset = loader.datasets()[source].clone();
        if dataset.is_local() || dataset.knows_block_of(samples.start) {
            return Box::new(move || in_groups(dataset.blocks(samples)).collect());
        }
        dataset.read_aside(move |dataset| in_groups(dataset.blocks(samples)).collect())
    })
}

#[derive(Default)]
struct Draft {
    round: Round,
    /// Looked into for every sample.
    units: HashMap<UnitKey, usize, foldhash::fast::RandomState>,
    located: Vec<Unit>,
    /// By source, shard and offset: two units share the block that their border lies in.
    piece_of: HashMap<(usize, usize, u64), usize>,
    bytes: u64,
    samples: u64,
    /// What a piece takes apart from its rows.
    piece_overhead: u64,
}

impl Draft {
    /// Adds one batch: draws, each with the number of its unit.
    fn add_batch<'a>(&mut self, place: Place, draws: impl Iterator<Item = (&'a Draw, &'a usize)>, most: u64) {
        let open = self.round.chunks.pop_if(|chunk| chunk.bytes < most);
        let mut chunk = open.unwrap_or(PlannedChunk { first: place, ..PlannedChunk::default() });
        for (draw, unit) in draws {
            let (piece, bytes) = self.add_sample(draw, *unit);
            chunk.pieces.push(u32::try_from(piece).unwrap_or(u32::MAX));
            chunk.loads = chunk.loads.max(self.round.pieces[piece].load + 1);
            chunk.bytes += bytes;
        }
        self.round.chunks.push(chunk);
    }

    /// Gives its piece, and about its size.
    fn add_sample(&mut self, draw: &Draw, unit: usize) -> (usize, u64) {
        let (Unit { groups, blocks }, Round { loads, pieces, .. }) =
            (&mut self.located[unit], &mut self.round);
        let found = blocks.partition_point(|block| block.0 <= draw.sample);
        let (_, group, at, piece) = &mut blocks[found];
        let (group, load) = &mut groups[*group];
        let block = &group[*at];
        let number = *piece.get_or_insert_with(|| {
            *self.piece_of.entry((draw.source, block.shard, block.entry.offset)).or_insert_with(|| {
                let load = *load.get_or_insert_with(|| {
                    loads.push(Load { source: draw.source, group: group.clone(), wanted: Vec::new() });
                    loads.len() - 1
                });
                loads[load].wanted.push((*at, pieces.len()));
                pieces.push(Piece { load, ..Piece::default() });
                self.bytes += self.piece_overhead;
                pieces.len() - 1
            })
        });
        let (piece, row, info) = (&mut pieces[number], block.row_of(draw.sample), &block.entry.info);
        let raw = u64::from(info.raw_bytes);
        let lopsided = raw > LOPSIDED_BLOCK_BYTES && row + 1 == info.samples;
        let size = if lopsided { raw } else { info.raw_bytes.div_ceil(info.samples).into() };
        let more = size.min(raw - piece.bytes);
        piece.rows.push(row);
        piece.bytes += more;
        self.bytes += more;
        self.samples += 1;
        (number, size)
    }
}

pub(super) struct Planner<'a> {
    loader: &'a Loader,
    handover: &'a Handover,
    order: Order,
}

impl<'a> Planner<'a> {
    pub fn new(loader: &'a Loader, handover: &'a Handover) -> Self {
        Self { loader, handover, order: loader.order() }
    }

    /// Hands every round to `take`, in order.
    pub fn run(mut self, mut take: impl FnMut(Round) -> Result<()>) -> Result<()> {
        // The first batch has a round of its own, so that it does not wait for a long plan.
        let mut most_batches = 1;
        for epoch in self.loader.epochs() {
            let (mut next, end) = (0, self.loader.batches(epoch));
            loop {
                let (round, after) = self.round(epoch, next..end.min(next.saturating_add(most_batches)))?;
                take(Round { ends_epoch: after == end, ..round })?;
                (next, most_batches) = (after, u64::MAX);
                if next == end {
                    break;
                }
            }
        }
        Ok(())
    }

    /// A round of the first of `batches`, and the number of the batch after it.
    fn round(&mut self, epoch: u64, batches: Range<u64>) -> Result<(Round, u64)> {
        let (loader, budget) = (self.loader, self.loader.budget());
        let most_bytes =
            if loader.is_shuffled() { budget.held } else { budget.held.min(UNSHUFFLED_ROUND_BYTES) };
        let chunk_bytes = CHUNK_BYTES.min(budget.ready);
        let piece_overhead = 256 * (1 + loader.columns().arrow.fields().len() as u64);
        let mut draft = Draft { piece_overhead, ..Draft::default() };
        // From the end of the first batch, so that a round never stops just short of a window's end.
        let first = loader.step(epoch, batches.start);
        let window_end = first.and_then(|step| self.order.window_end(epoch, step.positions.end));
        let step = |batch| {
            let in_window = |end| window_end.is_none_or(|window_end| end < window_end);
            let step = loader.step(epoch, batch).filter(|_| batches.contains(&batch));
            step.filter(|step| batch == batches.start || in_window(step.positions.start))
        };
        let (mut next, mut draws, mut units) = (batches.start, Vec::new(), Vec::new());
        while step(next).is_some() {
            self.handover.check_open()?;
            let (mut ends, mut new_units) = (vec![0], Vec::new());
            draws.clear();
            units.clear();
            while draws.len() < STRIDE_SAMPLES
                && new_units.len() < STRIDE_UNITS
                && let Some(step) = step(next + ends.len() as u64 - 1)
            {
                self.order.batch(epoch, &step, &mut draws);
                for draw in &draws[units.len()..] {
                    units.push(*draft.units.entry((draw.source, draw.unit.start)).or_insert_with(|| {
                        new_units.push((draw.source, draw.unit.clone()));
                        draft.located.len() + new_units.len() - 1
                    }));
                }
                ends.push(draws.len());
            }
            for groups in locate(loader, &new_units) {
                draft.located.push(Unit::new(groups?));
            }
            for &[start, end] in ends.array_windows() {
                draft.add_batch((epoch, next), draws[start..end].iter().zip(&units[start..end]), chunk_bytes);
                next += 1;
                if draft.bytes >= most_bytes || draft.samples >= budget.planned {
                    return Ok((draft.round, next));
                }
            }
        }
        Ok((draft.round, next))
    }
}
