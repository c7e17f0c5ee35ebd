//! How large values are once dictionaries and views are spelled out.

use std::ops::Range;

use arrow_array::cast::AsArray;
use arrow_array::{Array, OffsetSizeTrait};
use arrow_buffer::ArrowNativeType;
use arrow_schema::DataType;

use super::encoded_values;
use crate::lists::{item_range, items};

/// About how many bytes `rows` of `array` take in a block, whatever buffers they share now.
pub fn expanded_size(array: &dyn Array, rows: Range<usize>) -> u64 {
    sizer(array)(rows)
}

type Sizer = Box<dyn Fn(Range<usize>) -> u64>;

fn sizer(array: &dyn Array) -> Sizer {
    fn between<O: OffsetSizeTrait>(offsets: &arrow_buffer::OffsetBuffer<O>) -> Sizer {
        let offsets = offsets.clone();
        Box::new(move |rows| {
            (offsets[rows.end] - offsets[rows.start]).as_usize() as u64 + 4 * rows.len() as u64
        })
    }
    fn viewed(views: &arrow_buffer::ScalarBuffer<u128>) -> Sizer {
        let views = views.clone();
        let length = |view: &u128| u64::from(arrow_data::ByteView::from(*view).length);
        Box::new(move |rows| views[rows].iter().map(|view| length(view) + 4).sum())
    }
    fn fixed(width: usize) -> Sizer {
        Box::new(move |rows| (rows.len() * width) as u64)
    }
    if let Some((values, keys)) = encoded_values(array) {
        let value = sizer(&values);
        return Box::new(move |rows| keys[rows].iter().flatten().map(|&key| value(key..key + 1)).sum());
    }
    match array.data_type() {
        DataType::Utf8 => between(array.as_string::<i32>().offsets()),
        DataType::LargeUtf8 => between(array.as_string::<i64>().offsets()),
        DataType::Binary => between(array.as_binary::<i32>().offsets()),
        DataType::LargeBinary => between(array.as_binary::<i64>().offsets()),
        DataType::Utf8View => viewed(array.as_string_view().views()),
        DataType::BinaryView => viewed(array.as_binary_view().views()),
        DataType::FixedSizeBinary(width) => fixed(width.as_usize()),
        DataType::Struct(_) => {
            let fields: Vec<_> = array.as_struct().columns().iter().map(|field| sizer(field)).collect();
            Box::new(move |rows| fields.iter().map(|field| field(rows.clone())).sum())
        }
        DataType::List(_)
        | DataType::LargeList(_)
        | DataType::ListView(_)
        | DataType::LargeListView(_)
        | DataType::FixedSizeList(..)
        | DataType::Map(..) => {
            let (range, item) = (item_range(array), sizer(&items(array)));
            Box::new(move |rows| rows.map(|row| item(range(row)) + 4).sum())
        }
        other => fixed(other.primitive_width().unwrap_or(1)),
    }
}
