//! Which format a file has.

use super::Input;
use super::jsonl::JsonLines;
use super::parquet::Parquet;
use super::source::Source;
use crate::error::Result;

/// A format that samples are read from.
#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum)]
pub(crate) enum Format {
    /// JSON Lines: one object a line
    Jsonl,
    /// Apache Parquet
    Parquet,
}

impl Format {
    /// The format that a file's name says it has.
    pub(super) fn from_name(name: &str) -> Option<Self> {
        match name.rsplit_once('.')?.1.to_ascii_lowercase().as_str() {
            "jsonl" | "ndjson" | "json" => Some(Self::Jsonl),
            "parquet" | "pq" => Some(Self::Parquet),
            _ => None,
        }
    }

    /// The format of `source`, by its content or else by its name.
    pub(super) fn detect(source: &Source) -> Result<Self> {
        let by_content = source.head()?.starts_with(b"PAR1").then_some(Self::Parquet);
        Ok(by_content.or_else(|| Self::from_name(&source.name)).unwrap_or(Self::Jsonl))
    }

    pub(super) fn open(self, source: Source) -> Result<Box<dyn Input>> {
        Ok(match self {
            Self::Jsonl => Box::new(JsonLines(source)),
            Self::Parquet => Box::new(Parquet(source.seekable()?)),
        })
    }
}
