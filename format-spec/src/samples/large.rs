//! The large values among some samples.

use std::sync::Arc;

use arrow_array::cast::AsArray;
use arrow_array::{Array, BinaryArray};
use arrow_buffer::Buffer;
use arrow_schema::DataType;
use bytes::Bytes;

use super::Samples;
use crate::chunks::LARGE_BYTES;
use crate::error::Error;
use crate::handle::Handle;
use crate::schema::{Column, Kind};

pub(crate) fn not_at_hand(column: &str) -> Error {
    Error::Unsupported(format!("a large value of the column `{column}` has not been read"))
}

/// Lets [`Bytes`] share an array's memory.
struct Shared(Buffer);

impl AsRef<[u8]> for Shared {
    fn as_ref(&self) -> &[u8] {
        &self.0
    }
}

impl Samples {
    /// Each cell that is a large value or a [`Handle`], with its row and column, one column after another.
    pub fn large_cells(&self) -> impl Iterator<Item = (usize, &str, Bytes)> {
        let binary =
            self.columns().filter_map(|(column, array)| Some((column, array.as_binary_opt::<i32>()?)));
        binary.flat_map(|(column, array)| {
            let is_large = |cell: &[u8]| cell.len() as u64 > LARGE_BYTES || Handle::of(cell).is_some();
            let rows =
                (0..array.len()).filter(move |row| is_large(array.value(*row)) && array.is_valid(*row));
            rows.map(|row| {
                let start = array.value_offsets()[row].cast_unsigned() as usize;
                let cell = array.values().slice_with_length(start, array.value(row).len());
                (row, column.name.as_str(), Bytes::from_owner(Shared(cell)))
            })
        })
    }

    /// The same samples, with `values` as the binary column `name`.
    #[must_use]
    pub fn with_binary(&self, name: &str, values: BinaryArray) -> Self {
        let (mut columns, mut arrays) = (self.columns.to_vec(), self.arrays.clone());
        let at = columns.iter().position(|column| column.name == name).unwrap_or(columns.len());
        let replaced = at..columns.len().min(at + 1);
        columns.splice(replaced.clone(), [Column::new(name, Kind::Scalar(DataType::Binary), Vec::new())]);
        arrays.splice(replaced, [Arc::new(values) as _]);
        Self { columns: columns.into(), arrays, rows: self.rows }
    }

    /// The samples as blocks hold them: with no bytes in place of each of [`Self::large_cells`].
    #[must_use]
    pub fn without_large(&self) -> Self {
        let (mut emptied, large) = (self.clone(), Vec::from_iter(self.large_cells()));
        for own in large.chunk_by(|a, b| a.1 == b.1) {
            let Some((column, array)) = self.columns().find(|(column, _)| column.name == own[0].1) else {
                continue;
            };
            let mut cells = Vec::from_iter(array.as_binary::<i32>());
            own.iter().for_each(|(row, ..)| cells[*row] = Some(&[]));
            emptied = emptied.with_binary(&column.name, cells.into());
        }
        emptied
    }
}
