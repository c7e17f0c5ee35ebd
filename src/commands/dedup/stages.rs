//! The stages as tasks that run apart, and meet only in the destination's store.
//!
//! A task leaves files under random names, and last a result file that lists them. So it can be
//! killed, rerun or run twice at once: a result file only lists complete files, and all runs of a
//! task compute the same.

use std::collections::BTreeSet;
use std::sync::Arc;

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use super::pair::MOST_TASKS;
use super::report::Report;
use super::sign::Share;
use super::sources::{Sources, refuse_overwriting, share};
use super::write::Bookmark;
use super::{Output, Request, Summary, WHOLE, Work};
use crate::base::error::{At, Error, Result};
use crate::base::parallel::Job;
use crate::base::task::Task;
use crate::base::text::listed;
use crate::input::is_pipe;
use crate::storage::scratch::sort::Runs;
use crate::storage::scratch::work_files::WorkFiles;
use crate::storage::{Context, Store, UNFINISHED_FOLDER};
use crate::write::{Assignment, Destination, Run, STAGE_FILES, Settings};

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
pub(crate) enum Stage {
    /// Read one share of the inputs
    Sign,
    /// Find the pairs in one range of hashes
    Match,
    /// Decide which samples stay; it runs once
    Resolve,
    /// Write what stays of one share of the inputs
    Write,
}

impl Stage {
    fn name(self) -> &'static str {
        match self {
            Self::Sign => "sign",
            Self::Match => "match",
            Self::Resolve => "resolve",
            Self::Write => "write",
        }
    }
}

/// What one task did.
pub(crate) enum Done {
    Signed { samples: u64, skipped: u64 },
    Matched,
    Resolved(Box<Summary>),
    Written { samples: u64, kept: u64 },
}

#[derive(Serialize, Deserialize)]
struct TaskResult<T> {
    settings: Settings,
    result: T,
}

/// What `resolve` leaves.
#[derive(Serialize, Deserialize)]
struct Resolved {
    removals: Runs,
    /// How many samples each task has.
    samples: Vec<u64>,
}

/// The results of the `count` tasks of one job.
#[derive(Clone)]
struct TaskResults {
    store: Arc<dyn Store>,
    settings: Arc<Settings>,
    count: u32,
}

impl TaskResults {
    fn file(&self, stage: Stage, index: u32) -> String {
        format!("{UNFINISHED_FOLDER}/{STAGE_FILES}{}-{index:06}-of-{}.json", stage.name(), self.count)
    }

    fn put(&self, stage: Stage, index: u32, result: impl Serialize) -> Result<()> {
        let stored = TaskResult { settings: Settings::clone(&self.settings), result };
        self.store.put(
            &self.file(stage, index),
            serde_json::to_vec(&stored).expect("a result has only text keys").into(),
        )
    }

    /// What a task left, if it has finished.
    fn get<T: DeserializeOwned>(&self, stage: Stage, index: u32) -> Result<Option<T>> {
        let file = self.file(stage, index);
        let Some(found) = self.store.read(&file, u64::MAX)? else { return Ok(None) };
        let rerun = format!("run task {index}/{} of --stage {} again", self.count, stage.name());
        let stored: TaskResult<T> = serde_json::from_slice(&found.bytes)
            .map_err(|error| Error::data(format!("the task's result is damaged: {error}")).with_help(&rerun))
            .at(self.store.locate(&file))?;
        if let Some((name, own)) =
            self.settings.iter().find(|(name, own)| stored.settings.get(*name) != Some(own))
        {
            let other = stored.settings.get(name).map_or("none", String::as_str);
            let error = Error::data(format!(
                "the tasks disagree: that one had {name} {other}, and this one has {own}"
            ));
            return Err(error
                .at(self.store.locate(&file))
                .with_help(format!("correct this command, or {rerun}")));
        }
        Ok(Some(stored.result))
    }

    /// The result of every task of `stage`. `trim` drops what is not needed, to save memory.
    fn all<T>(&self, stage: Stage, context: &Context, trim: impl Fn(&mut T)) -> Result<Vec<T>>
    where
        T: DeserializeOwned + Send + 'static,
    {
        let jobs = (0..self.count).map(|index| {
            let results = self.clone();
            Ok(Job::new(0, move || results.get::<T>(stage, index)))
        });
        let (mut results, mut missing) = (Vec::new(), Vec::new());
        for (index, result) in (0..).zip(context.pool.run(jobs)) {
            match result? {
                Some(mut result) => {
                    trim(&mut result);
                    results.push(result);
                }
                None => missing.push(Task { index, count: self.count }),
            }
        }
        if missing.is_empty() {
            return Ok(results);
        }
        Err(self.unfinished(format!(
            "--stage {} has not finished. Missing: {}",
            stage.name(),
            listed(missing)
        )))
    }

    /// The results of the sign stage, with only the keys and windows that the match task `part` reads.
    fn shares(&self, part: usize, work: &Work) -> Result<Vec<Share>> {
        let trim = |share: &mut Share| {
            share
                .references
                .iter_mut()
                .chain([&mut share.inputs])
                .flat_map(|signed| signed.windows.iter_mut().chain([&mut signed.keys]))
                .for_each(|runs| runs.keep_part(part));
        };
        let shares = self.all(Stage::Sign, work.context, trim)?;
        work.check_paths(&shares).map(|()| shares)
    }

    fn unfinished(&self, cause: String) -> Error {
        let order =
            "the stages run in the order sign, match, resolve, write, each with the same N in --task I/N";
        Error::data(cause).at(self.store.locate("")).with_help(order)
    }

    /// Learns the number of tasks from the files of the match stage, so that `resolve` needs no `--task`.
    fn of_matched_job(self) -> Result<Self> {
        let prefix = format!("{UNFINISHED_FOLDER}/{STAGE_FILES}{}-", Stage::Match.name());
        let count =
            |name: &str| name.strip_prefix(&prefix)?.strip_suffix(".json")?.rsplit('-').next()?.parse().ok();
        let counts: BTreeSet<u32> =
            self.store.list(UNFINISHED_FOLDER)?.iter().filter_map(|file| count(&file.name)).collect();
        match counts.first() {
            Some(&count) if counts.len() == 1 => Ok(Self { count, ..self }),
            Some(_) => {
                let error = Error::usage(format!("there are jobs of {} tasks here", listed(counts)));
                Err(error.at(self.store.locate("")).with_help("--task 0/N chooses one"))
            }
            None => Err(self.unfinished("no task of --stage match has finished".into())),
        }
    }
}

/// Runs one task of `stage`. Only `resolve` can do without a `task`.
pub(crate) fn run_stage(
    request: &Request,
    stage: Stage,
    task: Option<Task>,
    context: &Context,
) -> Result<Done> {
    let output = request.output.as_ref().ok_or_else(|| Error::usage("--stage needs --output"))?;
    let own = match task {
        Some(task) if task.count > MOST_TASKS => {
            return Err(Error::usage(format!("there can be at most {MOST_TASKS} tasks")));
        }
        None if stage != Stage::Resolve => return Err(Error::usage("this stage needs --task I/N")),
        _ => task.unwrap_or(WHOLE),
    };
    if let Some(pipe) = request.inputs.iter().chain(&request.references).find(|name| is_pipe(name)) {
        return Err(Error::usage("a pipe cannot be shared among tasks").at(pipe.display()));
    }
    let store = Destination::store(&output.location, context)?;
    Destination::inspect(store.clone(), output.mode, context)?.refuse_existing()?;
    let work_files = WorkFiles::Shared(store.clone(), format!("{UNFINISHED_FOLDER}/{STAGE_FILES}").into());
    let work = Work { work_files, ..request.work(context) };
    refuse_overwriting(request)?;
    let sources = Sources::discover(request, &work)?;
    let results = TaskResults { store, settings: Arc::new(request.settings(&sources)), count: own.count };
    match stage {
        Stage::Sign => {
            let share = work.sign_share(&sources, own)?;
            sources.check_unchanged(request, &work)?;
            results.put(stage, own.index, &share)?;
            Ok(Done::Signed { samples: share.inputs.samples, skipped: share.inputs.skipped })
        }
        Stage::Match => {
            results.put(stage, own.index, work.match_part(&results.shares(own.index as usize, &work)?)?)?;
            Ok(Done::Matched)
        }
        Stage::Resolve => {
            let results =
                if task.is_some_and(|task| task.count > 1) { results } else { results.of_matched_job()? };
            let (shares, matched) = (results.shares(0, &work)?, results.all(Stage::Match, context, |_| ())?);
            let mut report = request.report.as_deref().map(Report::create).transpose()?;
            let (removals, summary) = work.conclude(&sources, &shares, &matched, report.as_mut())?;
            report.map_or(Ok(()), Report::finish)?;
            if request.fails_gate(&summary) {
                results.store.delete(&[results.file(stage, 0)])?;
            } else {
                let samples = shares.iter().map(|share| share.inputs.samples).collect();
                results.put(stage, 0, Resolved { removals, samples })?;
            }
            Ok(Done::Resolved(summary.into()))
        }
        Stage::Write => write_share(request, output, &work, &sources, &results, own),
    }
}

fn write_share(
    request: &Request,
    output: &Output,
    work: &Work,
    sources: &Sources,
    results: &TaskResults,
    task: Task,
) -> Result<Done> {
    let resolved = results.get(Stage::Resolve, 0)?;
    let Resolved { mut removals, samples } = resolved
        .ok_or_else(|| results.unfinished("--stage resolve has not finished, or its gate failed".into()))?;
    let samples = samples.get(task.index as usize).copied().unwrap_or_default();
    removals.keep_part(task.index as usize);
    let inputs = share(&sources.again, task)?;
    let assignment = Assignment { task, settings: Settings::clone(&results.settings) };
    let (layout, fingerprint) =
        ((output.mode, request.layout(output, sources, work.context)), request.fingerprint(sources));
    let (mut run, start) =
        Run::start_task::<Bookmark>(&output.location, layout, fingerprint, assignment, work.context)?;
    let written = work.write_kept(&inputs, samples, &removals, start.unwrap_or_default(), &mut run);
    match written.and_then(|schema| sources.check_unchanged(request, work).map(|()| schema)) {
        Ok(schema) => {
            let kept = run.samples();
            run.finish_task(schema, Default::default())?;
            Ok(Done::Written { samples, kept })
        }
        Err(error) => Err(run.abandon(error)),
    }
}
