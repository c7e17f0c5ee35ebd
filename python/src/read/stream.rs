//! The training stream.

use std::sync::{Arc, Mutex};
use std::time::Duration;

use pyo3::prelude::*;
use pyo3::types::PyDict;
use shardctl::stream::{Checkpoint, Loader, Mix, Next, StreamOptions};

use super::dataset::Dataset;
use super::packed::Packed;
use super::rows::{Columns, Rows};
use crate::error::{Raise, usage};
use crate::process::{Owned, lock};
use crate::wait::{TICK, interruptibly};

#[derive(FromPyObject)]
#[pyo3(from_item_all)]
struct Options {
    batch_size: u64,
    shuffle: bool,
    seed: u64,
    rank: u64,
    world_size: u64,
    worker: u64,
    workers: u64,
    tail: String,
    endless: bool,
    lanes: Option<u32>,
    columns: Option<Vec<String>>,
    files: Vec<String>,
    prefetch: Option<u64>,
    memory: Option<u64>,
    checkpoint: Option<String>,
    follow: bool,
    reweigh: bool,
    /// It starts at the beginning of this epoch, unless the checkpoint lies in it.
    epoch: Option<u64>,
}

impl Options {
    fn checked(self) -> PyResult<StreamOptions> {
        let options = StreamOptions::new(self.batch_size)
            .shuffle(self.shuffle)
            .seed(self.seed)
            .rank(self.rank, self.world_size)
            .worker(self.worker, self.workers)
            .tail(self.tail.parse().map_err(usage)?)
            .endless(self.endless)
            .with_handles(self.files)
            .follow(self.follow)
            .reweigh(self.reweigh)
            .epoch(self.epoch.unwrap_or_default());
        let options = self.lanes.into_iter().fold(options, StreamOptions::lanes);
        let options = self.columns.into_iter().fold(options, StreamOptions::columns);
        let options = self.prefetch.into_iter().fold(options, StreamOptions::prefetch);
        let options = self.memory.into_iter().fold(options, StreamOptions::memory);
        let Some(checkpoint) = self.checkpoint else { return Ok(options) };
        let checkpoint = Checkpoint::from_json(&checkpoint).raise()?;
        let other_epoch = self.epoch.filter(|epoch| *epoch != checkpoint.epoch());
        Ok(options.resume(other_epoch.map_or_else(|| checkpoint.clone(), |epoch| checkpoint.at_epoch(epoch))))
    }
}

#[derive(FromPyObject)]
enum Source {
    Stored(Py<Dataset>),
    Packed(Py<Packed>),
}

impl Source {
    fn inner(&self) -> PyResult<shardctl::stream::Source> {
        Ok(match self {
            Self::Stored(dataset) => dataset.get().inner()?.clone().into(),
            Self::Packed(packed) => packed.get().inner()?.clone().into(),
        })
    }
}

/// Which batches one rank, or one worker of it, gets.
#[pyclass(frozen, module = "shardctl._native")]
pub(crate) struct Plan(Owned<Loader>);

#[pymethods]
impl Plan {
    #[new]
    fn new(
        py: Python<'_>,
        sources: Vec<(Source, f64)>,
        schedule: Vec<(u64, Vec<f64>)>,
        options: Options,
    ) -> PyResult<Self> {
        let sources = sources.iter().map(|(source, weight)| Ok((source.inner()?, *weight)));
        let (mix, options) = (Mix::of(sources.collect::<PyResult<Vec<_>>>()?), options.checked()?);
        let mix = schedule.into_iter().fold(mix, |mix, (samples, weights)| mix.schedule(samples, weights));
        Ok(Self(Owned::new(interruptibly(py, move || Loader::new(mix, options))?)))
    }

    fn first_epoch(&self) -> PyResult<u64> {
        Ok(self.0.get()?.first_epoch())
    }

    fn batches(&self, epoch: u64) -> PyResult<u64> {
        Ok(self.0.get()?.batches(epoch))
    }

    fn samples(&self, epoch: u64) -> PyResult<u64> {
        Ok(self.0.get()?.samples(epoch))
    }

    fn checkpoint(&self, epoch: u64, batches: u64) -> PyResult<String> {
        Ok(self.0.get()?.checkpoint(epoch, batches).to_json())
    }

    fn checkpoint_beyond(&self, epoch: u64, batches: u64) -> PyResult<String> {
        Ok(self.0.get()?.checkpoint_beyond(epoch, batches).to_json())
    }

    fn locate(&self, py: Python<'_>, epoch: u64, step: u64, texts: bool) -> PyResult<Vec<(String, u64)>> {
        let loader = self.0.get()?.clone();
        interruptibly(py, move || loader.locate(epoch, step, texts))
    }

    /// For each dataset, the source of its handles and the hash of the manifest that is read.
    fn versions(&self) -> PyResult<Vec<(u64, String)>> {
        let datasets = self.0.get()?.datasets().iter();
        Ok(datasets.map(|dataset| (dataset.handle_source(), dataset.manifest_hash())).collect())
    }

    fn delivered(&self) -> PyResult<Vec<(u64, u64)>> {
        Ok(self.0.get()?.delivered())
    }

    fn sample_numbers(&self, epoch: u64, batch: u64) -> PyResult<Vec<(usize, u64)>> {
        Ok(self.0.get()?.sample_numbers(epoch, batch))
    }

    fn stats<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyDict>> {
        super::stats_as_dict(py, self.0.get()?.stats())
    }

    fn start(&self, py: Python<'_>) -> PyResult<Stream> {
        let loader = self.0.get()?;
        let columns = Arc::new(Columns::new(py, &loader.schema())?);
        Ok(Stream { stream: Owned::new(Mutex::new(loader.start().raise()?)), columns })
    }
}

/// An iterator over batches. It stops at the end of each epoch, and an endless one then goes on.
#[pyclass(frozen, module = "shardctl._native")]
pub(crate) struct Stream {
    stream: Owned<Mutex<shardctl::stream::Stream>>,
    columns: Arc<Columns>,
}

#[pymethods]
impl Stream {
    fn __iter__(this: Py<Self>) -> Py<Self> {
        this
    }

    fn __next__(&self, py: Python<'_>) -> PyResult<Option<Rows>> {
        let (mut guard, mut waited) = (lock(py, self.stream.get()?), false);
        let stream = &mut *guard;
        loop {
            py.check_signals()?;
            // A GIL that was given up for nothing can take milliseconds to come back.
            let next = if waited { py.detach(|| stream.poll(TICK)) } else { stream.poll(Duration::ZERO) };
            match next.raise()? {
                Next::Batch(batch) => return Rows::new(py, &self.columns, &batch).map(Some),
                Next::EndOfEpoch => return Ok(None),
                Next::TimedOut => waited = true,
            }
        }
    }
}
