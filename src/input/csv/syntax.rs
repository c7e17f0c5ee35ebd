//! Cells and records in delimited text.
//!
//! A quote that is not closed as it should be spoils only the line that it opens on. [`Syntax::cut`]
//! and [`Scanner`] agree on that, so chunks can be parsed on their own.

use std::borrow::Cow;
use std::ops::Range;

use memchr::{memchr, memchr2, memchr3};
use shardctl_format::limits::MAX_COLUMNS;

#[derive(Clone, Copy)]
pub(super) struct Syntax {
    pub delimiter: u8,
    pub quotes: bool,
    /// Inside quotes, it makes an ordinary character of a quote or of itself.
    pub escape: Option<u8>,
}

/// What follows an opening quote.
enum Quoted {
    /// The cell ends at `end`. It has `lines` line ends inside.
    Closed {
        cell: Cell,
        end: usize,
        lines: u64,
    },
    /// Text follows the closing quote.
    Stray,
    Unclosed,
}

#[derive(Clone)]
pub(super) struct Cell {
    pub range: Range<usize>,
    pub quoted: bool,
    /// Set if it has escaped characters: to the escape, or to the quote if there is none.
    escape: Option<u8>,
}

impl Cell {
    pub const EMPTY: Self = Self { range: 0..0, quoted: false, escape: None };

    pub fn value<'a>(&self, text: &'a [u8]) -> Cow<'a, [u8]> {
        let mut rest = &text[self.range.clone()];
        let Some(escape) = self.escape else { return rest.into() };
        let mut value = Vec::with_capacity(rest.len());
        while let Some(at) = memchr2(b'"', escape, rest) {
            let escapes = rest.get(at + 1).is_some_and(|next| *next == b'"' || *next == escape);
            value.extend_from_slice(&rest[..at]);
            value.push(rest[at + usize::from(escapes)]);
            rest = &rest[at + usize::from(escapes) + 1..];
        }
        value.extend_from_slice(rest);
        value.into()
    }
}

fn line_end(text: &[u8], from: usize) -> usize {
    memchr2(b'\n', b'\r', &text[from..]).map_or(text.len(), |at| from + at)
}

/// Where the line after the one that ends at `end` starts.
fn next_line(text: &[u8], end: usize) -> usize {
    text.len().min(end + if text[end..].starts_with(b"\r\n") { 2 } else { 1 })
}

impl Syntax {
    fn ends_cell(self, byte: u8) -> bool {
        byte == self.delimiter || byte == b'\n' || byte == b'\r'
    }

    fn is_padding(self, byte: u8) -> bool {
        byte == b' ' && self.delimiter != b' '
    }

    fn after_padding(self, text: &[u8], from: usize) -> usize {
        from + text[from..].iter().take_while(|byte| self.is_padding(**byte)).count()
    }

    /// Whether the character after `before` is escaped. Two escapes stand for one that escapes nothing.
    fn is_escaped(self, before: &[u8]) -> bool {
        self.escape
            .is_some_and(|escape| before.iter().rev().take_while(|byte| **byte == escape).count() % 2 == 1)
    }

    fn quoted(self, text: &[u8], open: usize) -> Quoted {
        let (mut at, mut lines, mut escape) = (open + 1, 0, self.escape);
        while let Some(found) = memchr3(b'"', b'\n', b'\r', &text[at..]) {
            at += found;
            if text[at] != b'"' {
                (at, lines) = (next_line(text, at), lines + 1);
            } else if self.is_escaped(&text[open + 1..at]) {
                at += 1;
            } else if text.get(at + 1) == Some(&b'"') {
                (at, escape) = (at + 2, escape.or(Some(b'"')));
            } else {
                let (cell, end) =
                    (Cell { range: open + 1..at, quoted: true, escape }, self.after_padding(text, at + 1));
                let is_closed = text.get(end).is_none_or(|byte| self.ends_cell(*byte));
                return if is_closed { Quoted::Closed { cell, end, lines } } else { Quoted::Stray };
            }
        }
        Quoted::Unclosed
    }

    /// Where the first record ends that reaches `least`. `None` if it takes more text to tell.
    pub fn cut(self, text: &[u8], least: usize, is_all: bool) -> Option<usize> {
        let mut at = 0;
        loop {
            let from = at.max(least).min(text.len());
            let early_quote = memchr(b'"', &text[at..from]).filter(|_| self.quotes).map(|found| at + found);
            let Some(found) =
                early_quote.or_else(|| Some(from + memchr3(b'"', b'\n', b'\r', &text[from..])?))
            else {
                return is_all.then_some(text.len());
            };
            if text[found] != b'"' {
                // A CR at the very end may be half of a CRLF.
                return (is_all || found + 1 < text.len()).then(|| next_line(text, found));
            }
            let start = found - text[..found].iter().rev().take_while(|byte| self.is_padding(**byte)).count();
            let opens = self.quotes && (start == 0 || self.ends_cell(text[start - 1]));
            at = match opens.then(|| self.quoted(text, found)) {
                Some(Quoted::Closed { end, .. }) => end,
                Some(Quoted::Unclosed) if !is_all => return None,
                Some(_) if start == found => line_end(text, found),
                _ => found + 1,
            };
        }
    }
}

pub(super) struct Record {
    pub range: Range<usize>,
    /// The lines that it lies on, counted from 0.
    pub lines: Range<u64>,
    /// Whether one of its quotes is not closed. Its cells then mean nothing.
    pub is_broken: bool,
}

pub(super) struct Scanner<'a> {
    text: &'a [u8],
    syntax: Syntax,
    /// Where the next record starts, in bytes and in lines.
    pub at: usize,
    pub line: u64,
    /// The cells of the latest record. Beyond the limit on columns, only the first that is not blank is among them.
    pub cells: Vec<Cell>,
    /// How many cells it has.
    pub count: usize,
}

impl<'a> Scanner<'a> {
    pub fn new(text: &'a [u8], syntax: Syntax) -> Self {
        Self { text, syntax, at: 0, line: 0, cells: Vec::new(), count: 0 }
    }

    #[inline]
    fn push(&mut self, cell: Cell) {
        self.count += 1;
        let is_surplus =
            || self.cells.len() > MAX_COLUMNS + 1 || self.text[cell.range.clone()].trim_ascii().is_empty();
        if self.cells.len() <= MAX_COLUMNS || !is_surplus() {
            self.cells.push(cell);
        }
    }

    pub fn next(&mut self) -> Option<Record> {
        let (text, syntax, start, first_line) = (self.text, self.syntax, self.at, self.line);
        if start == text.len() {
            return None;
        }
        self.cells.clear();
        self.count = 0;
        let mut at = start;
        let is_broken = loop {
            let open = syntax.after_padding(text, at);
            match (syntax.quotes && text.get(open) == Some(&b'"')).then(|| syntax.quoted(text, open)) {
                Some(Quoted::Closed { cell, end, lines }) => {
                    self.push(cell);
                    (at, self.line) = (end, self.line + lines);
                }
                Some(_) if open == at => {
                    at = line_end(text, at);
                    break true;
                }
                _ => {
                    let end = memchr3(syntax.delimiter, b'\n', b'\r', &text[at..])
                        .map_or(text.len(), |found| at + found);
                    self.push(Cell { range: at..end, quoted: false, escape: None });
                    at = end;
                }
            }
            if text.get(at) != Some(&syntax.delimiter) {
                break false;
            }
            at += 1;
        };
        (self.at, self.line) = (next_line(text, at), self.line + 1);
        Some(Record { range: start..at, lines: first_line..self.line, is_broken })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn records(text: &[u8], syntax: Syntax) -> Vec<(&[u8], bool)> {
        let mut scanner = Scanner::new(text, syntax);
        std::iter::from_fn(|| scanner.next()).map(|record| (&text[record.range], record.is_broken)).collect()
    }

    #[test]
    fn text_that_is_cut_gives_the_records_of_the_whole() {
        let mut random = fastrand::Rng::with_seed(1);
        for _ in 0..20_000 {
            let syntax =
                Syntax { delimiter: b',', quotes: random.u8(..8) > 0, escape: random.bool().then_some(b'a') };
            let text: Vec<u8> = (0..random.usize(..24)).map(|_| b"a ,,\"\"\n\r"[random.usize(..8)]).collect();
            let known = random.usize(..=text.len());
            let Some(cut) = syntax.cut(&text[..known], random.usize(..24), known == text.len()) else {
                continue;
            };
            let halves = [records(&text[..cut], syntax), records(&text[cut..], syntax)].concat();
            assert_eq!(halves, records(&text, syntax), "{:?} at {cut}", text.escape_ascii().to_string());
        }
    }
}
