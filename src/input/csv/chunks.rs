//! A file in chunks of whole records, which one thread cuts and many parse.

use std::sync::Arc;

use bytes::{Buf, Bytes};

use super::header::Header;
use super::syntax::{Cell, Record, Scanner};
use super::{ESCAPE, NO_QUOTES, has_escaped_quote, unclosed_quote};
use crate::base::batch::CHUNK_BYTES;
use crate::base::error::{Error, Result};
use crate::base::parallel::Job;
use crate::base::text::counted;
use crate::input::encoding::{BYTE_ORDER_MARK, not_utf8};
use crate::input::file::{Reader, Splitter};
use crate::input::{Decoded, InputOptions};

/// Read past the size of a chunk, in the hope that its last record ends there.
const OVERHANG: u64 = 32 << 10;
/// A record up to this size can be skipped, however low the limit on samples is.
const ALWAYS_READ: u64 = 64 << 20;
/// How many columns without a name a row may lack at its end.
const MOST_LEFT_OUT: usize = 8;
const EMPTY_ROW: &str = "passed over a row whose cells are all empty";
const HEADER_AGAIN: &str = "passed over a row that repeats the header";
const ROW_NAMES: &str = "every row has one cell more: --row-names COLUMN names the first, as R writes it, and --header-line N passes over a title";
const WRONG_WIDTH: &str =
    "a cell that holds the delimiter needs quotes; --delimiter and --header-line correct a wrong guess";

pub(super) type Decode = Arc<dyn Fn(&Chunk, &InputOptions) -> Result<Decoded> + Send + Sync>;

pub(super) struct Chunks {
    reader: Reader,
    decode: Decode,
    /// What has been read and is in no chunk yet, and whether that is all of the file.
    text: Bytes,
    is_all: bool,
    header: Arc<Header>,
    is_first: bool,
}

pub(super) struct Chunk {
    pub text: Bytes,
    pub header: Arc<Header>,
    pub is_first: bool,
}

impl Chunks {
    pub fn open(mut reader: Reader, usual_delimiter: u8, decode: Decode) -> Result<Self> {
        let mut text = Vec::new();
        let is_all = !reader.append_some(CHUNK_BYTES + OVERHANG, &mut text)?;
        let mut text = Bytes::from(text);
        if text.starts_with(BYTE_ORDER_MARK) {
            text.advance(BYTE_ORDER_MARK.len());
        }
        let whole_lines = if is_all { Some(text.len()) } else { memchr::memrchr2(b'\n', b'\r', &text) };
        let whole_lines =
            whole_lines.ok_or_else(|| Error::data("the first line is too long to be a header"))?;
        let header = Header::of(
            &text[..text.len().min(whole_lines + 1)],
            &reader.name,
            usual_delimiter,
            &reader.options.csv,
        )?;
        text.advance(header.body.0);
        Ok(Self { reader, decode, text, is_all, header: Arc::new(header), is_first: true })
    }
}

impl Splitter for Chunks {
    fn next_job(&mut self) -> Result<Option<Job<Decoded>>> {
        if self.is_all && self.text.is_empty() && !self.is_first {
            return Ok(None);
        }
        let least = usize::try_from(CHUNK_BYTES).unwrap_or_default();
        let end = loop {
            let held = self.text.len() as u64;
            if let Some(end) = self.header.syntax.cut(&self.text, least, self.is_all) {
                break end;
            } else if held > self.reader.options.max_sample_size.max(ALWAYS_READ) + 2 * CHUNK_BYTES {
                let start = self.reader.position - held;
                let cause = format!(
                    "soon after byte {start}, a record is over the size limit or a quote is never closed"
                );
                return Err(
                    Error::data(cause).with_help(format!("--max-sample-size raises the limit; {NO_QUOTES}"))
                );
            }
            // Growing by a share of what is held keeps the searching linear.
            let more = if held < CHUNK_BYTES { CHUNK_BYTES + OVERHANG - held } else { held / 2 };
            let mut text = Vec::from(std::mem::take(&mut self.text));
            self.is_all = !self.reader.append_some(more, &mut text)?;
            self.text = text.into();
        };
        let is_first = std::mem::take(&mut self.is_first);
        let (chunk, decode) = (
            Chunk { text: self.text.split_to(end), header: self.header.clone(), is_first },
            self.decode.clone(),
        );
        Ok(Some(self.reader.job(end, move |options| decode(&chunk, options))))
    }
}

impl Chunk {
    /// Hands each good record to `take`, with its line. The result has no batches yet.
    pub fn scan(&self, options: &InputOptions, mut take: impl FnMut(u64, &[Cell])) -> Decoded {
        let (text, header, mut decoded) = (&self.text[..], &*self.header, Decoded::default());
        let mut scanner = Scanner::new(text, header.syntax);
        if self.is_first {
            scanner.line = header.body.1;
            header.warnings.iter().for_each(|warning| decoded.warn(warning, 1));
        }
        let (is_utf8, width) = (simdutf8::basic::from_utf8(text).is_ok(), header.names.len());
        let named = header.unnamed.iter().rposition(|unnamed| !unnamed).map_or(0, |last| last + 1);
        let named = named.max(width.saturating_sub(MOST_LEFT_OUT));
        let is_empty = |cell: &Cell| text[cell.range.clone()].trim_ascii().is_empty();
        while let Some(record) = scanner.next() {
            let (written, line) = (&text[record.range.clone()], record.lines.start);
            let (cells, count) = (&mut scanner.cells, scanner.count);
            let error = if record.is_broken {
                unclosed_quote(written)
            } else if matches!(written.trim_ascii(), [] | [0x1a]) && cells.len() == 1 {
                continue;
            } else if width > 1 && cells.iter().all(is_empty) {
                decoded.warn(EMPTY_ROW, 1);
                continue;
            } else if width > 1 && written.strip_prefix(BYTE_ORDER_MARK).unwrap_or(written) == header.written
            {
                decoded.warn(HEADER_AGAIN, 1);
                continue;
            } else if written.len() as u64 > options.max_sample_size {
                options.too_large()
            } else if !is_utf8 && str::from_utf8(written).is_err() {
                not_utf8()
            } else if cells.len() < named || !cells.iter().skip(width).all(is_empty) {
                let cells = counted(count as u64, "cell");
                let help = match header.syntax.escape {
                    _ if header.lacks_first_name => ROW_NAMES,
                    None if has_escaped_quote(written) => ESCAPE,
                    _ => WRONG_WIDTH,
                };
                Error::data(format!("the row has {cells}, and the header {width}")).with_help(help)
            } else if self.swallows_rows(&record) {
                Error::data("a quoted cell runs over lines that each look like a row").with_help(NO_QUOTES)
            } else {
                cells.resize(width, Cell::EMPTY);
                if header.is_spaced {
                    let spaced =
                        |cell: &&mut Cell| !cell.quoted && text[cell.range.clone()].starts_with(b" ");
                    cells.iter_mut().skip(1).filter(spaced).for_each(|cell| cell.range.start += 1);
                }
                take(line, cells);
                continue;
            };
            decoded.reject(line, error, self.text.slice(record.range));
        }
        Decoded { records: scanner.line, ..decoded }
    }

    /// Whether two stray quotes in TSV that was written without quoting have joined rows.
    fn swallows_rows(&self, record: &Record) -> bool {
        let width = self.header.names.len();
        let is_row = |line: &[u8]| memchr::memchr_iter(b'\t', line).count() + 1 == width;
        record.lines.end - record.lines.start > 1
            && self.header.syntax.delimiter == b'\t'
            && width > 1
            && self.text[record.range.clone()].split(|byte| *byte == b'\n').all(is_row)
    }
}
