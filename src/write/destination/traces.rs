//! Shards as the traces of versions whose manifests are lost.

use std::collections::HashSet;

use shardctl_format::manifest::{CURRENT_FILE, Snapshot};
use shardctl_format::shard;

use super::{Destination, lost_race};
use crate::base::error::{Error, Result};
use crate::dataset::Dataset;
use crate::dataset::versions;
use crate::storage::{shard_files, unfinished_files};
use crate::write::Mode;
use crate::write::packer::Packer;

const ORPHANS: &str = "there are shards here that no manifest names";

impl Destination {
    /// The shards that a first version would leave for `gc` to delete, unless the caller means to.
    fn orphans(&self) -> Result<Vec<String>> {
        if self.current().is_some() || self.mode == Mode::Overwrite {
            return Ok(Vec::new());
        }
        Ok(shard_files(self.store.as_ref())?.into_iter().map(|file| file.name).collect())
    }

    /// Fails if a dataset seems to have lost all its manifests. An unfinished run would have left notes.
    pub(in crate::write) fn refuse_orphans(&self) -> Result<()> {
        let store = self.store.as_ref();
        if self.orphans()?.is_empty() || !unfinished_files(store).is_empty() {
            return Ok(());
        } else if versions::current(store)?.is_some() {
            return Err(lost_race(store));
        }
        let error = Error::data(format!("the file is missing, and {ORPHANS}")).at(store.locate(CURRENT_FILE));
        Err(error.with_help("`shardctl index` rebuilds a lost manifest; --overwrite starts anew"))
    }

    /// Only warns, since a copy of `sources` that was cut off leaves shards and no notes.
    pub fn warn_of_orphans(&self, sources: &[Dataset]) -> Result<()> {
        let mut orphans = HashSet::<String>::from_iter(self.orphans()?);
        if orphans.is_empty() {
            return Ok(());
        }
        for source in sources {
            for shard in &source.snapshot()?.shards {
                orphans.remove(&shard.file());
            }
        }
        if !orphans.is_empty() {
            let warning =
                format!("{ORPHANS}: their samples are not in the new version, and `gc` will delete them");
            self.context.observer.warn(&warning);
        }
        Ok(())
    }

    /// `copied`, with an empty shard where the trailers alone would tell `index` of other samples.
    /// With `is_new`, the caller knows that one of the shards was not here before.
    pub fn with_trace(&self, copied: Snapshot, is_new: bool) -> Result<Snapshot> {
        let stored = copied.shards.iter().map(|shard| shard.samples).fold(0, u64::saturating_add);
        let repeats = copied.content.samples() > stored;
        let brings_no_file = || {
            let is_known =
                |known: HashSet<String>| copied.shards.iter().all(|shard| known.contains(&shard.file()));
            self.current().is_some() && self.published_shards().map_or(true, is_known)
        };
        if !repeats && (is_new || !brings_no_file()) {
            return Ok(copied);
        }
        let mut packer = Packer::new(self.store.clone(), u64::MAX, copied.shards, self.current_hash());
        copied.spans.into_iter().for_each(|span| packer.refer(span));
        let mut run = shard::Run::new(copied.content, copied.schema);
        run.appended_to = self.base().map(|base| base.manifest().id());
        Ok(packer.finish(run, true)?.snapshot)
    }
}
