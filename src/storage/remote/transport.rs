//! HTTP, with a record of when bytes last moved. A request fails for silence, never for being slow.

use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use bytes::Bytes;
use futures::{StreamExt, TryStreamExt, stream};
use http::header::ACCEPT_ENCODING;
use http_body_util::BodyExt;
use object_store::ClientOptions;
use object_store::client::{
    HttpClient, HttpConnector, HttpError, HttpErrorKind, HttpRequest, HttpResponse, HttpResponseBody,
    HttpService,
};
use reqwest::redirect::Policy;

use super::failure::{Failure, Refusal, Tried, failed};
use super::listing::{WrapKeys, wrap_keys};
use crate::base::error::{At, Result};
use crate::base::process::lock;

/// A body is sent in slices of this size, and each counts as a sign of life.
const SLICE_BYTES: usize = 64 << 10;
const LONGEST_REFUSAL: usize = 16 << 10;

tokio::task_local! {
    static PULSE: Pulse;
}

/// The signs of life of one try.
#[derive(Clone)]
pub(super) struct Pulse(Arc<Mutex<Beats>>);

struct Beats {
    last: Instant,
    answered: Option<Instant>,
}

impl Pulse {
    pub fn new() -> Self {
        Self(Arc::new(Mutex::new(Beats { last: Instant::now(), answered: None })))
    }

    /// The pulse of the try that is running on this task.
    pub fn current() -> Self {
        PULSE.try_with(Self::clone).unwrap_or_else(|_| Self::new())
    }

    /// Runs `work`, whose requests then beat this pulse.
    pub async fn follow<T>(&self, work: impl Future<Output = T>) -> T {
        PULSE.scope(self.clone(), work).await
    }

    pub fn beat(&self) {
        lock(&self.0).last = Instant::now();
    }

    pub fn last(&self) -> Instant {
        lock(&self.0).last
    }

    /// When the head of an answer came.
    pub fn answered(&self) -> Option<Instant> {
        lock(&self.0).answered
    }

    /// Beats whenever `other` has.
    pub async fn echo(self, other: &Self) -> std::convert::Infallible {
        loop {
            tokio::time::sleep(Duration::from_millis(20)).await;
            if other.last() > self.last() {
                self.beat();
            }
        }
    }

    /// Ends when there was no beat for `length`.
    pub async fn silence(&self, length: Duration) {
        while let Some(left) = length.checked_sub(self.last().elapsed()) {
            tokio::time::sleep(left).await;
        }
    }
}

/// Marks a request to GCS, which would otherwise unpack a gzipped file and ignore the range.
#[derive(Clone)]
pub(super) struct AsStored;

#[derive(Clone, Debug)]
pub(super) struct Transport(pub reqwest::Client);

impl Transport {
    /// Without `tls` it spares the time that reading the system's certificates takes.
    pub fn new(tls: bool) -> Result<Self> {
        Self::with_redirects(tls, Policy::default())
    }

    /// As [`Self::new`]. It follows only the redirects that `policy` allows.
    pub fn with_redirects(tls: bool, policy: Policy) -> Result<Self> {
        // Buckets serve many connections faster than one with many streams.
        let mut builder = reqwest::Client::builder()
            .http1_only()
            .redirect(policy)
            .referer(false)
            .user_agent(concat!("shardctl/", env!("CARGO_PKG_VERSION")))
            .pool_idle_timeout(Duration::from_secs(15));
        let unusable = |error| failed("cannot set up HTTP", error);
        if !tls {
            builder = builder.tls_certs_only([]);
        } else if let Some(path) = std::env::var_os("AWS_CA_BUNDLE").filter(|path| !path.is_empty()) {
            let bundle = std::fs::read(&path).at(path.display())?;
            builder =
                builder.tls_certs_merge(reqwest::Certificate::from_pem_bundle(&bundle).map_err(unusable)?);
        }
        builder.build().map(Self).map_err(unusable)
    }

    /// The answer to `request`, whatever its status.
    pub async fn answer(request: reqwest::RequestBuilder) -> Tried<reqwest::Response> {
        let response = request.send().await.map_err(Failure::network)?;
        let now = Instant::now();
        *lock(&Pulse::current().0) = Beats { last: now, answered: Some(now) };
        Ok(response)
    }

    /// The answer to `request`, if it is a success.
    pub async fn send(&self, request: reqwest::RequestBuilder) -> Tried<reqwest::Response> {
        let response = Self::answer(request).await?;
        if response.status().is_success() { Ok(response) } else { Err(refusal(response).await?) }
    }
}

/// What an answer that is no success amounts to.
pub(super) async fn refusal(mut response: reqwest::Response) -> Tried<Failure> {
    let mut body = Vec::new();
    while body.len() < LONGEST_REFUSAL
        && let Some(chunk) = response.chunk().await.map_err(Failure::network)?
    {
        body.extend_from_slice(&chunk);
    }
    Ok(Failure::Refused(Refusal::new(response.status(), response.headers(), &String::from_utf8_lossy(&body))))
}

fn slices(mut bytes: Bytes) -> impl Iterator<Item = Bytes> {
    std::iter::from_fn(move || (!bytes.is_empty()).then(|| bytes.split_to(bytes.len().min(SLICE_BYTES))))
}

fn carry(failure: Failure) -> HttpError {
    HttpError::new(HttpErrorKind::Unknown, failure)
}

#[async_trait::async_trait]
impl HttpService for Transport {
    async fn call(&self, request: HttpRequest) -> Result<HttpResponse, HttpError> {
        let ((mut head, body), pulse) = (request.into_parts(), Pulse::current());
        if head.extensions.get::<AsStored>().is_some() {
            head.headers.insert(ACCEPT_ENCODING, http::HeaderValue::from_static("gzip"));
        }
        let body = match body.as_bytes() {
            Some(bytes) => bytes.clone().into(),
            None if body.content_length() == 0 => Bytes::new().into(),
            None => {
                let pulse = pulse.clone();
                let frames = body
                    .into_data_stream()
                    .map_ok(|frame| stream::iter(slices(frame).map(Ok::<_, HttpError>)));
                reqwest::Body::wrap_stream(frames.try_flatten().inspect(move |_| pulse.beat()))
            }
        };
        let request = self.0.request(head.method, head.uri.to_string()).headers(head.headers).body(body);
        let response = http::Response::from(self.send(request).await.map_err(carry)?);
        let (answer, body) = response.into_parts();
        let body = body.map_frame(move |frame| {
            pulse.beat();
            frame
        });
        let mut body = HttpResponseBody::new(body.map_err(|error| carry(Failure::network(error))));
        if head.extensions.get::<WrapKeys>().is_some() {
            body = wrap_keys(&String::from_utf8_lossy(&body.bytes().await?)).into();
        }
        Ok(HttpResponse::from_parts(answer, body))
    }
}

impl HttpConnector for Transport {
    fn connect(&self, _: &ClientOptions) -> object_store::Result<HttpClient> {
        Ok(HttpClient::new(self.clone()))
    }
}
