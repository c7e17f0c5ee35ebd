//! `gc`: dropping old versions, and deleting what no kept version needs.
//!
//! The section "Collection" of the specification says why no writer can come to harm.

mod compact;
mod plan;
mod unpublished;

use std::ffi::OsStr;
use std::num::NonZeroUsize;
use std::time::Duration;

use plan::Plan;
use serde::Serialize;
use shardctl_format::manifest::Collection;

use crate::base::error::{Error, ErrorKind, Result};
use crate::base::text::listed;
use crate::dataset::{Dataset, versions};
use crate::storage::{Context, Store, StoreOptions};
use crate::write::{self, Destination, Mode, ParityPlan, wait_for_gc};

const BATCH: usize = 100;
/// A batch is given up before another `gc` would think that this one was killed.
const BATCH_BUDGET: Duration = Duration::from_secs(3);
/// How often a collection starts, or a batch is tried, before giving up.
const MOST_TRIES: usize = 10;

#[derive(Clone, Copy)]
pub(crate) struct GcOptions {
    /// How many of the newest versions stay, besides those that changed only names. Without it, all do.
    pub keep: Option<NonZeroUsize>,
    pub compact: bool,
    /// How old a file that no manifest names must be.
    pub grace: Duration,
    /// Whether shards that seem to have lost their manifests may be deleted.
    pub unpublished: bool,
    pub dry_run: bool,
    /// The versions before this one are dropped in any case.
    pub oldest: u64,
}

impl GcOptions {
    /// Options that leave nothing of the versions before `version`, nor of any unfinished work.
    pub fn erasing_before(version: u64) -> Self {
        Self {
            keep: None,
            compact: false,
            grace: Duration::ZERO,
            unpublished: false,
            dry_run: false,
            oldest: version,
        }
    }
}

/// The keys are those of `--json`. After a dry run they say what would be.
#[derive(Default, Serialize)]
pub(crate) struct Collected {
    pub version: u64,
    pub kept_versions: Vec<u64>,
    pub dropped_versions: Vec<u64>,
    pub deleted_files: u64,
    pub freed_bytes: u64,
    /// The bytes of the shards that compaction wrote.
    pub rewritten_bytes: u64,
    /// The version that compaction publishes, if it does. New parity may follow it.
    #[serde(skip)]
    pub compacted_version: u64,
    /// The bytes of the parity files that were written in place of others. Absent if there are none.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub parity_bytes: Option<u64>,
    /// The bytes of the shards that no manifest names, and that are within the grace period.
    pub spared_bytes: u64,
    /// The multipart uploads that killed runs had left.
    pub aborted_uploads: u64,
    /// After compaction, the names that keep shards which the current version has no use for.
    pub names_with_removed_samples: Vec<String>,
    pub dry_run: bool,
}

pub(crate) fn collect(location: &OsStr, options: GcOptions, context: &Context) -> Result<Collected> {
    let mut deleted_first = Vec::new();
    loop {
        match try_collect(location, options, context) {
            Err(error) if error.is_full_disk() => {
                deleted_first.push(make_room(location, options, context)?.ok_or(error)?)
            }
            collected => {
                let mut collected = collected?;
                collected.deleted_files += deleted_first.len() as u64;
                collected.freed_bytes += deleted_first.iter().sum::<u64>();
                collected.aborted_uploads =
                    abort_uploads(location, options, context).unwrap_or_else(|error| {
                        context.observer.warn(&format!("unfinished uploads may remain: {error}"));
                        0
                    });
                return Ok(collected);
            }
        }
    }
}

/// Aborts the old uploads of files that would have been the dataset's, and counts them.
fn abort_uploads(location: &OsStr, options: GcOptions, context: &Context) -> Result<u64> {
    let store = Destination::store(location, context)?;
    let uploads = plan::abandoned_uploads(store.as_ref(), options.grace)?;
    uploads.iter().filter(|_| !options.dry_run).try_for_each(|upload| store.abort_upload(upload))?;
    Ok(uploads.len() as u64)
}

/// Deletes one file of the garbage without saying so in the manifest first, and gives its size.
///
/// On a full disk nothing can be written there. For the same reason no writer can commit meanwhile.
fn make_room(location: &OsStr, options: GcOptions, context: &Context) -> Result<Option<u64>> {
    let store = Destination::store(location, context)?;
    let _lock = store.lock().or_else(|error| if error.is_full_disk() { Ok(None) } else { Err(error) })?;
    let plan = match Destination::inspect(store.clone(), Mode::Overwrite, context)?.current() {
        Some(current) => Plan::make(
            current,
            Vec::new(),
            oldest_kept(current, options.keep)?.max(options.oldest),
            options.grace,
        )?,
        None => unpublished::plan(store.as_ref(), options)?,
    };
    let Some(file) = plan.garbage.first() else { return Ok(None) };
    store.delete(std::slice::from_ref(&file.name)).map(|()| Some(file.size))
}

fn try_collect(location: &OsStr, options: GcOptions, context: &Context) -> Result<Collected> {
    let mut destination =
        Destination::inspect(Destination::store(location, context)?, Mode::Overwrite, context)?;
    if destination.current().is_none() {
        return unpublished::collect(&destination, options);
    }
    if !options.dry_run {
        destination = wait_for_gc(&Destination::open(location, Mode::Overwrite, context)?)?;
        // The marker of a `gc` that was killed would keep a compacted version out too.
        if let Collection { running: true, oldest, .. } = destination.gc_state() {
            mark(&mut destination, oldest, false)?;
            destination = wait_for_gc(&destination)?;
        }
    }
    let before = current(&destination)?;
    let marked = if options.compact { compact::shards_to_rewrite(&before)? } else { None };
    // A compacted version pushes out no other version, but alone it is enough.
    let keeps_only_compacted = marked.is_some() && options.keep == Some(NonZeroUsize::MIN);
    let oldest = if keeps_only_compacted {
        before.version() + 1
    } else {
        oldest_kept(&before, options.keep)?.max(options.oldest)
    };
    let (dropped_versions, mut kept_versions): (Vec<_>, Vec<_>) =
        numbers(&before)?.partition(|number| *number < oldest);

    let (mut rewritten_bytes, mut still_needed) = (0, Vec::new());
    if let Some(marked) = &marked {
        rewritten_bytes = compact::bytes_to_write(before.snapshot()?, marked);
        if options.dry_run {
            let staying = before.snapshot()?.shards.iter().zip(marked).filter(|(_, marked)| !**marked);
            still_needed = staying.map(|(shard, _)| shard.file()).collect();
            kept_versions.push(before.version() + 1);
        } else {
            context.observer.begin("compacting", Some(rewritten_bytes));
            let compacted;
            (compacted, rewritten_bytes) = write::compact(&before, &destination, marked)?;
            write::publish(&destination, destination.next_manifest(&compacted)?)?;
            destination = destination.reread()?;
        }
    }
    // The versions that only changed names or parity have the shards of the one before them.
    let last_change = match marked {
        Some(_) => before.version() + 1,
        None => oldest_kept(&before, Some(NonZeroUsize::MIN))?,
    };
    let keeps_others = kept_versions.first().is_some_and(|first| *first < last_change);
    let (plan, parity_bytes) = if options.dry_run {
        let plan = Plan::make(&before, still_needed, oldest, options.grace)?;
        // The shards that compaction would write are not known, so their parity is not counted.
        let parity = ParityPlan::before_collection(&before, oldest.min(before.version()), options.compact)?;
        (plan, parity.map_or(0, |parity| parity.new_bytes()))
    } else {
        let hasty = StoreOptions { retry_for: Some(BATCH_BUDGET), ..context.store_options.clone() };
        let deleter = match destination.lock {
            // Only the store that holds the lock can tell if it has lost it.
            Some(_) => destination.store.clone(),
            None => Destination::store(location, &Context { store_options: hasty, ..context.clone() })?,
        };
        let swept = sweep(&mut destination, deleter.as_ref(), oldest, options)?;
        kept_versions = numbers(&current(&destination)?)?.collect();
        swept
    };
    if options.compact && (keeps_others || plan.spared_bytes > 0) {
        let warning = "removed samples can remain in earlier versions and unfinished uploads; --keep 1 --grace 0s leaves none";
        context.observer.warn(warning);
    }
    let names = if options.compact {
        compact::names_with_other_shards(
            &current(&destination)?,
            marked.as_deref().filter(|_| options.dry_run),
        )?
    } else {
        Vec::new()
    };
    if !names.is_empty() {
        let names = listed(&names);
        context.observer.warn(&format!(
            "these names can still hold removed samples: {names}; `shardctl remove --erase` leaves none"
        ));
    }
    Ok(Collected {
        version: kept_versions.last().copied().unwrap_or_default(),
        kept_versions,
        dropped_versions,
        deleted_files: plan.garbage.len() as u64,
        freed_bytes: plan.bytes(),
        rewritten_bytes,
        compacted_version: before.version() + 1,
        parity_bytes: (parity_bytes > 0).then_some(parity_bytes),
        spared_bytes: plan.spared_bytes,
        aborted_uploads: 0,
        names_with_removed_samples: names,
        dry_run: options.dry_run,
    })
}

fn current(destination: &Destination) -> Result<Dataset> {
    destination.current().cloned().ok_or_else(|| versions::no_manifest(destination.store.as_ref()))
}

fn numbers(dataset: &Dataset) -> Result<impl Iterator<Item = u64> + use<>> {
    Ok(dataset.versions()?.into_iter().map(|version| version.version))
}

fn oldest_kept(dataset: &Dataset, keep: Option<NonZeroUsize>) -> Result<u64> {
    let versions = dataset.versions()?;
    let counted =
        keep.and_then(|keep| versions.iter().rev().filter(|version| !version.names_only).nth(keep.get() - 1));
    Ok(counted.unwrap_or(&versions[0]).version)
}

/// Drops the versions before `oldest` and deletes the garbage. Gives what it deleted, and the bytes of new parity.
fn sweep(
    destination: &mut Destination,
    deleter: &dyn Store,
    oldest: u64,
    options: GcOptions,
) -> Result<(Plan, u64)> {
    let mut parity_bytes = 0;
    for _ in 0..MOST_TRIES {
        let current = current(destination)?;
        // Another `gc` may have dropped more meanwhile.
        let first = oldest_kept(&current, None)?;
        let (oldest, unfinished) = (oldest.max(first), current.manifest().collection().running);
        let plan = Plan::make(&current, Vec::new(), oldest, options.grace)?;
        // On every try, since a `protect` may have put shards that are about to go into new groups.
        if let Some(parity) = ParityPlan::before_collection(&current, oldest, options.compact)? {
            match parity.publish(destination) {
                Err(error) if error.kind() == ErrorKind::Conflict => {}
                published => parity_bytes += published?.1,
            }
            *destination = wait_for_gc(destination)?;
            continue;
        }
        if plan.garbage.is_empty() && oldest == first && !unfinished {
            return Ok((plan, parity_bytes));
        }
        write::copy_to_versions(destination)?;
        if delete(destination, deleter, &plan, oldest)? && mark(destination, oldest, false)? {
            return Ok((plan, parity_bytes));
        }
        *destination = wait_for_gc(destination)?;
    }
    let error = Error::conflict("other writers keep changing the dataset");
    Err(error.at(destination.store.locate("")).with_help("run the command again"))
}

/// Notes in `manifest.json` whether we are deleting, and drops the versions before `oldest`.
/// Says whether nobody else has written that file since we last read it.
fn mark(destination: &mut Destination, oldest: u64, running: bool) -> Result<bool> {
    let mut marker = destination.gc_state();
    (marker.round, marker.running, marker.oldest) = (marker.round.saturating_add(1), running, oldest);
    let manifest = current(destination)?.manifest().clone();
    let swapped = destination.swap_manifest(manifest.with_collection(marker))?;
    *destination = destination.reread()?;
    // Once the marker is lifted, a writer may follow at once.
    Ok(swapped
        && (!running
            || (destination.current_hash(), destination.gc_state()) == (Some(manifest.hash()), marker)))
}

/// Deletes under a marker that is renewed for every try. Says whether the marker held.
fn delete(destination: &mut Destination, deleter: &dyn Store, plan: &Plan, oldest: u64) -> Result<bool> {
    let observer = destination.context.observer.clone();
    observer.begin("deleting", Some(plan.bytes()));
    for batch in plan.garbage.chunks(BATCH) {
        let names: Vec<String> = batch.iter().map(|file| file.name.clone()).collect();
        for tries in 1.. {
            if !mark(destination, oldest, true)? {
                return Ok(false);
            }
            match deleter.delete(&names) {
                Ok(()) => break,
                Err(_) if tries < MOST_TRIES => {}
                Err(error) => {
                    // Writers need not wait for a `gc` that may not delete.
                    mark(destination, oldest, false)?;
                    return Err(error);
                }
            }
        }
        observer.advance(batch.iter().map(|file| file.size).sum());
    }
    Ok(true)
}
