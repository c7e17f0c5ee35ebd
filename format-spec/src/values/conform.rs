//! From the plain type of a block to the type of the dataset.

use std::collections::HashMap;
use std::sync::Arc;

use arrow_array::builder::StringBuilder;
use arrow_array::cast::AsArray;
use arrow_array::{
    Array, ArrayRef, FixedSizeListArray, LargeListArray, ListArray, MapArray, StructArray, UInt64Array,
    make_array, new_null_array,
};
use arrow_buffer::OffsetBuffer;
use arrow_cast::{CastOptions, cast_with_options};
use arrow_data::ArrayData;
use arrow_schema::DataType;
use arrow_select::take::take;

use super::JsonWriter;
use crate::canonical::{ReadValue, hash_samples};
use crate::error::{Error, Result, damaged};
use crate::hash::Hash;
use crate::limits::MAX_BLOCK_BYTES;
use crate::lists::{item_range, items};
use crate::schema::{Column, Kind};

/// The values of `array`, which has the plain type `from`, in the same or a wider type `to`.
pub(crate) fn conform(array: &ArrayRef, from: &Column, to: &Column) -> Result<ArrayRef> {
    let target = to.data_type();
    if from.is_null() {
        return all_null(to, array.len());
    }
    let nulls = array.nulls().cloned();
    Ok(match (&from.kind, &to.kind, &target) {
        (_, Kind::Dictionary(_) | Kind::RunEndEncoded(_), _) => encoded(array, from, to)?,
        (Kind::Json, ..) if to.is_json() => exact_cast(array, &target)?,
        _ if to.is_json() => exact_cast(&json_texts(array, from)?, &target)?,
        (Kind::Scalar(_), Kind::Scalar(_), _) if from.kind == to.kind => array.clone(),
        (Kind::Scalar(scalar), Kind::Scalar(_), _) if widens(scalar, &to.plain().data_type()) => {
            exact_cast(array, &target)?
        }
        (Kind::Struct, _, DataType::Struct(fields)) if fields.len() == from.children.len() => {
            let in_order = from.children.iter().zip(&to.children).all(|(a, b)| a.name == b.name);
            let mut children = Vec::with_capacity(fields.len());
            for (position, field) in to.children.iter().enumerate() {
                let by_name = || from.field(&field.name).map(|(position, _)| position);
                let source = in_order.then_some(position).or_else(by_name);
                let source = source.ok_or_else(|| mismatch(from, to))?;
                children.push(conform(array.as_struct().column(source), &from.children[source], field)?);
            }
            Arc::new(StructArray::try_new_with_length(fields.clone(), children, nulls, array.len())?)
        }
        (Kind::Map { .. }, _, DataType::Map(entries, sorted)) => {
            let mut stored = from.children[0].clone();
            for (stored, wanted) in stored.children.iter_mut().zip(&to.children[0].children) {
                stored.name.clone_from(&wanted.name);
            }
            let pairs = conform(&items(array), &stored, &to.children[0])?.as_struct().clone();
            let offsets = array.as_map().offsets().clone();
            Arc::new(MapArray::try_new(entries.clone(), offsets, pairs, nulls, *sorted)?)
        }
        (Kind::List | Kind::FixedSizeList(_), ..) => list(array, from, to)?,
        _ => return Err(mismatch(from, to)),
    })
}

/// `rows` nulls of the type of `column`. In a type of a fixed size, they take as much room as values.
pub(crate) fn all_null(column: &Column, rows: usize) -> Result<ArrayRef> {
    if column.fixed_bytes().saturating_mul(rows as u64) > MAX_BLOCK_BYTES.into() {
        let name = &column.name;
        return Err(Error::Unsupported(format!("the nulls of `{name}` in one block would take over 2 GiB")));
    }
    Ok(new_null_array(&column.data_type(), rows))
}

fn mismatch(from: &Column, to: &Column) -> Error {
    damaged(format!("`{}` is stored as {from}, which does not widen to {to}", to.name))
}

fn widens(from: &DataType, to: &DataType) -> bool {
    from == to
        || from.is_integer() && (to.is_integer() || *to == DataType::Float64)
        || from.is_floating() && to.is_floating() && from.primitive_width() < to.primitive_width()
        || matches!((from, to), (DataType::FixedSizeBinary(_), DataType::Binary))
}

fn exact_cast(array: &ArrayRef, to: &DataType) -> Result<ArrayRef> {
    Ok(cast_with_options(array, to, &CastOptions { safe: false, ..CastOptions::default() })?)
}

fn json_texts(array: &ArrayRef, from: &Column) -> Result<ArrayRef> {
    let writer = JsonWriter::values(from, array)?;
    let (mut texts, mut text) = (StringBuilder::new(), Vec::new());
    for row in 0..array.len() {
        text.clear();
        writer.write(row, &mut text);
        if i32::try_from(texts.values_slice().len() + text.len()).is_err() {
            return Err(Error::Unsupported(format!("`{}` is over 2 GiB as JSON text", from.name)));
        }
        texts.append_option(array.is_valid(row).then(|| String::from_utf8_lossy(&text)));
    }
    Ok(Arc::new(texts.finish()))
}

fn list(array: &ArrayRef, from: &Column, to: &Column) -> Result<ArrayRef> {
    let (target, nulls) = (to.data_type(), array.nulls().cloned());
    let values = || conform(&items(array), &from.children[0], &to.children[0]);
    let range = item_range(array);
    // A sliced list does not start at its first item.
    let bounds = (0..array.len()).map(|row| range(row).end);
    let bounds = std::iter::once(if array.is_empty() { 0 } else { range(0).start }).chain(bounds);
    Ok(match &target {
        DataType::FixedSizeList(item, size) if from.kind == to.kind => {
            let (item, length) = (item.clone(), array.len());
            Arc::new(FixedSizeListArray::try_new_with_length(item, *size, values()?, nulls, length)?)
        }
        DataType::List(item) | DataType::ListView(item) => {
            let offsets = bounds.map(i32::try_from).collect::<Result<Vec<_>, _>>();
            let offsets = OffsetBuffer::new(offsets.map_err(|_| mismatch(from, to))?.into());
            let list = ListArray::try_new(item.clone(), offsets, values()?, nulls)?;
            exact_cast(&(Arc::new(list) as ArrayRef), &target)?
        }
        DataType::LargeList(item) | DataType::LargeListView(item) => {
            let offsets = OffsetBuffer::new(bounds.map(|bound| bound as i64).collect());
            let list = LargeListArray::try_new(item.clone(), offsets, values()?, nulls)?;
            exact_cast(&(Arc::new(list) as ArrayRef), &target)?
        }
        _ => return Err(mismatch(from, to)),
    })
}

/// Dictionary or run-end encoding of any type of values, nested ones included.
fn encoded(array: &ArrayRef, from: &Column, to: &Column) -> Result<ArrayRef> {
    let (data, mut first_rows) = (ArrayData::builder(to.data_type()).len(array.len()), Vec::new());
    let values = |rows: Vec<u64>| -> Result<ArrayData> {
        let distinct = take(array, &UInt64Array::from(rows), None)?;
        Ok(conform(&distinct, from, &to.children[0])?.to_data())
    };
    let numbers = |numbers: UInt64Array, as_type: &DataType| -> Result<ArrayData> {
        Ok(exact_cast(&(Arc::new(numbers) as ArrayRef), as_type)?.to_data())
    };
    let data = match &to.kind {
        Kind::Dictionary(key_type) => {
            let mut known = HashMap::new();
            let identities = identities(array, from)?.into_iter().enumerate();
            let keys = identities.map(|(row, identity)| {
                array.is_valid(row).then(|| {
                    *known.entry(identity).or_insert_with(|| {
                        first_rows.push(row as u64);
                        first_rows.len() as u64 - 1
                    })
                })
            });
            let keys = numbers(keys.collect(), key_type)?;
            let data = data.buffers(keys.buffers().to_vec()).nulls(keys.nulls().cloned());
            data.add_child_data(values(first_rows)?)
        }
        Kind::RunEndEncoded(end_type) => {
            let mut end = 0;
            let identities = identities(array, from)?;
            let ends = identities.chunk_by(PartialEq::eq).map(|run| {
                first_rows.push(end);
                end += run.len() as u64;
                Some(end)
            });
            data.add_child_data(numbers(ends.collect(), end_type)?).add_child_data(values(first_rows)?)
        }
        _ => return Err(mismatch(from, to)),
    };
    Ok(make_array(data.build()?))
}

#[derive(PartialEq, Eq, Hash)]
enum Identity<'a> {
    Text(Option<&'a str>),
    Hashed(Hash),
}

fn identities<'a>(array: &'a ArrayRef, column: &Column) -> Result<Vec<Identity<'a>>> {
    if let Some(strings) = array.as_string_opt::<i32>() {
        return Ok(strings.iter().map(Identity::Text).collect());
    }
    let by_handle: ReadValue<Error> = &mut |_, handle, hasher| {
        hasher.update(&handle.to_cell());
        Ok(())
    };
    let (columns, arrays) = (std::slice::from_ref(column), std::slice::from_ref(array));
    let hashes = hash_samples(columns, arrays, array.len(), |_| (), by_handle)?;
    Ok(hashes.iter().map(|sample| Identity::Hashed(sample.hash)).collect())
}
