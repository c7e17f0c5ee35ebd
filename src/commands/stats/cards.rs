//! What people are shown of each column, on the terminal and on the page alike.

use std::collections::HashSet;

use indicatif::HumanCount;

use super::column::{ColumnStats, Counts};
use super::compare::{Shift, are_comparable};
use super::distribution::Axis;
use super::numbers::Spread;
use super::scale::{Scale, rounded};
use crate::base::text::{counted, listed, size};

/// Among amounts, a value that is rarer than this is not worth showing.
const NOTABLE_SHARE: f64 = 0.02;

/// A column or a field. Each `sides` has one entry for each dataset, which is `None` if that lacks the thing.
pub(crate) struct Card {
    pub name: String,
    pub type_name: String,
    pub shift: Option<Shift>,
    pub sides: Vec<Option<Vec<Fact>>>,
    pub plots: Vec<Plot>,
    pub lists: Vec<List>,
}

/// A few words, such as "3 nulls (1.5%)".
pub(crate) struct Fact {
    pub text: String,
    /// Whether it often means that something is wrong.
    pub is_warning: bool,
}

/// A histogram.
pub(crate) struct Plot {
    pub title: &'static str,
    /// Such as "characters, log scale".
    pub notes: String,
    pub edges: Vec<String>,
    pub sides: Vec<Option<Bars>>,
}

pub(crate) struct Bars {
    /// Each bin's share of the numbers.
    pub shares: Vec<f64>,
    /// The names and values of the least, the quantiles, the greatest, the mean and so on.
    pub figures: Vec<(String, String)>,
}

/// The commonest values of something.
pub(crate) struct List {
    pub title: &'static str,
    pub rows: Vec<ListRow>,
    /// Whether there are no other values.
    pub are_all: bool,
}

/// A value, and its share in each dataset. That is `None` where it is too rare for its count to be known.
pub(crate) type ListRow = (String, Vec<Option<Share>>);

#[derive(Clone, Copy)]
pub(crate) struct Share {
    count: u64,
    pub share: f64,
    is_estimate: bool,
}

impl Share {
    pub fn count(self) -> String {
        marked(HumanCount(self.count), self.is_estimate)
    }

    pub fn percent(self) -> String {
        marked(percent(self.share), self.is_estimate)
    }
}

fn marked(figure: impl std::fmt::Display, is_estimate: bool) -> String {
    format!("{}{figure}", if is_estimate { "~" } else { "" })
}

/// It says 0% or 100% only if that is so.
pub(crate) fn percent(share: f64) -> String {
    match share {
        0.0 => "0%".to_owned(),
        1.0 => "100%".to_owned(),
        ..0.0005 => "<0.1%".to_owned(),
        0.9995..1.0 => ">99.9%".to_owned(),
        _ => format!("{:.1}%", share * 100.0),
    }
}

impl Shift {
    pub fn describe(&self) -> String {
        match self.figure {
            "none" => "no shift".to_owned(),
            "presence" => "only in one".to_owned(),
            "type" => "another type".to_owned(),
            "top" => format!("shift {} in values", percent(self.shift)),
            figure => format!("shift {} in {figure}", percent(self.shift)),
        }
    }
}

impl Card {
    pub(super) fn new(name: &str, sides: &[Option<&ColumnStats>], shift: Option<Shift>) -> Self {
        let mut types = Vec::from_iter(sides.iter().flatten().map(|column| type_name(column)));
        types.dedup();
        let present = || sides.iter().flatten();
        let plots = distinct(present().flat_map(|column| plotted(column).map(|(title, _)| title)));
        let lists = distinct(present().flat_map(|column| column.counts().map(|(title, _)| title)));
        Self {
            name: name.to_owned(),
            type_name: types.join(" → "),
            shift,
            sides: sides.iter().map(|column| column.map(facts)).collect(),
            plots: plots.filter_map(|title| Plot::new(title, sides)).collect(),
            lists: lists.filter_map(|title| List::new(title, sides)).collect(),
        }
    }
}

fn distinct(titles: impl Iterator<Item = &'static str>) -> impl Iterator<Item = &'static str> {
    let mut seen = HashSet::new();
    titles.filter(move |title| seen.insert(*title))
}

fn type_name(column: &ColumnStats) -> String {
    match column.types.as_ref().map(|types| &types.rows[..]) {
        Some([only]) => format!("json {}", only.value.text),
        _ => column.type_name.clone(),
    }
}

fn facts(column: &ColumnStats) -> Vec<Fact> {
    let fact = |text| Fact { text, is_warning: false };
    let warning = |text| Fact { text, is_warning: true };
    let part = |count: u64, what: &str| {
        let share = percent(count as f64 / (column.count + column.nulls) as f64);
        (count > 0).then(|| warning(format!("{} {what} ({share})", HumanCount(count))))
    };
    let is_estimate = column.estimated.iter().any(|key| key == "distinct");
    let mut facts = vec![
        part(column.nulls, "null").unwrap_or_else(|| fact("no nulls".to_owned())),
        fact(format!("{} distinct", marked(HumanCount(column.distinct), is_estimate))),
    ];
    facts.extend(part(column.nan.unwrap_or(0), "NaN"));
    facts.extend(part(column.infinite.unwrap_or(0), "infinite"));
    if let Some(length) = &column.length {
        facts.extend(part(length.empty, "empty"));
        let total = length.spread.total.and_then(|total| u64::try_from(total).ok()).unwrap_or_default();
        facts.extend(match (length.unit, column.tokens) {
            (_, Some(tokens)) => Some(fact(counted(tokens, "token"))),
            ("items", _) => Some(fact(counted(total, "item"))),
            ("bytes", _) => Some(fact(size(total).to_string())),
            _ => column.bytes.map(|bytes| fact(size(bytes).to_string())),
        });
    }
    if let Some(balance) = &column.balance {
        facts.extend(
            (column.distinct > 1).then(|| fact(format!("class balance {}:1", rounded(balance.ratio, 3)))),
        );
        facts.extend(
            balance.missing.first().map(|_| warning(format!("no sample of {}", listed(&balance.missing)))),
        );
    }
    facts
}

/// The distributions that say more than the list of classes does.
fn plotted(column: &ColumnStats) -> impl Iterator<Item = (&'static str, &Spread)> {
    let has_names = column.top.iter().flat_map(|top| &top.rows).any(|row| row.label.is_some());
    let has_few_classes = column.balance.is_some() && column.distinct <= 100 && column.formats.is_none();
    let has_one_class = column.balance.is_some() && column.distinct == 1;
    let has_one_size = column.sizes.as_ref().is_some_and(|sizes| sizes.rows.len() == 1);
    column.spreads().filter(move |(title, spread)| match *title {
        "values" => !has_names && !has_one_class && spread.scale != Scale::Boolean,
        "length" => {
            !(has_few_classes && column.length.as_ref().is_some_and(|length| length.unit == "characters"))
        }
        _ => !has_one_size,
    })
}

impl Plot {
    /// Whether all numbers are the same, so that there is nothing to draw.
    pub fn is_constant(&self) -> bool {
        matches!(&self.edges[..], [first, last] if first == last)
    }

    /// Timestamps do, for example.
    pub fn has_long_figures(&self) -> bool {
        self.edges.iter().any(|edge| edge.len() > 13)
    }

    fn new(title: &'static str, sides: &[Option<&ColumnStats>]) -> Option<Self> {
        let spreads =
            sides.iter().map(|column| Some((*column)?.spreads().find(|(name, _)| *name == title)?.1));
        let first = spreads.clone().flatten().next()?;
        let spreads =
            Vec::from_iter(spreads.map(|spread| spread.filter(|spread| are_comparable(first, spread))));
        let distributions = Vec::from_iter(spreads.iter().flatten().map(|spread| &spread.distribution));
        let axis = Axis::over(&distributions, first.scale.is_numeric());
        let unit = match title {
            "values" => None,
            "length" => sides.iter().flatten().find_map(|column| Some(column.length.as_ref()?.unit)),
            _ => Some("pixels"),
        };
        let notes = Vec::from_iter(unit.into_iter().chain(axis.is_logarithmic.then_some("log scale")));
        let bars = |spread: &Spread| {
            let share = |count| count as f64 / spread.distribution.count() as f64;
            Bars {
                shares: axis.counts(&spread.distribution).into_iter().map(share).collect(),
                figures: figures(spread),
            }
        };
        Some(Self {
            title,
            notes: notes.join(", "),
            edges: axis.edges.iter().map(|edge| first.scale.show_between(*edge).text).collect(),
            sides: spreads.iter().map(|spread| spread.map(bars)).collect(),
        })
    }
}

fn figures(spread: &Spread) -> Vec<(String, String)> {
    let mut figures = vec![("min".to_owned(), spread.min.text.clone())];
    figures.extend(spread.quantiles.iter().map(|(percent, value)| {
        let name = if *percent == 50 { "median".to_owned() } else { format!("p{percent}") };
        (name, marked(&value.text, spread.is_estimate))
    }));
    figures.extend(
        [("max", &spread.max), ("mean", &spread.mean)]
            .map(|(name, value)| (name.to_owned(), value.text.clone())),
    );
    figures.push(("std".to_owned(), spread.std.map(|std| rounded(std, 4)).unwrap_or_default()));
    figures
}

impl List {
    /// The first `rows` and the others. A single row takes no more room than saying that it is left out.
    pub fn split(&self, rows: usize) -> (&[ListRow], &[ListRow]) {
        self.rows.split_at(if self.rows.len() > rows + 1 { rows } else { self.rows.len() })
    }

    fn new(title: &'static str, sides: &[Option<&ColumnStats>]) -> Option<Self> {
        let all = sides.iter().map(|column| Some((*column)?.counts().find(|(name, _)| *name == title)?.1));
        let all: Vec<Option<&Counts>> = all.collect();
        let is_amount =
            sides.iter().flatten().any(|column| column.numbers.is_some() && column.balance.is_none());
        let mut notable = Vec::new();
        for counts in all.iter().flatten() {
            let rows = counts.listed().iter().map(|row| (row, row.count as f64 / counts.total as f64));
            notable.extend(rows.filter(|(row, share)| match title {
                "top" if is_amount => row.count > 1 && *share >= NOTABLE_SHARE,
                "top" => row.count > 1 || counts.are_classes || counts.total == 1,
                _ => true,
            }));
        }
        notable.sort_by(|a, b| b.1.total_cmp(&a.1));
        let mut seen = HashSet::new();
        notable.retain(|(row, _)| seen.insert(row.identity));
        let share_in = |counts: &Counts, identity| {
            let listed = counts.rows.iter().find(|row| row.identity == identity).map(|row| row.count);
            let count = listed.or((counts.most_unlisted == 0).then_some(0))?;
            Some(Share { count, share: count as f64 / counts.total as f64, is_estimate: counts.is_estimate })
        };
        let rows = Vec::from_iter(notable.iter().map(|(row, _)| {
            let label = row.label.as_ref().map(|label| format!("{label} ({})", row.value.text));
            let shares = all.iter().map(|counts| share_in((*counts)?, row.identity));
            (label.unwrap_or_else(|| row.value.text.clone()), shares.collect())
        }));
        let are_all = all.iter().flatten().all(|counts| counts.are_classes) && !(title == "top" && is_amount);
        // The type of JSON stands beside its name, if there is only one.
        (rows.len() > usize::from(title == "types")).then_some(Self { title, rows, are_all })
    }
}
