//! Publishing what the tasks of a job have written, without reading a sample.

use std::collections::BTreeMap;
use std::ffi::OsStr;

use shardctl_format::Hash;
use shardctl_format::manifest::Snapshot;

use crate::base::error::{At, Error, ErrorKind, Result};
use crate::base::parallel::Job;
use crate::base::text::{counted, listed};
use crate::dataset::Dataset;
use crate::dataset::meanings::Meanings;
use crate::input::all_records_bad;
use crate::storage::Context;
use crate::write::{
    self, Destination, FinishedTask, LeftOut, Mode, check_extension, first_missing, one_whole_job, published,
};

/// Publishes the finished tasks at `location`, if there are any. `chosen` may name their job.
pub(super) fn publish(location: &OsStr, chosen: &[String], context: &Context) -> Result<Option<Dataset>> {
    let store = Destination::store(location, context)?;
    let files = FinishedTask::files(store.as_ref())?;
    if files.is_empty() {
        return Ok(None);
    }
    let manifest_first = || {
        context.observer.warn("the manifest comes first: run `index` again for the finished tasks");
        Ok(None)
    };
    let mut destination = match Destination::open(location, Mode::Refuse, context) {
        Err(error) if error.kind() == ErrorKind::Data => return manifest_first(),
        opened => opened?,
    };
    let read = |file: &String| {
        let (store, file) = (store.clone(), file.clone());
        Ok(Job::new(0, move || FinishedTask::read(store.as_ref(), &file)))
    };
    let tasks = context.pool.run(files.iter().map(read)).filter_map(Result::transpose);
    let mut jobs: BTreeMap<Hash, Vec<FinishedTask>> = BTreeMap::new();
    for task in tasks {
        let task = task?;
        if task.started_on.is_some() && destination.current().is_none() {
            return manifest_first();
        }
        jobs.entry(task.assignment.job()).or_default().push(task);
    }
    if let Some(current) = destination.current() {
        for (job, tasks) in std::mem::take(&mut jobs) {
            if !published::tasks(&destination, &tasks)? {
                jobs.insert(job, tasks);
            }
        }
        if jobs.is_empty() {
            write::copy_to_versions(&destination)?;
            FinishedTask::clear(store.as_ref(), &files)?;
            return Ok(chosen.is_empty().then(|| current.clone()));
        }
    }
    let mut dropped = Vec::new();
    if !chosen.is_empty() {
        dropped.extend(jobs.extract_if(.., |job, _| chosen != [job.short()]).map(|(job, _)| job.short()));
        if jobs.is_empty() {
            return Ok(None);
        }
    }

    let tasks = one_whole_job(jobs, |task| &task.assignment).at(store.locate(""))?;
    destination.mode = tasks[0].mode;
    destination.refuse_existing()?;
    if chosen.is_empty() {
        refuse_lost_race(&tasks, &destination)?;
    }
    let snapshot = joined(&tasks, &destination)?;
    let left_out = LeftOut {
        bad_records: tasks.iter().map(|task| task.left_out.bad_records).sum(),
        valid_records: tasks.iter().any(|task| task.left_out.valid_records),
    };
    if left_out.is_all_bad(snapshot.content.samples()) {
        return Err(all_records_bad(left_out.bad_records));
    }
    let dataset = write::publish(&destination, destination.next_manifest(&snapshot)?)?;
    FinishedTask::clear(store.as_ref(), &files)?;
    context.observer.note(&format!("published {}", counted(tasks.len() as u64, "task")));
    if !dropped.is_empty() {
        context.observer.warn(&format!("the tasks of these other jobs were dropped: {}", listed(dropped)));
    }
    Ok(Some(dataset))
}

/// Fails if `tasks` would replace a version that one of them has not seen, as a single writer does.
fn refuse_lost_race(tasks: &[FinishedTask], destination: &Destination) -> Result<()> {
    if destination.mode == Mode::Append || tasks.iter().all(|task| task.started_on == destination.origin()) {
        return Ok(());
    }
    let error = Error::conflict("another writer published a version after the tasks started");
    let help = format!("--run {} replaces it all the same", tasks[0].assignment.job().short());
    Err(error.at(destination.store.locate("")).with_help(help))
}

/// The samples of all `tasks`, whose shards must still be there.
fn joined(tasks: &[FinishedTask], destination: &Destination) -> Result<Snapshot> {
    let (mut joined, mut meanings) = (Snapshot::default(), Meanings::default());
    destination.base().map(|base| meanings.add(base.columns())).transpose()?;
    for task in tasks {
        let place = format!("task {}", task.assignment.task);
        meanings.add(&task.snapshot.schema).at(&place)?;
        joined.append(&task.snapshot).at(&place)?;
    }
    if let Some(shard) = first_missing(destination.store.as_ref(), &joined.shards)?
        && let Some(task) = tasks.iter().find(|task| task.snapshot.shards.contains(shard))
    {
        let cause = format!("this shard of task {} is missing or has the wrong size", task.assignment.task);
        let is_collected =
            destination.gc_state().round > 0 && destination.store.stat(&shard.file())?.is_none();
        let error =
            if is_collected { Error::conflict(format!("{cause}, after a `gc`")) } else { Error::data(cause) };
        return Err(error.at(destination.store.locate(&shard.file())).with_help("run that task again"));
    }
    if let Some(base) = destination.base() {
        check_extension(base.columns(), &joined.schema)?;
    }
    Ok(joined)
}
