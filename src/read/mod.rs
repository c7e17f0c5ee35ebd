//! Opening a dataset and reading its samples.

mod blocks;
mod cached;
pub(crate) mod gather;
mod indexes;
pub(crate) mod lists;
mod lookup;
mod options;
mod scan;
pub mod stream;
pub(crate) mod tasks;
mod timings;

use std::ffi::{OsStr, OsString};
use std::fmt;
use std::sync::Arc;

use arrow_schema::SchemaRef;
pub(crate) use blocks::{Block, StoredBlock};
pub(crate) use cached::in_groups;
pub use lookup::Lookup;
pub use options::{OpenOptions, Stats};
pub use scan::{Batches, Scan};
use shardctl_format::{Content, Manifest, Schema};

use crate::base::error::{Error, Result};
use crate::base::text::listed;
use crate::dataset::versions;
use crate::storage::Context;
use crate::storage::cache::{CacheOptions, DiskCache};
use crate::storage::{self, Store};

/// One version of a dataset, open for reading. Cloning it is cheap.
///
/// Every byte that it delivers has been checked against a hash that goes back to the manifest.
#[derive(Clone)]
pub struct Dataset(Arc<Opened>, Option<Arc<DiskCache>>);

struct Opened {
    context: Context,
    store: Arc<dyn Store>,
    manifest: Manifest,
    lists: lists::Lists,
    /// How many blocks its shards hold.
    blocks: u64,
    indexes: indexes::Indexes,
    fetch_times: timings::Timings,
}

impl Dataset {
    /// Opens the dataset at `location`, which may end in `@N` or `@HASH` for an earlier version.
    pub fn open(location: impl AsRef<OsStr>) -> Result<Self> {
        OpenOptions::new().open(location)
    }

    /// As [`Self::open_in`], with a disk cache if the dataset is not on this machine.
    pub(crate) fn open_cached(location: &OsStr, context: &Context, cache: &CacheOptions) -> Result<Self> {
        let dataset = Self::open_in(location, context)?;
        if dataset.is_local() || cache.size == Some(0) {
            return Ok(dataset);
        }
        let cache = DiskCache::new(cache, context.observer.clone());
        let cache =
            cache.inspect_err(|error| context.observer.warn(&format!("{error}, so there is no cache")));
        Ok(dataset.with_cache(cache.ok().map(Arc::new)))
    }

    pub(crate) fn open_in(location: &OsStr, context: &Context) -> Result<Self> {
        let (root, wanted) = versions::split(location);
        let store = storage::open(root, context)?;
        let manifest = versions::load(store.as_ref(), wanted.as_ref())?;
        Ok(Self::new(context, store, manifest))
    }

    pub(crate) fn new(context: &Context, store: Arc<dyn Store>, manifest: Manifest) -> Self {
        let (lists, blocks) = (lists::Lists::new(&manifest), manifest.totals().blocks);
        let (context, (indexes, fetch_times)) = (context.clone(), Default::default());
        Self(Arc::new(Opened { context, store, manifest, lists, blocks, indexes, fetch_times }), None)
    }

    pub(crate) fn with_cache(self, cache: Option<Arc<DiskCache>>) -> Self {
        Self(self.0, cache)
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
        let mut pinned = versions::split(location.as_ref()).0.to_owned();
        pinned.push(format!("@{}", self.manifest_hash()));
        pinned
    }

    /// The columns and their types.
    pub fn schema(&self) -> SchemaRef {
        self.columns().to_arrow()
    }

    /// Reads samples in their stored order.
    pub fn scan(&self) -> Scan {
        Scan::new(self.clone())
    }

    /// Reads samples by their numbers. Keep it for as long as there are more to read.
    pub fn lookup(&self) -> Lookup {
        Lookup::new(self.clone())
    }

    /// What reading it has cost so far.
    pub fn stats(&self) -> Stats {
        Stats::of(std::slice::from_ref(self))
    }

    pub(crate) fn is_local(&self) -> bool {
        self.store().folder().is_some()
    }

    pub(crate) fn cache(&self) -> Option<&Arc<DiskCache>> {
        self.1.as_ref()
    }

    pub(crate) fn context(&self) -> &Context {
        &self.0.context
    }

    pub(crate) fn store(&self) -> &Arc<dyn Store> {
        &self.0.store
    }

    pub(crate) fn manifest(&self) -> &Manifest {
        &self.0.manifest
    }

    pub(crate) fn columns(&self) -> &Schema {
        self.manifest().schema()
    }

    pub(crate) fn content(&self) -> &Content {
        self.manifest().content()
    }
}

impl fmt::Debug for Dataset {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Dataset({}@{})", self.store().locate(""), self.version())
    }
}

/// The part of `schema` that `names` choose, in their order.
pub(crate) fn choose_columns(schema: &Schema, names: &[String]) -> Result<Schema> {
    let mut chosen = schema.clone();
    chosen.columns.clear();
    for name in names {
        let known = || schema.columns.iter().map(|column| column.name.as_str());
        let column = schema.column(name).ok_or_else(|| unknown_column(name, known()))?;
        if chosen.column(name).is_none() {
            chosen.columns.push(column.clone());
        }
    }
    Ok(chosen)
}

pub(crate) fn unknown_column<'a>(name: &str, known: impl IntoIterator<Item = &'a str>) -> Error {
    Error::usage(format!("there is no column `{name}`"))
        .with_help(format!("the columns are: {}", listed(known)))
}
