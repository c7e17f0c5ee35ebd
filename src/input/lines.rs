//! Splitting a file into pieces at line ends.

use std::ops::Range;
use std::sync::Arc;

use bytes::Bytes;
use memchr::{memchr, memrchr};

use super::encoding::BYTE_ORDER_MARK;
use super::file::{Reader, sequential};
use super::source::Source;
use super::{InputOptions, Part, Piece, Reject};
use crate::base::batch::PIECE_BYTES;
use crate::base::error::Result;
use crate::base::parallel::Job;

/// Read past the end of a range at first, in the hope that its last line ends there.
const OVERHANG: u64 = 32 << 10;

/// Decodes whole lines.
pub(super) type Decode = fn(&Bytes, &InputOptions) -> Result<Piece>;

/// Whole lines, and perhaps after them one that was too long to read.
struct Lines {
    text: Bytes,
    then_too_long: bool,
    input_bytes: u64,
}

impl Lines {
    fn decode(self, decode: Decode, options: &InputOptions) -> Result<Piece> {
        let mut piece = Piece { input_bytes: self.input_bytes, ..decode(&self.text, options)? };
        if self.then_too_long {
            piece.rejects.push(Reject::too_large(piece.records, options, Bytes::new()));
            piece.records += 1;
        }
        Ok(piece)
    }
}

/// The lines of `source` as one part.
pub(super) fn parts(source: &Source, options: &Arc<InputOptions>, decode: Decode) -> Vec<Part> {
    let (source, options) = (source.clone(), options.clone());
    let Some(size) = source.size() else {
        return streamed(&source, options, decode);
    };
    // Each job reads its own range, so even reading is parallel.
    vec![Box::new((0..size.div_ceil(PIECE_BYTES)).map(move |piece| {
        let (source, options) = (source.clone(), options.clone());
        let range = piece * PIECE_BYTES..size.min((piece + 1) * PIECE_BYTES);
        Ok(Job::new(PIECE_BYTES, move || {
            starting_in(&source, range, size, options.longest_record())?.decode(decode, &options)
        }))
    }))]
}

/// The lines that start within `range`.
fn starting_in(source: &Source, range: Range<u64>, size: u64, longest: u64) -> Result<Lines> {
    // The byte before the range tells whether a line starts with it.
    let from = range.start.saturating_sub(1);
    let read = source.read_at(from..size.min(range.end + OVERHANG))?;
    let lines = |text| Lines { text, then_too_long: false, input_bytes: range.end - range.start };
    let last_byte = usize::try_from(range.end - 1 - from).unwrap_or(usize::MAX);
    let first = match memchr(b'\n', &read[..last_byte]) {
        _ if range.start == 0 => 0,
        Some(at) => at + 1,
        None => return Ok(lines(Bytes::new())),
    };
    let read_end = from + read.len() as u64;
    match memchr(b'\n', &read[last_byte..]) {
        Some(at) => return Ok(lines(read.slice(first..=last_byte + at))),
        None if read_end == size => return Ok(lines(read.slice(first..))),
        None => {}
    }
    let last_line = memrchr(b'\n', &read[..last_byte]).map_or(0, |at| at + 1);
    // Two more bytes leave room for a CRLF.
    let limit = size.min((from + last_line as u64).saturating_add(longest).saturating_add(2));
    Ok(match line_end(source, read_end..limit)?.or((limit == size).then_some(size)) {
        Some(end) => lines(source.read_at(from + first as u64..end)?),
        None => Lines { then_too_long: true, ..lines(read.slice(first..last_line)) },
    })
}

/// The offset after the first line feed in `range`, found without keeping what comes before it.
fn line_end(source: &Source, range: Range<u64>) -> Result<Option<u64>> {
    let (mut start, mut step) = (range.start, 2 * OVERHANG);
    while start < range.end {
        let end = range.end.min(start + step);
        if let Some(at) = memchr(b'\n', &source.read_at(start..end)?) {
            return Ok(Some(start + at as u64 + 1));
        }
        (start, step) = (end, PIECE_BYTES.min(2 * step));
    }
    Ok(None)
}

/// The lines of a stream, which one thread reads and many decode.
fn streamed(source: &Source, options: Arc<InputOptions>, decode: Decode) -> Vec<Part> {
    sequential(source, move |stream| {
        let mut reader = LineReader { stream, rest: Vec::new(), discarding: false };
        Ok(move || {
            let (lines, options) = (reader.next(&options)?, options.clone());
            let job =
                |lines: Lines| Job::new(lines.text.len() as u64, move || lines.decode(decode, &options));
            Ok(lines.map(job))
        })
    })
}

/// Where the lines of `text` lie, without their LF or CRLF.
pub(super) fn ranges(text: &[u8]) -> impl Iterator<Item = Range<usize>> {
    let mut next = 0;
    std::iter::from_fn(move || {
        // A mark is dropped on any line, since files that have one get concatenated.
        let start = next + if text[next..].starts_with(BYTE_ORDER_MARK) { BYTE_ORDER_MARK.len() } else { 0 };
        let Some(length) = memchr(b'\n', &text[start..]) else {
            next = text.len();
            return (start < next).then_some(start..next);
        };
        next = start + length + 1;
        Some(start..next - 1 - usize::from(text[start..next].ends_with(b"\r\n")))
    })
}

struct LineReader {
    stream: Reader,
    /// The start of a line that has not ended yet.
    rest: Vec<u8>,
    /// Whether that line was too long, and has been reported.
    discarding: bool,
}

impl LineReader {
    fn next(&mut self, options: &InputOptions) -> Result<Option<Lines>> {
        let mut text = std::mem::take(&mut self.rest);
        loop {
            let mut searched = text.len();
            self.stream.append_some(PIECE_BYTES, &mut text)?;
            let read = text.len() - searched;
            if self.discarding {
                let end = memchr(b'\n', &text);
                text.drain(..end.map_or(text.len(), |at| at + 1));
                (self.discarding, searched) = (end.is_none(), 0);
            }
            let lines =
                |text: Vec<u8>, then_too_long| Lines { text: text.into(), then_too_long, input_bytes: 0 };
            if read == 0 {
                return Ok((!text.is_empty()).then(|| lines(text, false)));
            } else if let Some(at) = memrchr(b'\n', &text[searched..]) {
                self.rest = text.split_off(searched + at + 1);
                return Ok(Some(lines(text, false)));
            } else if text.len() as u64 > options.longest_record().saturating_add(1) {
                self.discarding = !self.stream.give_up(options);
                return Ok(Some(lines(Vec::new(), true)));
            }
        }
    }
}
