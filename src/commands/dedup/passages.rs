//! Cutting the later copies of passages out of one column of text.
//!
//! A *window* is as long as the shortest passage. There is one around the end of each
//! content-defined chunk, so copies of a passage have the same windows wherever they stand, and one at
//! each end of a text. A window that has occurred before is a *repeat*, and repeats that overlap
//! make one cut. So only repeated bytes go, and of a copy about half a chunk stays at each end.

use std::ops::{Range, RangeInclusive};

use arrow_array::builder::StringBuilder;
use arrow_array::cast::AsArray;
use arrow_array::{Array, StringArray};
use shardctl_format::Samples;
use xxhash_rust::xxh3::xxh3_128;

use super::Work;
use super::chunks::Chunker;
use super::pair::Id;
use super::sign::Share;
use super::sources::changed;
use crate::base::batch::Batch;
use crate::base::error::{Error, Result};
use crate::expr::select::checked;
use crate::storage::scratch::sort::{Merge, Runs, Sorter};

/// What `--passages` asks for.
#[derive(Clone)]
pub(crate) struct Passages {
    pub column: String,
    /// In bytes.
    pub shortest: usize,
}

/// Where a window lies in its text, in one word. From the top: 31 bits of its start, one that says
/// whether it ends the text, 29 more bits of its hash, and 3 of how far it was widened to whole characters.
#[derive(Clone, Copy)]
struct Place(u64);

impl Place {
    fn new(window: &Range<usize>, is_last: bool, hash: u64, shortest: usize) -> Self {
        let widened = (window.len() - shortest) as u64;
        Self((window.start as u64) << 33 | u64::from(is_last) << 32 | hash >> 35 << 3 | widened)
    }

    fn start(self) -> u64 {
        self.0 >> 33
    }

    fn end(self, shortest: usize) -> u64 {
        self.start() + shortest as u64 + (self.0 & 7)
    }

    fn is_last(self) -> bool {
        self.0 >> 32 & 1 == 1
    }

    fn has_content_of(self, other: Self) -> bool {
        (self.0 ^ other.0) << 32 == 0
    }
}

/// A range of bytes that is cut out of a text.
pub(super) struct Span {
    pub bytes: Range<u64>,
    pub is_whole_text: bool,
    /// The sample and the byte at which an earlier copy of its first window starts.
    pub first: (Id, u64),
}

impl Passages {
    /// Shorter passages are words and phrases, which every text repeats.
    pub const LENGTHS: RangeInclusive<u64> = 32..=1 << 30;

    /// The texts of the column, unless it is missing or null. Any other value is a bad record.
    pub(super) fn texts<'a>(&self, samples: &'a Samples) -> Result<Option<&'a StringArray>> {
        let Some((column, array)) = samples.columns().find(|(column, _)| column.name == self.column) else {
            return Ok(None);
        };
        let (texts, nulls) = (array.as_string_opt::<i32>(), array.logical_nulls());
        if texts.is_some() && !column.is_json() {
            return Ok(texts);
        }
        // In JSON Lines, the strings around another value are text again once that is left out.
        let is_string = |row| texts.is_some_and(|json| json.value(row).trim_ascii_start().starts_with('"'));
        let mut filled =
            (0..array.len()).filter(|row| nulls.as_ref().is_none_or(|nulls| nulls.is_valid(*row)));
        let cause = format!("--passages cuts only text, and `{}` holds", self.column);
        match (filled.clone().find(|row| !is_string(*row)), filled.next()) {
            (Some(row), _) => Err(Error::bad_row(row, format!("{cause} another kind of value"))),
            (None, Some(_)) => Err(Error::usage(format!("{cause} JSON"))),
            (None, None) => Ok(None),
        }
    }

    /// Records of a hash, a row and a [`Place`]. `is_selected` says that `--on` led to some values.
    pub(super) fn windows(&self, samples: &Samples, is_selected: bool) -> Result<Vec<[u64; 3]>> {
        if is_selected && samples.columns().all(|(column, _)| column.name != self.column) {
            let cause = format!("--passages cuts only whole columns, and `{}` is inside one", self.column);
            return Err(Error::usage(cause));
        }
        let mut records = Vec::new();
        for (row, text) in (0..).zip(self.texts(samples)?.into_iter().flatten()) {
            let text = text.unwrap_or_default();
            records.extend(self.starts(text.as_bytes()).map(|start| {
                let window = text.floor_char_boundary(start)..text.ceil_char_boundary(start + self.shortest);
                let hash = xxh3_128(&text.as_bytes()[window.clone()]);
                let [high, low] = [hash >> 64, hash << 64 >> 64].map(|half| u64::try_from(half).unwrap_or(0));
                [high, row, Place::new(&window, window.end == text.len(), low, self.shortest).0]
            }));
        }
        Ok(records)
    }

    /// Where the windows of `text` start. With a chunk's end in its middle, a window holds the bytes
    /// that placed it.
    fn starts(&self, text: &[u8]) -> impl Iterator<Item = usize> {
        let (shortest, half) = (self.shortest, self.shortest / 2);
        text.len().checked_sub(shortest).into_iter().flat_map(move |last| {
            let chunker = Chunker::for_passages(shortest);
            // A chunk of at most half a window leaves no gap between two windows.
            let next =
                move |end: &usize| Some(end + chunker.first_length(&text[*end..text.len().min(end + half)]));
            let middles = std::iter::successors(Some(0), next).skip_while(move |end| *end <= half);
            let inner = middles.map(move |end| end - half).take_while(move |start| *start < last);
            [0].into_iter().chain(inner).chain((last > 0).then_some(last))
        })
    }

    /// Takes the repeats of the next cut in `id` from `repeats`. Those of a sample that `is_removed` do not count.
    pub(super) fn next_span(
        &self,
        repeats: &mut Merge<4>,
        id: Id,
        mut is_removed: impl FnMut(Id) -> Result<bool>,
    ) -> Result<Option<Span>> {
        let mut span = None::<Span>;
        while let Some([_, place, first, first_start]) = repeats.next_if(|[sample, place, ..]| {
            *sample == id.0 && span.as_ref().is_none_or(|span| Place(*place).start() <= span.bytes.end)
        })? {
            if !is_removed(Id(first))? {
                let (place, first) = (Place(place), (Id(first), first_start));
                let span = span.get_or_insert(Span { bytes: place.start()..0, is_whole_text: false, first });
                span.bytes.end = span.bytes.end.max(place.end(self.shortest));
                span.is_whole_text = span.bytes.start == 0 && place.is_last();
            }
        }
        Ok(span)
    }

    /// `batch` without `cuts`, which are rows with a range of bytes, in order.
    pub(super) fn cut(&self, batch: &Batch, cuts: &[(usize, Range<usize>)]) -> Result<Batch> {
        let samples = checked(batch)?;
        let texts = self.texts(&samples)?.ok_or_else(changed)?;
        let (mut cuts, mut left) = (cuts.iter().peekable(), String::new());
        let mut shorter = StringBuilder::with_capacity(texts.len(), texts.value_data().len());
        for (row, text) in texts.iter().enumerate() {
            let (whole, mut from) = (text.unwrap_or_default(), 0);
            left.clear();
            while let Some((_, cut)) = cuts.next_if(|(cut_row, _)| *cut_row == row) {
                left.push_str(whole.get(from..cut.start).ok_or_else(changed)?);
                from = cut.end;
            }
            left.push_str(whole.get(from..).ok_or_else(changed)?);
            shorter.append_option(text.map(|_| &left));
        }
        let field = batch.records.schema_ref().field_with_name(&self.column)?;
        let mut cut = batch.clone();
        cut.set_column(field.clone(), arrow_cast::cast(&shorter.finish(), field.data_type())?)?;
        Ok(cut)
    }
}

impl Work<'_> {
    /// The repeats among the windows of `shares`, of which only this task's part is left. Each is a
    /// record of a sample, a [`Place`], and the sample and the byte of an earlier copy.
    pub(super) fn find_repeats(&self, shares: &[Share], passages: &Passages) -> Result<Runs> {
        let files = || shares.iter().flat_map(|share| &share.inputs.windows);
        let mut windows = Merge::<3>::new(&self.work_files, files(), self.memory / 4)?;
        let mut repeats = Sorter::new(&self.work_files, 1, self.memory / 4, &self.context.pool)?;
        // Only these rules remove the sample with the first copy. The second, or the latest, may then stand in.
        let most = if self.rules.threshold.is_some() || shares.iter().any(|share| share.references.is_some())
        {
            3
        } else {
            1
        };
        let mut copies = Vec::with_capacity(most);
        while let Some([hash, first_id, first]) = windows.next()? {
            copies.clear();
            copies.push((first_id, Place(first)));
            while let Some([_, id, place]) = windows.next_of(hash)? {
                let place = Place(place);
                if !place.has_content_of(Place(first)) {
                    continue;
                }
                for &(earlier_id, earlier) in &copies {
                    // In a text such as a long row of zeros, a copy may begin inside an earlier one.
                    if earlier_id != id || earlier.end(passages.shortest) <= place.start() {
                        repeats.push([id, place.0, earlier_id, earlier.start()])?;
                    }
                }
                if most > 1 && copies.last().is_some_and(|(latest, _)| *latest != id) {
                    copies.truncate(most - 1);
                    copies.push((id, place));
                }
            }
        }
        files().for_each(|windows| self.work_files.release(&windows.file));
        repeats.finish()
    }
}
