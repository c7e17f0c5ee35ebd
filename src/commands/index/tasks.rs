//! Publishing what the tasks of a job have written, without reading a sample.

use std::collections::{BTreeMap, HashSet};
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
    self, Destination, FinishedTask, LeftOut, Mode, check_extension, first_missing, published,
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

    let tasks = one_whole_job(jobs).at(store.locate(""))?;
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
    if destination.mode == Mode::Append
        || tasks.iter().all(|task| task.started_on == destination.current_hash())
    {
        return Ok(());
    }
    let error = Error::conflict("another writer published a version after the tasks started");
    let help = format!("--run {} replaces it all the same", tasks[0].assignment.job().short());
    Err(error.at(destination.store.locate("")).with_help(help))
}

/// The tasks in their order, if they are all there and all of one job.
fn one_whole_job(jobs: BTreeMap<Hash, Vec<FinishedTask>>) -> Result<Vec<FinishedTask>> {
    if jobs.len() > 1 {
        return Err(disagreement(&jobs));
    }
    let mut tasks = jobs.into_values().next().unwrap_or_default();
    tasks.sort_by_key(|task| task.assignment.task);
    let count = tasks
        .first()
        .ok_or_else(|| Error::data("the records of the tasks are damaged"))?
        .assignment
        .task
        .count;
    let done: HashSet<u32> = tasks.iter().map(|task| task.assignment.task.index).collect();
    if done.len() < count as usize {
        let missing =
            (0..count).filter(|index| !done.contains(index)).map(|index| format!("{index}/{count}"));
        let cause = format!("{} of {count} tasks have finished. Missing: {}", done.len(), listed(missing));
        return Err(Error::data(cause).with_help("run them with --task, and then `index` again"));
    }
    Ok(tasks)
}

fn disagreement(jobs: &BTreeMap<Hash, Vec<FinishedTask>>) -> Error {
    let settings = || jobs.values().map(|tasks| &tasks[0].assignment.settings);
    let describe = |(job, tasks): (&Hash, &Vec<FinishedTask>)| {
        let own = tasks[0].assignment.settings.iter();
        let differing = own.filter(|(name, value)| settings().any(|other| other.get(*name) != Some(value)));
        let differing: String = differing.map(|(name, value)| format!(", {name} {value}")).collect();
        format!(
            "job {} (task {}{differing})",
            job.short(),
            listed(tasks.iter().map(|task| task.assignment.task))
        )
    };
    let jobs: Vec<String> = jobs.iter().map(describe).collect();
    Error::data(format!("the tasks disagree on their inputs or options: {}", jobs.join("; ")))
        .with_help("run the odd ones again as the others ran; --run JOB publishes one job that is whole")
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
