//! The cache that all nodes of a cluster share, in a folder or a bucket.
//!
//! It holds a sparse copy of each shard: the bytes that somebody has fetched are at their offsets, and the rest
//! are zeros. So every reader finds them, whatever ranges it reads, and nobody fetches more from the source than
//! it needs. Readers check each block, and to them a hole, a torn write and damage are all just a miss.

mod backlog;
mod breaker;
mod bucket;
mod folder;
mod upkeep;

use std::ffi::{OsStr, OsString};
use std::ops::Range;
use std::sync::{Arc, Mutex, OnceLock};
use std::time::{Duration, Instant};

use backlog::Backlog;
pub(crate) use backlog::FromSource;
pub use backlog::flush_shared_caches;
use breaker::Breaker;
use bytes::Bytes;
use futures::future::join_all;
use shardctl_format::Hash;
use shardctl_format::manifest::Shard;
use tokio::sync::Semaphore;

use crate::base::error::{At, Error, Result, damage};
use crate::base::observer::Observer;
use crate::base::parallel::Pending;
use crate::base::process::{Registry, lock};
use crate::storage::{self, Context, Counters, Store, StoreOptions, runtime};

/// All that the cache makes or removes is in here, so the folder above may hold anything.
const OWN_FOLDER: &str = "shardctl-shared-1";
/// A bucket has an object for each page. Larger pages take fewer reads, and more rewriting while they fill.
const PAGE_BYTES: u64 = 512 << 10;
/// A read is timed only once it has its turn, so that a long queue does not pass for a slow cache.
const READS_AT_ONCE: usize = 32;
/// How long the cache may answer no read at all, and how far a slow source can stretch that.
const PATIENCE: Duration = Duration::from_secs(2);
const MOST_PATIENCE: Duration = Duration::from_secs(15);

static OPEN: Registry<(OsString, Need, StoreOptions, usize), SharedCache> = Registry::new();

/// How much its user depends on the cache.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) enum Need {
    /// A reader, which soon turns to the source and only warns.
    Optional,
    /// A command that is about the cache. It waits longer, and reports a failure itself.
    Required,
}

/// A shard, named by its content.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) struct ShardKey {
    /// It covers the place and the hash of every block.
    index_hash: Hash,
    /// Up to the end of the index.
    length: u64,
}

impl From<&Shard> for ShardKey {
    fn from(shard: &Shard) -> Self {
        Self { index_hash: shard.index_hash, length: shard.index().range().end }
    }
}

impl ShardKey {
    /// Its file in a folder, or the prefix of its pages in a bucket. The first digit of the hash is its bin.
    fn name(&self) -> String {
        format!("{OWN_FOLDER}/{:x}/{}", self.index_hash.0[0] >> 4, self.index_hash)
    }

    /// Each page that has some of `range`, with that part of the range.
    fn pages(self, range: Range<u64>) -> impl Iterator<Item = (Page, Range<u64>)> {
        (range.start / PAGE_BYTES..range.end.div_ceil(PAGE_BYTES)).map(move |number| {
            let page = Page { shard: self, number };
            (page, range.start.max(page.bytes().start)..range.end.min(page.bytes().end))
        })
    }
}

/// The most that one request reads or writes.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
struct Page {
    shard: ShardKey,
    number: u64,
}

impl Page {
    /// Where it lies in its shard.
    fn bytes(&self) -> Range<u64> {
        let start = self.number * PAGE_BYTES;
        start..self.shard.length.min(start.saturating_add(PAGE_BYTES))
    }
}

/// Some bytes of a shard, and the offset at which they start.
type Patch = (u64, Bytes);

/// Where pages are kept. All offsets count from the start of the shard.
trait Pages: Send + Sync {
    /// Starts to read `range`, and never blocks. A page that is missing or too short is a data error.
    fn read(&self, page: Page, range: Range<u64>) -> Pending<Bytes>;

    /// Adds `patches`, which are sorted, to what the page has.
    fn write(&self, page: Page, patches: &[Patch]) -> Result<()>;

    /// How much room one of its files takes.
    fn room_taken(&self, file: &storage::Listed) -> u64 {
        file.size
    }
}

/// One for all datasets of a process that use the same place.
pub(crate) struct SharedCache {
    store: Arc<dyn Store>,
    pages: Box<dyn Pages>,
    need: Need,
    turns: Semaphore,
    last_answer: Mutex<Option<Instant>>,
    reading: Breaker,
    writing: Breaker,
    backlog: Backlog,
    first_failure: OnceLock<Error>,
    observer: Arc<dyn Observer>,
}

impl SharedCache {
    /// It touches nothing until it is used.
    pub fn open(location: &OsStr, need: Need, context: &Context) -> Result<Arc<Self>> {
        // The counters are about the source, and the cache gives just one warning, of its own.
        let open = |location: &OsStr, retry_seconds| {
            let mut own = Context { counters: Arc::default(), ..context.unobserved() };
            if need == Need::Optional {
                own.store_options.retry_for = Some(Duration::from_secs(retry_seconds));
            }
            storage::open(location, &own).at("the shared cache")
        };
        let is_url = storage::is_url(location);
        // A mistyped URL is recognised only before it is made an absolute path.
        open(location, 0)?;
        // A trainer may change its working folder later.
        let location = if is_url { location.into() } else { std::path::absolute(location)?.into_os_string() };
        let logins = Arc::as_ptr(&context.sessions).addr();
        OPEN.try_get((location.clone(), need, context.store_options.clone(), logins), || {
            let store = open(&location, 1)?;
            let pages: Box<dyn Pages> = match is_url {
                // Stores with other options have other connections, so reads never queue behind writes.
                true => Box::new(bucket::Bucket { reads: store.clone(), writes: open(&location, 60)? }),
                false => Box::new(folder::Folder { root: location.clone().into() }),
            };
            Ok(Self {
                store,
                pages,
                need,
                turns: Semaphore::new(READS_AT_ONCE),
                last_answer: Mutex::default(),
                reading: Breaker::new(),
                writing: Breaker::new(),
                backlog: Backlog::default(),
                first_failure: OnceLock::new(),
                observer: context.observer.clone(),
            })
        })
    }

    /// Where it is, without any secret.
    pub fn locate(&self) -> String {
        self.store.locate("")
    }

    /// Starts to read `range` of a shard, with zeros for what it lacks. `None` if it has nothing, or does not answer.
    pub fn read(
        self: &Arc<Self>,
        shard: ShardKey,
        range: Range<u64>,
        reader: &Context,
    ) -> Pending<Option<Bytes>> {
        let (cache, source) = (self.clone(), reader.counters.clone());
        runtime::start(async move {
            let pages = Vec::from_iter(shard.pages(range));
            let mut found =
                join_all(pages.iter().map(|(page, part)| cache.read_page(*page, part.clone(), &source)))
                    .await;
            if found.len() == 1 || found.iter().all(Option::is_none) {
                return Ok(found.pop().flatten());
            }
            let parts = found
                .into_iter()
                .zip(pages)
                .map(|(bytes, (_, part))| bytes.unwrap_or_else(|| vec![0; part.count()].into()));
            Ok(Some(Vec::from_iter(parts).concat().into()))
        })
    }

    async fn read_page(
        self: &Arc<Self>,
        page: Page,
        range: Range<u64>,
        source: &Arc<Counters>,
    ) -> Option<Bytes> {
        let _turn = self.turns.acquire().await;
        if self.reading.is_tripped() {
            // No reader waits to learn whether the cache is back.
            if self.reading.is_due_for_trial() {
                let (cache, source) = (self.clone(), source.clone());
                tokio::spawn(async move {
                    cache.timed_read(page, range, &source).await.map(|_| cache.reading.reset())
                });
            }
            return None;
        }
        let read = self.timed_read(page, range, source).await;
        match &read {
            Ok(_) => self.reading.count_success(),
            Err(error) if self.reading.count_failure() => {
                self.report("the shared cache cannot be read, so reading goes on from the source", error);
            }
            Err(_) => {}
        }
        read.ok().flatten()
    }

    /// One read, which fails if the cache is too slow. `source` has the times of the reader's own fetches.
    async fn timed_read(&self, page: Page, range: Range<u64>, source: &Counters) -> Result<Option<Bytes>> {
        let (started, mut reading) = (Instant::now(), self.pages.read(page, range));
        let read = loop {
            if let Ok(read) = tokio::time::timeout(PATIENCE / 8, &mut reading).await {
                break read;
            }
            let answered = *lock(&self.last_answer);
            let least = if self.need == Need::Optional && answered.is_some() {
                PATIENCE
            } else {
                self.long_patience()
            };
            // If the source is slow too, as when this machine is overloaded, turning to it gains nothing.
            let patience =
                least.max(Duration::from_secs_f64(2.0 * source.fetch_times.p99()).min(MOST_PATIENCE));
            // A cache that answers other reads is busy, and gets longer.
            let silence = answered.map_or(started, |answered| answered.max(started)).elapsed();
            if silence > patience || started.elapsed() > 4 * patience {
                return Err(self.silent_for(started.elapsed()));
            }
        };
        let found = damage(read)?.ok();
        *lock(&self.last_answer) = Some(Instant::now());
        Ok(found)
    }

    /// For a write, and for the first read, which may have to log in.
    fn long_patience(&self) -> Duration {
        Duration::from_secs(if self.need == Need::Optional { 5 } else { 60 })
    }

    fn silent_for(&self, time: Duration) -> Error {
        Error::environment(format!("there was no answer for {} s", time.as_secs())).at(self.locate())
    }

    /// Only the first failure is kept, or told.
    fn report(&self, what: &str, cause: &Error) {
        let error = Error::environment(cause).with_help("--shared-cache names another folder or bucket");
        if self.first_failure.set(error).is_ok() && self.need == Need::Optional {
            self.observer.warn(&format!("{what}: {cause}"));
        }
    }
}
