//! The canonical encoding of the values in plain Arrow arrays.

use std::fmt::Display;

use arrow_array::cast::AsArray;
use arrow_array::types::*;
use arrow_array::{Array, ArrayRef, ArrowPrimitiveType, downcast_integer};
use arrow_schema::{DataType, IntervalUnit, TimeUnit};

use super::{Encoding, tag};
use crate::error::{Error, Result};
use crate::handle::Handle;
use crate::lists::item_range;
use crate::schema::{Column, Kind};

/// Appends the value in one row.
pub(super) type Encoder = Box<dyn Fn(usize, &mut Encoding)>;

const NANOSECONDS_A_DAY: i128 = 86_400_000_000_000;

pub(super) fn encoder(column: &Column, array: &ArrayRef) -> Result<Encoder> {
    let encode = valid_encoder(column, array)?;
    Ok(match array.nulls().cloned() {
        None => encode,
        Some(nulls) => {
            Box::new(move |row, out| if nulls.is_valid(row) { encode(row, out) } else { out.tag(tag::NULL) })
        }
    })
}

fn valid_encoder(column: &Column, array: &ArrayRef) -> Result<Encoder> {
    Ok(match &column.kind {
        Kind::Json => {
            let texts = array.as_string::<i32>().clone();
            Box::new(move |row, out| out.json(texts.value(row)))
        }
        Kind::Struct => {
            let mut fields = Vec::new();
            for (field, array) in column.children.iter().zip(array.as_struct().columns()) {
                fields.push((field.name.clone(), encoder(field, array)?));
            }
            fields.sort_by(|a, b| a.0.cmp(&b.0));
            Box::new(move |row, out| {
                out.tag(tag::OBJECT);
                for (name, encode) in &fields {
                    out.string(name.as_bytes());
                    encode(row, out);
                }
                out.end();
            })
        }
        Kind::Map { .. } => {
            let (map, pair) = (array.as_map(), &column.children[0].children);
            let (key, value) = (encoder(&pair[0], map.keys())?, encoder(&pair[1], map.values())?);
            let entry = move |row, out: &mut Encoding| {
                out.start_list();
                key(row, out);
                value(row, out);
                out.end();
            };
            list(array, Box::new(entry))
        }
        Kind::List => list_of(array, &column.children[0], array.as_list::<i32>().values())?,
        Kind::FixedSizeList(_) => list_of(array, &column.children[0], array.as_fixed_size_list().values())?,
        _ => scalar(array)?,
    })
}

/// Token ids come by the billion, so their types have a loop of their own.
fn list_of(array: &ArrayRef, item: &Column, values: &ArrayRef) -> Result<Encoder> {
    fn naturals<T: ArrowPrimitiveType<Native: Into<u32>>>(array: &ArrayRef, values: &ArrayRef) -> Encoder {
        let (items, values) = (item_range(array), values.as_primitive::<T>().values().clone());
        Box::new(move |row, out| {
            out.start_list();
            out.naturals(&values[items(row)]);
            out.end();
        })
    }
    Ok(match (values.data_type(), values.null_count()) {
        (DataType::UInt8, 0) => naturals::<UInt8Type>(array, values),
        (DataType::UInt16, 0) => naturals::<UInt16Type>(array, values),
        (DataType::UInt32, 0) => naturals::<UInt32Type>(array, values),
        _ => list(array, encoder(item, values)?),
    })
}

fn list(array: &ArrayRef, item: Encoder) -> Encoder {
    let items = item_range(array);
    Box::new(move |row, out| {
        out.start_list();
        items(row).for_each(|at| item(at, out));
        out.end();
    })
}

fn scalar(array: &ArrayRef) -> Result<Encoder> {
    macro_rules! integers {
        ($type:ty) => {
            primitive::<$type>(array, |value, out| out.integer(value.into()))
        };
    }
    Ok(downcast_integer! {
        array.data_type() => (integers),
        DataType::Null => Box::new(|_, out| out.tag(tag::NULL)),
        DataType::Boolean => {
            let values = array.as_boolean().clone();
            Box::new(move |row, out| out.boolean(values.value(row)))
        }
        DataType::Float16 => primitive::<Float16Type>(array, |value, out| out.float(value.into())),
        DataType::Float32 => primitive::<Float32Type>(array, |value, out| out.float(value.into())),
        DataType::Float64 => primitive::<Float64Type>(array, |value, out| out.float(value)),
        DataType::Utf8 => {
            let values = array.as_string::<i32>().clone();
            Box::new(move |row, out| out.string(values.value(row).as_bytes()))
        }
        DataType::Binary => {
            let values = array.as_binary::<i32>().clone();
            Box::new(move |row, out| match Handle::of(values.value(row)) {
                None => out.sized(tag::BINARY, values.value(row)),
                Some(_) => out.failure = Some("a value inside a list or a struct cannot be streamed".into()),
            })
        }
        DataType::FixedSizeBinary(_) => {
            let values = array.as_fixed_size_binary().clone();
            Box::new(move |row, out| out.sized(tag::BINARY, values.value(row)))
        }
        DataType::Decimal32(_, scale) => decimal::<Decimal32Type>(array, *scale),
        DataType::Decimal64(_, scale) => decimal::<Decimal64Type>(array, *scale),
        DataType::Decimal128(_, scale) => decimal::<Decimal128Type>(array, *scale),
        DataType::Decimal256(_, scale) => decimal::<Decimal256Type>(array, *scale),
        DataType::Date32 => temporal(array, tag::DATE, NANOSECONDS_A_DAY)?,
        DataType::Date64 => temporal(array, tag::DATE, nanoseconds(TimeUnit::Millisecond))?,
        DataType::Time32(unit) | DataType::Time64(unit) => temporal(array, tag::TIME, nanoseconds(*unit))?,
        DataType::Timestamp(unit, None) => temporal(array, tag::TIMESTAMP, nanoseconds(*unit))?,
        DataType::Timestamp(unit, Some(_)) => temporal(array, tag::INSTANT, nanoseconds(*unit))?,
        DataType::Duration(unit) => temporal(array, tag::DURATION, nanoseconds(*unit))?,
        DataType::Interval(unit) => interval(array, *unit),
        other => return Err(Error::Unsupported(format!("{other} is not a plain type"))),
    })
}

fn primitive<T: ArrowPrimitiveType>(
    array: &ArrayRef,
    encode: impl Fn(T::Native, &mut Encoding) + 'static,
) -> Encoder {
    let values = array.as_primitive::<T>().values().clone();
    Box::new(move |row, out| encode(values[row], out))
}

fn decimal<T: ArrowPrimitiveType<Native: Display>>(array: &ArrayRef, scale: i8) -> Encoder {
    primitive::<T>(array, move |value, out| out.decimal(&value.to_string(), scale))
}

fn nanoseconds(unit: TimeUnit) -> i128 {
    match unit {
        TimeUnit::Second => 1_000_000_000,
        TimeUnit::Millisecond => 1_000_000,
        TimeUnit::Microsecond => 1_000,
        TimeUnit::Nanosecond => 1,
    }
}

fn temporal(array: &ArrayRef, tag: u8, nanoseconds: i128) -> Result<Encoder> {
    let ticks = arrow_cast::cast(array, &DataType::Int64)?;
    Ok(primitive::<Int64Type>(&ticks, move |ticks, out| {
        out.tag(tag);
        out.integer(i128::from(ticks) * nanoseconds);
    }))
}

fn interval(array: &ArrayRef, unit: IntervalUnit) -> Encoder {
    fn encode(months: i32, days: i32, nanoseconds: i64, out: &mut Encoding) {
        out.tag(tag::INTERVAL);
        for part in [months.into(), days.into(), nanoseconds] {
            out.integer(part.into());
        }
    }
    match unit {
        IntervalUnit::YearMonth => {
            primitive::<IntervalYearMonthType>(array, |months, out| encode(months, 0, 0, out))
        }
        IntervalUnit::DayTime => primitive::<IntervalDayTimeType>(array, |value, out| {
            encode(0, value.days, i64::from(value.milliseconds) * 1_000_000, out);
        }),
        IntervalUnit::MonthDayNano => primitive::<IntervalMonthDayNanoType>(array, |value, out| {
            encode(value.months, value.days, value.nanoseconds, out);
        }),
    }
}
