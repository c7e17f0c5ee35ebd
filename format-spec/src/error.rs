use arrow_schema::ArrowError;

/// The result of anything in this crate that can fail.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// What went wrong. The caller knows which file it was.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// Stored bytes are not what a writer produces.
    #[error("{0}")]
    Damaged(String),
    /// The data needs a newer reader.
    #[error("{0}")]
    TooNew(String),
    /// A type or a size is outside what the format holds.
    #[error("{0}")]
    Unsupported(String),
    /// No type holds the values of both types.
    #[error("column `{column}` is {later} here, but {earlier} before")]
    TypeConflict {
        /// The column's name.
        column: String,
        /// Its type so far.
        earlier: String,
        /// The type that does not go with it.
        later: String,
    },
    /// One sample of a batch cannot be stored.
    #[error("{cause}")]
    BadSample {
        /// Its row in the batch.
        row: usize,
        /// Why.
        cause: String,
    },
    /// Arrow refused an array.
    #[error(transparent)]
    Arrow(#[from] ArrowError),
}

pub(crate) fn damaged(message: impl Into<String>) -> Error {
    Error::Damaged(message.into())
}

/// Fails with [`Error::Damaged`] unless `condition` holds.
pub(crate) fn require(condition: bool, message: &str) -> Result<()> {
    if condition { Ok(()) } else { Err(damaged(message)) }
}
