//! Unescaping long JSON strings, where most of the time of parsing text goes.
//!
//! The tokenizer starts a new scan after every escape, and source code or prose has one every
//! dozen bytes. Here one scan finds all those in 64 bytes, which is about three times as fast.

use wide::u8x16;

const WINDOW: usize = 64;
/// An escape that starts in a window may be a surrogate pair, and a copy reads a whole window.
const REACH: usize = 2 * WINDOW + 16;
const SCRATCH: usize = 4096;

/// What each byte after a backslash stands for. Zero marks `u`, and those that are not allowed.
static ESCAPED: [u8; 256] = {
    let mut table = [0; 256];
    let pairs = b"\"\"\\\\//b\x08f\x0cn\nr\rt\t";
    let mut at = 0;
    while at < pairs.len() {
        table[pairs[at] as usize] = pairs[at + 1];
        at += 2;
    }
    table
};

/// Whether the string that goes on in `text` is long enough to be worth [`unescape`].
pub(super) fn is_long(text: &[u8]) -> bool {
    text.len() > 4 * WINDOW
        && text.first_chunk().is_some_and(|window| marks(window, false) == 0 || window.contains(&b'\\'))
}

/// Appends the string that goes on in `text` to `out`, and gives the offset after its closing quote.
///
/// On anything wrong it gives `None` and appends nothing, and the tokenizer says what it was.
pub(super) fn unescape(text: &[u8], out: &mut Vec<u8>) -> Option<usize> {
    let start = out.len();
    let end = copy_unescaped(text, out).filter(|end| *end <= text.len());
    let end = end.filter(|_| simdutf8::basic::from_utf8(&out[start..]).is_ok());
    if end.is_none() {
        out.truncate(start);
    }
    end
}

fn copy_unescaped(text: &[u8], out: &mut Vec<u8>) -> Option<usize> {
    let (mut scratch, mut padded) = ([0; SCRATCH + REACH], [0; REACH]);
    let (mut read, mut filled) = (0, 0);
    loop {
        let rest = text.get(read..)?;
        // The padding is a control character, so a string that does not end is an error.
        let reach: &[u8; REACH] = rest.first_chunk().unwrap_or_else(|| {
            padded.fill(0);
            padded[..rest.len()].copy_from_slice(rest);
            &padded
        });
        let (consumed, written, ended) = one_window(reach, scratch[filled..].first_chunk_mut()?)?;
        (read, filled) = (read + consumed, filled + written);
        if ended || filled > SCRATCH {
            out.extend_from_slice(&scratch[..filled]);
            filled = 0;
        }
        if ended {
            return Some(read);
        }
    }
}

/// Unescapes what starts in the first window of `text`. Gives the bytes read and written, and
/// whether the string ended.
#[inline(always)]
fn one_window(text: &[u8; REACH], out: &mut [u8; REACH]) -> Option<(usize, usize, bool)> {
    let mut pending = marks(text.first_chunk()?, true);
    let (mut read, mut written) = (0, 0);
    // Each copy takes a whole window, and the next overwrites what was too much.
    out[..WINDOW].copy_from_slice(&text[..WINDOW]);
    while pending != 0 {
        let mark = pending.trailing_zeros() as usize;
        // Neither is past the window, and the masks let the compiler see that.
        written = (written + mark - read) & (WINDOW - 1);
        let escaped = ESCAPED[usize::from(text[mark + 1])];
        if text[mark] == b'\\' && escaped != 0 {
            out[written] = escaped;
            (read, written) = (mark + 2, written + 1);
            pending &= !3 << mark;
        } else if text[mark] == b'"' {
            return Some((mark + 1, written, true));
        } else {
            let (character, length) = code_point(&text[mark..])?;
            (read, written) = (mark + length, written + character.encode_utf8(&mut out[written..]).len());
            pending &= (u64::MAX << length) << mark;
        }
        out[written..written + WINDOW].copy_from_slice(&text[read..read + WINDOW]);
    }
    let plain = WINDOW.saturating_sub(read);
    Some((read + plain, written + plain, false))
}

/// A bit for each quote in `window`, and with `all` for each backslash and control character too.
#[inline(always)]
fn marks(window: &[u8; WINDOW], all: bool) -> u64 {
    let mut bits = 0;
    for (lane, bytes) in window.as_chunks().0.iter().enumerate() {
        let bytes = u8x16::from_array(*bytes);
        let mut found = bytes.simd_eq(u8x16::splat(b'"'));
        if all {
            found |= bytes.simd_eq(u8x16::splat(b'\\')) | bytes.min(u8x16::splat(0x1f)).simd_eq(bytes);
        }
        bits |= u64::from(found.to_bitmask()) << (16 * lane);
    }
    bits
}

/// The character of the `\u` escape, or pair of them, that `text` starts with, and its length.
fn code_point(text: &[u8]) -> Option<(char, usize)> {
    let unit = |text: &[u8]| {
        let digits = text.strip_prefix(b"\\u")?.get(..4)?;
        digits.iter().try_fold(0, |unit, digit| Some(unit << 4 | char::from(*digit).to_digit(16)?))
    };
    match unit(text)? {
        high @ 0xd800..0xdc00 => {
            let low = unit(&text[6..]).filter(|low| (0xdc00..0xe000).contains(low))?;
            Some((char::from_u32(0x10000 + ((high - 0xd800) << 10) + (low - 0xdc00))?, 12))
        }
        other => Some((char::from_u32(other)?, 6)),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn agrees_with_the_tokenizer_on_good_and_bad_strings() {
        let good: [&[u8]; 14] = [
            b"a",
            b"some words ",
            b"\\n",
            b"\\\\",
            b"\\\"",
            b"\\/",
            b"\\b\\f\\r\\t",
            b"\\u0000",
            b"\\u00e9",
            b"\\u7530",
            b"\\ud842\\uDFB7",
            "\u{7530}".as_bytes(),
            b"\x7f",
            &[b'x'; 61],
        ];
        let bad: [&[u8]; 9] =
            [b"\\", b"\"", b"\n", b"\\x", b"\\u12", b"\\ud842", b"\\udfb7", b"\xff", b"\xe7\x94"];
        let (mut random, mut valid) = (fastrand::Rng::with_seed(1), 0);
        for round in 0..3000 {
            let mut text = vec![b'"'];
            for _ in 0..random.usize(..if round % 100 == 0 { 3000 } else { 60 }) {
                let faulty = round % 2 == 1 && random.u8(..40) == 0;
                text.extend(if faulty {
                    bad[random.usize(..bad.len())]
                } else {
                    good[random.usize(..good.len())]
                });
            }
            text.extend(&b"\", \"next\": 1}"[..random.usize(..13)]);

            let mut jiter = jiter::Jiter::new(&text);
            let expected = jiter.next_str().map(|string| [b"kept", string.as_bytes()].concat()).ok();
            let mut out = b"kept".to_vec();
            let end = unescape(&text[1..], &mut out);
            assert_eq!(end, expected.as_ref().map(|_| jiter.current_index() - 1), "{}", text.escape_ascii());
            assert_eq!(out, expected.unwrap_or(b"kept".to_vec()));
            valid += usize::from(end.is_some());
        }
        assert!((1500..2900).contains(&valid), "{valid}");
    }
}
