//! Numbers as they are written, and whether a type holds them.

use arrow_buffer::i256;

/// More digits than any integer or decimal type has.
const MOST_DIGITS: usize = 77;

/// `digits` times ten to the `exponent`. The digits neither start nor end with a zero.
#[derive(Debug, PartialEq)]
pub(super) struct Written {
    negative: bool,
    digits: String,
    exponent: i64,
}

impl Written {
    pub fn parse(text: &str) -> Option<Self> {
        let unsigned = text.strip_prefix(['-', '+']).unwrap_or(text);
        let (mantissa, exponent) = unsigned.split_once(['e', 'E']).unwrap_or((unsigned, "0"));
        let (whole, fraction) = mantissa.split_once('.').unwrap_or((mantissa, ""));
        let all = [whole, fraction].concat();
        if all.is_empty() || !all.bytes().all(|byte| byte.is_ascii_digit()) {
            return None;
        }
        let (significant, exponent) = (all.trim_end_matches('0'), i64::from(exponent.parse::<i32>().ok()?));
        let exponent = exponent + (all.len() - significant.len()) as i64 - fraction.len() as i64;
        Some(match significant.trim_start_matches('0') {
            "" => Self { negative: false, digits: String::new(), exponent: 0 },
            digits => Self { negative: text.starts_with('-'), digits: digits.into(), exponent },
        })
    }

    /// The number times ten to the `scale`, if that is whole and has at most `precision` digits.
    pub fn scaled(&self, precision: usize, scale: i64) -> Option<i256> {
        if self.digits.is_empty() {
            return Some(i256::ZERO);
        }
        let zeros = usize::try_from(self.exponent + scale).ok()?;
        let sign = if self.negative { "-" } else { "" };
        let fits = self.digits.len() + zeros <= precision.min(MOST_DIGITS);
        fits.then(|| i256::from_string(&format!("{sign}{}{}", self.digits, "0".repeat(zeros))))?
    }
}

/// Whether printing `value` gives the digits of `text` back.
pub(super) fn keeps_digits(text: &str, value: f64) -> bool {
    let Some(written) = Written::parse(text) else { return false };
    let is = |printed: String| Written::parse(&printed).as_ref() == Some(&written);
    // The zeros at the end of an integer count too.
    if !text.contains(['.', 'e', 'E']) {
        return is(format!("{value:.0}"));
    }
    // No float has more digits than this.
    let decimals = written.digits.len().clamp(1, 800) - 1;
    is(format!("{value:e}")) || is(format!("{value:.decimals$e}"))
}

/// The float that is not finite, if `text` spells one.
pub(super) fn not_finite(text: &str) -> Option<f64> {
    text.parse().ok().filter(|_| !text.contains(|letter: char| letter.is_ascii_digit()))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_float_keeps_the_digits_that_were_printed_from_one() {
        let keeps = |text: &str| keeps_digits(text, text.parse().unwrap());
        assert!(
            ["0.1", "1.50", "0.30000000000000004", "1.000000000000000056e-01", "-0.0"].map(keeps)
                == [true; 5]
        );
        assert!(["0.12345678901234567891", "9007199254740993", "1e999", "1e-999"].map(keeps) == [false; 4]);
    }

    #[test]
    fn scaling_never_rounds() {
        let scaled = |text, precision, scale| Written::parse(text)?.scaled(precision, scale)?.to_i128();
        assert_eq!(scaled("-1.50", 3, 2), Some(-150));
        assert_eq!(scaled("12e2", 4, 0), Some(1200));
        assert_eq!([scaled("1.505", 9, 2), scaled("10", 3, 2), scaled("1e999999999", 76, 0)], [None; 3]);
    }
}
