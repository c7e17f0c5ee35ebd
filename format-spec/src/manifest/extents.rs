//! A snapshot's large values, and what they add up to.

use std::collections::BTreeMap;

use arrow_schema::DataType;
use serde::{Deserialize, Serialize};

use super::Snapshot;
use super::snapshot::covered_bytes;
use crate::error::{Result, require};
use crate::schema::Kind;
use crate::shard::Extent;

/// What the large values of one column add up to.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct LargeTotals {
    /// How many there are.
    pub values: u64,
    /// Their summed lengths.
    pub raw_bytes: u64,
    /// The stored bytes of their chunks, where a chunk counts each time that it is used.
    pub span_bytes: u64,
    /// The same where it counts once. It may be an estimate.
    pub stored_bytes: u64,
}

impl Snapshot {
    /// The extents of each large value.
    pub fn large_values(&self) -> impl Iterator<Item = &[Extent]> {
        self.extents.chunk_by(Extent::is_of_same_value)
    }

    /// By column.
    pub fn large_totals(&self) -> BTreeMap<String, LargeTotals> {
        let mut columns = BTreeMap::<&str, (LargeTotals, Vec<_>)>::new();
        for value in self.large_values() {
            let (totals, spans) = columns.entry(&value[0].column).or_default();
            totals.values += 1;
            for Extent { span, .. } in value {
                totals.raw_bytes = totals.raw_bytes.saturating_add(span.raw_bytes);
                totals.span_bytes = totals.span_bytes.saturating_add(span.stored_bytes);
                spans.push(*span);
            }
        }
        let with_stored = |(name, (totals, spans)): (&str, (LargeTotals, _))| {
            (name.to_owned(), LargeTotals { stored_bytes: covered_bytes(spans), ..totals })
        };
        columns.into_iter().map(with_stored).collect()
    }

    /// Adds large values, whose spans point into its own shards.
    pub fn add_extents(&mut self, extents: impl IntoIterator<Item = Extent>) {
        self.extents.extend(extents);
        // The sort is stable, so each value's extents keep their order.
        self.extents.sort_by(|a, b| a.value().cmp(&b.value()));
    }

    pub(super) fn check_extents(&self) -> Result<()> {
        require(self.extents.is_sorted_by_key(Extent::value), "the extents are out of order")?;
        let rows = self.rows();
        let is_sample = |row| row < rows && self.selection.as_ref().is_none_or(|kept| kept.contains(row));
        require(
            self.extents.iter().all(|extent| is_sample(extent.row)),
            "a large value belongs to no sample",
        )?;
        let is_binary = |name: &String| {
            self.schema
                .column(name)
                .is_some_and(|column| column.plain().kind == Kind::Scalar(DataType::Binary))
        };
        require(
            self.large_totals().keys().all(is_binary),
            "a large value lies in a column that is not binary",
        )
    }
}
