//! Putting a batch together from rows of many blocks.

use arrow_array::{RecordBatch, RecordBatchOptions, UInt32Array};
use arrow_schema::{ArrowError, SchemaRef};
use arrow_select::interleave::interleave_record_batch;
use arrow_select::take::take_record_batch;
use shardctl_format::{Samples, Schema};

use super::StoredBlock;
use crate::base::batch::size_of_rows;
use crate::base::error::{Error, Result};

/// The chosen columns. Rows are moved about in plain types, which have no shared dictionaries.
pub(crate) struct Columns {
    schema: Schema,
    pub arrow: SchemaRef,
    plain: Schema,
    plain_arrow: SchemaRef,
    /// Whether plain arrays are already what a reader gets.
    pub is_plain: bool,
}

impl Columns {
    pub fn new(schema: Schema) -> Self {
        let plain = schema.plain();
        let is_plain = schema.columns.iter().zip(&plain.columns).all(|(a, b)| a.data_type() == b.data_type());
        Self { arrow: schema.to_arrow(), plain_arrow: plain.to_arrow(), schema, plain, is_plain }
    }

    /// Every row of `block` in plain types, and about how much memory that holds on to.
    pub fn decode(&self, block: &StoredBlock) -> Result<(RecordBatch, u64)> {
        let records = block.decode_whole()?.to_batch(&self.plain, &self.plain_arrow);
        let (records, info) = (records.map_err(|error| block.placed(error))?, &block.block.entry.info);
        let (chosen, raw) = (size_of_rows(&records), u64::from(info.raw_bytes));
        // The arrays point into the block, and would keep its other columns in memory.
        if chosen < raw / 2 {
            return Ok((copy_rows(&records, &Vec::from_iter(0..info.samples))?, chosen));
        }
        Ok((records, raw.max(chosen)))
    }

    /// `plain` in the dataset's own types.
    pub fn restore(&self, plain: RecordBatch) -> Result<RecordBatch> {
        if !self.is_plain {
            return Ok(Samples::from_batch(&plain)?.0.to_batch(&self.schema, &self.arrow)?);
        }
        let options = RecordBatchOptions::new().with_row_count(Some(plain.num_rows()));
        Ok(RecordBatch::try_new_with_options(self.arrow.clone(), plain.into_parts().1, &options)?)
    }
}

/// A copy of `rows`, which keeps nothing else of `records` in memory.
pub(crate) fn copy_rows(records: &RecordBatch, rows: &[u32]) -> Result<RecordBatch> {
    if records.num_columns() == 0 {
        return gather(&[records], &vec![(0, 0); rows.len()]);
    }
    Ok(take_record_batch(records, &UInt32Array::from(rows.to_vec()))?)
}

/// For each of `rows`, that row of that one of `parts`.
pub(crate) fn gather(parts: &[&RecordBatch], rows: &[(usize, usize)]) -> Result<RecordBatch> {
    interleave_record_batch(parts, rows).map_err(|error| match error {
        ArrowError::OffsetOverflowError(_) => Error::usage("a column of one batch would hold over 2 GiB")
            .with_help("ask for fewer samples at a time"),
        other => other.into(),
    })
}
