//! The header of a `.npy` file, and the Arrow arrays that its types stand for.

use std::sync::Arc;

use arrow_array::{
    ArrayRef, BinaryArray, BooleanArray, FixedSizeBinaryArray, FixedSizeListArray, Int64Array, StringArray,
    StructArray, make_array,
};
use arrow_buffer::Buffer;
use arrow_data::ArrayData;
use arrow_schema::{DataType, Field, TimeUnit};
use serde::Deserialize;
use serde_json::Value;

use crate::base::error::{Error, Result};
use crate::input::source::cut_short;

pub(in crate::input) const MARK: &[u8] = b"\x93NUMPY";

#[derive(Deserialize)]
pub(super) struct Header {
    pub descr: Value,
    pub fortran_order: bool,
    pub shape: Vec<usize>,
}

fn damaged() -> Error {
    Error::data("the header of the NumPy array is damaged")
}

impl Header {
    /// The header at the start of `head`, and where the values start.
    pub fn parse(head: &[u8]) -> Result<(Self, u64)> {
        let (length, start) =
            match *head.strip_prefix(MARK).ok_or_else(|| Error::data("this is no NumPy array"))? {
                [1, _, low, high, ..] => (usize::from(u16::from_le_bytes([low, high])), 10),
                [2 | 3, _, a, b, c, d, ..] => (u32::from_le_bytes([a, b, c, d]) as usize, 12),
                _ => return Err(damaged()),
            };
        let text = head.get(start..start + length).ok_or_else(|| cut_short("inside the array's header"))?;
        // Only version 3 has UTF-8. The others have Latin-1.
        let text = match head[MARK.len()] {
            3 => String::from_utf8_lossy(text),
            _ => encoding_rs::mem::decode_latin1(text),
        };
        let header = serde_json::from_str(&as_json(&text)).map_err(|error| damaged().with_source(error))?;
        Ok((header, (start + length) as u64))
    }
}

/// A Python literal of dicts, lists, tuples, strings, integers and booleans, as JSON. It is never run.
fn as_json(literal: &str) -> String {
    let (mut json, mut letters) = (String::new(), literal.chars());
    while let Some(letter) = letters.next() {
        match letter {
            '\'' | '"' => {
                let text = String::from_iter(letters.by_ref().take_while(|next| *next != letter));
                json.push_str(&Value::from(text).to_string());
            }
            '(' => json.push('['),
            ')' | ']' | '}' => {
                json.truncate(json.trim_end_matches([' ', ',']).len());
                json.push(if letter == '}' { '}' } else { ']' });
            }
            // Python 2 put it after a long integer.
            'L' => {}
            _ => json.push(letter.to_ascii_lowercase()),
        }
    }
    json
}

/// A dtype with a shape: what one sample has of an array.
pub(super) struct Type {
    kind: Kind,
    shape: Vec<usize>,
    /// The bytes of one item.
    pub item_size: usize,
    /// The bytes of all items.
    pub size: usize,
}

enum Kind {
    Number {
        data_type: DataType,
        is_big_endian: bool,
    },
    /// A count of 64 bits, of which the least stands for no time.
    Time {
        data_type: DataType,
        is_big_endian: bool,
    },
    Bool,
    /// UTF-32, filled up with zeros.
    Text {
        is_big_endian: bool,
    },
    /// Bytes, filled up with zeros.
    Bytes,
    Raw,
    Fields(Vec<(String, Type)>),
}

impl Type {
    pub fn new(descr: &Value, shape: Vec<usize>) -> Result<Self> {
        let (kind, item_size) = match descr {
            Value::String(code) => scalar(code)?,
            Value::Array(fields) => {
                let field = |field: &Value| {
                    let shape =
                        field.get(2).map_or(Ok(Vec::new()), Vec::deserialize).map_err(|_| damaged())?;
                    Ok((field[0].as_str().ok_or_else(damaged)?.to_owned(), Self::new(&field[1], shape)?))
                };
                let fields = fields.iter().map(field).collect::<Result<Vec<_>>>()?;
                let size = fields.iter().fold(0usize, |size, (_, field)| size.saturating_add(field.size));
                (Kind::Fields(fields), size)
            }
            _ => return Err(damaged()),
        };
        match shape.iter().fold(item_size, |size, length| size.saturating_mul(*length)) {
            0 => Err(Error::data("the rows of the array are empty")),
            size if i32::try_from(size).is_err() || shape.len() > 32 => {
                Err(Error::data("the rows of the array are too large"))
            }
            size => Ok(Self { kind, shape, item_size, size }),
        }
    }

    /// The array whose values are `bytes`, in row-major order.
    pub fn array(&self, mut bytes: Vec<u8>) -> Result<ArrayRef> {
        let (size, count) = (self.item_size, bytes.len() / self.item_size);
        let unpadded = |item: &[u8], step: usize| {
            step * item
                .chunks(step)
                .rposition(|letter| letter.iter().any(|byte| *byte != 0))
                .map_or(0, |last| last + 1)
        };
        match self.kind {
            Kind::Number { is_big_endian: true, .. } | Kind::Time { is_big_endian: true, .. } => {
                bytes.chunks_mut(size).for_each(<[u8]>::reverse);
            }
            Kind::Text { is_big_endian: true } => bytes.chunks_mut(4).for_each(<[u8]>::reverse),
            _ => {}
        }
        let mut array: ArrayRef = match &self.kind {
            Kind::Number { data_type, .. } => {
                let data = ArrayData::builder(data_type.clone()).len(count).align_buffers(true);
                make_array(data.add_buffer(Buffer::from(bytes)).build()?)
            }
            Kind::Time { data_type, .. } => {
                let counts = bytes.as_chunks().0.iter().map(|count| i64::from_le_bytes(*count));
                let counts = Int64Array::from_iter(counts.map(|count| (count != i64::MIN).then_some(count)));
                let exact = arrow_cast::CastOptions { safe: false, ..Default::default() };
                arrow_cast::cast_with_options(&counts, data_type, &exact)?
            }
            Kind::Bool => Arc::new(BooleanArray::new(bytes.iter().map(|byte| *byte != 0).collect(), None)),
            Kind::Text { .. } => {
                let text = |item: &[u8]| {
                    let letters = item[..unpadded(item, 4)].as_chunks().0.iter();
                    letters
                        .map(|letter| char::from_u32(u32::from_le_bytes(*letter)))
                        .collect::<Option<String>>()
                };
                let texts = bytes.chunks(size).map(text).collect::<Option<Vec<_>>>();
                Arc::new(StringArray::from(
                    texts.ok_or_else(|| Error::data("a text of the array is not Unicode"))?,
                ))
            }
            Kind::Bytes => Arc::new(BinaryArray::from_iter_values(
                bytes.chunks(size).map(|item| &item[..unpadded(item, 1)]),
            )),
            Kind::Raw => Arc::new(FixedSizeBinaryArray::try_new(length(size), bytes.into(), None)?),
            Kind::Fields(fields) => {
                let (mut start, mut columns) = (0, Vec::new());
                for (name, field) in fields {
                    let own = bytes
                        .chunks(size)
                        .flat_map(|item| &item[start..start + field.size])
                        .copied()
                        .collect();
                    start += field.size;
                    // A field without a name is padding.
                    columns.extend(
                        (!name.is_empty())
                            .then(|| field.array(own).map(|array| (name.as_str(), array)))
                            .transpose()?,
                    );
                }
                let fields = columns
                    .iter()
                    .map(|(name, array)| Field::new(*name, array.data_type().clone(), true))
                    .collect();
                let arrays = columns.into_iter().map(|(_, array)| array).collect();
                Arc::new(StructArray::try_new_with_length(fields, arrays, None, count)?)
            }
        };
        for size in self.shape.iter().rev() {
            let item = Field::new_list_field(array.data_type().clone(), true);
            array = Arc::new(FixedSizeListArray::try_new(item.into(), length(*size), array, None)?);
        }
        Ok(array)
    }

    /// For each item of a row in row-major order, its position in column-major order.
    pub fn column_major(&self) -> impl Iterator<Item = usize> {
        (0..self.size / self.item_size).map(|item| {
            let axes = self.shape.iter().rev();
            axes.fold((item, 0), |(rest, position), length| {
                (rest / length, position * length + rest % length)
            })
            .1
        })
    }
}

/// [`Type::new`] has made sure that it fits.
fn length(size: usize) -> i32 {
    i32::try_from(size).unwrap_or(i32::MAX)
}

/// The kind and the size of a dtype such as `<f4`.
fn scalar(code: &str) -> Result<(Kind, usize)> {
    use DataType::*;
    let (is_big_endian, plain) = (code.starts_with('>'), code.trim_start_matches(['<', '>', '|', '=']));
    let unreadable = || {
        Error::data(format!("an array of the type `{code}` cannot be read")).with_help("cast it with astype")
    };
    let (letter, rest) = plain.split_at_checked(1).ok_or_else(damaged)?;
    let time_unit = match rest {
        "8[s]" => Some(TimeUnit::Second),
        "8[ms]" => Some(TimeUnit::Millisecond),
        "8[us]" => Some(TimeUnit::Microsecond),
        "8[ns]" => Some(TimeUnit::Nanosecond),
        _ => None,
    };
    let time = |data_type| Ok((Kind::Time { data_type, is_big_endian }, 8));
    let number = |types: &[DataType], size: usize| {
        let data_type =
            types.iter().find(|found| found.primitive_width() == Some(size)).ok_or_else(unreadable)?.clone();
        Ok((Kind::Number { data_type, is_big_endian }, size))
    };
    match (letter, rest.parse::<usize>(), time_unit) {
        ("O", ..) => {
            Err(Error::data("the array holds pickled Python objects, and loading those can run code")
                .with_help("save numbers or strings of one shape, or write the objects with shardctl.Writer"))
        }
        ("M", _, Some(unit)) => time(Timestamp(unit, None)),
        ("M", ..) if rest == "8[D]" => time(Date32),
        ("m", _, Some(unit)) => time(Duration(unit)),
        ("b", Ok(1), _) => Ok((Kind::Bool, 1)),
        ("i", Ok(size), _) => number(&[Int8, Int16, Int32, Int64], size),
        ("u", Ok(size), _) => number(&[UInt8, UInt16, UInt32, UInt64], size),
        ("f", Ok(size), _) => number(&[Float16, Float32, Float64], size),
        ("U", Ok(letters), _) => Ok((Kind::Text { is_big_endian }, letters.saturating_mul(4))),
        ("S", Ok(size), _) => Ok((Kind::Bytes, size)),
        ("V", Ok(size), _) => Ok((Kind::Raw, size)),
        _ => Err(unreadable()),
    }
}
