//! Work on many threads whose results come back in order, in bounded memory.

mod prefetch;

use std::cell::Cell;
use std::collections::VecDeque;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;
use std::sync::mpsc::{Receiver, sync_channel};

pub(crate) use prefetch::Prefetch;

use crate::base::error::{Error, Result};

/// How much work may wait for each thread: enough to ride out one slow job.
const BYTES_A_THREAD: u64 = 6 << 20;
/// The least that a job counts for, which bounds the number of jobs too.
const LIGHTEST_JOB: u64 = 32 << 10;

/// Work to be done on the pool, and about how many bytes it holds until its result is taken.
pub(crate) struct Job<T> {
    pub weight: u64,
    pub run: Box<dyn FnOnce() -> Result<T> + Send>,
}

impl<T> Job<T> {
    pub fn new(weight: u64, run: impl FnOnce() -> Result<T> + Send + 'static) -> Self {
        Self { weight, run: Box::new(run) }
    }
}

/// The threads that do all heavy work. A job never waits for another job.
#[derive(Clone)]
pub(crate) struct Pool(Arc<rayon::ThreadPool>);

impl Pool {
    pub fn new(threads: usize) -> Result<Self, rayon::ThreadPoolBuildError> {
        // Recursion over the deepest JSON allowed needs more than the default in a debug build.
        let builder = rayon::ThreadPoolBuilder::new().num_threads(threads).stack_size(8 << 20);
        Ok(Self(Arc::new(builder.thread_name(|_| "shardctl-pool".into()).build()?)))
    }

    pub fn threads(&self) -> usize {
        self.0.current_num_threads()
    }

    /// Runs `jobs` a bounded way ahead of whoever takes their results.
    pub fn run<T, I>(&self, jobs: I) -> Results<T, I>
    where
        I: Iterator<Item = Result<Job<T>>>,
    {
        Results { queue: Queue::new(self), jobs: Some(jobs) }
    }
}

/// Running jobs, oldest first.
pub(crate) struct Queue<T> {
    pool: Pool,
    running: VecDeque<(u64, Receiver<Result<T>>)>,
    weight: u64,
}

impl<T> Queue<T> {
    pub fn new(pool: &Pool) -> Self {
        Self { pool: pool.clone(), running: VecDeque::new(), weight: 0 }
    }

    /// Whether a result should be taken before another job is added.
    pub fn is_full(&self) -> bool {
        self.weight >= BYTES_A_THREAD * self.pool.threads() as u64
    }

    /// Waits for the result of the oldest job.
    pub fn pop(&mut self) -> Option<Result<T>> {
        let (weight, result) = self.running.pop_front()?;
        self.weight -= weight;
        Some(result.recv().unwrap_or_else(|_| Err(Error::environment("a worker thread ended early"))))
    }
}

impl<T: Send + 'static> Queue<T> {
    pub fn push(&mut self, job: Job<T>) {
        let (sender, receiver) = sync_channel(1);
        // Nobody listens any more if an earlier job failed.
        self.pool.0.spawn_fifo(move || drop(sender.send(guarded(job.run))));
        let weight = job.weight.max(LIGHTEST_JOB);
        self.weight += weight;
        self.running.push_back((weight, receiver));
    }
}

/// The results of jobs, in order. It ends after the first job that could not be made.
pub(crate) struct Results<T, I> {
    queue: Queue<T>,
    jobs: Option<I>,
}

impl<T: Send + 'static, I: Iterator<Item = Result<Job<T>>>> Iterator for Results<T, I> {
    type Item = Result<T>;

    fn next(&mut self) -> Option<Result<T>> {
        while !self.queue.is_full()
            && let Some(jobs) = &mut self.jobs
        {
            match jobs.next() {
                Some(Ok(job)) => self.queue.push(job),
                Some(Err(error)) => {
                    self.queue.push(Job::new(0, || Err(error)));
                    self.jobs = None;
                }
                None => self.jobs = None,
            }
        }
        self.queue.pop()
    }
}

thread_local! {
    static GUARDED: Cell<bool> = const { Cell::new(false) };
}

/// Runs `work`, and turns a panic into an error: decoders of other formats panic on some damage.
pub(crate) fn guarded<T>(work: impl FnOnce() -> Result<T>) -> Result<T> {
    let outer = GUARDED.replace(true);
    let result = catch_unwind(AssertUnwindSafe(work));
    GUARDED.set(outer);
    result.unwrap_or_else(|panic| {
        let text =
            panic.downcast_ref::<String>().map(String::as_str).or(panic.downcast_ref::<&str>().copied());
        Err(Error::data(format!("the data cannot be decoded: {}", text.unwrap_or("no reason given"))))
    })
}

/// Whether a panic on this thread would be reported as an error.
pub(crate) fn is_guarded() -> bool {
    GUARDED.get()
}

/// `results` up to and including the first error, so that nobody reads on past a hole.
pub(crate) fn until_error<T>(results: impl Iterator<Item = Result<T>>) -> impl Iterator<Item = Result<T>> {
    let mut results = Some(results);
    std::iter::from_fn(move || {
        let next = results.as_mut()?.next();
        if !matches!(next, Some(Ok(_))) {
            results = None;
        }
        next
    })
}
