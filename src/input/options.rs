use std::path::PathBuf;

use encoding_rs::Encoding;
use serde_json::json;
use shardctl_format::{Column, Hash, Schema};

use super::{Format, hash_of};
use crate::base::error::Error;

/// What to do with a record that cannot be a sample.
#[derive(Clone, Copy, Default, PartialEq, Eq, clap::ValueEnum)]
pub(crate) enum OnError {
    /// Stop, and publish nothing
    #[default]
    Fail,
    /// Leave it out, and count it
    Skip,
}

/// What is otherwise detected in CSV and TSV.
#[derive(Clone, Default)]
pub(crate) struct CsvOptions {
    pub delimiter: Option<u8>,
    /// The line of the names, from 1, or 0 if there is none.
    pub header_line: Option<u64>,
    pub no_quotes: bool,
    pub decimal_comma: bool,
    pub no_infer: bool,
}

/// Everything but the inputs that decides which samples they give.
#[derive(Clone)]
pub(crate) struct InputOptions {
    /// Detected for each file, if absent.
    pub format: Option<Format>,
    pub columns: Option<Vec<String>>,
    /// The types that columns are cast to.
    pub schema: Option<Schema>,
    /// The encoding of text that has no byte order mark. Detected, if absent.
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
    /// Differs between options that may give other samples. It has no path, since machines differ in those.
    pub(crate) fn fingerprint(&self) -> Hash {
        // Every field is named, so that a new one cannot be forgotten.
        let Self { format, columns, schema, encoding, csv, max_sample_size, on_error, rejects: _ } = self;
        let CsvOptions { delimiter, header_line, no_quotes, decimal_comma, no_infer } = csv;
        let (format, encoding) = (format.map(|format| format.to_string()), encoding.map(Encoding::name));
        hash_of(json!([
            [format, columns, schema, encoding, max_sample_size, *on_error == OnError::Skip],
            [delimiter, header_line, no_quotes, decimal_comma, no_infer],
        ]))
    }

    pub(super) fn too_large(&self) -> Error {
        Error::data(format!("the sample is over the size limit of {} bytes", self.max_sample_size))
            .with_help("--max-sample-size raises the limit")
    }

    pub(super) fn wants(&self, column: &str) -> bool {
        self.columns.as_ref().is_none_or(|wanted| wanted.iter().any(|name| name == column))
    }

    /// The type that `--schema` gives a column.
    pub(super) fn declared(&self, column: &str) -> Option<&Column> {
        self.schema.as_ref()?.column(column)
    }

    /// The longest record that is read into memory. `--rejects` needs even those over the limit.
    pub(super) fn longest_record(&self) -> u64 {
        if self.rejects.is_some() { u64::MAX } else { self.max_sample_size }
    }
}
