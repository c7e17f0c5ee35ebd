//! An input gives a handle for a value that is too large to hold. Only some callers can take one.

use std::sync::Arc;

use arrow_array::cast::AsArray;
use arrow_array::{BinaryArray, RecordBatch};
use shardctl_format::Handle;

use super::InputOptions;
use super::cast::Misfits;
use crate::base::batch::{Batch, size_of_rows};
use crate::base::error::Result;
use crate::base::large;

/// Puts bytes in place of the handles that the caller does not take, and adds the others' lengths to `streamed_bytes`.
/// Gives the rows that are too large.
pub(super) fn read_handles(
    batch: &mut Batch,
    options: &InputOptions,
    streamed_bytes: &mut u64,
) -> Result<Misfits> {
    let (records, mut too_large) = (batch.records.clone(), Misfits::new());
    let mut handles = Vec::new();
    for (field, array) in records.schema_ref().fields().iter().zip(records.columns()) {
        let cells = array.as_binary_opt::<i32>().into_iter().flatten().enumerate();
        handles.extend(cells.filter_map(|(row, cell)| Some((row, field, Handle::of(cell?)?.length))));
    }
    handles.sort_by_key(|(row, ..)| *row);
    for own in handles.chunk_by(|a, b| a.0 == b.0) {
        let [held, streamed] = [false, true].map(|streams| {
            own.iter()
                .filter(|(_, field, _)| options.streams(field.name()) == streams)
                .map(|own| own.2)
                .sum::<u64>()
        });
        let held = held + size_of_rows(&records.slice(own[0].0, 1));
        if held > options.max_sample_size || held + streamed > options.max_streamed_size {
            too_large.insert(own[0].0, options.too_large());
        } else {
            *streamed_bytes += streamed;
        }
    }
    for (field, array) in records.schema_ref().fields().iter().zip(records.columns()) {
        if !options.streams(field.name()) && handles.iter().any(|(_, own, _)| own.name() == field.name()) {
            let cells = array.as_binary::<i32>().iter().enumerate();
            let cells = cells
                .map(|(row, cell)| cell.map(|cell| if too_large.contains_key(&row) { &[] } else { cell }));
            batch.set_column(
                field.as_ref().clone(),
                Arc::new(large::inline(&BinaryArray::from_iter(cells))?),
            )?;
        }
    }
    Ok(too_large)
}

/// `records` with no bytes in place of each handle, which means nothing outside this process.
pub(super) fn without_handles(records: RecordBatch) -> Result<RecordBatch> {
    let mut batch = Batch::from(records.clone());
    for (field, array) in records.schema_ref().fields().iter().zip(records.columns()) {
        if let Some(cells) = array.as_binary_opt::<i32>() {
            let cells =
                cells.iter().map(|cell| cell.map(|cell| if Handle::of(cell).is_some() { &[] } else { cell }));
            batch.set_column(field.as_ref().clone(), Arc::new(BinaryArray::from_iter(cells)))?;
        }
    }
    Ok(batch.records)
}
