//! Hive-style folders such as `lang=de`, whose names hold a column that their files lack.

use std::collections::BTreeMap;
use std::path::Path;
use std::sync::Arc;

use arrow_array::{ArrayRef, Int64Array, StringArray};
use arrow_schema::Field;
use serde::Serialize;
use serde_json::json;

use super::{Decoded, Input, InputOptions, hash_of};
use crate::base::error::Result;
use crate::base::text::listed;
use crate::storage::Context;

const NULL: &str = "__HIVE_DEFAULT_PARTITION__";

/// The keys and values of the folders that a file lies in.
pub(super) type Partition = Vec<(String, Option<String>)>;

pub(super) fn of_path(path: &Path) -> Partition {
    let pair = |folder: &std::ffi::OsStr| {
        let (key, value) = folder.to_str()?.split_once('=').filter(|(key, _)| !key.is_empty())?;
        Some((unescape(key), (value != NULL).then(|| unescape(value))))
    };
    path.parent().into_iter().flatten().filter_map(pair).collect()
}

/// Undoes percent-encoding, in which `+` stands for itself.
pub(super) fn unescape(text: &str) -> String {
    percent_encoding::percent_decode_str(text).decode_utf8_lossy().into_owned()
}

fn integer(text: &str) -> Option<i64> {
    text.parse().ok().filter(|number: &i64| number.to_string() == text)
}

/// The inputs, each with the columns of its partition. A key holds integers if all its values are.
pub(super) fn add_columns(inputs: Vec<(Input, Partition)>, context: &Context) -> Vec<Input> {
    let mut numeric = BTreeMap::new();
    for (key, value) in inputs.iter().flat_map(|(_, partition)| partition) {
        *numeric.entry(key.clone()).or_insert(true) &=
            value.as_deref().is_none_or(|text| integer(text).is_some());
    }
    if !numeric.is_empty() {
        context.observer.note(&format!("columns from the names of folders: {}", listed(numeric.keys())));
    }
    let partitioned = |(input, partition): (Input, Partition)| {
        if partition.is_empty() {
            return input;
        }
        let constant = |(name, value)| Constant { numeric: numeric[&name], name, value };
        with_constants(input, partition.into_iter().map(constant).collect())
    };
    inputs.into_iter().map(partitioned).collect()
}

/// A column that has one value in a whole file.
#[derive(Serialize)]
struct Constant {
    name: String,
    value: Option<String>,
    numeric: bool,
}

impl Constant {
    fn add_to(&self, decoded: &mut Decoded, options: &InputOptions) -> Result<()> {
        if !options.wants(&self.name) {
            decoded.other_columns.push(self.name.clone());
            return Ok(());
        }
        // A file's own column has the type that its writer meant.
        for (batch, _) in
            decoded.batches.iter_mut().filter(|(batch, _)| batch.records.column_by_name(&self.name).is_none())
        {
            let value = self.value.as_deref();
            let array: ArrayRef = if self.numeric {
                Arc::new(Int64Array::from_iter(std::iter::repeat_n(value.and_then(integer), batch.rows())))
            } else {
                Arc::new(StringArray::from_iter(std::iter::repeat_n(value, batch.rows())))
            };
            batch.set_column(Field::new(&self.name, array.data_type().clone(), true), array)?;
        }
        Ok(())
    }
}

fn with_constants(input: Input, constants: Arc<[Constant]>) -> Input {
    let fingerprint = input.fingerprint.map(|file| hash_of(json!([file, constants])));
    let open = move |options: &Arc<InputOptions>| {
        let mut contents = (input.open)(options)?;
        if let Some(columns) = &mut contents.columns {
            columns.extend(constants.iter().map(|constant| constant.name.clone()));
        }
        let (constants, options) = (constants.clone(), options.clone());
        Ok(contents.and_then(move |decoded| {
            constants.iter().try_for_each(|constant| constant.add_to(decoded, &options))
        }))
    };
    Input { fingerprint, open: Arc::new(open), ..input }
}
