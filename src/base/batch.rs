//! Samples on their way from an input to a writer.

use std::ops::Range;
use std::sync::Arc;

use arrow_array::{ArrayRef, RecordBatch, RecordBatchOptions};
use arrow_schema::{Field, Schema};
use shardctl_format::expanded_size;

use crate::base::error::Result;

/// A column whose type was inferred from its values, and would be narrower for some of them.
///
/// A block is typed from its own samples alone. Otherwise its bytes would depend on where the
/// input happened to be split, and could not be reused by a later version.
pub(crate) trait Retype: Send + Sync {
    /// The column as it would have been had the input held only these rows.
    fn retype(&self, rows: Range<usize>) -> Result<(Field, ArrayRef)>;
}

/// Consecutive samples.
#[derive(Clone)]
pub(crate) struct Batch {
    pub records: RecordBatch,
    /// Positions of columns, each with the row of its [`Retype`] that is this batch's first.
    retypes: Vec<(usize, usize, Arc<dyn Retype>)>,
}

impl From<RecordBatch> for Batch {
    fn from(records: RecordBatch) -> Self {
        Self { records, retypes: Vec::new() }
    }
}

impl Batch {
    /// A batch of `rows` samples with these columns, of which there may be none.
    pub fn from_columns(columns: Vec<(Field, ArrayRef)>, rows: usize) -> Result<Self> {
        let (fields, arrays): (Vec<_>, _) = columns.into_iter().unzip();
        let options = RecordBatchOptions::new().with_row_count(Some(rows));
        Ok(RecordBatch::try_new_with_options(Arc::new(Schema::new(fields)), arrays, &options)?.into())
    }

    /// Adds a column, or puts it in the place of the one that has its name.
    pub fn set_column(&mut self, field: Field, array: ArrayRef) -> Result<()> {
        let (schema, mut arrays) = (self.records.schema(), self.records.columns().to_vec());
        let mut fields = schema.fields().to_vec();
        if let Some((position, _)) = schema.column_with_name(field.name()) {
            self.retypes.retain(|(column, ..)| *column != position);
            (fields[position], arrays[position]) = (field.into(), array);
        } else {
            fields.push(field.into());
            arrays.push(array);
        }
        let schema = Schema::new(fields).with_metadata(schema.metadata().clone());
        self.records = RecordBatch::try_new(Arc::new(schema), arrays)?;
        Ok(())
    }

    pub fn set_retype(&mut self, column: usize, retype: Arc<dyn Retype>) {
        self.retypes.push((column, 0, retype));
    }

    /// Whether a [`Self::slice`] may have other types than the whole.
    pub fn has_inferred_types(&self) -> bool {
        !self.retypes.is_empty()
    }

    pub fn rows(&self) -> usize {
        self.records.num_rows()
    }

    /// Only the columns whose names are `kept`.
    pub fn project(&self, kept: impl Fn(&str) -> bool) -> Result<Self> {
        let fields = self.records.schema_ref().fields();
        self.columns_at(&Vec::from_iter((0..fields.len()).filter(|at| kept(fields[*at].name()))))
    }

    /// The same with the columns `first` before the others, as far as it has them.
    pub fn starting_with(&self, first: &[&str]) -> Result<Self> {
        let fields = self.records.schema_ref().fields();
        let mut positions = Vec::from_iter(0..fields.len());
        positions.sort_by_key(|at| {
            first.iter().position(|name| name == fields[*at].name()).unwrap_or(first.len())
        });
        self.columns_at(&positions)
    }

    fn columns_at(&self, positions: &[usize]) -> Result<Self> {
        let mut new_positions = vec![None; self.records.num_columns()];
        positions.iter().enumerate().for_each(|(new, old)| new_positions[*old] = Some(new));
        let moved = |(column, first, retype): &(usize, usize, Arc<dyn Retype>)| {
            Some((new_positions[*column]?, *first, retype.clone()))
        };
        Ok(Self {
            records: self.records.project(positions)?,
            retypes: self.retypes.iter().filter_map(moved).collect(),
        })
    }

    /// Some of the rows, typed as if there were no others.
    pub fn slice(&self, rows: Range<usize>) -> Result<Self> {
        let records = self.records.slice(rows.start, rows.len());
        if self.retypes.is_empty() {
            return Ok(records.into());
        }
        let fields = records.schema_ref().fields().iter().map(|field| field.as_ref().clone());
        let mut columns: Vec<_> = fields.zip(records.columns().iter().cloned()).collect();
        let mut retypes = self.retypes.clone();
        for (column, first, retype) in &mut retypes {
            *first += rows.start;
            columns[*column] = retype.retype(*first..*first + rows.len())?;
        }
        Ok(Self { retypes, ..Self::from_columns(columns, rows.len())? })
    }
}

/// About how many bytes the rows of `records` take in a block.
pub(crate) fn size_of_rows(records: &RecordBatch) -> u64 {
    records.columns().iter().map(|array| expanded_size(array, 0..array.len())).sum()
}

/// Large enough to dwarf the cost of a job, and small enough to stay in a core's cache.
pub(crate) const CHUNK_BYTES: u64 = 1 << 20;

/// `records` in slices of about [`CHUNK_BYTES`] or of one row, each with its size.
pub(crate) fn split_by_size(records: &RecordBatch) -> Vec<(u64, RecordBatch)> {
    let (size, rows) = (size_of_rows(records), records.num_rows());
    if size <= 2 * CHUNK_BYTES || rows <= 1 {
        return vec![(size, records.clone())];
    }
    let halves = [records.slice(0, rows / 2), records.slice(rows / 2, rows - rows / 2)];
    halves.iter().flat_map(split_by_size).collect()
}
