//! INT96 times, which as nanoseconds would wrap around outside the years 1677 to 2262.

use std::sync::Arc;

use arrow_schema::{DataType, FieldRef, Schema, TimeUnit};
use parquet::arrow::arrow_reader::ArrowReaderMetadata;
use parquet::basic::Type;
use parquet::column::reader::ColumnReaderImpl;
use parquet::data_type::{Int96, Int96Type};
use parquet::file::serialized_reader::SerializedPageReader;

use crate::base::error::{Error, Result};
use crate::input::source::Source;

const JULIAN_DAY_OF_1970: i128 = 2_440_588;
const NANOSECONDS_A_DAY: i128 = 86_400_000_000_000;

/// The file's schema, with microseconds in each wanted column that nanoseconds cannot hold.
pub(super) fn schema_that_holds_times(
    source: &Source,
    file: &ArrowReaderMetadata,
    wanted: &[usize],
) -> Result<Schema> {
    let leaves = file.parquet_schema();
    let mut coarse = vec![false; leaves.num_columns()];
    for (leaf, column) in leaves.columns().iter().enumerate() {
        if column.physical_type() == Type::INT96 && wanted.contains(&leaves.get_column_root_idx(leaf)) {
            coarse[leaf] = needs_microseconds(source, file, leaf)?;
        }
    }
    let mut coarse = coarse.into_iter();
    let fields: Vec<_> = file.schema().fields().iter().map(|field| coarsen(field, &mut coarse)).collect();
    Ok(Schema::new(fields).with_metadata(file.schema().metadata().clone()))
}

fn needs_microseconds(source: &Source, file: &ArrowReaderMetadata, leaf: usize) -> Result<bool> {
    let column = file.parquet_schema().column(leaf);
    let (mut fit_nanoseconds, mut fit_microseconds) = (true, true);
    for group in file.metadata().row_groups() {
        let rows = usize::try_from(group.num_rows()).unwrap_or_default();
        let pages = SerializedPageReader::new(Arc::new(source.clone()), group.column(leaf), rows, None)?;
        let mut reader = ColumnReaderImpl::<Int96Type>::new(column.clone(), Box::new(pages));
        let mut values = Vec::new();
        while reader.read_records(8192, Some(&mut Vec::new()), Some(&mut Vec::new()), &mut values)?.0 > 0 {
            for time in values.drain(..).map(nanoseconds) {
                fit_nanoseconds &= i64::try_from(time).is_ok();
                fit_microseconds &= time % 1000 == 0 && i64::try_from(time / 1000).is_ok();
            }
        }
    }
    if !fit_nanoseconds && !fit_microseconds {
        let cause =
            format!("column {} has times that fit neither nanoseconds nor microseconds", column.path());
        return Err(Error::data(cause).with_help("--columns can leave it out"));
    }
    Ok(!fit_nanoseconds)
}

fn nanoseconds(time: Int96) -> i128 {
    let [low, high, day] = std::array::from_fn(|word| time.data()[word]);
    let of_day = (u64::from(high) << 32 | u64::from(low)).cast_signed();
    (i128::from(day.cast_signed()) - JULIAN_DAY_OF_1970) * NANOSECONDS_A_DAY + i128::from(of_day)
}

/// `field`, with microseconds in each leaf for which `coarse` gives true, in the order of the leaves.
fn coarsen(field: &FieldRef, coarse: &mut impl Iterator<Item = bool>) -> FieldRef {
    let data_type = match field.data_type() {
        DataType::Struct(fields) => {
            DataType::Struct(fields.iter().map(|field| coarsen(field, coarse)).collect())
        }
        DataType::List(item) => DataType::List(coarsen(item, coarse)),
        DataType::LargeList(item) => DataType::LargeList(coarsen(item, coarse)),
        DataType::ListView(item) => DataType::ListView(coarsen(item, coarse)),
        DataType::LargeListView(item) => DataType::LargeListView(coarsen(item, coarse)),
        DataType::FixedSizeList(item, size) => DataType::FixedSizeList(coarsen(item, coarse), *size),
        DataType::Map(entries, sorted) => DataType::Map(coarsen(entries, coarse), *sorted),
        leaf => match (leaf, coarse.next()) {
            (DataType::Timestamp(_, zone), Some(true)) => {
                DataType::Timestamp(TimeUnit::Microsecond, zone.clone())
            }
            _ => leaf.clone(),
        },
    };
    Arc::new(field.as_ref().clone().with_data_type(data_type))
}
