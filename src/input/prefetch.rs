use std::collections::VecDeque;
use std::sync::{Arc, Condvar, Mutex, MutexGuard, PoisonError};

use crate::base::error::Result;
use crate::base::panics::catch_bugs;
use crate::base::parallel::{BYTES_A_THREAD, Job, LIGHTEST_JOB, Pool};

type Jobs<T> = Box<dyn Iterator<Item = Result<Job<T>>> + Send>;

/// Drives an iterator of jobs on the pool, for when making them is work too, as in a gzip file.
///
/// It gives its thread back whenever it is far enough ahead, so many can share a small pool.
pub(crate) struct Prefetch<T> {
    pool: Pool,
    shared: Arc<Shared<T>>,
}

struct Shared<T> {
    state: Mutex<State<T>>,
    changed: Condvar,
}

struct State<T> {
    ready: VecDeque<Result<Job<T>>>,
    weight: u64,
    /// The iterator, while no thread drives it.
    parked: Option<Jobs<T>>,
    ended: bool,
}

fn weight<T>(job: &Result<Job<T>>) -> u64 {
    job.as_ref().map_or(0, |job| job.weight.max(LIGHTEST_JOB))
}

impl<T> Shared<T> {
    fn lock(&self) -> MutexGuard<'_, State<T>> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn drive(&self, mut jobs: Jobs<T>) {
        loop {
            let next = catch_bugs(|| jobs.next().transpose()).transpose();
            let mut state = self.lock();
            state.ended = !matches!(next, Some(Ok(_)));
            state.weight += next.as_ref().map_or(0, weight);
            state.ready.extend(next);
            self.changed.notify_one();
            if state.ended {
                return;
            } else if state.weight >= BYTES_A_THREAD {
                state.parked = Some(jobs);
                return;
            }
        }
    }
}

impl<T: 'static> Prefetch<T> {
    pub fn new(pool: &Pool, jobs: Jobs<T>) -> Self {
        let state = State { ready: VecDeque::new(), weight: 0, parked: None, ended: false };
        let shared = Arc::new(Shared { state: Mutex::new(state), changed: Condvar::new() });
        let prefetch = Self { pool: pool.clone(), shared };
        prefetch.start(jobs);
        prefetch
    }

    fn start(&self, jobs: Jobs<T>) {
        let shared = self.shared.clone();
        self.pool.detach(move || shared.drive(jobs));
    }
}

impl<T: 'static> Iterator for Prefetch<T> {
    type Item = Result<Job<T>>;

    fn next(&mut self) -> Option<Self::Item> {
        let waiting = self
            .shared
            .changed
            .wait_while(self.shared.lock(), |state| state.ready.is_empty() && !state.ended);
        let mut state = waiting.unwrap_or_else(PoisonError::into_inner);
        let next = state.ready.pop_front()?;
        state.weight -= weight(&next);
        if state.weight < BYTES_A_THREAD
            && let Some(jobs) = state.parked.take()
        {
            self.start(jobs);
        }
        Some(next)
    }
}
