//! From samples to blocks, and from blocks to byte ranges. Nothing here does I/O.

use std::ops::Range;

use shardctl_format::Hash;
use shardctl_format::index::Entry;
use shardctl_format::manifest::Span;

use crate::base::error::Result;
use crate::dataset::ShardRef;

/// Reading through a gap of this size is cheaper than another request.
const LARGEST_GAP: u64 = 256 << 10;

/// A block, and the part of it that is wanted.
#[derive(Clone, Debug)]
pub(crate) struct Block {
    pub shard: ShardRef,
    pub entry: Entry,
    /// The wanted rows.
    pub rows: Range<usize>,
    /// The number that the first of them has in the dataset.
    pub first_sample: u64,
}

impl Block {
    /// The numbers that the wanted samples have in the dataset.
    pub fn samples(&self) -> Range<u64> {
        self.first_sample..self.first_sample + self.rows.len() as u64
    }

    /// The row of the whole block that is one of [`Self::samples`].
    pub fn row_of(&self, sample: u64) -> u32 {
        u32::try_from(self.rows.start as u64 + (sample - self.first_sample)).unwrap_or(u32::MAX)
    }

    /// The hash of its stored bytes, which is also its name in a cache.
    pub fn checksum(&self) -> &Hash {
        &self.entry.info.checksum
    }

    /// Tells it from the dataset's other blocks, even from those with the same content.
    pub fn address(&self) -> (usize, u64) {
        (self.shard.position, self.entry.offset)
    }

    pub fn stored_bytes(&self) -> u64 {
        self.entry.info.stored_bytes.into()
    }

    pub fn raw_bytes(&self) -> u64 {
        self.entry.info.raw_bytes.into()
    }
}

/// The part of `samples` that lies in `span`, as numbers within its shard. `start` is the span's first
/// sample in the dataset.
pub(super) fn within_shard(start: u64, span: &Span, samples: &Range<u64>) -> Range<u64> {
    let in_shard = |sample: u64| span.first + sample.saturating_sub(start).min(span.count);
    in_shard(samples.start)..in_shard(samples.end)
}

/// Those of `entries` that hold the samples `wanted` of their shard. The first of these samples has
/// the number `first_sample` in the dataset.
pub(super) fn blocks_of(
    shard: &ShardRef,
    entries: &[Entry],
    wanted: &Range<u64>,
    first_sample: u64,
) -> Vec<Block> {
    let block = |entry: &Entry| {
        let held = entry.samples();
        let row = |sample: u64| usize::try_from(sample.clamp(held.start, held.end) - held.start).unwrap_or(0);
        Block {
            shard: shard.clone(),
            entry: *entry,
            rows: row(wanted.start)..row(wanted.end),
            first_sample: first_sample + held.start.saturating_sub(wanted.start),
        }
    };
    let first = entries.partition_point(|entry| entry.samples().end <= wanted.start);
    entries[first..].iter().take_while(|entry| entry.first_sample < wanted.end).map(block).collect()
}

/// Blocks that lie side by side, some or all of which are wanted now.
#[derive(Clone)]
pub(super) struct Group {
    pub blocks: Vec<Block>,
    /// Positions in `blocks`.
    pub wanted: Vec<usize>,
    /// Whether this reader will come back for the other blocks. If so, a request fetches them into
    /// the cache too. If not, they are other ranks' work, and no byte of them is fetched.
    pub needs_the_rest: bool,
}

impl Group {
    pub fn all_of(blocks: Vec<Block>) -> Self {
        Self { wanted: (0..blocks.len()).collect(), blocks, needs_the_rest: true }
    }

    pub fn wanted_blocks(&self) -> impl Iterator<Item = &Block> {
        self.wanted.iter().map(|at| &self.blocks[*at])
    }

    pub fn stored_bytes(&self) -> u64 {
        self.wanted_blocks().map(Block::stored_bytes).sum()
    }

    pub fn raw_bytes(&self) -> u64 {
        self.wanted_blocks().map(Block::raw_bytes).sum()
    }

    /// The same for all who read these blocks, whichever of them they want.
    pub fn key(&self) -> Hash {
        Hash::of(&self.blocks.iter().flat_map(|block| block.checksum().0).collect::<Vec<u8>>())
    }

    /// The ranges to read for the blocks at these positions, and for each block the one that holds it.
    pub fn ranges(&self, positions: &[usize]) -> (Vec<ByteRange<'_>>, Vec<usize>) {
        let largest_gap = if self.needs_the_rest { LARGEST_GAP } else { 0 };
        let (mut ranges, mut range_of) = (Vec::<ByteRange>::new(), vec![0; positions.len()]);
        let mut in_stored_order = Vec::from_iter(positions.iter().zip(&mut range_of));
        in_stored_order.sort_unstable();
        for (position, range_of) in in_stored_order {
            let block = &self.blocks[*position];
            let bytes = block.entry.bytes();
            let continued = ranges.iter().rposition(|range| {
                range.shard.position == block.shard.position
                    && (range.bytes.end..=range.bytes.end + largest_gap).contains(&bytes.start)
            });
            *range_of = continued.unwrap_or(ranges.len());
            match continued {
                Some(at) => ranges[at].bytes.end = bytes.end,
                None => ranges.push(ByteRange { shard: &block.shard, bytes }),
            }
        }
        (ranges, range_of)
    }
}

/// What one request reads.
pub(super) struct ByteRange<'a> {
    pub shard: &'a ShardRef,
    pub bytes: Range<u64>,
}

/// `blocks` in groups. A group ends with the block that brings it to either of the sizes.
pub(super) fn in_groups(
    blocks: impl Iterator<Item = Result<Block>>,
    stored_bytes: u64,
    raw_bytes: u64,
) -> impl Iterator<Item = Result<Vec<Block>>> {
    let mut blocks = blocks.peekable();
    std::iter::from_fn(move || {
        Some(blocks.next()?.map(|first| {
            let (mut stored, mut raw) = (first.stored_bytes(), first.raw_bytes());
            let mut group = vec![first];
            while stored < stored_bytes
                && raw < raw_bytes
                && let Some(Ok(block)) = blocks.next_if(Result::is_ok)
            {
                (stored, raw) = (stored + block.stored_bytes(), raw + block.raw_bytes());
                group.push(block);
            }
            group
        }))
    })
}

#[cfg(test)]
pub(super) mod tests {
    use shardctl_format::block::{BlockInfo, Codec};

    use super::*;

    /// The blocks with `samples` of a shard whose blocks have 10 samples in 100 KB, or 400 KB raw.
    pub fn blocks(position: usize, samples: Range<u64>) -> Vec<Block> {
        let entry = |number: u64| Entry {
            first_sample: number * 10,
            offset: number * 100_000,
            info: BlockInfo {
                samples: 10,
                stored_bytes: 100_000,
                raw_bytes: 400_000,
                codec: Codec::Zstd,
                checksum: Hash::of(&number.to_le_bytes()),
            },
        };
        let shard = ShardRef { position, file: "shard".into() };
        blocks_of(&shard, &Vec::from_iter((0..20).map(entry)), &samples, samples.start)
    }

    #[test]
    fn samples_become_rows_of_blocks() {
        let span = Span { shard: 0, first: 15, count: 30, raw_bytes: 0, stored_bytes: 0 };
        assert_eq!(within_shard(100, &span, &(103..500)), 18..45);
        assert_eq!(within_shard(100, &span, &(0..101)), 15..16);
        let found =
            Vec::from_iter(blocks(0, 18..31).iter().map(|block| (block.rows.clone(), block.samples())));
        assert_eq!(found, [(8..10, 18..20), (0..10, 20..30), (0..1, 30..31)]);
    }

    #[test]
    fn a_group_ends_at_either_size() {
        let lengths = |stored, raw| {
            let groups = in_groups(blocks(0, 0..70).into_iter().map(Ok), stored, raw);
            Vec::from_iter(groups.map(|group| group.unwrap().len()))
        };
        assert_eq!(lengths(250_000, u64::MAX), [3, 3, 1]);
        assert_eq!(lengths(u64::MAX, 1_600_000), [4, 3]);
    }

    #[test]
    fn small_gaps_are_read_through_unless_they_are_another_ranks() {
        let mut group = Group::all_of([blocks(0, 0..80), blocks(1, 80..90)].concat());
        let ranges = |group: &Group| {
            let (ranges, range_of) = group.ranges(&[7, 1, 3, 0, 8]);
            (
                Vec::from_iter(ranges.iter().map(|range| range.bytes.start / 1000..range.bytes.end / 1000)),
                range_of,
            )
        };
        assert_eq!(ranges(&group), (vec![0..400, 700..800, 800..900], vec![1, 0, 0, 0, 2]));
        group.needs_the_rest = false;
        assert_eq!(ranges(&group).0, [0..200, 300..400, 700..800, 800..900]);
    }
}
