use std::path::PathBuf;

use encoding_rs::Encoding;
use shardctl_format::{Column, Schema};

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

/// What is otherwise detected in CSV and TSV.
#[derive(Clone, Debug, Default)]
pub(crate) struct CsvOptions {
    pub delimiter: Option<u8>,
    /// The line of the names, from 1, or 0 if there is none.
    pub header_line: Option<u64>,
    pub no_quotes: bool,
    pub decimal_comma: bool,
    pub no_infer: bool,
}

/// Everything but the inputs that decides which samples they give.
#[derive(Clone, Debug)]
pub(crate) struct InputOptions {
    /// Detected for each file, if absent.
    pub format: Option<Format>,
    pub columns: Option<Vec<String>>,
    /// The types that columns are cast to.
    pub schema: Option<Schema>,
    /// Of text that has no byte order mark. Detected, if absent.
    pub encoding: Option<&'static Encoding>,
    pub csv: CsvOptions,
    pub max_sample_size: u64,
    pub on_error: OnError,
    pub rejects: Option<PathBuf>,
}

impl Default for InputOptions {
    fn default() -> Self {
        Self {
            format: None,
            columns: None,
            schema: None,
            encoding: None,
            csv: CsvOptions::default(),
            max_sample_size: 1 << 30,
            on_error: OnError::Fail,
            rejects: None,
        }
    }
}

impl InputOptions {
    pub(super) fn wants(&self, column: &str) -> bool {
        self.columns.as_ref().is_none_or(|wanted| wanted.iter().any(|name| name == column))
    }

    /// The type that `--schema` gives a column.
    pub(super) fn declared(&self, column: &str) -> Option<&Column> {
        self.schema.as_ref()?.column(column)
    }

    /// The longest record that is read into memory. One that is to be kept as a reject must be.
    pub(super) fn longest_record(&self) -> u64 {
        if self.rejects.is_some() { u64::MAX } else { self.max_sample_size }
    }
}
