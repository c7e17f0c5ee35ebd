//! What the compared values on one side of `--against` are like.

use std::collections::{BTreeMap, HashSet};

use arrow_array::Array;
use arrow_array::cast::AsArray;
use arrow_cast::display::{ArrayFormatter, FormatOptions};
use arrow_schema::DataType;
use serde::{Deserialize, Serialize};
use shardctl_format::Column;
use shardctl_format::limits::MAX_COLUMNS;

use crate::base::text::listed;
use crate::expr::select::Values;

/// Values of two kinds are never equal. Each is one bit, in the order of [`KINDS`].
pub(super) type Kinds = u16;

const KINDS: [&str; 9] = [
    "text",
    "numbers",
    "bytes",
    "lists of text",
    "other lists",
    "objects",
    "dates",
    "timestamps",
    "other values",
];
const TEXT: Kinds = 1;
pub(super) const NUMBERS: Kinds = 1 << 1;
pub(super) const BYTES: Kinds = 1 << 2;
const LISTS_OF_TEXT: Kinds = 1 << 3;
const OTHER_LISTS: Kinds = 1 << 4;
const OBJECTS: Kinds = 1 << 5;
const DATES: Kinds = 1 << 6;
const TIMESTAMPS: Kinds = 1 << 7;
const OTHERS: Kinds = 1 << 8;

/// How many rows of each batch are looked at closely.
const LOOKED_AT: usize = 32;
const LONGEST_NAME: usize = 256;

#[derive(Clone, Default, Serialize, Deserialize)]
pub(super) struct Facts {
    pub kinds: Kinds,
    /// Whether every value was an integer or one word, as names and labels are.
    pub is_short: bool,
    /// Whether no short value came twice within a batch.
    pub is_distinct: bool,
    /// The short value that all rows have.
    pub constant: Option<String>,
    /// The same for the fields of a struct, such as an image's `bytes` and `path`.
    pub fields: BTreeMap<String, Facts>,
}

impl Facts {
    fn of(column: &Column, array: &dyn Array) -> Self {
        let (words, kinds) = (words(column, array), kinds(column, array));
        let different = words.iter().flatten().collect::<HashSet<_>>().len();
        let fields =
            array.as_struct_opt().into_iter().flat_map(|parts| column.children.iter().zip(parts.columns()));
        Self {
            kinds,
            is_short: words.is_some(),
            is_distinct: words.as_ref().is_none_or(|words| different == words.len()),
            constant: words.filter(|_| different == 1).and_then(|mut words| words.pop()),
            fields: fields.map(|(field, array)| (field.name.clone(), Self::of(field, array))).collect(),
        }
    }
}

/// Adds the facts of more rows to those in `known`.
fn merge(known: &mut BTreeMap<String, Facts>, more: &BTreeMap<String, Facts>) {
    for (name, more) in more {
        if let Some(facts) = known.get_mut(name) {
            facts.kinds |= more.kinds;
            facts.is_short &= more.is_short;
            facts.is_distinct &= more.is_distinct;
            facts.constant.take_if(|constant| more.constant.as_ref() != Some(constant));
            merge(&mut facts.fields, &more.fields);
        } else if known.len() < MAX_COLUMNS {
            known.insert(name.clone(), more.clone());
        }
    }
}

#[derive(Clone, Default, Serialize, Deserialize)]
pub(super) struct Profile {
    /// By the name of the column, or with `--on` by the position of the path.
    pub columns: BTreeMap<String, Facts>,
    pub samples: u64,
    /// The samples that have nothing to compare.
    pub blank: u64,
    /// The other references that cannot be looked for inside longer texts.
    pub too_short: u64,
}

impl Profile {
    pub fn of(selected: &[Values], rows: usize) -> Self {
        let facts = |values: &Values| (values.column.name.clone(), Facts::of(&values.column, &values.array));
        let blank = (0..rows).filter(|row| selected.iter().all(|values| is_blank(values, *row))).count();
        let columns = selected.iter().filter(|_| rows > 0).map(facts).collect();
        Self { columns, samples: rows as u64, blank: blank as u64, too_short: 0 }
    }

    pub fn add(&mut self, other: &Self) {
        self.samples += other.samples;
        self.blank += other.blank;
        self.too_short += other.too_short;
        merge(&mut self.columns, &other.columns);
    }

    pub fn usable(&self) -> u64 {
        self.samples.saturating_sub(self.blank + self.too_short)
    }

    /// The columns in which some sample has a value.
    pub fn filled(&self) -> impl Iterator<Item = (&String, &Facts)> {
        self.columns.iter().filter(|(_, facts)| facts.kinds != 0)
    }
}

pub(super) fn is_blank(values: &Values, row: usize) -> bool {
    values.is_empty(row)
        || values.array.as_string_opt::<i32>().is_some_and(|texts| texts.value(row).trim_start().is_empty())
}

/// The first values as text, if each is an integer or one word.
fn words(column: &Column, array: &dyn Array) -> Option<Vec<String>> {
    let rows = (0..array.len().min(LOOKED_AT)).filter(|row| array.is_valid(*row));
    if let Some(texts) = array.as_string_opt::<i32>().filter(|_| !column.is_json()) {
        let is_word = |text: &&str| text.len() <= LONGEST_NAME && !text.contains(char::is_whitespace);
        return rows.map(|row| Some(texts.value(row)).filter(is_word).map(str::to_owned)).collect();
    }
    let numbers = array
        .data_type()
        .is_integer()
        .then(|| ArrayFormatter::try_new(array, &FormatOptions::new()).ok())??;
    Some(rows.map(|row| numbers.value(row).to_string()).collect())
}

fn kinds(column: &Column, array: &dyn Array) -> Kinds {
    let of_json = |text: &str| match text.trim_ascii_start().bytes().next() {
        Some(b'"') => TEXT,
        Some(b'[') => LISTS_OF_TEXT | OTHER_LISTS,
        Some(b'{') => OBJECTS,
        Some(b't' | b'f') => OTHERS,
        Some(b'n') | None => 0,
        _ => NUMBERS,
    };
    match array.data_type() {
        _ if array.logical_null_count() == array.len() => 0,
        _ if column.is_json() => {
            array.as_string::<i32>().iter().flatten().fold(0, |all, text| all | of_json(text))
        }
        DataType::Utf8 => TEXT,
        number if number.is_numeric() => NUMBERS,
        DataType::Binary | DataType::FixedSizeBinary(_) => BYTES,
        DataType::List(item) | DataType::FixedSizeList(item, _) => match item.data_type() {
            _ if column.children.iter().any(|item| item.is_json() || item.is_null()) => {
                LISTS_OF_TEXT | OTHER_LISTS
            }
            DataType::Utf8 => LISTS_OF_TEXT,
            _ => OTHER_LISTS,
        },
        DataType::Struct(_) => OBJECTS,
        DataType::Map(..) => OTHER_LISTS | OBJECTS,
        DataType::Date32 | DataType::Date64 => DATES,
        DataType::Timestamp(..) => TIMESTAMPS,
        _ => OTHERS,
    }
}

pub(super) fn named(kinds: Kinds) -> String {
    listed(KINDS.iter().enumerate().filter(|(bit, _)| kinds >> bit & 1 == 1).map(|(_, kind)| kind))
}
