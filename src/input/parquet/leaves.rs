//! The leaves of a schema, which are the columns that Parquet stores.

use std::sync::Arc;

use arrow_schema::{DataType, FieldRef, Schema};
use parquet::arrow::arrow_reader::ArrowReaderMetadata;
use parquet::column::reader::ColumnReaderImpl;
use parquet::file::serialized_reader::SerializedPageReader;

use super::chunks::Chunks;
use crate::base::error::Result;
use crate::input::source::Source;

/// `schema` with each leaf in the type that `change` makes of its number and its type.
pub(super) fn retyped(schema: &Schema, change: impl Fn(usize, &DataType) -> DataType) -> Schema {
    let mut numbers = 0..;
    let mut change = |leaf: &DataType| change(numbers.next().unwrap_or_default(), leaf);
    let fields: Vec<_> = schema.fields().iter().map(|field| retype(field, &mut change)).collect();
    Schema::new(fields).with_metadata(schema.metadata().clone())
}

fn retype(field: &FieldRef, change: &mut impl FnMut(&DataType) -> DataType) -> FieldRef {
    let data_type = match field.data_type() {
        DataType::Struct(fields) => {
            DataType::Struct(fields.iter().map(|field| retype(field, change)).collect())
        }
        DataType::List(item) => DataType::List(retype(item, change)),
        DataType::LargeList(item) => DataType::LargeList(retype(item, change)),
        DataType::ListView(item) => DataType::ListView(retype(item, change)),
        DataType::LargeListView(item) => DataType::LargeListView(retype(item, change)),
        DataType::FixedSizeList(item, size) => DataType::FixedSizeList(retype(item, change), *size),
        DataType::Map(entries, sorted) => DataType::Map(retype(entries, change), *sorted),
        leaf => change(leaf),
    };
    Arc::new(field.as_ref().clone().with_data_type(data_type))
}

/// Shows `look` every value of a leaf, as it is stored.
pub(super) fn scan<T: parquet::data_type::DataType>(
    source: &Source,
    file: &ArrowReaderMetadata,
    leaf: usize,
    mut look: impl FnMut(T::T),
) -> Result<()> {
    let chunks = Chunks::new(source.clone());
    chunks.decode(|| {
        for group in file.metadata().row_groups() {
            let rows = usize::try_from(group.num_rows()).unwrap_or_default();
            let pages = SerializedPageReader::new(Arc::new(chunks.clone()), group.column(leaf), rows, None)?;
            let mut reader = ColumnReaderImpl::<T>::new(file.parquet_schema().column(leaf), Box::new(pages));
            let mut values = Vec::new();
            while reader.read_records(8192, Some(&mut Vec::new()), Some(&mut Vec::new()), &mut values)?.0 > 0
            {
                values.drain(..).for_each(&mut look);
            }
        }
        Ok(())
    })
}
