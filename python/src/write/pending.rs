//! Dicts that wait until there are enough for a batch.
//!
//! They reach the writer as JSON Lines, so that the one set of type rules applies to them. A column
//! with a value that JSON cannot hold goes beside the lines, as an Arrow array.

use std::collections::BTreeMap;
use std::sync::Arc;

use arrow_array::{RecordBatch, RecordBatchOptions};
use pyo3::prelude::*;
use pyo3::types::PyDict;

use super::typed::{Type, value_named};
use super::value::{Value, key_of, write_object};
use crate::error::{DataError, data};

const BATCH_BYTES: usize = 1 << 20;
/// As `convert` has it by default.
const LARGEST_SAMPLE: usize = 1 << 30;

#[derive(Default)]
pub(super) struct Pending {
    samples: Vec<Vec<(String, Value)>>,
    bytes: usize,
    /// Every column so far that has had a value which JSON cannot hold.
    types: BTreeMap<String, Type>,
}

impl Pending {
    /// Adds the sample with this `number`. One that is refused changes nothing.
    pub fn push(&mut self, sample: &Bound<'_, PyDict>, number: u64) -> PyResult<()> {
        let (py, mut bytes, mut types) = (sample.py(), size_of::<Value>(), Vec::new());
        let placed = |error: PyErr, place: String| match error.is_instance_of::<DataError>(py) {
            true => data(format!("sample {number}{place}: {}", error.value(py))),
            false => error,
        };
        let mut pairs = Vec::with_capacity(sample.len());
        for (key, value) in sample {
            let key = key_of(&key).map_err(|error| placed(error, String::new()))?;
            let in_column = |error| placed(error, format!(", column {key:?}"));
            let value = Value::of(&value, 0, &mut bytes).map_err(in_column)?;
            let kind = self.type_with(&key, &value).map_err(|cause| in_column(data(cause)))?;
            types.extend(kind.map(|kind| (key.clone(), kind)));
            bytes += size_of::<String>() + key.len();
            pairs.push((key, value));
        }
        if bytes > LARGEST_SAMPLE {
            return Err(placed(data("it is over the size limit of 1 GiB"), String::new()));
        }
        self.types.extend(types);
        self.samples.push(pairs);
        self.bytes += bytes;
        Ok(())
    }

    /// The type of a column once it has `value`, unless JSON still holds it.
    fn type_with(&self, key: &str, value: &Value) -> Result<Option<Type>, String> {
        let before = match self.types.get(key) {
            Some(known) => known.clone(),
            None if value.fits_json() => return Ok(None),
            None => {
                self.samples.iter().map(|pairs| value_named(pairs, key)).try_fold(Type::NULL, Type::with)?
            }
        };
        before.with(value).map(Some)
    }

    pub fn is_full(&self) -> bool {
        self.bytes >= BATCH_BYTES
    }

    pub fn take(&mut self) -> Self {
        let (samples, bytes) = (std::mem::take(&mut self.samples), std::mem::take(&mut self.bytes));
        Self { samples, bytes, types: self.types.clone() }
    }

    pub fn write_to(self, writer: &mut shardctl::Writer) -> shardctl::Result<()> {
        if self.samples.is_empty() {
            return Ok(());
        }
        let mut lines = Vec::with_capacity(self.bytes);
        for pairs in &self.samples {
            let shown = |key, value| if self.types.contains_key(key) { &Value::Null } else { value };
            write_object(pairs.iter().map(|(key, value)| (key, shown(key, value))), &mut lines)?;
            lines.push(b'\n');
        }
        let column = |(name, kind): (&String, &Type)| {
            kind.build(name, &self.samples.iter().map(|pairs| value_named(pairs, name)).collect::<Vec<_>>())
        };
        let (fields, arrays) = self.types.iter().map(column).collect::<Result<(Vec<_>, Vec<_>), _>>()?;
        let options = RecordBatchOptions::new().with_row_count(Some(self.samples.len()));
        let schema = Arc::new(arrow_schema::Schema::new(fields));
        writer.write_json(lines, RecordBatch::try_new_with_options(schema, arrays, &options)?)
    }
}
