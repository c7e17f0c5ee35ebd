//! Opening a dataset and reading its samples.

mod blocks;
mod indexes;
mod scan;
pub(crate) mod versions;

use std::ffi::OsStr;
use std::fmt;
use std::sync::Arc;

use arrow_schema::SchemaRef;
pub(crate) use blocks::{Block, StoredBlock};
pub use scan::{Batches, Scan};
use shardctl_format::manifest::Snapshot;
use shardctl_format::{Manifest, Schema};

use crate::context::Context;
use crate::error::{Error, Result};
use crate::store::{self, Store};
use crate::text::listed;

/// One version of a dataset, open for reading. Cloning it is cheap.
///
/// Every byte that it delivers has been checked against a hash that goes back to the manifest.
#[derive(Clone)]
pub struct Dataset(Arc<Opened>);

struct Opened {
    context: Context,
    store: Arc<dyn Store>,
    manifest: Manifest,
    /// The number of the first sample of each span.
    span_starts: Vec<u64>,
    indexes: indexes::Indexes,
}

impl Dataset {
    /// Opens the dataset at `location`, which may end in `@N` or `@HASH` for an earlier version.
    pub fn open(location: impl AsRef<OsStr>) -> Result<Self> {
        Self::open_in(location.as_ref(), &Context::new(None)?)
    }

    pub(crate) fn open_in(location: &OsStr, context: &Context) -> Result<Self> {
        let (root, wanted) = versions::split(location);
        let store = store::open(root, context)?;
        let manifest = versions::load(store.as_ref(), wanted.as_ref())?;
        Ok(Self::new(context, store, manifest))
    }

    pub(crate) fn new(context: &Context, store: Arc<dyn Store>, manifest: Manifest) -> Self {
        let span_starts = manifest.snapshot().placed_spans().map(|(samples, _)| samples.start).collect();
        Self(Arc::new(Opened {
            context: context.clone(),
            store,
            manifest,
            span_starts,
            indexes: Default::default(),
        }))
    }

    /// How many samples it has.
    pub fn len(&self) -> u64 {
        self.snapshot().content.samples()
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

    /// The columns and their types.
    pub fn schema(&self) -> SchemaRef {
        self.snapshot().schema.to_arrow()
    }

    /// Reads samples in their stored order.
    pub fn scan(&self) -> Scan {
        Scan::new(self.clone())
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

    pub(crate) fn snapshot(&self) -> &Snapshot {
        self.manifest().snapshot()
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
