//! The block indexes of a dataset's shards, fetched as they are needed.

use std::ops::Range;
use std::sync::Arc;

use bytes::Bytes;
use quick_cache::Weighter;
use quick_cache::sync::Cache;
use shardctl_format::index::{Directory, Entry};
use shardctl_format::manifest::{SHARDS_FOLDER, Span};

use super::Dataset;
use crate::base::error::Result;

const CACHE_BYTES: u64 = 64 << 20;
/// An index up to this size costs less than the second request that a part of it would take.
const SMALL_INDEX: u64 = 16 << 10;
/// A reader with a disk cache comes back for more. Up to this many blocks, it takes whole indexes.
const FEW_BLOCKS: u64 = 1 << 16;
/// The shard that an edit adds is scattered over the dataset, so a long read fetches it just once.
const SMALL_SHARD: u64 = 2 << 20;

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Key {
    Shard(usize),
    Index(usize),
    Directory(usize),
    Page(usize, usize),
}

#[derive(Clone)]
enum Cached {
    Bytes(Bytes),
    Entries(Arc<[Entry]>),
    Directory(Arc<Directory>, u64),
}

#[derive(Clone)]
struct BySize;

impl Weighter<Key, Cached> for BySize {
    fn weight(&self, _: &Key, cached: &Cached) -> u64 {
        128 + match cached {
            Cached::Bytes(bytes) => bytes.len() as u64,
            Cached::Entries(entries) => size_of_val(&**entries) as u64,
            Cached::Directory(_, size) => *size,
        }
    }
}

pub(super) struct Indexes(Cache<Key, Cached, BySize>);

impl Default for Indexes {
    fn default() -> Self {
        // So few items are expected that the cache is not split up, and a large index fits.
        Self(Cache::with_weighter(32, CACHE_BYTES, BySize))
    }
}

impl Dataset {
    /// Every block of the shard at this position in the manifest.
    pub(crate) fn index(&self, position: usize) -> Result<Arc<[Entry]>> {
        let shard = &self.shard(position)?;
        self.remembered_entries(Key::Index(position), || {
            self.index_part(position, shard.index_range(), |bytes| shard.read_index(bytes))
        })
    }

    /// The blocks that hold `samples` of a shard. `long` says that most of the shard will be read.
    pub(super) fn entries(&self, position: usize, samples: &Range<u64>, long: bool) -> Result<Vec<Entry>> {
        let (shard, cache) = (&self.shard(position)?, &self.0.indexes.0);
        let uncached = !self.is_local() && self.cache().is_none();
        if long && uncached && shard.size <= SMALL_SHARD && !cache.contains_key(&Key::Index(position)) {
            let whole = || self.fetch_shard(position, 0..shard.size)().map(Cached::Bytes);
            self.remembered(Key::Shard(position), whole)?;
        }
        let holding = |entries: &[Entry]| {
            let first = entries.partition_point(|entry| entry.samples().end <= samples.start);
            entries[first..]
                .iter()
                .take_while(|entry| entry.first_sample < samples.end)
                .copied()
                .collect::<Vec<_>>()
        };
        let whole = shard.index_range();
        let small =
            whole.end - whole.start <= SMALL_INDEX || self.cache().is_some() && self.0.blocks <= FEW_BLOCKS;
        if long || small || cache.contains_key(&Key::Index(position)) {
            return Ok(holding(&self.index(position)?));
        }
        let directory = self.directory(position)?;
        let pages = directory.pages_for(samples);
        let read = |pages: Range<usize>| {
            self.index_part(position, directory.page_range(&pages), |bytes| {
                directory.read_pages(pages.clone(), bytes)
            })
        };
        if pages.len() > 1 {
            return Ok(holding(&read(pages)?));
        }
        Ok(holding(&self.remembered_entries(Key::Page(position, pages.start), || read(pages))?))
    }

    /// Whether the whole index that `sample` is in is at hand.
    pub(crate) fn knows_block_of(&self, sample: u64) -> bool {
        let is_known = |(_, span): (u64, Span)| self.0.indexes.0.contains_key(&Key::Index(span.shard));
        self.manifest().pages().is_none() && self.spans(sample..sample + 1).flatten().any(is_known)
    }

    /// Of many threads that want the same entries, one reads them.
    fn remembered_entries(
        &self,
        key: Key,
        read: impl FnOnce() -> Result<Vec<Entry>>,
    ) -> Result<Arc<[Entry]>> {
        match self.remembered(key, || Ok(Cached::Entries(read()?.into())))? {
            Cached::Entries(entries) => Ok(entries),
            _ => unreachable!("a key decides the kind of its value"),
        }
    }

    fn remembered(&self, key: Key, read: impl FnOnce() -> Result<Cached>) -> Result<Cached> {
        self.0.indexes.0.get_or_insert_with(&key, read)
    }

    fn directory(&self, position: usize) -> Result<Arc<Directory>> {
        let shard = &self.shard(position)?;
        let read = |bytes: &[u8]| {
            Ok(Cached::Directory(Arc::new(Directory::read(shard, bytes)?), bytes.len() as u64))
        };
        match self.remembered(Key::Directory(position), || {
            self.index_part(position, shard.directory_range(), read)
        })? {
            Cached::Directory(directory, _) => Ok(directory),
            _ => unreachable!("a key decides the kind of its value"),
        }
    }

    /// Starts to read `range` of a shard. The caller checks the bytes.
    pub(super) fn shard_bytes(&self, position: usize, range: Range<u64>) -> crate::storage::Fetch {
        if let Some(Cached::Bytes(whole)) = self.0.indexes.0.get(&Key::Shard(position)) {
            let part = super::blocks::slice(&whole, 0, &range);
            return Box::new(move || Ok(part));
        }
        self.fetch_shard(position, range)
    }

    /// As [`Self::shard_bytes`], but always from the store.
    pub(super) fn fetch_shard(&self, position: usize, range: Range<u64>) -> crate::storage::Fetch {
        match self.shard(position) {
            Ok(shard) => self.store().fetch(&shard.file(), range),
            Err(error) => Box::new(|| Err(error)),
        }
    }

    pub(crate) fn locate_shard(&self, position: usize) -> String {
        self.store().locate(&self.shard(position).map_or(SHARDS_FOLDER.to_owned(), |shard| shard.file()))
    }
}
