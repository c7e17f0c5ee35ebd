//! Parsers for the values of flags.

use std::ops::Range;

/// `64MiB`, `1.5GB` or `4096`.
pub(super) fn size(text: &str) -> Result<u64, String> {
    parse_size::parse_size(text).map_err(|_| "write a size as 4096, 64MiB or 10GB".to_owned())
}

/// `A..B`, where either may be left out.
pub(super) fn range(text: &str) -> Result<Range<u64>, String> {
    let invalid =
        || "write a range as A..B: from sample A, counted from 0, up to but not including B".to_owned();
    let (start, end) = text.split_once("..").ok_or_else(invalid)?;
    let bound =
        |text: &str, default| if text.is_empty() { Ok(default) } else { text.parse().map_err(|_| invalid()) };
    Some(bound(start, 0)?..bound(end, u64::MAX)?).filter(|range| range.start <= range.end).ok_or_else(invalid)
}

/// `0.05` or `5%`.
pub(super) fn fraction(text: &str) -> Result<f64, String> {
    let (number, whole) = text.strip_suffix('%').map_or((text, 1.0), |percent| (percent, 100.0));
    let value = number.parse().ok().map(|number: f64| number / whole);
    value
        .filter(|value| (0.0..=1.0).contains(value))
        .ok_or_else(|| "write a fraction from 0 to 1, as 0.05 or 5%".into())
}

/// A dataset id, or at least its first 16 digits.
pub(super) fn id(text: &str) -> Result<String, String> {
    let valid = (16..=64).contains(&text.len()) && text.bytes().all(|byte| byte.is_ascii_hexdigit());
    valid
        .then(|| text.to_ascii_lowercase())
        .ok_or_else(|| "an id has 64 hexadecimal digits; the first 16 will do".to_owned())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn sizes() {
        for (text, bytes) in [
            ("4096", 4096),
            ("64MiB", 64 << 20),
            ("10GB", 10_000_000_000),
            ("1.5 kib", 1536),
            ("2k", 2000),
            ("7B", 7),
        ] {
            assert_eq!(size(text), Ok(bytes));
        }
        for text in ["", "MiB", "-1", "1.2.3", "1XB", "99999999PB"] {
            assert!(size(text).is_err(), "{text}");
        }
    }

    #[test]
    fn ranges() {
        assert_eq!([range("2..5"), range("..5"), range("2..")], [Ok(2..5), Ok(0..5), Ok(2..u64::MAX)]);
        assert!(["5..2", "5", "a..b", "-1..2"].iter().all(|text| range(text).is_err()));
    }
}
