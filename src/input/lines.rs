//! Splitting a file into chunks at line ends.

use std::ops::Range;

use bytes::Bytes;
use memchr::{memchr, memrchr};

use super::encoding::BYTE_ORDER_MARK;
use super::file::{self, LINE, Reader, Splitter};
use super::source::Source;
use super::{Contents, Decoded, Input, InputOptions};
use crate::base::batch::CHUNK_BYTES;
use crate::base::error::Result;
use crate::base::parallel::Job;

/// Read past the end of a range at first, in the hope that its last line ends there.
const OVERHANG: u64 = 32 << 10;

/// Decodes whole lines.
pub(super) type Decode = fn(&Bytes, &InputOptions) -> Result<Decoded>;

/// Whole lines, and perhaps after them one that was too long to read.
struct Chunk {
    text: Bytes,
    then_too_long: bool,
}

impl Chunk {
    fn decode(self, decode: Decode, options: &InputOptions) -> Result<Decoded> {
        let mut decoded = decode(&self.text, options)?;
        if self.then_too_long {
            decoded.reject(decoded.records, options.too_large(), Bytes::new());
            decoded.records += 1;
        }
        Ok(decoded)
    }
}

/// The input whose records are the lines of `source`.
pub(super) fn input(source: Source, decode: Decode) -> Input {
    let Some(size) = source.size() else {
        let open = move |reader| Ok(LineSplitter { reader, decode, rest: Vec::new(), discarding: false });
        return file::sequential(source, LINE, open);
    };
    file::input(source, LINE, move |source, options| {
        let (source, options) = (source.clone(), options.clone());
        // Each job reads its own range, so even reading is parallel.
        Ok(Contents::of((0..size.div_ceil(CHUNK_BYTES)).map(move |number| {
            let (source, options) = (source.clone(), options.clone());
            let (start, end) = (number * CHUNK_BYTES, size.min((number + 1) * CHUNK_BYTES));
            Ok(Job::new(CHUNK_BYTES, move || {
                let chunk = starting_in(&source, start..end, size, options.longest_record())?;
                Ok(Decoded { input_bytes: end - start, ..chunk.decode(decode, &options)? })
            }))
        })))
    })
}

/// The lines that start within `range`.
fn starting_in(source: &Source, range: Range<u64>, size: u64, longest: u64) -> Result<Chunk> {
    // The byte before the range tells whether a line starts with it.
    let from = range.start.saturating_sub(1);
    let read = source.read_at(from..size.min(range.end + OVERHANG))?;
    let lines = |text| Chunk { text, then_too_long: false };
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
        None => Chunk { then_too_long: true, ..lines(read.slice(first..last_line)) },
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
        (start, step) = (end, CHUNK_BYTES.min(2 * step));
    }
    Ok(None)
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

/// For a stream, whose chunks cannot be read side by side.
struct LineSplitter {
    reader: Reader,
    decode: Decode,
    /// The start of a line that has not ended yet.
    rest: Vec<u8>,
    /// Whether that line was too long, and has been reported.
    discarding: bool,
}

impl Splitter for LineSplitter {
    fn next_job(&mut self) -> Result<Option<Job<Decoded>>> {
        let mut text = std::mem::take(&mut self.rest);
        let then_too_long = loop {
            let mut searched = text.len();
            self.reader.append_some(CHUNK_BYTES, &mut text)?;
            let read = text.len() - searched;
            if self.discarding {
                let end = memchr(b'\n', &text);
                text.drain(..end.map_or(text.len(), |at| at + 1));
                (self.discarding, searched) = (end.is_none(), 0);
            }
            if read == 0 && text.is_empty() {
                return Ok(None);
            } else if read == 0 {
                break false;
            } else if let Some(at) = memrchr(b'\n', &text[searched..]) {
                self.rest = text.split_off(searched + at + 1);
                break false;
            } else if text.len() as u64 > self.reader.options.longest_record().saturating_add(1) {
                (self.discarding, text) = (!self.reader.give_up(), Vec::new());
                break true;
            }
        };
        let (chunk, decode) = (Chunk { text: text.into(), then_too_long }, self.decode);
        Ok(Some(self.reader.job(chunk.text.len(), move |options| chunk.decode(decode, options))))
    }
}
