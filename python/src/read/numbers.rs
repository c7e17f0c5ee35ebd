//! Arrow's numbers as NumPy arrays.

use std::ops::Range;

use arrow_array::cast::AsArray;
use arrow_array::{Array, ArrayRef};
use arrow_buffer::{ArrowNativeType, Buffer, NullBuffer};
use arrow_schema::DataType;
use pyo3::prelude::*;
use pyo3::sync::PyOnceLock;
use pyo3::types::{PyByteArray, PyTuple};

use crate::write::value::DTYPES;

/// An array of numbers, or of fixed-size lists of them.
#[derive(Clone)]
pub(super) struct Numbers {
    dtype: &'static str,
    bytes: Buffer,
    /// The shape of one row, and its length in bytes.
    pub shape: Vec<usize>,
    width: usize,
    /// The rows that have a null anywhere in them.
    nulls: Option<NullBuffer>,
}

impl Numbers {
    pub fn of(array: &ArrayRef) -> Option<Self> {
        if let Some(lists) = array.as_fixed_size_list_opt() {
            let (mut items, size) = (Self::of(lists.values())?, lists.value_length().as_usize());
            let whole = |row| items.is_whole(row * size..(row + 1) * size);
            let nulls = items.nulls.as_ref().map(|_| (0..lists.len()).map(whole).collect());
            items.shape.insert(0, size);
            let nulls = NullBuffer::union(nulls.as_ref(), lists.nulls());
            return Some(Self { width: items.width * size, nulls, ..items });
        }
        let (dtype, data_type) = DTYPES.iter().find(|(_, data_type)| data_type == array.data_type())?;
        let width = data_type.primitive_width().unwrap_or(1);
        let bytes = if *data_type == DataType::Boolean {
            array.as_boolean().values().iter().map(u8::from).collect()
        } else {
            let data = array.to_data();
            data.buffers()[0].slice(data.offset() * width)
        };
        let nulls = array.nulls().filter(|nulls| nulls.null_count() > 0).cloned();
        Some(Self { dtype, bytes, shape: Vec::new(), width, nulls })
    }

    /// Whether NumPy can hold these rows, which is when they have no null.
    pub fn is_whole(&self, mut rows: Range<usize>) -> bool {
        self.nulls.as_ref().is_none_or(|nulls| rows.all(|row| nulls.is_valid(row)))
    }

    /// A copy of `rows`, so that it is writable and keeps no block in memory.
    pub fn array<'py>(
        &self,
        py: Python<'py>,
        rows: Range<usize>,
        shape: &[usize],
    ) -> PyResult<Bound<'py, PyAny>> {
        static NDARRAY: PyOnceLock<Py<PyAny>> = PyOnceLock::new();
        let bytes = PyByteArray::new(py, &self.bytes[rows.start * self.width..rows.end * self.width]);
        if shape.iter().try_fold(1usize, |count, size| count.checked_mul(*size))
            != Some(rows.len() * self.shape.iter().product::<usize>())
        {
            return Err(crate::error::data(format!("an array does not have its stated shape {shape:?}")));
        }
        NDARRAY.import(py, "numpy", "ndarray")?.call1((PyTuple::new(py, shape)?, self.dtype, bytes))
    }
}
