//! INT96 times, which as nanoseconds would wrap around outside the years 1677 to 2262.

use arrow_schema::{DataType, Schema, TimeUnit};
use parquet::arrow::arrow_reader::ArrowReaderMetadata;
use parquet::basic::Type;
use parquet::data_type::{Int96, Int96Type};

use super::leaves;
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
    Ok(leaves::retyped(file.schema(), |leaf, data_type| match (data_type, coarse.get(leaf)) {
        (DataType::Timestamp(_, zone), Some(true)) => {
            DataType::Timestamp(TimeUnit::Microsecond, zone.clone())
        }
        _ => data_type.clone(),
    }))
}

fn needs_microseconds(source: &Source, file: &ArrowReaderMetadata, leaf: usize) -> Result<bool> {
    let column = file.parquet_schema().column(leaf);
    let (mut fit_nanoseconds, mut fit_microseconds) = (true, true);
    leaves::scan::<Int96Type>(source, file, leaf, |time| {
        let time = nanoseconds(time);
        fit_nanoseconds &= i64::try_from(time).is_ok();
        fit_microseconds &= time % 1000 == 0 && i64::try_from(time / 1000).is_ok();
    })?;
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
