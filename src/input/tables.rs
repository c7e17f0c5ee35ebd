//! Records from formats that are Arrow tables already.

use std::collections::HashSet;
use std::sync::Arc;

use arrow_array::{ArrayRef, RecordBatch, RecordBatchOptions, UInt64Array};
use arrow_schema::{DataType, Field, Schema, SchemaRef};
use arrow_select::take::take;

use super::pandas::{self, RangeIndex};
use super::{Contents, Decoded, InputOptions, Part};
use crate::base::batch::{Batch, split_by_size};
use crate::base::error::Result;
use crate::base::panics::catch_bad_data;
use crate::base::parallel::Job;

/// The columns of a table, as its samples will have them.
#[derive(Clone)]
pub(super) struct Table {
    /// The wanted columns that are stored, each under a name of its own.
    pub schema: SchemaRef,
    /// Their positions in the file.
    pub positions: Vec<usize>,
    /// The names of all columns, wanted or not.
    names: Vec<String>,
    /// A wanted column that follows the stored ones, and is made from the numbers of the rows.
    index: Option<RangeIndex>,
    warnings: Vec<String>,
}

/// `names`, with a number after each that repeats an earlier one.
pub(super) fn distinct_names<'a>(names: impl Iterator<Item = &'a str> + Clone) -> Vec<String> {
    let (mut taken, mut seen): (HashSet<String>, _) =
        (names.clone().map(str::to_owned).collect(), HashSet::new());
    let rename = |name: &'a str| {
        if seen.insert(name) {
            return name.to_owned();
        }
        (2..)
            .map(|number| format!("{name}_{number}"))
            .find(|name| taken.insert(name.clone()))
            .unwrap_or_default()
    };
    names.map(rename).collect()
}

pub(super) fn renaming(repeated: &str, distinct: &str) -> String {
    format!("two columns are named `{repeated}`, so the later one became `{distinct}`")
}

impl Table {
    pub fn new(file: &Schema, options: &InputOptions) -> Self {
        let names = distinct_names(file.fields().iter().map(|field| field.name().as_str()));
        let positions: Vec<usize> = (0..names.len()).filter(|at| options.wants(&names[*at])).collect();
        let wanted = || positions.iter().map(|at| (file.field(*at), &names[*at]));
        let renamed = wanted().filter(|(field, name)| field.name() != *name);
        let warnings = renamed.map(|(field, name)| renaming(field.name(), name));
        let undeclared = wanted().filter(|(_, name)| options.declared(name).is_none());
        let warnings =
            warnings.chain(undeclared.filter_map(|(field, _)| pandas::hidden_meaning(field))).collect();
        let fields: Vec<_> = wanted().map(|(field, name)| field.clone().with_name(name)).collect();
        let schema = Arc::new(Schema::new(fields).with_metadata(file.metadata().clone()));
        Self { schema, positions, names, index: None, warnings }
    }

    /// The same with the index that pandas has noted for the file. `rows` is asked for only if there is one.
    pub fn with_index(
        mut self,
        file: &Schema,
        options: &InputOptions,
        rows: impl FnOnce() -> Result<Option<u64>>,
    ) -> Result<Self> {
        let Some(index) = RangeIndex::of(file) else { return Ok(self) };
        if rows()?.is_some_and(|rows| index.fits(rows)) {
            self.names.push(index.name.clone());
            self.index = Some(index).filter(|index| options.wants(&index.name));
        } else if options.wants(&index.name) {
            self.warnings.push(format!("the pandas index `{}` is left out, since it may not be that of these rows; call reset_index() before saving", index.name));
        }
        Ok(self)
    }

    /// A job without rows, so that even an empty table has its columns.
    pub fn opening(&self, input_bytes: u64) -> Job<Decoded> {
        let Self { schema, mut names, index, warnings, .. } = self.clone();
        names.retain(|name| schema.column_with_name(name).is_none());
        let decoded = Decoded {
            input_bytes,
            warnings: warnings.into_iter().map(|warning| (warning, 1)).collect(),
            other_columns: names,
            ..Decoded::default()
        };
        Job::new(0, move || {
            let batch = with_index(RecordBatch::new_empty(schema), index.as_ref(), 0)?;
            Ok(Decoded { batches: vec![(batch, Vec::new())], ..decoded })
        })
    }

    /// The contents of an input of `size` bytes whose rows lie in `parts`.
    pub fn contents(&self, size: u64, parts: impl Iterator<Item = Part>) -> Contents {
        let mut parts: Vec<Part> = parts.collect();
        let outside_parts = parts.iter().fold(size, |rest, part| rest.saturating_sub(part.size));
        parts.insert(0, Part { size: 0, jobs: Box::new([Ok(self.opening(outside_parts))].into_iter()) });
        Contents { columns: Some(self.names.clone()), parts }
    }

    /// Jobs for `records`, which has the wanted columns, perhaps in another form of their types.
    /// `first` is the number of its first row in the file.
    pub fn jobs(&self, records: &RecordBatch, mut first: u64, input_bytes: u64) -> Vec<Job<Decoded>> {
        let mut input_bytes = Some(input_bytes);
        let job = |(size, records): (u64, RecordBatch)| {
            let (schema, input_bytes) = (self.schema.clone(), input_bytes.take().unwrap_or(0));
            let (index, start, count) = (self.index.clone(), first, records.num_rows() as u64);
            first += count;
            Job::new(size, move || {
                let pairs = records.columns().iter().zip(schema.fields());
                let arrays = catch_bad_data(|| {
                    pairs.map(|(array, field)| in_type(array, field.data_type())).collect()
                })?;
                let options = RecordBatchOptions::new().with_row_count(Some(records.num_rows()));
                let records = RecordBatch::try_new_with_options(schema, arrays, &options)?;
                let batches = vec![(with_index(records, index.as_ref(), start)?, (0..count).collect())];
                Ok(Decoded { batches, records: count, input_bytes, ..Decoded::default() })
            })
        };
        split_by_size(records).into_iter().map(job).collect()
    }
}

fn in_type(array: &ArrayRef, to: &DataType) -> Result<ArrayRef> {
    if array.data_type() == to || !to.is_nested() {
        return Ok(arrow_cast::cast(array, to)?);
    }
    // A slice of a list still has the items of all other rows, and the cast would spell those out too.
    let own_rows = take(array, &UInt64Array::from_iter_values(0..array.len() as u64), None)?;
    Ok(arrow_cast::cast(&own_rows, to)?)
}

fn with_index(records: RecordBatch, index: Option<&RangeIndex>, first: u64) -> Result<Batch> {
    let mut batch = Batch::from(records);
    if let Some(index) = index {
        let values = index.values(first..first + batch.rows() as u64);
        batch.set_column(Field::new(&index.name, DataType::Int64, true), Arc::new(values))?;
    }
    Ok(batch)
}
