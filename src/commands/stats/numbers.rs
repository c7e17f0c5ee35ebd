//! The range, mean and quantiles of some numbers: a column's values, their lengths, or the sides of images.

use datasketches::ddsketch::{DdSketch, DdSketchBuilder, StoreKind};
use serde::{Serialize, Serializer};

use super::counter::{Counted, Counter, Room};
use super::distribution::{Axis, Distribution};
use super::scale::{Scale, Shown};

/// The quantiles that are reported.
const PERCENTS: [u64; 7] = [1, 5, 25, 50, 75, 95, 99];

/// Numbers by their keys. While the counter is exact, all figures follow from it.
#[derive(Default)]
pub(super) struct Numbers {
    pub counter: Counter<i128>,
    /// There once the counter has turned to sketches.
    running: Option<Box<(Moments, Buckets)>>,
}

/// The figures that stay exact however many numbers there are. Only finite ones have a part in them.
#[derive(Default)]
struct Moments {
    count: u64,
    nan: u64,
    infinite: u64,
    range: Option<(i128, i128)>,
    has_fractions: bool,
    /// The sum of the keys, for integers.
    total: i128,
    sum: f64,
    /// The mean so far and the squared distances from it, as in Welford's method.
    mean: f64,
    squares: f64,
}

impl Moments {
    fn add(&mut self, key: i128, value: f64, count: u64) {
        if !value.is_finite() {
            return *if value.is_nan() { &mut self.nan } else { &mut self.infinite } += count;
        }
        self.count += count;
        self.range = Some(self.range.map_or((key, key), |(min, max)| (min.min(key), max.max(key))));
        self.has_fractions = self.has_fractions || value.fract() != 0.0;
        self.total = self.total.wrapping_add(key.wrapping_mul(count.into()));
        self.sum += value * count as f64;
        let (distance, share) = (value - self.mean, count as f64 / self.count as f64);
        self.mean = if distance.is_finite() {
            self.mean + distance * share
        } else {
            self.mean * (1.0 - share) + value * share
        };
        self.squares += distance * (value - self.mean) * count as f64;
    }
}

/// Two DDSketches. One knows each number to within a share of its distance from zero, and the other of its distance
/// from `origin`. A number goes to the one that knows it better.
struct Buckets {
    from_zero: DdSketch,
    from_origin: DdSketch,
    origin: f64,
}

impl Buckets {
    /// For numbers like `first`.
    fn new(first: impl Iterator<Item = f64>, room: Room) -> Self {
        let (min, max) = first
            .filter(|value| value.is_finite())
            .fold((f64::MAX, f64::MIN), |(min, max), value| (value.min(min), value.max(max)));
        // Timestamps and coordinates lie so far from zero that they would all fall into a few buckets.
        let origin = if min <= max && max - min < min.abs().min(max.abs()) / 2.0 { min } else { 0.0 };
        let (accuracy, store) =
            if room.is_tight() { (0.01, StoreKind::Sparse) } else { (0.0025, StoreKind::UnboundedDense) };
        let sketch = DdSketchBuilder::new(accuracy).store(store).build().expect("a valid accuracy");
        Self { from_zero: sketch.clone(), from_origin: sketch, origin }
    }

    fn add(&mut self, value: f64, count: u64) {
        if (value - self.origin).abs() < value.abs() {
            self.from_origin.update_with_weight(value - self.origin, count);
        } else if value.is_finite() {
            self.from_zero.update_with_weight(value, count);
        }
    }

    /// For each bucket in order, the least and the greatest value from `low` to `high` that it may hold, and its count.
    fn within(&self, low: f64, high: f64) -> impl Iterator<Item = (f64, f64, u64)> {
        let (zero, origin) = ((&self.from_zero, 0.0), (&self.from_origin, self.origin));
        let border = if self.origin == 0.0 { high } else { (self.origin / 2.0).clamp(low, high) };
        let [lower, upper] = if self.origin < 0.0 { [origin, zero] } else { [zero, origin] };
        [(lower, low, border), (upper, border, high)].into_iter().flat_map(|((sketch, origin), low, high)| {
            let accuracy = sketch.relative_accuracy();
            sketch.iter().map(move |(middle, count)| {
                let [a, b] = [accuracy, -accuracy].map(|error| origin + middle / (1.0 + error));
                (a.min(b).clamp(low, high), a.max(b).clamp(low, high), count)
            })
        })
    }
}

/// What is reported of some finite numbers. The keys are those of `--json`.
#[derive(Serialize)]
pub(super) struct Spread {
    pub min: Shown,
    pub max: Shown,
    pub mean: Shown,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub std: Option<f64>,
    /// The sum, of integers only.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub total: Option<i128>,
    #[serde(serialize_with = "by_percent")]
    pub quantiles: [(u64, Shown); PERCENTS.len()],
    histogram: Histogram,
    /// Whether the quantiles and the histogram are estimates.
    #[serde(skip)]
    pub is_estimate: bool,
    #[serde(skip)]
    pub scale: Scale,
    #[serde(skip)]
    pub distribution: Distribution,
}

#[derive(Serialize)]
struct Histogram {
    edges: Vec<Shown>,
    counts: Vec<u64>,
}

fn by_percent<S: Serializer>(quantiles: &[(u64, Shown)], serializer: S) -> Result<S::Ok, S::Error> {
    serializer.collect_map(quantiles.iter().map(|(percent, value)| (format!("p{percent}"), value)))
}

/// What [`Numbers`] have found.
pub(super) struct Summed {
    pub counted: Counted<i128>,
    pub nan: u64,
    pub infinite: u64,
    /// `None` without a finite number.
    pub spread: Option<Spread>,
}

impl Numbers {
    /// For the numbers of one piece, which stay exact.
    #[inline]
    pub fn add(&mut self, key: impl Into<i128>) {
        self.counter.add(key.into(), 1);
    }

    pub fn merge(&mut self, later: Self, scale: &Scale, room: Room) {
        if let Some(running) = &mut self.running {
            Self::add_to(running, &later.counter, scale);
        }
        self.counter.append(later.counter);
        if self.counter.outgrows(room) {
            let buckets = Buckets::new(self.counter.entries().map(|(key, _)| scale.value(*key)), room);
            Self::add_to(self.running.insert(Box::new((Moments::default(), buckets))), &self.counter, scale);
            self.counter.turn_to_sketches(room);
        }
    }

    fn add_to((moments, buckets): &mut (Moments, Buckets), numbers: &Counter<i128>, scale: &Scale) {
        for (&key, count) in numbers.entries() {
            let value = scale.value(key);
            moments.add(key, value, count);
            buckets.add(value, count);
        }
    }

    pub fn finish(self, scale: &Scale) -> Summed {
        let mut exact = Vec::from_iter(self.counter.entries().map(|(key, count)| (*key, count)));
        exact.sort_unstable();
        let (mut moments, buckets) = self.running.map(|running| *running).unzip();
        let moments = moments.get_or_insert_default();
        exact.iter().for_each(|&(key, count)| moments.add(key, scale.value(key), count));
        exact.retain(|(key, _)| scale.value(*key).is_finite());
        let spread = moments.range.map(|range| Spread::new(moments, range, &exact, buckets.as_ref(), scale));
        Summed {
            counted: self.counter.finish(Ord::cmp),
            nan: moments.nan,
            infinite: moments.infinite,
            spread,
        }
    }
}

impl Spread {
    /// The numbers are in `buckets`, or else they are the sorted keys of `exact`, with their counts.
    fn new(
        moments: &Moments,
        (min, max): (i128, i128),
        exact: &[(i128, u64)],
        buckets: Option<&Buckets>,
        scale: &Scale,
    ) -> Self {
        let (low, high, is_whole) = (scale.value(min), scale.value(max), !moments.has_fractions);
        let distribution = match buckets {
            Some(buckets) => Distribution::new(buckets.within(low, high), is_whole),
            None => {
                let points = exact.iter().map(|&(key, count)| (scale.value(key), scale.value(key), count));
                Distribution::new(points, is_whole)
            }
        };
        let quantile = |percent| match buckets {
            Some(_) => scale.key(distribution.quantile(percent)).clamp(min, max),
            None => exact[distribution.position(percent)].0,
        };
        let total = (*scale == Scale::Integer).then_some(moments.total);
        // The sum gives the mean of round numbers without a rounding error, but it may overflow.
        let mean = total.map_or(moments.sum, |total| total as f64) / moments.count as f64;
        let std = (moments.squares / (moments.count - 1) as f64).sqrt();
        let axis = Axis::over(&[&distribution], scale.is_numeric());
        Self {
            min: scale.show(min),
            max: scale.show(max),
            mean: scale.show_between(if mean.is_finite() { mean } else { moments.mean }.clamp(low, high)),
            std: Some(std).filter(|std| std.is_finite() && scale.is_numeric()),
            total,
            quantiles: PERCENTS.map(|percent| (percent, scale.show(quantile(percent)))),
            histogram: Histogram {
                edges: axis.edges.iter().map(|edge| scale.show_between(*edge)).collect(),
                counts: axis.counts(&distribution),
            },
            is_estimate: buckets.is_some(),
            scale: scale.clone(),
            distribution,
        }
    }
}
