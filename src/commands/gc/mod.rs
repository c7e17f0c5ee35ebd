//! `gc`: dropping old versions, and deleting what no kept version needs.
//!
//! The section "Collection" of the specification says why no writer can come to harm.

mod compact;
mod plan;

use std::ffi::OsStr;
use std::num::NonZeroUsize;
use std::time::Duration;

use plan::Plan;
use serde::Serialize;

use crate::base::error::{Error, ErrorKind, Result};
use crate::dataset::Dataset;
use crate::dataset::versions;
use crate::storage::Context;
use crate::storage::{Store, StoreOptions};
use crate::write::{Destination, Mode};

const BATCH: usize = 100;
/// A batch is given up before another collector would take this one for dead.
const BATCH_BUDGET: Duration = Duration::from_secs(3);
/// How often a collection starts, or a batch is tried, before giving up.
const MOST_TRIES: usize = 10;

#[derive(Clone, Copy)]
pub(crate) struct GcOptions {
    /// How many of the newest versions stay. Without it, all do.
    pub keep: Option<NonZeroUsize>,
    pub compact: bool,
    /// How old a file that no manifest names must be.
    pub grace: Duration,
    pub dry_run: bool,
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
    /// The bytes of the shards that no manifest names, and that are within the grace period.
    pub spared_bytes: u64,
    pub dry_run: bool,
}

pub(crate) fn collect(location: &OsStr, options: GcOptions, context: &Context) -> Result<Collected> {
    let mut destination =
        Destination::inspect(Destination::store(location, context)?, Mode::Overwrite, context)?;
    current(&destination)?;
    let mut report = Collected { dry_run: options.dry_run, ..Collected::default() };
    if !options.dry_run {
        destination = Destination::open(location, Mode::Overwrite, context)?;
        destination.wait_for_collector()?;
        // The marker of a collector that was killed would keep a compacted version out too.
        let collection = current(&destination)?.manifest().collection();
        if collection.running {
            destination.mark(collection.oldest, false)?;
            destination.wait_for_collector()?;
        }
    }
    let before = current(&destination)?;
    let mut oldest = oldest_kept(&before, options.keep);
    let compaction = if options.compact { compact::shards_to_rewrite(before.snapshot()?) } else { None };
    // A compacted version pushes out no other version, but alone it is enough.
    if compaction.is_some() && options.keep == Some(NonZeroUsize::MIN) {
        oldest += 1;
    }
    report.dropped_versions = numbers(&before).filter(|number| *number < oldest).collect();

    if options.dry_run {
        let mut next = None;
        if let Some(marked) = compaction {
            let (snapshot, bytes) = compact::preview(&before, &destination, marked)?;
            (next, report.rewritten_bytes) = (Some(snapshot), bytes);
        }
        Plan::make(&before, next.as_ref(), oldest, options.grace)?.add_to(&mut report);
        report.kept_versions = numbers(&before)
            .chain(next.map(|_| before.version() + 1))
            .filter(|number| *number >= oldest)
            .collect();
    } else {
        let hasty = StoreOptions { retry_for: Some(BATCH_BUDGET), ..context.store_options.clone() };
        let deleter = Destination::store(location, &Context { store_options: hasty, ..context.clone() })?;
        if let Some(marked) = compaction {
            report.rewritten_bytes = compact::publish(&before, &mut destination, marked)?;
        }
        sweep(&mut destination, deleter.as_ref(), oldest, options.grace)?.add_to(&mut report);
        report.kept_versions = numbers(&current(&destination)?).collect();
    }
    report.version = report.kept_versions.last().copied().unwrap_or_default();
    if options.compact && (report.kept_versions.len() > 1 || report.spared_bytes > 0) {
        let warning = "removed samples can remain in earlier versions and unfinished uploads; --keep 1 --grace 0s leaves none";
        context.observer.warn(warning);
    }
    Ok(report)
}

fn current(destination: &Destination) -> Result<Dataset> {
    destination.current().cloned().ok_or_else(|| versions::no_manifest(destination.store.as_ref()))
}

fn numbers(dataset: &Dataset) -> impl Iterator<Item = u64> {
    dataset.manifest().versions().map(|version| version.version)
}

fn oldest_kept(dataset: &Dataset, keep: Option<NonZeroUsize>) -> u64 {
    let numbers: Vec<u64> = numbers(dataset).collect();
    numbers[keep.map_or(0, |keep| numbers.len().saturating_sub(keep.get()))]
}

/// Drops the versions before `oldest` and deletes the garbage. Gives what it deleted.
fn sweep(destination: &mut Destination, deleter: &dyn Store, oldest: u64, grace: Duration) -> Result<Plan> {
    for _ in 0..MOST_TRIES {
        let current = current(destination)?;
        // Another collector may have dropped more meanwhile.
        let first = oldest_kept(&current, None);
        let (oldest, unfinished) = (oldest.max(first), current.manifest().collection().running);
        let plan = Plan::make(&current, None, oldest, grace)?;
        if plan.doomed.is_empty() && oldest == first && !unfinished {
            return Ok(plan);
        }
        destination.keep_current()?;
        if delete(destination, deleter, &plan, oldest)? && destination.mark(oldest, false)? {
            return Ok(plan);
        }
        destination.wait_for_collector()?;
    }
    let error = Error::new(ErrorKind::Conflict, "other writers keep changing the dataset");
    Err(error.at(destination.store.locate("")).with_help("run the command again"))
}

/// Deletes under a marker that is renewed for every try. Says whether the marker held.
fn delete(destination: &mut Destination, deleter: &dyn Store, plan: &Plan, oldest: u64) -> Result<bool> {
    let observer = destination.context.observer.clone();
    observer.begin("deleting", Some(plan.bytes()));
    for batch in plan.doomed.chunks(BATCH) {
        let names: Vec<String> = batch.iter().map(|file| file.name.clone()).collect();
        for tries in 1.. {
            if !destination.mark(oldest, true)? {
                return Ok(false);
            }
            match deleter.delete(&names) {
                Ok(()) => break,
                Err(_) if tries < MOST_TRIES => {}
                Err(error) => {
                    // Writers need not wait for a collector that may not delete.
                    destination.mark(oldest, false)?;
                    return Err(error);
                }
            }
        }
        observer.advance(batch.iter().map(|file| file.size).sum());
    }
    Ok(true)
}
