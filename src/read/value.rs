//! Reading one binary value as a file: any range of it, for the cost of that range.

use std::collections::VecDeque;
use std::ops::Range;
use std::sync::Arc;
use std::{fmt, io};

use arrow_array::cast::AsArray;
use arrow_schema::DataType;
use bytes::Bytes;
use futures_lite::future::block_on;
use shardctl_format::manifest::Span;
use shardctl_format::{Handle, Kind};

use super::fetch::fetch_now;
use super::locate::chunks_of;
use super::{Block, Fetched, choose_columns};
use crate::base::error::{Error, Result};
use crate::base::large::{self, Segments, Source};
use crate::base::parallel::Pending;
use crate::dataset::{Dataset, Opened};

/// A request has about this many bytes. It starts small after a seek, since a decoder may want only a header.
const REQUEST_BYTES: Range<u64> = 128 << 10..4 << 20;
/// What is fetched ahead, and the next request, are each this part of what has been read since the last seek.
const AHEAD_SHARE: u64 = 4;
const MOST_AHEAD: u64 = 24 << 20;
/// Decoders go back and forth, between a file's index and its frames or between its audio and its video.
const KEPT_BEHIND: u64 = 8 << 20;

/// One binary value of a dataset, as a file that reads ahead. Made by [`Dataset::open_value`].
///
/// It fetches only the chunks around what is read, and checks each.
pub struct ValueReader {
    dataset: Dataset,
    row: u64,
    /// The value's extents, each with the position of its first byte.
    spans: Vec<(u64, Span)>,
    length: u64,
    position: u64,
    /// The bytes that have been read since the last seek.
    streak: Range<u64>,
    /// The oldest first.
    windows: VecDeque<Window>,
}

/// Consecutive chunks that were asked for together.
struct Window {
    bytes: Range<u64>,
    fetching: Option<(Vec<Block>, Pending<Fetched>)>,
    /// Empty while they are being fetched.
    chunks: Vec<Bytes>,
}

impl Dataset {
    /// Opens the value that `sample` has in the binary `column`. `None` if it is null.
    pub fn open_value(&self, sample: u64, column: &str) -> Result<Option<ValueReader>> {
        let names = [column.to_owned()];
        let found = choose_columns(self.columns(), &names)?.columns.remove(0);
        if !matches!(
            found.plain().kind,
            Kind::Scalar(DataType::Binary | DataType::FixedSizeBinary(_) | DataType::Null)
        ) {
            return Err(Error::usage(format!(
                "the column `{column}` is {found}, and only a binary value can be opened"
            )));
        }
        let lookup = self.lookup().memory(0).columns(&names)?.with_handles(&names);
        lookup.check(&[sample])?;
        let piece = block_on(lookup.locate(sample))?.remove(0);
        let mut reader = ValueReader {
            dataset: self.clone(),
            row: piece.rows.start,
            spans: Vec::new(),
            length: 0,
            position: 0,
            streak: 0..0,
            windows: VecDeque::new(),
        };
        for span in piece.large.iter().flat_map(|value| &value.spans) {
            reader.spans.push((reader.length, *span));
            reader.length = reader.length.saturating_add(span.raw_bytes);
        }
        if piece.large.is_empty() {
            let values = arrow_cast::cast(lookup.take(&[sample])?.column(0), &DataType::Binary)?;
            let Some(bytes) = values.as_binary::<i32>().iter().flatten().next() else { return Ok(None) };
            reader.length = bytes.len() as u64;
            let chunks = vec![Bytes::copy_from_slice(bytes)];
            reader.windows.push_back(Window { bytes: 0..reader.length, fetching: None, chunks });
        }
        Ok(Some(reader))
    }

    /// For the Python package: the source of the handles that its readers give. Their key starts with the sample.
    #[doc(hidden)]
    pub fn handle_source(&self) -> u64 {
        large::address(self.opened())
    }

    pub(super) fn handle(&self, sample: u64, column: &str, length: u64) -> Handle {
        let position = self.columns().columns.iter().position(|own| own.name == column);
        large::handle(self.opened(), [sample, position.map_or(u64::MAX, |position| position as u64)], length)
    }
}

impl Source for Opened {
    fn read(self: Arc<Self>, [sample, column]: [u64; 2]) -> Result<Segments> {
        let dataset = Dataset::of_opened(self);
        let column = usize::try_from(column).ok().and_then(|column| dataset.columns().columns.get(column));
        let reader = column.map(|column| dataset.open_value(sample, &column.name)).transpose()?.flatten();
        let mut reader =
            reader.ok_or_else(|| Error::data("a large value lies in a column that is not listed"))?;
        let next = move || {
            reader.next_bytes(u64::MAX).map(|bytes| Some(bytes).filter(|bytes| !bytes.is_empty())).transpose()
        };
        Ok(Box::new(std::iter::from_fn(next)))
    }
}

impl ValueReader {
    /// The bytes of the value.
    pub fn size(&self) -> u64 {
        self.length
    }

    /// Reads on, up to the end of a chunk. The caller is about to read `wanted` bytes, and gets no more.
    fn next_bytes(&mut self, wanted: u64) -> Result<Bytes> {
        let position = self.position;
        if position >= self.length || wanted == 0 {
            return Ok(Bytes::new());
        }
        if self.streak.end != position {
            self.streak = position..position;
        }
        let at = self.fetch_ahead(wanted)?;
        // A window that fails is asked for again by the next read.
        let window = self.windows[at]
            .wait()
            .inspect_err(|_| _ = self.windows.remove(at))
            .map(|()| &self.windows[at])?;
        let mut skipped = usize::try_from(position - window.bytes.start).unwrap_or_default();
        let mut chunks = window
            .chunks
            .iter()
            .skip_while(|chunk| skipped.checked_sub(chunk.len()).map(|left| skipped = left).is_some());
        let mut bytes = chunks.next().expect("a window has the bytes of its range").slice(skipped..);
        bytes.truncate(usize::try_from(wanted).unwrap_or(usize::MAX));
        self.position += bytes.len() as u64;
        self.streak.end = self.position;
        Ok(bytes)
    }

    /// Starts the requests for what is likely to be read next. Gives the window at the position.
    fn fetch_ahead(&mut self, wanted: u64) -> Result<usize> {
        let (position, share) = (self.position, (self.streak.end - self.streak.start) / AHEAD_SHARE);
        // Where nothing has to be waited for, reading far ahead would only take memory.
        let most =
            if self.dataset.store().tuning().caching_pays { MOST_AHEAD } else { REQUEST_BYTES.end / 4 };
        let (mut next, end) =
            (position, self.length.min(position.saturating_add(wanted.saturating_add(share).min(most))));
        let request = share.max(wanted).clamp(REQUEST_BYTES.start, REQUEST_BYTES.end.min(most));
        while next < end {
            next = match self.windows.iter().find(|window| window.bytes.contains(&next)) {
                Some(window) => window.bytes.end,
                None => self.start(next, request)?,
            };
        }
        let size = |window: &Window| window.bytes.end - window.bytes.start;
        let mut spare =
            self.windows.iter().map(size).sum::<u64>().saturating_sub(next - position + KEPT_BEHIND);
        self.windows.retain(|window| {
            let goes = spare > 0 && (window.bytes.end <= position || window.bytes.start >= next);
            spare -= if goes { size(window).min(spare) } else { 0 };
            !goes
        });
        Ok(self
            .windows
            .iter()
            .position(|window| window.bytes.contains(&position))
            .expect("it has just been started"))
    }

    /// Starts to fetch about `size` bytes from the chunk at `position` on, and gives where they end.
    fn start(&mut self, position: u64, size: u64) -> Result<u64> {
        let (start, span) = self.spans[self.spans.partition_point(|(start, _)| *start <= position) - 1];
        let known = self.windows.iter().map(|window| window.bytes.start).filter(|start| *start > position);
        let (end, mut bytes, mut blocks) = (known.fold(position + size, u64::min), start..start, Vec::new());
        for chunk in block_on(chunks_of(&self.dataset, self.row, span))? {
            if bytes.end >= end {
                break;
            }
            bytes.end += chunk.raw_bytes();
            if bytes.end <= position { bytes.start = bytes.end } else { blocks.push(chunk) }
        }
        let (fetched, end) = (fetch_now(&self.dataset, &blocks), bytes.end);
        self.windows.push_back(Window { bytes, fetching: Some((blocks, fetched)), chunks: Vec::new() });
        Ok(end)
    }
}

impl Window {
    fn wait(&mut self) -> Result<()> {
        if let Some((blocks, fetched)) = self.fetching.take() {
            let fetched = fetched.wait()?;
            self.chunks = blocks.iter().map(|block| fetched.chunk(block)).collect::<Result<_>>()?;
        }
        Ok(())
    }
}

/// It fills the buffer unless the value ends. An error holds the [`Error`] that caused it, and moves nothing.
impl io::Read for ValueReader {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let (start, mut filled) = (self.position, 0);
        loop {
            let bytes =
                self.next_bytes((buffer.len() - filled) as u64).inspect_err(|_| self.position = start)?;
            if bytes.is_empty() {
                return Ok(filled);
            }
            buffer[filled..][..bytes.len()].copy_from_slice(&bytes);
            filled += bytes.len();
        }
    }
}

impl io::Seek for ValueReader {
    fn seek(&mut self, to: io::SeekFrom) -> io::Result<u64> {
        let position = match to {
            io::SeekFrom::Start(position) => Some(position),
            io::SeekFrom::End(offset) => self.length.checked_add_signed(offset),
            io::SeekFrom::Current(offset) => self.position.checked_add_signed(offset),
        };
        self.position = position.ok_or(io::ErrorKind::InvalidInput)?;
        Ok(self.position)
    }
}

impl fmt::Debug for ValueReader {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "ValueReader({:?}, {} of {} bytes)", self.dataset, self.position, self.length)
    }
}
