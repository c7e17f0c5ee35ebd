//! What several targets do with columns and their values.

use std::fmt::Display;

use arrow_array::cast::AsArray;
use arrow_array::{Array, ArrayRef};
use arrow_schema::DataType;
use shardctl_format::{Column, JsonWriter, Kind, Schema};

use super::Format;
use crate::base::error::{Error, Result};
use crate::base::observer::Observer;
use crate::base::text::listed;

/// Appends the value of one row to a buffer.
pub(super) type WriteValue<'a> = Box<dyn Fn(usize, &mut Vec<u8>) + 'a>;

/// Whether a column in its plain type holds text, and not JSON.
pub(super) fn is_text(column: &Column) -> bool {
    matches!(column.data_type(), DataType::Utf8 | DataType::LargeUtf8) && !column.is_json()
}

pub(super) fn is_binary(column: &Column) -> bool {
    matches!(column.data_type(), DataType::Binary | DataType::LargeBinary | DataType::FixedSizeBinary(_))
}

/// Writes text and binary values as they are, and any other as JSON.
pub(super) fn bytes_or_json<'a>(column: &Column, array: &'a ArrayRef) -> Result<WriteValue<'a>> {
    fn copying<'a>(value: impl Fn(usize) -> &'a [u8] + 'a) -> WriteValue<'a> {
        Box::new(move |row, out| out.extend_from_slice(value(row)))
    }
    Ok(match array.data_type() {
        _ if column.is_json() => json(column, array)?,
        DataType::Utf8 => copying(|row| array.as_string::<i32>().value(row).as_bytes()),
        DataType::LargeUtf8 => copying(|row| array.as_string::<i64>().value(row).as_bytes()),
        DataType::Binary => copying(|row| array.as_binary::<i32>().value(row)),
        DataType::LargeBinary => copying(|row| array.as_binary::<i64>().value(row)),
        DataType::FixedSizeBinary(_) => copying(|row| array.as_fixed_size_binary().value(row)),
        _ => json(column, array)?,
    })
}

pub(super) fn json<'a>(column: &Column, array: &ArrayRef) -> Result<WriteValue<'a>> {
    let writer = JsonWriter::values(column, array)?;
    Ok(Box::new(move |row, out| writer.write(row, out)))
}

/// Warns of those `columns`, all written as JSON, whose types JSON does not have.
pub(super) fn warn_of_lost_types<'a>(
    format: Format,
    columns: impl IntoIterator<Item = &'a Column>,
    observer: &dyn Observer,
) {
    let lost = columns.into_iter().filter(|column| !column.fits_json());
    let names: Vec<_> = lost.map(|column| format!("`{}` ({column})", column.name)).collect();
    if !names.is_empty() {
        observer.warn(&format!(
            "{format} lacks the types of these columns, so their values are written as `cat` prints them: {}",
            listed(names)
        ));
    }
}

/// `schema` with each column, at any depth, as `change` makes it. Children are changed first.
pub(super) fn retyped(schema: &Schema, change: &impl Fn(Column) -> Column) -> Schema {
    fn each(columns: &mut Vec<Column>, change: &impl Fn(Column) -> Column) {
        columns.iter_mut().for_each(|column| each(&mut column.children, change));
        *columns = columns.drain(..).map(change).collect();
    }
    let mut schema = schema.clone();
    each(&mut schema.columns, change);
    schema
}

/// A dictionary or run-end encoded column as a column of its values.
pub(super) fn spelled_out(mut column: Column) -> Column {
    if matches!(column.kind, Kind::Dictionary(_) | Kind::RunEndEncoded(_))
        && let Some(values) = column.children.pop()
    {
        column.metadata.extend(values.metadata);
        (column.kind, column.children) = (values.kind, values.children);
        // The runs of a required column can still be of nulls.
        column.required = false;
    }
    column
}

/// The error for a column, or one of its values, that the target cannot hold.
pub(super) fn cannot_hold(column: &str, sample: Option<u64>, cause: impl Display) -> Error {
    let sample = sample.map(|number| format!("sample {number}, ")).unwrap_or_default();
    Error::data(cause)
        .at(format!("{sample}column `{column}`"))
        .with_help("--columns leaves a column out, and --format arrow holds every value")
}
