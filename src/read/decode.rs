//! Checking the stored bytes of blocks, and turning them into rows of the chosen columns.

use std::collections::HashMap;
use std::ops::Range;
use std::sync::Arc;

use arrow_array::{ArrayRef, RecordBatch, RecordBatchOptions, UInt32Array, new_null_array};
use arrow_schema::{ArrowError, SchemaRef};
use arrow_select::interleave::interleave_record_batch;
use arrow_select::take::take;
use bytes::Bytes;
use shardctl_format::{Samples, Schema};

use super::Block;
use crate::base::batch::size_of_rows;
use crate::base::error::{Error, Result};
use crate::base::memory_cache::{MemoryCache, Owner};
use crate::base::panics::catch_bad_data;
use crate::base::text::listed;
use crate::storage::Store;

/// A block with its stored bytes, which are not checked yet.
pub(crate) struct StoredBlock {
    pub block: Block,
    pub(super) bytes: Bytes,
    pub(super) store: Arc<dyn Store>,
}

impl StoredBlock {
    /// The stored bytes, checked.
    pub fn checked(self) -> Result<Bytes> {
        self.block.entry.info.check(&self.bytes).map_err(|error| self.placed(error))?;
        Ok(self.bytes)
    }

    /// The wanted samples, checked.
    pub fn decode(&self) -> Result<Samples> {
        let (all, rows) = (self.decode_whole()?, self.block.rows.clone());
        Ok(if all.len() == rows.len() { all } else { all.slice(rows) })
    }

    /// The wanted samples in the types of `schema`, which as Arrow's is `arrow`.
    pub fn to_batch(&self, schema: &Schema, arrow: &SchemaRef) -> Result<RecordBatch> {
        self.decode()?.to_batch(schema, arrow).map_err(|error| self.placed(error))
    }

    fn decode_whole(&self) -> Result<Samples> {
        let decode = || Ok(self.block.entry.info.decode(self.bytes.clone().into())?);
        catch_bad_data(decode).map_err(|error| self.placed(error))
    }

    /// `error`, with the file and the samples that it concerns.
    pub fn placed(&self, error: impl Into<Error>) -> Error {
        let Range { start, end } = self.block.samples();
        let place = format!("{} (samples {start}..{end})", self.store.locate(&self.block.shard.file));
        error.into().at(place).with_help("`shardctl verify` lists all damage")
    }
}

/// Blocks that were decoded lately. A key has the reader, since readers choose different columns.
pub(super) type DecodedBlocks = MemoryCache<(Owner, (usize, u64))>;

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

    /// Every row of `block` in plain types, and about how much memory they hold on to.
    pub fn decode(&self, block: &StoredBlock) -> Result<(RecordBatch, u64)> {
        let records = block.decode_whole()?.to_batch(&self.plain, &self.plain_arrow);
        let (records, info) = (records.map_err(|error| block.placed(error))?, &block.block.entry.info);
        let (chosen, raw) = (size_of_rows(&records), u64::from(info.raw_bytes));
        let overhead = 256 * (1 + records.num_columns() as u64);
        // The arrays point into the block, and would keep its other columns in memory.
        if chosen < raw / 2 {
            return Ok((copy_rows(&records, &Vec::from_iter(0..info.samples))?, chosen + overhead));
        }
        Ok((records, raw.max(chosen) + overhead))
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

/// The part of `schema` that `names` choose, in their order.
pub(crate) fn choose_columns(schema: &Schema, names: &[String]) -> Result<Schema> {
    let mut chosen = schema.clone();
    chosen.columns.clear();
    for name in names {
        let known = || schema.columns.iter().map(|column| column.name.as_str());
        let column = schema.column(name).ok_or_else(|| unknown_column(name, known()))?;
        if chosen.column(name).is_none() {
            chosen.columns.push(column.clone());
        }
    }
    Ok(chosen)
}

pub(crate) fn unknown_column<'a>(name: &str, known: impl IntoIterator<Item = &'a str>) -> Error {
    Error::usage(format!("there is no column `{name}`"))
        .with_help(format!("the columns are: {}", listed(known)))
}

/// A copy of `rows`, which keeps nothing else of `records` in memory.
pub(crate) fn copy_rows(records: &RecordBatch, rows: &[u32]) -> Result<RecordBatch> {
    let (indices, mut nulls) = (UInt32Array::from(rows.to_vec()), HashMap::new());
    let copy = |array: &ArrayRef| {
        if array.null_count() < array.len() {
            return take(array, &indices, None);
        }
        // Columns without a value share one array, as they did in the block.
        Ok(nulls
            .entry(array.data_type().clone())
            .or_insert_with_key(|kind| new_null_array(kind, rows.len()))
            .clone())
    };
    let arrays = records.columns().iter().map(copy).collect::<Result<_, _>>()?;
    let options = RecordBatchOptions::new().with_row_count(Some(rows.len()));
    Ok(RecordBatch::try_new_with_options(records.schema(), arrays, &options)?)
}

/// For each of `rows`, that row of that one of `parts`.
pub(crate) fn gather(parts: &[&RecordBatch], rows: &[(usize, usize)]) -> Result<RecordBatch> {
    interleave_record_batch(parts, rows).map_err(|error| match error {
        ArrowError::OffsetOverflowError(_) => Error::usage("a column of one batch would hold over 2 GiB")
            .with_help("ask for fewer samples at a time"),
        other => other.into(),
    })
}
