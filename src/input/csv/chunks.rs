//! A file in chunks of whole records, which one thread cuts and many parse.

use std::sync::Arc;

use bytes::{Buf, Bytes};

use super::layout::Layout;
use super::syntax::{Cell, Record, Scanner};
use super::{NO_QUOTES, UNCLOSED};
use crate::base::batch::PIECE_BYTES;
use crate::base::error::{Error, Result};
use crate::input::encoding::{BYTE_ORDER_MARK, NAME_THE_ENCODING, NOT_UTF8};
use crate::input::file::Reader;
use crate::input::{InputOptions, Piece, Reject};

/// Read past the size of a chunk, in the hope that its last record ends there.
const OVERHANG: u64 = 32 << 10;
/// A record up to this size can be skipped, however low the limit on samples is.
const ALWAYS_READ: u64 = 64 << 20;
/// How many columns without a name a row may lack at its end.
const MOST_LEFT_OUT: usize = 8;
const EMPTY_ROW: &str = "passed over a row whose cells are all empty";
const HEADER_AGAIN: &str = "passed over a row that repeats the header";
const WRONG_WIDTH: &str =
    "a cell that holds the delimiter needs quotes; --delimiter and --header-line correct a wrong guess";

pub(super) struct Chunks {
    reader: Reader,
    text: Bytes,
    is_all: bool,
    longest: u64,
    layout: Arc<Layout>,
    is_first: bool,
}

pub(super) struct Chunk {
    pub text: Bytes,
    pub layout: Arc<Layout>,
    pub is_first: bool,
}

impl Chunks {
    pub fn open(mut reader: Reader, name: &str, usual_delimiter: u8, options: &InputOptions) -> Result<Self> {
        let mut text = Vec::new();
        let is_all = !reader.append_some(PIECE_BYTES + OVERHANG, &mut text)?;
        let mut text = Bytes::from(text);
        if text.starts_with(BYTE_ORDER_MARK) {
            text.advance(BYTE_ORDER_MARK.len());
        }
        let whole_lines = if is_all { Some(text.len()) } else { memchr::memrchr2(b'\n', b'\r', &text) };
        let whole_lines =
            whole_lines.ok_or_else(|| Error::data("the first line is too long to be a header"))?;
        let layout =
            Layout::of(&text[..text.len().min(whole_lines + 1)], name, usual_delimiter, &options.csv)?;
        text.advance(layout.body.0);
        let longest = options.max_sample_size.max(ALWAYS_READ);
        Ok(Self { reader, text, is_all, longest, layout: Arc::new(layout), is_first: true })
    }

    pub fn next(&mut self) -> Result<Option<Chunk>> {
        if self.is_all && self.text.is_empty() && !self.is_first {
            return Ok(None);
        }
        let least = usize::try_from(PIECE_BYTES).unwrap_or_default();
        let end = loop {
            let held = self.text.len() as u64;
            if let Some(end) = self.layout.syntax.cut(&self.text, least, self.is_all) {
                break end;
            } else if held > self.longest + 2 * PIECE_BYTES {
                let start = self.reader.position - held;
                let cause = format!(
                    "soon after byte {start}, a record is over the size limit or a quote is never closed"
                );
                return Err(
                    Error::data(cause).with_help(format!("--max-sample-size raises the limit; {NO_QUOTES}"))
                );
            }
            // Growing by a share of what is held keeps the searching linear.
            let more = if held < PIECE_BYTES { PIECE_BYTES + OVERHANG - held } else { held / 2 };
            let mut text = Vec::from(std::mem::take(&mut self.text));
            self.is_all = !self.reader.append_some(more, &mut text)?;
            self.text = text.into();
        };
        let is_first = std::mem::take(&mut self.is_first);
        Ok(Some(Chunk { text: self.text.split_to(end), layout: self.layout.clone(), is_first }))
    }
}

impl Chunk {
    /// Hands each good record to `take`, with its line. Gives a piece that has all but the batches.
    pub fn scan(&self, options: &InputOptions, mut take: impl FnMut(u64, &[Cell])) -> Piece {
        let (text, layout, mut piece) = (&self.text[..], &*self.layout, Piece::default());
        let mut scanner = Scanner::new(text, layout.syntax);
        if self.is_first {
            scanner.line = layout.body.1;
            piece.remarks.extend(layout.remarks.iter().map(|remark| (remark.clone(), 1)));
        }
        let (is_utf8, width) = (simdutf8::basic::from_utf8(text).is_ok(), layout.names.len());
        let named = layout.unnamed.iter().rposition(|unnamed| !unnamed).map_or(0, |last| last + 1);
        let named = named.max(width.saturating_sub(MOST_LEFT_OUT));
        let is_empty = |cell: &Cell| text[cell.range.clone()].trim_ascii().is_empty();
        while let Some(record) = scanner.next() {
            let (written, cells, line) =
                (&text[record.range.clone()], &mut scanner.cells, record.lines.start);
            let (cause, help) = if record.is_broken {
                (UNCLOSED.into(), NO_QUOTES)
            } else if matches!(written.trim_ascii(), [] | [0x1a]) && cells.len() == 1 {
                continue;
            } else if width > 1 && cells.iter().all(is_empty) {
                *piece.remarks.entry(EMPTY_ROW.into()).or_default() += 1;
                continue;
            } else if width > 1 && written.strip_prefix(BYTE_ORDER_MARK).unwrap_or(written) == layout.header {
                *piece.remarks.entry(HEADER_AGAIN.into()).or_default() += 1;
                continue;
            } else if written.len() as u64 > options.max_sample_size {
                piece.rejects.push(Reject::too_large(line, options, self.text.slice(record.range)));
                continue;
            } else if !is_utf8 && str::from_utf8(written).is_err() {
                (NOT_UTF8.into(), NAME_THE_ENCODING)
            } else if cells.len() < named || !cells.iter().skip(width).all(is_empty) {
                (
                    format!(
                        "the row has {}, and the header {width}",
                        crate::base::text::counted(cells.len() as u64, "cell")
                    ),
                    WRONG_WIDTH,
                )
            } else if self.swallows_rows(&record) {
                ("a quoted cell runs over lines that each look like a row".into(), NO_QUOTES)
            } else {
                cells.resize(width, Cell::EMPTY);
                if layout.is_spaced {
                    let spaced =
                        |cell: &&mut Cell| !cell.quoted && text[cell.range.clone()].starts_with(b" ");
                    cells.iter_mut().skip(1).filter(spaced).for_each(|cell| cell.range.start += 1);
                }
                take(line, cells);
                continue;
            };
            piece.rejects.push(Reject {
                record: line,
                cause,
                help: Some(help),
                raw: self.text.slice(record.range),
            });
        }
        Piece { records: scanner.line, ..piece }
    }

    /// Whether two stray quotes in TSV that was written without quoting have joined rows.
    fn swallows_rows(&self, record: &Record) -> bool {
        let width = self.layout.names.len();
        let is_row = |line: &[u8]| memchr::memchr_iter(b'\t', line).count() + 1 == width;
        record.lines.end - record.lines.start > 1
            && self.layout.syntax.delimiter == b'\t'
            && width > 1
            && self.text[record.range.clone()].split(|byte| *byte == b'\n').all(is_row)
    }
}
