//! When all manifests are lost, the shards are the only traces of a dataset. Writers respect and leave them.

use std::collections::HashSet;

use shardctl_format::manifest::{CURRENT_FILE, Shard, Snapshot};
use shardctl_format::shard;

use super::destination::lost_race;
use super::packer::Packer;
use super::{Destination, FinishedTask, Journal, Mode};
use crate::base::error::{Error, ErrorKind, Result};
use crate::dataset::{Dataset, versions};
use crate::storage::{Listed, Store, shard_files, unfinished_files};

const ORPHANS: &str = "there are shards here that no manifest names";
/// A copy keeps no journal. This file shows that one was cut off, and not that a dataset was lost.
pub(super) const FIRST_COPY: &str = ".shardctl-unfinished/first-copy";

/// Whether each of `shards` is known to be the work of a writer that set out to publish a first version here.
pub(crate) fn were_never_published(store: &dyn Store, shards: &[Listed]) -> Result<bool> {
    if shards.is_empty() || store.stat(FIRST_COPY)?.is_some() {
        return Ok(true);
    }
    let mut recorded = HashSet::<String>::from_iter(Journal::shards_of_first_runs(store)?);
    for file in FinishedTask::files(store)? {
        let task = FinishedTask::read(store, &file)?.filter(|task| task.started_on.is_none());
        recorded.extend(task.iter().flat_map(|task| &task.snapshot.shards).map(|shard| shard.file()));
    }
    Ok(shards.iter().all(|shard| recorded.contains(&shard.name)))
}

/// Runs `copy`, under the sign [`FIRST_COPY`] unless a dataset is or may have been there. Publishing removes the sign.
pub(super) fn signed<T>(destination: &Destination, copy: impl FnOnce() -> Result<T>) -> Result<T> {
    let store = destination.store.as_ref();
    if destination.current().is_some() || !were_never_published(store, &shard_files(store)?)? {
        return copy();
    }
    // A rerun writes it again, so that `gc` sees a young file beside the old shards.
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
    mut copied: Snapshot,
    has_new_file: bool,
) -> Result<Snapshot> {
    let of_chunks = HashSet::<usize>::from_iter(copied.extents.iter().map(|extent| extent.span.shard));
    let of_rows = copied.shards.iter().enumerate().filter(|(position, _)| !of_chunks.contains(position));
    let stored = of_rows.map(|(_, shard)| shard.samples).fold(0, u64::saturating_add);
    let repeats = copied.spans.iter().map(|span| span.count).fold(0, u64::saturating_add) > stored;
    let all_among = |known: HashSet<String>| copied.shards.iter().all(|shard| known.contains(&shard.file()));
    let all_were_here =
        || destination.current().is_some() && destination.published_files().map_or(true, all_among);
    if !repeats && (has_new_file || !all_were_here()) {
        return Ok(copied);
    }
    copied.drop_unused_shards();
    let mut run = destination.placed(trailer_of(&copied));
    run.reused = !copied.spans.is_empty();
    copied.list_shards(&empty_run(destination, run)?);
    Ok(copied)
}

/// Adds an empty shard to `curated`, so that `index` cannot take the version before it for the last.
pub(crate) fn leave_trace_of_curation(destination: &Destination, curated: &mut Snapshot) -> Result<()> {
    let mut run = trailer_of(curated);
    run.reused = true;
    curated.drop_unused_shards();
    curated.list_shards(&empty_run(destination, run)?);
    Ok(())
}

/// What the last shard of a run says that holds the samples of `snapshot`.
pub(super) fn trailer_of(snapshot: &Snapshot) -> shard::Run {
    let mut run = shard::Run::new(snapshot.content, snapshot.schema.clone());
    run.parts.clone_from(&snapshot.parts);
    run
}

fn empty_run(destination: &Destination, run: shard::Run) -> Result<Vec<Shard>> {
    Ok(Packer::new(destination.store.clone(), u64::MAX, Vec::new(), destination.origin())
        .finish(run, true)?
        .shards)
}
