//! Markers, which pass through a template with the text around them and show where that text went.

use std::fmt::Write;
use std::ops::Range;
use std::sync::LazyLock;

/// A marker is digits alone, which no filter or normalizer changes. They are random so that no sample has them.
static RANDOM_DIGITS: LazyLock<String> = LazyLock::new(|| format!("{:039}", fastrand::u128(..)));
const NUMBER_DIGITS: usize = 10;

/// The marker that carries `number`.
pub(super) fn marker(number: usize) -> String {
    format!("{}{number:0NUMBER_DIGITS$}", &RANDOM_DIGITS[..20])
}

/// Where the markers are in `text`.
pub(super) fn find(text: &str) -> impl Iterator<Item = Range<usize>> {
    let starts = memchr::memmem::find_iter(text.as_bytes(), &RANDOM_DIGITS.as_bytes()[..20]);
    starts.map(|start| start..start + 20 + NUMBER_DIGITS).filter(|marker| text.get(marker.clone()).is_some())
}

/// What lies between each two markers of `text`, as places in the text without its markers.
pub(super) fn enclosed(text: &str) -> Vec<Range<usize>> {
    let edges = find(text).enumerate().map(|(before, edge)| edge.start - before * edge.len());
    Vec::from_iter(edges).chunks_exact(2).map(|pair| pair[0]..pair[1]).collect()
}

/// `text` without its markers.
pub(super) fn remove(text: &str) -> String {
    let (mut plain, mut copied) = (String::with_capacity(text.len()), 0);
    for marker in find(text) {
        plain.push_str(&text[copied..marker.start]);
        copied = marker.end;
    }
    plain + &text[copied..]
}

/// What [`break_up`] inserts. It is no marker, so it stays in the text until that is tokenized.
pub(super) fn separator() -> &'static str {
    &RANDOM_DIGITS[20..]
}

/// `text` with the [`separator`] after the character at each of `starts`.
pub(super) fn break_up(text: &str, starts: &[usize]) -> String {
    let (mut broken, mut copied) = (String::new(), 0);
    for start in starts {
        let end = text.ceil_char_boundary(start + 1);
        let _ = write!(broken, "{}{}", &text[copied..end], separator());
        copied = end;
    }
    broken + &text[copied..]
}
