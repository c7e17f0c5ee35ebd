//! Why a request failed, whether to try it again, and how to say so without giving a secret away.

use std::error::Error as StdError;
use std::time::Duration;

use http::{HeaderMap, StatusCode};

use crate::base::error::Error;

/// How one try ends.
pub(super) type Tried<T> = Result<T, Failure>;

#[derive(Clone, Debug, thiserror::Error)]
pub(super) enum Failure {
    #[error("the server answered {0}")]
    Refused(Refusal),
    /// There was no answer, or only a part of one.
    #[error("{0}")]
    Network(String),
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
        }
    }

    fn lacks_bucket(&self) -> bool {
        matches!(self.code.as_str(), "NoSuchBucket" | "ContainerNotFound" | "InvalidBucketName")
    }

    pub fn has_expired_keys(&self) -> bool {
        matches!(self.code.as_str(), "ExpiredToken" | "TokenRefreshRequired")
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
        let host = error.url().map(|url| url.origin().ascii_serialization());
        let connecting = error.is_connect();
        let cause = innermost(&error.without_url());
        Self::Network(match host {
            Some(host) if connecting => format!("cannot connect to {host}: {cause}"),
            _ => format!("the connection broke: {cause}"),
        })
    }

    pub fn status(&self) -> Option<u16> {
        match self {
            Self::Refused(refusal) => Some(refusal.status.as_u16()),
            _ => None,
        }
    }

    /// Whether the bucket is there and the file is not.
    pub fn is_missing(&self) -> bool {
        matches!(self, Self::Refused(refusal) if refusal.status == 404 && !refusal.lacks_bucket())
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
            Self::Final(error) => error,
            Self::Refused(refusal) => {
                let (cause, help) = refusal.explain();
                help.into_iter().fold(Error::environment(format!("{cause} ({refusal})")), Error::with_help)
            }
            other => Error::environment(other),
        }
    }
}

pub(super) fn causes<'a>(
    error: &'a (dyn StdError + 'static),
) -> impl Iterator<Item = &'a (dyn StdError + 'static)> {
    std::iter::successors(Some(error), |error| (*error).source())
}

/// The outer errors of a chain repeat the URL, which may be signed.
pub(super) fn innermost(error: &(dyn StdError + 'static)) -> String {
    causes(error).last().unwrap_or(error).to_string()
}

impl From<object_store::Error> for Failure {
    fn from(error: object_store::Error) -> Self {
        if let Some(ours) = causes(&error).find_map(|cause| cause.downcast_ref::<Carried>()) {
            return ours.0.clone();
        }
        let cause = innermost(&error);
        // S3 can fail after it has sent the status 200, and then says so in the body.
        if ["InternalError", "SlowDown"].iter().any(|code| cause.contains(code)) {
            return Self::Network("the store had an internal error".to_owned());
        }
        Self::Final(Error::environment(cause))
    }
}

/// A failure on its way through `object_store`.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub(super) struct Carried(pub Failure);

/// Turns the failure for a missing file into `None`.
pub(super) fn if_present<T>(tried: Tried<T>) -> Tried<Option<T>> {
    match tried {
        Err(failure) if failure.is_missing() => Ok(None),
        other => other.map(Some),
    }
}
