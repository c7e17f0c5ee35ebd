//! What a finished task leaves for `index` to publish.

use std::collections::{BTreeMap, HashSet};

use serde::{Deserialize, Serialize};
use shardctl_format::Hash;
use shardctl_format::manifest::Snapshot;

use super::journal::{get_record, put_record};
use super::{Destination, Mode, published};
use crate::base::error::{Error, Result};
use crate::base::task::Task;
use crate::base::text::listed;
use crate::storage::{Store, UNFINISHED_FOLDER, unfinished_names};

const EXTENSION: &str = ".task";
/// Starts the name of every file in [`UNFINISHED_FOLDER`] that one stage of a job leaves for the next.
pub(crate) const STAGE_FILES: &str = "dedup-";

/// What all tasks of a job must agree on, each under the name that a message gives it.
pub(crate) type Settings = BTreeMap<String, String>;

/// A task, and the job that it is part of.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Assignment {
    pub task: Task,
    pub settings: Settings,
}

impl Assignment {
    /// The same for all tasks of one job.
    pub fn job(&self) -> Hash {
        Hash::of(serde_json::json!([self.task.count, self.settings]).to_string().as_bytes())
    }
}

/// The records of the tasks in their order, if they are all there and all of one job.
pub(crate) fn one_whole_job<T>(
    jobs: BTreeMap<Hash, Vec<T>>,
    assignment: fn(&T) -> &Assignment,
) -> Result<Vec<T>> {
    if jobs.len() > 1 {
        return Err(disagreement(&jobs, assignment));
    }
    let mut tasks = jobs.into_values().next().unwrap_or_default();
    tasks.sort_by_key(|task| assignment(task).task);
    let first = tasks.first().ok_or_else(|| Error::data("the records of the tasks are damaged"))?;
    let (count, done) = (
        assignment(first).task.count,
        HashSet::<u32>::from_iter(tasks.iter().map(|task| assignment(task).task.index)),
    );
    if done.len() < count as usize {
        let missing =
            (0..count).filter(|index| !done.contains(index)).map(|index| format!("{index}/{count}"));
        let cause = format!("{} of {count} tasks have finished. Missing: {}", done.len(), listed(missing));
        return Err(Error::data(cause).with_help("run them with --task, and then `index` again"));
    }
    Ok(tasks)
}

fn disagreement<T>(jobs: &BTreeMap<Hash, Vec<T>>, assignment: fn(&T) -> &Assignment) -> Error {
    let settings = || jobs.values().map(|tasks| &assignment(&tasks[0]).settings);
    let describe = |(job, tasks): (&Hash, &Vec<T>)| {
        let own = assignment(&tasks[0]).settings.iter();
        let differing = own.filter(|(name, value)| settings().any(|other| other.get(*name) != Some(value)));
        let differing: String = differing.map(|(name, value)| format!(", {name} {value}")).collect();
        format!(
            "job {} (task {}{differing})",
            job.short(),
            listed(tasks.iter().map(|task| assignment(task).task))
        )
    };
    let jobs: Vec<String> = jobs.iter().map(describe).collect();
    Error::data(format!("the tasks disagree on their inputs or options: {}", jobs.join("; ")))
        .with_help("run the odd ones again as the others ran; --run JOB publishes one job that is whole")
}

/// Written when all of a task's shards are durable. A rerun writes the same again.
#[derive(Serialize, Deserialize)]
pub(crate) struct FinishedTask {
    pub assignment: Assignment,
    pub mode: Mode,
    /// The [origin](Destination::origin) of the version that was current when it started.
    pub started_on: Option<Hash>,
    pub snapshot: Snapshot,
    pub left_out: LeftOut,
}

/// Why a run may have written fewer samples than it read.
#[derive(Clone, Copy, Default, Serialize, Deserialize)]
pub(crate) struct LeftOut {
    pub bad_records: u64,
    /// Whether it read a valid record that it was not meant to store.
    #[serde(rename = "sound_records")]
    pub valid_records: bool,
}

impl LeftOut {
    /// Whether a run that stored `samples` met bad records and nothing else.
    pub fn is_all_bad(self, samples: u64) -> bool {
        samples == 0 && self.bad_records > 0 && !self.valid_records
    }
}

impl FinishedTask {
    /// The name leaves out the job, so that a rerun with corrected options replaces the record.
    pub fn file(&self) -> String {
        let Task { index, count } = self.assignment.task;
        format!("{UNFINISHED_FOLDER}/{index:06}-of-{count}{EXTENSION}")
    }

    pub(super) fn record(&self, destination: &Destination) -> Result<()> {
        let (store, file) = (destination.store.as_ref(), self.file());
        if let Some(other) =
            Self::read(store, &file)?.filter(|other| other.assignment.job() != self.assignment.job())
            && !published::tasks(destination, &[other])?
        {
            let task = self.assignment.task;
            let warning =
                format!("this replaces an unpublished task {task} that had other inputs or options");
            destination.context.observer.warn(&warning);
        }
        put_record(store, &file, self)
    }

    /// Fails if this task appends, and another job has finished here that `index` has not published.
    /// Its records would be replaced, and its samples lost.
    pub(super) fn refuse_replacing(destination: &Destination, own: &Assignment) -> Result<()> {
        if destination.mode != Mode::Append {
            return Ok(());
        }
        let store = destination.store.as_ref();
        let mut by_count = BTreeMap::<String, Vec<String>>::new();
        for file in Self::files(store)? {
            by_count.entry(file.rsplit('-').next().unwrap_or_default().into()).or_default().push(file);
        }
        for files in by_count.values() {
            // Every task runs this, so one record is read before all are.
            let Some(first) = Self::read(store, &files[0])? else { continue };
            let job = first.assignment.job();
            if job == own.job() || files.len() < first.assignment.task.count as usize {
                continue;
            }
            let tasks = files.iter().filter_map(|file| Self::read(store, file).transpose());
            let mut tasks = tasks.collect::<Result<Vec<_>>>()?;
            tasks.retain(|task| task.assignment.job() == job);
            if tasks.len() == files.len() && !published::tasks(destination, &tasks)? {
                let error =
                    Error::usage(format!("job {} has finished here, and is not published", job.short()));
                let help =
                    format!("run `shardctl index` first, or delete {UNFINISHED_FOLDER} to drop that job");
                return Err(error.at(store.locate("")).with_help(help));
            }
        }
        Ok(())
    }

    /// The files of all finished tasks.
    pub fn files(store: &dyn Store) -> Result<Vec<String>> {
        unfinished_names(store, |name| name.ends_with(EXTENSION))
    }

    /// Removes the records `files`, after what the earlier stages of their job left.
    pub fn clear(store: &dyn Store, files: &[String]) -> Result<()> {
        let prefix = format!("{UNFINISHED_FOLDER}/{STAGE_FILES}");
        store.delete(&unfinished_names(store, |name| name.starts_with(&prefix))?)?;
        store.delete(files)
    }

    /// The record in `file`, unless it is gone or damaged.
    pub fn read(store: &dyn Store, file: &str) -> Result<Option<Self>> {
        get_record(store, file)
    }
}
