//! Sharing the positions of an epoch between sources.

use super::{low, scale};
use crate::error::{Error, Result};

/// How many of an epoch's `positions` each source fills, given their `weights`.
pub fn quotas(weights: &[f64], positions: u64) -> Result<Vec<u64>> {
    if !weights.iter().all(|weight| weight.is_finite() && *weight > 0.0) {
        return Err(Error::Unsupported("the weights of a mix must be numbers above 0".to_owned()));
    }
    quotas_with_zeros(weights, positions)
}

/// The same, where some of the weights may be 0.
pub(super) fn quotas_with_zeros(weights: &[f64], positions: u64) -> Result<Vec<u64>> {
    let largest = weights.iter().copied().fold(0.0, f64::max);
    if !weights.iter().all(|weight| weight.is_finite() && *weight >= 0.0) || largest == 0.0 {
        let why = "the weights of a schedule must be 0 or more, and each step needs one above 0";
        return Err(Error::Unsupported(why.to_owned()));
    }
    #[expect(clippy::cast_possible_truncation, reason = "it is at most 2^32")]
    let whole = |weight: &f64| (weight / largest * 4_294_967_296.0) as u64;
    let (total, mut so_far) = (weights.iter().map(whole).sum(), 0);
    let quota = |weight| {
        let before = scale(so_far, positions, total / 2, total);
        so_far += whole(weight);
        scale(so_far, positions, total / 2, total) - before
    };
    Ok(weights.iter().map(quota).collect())
}

/// The source that fills `position`, and how many earlier positions it fills.
///
/// `bounds` are the running sums of the quotas. Each half of the sources is spread evenly between
/// the other half, and so on down.
pub(super) fn source_at(bounds: &[u64], mut position: u64) -> (usize, u64) {
    let (mut first, mut end) = (0, bounds.len() - 1);
    while end - first > 1 {
        let middle = first.midpoint(end);
        let (left, both) = (bounds[middle] - bounds[first], bounds[end] - bounds[first]);
        let before = scale(position, left, 0, both);
        let rest = low(u128::from(position) * u128::from(left) - u128::from(before) * u128::from(both));
        if rest + left >= both {
            (end, position) = (middle, before);
        } else {
            (first, position) = (middle, position - before);
        }
    }
    (first, position)
}

/// How many of the positions before `position` each source fills, as [`source_at`] spreads them.
pub(super) fn filled_before(bounds: &[u64], position: u64) -> Vec<u64> {
    let sources = bounds.len() - 1;
    if sources <= 1 || position == 0 {
        return vec![position; sources];
    }
    let middle = sources / 2;
    let left = scale(position, bounds[middle] - bounds[0], 0, bounds[sources] - bounds[0]);
    [filled_before(&bounds[..=middle], left), filled_before(&bounds[middle..], position - left)].concat()
}
