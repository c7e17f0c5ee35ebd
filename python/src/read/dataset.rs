//! One open version of a dataset, with its chosen columns.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::num::NonZeroUsize;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use pyo3::prelude::*;
use pyo3::types::{PyCapsule, PyDict};
use shardctl::{Lookup, OpenOptions};

use super::file::Value;
use super::rows::{Columns, Rows};
use super::scan::Scan;
use crate::error::{Raise, warn};
use crate::process::Owned;
use crate::wait::interruptibly;

#[derive(FromPyObject)]
#[pyo3(from_item_all)]
struct Options {
    cache_dir: Option<PathBuf>,
    cache_size: Option<u64>,
    /// What an earlier release pickled lacks it.
    #[pyo3(default)]
    shared_cache: Option<OsString>,
    retry_for: Option<Duration>,
    endpoint: Option<String>,
    profile: Option<String>,
    threads: Option<NonZeroUsize>,
}

impl From<Options> for OpenOptions {
    fn from(given: Options) -> Self {
        let options = given.cache_dir.into_iter().fold(Self::new().on_warning(warn), Self::cache_dir);
        let options = given.cache_size.into_iter().fold(options, Self::cache_size);
        let options = given.shared_cache.into_iter().fold(options, Self::shared_cache);
        let options = given.retry_for.into_iter().fold(options, Self::retry_for);
        let options = given.endpoint.into_iter().fold(options, Self::endpoint);
        let options = given.profile.into_iter().fold(options, Self::profile);
        given.threads.into_iter().fold(options, Self::threads)
    }
}

#[pyclass(frozen, module = "shardctl._native")]
pub(crate) struct Dataset {
    opened: Owned<(shardctl::Dataset, Lookup)>,
    columns: Arc<Columns>,
    /// The columns whose large values come as handles, except in Arrow streams.
    files: Vec<String>,
    is_remote: bool,
    #[pyo3(get)]
    samples: u64,
    #[pyo3(get)]
    id: String,
    #[pyo3(get)]
    version: u64,
    /// A location that names exactly this version, before it was narrowed.
    #[pyo3(get)]
    pinned: OsString,
}

#[pymethods]
impl Dataset {
    /// Each of `subsets` narrows what the one before has left.
    #[new]
    fn new(
        py: Python<'_>,
        location: OsString,
        columns: Option<Vec<String>>,
        options: Options,
        subsets: Vec<String>,
        files: Vec<String>,
    ) -> PyResult<Self> {
        let (options, wanted) = (OpenOptions::from(options), location.clone());
        let (pinned, dataset) = interruptibly(py, move || {
            let whole = options.open(&wanted)?;
            Ok((
                whole.pinned(&wanted),
                subsets.iter().try_fold(whole, |dataset, subset| dataset.narrowed(subset))?,
            ))
        })?;
        let lookup =
            columns.into_iter().try_fold(dataset.lookup(), Lookup::columns).raise()?.with_handles(&files);
        Ok(Self {
            columns: Arc::new(Columns::new(py, &lookup.schema())?),
            is_remote: location.to_string_lossy().contains("://"),
            samples: dataset.len(),
            id: dataset.id(),
            version: dataset.version(),
            pinned,
            files,
            opened: Owned::new((dataset, lookup)),
        })
    }

    /// The same with these `files`, without opening it again.
    fn with_files(&self, files: Vec<String>) -> PyResult<Self> {
        let (dataset, lookup) = self.opened.get()?;
        let opened = Owned::new((dataset.clone(), lookup.clone().with_handles(&files)));
        let (columns, id, pinned) = (self.columns.clone(), self.id.clone(), self.pinned.clone());
        Ok(Self { opened, columns, files, id, pinned, ..*self })
    }

    /// The name and the type of each chosen column.
    fn types(&self) -> Vec<(String, String)> {
        self.columns.types()
    }

    fn take(&self, py: Python<'_>, numbers: Vec<u64>) -> PyResult<Rows> {
        let lookup = &self.opened.get()?.1;
        // A thread takes as long to start as a sample takes to come from a disk.
        let batch = if self.is_remote || numbers.len() > 1024 {
            let lookup = lookup.clone();
            interruptibly(py, move || lookup.take(&numbers))?
        } else {
            py.detach(|| lookup.take(&numbers)).raise()?
        };
        Rows::new(py, &self.columns, &batch)
    }

    fn scan(&self, start: u64, stop: u64) -> PyResult<Scan> {
        Scan::new(self.batches(start, stop, &self.files)?, self.columns.clone())
    }

    fn arrow_stream<'py>(&self, py: Python<'py>, start: u64, stop: u64) -> PyResult<Bound<'py, PyCapsule>> {
        crate::arrow::export(py, self.batches(start, stop, &[])?)
    }

    fn arrow_schema<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyCapsule>> {
        crate::arrow::export_schema(py, &self.opened.get()?.1.schema())
    }

    fn value(&self, py: Python<'_>, sample: u64, column: String) -> PyResult<Option<Value>> {
        let dataset = self.inner()?.clone();
        let reader = interruptibly(py, move || dataset.open_value(sample, &column))?;
        Ok(reader.map(|reader| Value::new(reader, self.is_remote)))
    }

    fn handle_source(&self) -> PyResult<u64> {
        Ok(self.inner()?.handle_source())
    }

    fn subset_where(&self, py: Python<'_>, condition: String) -> PyResult<String> {
        let dataset = self.inner()?.clone();
        interruptibly(py, move || dataset.subset_where(&condition))
    }

    fn subset_of(&self, py: Python<'_>, numbers: Vec<u64>) -> PyResult<String> {
        let dataset = self.inner()?.clone();
        interruptibly(py, move || dataset.subset_of(numbers))
    }

    fn class_names(&self, py: Python<'_>) -> PyResult<BTreeMap<String, Vec<String>>> {
        let dataset = self.inner()?.clone();
        interruptibly(py, move || dataset.class_names())
    }

    fn subset_since(&self, py: Python<'_>, version: String) -> PyResult<String> {
        let dataset = self.inner()?.clone();
        interruptibly(py, move || dataset.subset_since(&version))
    }

    /// Gives the hash of the manifest that the name points at.
    fn save(&self, py: Python<'_>, location: OsString, name: String, overwrite: bool) -> PyResult<String> {
        let dataset = self.inner()?.clone();
        interruptibly(py, move || dataset.save(&location, &name, overwrite))
    }

    fn stats<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyDict>> {
        super::stats_as_dict(py, self.inner()?.stats())
    }
}

impl Dataset {
    pub(crate) fn inner(&self) -> PyResult<&shardctl::Dataset> {
        Ok(&self.opened.get()?.0)
    }

    fn batches(&self, start: u64, stop: u64, files: &[String]) -> PyResult<shardctl::Batches> {
        let names = self.columns.iter().map(|column| &column.name);
        self.inner()?.scan().range(start..stop).columns(names).with_handles(files).batches().raise()
    }
}
