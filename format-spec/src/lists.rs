//! Arrow's five kinds of list, and its maps, behind one interface.

use std::ops::Range;

use arrow_array::cast::AsArray;
use arrow_array::{Array, ArrayRef, OffsetSizeTrait};
use arrow_buffer::{ArrowNativeType, OffsetBuffer};
use arrow_schema::DataType;

/// For a row of any kind of list or of a map, the rows of [`items`] that it holds.
pub fn item_range(array: &dyn Array) -> Box<dyn Fn(usize) -> Range<usize>> {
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
pub fn items(array: &dyn Array) -> ArrayRef {
    match array.data_type() {
        DataType::LargeList(_) => array.as_list::<i64>().values().clone(),
        DataType::ListView(_) => array.as_list_view::<i32>().values().clone(),
        DataType::LargeListView(_) => array.as_list_view::<i64>().values().clone(),
        DataType::Map(..) => std::sync::Arc::new(array.as_map().entries().clone()),
        DataType::FixedSizeList(..) => array.as_fixed_size_list().values().clone(),
        _ => array.as_list::<i32>().values().clone(),
    }
}

/// The number of items in each row that is not null, if `array` is a list in a plain type.
pub fn lengths(array: &dyn Array) -> Option<Vec<Option<u32>>> {
    matches!(array.data_type(), DataType::List(_) | DataType::FixedSizeList(..)).then(|| {
        let items = item_range(array);
        let length = |row| u32::try_from(items(row).len()).ok().filter(|_| array.is_valid(row));
        (0..array.len()).map(length).collect()
    })
}
