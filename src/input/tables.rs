//! Records from formats that are Arrow tables already.

use std::collections::HashSet;
use std::sync::Arc;

use arrow_array::{RecordBatch, RecordBatchOptions};
use arrow_schema::{Schema, SchemaRef};

use super::{Contents, Decoded, InputOptions, Part};
use crate::base::batch::split_by_size;
use crate::base::panics::catch_bad_data;
use crate::base::parallel::Job;

/// The columns of a table, as its samples will have them.
#[derive(Clone)]
pub(super) struct Table {
    /// The wanted columns, each under a name of its own.
    pub schema: SchemaRef,
    /// Their positions in the file.
    pub positions: Vec<usize>,
    /// The names of all columns, wanted or not.
    names: Vec<String>,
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
        let warnings = renamed.map(|(field, name)| renaming(field.name(), name)).collect();
        let fields: Vec<_> = wanted().map(|(field, name)| field.clone().with_name(name)).collect();
        let schema = Arc::new(Schema::new(fields).with_metadata(file.metadata().clone()));
        Self { schema, positions, names, warnings }
    }

    /// A job without rows, so that even an empty table has its columns.
    pub fn opening(&self, input_bytes: u64) -> Job<Decoded> {
        let Self { schema, mut names, warnings, .. } = self.clone();
        names.retain(|name| schema.column_with_name(name).is_none());
        let decoded = Decoded {
            batches: vec![(RecordBatch::new_empty(schema).into(), Vec::new())],
            input_bytes,
            warnings: warnings.into_iter().map(|warning| (warning, 1)).collect(),
            other_columns: names,
            ..Decoded::default()
        };
        Job::new(0, || Ok(decoded))
    }

    /// The contents of an input of `size` bytes whose rows lie in `parts`.
    pub fn contents(&self, size: u64, parts: impl Iterator<Item = Part>) -> Contents {
        let mut parts: Vec<Part> = parts.collect();
        let outside_parts = parts.iter().fold(size, |rest, part| rest.saturating_sub(part.size));
        parts.insert(0, Part { size: 0, jobs: Box::new([Ok(self.opening(outside_parts))].into_iter()) });
        Contents { columns: Some(self.names.clone()), parts }
    }

    /// Jobs for `records`, which has the wanted columns, perhaps in another form of their types.
    pub fn jobs(&self, records: &RecordBatch, input_bytes: u64) -> Vec<Job<Decoded>> {
        let mut input_bytes = Some(input_bytes);
        let job = |(size, records): (u64, RecordBatch)| {
            let (schema, input_bytes) = (self.schema.clone(), input_bytes.take().unwrap_or(0));
            Job::new(size, move || {
                let pairs = records.columns().iter().zip(schema.fields());
                let cast = pairs.map(|(array, field)| Ok(arrow_cast::cast(array, field.data_type())?));
                let arrays = catch_bad_data(|| cast.collect())?;
                let options = RecordBatchOptions::new().with_row_count(Some(records.num_rows()));
                let count = records.num_rows() as u64;
                let batch = RecordBatch::try_new_with_options(schema, arrays, &options)?.into();
                Ok(Decoded {
                    batches: vec![(batch, (0..count).collect())],
                    records: count,
                    input_bytes,
                    ..Decoded::default()
                })
            })
        };
        split_by_size(records).into_iter().map(job).collect()
    }
}
