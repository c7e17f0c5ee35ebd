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
use shardctl_format::Hash;

use super::source::{Source, Stream};
use super::tables::{Table, column_names};
use super::{Input, InputOptions, Part, lazy_part};
use crate::base::batch::PIECE_BYTES;
use crate::base::error::{At, Error, Result};
use crate::base::panics::catch_bad_data;

/// Also bounds a batch whose rows are far larger than the average of their group.
const MOST_ROWS_A_BATCH: u64 = 8192;

pub(super) struct Parquet(pub Source);

impl Input for Parquet {
    fn name(&self) -> &str {
        &self.0.name
    }

    fn size(&self) -> Option<u64> {
        self.0.size()
    }

    fn stamp(&self) -> Option<Hash> {
        self.0.stamp()
    }

    fn place(&self, record: u64) -> String {
        format!("{}: row {}", self.0.name, record + 1)
    }

    fn columns(&self) -> Result<Option<Vec<String>>> {
        Ok(Some(column_names(self.metadata()?.schema())))
    }

    fn part_sizes(&self) -> Result<Option<Vec<u64>>> {
        let file = self.metadata()?;
        let groups = file
            .metadata()
            .row_groups()
            .iter()
            .map(|group| u64::from(u32::try_from(group.compressed_size()).unwrap_or(u32::MAX)));
        Ok(Some([0].into_iter().chain(groups).collect()))
    }

    fn parts(&self, options: &Arc<InputOptions>) -> Result<Vec<Part>> {
        let file = self.metadata()?;
        let wanted = Table::new(file.schema(), options).positions;
        let schema =
            catch_bad_data(|| int96::schema_that_holds_times(&self.0, &file, &wanted)).at(self.name())?;
        let table = Arc::new(Table::new(&schema, options));
        let hinted = ArrowReaderOptions::new().with_schema(Arc::new(with_views(&schema)));
        let file = match ArrowReaderMetadata::try_new(file.metadata().clone(), hinted) {
            // A few odd layouts take no hint, and the views were only for speed.
            Err(_) if schema == **file.schema() => file,
            hinted => hinted.at(self.name())?,
        };
        let groups = file.metadata().row_groups();
        let in_groups =
            groups.iter().map(|group| group.compressed_size().unsigned_abs()).fold(0, u64::saturating_add);
        let mut parts: Vec<Part> =
            vec![Box::new([Ok(table.opening(self.0.len().saturating_sub(in_groups)))].into_iter())];
        parts.extend(
            (0..groups.len()).map(|group| row_group(self.0.clone(), file.clone(), table.clone(), group)),
        );
        Ok(parts)
    }
}

impl Parquet {
    fn metadata(&self) -> Result<ArrowReaderMetadata> {
        catch_bad_data(|| Ok(ArrowReaderMetadata::load(&self.0, ArrowReaderOptions::new())?)).at(self.name())
    }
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
    lazy_part(move || {
        let metadata = file.metadata().row_group(group);
        let (rows, stored) = (metadata.num_rows().unsigned_abs(), metadata.compressed_size().unsigned_abs());
        let row_bytes = (metadata.total_byte_size().unsigned_abs().max(stored) / rows.max(1)).max(1);
        let batch_rows = usize::try_from((PIECE_BYTES / row_bytes).clamp(1, MOST_ROWS_A_BATCH)).unwrap_or(1);
        let columns = ProjectionMask::roots(file.parquet_schema(), table.positions.iter().copied());
        let place = format!("{}: row group {}", source.name, group + 1);
        let builder = ParquetRecordBatchReaderBuilder::new_with_metadata(source, file.clone());
        let builder =
            builder.with_row_groups(vec![group]).with_projection(columns).with_batch_size(batch_rows);
        let (mut batches, mut read) = (builder.build().at(&place)?, 0);
        let share = move |read: u64| {
            u64::try_from(u128::from(stored) * u128::from(read) / u128::from(rows.max(1))).unwrap_or(0)
        };
        let jobs =
            std::iter::from_fn(move || match catch_bad_data(|| Ok(batches.next().transpose()?)).at(&place) {
                Ok(Some(records)) => {
                    let before = share(read);
                    read += records.num_rows() as u64;
                    Some(table.jobs(&records, share(read) - before).into_iter().map(Ok).collect())
                }
                Ok(None) if read == rows => None,
                Ok(None) => Some(vec![Err(Error::data(format!(
                    "it should have {rows} rows, and has {read}"
                ))
                .at(&place))]),
                Err(error) => Some(vec![Err(error)]),
            });
        Ok(jobs.flatten())
    })
}

impl From<ParquetError> for Error {
    fn from(error: ParquetError) -> Self {
        match error {
            ParquetError::External(cause) => cause.downcast::<Self>().map_or_else(Self::data, |ours| *ours),
            other => Self::data(other),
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
