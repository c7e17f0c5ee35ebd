//! From rows to blocks, and from blocks to byte ranges. Nothing here does I/O.

use std::collections::HashMap;
use std::ops::Range;

use foldhash::fast::RandomState;
use shardctl_format::Hash;
use shardctl_format::index::Entry;
use shardctl_format::manifest::Span;

use crate::base::error::Result;
use crate::dataset::ShardRef;

/// Reading through a gap of this size is cheaper than another request.
const LARGEST_GAP: u64 = 256 << 10;
/// Someone who is in a hurry makes more requests to put off this many bytes of a group.
const WORTH_PUTTING_OFF: u64 = 128 << 10;
/// Work that needs no block would otherwise never end a group.
const MOST_IN_A_GROUP: usize = 4096;

/// Stands for the track of a block that is a chunk.
pub(super) const NO_TRACK: usize = usize::MAX;

/// A block, and the part of it that belongs to the dataset.
#[derive(Clone, Debug)]
pub(crate) struct Block {
    pub shard: ShardRef,
    pub entry: Entry,
    /// The position of its track in the manifest.
    pub track: usize,
    /// That part, counted from the start of the block.
    pub part: Range<usize>,
    /// The row of the dataset at which the part starts.
    pub first_row: u64,
}

impl Block {
    /// The rows of the dataset that it holds.
    pub fn rows(&self) -> Range<u64> {
        self.first_row..self.first_row + self.part.len() as u64
    }

    /// Whether all of it belongs to the dataset.
    pub fn is_whole(&self) -> bool {
        self.part.len() == self.entry.info.samples as usize
    }

    /// The same block, for only those of its rows that are among `rows`.
    pub fn narrowed(&self, rows: &Range<u64>) -> Self {
        let own = self.rows();
        let [start, end] = [rows.start, rows.end].map(|row| row.clamp(own.start, own.end));
        let in_block = |row: u64| self.part.start + usize::try_from(row - own.start).unwrap_or(0);
        Self { part: in_block(start)..in_block(end), first_row: start, ..self.clone() }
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

/// A span, with the track that it belongs to and the row of the dataset at which it starts.
#[derive(Clone, Copy)]
pub(super) struct TrackSpan {
    pub track: usize,
    pub first_row: u64,
    pub span: Span,
}

impl TrackSpan {
    pub fn end(&self) -> u64 {
        self.first_row.saturating_add(self.span.count)
    }

    /// Those of `rows` that lie in it, as numbers within its shard.
    pub fn within_shard(&self, rows: &Range<u64>) -> Range<u64> {
        let in_shard = |row: u64| self.span.first + row.saturating_sub(self.first_row).min(self.span.count);
        in_shard(rows.start)..in_shard(rows.end)
    }

    /// Those of `entries`, from the index of its shard, that hold any of `rows`.
    pub fn blocks(&self, shard: &ShardRef, entries: &[Entry], rows: &Range<u64>) -> Vec<Block> {
        let (wanted, own) = (self.within_shard(rows), self.span.samples());
        let block = |entry: &Entry| {
            let held = entry.samples();
            let in_block =
                |row: u64| usize::try_from(row.clamp(held.start, held.end) - held.start).unwrap_or(0);
            Block {
                shard: shard.clone(),
                entry: *entry,
                track: self.track,
                part: in_block(own.start)..in_block(own.end),
                first_row: self.first_row + held.start.saturating_sub(own.start),
            }
        };
        let first = entries.partition_point(|entry| entry.samples().end <= wanted.start);
        entries[first..].iter().take_while(|entry| entry.first_sample < wanted.end).map(block).collect()
    }
}

/// Blocks that lie side by side, some or all of which are wanted now.
#[derive(Clone)]
pub(super) struct Group {
    pub blocks: Vec<Block>,
    /// Positions in `blocks`.
    pub wanted: Vec<usize>,
    /// Whether this reader will come back for the other blocks. If so, a request fetches them into
    /// the cache too. If not, they are other ranks' work or can wait, and no byte of them is fetched.
    pub needs_the_rest: bool,
}

impl Group {
    pub fn all_of<T: NeedsBlocks>(items: &[T]) -> Self {
        Self::of(items, 0..items.len(), true)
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

    /// The same for a reader who is in a hurry. If most of it is not wanted yet, that is left for later requests.
    pub fn urgent(self) -> Self {
        let rest = self.blocks.iter().map(Block::stored_bytes).sum::<u64>() - self.stored_bytes();
        let is_put_off = rest >= self.stored_bytes().max(WORTH_PUTTING_OFF);
        Self { needs_the_rest: self.needs_the_rest && !is_put_off, ..self }
    }

    /// The blocks of `items`, each once, of which those of the `wanted` items are wanted.
    pub fn of<T: NeedsBlocks>(
        items: &[T],
        wanted: impl IntoIterator<Item = usize>,
        needs_the_rest: bool,
    ) -> Self {
        let (mut blocks, mut positions) = (Vec::new(), HashMap::<_, _, RandomState>::default());
        for block in items.iter().flat_map(T::blocks) {
            positions.entry(block.address()).or_insert_with(|| {
                blocks.push(block.clone());
                blocks.len() - 1
            });
        }
        let wanted = wanted.into_iter().flat_map(|at| items[at].blocks());
        Self {
            blocks,
            wanted: wanted.filter_map(|block| positions.remove(&block.address())).collect(),
            needs_the_rest,
        }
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

/// Work that needs some blocks.
pub(crate) trait NeedsBlocks {
    fn blocks(&self) -> &[Block];
}

impl NeedsBlocks for Block {
    fn blocks(&self) -> &[Block] {
        std::slice::from_ref(self)
    }
}

/// `items` in groups. A group ends with the item that brings its blocks to either of the sizes.
pub(super) fn in_groups<T: NeedsBlocks>(
    items: impl Iterator<Item = Result<T>>,
    stored_bytes: u64,
    raw_bytes: u64,
) -> impl Iterator<Item = Result<Vec<T>>> {
    let mut items = items.peekable();
    std::iter::from_fn(move || {
        Some(items.next()?.map(|first| {
            let (mut stored, mut raw, mut group) = (0, 0, Vec::<T>::new());
            let mut next = Some(first);
            while let Some(item) = next.take() {
                let before = group.last().map_or(&[][..], T::blocks);
                // Only the blocks of tracks, which come first, are shared by neighbours.
                let is_new = |block: &&Block| {
                    before.len() < 2 || before.iter().take(64).all(|seen| seen.address() != block.address())
                };
                for block in item.blocks().iter().filter(is_new) {
                    (stored, raw) = (stored + block.stored_bytes(), raw + block.raw_bytes());
                }
                group.push(item);
                if stored < stored_bytes && raw < raw_bytes && group.len() < MOST_IN_A_GROUP {
                    next = items.next_if(Result::is_ok).and_then(Result::ok);
                }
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
        let span = Span { shard: position, first: 0, count: 200, raw_bytes: 0, stored_bytes: 0 };
        TrackSpan { track: 0, first_row: 0, span }.blocks(
            &shard,
            &Vec::from_iter((0..20).map(entry)),
            &samples,
        )
    }

    #[test]
    fn samples_become_rows_of_blocks() {
        let span = Span { shard: 0, first: 15, count: 30, raw_bytes: 0, stored_bytes: 0 };
        let span = TrackSpan { track: 0, first_row: 100, span };
        assert_eq!(span.within_shard(&(103..500)), 18..45);
        assert_eq!(span.within_shard(&(0..101)), 15..16);
        let narrowed = blocks(0, 18..31).into_iter().map(|block| block.narrowed(&(18..31)));
        let found = Vec::from_iter(narrowed.map(|block| (block.part.clone(), block.rows())));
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
        let mut group = Group::all_of(&[blocks(0, 0..80), blocks(1, 80..90)].concat());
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
