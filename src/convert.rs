//! `convert`: from inputs to a new version of a dataset.

use std::ffi::{OsStr, OsString};
use std::path::Path;

use shardctl_format::Schema;

use crate::context::Context;
use crate::error::{At, Result};
use crate::input::{InputOptions, Inputs, Position};
use crate::read::Dataset;
use crate::write::{Destination, Layout, Mode, Prepared, Run, Start};

/// What a conversion published.
pub(crate) struct Converted {
    pub dataset: Dataset,
    /// The bad records that were left out.
    pub skipped: u64,
}

pub(crate) fn convert(
    names: &[OsString],
    options: InputOptions,
    output: &OsStr,
    mode: Mode,
    layout: Layout,
    context: &Context,
) -> Result<Converted> {
    let destination = Destination::open(output, mode, context)?;
    let inputs = Inputs::discover(names, options, Some(Path::new(output)), context)?;
    let (mut run, position) = match Run::start::<Position>(destination, layout, inputs.stamp())? {
        Start::Writing(run, position) => (run, position.unwrap_or_default()),
        Start::Published(dataset, end) => return Ok(Converted { dataset, skipped: end.skipped }),
    };
    context.observer.begin("converting", inputs.size().map(|size| size.saturating_sub(position.input_bytes)));
    match write_all(&inputs, position, &mut run, context) {
        Ok((end, schema)) => {
            if run.samples() == 0 {
                context.observer.warn("the input is empty: it holds no sample");
            }
            run.bookmark(&end);
            Ok(Converted { dataset: run.publish(schema)?, skipped: end.skipped })
        }
        Err(error) => Err(run.abandon(error)),
    }
}

fn write_all(
    inputs: &Inputs,
    position: Position,
    run: &mut Run,
    context: &Context,
) -> Result<(Position, Schema)> {
    let mut reading = inputs.read(position, context, Prepared::new)?;
    while let Some((before, batches)) = reading.next()? {
        run.bookmark(&before);
        batches.into_iter().try_for_each(|batch| run.write(batch)).at(reading.input_name())?;
    }
    reading.finish(run.schema())
}
