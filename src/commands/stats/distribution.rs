//! How some numbers are spread, to draw them and to compare them.

/// The most bars of a histogram.
pub(crate) const BINS: u32 = 24;
/// An axis is logarithmic if the range is this many times that of the middle 80% of the numbers.
const LONG_TAIL: f64 = 8.0;

/// At least one finite number, in buckets that are in order. Exact numbers have a bucket each.
pub(super) struct Distribution {
    buckets: Vec<Bucket>,
    /// Whether no number has a fraction.
    is_whole: bool,
}

struct Bucket {
    low: f64,
    high: f64,
    /// How many numbers lie in it and in those before.
    end: u64,
}

impl Distribution {
    /// `buckets` gives the least and the greatest value of each, and its count.
    pub fn new(buckets: impl Iterator<Item = (f64, f64, u64)>, is_whole: bool) -> Self {
        let mut end = 0;
        let bucket = |(low, high, count)| {
            end += count;
            Bucket { low, high, end }
        };
        Self { buckets: buckets.map(bucket).collect(), is_whole }
    }

    pub fn count(&self) -> u64 {
        self.before(self.buckets.len())
    }

    /// How many numbers lie in the buckets before `position`.
    fn before(&self, position: usize) -> u64 {
        position.checked_sub(1).map_or(0, |last| self.buckets[last].end)
    }

    /// The first bucket that completes `percent` of the numbers.
    pub fn position(&self, percent: u64) -> usize {
        let rank = (self.count() * percent).div_ceil(100);
        self.buckets.partition_point(|bucket| bucket.end < rank)
    }

    pub fn quantile(&self, percent: u64) -> f64 {
        let bucket = &self.buckets[self.position(percent)];
        bucket.low.midpoint(bucket.high)
    }

    /// About how many numbers are less than `edge`. Those of a bucket are taken to be evenly spread.
    #[expect(clippy::cast_possible_truncation, reason = "a part of a count")]
    pub fn below(&self, edge: f64) -> u64 {
        let position = self.buckets.partition_point(|bucket| bucket.high < edge);
        let (before, cut) = (self.before(position), self.buckets.get(position).filter(|cut| cut.low < edge));
        let part = |cut: &Bucket| (edge - cut.low) / (cut.high - cut.low) * (cut.end - before) as f64;
        before + cut.map_or(0, |cut| part(cut).round() as u64)
    }

    /// The Kolmogorov–Smirnov distance, from 0 to 1. The width of buckets never adds to it.
    pub fn distance(&self, other: &Self) -> f64 {
        let lead = |a: &Self, b: &Self| {
            let lead_at = |bucket: &Bucket| {
                let at_most = b.before(b.buckets.partition_point(|other| other.low <= bucket.high));
                bucket.end as f64 / a.count() as f64 - at_most as f64 / b.count() as f64
            };
            a.buckets.iter().map(lead_at).fold(0.0, f64::max)
        };
        lead(self, other).max(lead(other, self))
    }
}

/// The bins of a histogram.
pub(super) struct Axis {
    /// A bin has the numbers from its edge up to the next. The last one has that too.
    pub edges: Vec<f64>,
    pub is_logarithmic: bool,
}

impl Axis {
    /// One that suits all of `distributions`.
    pub fn over(distributions: &[&Distribution], may_be_logarithmic: bool) -> Self {
        let least =
            |of: fn(&Distribution) -> f64| distributions.iter().map(|one| of(one)).fold(f64::MAX, f64::min);
        let (min, max) =
            (least(|one| one.buckets[0].low), -least(|one| -one.buckets[one.buckets.len() - 1].high));
        let middle = -least(|one| -one.quantile(90)) - least(|one| one.quantile(10));
        let (is_whole, bins) = (distributions.iter().all(|one| one.is_whole), f64::from(BINS));
        let is_logarithmic = may_be_logarithmic
            && middle > 0.0
            && max - min > middle * LONG_TAIL
            && !(is_whole && max - min < bins);
        // The axis is linear up to the smallest numbers that are common, so it can hold zero and negative ones.
        let common =
            distributions.iter().flat_map(|one| [1, 10, 90].map(|percent| one.quantile(percent).abs()));
        let unit = common.filter(|size| *size > 0.0).fold(f64::MAX, f64::min) / 2.0;
        let edge = |bin: u32| {
            let (bin, between) = (f64::from(bin), |a: f64, b: f64, share: f64| a * (1.0 - share) + b * share);
            if is_logarithmic {
                let [from, to] =
                    [min, max].map(|end| (end / unit).clamp(f64::MIN / 4.0, f64::MAX / 4.0).asinh());
                let edge = between(from, to, bin / bins).sinh() * unit;
                if is_whole { edge.ceil() } else { edge }
            } else if is_whole {
                // Bins that held unequal numbers of integers would look like a pattern in the data.
                min + bin * (max / bins - min / bins + 0.5 / bins).ceil()
            } else {
                between(min, max, bin / bins)
            }
        };
        let mut edges = vec![min];
        edges.extend((1..BINS).map(edge).filter(|edge| min < *edge && *edge <= max));
        edges.dedup();
        edges.push(max);
        Self { edges, is_logarithmic }
    }

    pub fn counts(&self, distribution: &Distribution) -> Vec<u64> {
        let inner = self.edges[1..self.edges.len() - 1].iter().map(|edge| distribution.below(*edge));
        let below = Vec::from_iter([0].into_iter().chain(inner).chain([distribution.count()]));
        below.windows(2).map(|pair| pair[1].saturating_sub(pair[0])).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn of(values: impl IntoIterator<Item = f64> + Clone) -> Distribution {
        let is_whole = values.clone().into_iter().all(|value| value.fract() == 0.0);
        Distribution::new(values.into_iter().map(|value| (value, value, 1)), is_whole)
    }

    fn histogram(distribution: &Distribution) -> (bool, Vec<u64>) {
        let axis = Axis::over(&[distribution], true);
        assert!(axis.edges.is_sorted() && axis.edges.iter().all(|edge| edge.is_finite()));
        (axis.is_logarithmic, axis.counts(distribution))
    }

    #[test]
    fn every_number_falls_into_one_bin() {
        assert_eq!(histogram(&of([7.0])), (false, vec![1]));
        assert_eq!(histogram(&of([1.0, 2.0, 2.0, 5.0])), (false, vec![1, 2, 0, 0, 1]));
        assert_eq!(histogram(&of((0..48).map(f64::from))), (false, vec![2; 24]));
        for ends in [[f64::MIN, f64::MAX], [-0.5, 1e300], [-1e9, 200.0]] {
            let (is_logarithmic, counts) =
                histogram(&of([ends[0]].into_iter().chain((0..98).map(f64::from)).chain([ends[1]])));
            assert_eq!((is_logarithmic, counts.iter().sum::<u64>()), (true, 100));
        }
    }

    #[test]
    fn a_sketch_is_at_no_distance_from_its_own_numbers() {
        let exact = of([1.0, 1.0, 1.0, 5.0]);
        let sketched = Distribution::new([(0.99, 1.01, 3), (4.95, 5.05, 1)].into_iter(), true);
        assert_eq!(exact.distance(&sketched), 0.0);
        assert_eq!(exact.distance(&of([1.0, 5.0])), 0.25);
        assert_eq!(exact.distance(&of([6.0])), 1.0);
    }
}
