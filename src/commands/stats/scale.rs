//! Numbers, booleans and times as 128-bit *keys*, which are equal and ordered as the values are.

use std::sync::Arc;

use arrow_array::cast::AsArray;
use arrow_array::types::{Decimal128Type, Float64Type, Int64Type};
use arrow_array::{Array, ArrayRef, ArrowPrimitiveType, Int64Array, PrimitiveArray, downcast_integer};
use arrow_cast::cast;
use arrow_schema::DataType;
use indicatif::HumanCount;
use serde::Serialize;
use serde_json::value::{RawValue, to_raw_value};
use shardctl_format::{Column, JsonWriter, Kind};

use crate::base::error::Result;

/// A value in the report. It is serialized as its JSON.
#[derive(Clone, Serialize)]
#[serde(transparent)]
pub(crate) struct Shown {
    json: Box<RawValue>,
    /// For people.
    #[serde(skip)]
    pub text: String,
}

impl Shown {
    pub(super) fn new(json: &(impl Serialize + ?Sized), text: impl Into<String>) -> Self {
        Self { json: to_raw_value(json).expect("a value has only text keys"), text: text.into() }
    }

    pub(super) fn word(word: &str) -> Self {
        Self::new(word, word)
    }

    fn float(value: f64) -> Self {
        match value {
            f64::INFINITY => Self::word("Infinity"),
            f64::NEG_INFINITY => Self::word("-Infinity"),
            _ if value.is_nan() => Self::word("NaN"),
            _ => Self::new(&value, rounded(value, 6)),
        }
    }
}

/// What the keys of a column stand for.
#[derive(Clone, PartialEq)]
pub(super) enum Scale {
    Integer,
    Boolean,
    Float,
    /// With this many digits after the point.
    Decimal(i8),
    /// Dates, times and durations, in the units of this type.
    Time(DataType),
}

/// As in SQL, all NaNs are one value, and so are the two zeros.
pub(super) fn float_key(value: f64) -> i128 {
    let value = if value.is_nan() { f64::NAN.abs() } else { value + 0.0 };
    flip_negative(value.to_bits().cast_signed()).into()
}

/// The bits of negative floats are ordered backwards. This undoes that, and is its own inverse.
fn flip_negative(bits: i64) -> i64 {
    if bits < 0 { bits ^ i64::MAX } else { bits }
}

impl Scale {
    /// `None` unless the values of `column` have keys.
    pub fn of(column: &Column) -> Option<Self> {
        use DataType::{Boolean, Decimal32, Decimal64, Decimal128, Interval};
        match &column.kind {
            Kind::Scalar(Boolean) => Some(Self::Boolean),
            Kind::Scalar(Decimal32(_, scale) | Decimal64(_, scale) | Decimal128(_, scale)) => {
                Some(Self::Decimal(*scale))
            }
            Kind::Scalar(Interval(_)) => None,
            Kind::Scalar(scalar) if scalar.is_integer() => Some(Self::Integer),
            Kind::Scalar(scalar) if scalar.is_floating() => Some(Self::Float),
            Kind::Scalar(scalar) if scalar.is_temporal() => Some(Self::Time(scalar.clone())),
            _ => None,
        }
    }

    /// Gives `take` the key of each value of `array` that is not null.
    pub fn keys(&self, array: &dyn Array, mut take: impl FnMut(i128)) -> Result<()> {
        fn each<T: ArrowPrimitiveType>(array: &dyn Array, take: impl FnMut(T::Native)) {
            PrimitiveArray::<T>::iter(array.as_primitive()).flatten().for_each(take);
        }
        macro_rules! integers {
            ($type:ty) => {
                each::<$type>(array, |value| take(value.into()))
            };
        }
        match self {
            Self::Float => {
                each::<Float64Type>(&cast(array, &DataType::Float64)?, |value| take(float_key(value)))
            }
            Self::Decimal(scale) => {
                each::<Decimal128Type>(&cast(array, &DataType::Decimal128(38, *scale))?, take)
            }
            _ => downcast_integer! {
                array.data_type() => (integers),
                _ => each::<Int64Type>(&cast(array, &DataType::Int64)?, |value| take(value.into())),
            },
        }
        Ok(())
    }

    /// The value of `key`, or the nearest float.
    #[expect(clippy::cast_possible_truncation, reason = "the key of a float has 64 bits")]
    pub fn value(&self, key: i128) -> f64 {
        match self {
            Self::Float => f64::from_bits(flip_negative(key as i64).cast_unsigned()),
            Self::Decimal(scale) => key as f64 / 10f64.powi((*scale).into()),
            _ => key as f64,
        }
    }

    /// The key that is nearest to `value`.
    #[expect(clippy::cast_possible_truncation, reason = "the value lies between two that have keys")]
    pub fn key(&self, value: f64) -> i128 {
        match self {
            Self::Float => float_key(value),
            Self::Decimal(scale) => (value * 10f64.powi((*scale).into())).round() as i128,
            _ => value.round() as i128,
        }
    }

    /// Whether sums and differences of the values are plain numbers.
    pub fn is_numeric(&self) -> bool {
        matches!(self, Self::Integer | Self::Float | Self::Decimal(_))
    }

    pub fn show(&self, key: i128) -> Shown {
        match self {
            Self::Integer => Shown::new(&key, grouped(&key.to_string())),
            Self::Boolean => Shown::new(&(key != 0), (key != 0).to_string()),
            Self::Float => Shown::float(self.value(key)),
            Self::Decimal(scale) => {
                let text =
                    <Decimal128Type as arrow_array::types::DecimalType>::format_decimal(key, 38, *scale);
                RawValue::from_string(text.clone()).map_or_else(
                    |_| Shown::float(self.value(key)),
                    |json| Shown { json, text: grouped(&text) },
                )
            }
            Self::Time(kind) => time(key, kind).unwrap_or_else(|| Self::Integer.show(key)),
        }
    }

    /// A value that may lie between those that have keys, such as a mean.
    pub fn show_between(&self, value: f64) -> Shown {
        if matches!(self, Self::Time(_)) { self.show(self.key(value)) } else { Shown::float(value) }
    }
}

/// As `cat` prints it.
fn time(ticks: i128, kind: &DataType) -> Option<Shown> {
    let mut array: ArrayRef = Arc::new(Int64Array::from(vec![i64::try_from(ticks).ok()?]));
    if kind.primitive_width() == Some(4) {
        array = cast(&array, &DataType::Int32).ok()?;
    }
    let (column, mut json) = (Column::new("", Kind::Scalar(kind.clone()), Vec::new()), Vec::new());
    JsonWriter::values(&column, &cast(&array, kind).ok()?).ok()?.write(0, &mut json);
    Some(Shown::word(&serde_json::from_slice::<String>(&json).ok()?))
}

/// A decimal number with commas between its thousands.
fn grouped(number: &str) -> String {
    let digits = number.trim_start_matches('-');
    let (whole, fraction) = digits.split_at(digits.find('.').unwrap_or(digits.len()));
    let sign = &number[..number.len() - digits.len()];
    whole.parse().map_or_else(|_| number.to_owned(), |whole| format!("{sign}{}{fraction}", HumanCount(whole)))
}

/// `value` with about this many significant digits, and all that stand before the point.
#[expect(clippy::cast_possible_truncation, reason = "a small number of digits")]
pub(super) fn rounded(value: f64, digits: usize) -> String {
    if value != 0.0 && !(1e-4..1e15).contains(&value.abs()) {
        return format!("{value:.2e}");
    }
    let places = (digits as f64 - 1.0 - value.abs().log10().floor()).clamp(0.0, 12.0) as usize;
    let text = format!("{value:.places$}");
    grouped(if places > 0 { text.trim_end_matches('0').trim_end_matches('.') } else { &text })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn keys_of_floats_are_ordered_as_the_floats_and_lead_back_to_them() {
        let floats = [f64::NEG_INFINITY, f64::MIN, -1.5, -5e-324, 0.0, 5e-324, 2.0, f64::MAX, f64::INFINITY];
        assert!(floats.map(float_key).is_sorted());
        assert_eq!(floats.map(|value| Scale::Float.value(float_key(value))), floats);
        assert_eq!((float_key(-0.0), float_key(-f64::NAN)), (float_key(0.0), float_key(f64::NAN)));
    }

    #[test]
    fn numbers_are_rounded_for_people() {
        let shown =
            [0.0, 100.0, -1234.5678, 0.000_123_456, 1_234_567.8, 1e300].map(|value| rounded(value, 5));
        assert_eq!(shown, ["0", "100", "-1,234.6", "0.00012346", "1,234,568", "1.00e300"]);
    }
}
