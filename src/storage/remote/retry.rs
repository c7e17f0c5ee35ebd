//! Sees one request through: trying again, giving up, and asking twice when one try is silent.

use std::pin::pin;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use futures::future::BoxFuture;
use humantime::format_duration;

use super::backend::Backend;
use super::failure::{Failure, Refusal, Tried};
use super::session::Session;
use super::transport::Pulse;
use crate::base::error::{At, Error, Result};
use crate::base::observer::Observer;
use crate::base::process::lock;
use crate::storage::{Counters, runtime};

const DEFAULT_BUDGET: Duration = Duration::from_secs(600);
/// How long to keep trying a store that has never answered.
const FIRST_CONTACT: Duration = Duration::from_secs(3);
/// How long a try may be silent. It doubles each time that it runs out.
const PATIENCE: Duration = Duration::from_secs(20);
const FIRST_PATIENCE: Duration = Duration::from_secs(8);
/// A body can sit in buffers where we do not see it move. It is given time to drain at this many bytes a second.
const SLOWEST_DRAIN: u64 = 100_000;
/// One request may have to learn the region, and then that it needs newer keys or a checksum.
const MOST_LOGINS: u32 = 2;
const SHORTEST_PAUSE: Duration = Duration::from_millis(50);
const LONGEST_PAUSE: Duration = Duration::from_secs(3);
/// Trouble that is over sooner is not worth a word.
const WARN_AFTER: Duration = Duration::from_secs(2);
const WARN_EVERY: Duration = Duration::from_secs(60);

/// A time in which every request of a session has failed.
pub(super) struct Outage {
    since: Instant,
    latest: Instant,
    warned: Option<Instant>,
}

/// Starts one try of a request. It may be called many times.
type StartTry<T> = dyn Fn(Arc<dyn Backend>) -> BoxFuture<'static, Tried<T>> + Send + Sync;

pub(super) struct Request<T> {
    pub start_try: Box<StartTry<T>>,
    pub session: Arc<Session>,
    pub counters: Arc<Counters>,
    pub observer: Arc<dyn Observer>,
    /// The file, as messages name it.
    pub place: String,
    /// Whether a second try may run beside one that is silent.
    pub hedged: bool,
    /// The length of the request's body.
    pub sent_bytes: u64,
    /// How long to keep trying, if that was set.
    pub budget: Option<Duration>,
}

fn whole_seconds(time: Duration) -> impl std::fmt::Display {
    format_duration(Duration::from_secs(time.as_secs().max(1)))
}

impl<T: Send + 'static> Request<T> {
    /// Makes a small request at once, and waits for its answer.
    pub fn wait(self) -> Result<T> {
        runtime::start(self.run()).wait()
    }

    /// Makes a request that moves `bytes` when its turn comes. It takes its place in the queue at once.
    pub fn in_turn(self, bytes: u64) -> impl Future<Output = Result<T>> {
        let turn = self.session.gate.queue();
        async move {
            let turn = turn.await;
            // Boxed, so that a request takes little memory while it waits.
            let value = Box::pin(self.run()).await?;
            turn.into_iter().for_each(|turn| turn.end(bytes));
            Ok(value)
        }
    }

    async fn run(self) -> Result<T> {
        let (mut pause, mut silences, mut first_failure, mut logins) = (SHORTEST_PAUSE, 0, None, 0);
        loop {
            let (pulse, patience, started) = (Pulse::new(), self.patience(silences), Instant::now());
            let failure = match self.race(&pulse, patience).await {
                Ok(value) => {
                    self.recovered();
                    return Ok(value);
                }
                Err(failure) => failure,
            };
            if let Failure::Refused(refusal) = &failure {
                if logins < MOST_LOGINS && self.session.log_in_again(refusal, started).await {
                    logins += 1;
                    continue;
                }
                self.session.check_login(refusal).await.at(&self.place)?;
            }
            if !failure.is_transient() {
                return Err(failure.into_error().at(&self.place));
            }
            if failure.is_overload() {
                self.session.gate.back_off();
            }
            silences += u32::from(matches!(failure, Failure::Silent(_)));
            let (since, jittered) =
                (*first_failure.get_or_insert(pulse.last()), pause.mul_f64(0.5 + fastrand::f64()));
            let length = match &failure {
                Failure::Refused(Refusal { wait: Some(wait), .. }) => {
                    self.accept_wait(*wait, since)? + jittered
                }
                _ => self.time_left(&failure, since)?.min(jittered),
            };
            tokio::time::sleep(length).await;
            pause = LONGEST_PAUSE.min(pause * 2);
            self.counters.retries.fetch_add(1, Relaxed);
        }
    }

    fn budget(&self) -> Duration {
        self.budget.unwrap_or(if self.session.answered.load(Relaxed) {
            DEFAULT_BUDGET
        } else {
            FIRST_CONTACT
        })
    }

    fn patience(&self, silences: u32) -> Duration {
        let first = if self.session.answered.load(Relaxed) { PATIENCE } else { FIRST_PATIENCE };
        let (drain, doubled) = (Duration::from_secs(self.sent_bytes / SLOWEST_DRAIN), 1 << silences.min(5));
        (first * doubled).min(self.budget().max(FIRST_PATIENCE)) + drain * doubled
    }

    /// One try, and a second beside it if the first falls silent.
    async fn race(&self, pulse: &Pulse, patience: Duration) -> Tried<T> {
        let backend = self.session.backend().await?;
        let mut first = pin!(self.attempt(backend.clone(), pulse, patience));
        tokio::select! {
            biased;
            tried = &mut first => return tried,
            () = self.hedge_is_due(pulse), if self.hedged => self.counters.hedges.fetch_add(1, Relaxed),
        };
        let pulse = Pulse::new();
        tokio::select! {
            biased;
            tried = first => tried,
            Ok(value) = self.attempt(backend, &pulse, patience) => Ok(value),
        }
    }

    async fn hedge_is_due(&self, pulse: &Pulse) {
        loop {
            let delay = lock(&self.session.hedging).delay();
            // In short steps, since other reads may show meanwhile that the delay is too long.
            tokio::time::sleep(
                delay.saturating_sub(pulse.last().elapsed()).clamp(SHORTEST_PAUSE / 5, SHORTEST_PAUSE * 2),
            )
            .await;
            if pulse.last().elapsed() >= delay && lock(&self.session.hedging).spend() {
                return;
            }
        }
    }

    async fn attempt(&self, backend: Arc<dyn Backend>, pulse: &Pulse, patience: Duration) -> Tried<T> {
        self.counters.requests.fetch_add(1, Relaxed);
        pulse.beat();
        let start = Instant::now();
        let tried = tokio::select! {
            biased;
            tried = pulse.follow((self.start_try)(backend)) => tried,
            () = pulse.silence(patience) => Err(Failure::Silent(patience)),
        };
        if let Some(answered) = pulse.answered() {
            self.session.answered.store(true, Relaxed);
            if self.hedged && tried.is_ok() {
                lock(&self.session.hedging).observe(answered - start);
            }
        }
        tried
    }

    fn recovered(&self) {
        let outage = lock(&self.session.outage).take();
        if outage.is_some_and(|outage| outage.warned.is_some()) {
            self.observer.note(&format!("{}: the store answers again", self.place));
        }
    }

    /// The `wait` that a rate limit asks for, unless it would outlast the budget.
    fn accept_wait(&self, wait: Duration, first_failure: Instant) -> Result<Duration> {
        let cause = format!("the server's rate limit is used up for the next {}", whole_seconds(wait));
        if first_failure.elapsed() + wait > self.budget() {
            let help = "--retry-for sets how long to wait, and a login may have a higher limit";
            return Err(Error::environment(cause).at(&self.place).with_help(help));
        }
        let mut warned = lock(&self.session.warned_of_limit);
        if wait >= WARN_AFTER && warned.is_none_or(|last| last.elapsed() >= WARN_EVERY) {
            *warned = Some(Instant::now());
            self.observer.warn(&format!("{}: {cause}; waiting", self.place));
        }
        Ok(wait)
    }

    /// How much of the budget remains. Requests that queued during an outage get no new one.
    fn time_left(&self, failure: &Failure, first_failure: Instant) -> Result<Duration> {
        let (now, budget, mut outage) = (Instant::now(), self.budget(), lock(&self.session.outage));
        outage.take_if(|outage| first_failure.saturating_duration_since(outage.latest) > 2 * LONGEST_PAUSE);
        let outage = outage.get_or_insert(Outage { since: now, latest: now, warned: None });
        outage.latest = now;
        let failing = now - outage.since.min(first_failure);
        let Some(left) = budget.checked_sub(failing) else {
            let help = if self.session.answered.load(Relaxed) {
                "--retry-for sets how long to keep trying"
            } else {
                "check the URL and --endpoint; --retry-for waits for a store that is down"
            };
            let error = Error::environment(format!("{failure}; gave up after {}", whole_seconds(failing)));
            return Err(error.at(&self.place).with_help(help).with_source(failure.clone()));
        };
        if failing >= WARN_AFTER
            && budget > FIRST_CONTACT
            && outage.warned.is_none_or(|last| now - last >= WARN_EVERY)
        {
            outage.warned = Some(now);
            self.observer.warn(&format!(
                "{}: {failure}; retrying for up to {}",
                self.place,
                whole_seconds(left)
            ));
        }
        Ok(left)
    }
}
