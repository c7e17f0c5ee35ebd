//! A circuit breaker: after failures, the cache is left alone but for a trial now and then.

use std::sync::Mutex;
use std::time::{Duration, Instant};

use crate::base::process::lock;

/// A failure is forgotten after this many successes. A second one before that trips the breaker.
const FAILURE_WEIGHT: u32 = 16;
/// The pause doubles and never shrinks, so a cache that fails under load costs less and less.
const FIRST_PAUSE: Duration = Duration::from_secs(2);
const LONGEST_PAUSE: Duration = Duration::from_secs(300);

pub(super) struct Breaker(Mutex<State>);

struct State {
    distrust: u32,
    /// None unless it is tripped.
    next_trial: Option<Instant>,
    pause: Duration,
}

impl State {
    fn start_pause(&mut self) {
        self.next_trial = Some(Instant::now() + self.pause);
        self.pause = LONGEST_PAUSE.min(self.pause * 2);
    }
}

impl Breaker {
    /// It starts as if after a failure, so a cache that is dead from the start is waited for only once.
    pub fn new() -> Self {
        Self(Mutex::new(State { distrust: FAILURE_WEIGHT, next_trial: None, pause: FIRST_PAUSE }))
    }

    pub fn is_tripped(&self) -> bool {
        lock(&self.0).next_trial.is_some()
    }

    /// Whether the pause is over. If so the next one starts, so only one caller is told.
    pub fn is_due_for_trial(&self) -> bool {
        let mut state = lock(&self.0);
        let is_due = state.next_trial.is_some_and(|time| time <= Instant::now());
        if is_due {
            state.start_pause();
        }
        is_due
    }

    pub fn count_success(&self) {
        let mut state = lock(&self.0);
        state.distrust = state.distrust.saturating_sub(1);
    }

    /// Says whether it is tripped now.
    pub fn count_failure(&self) -> bool {
        let mut state = lock(&self.0);
        if state.distrust > 0 && state.next_trial.is_none() {
            state.start_pause();
        }
        state.distrust = FAILURE_WEIGHT;
        state.next_trial.is_some()
    }

    /// A trial went well.
    pub fn reset(&self) {
        lock(&self.0).next_trial = None;
    }
}
