//! Apache Parquet. Each chunk is a row group.

use std::sync::Arc;

use arrow_array::ArrayRef;
use arrow_cast::{CastOptions, cast_with_options};
use arrow_schema::{DataType, Field, SchemaRef, TimeUnit};
use bytes::Bytes;
use parquet::arrow::ArrowWriter;
use parquet::arrow::arrow_writer::{ArrowColumnChunk, ArrowRowGroupWriterFactory, compute_leaves};
use parquet::basic::{Compression, ZstdLevel};
use parquet::file::properties::WriterProperties;
use parquet::file::writer::SerializedFileWriter;
use shardctl_format::{Column, Kind, Schema};

use super::columns::{cannot_hold, retyped, spelled_out};
use super::{Chunk, ChunkSize, Target};
use crate::base::error::{Error, Result};
use crate::base::panics::catch_bad_data;

/// Before compression. Readers like them large, and every thread holds one or two.
const ROW_GROUP_BYTES: u64 = 32 << 20;

type Writer = SerializedFileWriter<Vec<u8>>;

pub(super) struct Parquet {
    read: Schema,
    written: SchemaRef,
    /// One for each column, so that only the column that is being encoded has buffers.
    columns: Vec<ArrowRowGroupWriterFactory>,
}

impl Parquet {
    pub fn new(schema: &Schema) -> Result<Self> {
        let read = retyped(schema, &in_a_layout_that_parquet_has);
        let written = retyped(&read, &in_a_unit_that_parquet_has).to_arrow();
        let columns = schema.columns.iter().zip(written.fields()).map(|(column, field)| {
            let alone = Arc::new(arrow_schema::Schema::new([field.clone()]));
            catch_bad_data(|| Ok(start(alone)?.1)).map_err(|error| unfit(column, &error))
        });
        Ok(Self { columns: columns.collect::<Result<_>>()?, read, written })
    }

    /// A chunk for each leaf of the column at `position`.
    fn encode_column(&self, position: usize, chunk: &Chunk) -> Result<Vec<ArrowColumnChunk>> {
        let field = self.written.field(position);
        // The number of the row group matters to encryption only.
        let mut writers = self.columns[position].create_column_writers(0)?;
        for batch in &chunk.batches {
            let leaves = compute_leaves(field, &cast_exactly(batch.column(position), field)?)?;
            writers.iter_mut().zip(&leaves).try_for_each(|(writer, leaf)| writer.write(leaf))?;
        }
        writers.into_iter().map(|writer| Ok(writer.close()?)).collect()
    }

    fn take_or_start(&self, writer: &mut Option<Writer>) -> Result<Writer> {
        writer.take().map_or_else(|| Ok(start(self.written.clone())?.0), Ok)
    }
}

fn start(schema: SchemaRef) -> Result<(Writer, ArrowRowGroupWriterFactory)> {
    let properties = WriterProperties::builder().set_compression(Compression::ZSTD(ZstdLevel::try_new(3)?));
    Ok(ArrowWriter::try_new(Vec::new(), schema, Some(properties.build()))?.into_serialized_writer()?)
}

fn unfit(column: &Column, error: &Error) -> Error {
    cannot_hold(&column.name, None, format!("Parquet cannot hold this {column}: {}", error.cause()))
}

fn in_a_layout_that_parquet_has(mut column: Column) -> Column {
    let of_text = || column.children.iter().all(|values| values.kind == Kind::Scalar(DataType::Utf8));
    column.kind = match &column.kind {
        // A row group joins the dictionaries of many blocks, which narrow keys could not count.
        Kind::Dictionary(keys) if of_text() && keys.primitive_width() < Some(4) => {
            Kind::Dictionary(DataType::Int32)
        }
        Kind::Dictionary(_) if of_text() => return column,
        Kind::ListView => Kind::List,
        Kind::LargeListView => Kind::LargeList,
        _ => return spelled_out(column),
    };
    column
}

/// Written as they are, these would be bare integers to other readers.
fn in_a_unit_that_parquet_has(mut column: Column) -> Column {
    if let Kind::Scalar(scalar) = &mut column.kind {
        match scalar {
            DataType::Timestamp(unit @ TimeUnit::Second, _) | DataType::Time32(unit @ TimeUnit::Second) => {
                *unit = TimeUnit::Millisecond;
            }
            DataType::Date64 => *scalar = DataType::Date32,
            _ => {}
        }
    }
    column
}

fn cast_exactly(array: &ArrayRef, field: &Field) -> Result<ArrayRef> {
    if array.data_type() == field.data_type() {
        return Ok(array.clone());
    }
    let strict = CastOptions { safe: false, ..CastOptions::default() };
    let cast = cast_with_options(array, field.data_type(), &strict)?;
    if cast_with_options(&cast, array.data_type(), &strict)? != array.clone() {
        return Err(Error::data(format!("a value would change as {}", field.data_type())));
    }
    Ok(cast)
}

impl Target for Parquet {
    type Encoded = Vec<ArrowColumnChunk>;
    type State = Option<Writer>;

    fn schema(&self) -> &Schema {
        &self.read
    }

    fn chunk_size(&self) -> ChunkSize {
        ChunkSize { most_bytes: ROW_GROUP_BYTES, ..ChunkSize::adding(self.read.columns.len()) }
    }

    fn encode(&self, chunk: Chunk) -> Result<Vec<ArrowColumnChunk>> {
        let mut chunks = Vec::new();
        for (position, column) in self.read.columns.iter().enumerate() {
            chunks.extend(
                catch_bad_data(|| self.encode_column(position, &chunk))
                    .map_err(|error| unfit(column, &error))?,
            );
        }
        Ok(chunks)
    }

    fn add(&self, state: &mut Option<Writer>, chunks: Vec<ArrowColumnChunk>) -> Result<Bytes> {
        let writer = self.take_or_start(state)?;
        let writer = state.insert(writer);
        let mut group = writer.next_row_group()?;
        chunks.into_iter().try_for_each(|chunk| chunk.append_to_row_group(&mut group))?;
        group.close()?;
        Ok(std::mem::take(writer.inner_mut()).into())
    }

    fn end_part(&self, state: &mut Option<Writer>) -> Result<Vec<Bytes>> {
        Ok(vec![self.take_or_start(state)?.into_inner()?.into()])
    }
}
