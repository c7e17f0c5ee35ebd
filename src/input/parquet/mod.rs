//! Apache Parquet. Each row group is a part.

mod chunks;
mod int96;
mod intervals;
mod leaves;

use std::sync::Arc;

use arrow_array::RecordBatch;
use arrow_schema::{DataType, Schema};
use parquet::arrow::ProjectionMask;
use parquet::arrow::arrow_reader::{
    ArrowReaderMetadata, ArrowReaderOptions, ParquetRecordBatchReaderBuilder,
};
use parquet::file::metadata::{FileMetaData, ParquetMetaData};

use self::chunks::Chunks;
use super::share::scaled;
use super::source::Source;
use super::tables::Table;
use super::{Contents, Input, InputOptions, Part, file, lazy};
use crate::base::batch::CHUNK_BYTES;
use crate::base::error::{At, Error, ErrorKind, Result};
use crate::base::panics::catch_bad_data;
use crate::base::parallel::each_or_error;

/// Also bounds a batch whose rows are far larger than the average of their group.
const MOST_ROWS_A_BATCH: u64 = 8192;

pub(super) fn input(source: Source) -> Result<Input> {
    Ok(file::input(source.seekable()?, "row", |source, options| contents(source, options).at(&source.name)))
}

fn contents(source: &Source, options: &InputOptions) -> Result<Contents> {
    let mut file = footer(source, ArrowReaderOptions::new())?;
    let months = catch_bad_data(|| intervals::with_months(source, &file, options))?;
    if !months.is_empty() {
        let as_bytes = Arc::new(intervals::as_bytes(file.parquet_schema(), &months)?);
        file = footer(source, ArrowReaderOptions::new().with_parquet_schema(as_bytes))?;
    }
    let wanted = Table::new(file.schema(), options).positions;
    let read = catch_bad_data(|| int96::schema_that_holds_times(source, &file, &wanted))?;
    let schema =
        leaves::retyped(
            &read,
            |leaf, own| if months.contains(&leaf) { intervals::WITH_MONTHS } else { own.clone() },
        );
    let rows = file.metadata().file_metadata().num_rows().unsigned_abs();
    let table = Arc::new(Table::new(&schema, options).with_index(&schema, options, || Ok(Some(rows)))?);
    let hint = if months.is_empty() { with_views(&read) } else { read.clone() };
    let hinted = ArrowReaderOptions::new().with_schema(Arc::new(hint));
    let file = match catch_bad_data(|| Ok(ArrowReaderMetadata::try_new(file.metadata().clone(), hinted)?)) {
        // A few odd files take no hint, and the views were only for speed.
        Err(_) if read == **file.schema() => file,
        hinted => hinted?,
    };
    let mut next = 0_u64;
    let parts = file.metadata().row_groups().iter().enumerate().map(|(number, group)| {
        let first = next;
        next = first.saturating_add(group.num_rows().unsigned_abs());
        row_group(source.clone(), file.clone(), table.clone(), number, first, !months.is_empty())
    });
    Ok(table.contents(source.size().unwrap_or_default(), parts))
}

/// The file's footer. Some old writers leave its count of rows at 0, so that is taken from the row groups.
fn footer(source: &Source, options: ArrowReaderOptions) -> Result<ArrowReaderMetadata> {
    let chunks = Chunks::new(source.clone());
    let load = || {
        let file = ArrowReaderMetadata::load(&chunks, options)?;
        let (stated, groups) = (file.metadata().file_metadata(), file.metadata().row_groups());
        let rows = groups.iter().map(|group| group.num_rows()).fold(0, i64::saturating_add);
        if rows == stated.num_rows() {
            return Ok(file);
        }
        let (writer, notes) = (stated.created_by().map(str::to_owned), stated.key_value_metadata().cloned());
        let counted =
            FileMetaData::new(stated.version(), rows, writer, notes, stated.schema_descr_ptr(), None);
        Ok(ArrowReaderMetadata::try_new(
            ParquetMetaData::new(counted, groups.to_vec()).into(),
            ArrowReaderOptions::new(),
        )?)
    };
    chunks.decode(load).map_err(advise_rewriting)
}

fn advise_rewriting(error: Error) -> Error {
    let help = "if pyarrow reads the file, write it again with pq.write_table(pq.read_table(old), new); otherwise fetch it again";
    if error.kind() == ErrorKind::Data { error.with_help(help) } else { error }
}

/// Views point into the pages, so no batch outgrows its offsets or spells out a dictionary at once.
fn with_views(schema: &Schema) -> Schema {
    leaves::retyped(schema, |_, leaf| match leaf {
        DataType::Utf8 | DataType::LargeUtf8 => DataType::Utf8View,
        DataType::Binary | DataType::LargeBinary => DataType::BinaryView,
        other => other.clone(),
    })
}

/// `first` is the number of the group's first row in the file.
fn row_group(
    source: Source,
    file: ArrowReaderMetadata,
    table: Arc<Table>,
    group: usize,
    first: u64,
    has_months: bool,
) -> Part {
    let metadata = file.metadata().row_group(group);
    let (rows, size) = (metadata.num_rows().unsigned_abs(), metadata.compressed_size().unsigned_abs());
    // Values that repeat take no room in the file, and each takes some once it is decoded.
    let values = metadata
        .columns()
        .iter()
        .map(|column| column.num_values().unsigned_abs())
        .fold(0, u64::saturating_add);
    let row_bytes = (metadata.total_byte_size().unsigned_abs().max(size).max(values) / rows.max(1)).max(1);
    let batch_rows = usize::try_from((CHUNK_BYTES / row_bytes).clamp(1, MOST_ROWS_A_BATCH)).unwrap_or(1);
    let jobs = lazy(move || {
        let columns = ProjectionMask::roots(file.parquet_schema(), table.positions.iter().copied());
        let place = format!("{}: row group {}", source.name, group + 1);
        let chunks = Chunks::new(source);
        let builder = ParquetRecordBatchReaderBuilder::new_with_metadata(chunks.clone(), file);
        let builder =
            builder.with_row_groups(vec![group]).with_projection(columns).with_batch_size(batch_rows);
        let (mut batches, mut read) = (catch_bad_data(|| Ok(builder.build()?)).at(&place)?, 0);
        let mut next_jobs = move || match chunks.decode(|| Ok(batches.next().transpose()?))? {
            Some(mut records) => {
                if has_months {
                    let pairs = records.columns().iter().zip(table.schema.fields());
                    let arrays = pairs.map(|(array, field)| intervals::decoded(array, field.data_type()));
                    records = RecordBatch::try_new(table.schema.clone(), arrays.collect::<Result<_>>()?)?;
                }
                let (start, before) = (first.saturating_add(read), scaled(size, read, rows));
                read += records.num_rows() as u64;
                Ok(Some(table.jobs(&records, start, scaled(size, read, rows).saturating_sub(before))))
            }
            None if read == rows => Ok(None),
            None => Err(Error::data(format!("it should have {rows} rows, and has {read}"))),
        };
        Ok(std::iter::from_fn(move || next_jobs().map_err(advise_rewriting).at(&place).transpose())
            .flat_map(each_or_error))
    });
    Part { size, jobs }
}
