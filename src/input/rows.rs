//! Batches from formats that give one sample at a time, each value with a type of its own.

use std::borrow::Cow;
use std::collections::HashMap;
use std::sync::Arc;

use arrow_array::builder::BinaryBuilder;
use arrow_array::{ArrayRef, FixedSizeListArray, ListArray, StringArray, make_array};
use arrow_buffer::{MutableBuffer, NullBuffer, OffsetBuffer};
use arrow_data::ArrayData;
use arrow_schema::{DataType, Field};
use bytes::Bytes;
use shardctl_format::limits::MAX_COLUMNS;
use shardctl_format::{Column, Kind};

use super::blob::{self, Blob};
use super::{Decoded, InputOptions, too_many_columns};
use crate::base::batch::Batch;
use crate::base::error::{Error, Result};

pub(super) enum Value<'a> {
    Text(&'a str),
    Json(&'a str),
    Bytes(&'a [u8]),
    File(&'a Blob),
    /// Little-endian numbers in row-major order. They fill `shape`, which is empty for one number.
    Numbers {
        item: DataType,
        shape: Vec<usize>,
        same_shape: bool,
        bytes: Cow<'a, [u8]>,
    },
    List {
        item: DataType,
        items: Vec<Option<Value<'a>>>,
    },
}

impl<'a> Value<'a> {
    pub fn number(item: DataType, bytes: impl Into<Cow<'a, [u8]>>) -> Self {
        Self::Numbers { item, shape: Vec::new(), same_shape: true, bytes: bytes.into() }
    }

    pub fn blobs(blobs: impl IntoIterator<Item = &'a [u8]>) -> Self {
        Self::List { item: DataType::Binary, items: blobs.into_iter().map(Self::Bytes).map(Some).collect() }
    }

    pub fn data_type(&self) -> DataType {
        match self {
            Self::Text(_) | Self::Json(_) => DataType::Utf8,
            Self::Bytes(_) | Self::File(_) => DataType::Binary,
            Self::List { item, .. } => DataType::new_list(item.clone(), true),
            Self::Numbers { item, shape, same_shape, .. } => {
                shape.iter().rfold(item.clone(), |inner, length| match i32::try_from(*length) {
                    Ok(length) if *same_shape => DataType::new_fixed_size_list(inner, length, true),
                    _ => DataType::new_list(inner, true),
                })
            }
        }
    }

    fn field(&self, name: &str) -> Field {
        match self {
            Self::Json(_) => Column::new(name, Kind::Json, Vec::new()).to_arrow(),
            _ => Field::new(name, self.data_type(), true),
        }
    }

    fn has_type_of(&self, other: &Self) -> bool {
        match (self, other) {
            (Self::Text(_), Self::Text(_))
            | (Self::Json(_), Self::Json(_))
            | (Self::Bytes(_), Self::Bytes(_))
            | (Self::File(_), Self::File(_)) => true,
            (Self::List { item, .. }, Self::List { item: other, .. }) => item == other,
            (Self::Numbers { item, shape, .. }, Self::Numbers { item: other, shape: others, .. }) => {
                item == other && shape.len() == others.len()
            }
            _ => false,
        }
    }

    fn bytes(&self) -> &[u8] {
        match self {
            Self::Text(text) | Self::Json(text) => text.as_bytes(),
            Self::Bytes(bytes) => bytes,
            Self::Numbers { bytes, .. } => bytes,
            Self::List { .. } | Self::File(_) => &[],
        }
    }

    fn blob(&self) -> Option<&Blob> {
        if let Self::File(blob) = self { Some(blob) } else { None }
    }

    fn items(&self) -> &[Option<Self>] {
        if let Self::List { items, .. } = self { items } else { &[] }
    }

    fn shape(&self) -> &[usize] {
        if let Self::Numbers { shape, .. } = self { shape } else { &[] }
    }
}

/// The array of `values`, which have the type `data_type`.
fn array(values: &[Option<&Value>], data_type: &DataType) -> Result<ArrayRef> {
    let nulls = values.iter().any(Option::is_none).then(|| values.iter().map(Option::is_some).collect());
    let present = || values.iter().flatten();
    match (present().next(), data_type) {
        (None, _) => Ok(arrow_array::new_null_array(data_type, values.len())),
        (Some(Value::Numbers { .. }), _) => numbers(values, data_type, 0, nulls),
        (Some(Value::File(_)), _) => {
            Ok(blob::array(&Vec::from_iter(values.iter().map(|value| (*value)?.blob()))))
        }
        (_, DataType::List(item)) => {
            let items: Vec<_> = present().flat_map(|list| list.items()).map(Option::as_ref).collect();
            let lengths = values.iter().map(|list| list.map_or(0, |list| list.items().len()));
            let items = array(&items, item.data_type())?;
            Ok(Arc::new(ListArray::try_new(item.clone(), OffsetBuffer::from_lengths(lengths), items, nulls)?))
        }
        _ => {
            let size = present().map(|value| value.bytes().len()).sum();
            let mut builder = BinaryBuilder::with_capacity(values.len(), size);
            values.iter().for_each(|value| builder.append_option(value.map(Value::bytes)));
            Ok(match data_type {
                DataType::Utf8 => Arc::new(StringArray::try_from_binary(builder.finish())?),
                _ => Arc::new(builder.finish()),
            })
        }
    }
}

/// The arrays, or at the last `axis` the numbers, that lie this many axes deep in `values`.
fn numbers(
    values: &[Option<&Value>],
    data_type: &DataType,
    axis: usize,
    nulls: Option<NullBuffer>,
) -> Result<ArrayRef> {
    match data_type {
        // Only a format whose samples all have the column declares a shape, so nothing is null.
        DataType::FixedSizeList(item, length) => {
            let items = numbers(values, item.data_type(), axis + 1, None)?;
            Ok(Arc::new(FixedSizeListArray::try_new(item.clone(), *length, items, nulls)?))
        }
        DataType::List(item) => {
            let lengths = values.iter().flat_map(|value| match value.map(Value::shape) {
                Some(shape) => std::iter::repeat_n(shape[axis], shape[..axis].iter().product()),
                None => std::iter::repeat_n(0, usize::from(axis == 0)),
            });
            let items = numbers(values, item.data_type(), axis + 1, None)?;
            Ok(Arc::new(ListArray::try_new(item.clone(), OffsetBuffer::from_lengths(lengths), items, nulls)?))
        }
        _ => {
            let width = data_type.primitive_width().unwrap_or(1);
            let mut buffer =
                MutableBuffer::new(values.iter().flatten().map(|value| value.bytes().len()).sum());
            for value in values {
                match value {
                    Some(value) => buffer.extend_from_slice(value.bytes()),
                    None if axis == 0 => buffer.extend_zeros(width),
                    None => {}
                }
            }
            let data = ArrayData::builder(data_type.clone()).len(buffer.len() / width);
            Ok(make_array(data.add_buffer(buffer.into()).nulls(nulls).build()?))
        }
    }
}

/// Collects the records of one chunk. A batch ends where a column changes its type.
pub(super) struct Rows<'a> {
    options: &'a InputOptions,
    decoded: Decoded,
    /// The name of each column, and the rows that have a value in it.
    columns: Vec<(&'a str, Vec<(usize, Value<'a>)>)>,
    positions: HashMap<&'a str, usize>,
    records: Vec<u64>,
    values: usize,
}

impl<'a> Rows<'a> {
    pub fn new(options: &'a InputOptions) -> Self {
        let (columns, positions, records) = Default::default();
        Self { options, decoded: Decoded::default(), columns, positions, records, values: 0 }
    }

    /// Adds the next record, whose columns have distinct names.
    pub fn push(&mut self, mut row: Vec<(&'a str, Value<'a>)>) -> Result<()> {
        row.retain(|(name, _)| {
            let (wanted, others) = (self.options.wants(name), &mut self.decoded.other_columns);
            if !wanted && self.decoded.records == 0 {
                others.push((*name).to_owned());
            }
            wanted
        });
        if row.len() > MAX_COLUMNS {
            self.reject(too_many_columns(), Bytes::new());
            return Ok(());
        }
        let changes_type = |(name, value): &(&str, Value)| {
            self.positions
                .get(name)
                .is_some_and(|position| !self.columns[*position].1[0].1.has_type_of(value))
        };
        // Arrow spends bytes on every null, which must not add up where each row has other columns.
        let sparse = self.records.len() * self.columns.len() > 16 * self.values + (16 << 10);
        if sparse || row.iter().any(changes_type) {
            self.end_batch()?;
        }
        self.values += row.len();
        for (name, value) in row {
            let position = *self.positions.entry(name).or_insert_with(|| {
                self.columns.push((name, Vec::new()));
                self.columns.len() - 1
            });
            self.columns[position].1.push((self.records.len(), value));
        }
        self.records.push(self.decoded.records);
        self.decoded.records += 1;
        Ok(())
    }

    /// Counts the next record as a bad one.
    pub fn reject(&mut self, error: Error, raw: Bytes) {
        self.decoded.reject(self.decoded.records, error, raw);
        self.decoded.records += 1;
    }

    pub fn finish(mut self) -> Result<Decoded> {
        self.end_batch()?;
        Ok(self.decoded)
    }

    fn end_batch(&mut self) -> Result<()> {
        let (columns, records) = (std::mem::take(&mut self.columns), std::mem::take(&mut self.records));
        self.positions.clear();
        self.values = 0;
        let column = |(name, cells): &(&str, Vec<(usize, Value)>)| {
            let (field, mut values) = (cells[0].1.field(name), vec![None; records.len()]);
            cells.iter().for_each(|(row, value)| values[*row] = Some(value));
            array(&values, field.data_type()).map(|array| (field, array))
        };
        if !records.is_empty() {
            let batch =
                Batch::from_columns(columns.iter().map(column).collect::<Result<_>>()?, records.len())?;
            self.decoded.batches.push((batch, records));
        }
        Ok(())
    }
}

/// A binary record as one line of the rejects file, if there is one.
pub(super) fn as_line(record: &[u8], options: &InputOptions) -> Bytes {
    use base64::Engine;
    let encoded = options.rejects.as_ref().map(|_| base64::engine::general_purpose::STANDARD.encode(record));
    encoded.unwrap_or_default().into()
}
