//! How many transfers run at once, and whose turn it is.

use std::collections::VecDeque;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use tokio::sync::oneshot;

use crate::base::process::lock;

const FIRST: usize = 32;
const FEWEST: usize = 2;
const MOST: usize = 256;
/// A raise stays if it brings this much more throughput.
const WORTHWHILE: f64 = 1.1;
/// How many rounds pass before a raise that did not help is tried again.
const REST: u32 = 8;
/// The refusals of one burst count once.
const BURST: Duration = Duration::from_millis(500);

/// How many transfers may run at once. It climbs while throughput rises, and falls when the store is overloaded.
struct Concurrency {
    value: usize,
    /// The measurement under way: when it started, and how many transfers and bytes it has counted.
    round: Option<(Instant, usize, u64)>,
    /// The value and the bytes a second before the raise that is on trial.
    before: Option<(usize, f64)>,
    resting: u32,
    backed_off: Option<Instant>,
}

impl Concurrency {
    fn new() -> Self {
        Self { value: FIRST, round: None, before: None, resting: 0, backed_off: None }
    }

    /// A transfer has ended. Throughput says something of the limit only while others wait.
    fn ended(&mut self, bytes: u64, others_wait: bool, now: Instant) {
        let Some((start, count, total)) = self.round.filter(|_| others_wait) else {
            self.round = others_wait.then_some((now, 0, 0));
            return;
        };
        if count + 1 < 2 * self.value {
            self.round = Some((start, count + 1, total + bytes));
            return;
        }
        self.round = Some((now, 0, 0));
        let rate = (total + bytes) as f64 / (now - start).as_secs_f64();
        match self.before.take() {
            Some((value, earlier)) if rate < earlier * WORTHWHILE => {
                (self.value, self.resting) = (value, REST)
            }
            _ if self.resting > 0 => self.resting -= 1,
            _ => {
                self.before = Some((self.value, rate));
                self.value = MOST.min(self.value * 2);
            }
        }
    }

    fn back_off(&mut self, now: Instant) {
        if self.backed_off.is_none_or(|last| now - last >= BURST) {
            *self = Self { value: FEWEST.max(self.value * 2 / 3), backed_off: Some(now), ..Self::new() };
        }
    }
}

/// Lets transfers start in the order in which they were asked for.
#[derive(Clone)]
pub(super) struct Gate(Arc<Mutex<State>>);

struct State {
    limit: Concurrency,
    running: usize,
    waiting: VecDeque<oneshot::Sender<Turn>>,
}

/// The right to run one transfer.
pub(super) struct Turn {
    gate: Option<Gate>,
    moved: Option<u64>,
}

impl Gate {
    pub fn new() -> Self {
        Self(Arc::new(Mutex::new(State { limit: Concurrency::new(), running: 0, waiting: VecDeque::new() })))
    }

    /// Takes a place in the queue now, and not when it is first polled.
    pub fn queue(&self) -> impl Future<Output = Option<Turn>> + use<> {
        let (sender, turn) = oneshot::channel();
        let mut state = lock(&self.0);
        state.waiting.push_back(sender);
        self.admit(&mut state);
        async { turn.await.ok() }
    }

    pub fn back_off(&self) {
        lock(&self.0).limit.back_off(Instant::now());
    }

    fn admit(&self, state: &mut State) {
        while state.running < state.limit.value
            && let Some(next) = state.waiting.pop_front()
        {
            match next.send(Turn { gate: Some(self.clone()), moved: None }) {
                Ok(()) => state.running += 1,
                Err(mut cancelled) => cancelled.gate = None,
            }
        }
    }
}

impl Turn {
    pub fn end(mut self, bytes: u64) {
        self.moved = Some(bytes);
    }
}

impl Drop for Turn {
    fn drop(&mut self) {
        let Some(gate) = self.gate.take() else { return };
        let mut state = lock(&gate.0);
        state.running -= 1;
        if let Some(bytes) = self.moved {
            let others_wait = !state.waiting.is_empty();
            state.limit.ended(bytes, others_wait, Instant::now());
        }
        gate.admit(&mut state);
    }
}

#[cfg(test)]
mod tests {
    use futures::FutureExt;

    use super::*;

    /// The limits seen on a link that is full with `enough` transfers at once.
    fn limits(limit: &mut Concurrency, enough: u32) -> Vec<usize> {
        let mut now = Instant::now();
        let step = |_| {
            now += Duration::from_millis(100) / u32::try_from(limit.value).unwrap().min(enough);
            limit.ended(1 << 20, true, now);
            limit.value
        };
        (0..10_000).map(step).collect()
    }

    #[test]
    fn the_limit_rises_as_far_as_throughput_does() {
        let seen = limits(&mut Concurrency::new(), 64);
        assert!(seen[200..].iter().all(|limit| (64..=128).contains(limit)));
        assert!(seen.iter().filter(|limit| **limit == 64).count() > 7000);
        assert!(limits(&mut Concurrency::new(), 4).iter().all(|limit| *limit <= 2 * FIRST));
    }

    #[test]
    fn the_limit_falls_once_a_burst_and_recovers() {
        let (mut limit, now) = (Concurrency::new(), Instant::now());
        (0..10).for_each(|_| limit.back_off(now));
        assert_eq!(limit.value, 21);
        (1..10).for_each(|burst| limit.back_off(now + BURST * burst));
        assert_eq!(limit.value, FEWEST);
        assert!(limits(&mut limit, 64)[200] >= 64);
    }

    #[test]
    fn turns_come_in_order_and_pass_over_the_cancelled() {
        let gate = Gate::new();
        let mut running: Vec<_> = (0..FIRST).map(|_| gate.queue().now_or_never().unwrap()).collect();
        let (cancelled, mut second, mut third) = (gate.queue(), gate.queue().boxed(), gate.queue().boxed());
        drop(cancelled);
        assert!((&mut second).now_or_never().is_none());
        running.pop();
        assert!((&mut third).now_or_never().is_none());
        drop(second.now_or_never().unwrap());
        assert!(third.now_or_never().is_some());
    }
}
