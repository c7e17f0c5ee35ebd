use std::ffi::OsStr;
use std::sync::Arc;
use std::time::Duration;

use arrow_array::RecordBatch;
use serde::de::IgnoredAny;

use crate::base::batch::{Batch, split_by_size};
use crate::base::error::{Error, Result};
use crate::base::observer::Warnings;
use crate::base::parallel::{Job, Queue};
use crate::dataset::Dataset;
use crate::input::in_memory;
use crate::storage::Context;
use crate::write::{Destination, Prepared, Run, SharedLayout, WriteOptions};

/// Writes Arrow batches as a new version of a dataset.
///
/// Batches may differ in their columns and types: the dataset's schema is their join. Nothing is
/// published before [`finish`](Self::finish), nor after any error.
pub struct Writer {
    /// The error that ended the run, once there is one.
    run: Result<Box<Run>>,
    layout: SharedLayout,
    preparing: Queue<Vec<Prepared>>,
}

impl Writer {
    /// Starts a version of the dataset at `location`.
    pub fn create(location: impl AsRef<OsStr>, options: WriteOptions) -> Result<Self> {
        Self::create_at(location, options, None, None, None, |_| ())
    }

    /// For the Python package: as [`Self::create`], with what `--endpoint`, `--profile` and
    /// `--retry-for` say, and a function to `warn` with.
    #[doc(hidden)]
    pub fn create_at(
        location: impl AsRef<OsStr>,
        options: WriteOptions,
        endpoint: Option<String>,
        profile: Option<String>,
        retry_for: Option<Duration>,
        warn: fn(&str),
    ) -> Result<Self> {
        let mut context = Context { observer: Arc::new(Warnings(warn)), ..Context::new(options.threads)? };
        let store = &mut context.store_options;
        (store.endpoint, store.profile, store.retry_for) = (endpoint, profile, retry_for);
        let destination = Destination::open(location.as_ref(), options.mode, &context)?;
        let (run, _) = Run::resume::<IgnoredAny>(destination, options.layout, None)?;
        Ok(Self { layout: run.layout(), run: Ok(run), preparing: Queue::new(&context.pool) })
    }

    /// Adds the rows of `batch`. The work goes on in the background, so an error may show later.
    pub fn write(&mut self, batch: &RecordBatch) -> Result<()> {
        for (size, records) in split_by_size(batch) {
            let layout = self.layout.clone();
            self.preparing
                .push(Job::new(size, move || Ok(vec![Prepared::new(&Batch::from(records), &layout)?])));
            self.drain(Queue::is_full)?;
        }
        Ok(())
    }

    /// For the Python package: adds samples that are typed as `convert` types JSON Lines.
    ///
    /// `typed` has a row for each line, and holds what JSON cannot. The line has a null in its place.
    #[doc(hidden)]
    pub fn write_json(&mut self, lines: Vec<u8>, typed: RecordBatch) -> Result<()> {
        let size = (lines.len() + typed.get_array_memory_size()) as u64;
        let layout = self.layout.clone();
        let prepare = move || {
            in_memory::batches(&lines.into(), &typed)?
                .iter()
                .map(|batch| Prepared::new(batch, &layout))
                .collect()
        };
        self.preparing.push(Job::new(size, prepare));
        self.drain(Queue::is_full)
    }

    /// Publishes the version, and opens it.
    pub fn finish(mut self) -> Result<Dataset> {
        self.drain(|_| true)?;
        let run = self.take_run()?;
        let schema = run.schema();
        run.publish(schema)
    }

    fn drain(&mut self, go_on: fn(&Queue<Vec<Prepared>>) -> bool) -> Result<()> {
        let run = self.run.as_mut().map_err(|error| error.clone())?;
        while go_on(&self.preparing)
            && let Some(prepared) = self.preparing.pop()
        {
            let write = |batches: Vec<_>| batches.into_iter().try_for_each(|batch| run.write(batch));
            if let Err(error) = prepared.and_then(write) {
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
