//! The formats, and the names and marks that they go by.

use std::fmt;

use clap::ValueEnum;

use super::compression::Codec;
use super::{arrow, megatron, npy, tfrecord, webdataset};

/// A format that samples are read from.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, ValueEnum)]
pub(crate) enum Format {
    /// JSON Lines: one object a line
    Jsonl,
    /// A JSON array of objects, or objects one after the other
    Json,
    /// Comma-separated values, or values with another delimiter
    Csv,
    /// Tab-separated values
    Tsv,
    /// Plain text: one sample a line
    Text,
    /// Apache Parquet
    Parquet,
    /// An Arrow IPC file or stream, or a folder that Hugging Face datasets saved
    Arrow,
    /// One sample a file, labelled by sub-folder
    Files,
    /// WebDataset tar archives
    Webdataset,
    /// A folder of MosaicML MDS shards
    Mds,
    /// TFRecord files of Example or SequenceExample messages
    Tfrecord,
    /// Images, audio or video in Hugging Face's layout, with a metadata.csv or in class folders
    Imagefolder,
    /// NumPy's .npy and .npz: one sample a row
    Npy,
    /// Megatron's pairs of .bin and .idx: one sample a sequence
    Megatron,
}

impl fmt::Display for Format {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.to_possible_value().map_or(Ok(()), |value| f.write_str(value.get_name()))
    }
}

impl Format {
    /// The lower-case `name` without an extension such as `.gz`.
    pub(super) fn without_compression(name: &str) -> &str {
        name.rsplit_once('.')
            .filter(|(_, last)| Codec::from_extension(last).is_some())
            .map_or(name, |(stem, _)| stem)
    }

    /// The format that a file's name says it has.
    pub(super) fn from_name(name: &str) -> Option<Self> {
        let name = name.to_ascii_lowercase();
        let extension = Self::without_compression(&name).rsplit_once('.')?.1;
        // Sharded files end as in `.tfrecord-00000-of-00016`.
        Some(
            match extension
                .split_once('-')
                .filter(|(_, shard)| shard.contains("-of-"))
                .map_or(extension, |split| split.0)
            {
                "jsonl" | "ndjson" | "jsonlines" | "ldjson" => Self::Jsonl,
                "json" => Self::Json,
                "csv" => Self::Csv,
                "tsv" | "tab" => Self::Tsv,
                "txt" | "text" => Self::Text,
                "parquet" | "pq" | "parq" => Self::Parquet,
                "arrow" | "arrows" | "feather" | "ipc" => Self::Arrow,
                "tar" | "tgz" | "tbz2" | "txz" | "tzst" => Self::Webdataset,
                "mds" => Self::Mds,
                "tfrecord" | "tfrecords" | "tfrec" => Self::Tfrecord,
                "npy" | "npz" => Self::Npy,
                _ => return None,
            },
        )
    }

    /// The binary format that a file starts as.
    pub(super) fn from_mark(head: &[u8]) -> Option<Self> {
        if tfrecord::starts(head) {
            Some(Self::Tfrecord)
        } else if webdataset::starts(head) {
            Some(Self::Webdataset)
        } else if head.starts_with(npy::MARK) {
            Some(Self::Npy)
        } else if megatron::starts(head) {
            Some(Self::Megatron)
        } else if head.starts_with(b"PAR1") && head.iter().any(|byte| *byte < b'\t' || *byte == 0x15) {
            Some(Self::Parquet)
        } else {
            let is_file = head.strip_prefix(arrow::FILE_MARK).is_some_and(|rest| rest.starts_with(&[0]));
            (is_file || head.starts_with(arrow::STREAM_MARK)).then_some(Self::Arrow)
        }
    }

    /// The format whose extension files of this one often have.
    pub(super) fn sibling(self) -> Option<Self> {
        match self {
            Self::Jsonl => Some(Self::Json),
            Self::Json => Some(Self::Jsonl),
            Self::Csv => Some(Self::Tsv),
            Self::Tsv => Some(Self::Csv),
            _ => None,
        }
    }

    pub(super) fn is_text(self) -> bool {
        matches!(self, Self::Jsonl | Self::Json | Self::Csv | Self::Tsv | Self::Text)
    }
}
