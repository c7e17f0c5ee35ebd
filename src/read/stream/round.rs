//! The plan for a round: a run of batches whose samples fit into memory together. It does no I/O.
//!
//! In a round each piece is decoded once, and only the rows that the round wants are kept. A round
//! that covers a window of every lane wants every row. With less memory a window takes several
//! rounds, so the cost grows with window size over memory, and not with the samples in a block.

use std::collections::HashMap;
use std::ops::Range;

use super::queue::BatchId;
use crate::read::plan::Group;
use crate::read::{Block, NeedsBlocks, Piece};

/// A block this large probably ends in one large sample, since such a sample ends its block.
const LOPSIDED_BLOCK_BYTES: u64 = 1 << 20;

#[derive(Default)]
pub(super) struct Round {
    /// In the order in which they are first needed.
    pub reads: Vec<Read>,
    /// One for each piece that the round uses, and one for each unit of a packed dataset.
    pub picks: Vec<Pick>,
    pub bundles: Vec<PlannedBundle>,
}

/// Pieces that are fetched and decoded in one go.
pub(super) struct Read {
    /// The position of their dataset in the mix.
    pub source: usize,
    /// Every reader of a unit gets the same.
    pub pieces: Vec<Piece>,
    /// The position of each wanted piece, and its place in [`Round::picks`].
    pub wanted: Vec<(usize, usize)>,
    /// As in [`Group`].
    needs_the_rest: bool,
    /// The first batch that needs it.
    pub due: BatchId,
    /// In a packed dataset, the first sequence of the unit. All its pieces then fill one pick, whose rows count from here.
    pub first_sequence: Option<u64>,
}

impl Read {
    /// The blocks of its pieces.
    pub fn group(&self) -> Group {
        Group::of(&self.pieces, self.wanted.iter().map(|(piece, _)| *piece), self.needs_the_rest)
    }
}

/// The rows that a round takes from one piece.
pub(super) struct Pick {
    /// In the order in which they are due.
    pub rows: Vec<u32>,
    /// The place in [`Round::reads`] of the read that brings them.
    read: usize,
    /// About how much memory they take.
    bytes: u64,
}

/// Consecutive batches that are put together as one, so that a small batch costs only a slice.
pub(super) struct PlannedBundle {
    pub first: BatchId,
    /// For each sample, the place in [`Round::picks`] of the pick whose next row it is.
    pub picks: Vec<u32>,
    /// How many of the round's reads must be done first.
    pub reads: usize,
    bytes: u64,
}

/// The pieces of one unit of the order, and where the round has put them so far.
pub(super) enum Unit {
    Stored(StoredUnit),
    Packed(PackedUnit),
}

pub(super) struct PackedUnit {
    source: usize,
    needs_the_rest: bool,
    first_sequence: u64,
    sample_bytes: u64,
    /// They move into the read, once there is one.
    pieces: Vec<Piece>,
    /// The pieces that no sample has wanted yet: the position of each, and the sequences that have its texts.
    unwanted: Vec<(usize, Range<u64>)>,
    pick: Option<usize>,
}

pub(super) struct StoredUnit {
    source: usize,
    needs_the_rest: bool,
    groups: Vec<UnitGroup>,
    pieces: Vec<UnitPiece>,
}

struct UnitGroup {
    /// They move into the read, once there is one.
    pieces: Vec<Piece>,
    read: Option<usize>,
}

struct UnitPiece {
    /// The number of the sample after its last.
    end: u64,
    group: usize,
    /// Its position in that group.
    position: usize,
    pick: Option<usize>,
}

impl Unit {
    /// `needs_the_rest` is as in [`Group`].
    pub fn new(source: usize, groups: Vec<Vec<Piece>>, needs_the_rest: bool) -> Self {
        let mut pieces = Vec::new();
        for (group, members) in groups.iter().enumerate() {
            for (position, piece) in members.iter().enumerate() {
                pieces.push(UnitPiece { end: piece.samples().end, group, position, pick: None });
            }
        }
        let groups = groups.into_iter().map(|pieces| UnitGroup { pieces, read: None }).collect();
        Self::Stored(StoredUnit { source, needs_the_rest, groups, pieces })
    }

    /// The sequences of a packed dataset from `first_sequence` on. Each piece comes with those that have its texts.
    pub fn packed(
        source: usize,
        first_sequence: u64,
        sample_bytes: u64,
        pieces: Vec<(Piece, Range<u64>)>,
        needs_the_rest: bool,
    ) -> Self {
        let (pieces, sequences): (_, Vec<_>) = pieces.into_iter().unzip();
        let unwanted = sequences.into_iter().enumerate().collect();
        Self::Packed(PackedUnit {
            source,
            needs_the_rest,
            first_sequence,
            sample_bytes,
            pieces,
            unwanted,
            pick: None,
        })
    }
}

/// Builds a [`Round`] a batch at a time, and keeps count of the memory that it will take.
#[derive(Default)]
pub(super) struct RoundBuilder {
    pub round: Round,
    pub bytes: u64,
    pub samples: u64,
    /// By source and first row, since two units share the piece that their border lies in.
    pick_of: HashMap<(usize, u64), usize, foldhash::fast::RandomState>,
    bundle_bytes: u64,
    /// What a pick takes apart from its rows.
    pick_overhead: u64,
    /// The least that a row counts for in a bundle, where it has a place in every column, even if it is sparse.
    lightest_row: u64,
}

impl RoundBuilder {
    /// A bundle ends once it has `bundle_bytes`.
    pub fn new(columns: usize, bundle_bytes: u64) -> Self {
        let columns = columns as u64;
        Self { bundle_bytes, pick_overhead: 256 * (1 + columns), lightest_row: columns, ..Self::default() }
    }

    /// Each of `samples` is the position of its unit in `units`, and its number in its dataset.
    pub fn add_batch(&mut self, batch: BatchId, units: &mut [Unit], samples: &[(usize, u64)]) {
        let unfinished = self.round.bundles.pop_if(|bundle| bundle.bytes < self.bundle_bytes);
        let mut bundle =
            unfinished.unwrap_or(PlannedBundle { first: batch, picks: Vec::new(), reads: 0, bytes: 0 });
        for &(unit, sample) in samples {
            let (pick, bytes) = match &mut units[unit] {
                Unit::Stored(unit) => self.add_sample(batch, unit, sample),
                Unit::Packed(unit) => self.add_sequence(batch, unit, sample),
            };
            bundle.picks.push(u32::try_from(pick).unwrap_or(u32::MAX));
            bundle.reads = bundle.reads.max(self.round.picks[pick].read + 1);
            bundle.bytes += bytes.max(self.lightest_row);
        }
        self.round.bundles.push(bundle);
    }

    /// Gives the sample's pick, and about its size.
    fn add_sample(&mut self, batch: BatchId, unit: &mut StoredUnit, sample: u64) -> (usize, u64) {
        let at = unit.pieces.partition_point(|piece| piece.end <= sample);
        let number = unit.pieces[at].pick.unwrap_or_else(|| self.pick_for(batch, unit, at));
        let UnitPiece { group, position, .. } = unit.pieces[at];
        let piece = unit.groups[group].piece(position, &self.round.reads);
        let (pick, row) = (&mut self.round.picks[number], piece.row_of(sample));
        let size = piece.blocks().iter().map(|block| estimated_size(block, row)).sum::<u64>();
        // The estimates for a block's rows may add up to more than the block.
        let added = size.min(piece.blocks().iter().map(Block::raw_bytes).sum::<u64>() - pick.bytes);
        pick.rows.push(row);
        pick.bytes += added;
        self.bytes += added;
        self.samples += 1;
        (number, size)
    }

    /// As [`Self::add_sample`], in a packed dataset.
    fn add_sequence(&mut self, due: BatchId, unit: &mut PackedUnit, sequence: u64) -> (usize, u64) {
        let Round { reads, picks, .. } = &mut self.round;
        let pick = *unit.pick.get_or_insert(picks.len());
        if pick == picks.len() {
            let (pieces, first_sequence) = (std::mem::take(&mut unit.pieces), Some(unit.first_sequence));
            let PackedUnit { source, needs_the_rest, .. } = *unit;
            picks.push(Pick { rows: Vec::new(), read: reads.len(), bytes: 0 });
            reads.push(Read { source, pieces, wanted: Vec::new(), needs_the_rest, due, first_sequence });
            self.bytes += self.pick_overhead;
        }
        let needed = unit.unwanted.extract_if(.., |(_, sequences)| sequences.contains(&sequence));
        reads[picks[pick].read].wanted.extend(needed.map(|(piece, _)| (piece, pick)));
        picks[pick].rows.push(u32::try_from(sequence - unit.first_sequence).unwrap_or(u32::MAX));
        self.bytes += unit.sample_bytes;
        self.samples += 1;
        (pick, unit.sample_bytes)
    }

    /// The pick for a piece of `unit` that is used for the first time. It is made if need be.
    fn pick_for(&mut self, due: BatchId, unit: &mut StoredUnit, piece: usize) -> usize {
        let (piece, Round { reads, picks, .. }) = (&mut unit.pieces[piece], &mut self.round);
        let group = &mut unit.groups[piece.group];
        let address = group.piece(piece.position, reads).rows.start;
        let pick = *self.pick_of.entry((unit.source, address)).or_insert(picks.len());
        if pick == picks.len() {
            let read = *group.read.get_or_insert(reads.len());
            if read == reads.len() {
                let (pieces, needs_the_rest) = (std::mem::take(&mut group.pieces), unit.needs_the_rest);
                let (source, wanted) = (unit.source, Vec::new());
                reads.push(Read { source, pieces, wanted, needs_the_rest, due, first_sequence: None });
            }
            reads[read].wanted.push((piece.position, pick));
            picks.push(Pick { rows: Vec::new(), read, bytes: 0 });
            self.bytes += self.pick_overhead;
        }
        *piece.pick.insert(pick)
    }
}

impl UnitGroup {
    fn piece<'a>(&'a self, position: usize, reads: &'a [Read]) -> &'a Piece {
        &self.read.map_or(&self.pieces, |read| &reads[read].pieces)[position]
    }
}

/// An index has only the size of a whole block.
fn estimated_size(block: &Block, row: u32) -> u64 {
    let info = &block.entry.info;
    let is_large_last = block.raw_bytes() > LOPSIDED_BLOCK_BYTES
        && block.part.start + row as usize + 1 == info.samples as usize;
    if is_large_last { block.raw_bytes() } else { info.raw_bytes.div_ceil(info.samples).into() }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::read::piece::Picked;
    use crate::read::plan::tests::blocks;

    fn pieces(samples: std::ops::Range<u64>) -> Vec<Piece> {
        let piece = |block: Block| {
            let wanted = block.narrowed(&samples);
            let picked =
                Picked::Range(wanted.part.start.try_into().unwrap()..wanted.part.end.try_into().unwrap());
            Piece::new([&block].into_iter(), block.rows(), picked, wanted.first_row)
        };
        blocks(0, samples.clone()).into_iter().map(piece).collect()
    }

    #[test]
    fn each_block_is_read_once_and_a_batch_waits_only_for_its_own() {
        // The border of the units lies inside the block with the samples 20 to 29.
        let mut units = [0..25, 25..50].map(|samples| Unit::new(0, vec![pieces(samples)], true));
        let mut builder = RoundBuilder::new(1, 1);
        let batches = [[(0, 21), (0, 3)], [(1, 27), (0, 1)], [(1, 44), (0, 24)]];
        for (number, samples) in (0..).zip(&batches) {
            builder.add_batch(BatchId { epoch: 0, number }, &mut units, samples);
        }
        let Round { reads, picks, bundles } = builder.round;
        let wanted = Vec::from_iter(reads.iter().map(|read| (read.due.number, read.group().wanted)));
        assert_eq!(wanted, [(0, vec![2, 0]), (2, vec![2])]);
        assert_eq!(Vec::from_iter(picks.iter().map(|pick| &pick.rows[..])), [&[1, 7, 4][..], &[3, 1], &[4]]);
        let needs = Vec::from_iter(bundles.iter().map(|bundle| (bundle.reads, &bundle.picks[..])));
        assert_eq!(needs, [(1, &[0, 1][..]), (1, &[0, 1]), (2, &[2, 0])]);
        assert_eq!(builder.bytes, 6 * 40_000 + 3 * 512);
    }
}
