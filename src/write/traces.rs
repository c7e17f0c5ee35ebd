//! When all manifests are lost, the shards are the only traces of a dataset. Writers respect and leave them.

use std::collections::HashSet;

use shardctl_format::manifest::{CURRENT_FILE, Snapshot};

use super::destination::lost_race;
use super::packer::Packer;
use super::{Destination, FinishedTask, Journal, Mode};
use crate::base::error::{Error, ErrorKind, Result};
use crate::dataset::{Dataset, versions};
use crate::storage::{Store, shard_files, unfinished_files, unfinished_names};

const ORPHANS: &str = "there are shards here that no manifest names";
/// A copy keeps no journal. This file shows that one was cut off, and not that a dataset was lost.
pub(super) const FIRST_COPY: &str = ".shardctl-unfinished/first-copy";

/// Whether a writer has set out to publish a first version here, so that the shards are its own.
pub(crate) fn has_unfinished_first_version(store: &dyn Store) -> Result<bool> {
    if !unfinished_names(store, |name| name == FIRST_COPY || Journal::is_of_first_version(name))?.is_empty() {
        return Ok(true);
    }
    let task = FinishedTask::files(store)?.first().map(|file| FinishedTask::read(store, file)).transpose()?;
    Ok(task.flatten().is_some_and(|task| task.started_on.is_none()))
}

/// Runs `copy`, under the sign [`FIRST_COPY`] if the destination is empty. Publishing removes the sign.
pub(super) fn signed<T>(destination: &Destination, copy: impl FnOnce() -> Result<T>) -> Result<T> {
    let store = destination.store.as_ref();
    if destination.current().is_some() || !shard_files(store)?.is_empty() {
        return copy();
    }
    store.put(FIRST_COPY, Default::default())?;
    copy().inspect_err(|error| {
        if error.kind() != ErrorKind::Environment && shard_files(store).is_ok_and(|shards| shards.is_empty())
        {
            // The first error is the one to report.
            let _ = store.delete(&[FIRST_COPY.into()]);
        }
    })
}

/// The shards that a first version would leave for `gc` to delete, unless the caller means to.
fn orphans(destination: &Destination) -> Result<HashSet<String>> {
    if destination.current().is_some() || destination.mode == Mode::Overwrite {
        return Ok(HashSet::new());
    }
    Ok(shard_files(destination.store.as_ref())?.into_iter().map(|file| file.name).collect())
}

/// Fails if a dataset seems to have lost all its manifests. An unfinished run would have left a journal.
pub(super) fn refuse_orphans(destination: &Destination) -> Result<()> {
    let store = destination.store.as_ref();
    if orphans(destination)?.is_empty() || !unfinished_files(store)?.is_empty() {
        return Ok(());
    } else if versions::current(store)?.is_some() {
        return Err(lost_race(store));
    }
    let error = Error::data(format!("the file is missing, and {ORPHANS}")).at(store.locate(CURRENT_FILE));
    Err(error.with_help("`shardctl index` rebuilds a lost manifest; --overwrite starts anew"))
}

/// Only warns, since a copy of `sources` that was cut off leaves shards and no journal.
pub(super) fn warn_of_orphans(destination: &Destination, sources: &[Dataset]) -> Result<()> {
    let mut orphans = orphans(destination)?;
    for source in sources {
        source.snapshot()?.shards.iter().for_each(|shard| _ = orphans.remove(&shard.file()));
    }
    if !orphans.is_empty() {
        let warning =
            format!("{ORPHANS}: their samples are not in the new version, and `gc` will delete them");
        destination.context.observer.warn(&warning);
    }
    Ok(())
}

/// Adds an empty shard to `copied` if `index` could not tell from its shards that this version existed:
/// when it repeats shards, or when all were here before. With `has_new_file` the caller knows that one was not.
pub(super) fn leave_trace(
    destination: &Destination,
    copied: Snapshot,
    has_new_file: bool,
) -> Result<Snapshot> {
    let stored = copied.shards.iter().map(|shard| shard.samples).fold(0, u64::saturating_add);
    let repeats = copied.content.samples() > stored;
    let all_among = |known: HashSet<String>| copied.shards.iter().all(|shard| known.contains(&shard.file()));
    let all_were_here =
        || destination.current().is_some() && destination.published_files().map_or(true, all_among);
    if !repeats && (has_new_file || !all_were_here()) {
        return Ok(copied);
    }
    let mut packer =
        Packer::new(destination.store.clone(), u64::MAX, copied.shards, destination.current_hash());
    copied.spans.into_iter().for_each(|span| packer.refer(span));
    Ok(packer.finish(destination.run_trailer(copied.content, copied.schema), true)?.snapshot)
}
