//! Moving values between the types of an input, of a block and of a dataset.

mod conform;
mod json;
mod plain;
mod size;

use std::ops::Range;

use arrow_array::cast::AsArray;
use arrow_array::{Array, ArrayRef, OffsetSizeTrait};
use arrow_buffer::{ArrowNativeType, OffsetBuffer};
use arrow_schema::DataType;

pub(crate) use conform::{all_null, conform};
pub use json::JsonWriter;
pub(crate) use plain::{observe_integers, to_plain};
pub use size::expanded_size;

/// For a row of any kind of list or of a map, the rows of [`items`] that it holds.
pub(crate) fn item_range(array: &dyn Array) -> Box<dyn Fn(usize) -> Range<usize>> {
    fn between<O: OffsetSizeTrait>(offsets: &OffsetBuffer<O>) -> Box<dyn Fn(usize) -> Range<usize>> {
        let offsets = offsets.clone();
        Box::new(move |row| offsets[row].as_usize()..offsets[row + 1].as_usize())
    }
    fn viewed<O: OffsetSizeTrait>(array: &dyn Array) -> Box<dyn Fn(usize) -> Range<usize>> {
        let list = array.as_list_view::<O>().clone();
        Box::new(move |row| {
            let start = list.value_offset(row).as_usize();
            start..start + list.value_size(row).as_usize()
        })
    }
    match array.data_type() {
        DataType::LargeList(_) => between(array.as_list::<i64>().offsets()),
        DataType::ListView(_) => viewed::<i32>(array),
        DataType::LargeListView(_) => viewed::<i64>(array),
        DataType::Map(..) => between(array.as_map().offsets()),
        DataType::FixedSizeList(_, size) => {
            let size = size.as_usize();
            Box::new(move |row| row * size..(row + 1) * size)
        }
        _ => between(array.as_list::<i32>().offsets()),
    }
}

/// The items of any kind of list, or the entries of a map.
fn items(array: &dyn Array) -> ArrayRef {
    match array.data_type() {
        DataType::LargeList(_) => array.as_list::<i64>().values().clone(),
        DataType::ListView(_) => array.as_list_view::<i32>().values().clone(),
        DataType::LargeListView(_) => array.as_list_view::<i64>().values().clone(),
        DataType::Map(..) => std::sync::Arc::new(array.as_map().entries().clone()),
        DataType::FixedSizeList(..) => array.as_fixed_size_list().values().clone(),
        _ => array.as_list::<i32>().values().clone(),
    }
}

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
