//! Pieces from formats that are Arrow tables already.

use std::collections::HashSet;
use std::sync::Arc;

use arrow_array::{RecordBatch, RecordBatchOptions};
use arrow_schema::{Schema, SchemaRef};

use super::{InputOptions, Piece};
use crate::base::batch::split_by_size;
use crate::base::error::Result;
use crate::base::parallel::Job;

/// The columns of a table, as its samples will have them.
#[derive(Clone)]
pub(super) struct Table {
    /// The wanted columns, each under a name of its own.
    pub schema: SchemaRef,
    /// Their positions in the file.
    pub positions: Vec<usize>,
    remarks: Vec<String>,
    other_columns: Vec<String>,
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

pub(super) fn column_names(schema: &Schema) -> Vec<String> {
    distinct_names(schema.fields().iter().map(|field| field.name().as_str()))
}

impl Table {
    pub fn new(file: &Schema, options: &InputOptions) -> Self {
        let (mut fields, mut positions, mut remarks, mut other_columns) =
            (Vec::new(), Vec::new(), Vec::new(), Vec::new());
        for (position, (field, name)) in file.fields().iter().zip(column_names(file)).enumerate() {
            if !options.wants(&name) {
                other_columns.push(name);
                continue;
            }
            if name != *field.name() {
                remarks.push(renaming(field.name(), &name));
            }
            fields.push(field.as_ref().clone().with_name(name));
            positions.push(position);
        }
        let schema = Arc::new(Schema::new(fields).with_metadata(file.metadata().clone()));
        Self { schema, positions, remarks, other_columns }
    }

    /// A piece without rows, so that even an empty table has its columns.
    pub fn opening(&self, input_bytes: u64) -> Job<Piece> {
        let table = self.clone();
        Job::new(0, move || {
            Ok(Piece {
                batches: vec![(RecordBatch::new_empty(table.schema).into(), Vec::new())],
                input_bytes,
                remarks: table.remarks.into_iter().map(|remark| (remark, 1)).collect(),
                other_columns: table.other_columns,
                ..Piece::default()
            })
        })
    }

    /// Jobs for `records`, which has the wanted columns, perhaps in another form of their types.
    pub fn jobs(&self, records: &RecordBatch, input_bytes: u64) -> Vec<Job<Piece>> {
        let mut input_bytes = Some(input_bytes);
        let job = |(size, records): (u64, RecordBatch)| {
            let (schema, input_bytes) = (self.schema.clone(), input_bytes.take().unwrap_or(0));
            Job::new(size, move || {
                let pairs = records.columns().iter().zip(schema.fields());
                let arrays = pairs
                    .map(|(array, field)| arrow_cast::cast(array, field.data_type()))
                    .collect::<Result<_, _>>()?;
                let options = RecordBatchOptions::new().with_row_count(Some(records.num_rows()));
                let count = records.num_rows() as u64;
                let batch = RecordBatch::try_new_with_options(schema, arrays, &options)?.into();
                Ok(Piece {
                    batches: vec![(batch, (0..count).collect())],
                    records: count,
                    input_bytes,
                    ..Piece::default()
                })
            })
        };
        split_by_size(records).into_iter().map(job).collect()
    }
}
