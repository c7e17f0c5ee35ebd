//! From cells to arrays.

use std::str::FromStr;
use std::sync::Arc;

use arrow_array::builder::BinaryBuilder;
use arrow_array::{ArrayRef, BooleanArray, Float64Array, Int64Array, NullArray, StringArray, UInt64Array};
use arrow_schema::{DataType, Field};
use shardctl_format::{Column, Kind};

use super::cells::{Type, boolean, ungrouped};
use super::syntax::Cell;
use crate::base::error::Result;
use crate::storage::changed;

/// The cells of one column in one chunk.
pub(super) struct Cells<'a, I> {
    pub name: &'a str,
    pub text: &'a [u8],
    pub cells: I,
    /// The mark that sets off thousands.
    pub thousands: Option<char>,
}

impl<'a, I: ExactSizeIterator<Item = &'a Cell> + Clone> Cells<'a, I> {
    /// The column in the type that the first pass found.
    pub fn typed(&self, found: Type) -> Result<(Field, ArrayRef)> {
        let array: ArrayRef = match found {
            Type::Null => {
                self.parsed::<(), Vec<_>>(|_| None)?;
                Arc::new(NullArray::new(self.cells.len()))
            }
            Type::Boolean => Arc::new(self.parsed::<_, BooleanArray>(boolean)?),
            Type::Integer => Arc::new(self.parsed::<i64, Int64Array>(parse)?),
            Type::Unsigned => Arc::new(self.parsed::<u64, UInt64Array>(parse)?),
            Type::Float => Arc::new(self.parsed::<f64, Float64Array>(parse)?),
            Type::CommaFloat => Arc::new(self.parsed::<f64, Float64Array>(|cell| parse(&swap_marks(cell)))?),
            Type::Text | Type::Ambiguous => {
                let size = self.cells.clone().map(|cell| cell.range.len()).sum();
                let mut builder = BinaryBuilder::with_capacity(self.cells.len(), size);
                self.cells.clone().for_each(|cell| builder.append_value(cell.value(self.text)));
                Arc::new(StringArray::try_from_binary(builder.finish())?)
            }
        };
        Ok((Field::new(self.name, array.data_type().clone(), true), array))
    }

    /// The column as text from which the cast to `declared` can start.
    pub fn for_cast(&self, declared: &Column, has_decimal_commas: bool) -> Result<(Field, ArrayRef)> {
        let target = declared.plain().data_type();
        if target == DataType::Utf8 && !declared.is_json() {
            return self.typed(Type::Text);
        }
        let value = |cell: &Cell| {
            let mut value = cell.value(self.text);
            if target.is_numeric() {
                value = match ungrouped(&value, self.thousands) {
                    Some(number) if has_decimal_commas => swap_marks(&number).into(),
                    Some(number) => number.into_owned().into(),
                    None if has_decimal_commas => swap_marks(&value).into(),
                    None => value,
                };
            }
            let value = String::from_utf8_lossy(&value);
            match value.trim_ascii() {
                "" => None,
                _ if declared.is_json() && !is_json(&value) => {
                    Some(serde_json::Value::from(value).to_string())
                }
                trimmed => Some(trimmed.to_owned()),
            }
        };
        let kind = if declared.is_json() { Kind::Json } else { Kind::Scalar(DataType::Utf8) };
        let array: StringArray = self.cells.clone().map(value).collect();
        Ok((Column::new(self.name, kind, Vec::new()).to_arrow(), Arc::new(array)))
    }

    fn parsed<T, A: FromIterator<Option<T>>>(&self, parse: impl Fn(&[u8]) -> Option<T>) -> Result<A> {
        let value = |cell: &Cell| match self.text[cell.range.clone()].trim_ascii() {
            [] => Ok(None),
            cell => {
                ungrouped(cell, self.thousands).and_then(|cell| parse(&cell)).map(Some).ok_or_else(changed)
            }
        };
        Ok(self.cells.clone().map(value).collect::<Result<Vec<_>>>()?.into_iter().collect())
    }
}

fn parse<T: FromStr>(cell: &[u8]) -> Option<T> {
    str::from_utf8(cell).ok()?.parse().ok()
}

/// A point among decimal commas sets off thousands. As a comma, it is refused and not misread.
fn swap_marks(cell: &[u8]) -> Vec<u8> {
    let swap = |byte: &u8| match byte {
        b',' => b'.',
        b'.' => b',',
        other => *other,
    };
    cell.iter().map(swap).collect()
}

fn is_json(text: &str) -> bool {
    let mut jiter = jiter::Jiter::new(text.as_bytes()).with_allow_inf_nan();
    jiter.next_skip().and_then(|()| jiter.finish()).is_ok()
}
