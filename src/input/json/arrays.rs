//! The narrowest Arrow array for a stretch of parsed cells.

use std::ops::Range;
use std::sync::Arc;

use arrow_array::{
    ArrayRef, BooleanArray, Float64Array, Int64Array, ListArray, NullArray, StringArray, UInt64Array,
};
use arrow_buffer::{BooleanBuffer, Buffer, NullBuffer, OffsetBuffer};
use arrow_schema::{DataType, Field};
use bytes::Bytes;
use shardctl_format::{Column, Kind};

use super::cells::{Cell, Cells, Seen, Tag};
use super::syntax::minify;
use crate::base::batch::Retype;
use crate::base::error::{Error, Result};

#[derive(PartialEq)]
enum Type {
    Scalar(DataType),
    List(DataType),
    Json,
}

impl Type {
    /// The type that holds all that was seen. It follows the format's rules for joining types.
    fn of(seen: Seen) -> Self {
        const NUMBER: u8 = Seen::INTEGER | Seen::FLOAT;
        let scalar = match seen.among(Seen::BOOL | NUMBER | Seen::STRING | Seen::JSON) {
            0 => Some(DataType::Null),
            Seen::BOOL => Some(DataType::Boolean),
            Seen::STRING => Some(DataType::Utf8),
            Seen::INTEGER => seen.integers.integer_type(),
            Seen::FLOAT | NUMBER => seen.integers.fit_float().then_some(DataType::Float64),
            _ => None,
        };
        match (scalar, seen.among(Seen::SCALAR | Seen::LIST)) {
            (Some(scalar), 0 | Seen::SCALAR) => Self::Scalar(scalar),
            (Some(item), Seen::LIST) => Self::List(item),
            _ => Self::Json,
        }
    }
}

/// All the cells of one key in a batch.
pub(super) struct ParsedColumn {
    name: String,
    cells: Vec<Cell>,
    tags: Vec<Tag>,
    bits: Vec<u64>,
    text: Buffer,
    input: Bytes,
}

impl ParsedColumn {
    pub fn new(name: String, parsed: Cells, input: Bytes) -> Self {
        Self {
            name,
            cells: parsed.cells,
            tags: parsed.tags,
            bits: parsed.bits,
            text: parsed.text.into(),
            input,
        }
    }

    /// Whether every stretch of its rows has the type of the whole, or is all null.
    pub fn is_uniform(&self) -> bool {
        self.cells
            .windows(2)
            .all(|pair| pair[0].seen == pair[1].seen || Type::of(pair[0].seen) == Type::of(pair[1].seen))
    }

    pub fn array(&self, rows: Range<usize>) -> Result<(Field, ArrayRef)> {
        let position = |row| self.cells.partition_point(|cell| cell.row < row);
        let (first, end) = (position(rows.start), position(rows.end));
        let (scalars_start, text_start) =
            self.cells[..first].last().map_or((0, 0), |cell| (cell.scalars_end, cell.text_end));
        let stretch =
            Stretch { column: self, cells: &self.cells[first..end], rows, scalars_start, text_start };
        let array: ArrayRef =
            match Type::of(stretch.cells.iter().fold(Seen::default(), |seen, cell| seen.with(cell.seen))) {
                Type::Scalar(DataType::Utf8) => stretch.texts()?,
                Type::Scalar(scalar) => stretch.scalars(&scalar),
                Type::List(item) => stretch.lists(&item)?,
                Type::Json => {
                    return Ok((Column::new(&self.name, Kind::Json, Vec::new()).to_arrow(), stretch.json()?));
                }
            };
        Ok((Field::new(&self.name, array.data_type().clone(), true), array))
    }

    /// The booleans or numbers at these positions. A null one reads as zero.
    fn numbers(
        &self,
        scalar: &DataType,
        positions: impl Iterator<Item = Option<usize>>,
        nulls: Option<NullBuffer>,
    ) -> ArrayRef {
        let values =
            positions.map(|position| position.map_or((Tag::Null, 0), |at| (self.tags[at], self.bits[at])));
        let float = |(tag, bits): (Tag, u64)| {
            if tag == Tag::Signed { bits.cast_signed() as f64 } else { f64::from_bits(bits) }
        };
        match scalar {
            DataType::Boolean => {
                Arc::new(BooleanArray::new(values.map(|(_, bits)| bits != 0).collect(), nulls))
            }
            DataType::Int64 => Arc::new(Int64Array::new(
                values.map(|(_, bits)| bits.cast_signed()).collect::<Vec<_>>().into(),
                nulls,
            )),
            DataType::UInt64 => {
                Arc::new(UInt64Array::new(values.map(|(_, bits)| bits).collect::<Vec<_>>().into(), nulls))
            }
            DataType::Float64 => {
                Arc::new(Float64Array::new(values.map(float).collect::<Vec<_>>().into(), nulls))
            }
            _ => Arc::new(NullArray::new(values.count())),
        }
    }
}

impl Retype for ParsedColumn {
    fn retype(&self, rows: Range<usize>) -> Result<(Field, ArrayRef)> {
        self.array(rows)
    }
}

/// The cells of some rows, and where their scalars and their text start.
struct Stretch<'a> {
    column: &'a ParsedColumn,
    cells: &'a [Cell],
    rows: Range<usize>,
    scalars_start: usize,
    text_start: usize,
}

impl Stretch<'_> {
    /// The cell of each row that has one.
    fn by_row(&self) -> impl ExactSizeIterator<Item = Option<&Cell>> {
        let mut cells = self.cells.iter().peekable();
        self.rows.clone().map(move |row| cells.next_if(|cell| cell.row == row))
    }

    fn nulls(&self) -> Option<NullBuffer> {
        (self.cells.len() < self.rows.len()).then(|| self.by_row().map(|cell| cell.is_some()).collect())
    }

    fn scalars(&self, scalar: &DataType) -> ArrayRef {
        self.column.numbers(
            scalar,
            self.by_row().map(|cell| cell.map(|cell| cell.scalars_end - 1)),
            self.nulls(),
        )
    }

    /// The text of each cell, which is not copied.
    fn texts(&self) -> Result<ArrayRef> {
        self.strings(self.by_row().map(|cell| cell.map(|cell| cell.text_end)), self.nulls())
    }

    fn strings(
        &self,
        ends: impl Iterator<Item = Option<usize>>,
        nulls: Option<NullBuffer>,
    ) -> Result<ArrayRef> {
        let offsets = offsets(self.text_start, ends)?;
        let length = offsets.last().cast_unsigned() as usize;
        Ok(Arc::new(StringArray::try_new(
            offsets,
            self.column.text.slice_with_length(self.text_start, length),
            nulls,
        )?))
    }

    fn lists(&self, item: &DataType) -> Result<ArrayRef> {
        let ParsedColumn { tags, bits, .. } = self.column;
        let items = self.scalars_start..self.cells.last().map_or(self.scalars_start, |cell| cell.scalars_end);
        let valid = |at: usize| tags[at] != Tag::Null;
        let nulls = tags[items.clone()]
            .contains(&Tag::Null)
            .then(|| BooleanBuffer::from_iter(items.clone().map(valid)).into());
        let values = match item {
            DataType::Utf8 => {
                self.strings(items.map(|at| usize::try_from(bits[at]).ok().filter(|_| valid(at))), nulls)?
            }
            _ => self.column.numbers(item, items.map(Some), nulls),
        };
        let offsets =
            offsets(self.scalars_start, self.by_row().map(|cell| cell.map(|cell| cell.scalars_end)))?;
        Ok(Arc::new(ListArray::try_new(
            Field::new_list_field(item.clone(), true).into(),
            offsets,
            values,
            self.nulls(),
        )?))
    }

    fn json(&self) -> Result<ArrayRef> {
        if self.cells.iter().all(|cell| cell.seen.among(Seen::JSON) != 0) {
            return self.texts();
        }
        let (mut text, mut ends) = (Vec::new(), Vec::with_capacity(self.rows.len()));
        for cell in self.by_row() {
            if let Some(cell) = cell {
                minify(&self.column.input[cell.raw.clone()], &mut text)?;
            }
            ends.push(Some(text.len()));
        }
        Ok(Arc::new(StringArray::try_new(offsets(0, ends.into_iter())?, text.into(), self.nulls())?))
    }
}

/// Offsets from zero for values that end at `ends`, counted from `start`. One without an end is empty.
fn offsets(start: usize, ends: impl Iterator<Item = Option<usize>>) -> Result<OffsetBuffer<i32>> {
    let mut offsets = Vec::with_capacity(ends.size_hint().0 + 1);
    let mut last = 0;
    offsets.push(last);
    for end in ends {
        if let Some(end) = end {
            last = i32::try_from(end - start)
                .map_err(|_| Error::data("one batch holds more than 2 GiB of a column"))?;
        }
        offsets.push(last);
    }
    Ok(OffsetBuffer::new(offsets.into()))
}
