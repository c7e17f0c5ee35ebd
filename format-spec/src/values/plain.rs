//! Arrays in plain types, whose bytes depend on their values alone.

use std::sync::Arc;

use arrow_array::cast::AsArray;
use arrow_array::types::{BinaryType, ByteArrayType, Utf8Type};
use arrow_array::{
    Array, ArrayAccessor, ArrayRef, BooleanArray, FixedSizeListArray, GenericByteArray, ListArray, MapArray,
    NullArray, StructArray, UInt64Array, downcast_integer, make_array,
};
use arrow_buffer::{ArrowNativeType, BooleanBuffer, MutableBuffer, NullBuffer, OffsetBuffer};
use arrow_data::ArrayData;
use arrow_schema::DataType;
use arrow_select::take::take;

use super::encoded_values;
use crate::error::{Error, Result};
use crate::lists::{item_range, items};
use crate::schema::{Column, Integers, Kind};

/// The values of `array` in the plain type `column`, with null slots and padding zeroed.
pub(crate) fn to_plain(array: &ArrayRef, column: &Column) -> Result<ArrayRef> {
    masked(array, column, None)
}

/// As [`to_plain`], and null wherever `parent` is.
fn masked(array: &ArrayRef, column: &Column, parent: Option<&NullBuffer>) -> Result<ArrayRef> {
    if let Some((values, keys)) = encoded_values(array) {
        let keys: UInt64Array = keys.iter().map(|key| key.map(|key| key as u64)).collect();
        let decoded = if values.is_empty() {
            arrow_array::new_null_array(&column.data_type(), keys.len())
        } else {
            take(&values, &keys, None)?
        };
        return masked(&decoded, column, parent);
    }
    let length = array.len();
    let nulls = NullBuffer::union(array.nulls(), parent)
        .filter(|nulls| nulls.null_count() > 0)
        .map(|nulls| NullBuffer::new(BooleanBuffer::collect_bool(length, |row| nulls.is_valid(row))));
    let valid = |row| nulls.as_ref().is_none_or(|nulls| nulls.is_valid(row));
    Ok(match (column.data_type(), array.data_type()) {
        (DataType::Null, _) => Arc::new(NullArray::new(length)),
        (DataType::Boolean, _) => {
            let values = array.as_boolean();
            let values = BooleanBuffer::collect_bool(length, |row| valid(row) && values.value(row));
            Arc::new(BooleanArray::new(values, nulls))
        }
        (_, DataType::Utf8 | DataType::Binary) if nulls.is_none() && array.nulls().is_none() => array.clone(),
        (_, DataType::Utf8) => bytes::<Utf8Type>(array.as_string::<i32>(), nulls)?,
        (_, DataType::LargeUtf8) => bytes::<Utf8Type>(array.as_string::<i64>(), nulls)?,
        (_, DataType::Utf8View) => bytes::<Utf8Type>(array.as_string_view(), nulls)?,
        (_, DataType::Binary) => bytes::<BinaryType>(array.as_binary::<i32>(), nulls)?,
        (_, DataType::LargeBinary) => bytes::<BinaryType>(array.as_binary::<i64>(), nulls)?,
        (_, DataType::BinaryView) => bytes::<BinaryType>(array.as_binary_view(), nulls)?,
        (DataType::Struct(fields), _) => {
            let children = array.as_struct().columns().iter().zip(&column.children);
            let children = children.map(|(array, field)| masked(array, field, nulls.as_ref()));
            let children = children.collect::<Result<_>>()?;
            Arc::new(StructArray::try_new_with_length(fields, children, nulls, length)?)
        }
        (DataType::FixedSizeList(item, size), _) => {
            let mask = nulls.as_ref().map(|nulls| nulls.expand(size.as_usize()));
            let values = masked(&items(array), &column.children[0], mask.as_ref())?;
            Arc::new(FixedSizeListArray::try_new_with_length(item, size, values, nulls, length)?)
        }
        (DataType::List(item), _) => {
            let (offsets, values) = live_items(array, &column.children[0], &valid)?;
            Arc::new(ListArray::try_new(item, offsets, values, nulls)?)
        }
        (DataType::Map(entries, _), _) => {
            let (offsets, values) = live_items(array, &column.children[0], &valid)?;
            Arc::new(MapArray::try_new(entries, offsets, values.as_struct().clone(), nulls, false)?)
        }
        _ => fixed_width(array, nulls)?,
    })
}

fn too_large() -> Error {
    Error::Unsupported("one batch holds more than 2 GiB of a column".into())
}

fn bytes<'a, T: ByteArrayType<Offset = i32>>(
    array: impl ArrayAccessor<Item = &'a T::Native>,
    nulls: Option<NullBuffer>,
) -> Result<ArrayRef> {
    let values = (0..array.len())
        .map(|row| nulls.as_ref().is_none_or(|nulls| nulls.is_valid(row)).then(|| array.value(row)));
    let size: usize = values.clone().flatten().map(|value| AsRef::<[u8]>::as_ref(value).len()).sum();
    i32::try_from(size).map_err(|_| too_large())?;
    let mut builder = arrow_array::builder::GenericByteBuilder::<T>::with_capacity(array.len(), size);
    values.for_each(|value| builder.append_option(value));
    let plain: GenericByteArray<T> = builder.finish();
    Ok(Arc::new(plain))
}

fn fixed_width(array: &ArrayRef, nulls: Option<NullBuffer>) -> Result<ArrayRef> {
    let data = array.to_data();
    let width = match array.data_type() {
        DataType::FixedSizeBinary(width) => width.as_usize(),
        other => other.primitive_width().unwrap_or_default(),
    };
    let mut values = data.buffers()[0].slice_with_length(data.offset() * width, data.len() * width);
    if let Some(nulls) = &nulls {
        let mut zeroed = MutableBuffer::from_len_zeroed(values.len());
        for (start, end) in nulls.valid_slices() {
            zeroed[start * width..end * width].copy_from_slice(&values[start * width..end * width]);
        }
        values = zeroed.into();
    }
    let data = ArrayData::builder(array.data_type().clone()).len(array.len());
    Ok(make_array(data.add_buffer(values).nulls(nulls).build()?))
}

/// The items of the valid rows and no others, with offsets from zero.
fn live_items(
    array: &ArrayRef,
    item: &Column,
    valid: &impl Fn(usize) -> bool,
) -> Result<(OffsetBuffer<i32>, ArrayRef)> {
    let range = item_range(array);
    let ranges: Vec<_> = (0..array.len()).map(|row| if valid(row) { range(row) } else { 0..0 }).collect();
    let count: usize = ranges.iter().map(ExactSizeIterator::len).sum();
    i32::try_from(count).map_err(|_| too_large())?;
    let filled = || ranges.iter().filter(|range| !range.is_empty());
    let values = if filled().zip(filled().skip(1)).all(|(a, b)| a.end == b.start) {
        items(array).slice(filled().next().map_or(0, |range| range.start), count)
    } else {
        let rows = filled().cloned().flatten().map(|row| row as u64);
        take(&items(array), &UInt64Array::from_iter_values(rows), None)?
    };
    let offsets = OffsetBuffer::from_lengths(ranges.iter().map(ExactSizeIterator::len));
    Ok((offsets, to_plain(&values, item)?))
}

/// Notes in `column` the facts about the integers in `array`, which has its plain type.
pub(crate) fn observe_integers(column: &mut Column, array: &ArrayRef) {
    macro_rules! facts {
        ($type:ty) => {{
            // Null slots hold zero, which sets no fact.
            let values = array.as_primitive::<$type>().values().iter();
            let (low, high) = values.fold((0, 0), |(low, high), &value| (value.min(low), value.max(high)));
            Integers::of(low.into()).with(Integers::of(high.into()))
        }};
    }
    match column.kind {
        Kind::Scalar(_) | Kind::Json => {
            column.integers = downcast_integer!(array.data_type() => (facts), _ => Integers::default());
        }
        Kind::Struct => {
            for (field, array) in column.children.iter_mut().zip(array.as_struct().columns()) {
                observe_integers(field, array);
            }
        }
        Kind::Dictionary(_) | Kind::RunEndEncoded(_) => observe_integers(&mut column.children[0], array),
        _ => observe_integers(&mut column.children[0], &items(array)),
    }
}
