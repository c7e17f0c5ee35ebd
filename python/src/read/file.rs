//! One binary value, read in ranges.

use std::io::{Read, Seek, SeekFrom};
use std::sync::{Arc, Mutex, PoisonError};

use pyo3::prelude::*;
use pyo3::types::PyBytes;
use shardctl::ValueReader;
use shardctl_format::Handle;

use crate::error::Raise;
use crate::process::Owned;
use crate::wait::interruptibly;

#[pyclass(frozen, module = "shardctl._native")]
pub(crate) struct Value {
    reader: Owned<Arc<Mutex<ValueReader>>>,
    is_remote: bool,
    #[pyo3(get)]
    size: u64,
}

impl Value {
    pub(super) fn new(reader: ValueReader, is_remote: bool) -> Self {
        Self { size: reader.size(), reader: Owned::new(Arc::new(Mutex::new(reader))), is_remote }
    }
}

#[pymethods]
impl Value {
    /// The `count` bytes from `position` on, or as many as there are.
    fn read<'py>(&self, py: Python<'py>, position: u64, count: usize) -> PyResult<Bound<'py, PyBytes>> {
        let reader = self.reader.get()?.clone();
        let read = move || -> shardctl::Result<_> {
            let (mut reader, mut bytes) =
                (reader.lock().unwrap_or_else(PoisonError::into_inner), vec![0; count]);
            let filled = reader.seek(SeekFrom::Start(position)).and_then(|_| reader.read(&mut bytes))?;
            bytes.truncate(filled);
            Ok(bytes)
        };
        let bytes = if self.is_remote { interruptibly(py, read)? } else { py.detach(read).raise()? };
        Ok(PyBytes::new(py, &bytes))
    }
}

/// The source, the sample and the size of the value that `cell` stands for, unless it is a value itself.
#[pyfunction]
pub(crate) fn handle(cell: &[u8]) -> Option<(u64, u64, u64)> {
    Handle::of(cell).map(|handle| (handle.source, handle.key[0], handle.length))
}
