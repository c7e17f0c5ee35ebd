//! The values of one key, parsed and not yet typed.

use std::ops::Range;

use jiter::{Jiter, NumberAny, NumberInt, Peek};
use shardctl_format::Integers;

use super::syntax::{Failure, minify};
use super::tokens::Tokens;

/// What a scalar is. Its value is the matching entry of [`Cells::bits`].
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Tag {
    Null,
    Bool,
    Signed,
    Unsigned,
    Float,
    /// Its bits are where it ends in [`Cells::text`].
    Text,
}

/// The kinds of value among some cells.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub(super) struct Seen {
    kinds: u8,
    pub integers: Integers,
}

impl Seen {
    pub const BOOL: u8 = 1;
    pub const INTEGER: u8 = 2;
    pub const FLOAT: u8 = 4;
    pub const STRING: u8 = 8;
    /// A value that only its JSON text can hold.
    pub const JSON: u8 = 16;
    pub const SCALAR: u8 = 32;
    pub const LIST: u8 = 64;

    fn of(kinds: u8) -> Self {
        Self { kinds, integers: Integers::default() }
    }

    pub fn with(self, other: Self) -> Self {
        Self { kinds: self.kinds | other.kinds, integers: self.integers.with(other.integers) }
    }

    /// Those of `kinds` that were seen.
    pub fn among(self, kinds: u8) -> u8 {
        self.kinds & kinds
    }
}

/// A value that is not null.
pub(super) struct Cell {
    pub row: usize,
    pub seen: Seen,
    /// Where its JSON lies in the input.
    pub raw: Range<usize>,
    /// Where its scalars end in [`Cells::tags`], and its text in [`Cells::text`].
    pub scalars_end: usize,
    pub text_end: usize,
}

#[derive(Default)]
pub(super) struct Cells {
    pub cells: Vec<Cell>,
    /// One entry for each scalar, whether it is a cell or an item of a list.
    pub tags: Vec<Tag>,
    pub bits: Vec<u64>,
    /// Strings without their escapes, and the compact text of cells that are [`Seen::JSON`].
    pub text: Vec<u8>,
    /// The row that last had this key, if only as a null.
    last_row: Option<usize>,
    /// Whether every value stays JSON text, so that a cast by `--schema` sees all its digits.
    is_verbatim: bool,
}

impl Cells {
    pub fn new(is_verbatim: bool) -> Self {
        Self { is_verbatim, ..Self::default() }
    }

    /// Parses the next value as that of `row`. Says whether the row had one already.
    pub fn parse(&mut self, tokens: &mut Tokens<'_>, row: usize) -> Result<bool, Failure> {
        let repeated = self.last_row == Some(row);
        if repeated {
            self.roll_back(row);
        }
        self.last_row = Some(row);
        let peek = tokens.jiter.peek()?;
        let (offset, start) = (tokens.offset(), tokens.jiter.current_index());
        let is_parsed = !self.is_verbatim && peek == Peek::String && tokens.long_string(&mut self.text);
        let jiter = &mut tokens.jiter;
        let mut seen = match peek {
            _ if is_parsed => self.push(Tag::Text, self.text.len() as u64, Seen::STRING | Seen::SCALAR),
            Peek::Null => return Ok(jiter.known_null().map(|()| repeated)?),
            _ if self.is_verbatim => jiter.known_skip(peek).map(|()| Seen::of(Seen::JSON))?,
            Peek::Array => self.list(jiter)?,
            _ => self.scalar(jiter, peek)?.with(Seen::of(Seen::SCALAR)),
        };
        if seen.among(Seen::JSON) != 0 {
            self.drop_unfinished();
            minify(jiter.slice_to_current(start), &mut self.text)?;
            seen = Seen::of(Seen::JSON);
        }
        let raw = offset..tokens.offset();
        self.cells.push(Cell { row, seen, raw, scalars_end: self.tags.len(), text_end: self.text.len() });
        Ok(repeated)
    }

    /// Forgets the value of `row`, whole or half parsed.
    pub fn roll_back(&mut self, row: usize) {
        self.cells.pop_if(|cell| cell.row == row);
        self.last_row = None;
        self.drop_unfinished();
    }

    fn drop_unfinished(&mut self) {
        let (scalars, text) = self.cells.last().map_or((0, 0), |cell| (cell.scalars_end, cell.text_end));
        self.tags.truncate(scalars);
        self.bits.truncate(scalars);
        self.text.truncate(text);
    }

    fn list(&mut self, jiter: &mut Jiter<'_>) -> Result<Seen, Failure> {
        let mut seen = Seen::of(Seen::LIST);
        let mut next = jiter.known_array()?;
        while let Some(peek) = next {
            seen = seen.with(self.scalar(jiter, peek)?);
            next = jiter.array_step()?;
        }
        Ok(seen)
    }

    #[inline]
    fn scalar(&mut self, jiter: &mut Jiter<'_>, peek: Peek) -> Result<Seen, Failure> {
        Ok(match peek {
            Peek::String => {
                self.text.extend_from_slice(jiter.known_str()?.as_bytes());
                self.push(Tag::Text, self.text.len() as u64, Seen::STRING)
            }
            Peek::Null => jiter.known_null().map(|()| self.push(Tag::Null, 0, 0))?,
            Peek::True | Peek::False => self.push(Tag::Bool, jiter.known_bool(peek)?.into(), Seen::BOOL),
            Peek::Array | Peek::Object => jiter.known_skip(peek).map(|()| Seen::of(Seen::JSON))?,
            _ => self.number(jiter, peek)?,
        })
    }

    #[inline]
    fn number(&mut self, jiter: &mut Jiter<'_>, peek: Peek) -> Result<Seen, Failure> {
        let start = jiter.current_index();
        let integer = match jiter.known_number(peek) {
            Ok(NumberAny::Float(value)) if is_out_of_range(value, jiter.slice_to_current(start)) => None,
            Ok(NumberAny::Float(value)) => return Ok(self.push(Tag::Float, value.to_bits(), Seen::FLOAT)),
            Ok(NumberAny::Int(NumberInt::Int(value))) => Some(i128::from(value)),
            // The tokenizer's own integers end near 63 bits.
            Err(_) => str::from_utf8(jiter.known_number_bytes(peek)?).ok().and_then(|text| text.parse().ok()),
        };
        let (tag, bits) = match integer.map(|value| (i64::try_from(value), u64::try_from(value))) {
            Some((Ok(signed), _)) => (Tag::Signed, signed.cast_unsigned()),
            Some((_, Ok(unsigned))) => (Tag::Unsigned, unsigned),
            _ => return Ok(Seen::of(Seen::JSON)),
        };
        Ok(Seen {
            integers: Integers::of(integer.unwrap_or_default()),
            ..self.push(tag, bits, Seen::INTEGER)
        })
    }

    #[inline]
    fn push(&mut self, tag: Tag, bits: u64, kind: u8) -> Seen {
        self.tags.push(tag);
        self.bits.push(bits);
        Seen::of(kind)
    }
}

/// Whether `text`, such as `1e400`, is too large or too small to be the float `value`.
#[inline]
fn is_out_of_range(value: f64, text: &[u8]) -> bool {
    (value == 0.0 || value.is_infinite())
        && text.iter().take_while(|byte| !matches!(byte, b'e' | b'E')).any(|byte| matches!(byte, b'1'..=b'9'))
}
