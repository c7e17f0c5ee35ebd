//! The figures of one column, made from its tally.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use arrow_schema::DataType;
use serde::{Serialize, Serializer};
use shardctl_format::{Column, Kind, TOKENIZER_KEY};
use xxhash_rust::xxh3::xxh3_64;

use super::counter::{Counted, Counter, Hashed, Preview};
use super::json::Members;
use super::numbers::{Numbers, Spread};
use super::scale::{Scale, Shown};
use super::tally::{NOT_MEDIA, Tally};
use crate::dataset::meanings::ClassNames;

/// How many of the commonest values are listed, unless they are classes.
const LISTED: usize = 10;
/// Integers with more different values are taken for amounts and not for classes, unless their classes have names.
const MOST_UNNAMED_CLASSES: u64 = 20;

/// A column, or a field inside one. The keys are those of `--json`.
#[derive(Default, Serialize)]
pub(super) struct ColumnStats {
    pub name: String,
    #[serde(rename = "type")]
    pub type_name: String,
    /// The values that are not null.
    pub count: u64,
    pub nulls: u64,
    pub distinct: u64,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub nan: Option<u64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub infinite: Option<u64>,
    #[serde(flatten)]
    pub numbers: Option<Spread>,
    #[serde(flatten)]
    pub texts: Option<TextRange>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub length: Option<Length>,
    /// The size of all texts in UTF-8.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub bytes: Option<u64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub tokens: Option<u64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub top: Option<Counts>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub balance: Option<Balance>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub formats: Option<Counts>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub width: Option<Spread>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub height: Option<Spread>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub sizes: Option<Counts>,
    /// Of JSON values.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub types: Option<Counts>,
    /// Of JSON objects that have too many for each to be a field.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub keys: Option<Counts>,
    /// The keys of the figures that are estimates.
    pub estimated: Vec<String>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub fields: Vec<ColumnStats>,
}

#[derive(Serialize)]
pub(super) struct TextRange {
    min: Shown,
    max: Shown,
}

#[derive(Serialize)]
pub(super) struct Length {
    pub unit: &'static str,
    /// The values of length zero.
    pub empty: u64,
    #[serde(flatten)]
    pub spread: Spread,
}

#[derive(Serialize)]
pub(super) struct Balance {
    /// The count of the largest class, divided by that of the smallest.
    pub ratio: f64,
    /// The classes that have a name and no sample.
    pub missing: Vec<String>,
}

/// The commonest values of something. It is serialized as those that are listed.
pub(super) struct Counts {
    /// The commonest first. Those beyond the listed ones serve comparisons.
    pub rows: Vec<Common>,
    /// Whether these are all values, and stand for classes. If so, all are listed.
    pub are_classes: bool,
    /// No other value occurs more often than this.
    pub most_unlisted: u64,
    /// What the counts are shares of.
    pub total: u64,
    pub is_estimate: bool,
}

#[derive(Serialize)]
pub(super) struct Common {
    pub value: Shown,
    pub count: u64,
    /// The name of the class.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub label: Option<String>,
    /// Whether `value` is only the start of the value, or a description.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    truncated: bool,
    /// The same for the same value in another dataset.
    #[serde(skip)]
    pub identity: u64,
}

impl Serialize for Counts {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_seq(self.listed())
    }
}

impl Counts {
    pub fn listed(&self) -> &[Common] {
        &self.rows[..if self.are_classes { self.rows.len() } else { self.rows.len().min(LISTED) }]
    }

    /// `describe` gives the value and the identity of a key, and whether the value is truncated.
    fn new<K>(counted: &Counted<K>, total: u64, describe: impl Fn(&K) -> (Shown, u64, bool)) -> Self {
        let row = |(key, count): &(K, u64)| {
            let (value, identity, truncated) = describe(key);
            Common { value, count: *count, label: None, truncated, identity }
        };
        let &Counted { distinct, most_unlisted, is_estimate, .. } = counted;
        // Ids and texts are not classes, however few there are.
        let are_classes = !is_estimate && most_unlisted == 0 && distinct * 2 <= total;
        Self { rows: counted.top.iter().map(row).collect(), are_classes, most_unlisted, total, is_estimate }
    }

    /// The commonest values of `counter`, and how many different ones it has.
    fn of_hashed(counter: Counter<Hashed>, total: u64, show: fn(&Preview) -> Shown) -> (Self, u64) {
        let counted = counter.finish(|a, b| a.preview.cmp(&b.preview).then(a.cmp(b)));
        let describe = |value: &Hashed| (show(&value.preview), value.hash, value.preview.is_cut);
        (Self::new(&counted, total, describe), counted.distinct)
    }

    fn of_kinds(kinds: &BTreeMap<&str, u64>) -> Self {
        let mut top = Vec::from_iter(kinds.iter().map(|(kind, count)| (*kind, *count)));
        top.sort_by_key(|(_, count)| Reverse(*count));
        let counted = Counted { distinct: top.len() as u64, top, most_unlisted: 0, is_estimate: false };
        let describe = |kind: &&str| (Shown::word(kind), xxh3_64(kind.as_bytes()), false);
        Self { are_classes: true, ..Self::new(&counted, kinds.values().sum(), describe) }
    }
}

fn show_word(preview: &Preview) -> Shown {
    Shown::word(&format!("{}{}", preview.text, if preview.is_cut { "…" } else { "" }))
}

/// In quotes for people, so that they see spaces and empty texts.
fn show_text(preview: &Preview) -> Shown {
    let text = show_word(preview).text;
    Shown::new(&text, format!("\"{text}\""))
}

fn show_json(preview: &Preview) -> Shown {
    match serde_json::from_str::<Box<serde_json::value::RawValue>>(&preview.text.replace(['\n', '\r'], " ")) {
        Ok(json) if !preview.is_cut => Shown::new(&json, json.get()),
        _ => show_word(preview),
    }
}

/// Where a tally belongs.
pub(super) struct Place<'a> {
    pub name: String,
    /// The column in the dataset's own type. `None` inside JSON.
    pub column: Option<&'a Column>,
    /// How many values there would be without any null.
    pub slots: u64,
    pub class_names: &'a ClassNames,
}

impl ColumnStats {
    pub fn new(tally: Tally, place: &Place) -> Self {
        let plain = place.column.map(Column::plain);
        let kind = plain.as_ref().map_or(&Kind::Json, |plain| &plain.kind);
        let mut stats = Self {
            name: place.name.clone(),
            type_name: place.column.map_or_else(|| "json".to_owned(), Column::to_string),
            count: tally.count,
            nulls: place.slots.saturating_sub(tally.count),
            bytes: (*kind == Kind::Scalar(DataType::Utf8)).then_some(tally.text_bytes),
            texts: tally.range.map(|(min, max)| TextRange { min: show_text(&min), max: show_text(&max) }),
            ..Self::default()
        };
        let is_binary = matches!(kind, Kind::Scalar(DataType::Binary | DataType::FixedSizeBinary(_)));
        let show = match kind {
            Kind::Scalar(DataType::Utf8) => show_text,
            _ if is_binary => show_word,
            _ => show_json,
        };
        stats.set_values(tally.numbers, tally.values, plain.as_ref().and_then(Scale::of), show);
        if !matches!(kind, Kind::Scalar(_) | Kind::Json) || stats.count == 0 {
            stats.top = None;
        }
        if tally.members.is_none() && tally.children.is_empty() {
            stats.set_balance(place.class_names.get(&place.name.replace("[]", "")));
        }

        let of_lists = Length::new(tally.list_lengths, "items");
        let items =
            of_lists.as_ref().and_then(|length| u64::try_from(length.spread.total?).ok()).unwrap_or(0);
        let of_others = Length::new(tally.lengths, if is_binary { "bytes" } else { "characters" });
        // JSON may have both strings and arrays.
        stats.length =
            of_lists.into_iter().chain(of_others).max_by_key(|length| length.spread.distribution.count());
        stats.tokens =
            place.column.filter(|column| column.metadata.contains_key(TOKENIZER_KEY)).map(|_| items);

        if is_binary && tally.kinds.keys().any(|format| *format != NOT_MEDIA) {
            stats.formats = Some(Counts::of_kinds(&tally.kinds));
        } else if *kind == Kind::Json && tally.count > 0 {
            stats.types = Some(Counts::of_kinds(&tally.kinds));
        }
        if let Some(images) = tally.images {
            stats.width = images.widths.finish(&Scale::Integer).spread;
            stats.height = images.heights.finish(&Scale::Integer).spread;
            let measured = stats.width.as_ref().map_or(0, |width| width.distribution.count());
            stats.sizes =
                Some(Counts { are_classes: false, ..Counts::of_hashed(images.sizes, measured, show_word).0 });
        }

        let field = |tally, step: &str, column, slots| {
            let name = format!("{}{step}", place.name);
            Self::new(tally, &Place { name, column, slots, class_names: place.class_names })
        };
        let mut children = tally.children.into_iter();
        for column in plain.iter().flat_map(|plain| &plain.children) {
            let tally = children.next().unwrap_or_default();
            stats.fields.push(match kind {
                Kind::Struct => field(tally, &format!(".{}", column.name), Some(column), place.slots),
                _ => field(tally, "[]", Some(column), items),
            });
        }
        stats.fields.extend(children.map(|of_json_arrays| field(of_json_arrays, "[]", None, items)));
        if let Some(Members { keys, by_key, has_too_many }) = tally.members.map(|members| *members) {
            let of_key = |(key, tally)| field(tally, &format!(".{key}"), None, place.slots);
            stats.fields.extend(by_key.into_iter().map(of_key));
            let keys = || Counts::of_hashed(keys, tally.kinds["object"], show_text).0;
            stats.keys = has_too_many.then(keys);
        }
        stats.list_estimates();
        stats
    }

    /// With a `scale`, the values are the `numbers`.
    fn set_values(
        &mut self,
        numbers: Numbers,
        others: Counter<Hashed>,
        scale: Option<Scale>,
        show: fn(&Preview) -> Shown,
    ) {
        let summed = numbers.finish(scale.as_ref().unwrap_or(&Scale::Float));
        if scale == Some(Scale::Float) || summed.nan + summed.infinite > 0 {
            (self.nan, self.infinite) = (Some(summed.nan), Some(summed.infinite));
        }
        let (top, distinct) = match &scale {
            Some(scale) => {
                let describe = |key: &i128| (scale.show(*key), scale.value(*key).to_bits(), false);
                (Counts::new(&summed.counted, self.count, describe), summed.counted.distinct)
            }
            None => Counts::of_hashed(others, self.count, show),
        };

        self.estimated.extend(top.is_estimate.then(|| "distinct".to_owned()));
        (self.top, self.distinct, self.numbers) = (Some(top), distinct, summed.spread);
    }

    fn set_balance(&mut self, names: Option<&Vec<String>>) {
        let Some(top) = self.top.as_mut() else { return };
        let mut missing = Vec::new();
        if let Some(names) = names.filter(|_| self.numbers.is_some()) {
            let number = |row: &Common| row.value.text.replace(',', "").parse::<usize>().ok();
            top.rows.iter_mut().for_each(|row| row.label = number(row).and_then(|at| names.get(at).cloned()));
            top.are_classes = !top.is_estimate && top.most_unlisted == 0;
            missing = names
                .iter()
                .filter(|name| top.rows.iter().all(|row| row.label.as_ref() != Some(name)))
                .cloned()
                .collect();
        }
        let is_amount = self.numbers.as_ref().is_some_and(|numbers| {
            names.is_none()
                && (self.distinct > MOST_UNNAMED_CLASSES || matches!(numbers.scale, Scale::Time(_)))
        });
        if let (true, false, [largest, .., smallest] | [largest @ smallest]) =
            (top.are_classes, is_amount, &top.rows[..])
        {
            self.balance = Some(Balance { ratio: largest.count as f64 / smallest.count as f64, missing });
        }
    }

    fn list_estimates(&mut self) {
        let of_counts = self.counts().filter(|(_, counts)| counts.is_estimate).map(|(key, _)| key.to_owned());
        let of_spreads = self.spreads().filter(|(_, spread)| spread.is_estimate).flat_map(|(key, _)| {
            ["quantiles", "histogram"]
                .map(|figure| if key == "values" { figure.to_owned() } else { format!("{key}.{figure}") })
        });
        let keys = Vec::from_iter(of_counts.chain(of_spreads));
        self.estimated.extend(keys);
    }

    /// All that it has of distributions of numbers, by their names.
    pub fn spreads(&self) -> impl Iterator<Item = (&'static str, &Spread)> {
        let length = self.length.as_ref().map(|length| &length.spread);
        let all = [
            ("values", self.numbers.as_ref()),
            ("length", length),
            ("width", self.width.as_ref()),
            ("height", self.height.as_ref()),
        ];
        all.into_iter().filter_map(|(key, spread)| Some((key, spread?)))
    }

    /// All that it has of lists of commonest values, by their keys.
    pub fn counts(&self) -> impl Iterator<Item = (&'static str, &Counts)> {
        let all = [
            ("types", &self.types),
            ("formats", &self.formats),
            ("sizes", &self.sizes),
            ("keys", &self.keys),
            ("top", &self.top),
        ];
        all.into_iter().filter_map(|(key, counts)| Some((key, counts.as_ref()?)))
    }

    /// Adds itself to `all`, and then the fields inside it.
    pub fn flatten<'a>(&'a self, all: &mut Vec<&'a Self>) {
        all.push(self);
        self.fields.iter().for_each(|field| field.flatten(all));
    }
}

impl Length {
    fn new(lengths: Numbers, unit: &'static str) -> Option<Self> {
        let spread = lengths.finish(&Scale::Integer).spread?;
        Some(Self { unit, empty: spread.distribution.below(0.5), spread })
    }
}
