//! Shards, and the spans that put their samples in order.

use std::collections::{HashMap, HashSet};
use std::ops::Range;

use serde::{Deserialize, Serialize};

use crate::content::Content;
use crate::error::{Result, require};
use crate::hash::Hash;
use crate::schema::Schema;
use crate::shard::Shard;

/// Consecutive samples of one shard.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Span {
    /// The shard's position in the manifest's list.
    pub shard: usize,
    /// The number, within the shard, of the first sample.
    pub first: u64,
    /// How many samples.
    pub count: u64,
    /// The summed raw lengths of the blocks that hold them.
    pub raw_bytes: u64,
    /// The summed stored lengths of those blocks.
    pub stored_bytes: u64,
}

impl Span {
    /// The numbers of its samples within the shard.
    pub fn samples(&self) -> Range<u64> {
        self.first..self.first.saturating_add(self.count)
    }
}

/// Samples and where they lie: a version of a dataset, without its place among the versions.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Snapshot {
    /// What the samples add up to.
    #[serde(flatten)]
    pub content: Content,
    /// The join of the types of all blocks.
    pub schema: Schema,
    /// Each shard once.
    #[serde(default)]
    pub shards: Vec<Shard>,
    /// The samples, in order.
    #[serde(default)]
    pub spans: Vec<Span>,
}

impl Snapshot {
    /// The dataset id.
    pub fn id(&self) -> Hash {
        self.content.id(&self.schema)
    }

    /// Whether there is neither a sample nor a column.
    pub fn is_blank(&self) -> bool {
        self.content.samples() == 0 && self.schema.columns.is_empty()
    }

    /// The stored bytes of the blocks in its shards that no span names.
    pub fn dead_bytes(&self) -> u64 {
        let mut spans = self.spans.clone();
        spans.sort_by_key(|span| (span.shard, span.first, std::cmp::Reverse(span.count)));
        let (mut live, mut covered) = (0u64, (0, 0));
        for span in spans {
            let end = span.samples().end;
            let start = if covered.0 == span.shard { covered.1.clamp(span.first, end) } else { span.first };
            // Spans overlap where samples repeat. The share of one that overlaps in part is estimated.
            let share =
                u128::from(span.stored_bytes) * u128::from(end - start) / u128::from(span.count.max(1));
            live = live.saturating_add(u64::try_from(share).unwrap_or(u64::MAX));
            covered = covered.max((span.shard, end));
        }
        self.shards.iter().map(Shard::block_bytes).fold(0, u64::saturating_add).saturating_sub(live)
    }

    /// Whether a span names every sample of every shard.
    pub fn is_all_live(&self) -> bool {
        !self.live_shards().contains(&false)
    }

    /// For each shard, whether a span names every sample of it.
    pub fn live_shards(&self) -> Vec<bool> {
        let mut spans = self.spans.clone();
        spans.sort_by_key(|span| (span.shard, span.first));
        let mut covered = vec![0; self.shards.len()];
        for span in spans {
            if span.first <= covered[span.shard] {
                covered[span.shard] = covered[span.shard].max(span.samples().end);
            }
        }
        self.shards.iter().zip(covered).map(|(shard, covered)| shard.samples == covered).collect()
    }

    /// Puts the samples of `later` after these.
    pub fn append(&mut self, later: &Self) -> Result<()> {
        if self.is_blank() {
            self.schema = later.schema.clone();
        } else if !later.is_blank() {
            self.schema = self.schema.join(&later.schema)?;
        }
        self.content.append(&later.content);
        let mut known: HashMap<Hash, usize> =
            self.shards.iter().enumerate().map(|(position, shard)| (shard.hash, position)).collect();
        let mut position_of = |shard: &Shard| {
            *known.entry(shard.hash).or_insert_with(|| {
                self.shards.push(shard.clone());
                self.shards.len() - 1
            })
        };
        let positions: Vec<usize> = later.shards.iter().map(&mut position_of).collect();
        self.spans.extend(later.spans.iter().map(|span| Span { shard: positions[span.shard], ..*span }));
        Ok(())
    }

    /// Each span with the numbers that its samples have in the dataset.
    pub fn placed_spans(&self) -> impl Iterator<Item = (Range<u64>, &Span)> {
        self.spans.iter().scan(0, |start: &mut u64, span| {
            let samples = *start..start.saturating_add(span.count);
            *start = samples.end;
            Some((samples, span))
        })
    }

    pub(super) fn check(&self) -> Result<()> {
        self.shards.iter().try_for_each(Shard::check)?;
        let names: HashSet<&str> = self.shards.iter().map(|shard| shard.name.as_str()).collect();
        require(names.len() == self.shards.len(), "a shard is listed twice")?;
        for span in &self.spans {
            let inside =
                |shard: &Shard| span.first.checked_add(span.count).is_some_and(|end| end <= shard.samples);
            require(
                span.count > 0 && self.shards.get(span.shard).is_some_and(inside),
                "a span lies outside its shard",
            )?;
        }
        let samples = self.spans.iter().try_fold(0u64, |sum, span| sum.checked_add(span.count));
        require(samples == Some(self.content.samples()), "the spans do not add up to the sample count")
    }
}

/// What the shards and spans of a snapshot add up to.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Totals {
    /// How many shards there are.
    pub shards: usize,
    /// How many blocks they hold.
    pub blocks: u64,
    /// Their summed sizes.
    pub stored_bytes: u64,
    /// The summed raw bytes of the spans.
    pub raw_bytes: u64,
    /// The summed stored bytes of the spans.
    pub span_bytes: u64,
    /// See [`Snapshot::dead_bytes`].
    pub dead_bytes: u64,
}

impl Totals {
    pub(super) fn of(snapshot: &Snapshot) -> Self {
        let shards =
            |value: fn(&Shard) -> u64| snapshot.shards.iter().map(value).fold(0, u64::saturating_add);
        let spans = |value: fn(&Span) -> u64| snapshot.spans.iter().map(value).fold(0, u64::saturating_add);
        Self {
            shards: snapshot.shards.len(),
            blocks: shards(|shard| shard.blocks.into()),
            stored_bytes: shards(|shard| shard.size),
            raw_bytes: spans(|span| span.raw_bytes),
            span_bytes: spans(|span| span.stored_bytes),
            dead_bytes: snapshot.dead_bytes(),
        }
    }
}
