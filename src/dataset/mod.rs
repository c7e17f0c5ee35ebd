//! One version of a dataset: its manifest, pages and indexes. Nothing here touches a sample.

mod lineage;
pub(crate) mod location;
pub(crate) mod meanings;
mod options;
mod own_files;
pub(crate) mod pages;
pub(crate) mod parity;
mod shard;
mod stats;
pub(crate) mod versions;

use std::ffi::{OsStr, OsString};
use std::fmt;
use std::ops::Range;
use std::sync::{Arc, Once};

use arrow_schema::SchemaRef;
pub use options::OpenOptions;
pub(crate) use own_files::refuse_own_files;
pub(crate) use shard::{ShardIndex, ShardRef};
use shardctl_format::manifest::{History, Shard, Snapshot, Version};
use shardctl_format::{Bitmap, Content, Manifest, Schema};
pub use stats::Stats;

use crate::base::error::Result;
use crate::storage::cache::{CacheOptions, DiskCache, Need, SharedCache};
use crate::storage::{self, Context, Store};

/// One version of a dataset, open for reading. Cloning it is cheap.
///
/// Every byte that it delivers has been checked against a hash that goes back to the manifest.
#[derive(Clone)]
pub struct Dataset {
    opened: Arc<Opened>,
    cache: Option<Arc<DiskCache>>,
    shared_cache: Option<Arc<SharedCache>>,
    /// Whether its location ended in `@NAME`.
    is_named: bool,
    /// Whether damage is read through parity.
    uses_parity: bool,
}

/// What the clones of a dataset share.
pub(crate) struct Opened {
    context: Context,
    store: Arc<dyn Store>,
    manifest: Manifest,
    /// How many blocks its shards hold.
    blocks: u64,
    lists: pages::Lists,
    indexes: shard::IndexCache,
    warned: Once,
    recovery: parity::Recovery,
}

impl Dataset {
    /// Opens the dataset at `location`, which may end in `@N`, `@HASH` or `@NAME` for another version.
    pub fn open(location: impl AsRef<OsStr>) -> Result<Self> {
        OpenOptions::new().open(location)
    }

    /// As [`Self::open_in`], with the caches.
    pub(crate) fn open_cached(location: &OsStr, context: &Context, cache: &CacheOptions) -> Result<Self> {
        let shared = cache.shared(Need::Optional, context)?;
        let mut dataset = Self::open_in(location, context)?;
        dataset.shared_cache = shared.filter(|_| cache.shares(dataset.store().as_ref()));
        if cache.size == Some(0) {
            return Ok(dataset);
        }
        let cache = DiskCache::new(cache, context);
        if let Err(error) = &cache
            && dataset.store().tuning().caching_pays
        {
            context.observer.warn(&format!("{error}, so there is no cache"));
        }
        Ok(dataset.with_cache(cache.ok().map(Arc::new)))
    }

    pub(crate) fn open_in(location: &OsStr, context: &Context) -> Result<Self> {
        let (root, version) = location::resolve(location, context);
        let store = storage::open(root, context)?;
        let manifest = versions::load(store.as_ref(), version.as_ref())?;
        Ok(Self {
            is_named: matches!(version, Some(location::Suffix::Name(_))),
            ..Self::new(context, store, manifest)
        })
    }

    pub(crate) fn new(context: &Context, store: Arc<dyn Store>, manifest: Manifest) -> Self {
        let (lists, indexes) = (pages::Lists::new(&manifest), shard::IndexCache::new());
        let (context, blocks) = (context.clone(), manifest.totals().blocks);
        let opened = Opened {
            context,
            store,
            manifest,
            blocks,
            lists,
            indexes,
            warned: Once::new(),
            recovery: parity::Recovery::default(),
        };
        Self::of_opened(Arc::new(opened))
    }

    /// Another version in the same place, read through the same cache.
    pub(crate) fn at(&self, manifest: Manifest) -> Self {
        Self { opened: Self::new(self.context(), self.store().clone(), manifest).opened, ..self.clone() }
    }

    /// As [`Self::at`], for a snapshot that exists only in memory.
    pub(crate) fn view(&self, snapshot: Snapshot) -> Result<Self> {
        Ok(self.at(Manifest::new(snapshot, History::alone(self.version()))?))
    }

    /// A view of only the samples with these numbers, numbered anew. They are not hashed, so its id means nothing.
    pub(crate) fn only(&self, samples: &Bitmap) -> Result<Self> {
        if samples.len() == self.len() {
            return Ok(self.clone());
        }
        let mut snapshot = self.snapshot()?.clone();
        snapshot.select(snapshot.selection.as_ref().map_or(samples.clone(), |rows| rows.at_ranks(samples)));
        snapshot.contents_mut().for_each(|content| *content = Content::unknown(samples.len()));
        snapshot.ancestors.clear();
        self.view(snapshot)
    }

    pub(crate) fn with_cache(self, cache: Option<Arc<DiskCache>>) -> Self {
        Self { cache, ..self }
    }

    /// The same with `shared` as its only cache, if it has a shared cache at all.
    pub(crate) fn for_filling(self, shared: &Arc<SharedCache>) -> Self {
        Self { cache: None, shared_cache: self.shared_cache.map(|_| shared.clone()), ..self }
    }

    /// How many samples it has.
    pub fn len(&self) -> u64 {
        self.content().samples()
    }

    /// Whether it has no sample.
    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    /// The dataset id: the same for the same samples in the same order, however they are stored.
    pub fn id(&self) -> String {
        self.manifest().id().to_string()
    }

    /// The number of this version, from 1.
    pub fn version(&self) -> u64 {
        self.manifest().history().version
    }

    /// The hash of this version's manifest. `LOCATION@HASH` opens this version again.
    pub fn manifest_hash(&self) -> String {
        self.manifest().hash().to_string()
    }

    /// `location`, which this dataset was opened from, as a name for exactly this version.
    pub fn pinned(&self, location: impl AsRef<OsStr>) -> OsString {
        let mut pinned = self.context().commits.pinned(self.root(location.as_ref()));
        pinned.push(format!("@{}", self.manifest_hash()));
        pinned
    }

    /// `location`, which this dataset was opened from, without what chose the version.
    pub(crate) fn root<'a>(&self, location: &'a OsStr) -> &'a OsStr {
        let is_suffix =
            |suffix: &location::Suffix| self.is_named || !matches!(suffix, location::Suffix::Name(_));
        location::split(location).filter(|(_, suffix)| is_suffix(suffix)).map_or(location, |(root, _)| root)
    }

    /// The same for one long pass, which would push out of the cache all that training runs have put there.
    pub(crate) fn for_scanning(&self) -> Self {
        self.clone().with_cache(self.cache.clone().filter(|cache| cache.serves_scans))
    }

    /// The columns and their types.
    pub fn schema(&self) -> SchemaRef {
        self.columns().to_arrow()
    }

    /// What reading it has cost so far.
    pub fn stats(&self) -> Stats {
        Stats::of(std::slice::from_ref(self))
    }

    pub(crate) fn opened(&self) -> &Arc<Opened> {
        &self.opened
    }

    /// The dataset that `opened` belongs to, without a cache.
    pub(crate) fn of_opened(opened: Arc<Opened>) -> Self {
        Self { uses_parity: true, opened, cache: None, shared_cache: None, is_named: false }
    }

    pub(crate) fn is_named(&self) -> bool {
        self.is_named
    }

    /// The disk cache for its files, if the store is one where that pays.
    pub(crate) fn cache(&self) -> Option<&Arc<DiskCache>> {
        self.cache.as_ref().filter(|_| self.store().tuning().caching_pays)
    }

    pub(crate) fn shared_cache(&self) -> Option<&Arc<SharedCache>> {
        self.shared_cache.as_ref()
    }

    /// Whether its blocks go through either cache.
    pub(crate) fn is_cached(&self) -> bool {
        self.cache().is_some() || self.shared_cache.is_some()
    }

    /// The disk cache for what takes long to compute from it, whatever the store.
    pub(crate) fn cache_for_results(&self) -> Option<&Arc<DiskCache>> {
        self.cache.as_ref()
    }

    pub(crate) fn context(&self) -> &Context {
        &self.opened.context
    }

    pub(crate) fn store(&self) -> &Arc<dyn Store> {
        &self.opened.store
    }

    pub(crate) fn manifest(&self) -> &Manifest {
        &self.opened.manifest
    }

    pub(crate) fn columns(&self) -> &Schema {
        self.manifest().schema()
    }

    pub(crate) fn content(&self) -> &Content {
        self.manifest().content()
    }

    /// Its snapshot without the shards, spans and bitmaps, which may lie in pages.
    pub(crate) fn outline(&self) -> &Snapshot {
        self.manifest().outline()
    }

    /// The earlier versions that it keeps, and then itself.
    pub(crate) fn versions(&self) -> Result<Vec<Version>> {
        pages::versions(self.store().as_ref(), self.manifest())
    }

    /// The version that each of its names points at.
    pub(crate) fn named(&self) -> Result<Vec<(String, Self)>> {
        let names = self.manifest().history().names.iter();
        names
            .map(|(name, target)| {
                Ok((name.clone(), self.at(versions::named(self.store().as_ref(), target.hash)?)))
            })
            .collect()
    }

    /// For a message: the numbers of the samples that lie in `rows`.
    pub(crate) fn samples_in(&self, rows: &Range<u64>) -> Range<u64> {
        let selected = self.manifest().selection_pages().and_then(|_| self.snapshot().ok());
        selected.map_or(rows.clone(), |snapshot| snapshot.samples_in(rows))
    }

    pub(crate) fn block_count(&self) -> u64 {
        self.opened.blocks
    }

    /// All its shards and spans. Reading samples does without this.
    pub(crate) fn snapshot(&self) -> Result<&Snapshot> {
        pages::snapshot(self.store().as_ref(), self.manifest())
    }

    /// The shard at this position in the manifest.
    pub(crate) fn shard(&self, position: usize) -> Result<Shard> {
        futures_lite::future::block_on(pages::shard(self, position))
    }

    /// Gives advice on how the dataset is read. Streams come and go, and only the first says it.
    pub(crate) fn advise_once(&self, advice: &str) {
        let warn = || self.context().observer.warn(&format!("{}: {advice}", self.store().locate("")));
        self.opened.warned.call_once(warn);
    }
}

impl fmt::Debug for Dataset {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Dataset({}@{})", self.store().locate(""), self.version())
    }
}
