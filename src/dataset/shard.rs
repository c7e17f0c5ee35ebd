//! One shard of an open dataset: its bytes, and its index of blocks.

use std::ops::Range;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, LazyLock};

use bytes::Bytes;
use shardctl_format::Hash;
use shardctl_format::index::{Directory, Entry};
use shardctl_format::manifest::Shard;

use super::{Dataset, pages};
use crate::base::error::{At, Result};
use crate::base::memory_cache::{MemoryCache, Owner};
use crate::base::parallel::Pending;
use crate::base::process::Registry;
use crate::storage::cache::FromSource;
use crate::storage::{refetch_if_damaged, slice};

/// For all datasets of a process together.
const CACHE_BYTES: u64 = 64 << 20;
/// An index up to this size costs less than the second request that a part of it would take.
const SMALL_INDEX: u64 = 16 << 10;
/// A reader with a cache comes back for more. Up to this many blocks, it takes whole indexes.
const FEW_BLOCKS: u64 = 1 << 16;
/// The shard that an edit adds is scattered over the dataset, so a long read fetches it just once.
const SMALL_SHARD: u64 = 2 << 20;

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Part {
    WholeFile,
    Index,
    Directory,
    IndexPage(usize),
}

/// The dataset, the position of the shard in its manifest, and the part of the shard.
type Key = (Owner, usize, Part);

/// The parts of a dataset's shards that are in memory.
pub(super) struct IndexCache {
    owner: Owner,
    parts: Arc<MemoryCache<Key>>,
}

impl IndexCache {
    pub fn new() -> Self {
        static PARTS: Registry<(), MemoryCache<Key>> = Registry::new();
        let parts = PARTS.get((), || MemoryCache::new(CACHE_BYTES));
        Self { owner: Owner::new(), parts }
    }
}

/// Names a shard, and is cheap to copy into each of its blocks.
#[derive(Clone, Debug)]
pub(crate) struct ShardRef {
    /// Its position in the manifest.
    pub position: usize,
    /// Its path within the dataset.
    pub file: Arc<str>,
}

impl ShardRef {
    /// Starts to read `range`, from memory if the whole shard is there. The caller checks the bytes.
    pub fn fetch(&self, dataset: &Dataset, range: Range<u64>) -> Pending<Bytes> {
        let cache = &dataset.opened.indexes;
        match cache.parts.get::<Bytes>(&(cache.owner, self.position, Part::WholeFile)) {
            Some(whole) => Pending::new(async move { Ok(slice(&whole, 0, &range)) }),
            None => {
                let (fetch, file, dataset) =
                    (dataset.store().fetch(&self.file, range.clone()), self.file.clone(), dataset.clone());
                Pending::new(async move {
                    fetch
                        .await
                        .or_else(|error| dataset.rebuild_naming_samples(&file, &range, error, |_| true))
                })
            }
        }
    }
}

/// Reads as little of a shard's index as it can, and remembers what it has read.
pub(crate) struct ShardIndex<'a> {
    dataset: &'a Dataset,
    pub shard: Shard,
    pub reference: ShardRef,
}

impl<'a> ShardIndex<'a> {
    pub async fn open(dataset: &'a Dataset, position: usize) -> Result<Self> {
        let shard = pages::shard(dataset, position).await?;
        Ok(Self { dataset, reference: ShardRef { position, file: shard.file().into() }, shard })
    }

    /// Every block of the shard.
    pub async fn all(&self) -> Result<Arc<Vec<Entry>>> {
        let read = self.read(self.shard.index().range(), |bytes| self.shard.index().read(bytes));
        self.remember(Part::Index, async { read.await.map(with_size) }).await
    }

    /// A run of blocks that includes those with `samples`. `long` says that most of the shard will be read.
    pub async fn around(&self, samples: &Range<u64>, long: bool) -> Result<Arc<Vec<Entry>>> {
        let (dataset, shard, cache) = (self.dataset, &self.shard, &self.dataset.opened.indexes);
        if let Some(entries) = cache.parts.get(&self.key(Part::Index)) {
            return Ok(entries);
        }
        let fetches_anew = dataset.store().tuning().caching_pays && !dataset.is_cached();
        if long && fetches_anew && shard.size <= SMALL_SHARD {
            let whole = async { Ok((self.reference.fetch(dataset, 0..shard.size).await?, shard.size)) };
            self.remember(Part::WholeFile, whole).await?;
        }
        let is_small = shard.index().range().end - shard.index_offset <= SMALL_INDEX;
        if long || is_small || (dataset.is_cached() && dataset.block_count() <= FEW_BLOCKS) {
            return self.all().await;
        }
        let parse = |bytes: &[u8]| Ok((Directory::read(&shard.index(), bytes)?, bytes.len() as u64));
        let directory =
            self.remember(Part::Directory, self.read(shard.index().directory_range(), parse)).await?;
        let pages = directory.pages_for(samples);
        let read =
            self.read(directory.page_range(&pages), |bytes| directory.read_pages(pages.clone(), bytes));
        if pages.len() > 1 {
            return read.await.map(Arc::new);
        }
        self.remember(Part::IndexPage(pages.start), async { read.await.map(with_size) }).await
    }

    fn key(&self, part: Part) -> Key {
        (self.dataset.opened.indexes.owner, self.reference.position, part)
    }

    async fn remember<T: Send + Sync + 'static>(
        &self,
        part: Part,
        load: impl Future<Output = Result<(T, u64)>>,
    ) -> Result<Arc<T>> {
        self.dataset.opened.indexes.parts.get_or_load(&self.key(part), load).await
    }

    /// The bytes `range` of the index, through the caches. `parse` checks them.
    async fn read<T>(
        &self,
        range: Range<u64>,
        parse: impl Fn(&[u8]) -> shardctl_format::Result<T>,
    ) -> Result<T> {
        let (store, cache, file) = (&**self.dataset.store(), self.dataset.cache(), &self.reference.file);
        let name = || format!("index {} {}..{}", self.shard.index_hash, range.start, range.end);
        // Most readers of a local disk have no cache, and need no key.
        let key = LazyLock::new(|| Hash::of(name().as_bytes()));
        let mut _claim = None;
        if let Some(cache) = cache {
            let cached = || cache.get(&key, range.end - range.start, |bytes| parse(&bytes).ok());
            if let Some(part) = cached() {
                return Ok(part);
            }
            _claim = Some(cache.claim(&key).await);
            if let Some(part) = cached() {
                return Ok(part);
            }
        }
        let (shared, shard, start) = (self.dataset.shared_cache(), (&self.shard).into(), range.start);
        if let Some(shared) = shared
            && let Some(bytes) = shared.read(shard, range.clone(), self.dataset.context()).await?
            && let Ok(part) = parse(&bytes)
        {
            self.dataset.context().counters.shared_cache_hits.fetch_add(1, Relaxed);
            cache.inspect(|cache| cache.put(&key, &bytes));
            return Ok(part);
        }
        let mut bytes = self.reference.fetch(self.dataset, range.clone()).await?;
        let part = match refetch_if_damaged(store, file, range.clone(), &mut bytes, &parse)
            .await?
            .at(store.locate(file))
        {
            Ok(part) => part,
            Err(error) => {
                bytes =
                    self.dataset.rebuild_naming_samples(file, &range, error, |bytes| parse(bytes).is_ok())?;
                parse(&bytes)?
            }
        };
        cache.inspect(|cache| cache.put(&key, &bytes));
        shared.inspect(|shared| shared.add([FromSource { shard, start, bytes: &bytes, key: &key }], cache));
        Ok(part)
    }
}

fn with_size(entries: Vec<Entry>) -> (Vec<Entry>, u64) {
    let bytes = size_of_val(&entries[..]) as u64;
    (entries, bytes)
}
