//! Columns and their types.

mod arrow;
mod join;
mod text;

use std::collections::{BTreeMap, HashSet};
use std::sync::Arc;

use arrow_schema::{DataType, SchemaRef};
use serde::{Deserialize, Serialize};

use crate::error::{Error, Result};
use crate::limits::{MAX_COLUMNS, MAX_FIXED_BYTES, MAX_TYPE_DEPTH};

/// The name of the column of token ids.
pub const TOKENS: &str = "tokens";
/// The key, in the metadata of a column of token ids, of the hash of the tokenizer's file.
pub const TOKENIZER_KEY: &str = "shardctl:tokenizer";

/// The columns of a dataset, in the order in which they first appeared.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Schema {
    /// No two have the same name.
    pub columns: Vec<Column>,
    /// What the input's own schema carried, such as the names of class labels.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub metadata: BTreeMap<String, String>,
}

/// A column, or a part of a nested one. It displays as its type, such as `list<int64>`.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Column {
    /// Any text.
    pub name: String,
    /// The outermost layer of the type.
    #[serde(rename = "type")]
    pub kind: Kind,
    /// Whether the input declared that there are no nulls.
    #[serde(default, skip_serializing_if = "is_default")]
    pub required: bool,
    /// What is known of the values, if they are integers.
    #[serde(default, skip_serializing_if = "is_default")]
    pub integers: Integers,
    /// Arrow's field metadata.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub metadata: BTreeMap<String, String>,
    /// The fields of a struct, or the one column that any other nested kind wraps.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub children: Vec<Column>,
}

/// One layer of a type.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(into = "String", try_from = "String")]
#[non_exhaustive]
pub enum Kind {
    /// An Arrow type without children.
    Scalar(DataType),
    /// JSON text.
    Json,
    /// Arrow's list.
    List,
    /// Arrow's list with 64-bit offsets.
    LargeList,
    /// Arrow's list view.
    ListView,
    /// Arrow's list view with 64-bit offsets.
    LargeListView,
    /// A list of this many items.
    FixedSizeList(i32),
    /// Named fields.
    Struct,
    /// Its child is a struct of a key and a value.
    Map {
        /// Whether the input declared the keys sorted.
        sorted: bool,
    },
    /// Dictionary encoding, with keys of this type.
    Dictionary(DataType),
    /// Run-end encoding, with run ends of this type.
    RunEndEncoded(DataType),
}

/// The facts about a column's integers that decide which other types can hold them.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Integers {
    #[serde(skip_serializing_if = "is_default")]
    negative: bool,
    #[serde(skip_serializing_if = "is_default")]
    over_53_bits: bool,
    #[serde(skip_serializing_if = "is_default")]
    over_63_bits: bool,
}

fn is_default<T: Default + PartialEq>(value: &T) -> bool {
    *value == T::default()
}

impl Integers {
    /// The facts about one integer.
    pub fn of(value: i128) -> Self {
        Self {
            negative: value < 0,
            over_53_bits: value.unsigned_abs() > 1 << 53,
            over_63_bits: value > i64::MAX.into(),
        }
    }

    /// The facts about the integers of both.
    #[must_use]
    pub fn with(self, other: Self) -> Self {
        Self {
            negative: self.negative | other.negative,
            over_53_bits: self.over_53_bits | other.over_53_bits,
            over_63_bits: self.over_63_bits | other.over_63_bits,
        }
    }

    /// The 64-bit integer type that holds them all, if there is one.
    pub fn integer_type(self) -> Option<DataType> {
        match (self.over_63_bits, self.negative) {
            (false, _) => Some(DataType::Int64),
            (true, false) => Some(DataType::UInt64),
            (true, true) => None,
        }
    }

    /// Whether `float64` holds them all exactly.
    pub fn fit_float(self) -> bool {
        !self.over_53_bits
    }
}

impl Column {
    /// A nullable column without metadata.
    pub fn new(name: impl Into<String>, kind: Kind, children: Vec<Self>) -> Self {
        Self {
            name: name.into(),
            kind,
            required: false,
            integers: Integers::default(),
            metadata: BTreeMap::new(),
            children,
        }
    }

    /// Whether the type is `null`.
    pub fn is_null(&self) -> bool {
        self.kind == Kind::Scalar(DataType::Null)
    }

    /// Whether the values are JSON text, in whichever string type.
    pub fn is_json(&self) -> bool {
        self.kind == Kind::Json
            || matches!(self.kind, Kind::Scalar(DataType::LargeUtf8 | DataType::Utf8View))
                && arrow::names_json(&self.metadata)
    }

    /// The type in which blocks hold this column's values.
    #[must_use]
    pub fn plain(&self) -> Self {
        let child = |name: &str| vec![self.children[0].plain().named(name)];
        let (kind, children) = match &self.kind {
            _ if self.is_json() => (Kind::Json, Vec::new()),
            Kind::Scalar(DataType::LargeUtf8 | DataType::Utf8View) => {
                (Kind::Scalar(DataType::Utf8), Vec::new())
            }
            Kind::Scalar(DataType::LargeBinary | DataType::BinaryView) => {
                (Kind::Scalar(DataType::Binary), Vec::new())
            }
            Kind::Scalar(_) | Kind::Json | Kind::Struct => {
                (self.kind.clone(), self.children.iter().map(Self::plain).collect())
            }
            Kind::List | Kind::LargeList | Kind::ListView | Kind::LargeListView => {
                (Kind::List, child("item"))
            }
            Kind::FixedSizeList(_) => (self.kind.clone(), child("item")),
            Kind::Map { .. } => {
                let pair = &self.children[0].children;
                return Self::map(&self.name, pair[0].plain(), pair[1].plain());
            }
            Kind::Dictionary(_) | Kind::RunEndEncoded(_) => {
                return self.children[0].plain().named(&self.name);
            }
        };
        Self { integers: self.integers, ..Self::new(&self.name, kind, children) }
    }

    /// The same column under another name.
    #[must_use]
    pub fn named(self, name: &str) -> Self {
        Self { name: name.to_owned(), ..self }
    }

    fn map(name: &str, key: Self, value: Self) -> Self {
        let pair = vec![Self { required: true, ..key.named("key") }, value.named("value")];
        let entries = Self { required: true, ..Self::new("entries", Kind::Struct, pair) };
        Self::new(name, Kind::Map { sorted: false }, vec![entries])
    }

    /// Whether `test` holds for this column or for any part of it.
    pub fn any(&self, test: &impl Fn(&Self) -> bool) -> bool {
        test(self) || self.children.iter().any(|child| child.any(test))
    }

    /// About the room that every value takes, even a null. It is at least 1.
    pub(crate) fn fixed_bytes(&self) -> u64 {
        let children = || self.children.iter().map(Self::fixed_bytes).fold(0, u64::saturating_add);
        let bytes = match &self.kind {
            Kind::Scalar(DataType::FixedSizeBinary(bytes)) => bytes.unsigned_abs().into(),
            Kind::Scalar(scalar) => scalar.primitive_width().unwrap_or(1) as u64,
            Kind::FixedSizeList(items) => children().saturating_mul(items.unsigned_abs().into()),
            Kind::Struct | Kind::Dictionary(_) | Kind::RunEndEncoded(_) => children(),
            _ => 1,
        };
        bytes.max(1)
    }

    /// Everything else in this crate relies on the shape that this checks.
    fn check(&self, depth: usize) -> Result<(), String> {
        if depth > MAX_TYPE_DEPTH {
            return Err(format!("its type is nested more than {MAX_TYPE_DEPTH} levels deep"));
        }
        let fits = match (&self.kind, self.children.as_slice()) {
            (Kind::Scalar(_) | Kind::Json, children) => children.is_empty(),
            (Kind::Struct, _) => true,
            (Kind::Map { .. }, [entries]) => entries.kind == Kind::Struct && entries.children.len() == 2,
            (_, children) => children.len() == 1,
        };
        if !fits {
            return Err(format!("its type `{}` has the wrong children", self.kind));
        }
        self.children.iter().try_for_each(|child| child.check(depth + 1))?;
        if self.fixed_bytes() > MAX_FIXED_BYTES {
            return Err("its type has a fixed size of over 1 GiB".to_owned());
        }
        Ok(())
    }
}

impl Schema {
    /// A schema of these columns, if they are within the format's limits.
    pub fn new(columns: Vec<Column>) -> Result<Self> {
        let schema = Self { columns, metadata: BTreeMap::new() };
        schema.check()?;
        Ok(schema)
    }

    /// The schema that reads back as `arrow`.
    pub fn from_arrow(arrow: &arrow_schema::Schema) -> Result<Self> {
        let columns = arrow.fields().iter().map(|field| Column::from_arrow(field));
        let schema = Self::new(columns.collect::<Result<_>>()?)?;
        Ok(Self { metadata: arrow.metadata().clone().into(), ..schema })
    }

    /// The Arrow schema of the batches that a reader gets.
    pub fn to_arrow(&self) -> SchemaRef {
        let fields: Vec<_> = self.columns.iter().map(Column::to_arrow).collect();
        Arc::new(arrow_schema::Schema::new(fields).with_metadata(self.metadata.clone()))
    }

    /// The column of this name.
    pub fn column(&self, name: &str) -> Option<&Column> {
        self.columns.iter().find(|column| column.name == name)
    }

    /// The same columns in their [plain](Column::plain) types.
    #[must_use]
    pub fn plain(&self) -> Self {
        Self { columns: self.columns.iter().map(Column::plain).collect(), metadata: BTreeMap::new() }
    }

    pub(crate) fn check(&self) -> Result<()> {
        if self.columns.len() > MAX_COLUMNS {
            return Err(Error::Unsupported(format!("there are more than {MAX_COLUMNS} columns")));
        }
        let mut names = HashSet::new();
        for column in &self.columns {
            let name = &column.name;
            if !names.insert(name) {
                return Err(Error::Unsupported(format!("two columns are named `{name}`")));
            }
            column.check(1).map_err(|why| Error::Unsupported(format!("column `{name}`: {why}")))?;
        }
        Ok(())
    }
}
