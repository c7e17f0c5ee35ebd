//! What the cells of a column look like, and the type that holds them all.

use std::borrow::Cow;

use crate::input::numbers::{keeps_digits, not_finite};

/// A float gives back this many digits, whatever they are.
const SAFE_DIGITS: usize = 15;
/// With this many more words than numbers, the rest of a column needs no look.
const SETTLING_WORDS: u64 = 16;
const EXAMPLE_BYTES: usize = 40;

/// The kinds of cell that were seen.
#[derive(Clone, Copy, Default, PartialEq)]
pub(super) struct Seen(u16);

const TEXT: u16 = 1;
const SPACES: u16 = 1 << 1;
const BOOLEAN: u16 = 1 << 2;
const NUMBER: u16 = 1 << 3;
const NEGATIVE: u16 = 1 << 4;
const OVER_53_BITS: u16 = 1 << 5;
const OVER_63_BITS: u16 = 1 << 6;
const FLOAT: u16 = 1 << 7;
const POINT: u16 = 1 << 8;
const COMMA: u16 = 1 << 9;
/// The point or comma cannot be one that sets off thousands.
const SURE_MARK: u16 = 1 << 10;
/// A comma in a file whose delimiter does not suggest decimal commas.
const ODD_COMMA: u16 = 1 << 11;
/// Such as `1,234,567` or `1.234,5`.
const GROUPED: u16 = 1 << 12;
/// An integer below 1,000, and one that would have had its thousands set off.
const SHORT_INTEGER: u16 = 1 << 13;
const LONG_INTEGER: u16 = 1 << 14;
/// A point in a file whose delimiter suggests decimal commas.
const ODD_POINT: u16 = 1 << 15;

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Type {
    Null,
    Boolean,
    Integer,
    Unsigned,
    Float,
    CommaFloat,
    Text,
    /// Text that may be numbers, but could be read in two ways.
    Ambiguous,
}

/// What the first pass learns of a column.
#[derive(Clone, Default)]
pub(super) struct Survey {
    pub seen: Seen,
    numbers: u64,
    words: u64,
    /// The least of the cells that are not numbers, so that the order of the chunks does not matter.
    example: Option<Vec<u8>>,
    is_mostly_words: bool,
}

impl Survey {
    pub fn add(&mut self, cell: &[u8], expects_commas: bool, thousands: Option<char>) {
        if self.is_mostly_words {
            return;
        }
        let seen = ungrouped(cell, thousands).map_or(Seen(TEXT), |cell| Seen::of(&cell, expects_commas));
        self.seen.0 |= seen.0;
        self.numbers += u64::from(seen.has(NUMBER));
        if seen.has(TEXT) {
            self.words += 1;
            self.is_mostly_words = self.words > self.numbers + SETTLING_WORDS;
            self.note_example(&cell[..cell.len().min(EXAMPLE_BYTES)]);
        }
    }

    pub fn merge(&mut self, other: &Self) {
        self.seen.0 |= other.seen.0;
        self.numbers += other.numbers;
        self.words += other.words;
        self.is_mostly_words |= other.is_mostly_words;
        other.example.iter().for_each(|cell| self.note_example(cell));
    }

    fn note_example(&mut self, cell: &[u8]) {
        if self.example.as_deref().is_none_or(|known| cell < known) {
            self.example = Some(cell.into());
        }
    }

    /// A cell that keeps the column from being numeric, if most of its cells are numbers.
    pub fn stray_word(&self) -> Option<&[u8]> {
        self.example.as_deref().filter(|_| !self.is_mostly_words && self.numbers > self.words)
    }
}

pub(super) fn is_number(cell: &str) -> bool {
    Seen::of(cell.as_bytes(), true).has(NUMBER)
}

pub(super) fn boolean(cell: &[u8]) -> Option<bool> {
    match cell {
        b"true" | b"True" | b"TRUE" => Some(true),
        b"false" | b"False" | b"FALSE" => Some(false),
        _ => None,
    }
}

/// `cell` without the marks that set off its thousands. `None` if it has one in another place.
pub(super) fn ungrouped(cell: &[u8], mark: Option<char>) -> Option<Cow<'_, [u8]>> {
    let Some(mark) = mark else { return Some(cell.into()) };
    let text = str::from_utf8(cell).ok()?.trim_ascii();
    // Spreadsheets write a space that does not break.
    let is_mark = |letter: char| letter == mark || mark == ' ' && letter.is_whitespace();
    let Some((first, rest)) = text.split_once(is_mark) else { return Some(cell.into()) };
    let mut groups = rest.split(is_mark).map(digits).peekable();
    while let Some((group, after)) = groups.next() {
        if group.len() != 3 || !after.is_empty() && groups.peek().is_some() {
            return None;
        }
    }
    let (leading, after) = digits(first.strip_prefix('-').unwrap_or(first));
    let is_number = (1..=3).contains(&leading.len()) && after.is_empty() && !leading.starts_with('0');
    is_number.then(|| text.replace(is_mark, "").into_bytes().into())
}

fn digits(text: &str) -> (&str, &str) {
    text.split_at(text.bytes().take_while(u8::is_ascii_digit).count())
}

fn number(text: &str, expects_commas: bool) -> Option<u16> {
    let (whole, rest) = digits(text.strip_prefix('-').unwrap_or(text));
    if whole.len() > 1 && whole.starts_with('0') {
        return None;
    }
    if rest.is_empty() && text != "-0" {
        let value: i128 =
            text.parse().ok().filter(|value| (i64::MIN.into()..=u64::MAX.into()).contains(value))?;
        let facts = [
            (value < 0, NEGATIVE),
            (whole.len() <= 3, SHORT_INTEGER),
            (whole.len() > 3, LONG_INTEGER),
            (value.abs() > 1 << 53, OVER_53_BITS),
            (value > i64::MAX.into(), OVER_63_BITS),
        ];
        return Some(facts.iter().filter(|(holds, _)| *holds).fold(NUMBER, |seen, (_, fact)| seen | fact));
    }
    let (mark, (fraction, rest)) = match rest.as_bytes().first() {
        Some(b'.') => (if expects_commas { POINT | ODD_POINT } else { POINT }, digits(&rest[1..])),
        Some(b',') => (if expects_commas { COMMA } else { COMMA | ODD_COMMA }, digits(&rest[1..])),
        _ => (0, ("", rest)),
    };
    let may_be_thousands = (1..=3).contains(&whole.len()) && whole != "0" && fraction.len() == 3;
    if may_be_thousands && rest.starts_with(['.', ',']) {
        return rest.bytes().all(|byte| matches!(byte, b'0'..=b'9' | b'.' | b',')).then_some(GROUPED);
    }
    let is_plain = rest.is_empty() && whole.len() + fraction.len() <= SAFE_DIGITS;
    let is_exact = is_plain
        || rest.bytes().next().is_none_or(|next| next | 0x20 == b'e') && {
            let text = text.replacen(',', ".", 1);
            keeps_digits(&text, text.parse().ok()?)
        };
    let sure = if mark == 0 || may_be_thousands && rest.is_empty() { 0 } else { SURE_MARK };
    (is_exact && (mark == 0 || !fraction.is_empty())).then_some(NUMBER | FLOAT | mark | sure)
}

impl Seen {
    fn of(cell: &[u8], expects_commas: bool) -> Self {
        let trimmed = cell.trim_ascii();
        Self(match str::from_utf8(trimmed) {
            Ok("") => {
                if cell.is_empty() {
                    0
                } else {
                    SPACES
                }
            }
            Ok(_) if boolean(trimmed).is_some() => BOOLEAN,
            Ok(text) => {
                number(text, expects_commas).or_else(|| not_finite(text).map(|_| FLOAT)).unwrap_or(TEXT)
            }
            Err(_) => TEXT,
        })
    }

    fn has(self, kinds: u16) -> bool {
        self.0 & kinds != 0
    }

    /// Whether the column shows that its input writes decimal commas.
    pub fn proves_commas(self) -> bool {
        self.0 & (COMMA | SURE_MARK | POINT | ODD_COMMA | TEXT | GROUPED) == COMMA | SURE_MARK
    }

    /// Whether every point has three digits after it, in a file or beside integers that suggest thousands.
    pub fn may_have_thousands(self) -> bool {
        self.has(POINT) && !self.has(SURE_MARK | LONG_INTEGER) && self.has(ODD_POINT | SHORT_INTEGER)
    }

    /// The type that loses nothing. `commas` is whether the input is known to write decimal commas.
    pub fn narrowest(self, commas: bool) -> Type {
        let could_be_thousands = self.has(POINT) && !self.has(SURE_MARK) && commas;
        let unclear_comma = self.has(COMMA) && (self.has(POINT | ODD_COMMA) || !commas);
        match self.0 & !SPACES {
            0 if self.0 == 0 => Type::Null,
            BOOLEAN => Type::Boolean,
            _ if self.has(TEXT | BOOLEAN) => Type::Text,
            _ if self.has(GROUPED) || could_be_thousands || unclear_comma => Type::Ambiguous,
            _ if !self.has(NUMBER) || self.has(FLOAT) && self.has(OVER_53_BITS) => Type::Text,
            _ if self.has(COMMA) => Type::CommaFloat,
            _ if self.has(FLOAT) => Type::Float,
            _ if !self.has(OVER_63_BITS) => Type::Integer,
            _ if self.has(NEGATIVE) => Type::Text,
            _ => Type::Unsigned,
        }
    }
}
