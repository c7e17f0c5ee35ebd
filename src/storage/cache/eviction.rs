//! Taking a dataset's erased shards out of both caches.

use std::sync::Arc;

use shardctl_format::index::Entry;
use shardctl_format::manifest::Shard;

use super::{CacheOptions, DiskCache, Need, SharedCache};
use crate::base::error::Result;
use crate::storage::{Context, Store};

/// The caches that may still have what is erased.
pub(crate) struct Eviction<'a> {
    disk: Option<DiskCache>,
    shared: Option<Arc<SharedCache>>,
    options: &'a CacheOptions,
    context: &'a Context,
    /// How many files it has removed.
    pub removed: u64,
}

impl<'a> Eviction<'a> {
    pub fn new(options: &'a CacheOptions, context: &'a Context) -> Result<Self> {
        let disk = DiskCache::new(options, context).ok().filter(DiskCache::exists);
        let shared = options.shared(Need::Required, context)?;
        let mut eviction = Self { disk, shared, options, context, removed: 0 };
        eviction.in_shared(|shared| shared.check().map(|()| 0));
        Ok(eviction)
    }

    /// Whether no cache is left to remove anything from.
    pub fn is_done(&self) -> bool {
        self.disk.is_none() && self.shared.is_none()
    }

    /// Empties each cache that readers of `source` fill.
    pub fn clear(&mut self, source: &dyn Store) -> Result<()> {
        let context = self.context;
        let note = |which| {
            let why = "shards were deleted earlier whose blocks may still be cached";
            context.observer.note(&format!("{why}, so the whole {which} is cleared"));
        };
        if let Some(disk) = self.disk.take_if(|_| source.tuning().caching_pays) {
            note("cache");
            self.removed += disk.clear()?.files;
        }
        if self.shared.is_some() && self.options.shares(source) {
            note("shared cache");
            self.in_shared(|shared| Ok(shared.clear()?.files));
            self.shared = None;
        }
        Ok(())
    }

    /// Removes `shard`, whose index has `entries`.
    pub fn remove(&mut self, shard: &Shard, entries: &[Entry]) -> Result<()> {
        if let Some(disk) = &self.disk {
            for entry in entries {
                self.removed += u64::from(disk.remove(&entry.info.checksum)?);
            }
        }
        self.in_shared(|shared| shared.remove(shard.into()));
        Ok(())
    }

    /// A shared cache that is out of reach must not keep the samples in the dataset too, so that is no error.
    fn in_shared(&mut self, remove: impl FnOnce(&Arc<SharedCache>) -> Result<u64>) {
        match self.shared.as_ref().map_or(Ok(0), remove) {
            Ok(files) => self.removed += files,
            Err(error) => {
                self.shared = None;
                self.context.observer.warn(&format!(
                    "{error}, so the shared cache may keep what was erased; `shardctl cache clear` removes it"
                ));
            }
        }
    }
}
