//! Getting checked bytes from the disk cache, or else from the store and into the cache.

use std::ops::Range;
use std::time::Instant;

use bytes::Bytes;
use shardctl_format::Hash;

use super::{Block, Dataset, StoredBlock};
use crate::base::error::{At, Result};
use crate::storage::cache::DiskCache;

/// Bytes may be damaged on their way. Only damage that comes back this often is the store's.
const TRIES: usize = 3;
/// Blocks are fetched and decoded together up to this many raw bytes, which covers most units.
const GROUP_RAW_BYTES: u64 = 4 << 20;

/// `blocks` in groups that are each worth one request. Every reader of a unit gets the same groups.
pub(crate) fn in_groups(
    blocks: impl Iterator<Item = Result<Block>>,
) -> impl Iterator<Item = Result<Vec<Block>>> {
    let raw = |block: &Block| u64::from(block.entry.info.raw_bytes);
    let mut blocks = blocks.peekable();
    std::iter::from_fn(move || {
        Some(blocks.next()?.map(|first| {
            let (mut bytes, mut group) = (raw(&first), vec![first]);
            while let Some(Ok(block)) =
                blocks.next_if(|next| next.as_ref().is_ok_and(|next| bytes + raw(next) <= GROUP_RAW_BYTES))
            {
                bytes += raw(&block);
                group.push(block);
            }
            group
        }))
    })
}

fn key(block: &Block) -> &Hash {
    &block.entry.info.checksum
}

fn group_key(group: &[Block]) -> Hash {
    Hash::of(&group.iter().flat_map(|block| key(block).0).collect::<Vec<u8>>())
}

impl Dataset {
    /// The blocks at the positions `wanted` of `group`.
    ///
    /// If that takes a request, the rest of the group goes into the cache with it.
    pub(crate) fn load(&self, group: &[Block], wanted: &[usize]) -> Result<Vec<StoredBlock>> {
        let mut found: Vec<Option<StoredBlock>> = group.iter().map(|_| None).collect();
        let cache = self.cache().map(|cache| &**cache);
        let look = |found: &mut [Option<StoredBlock>], cache| {
            for &at in wanted {
                found[at] = found[at].take().or_else(|| self.cached_block(cache, &group[at]));
            }
            wanted.iter().all(|at| found[*at].is_some())
        };
        let mut _claim = None;
        if let Some(cache) = cache
            && !look(&mut found, cache)
        {
            _claim = Some(cache.claim(&group_key(group)));
            look(&mut found, cache);
        }
        let mut missing: Vec<usize> = wanted.iter().copied().filter(|at| found[*at].is_none()).collect();
        if !missing.is_empty() {
            if let Some(cache) = cache.filter(|cache| !cache.is_failing()) {
                missing
                    .extend((0..group.len()).filter(|at| found[*at].is_none() && lacks(cache, &group[*at])));
            }
            missing.sort_unstable();
            missing.dedup();
            let fetched = self.fetch_sound(missing.iter().map(|at| group[*at].clone()).collect())?;
            missing.into_iter().zip(fetched).for_each(|(at, block)| found[at] = Some(block));
        }
        Ok(wanted.iter().filter_map(|at| found[*at].take()).collect())
    }

    /// Puts `group` into the cache.
    pub(crate) fn warm(&self, group: &[Block]) -> Result<()> {
        let Some(cache) = self.cache() else { return Ok(()) };
        let missing = || group.iter().filter(|block| lacks(cache, block)).cloned().collect::<Vec<_>>();
        if missing().is_empty() {
            return Ok(());
        }
        let _claim = cache.claim(&group_key(group));
        self.fetch_sound(missing())?.into_iter().try_for_each(|block| block.checked().map(drop))
    }

    /// As [`Self::fetch_group`], but through the cache if scans use it.
    pub(super) fn start_group(
        &self,
        blocks: Vec<Block>,
    ) -> Box<dyn FnOnce() -> Result<Vec<StoredBlock>> + Send> {
        let Some(cache) = self.cache() else {
            return Box::new(self.fetch_group(blocks));
        };
        let dataset = self.clone();
        let missing: Vec<Block> = blocks.iter().filter(|block| lacks(cache, block)).cloned().collect();
        if missing.len() < blocks.len() {
            return Box::new(move || dataset.load(&blocks, &Vec::from_iter(0..blocks.len())));
        }
        let fetch = self.fetch_group(blocks);
        Box::new(move || dataset.mend_and_keep(fetch()?))
    }

    fn cached_block(&self, cache: &DiskCache, block: &Block) -> Option<StoredBlock> {
        let info = &block.entry.info;
        let bytes = cache
            .get(key(block), info.stored_bytes.into(), |bytes| info.check(&bytes).ok().map(|()| bytes))?;
        Some(StoredBlock { block: block.clone(), bytes, dataset: self.clone() })
    }

    fn fetch_sound(&self, blocks: Vec<Block>) -> Result<Vec<StoredBlock>> {
        let started = Instant::now();
        let fetched = self.fetch_group(blocks)()?;
        if self.is_local() || fetched.is_empty() {
            return Ok(fetched);
        }
        self.0.fetch_times.add(started.elapsed());
        self.mend_and_keep(fetched)
    }

    /// Fetches damaged blocks again and caches the sound ones. The others fail when decoded.
    fn mend_and_keep(&self, mut blocks: Vec<StoredBlock>) -> Result<Vec<StoredBlock>> {
        let mut sound = Vec::with_capacity(blocks.len());
        for stored in &mut blocks {
            for tries in 1..=TRIES {
                if stored.block.entry.info.check(&stored.bytes).is_ok() {
                    sound.push((*key(&stored.block), stored.bytes.clone()));
                    break;
                } else if tries < TRIES {
                    stored.bytes = self.fetch_shard(stored.block.shard, stored.block.entry.bytes())()?;
                }
            }
        }
        if let Some(cache) = self.cache().filter(|_| !sound.is_empty()) {
            cache.put(sound.iter().map(|(key, bytes)| (*key, &bytes[..])));
        }
        Ok(blocks)
    }

    /// What `read`, which checks them, makes of the bytes `range` of a shard's index.
    pub(super) fn index_part<T>(
        &self,
        position: usize,
        range: Range<u64>,
        read: impl Fn(&[u8]) -> shardctl_format::Result<T>,
    ) -> Result<T> {
        let fetch = || -> Result<(T, Bytes)> {
            let mut bytes = self.shard_bytes(position, range.clone())()?;
            for _ in 1..if self.is_local() { 1 } else { TRIES } {
                match read(&bytes) {
                    Ok(part) => return Ok((part, bytes)),
                    Err(_) => bytes = self.fetch_shard(position, range.clone())()?,
                }
            }
            Ok((read(&bytes).at(self.locate_shard(position))?, bytes))
        };
        let Some(cache) = self.cache() else { return Ok(fetch()?.0) };
        let index_hash = self.shard(position)?.index_hash;
        let key = Hash::of(format!("index {index_hash} {range:?}").as_bytes());
        let cached = || cache.get(&key, range.end - range.start, |bytes| read(&bytes).ok());
        if let Some(part) = cached() {
            return Ok(part);
        }
        let _claim = cache.claim(&key);
        if let Some(part) = cached() {
            return Ok(part);
        }
        let (part, bytes) = fetch()?;
        cache.put([(key, &bytes[..])]);
        Ok(part)
    }
}

/// Whether `block` belongs in the cache and is not there.
fn lacks(cache: &DiskCache, block: &Block) -> bool {
    cache.takes(block.entry.info.stored_bytes.into()) && !cache.keep(key(block))
}
