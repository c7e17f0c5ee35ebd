//! The narrowest type that holds the values of two others.

use std::collections::{BTreeMap, HashMap};

use arrow_schema::DataType::{self, *};

use super::{Column, Integers, Kind, Schema, TOKENIZER_KEY};
use crate::error::{Error, Result};

impl Schema {
    /// The schema of these samples followed by those of `later`.
    pub fn join(&self, later: &Self) -> Result<Self> {
        let mut unmatched: HashMap<&str, &Column> =
            later.columns.iter().map(|column| (column.name.as_str(), column)).collect();
        let optional = |column: &Column| Column { required: false, ..column.clone() };
        let mut columns = Vec::with_capacity(self.columns.len());
        for column in &self.columns {
            columns.push(match unmatched.remove(column.name.as_str()) {
                Some(other) => column.join(other)?,
                None => optional(column),
            });
        }
        let added = later.columns.iter().filter(|new| unmatched.contains_key(new.name.as_str()));
        columns.extend(added.map(optional));
        Ok(Self { metadata: agreed(&self.metadata, &later.metadata), ..Self::new(columns)? })
    }
}

fn agreed(a: &BTreeMap<String, String>, b: &BTreeMap<String, String>) -> BTreeMap<String, String> {
    let mut agreed = a.clone();
    agreed.retain(|key, value| b.get(key) == Some(value));
    agreed
}

impl Column {
    /// The narrowest type that holds the values of both.
    pub fn join(&self, later: &Self) -> Result<Self> {
        let tokenizers = self.metadata.get(TOKENIZER_KEY).zip(later.metadata.get(TOKENIZER_KEY));
        if tokenizers.is_some_and(|(earlier, later)| earlier != later) {
            Err(Error::Unsupported(format!(
                "column `{}` has the ids of another tokenizer than before",
                self.name
            )))
        } else if let Some(column) = self.widen(later) {
            Ok(column)
        } else if self.fits_json() && later.fits_json() {
            let required = self.required && later.required;
            Ok(Self { required, ..Self::new(&self.name, Kind::Json, Vec::new()) })
        } else {
            Err(Error::TypeConflict {
                column: self.name.clone(),
                earlier: self.to_string(),
                later: later.to_string(),
            })
        }
    }

    /// Whether JSON can stand for every value of this type, and have the same sample hash.
    pub fn fits_json(&self) -> bool {
        !self.plain().any(&|part| match &part.kind {
            Kind::Scalar(scalar) => !(matches!(scalar, Null | Boolean | Utf8) || is_number(scalar)),
            Kind::Struct => part.children.iter().any(|field| part.field(&field.name).is_none()),
            _ => false,
        })
    }

    /// The one field of a struct that has this name.
    pub(crate) fn field(&self, name: &str) -> Option<(usize, &Self)> {
        let mut named = self.children.iter().enumerate().filter(|(_, field)| field.name == name);
        named.next().filter(|_| named.next().is_none())
    }

    /// The join, where it needs no JSON text.
    fn widen(&self, other: &Self) -> Option<Self> {
        if self.is_null() || other.is_null() {
            let typed = if self.is_null() { other } else { self };
            return Some(Self { required: false, ..typed.clone().named(&self.name) });
        }
        let required = self.required && other.required;
        let joined = if self.kind == other.kind && self.is_json() == other.is_json() {
            let metadata = agreed(&self.metadata, &other.metadata);
            Self { metadata, ..self.widen_layer(other)? }
        } else {
            let (plain, other) = (self.plain(), other.plain());
            if plain.kind == other.kind || plain.is_null() || other.is_null() {
                plain.widen(&other)?
            } else {
                plain.widen_layer(&other)?
            }
        };
        Some(Self { required, ..joined })
    }

    fn widen_layer(&self, other: &Self) -> Option<Self> {
        let mut integers = self.integers.with(other.integers);
        let kind = match (&self.kind, &other.kind) {
            (a, b) if a == b => a.clone(),
            (Kind::Scalar(a), Kind::Scalar(b)) => Kind::Scalar(widen_scalar(a, b, integers)?),
            (Kind::List | Kind::FixedSizeList(_), Kind::List | Kind::FixedSizeList(_)) => Kind::List,
            _ => return None,
        };
        if kind == Kind::Scalar(Float64) {
            integers = Integers::default();
        }
        Some(Self { integers, ..Self::new(&self.name, kind, self.widen_children(other)?) })
    }

    fn widen_children(&self, other: &Self) -> Option<Vec<Self>> {
        if self.children.len() != other.children.len() {
            return None;
        }
        let pairs = || self.children.iter().zip(&other.children);
        if let Kind::Map { .. } = self.kind {
            // Writers differ in what they call the key and the value.
            let (entries, other) = (&self.children[0], &other.children[0]);
            let pairs = entries.children.iter().zip(&other.children);
            let children = pairs.map(|(a, b)| a.widen(b)).collect::<Option<_>>()?;
            Some(vec![Self { children, ..entries.clone() }])
        } else if self.kind != Kind::Struct || pairs().all(|(a, b)| a.name == b.name) {
            pairs().map(|(a, b)| a.widen(b)).collect()
        } else {
            let by_name = |field: &Self| self.field(&field.name)?.1.widen(other.field(&field.name)?.1);
            self.children.iter().map(by_name).collect()
        }
    }
}

fn is_number(scalar: &DataType) -> bool {
    scalar.is_integer() || scalar.is_floating()
}

fn widen_scalar(a: &DataType, b: &DataType, integers: Integers) -> Option<DataType> {
    let is_binary = |scalar| matches!(scalar, &Binary | &FixedSizeBinary(_));
    if is_binary(a) && is_binary(b) {
        return Some(Binary);
    }
    if !is_number(a) || !is_number(b) {
        return None;
    }
    let width = |scalar: &DataType| scalar.primitive_width().unwrap_or_default();
    if a.is_floating() != b.is_floating() {
        integers.fit_float().then_some(Float64)
    } else if a.is_unsigned_integer() == b.is_unsigned_integer() {
        Some(if width(a) >= width(b) { a.clone() } else { b.clone() })
    } else {
        let (unsigned, signed) = if a.is_unsigned_integer() { (a, b) } else { (b, a) };
        match width(signed).max(2 * width(unsigned)) {
            2 => Some(Int16),
            4 => Some(Int32),
            _ => integers.integer_type(),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn column(text: &str, value: i128) -> Column {
        Column { integers: Integers::of(value), ..Column::parse("x", text).unwrap() }
    }

    fn joined(a: &Column, b: &Column) -> Option<String> {
        a.join(b).ok().map(|column| column.to_string())
    }

    #[test]
    fn the_join_table() {
        for (a, b, expected) in [
            ("null", "large_string", Some("large_string")),
            ("uint8", "int8", Some("int16")),
            ("uint32", "int8", Some("int64")),
            ("int8", "float32", Some("float64")),
            ("float16", "float32", Some("float32")),
            ("string_view", "dictionary[int8]<string>", Some("string")),
            ("fixed_size_binary[2]", "large_binary", Some("binary")),
            ("list<null>", "large_list<bool>", Some("list<bool>")),
            ("fixed_size_list[2]<int8>", "fixed_size_list[3]<int16>", Some("list<int16>")),
            ("struct<a: int8, b: null>", "struct<b: bool, a: int16>", Some("struct<a: int16, b: bool>")),
            ("struct<a: int8>", "struct<a: int8, b: bool>", Some("json")),
            ("list<int8>", "list<string>", Some("json")),
            ("bool", "int8", Some("json")),
            ("binary", "string", None),
            ("timestamp[s]", "timestamp[ms]", None),
        ] {
            assert_eq!(joined(&column(a, 0), &column(b, 0)).as_deref(), expected, "{a} with {b}");
        }
    }

    #[test]
    fn integers_become_another_type_only_if_it_holds_every_one() {
        let (float, huge) = (column("float64", 0), column("uint64", 1 << 63));
        assert_eq!(joined(&column("int64", 1 << 53), &float).unwrap(), "float64");
        assert_eq!(joined(&column("int64", (1 << 53) + 1), &float).unwrap(), "json");
        assert_eq!(joined(&column("int64", 5), &huge).unwrap(), "uint64");
        assert_eq!(joined(&column("int64", -5), &huge).unwrap(), "json");
    }

    #[test]
    fn the_order_of_joins_does_not_matter() {
        let mut columns: Vec<Column> = [
            "null",
            "bool",
            "uint8",
            "int16",
            "uint32",
            "uint64",
            "int64",
            "float32",
            "float64",
            "string",
            "large_string",
            "dictionary[int8]<string>",
            "dictionary[int8]<null>",
            "json",
            "binary",
            "list<null>",
            "list<int8>",
            "list<json>",
            "list<string>",
            "fixed_size_list[2]<float16>",
            "struct<a: int8>",
            "struct<a: null>",
            "map<string, int8>",
        ]
        .map(|text| column(text, 0))
        .into();
        columns.extend([column("int8", -1), column("int64", 1 << 60), column("uint64", 1 << 63)]);
        let plain = |result: Result<Column>| result.ok().map(|column| column.plain());
        for a in &columns {
            for b in &columns {
                assert_eq!(plain(a.join(b)), plain(b.join(a)), "{a} {b}");
                for c in &columns {
                    let left = a.join(b).and_then(|ab| ab.join(c));
                    let right = b.join(c).and_then(|bc| a.join(&bc));
                    assert_eq!(plain(left), plain(right), "{a} {b} {c}");
                }
            }
        }
    }
}
