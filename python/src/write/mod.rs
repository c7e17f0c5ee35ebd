//! Writing dicts and Arrow batches.

pub(crate) mod columns;
mod pending;
mod typed;
pub(crate) mod value;

use std::ffi::OsString;
use std::num::NonZeroUsize;
use std::sync::Mutex;
use std::time::Duration;

use pending::Pending;
use pyo3::prelude::*;
use pyo3::types::PyDict;
use shardctl::WriteOptions;

use crate::error::{Raise, usage, warn};
use crate::process::{Owned, lock};
use crate::wait::interruptibly;

#[derive(FromPyObject)]
#[pyo3(from_item_all)]
struct Options {
    append: bool,
    overwrite: bool,
    reuse: bool,
    compress: bool,
    level: Option<i32>,
    tracks: Option<bool>,
    separate: Vec<String>,
    block_size: Option<u64>,
    shard_size: Option<u64>,
    threads: Option<NonZeroUsize>,
    endpoint: Option<String>,
    profile: Option<String>,
    retry_for: Option<Duration>,
}

impl Options {
    fn for_writing(&self) -> WriteOptions {
        let mut options = WriteOptions::new();
        let switches: [(bool, fn(_) -> _); 4] = [
            (self.append, WriteOptions::append),
            (self.overwrite, WriteOptions::overwrite),
            (!self.reuse, WriteOptions::no_reuse),
            (!self.compress, WriteOptions::uncompressed),
        ];
        for (_, switch) in switches.into_iter().filter(|(is_on, _)| *is_on) {
            options = switch(options);
        }
        let options = self.tracks.into_iter().fold(options.separate(&self.separate), WriteOptions::tracks);
        let options = self.level.into_iter().fold(options, WriteOptions::level);
        let options = self.block_size.into_iter().fold(options, WriteOptions::block_size);
        let options = self.shard_size.into_iter().fold(options, WriteOptions::shard_size);
        self.threads.into_iter().fold(options, WriteOptions::threads)
    }
}

struct State {
    /// Gone once it has finished, or once samples that it had accepted may have been lost.
    writer: Option<shardctl::Writer>,
    pending: Pending,
    samples: u64,
}

impl State {
    fn take_writer(&mut self) -> PyResult<shardctl::Writer> {
        self.writer.take().ok_or_else(|| usage("the writer is closed, or has failed"))
    }

    /// Writes what is pending, and then does `work`.
    fn flush(
        &mut self,
        py: Python<'_>,
        work: impl FnOnce(&mut shardctl::Writer) -> shardctl::Result<()> + Send + 'static,
    ) -> PyResult<()> {
        let (mut writer, pending) = (self.take_writer()?, self.pending.take());
        let write = move || pending.write_to(&mut writer).and_then(|()| work(&mut writer)).map(|()| writer);
        self.writer = Some(interruptibly(py, write)?);
        Ok(())
    }

    fn write_stream(
        &mut self,
        py: Python<'_>,
        mut batches: impl arrow_array::RecordBatchReader + Send,
    ) -> PyResult<()> {
        let mut next = py.detach(|| batches.next());
        // A stream of no batches still has its columns to tell.
        next.get_or_insert_with(|| Ok(arrow_array::RecordBatch::new_empty(batches.schema())));
        while let Some(batch) = next {
            let batch = batch.raise()?;
            for copy in crate::arrow::copies(&batch) {
                let copy = copy.raise()?;
                self.flush(py, move |writer| writer.write(&copy))?;
                py.check_signals()?;
            }
            self.samples += batch.num_rows() as u64;
            next = py.detach(|| batches.next());
        }
        Ok(())
    }

    /// It waits for threads that may need the GIL to release Arrow memory that is Python's.
    fn abort(&mut self, py: Python<'_>) {
        let writer = self.writer.take();
        py.detach(|| drop(writer));
    }
}

impl Drop for State {
    fn drop(&mut self) {
        Python::try_attach(|py| self.abort(py));
    }
}

#[pyclass(frozen, module = "shardctl._native")]
pub(crate) struct Writer(Owned<Mutex<State>>);

#[pymethods]
impl Writer {
    #[new]
    fn new(py: Python<'_>, location: OsString, options: Options) -> PyResult<Self> {
        let (writing, Options { endpoint, profile, retry_for, .. }) = (options.for_writing(), options);
        let create =
            move || shardctl::Writer::create_at(location, writing, endpoint, profile, retry_for, warn);
        let state =
            State { writer: Some(interruptibly(py, create)?), pending: Pending::default(), samples: 0 };
        Ok(Self(Owned::new(Mutex::new(state))))
    }

    fn write_sample(&self, py: Python<'_>, sample: &Bound<'_, PyDict>) -> PyResult<()> {
        let state = &mut *lock(py, self.0.get()?);
        if state.writer.is_none() {
            state.take_writer()?;
        }
        state.pending.push(sample, state.samples)?;
        state.samples += 1;
        if state.pending.is_full() { state.flush(py, |_| Ok(())) } else { Ok(()) }
    }

    fn write_arrow(&self, py: Python<'_>, source: &Bound<'_, PyAny>) -> PyResult<()> {
        let (batches, mut state) = (crate::arrow::import(source)?, lock(py, self.0.get()?));
        // A part of the stream may have been written, and must not be published as if it were all.
        state.write_stream(py, batches).inspect_err(|_| state.abort(py))
    }

    /// Publishes the version, and gives its id and its number.
    fn finish(&self, py: Python<'_>) -> PyResult<(String, u64)> {
        let mut state = lock(py, self.0.get()?);
        state.flush(py, |_| Ok(()))?;
        let writer = state.take_writer()?;
        interruptibly(py, || writer.finish().map(|dataset| (dataset.id(), dataset.version())))
    }

    fn abort(&self, py: Python<'_>) {
        if let Ok(state) = self.0.get() {
            lock(py, state).abort(py);
        }
    }
}
