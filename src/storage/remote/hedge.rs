//! When a read has been silent for so long that asking again is the quicker way.

use std::collections::VecDeque;
use std::time::Duration;

const REMEMBERED: usize = 128;
const FEWEST_TO_JUDGE: usize = 8;
const FIRST_DELAY: Duration = Duration::from_secs(1);
/// Shorter silences are as likely to be this machine's doing.
const SHORTEST_DELAY: Duration = Duration::from_millis(50);
/// This many reads earn one hedge.
const PRICE: u32 = 25;
const MOST_SAVED: u32 = 16 * PRICE;

pub(super) struct Hedging {
    /// How long the latest reads waited for the start of their answers.
    latencies: VecDeque<Duration>,
    credit: u32,
}

impl Hedging {
    pub fn new() -> Self {
        // One to start with, and no more: a node may start many processes at once.
        Self { latencies: VecDeque::new(), credit: PRICE }
    }

    pub fn observe(&mut self, latency: Duration) {
        if self.latencies.len() == REMEMBERED {
            self.latencies.pop_front();
        }
        self.latencies.push_back(latency);
        self.credit = MOST_SAVED.min(self.credit + 1);
    }

    /// Twice what nine in ten reads stay under.
    pub fn delay(&self) -> Duration {
        if self.latencies.len() < FEWEST_TO_JUDGE {
            return FIRST_DELAY;
        }
        let mut latencies = Vec::from(self.latencies.clone());
        let usual = *latencies.select_nth_unstable((self.latencies.len() - 1) * 9 / 10).1;
        SHORTEST_DELAY.max(usual * 2)
    }

    /// Pays for a hedge, if the budget allows one.
    pub fn spend(&mut self) -> bool {
        self.credit.checked_sub(PRICE).map(|left| self.credit = left).is_some()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_delay_follows_usual_reads_and_not_stalled_ones() {
        let mut hedging = Hedging::new();
        assert_eq!(hedging.delay(), FIRST_DELAY);
        (0..200)
            .for_each(|read| hedging.observe(Duration::from_millis(if read % 20 == 0 { 2000 } else { 40 })));
        assert_eq!(hedging.delay(), Duration::from_millis(80));
    }

    #[test]
    fn hedges_stay_within_their_budget() {
        let mut hedging = Hedging::new();
        let hedged = (0..1000).filter(|_| {
            hedging.observe(Duration::ZERO);
            hedging.spend()
        });
        assert!((40..=50).contains(&hedged.count()));
    }
}
