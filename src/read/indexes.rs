//! The block indexes of a dataset's shards, fetched as they are needed.

use std::ops::Range;
use std::sync::Arc;

use bytes::Bytes;
use quick_cache::Weighter;
use quick_cache::sync::Cache;
use shardctl_format::index::{Directory, Entry};

use super::Dataset;
use crate::error::{At, Result};

const CACHE_BYTES: u64 = 64 << 20;
/// An index up to this size costs less than the second request that a part of it would take.
const SMALL_INDEX: u64 = 16 << 10;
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
        if let Some(Cached::Entries(entries)) = self.0.indexes.0.get(&Key::Index(position)) {
            return Ok(entries);
        }
        let shard = &self.snapshot().shards[position];
        let bytes = self.shard_bytes(position, shard.index_range())()?;
        let entries: Arc<[Entry]> = shard.read_index(&bytes).at(self.locate_shard(position))?.into();
        self.0.indexes.0.insert(Key::Index(position), Cached::Entries(entries.clone()));
        Ok(entries)
    }

    /// The blocks that hold `samples` of a shard. `long` says that most of the shard will be read.
    pub(super) fn entries(&self, position: usize, samples: &Range<u64>, long: bool) -> Result<Vec<Entry>> {
        let (shard, cache) = (&self.snapshot().shards[position], &self.0.indexes.0);
        let remote = self.store().folder().is_none();
        if long && remote && shard.size <= SMALL_SHARD && !cache.contains_key(&Key::Index(position)) {
            cache.insert(Key::Shard(position), Cached::Bytes(self.shard_bytes(position, 0..shard.size)()?));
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
        if long || whole.end - whole.start <= SMALL_INDEX || cache.contains_key(&Key::Index(position)) {
            return Ok(holding(&self.index(position)?));
        }
        let directory = self.directory(position)?;
        let pages = directory.pages_for(samples);
        let key = (pages.len() == 1).then_some(Key::Page(position, pages.start));
        if let Some(Cached::Entries(entries)) = key.and_then(|key| cache.get(&key)) {
            return Ok(holding(&entries));
        }
        let bytes = self.shard_bytes(position, directory.page_range(&pages))()?;
        let entries = directory.read_pages(pages, &bytes).at(self.locate_shard(position))?;
        if let Some(key) = key {
            cache.insert(key, Cached::Entries(entries.as_slice().into()));
        }
        Ok(holding(&entries))
    }

    fn directory(&self, position: usize) -> Result<Arc<Directory>> {
        if let Some(Cached::Directory(directory, _)) = self.0.indexes.0.get(&Key::Directory(position)) {
            return Ok(directory);
        }
        let shard = &self.snapshot().shards[position];
        let bytes = self.shard_bytes(position, shard.directory_range())()?;
        let directory = Arc::new(Directory::read(shard, &bytes).at(self.locate_shard(position))?);
        self.0
            .indexes
            .0
            .insert(Key::Directory(position), Cached::Directory(directory.clone(), bytes.len() as u64));
        Ok(directory)
    }

    /// Starts to read `range` of a shard. The caller checks the bytes.
    pub(super) fn shard_bytes(&self, position: usize, range: Range<u64>) -> crate::store::Fetch {
        if let Some(Cached::Bytes(whole)) = self.0.indexes.0.get(&Key::Shard(position)) {
            let part = super::blocks::slice(&whole, 0, &range);
            return Box::new(move || Ok(part));
        }
        self.store().fetch(&self.snapshot().shards[position].file(), range)
    }

    pub(crate) fn locate_shard(&self, position: usize) -> String {
        self.store().locate(&self.snapshot().shards[position].file())
    }
}
