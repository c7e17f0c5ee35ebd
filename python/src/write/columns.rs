//! Columns that a Python function computes.

use std::ffi::OsString;
use std::sync::Mutex;

use pyo3::prelude::*;

use crate::error::{Raise, usage};
use crate::process::{Owned, lock};
use crate::read::dataset::Dataset;
use crate::wait::interruptibly;

#[pyclass(frozen, module = "shardctl._native")]
pub(crate) struct ComputedColumns(Owned<Mutex<Option<shardctl::ComputedColumns>>>);

fn ended() -> PyErr {
    usage("the columns are published, or have failed")
}

#[pymethods]
impl ComputedColumns {
    #[new]
    fn new(
        py: Python<'_>,
        source: &Dataset,
        location: OsString,
        key: String,
        name: Option<String>,
        overwrite: bool,
    ) -> PyResult<Self> {
        let source = source.inner()?.clone();
        let start = move || shardctl::ComputedColumns::start(&source, &location, &key, name, overwrite);
        Ok(Self(Owned::new(Mutex::new(Some(interruptibly(py, start)?)))))
    }

    /// The number of the first sample that has no values yet.
    fn done(&self, py: Python<'_>) -> PyResult<u64> {
        Ok(lock(py, self.0.get()?).as_ref().ok_or_else(ended)?.done())
    }

    fn write(&self, py: Python<'_>, values: &Bound<'_, PyAny>) -> PyResult<()> {
        let (batches, mut held) = (crate::arrow::import(values)?, lock(py, self.0.get()?));
        let columns = held.as_mut().ok_or_else(ended)?;
        for batch in batches {
            for copy in crate::arrow::copies(&batch.raise()?) {
                let copy = copy.raise()?;
                py.detach(|| columns.write(&copy)).raise()?;
            }
        }
        Ok(())
    }

    /// Keeps the values so far for the next try.
    fn save(&self, py: Python<'_>) -> PyResult<()> {
        let mut held = lock(py, self.0.get()?);
        let columns = held.as_mut().ok_or_else(ended)?;
        py.detach(|| columns.save()).raise()
    }

    /// Publishes the result, and gives the hash of its manifest.
    fn finish(&self, py: Python<'_>) -> PyResult<String> {
        let columns = lock(py, self.0.get()?).take().ok_or_else(ended)?;
        interruptibly(py, || columns.finish())
    }
}
