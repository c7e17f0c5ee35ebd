//! What pandas keeps in a table's metadata and not in its columns.

use std::ops::Range;

use arrow_array::Int64Array;
use arrow_schema::{Field, Schema};
use serde::Deserialize;
use serde_json::Value;

/// An index of evenly spaced numbers, of which pandas stores only the ends.
#[derive(Clone, Deserialize)]
pub(super) struct RangeIndex {
    pub name: String,
    start: i64,
    stop: i64,
    step: i64,
}

impl RangeIndex {
    /// The index of the table, if it has a name that no column has. One without a name only counts the rows.
    pub fn of(schema: &Schema) -> Option<Self> {
        let noted: Value = serde_json::from_str(schema.metadata().get("pandas")?).ok()?;
        let index = Self::deserialize(&noted["index_columns"][0]).ok()?;
        schema.column_with_name(&index.name).is_none().then_some(index)
    }

    /// Whether it is the index of `rows` rows. Tools that filter or split a table keep its metadata.
    pub fn fits(&self, rows: u64) -> bool {
        let (span, step) = (i128::from(self.stop) - i128::from(self.start), i128::from(self.step));
        step != 0 && (span + step - step.signum()) / step == i128::from(rows)
    }

    pub fn values(&self, rows: Range<u64>) -> Int64Array {
        rows.map(|row| self.start.wrapping_add(self.step.wrapping_mul(row.cast_signed()))).collect()
    }
}

/// A warning if the values of `field` mean something that their type does not show.
pub(super) fn hidden_meaning(field: &Field) -> Option<String> {
    (field.extension_type_name()? == "pandas.period").then(|| {
        format!("column `{}` holds pandas periods as their numbers since 1970; call to_timestamp() on it before saving, or keep the numbers with --schema", field.name())
    })
}
