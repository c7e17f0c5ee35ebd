//! Filling the disk cache with the blocks that are due next.

use std::collections::HashSet;
use std::ops::Range;
use std::sync::Arc;

use super::Loader;
use super::planner::{Planner, RoundSize};
use super::queue::{BatchId, BatchQueue};
use crate::base::error::{Error, Result};
use crate::base::observer::Observer;
use crate::base::parallel::{Limit, LookAhead, Pending, each_or_error, look_ahead, spawn_thread};
use crate::dataset::Dataset;
use crate::read::fetch::warm as warm_group;
use crate::read::plan::Group;
use crate::read::scattered_reads;
use crate::storage::cache::{SharedCache, disk_bytes};

/// Nothing is decoded here, so short rounds cost little, and they start fetching sooner.
const ROUND: RoundSize = RoundSize { bytes: 32 << 20, samples: 1 << 16 };
/// Beyond this many, a block that comes again is looked for on the disk.
const REMEMBERED_BLOCKS: usize = 1 << 19;
/// The least that a read counts for, which bounds how many are kept track of.
const LIGHTEST_READ: u64 = 16 << 10;

/// Blocks to fetch in one go.
struct Read {
    /// The position of their dataset in the mix.
    source: usize,
    group: Group,
    /// The first batch that needs them.
    due: BatchId,
}

/// Goes through one epoch of a stream, and gives each block once, when it first falls due.
struct Upcoming<'a> {
    loader: &'a Loader,
    planner: Planner<'a>,
    epoch: u64,
    batches: Range<u64>,
    /// The starts of the checksums, which are what names a block in the cache.
    seen: HashSet<[u8; 8], foldhash::fast::RandomState>,
}

impl<'a> Upcoming<'a> {
    fn new(loader: &'a Loader, queue: &'a BatchQueue, epoch: u64) -> Self {
        let (planner, batches) = (Planner::new(loader, queue), 0..loader.batches(epoch));
        Self { loader, planner, epoch, batches, seen: HashSet::default() }
    }

    /// The reads of some more batches, which may be none, until the epoch is over.
    fn next_reads(&mut self) -> Option<Result<Vec<Read>>> {
        if self.batches.is_empty() {
            return None;
        } else if self.seen.len() > REMEMBERED_BLOCKS {
            self.seen.clear();
        }
        Some(self.planner.next_round(self.epoch, &mut self.batches, ROUND).map(|round| {
            let cached = round.reads.iter().filter(|read| self.loader.datasets()[read.source].is_cached());
            let mut reads = Vec::from_iter(cached.map(|read| Read {
                source: read.source,
                group: read.group(),
                due: read.due,
            }));
            reads.retain_mut(|Read { group, .. }| {
                if group.needs_the_rest {
                    group.wanted = (0..group.blocks.len()).collect();
                }
                group.wanted.retain(|at| self.seen.insert(group.blocks[*at].checksum().bytes_at(0)));
                !group.wanted.is_empty()
            });
            reads
        }))
    }
}

fn start_read(loader: &Loader, read: Read) -> Pending<()> {
    let dataset = &loader.datasets()[read.source];
    dataset.context().pool.spawn(warm_group(dataset.clone(), read.group))
}

/// Starts the thread that prefetches, if there is a cache to fill.
pub(super) fn start(loader: &Loader, queue: &Arc<BatchQueue>) -> Result<()> {
    let depth = loader.options().prefetch.min(cache_bytes(loader).unwrap_or(0) / 2);
    if depth == 0 {
        return Ok(());
    }
    let (loader, queue) = (loader.clone(), queue.clone());
    // It fails only when the stream is dropped.
    spawn_thread("shardctl-prefetch", move || drop(prefetch(&loader, &queue, depth)))
}

/// A read that fails here is left alone: it is tried again, and reported, when it is due.
fn prefetch(loader: &Loader, queue: &BatchQueue, depth: u64) -> Result<()> {
    let mut unconsumed = LookAhead::new(Limit { items: usize::MAX, bytes: depth, slow_start: false });
    let mut running = LookAhead::new(scattered_reads(loader.budget().working));
    for epoch in loader.epochs() {
        // The first batch has the link to itself. And one epoch ahead, a rank has all its lanes.
        let mut reached = queue
            .wait_for(BatchId { epoch: loader.first_epoch().max(epoch.saturating_sub(1)), number: 0 })?;
        let mut upcoming = Upcoming::new(loader, queue, epoch);
        // The first batch may have left most of its units unfetched, so they must not count as seen.
        upcoming.batches.start = u64::from(epoch == loader.first_epoch());
        while let Some(reads) = upcoming.next_reads() {
            let Ok(reads) = reads else {
                // An index cannot be had. Go on from wherever the consumer gets to past this place.
                reached = queue.wait_for(BatchId { epoch, number: upcoming.batches.start + 1 })?;
                upcoming.batches.start = if reached.epoch == epoch { reached.number } else { u64::MAX };
                continue;
            };
            for read in reads {
                let bytes = read.group.stored_bytes().max(LIGHTEST_READ);
                while unconsumed.lacks_room_for(bytes)
                    && let Some(due) = unconsumed.pop()
                {
                    queue.wait_for(due)?;
                }
                while running.is_full()
                    && let Some(oldest) = running.pop()
                {
                    let _ = queue.wait(oldest);
                }
                unconsumed.push(bytes, read.due);
                reached = queue.wait_for(reached)?;
                let in_vain = loader.datasets()[read.source].cache().is_none_or(|cache| cache.is_failing());
                if read.due > reached && !in_vain {
                    running.push(bytes, start_read(loader, read));
                }
            }
        }
    }
    // Dropping them would cancel them.
    while let Some(read) = running.pop() {
        let _ = queue.wait(read);
    }
    Ok(())
}

fn cache_bytes(loader: &Loader) -> Option<u64> {
    loader.datasets().iter().filter_map(Dataset::cache).map(|cache| cache.limit()).min()
}

/// Fetches what the first epoch of `loader` needs into the cache, in order. Says whether all fitted.
pub(crate) fn warm(loader: &Loader, observer: &dyn Observer) -> Result<bool> {
    if !loader.datasets().iter().any(|dataset| dataset.store().tuning().caching_pays) {
        observer.note("a dataset on this machine is read where it lies, so there is nothing to fetch");
        return Ok(true);
    }
    let room = cache_bytes(loader).ok_or_else(|| Error::usage("the cache is turned off"))?;
    // Going on to the brim would evict what is due first. Files take more room than their blocks.
    let (most, mut total, mut counted) = (room / 10 * 9, 0, HashSet::new());
    let never_closed = BatchQueue::new(0);
    let mut upcoming = Upcoming::new(loader, &never_closed, loader.first_epoch());
    let reads = std::iter::from_fn(|| upcoming.next_reads()).flat_map(each_or_error);
    let is_for_disk = |read: &Read| loader.datasets()[read.source].cache().is_some();
    let reads = reads.filter(|read| read.as_ref().map_or(true, is_for_disk)).take_while(|read| {
        let blocks = read.iter().flat_map(|read| read.group.wanted_blocks());
        let new = blocks.filter(|block| counted.insert(block.checksum().bytes_at::<8>(0)));
        total += new.map(|block| disk_bytes(block.stored_bytes())).sum::<u64>();
        total <= most
    });
    observer.begin("fetching", None);
    for bytes in fetch_all(loader, reads) {
        observer.advance(bytes?);
        if loader.datasets().iter().filter_map(Dataset::cache).any(|cache| cache.is_failing()) {
            return Err(Error::environment("the cache cannot be written")
                .with_help("--cache-dir names another folder"));
        }
    }
    if total > most {
        observer.warn("the cache holds only the part that is due first; --cache-size makes it larger");
    }
    Ok(total <= most)
}

/// Fetches all that the first epoch of `loader` needs into `shared`, which is the only cache of its datasets.
pub(crate) fn warm_shared(loader: &Loader, shared: &SharedCache, observer: &dyn Observer) -> Result<()> {
    let never_closed = BatchQueue::new(0);
    let mut upcoming = Upcoming::new(loader, &never_closed, loader.first_epoch());
    observer.begin("filling the shared cache", None);
    for bytes in fetch_all(loader, std::iter::from_fn(|| upcoming.next_reads()).flat_map(each_or_error)) {
        observer.advance(bytes?);
        shared.make_room()?;
    }
    shared.finish()
}

/// Carries out `reads`, several at a time, and gives the bytes of each as it ends.
fn fetch_all(
    loader: &Loader,
    reads: impl Iterator<Item = Result<Read>>,
) -> impl Iterator<Item = Result<u64>> {
    let start = move |read: Read| {
        let bytes = read.group.stored_bytes();
        (bytes, (bytes, start_read(loader, read)))
    };
    let started =
        look_ahead(scattered_reads(loader.budget().working), reads.map(move |read| read.map(start)));
    started.map(|read| read.and_then(|(bytes, read)| read.wait().map(|()| bytes)))
}
