//! `convert`: from inputs to a new version of a dataset, or to one task's part of it.

pub(crate) mod prepare;

use std::ffi::OsString;
use std::path::Path;
use std::sync::Arc;

use arrow_schema::DataType;
use serde::{Deserialize, Serialize};
use serde_json::json;
use shardctl_format::manifest::Snapshot;
use shardctl_format::{Column, Hash, Kind, Schema};

use crate::base::error::{At, Result};
use crate::base::task::Task;
use crate::commands::convert::prepare::{Carried, Preparation, RequiredPaths, Tally};
use crate::dataset::Dataset;
use crate::input::{InputOptions, Inputs, Position, all_records_bad, hash_of, is_pipe};
use crate::storage::Context;
use crate::write::{Assignment, Destination, LeftOut, Mode, Run, ShardOptions, Start};

#[derive(Clone)]
pub(crate) struct Conversion {
    pub inputs: Vec<OsString>,
    pub options: InputOptions,
    pub preparation: Arc<Preparation>,
    pub output: OsString,
    pub mode: Mode,
    pub layout: ShardOptions,
    /// Whether the added parts of datasets among the inputs become one.
    pub fold: bool,
}

/// How far a conversion has come.
#[derive(Default, Serialize, Deserialize)]
pub(crate) struct Bookmark {
    pub position: Position,
    pub state: Carried,
}

impl Bookmark {
    fn left_out(&self) -> LeftOut {
        LeftOut { bad_records: self.position.skipped, valid_records: self.state.tally != Tally::default() }
    }
}

impl Conversion {
    /// About how much memory each thread takes.
    pub const BYTES_A_THREAD: u64 = 32 << 20;

    /// Publishes the samples of all inputs. Gives the new version, and the bookmark of the end.
    pub fn run(&self, context: &Context) -> Result<(Dataset, Bookmark)> {
        self.run_once(context).or_else(|error| {
            let can_read_again = !self.inputs.iter().any(|name| is_pipe(name));
            let Some(options) = self.options.with_wider_unit(&error).filter(|_| can_read_again) else {
                return Err(error);
            };
            context.observer.note(&format!("{error}; starting again with the unit that holds both"));
            Self { options, ..self.clone() }.run(context)
        })
    }

    fn run_once(&self, context: &Context) -> Result<(Dataset, Bookmark)> {
        let destination = Destination::open(&self.output, self.mode, context)?;
        let (inputs, required) = self.discover(false, context)?;
        let (mut run, start) =
            match Run::start(destination, self.layout_for(&inputs, context), self.fingerprint(&inputs))? {
                Start::Writing(run, start) => (run, start.unwrap_or_default()),
                Start::Published(dataset, end) => return Ok((dataset, end)),
            };
        self.options.schema.iter().for_each(|declared| run.declare(declared));
        match self.write_all(&inputs, required, start, &mut run, Run::schema, context) {
            Ok((end, _)) if end.left_out().is_all_bad(run.samples()) => {
                Err(run.abandon(all_records_bad(end.position.skipped)))
            }
            Ok((end, schema)) => {
                if run.samples() == 0
                    && let Err(error) = self.options.warn(context, why_empty(&end))
                {
                    return Err(run.abandon(error));
                }
                run.bookmark(&end);
                Ok((run.publish(schema)?, end))
            }
            Err(error) => Err(run.abandon(error)),
        }
    }

    /// Writes the shards of `task`, which `index` publishes together with those of the others.
    pub fn run_task(&self, task: Task, context: &Context) -> Result<(Snapshot, Bookmark)> {
        let (all, required) = self.discover(true, context)?;
        let (inputs, mut settings) = (all.share(task)?, self.preparation.settings());
        settings.extend(all.settings());
        let (assignment, fingerprint) = (Assignment { task, settings }, self.fingerprint(&inputs));
        let (mut run, start) = Run::start_task(
            &self.output,
            (self.mode, self.layout_for(&all, context)),
            fingerprint,
            assignment,
            context,
        )?;
        // Another task may be the only one to see a column.
        let with_all_columns = |run: &Run| {
            let mut schema = run.schema();
            let unseen: Vec<_> =
                self.preparation.columns_kept().filter(|name| schema.column(name).is_none()).collect();
            schema.columns.extend(
                unseen.into_iter().map(|name| Column::new(name, Kind::Scalar(DataType::Null), Vec::new())),
            );
            schema
        };
        let (end, schema) = self.write_all(
            &inputs,
            required,
            start.unwrap_or_default(),
            &mut run,
            with_all_columns,
            context,
        )?;
        Ok((run.finish_task(schema, end.left_out())?, end))
    }

    /// The inputs, and the columns that are still to be found in them.
    fn discover(&self, is_task: bool, context: &Context) -> Result<(Inputs, Arc<RequiredPaths>)> {
        let options = InputOptions {
            columns: self.preparation.columns_to_read(),
            needed: self.preparation.paths_to_read(),
            streams_except: Some(self.preparation.paths()),
            // Where schemas are joined, even the values of dropped samples have a say in the types.
            condition: self
                .preparation
                .condition()
                .filter(|_| self.inputs.len() == 1 && self.mode != Mode::Append),
            warns_of_paths: true,
            ..self.options.clone()
        };
        let mut paths = self.preparation.paths();
        // One whole pass over the inputs finds a misspelt `--columns` by itself.
        if is_task || options.columns.is_none() {
            paths.extend(self.preparation.columns_kept().cloned());
        }
        let inputs = Inputs::discover(&self.inputs, options, Some(Path::new(&self.output)), context)?;
        let required = RequiredPaths::look_in(&inputs, paths, context)?;
        Ok((inputs, required))
    }

    fn layout_for(&self, inputs: &Inputs, context: &Context) -> ShardOptions {
        let parts = if self.fold {
            Vec::new()
        } else {
            inputs.added_parts(|name| self.preparation.copies(name), context)
        };
        ShardOptions { parts, ..self.layout.clone() }
    }

    fn fingerprint(&self, inputs: &Inputs) -> Option<Hash> {
        Some(hash_of(json!([inputs.fingerprint()?, self.preparation.settings()])))
    }

    fn write_all(
        &self,
        inputs: &Inputs,
        required: Arc<RequiredPaths>,
        Bookmark { position, mut state }: Bookmark,
        run: &mut Run,
        schema: impl Fn(&Run) -> Schema,
        context: &Context,
    ) -> Result<(Bookmark, Schema)> {
        context
            .observer
            .begin("converting", inputs.size().map(|size| size.saturating_sub(position.input_bytes)));
        let (preparation, watching, layout) = (self.preparation.clone(), required.clone(), run.layout());
        let mut reading = inputs.read(position, context, move |batch| {
            watching.watch(batch).and_then(|()| preparation.work(batch, &layout))
        })?;
        while let Some((position, batches)) = reading.next()? {
            run.bookmark(&Bookmark { position, state: state.clone() });
            let mut write =
                |worked| run.write(self.preparation.in_order(worked, &mut state, &run.layout())?);
            batches.into_iter().try_for_each(&mut write).at(reading.input_name())?;
        }
        required.check()?;
        self.options.warn_of_each(context, self.preparation.warning(&state.tally))?;
        let (position, schema) = reading.finish(schema(run))?;
        Ok((Bookmark { position, state }, self.preparation.ordered(schema)))
    }
}

fn why_empty(end: &Bookmark) -> &'static str {
    match end.state.tally {
        tally if tally.leftover_tokens > 0 => "the dataset is empty: the tokens do not fill one sequence",
        tally if tally.filtered > 0 => "the dataset is empty: --where kept no sample",
        _ => "the input is empty: it holds no sample",
    }
}
