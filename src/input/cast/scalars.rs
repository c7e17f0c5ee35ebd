//! Reading JSON text as a type without children.

use std::sync::Arc;

use arrow_array::types::Float16Type;
use arrow_array::{
    Array, ArrayRef, ArrowPrimitiveType, BinaryArray, BooleanArray, Decimal256Array, Float64Array,
    Int64Array, NullArray, StringArray, UInt64Array,
};
use arrow_schema::{DataType, TimeUnit};
use base64::Engine;
use base64::engine::general_purpose::STANDARD_PAD_INDIFFERENT as BASE64;
use shardctl_format::Column;

use super::{Caster, Value, is_bytes, unquoted};
use crate::base::error::Result;
use crate::input::numbers::{Written, keeps_digits, not_finite};

impl Caster<'_> {
    pub(super) fn scalars(
        &mut self,
        values: &[Value],
        from: Option<&Column>,
        to: &Column,
    ) -> Result<ArrayRef> {
        use DataType::*;
        let target = to.data_type();
        let from_bytes = from.is_some_and(is_bytes);
        let mut texts = |read: &dyn Fn(&str) -> Option<String>| -> ArrayRef {
            Arc::new(StringArray::from(self.each(values, |json, _| read(json))))
        };
        // The widest type of its kind, from which Arrow's cast either is exact or gives null.
        let wide: ArrayRef = match target {
            Utf8 if to.is_json() => texts(&|json| Some(json.into())),
            Utf8 if from_bytes => texts(&|json| String::from_utf8(bytes(json)?).ok()),
            Utf8 => texts(&|json| Some(unquoted(json)?.into())),
            Null => Arc::new(NullArray::new(texts(&|_| None).len())),
            Boolean => Arc::new(BooleanArray::from(self.each(values, |json, _| boolean(json)))),
            Binary | FixedSizeBinary(_) => {
                Arc::new(BinaryArray::from_iter(self.each(values, |json, _| bytes(json))))
            }
            UInt64 => Arc::new(UInt64Array::from(self.each(values, |json, _| integer::<u64>(json)))),
            _ if target.is_integer() => {
                Arc::new(Int64Array::from(self.each(values, |json, _| integer::<i64>(json))))
            }
            _ if target.is_floating() => {
                Arc::new(Float64Array::from(self.each(values, |json, _| float(json, &target))))
            }
            Decimal32(precision, scale)
            | Decimal64(precision, scale)
            | Decimal128(precision, scale)
            | Decimal256(precision, scale) => {
                let scaled = |json: &str, _| {
                    Written::parse(unquoted(json)?.trim_ascii())?.scaled(precision.into(), scale.into())
                };
                Arc::new(
                    Decimal256Array::from(self.each(values, scaled))
                        .with_precision_and_scale(precision, scale)?,
                )
            }
            _ => self.times(values, from, &target)?,
        };
        let array = arrow_cast::cast(&wide, &target)?;
        let nulls = array.logical_nulls();
        let is_lost = |(at, value): &(usize, &Value)| {
            value.json.is_some() && nulls.as_ref().is_some_and(|nulls| nulls.is_null(*at))
        };
        values.iter().enumerate().filter(is_lost).for_each(|(_, value)| self.refuse(value));
        Ok(array)
    }

    /// ISO 8601 text, or a JSON integer that counts the type's units. Null where neither fits.
    fn times(&mut self, values: &[Value], from: Option<&Column>, target: &DataType) -> Result<ArrayRef> {
        let jsons = || values.iter().map(|value| value.json.as_deref());
        let text = |json: &str| {
            unquoted(json)
                .filter(|text| json.starts_with('"') && is_exact_time(text, target))
                .map(String::from)
        };
        let texts: StringArray = jsons().map(|json| text(json?)).collect();
        // A time outside the calendar is written as a count too, but of its own units.
        let has_own_units =
            from.is_some_and(|from| from.data_type().is_temporal() && from.data_type() != *target);
        let count =
            |json: &str| json.parse().ok().filter(|count| !has_own_units && is_valid_count(*count, target));
        let counts: Int64Array = jsons().map(|json| count(json?)).collect();
        let cast = |array: &dyn Array, to: &DataType| {
            arrow_cast::cast(array, to).unwrap_or_else(|_| arrow_array::new_null_array(to, values.len()))
        };
        let counter = if target.primitive_width() == Some(4) { DataType::Int32 } else { DataType::Int64 };
        let is_count: BooleanArray = counts.iter().map(|count| Some(count.is_some())).collect();
        Ok(arrow_select::zip::zip(
            &is_count,
            &from_counts(&cast(&counts, &counter), target),
            &cast(&texts, target),
        )?)
    }
}

/// Arrow's own cast would take the counts for local times in the type's zone.
fn from_counts(counts: &ArrayRef, target: &DataType) -> ArrayRef {
    let data = counts.to_data().into_builder().data_type(target.clone()).build();
    let data = data.ok().filter(|_| !matches!(target, DataType::Interval(_)));
    data.map_or_else(|| arrow_array::new_null_array(target, counts.len()), arrow_array::make_array)
}

fn is_valid_count(count: i64, target: &DataType) -> bool {
    const SECONDS_A_DAY: i64 = 86_400;
    match target {
        DataType::Time32(unit) | DataType::Time64(unit) => {
            (0..SECONDS_A_DAY * 10i64.pow(decimals(*unit).into())).contains(&count)
        }
        DataType::Date64 => count % (1000 * SECONDS_A_DAY) == 0,
        _ => true,
    }
}

fn decimals(unit: TimeUnit) -> u8 {
    match unit {
        TimeUnit::Second => 0,
        TimeUnit::Millisecond => 3,
        TimeUnit::Microsecond => 6,
        TimeUnit::Nanosecond => 9,
    }
}

/// Whether `target` has room for all that `text` says. Arrow's parsers drop the rest silently.
fn is_exact_time(text: &str, target: &DataType) -> bool {
    match target {
        DataType::Date32 | DataType::Date64 => text
            .split_once(['T', 't', ' '])
            .is_none_or(|(_, time)| time.bytes().all(|byte| b"0:.Zz+".contains(&byte))),
        DataType::Timestamp(unit, _) | DataType::Time32(unit) | DataType::Time64(unit) => {
            let (kept, time) = (decimals(*unit).into(), text.split_once(':').map_or("", |(_, time)| time));
            let is_leap_second = time.get(2..5) == Some(":60");
            let zone = time.trim_start_matches(|sign: char| sign.is_ascii_digit() || ":. ".contains(sign));
            let loses_zone = matches!(target, DataType::Timestamp(_, None))
                && !zone.bytes().all(|byte| b"Zz+-0:".contains(&byte));
            let fraction = text.split_once('.').map_or("", |(_, fraction)| fraction);
            // Digits alone could be a count, or `HHMMSS`.
            text.contains([':', '-'])
                && !is_leap_second
                && !loses_zone
                && fraction.bytes().take_while(u8::is_ascii_digit).skip(kept).all(|digit| digit == b'0')
        }
        _ => true,
    }
}

fn bytes(json: &str) -> Option<Vec<u8>> {
    BASE64.decode(unquoted(json).filter(|_| json.starts_with('"'))?.as_bytes()).ok()
}

fn boolean(json: &str) -> Option<bool> {
    match unquoted(json)?.trim_ascii().to_ascii_lowercase().as_str() {
        "true" | "1" => Some(true),
        "false" | "0" => Some(false),
        _ => None,
    }
}

fn integer<T: TryFrom<i128>>(json: &str) -> Option<T> {
    let written = || Written::parse(unquoted(json)?.trim_ascii())?.scaled(20, 0)?.to_i128();
    json.parse().ok().or_else(written)?.try_into().ok()
}

/// The float of the type `target` that is the number, or that gives its digits back.
fn float(json: &str, target: &DataType) -> Option<f64> {
    let text = unquoted(json)?;
    let text = text.trim_ascii();
    let wide: f64 = text.parse().ok()?;
    let narrow = match target {
        DataType::Float16 => <Float16Type as ArrowPrimitiveType>::Native::from_f64(wide).to_f64(),
        DataType::Float32 => text.parse::<f32>().ok()?.into(),
        _ => wide,
    };
    (keeps_digits(text, narrow) || not_finite(text).is_some()).then_some(narrow)
}
