//! An edit in tasks: each leaves a record of its change, and `index` publishes them together.

use std::collections::BTreeMap;
use std::ffi::OsStr;

use serde::{Deserialize, Serialize};
use shardctl_format::Hash;

use super::change::{self, Change, Edit};
use super::{CurateOptions, Curation, Matches, Target};
use crate::base::error::{At, Error, ErrorKind, Result};
use crate::base::task::Task;
use crate::base::text::counted;
use crate::dataset::location::Suffix;
use crate::dataset::{Dataset, versions};
use crate::storage::{Context, UNFINISHED_FOLDER, unfinished_names};
use crate::write::{Assignment, Destination, first_missing, get_record, one_whole_job, put_record};

/// Not that of a converting task, which an earlier release would take for the whole of a new version.
const EXTENSION: &str = ".change";

#[derive(Serialize, Deserialize)]
struct Record {
    assignment: Assignment,
    /// The hash of a manifest of the source.
    source: Hash,
    /// The [origin](Destination::origin) of the version that was current when it started.
    started_on: Option<Hash>,
    target: Target,
    change: Change,
}

/// The keys are those of `--json`.
#[derive(Serialize)]
pub(crate) struct TaskDone {
    pub task: String,
    /// Its share of the source.
    pub samples: u64,
    pub written_bytes: u64,
    #[serde(flatten)]
    pub matches: Option<Matches>,
}

/// Makes the part of `edit` that falls to `task`. Tasks take no lock.
pub(crate) fn run_task(
    edit: &Edit,
    task: Task,
    options: CurateOptions,
    context: &Context,
) -> Result<TaskDone> {
    let (curation, edit) = (Curation::open_with(options, false, context)?, edit.open(context)?);
    if edit.fingerprint().is_none() {
        return Err(Error::usage("a pipe cannot be shared among tasks"));
    }
    let (source, started_on, target) =
        (curation.source.manifest().origin(), curation.destination.origin(), curation.options.target.clone());
    let mut settings = edit.settings();
    settings.insert("version".into(), serde_json::json!([source, started_on]).to_string());
    settings.insert("--name".into(), serde_json::json!(target).to_string());
    let (change, matches) = edit.make(&curation, Some(task))?;
    // The name leaves out the job, so that a rerun with corrected options replaces the record.
    let file = format!("{UNFINISHED_FOLDER}/{:06}-of-{}{EXTENSION}", task.index, task.count);
    let record = Record { assignment: Assignment { task, settings }, source, started_on, target, change };
    put_record(curation.destination.store.as_ref(), &file, &record)?;
    let share = task.share_of(curation.source.len());
    Ok(TaskDone {
        task: task.to_string(),
        samples: share.end - share.start,
        written_bytes: curation.meter.written(),
        matches,
    })
}

/// Publishes the tasks of an edit at `location`, if there are any, and gives the new version. `chosen` may name their job.
pub(crate) fn publish_tasks(
    location: &OsStr,
    chosen: &[String],
    context: &Context,
) -> Result<Option<Dataset>> {
    let store = Destination::store(location, context)?;
    let files = unfinished_names(store.as_ref(), |name| name.ends_with(EXTENSION))?;
    if files.is_empty() {
        return Ok(None);
    }
    let mut curation = match Curation::open(CurateOptions::new(location, Target::default()), context) {
        Err(error) if error.kind() == ErrorKind::Data => {
            context.observer.warn("the manifest comes first: run `index` again for the finished tasks");
            return Ok(None);
        }
        opened => opened?,
    };
    let mut jobs = BTreeMap::<Hash, Vec<Record>>::new();
    for record in files.iter().filter_map(|file| get_record::<Record>(store.as_ref(), file).transpose()) {
        let record = record?;
        jobs.entry(record.assignment.job()).or_default().push(record);
    }
    let is_outdated = |records: &Vec<Record>| records[0].started_on != curation.destination.origin();
    if jobs.values().all(is_outdated) {
        let is_published = jobs
            .into_values()
            .any(|records| result_id(&curation, records) == Some(curation.current().manifest().id()));
        store.delete(&files)?;
        let error = Error::conflict(
            "another writer published a version after the tasks started, so they were dropped",
        );
        return if is_published {
            Ok(Some(curation.current().clone()))
        } else {
            Err(error.at(store.locate("")).with_help("run the tasks again"))
        };
    }
    jobs.retain(|job, records| !is_outdated(records) && (chosen.is_empty() || chosen == [job.short()]));
    if jobs.is_empty() {
        return Ok(None);
    }
    let records = one_whole_job(jobs, |record| &record.assignment).at(store.locate(""))?;
    (curation.source, curation.options.target) =
        (source_of(&curation, &records[0])?, records[0].target.clone());
    let count = records.len() as u64;
    let result = change::apply(&curation.source, records.into_iter().map(|record| record.change).collect())?;
    if let Some(gone) = first_missing(store.as_ref(), &result.shards)? {
        let error = Error::conflict("this shard is missing, as after a `gc`").at(store.locate(&gone.file()));
        return Err(error.with_help("run the tasks again"));
    }
    let named = String::from_iter(curation.publish(result)?.names.keys().map(|name| format!(" as @{name}")));
    store.delete(&files)?;
    context.observer.note(&format!("published {}{named}", counted(count, "task")));
    Ok(Some(curation.current().at(versions::load(store.as_ref(), None)?)))
}

fn source_of(curation: &Curation, record: &Record) -> Result<Dataset> {
    let current = curation.current();
    if record.source == current.manifest().origin() {
        return Ok(current.clone());
    }
    Ok(current.at(versions::load(current.store().as_ref(), Some(&Suffix::Hash(record.source.to_string())))?))
}

/// The id that `records` lead to, if it can be told.
fn result_id(curation: &Curation, mut records: Vec<Record>) -> Option<Hash> {
    records.sort_by_key(|record| record.assignment.task);
    let source = source_of(curation, &records[0]).ok()?;
    Some(change::apply(&source, records.into_iter().map(|record| record.change).collect()).ok()?.id())
}
