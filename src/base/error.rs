use std::fmt::{self, Display};
use std::io;
use std::sync::Arc;

use crate::base::text::printable;

/// The result of anything in this crate that can fail.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// Whose fault an [`Error`] is, and so what to do about it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum ErrorKind {
    /// A bad record or a damaged file. Fix the data.
    Data,
    /// Arguments that cannot work. Change the call.
    Usage,
    /// The network, a permission or a full disk. The same call may work later.
    Environment,
    /// Another writer was first. Look at what it wrote before trying again.
    Conflict,
    /// A fault in shardctl itself. Report it.
    Bug,
}

/// A failure, with its place and its cause. Its text is safe to print on a terminal.
#[derive(Clone, Debug)]
pub struct Error(Box<Details>);

#[derive(Clone, Debug)]
struct Details {
    kind: ErrorKind,
    place: Option<String>,
    cause: String,
    help: Option<String>,
    row: Option<usize>,
    source: Option<Arc<dyn std::error::Error + Send + Sync>>,
}

impl Error {
    pub(crate) fn new(kind: ErrorKind, cause: impl Display) -> Self {
        Self(Box::new(Details {
            kind,
            place: None,
            cause: cause.to_string(),
            help: None,
            row: None,
            source: None,
        }))
    }

    /// Another crate's error, in its own words.
    pub(crate) fn wrap(kind: ErrorKind, source: impl std::error::Error + Send + Sync + 'static) -> Self {
        Self::new(kind, &source).with_source(source)
    }

    pub(crate) fn data(cause: impl Display) -> Self {
        Self::new(ErrorKind::Data, cause)
    }

    pub(crate) fn usage(cause: impl Display) -> Self {
        Self::new(ErrorKind::Usage, cause)
    }

    pub(crate) fn environment(cause: impl Display) -> Self {
        Self::new(ErrorKind::Environment, cause)
    }

    pub(crate) fn conflict(cause: impl Display) -> Self {
        Self::new(ErrorKind::Conflict, cause)
    }

    /// One row of a batch is at fault, and the rest may be fine.
    pub(crate) fn bad_row(row: usize, cause: impl Display) -> Self {
        let mut error = Self::data(cause);
        error.0.row = Some(row);
        error
    }

    /// Names the place, unless an inner call knew it better.
    pub(crate) fn at(mut self, place: impl Display) -> Self {
        self.0.place.get_or_insert_with(|| place.to_string());
        self
    }

    /// Says what gets past it, unless an inner call knew better.
    pub(crate) fn with_help(mut self, help: impl Display) -> Self {
        self.0.help.get_or_insert_with(|| help.to_string());
        self
    }

    /// Keeps the error that led to this one, for [`std::error::Error::source`].
    pub(crate) fn with_source(mut self, source: impl Into<Box<dyn std::error::Error + Send + Sync>>) -> Self {
        self.0.source = Some(source.into().into());
        self
    }

    pub(crate) fn is_placed(&self) -> bool {
        self.0.place.is_some()
    }

    pub(crate) fn cause(&self) -> &str {
        &self.0.cause
    }

    pub(crate) fn row(&self) -> Option<usize> {
        self.0.row
    }

    pub(crate) fn is_full_disk(&self) -> bool {
        let cause = self.0.source.as_ref().and_then(|source| source.downcast_ref::<io::Error>());
        matches!(cause.map(io::Error::kind), Some(io::ErrorKind::StorageFull | io::ErrorKind::QuotaExceeded))
    }

    /// Whose fault it is.
    pub fn kind(&self) -> ErrorKind {
        self.0.kind
    }

    /// What may get past it.
    pub fn help(&self) -> Option<String> {
        self.0.help.as_deref().map(printable)
    }
}

impl Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if let Some(place) = &self.0.place {
            write!(f, "{}: ", printable(place))?;
        }
        f.write_str(&printable(&self.0.cause))
    }
}

// The source could be of any type, which would take these traits away. It is only ever read.
impl std::panic::UnwindSafe for Error {}
impl std::panic::RefUnwindSafe for Error {}

impl std::error::Error for Error {
    fn source(&self) -> Option<&(dyn std::error::Error + 'static)> {
        self.0.source.as_deref().map(|source| source as _)
    }
}

impl From<io::Error> for Error {
    fn from(error: io::Error) -> Self {
        match error.downcast::<Self>() {
            Ok(ours) => ours,
            Err(error) if error.raw_os_error().is_some() || is_of_file_system(error.kind()) => {
                Self::wrap(ErrorKind::Environment, error)
            }
            // A decoder raised it, not the system.
            Err(error) => Self::wrap(ErrorKind::Data, error),
        }
    }
}

/// Some libraries add the path to an error of the system, and so hide its number.
fn is_of_file_system(kind: io::ErrorKind) -> bool {
    use io::ErrorKind::*;
    matches!(
        kind,
        NotFound
            | PermissionDenied
            | NotADirectory
            | ReadOnlyFilesystem
            | StorageFull
            | QuotaExceeded
            | StaleNetworkFileHandle
    )
}

/// Carries an error through a `Read` of another crate and back.
impl From<Error> for io::Error {
    fn from(error: Error) -> Self {
        Self::other(error)
    }
}

impl From<shardctl_format::Error> for Error {
    fn from(error: shardctl_format::Error) -> Self {
        use shardctl_format::Error::{BadSample, TooNew, TypeConflict};
        match error {
            BadSample { row, cause } => Self::bad_row(row, cause),
            TooNew(_) => Self::wrap(ErrorKind::Environment, error).with_help("upgrade shardctl"),
            TypeConflict { .. } => {
                Self::wrap(ErrorKind::Data, error).with_help("--schema casts a column to one type")
            }
            _ => Self::wrap(ErrorKind::Data, error),
        }
    }
}

impl From<arrow_schema::ArrowError> for Error {
    fn from(error: arrow_schema::ArrowError) -> Self {
        match error {
            arrow_schema::ArrowError::IoError(_, error) => error.into(),
            other => Self::wrap(ErrorKind::Data, other),
        }
    }
}

/// Sets damaged data, in the inner result, apart from a failure that kept us from looking at it.
pub(crate) fn damage<T>(result: Result<T>) -> Result<Result<T>> {
    match result {
        Err(error) if error.kind() != ErrorKind::Data => Err(error),
        other => Ok(other),
    }
}

/// Gives the error of any result its place.
pub(crate) trait At<T> {
    fn at(self, place: impl Display) -> Result<T>;
}

impl<T, E: Into<Error>> At<T> for Result<T, E> {
    fn at(self, place: impl Display) -> Result<T> {
        self.map_err(|error| error.into().at(place))
    }
}
