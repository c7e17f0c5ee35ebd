//! Bringing values to one type, so that they can be compared.
//!
//! JSON input is typed a batch at a time, so a rule here must give the same for a value whether
//! its batch holds it as an integer, as a float or as JSON text.

use std::sync::Arc;

use arrow_array::cast::AsArray;
use arrow_array::types::Float64Type;
use arrow_array::{Array, ArrayRef, BooleanArray, Datum, StringArray, UInt32Array, new_null_array};
use arrow_cast::{CastOptions, cast_with_options};
use arrow_schema::{DataType, TimeUnit};
use arrow_select::nullif::nullif;
use arrow_select::take::take;
use arrow_select::zip::zip;

use crate::base::error::{Error, Result};

/// Holds every integer of any column.
pub(super) const ANY_INTEGER: DataType = DataType::Decimal128(38, 0);

#[derive(Clone, Copy, PartialEq, Debug)]
pub(super) enum Kind {
    Boolean,
    Number,
    Text,
    Time,
    List,
    Other,
}

impl Kind {
    pub fn name(self) -> &'static str {
        match self {
            Self::Boolean => "true or false",
            Self::Number => "a number",
            Self::Text => "text",
            Self::Time => "a time",
            Self::List => "a list",
            Self::Other => "an object or bytes",
        }
    }

    pub fn of_json(text: &str) -> Self {
        match text.as_bytes().first() {
            Some(b't' | b'f') => Self::Boolean,
            Some(b'"') => Self::Text,
            Some(b'[') => Self::List,
            Some(b'{') => Self::Other,
            _ => Self::Number,
        }
    }
}

/// A value for each sample, or with `is_scalar` one for all.
#[derive(Clone)]
pub(super) struct Operand {
    pub array: ArrayRef,
    pub is_json: bool,
    pub is_scalar: bool,
}

impl Datum for Operand {
    fn get(&self) -> (&dyn Array, bool) {
        (&self.array, self.is_scalar)
    }
}

impl Operand {
    pub fn column(array: ArrayRef) -> Self {
        Self { array, is_json: false, is_scalar: false }
    }

    /// The same with a value for each of `samples`, also if it is one for all.
    pub fn for_each_of(&self, samples: usize) -> Result<Self> {
        if !self.is_scalar {
            return Ok(self.clone());
        }
        Ok(Self::column(take(&self.array, &UInt32Array::from_value(0, samples), None)?))
    }

    /// Which values are null, in Arrow or in JSON.
    pub fn nulls(&self) -> Result<BooleanArray> {
        Ok(match self.is_json {
            true => self.json_texts().map(|text| text.is_none()).collect::<Vec<_>>().into(),
            false => arrow_arith::boolean::is_null(&self.array)?,
        })
    }

    /// Other values for the same samples.
    pub fn with(&self, array: ArrayRef) -> Self {
        Self { array, is_json: false, is_scalar: self.is_scalar }
    }

    pub fn json_texts(&self) -> impl Iterator<Item = Option<&str>> {
        self.array
            .as_string::<i32>()
            .iter()
            .map(|text| text.map(str::trim_ascii).filter(|text| *text != "null"))
    }

    /// The kind of its first value that is not null.
    pub fn kind(&self) -> Option<Kind> {
        if self.is_json {
            return self.json_texts().flatten().next().map(Kind::of_json);
        }
        (self.array.logical_null_count() < self.array.len()).then(|| match self.array.data_type() {
            DataType::Boolean => Kind::Boolean,
            DataType::Utf8 => Kind::Text,
            DataType::List(_) | DataType::FixedSizeList(..) | DataType::Map(..) => Kind::List,
            other if other.is_numeric() => Kind::Number,
            other if other.is_temporal() => Kind::Time,
            _ => Kind::Other,
        })
    }

    /// Its values as Arrow's own booleans, numbers or text. Any of another kind is an error.
    pub fn as_kind(&self, wanted: Kind) -> Result<Self> {
        let found = match self.is_json {
            true => self.json_texts().flatten().map(Kind::of_json).find(|kind| *kind != wanted),
            false => self.kind().filter(|kind| *kind != wanted),
        };
        if let Some(found) = found {
            let error = Error::usage(format!("expected {}, found {}", wanted.name(), found.name()));
            return Err(
                error.with_help("TRY_CAST(value AS DOUBLE) or AS TEXT gives null for what does not fit")
            );
        }
        let target = match wanted {
            Kind::Boolean => DataType::Boolean,
            Kind::Number if self.is_json && !self.json_texts().flatten().all(is_integer) => DataType::Float64,
            Kind::Number => ANY_INTEGER,
            _ => DataType::Utf8,
        };
        match (self.kind(), self.is_json) {
            (None, _) => Ok(self.with(new_null_array(&target, self.array.len()))),
            (_, true) => self.unquoted()?.cast(&target),
            (_, false) => Ok(self.clone()),
        }
    }

    /// What `operate` gives for each value, among those of its own kind. Integers count as a kind.
    pub fn by_kind(&self, operate: &dyn Fn(&Self) -> Result<Self>) -> Result<Self> {
        if !self.is_json {
            return operate(self);
        }
        let kinds: Vec<_> =
            self.json_texts().map(|text| text.map(|text| (Kind::of_json(text), is_integer(text)))).collect();
        let mut distinct = Vec::new();
        for kind in kinds.iter().flatten() {
            if !distinct.contains(kind) {
                distinct.push(*kind);
            }
        }
        let mut so_far: Option<Self> = None;
        for kind in distinct {
            let others: BooleanArray = kinds.iter().map(|found| Some(*found != Some(kind))).collect();
            let own = operate(&Self { array: nullif(&self.array, &others)?, ..self.clone() })?;
            so_far = Some(match so_far {
                Some(so_far) => own.with(zip(&others, &so_far.array, &own.array)?),
                None => own,
            });
        }
        so_far.map_or_else(|| operate(self), Ok)
    }

    /// JSON strings as the text that they stand for, and other JSON as it is written.
    pub fn unquoted(&self) -> Result<Self> {
        let unquote =
            |text: &str| if text.starts_with('"') { serde_json::from_str(text) } else { Ok(text.to_owned()) };
        let texts =
            self.json_texts().map(|text| text.map(unquote).transpose()).collect::<Result<StringArray, _>>();
        Ok(self.with(Arc::new(texts.map_err(Error::data)?)))
    }

    pub fn cast(&self, to: &DataType) -> Result<Self> {
        let from = self.array.data_type();
        // Through text, since Arrow's division by a power of ten can miss the nearest float.
        if from.is_decimal() && to.is_floating() && self.is_scalar {
            return self.cast(&DataType::Utf8)?.cast(to);
        }
        let array =
            cast_with_options(&self.array, to, &CastOptions { safe: false, ..CastOptions::default() });
        Ok(self.with(array.map_err(Error::usage)?))
    }

    /// Arrow puts -0.0 below 0.0 and tells NaNs apart, which SQL does not.
    pub fn with_plain_floats(&self) -> Self {
        let plain = |value: f64| if value.is_nan() { f64::NAN } else { value + 0.0 };
        self.with(Arc::new(self.array.as_primitive::<Float64Type>().unary::<_, Float64Type>(plain)))
    }
}

fn is_integer(text: &str) -> bool {
    text.len() <= 38 && text.bytes().all(|byte| byte.is_ascii_digit() || byte == b'-')
}

/// `a` and `b` in one type, or `None` if either is all null.
pub(super) fn comparable(a: &Operand, b: &Operand) -> Result<Option<(Operand, Operand)>> {
    let (Some(first), Some(second)) = (a.kind(), b.kind()) else { return Ok(None) };
    let fits_int64 = |value: &Operand| {
        value.array.data_type().is_integer() && *value.array.data_type() != DataType::UInt64
    };
    let common = match (first, second) {
        // Token ids are unsigned, and `numbers` would make 256-bit decimals of them.
        _ if fits_int64(a) && fits_int64(b) => DataType::Int64,
        (Kind::Time, Kind::Time) => finer_time(a.array.data_type(), b.array.data_type())?,
        (Kind::Time, Kind::Text) => time_type(a.array.data_type()),
        (Kind::Text, Kind::Time) => time_type(b.array.data_type()),
        _ => {
            let kind = if a.is_scalar || b.is_json && !a.is_json { first } else { second };
            return match kind {
                Kind::Number => numbers(&a.as_kind(kind)?, &b.as_kind(kind)?).map(Some),
                Kind::Boolean | Kind::Text => Ok(Some((a.as_kind(kind)?, b.as_kind(kind)?))),
                _ => Err(Error::usage(format!("{} cannot be compared with {}", first.name(), second.name()))),
            };
        }
    };
    let typed = |value: &Operand| {
        if value.is_json { value.as_kind(Kind::Text)?.cast(&common) } else { value.cast(&common) }
    };
    Ok(Some((typed(a)?, typed(b)?)))
}

/// `a` and `b` in one type, so that some samples can take their values from each.
pub(super) fn mixable(a: &Operand, b: &Operand) -> Result<(Operand, Operand)> {
    let nulls_like = |other: &Operand| Operand {
        array: new_null_array(other.array.data_type(), other.array.len()),
        ..other.clone()
    };
    let types = [a.array.data_type(), b.array.data_type()];
    Ok(match (a.kind(), b.kind()) {
        (_, None) => (a.clone(), nulls_like(a)),
        (None, _) => (nulls_like(b), b.clone()),
        _ if types[0] == types[1] && a.is_json == b.is_json => (a.clone(), b.clone()),
        // A float32 stays one, so that it still equals the literal that it was made from.
        _ if types.contains(&&DataType::Float32)
            && types.iter().all(|own| own.is_numeric() && **own != DataType::Float64) =>
        {
            (a.cast(&DataType::Float32)?, b.cast(&DataType::Float32)?)
        }
        _ => comparable(a, b)?.expect("neither is all null"),
    })
}

/// Fine enough for any time that an expression may spell.
fn time_type(column: &DataType) -> DataType {
    match column {
        DataType::Timestamp(TimeUnit::Nanosecond, _) | DataType::Duration(_) | DataType::Interval(_) => {
            column.clone()
        }
        DataType::Timestamp(_, zone) => DataType::Timestamp(TimeUnit::Microsecond, zone.clone()),
        DataType::Time32(_) | DataType::Time64(_) => DataType::Time64(TimeUnit::Nanosecond),
        _ => DataType::Timestamp(TimeUnit::Microsecond, None),
    }
}

/// A type that holds the times of both.
fn finer_time(a: &DataType, b: &DataType) -> Result<DataType> {
    use DataType::{Duration, Timestamp};
    Ok(match (time_type(a), time_type(b)) {
        (Timestamp(a, zone), Timestamp(b, other_zone)) => Timestamp(a.max(b), zone.or(other_zone)),
        (Duration(a), Duration(b)) => Duration(a.max(b)),
        (a, b) if a == b => a,
        _ => return Err(Error::usage(format!("{a} cannot be compared with {b}"))),
    })
}

/// How many digits of a decimal stand after its point.
pub(super) fn scale(number: &DataType) -> i8 {
    match number {
        DataType::Decimal32(_, scale)
        | DataType::Decimal64(_, scale)
        | DataType::Decimal128(_, scale)
        | DataType::Decimal256(_, scale) => *scale,
        _ => 0,
    }
}

/// Two operands of numbers in one type.
pub(super) fn numbers(a: &Operand, b: &Operand) -> Result<(Operand, Operand)> {
    let types = [a.array.data_type(), b.array.data_type()];
    if types.iter().any(|number| number.is_floating()) {
        // `score = 0.1` should hold for the float32 that is nearest to 0.1.
        let rounded = |value: &Operand, other: &DataType| match value.is_scalar && *other == DataType::Float32
        {
            true => value.cast(other)?.cast(&DataType::Float64),
            false => value.cast(&DataType::Float64),
        };
        return Ok((rounded(a, types[1])?.with_plain_floats(), rounded(b, types[0])?.with_plain_floats()));
    }
    let common = match scale(types[0]).max(scale(types[1])) {
        _ if types.iter().all(|number| number.is_signed_integer()) => DataType::Int64,
        scale => DataType::Decimal256(76, scale),
    };
    Ok((a.cast(&common)?, b.cast(&common)?))
}
