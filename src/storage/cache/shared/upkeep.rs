//! Counting and removing what the shared cache holds.

use std::sync::Arc;

use shardctl_format::Hash;

use super::{OWN_FOLDER, Page, ShardKey, SharedCache};
use crate::base::error::Result;
use crate::storage::cache::Usage;
use crate::storage::{Counters, Listed, runtime};

/// Whether a file below a bin is named as an entry is: `HASH`, or `HASH/PAGE`.
fn is_entry(name: &str) -> bool {
    let (shard, page) = name.split_once('/').unwrap_or((name, "0"));
    shard.parse::<Hash>().is_ok() && page.parse::<u64>().is_ok()
}

impl SharedCache {
    /// Fails if it does not answer, where the calls below would wait for a hung mount for good.
    pub fn check(self: &Arc<Self>) -> Result<()> {
        let (cache, shard) = (self.clone(), ShardKey { index_hash: Hash::of(&[]), length: 1 });
        runtime::start(async move {
            cache.timed_read(Page { shard, number: 0 }, 0..1, &Counters::default()).await
        })
        .wait()
        .map(drop)
    }

    pub fn usage(&self) -> Result<Usage> {
        self.visit(|_| Ok(()))
    }

    /// Removes every entry, and says what there was. Readers may be at work meanwhile.
    pub fn clear(&self) -> Result<Usage> {
        self.visit(|files| self.delete(files))
    }

    /// Removes all that it has of `shard`, and counts the files.
    pub fn remove(&self, shard: ShardKey) -> Result<u64> {
        let mut files = self.store.list(&shard.name())?;
        files.extend(self.store.stat(&shard.name())?);
        let count = files.len() as u64;
        self.delete(files).map(|()| count)
    }

    fn delete(&self, files: Vec<Listed>) -> Result<()> {
        self.store.delete(&Vec::from_iter(files.into_iter().map(|file| file.name)))
    }

    /// Counts the entries, and hands them to `then` a bin at a time.
    fn visit(&self, then: impl Fn(Vec<Listed>) -> Result<()>) -> Result<Usage> {
        let mut usage = Usage::default();
        for bin in 0..16 {
            let folder = format!("{OWN_FOLDER}/{bin:x}");
            let mut files = self.store.list(&folder)?;
            files.retain(|file| file.name.get(folder.len() + 1..).is_some_and(is_entry));
            usage.files += files.len() as u64;
            usage.bytes += files.iter().map(|file| self.pages.room_taken(file)).sum::<u64>();
            then(files)?;
        }
        Ok(usage)
    }
}
