//! A snapshot by its tracks: which rows each span holds, and which of those rows are samples.

use std::borrow::Cow;
use std::ops::Range;

use super::{Extent, Shard, Snapshot, Span};
use crate::bitmap::Bitmap;
use crate::error::{Result, require};
use crate::track::{Holds, Layout, Role, Track};

/// A track with its spans.
pub type TrackSpans = (Track, Vec<Span>);

impl Snapshot {
    /// Its tracks, even if there is only the one that format 1 implies.
    pub fn all_tracks(&self) -> Cow<'_, [Track]> {
        match self.content.samples() {
            count if count > 0 && self.tracks.is_empty() => vec![Track { count, ..Track::default() }].into(),
            _ => self.tracks.as_slice().into(),
        }
    }

    /// How many rows are stored. Those outside the selection are no samples.
    pub fn rows(&self) -> u64 {
        self.all_tracks().iter().map(|track| track.rows().end).max().unwrap_or(0)
    }

    pub(super) fn rows_of_all_tracks(&self) -> u64 {
        self.all_tracks().iter().map(|track| track.count).fold(0, u64::saturating_add)
    }

    /// The layout that samples get which are appended to it.
    pub fn layout(&self) -> Layout {
        Layout::of(&self.tracks, &self.parts, self.rows())
    }

    /// The rows that are samples.
    pub fn selected(&self) -> Bitmap {
        self.selection.clone().unwrap_or_else(|| Bitmap::of_range(0..self.rows()))
    }

    /// Makes `rows` its samples. The caller says what they add up to.
    pub fn select(&mut self, rows: Bitmap) {
        let tracks = self.spans_by_track();
        let extents = self.extents.len();
        self.extents.retain(|extent| rows.contains(extent.row));
        self.selection = Some(rows);
        self.set_tracks(tracks);
        if self.extents.len() < extents {
            self.drop_unused_shards();
        }
    }

    /// The numbers of the samples that lie in `rows`.
    pub fn samples_in(&self, rows: &Range<u64>) -> Range<u64> {
        self.selection.as_ref().map_or(rows.clone(), |kept| kept.rank(rows.start)..kept.rank(rows.end))
    }

    /// The row of a sample. After the last sample comes the end of the rows.
    pub fn row_of(&self, sample: u64) -> u64 {
        self.selection.as_ref().map_or(sample, |kept| kept.member(sample).unwrap_or_else(|| self.rows()))
    }

    /// Each track with its spans.
    pub fn spans_by_track(&self) -> Vec<TrackSpans> {
        let mut spans = self.spans.iter().copied();
        let own_spans = |track: &Track| {
            let (mut own, mut left) = (Vec::new(), track.count);
            while left > 0
                && let Some(span) = spans.next()
            {
                left = left.saturating_sub(span.count);
                own.push(span);
            }
            (track.clone(), own)
        };
        self.all_tracks().iter().map(own_spans).collect()
    }

    /// Each span with the position of its track, and the rows that it holds.
    pub fn placed_spans(&self) -> impl Iterator<Item = (usize, Range<u64>, Span)> + use<> {
        self.spans_by_track().into_iter().enumerate().flat_map(|(position, (track, spans))| {
            spans.into_iter().scan(track.first, move |next, span| {
                let rows = *next..next.saturating_add(span.count);
                *next = rows.end;
                Some((position, rows, span))
            })
        })
    }

    /// Lists `shards` and `extents` too. Gives `tracks` with spans that point into its list, and no longer
    /// into `shards`.
    pub fn adopt(
        &mut self,
        shards: &[Shard],
        mut tracks: Vec<TrackSpans>,
        extents: impl IntoIterator<Item = Extent>,
    ) -> Vec<TrackSpans> {
        let positions = self.list_shards(shards);
        self.add_extents(extents.into_iter().map(|mut extent| {
            extent.span.shard = positions[extent.span.shard];
            extent
        }));
        tracks.iter_mut().flat_map(|(_, spans)| spans).for_each(|span| span.shard = positions[span.shard]);
        tracks
    }

    /// Replaces its tracks and spans. A track that continues one in the same role becomes part of it.
    pub fn set_tracks(&mut self, mut tracks: Vec<TrackSpans>) {
        tracks.retain(|(_, spans)| !spans.is_empty());
        tracks.sort_by(|(a, _), (b, _)| (a.first, &a.role).cmp(&(b.first, &b.role)));
        let mut merged: Vec<TrackSpans> = Vec::new();
        for (Track { role, first, .. }, spans) in tracks {
            let continued = merged.iter().rposition(|(own, _)| own.rows().end == first && own.role == role);
            let at = continued.unwrap_or(merged.len());
            merged.extend(continued.is_none().then(|| (Track::new(role, first), Vec::new())));
            let (track, own) = &mut merged[at];
            for span in &spans {
                track.count = track.count.saturating_add(span.count);
                track.stored_bytes = track.stored_bytes.saturating_add(span.stored_bytes);
            }
            own.extend(spans);
        }
        let rows = merged.iter().map(|(track, _)| track.rows().end).max().unwrap_or(0);
        self.selection.take_if(|selection| selection.len() == rows);
        let is_implied = |track: &Track| track.role == Role::default() && self.selection.is_none();
        self.tracks = match &merged[..] {
            [(only, _)] if is_implied(only) && self.parts.is_empty() => Vec::new(),
            _ => merged.iter().map(|(track, _)| track.clone()).collect(),
        };
        self.spans = merged.into_iter().flat_map(|(_, spans)| spans).collect();
    }

    pub(super) fn check_tracks(&self) -> Result<()> {
        let (layout, mut covered) = (Layout::of(&[], &self.parts, 0), vec![0; self.parts.len() + 1]);
        for track in self.all_tracks().iter() {
            let Role { part, holds, .. } = &track.role;
            let is_own = !matches!(holds, Holds::Column(name) if layout.part_of(name) != *part);
            let is_sized = track.count > 0 && track.rows().end < 1 << 62;
            require(
                *part < covered.len() && is_own && (is_sized || self.tracks.is_empty()),
                "a track is impossible",
            )?;
            if *holds == Holds::Rest {
                require(covered[*part] == track.first, "the tracks of a part do not follow each other")?;
                covered[*part] = track.rows().end;
            }
        }
        let rows = self.rows();
        require(covered.iter().all(|end| *end == rows), "the tracks of a part do not have every row")
    }
}
