//! One writer's pass over its samples.

use std::ffi::OsStr;
use std::sync::Arc;

use serde::Serialize;
use serde::de::DeserializeOwned;
use shardctl_format::block::Compression;
use shardctl_format::manifest::Snapshot;
use shardctl_format::{Cutter, Hash, Schema, shard};

use super::blocks::{Cut, Encoded, Prepared};
use super::destination::check_extension;
use super::journal::{Committing, Journal, Progress};
use super::packer::Packer;
use super::reuse::{Placement, Reuse};
use super::{Assignment, Destination, FinishedTask, Layout, LeftOut, Mode};
use crate::base::batch::PIECE_BYTES;
use crate::base::error::{Error, ErrorKind, Result};
use crate::base::parallel::{Job, Queue};
use crate::base::text::counted;
use crate::dataset::Dataset;
use crate::storage::Context;

/// A block, and for one that a shard may start with, the state of the run before it.
type Pending = (Encoded, Option<Progress>);

/// How a run starts.
pub(crate) enum Start<B> {
    /// It has samples to write: from the bookmark, or else from the first.
    Writing(Box<Run>, Option<B>),
    /// The same command was cut off just after it had published, at this bookmark.
    Published(Dataset, B),
}

pub(crate) struct Run {
    /// Before `destination`, so that its threads have ended when the lock goes.
    packer: Packer,
    destination: Destination,
    journal: Journal,
    compression: Compression,
    cutter: Cutter,
    progress: Progress,
    /// Samples that come again after a bookmark, and are already in a finished shard.
    replayed: u64,
    /// The open block, and the state before it.
    open: (Cut, Progress),
    /// Blocks that are cut, until there are enough for a job.
    cut: Vec<(Cut, Progress)>,
    cut_bytes: u64,
    encoding: Queue<Vec<Pending>>,
    reuse: Reuse<Pending>,
    assignment: Option<Assignment>,
    /// The columns that an append may turn into JSON text.
    declared_json: Vec<String>,
}

impl Run {
    /// Starts to write to `destination`.
    ///
    /// `source` stands for the samples: a run that was cut off goes on only under the same one.
    /// Without it, as for a pipe, every run starts afresh.
    pub fn start<B: DeserializeOwned>(
        destination: Destination,
        layout: Layout,
        source: Option<Hash>,
    ) -> Result<Start<B>> {
        layout.check()?;
        let command = serde_json::json!([env!("CARGO_PKG_VERSION"), layout, destination.mode, source]);
        let key = Hash::of(command.to_string().as_bytes());
        let journal = Journal::new(destination.store.clone(), key, destination.current_hash());
        let bookmark = |value: &serde_json::Value| B::deserialize(value).ok();
        if let (Some(current), Some(_)) = (destination.current(), source)
            && let Some(commit) = journal.commit()?
            && commit.manifest == current.manifest().hash()
            && let Some(bookmark) = bookmark(&commit.bookmark)
        {
            destination.keep_current()?;
            journal.clear()?;
            return Ok(Start::Published(current.clone(), bookmark));
        }
        destination.refuse_existing()?;
        destination.refuse_orphans()?;

        let observer = &destination.context.observer;
        let finished = if source.is_some() { journal.finished(&destination.context)? } else { Vec::new() };
        if let Some(last) = finished.last().and_then(|record| record.progress.as_ref()) {
            let (shards, samples) =
                (counted(finished.len() as u64, "finished shard"), counted(last.content.samples(), "sample"));
            observer.note(&format!("continuing after {shards} with {samples}"));
        } else if destination.is_locked() && journal.others_exist()? {
            observer.note("an unfinished run here had other input or options, so this one starts afresh");
        }
        if destination.is_locked() {
            journal.discard(source.is_none(), || destination.published_shards())?;
        }

        let (catalog, salt) = destination.reusable(&layout)?;
        let mut packer =
            Packer::new(destination.store.clone(), layout.shard_size, catalog.shards.clone(), salt);
        packer.keep_journal(journal.clone(), &finished);
        let progress = finished.into_iter().next_back().and_then(|record| record.progress);
        let resumed = progress.as_ref().map(|progress| {
            bookmark(&progress.bookmark)
                .ok_or_else(|| Error::data("the record of the unfinished run is unreadable"))
        });
        let progress = progress.unwrap_or_default();
        let run = Self {
            packer,
            journal,
            compression: layout.compression,
            cutter: Cutter::new(layout.block_size),
            replayed: progress.since_bookmark,
            open: (Cut::default(), progress.clone()),
            progress,
            cut: Vec::new(),
            cut_bytes: 0,
            encoding: Queue::new(&destination.context.pool),
            reuse: Reuse::new(catalog),
            assignment: None,
            declared_json: Vec::new(),
            destination,
        };
        Ok(Start::Writing(Box::new(run), resumed.transpose()?))
    }

    /// Starts one task of a job, which ends in [`Self::finish_task`] and is published by `index`.
    ///
    /// `settings` are what the tasks must agree on besides the layout. Tasks take no lock, and
    /// reuse no block, so that none depends on another.
    pub fn start_task<B: DeserializeOwned>(
        location: &OsStr,
        (mode, layout): (Mode, Layout),
        source: Option<Hash>,
        mut assignment: Assignment,
        context: &Context,
    ) -> Result<(Box<Self>, Option<B>)> {
        assignment.settings.extend(layout.settings(mode));
        let destination = Destination::inspect(Destination::store(location, context)?, mode, context)?;
        FinishedTask::refuse_replacing(&destination, &assignment)?;
        let own =
            |source: Hash| Hash::of(format!("{source} {} {}", assignment.task, assignment.job()).as_bytes());
        // A task that cannot be continued still needs a journal of its own.
        let source = own(source.unwrap_or_else(|| Hash::of(&fastrand::u128(..).to_le_bytes())));
        match Self::start(destination, Layout { reuse: false, ..layout }, Some(source))? {
            Start::Writing(mut run, bookmark) => {
                run.assignment = Some(assignment);
                Ok((run, bookmark))
            }
            Start::Published(..) => unreachable!("a task never commits"),
        }
    }

    /// Notes a place in the input from which all the samples that follow can be read again.
    pub fn bookmark(&mut self, place: &impl Serialize) {
        self.progress.bookmark =
            Arc::new(serde_json::to_value(place).expect("a bookmark has only text keys"));
        self.progress.since_bookmark = 0;
    }

    /// Lets an append change the type of the columns that `declared` makes JSON text.
    pub fn declare(&mut self, declared: &Schema) {
        let json = declared.columns.iter().filter(|column| column.is_json());
        self.declared_json = json.map(|column| column.name.clone()).collect();
    }

    /// The schema of the samples so far.
    pub fn schema(&self) -> Schema {
        self.progress.schema.as_deref().cloned().unwrap_or_default()
    }

    /// How many samples have been written.
    pub fn samples(&self) -> u64 {
        self.progress.content.samples()
    }

    pub fn write(&mut self, batch: Prepared) -> Result<()> {
        self.widen_schema(&batch.schema)?;
        let mut start =
            usize::try_from(self.replayed).map_or(batch.hashes.len(), |rows| rows.min(batch.hashes.len()));
        self.replayed -= start as u64;
        self.progress.since_bookmark += start as u64;
        for (row, sample) in batch.hashes.iter().enumerate().skip(start) {
            self.progress.content.push(sample);
            self.progress.since_bookmark += 1;
            self.cut_bytes += sample.size;
            if self.cutter.ends_block(sample) {
                self.open.0.0.push((batch.source.clone(), start..row + 1));
                self.end_block();
                start = row + 1;
            }
        }
        if start < batch.hashes.len() {
            self.open.0.0.push((batch.source.clone(), start..batch.hashes.len()));
        }
        drop(batch);
        if self.cut_bytes >= PIECE_BYTES / 2 && !self.cut.is_empty() {
            self.encode_cut();
        }
        while self.encoding.is_full() {
            self.pack_next()?;
        }
        Ok(())
    }

    fn widen_schema(&mut self, schema: &Schema) -> Result<()> {
        let joined = match &self.progress.schema {
            Some(known) if **known == *schema => return Ok(()),
            Some(known) => known.join(schema)?,
            None => schema.clone(),
        };
        if self.progress.schema.as_deref() != Some(&joined) {
            if let Some(base) = self.destination.base() {
                let mut undeclared = joined.clone();
                undeclared.columns.retain(|column| !self.declared_json.contains(&column.name));
                check_extension(base.columns(), &undeclared)?;
                base.columns().join(&joined)?;
            }
            self.progress.schema = Some(Arc::new(joined));
        }
        Ok(())
    }

    fn end_block(&mut self) {
        self.cut.push(std::mem::replace(&mut self.open, (Cut::default(), self.progress.clone())));
    }

    fn encode_cut(&mut self) {
        let (cut, compression) = (std::mem::take(&mut self.cut), self.compression);
        let schema = self.progress.schema.clone().unwrap_or_default();
        self.encoding.push(Job::new(std::mem::take(&mut self.cut_bytes), move || {
            let mut pending = Vec::with_capacity(cut.len());
            for (cut, before) in cut {
                let mut before = Some(before);
                pending.extend(
                    cut.encode(&schema, compression)?.into_iter().map(|block| (block, before.take())),
                );
            }
            Ok(pending)
        }));
    }

    /// Packs the blocks of the oldest job. Says whether there was one.
    fn pack_next(&mut self) -> Result<bool> {
        let Some(blocks) = self.encoding.pop() else { return Ok(false) };
        for pending in blocks? {
            let info = pending.0.info;
            let decided = self.reuse.push(&info, pending);
            self.place(decided)?;
        }
        Ok(true)
    }

    fn place(&mut self, decided: Vec<Placement<Pending>>) -> Result<()> {
        for placement in decided {
            match placement {
                Placement::Reuse(span) => self.packer.refer(span),
                Placement::Store((block, before)) => {
                    if before.is_some() {
                        self.packer.make_room(before.as_ref())?;
                    }
                    self.packer.store(block)?;
                }
            }
        }
        Ok(())
    }

    /// Publishes the samples under `schema`, which is [`Self::schema`] in any order of columns.
    pub fn publish(mut self, schema: Schema) -> Result<Dataset> {
        if let Err(error) = self.pack_all() {
            return Err(self.abandon(error));
        }
        let Self { packer, mut destination, journal, progress, .. } = self;
        let mut run = shard::Run::new(progress.content, schema);
        run.appended_to = destination.base().map(|base| base.manifest().id());
        let marked = destination.current().is_some() && destination.base().is_none();
        let manifest = destination.next_manifest(packer.finish(run, marked)?.snapshot)?;
        journal.record_commit(&Committing { manifest: manifest.hash(), bookmark: progress.bookmark })?;
        let dataset = destination.publish(manifest)?;
        if let Err(error) = journal.clear() {
            destination.context.observer.warn(&format!("the run's notes could not be removed: {error}"));
        }
        Ok(dataset)
    }

    /// Ends a run that [`Self::start_task`] began, and gives what it wrote.
    pub fn finish_task(mut self, schema: Schema, left_out: LeftOut) -> Result<Snapshot> {
        self.pack_all()?;
        let Self { packer, destination, journal, progress, assignment, .. } = self;
        let assignment = assignment.ok_or_else(|| Error::usage("this run is not a task"))?;
        let mut run = shard::Run::new(progress.content, schema);
        run.appended_to = destination.base().map(|base| base.manifest().id());
        run.task = Some(shard::Task {
            index: assignment.task.index,
            count: assignment.task.count,
            job: assignment.job(),
        });
        let (mode, started_on) = (destination.mode, destination.current_hash());
        let snapshot = packer.finish(run, true)?.snapshot;
        let finished = FinishedTask { assignment, mode, started_on, snapshot, left_out };
        finished.record(&destination)?;
        journal.clear()?;
        Ok(finished.snapshot)
    }

    fn pack_all(&mut self) -> Result<()> {
        if !self.open.0.0.is_empty() {
            self.end_block();
        }
        self.encode_cut();
        while self.pack_next()? {}
        let undecided = self.reuse.end_stretch();
        self.place(undecided)
    }

    /// Ends a run that failed with `error`. Its shards stay only if the same command could use them.
    pub fn abandon(self, error: Error) -> Error {
        let Self { packer, destination, journal, .. } = self;
        drop(packer);
        if destination.is_locked() && error.kind() != ErrorKind::Environment {
            // The first error is the one to report, and `gc` finds what is left.
            let _ = journal.discard(true, || destination.published_shards());
        }
        error
    }
}
