//! Arrow's C stream interface, in both directions.

use arrow_array::ffi_stream::{FFI_ArrowArrayStream, RecordBatchStreamReader};
use arrow_array::{RecordBatch, RecordBatchIterator, RecordBatchOptions, UInt64Array};
use arrow_schema::ArrowError;
use arrow_schema::ffi::FFI_ArrowSchema;
use pyo3::prelude::*;
use pyo3::types::PyCapsule;
use shardctl::Batches;
use shardctl_format::expanded_size;

use crate::error::{Raise, describe};
use crate::process::Owned;

const STREAM: &std::ffi::CStr = c"arrow_array_stream";
/// About how much of an imported batch is copied at a time.
const PIECE_BYTES: u64 = 4 << 20;

pub(crate) fn export_schema<'py>(
    py: Python<'py>,
    schema: &arrow_schema::Schema,
) -> PyResult<Bound<'py, PyCapsule>> {
    PyCapsule::new_with_value(py, FFI_ArrowSchema::try_from(schema).raise()?, c"arrow_schema")
}

pub(crate) fn export(py: Python<'_>, batches: Batches) -> PyResult<Bound<'_, PyCapsule>> {
    let (schema, batches) = (batches.schema(), Owned::new(std::sync::Mutex::new(batches)));
    let failure = |message: String| ArrowError::ExternalError(message.into());
    let next = move || match batches.get().ok().and_then(|batches| batches.lock().ok()) {
        Some(mut batches) => batches.next().map(|batch| batch.map_err(|error| failure(describe(&error)))),
        None => Some(Err(failure("the stream was begun in another process".into()))),
    };
    let reader = RecordBatchIterator::new(std::iter::from_fn(next), schema);
    PyCapsule::new_with_value(py, FFI_ArrowArrayStream::new(Box::new(reader)), STREAM)
}

pub(crate) fn import(source: &Bound<'_, PyAny>) -> PyResult<RecordBatchStreamReader> {
    let capsule = source.call_method0("__arrow_c_stream__")?.cast_into::<PyCapsule>()?;
    let stream = capsule.pointer_checked(Some(STREAM))?.cast::<FFI_ArrowArrayStream>();
    // SAFETY: by Arrow's protocol a capsule of this name holds a stream, which is moved out here.
    #[expect(unsafe_code)]
    unsafe { RecordBatchStreamReader::from_raw(stream.as_ptr()) }.raise()
}

/// Checked copies of the rows of `batch`, whose memory its owner may change once `write` returns.
pub(crate) fn copies(batch: &RecordBatch) -> impl Iterator<Item = Result<RecordBatch, ArrowError>> {
    let rows = batch.num_rows();
    let size: u64 = batch.columns().iter().map(|array| expanded_size(array, 0..rows)).sum();
    let step = rows.div_ceil(usize::try_from(size / PIECE_BYTES + 1).unwrap_or(1)).max(1);
    // A batch of no rows still has its columns to tell.
    (0..rows.max(1)).step_by(step).map(move |start| {
        let wanted = UInt64Array::from_iter_values(start as u64..rows.min(start + step) as u64);
        let copy = |array| {
            let copy = arrow_select::take::take(array, &wanted, None)?;
            copy.to_data().validate_full().map(|()| copy)
        };
        let columns = batch.columns().iter().map(|array| copy(array.as_ref())).collect::<Result<_, _>>()?;
        let options = RecordBatchOptions::new().with_row_count(Some(wanted.len()));
        RecordBatch::try_new_with_options(batch.schema(), columns, &options)
    })
}
