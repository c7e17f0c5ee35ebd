//! How far a column has shifted between two datasets.

use std::collections::HashMap;

use serde::Serialize;

use super::column::{ColumnStats, Counts};
use super::numbers::Spread;

/// The keys are those of `--json`.
#[derive(Clone, Serialize)]
pub(crate) struct Shift {
    pub name: String,
    /// The least share of the values that would have to change for the two to agree, from 0 to 1.
    pub shift: f64,
    /// The figure that has shifted most.
    pub figure: &'static str,
}

impl Shift {
    pub(super) fn between(name: &str, sides: &[Option<&ColumnStats>]) -> Self {
        let (figure, shift) = match sides {
            [Some(a), Some(b)] => largest(a, b),
            _ => ("presence", 1.0),
        };
        Self { name: name.to_owned(), shift, figure }
    }
}

/// Whether the numbers of the two lie on one axis.
pub(super) fn are_comparable(a: &Spread, b: &Spread) -> bool {
    a.scale == b.scale || a.scale.is_numeric() && b.scale.is_numeric()
}

fn largest(a: &ColumnStats, b: &ColumnStats) -> (&'static str, f64) {
    let gap = |part: fn(&ColumnStats) -> u64| {
        let share = |column: &ColumnStats| part(column) as f64 / (column.count + column.nulls) as f64;
        (share(a) - share(b)).abs()
    };
    let mut shifts = vec![
        ("nulls", gap(|column| column.nulls)),
        ("nan", gap(|column| column.nan.unwrap_or(0))),
        ("infinite", gap(|column| column.infinite.unwrap_or(0))),
    ];
    let both_numeric = a.numbers.as_ref().zip(b.numbers.as_ref()).is_some_and(|(a, b)| are_comparable(a, b));
    let both_long = a.length.as_ref().zip(b.length.as_ref()).is_some_and(|(a, b)| a.unit == b.unit);
    if a.type_name != b.type_name && !both_numeric && !both_long && a.count > 0 && b.count > 0 {
        return ("type", 1.0);
    }
    for (figure, own) in a.counts() {
        // Amounts rarely repeat in the same way. Their distribution says more.
        let is_amount = figure == "top" && both_numeric && (a.balance.is_none() || b.balance.is_none());
        let other = b.counts().find(|(other, _)| *other == figure && !is_amount);
        shifts.extend(other.map(|(_, other)| (figure, excess(own, other).max(excess(other, own)))));
    }
    for (figure, own) in a.spreads() {
        let other = b.spreads().find(|(name, other)| *name == figure && are_comparable(own, other));
        shifts.extend(other.map(|(_, other)| (figure, own.distribution.distance(&other.distribution))));
    }
    // An empty dataset has no shares, and NaN is never the larger.
    let larger = |most: (_, f64), next: (_, f64)| if next.1 > most.1 + 1e-12 { next } else { most };
    let (figure, shift) = shifts.into_iter().fold(("none", 0.0), larger);
    (figure, shift.min(1.0))
}

/// By how much the values that are commoner in `a` are so, together. For classes, that is the total variation distance.
fn excess(a: &Counts, b: &Counts) -> f64 {
    let others: HashMap<u64, u64> = b.rows.iter().map(|row| (row.identity, row.count)).collect();
    // A value that occurs once says nothing, or all ids and texts would count as shifted.
    let rows = a.rows.iter().filter(|row| a.are_classes || row.count > 1);
    rows.map(|row| {
        let other = others.get(&row.identity).copied().unwrap_or(b.most_unlisted);
        (row.count as f64 / a.total as f64 - other as f64 / b.total as f64).max(0.0)
    })
    .sum()
}
