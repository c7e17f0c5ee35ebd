//! Moving values between the types of an input, of a block and of a dataset.

mod conform;
mod json;
mod plain;
mod size;

use arrow_array::cast::AsArray;
use arrow_array::{Array, ArrayRef};
use arrow_schema::DataType;

pub(crate) use conform::{all_null, conform};
pub use json::JsonWriter;
pub(crate) use plain::{observe_integers, to_plain};
pub use size::expanded_size;

/// The values of a dictionary or run-end array, and for each row which of them it holds.
fn encoded_values(array: &dyn Array) -> Option<(ArrayRef, Vec<Option<usize>>)> {
    use arrow_array::types::{Int16Type, Int32Type, Int64Type, RunEndIndexType};
    fn runs<T: RunEndIndexType>(array: &dyn Array) -> (ArrayRef, Vec<Option<usize>>) {
        let runs = array.as_run::<T>();
        let rows = (0..runs.len()).map(|row| Some(runs.get_physical_index(row)));
        (runs.values().clone(), rows.collect())
    }
    match array.data_type() {
        DataType::Dictionary(..) => {
            let dictionary = array.as_any_dictionary();
            let mut rows = vec![None; array.len()];
            if !dictionary.values().is_empty() {
                for (row, key) in dictionary.normalized_keys().into_iter().enumerate() {
                    rows[row] = array.is_valid(row).then_some(key);
                }
            }
            Some((dictionary.values().clone(), rows))
        }
        DataType::RunEndEncoded(ends, _) => Some(match ends.data_type() {
            DataType::Int16 => runs::<Int16Type>(array),
            DataType::Int32 => runs::<Int32Type>(array),
            _ => runs::<Int64Type>(array),
        }),
        _ => None,
    }
}
