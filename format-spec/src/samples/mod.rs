//! Consecutive samples in memory.

mod edit;
mod hashes;
mod large;

use std::collections::HashMap;
use std::collections::hash_map::Entry;
use std::ops::Range;
use std::sync::Arc;

use arrow_array::{Array, ArrayRef, RecordBatch, RecordBatchOptions};
use arrow_schema::{DataType, SchemaRef};
use arrow_select::concat::concat;
use foldhash::fast::RandomState;

pub(crate) use large::not_at_hand;

use crate::canonical::{Field, ReadValue, SampleHash, hash_samples};
use crate::error::{Error, Result, require};
use crate::schema::{Column, Schema};
use crate::values::{all_null, conform, observe_integers, to_plain};

/// Consecutive samples, held in plain types.
#[derive(Clone, Debug)]
pub struct Samples {
    columns: Arc<[Column]>,
    arrays: Vec<ArrayRef>,
    rows: usize,
}

impl Samples {
    /// The rows of `batch`, and the schema under which they read back as they are now.
    pub fn from_batch(batch: &RecordBatch) -> Result<(Self, Schema)> {
        let mut schema = Schema::from_arrow(batch.schema_ref())?;
        let mut arrays = Vec::with_capacity(schema.columns.len());
        for (column, array) in schema.columns.iter_mut().zip(batch.columns()) {
            let plain = to_plain(array, &column.plain())?;
            observe_integers(column, &plain);
            // Parquet lets a column of a "required" null type, or a null dictionary value, through.
            column.required &= plain.logical_null_count() == 0;
            arrays.push(plain);
        }
        Ok((Self { columns: schema.plain().columns.into(), arrays, rows: batch.num_rows() }, schema))
    }

    /// The columns of a block that has the schema `arrow`.
    pub(crate) fn stored_columns(arrow: &SchemaRef) -> Result<Arc<[Column]>> {
        let schema = Schema::from_arrow(arrow)?;
        require(schema.plain() == schema, "the block holds a type that is not plain")?;
        Ok(schema.columns.into())
    }

    /// The rows of a batch that a block held, with its [`Self::stored_columns`].
    pub(crate) fn from_stored(columns: Arc<[Column]>, batch: RecordBatch) -> Self {
        let (_, arrays, rows) = batch.into_parts();
        Self { columns, arrays, rows }
    }

    /// How many samples there are.
    pub fn len(&self) -> usize {
        self.rows
    }

    /// Whether there is no sample.
    pub fn is_empty(&self) -> bool {
        self.rows == 0
    }

    /// Each column's plain type and its values.
    pub fn columns(&self) -> impl ExactSizeIterator<Item = (&Column, &ArrayRef)> {
        self.columns.iter().zip(&self.arrays)
    }

    /// Some of the samples, without copying their values.
    #[must_use]
    pub fn slice(&self, rows: Range<usize>) -> Self {
        let arrays = self.arrays.iter().map(|array| array.slice(rows.start, rows.len()));
        Self { columns: self.columns.clone(), arrays: arrays.collect(), rows: rows.len() }
    }

    /// The hash of each sample. None may hold a [`Handle`](crate::Handle).
    pub fn hash(&self) -> Result<Vec<SampleHash>> {
        self.hash_reading(&mut |name, _, _| Err(not_at_hand(name)))
    }

    /// The hash of each sample, with the values that handles stand for.
    pub fn hash_reading<E: From<Error>>(&self, read: ReadValue<E>) -> Result<Vec<SampleHash>, E> {
        self.hash_with(|_| (), read)
    }

    /// The same. `on_field` gets each value that is not null.
    pub(crate) fn hash_with<E: From<Error>>(
        &self,
        on_field: impl FnMut(Field),
        read: ReadValue<E>,
    ) -> Result<Vec<SampleHash>, E> {
        hash_samples(&self.columns, &self.arrays, self.rows, on_field, read)
    }

    /// The samples under `schema`, whose types are the same or wider. `arrow` is its Arrow form.
    ///
    /// Columns that `schema` lacks are left out, and those that the samples lack are null.
    pub fn to_batch(&self, schema: &Schema, arrow: &SchemaRef) -> Result<RecordBatch> {
        let options = RecordBatchOptions::new().with_row_count(Some(self.rows));
        let arrays = self.conform(&schema.columns)?;
        Ok(RecordBatch::try_new_with_options(arrow.clone(), arrays, &options)?)
    }

    /// Whether one block of all `parts` would read back under `schema`.
    pub fn fit_together(parts: &[Self], schema: &Schema) -> bool {
        let read_back = || {
            let batch = Self::compact(parts)?;
            Self::from_stored(Self::stored_columns(batch.schema_ref())?, batch).conform(&schema.columns)
        };
        schema.columns.is_empty() || read_back().is_ok()
    }

    fn conform(&self, columns: &[Column]) -> Result<Vec<ArrayRef>> {
        let stored: HashMap<&str, _, RandomState> =
            self.columns().map(|pair| (pair.0.name.as_str(), pair)).collect();
        // Absent columns of one type share an array. With thousands of sparse keys, nulls would fill the memory.
        let mut nulls = HashMap::<DataType, ArrayRef, RandomState>::default();
        let array = |wanted: &Column| match stored.get(wanted.name.as_str()) {
            Some((column, array)) => conform(array, column, wanted),
            None => Ok(match nulls.entry(wanted.data_type()) {
                Entry::Occupied(shared) => shared.get().clone(),
                Entry::Vacant(first) => first.insert(all_null(wanted, self.rows)?).clone(),
            }),
        };
        columns.iter().map(array).collect()
    }

    /// `parts` in one, as a block stores them: sorted by name, and no column that is all null.
    pub(crate) fn compact(parts: &[Self]) -> Result<RecordBatch> {
        let parts: Vec<Self> = parts.iter().map(Self::trimmed).collect::<Result<_>>()?;
        let mut schema = Schema::default();
        for part in &parts {
            schema = schema.join(&Schema::new(part.columns.to_vec())?)?;
        }
        schema.columns.sort_by(|a, b| a.name.cmp(&b.name));
        let widened = parts.iter().map(|part| part.conform(&schema.columns));
        let widened = widened.collect::<Result<Vec<_>>>()?;
        let mut arrays = Vec::with_capacity(schema.columns.len());
        for (position, column) in schema.columns.iter().enumerate() {
            let pieces: Vec<&dyn Array> = widened.iter().map(|part| part[position].as_ref()).collect();
            arrays.push(to_plain(&concat(&pieces)?, column)?);
        }
        let options = RecordBatchOptions::new().with_row_count(Some(parts.iter().map(Self::len).sum()));
        RecordBatch::try_new_with_options(schema.to_arrow(), arrays, &options).map_err(Error::from)
    }

    /// Without the columns and the facts that only rows outside this slice account for.
    fn trimmed(&self) -> Result<Self> {
        let (mut columns, mut arrays) = (Vec::new(), Vec::new());
        for (column, array) in self.columns().filter(|(_, array)| array.logical_null_count() < self.rows) {
            let (mut column, array) = (column.clone(), to_plain(array, column)?);
            observe_integers(&mut column, &array);
            columns.push(column);
            arrays.push(array);
        }
        Ok(Self { columns: columns.into(), arrays, rows: self.rows })
    }
}
