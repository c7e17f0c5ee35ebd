//! NumPy's `.npy` and `.npz`. A sample is one step along the first axis.

mod header;

use std::ops::Range;
use std::sync::Arc;

use arrow_array::cast::AsArray;
use arrow_array::{Array as _, ArrayRef};
use arrow_schema::Field;
pub(super) use header::MARK;
use header::{Header, Type};

use super::discover::zip_sources;
use super::source::{Source, cut_short};
use super::{Contents, Decoded, Input, InputOptions, file};
use crate::base::batch::{Batch, CHUNK_BYTES};
use crate::base::error::{At, Error, Result};
use crate::base::parallel::Job;
use crate::base::text::listed;

/// The column of an array that has no name.
const VALUE: &str = "value";

struct Array {
    /// `None` for a `.npy` file.
    name: Option<String>,
    source: Source,
    /// Where the values start.
    start: u64,
    rows: u64,
    row: Type,
    is_column_major: bool,
}

impl Array {
    fn open(name: Option<String>, source: Source) -> Result<Self> {
        let (header, start) = Header::parse(&source.head()?)?;
        let Some((&rows, shape)) = header.shape.split_first() else {
            let error = Error::data("the array is one value, and has no rows");
            return Err(if name.is_some() {
                error.with_help("--columns chooses the other arrays")
            } else {
                error
            });
        };
        let (rows, row) = (rows as u64, Type::new(&header.descr, shape.to_vec())?);
        // A column-major array is read in many small ranges.
        let source = if header.fortran_order { source.local_copy()? } else { source.seekable()? };
        let (end, size) =
            (rows.saturating_mul(row.size as u64).saturating_add(start), source.size().unwrap_or_default());
        if size < end {
            return Err(cut_short(format!("before byte {end}")));
        } else if size > end {
            return Err(Error::data("the file goes on after its array")
                .with_help("save each array to a file of its own"));
        }
        Ok(Self { name, source, start, rows, row, is_column_major: header.fortran_order })
    }

    fn bytes(&self, rows: Range<u64>) -> Result<Vec<u8>> {
        let read = |items: Range<u64>, size: usize| {
            self.source.read_at(self.start + items.start * size as u64..self.start + items.end * size as u64)
        };
        let Type { size, item_size, .. } = self.row;
        if !self.is_column_major || rows.is_empty() {
            return Ok(read(rows, size)?.into());
        }
        let mut bytes = vec![0; usize::try_from(rows.end - rows.start).unwrap_or_default() * size];
        for (item, position) in self.row.column_major().enumerate() {
            let first = position as u64 * self.rows;
            let column = read(first + rows.start..first + rows.end, item_size)?;
            for (row, value) in bytes.chunks_mut(size).zip(column.chunks(item_size)) {
                row[item * item_size..][..item_size].copy_from_slice(value);
            }
        }
        Ok(bytes)
    }

    /// The fields of a structured `.npy` file are columns. Any other array is one.
    fn columns(&self, rows: Range<u64>) -> Result<Vec<(Field, ArrayRef)>> {
        let array = self.row.array(self.bytes(rows)?).at(&self.source.name)?;
        Ok(match (&self.name, array.as_struct_opt()) {
            (None, Some(fields)) => fields
                .fields()
                .iter()
                .map(|field| field.as_ref().clone())
                .zip(fields.columns().to_vec())
                .collect(),
            (name, _) => {
                vec![(Field::new(name.as_deref().unwrap_or(VALUE), array.data_type().clone(), true), array)]
            }
        })
    }
}

pub(super) fn input(source: Source, is_zip: bool, options: &InputOptions) -> Result<Input> {
    let open = |name, source: Source| Array::open(name, source.clone()).at(&source.name);
    let (mut arrays, mut others) = (Vec::new(), Vec::new());
    if is_zip {
        let mut members = zip_sources(source.clone(), options)?;
        members
            .iter_mut()
            .for_each(|(name, _)| name.truncate(name.strip_suffix(".npy").unwrap_or(name).len()));
        // With no array at all, nothing would tell the number of rows.
        let is_any_wanted = members.iter().any(|(name, _)| options.wants(name));
        for (name, member) in members {
            if options.wants(&name) || !is_any_wanted && arrays.is_empty() {
                arrays.push(open(Some(name), member)?);
            } else {
                others.push(name);
            }
        }
    } else {
        arrays.push(open(None, source.clone())?);
    }
    if arrays.iter().any(|array| array.rows != arrays[0].rows) {
        let rows = arrays
            .iter()
            .map(|array| format!("{} has {}", array.name.as_deref().unwrap_or(VALUE), array.rows));
        let error = Error::data(format!("the arrays differ in their numbers of rows: {}", listed(rows)));
        return Err(error.at(&source.name).with_help("--columns chooses those that belong together"));
    }
    let arrays: Arc<[Array]> = arrays.into();
    Ok(file::input(source, "row", move |source, options| contents(source, &arrays, &others, options)))
}

fn contents(
    source: &Source,
    arrays: &Arc<[Array]>,
    others: &[String],
    options: &Arc<InputOptions>,
) -> Result<Contents> {
    let (rows, size) = (arrays.first().map_or(0, |array| array.rows), source.stored_size.unwrap_or_default());
    let row_bytes = arrays.iter().map(|array| array.row.size as u64).sum::<u64>().max(1);
    if row_bytes > options.max_sample_size {
        return Err(options.too_large());
    }
    let (step, arrays, options) = ((CHUNK_BYTES / row_bytes).max(1), arrays.clone(), options.clone());
    let columns = move |rows: Range<u64>| {
        Ok::<_, Error>(
            arrays.iter().map(|array| array.columns(rows.clone())).collect::<Result<Vec<_>>>()?.concat(),
        )
    };
    let names =
        columns(0..0)?.into_iter().map(|(field, _)| field.name().clone()).chain(others.to_vec()).collect();
    // An array without rows has one chunk too, which gives the columns.
    let chunks = rows.div_ceil(step).max(1);
    let jobs = (0..chunks).map(move |chunk| {
        let (own, columns, options) =
            (chunk * step..rows.min((chunk + 1) * step), columns.clone(), options.clone());
        let (records, before) = (own.end - own.start, |chunk| super::share::scaled(size, chunk, chunks));
        let input_bytes = before(chunk + 1) - before(chunk);
        Ok(Job::new(records * row_bytes, move || {
            let batch = Batch::from_columns(columns(own)?, usize::try_from(records).unwrap_or_default())?;
            let batches = vec![(batch.project(|name| options.wants(name))?, (0..records).collect())];
            Ok(Decoded { batches, records, input_bytes, ..Decoded::default() })
        }))
    });
    Ok(Contents { columns: Some(names), ..Contents::of(jobs) })
}
