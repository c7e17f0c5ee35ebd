//! Finding the blocks of some samples, by reading the pages and indexes that a plan needs.

use std::ops::Range;
use std::sync::Arc;

use futures::future::try_join_all;
use futures_lite::future::block_on;
use shardctl_format::limits::{MAX_BLOCK_BYTES, MAX_BLOCK_SAMPLES};
use shardctl_format::manifest::{Extent, Span};

use super::piece::{LargeValue, Picked, Piece, Wanted};
use super::plan::{Block, NO_TRACK, NeedsBlocks, TrackSpan};
use crate::base::error::{Error, Result};
use crate::base::parallel::each_or_error;
use crate::dataset::pages::{self, SelectionPage};
use crate::dataset::{Dataset, ShardIndex};

/// A stretch ends once its pieces have this many chunks, which bounds the memory of a plan.
const MOST_CHUNKS: usize = 4096;

/// Every block of rows in `dataset`, one track after another. After an error, it goes on with the next span.
pub(crate) fn blocks(dataset: &Dataset) -> impl Iterator<Item = Result<Block>> + Send + use<> {
    let (spans, dataset) =
        (dataset.snapshot().map(|snapshot| snapshot.placed_spans().collect()), dataset.clone());
    each_or_error(spans).flat_map(move |span| {
        each_or_error(span.and_then(|(track, rows, span)| blocks_of_span(&dataset, track, rows, span)))
    })
}

/// The blocks of `span`, which holds `rows` in the track at the position `track`.
pub(crate) fn blocks_of_span(
    dataset: &Dataset,
    track: usize,
    rows: Range<u64>,
    span: Span,
) -> Result<Vec<Block>> {
    block_on(blocks_in(dataset, TrackSpan { track, first_row: rows.start, span }, &rows, true))
}

/// All blocks of the shard at `position`, as if it were a track of its own.
pub(crate) fn blocks_of_shard(dataset: &Dataset, position: usize) -> Result<Vec<Block>> {
    let count = dataset.shard(position)?.samples;
    let span = Span { shard: position, first: 0, count, raw_bytes: 0, stored_bytes: 0 };
    if count == 0 { Ok(Vec::new()) } else { blocks_of_span(dataset, 0, 0..count, span) }
}

/// The chunks of `span`, which belongs to a large value in `row`.
pub(crate) async fn chunks_of(dataset: &Dataset, row: u64, span: Span) -> Result<Vec<Block>> {
    let index = ShardIndex::open(dataset, span.shard).await?;
    let placed = TrackSpan { track: NO_TRACK, first_row: 0, span };
    let mut chunks = placed.blocks(&index.reference, &index.all().await?, &(0..span.count));
    chunks.iter_mut().for_each(|chunk| chunk.first_row = row);
    let is_whole = chunks.len() as u64 == span.count && chunks.iter().all(Block::is_whole);
    if is_whole && chunks.iter().map(Block::raw_bytes).sum::<u64>() == span.raw_bytes {
        return Ok(chunks);
    }
    let place = dataset.store().locate(&index.reference.file);
    Err(Error::data("the shard does not have the chunks that the manifest states").at(place))
}

/// Every chunk of `dataset`, as often as it is used. After an error, it goes on with the next extent.
pub(crate) fn chunks(dataset: &Dataset) -> impl Iterator<Item = Result<Block>> {
    each_or_error(dataset.snapshot().map(|snapshot| snapshot.extents.iter().collect())).flat_map(|extent| {
        each_or_error(
            extent.and_then(|extent: &Extent| block_on(chunks_of(dataset, extent.row, extent.span))),
        )
    })
}

/// The pieces that hold `samples`, in order. Indexes are read as the iterator gets to them.
pub(crate) fn pieces(
    dataset: &Dataset,
    wanted: Arc<Wanted>,
    samples: Range<u64>,
) -> impl Iterator<Item = Result<Piece>> + Send + use<> {
    let mut cursor = Cursor::new(dataset, wanted, samples);
    std::iter::from_fn(move || block_on(cursor.next_stretch()).transpose()).flat_map(each_or_error)
}

/// As [`pieces`], for a few samples, and without blocking a thread.
pub(super) fn locate(
    dataset: &Dataset,
    wanted: Arc<Wanted>,
    samples: Range<u64>,
) -> impl Future<Output = Result<Vec<Piece>>> + use<> {
    let mut cursor = Cursor::new(dataset, wanted, samples);
    async move {
        let mut pieces = Vec::new();
        while let Some(more) = cursor.next_stretch().await? {
            pieces.extend(more);
        }
        Ok(pieces)
    }
}

fn no_block(row: u64) -> Error {
    Error::data(format!("no block holds row {row}"))
}

/// The blocks of `span` that hold any of `rows`. `long` says that most of its shard will be read.
async fn blocks_in(dataset: &Dataset, span: TrackSpan, rows: &Range<u64>, long: bool) -> Result<Vec<Block>> {
    let index = ShardIndex::open(dataset, span.span.shard).await?;
    // In a paged manifest nothing has checked this yet.
    if span.span.first.checked_add(span.span.count).is_none_or(|end| end > index.shard.samples) {
        let place = dataset.store().locate(&index.reference.file);
        return Err(Error::data("a span lies outside its shard").at(place));
    }
    let wanted = span.within_shard(rows);
    let entries = index.around(&wanted, long || wanted == span.span.samples()).await?;
    let blocks = span.blocks(&index.reference, &entries, rows);
    let covers = blocks
        .first()
        .zip(blocks.last())
        .is_some_and(|(first, last)| first.first_row <= rows.start && last.rows().end >= rows.end);
    if covers { Ok(blocks) } else { Err(no_block(rows.start)) }
}

/// Goes through a range of samples. A *stretch* is rows that lie in one span of each track that is read.
struct Cursor {
    dataset: Dataset,
    wanted: Arc<Wanted>,
    left: Range<u64>,
    /// Whether the range is so long that whole indexes will be needed.
    is_long: bool,
}

impl Cursor {
    fn new(dataset: &Dataset, wanted: Arc<Wanted>, samples: Range<u64>) -> Self {
        let is_long = samples.end - samples.start >= dataset.len().div_ceil(2);
        Self { dataset: dataset.clone(), wanted, left: samples, is_long }
    }

    /// There is none after an error.
    async fn next_stretch(&mut self) -> Result<Option<Vec<Piece>>> {
        let samples = std::mem::take(&mut self.left);
        if samples.is_empty() {
            return Ok(None);
        }
        let page = pages::selection_at(&self.dataset, samples.start).await?;
        let mut rows = page.as_ref().map_or(Ok(samples.clone()), |page| rows_of(page, &samples))?;
        let (spans, bounds) = self.spans_at(rows.start).await?;
        rows.end = spans.iter().map(TrackSpan::end).fold(rows.end.min(bounds.end), u64::min);
        let columns = self.large_columns(rows.start);
        if !columns.is_empty() {
            rows.end = rows.end.min(pages::end_of_extent_page(&self.dataset, rows.start));
        }
        let read = spans.iter().map(|span| blocks_in(&self.dataset, *span, &rows, self.is_long));
        let tracks = try_join_all(read).await?;

        let (mut at, mut pieces, mut next_sample) = (vec![0; tracks.len()], Vec::new(), samples.start);
        let (extents, mut chunks) = (self.extents_in(&tracks, &columns).await?, 0);
        while !rows.is_empty() && chunks < MOST_CHUNKS {
            for (at, blocks) in at.iter_mut().zip(&tracks) {
                *at += blocks[*at..].iter().take_while(|block| block.rows().end <= rows.start).count();
            }
            let blocks = at.iter().zip(&tracks).map(|(at, blocks)| &blocks[*at]);
            let most = u64::from(MAX_BLOCK_SAMPLES);
            let without_blocks = || rows.start / most * most..(rows.start / most + 1) * most;
            let shared = blocks.clone().map(Block::rows).reduce(overlap).unwrap_or_else(without_blocks);
            let (large, alike) = large_at(&extents, rows.start);
            let whole = overlap(overlap(shared, bounds.clone()), alike);
            let (wanted, offset) = (overlap(whole.clone(), rows.clone()), whole.start);
            let in_piece = |row: u64| u32::try_from(row - offset).unwrap_or(u32::MAX);
            let list = page.as_ref().map(|SelectionPage { first_row, rows, .. }| {
                let in_page = wanted.start - first_row..wanted.end - first_row;
                Vec::from_iter(rows.within(in_page).map(|row| in_piece(first_row + row)))
            });
            rows.start = wanted.end;
            let picked = match list {
                Some(list) if list.is_empty() => continue,
                Some(list) if (list.len() as u64) < wanted.end - wanted.start => Picked::List(list.into()),
                _ => Picked::Range(in_piece(wanted.start)..in_piece(wanted.end)),
            };
            let mut piece = Piece::new(blocks, whole, picked, next_sample);
            for value in large.chunk_by(Extent::is_of_same_value) {
                self.add_large(&mut piece, value).await?;
            }
            chunks += piece.blocks().len() - piece.row_blocks().len();
            next_sample = piece.samples().end;
            pieces.push(piece);
        }
        self.left = next_sample..samples.end;
        Ok(Some(pieces))
    }

    /// The columns with large values that are needed around `row`.
    fn large_columns(&self, row: u64) -> Vec<&str> {
        let (manifest, mut columns) = (self.dataset.manifest(), Vec::new());
        for (column, _) in manifest.large_totals() {
            let (tracks, layout) = (manifest.outline().all_tracks(), manifest.outline().layout());
            let here = Vec::from_iter(tracks.iter().filter(|track| track.rows().contains(&row)));
            columns.extend(
                self.wanted.needs_column(column, layout.part_of(column), &here).then_some(column.as_str()),
            );
        }
        columns
    }

    /// The extents of `columns` in all rows that have a block in each of `tracks`.
    async fn extents_in(&self, tracks: &[Vec<Block>], columns: &[&str]) -> Result<Vec<Extent>> {
        let held =
            tracks.iter().filter_map(|blocks| Some(blocks.first()?.first_row..blocks.last()?.rows().end));
        let Some(rows) = held.reduce(overlap).filter(|_| !columns.is_empty()) else { return Ok(Vec::new()) };
        let mut extents = pages::extents_in(&self.dataset, &rows).await?;
        extents.retain(|extent| columns.contains(&&*extent.column));
        Ok(extents)
    }

    /// Gives `piece` the value that has these `extents`.
    async fn add_large(&self, piece: &mut Piece, extents: &[Extent]) -> Result<()> {
        let (column, spans) = (extents[0].column.clone(), extents.iter().map(|extent| extent.span).collect());
        let mut value = LargeValue { column, spans, chunks: None, is_too_large: false };
        let wants_bytes = !self.wanted.takes_handle(&value.column, value.length());
        // That is an error only once the piece is opened, since a plan may cover samples that are never read.
        value.is_too_large = wants_bytes && value.length() > MAX_BLOCK_BYTES.into();
        let chunks = if wants_bytes && !value.is_too_large {
            let read = extents.iter().map(|extent| chunks_of(&self.dataset, extent.row, extent.span));
            Some(try_join_all(read).await?.concat())
        } else {
            None
        };
        piece.add_large(value, chunks);
        Ok(())
    }

    /// The span at `row` in each track that is read there, and the rows around it where no track starts or ends.
    async fn spans_at(&self, row: u64) -> Result<(Vec<TrackSpan>, Range<u64>)> {
        let tracks = self.dataset.outline().all_tracks();
        let borders = tracks.iter().flat_map(|track| [track.first, track.rows().end]);
        let start = borders.clone().filter(|border| *border <= row).max();
        let (start, end) =
            start.zip(borders.filter(|border| *border > row).min()).ok_or_else(|| no_block(row))?;
        let here = Vec::from_iter(tracks.iter().filter(|track| track.rows().contains(&row)));
        // The spans of all tracks lie in one list, and these are the rows before those of a track.
        let (mut spans, mut before) = (Vec::new(), 0u64);
        for (position, track) in tracks.iter().enumerate() {
            if track.rows().contains(&row) && self.wanted.needs(track, here.iter().copied()) {
                let listed = before.saturating_add(row - track.first);
                let found = pages::span_at(&self.dataset, listed).await?;
                let (start, span) = found
                    .filter(|(start, span)| *start >= before && listed - start < span.count)
                    .ok_or_else(|| no_block(row))?;
                spans.push(TrackSpan { track: position, first_row: track.first + (start - before), span });
            }
            before = before.saturating_add(track.count);
        }
        Ok((spans, start..end))
    }
}

/// Those of `extents` that belong to `row`, and the rows that may share a piece with it.
fn large_at(extents: &[Extent], row: u64) -> (&[Extent], Range<u64>) {
    let (before, rest) = extents.split_at(extents.partition_point(|extent| extent.row < row));
    match rest.split_at(rest.partition_point(|extent| extent.row == row)) {
        ([], after) => (
            &[],
            before.last().map_or(0, |last| last.row + 1)..after.first().map_or(u64::MAX, |next| next.row),
        ),
        (own, _) => (own, row..row + 1),
    }
}

/// From the row of the first of `samples`, to the row after the last of them that `page` has.
fn rows_of(page: &SelectionPage, samples: &Range<u64>) -> Result<Range<u64>> {
    let end = (samples.end - page.first_sample).min(page.rows.count());
    let rows =
        page.rows.member(samples.start - page.first_sample).zip(page.rows.member(end.saturating_sub(1)));
    let (first, last) =
        rows.ok_or_else(|| Error::data(format!("the selection lacks sample {}", samples.start)))?;
    Ok(page.first_row + first..page.first_row + last + 1)
}

fn overlap(a: Range<u64>, b: Range<u64>) -> Range<u64> {
    a.start.max(b.start)..a.end.min(b.end)
}
