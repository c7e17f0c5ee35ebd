//! How long fetches take, in constant memory.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Duration;

const STEPS: usize = 128;
const SHORTEST_SECONDS: f64 = 0.001;
/// Each step is this much longer than the one before, so the last is over three minutes.
const GROWTH: f64 = 1.1;

pub(crate) struct Timings([AtomicU64; STEPS]);

impl Default for Timings {
    fn default() -> Self {
        Self([const { AtomicU64::new(0) }; STEPS])
    }
}

impl Timings {
    /// The counters, each with the longest time that it counts.
    fn steps(&self) -> impl Iterator<Item = (f64, &AtomicU64)> {
        std::iter::successors(Some(SHORTEST_SECONDS), |seconds| Some(seconds * GROWTH)).zip(&self.0)
    }

    pub fn add(&self, time: Duration) {
        let step = self.steps().find(|(seconds, _)| time.as_secs_f64() <= *seconds);
        step.map_or(&self.0[STEPS - 1], |(_, count)| count).fetch_add(1, Relaxed);
    }

    /// The seconds that 99 in 100 stayed within, rounded up by at most a tenth.
    pub fn p99(&self) -> f64 {
        let total: u64 = self.0.iter().map(|count| count.load(Relaxed)).sum();
        let mut so_far = 0;
        let step = self.steps().find(|(_, count)| {
            so_far += count.load(Relaxed);
            total > 0 && so_far * 100 >= total * 99
        });
        step.map_or(0.0, |(seconds, _)| seconds)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn one_slow_fetch_in_a_hundred_is_passed_over_and_two_are_not() {
        let timings = Timings::default();
        assert_eq!(timings.p99(), 0.0);
        (0..99).for_each(|_| timings.add(Duration::from_millis(20)));
        timings.add(Duration::from_secs(2));
        assert!((0.02..0.022).contains(&timings.p99()));
        timings.add(Duration::from_secs(2));
        assert!((2.0..2.2).contains(&timings.p99()));
    }
}
