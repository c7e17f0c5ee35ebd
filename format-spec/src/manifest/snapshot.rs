//! Shards, and the spans that put their rows in order.

use std::collections::{HashMap, HashSet};
use std::ops::Range;

use serde::{Deserialize, Serialize};

use super::Ancestor;
use crate::bitmap::Bitmap;
use crate::content::{Content, Part};
use crate::error::{Error, Result, require};
use crate::hash::Hash;
use crate::schema::Schema;
use crate::shard::{Extent, Shard, Span};
use crate::track::Track;

/// Samples and where they lie: a version of a dataset, without its place among the versions.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Snapshot {
    /// What the samples add up to, without the added parts.
    #[serde(flatten)]
    pub content: Content,
    /// The join of the types of all blocks.
    pub schema: Schema,
    /// The columns that were added later.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub parts: Vec<Part>,
    /// Empty if there is one track, which holds the samples and nothing else. See [`Self::all_tracks`].
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub tracks: Vec<Track>,
    /// Each shard once.
    #[serde(default)]
    pub shards: Vec<Shard>,
    /// The rows of the first track in order, then those of the second, and so on.
    #[serde(default)]
    pub spans: Vec<Span>,
    /// Where the large values of its samples lie, in the order of their rows and then their columns.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub extents: Vec<Extent>,
    /// The rows that are samples, unless all are.
    #[serde(skip)]
    pub selection: Option<Bitmap>,
    /// The versions that it was made from, the latest first.
    #[serde(skip)]
    pub ancestors: Vec<Ancestor>,
}

impl Snapshot {
    /// The dataset id.
    pub fn id(&self) -> Hash {
        self.content.id_with(&self.schema, &self.parts)
    }

    /// What the samples add up to in each part.
    pub fn contents(&self) -> impl Iterator<Item = &Content> {
        [&self.content].into_iter().chain(self.parts.iter().map(|part| &part.content))
    }

    /// The same, to be changed.
    pub fn contents_mut(&mut self) -> impl Iterator<Item = &mut Content> {
        [&mut self.content].into_iter().chain(self.parts.iter_mut().map(|part| &mut part.content))
    }

    /// The summed lengths of the samples' canonical encodings, in all parts.
    pub fn logical_bytes(&self) -> u64 {
        self.contents().map(Content::logical_bytes).fold(0, u64::saturating_add)
    }

    /// Whether there is neither a sample nor a column.
    pub fn is_blank(&self) -> bool {
        self.content.samples() == 0 && self.schema.columns.is_empty()
    }

    /// The spans of its tracks, and then those of its extents.
    pub fn all_spans(&self) -> impl Iterator<Item = Span> {
        self.spans.iter().copied().chain(self.extents.iter().map(|extent| extent.span))
    }

    /// The stored bytes of the blocks in its shards that no span names.
    pub fn dead_bytes(&self) -> u64 {
        let stored = self.shards.iter().map(Shard::block_bytes).fold(0, u64::saturating_add);
        stored.saturating_sub(covered_bytes(self.all_spans().collect()))
    }

    /// Whether every row of every shard belongs to a sample.
    pub fn is_all_live(&self) -> bool {
        self.selection.is_none() && !self.live_shards().contains(&false)
    }

    /// For each shard, whether a span names every sample of it.
    pub fn live_shards(&self) -> Vec<bool> {
        let mut spans = Vec::from_iter(self.all_spans());
        spans.sort_by_key(|span| (span.shard, span.first));
        let mut covered = vec![0; self.shards.len()];
        for span in spans {
            if span.first <= covered[span.shard] {
                covered[span.shard] = covered[span.shard].max(span.samples().end);
            }
        }
        self.shards.iter().zip(covered).map(|(shard, covered)| shard.samples == covered).collect()
    }

    /// The numbers that `samples` of the shard at `position` have in the dataset.
    pub fn samples_of_shard(&self, position: usize, samples: Range<u64>) -> Vec<Range<u64>> {
        let mut ranges: Vec<Range<u64>> = Vec::new();
        for (_, placed, span) in self.placed_spans().filter(|(.., span)| span.shard == position) {
            let number = |sample: u64| placed.start + sample.saturating_sub(span.first).min(span.count);
            let range = self.samples_in(&(number(samples.start)..number(samples.end)));
            match ranges.last_mut() {
                _ if range.is_empty() => {}
                Some(last) if last.end == range.start => last.end = range.end,
                _ => ranges.push(range),
            }
        }
        let is_hit = |span: &Span| {
            span.shard == position && span.first.max(samples.start) < span.samples().end.min(samples.end)
        };
        for extent in self.extents.iter().filter(|extent| is_hit(&extent.span)) {
            let range = self.samples_in(&(extent.row..extent.row + 1));
            match ranges.last_mut() {
                Some(last) if last.end >= range.start => last.end = range.end,
                _ => ranges.push(range),
            }
        }
        ranges
    }

    /// Puts the samples of `later` after these. Both must have the same parts.
    pub fn append(&mut self, later: &Self) -> Result<()> {
        if self.is_blank() {
            (self.schema, self.ancestors) = (later.schema.clone(), later.ancestors.clone());
            let empty = |part: &Part| Part { columns: part.columns.clone(), content: Content::default() };
            self.parts = later.parts.iter().map(empty).collect();
        } else if !later.is_blank() {
            if !self.parts.iter().map(|part| &part.columns).eq(later.parts.iter().map(|part| &part.columns)) {
                return Err(Error::Unsupported(
                    "other columns were added to these samples than to those before".into(),
                ));
            }
            self.schema = self.schema.join(&later.schema)?;
        }
        let (rows, mut tracks) = (self.rows(), self.spans_by_track());
        if self.selection.is_some() || later.selection.is_some() {
            let mut selection = self.selected();
            match &later.selection {
                Some(selected) => selection.extend(selected.iter().map(|row| rows + row)),
                None => selection.insert_range(rows..rows.saturating_add(later.rows())),
            }
            self.selection = Some(selection);
        }
        self.contents_mut().zip(later.contents()).for_each(|(content, more)| content.append(more));
        let moved = |extent: &Extent| Extent { row: rows.saturating_add(extent.row), ..extent.clone() };
        for (track, spans) in
            self.adopt(&later.shards, later.spans_by_track(), later.extents.iter().map(moved))
        {
            tracks.push((Track { first: rows.saturating_add(track.first), ..track }, spans));
        }
        self.set_tracks(tracks);
        Ok(())
    }

    /// Adds those of `shards` that it does not list yet, and gives the position of each.
    pub fn list_shards(&mut self, shards: &[Shard]) -> Vec<usize> {
        let mut known: HashMap<Hash, usize> =
            self.shards.iter().enumerate().map(|(position, shard)| (shard.hash, position)).collect();
        let position_of = |shard: &Shard| {
            *known.entry(shard.hash).or_insert_with(|| {
                self.shards.push(shard.clone());
                self.shards.len() - 1
            })
        };
        shards.iter().map(position_of).collect()
    }

    /// Lists only the shards that a span names.
    pub fn drop_unused_shards(&mut self) {
        let used: HashSet<usize> = self.all_spans().map(|span| span.shard).collect();
        let mut positions = Vec::with_capacity(self.shards.len());
        for (position, shard) in std::mem::take(&mut self.shards).into_iter().enumerate() {
            positions.push(self.shards.len());
            self.shards.extend(used.contains(&position).then_some(shard));
        }
        let spans = self.spans.iter_mut().chain(self.extents.iter_mut().map(|extent| &mut extent.span));
        spans.for_each(|span| span.shard = positions[span.shard]);
    }

    /// Checks what a manifest states itself, even if its lists lie in pages.
    pub(super) fn check_outline(&self) -> Result<()> {
        let mut named = HashSet::new();
        for part in &self.parts {
            let mut is_known = |name| self.schema.column(name).is_some() && named.insert(name);
            let fits = part.content.samples() == self.content.samples()
                && !part.columns.is_empty()
                && part.columns.is_sorted()
                && part.columns.iter().all(|name| is_known(name.as_str()));
            require(fits, "a part does not have the samples and columns of the dataset")?;
        }
        self.check_tracks()
    }

    pub(super) fn check_lists(&self) -> Result<()> {
        self.shards.iter().try_for_each(Shard::check)?;
        let names: HashSet<&str> = self.shards.iter().map(|shard| shard.name.as_str()).collect();
        require(names.len() == self.shards.len(), "a shard is listed twice")?;
        for span in self.all_spans() {
            let inside =
                |shard: &Shard| span.first.checked_add(span.count).is_some_and(|end| end <= shard.samples);
            require(
                span.count > 0 && self.shards.get(span.shard).is_some_and(inside),
                "a span lies outside its shard",
            )?;
        }
        self.check_extents()?;
        let rows = self.spans.iter().try_fold(0u64, |sum, span| sum.checked_add(span.count));
        require(rows == Some(self.rows_of_all_tracks()), "the spans do not add up to the sample count")?;
        let is_whole = |(track, spans): &(Track, Vec<Span>)| {
            spans.iter().map(|span| span.count).sum::<u64>() == track.count
        };
        require(self.spans_by_track().iter().all(is_whole), "a span goes past the end of its track")
    }
}

/// The stored bytes of the blocks that any of `spans` names.
pub(super) fn covered_bytes(mut spans: Vec<Span>) -> u64 {
    spans.sort_by_key(|span| (span.shard, span.first, std::cmp::Reverse(span.count)));
    let (mut live, mut covered) = (0u64, (0, 0));
    for span in spans {
        let end = span.samples().end;
        let start = if covered.0 == span.shard { covered.1.clamp(span.first, end) } else { span.first };
        // Spans overlap where samples or chunks repeat. The share of one that overlaps in part is estimated.
        let share = u128::from(span.stored_bytes) * u128::from(end - start) / u128::from(span.count.max(1));
        live = live.saturating_add(u64::try_from(share).unwrap_or(u64::MAX));
        covered = covered.max((span.shard, end));
    }
    live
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
    /// The summed raw bytes of the spans, those of extents included.
    pub raw_bytes: u64,
    /// The summed stored bytes of those spans.
    pub span_bytes: u64,
    /// See [`Snapshot::dead_bytes`].
    pub dead_bytes: u64,
}

impl Totals {
    pub(super) fn of(snapshot: &Snapshot) -> Self {
        let shards =
            |value: fn(&Shard) -> u64| snapshot.shards.iter().map(value).fold(0, u64::saturating_add);
        let spans = |value: fn(Span) -> u64| snapshot.all_spans().map(value).fold(0, u64::saturating_add);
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
