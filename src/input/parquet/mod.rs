//! Apache Parquet. Each row group is a part.

mod int96;

use std::io::BufReader;
use std::sync::Arc;

use arrow_schema::{DataType, Schema};
use bytes::Bytes;
use parquet::arrow::ProjectionMask;
use parquet::arrow::arrow_reader::{
    ArrowReaderMetadata, ArrowReaderOptions, ParquetRecordBatchReaderBuilder,
};
use parquet::errors::ParquetError;
use parquet::file::reader::{ChunkReader, Length};

use super::share::scaled;
use super::source::{Source, Stream};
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
    let file = catch_bad_data(|| Ok(ArrowReaderMetadata::load(source, ArrowReaderOptions::new())?))?;
    let wanted = Table::new(file.schema(), options).positions;
    let schema = catch_bad_data(|| int96::schema_that_holds_times(source, &file, &wanted))?;
    let table = Arc::new(Table::new(&schema, options));
    let hinted = ArrowReaderOptions::new().with_schema(Arc::new(with_views(&schema)));
    let file = match catch_bad_data(|| Ok(ArrowReaderMetadata::try_new(file.metadata().clone(), hinted)?)) {
        // A few odd files take no hint, and the views were only for speed.
        Err(_) if schema == **file.schema() => file,
        hinted => hinted?,
    };
    let part = |group| row_group(source.clone(), file.clone(), table.clone(), group);
    Ok(table.contents(source.len(), (0..file.metadata().num_row_groups()).map(part)))
}

/// Views point into the pages, so no batch outgrows its offsets or spells out a dictionary at once.
fn with_views(schema: &Schema) -> Schema {
    let fields = schema.fields().iter().map(|field| match field.data_type() {
        DataType::Utf8 | DataType::LargeUtf8 => field.as_ref().clone().with_data_type(DataType::Utf8View),
        DataType::Binary | DataType::LargeBinary => {
            field.as_ref().clone().with_data_type(DataType::BinaryView)
        }
        _ => field.as_ref().clone(),
    });
    Schema::new(fields.collect::<Vec<_>>()).with_metadata(schema.metadata().clone())
}

fn row_group(source: Source, file: ArrowReaderMetadata, table: Arc<Table>, group: usize) -> Part {
    let metadata = file.metadata().row_group(group);
    let (rows, size) = (metadata.num_rows().unsigned_abs(), metadata.compressed_size().unsigned_abs());
    let row_bytes = (metadata.total_byte_size().unsigned_abs().max(size) / rows.max(1)).max(1);
    let batch_rows = usize::try_from((CHUNK_BYTES / row_bytes).clamp(1, MOST_ROWS_A_BATCH)).unwrap_or(1);
    let jobs = lazy(move || {
        let columns = ProjectionMask::roots(file.parquet_schema(), table.positions.iter().copied());
        let place = format!("{}: row group {}", source.name, group + 1);
        let builder = ParquetRecordBatchReaderBuilder::new_with_metadata(source, file);
        let builder =
            builder.with_row_groups(vec![group]).with_projection(columns).with_batch_size(batch_rows);
        let (mut batches, mut read) = (catch_bad_data(|| Ok(builder.build()?)).at(&place)?, 0);
        let mut next_jobs = move || match catch_bad_data(|| Ok(batches.next().transpose()?))? {
            Some(records) => {
                let before = scaled(size, read, rows);
                read += records.num_rows() as u64;
                Ok(Some(table.jobs(&records, scaled(size, read, rows).saturating_sub(before))))
            }
            None if read == rows => Ok(None),
            None => Err(Error::data(format!("it should have {rows} rows, and has {read}"))),
        };
        Ok(std::iter::from_fn(move || next_jobs().at(&place).transpose()).flat_map(each_or_error))
    });
    Part { size, jobs }
}

impl From<ParquetError> for Error {
    fn from(error: ParquetError) -> Self {
        match error {
            ParquetError::External(cause) => match cause.downcast::<Self>() {
                Ok(ours) => *ours,
                Err(cause) => Self::data(&cause).with_source(cause),
            },
            other => Self::wrap(ErrorKind::Data, other),
        }
    }
}

impl Length for Source {
    fn len(&self) -> u64 {
        self.size().unwrap_or_default()
    }
}

impl ChunkReader for Source {
    type T = BufReader<Stream>;

    fn get_read(&self, start: u64) -> Result<Self::T, ParquetError> {
        self.stream(start).map(BufReader::new).map_err(|error| ParquetError::External(error.into()))
    }

    fn get_bytes(&self, start: u64, length: usize) -> Result<Bytes, ParquetError> {
        self.read_at(start..start.saturating_add(length as u64))
            .map_err(|error| ParquetError::External(error.into()))
    }
}
