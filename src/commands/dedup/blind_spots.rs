//! Telling when a run could not have found what it looks for. A gate that passes for that reason is worse than none.

use std::collections::BTreeMap;

use arrow_array::cast::AsArray;
use arrow_array::types::Int64Type;
use arrow_schema::DataType;
use serde::{Deserialize, Serialize};
use shardctl_format::limits::MAX_COLUMNS;

use super::Rules;
use crate::base::text::{counted, listed};
use crate::expr::select::Values;

/// What values can be, in the order of their bits in [`ColumnFacts::kinds`]. Values of two kinds are never equal.
const KINDS: [&str; 6] = ["text", "numbers", "bytes", "lists", "objects", "other values"];
/// Columns that usually name a sample or its file, and so differ between two copies of it.
const NAMING_COLUMNS: [&str; 13] = [
    "path",
    "__key__",
    "__url__",
    "file_name",
    "filename",
    "file_path",
    "filepath",
    "id",
    "_id",
    "idx",
    "index",
    "uuid",
    "unnamed: 0",
];
/// Fewer rising numbers than this may be labels.
const SHORTEST_COUNTER: usize = 8;

#[derive(Clone, Copy, Default, Serialize, Deserialize)]
struct ColumnFacts {
    kinds: u8,
    /// Whether its integers rise from row to row. `None` until a batch was long enough to tell.
    rises: Option<bool>,
}

/// What the compared values of the inputs, or of the references, are like.
#[derive(Clone, Default, Serialize, Deserialize)]
pub(super) struct Profile {
    /// By the name of the column, or with `--on` by the position of the path.
    columns: BTreeMap<String, ColumnFacts>,
    pub samples: u64,
    /// The samples that have nothing to compare.
    pub blank: u64,
    /// The other references that cannot be looked for inside longer texts.
    pub too_short: u64,
}

impl Profile {
    pub fn of(selected: &[Values], rows: usize) -> Self {
        let facts = |values: &Values| {
            let integers = values.array.as_primitive_opt::<Int64Type>().map(|numbers| numbers.values());
            let rises = integers.is_some_and(|numbers| numbers.is_sorted_by(|a, b| a < b));
            (
                values.column.name.clone(),
                ColumnFacts {
                    kinds: kinds(values),
                    rises: Some(rises).filter(|rises| !rises || rows >= SHORTEST_COUNTER),
                },
            )
        };
        let blank = (0..rows).filter(|row| selected.iter().all(|values| is_blank(values, *row))).count();
        Self {
            columns: selected.iter().map(facts).collect(),
            samples: rows as u64,
            blank: blank as u64,
            too_short: 0,
        }
    }

    pub fn add(&mut self, other: &Self) {
        (self.samples, self.blank, self.too_short) =
            (self.samples + other.samples, self.blank + other.blank, self.too_short + other.too_short);
        for (name, facts) in &other.columns {
            if let Some(known) = self.columns.get_mut(name) {
                known.kinds |= facts.kinds;
                known.rises = [known.rises, facts.rises].into_iter().flatten().min();
            } else if self.columns.len() < MAX_COLUMNS {
                self.columns.insert(name.clone(), *facts);
            }
        }
    }

    pub fn usable(&self) -> u64 {
        self.samples.saturating_sub(self.blank + self.too_short)
    }

    fn filled(&self) -> impl Iterator<Item = (&String, &ColumnFacts)> {
        self.columns.iter().filter(|(_, facts)| facts.kinds != 0)
    }
}

pub(super) fn is_blank(values: &Values, row: usize) -> bool {
    values.is_empty(row)
        || values.array.as_string_opt::<i32>().is_some_and(|texts| texts.value(row).trim_start().is_empty())
}

fn kinds(values: &Values) -> u8 {
    let of_json = |text: &str| match text.trim_ascii_start().bytes().next() {
        Some(b'"') => 1,
        Some(b'[') => 1 << 3,
        Some(b'{') => 1 << 4,
        Some(b't' | b'f') => 1 << 5,
        Some(b'n') | None => 0,
        _ => 1 << 1,
    };
    match values.array.data_type() {
        _ if values.array.logical_null_count() == values.array.len() => 0,
        _ if values.column.is_json() => {
            values.array.as_string::<i32>().iter().flatten().fold(0, |all, text| all | of_json(text))
        }
        DataType::Utf8 => 1,
        number if number.is_numeric() => 1 << 1,
        DataType::Binary | DataType::FixedSizeBinary(_) => 1 << 2,
        DataType::List(_) | DataType::FixedSizeList(..) => 1 << 3,
        DataType::Struct(_) => 1 << 4,
        DataType::Map(..) => 1 << 3 | 1 << 4,
        _ => 1 << 5,
    }
}

fn named(kinds: u8) -> String {
    listed(KINDS.iter().enumerate().filter(|(bit, _)| kinds >> bit & 1 == 1).map(|(_, kind)| kind))
}

/// The warnings for references that few or no inputs could match.
pub(super) fn of_references(rules: &Rules, inputs: &Profile, references: &Profile) -> Vec<String> {
    let Profile { samples, blank, too_short, .. } = *references;
    if samples == 0 {
        return vec!["--against holds no sample, so nothing can match it".into()];
    }
    let mut warnings = Vec::new();
    if 2 * references.usable() < samples {
        let short = format!(
            ", and {too_short} are too short to look for inside longer texts (--no-containment compares only whole values)"
        );
        let short = if too_short > 0 { &short } else { "" };
        warnings
            .push(format!("of the {} in --against, {blank} are blank{short}", counted(samples, "sample")));
    } else if inputs.samples > 0 && inputs.blank == inputs.samples {
        warnings
            .push("the values to compare are blank in every input, so nothing can match --against".into());
    }
    let only_in = |one: &Profile, other: &Profile| {
        Vec::from_iter(
            one.filled()
                .filter(|(name, _)| other.columns.get(*name).is_none_or(|facts| facts.kinds == 0))
                .map(|(name, _)| format!("`{name}`")),
        )
    };
    let mut unshared = [only_in(inputs, references), only_in(references, inputs)].concat();
    unshared.sort();
    if rules.on.is_empty() && !unshared.is_empty() {
        let names = listed(unshared);
        warnings.push(format!("whole samples are compared, and only one side of --against has {names}: name the columns to compare with --on and --against-on"));
    }
    for (name, ours) in inputs.filled() {
        let Some(theirs) = references.columns.get(name).filter(|theirs| theirs.kinds != 0) else { continue };
        // With --near, everything but bytes counts as the text that it is written as.
        let can_match = ours.kinds & theirs.kinds != 0
            || rules.threshold.is_some() && (ours.kinds | theirs.kinds) & 1 << 2 == 0;
        if !can_match {
            let path = name.parse().ok().and_then(|position: usize| rules.on.get(position)).unwrap_or(name);
            let (ours, theirs) = (named(ours.kinds), named(theirs.kinds));
            let remedy = if rules.against_on.is_empty() {
                "--schema gives both one type"
            } else {
                "`convert --schema` gives one side the other's type"
            };
            warnings.push(format!("`{path}` holds {ours} in the inputs and {theirs} in --against, so nothing can match; {remedy}"));
        }
    }
    warnings
}

/// A warning if whole samples are compared for equality, and some column makes each of them unique.
pub(super) fn of_unique_columns(rules: &Rules, inputs: &Profile) -> Option<String> {
    let is_unique = |(name, facts): &(&String, &ColumnFacts)| {
        facts.rises == Some(true)
            || name.starts_with("__index_level_")
            || NAMING_COLUMNS.contains(&name.to_lowercase().as_str())
    };
    let (unique, others): (Vec<_>, Vec<_>) = inputs.filled().partition(is_unique);
    if !rules.on.is_empty() || rules.threshold.is_some() || unique.is_empty() || others.is_empty() {
        return None;
    }
    let mut content: Vec<&str> = others.iter().map(|(name, _)| name.as_str()).collect();
    // The same image may lie in the folders of two classes.
    if content == ["data", "label"] {
        content.pop();
    }
    let (unique, content) = (listed(unique.iter().map(|(name, _)| format!("`{name}`"))), content.join(","));
    Some(format!(
        "whole samples are compared, so two copies that differ only in {unique} are not found; --on {content} finds them"
    ))
}
