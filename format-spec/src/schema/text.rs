//! Types as text: `timestamp[us,UTC]`, `list<int64>`, `struct<x: float32, "y z": json>`.

use std::fmt;
use std::str::FromStr;

use arrow_array::types::{
    Decimal32Type, Decimal64Type, Decimal128Type, Decimal256Type,
    validate_decimal_precision_and_scale as check_decimal,
};
use arrow_schema::DataType::{self, *};
use arrow_schema::{IntervalUnit, TimeUnit};

use super::{Column, Kind};
use crate::error::{Error, Result};
use crate::limits::MAX_TYPE_DEPTH;

/// The kinds that have no free parameter.
static NAMED: [(&str, Kind); 36] = [
    ("null", Kind::Scalar(Null)),
    ("bool", Kind::Scalar(Boolean)),
    ("int8", Kind::Scalar(Int8)),
    ("int16", Kind::Scalar(Int16)),
    ("int32", Kind::Scalar(Int32)),
    ("int64", Kind::Scalar(Int64)),
    ("uint8", Kind::Scalar(UInt8)),
    ("uint16", Kind::Scalar(UInt16)),
    ("uint32", Kind::Scalar(UInt32)),
    ("uint64", Kind::Scalar(UInt64)),
    ("float16", Kind::Scalar(Float16)),
    ("float32", Kind::Scalar(Float32)),
    ("float64", Kind::Scalar(Float64)),
    ("string", Kind::Scalar(Utf8)),
    ("large_string", Kind::Scalar(LargeUtf8)),
    ("string_view", Kind::Scalar(Utf8View)),
    ("binary", Kind::Scalar(Binary)),
    ("large_binary", Kind::Scalar(LargeBinary)),
    ("binary_view", Kind::Scalar(BinaryView)),
    ("date32", Kind::Scalar(Date32)),
    ("date64", Kind::Scalar(Date64)),
    ("time32[s]", Kind::Scalar(Time32(TimeUnit::Second))),
    ("time32[ms]", Kind::Scalar(Time32(TimeUnit::Millisecond))),
    ("time64[us]", Kind::Scalar(Time64(TimeUnit::Microsecond))),
    ("time64[ns]", Kind::Scalar(Time64(TimeUnit::Nanosecond))),
    ("interval[year_month]", Kind::Scalar(Interval(IntervalUnit::YearMonth))),
    ("interval[day_time]", Kind::Scalar(Interval(IntervalUnit::DayTime))),
    ("interval[month_day_nano]", Kind::Scalar(Interval(IntervalUnit::MonthDayNano))),
    ("json", Kind::Json),
    ("list", Kind::List),
    ("large_list", Kind::LargeList),
    ("list_view", Kind::ListView),
    ("large_list_view", Kind::LargeListView),
    ("struct", Kind::Struct),
    ("map", Kind::Map { sorted: false }),
    ("map[sorted]", Kind::Map { sorted: true }),
];

const UNITS: [(&str, TimeUnit); 4] = [
    ("s", TimeUnit::Second),
    ("ms", TimeUnit::Millisecond),
    ("us", TimeUnit::Microsecond),
    ("ns", TimeUnit::Nanosecond),
];

fn unit_name(unit: TimeUnit) -> &'static str {
    UNITS.iter().find(|(_, known)| *known == unit).map_or("", |(name, _)| name)
}

impl fmt::Display for Kind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Scalar(Timestamp(unit, None)) => write!(f, "timestamp[{}]", unit_name(*unit)),
            Self::Scalar(Timestamp(unit, Some(zone))) => {
                write!(f, "timestamp[{},{zone}]", unit_name(*unit))
            }
            Self::Scalar(Duration(unit)) => write!(f, "duration[{}]", unit_name(*unit)),
            Self::Scalar(FixedSizeBinary(size)) => write!(f, "fixed_size_binary[{size}]"),
            Self::Scalar(Decimal32(digits, scale)) => write!(f, "decimal32[{digits},{scale}]"),
            Self::Scalar(Decimal64(digits, scale)) => write!(f, "decimal64[{digits},{scale}]"),
            Self::Scalar(Decimal128(digits, scale)) => write!(f, "decimal128[{digits},{scale}]"),
            Self::Scalar(Decimal256(digits, scale)) => write!(f, "decimal256[{digits},{scale}]"),
            Self::FixedSizeList(size) => write!(f, "fixed_size_list[{size}]"),
            Self::Dictionary(keys) => write!(f, "dictionary[{}]", Self::Scalar(keys.clone())),
            Self::RunEndEncoded(ends) => {
                write!(f, "run_end_encoded[{}]", Self::Scalar(ends.clone()))
            }
            _ => {
                let named = NAMED.iter().find(|(_, kind)| kind == self);
                f.write_str(named.map_or("unsupported", |(name, _)| name))
            }
        }
    }
}

impl FromStr for Kind {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let named = NAMED.iter().find(|(name, _)| *name == text).map(|(_, kind)| kind.clone());
        named
            .or_else(|| with_parameters(text))
            .ok_or_else(|| Error::Unsupported(format!("`{text}` is not a type")))
    }
}

fn with_parameters(text: &str) -> Option<Kind> {
    let (name, parameters) = text.strip_suffix(']')?.split_once('[')?;
    let (first, second) = match parameters.split_once(',') {
        Some((first, second)) => (first.trim(), Some(second.trim())),
        None => (parameters.trim(), None),
    };
    let unit = || UNITS.iter().find(|(name, _)| *name == first).map(|(_, unit)| *unit);
    let size = || first.parse().ok().filter(|size: &i32| *size >= 0);
    let scalar = |fits: fn(&DataType) -> bool| {
        NAMED.iter().find_map(|(name, kind)| match kind {
            Kind::Scalar(scalar) if *name == first && fits(scalar) => Some(scalar.clone()),
            _ => None,
        })
    };
    Some(match (name, second) {
        ("timestamp", zone) => Kind::Scalar(Timestamp(unit()?, zone.map(Into::into))),
        ("duration", None) => Kind::Scalar(Duration(unit()?)),
        ("fixed_size_binary", None) => Kind::Scalar(FixedSizeBinary(size()?)),
        ("fixed_size_list", None) => Kind::FixedSizeList(size()?),
        ("dictionary", None) => Kind::Dictionary(scalar(DataType::is_dictionary_key_type)?),
        ("run_end_encoded", None) => Kind::RunEndEncoded(scalar(DataType::is_run_ends_type)?),
        (_, Some(scale)) => Kind::Scalar(decimal(name, first.parse().ok()?, scale.parse().ok()?)?),
        _ => return None,
    })
}

fn decimal(name: &str, digits: u8, scale: i8) -> Option<DataType> {
    let (checked, decimal) = match name {
        "decimal32" => (check_decimal::<Decimal32Type>(digits, scale), Decimal32(digits, scale)),
        "decimal64" => (check_decimal::<Decimal64Type>(digits, scale), Decimal64(digits, scale)),
        "decimal128" => (check_decimal::<Decimal128Type>(digits, scale), Decimal128(digits, scale)),
        "decimal256" => (check_decimal::<Decimal256Type>(digits, scale), Decimal256(digits, scale)),
        _ => return None,
    };
    checked.ok().map(|()| decimal)
}

impl From<Kind> for String {
    fn from(kind: Kind) -> Self {
        kind.to_string()
    }
}

impl TryFrom<String> for Kind {
    type Error = Error;

    fn try_from(text: String) -> Result<Self> {
        text.parse()
    }
}

fn is_bare(character: char) -> bool {
    character.is_alphanumeric() || character == '_'
}

impl fmt::Display for Column {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let children = match self.kind {
            Kind::Scalar(_) | Kind::Json => return write!(f, "{}", self.kind),
            Kind::Map { .. } => &self.children[0].children,
            _ => &self.children,
        };
        write!(f, "{}<", self.kind)?;
        for (position, child) in children.iter().enumerate() {
            if position > 0 {
                f.write_str(", ")?;
            }
            match (&self.kind, child.name.as_str()) {
                (Kind::Struct, name) if !name.is_empty() && name.chars().all(is_bare) => {
                    write!(f, "{name}: ")?;
                }
                (Kind::Struct, name) => write!(f, "{}: ", serde_json::Value::from(name))?,
                _ => {}
            }
            write!(f, "{child}")?;
        }
        f.write_str(">")
    }
}

impl Column {
    /// The column called `name` whose type displays as `text`.
    pub fn parse(name: &str, text: &str) -> Result<Self> {
        let mut parser = Parser { whole: text, rest: text };
        let column = parser.column(1)?.named(name);
        if !parser.rest.trim().is_empty() {
            return Err(parser.expected("the end"));
        }
        Ok(column)
    }
}

struct Parser<'a> {
    whole: &'a str,
    rest: &'a str,
}

impl<'a> Parser<'a> {
    fn column(&mut self, depth: usize) -> Result<Column> {
        if depth > MAX_TYPE_DEPTH {
            return Err(Error::Unsupported(format!("the type has more than {MAX_TYPE_DEPTH} levels")));
        }
        let mut head = self.word().to_owned();
        if self.eat('[') {
            let (parameters, rest) = self.rest.split_once(']').ok_or_else(|| self.expected("`]`"))?;
            (head, self.rest) = (format!("{head}[{parameters}]"), rest);
        }
        let kind: Kind = head.parse()?;
        if matches!(kind, Kind::Scalar(_) | Kind::Json) {
            return Ok(Column::new("item", kind, Vec::new()));
        }
        self.expect('<')?;
        let column = match kind {
            Kind::Struct => Column::new("item", kind, self.fields(depth)?),
            Kind::Map { .. } => {
                let key = self.column(depth + 2)?;
                self.expect(',')?;
                Column { kind, ..Column::map("item", key, self.column(depth + 2)?) }
            }
            Kind::Dictionary(_) | Kind::RunEndEncoded(_) => {
                Column::new("item", kind, vec![self.column(depth + 1)?.named("values")])
            }
            _ => Column::new("item", kind, vec![self.column(depth + 1)?]),
        };
        self.expect('>')?;
        Ok(column)
    }

    fn fields(&mut self, depth: usize) -> Result<Vec<Column>> {
        let mut fields = Vec::new();
        while !self.rest.trim_start().starts_with('>') {
            if !fields.is_empty() {
                self.expect(',')?;
            }
            let name = self.name()?;
            self.expect(':')?;
            fields.push(self.column(depth + 1)?.named(&name));
        }
        Ok(fields)
    }

    fn name(&mut self) -> Result<String> {
        if !self.rest.trim_start().starts_with('"') {
            return Ok(self.word().to_owned());
        }
        let mut strings = serde_json::Deserializer::from_str(self.rest).into_iter::<String>();
        let name = strings.next().and_then(Result::ok).ok_or_else(|| self.expected("a name"))?;
        self.rest = &self.rest[strings.byte_offset()..];
        Ok(name)
    }

    fn word(&mut self) -> &'a str {
        let text = self.rest.trim_start();
        let word;
        (word, self.rest) = text.split_at(text.find(|c| !is_bare(c)).unwrap_or(text.len()));
        word
    }

    fn eat(&mut self, sign: char) -> bool {
        self.rest.trim_start().strip_prefix(sign).inspect(|rest| self.rest = rest).is_some()
    }

    fn expect(&mut self, sign: char) -> Result<()> {
        if self.eat(sign) { Ok(()) } else { Err(self.expected(&format!("`{sign}`"))) }
    }

    fn expected(&self, what: &str) -> Error {
        let read = &self.whole[..self.whole.len() - self.rest.len()];
        Error::Unsupported(format!("in the type `{}`: expected {what} after `{read}`", self.whole))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn types_read_back_from_their_text_and_from_arrow() {
        for text in [
            "timestamp[us,Europe/Oslo]",
            "decimal128[10,-2]",
            "fixed_size_list[3]<float32>",
            "dictionary[uint8]<large_string>",
            "run_end_encoded[int16]<binary_view>",
            "map[sorted]<string, list<json>>",
            r#"struct<a: int8, "b, \"c\"": struct<>, "": duration[ms]>"#,
        ] {
            let column = Column::parse("x", text).unwrap();
            assert_eq!(column.to_string(), text);
            assert_eq!(Column::from_arrow(&column.to_arrow()).unwrap(), column);
        }
    }

    #[test]
    fn malformed_types_are_refused() {
        let deep = "list<".repeat(100_000);
        for text in [
            "",
            "int",
            "list",
            "list<int8",
            "int8>",
            "struct<a>",
            "struct<a: int8",
            "map<int8>",
            "decimal32[20,0]",
            "dictionary[string]<int8>",
            "fixed_size_binary[-1]",
            &deep,
        ] {
            assert!(Column::parse("x", text).is_err(), "{text}");
        }
    }
}
