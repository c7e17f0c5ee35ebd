//! Samples that a program hands over, typed as they would be in a JSON Lines file.

use arrow_array::RecordBatch;
use bytes::Bytes;

use super::InputOptions;
use super::json::Records;
use crate::base::batch::Batch;
use crate::base::error::{Error, Result};

/// The objects in `lines`, each ended by a line feed, with the columns of `typed` in place of their keys.
///
/// `typed` has a row for each line. Where it has a value, the line has that key with a null.
pub(crate) fn batches(lines: &Bytes, typed: &RecordBatch) -> Result<Vec<Batch>> {
    let options = InputOptions::default();
    let (mut records, mut start, mut count) = (Records::new(lines, &options), 0, 0);
    for end in memchr::memchr_iter(b'\n', lines) {
        records.push(count, start..end)?;
        (start, count) = (end + 1, count + 1);
    }
    if count != typed.num_rows() as u64 {
        return Err(Error::usage(format!("there are {count} lines for {} rows", typed.num_rows())));
    }
    let decoded = records.finish(count)?;
    if let Some(reject) = decoded.rejects.first() {
        return Err(Error::data(reject.error.cause()));
    }
    let mut first = 0;
    let complete = |(mut batch, _): (Batch, _)| {
        let typed = typed.slice(first, batch.rows());
        first += batch.rows();
        let parsed = batch.records.schema_ref().fields().iter().zip(batch.records.columns());
        let columns = parsed.map(|(field, array)| match typed.schema_ref().column_with_name(field.name()) {
            Some((position, field)) => (field.clone(), typed.column(position).clone()),
            None => (field.as_ref().clone(), array.clone()),
        });
        batch.records = Batch::from_columns(columns.collect(), batch.rows())?.records;
        Ok(batch)
    };
    decoded.batches.into_iter().map(complete).collect()
}
