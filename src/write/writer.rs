use std::ffi::OsStr;

use arrow_array::RecordBatch;
use serde::de::IgnoredAny;

use super::{Destination, Prepared, Run, Start, WriteOptions};
use crate::batch::{Batch, split_by_size};
use crate::context::Context;
use crate::error::{Error, Result};
use crate::parallel::{Job, Queue};
use crate::read::Dataset;

/// Writes Arrow batches as a new version of a dataset.
///
/// Batches may differ in their columns and types: the dataset's schema is their join. Nothing is
/// published before [`finish`](Self::finish), nor after any error.
pub struct Writer {
    /// The error that ended the run, once there is one.
    run: Result<Box<Run>>,
    preparing: Queue<Prepared>,
}

impl Writer {
    /// Starts a version of the dataset at `location`.
    pub fn create(location: impl AsRef<OsStr>, options: WriteOptions) -> Result<Self> {
        let context = Context::new(options.threads)?;
        let destination = Destination::open(location.as_ref(), options.mode, &context)?;
        match Run::start::<IgnoredAny>(destination, options.layout, None)? {
            Start::Writing(run, _) => Ok(Self { run: Ok(run), preparing: Queue::new(&context.pool) }),
            Start::Published(..) => unreachable!("a run without a source never continues another"),
        }
    }

    /// Adds the rows of `batch`. The work goes on in the background, so an error may show later.
    pub fn write(&mut self, batch: &RecordBatch) -> Result<()> {
        for (size, records) in split_by_size(batch) {
            self.preparing.push(Job::new(size, move || Prepared::new(&Batch::from(records))));
            self.drain(Queue::is_full)?;
        }
        Ok(())
    }

    /// Publishes the version, and opens it.
    pub fn finish(mut self) -> Result<Dataset> {
        self.drain(|_| true)?;
        let run = self.take_run()?;
        let schema = run.schema();
        run.publish(schema)
    }

    fn drain(&mut self, go_on: fn(&Queue<Prepared>) -> bool) -> Result<()> {
        let run = self.run.as_mut().map_err(|error| error.clone())?;
        while go_on(&self.preparing)
            && let Some(prepared) = self.preparing.pop()
        {
            if let Err(error) = prepared.and_then(|batch| run.write(batch)) {
                self.run = Err(self.take_run()?.abandon(error.clone()));
                return Err(error);
            }
        }
        Ok(())
    }

    fn take_run(&mut self) -> Result<Box<Run>> {
        std::mem::replace(&mut self.run, Err(Error::usage("the writer has ended")))
    }
}

/// A writer that is dropped publishes nothing, and removes the local shards that it wrote.
impl Drop for Writer {
    fn drop(&mut self) {
        if let Ok(run) = self.take_run() {
            run.abandon(Error::usage("the writer was dropped"));
        }
    }
}
