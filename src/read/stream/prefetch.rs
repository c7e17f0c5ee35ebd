//! Filling the disk cache with the units that are due next.

use std::collections::{HashSet, VecDeque};
use std::ops::Range;
use std::sync::Arc;

use shardctl_format::order::Order;

use super::Loader;
use super::handover::{Handover, Place};
use super::plan::{UnitKey, locate};
use crate::base::error::{Error, Result};
use crate::base::observer::Observer;
use crate::base::parallel::guarded;
use crate::read::tasks::{OPEN_READS, Task, in_order, spawn};
use crate::read::{Block, Dataset};
use crate::storage::cache::disk_bytes;

/// Units are looked up this many at a time.
const STRIDE_UNITS: usize = OPEN_READS;
/// More than the units of one window of the most lanes there can be.
const REMEMBERED_UNITS: usize = 1 << 18;
/// The least that a group counts for, which bounds how many are kept track of.
const LIGHTEST_GROUP: u64 = 16 << 10;

/// Blocks of a source, and the batch that needs their unit first.
struct Due {
    place: Place,
    source: usize,
    group: Vec<Block>,
}

impl Due {
    fn bytes(&self) -> u64 {
        self.group.iter().map(|block| u64::from(block.entry.info.stored_bytes)).sum()
    }

    fn start(self, loader: &Loader) -> Task<()> {
        loader.datasets()[self.source].read_aside(move |dataset| dataset.warm(&self.group))
    }
}

/// Goes through the units of one epoch of a stream, as they fall due.
struct Walk<'a> {
    loader: &'a Loader,
    order: Order,
    next: Place,
    seen: HashSet<UnitKey>,
}

impl<'a> Walk<'a> {
    fn new(loader: &'a Loader, epoch: u64) -> Self {
        Self { loader, order: loader.order(), next: (epoch, 0), seen: HashSet::new() }
    }

    /// The groups of some more batches, which may be none, until the epoch is over.
    fn stride(&mut self) -> Option<Vec<Result<Due>>> {
        let (mut units, mut places) = (Vec::<(usize, Range<u64>)>::new(), Vec::new());
        let (mut draws, mut samples) = (Vec::new(), 0);
        if self.seen.len() > REMEMBERED_UNITS {
            self.seen.clear();
        }
        while units.len() < STRIDE_UNITS
            && samples < 1 << 16
            && let Some(step) = self.loader.step(self.next.0, self.next.1)
        {
            self.order.batch(self.next.0, &step, &mut draws);
            samples += draws.len();
            for draw in draws.drain(..) {
                let cached = self.loader.datasets()[draw.source].cache().is_some();
                if cached && self.seen.insert((draw.source, draw.unit.start)) {
                    units.push((draw.source, draw.unit));
                    places.push(self.next);
                }
            }
            self.next.1 += 1;
        }
        let mut due = Vec::new();
        for ((groups, &(source, _)), place) in locate(self.loader, &units).zip(&units).zip(places) {
            match groups {
                Ok(groups) => due.extend(groups.into_iter().map(|group| Ok(Due { place, source, group }))),
                Err(error) => due.push(Err(error)),
            }
        }
        (samples > 0).then_some(due)
    }
}

/// Starts the thread that prefetches, if there is a cache to fill.
pub(super) fn start(loader: &Loader, handover: &Arc<Handover>) -> Result<()> {
    let depth = loader.options().prefetch.min(cache_bytes(loader).unwrap_or(0) / 2);
    if depth > 0 {
        let (loader, handover) = (loader.clone(), handover.clone());
        spawn("shardctl-prefetch", move || guarded(|| prefetch(&loader, &handover, depth)))?;
    }
    Ok(())
}

/// A read that fails here is left alone: it is tried again, and reported, when it is due.
fn prefetch(loader: &Loader, handover: &Handover, depth: u64) -> Result<()> {
    let (mut ahead, mut ahead_bytes) = (VecDeque::<(Place, u64)>::new(), 0);
    let (mut reads, mut read_bytes) = (VecDeque::<(u64, Task<()>)>::new(), 0);
    let first = (loader.first_epoch(), 0);
    for epoch in loader.epochs() {
        // The first batch has the link to itself. And one epoch ahead, a rank has all its lanes.
        let mut reached = handover.wait_for(first.max((epoch.saturating_sub(1), 0)))?;
        let mut walk = Walk::new(loader, epoch);
        while let Some(stride) = walk.stride() {
            handover.check_open()?;
            for due in stride.into_iter().flatten() {
                let bytes = due.bytes().max(LIGHTEST_GROUP);
                while ahead_bytes + bytes > depth
                    && let Some((place, bytes)) = ahead.pop_front()
                {
                    handover.wait_for(place)?;
                    ahead_bytes -= bytes;
                }
                while (reads.len() >= OPEN_READS || read_bytes + bytes > loader.budget().working)
                    && let Some((bytes, read)) = reads.pop_front()
                {
                    let _ = read();
                    read_bytes -= bytes;
                }
                reached = handover.wait_for(reached)?;
                ahead.push_back((due.place, bytes));
                ahead_bytes += bytes;
                let in_vain = loader.datasets()[due.source].cache().is_none_or(|cache| cache.is_failing());
                if due.place > reached && !in_vain {
                    read_bytes += bytes;
                    reads.push_back((bytes, due.start(loader)));
                }
            }
        }
    }
    Ok(())
}

fn cache_bytes(loader: &Loader) -> Option<u64> {
    loader.datasets().iter().filter_map(Dataset::cache).map(|cache| cache.limit()).min()
}

/// Fetches what the first epoch of `loader` needs into the cache, in order. Says whether all fitted.
pub(crate) fn warm(loader: &Loader, observer: &dyn Observer) -> Result<bool> {
    if loader.datasets().iter().all(Dataset::is_local) {
        observer.note("a dataset on this machine is read where it lies, so there is nothing to fetch");
        return Ok(true);
    }
    let room = cache_bytes(loader).ok_or_else(|| Error::usage("the cache is turned off"))?;
    // Going on to the brim would evict what is due first. Files take more room than their blocks.
    let (most, mut total, mut counted) = (room / 10 * 9, 0, HashSet::new());
    let mut walk = Walk::new(loader, loader.first_epoch());
    let within = std::iter::from_fn(|| walk.stride()).flatten().take_while(|due| {
        let blocks = due.iter().flat_map(|due| &due.group).map(|block| &block.entry.info);
        let new = blocks.filter(|info| counted.insert(info.checksum.bytes_at::<8>(0)));
        total += new.map(|info| disk_bytes(info.stored_bytes.into())).sum::<u64>();
        total <= most
    });
    let start = |due: Result<Due>| -> Task<u64> {
        let started = due.map(|due| (due.bytes(), due.start(loader)));
        Box::new(|| started.and_then(|(bytes, read)| read().map(|()| bytes)))
    };
    observer.begin("fetching", None);
    for bytes in
        in_order(within.map(|due| (due.as_ref().map_or(0, Due::bytes), due)), loader.budget().working, start)
    {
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
