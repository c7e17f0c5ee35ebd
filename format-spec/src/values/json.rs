//! Values as JSON text.

use arrow_array::cast::AsArray;
use arrow_array::types::{Float16Type, Float32Type, Float64Type, Int64Type};
use arrow_array::{Array, ArrayRef, ArrowPrimitiveType, RecordBatch, downcast_integer};
use arrow_cast::display::{ArrayFormatter, FormatOptions};
use arrow_schema::DataType;
use base64::Engine;
use base64::engine::general_purpose::STANDARD;

use super::to_plain;
use crate::error::Result;
use crate::lists::{item_range, items};
use crate::schema::{Column, Kind, Schema};

type Write = Box<dyn Fn(usize, &mut Vec<u8>)>;

/// Writes the rows of a batch or of an array as JSON, each on one line.
///
/// Binary is base64, a map is a list of pairs, dates and times are ISO 8601 strings, and floats
/// that are not finite are `NaN`, `Infinity` and `-Infinity`.
pub struct JsonWriter(Write);

impl JsonWriter {
    /// A writer of whole samples, as objects with every column.
    pub fn samples(batch: &RecordBatch) -> Result<Self> {
        Self::shortened(batch, usize::MAX)
    }

    /// As [`Self::samples`], but a binary value of more than `most` bytes is cut short, and says its size.
    pub fn shortened(batch: &RecordBatch, most: usize) -> Result<Self> {
        let columns = Schema::from_arrow(batch.schema_ref())?.plain().columns;
        let arrays = batch.columns().iter().zip(&columns).map(|(array, column)| to_plain(array, column));
        Ok(Self(object(&columns, &arrays.collect::<Result<Vec<_>>>()?, most)?))
    }

    /// A writer of the values of one column.
    pub fn values(column: &Column, array: &ArrayRef) -> Result<Self> {
        let plain = column.plain();
        Ok(Self(writer(&plain, &to_plain(array, &plain)?, usize::MAX)?))
    }

    /// Appends the JSON of `row` to `out`, without a line end.
    pub fn write(&self, row: usize, out: &mut Vec<u8>) {
        (self.0)(row, out);
    }
}

fn writer(column: &Column, array: &ArrayRef, most: usize) -> Result<Write> {
    let write: Write = match &column.kind {
        Kind::Json => {
            let texts = array.as_string::<i32>().clone();
            // Valid JSON has line ends only as white space.
            let flatten = |&byte: &u8| if matches!(byte, b'\n' | b'\r') { b' ' } else { byte };
            Box::new(move |row, out| out.extend(texts.value(row).as_bytes().iter().map(flatten)))
        }
        Kind::Struct => object(&column.children, array.as_struct().columns(), most)?,
        Kind::Map { .. } => {
            let (map, pair) = (array.as_map(), &column.children[0].children);
            let (key, value) = (writer(&pair[0], map.keys(), most)?, writer(&pair[1], map.values(), most)?);
            let entry = move |row, out: &mut Vec<u8>| {
                out.push(b'[');
                key(row, out);
                out.push(b',');
                value(row, out);
                out.push(b']');
            };
            list(array, Box::new(entry))
        }
        Kind::Scalar(_) => scalar(array, most)?,
        _ => list(array, writer(&column.children[0], &items(array), most)?),
    };
    Ok(match array.nulls().cloned() {
        None => write,
        Some(nulls) => {
            Box::new(
                move |row, out| {
                    if nulls.is_valid(row) { write(row, out) } else { out.extend_from_slice(b"null") }
                },
            )
        }
    })
}

fn object(columns: &[Column], arrays: &[ArrayRef], most: usize) -> Result<Write> {
    let mut members = Vec::with_capacity(columns.len());
    for (column, array) in columns.iter().zip(arrays) {
        let mut key = if members.is_empty() { Vec::new() } else { vec![b','] };
        serialize(&column.name, &mut key);
        key.push(b':');
        members.push((key, writer(column, array, most)?));
    }
    Ok(Box::new(move |row, out| {
        out.push(b'{');
        for (key, write) in &members {
            out.extend_from_slice(key);
            write(row, out);
        }
        out.push(b'}');
    }))
}

fn list(array: &ArrayRef, item: Write) -> Write {
    let range = item_range(array);
    Box::new(move |row, out| {
        out.push(b'[');
        for (position, at) in range(row).enumerate() {
            if position > 0 {
                out.push(b',');
            }
            item(at, out);
        }
        out.push(b']');
    })
}

fn serialize(value: &(impl serde::Serialize + ?Sized), out: &mut Vec<u8>) {
    serde_json::to_writer(out, value).expect("a string or a number can be written to memory");
}

fn scalar(array: &ArrayRef, most: usize) -> Result<Write> {
    macro_rules! integers {
        ($type:ty) => {{
            let values = array.as_primitive::<$type>().values().clone();
            Box::new(move |row, out| serialize(&values[row], out))
        }};
    }
    Ok(downcast_integer! {
        array.data_type() => (integers),
        DataType::Null => Box::new(|_, out| out.extend_from_slice(b"null")),
        DataType::Boolean => {
            let values = array.as_boolean().clone();
            Box::new(move |row, out| serialize(&values.value(row), out))
        }
        DataType::Float16 => floats::<Float16Type>(array),
        DataType::Float32 => floats::<Float32Type>(array),
        DataType::Float64 => floats::<Float64Type>(array),
        DataType::Utf8 => {
            let values = array.as_string::<i32>().clone();
            Box::new(move |row, out| serialize(values.value(row), out))
        }
        DataType::Binary | DataType::FixedSizeBinary(_) => {
            let values = arrow_cast::cast(array, &DataType::Binary)?.as_binary::<i32>().clone();
            Box::new(move |row, out| {
                out.push(b'"');
                let value = values.value(row);
                out.extend_from_slice(STANDARD.encode(&value[..value.len().min(most)]).as_bytes());
                if value.len() > most {
                    out.extend_from_slice(format!("… ({} bytes)", value.len()).as_bytes());
                }
                out.push(b'"');
            })
        }
        _ => formatted(array),
    })
}

/// Narrow floats are written with the digits of the `float64` that equals them, so no value changes.
fn floats<T: ArrowPrimitiveType<Native: Into<f64>>>(array: &ArrayRef) -> Write {
    let values = array.as_primitive::<T>().values().clone();
    Box::new(move |row, out| match values[row].into() {
        f64::INFINITY => out.extend_from_slice(b"Infinity"),
        f64::NEG_INFINITY => out.extend_from_slice(b"-Infinity"),
        value if value.is_nan() => out.extend_from_slice(b"NaN"),
        value => serialize(&value, out),
    })
}

/// Decimals as numbers with all their digits; dates, times and intervals as strings.
fn formatted(array: &ArrayRef) -> Write {
    let formatter = ArrayFormatter::try_new(array, &FormatOptions::new().with_display_error(false));
    let text = |row| formatter.as_ref().ok()?.value(row).try_to_string().ok();
    // A time outside the calendar, or in an unknown zone, is written as its count of units.
    let ticks = arrow_cast::cast(array, &DataType::Int64).ok();
    let mut texts = vec![Vec::new(); array.len()];
    for (row, out) in texts.iter_mut().enumerate().filter(|(row, _)| array.is_valid(*row)) {
        match text(row).filter(|text| text != "<invalid>") {
            Some(text) if array.data_type().is_numeric() => *out = without_padding(&text).into(),
            Some(text) => serialize(&text, out),
            None => serialize(&ticks.as_ref().map(|ticks| ticks.as_primitive::<Int64Type>().value(row)), out),
        }
    }
    Box::new(move |row, out| out.extend_from_slice(&texts[row]))
}

/// Arrow writes zero at a negative scale as `000`, which JSON does not allow.
fn without_padding(decimal: &str) -> &str {
    if decimal.bytes().all(|digit| digit == b'0') { "0" } else { decimal }
}
