//! Errors as the exceptions of `shardctl._errors`.

use std::fmt::Display;

use std::io::Write;

use pyo3::{PyErr, PyResult, import_exception};
use shardctl::ErrorKind;

import_exception!(shardctl._errors, ConflictError);
import_exception!(shardctl._errors, DataError);
import_exception!(shardctl._errors, Error);
import_exception!(shardctl._errors, StorageError);
import_exception!(shardctl._errors, UsageError);

pub(crate) fn usage(message: impl Display) -> PyErr {
    UsageError::new_err(message.to_string())
}

pub(crate) fn data(message: impl Display) -> PyErr {
    DataError::new_err(message.to_string())
}

/// Turns the error of a result into the exception of its kind.
pub(crate) trait Raise<T> {
    fn raise(self) -> PyResult<T>;
}

impl<T, E: Into<shardctl::Error>> Raise<T> for Result<T, E> {
    fn raise(self) -> PyResult<T> {
        self.map_err(|error| {
            let error = error.into();
            let message = describe(&error);
            match error.kind() {
                ErrorKind::Data => DataError::new_err(message),
                ErrorKind::Usage => UsageError::new_err(message),
                ErrorKind::Conflict => ConflictError::new_err(message),
                ErrorKind::Bug => Error::new_err(message),
                _ => StorageError::new_err(message),
            }
        })
    }
}

pub(crate) fn describe(error: &shardctl::Error) -> String {
    error.help().map_or_else(|| error.to_string(), |help| format!("{error}\n  help: {help}"))
}

/// Not through Python: the thread that warns must never wait for the GIL.
pub(crate) fn warn(message: &str) {
    drop(writeln!(std::io::stderr(), "shardctl: warning: {message}"));
}
