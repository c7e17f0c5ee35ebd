//! Why a request failed, whether to try it again, and how to say so without giving a secret away.

use std::error::Error as StdError;
use std::time::Duration;

use http::{HeaderMap, StatusCode};

use crate::base::error::Error;

const ARCHIVED_IN_S3: &str = "InvalidObjectState";

/// How one try ends.
pub(super) type Tried<T> = Result<T, Failure>;

#[derive(Clone, Debug, thiserror::Error)]
pub(super) enum Failure {
    #[error("the server answered {0}")]
    Refused(#[source] Refusal),
    /// There was no answer, or only a part of one.
    #[error("{0}")]
    Network(#[source] Error),
    #[error("nothing was heard for {} s", .0.as_secs())]
    Silent(Duration),
    /// Another try would end the same way.
    #[error("{0}")]
    Final(#[from] Error),
}

/// An answer that is not a success.
#[derive(Clone, Debug)]
pub(super) struct Refusal {
    pub status: StatusCode,
    /// Such as `NoSuchKey`. Empty if the server gave none.
    pub code: String,
    /// Where the server says that the bucket is.
    pub region: Option<String>,
    /// Whether it asks for a checksum of the body, as a bucket with Object Lock does.
    pub wants_checksum: bool,
    /// How long it asks us to wait, if a rate limit is the reason.
    pub wait: Option<Duration>,
}

impl Refusal {
    /// Keeps only names: the rest of a body can repeat the request, with its token.
    pub fn new(status: StatusCode, headers: &HeaderMap, body: &str) -> Self {
        let find = |header_names: &[&str], element: &str| {
            let header = header_names.iter().find_map(|name| headers.get(*name)?.to_str().ok());
            let text = header.or_else(|| body.split_once(element)?.1.split('<').next())?;
            let is_name = text.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-.".contains(&byte));
            (is_name && (1..=64).contains(&text.len())).then(|| text.to_owned())
        };
        Self {
            status,
            code: find(&["x-ms-error-code", "x-minio-error-code"], "<Code>").unwrap_or_default(),
            region: find(&["x-amz-bucket-region"], "<Region>"),
            wants_checksum: status == 400 && body.to_ascii_lowercase().contains("content-md5"),
            wait: super::rate_limit::wait_asked(status, headers),
        }
    }

    fn lacks_bucket(&self) -> bool {
        matches!(self.code.as_str(), "NoSuchBucket" | "ContainerNotFound" | "InvalidBucketName")
    }

    pub fn has_expired_keys(&self) -> bool {
        matches!(self.code.as_str(), "ExpiredToken" | "TokenRefreshRequired")
    }

    /// Whether a login might have got another answer.
    pub fn is_denial(&self) -> bool {
        matches!(self.status.as_u16(), 401 | 403) && self.code != ARCHIVED_IN_S3
            || self.code == "PublicAccessNotPermitted"
    }

    fn explain(&self) -> (&'static str, Option<&'static str>) {
        const KEYS: &str = "check the keys in the environment, or for S3 choose a profile with --profile";
        match (self.code.as_str(), self.status.as_u16()) {
            _ if self.lacks_bucket() => ("there is no such bucket", Some("check its name, and --endpoint")),
            _ if self.has_expired_keys() => ("the login has expired", Some("log in again")),
            ("InvalidAccessKeyId" | "InvalidToken" | "InvalidTokenId", _) => {
                ("the store does not know this access key", Some(KEYS))
            }
            ("SignatureDoesNotMatch" | "AuthenticationFailed", _) => ("the secret key is wrong", Some(KEYS)),
            (ARCHIVED_IN_S3, _) => (
                "the file is archived",
                Some(
                    "restore it and the files beside it with `aws s3api restore-object --bucket BUCKET --key KEY \
                     --restore-request Days=7`, and try again when that has ended, which takes hours",
                ),
            ),
            ("BlobArchived", _) => (
                "the file is archived",
                Some(
                    "restore it and the files beside it with `az storage blob set-tier --container-name CONTAINER \
                     --name KEY --tier Cool`, and try again when that has ended, which takes hours",
                ),
            ),
            ("BlobBeingRehydrated", _) => {
                ("the file is still being restored from the archive", Some("try again later; it takes hours"))
            }
            ("InvalidStorageClass", _) => {
                ("the store has no such storage class", Some("write --storage-class as the store's docs do"))
            }
            ("RequestTimeTooSkewed", _) => ("this machine's clock is wrong", None),
            ("AuthorizationHeaderMalformed" | "InvalidRegion", _) | (_, 301) => {
                ("the bucket is in another region", Some("set AWS_REGION to the bucket's region"))
            }
            ("", 401 | 403) => ("access is denied", None),
            (_, 401 | 403) => ("access is denied", Some(KEYS)),
            (_, 507) => ("the store is full", None),
            _ => ("the request was refused", None),
        }
    }
}

impl StdError for Refusal {}

impl std::fmt::Display for Refusal {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self.code.as_str() {
            "" => write!(f, "{}", self.status),
            code => write!(f, "{} {code}", self.status.as_u16()),
        }
    }
}

impl Failure {
    pub fn network(error: reqwest::Error) -> Self {
        let host = error.url().filter(|_| error.is_connect()).map(|url| url.origin().ascii_serialization());
        // The URL may be signed.
        let error = error.without_url();
        let what = host.map_or("the connection broke".into(), |host| format!("cannot connect to {host}"));
        Self::Network(failed(&what, error))
    }

    pub fn status(&self) -> Option<u16> {
        match self {
            Self::Refused(refusal) => Some(refusal.status.as_u16()),
            _ => None,
        }
    }

    pub fn code(&self) -> Option<&str> {
        if let Self::Refused(refusal) = self { Some(&refusal.code) } else { None }
    }

    /// Whether the bucket is there and the file is not.
    pub fn is_missing(&self) -> bool {
        matches!(self, Self::Refused(refusal) if refusal.status == 404 && !refusal.lacks_bucket())
    }

    /// Whether a conditional write was refused because the file is not as it was.
    pub fn is_unmet_condition(&self) -> bool {
        !self.is_transient() && (self.is_missing() || matches!(self.status(), Some(304 | 409 | 412)))
    }

    /// Whether fewer requests at once may help.
    pub fn is_overload(&self) -> bool {
        matches!(self, Self::Silent(_)) || matches!(self.status(), Some(408 | 429 | 503))
    }

    pub fn is_transient(&self) -> bool {
        match self {
            Self::Refused(refusal) => {
                matches!(refusal.status.as_u16(), 408 | 429 | 500 | 502..=504 | 520..=529)
                    || matches!(
                        refusal.code.as_str(),
                        "RequestTimeout"
                            | "ConditionalRequestConflict"
                            | "OperationAborted"
                            | "IncompleteBody"
                            | "BadDigest"
                            | "XAmzContentSHA256Mismatch"
                    )
            }
            Self::Network(_) | Self::Silent(_) => true,
            Self::Final(_) => false,
        }
    }

    pub fn into_error(self) -> Error {
        match self {
            Self::Final(error) | Self::Network(error) => error,
            Self::Refused(refusal) => {
                let (cause, help) = refusal.explain();
                let error = Error::environment(format!("{cause} ({refusal})")).with_source(refusal);
                help.into_iter().fold(error, Error::with_help)
            }
            other => Error::environment(other),
        }
    }
}

fn causes<'a>(error: &'a (dyn StdError + 'static)) -> impl Iterator<Item = &'a (dyn StdError + 'static)> {
    std::iter::successors(Some(error), |error| (*error).source())
}

/// The first cause of `error`. The outer errors of a chain repeat the URL, which may be signed.
fn innermost(error: &(dyn StdError + 'static)) -> String {
    causes(error).last().unwrap_or(error).to_string()
}

/// An error that says `what` failed, and why.
pub(super) fn failed(what: &str, source: impl StdError + Send + Sync + 'static) -> Error {
    Error::environment(format!("{what}: {}", innermost(&source))).with_source(source)
}

impl From<object_store::Error> for Failure {
    fn from(error: object_store::Error) -> Self {
        // A failure of our transport or login comes back wrapped in the library's errors.
        if let Some(ours) = causes(&error).find_map(|cause| cause.downcast_ref::<Self>()) {
            return ours.clone();
        }
        // A folder in Azure's hierarchical namespace answers as a file does, and the library tells them apart.
        if matches!(error, object_store::Error::NotFound { .. }) {
            return Self::Refused(Refusal::new(StatusCode::NOT_FOUND, &HeaderMap::new(), "<Code>NotAFile<"));
        }
        let cause = innermost(&error);
        // S3 can fail after it has sent the status 200, and then says so in the body.
        if ["InternalError", "SlowDown"].iter().any(|code| cause.contains(code)) {
            return Self::Network(Error::environment("the store had an internal error").with_source(error));
        }
        Self::Final(Error::environment(cause).with_source(error))
    }
}

pub(super) fn no_login() -> Error {
    Error::environment("no login was found, and the file is not public")
        .with_help("set the keys in the environment, or for S3 choose a profile with --profile")
}

/// Turns the failure for a missing file into `None`.
pub(super) fn if_present<T>(tried: Result<T, impl Into<Failure>>) -> Tried<Option<T>> {
    match tried.map_err(Into::into) {
        Err(failure) if failure.is_missing() => Ok(None),
        other => other.map(Some),
    }
}
