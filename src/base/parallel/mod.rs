//! Work on many threads whose results come back in order, in bounded memory.

mod look_ahead;
mod pending;

use std::pin::pin;
use std::sync::Arc;
use std::task::Poll;

use futures::FutureExt;
pub(crate) use look_ahead::{Limit, LookAhead, look_ahead};
pub(crate) use pending::Pending;

use super::error::{Error, Result};
use super::panics::catch_bugs;
use super::process::Registry;

/// How much work may wait for each thread: enough to ride out one slow job.
pub(crate) const BYTES_A_THREAD: u64 = 6 << 20;
/// The least that a job counts for, which bounds the number of jobs too.
pub(crate) const LIGHTEST_JOB: u64 = 32 << 10;
/// Recursion over the deepest JSON allowed needs more than the default in a debug build.
const STACK_BYTES: usize = 8 << 20;

/// Work to be done on the pool, and about how many bytes it holds until its result is taken.
pub(crate) struct Job<T> {
    pub weight: u64,
    pub run: Box<dyn FnOnce() -> Result<T> + Send>,
}

impl<T> Job<T> {
    pub fn new(weight: u64, run: impl FnOnce() -> Result<T> + Send + 'static) -> Self {
        Self { weight, run: Box::new(run) }
    }

    /// The same job, followed by `then` on the same thread.
    pub fn and_then<U>(self, then: impl FnOnce(T) -> Result<U> + Send + 'static) -> Job<U>
    where
        T: 'static,
    {
        Job::new(self.weight, move || then((self.run)()?))
    }
}

/// The threads that do all heavy work. Nothing on them may block for other work on them.
#[derive(Clone)]
pub(crate) struct Pool(Arc<rayon::ThreadPool>);

impl Pool {
    /// Everything in the process that asks for this many threads gets the same ones.
    pub fn shared(threads: usize) -> Result<Self> {
        static POOLS: Registry<usize, rayon::ThreadPool> = Registry::new();
        let builder = rayon::ThreadPoolBuilder::new().num_threads(threads).stack_size(STACK_BYTES);
        let start = || builder.thread_name(|_| "shardctl-pool".into()).build();
        POOLS.try_get(threads, start).map(Self).map_err(cannot_start)
    }

    pub fn threads(&self) -> usize {
        self.0.current_num_threads()
    }

    /// How much work keeps all threads busy.
    pub fn limit(&self) -> Limit {
        let (items, bytes) = (BYTES_A_THREAD / LIGHTEST_JOB, BYTES_A_THREAD);
        let items = usize::try_from(items).unwrap_or_default() * self.threads();
        Limit { items, bytes: bytes * self.threads() as u64, slow_start: false }
    }

    /// Runs `work` with nobody waiting for it. It must not panic.
    pub fn detach(&self, work: impl FnOnce() + Send + 'static) {
        self.0.spawn_fifo(work);
    }

    /// Starts `work`. While it awaits something, such as the network, it takes no thread.
    pub fn spawn<T: Send + 'static>(
        &self,
        work: impl Future<Output = Result<T>> + Send + 'static,
    ) -> Pending<T> {
        let guarded = async move {
            let mut work = pin!(work);
            let step = |context: &mut std::task::Context<'_>| {
                let polled = catch_bugs(|| Ok(work.as_mut().poll(context)));
                polled.unwrap_or_else(|bug| Poll::Ready(Err(bug)))
            };
            std::future::poll_fn(step).await
        };
        let pool = self.clone();
        let schedule = move |next_step: async_task::Runnable| pool.detach(|| _ = next_step.run());
        let (first_step, task) = async_task::spawn(guarded, schedule);
        first_step.schedule();
        Pending::new(task)
    }

    /// As [`Self::spawn`], but on this thread for as long as `work` need not wait. That is quicker
    /// for work that is usually over at once.
    pub fn spawn_if_slow<T: Send + 'static>(
        &self,
        work: impl Future<Output = Result<T>> + Send + 'static,
    ) -> Pending<T> {
        let mut work = Pending::new(work);
        match (&mut work).now_or_never() {
            Some(result) => Pending::new(std::future::ready(result)),
            None => self.spawn(work),
        }
    }

    /// The results of `jobs` in order, run a bounded way ahead. It ends at a job that cannot be made.
    pub fn run<T, I>(&self, jobs: I) -> impl Iterator<Item = Result<T>> + use<T, I>
    where
        T: Send + 'static,
        I: Iterator<Item = Result<Job<T>>>,
    {
        let pool = self.clone();
        let started = jobs.map(move |job| job.map(|job| pool.start(job)));
        look_ahead(self.limit(), started).map(|pending| pending?.wait())
    }

    fn start<T: Send + 'static>(&self, job: Job<T>) -> (u64, Pending<T>) {
        (job.weight.max(LIGHTEST_JOB), self.spawn(async { (job.run)() }))
    }
}

/// As [`Pool::run`], for a caller that is handed its jobs one at a time.
pub(crate) struct Queue<T> {
    pool: Pool,
    running: LookAhead<Pending<T>>,
}

impl<T: Send + 'static> Queue<T> {
    pub fn new(pool: &Pool) -> Self {
        Self { pool: pool.clone(), running: LookAhead::new(pool.limit()) }
    }

    /// Whether a result should be taken before another job is added.
    pub fn is_full(&self) -> bool {
        self.running.is_full()
    }

    pub fn push(&mut self, job: Job<T>) {
        let (weight, pending) = self.pool.start(job);
        self.running.push(weight, pending);
    }

    /// Waits for the result of the oldest job.
    pub fn pop(&mut self) -> Option<Result<T>> {
        self.running.pop().map(Pending::wait)
    }
}

/// Starts a thread for work that mostly waits for the pool, and so cannot run on it.
pub(crate) fn spawn_thread(name: &str, work: impl FnOnce() + Send + 'static) -> Result<()> {
    let builder = std::thread::Builder::new().name(name.to_owned()).stack_size(STACK_BYTES);
    builder.spawn(work).map(drop).map_err(cannot_start)
}

/// As [`Pool::spawn`], on a thread of its own. Dropping the result does not stop `work`.
pub(crate) fn spawn_alone<T: Send + 'static>(
    name: &str,
    work: impl Future<Output = Result<T>> + Send + 'static,
) -> Pending<T> {
    let (sender, result) = tokio::sync::oneshot::channel();
    let started = spawn_thread(name, move || _ = sender.send(catch_bugs(|| Pending::new(work).wait())));
    Pending::new(async move {
        started?;
        result.await.expect("the thread sends its result even after a panic")
    })
}

pub(crate) fn cannot_start(cause: impl std::error::Error + Send + Sync + 'static) -> Error {
    Error::environment(format!("cannot start threads: {cause}")).with_source(cause)
}

/// The items of `result`, or else its error. With `flat_map`, it takes results of lists apart.
pub(crate) fn each_or_error<T>(result: Result<Vec<T>>) -> impl Iterator<Item = Result<T>> {
    let (items, error) = result.map_or_else(|error| (Vec::new(), Some(error)), |items| (items, None));
    items.into_iter().map(Ok).chain(error.map(Err))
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
