//! How MDS holds the values of a column.

use arrow_array::cast::AsArray;
use arrow_array::{Array, ArrayRef};
use arrow_buffer::Buffer;
use arrow_schema::DataType;
use shardctl_format::lists::{item_range, items};
use shardctl_format::{Column, Kind};

use crate::base::error::Result;
use crate::commands::export::columns::{WriteValue, bytes_or_json, is_binary, is_text, json};

/// A NumPy type.
#[derive(Clone, Copy, PartialEq)]
pub(super) struct Number {
    name: &'static str,
    width: usize,
}

impl Number {
    fn of(column: &Column) -> Option<Self> {
        let name = match column.data_type() {
            DataType::Int8 => "int8",
            DataType::Int16 => "int16",
            DataType::Int32 => "int32",
            DataType::Int64 => "int64",
            DataType::UInt8 => "uint8",
            DataType::UInt16 => "uint16",
            DataType::UInt32 => "uint32",
            DataType::UInt64 => "uint64",
            DataType::Float16 => "float16",
            DataType::Float32 => "float32",
            DataType::Float64 => "float64",
            _ => return None,
        };
        Some(Self { name, width: column.data_type().primitive_width()? })
    }

    fn bytes(self, array: &dyn Array) -> Buffer {
        let data = array.to_data();
        data.buffers()[0].slice(data.offset() * self.width)
    }
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Encoding {
    Text,
    Bytes,
    Number(Number),
    /// Its digits: a JSON reader would round them to a float.
    Decimal,
    /// An array of one dimension, and its length if that is fixed.
    Array(Number, Option<usize>),
    /// The only one that has a null.
    Json,
}

impl Encoding {
    /// The encoding for a column, in its plain type, that holds no null.
    pub fn of(column: &Column) -> Self {
        let array = |length| Some(Self::Array(Number::of(column.children.first()?)?, length));
        let encoding = match &column.kind {
            _ if is_text(column) => Some(Self::Text),
            _ if is_binary(column) => Some(Self::Bytes),
            Kind::Scalar(scalar) if scalar.is_decimal() => Some(Self::Decimal),
            Kind::Scalar(_) => Number::of(column).map(Self::Number),
            Kind::List | Kind::LargeList => array(None),
            Kind::FixedSizeList(length) => array(usize::try_from(*length).ok().filter(|length| *length > 0)),
            _ => None,
        };
        encoding.unwrap_or(Self::Json)
    }

    pub fn name(self) -> String {
        match self {
            Self::Text => "str".to_owned(),
            Self::Bytes => "bytes".to_owned(),
            // It reads as Python's own integer.
            Self::Number(Number { name: "int64", .. }) => "int".to_owned(),
            Self::Number(number) => number.name.to_owned(),
            Self::Decimal => "str_decimal".to_owned(),
            Self::Array(number, None) => format!("ndarray:{}", number.name),
            Self::Array(number, Some(length)) => format!("ndarray:{}:{length}", number.name),
            Self::Json => "json".to_owned(),
        }
    }

    /// The size of every value, if they have the same.
    pub fn size(self) -> Option<usize> {
        match self {
            Self::Number(number) => Some(number.width),
            Self::Array(number, length) => length.map(|length| length * number.width),
            _ => None,
        }
    }

    pub fn writer<'a>(self, column: &Column, array: &'a ArrayRef) -> Result<WriteValue<'a>> {
        Ok(match self {
            Self::Text | Self::Bytes => bytes_or_json(column, array)?,
            Self::Json => json(column, array)?,
            Self::Decimal => {
                let digits = arrow_cast::cast(array, &DataType::Utf8)?;
                Box::new(move |row, out| out.extend(digits.as_string::<i32>().value(row).as_bytes()))
            }
            Self::Number(number) => {
                let bytes = number.bytes(array);
                Box::new(move |row, out| out.extend(&bytes[row * number.width..][..number.width]))
            }
            Self::Array(number, length) => {
                let (bytes, range) = (number.bytes(&items(array)), item_range(array));
                Box::new(move |row, out| {
                    let wanted = range(row);
                    if length.is_none() {
                        write_shape(wanted.len() as u64, out);
                    }
                    out.extend(&bytes[wanted.start * number.width..wanted.end * number.width]);
                })
            }
        })
    }

    /// Whether `array` has a null, which this encoding cannot hold unless it is JSON.
    pub fn finds_null(self, array: &ArrayRef) -> bool {
        array.logical_null_count() > 0
            || matches!(self, Self::Array(..)) && !array.is_empty() && {
                let range = item_range(array);
                let (start, end) = (range(0).start, range(array.len() - 1).end);
                items(array).slice(start, end - start).null_count() > 0
            }
    }
}

/// A byte with the number of dimensions above two bits that say how wide a length is; the length.
fn write_shape(length: u64, out: &mut Vec<u8>) {
    let power = (0..3u8).find(|power| length >> (8 << power) == 0).unwrap_or(3);
    out.push(1 << 2 | power);
    out.extend(&length.to_le_bytes()[..1 << power]);
}
