//! The values that a path such as `meta.url` names.

mod path;

use std::collections::BTreeSet;

use arrow_array::cast::AsArray;
use arrow_array::{Array, ArrayRef};
use arrow_schema::DataType;
use path::{among, find};
use serde::{Deserialize, Serialize};
use shardctl_format::{Column, SampleHash, Samples, Schema};

use crate::base::batch::Batch;
use crate::base::error::Result;
use crate::base::large;
use crate::read::unknown_column;

/// Enough to help with a misspelt name.
const REMEMBERED_COLUMNS: usize = 100;

/// One value of each row, in a plain type.
#[derive(Clone)]
pub(crate) struct Values {
    pub column: Column,
    pub array: ArrayRef,
}

/// Which paths have led to a value so far. In JSON, a column may first appear in a late sample.
#[derive(Clone, Default, Serialize, Deserialize)]
pub(crate) struct SeenPaths {
    /// The paths that some sample has.
    found: BTreeSet<String>,
    /// What the samples had where a path led nowhere, for the message about a misspelt name.
    known: BTreeSet<String>,
}

impl SeenPaths {
    pub fn add(&mut self, other: &Self) {
        self.found.extend(other.found.iter().cloned());
        self.known
            .extend(other.known.iter().take(REMEMBERED_COLUMNS.saturating_sub(self.known.len())).cloned());
    }

    pub fn has(&self, path: &str) -> bool {
        self.found.contains(path)
    }

    /// Fails if no sample had one of `paths`. An input without any column is not an error.
    pub fn check(&self, paths: &[String]) -> Result<()> {
        match paths.iter().find(|path| !self.found.contains(*path)) {
            Some(path) if !self.known.is_empty() => {
                Err(unknown_column(path, self.known.iter().map(String::as_str)))
            }
            _ => Ok(()),
        }
    }
}

/// The samples of `batch`. A row that the writer would refuse is an error here too, so that
/// every pass over the inputs skips the same rows and numbers the samples alike.
pub(crate) fn checked(batch: &Batch) -> Result<Samples> {
    let samples = Samples::from_batch(&batch.records)?.0;
    let mut with_json = columns(&samples);
    with_json.retain(|values| values.column.any(&Column::is_json));
    if !with_json.is_empty() {
        hash(&with_json, samples.len())?;
    }
    Ok(samples)
}

fn columns(samples: &Samples) -> Vec<Values> {
    samples.columns().map(|(column, array)| Values { column: column.clone(), array: array.clone() }).collect()
}

/// The canonical hash of each row of `values`.
pub(crate) fn hash(values: &[Values], rows: usize) -> Result<Vec<SampleHash>> {
    let columns =
        values.iter().map(|values| (values.column.to_arrow().with_nullable(true), values.array.clone()));
    large::hash(&Samples::from_batch(&Batch::from_columns(columns.collect(), rows)?.records)?.0)
}

/// The values at `paths`, or without paths every column in the order of their names.
///
/// The values at a path are named by its position, since `--against-on` may have other names.
pub(crate) fn select(samples: &Samples, paths: &[String], seen: &mut SeenPaths) -> Result<Vec<Values>> {
    let mut all = columns(samples);
    if paths.is_empty() {
        all.sort_by(|a, b| a.column.name.cmp(&b.column.name));
        return Ok(all);
    }
    let mut selected = Vec::with_capacity(paths.len());
    for (position, path) in paths.iter().enumerate() {
        if let Some(mut values) = find(&all, path)? {
            values.column.name = position.to_string();
            seen.found.insert(path.clone());
            selected.push(values);
        } else {
            all.iter().take(REMEMBERED_COLUMNS).for_each(|values| values.list_paths("", &mut seen.known));
        }
    }
    Ok(selected)
}

/// Whether `path`, in either spelling, may lead into the column `name`.
pub(crate) fn leads_into(path: &str, name: &str) -> bool {
    let starts =
        |path: &str| path.strip_prefix(name).is_some_and(|rest| rest.is_empty() || rest.starts_with('.'));
    starts(path) || super::syntax::dotted(path).is_some_and(|dotted| starts(&dotted))
}

/// The columns of `schema` that `paths` lead into. It is an error if a path leads into none.
pub(crate) fn columns_of_paths(schema: &Schema, paths: &[String]) -> Result<Schema> {
    let names = || schema.columns.iter().map(|column| column.name.as_str());
    if let Some(unknown) = paths.iter().find(|path| !names().any(|name| leads_into(path, name))) {
        return Err(unknown_column(unknown, names()));
    }
    let mut columns = schema.clone();
    columns.columns.retain(|column| paths.iter().any(|path| leads_into(path, &column.name)));
    Ok(columns)
}

/// The values at a `path` as the user wrote it, if any sample has one.
pub(crate) fn at_path(samples: &Samples, path: &str) -> Result<Option<Values>> {
    find(&columns(samples), path)
}

/// The same for a path that has been parsed already.
pub(super) fn at_dotted_path(samples: &Samples, path: &str) -> Result<Option<Values>> {
    among(&columns(samples), path)
}

impl Values {
    /// The fields, if these are structs.
    pub fn fields(&self) -> Option<Vec<Self>> {
        let pairs = self.column.children.iter().zip(self.array.as_struct_opt()?.columns());
        Some(pairs.map(|(column, array)| Self { column: column.clone(), array: array.clone() }).collect())
    }

    /// Adds the paths into this column. For JSON, those are the keys of its first value.
    fn list_paths(&self, prefix: &str, paths: &mut BTreeSet<String>) {
        let path = format!("{prefix}{}", self.column.name);
        self.fields().iter().flatten().for_each(|field| field.list_paths(&format!("{path}."), paths));
        if self.column.is_json()
            && let Some(text) = self.array.as_string::<i32>().iter().flatten().next()
            && let Ok(serde_json::Value::Object(members)) = serde_json::from_str(text)
        {
            paths.extend(members.keys().map(|key| format!("{path}.{key}")));
        }
        paths.insert(path);
    }

    /// Whether the value in `row` is null, or has a length and that is zero.
    pub fn is_empty(&self, row: usize) -> bool {
        self.array.is_null(row)
            || match self.array.data_type() {
                DataType::Null => true,
                DataType::Utf8 if self.column.is_json() => {
                    let text = self.array.as_string::<i32>().value(row).trim_ascii();
                    let inside = |open, close| text.strip_prefix(open)?.strip_suffix(close);
                    let inside = inside('[', ']').or_else(|| inside('{', '}'));
                    matches!(text, "null" | "\"\"") || inside.is_some_and(|text| text.trim_ascii().is_empty())
                }
                DataType::Utf8 => self.array.as_string::<i32>().value_length(row) == 0,
                DataType::Binary => self.array.as_binary::<i32>().value_length(row) == 0,
                DataType::List(_) => self.array.as_list::<i32>().value_length(row) == 0,
                DataType::Map(..) => self.array.as_map().value_length(row) == 0,
                _ => false,
            }
    }
}
