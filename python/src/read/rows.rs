//! An Arrow batch as dicts: one a sample, or one of columns.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use arrow_array::RecordBatch;
use pyo3::prelude::*;
use pyo3::types::{PyDict, PyString};
use shardctl_format::{Column, Samples, Schema};

use super::values::Values;
use crate::error::Raise;

/// What all batches of one source have in common.
pub(super) struct Columns {
    schema: Schema,
    /// Interned, so that a dict need not hash or compare them.
    keys: Vec<Py<PyString>>,
    is_plain: bool,
}

impl Columns {
    pub fn new(py: Python<'_>, arrow: &arrow_schema::Schema) -> PyResult<Self> {
        let schema = Schema::from_arrow(arrow).raise()?;
        let keys = schema.columns.iter().map(|column| PyString::intern(py, &column.name).unbind()).collect();
        let is_plain = |column: &Column| column.data_type().equals_datatype(&column.plain().data_type());
        Ok(Self { keys, is_plain: schema.columns.iter().all(is_plain), schema })
    }

    pub fn iter(&self) -> impl Iterator<Item = &Column> {
        self.schema.columns.iter()
    }

    /// The name and the type of each.
    pub fn types(&self) -> Vec<(String, String)> {
        self.iter().map(|column| (column.name.clone(), column.to_string())).collect()
    }
}

/// A batch, and an iterator over its samples. Each is made when it is asked for.
#[pyclass(frozen, module = "shardctl._native")]
pub(crate) struct Rows {
    columns: Arc<Columns>,
    values: Vec<Values>,
    rows: usize,
    taken: AtomicUsize,
}

impl Rows {
    pub(super) fn new(py: Python<'_>, columns: &Arc<Columns>, batch: &RecordBatch) -> PyResult<Self> {
        let arrays = if columns.is_plain {
            batch.columns().to_vec()
        } else {
            Samples::from_batch(batch).raise()?.0.columns().map(|(_, array)| array.clone()).collect()
        };
        let values = columns.iter().zip(&arrays).map(|(column, array)| Values::new(py, column, array));
        let values = values.collect::<PyResult<_>>()?;
        Ok(Self { columns: columns.clone(), values, rows: batch.num_rows(), taken: AtomicUsize::new(0) })
    }

    fn sample<'py>(&self, py: Python<'py>, row: usize) -> PyResult<Bound<'py, PyDict>> {
        let sample = PyDict::new(py);
        for (key, values) in self.columns.keys.iter().zip(&self.values) {
            sample.set_item(key, values.get(py, row)?)?;
        }
        Ok(sample)
    }
}

#[pymethods]
impl Rows {
    fn __len__(&self) -> usize {
        self.rows
    }

    fn __iter__(this: Py<Self>) -> Py<Self> {
        this
    }

    fn __next__<'py>(&self, py: Python<'py>) -> PyResult<Option<Bound<'py, PyDict>>> {
        let row = self.taken.fetch_add(1, Relaxed);
        (row < self.rows).then(|| self.sample(py, row)).transpose()
    }

    /// Each column as one array if it is numeric, and else as a list.
    fn columns<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyDict>> {
        let batch = PyDict::new(py);
        for (key, values) in self.columns.keys.iter().zip(&self.values) {
            batch.set_item(key, values.column(py, self.rows)?)?;
        }
        Ok(batch)
    }
}
