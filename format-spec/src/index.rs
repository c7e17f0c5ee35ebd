//! A shard's block index: pages of entries, and a directory with the hash of each page.
//!
//! The manifest has the directory's hash, so a reader can check one page without the others.

use std::ops::Range;

use crate::block::{BlockInfo, Codec};
use crate::error::{Result, damaged, require};
use crate::hash::Hash;
use crate::limits::{MAX_BLOCK_BYTES, MAX_BLOCK_SAMPLES};

/// Where the first block of a shard starts, after the header.
pub(crate) const BLOCKS_START: u64 = 16;
const ENTRY_BYTES: usize = 64;
const ENTRIES_A_PAGE: usize = 64;
const PAGE_BYTES: usize = ENTRY_BYTES * ENTRIES_A_PAGE;
const DIRECTORY_ENTRY_BYTES: usize = 40;

/// One block of a shard.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Entry {
    /// The number, within the shard, of its first sample.
    pub first_sample: u64,
    /// Where it starts in the shard.
    pub offset: u64,
    /// What it holds.
    pub info: BlockInfo,
}

impl Entry {
    /// The numbers, within the shard, of its samples.
    pub fn samples(&self) -> Range<u64> {
        self.first_sample..self.first_sample.saturating_add(self.info.samples.into())
    }

    /// Where it lies in the shard.
    pub fn bytes(&self) -> Range<u64> {
        self.offset..self.offset.saturating_add(self.info.stored_bytes.into())
    }

    fn write(&self, out: &mut Vec<u8>) {
        let BlockInfo { samples, stored_bytes, raw_bytes, codec, checksum } = self.info;
        out.extend([self.first_sample, self.offset].map(u64::to_le_bytes).as_flattened());
        out.extend([samples, stored_bytes, raw_bytes, codec as u32].map(u32::to_le_bytes).as_flattened());
        out.extend(checksum.0);
    }

    fn read(bytes: &[u8; ENTRY_BYTES]) -> Result<Self> {
        let [samples, stored_bytes, raw_bytes, codec] =
            [16, 20, 24, 28].map(|at| u32::from_le_bytes(array_at(bytes, at)));
        let codec = match codec {
            0 => Codec::Raw,
            1 => Codec::Zstd,
            other => return Err(damaged(format!("the index names an unknown codec, {other}"))),
        };
        let sized =
            (1..=MAX_BLOCK_SAMPLES).contains(&samples) && stored_bytes.max(raw_bytes) <= MAX_BLOCK_BYTES;
        require(sized, "the index has a block of an impossible size")?;
        let checksum = Hash(array_at(bytes, 32));
        Ok(Self {
            first_sample: u64::from_le_bytes(array_at(bytes, 0)),
            offset: u64::from_le_bytes(array_at(bytes, 8)),
            info: BlockInfo { samples, stored_bytes, raw_bytes, codec, checksum },
        })
    }
}

pub(crate) fn array_at<const N: usize>(bytes: &[u8], start: usize) -> [u8; N] {
    std::array::from_fn(|at| bytes[start + at])
}

/// The pages and the directory for `entries`, and the directory's hash.
pub(crate) fn write(entries: &[Entry]) -> (Vec<u8>, Hash) {
    let (mut pages, mut directory) = (Vec::new(), Vec::new());
    for page in entries.chunks(ENTRIES_A_PAGE) {
        let start = pages.len();
        page.iter().for_each(|entry| entry.write(&mut pages));
        directory.extend(page[0].first_sample.to_le_bytes());
        directory.extend(Hash::of(&pages[start..]).0);
    }
    pages.extend(&directory);
    (pages, Hash::of(&directory))
}

/// What the manifest knows of a shard's index: enough to find it and to check it.
#[derive(Clone, Copy, Debug)]
pub struct IndexRef {
    pub(crate) offset: u64,
    pub(crate) blocks: u32,
    pub(crate) samples: u64,
    pub(crate) hash: Hash,
}

impl IndexRef {
    /// Where the whole index lies: the pages, then the directory.
    pub fn range(&self) -> Range<u64> {
        self.offset..self.directory_range().end
    }

    /// Where the directory lies.
    pub fn directory_range(&self) -> Range<u64> {
        let start = self.offset.saturating_add(u64::from(self.blocks) * ENTRY_BYTES as u64);
        let pages = (self.blocks as usize).div_ceil(ENTRIES_A_PAGE);
        start..start.saturating_add((pages * DIRECTORY_ENTRY_BYTES) as u64)
    }

    /// Checks the bytes of [`Self::range`] and gives every entry.
    pub fn read(&self, bytes: &[u8]) -> Result<Vec<Entry>> {
        let split = bytes.split_at_checked(self.blocks as usize * ENTRY_BYTES);
        let (pages, directory) = split.ok_or_else(|| damaged("the index is cut short"))?;
        let directory = Directory::read(self, directory)?;
        let entries = directory.read_pages(0..directory.pages.len(), pages)?;
        let end = entries.last().map_or(BLOCKS_START, |last| last.bytes().end);
        require(end == self.offset, "the blocks do not end where the index starts")?;
        Ok(entries)
    }
}

/// The checked directory of one shard's index.
#[derive(Clone, Debug)]
pub struct Directory {
    /// The first sample and the hash of each page.
    pages: Vec<(u64, Hash)>,
    samples: u64,
    /// Where the pages lie.
    bytes: Range<u64>,
}

impl Directory {
    /// Checks the bytes of [`IndexRef::directory_range`].
    pub fn read(index: &IndexRef, bytes: &[u8]) -> Result<Self> {
        let range = index.directory_range();
        let whole = bytes.len() as u64 == range.end - range.start && Hash::of(bytes) == index.hash;
        require(whole, "the index does not match its hash")?;
        let entries = bytes.as_chunks::<DIRECTORY_ENTRY_BYTES>().0.iter();
        let pages: Vec<_> =
            entries.map(|entry| (u64::from_le_bytes(array_at(entry, 0)), Hash(array_at(entry, 8)))).collect();
        let starts = || pages.iter().map(|page| page.0).chain([index.samples]);
        let ordered = starts().next() == Some(0) && starts().is_sorted_by(|a, b| a < b);
        require(ordered, "the pages of the index are out of order")?;
        Ok(Self { pages, samples: index.samples, bytes: index.offset..range.start })
    }

    /// The pages that hold the entries for these samples of the shard.
    pub fn pages_for(&self, samples: &Range<u64>) -> Range<usize> {
        let first = self.pages.partition_point(|page| page.0 <= samples.start).saturating_sub(1);
        first..self.pages.partition_point(|page| page.0 < samples.end).max(first)
    }

    /// Where these pages lie in the shard.
    pub fn page_range(&self, pages: &Range<usize>) -> Range<u64> {
        let at = |page: usize| (self.bytes.start + (page * PAGE_BYTES) as u64).min(self.bytes.end);
        at(pages.start)..at(pages.end)
    }

    /// Checks the bytes of [`Self::page_range`] and gives the entries in them.
    pub fn read_pages(&self, pages: Range<usize>, bytes: &[u8]) -> Result<Vec<Entry>> {
        let range = self.page_range(&pages);
        require(bytes.len() as u64 == range.end - range.start, "the index is cut short")?;
        let first_sample = |page: usize| self.pages.get(page).map_or(self.samples, |page| page.0);
        let mut entries: Vec<Entry> = Vec::with_capacity(bytes.len() / ENTRY_BYTES);
        for (page, bytes) in pages.zip(bytes.chunks(PAGE_BYTES)) {
            require(Hash::of(bytes) == self.pages[page].1, "a page of the index does not match its hash")?;
            let mut next_sample = first_sample(page);
            for bytes in bytes.as_chunks().0 {
                let entry = Entry::read(bytes)?;
                let adjacent = entries.last().is_none_or(|last| last.bytes().end == entry.offset);
                let inside = entry.offset >= BLOCKS_START && entry.bytes().end <= self.bytes.start;
                require(
                    entry.first_sample == next_sample && adjacent && inside,
                    "the index has a block out of place",
                )?;
                next_sample = entry.samples().end;
                entries.push(entry);
            }
            require(
                next_sample == first_sample(page + 1),
                "the index does not add up to the shard's samples",
            )?;
        }
        Ok(entries)
    }
}
