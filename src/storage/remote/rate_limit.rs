//! How long a server asks to be left alone.

use std::sync::Mutex;
use std::time::{Duration, Instant};

use http::header::RETRY_AFTER;
use http::{HeaderMap, StatusCode};

use super::failure::{Failure, Refusal, Tried};
use crate::base::process::lock;

fn seconds(text: &str) -> Option<Duration> {
    text.trim().parse::<u32>().ok().map(|seconds| Duration::from_secs(seconds.into()))
}

/// The time until every quota that is used up starts anew. The header reads as `"api";r=0;t=55`.
fn until_reset(headers: &HeaderMap) -> Option<Duration> {
    let values = headers.get_all("ratelimit").iter().filter_map(|value| value.to_str().ok());
    let wait = |quota: &str| {
        let parameter = |name| quota.split(';').find_map(|part| part.trim().strip_prefix(name));
        seconds(parameter("t=").filter(|_| parameter("r=") == Some("0"))?)
    };
    values.flat_map(|value| value.split(',')).filter_map(wait).max()
}

fn retry_after(headers: &HeaderMap) -> Option<Duration> {
    let text = headers.get(RETRY_AFTER)?.to_str().ok()?;
    let until =
        |date| (chrono::DateTime::parse_from_rfc2822(date).ok()?.to_utc() - chrono::Utc::now()).to_std().ok();
    seconds(text).or_else(|| until(text))
}

/// The wait that a refusal for too many requests asks for.
pub(super) fn wait_asked(status: StatusCode, headers: &HeaderMap) -> Option<Duration> {
    let wait = retry_after(headers).max(until_reset(headers));
    wait.filter(|wait| status == StatusCode::TOO_MANY_REQUESTS && !wait.is_zero())
}

/// Holds back the requests of one kind while the server would refuse them.
#[derive(Default)]
pub(super) struct Quota(Mutex<Option<Instant>>);

impl Quota {
    /// Fails as the server would, without asking it.
    pub fn check(&self) -> Tried<()> {
        let wait = lock(&self.0).and_then(|reset| reset.checked_duration_since(Instant::now()));
        let refusal = || Refusal::new(StatusCode::TOO_MANY_REQUESTS, &HeaderMap::new(), "");
        wait.map_or(Ok(()), |_| Err(Failure::Refused(Refusal { wait, ..refusal() })))
    }

    /// Learns from an answer. One that succeeds may say that it was the last to.
    pub fn observe(&self, status: StatusCode, headers: &HeaderMap) {
        let wait = wait_asked(status, headers).or_else(|| until_reset(headers));
        let mut reset = lock(&self.0);
        *reset = (*reset).max(wait.map(|wait| Instant::now() + wait));
    }
}
