use std::path::PathBuf;

use super::Format;

/// What to do with a record that cannot be a sample.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, clap::ValueEnum)]
pub(crate) enum OnError {
    /// Stop, and publish nothing
    #[default]
    Fail,
    /// Leave it out, and count it
    Skip,
}

/// Everything but the inputs that decides which samples they give.
#[derive(Clone, Debug)]
pub(crate) struct InputOptions {
    /// Detected for each file, if absent.
    pub format: Option<Format>,
    pub columns: Option<Vec<String>>,
    pub max_sample_size: u64,
    pub on_error: OnError,
    pub rejects: Option<PathBuf>,
}

impl Default for InputOptions {
    fn default() -> Self {
        Self { format: None, columns: None, max_sample_size: 1 << 30, on_error: OnError::Fail, rejects: None }
    }
}

impl InputOptions {
    pub(super) fn wants(&self, column: &str) -> bool {
        self.columns.as_ref().is_none_or(|wanted| wanted.iter().any(|name| name == column))
    }

    /// The longest record that is read into memory. One that is to be kept as a reject must be.
    pub(super) fn longest_record(&self) -> u64 {
        if self.rejects.is_some() { u64::MAX } else { self.max_sample_size }
    }
}
