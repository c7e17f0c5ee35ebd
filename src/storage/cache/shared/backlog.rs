//! Filling the shared cache in the background, with what readers have fetched from the source.

use std::collections::{HashMap, HashSet, VecDeque};
use std::ops::Range;
use std::path::PathBuf;
use std::sync::{Arc, Condvar, Mutex, PoisonError};
use std::time::{Duration, Instant};

use bytes::Bytes;
use shardctl_format::Hash;

use super::{Need, OPEN, Page, Patch, ShardKey, SharedCache};
use crate::base::error::{Error, Result};
use crate::base::parallel::spawn_thread;
use crate::base::process::lock;
use crate::storage::cache::DiskCache;
use crate::storage::{read_range, slice};

/// The memory for what waits to be written. Past half of it, bytes wait in the disk cache where they can.
const MOST_BYTES: u64 = 64 << 20;
/// About what a fill takes apart from its bytes.
const FILL_OVERHEAD: u64 = 512;
const MOST_WRITERS: usize = 8;
/// How long a process that ends waits for a cache that still takes writes.
const LONGEST_FLUSH: Duration = Duration::from_secs(30);

const NOT_FILLED: &str = "cannot add to the shared cache, so other readers may have to go to the source";

/// Bytes for one page.
struct Fill {
    /// Their offset in the shard.
    start: u64,
    content: Content,
}

enum Content {
    InMemory(Bytes),
    /// A part of an entry of the disk cache.
    OnDisk(PathBuf, Range<u64>),
}

impl Fill {
    fn weight(&self) -> u64 {
        FILL_OVERHEAD + if let Content::InMemory(bytes) = &self.content { bytes.len() as u64 } else { 0 }
    }

    /// `None` if the disk cache has evicted it meanwhile.
    fn into_patch(self) -> Option<Patch> {
        match self.content {
            Content::InMemory(bytes) => Some((self.start, bytes)),
            Content::OnDisk(path, range) => Some((self.start, read_range(&path, range).ok()?)),
        }
    }
}

#[derive(Default)]
pub(super) struct Backlog {
    state: Mutex<State>,
    shrunk: Condvar,
}

#[derive(Default)]
struct State {
    /// What comes for a page while it waits joins the same write.
    waiting: HashMap<Page, Vec<Fill>>,
    oldest_first: VecDeque<Page>,
    being_written: HashSet<Page>,
    /// The weight of all fills that wait or are being written.
    bytes: u64,
    writers: usize,
}

impl State {
    /// Two writes of one page would only get in each other's way.
    fn take(&mut self) -> Option<(Page, Vec<Fill>)> {
        let at = self.oldest_first.iter().position(|page| !self.being_written.contains(page))?;
        let page = self.oldest_first.remove(at)?;
        self.being_written.insert(page);
        self.waiting.remove_entry(&page)
    }
}

/// Checked bytes from the source.
pub(crate) struct FromSource<'a> {
    pub shard: ShardKey,
    /// Their offset in the shard.
    pub start: u64,
    pub bytes: &'a Bytes,
    /// Their name in the disk cache.
    pub key: &'a Hash,
}

impl SharedCache {
    /// Has `fetched` written later, and never waits. `disk` is the cache that it has just been put into.
    pub fn add<'a>(
        self: &Arc<Self>,
        fetched: impl IntoIterator<Item = FromSource<'a>>,
        disk: Option<&Arc<DiskCache>>,
    ) {
        let mut fetched = fetched.into_iter().peekable();
        let is_off = || self.reading.is_tripped() || self.writing.is_tripped();
        if fetched.peek().is_none() || is_off() && !self.writing.is_due_for_trial() {
            return;
        }
        let (mut state, mut failure) = (lock(&self.backlog.state), None);
        for FromSource { shard, start, bytes, key } in fetched {
            let length = bytes.len() as u64;
            let is_tight = state.bytes + length > MOST_BYTES / 2;
            let disk = disk.filter(|disk| is_tight && disk.takes(length) && !disk.is_failing());
            let weight = if disk.is_some() { 0 } else { length };
            // Whoever requires the cache waits for room.
            if self.need == Need::Optional && state.bytes > 0 && state.bytes + weight > MOST_BYTES {
                failure = Some(self.too_slow());
                continue;
            }
            for (page, part) in shard.pages(start..start + length) {
                let content = match disk {
                    Some(disk) => Content::OnDisk(disk.path(key), part.start - start..part.end - start),
                    // A slice would keep the whole reply in memory.
                    None => Content::InMemory(Bytes::copy_from_slice(&slice(bytes, start, &part))),
                };
                if !state.waiting.contains_key(&page) {
                    state.oldest_first.push_back(page);
                }
                let fill = Fill { start: part.start, content };
                state.bytes += fill.weight();
                state.waiting.entry(page).or_default().push(fill);
            }
        }
        for _ in 0..state.waiting.len().min(MOST_WRITERS - state.writers) {
            let cache = self.clone();
            match spawn_thread("shardctl-fill", move || cache.write_backlog()) {
                Ok(()) => state.writers += 1,
                Err(error) => failure = Some(error),
            }
        }
        drop(state);
        failure.inspect(|error| self.report(NOT_FILLED, error));
    }

    fn write_backlog(&self) {
        let mut state = lock(&self.backlog.state);
        while let Some((page, fills)) = state.take() {
            drop(state);
            let weight: u64 = fills.iter().map(Fill::weight).sum();
            let has_failed = !self.write(page, fills);
            state = lock(&self.backlog.state);
            state.being_written.remove(&page);
            state.bytes -= weight;
            if has_failed {
                let dropped = state.waiting.drain().flat_map(|(_, fills)| fills).map(|fill| fill.weight());
                state.bytes -= dropped.sum::<u64>();
                state.oldest_first.clear();
            }
            self.backlog.shrunk.notify_all();
        }
        state.writers -= 1;
    }

    /// Says whether it is worth going on with other pages.
    fn write(&self, page: Page, fills: Vec<Fill>) -> bool {
        let mut patches = Vec::from_iter(fills.into_iter().filter_map(Fill::into_patch));
        patches.sort_unstable_by_key(|(start, _)| *start);
        if patches.is_empty() {
            return true;
        }
        match self.pages.write(page, &patches) {
            Ok(()) => {
                self.writing.reset();
                self.writing.count_success();
                true
            }
            Err(error) => {
                self.report(NOT_FILLED, &error);
                !self.writing.count_failure()
            }
        }
    }

    fn too_slow(&self) -> Error {
        Error::environment("it takes data more slowly than the source gives it").at(self.locate())
    }

    /// Waits until at most `bytes` are left to write. It gives up if writes stall, or after `longest`.
    fn wait_for_backlog(&self, bytes: u64, longest: Duration) {
        let (started, patience) = (Instant::now(), self.long_patience());
        let mut state = lock(&self.backlog.state);
        while state.bytes > bytes && !self.reading.is_tripped() {
            let waited;
            (state, waited) =
                self.backlog.shrunk.wait_timeout(state, patience).unwrap_or_else(PoisonError::into_inner);
            if state.bytes > bytes && (waited.timed_out() || started.elapsed() > longest) {
                drop(state);
                let error = if waited.timed_out() { self.silent_for(patience) } else { self.too_slow() };
                return self.report(NOT_FILLED, &error);
            }
        }
    }

    /// Waits until there is room for more. Fails if anything could not be read or written.
    pub fn make_room(&self) -> Result<()> {
        self.wait_for_backlog(MOST_BYTES / 2, Duration::MAX);
        self.first_failure.get().cloned().map_or(Ok(()), Err)
    }

    /// As [`Self::make_room`], until all is written.
    pub fn finish(&self) -> Result<()> {
        self.make_room()?;
        self.wait_for_backlog(0, Duration::MAX);
        self.make_room()
    }
}

/// Waits until what this process has fetched is in the caches of `OpenOptions::shared_cache`.
///
/// They are filled in the background, so call this before the process ends. If a cache is too slow, it warns and
/// gives up: after 5 seconds without progress, or 30 in all.
pub fn flush_shared_caches() {
    OPEN.values().iter().for_each(|cache| cache.wait_for_backlog(0, LONGEST_FLUSH));
}
