//! One writer's pass over its samples: where it starts, and how it ends.

use std::ffi::OsStr;
use std::sync::Arc;

use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::json;
use shardctl_format::manifest::Snapshot;
use shardctl_format::{Hash, Schema, shard};

use super::packer::Packer;
use super::pipeline::Pipeline;
use super::traces::refuse_orphans;
use super::typing::Typing;
use super::{
    Assignment, Catalog, Choice, Destination, FinishedTask, Journal, LeftOut, Mode, Prepared, ShardOptions,
    SharedLayout, published,
};
use crate::base::error::{Error, ErrorKind, Result};
use crate::base::task::Task;
use crate::base::text::counted;
use crate::dataset::Dataset;
use crate::storage::Context;

/// How a run starts. `B` is the caller's bookmark: a place in its input.
pub(crate) enum Start<B> {
    /// It has samples to write: from the bookmark, or else from the first.
    Writing(Box<Run>, Option<B>),
    /// The same command was cut off just after it had published, at this bookmark.
    Published(Dataset, B),
}

pub(crate) struct Run {
    /// It is dropped before `destination`, so that its threads have ended when the lock goes.
    pipeline: Pipeline,
    destination: Destination,
    journal: Journal,
    /// Set if the run is one task of a job.
    assignment: Option<Assignment>,
    typing: Typing,
}

fn journal(destination: &Destination, options: &ShardOptions, source: Option<Hash>) -> Journal {
    Journal::new(
        destination,
        &json!([env!("CARGO_PKG_VERSION"), options, destination.mode, source]).to_string(),
    )
}

impl Run {
    /// Starts to write to `destination`.
    ///
    /// `source` is a fingerprint of the input: a run that was cut off goes on only under the same one.
    /// Without it, as for a pipe, every run starts afresh.
    pub fn start<B: DeserializeOwned>(
        destination: Destination,
        options: ShardOptions,
        source: Option<Hash>,
    ) -> Result<Start<B>> {
        let journal = journal(&destination, &options, source);
        if let (Some(current), Some(_)) = (destination.current(), source)
            && let Some(end) = published::command(&destination, &journal)?
            && let Ok(end) = B::deserialize(end)
        {
            journal.finish_publishing(&destination)?;
            return Ok(Start::Published(current.clone(), end));
        }
        Self::resume(destination, options, source).map(|(run, bookmark)| Start::Writing(run, bookmark))
    }

    /// Starts one task of a job, which ends in [`Self::finish_task`] and is published by `index`.
    ///
    /// Tasks take no lock, and reuse no block, so that none depends on another.
    pub fn start_task<B: DeserializeOwned>(
        location: &OsStr,
        (mode, options): (Mode, ShardOptions),
        source: Option<Hash>,
        mut assignment: Assignment,
        context: &Context,
    ) -> Result<(Box<Self>, Option<B>)> {
        assignment.settings.extend(options.settings(mode));
        let destination = Destination::inspect(Destination::store(location, context)?, mode, context)?;
        FinishedTask::refuse_replacing(&destination, &assignment)?;
        // A task that cannot be continued still needs a journal of its own.
        let source = source.unwrap_or_else(|| Hash::of(&fastrand::u128(..).to_le_bytes()));
        let source = Hash::of(format!("{source} {} {}", assignment.task, assignment.job()).as_bytes());
        let choice = Choice::new(&destination, &options);
        let (mut run, bookmark) =
            Self::open(destination, ShardOptions { reuse: false, ..options }, choice, Some(source))?;
        run.assignment = Some(assignment);
        Ok((run, bookmark))
    }

    /// A run that goes on after the shards that the same command has finished, and the bookmark to read from.
    pub fn resume<B: DeserializeOwned>(
        destination: Destination,
        options: ShardOptions,
        source: Option<Hash>,
    ) -> Result<(Box<Self>, Option<B>)> {
        let choice = Choice::new(&destination, &options);
        Self::open(destination, options, choice, source)
    }

    fn open<B: DeserializeOwned>(
        destination: Destination,
        options: ShardOptions,
        choice: Choice,
        source: Option<Hash>,
    ) -> Result<(Box<Self>, Option<B>)> {
        options.check()?;
        destination.refuse_existing()?;
        refuse_orphans(&destination)?;
        let (context, journal) = (&destination.context, journal(&destination, &options, source));
        let finished = if source.is_some() { journal.finished(context)? } else { Vec::new() };
        let progress = finished.last().and_then(|record| record.progress.clone());
        let discarded_others =
            destination.lock.is_some() && journal.discard(&destination, source.is_none())?;
        if let Some(progress) = &progress {
            let (shards, samples) = (
                counted(finished.len() as u64, "finished shard"),
                counted(progress.content.samples(), "sample"),
            );
            context.observer.note(&format!("continuing after {shards} with {samples}"));
        } else if discarded_others {
            context
                .observer
                .note("an unfinished run here had other input or options, so this one starts afresh");
        }
        let bookmark = progress.as_ref().map(|progress| &*progress.bookmark).filter(|place| !place.is_null());
        let bookmark = bookmark.map(B::deserialize).transpose();
        let bookmark = bookmark.map_err(|error| {
            Error::data("the record of the unfinished run is unreadable").with_source(error)
        })?;

        let catalog = Catalog::reusable(&destination, &options, None)?;
        let mut packer =
            Packer::new(destination.store.clone(), options.shard_size, catalog.shards.clone(), catalog.salt);
        packer.keep_journal(journal.clone(), &finished);
        let pipeline =
            Pipeline::new(progress.unwrap_or_default(), choice, packer, catalog, options, context)?;
        let typing = Typing::new(destination.base().map(Dataset::columns), &pipeline.progress)?;
        Ok((Box::new(Self { pipeline, destination, journal, assignment: None, typing }), bookmark))
    }

    /// Notes a place in the input from which all the samples that follow can be read again.
    pub fn bookmark(&mut self, place: &impl Serialize) {
        let progress = &mut self.pipeline.progress;
        (progress.bookmark, progress.since_bookmark) = (Arc::new(json!(place)), 0);
    }

    /// Lets an append change the type of the columns that `declared` makes JSON text.
    pub fn declare(&mut self, declared: &Schema) {
        let json = declared.columns.iter().filter(|column| column.is_json());
        self.typing.declared_json = json.map(|column| column.name.clone()).collect();
    }

    /// The schema of the samples so far.
    pub fn schema(&self) -> Schema {
        self.pipeline.progress.schema.as_deref().cloned().unwrap_or_default()
    }

    /// What [`Prepared::new`] needs.
    pub fn layout(&self) -> SharedLayout {
        self.pipeline.layout.clone()
    }

    /// How many samples have been written.
    pub fn samples(&self) -> u64 {
        self.pipeline.samples()
    }

    pub fn write(&mut self, batch: Prepared) -> Result<()> {
        self.typing.widen(&mut self.pipeline.progress, &batch)?;
        self.pipeline.write(batch)
    }

    /// Publishes the samples under `schema`, which is [`Self::schema`] in any order of columns.
    pub fn publish(mut self, schema: Schema) -> Result<Dataset> {
        if let Err(error) = self.pipeline.check_separate(&schema).and_then(|()| self.pipeline.flush()) {
            return Err(self.abandon(error));
        }
        let Self { pipeline, destination, journal, .. } = self;
        let overwrites = destination.current().is_some() && destination.base().is_none();
        let (run, bookmark) =
            (destination.placed(pipeline.trailer(schema)), pipeline.progress.bookmark.clone());
        let manifest = destination.next_manifest(&pipeline.finish(run, overwrites)?.snapshot())?;
        journal.publish(&destination, manifest, Arc::unwrap_or_clone(bookmark))
    }

    /// Ends a run that [`Self::start_task`] began, and gives what it wrote.
    pub fn finish_task(mut self, schema: Schema, left_out: LeftOut) -> Result<Snapshot> {
        self.pipeline.flush()?;
        let Self { pipeline, destination, journal, assignment, .. } = self;
        let assignment = assignment.ok_or_else(|| Error::usage("this run is not a task"))?;
        let (Task { index, count }, mut run) =
            (assignment.task, destination.placed(pipeline.trailer(schema)));
        run.task = Some(shard::TaskOfJob { index, count, job: assignment.job() });
        let (mode, started_on) = (destination.mode, destination.origin());
        let snapshot = pipeline.finish(run, true)?.snapshot();
        let finished = FinishedTask { assignment, mode, started_on, snapshot, left_out };
        finished.record(&destination)?;
        journal.clear()?;
        Ok(finished.snapshot)
    }

    /// Ends a run that failed with `error`. Its shards stay only if the same command could use them.
    pub fn abandon(self, error: Error) -> Error {
        let Self { pipeline, destination, journal, .. } = self;
        drop(pipeline);
        if destination.lock.is_some() && error.kind() != ErrorKind::Environment {
            // The first error is the one to report, and `gc` finds what is left.
            let _ = journal.discard(&destination, true);
        }
        error
    }
}
