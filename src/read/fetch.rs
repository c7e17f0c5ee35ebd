//! Getting the stored bytes of blocks: from the disk cache, the shared cache or the store, in that order.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use bytes::Bytes;
use futures::future::try_join_all;

use super::decode::Fetched;
use super::plan::{Block, Group};
use crate::base::error::Result;
use crate::base::parallel::Pending;
use crate::dataset::{Dataset, ShardIndex, ShardRef};
use crate::storage::cache::{DiskCache, FromSource, ShardKey, SharedCache};
use crate::storage::{in_background, refetch_if_damaged, slice};

/// The wanted blocks of `group`.
///
/// Without a disk cache, the requests start at once. With one, nothing happens until somebody waits.
pub(super) fn fetch(dataset: &Dataset, group: Group) -> Pending<Fetched> {
    let blocks = match dataset.cache() {
        None => from_afar(dataset, &group, &group.wanted),
        Some(cache) => {
            let (dataset, cache) = (dataset.clone(), cache.clone());
            Pending::new(async move { through_cache(&dataset, &cache, &group).await })
        }
    };
    let dataset = dataset.clone();
    Pending::new(async move { Ok(Fetched::new(dataset, blocks.await?)) })
}

/// All of `blocks`. The requests start at once, even with a cache, and wait for no other reader.
pub(super) fn fetch_now(dataset: &Dataset, blocks: &[Block]) -> Pending<Fetched> {
    let (group, mut found, mut missing) = (Group::of(blocks, 0..blocks.len(), false), Vec::new(), Vec::new());
    for (at, block) in group.blocks.iter().enumerate() {
        match dataset.cache().and_then(|cache| from_cache(cache, block)) {
            Some(cached) => found.push(cached),
            None => missing.push(at),
        }
    }
    let (fetched, dataset) = (from_afar(dataset, &group, &missing), dataset.clone());
    Pending::new(async move { Ok(Fetched::new(dataset, found.into_iter().chain(fetched.await?))) })
}

/// A block with its stored bytes, which are not checked yet.
type StoredBlock = (Block, Bytes);

/// Puts the wanted blocks of `group` into the disk cache, or without one into the shared cache.
pub(super) async fn warm(dataset: Dataset, group: Group) -> Result<()> {
    let Some(cache) = dataset.cache() else { return fetch_checked(&dataset, &group, &group.wanted).await };
    let missing =
        || Vec::from_iter(group.wanted.iter().copied().filter(|at| lacks(cache, &group.blocks[*at])));
    if missing().is_empty() {
        return Ok(());
    }
    let _claim = cache.claim(&group.key()).await;
    fetch_checked(&dataset, &group, &missing()).await
}

async fn fetch_checked(dataset: &Dataset, group: &Group, positions: &[usize]) -> Result<()> {
    let fetched = Fetched::new(dataset.clone(), from_afar(dataset, group, positions).await?);
    positions.iter().try_for_each(|at| fetched.checked(&group.blocks[*at]).map(drop))
}

async fn through_cache(dataset: &Dataset, cache: &DiskCache, group: &Group) -> Result<Vec<StoredBlock>> {
    let mut found: Vec<Option<StoredBlock>> = group.blocks.iter().map(|_| None).collect();
    let mut finds_all = || {
        for &at in &group.wanted {
            found[at] = found[at].take().or_else(|| from_cache(cache, &group.blocks[at]));
        }
        group.wanted.iter().all(|at| found[*at].is_some())
    };
    if !finds_all() {
        let _claim = cache.claim(&group.key()).await;
        // Whoever held the claim before may have fetched them.
        if !finds_all() {
            let adds_the_rest = group.needs_the_rest && !cache.is_failing();
            let is_needed =
                |at: usize| group.wanted.contains(&at) || (adds_the_rest && lacks(cache, &group.blocks[at]));
            let missing =
                Vec::from_iter((0..found.len()).filter(|at| found[*at].is_none() && is_needed(*at)));
            let fetched = from_afar(dataset, group, &missing).await?;
            missing.into_iter().zip(fetched).for_each(|(at, block)| found[at] = Some(block));
        }
    }
    Ok(group.wanted.iter().filter_map(|at| found[*at].take()).collect())
}

/// Whether `block` belongs in the cache and is not there.
fn lacks(cache: &DiskCache, block: &Block) -> bool {
    cache.takes(block.stored_bytes()) && !cache.keep(block.checksum())
}

fn from_cache(cache: &DiskCache, block: &Block) -> Option<StoredBlock> {
    let check = |bytes: Bytes| block.entry.info.check(&bytes).ok().map(|()| bytes);
    let bytes = cache.get(block.checksum(), block.stored_bytes(), check)?;
    Some((block.clone(), bytes))
}

/// Starts the requests for the blocks at these positions of `group`: to the shared cache, and then to the store.
fn from_afar(dataset: &Dataset, group: &Group, positions: &[usize]) -> Pending<Vec<StoredBlock>> {
    let Some(shared) = dataset.shared_cache().filter(|_| !positions.is_empty()).cloned() else {
        return from_store(dataset, group, positions);
    };
    let disk = dataset.cache().cloned();
    let (dataset, group, positions) = (dataset.clone(), group.clone(), positions.to_vec());
    // In the background, so that the store is asked for what is missing before anybody waits.
    let started = in_background(async move {
        let found = from_shared(&dataset, &shared, &group, &positions).await?;
        let missing = positions.iter().zip(&found).filter(|(_, found)| found.is_none()).map(|(at, _)| *at);
        Ok((from_store(&dataset, &group, &Vec::from_iter(missing)), found))
    });
    Pending::new(async move {
        let (missing, found) = started.await?;
        if let Some(disk) = disk {
            found.iter().flatten().for_each(|(block, bytes)| disk.put(block.checksum(), bytes));
        }
        let mut missing = missing.await?.into_iter();
        Ok(found.into_iter().filter_map(|found| found.or_else(|| missing.next())).collect())
    })
}

async fn shard_key(dataset: &Dataset, shard: &ShardRef) -> Result<ShardKey> {
    Ok((&ShardIndex::open(dataset, shard.position).await?.shard).into())
}

/// Each of the blocks at these positions of `group`, if `shared` has it intact.
async fn from_shared(
    dataset: &Dataset,
    shared: &Arc<SharedCache>,
    group: &Group,
    positions: &[usize],
) -> Result<Vec<Option<StoredBlock>>> {
    let (ranges, range_of) = group.ranges(positions);
    let mut requests = Vec::with_capacity(ranges.len());
    for range in &ranges {
        requests.push(shared.read(
            shard_key(dataset, range.shard).await?,
            range.bytes.clone(),
            dataset.context(),
        ));
    }
    let replies = try_join_all(requests).await?;
    let intact = |(at, range): (&usize, usize)| {
        let block = &group.blocks[*at];
        let bytes = slice(replies[range].as_ref()?, ranges[range].bytes.start, &block.entry.bytes());
        block.entry.info.check(&bytes).ok()?;
        dataset.context().counters.shared_cache_hits.fetch_add(1, Relaxed);
        Some((block.clone(), bytes))
    };
    Ok(positions.iter().zip(range_of).map(intact).collect())
}

/// Starts the requests for the blocks at these positions of `group`. Those that arrive intact go into the caches.
fn from_store(dataset: &Dataset, group: &Group, positions: &[usize]) -> Pending<Vec<StoredBlock>> {
    let (ranges, range_of) = group.ranges(positions);
    let requests: Vec<_> = ranges
        .into_iter()
        .map(|range| (range.bytes.start, range.shard.fetch(dataset, range.bytes)))
        .collect();
    let blocks: Vec<Block> = positions.iter().map(|at| group.blocks[*at].clone()).collect();
    let dataset = dataset.clone();
    Pending::new(async move {
        let (store, cache, shared) = (dataset.store(), dataset.cache(), dataset.shared_cache());
        let mut replies = Vec::with_capacity(requests.len());
        for (start, request) in requests {
            replies.push((start, request.await?));
        }
        let (mut stored, mut to_share) = (Vec::with_capacity(blocks.len()), Vec::new());
        for (block, range) in blocks.into_iter().zip(range_of) {
            let ((start, reply), range) = (&replies[range], block.entry.bytes());
            let mut bytes = slice(reply, *start, &range);
            // Decoding checks every block. Checking here too gives a damaged one another chance.
            if store.tuning().tries > 1 || shared.is_some() {
                let check = |bytes: &[u8]| block.entry.info.check(bytes);
                let checked =
                    refetch_if_damaged(&**store, &block.shard.file, range, &mut bytes, check).await?;
                if let (Ok(()), Some(cache)) = (&checked, cache) {
                    cache.put(block.checksum(), &bytes);
                }
                if checked.is_ok() && shared.is_some() {
                    to_share.push((shard_key(&dataset, &block.shard).await?, stored.len()));
                }
            }
            stored.push((block, bytes));
        }
        let fetched = to_share.into_iter().map(|(shard, at)| {
            let (block, bytes): &StoredBlock = &stored[at];
            FromSource { shard, start: block.entry.offset, bytes, key: block.checksum() }
        });
        shared.inspect(|shared| shared.add(fetched, cache));
        Ok(stored)
    })
}
