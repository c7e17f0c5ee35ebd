//! `convert`: from inputs to a new version of a dataset, or to one task's part of it.

use std::ffi::OsString;
use std::path::Path;

use arrow_schema::DataType;
use shardctl_format::manifest::Snapshot;
use shardctl_format::{Column, Kind};

use crate::context::Context;
use crate::error::{At, Result};
use crate::input::{InputOptions, Inputs, Position, Reading};
use crate::read::Dataset;
use crate::task::Task;
use crate::write::{Assignment, Destination, Layout, Mode, Prepared, Run, Start};

pub(crate) struct Conversion {
    pub inputs: Vec<OsString>,
    pub options: InputOptions,
    pub output: OsString,
    pub mode: Mode,
    pub layout: Layout,
}

impl Conversion {
    /// Publishes the samples of all inputs. Gives the new version, and where the reading ended.
    pub fn run(&self, context: &Context) -> Result<(Dataset, Position)> {
        let destination = Destination::open(&self.output, self.mode, context)?;
        let inputs = self.discover(context)?;
        let (mut run, bookmark) = match Run::start(destination, self.layout, inputs.stamp())? {
            Start::Writing(run, bookmark) => (run, bookmark.unwrap_or_default()),
            Start::Published(dataset, end) => return Ok((dataset, end)),
        };
        match write_all(&inputs, bookmark, &mut run, context).and_then(|reading| reading.finish(run.schema()))
        {
            Ok((end, schema)) => {
                if run.samples() == 0 {
                    context.observer.warn("the input is empty: it holds no sample");
                }
                run.bookmark(&end);
                Ok((run.publish(schema)?, end))
            }
            Err(error) => Err(run.abandon(error)),
        }
    }

    /// Writes the shards of `task`, which `index` publishes together with those of the others.
    pub fn run_task(&self, task: Task, context: &Context) -> Result<(Snapshot, Position)> {
        let all = self.discover(context)?;
        let (inputs, assignment) = (all.share(task)?, Assignment { task, settings: all.settings().into() });
        let (mut run, bookmark) =
            Run::start_task(&self.output, (self.mode, self.layout), inputs.stamp(), assignment, context)?;
        let reading = write_all(&inputs, bookmark.unwrap_or_default(), &mut run, context)?;
        let mut schema = run.schema();
        // Another task may be the only one to see a column.
        for name in self.options.columns.iter().flatten() {
            if schema.column(name).is_none() {
                schema.columns.push(Column::new(name, Kind::Scalar(DataType::Null), Vec::new()));
            }
        }
        let (end, schema) = reading.finish(schema)?;
        Ok((run.finish_task(schema)?, end))
    }

    fn discover(&self, context: &Context) -> Result<Inputs> {
        Inputs::discover(&self.inputs, self.options.clone(), Some(Path::new(&self.output)), context)
    }
}

fn write_all(
    inputs: &Inputs,
    position: Position,
    run: &mut Run,
    context: &Context,
) -> Result<Reading<Prepared>> {
    context.observer.begin("converting", inputs.size().map(|size| size.saturating_sub(position.input_bytes)));
    let mut reading = inputs.read(position, context, Prepared::new)?;
    while let Some((before, batches)) = reading.next()? {
        run.bookmark(&before);
        batches.into_iter().try_for_each(|batch| run.write(batch)).at(reading.input_name())?;
    }
    Ok(reading)
}
