//! Taking samples apart by rows or columns, and putting them together again.

use arrow_array::{Array, ArrayRef, UInt32Array};
use arrow_select::interleave::interleave;
use arrow_select::take::take;

use super::Samples;
use crate::error::Result;
use crate::schema::Column;

impl Samples {
    fn of(columns: impl IntoIterator<Item = (Column, ArrayRef)>, rows: usize) -> Self {
        let (columns, arrays): (Vec<_>, _) = columns.into_iter().unzip();
        Self { columns: columns.into(), arrays, rows }
    }

    fn owned(&self) -> impl Iterator<Item = (Column, ArrayRef)> {
        self.columns.iter().cloned().zip(self.arrays.iter().cloned())
    }

    /// `rows` samples without a value.
    pub fn blank(rows: usize) -> Self {
        Self::of([], rows)
    }

    /// Whether no sample has a value.
    pub fn is_blank(&self) -> bool {
        self.arrays.iter().all(|array| array.logical_null_count() == self.rows)
    }

    /// Only the columns whose names are `kept`.
    #[must_use]
    pub fn project(&self, kept: impl Fn(&str) -> bool) -> Self {
        if self.columns.iter().all(|column| kept(&column.name)) {
            return self.clone();
        }
        Self::of(self.owned().filter(|(column, _)| kept(&column.name)), self.rows)
    }

    /// The columns of all `tracks`, which each have `rows` rows.
    pub fn zip(mut tracks: Vec<Self>, rows: usize) -> Self {
        if tracks.len() == 1 { tracks.remove(0) } else { Self::of(tracks.iter().flat_map(Self::owned), rows) }
    }

    /// A copy of these rows. Where `rows` is null, the sample has no value.
    pub fn take(&self, rows: &UInt32Array) -> Result<Self> {
        let arrays = self.arrays.iter().map(|array| take(array, rows, None)).collect::<Result<_, _>>()?;
        Ok(Self { columns: self.columns.clone(), arrays, rows: rows.len() })
    }

    /// The same samples, where each of `rows` has the values of the next sample of `patch`. A null changes
    /// nothing. The types of `patch` are the same as here, or wider.
    pub fn patched(&self, rows: &[u32], patch: &Self) -> Result<Self> {
        let mut columns =
            Vec::from_iter(self.owned().filter(|own| patch.columns.iter().all(|new| new.name != own.0.name)));
        for ((column, new), old) in patch.columns().zip(self.conform(&patch.columns)?) {
            let (mut picks, nulls) =
                (Vec::from_iter((0..self.rows).map(|row| (0, row))), new.logical_nulls());
            for (at, row) in rows
                .iter()
                .enumerate()
                .filter(|(at, _)| nulls.as_ref().is_none_or(|nulls| nulls.is_valid(*at)))
            {
                picks[*row as usize] = (1, at);
            }
            columns.push((column.clone(), interleave(&[&old, new], &picks)?));
        }
        Ok(Self::of(columns, self.rows))
    }
}
