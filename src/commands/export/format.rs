//! The formats that are written, and the names of their files.

use std::ffi::{OsStr, OsString};
use std::fmt;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use clap::ValueEnum;
use serde::Serialize;

use crate::base::error::{Error, Result};

pub(super) const MDS_INDEX: &str = "index.json";

/// A format that samples are exported to.
#[derive(Clone, Copy, Debug, PartialEq, Eq, ValueEnum, Serialize)]
#[serde(rename_all = "lowercase")]
pub(crate) enum Format {
    /// JSON Lines, as `cat` prints them
    Jsonl,
    /// Apache Parquet, compressed with zstd
    Parquet,
    /// The Arrow IPC file format
    Arrow,
    /// WebDataset tars
    Webdataset,
    /// MosaicML's MDS
    Mds,
    /// A file for each sample, named by its `path` or its `__key__`
    Files,
    /// Megatron's .bin and .idx, of token ids
    Megatron,
}

impl Format {
    /// The format to write at `path` and, if that is to be one file, its folder and name.
    pub(super) fn choose(path: &OsStr, wanted: Option<Self>) -> Result<(Self, Option<(OsString, String)>)> {
        if path.is_empty() || path == "-" {
            return Err(Error::usage("export writes a file or a folder, and needs its name")
                .with_help("`shardctl cat` prints JSON Lines"));
        }
        if [".gz", ".zst", ".bz2", ".xz"].iter().any(|end| path.as_bytes().ends_with(end.as_bytes())) {
            let error = Error::usage("export does not compress whole files").at(path.display());
            return Err(error.with_help("pipe `shardctl cat` into a compressor, or write .parquet"));
        }
        let named = Path::new(path).extension().and_then(OsStr::to_str).and_then(Self::from_extension);
        let format = wanted.or(named).ok_or_else(|| {
            Error::usage("the name does not say which format to write")
                .at(path.display())
                .with_help("give --format, or end the name in .jsonl, .parquet, .arrow or .tar")
        })?;
        let bytes = path.as_bytes();
        let (folder, name) = bytes.split_at(memchr::memrchr(b'/', bytes).map_or(0, |slash| slash + 1));
        let is_bucket = folder.ends_with(b"://");
        if named != Some(format) || format == Self::Mds || name.is_empty() || is_bucket {
            return Ok((format, None));
        }
        let name =
            str::from_utf8(name).map_err(|_| Error::usage("the name is not UTF-8").at(path.display()))?;
        let folder = OsStr::from_bytes(if folder.is_empty() { b"." } else { folder });
        Ok((format, Some((folder.to_owned(), name.to_owned()))))
    }

    fn from_extension(extension: &str) -> Option<Self> {
        match extension.to_ascii_lowercase().as_str() {
            "jsonl" | "ndjson" => Some(Self::Jsonl),
            "parquet" | "pq" => Some(Self::Parquet),
            "arrow" | "feather" => Some(Self::Arrow),
            "tar" => Some(Self::Webdataset),
            "mds" => Some(Self::Mds),
            _ => None,
        }
    }

    /// The size of a part, given the one that was asked for.
    pub(super) fn part_size(self, wanted: Option<u64>) -> Result<u64> {
        match (self, wanted) {
            (Self::Files, Some(_)) => Err(Error::usage("--part-size has no meaning with --format files")),
            (_, Some(0)) => Err(Error::usage("--part-size must be more than 0")),
            (Self::Mds, Some(size)) if size > 2 << 30 => {
                Err(Error::usage("--part-size can be at most 2GiB for MDS, whose offsets have 32 bits"))
            }
            (_, Some(size)) => Ok(size),
            (Self::Mds, None) => Ok(64 << 20),
            // Megatron takes each pair for a dataset of its own.
            (Self::Megatron, None) => Ok(u64::MAX),
            (_, None) => Ok(512 << 20),
        }
    }

    /// What comes before the number in the names of a part's files, and after it in each, if the format has parts.
    fn affixes(self) -> Option<(&'static str, &'static [&'static str])> {
        Some(match self {
            Self::Jsonl => ("part-", &[".jsonl"]),
            Self::Parquet => ("part-", &[".parquet"]),
            Self::Arrow => ("part-", &[".arrow"]),
            Self::Webdataset => ("part-", &[".tar"]),
            Self::Mds => ("shard.", &[".mds"]),
            Self::Megatron => ("part-", &[".bin", ".idx"]),
            Self::Files => return None,
        })
    }

    /// The name of a file, by its number among the files of all parts.
    pub(super) fn file_name(self, number: usize) -> String {
        let (prefix, suffixes) = self.affixes().expect("the format has parts");
        format!("{prefix}{:05}{}", number / suffixes.len(), suffixes[number % suffixes.len()])
    }

    /// The format of which `name` is a part, if an export could have given that name.
    pub(super) fn of_part(name: &str) -> Option<Self> {
        Self::value_variants().iter().copied().find(|format| {
            let Some((prefix, suffixes)) = format.affixes() else { return false };
            let digits = suffixes.iter().find_map(|suffix| name.strip_prefix(prefix)?.strip_suffix(suffix));
            digits.is_some_and(|digits| {
                digits.parse().is_ok_and(|number: usize| format!("{number:05}") == digits)
            })
        })
    }

    /// The file of a folder that every reader opens first.
    pub(super) fn first_file(self) -> String {
        match self {
            Self::Mds => MDS_INDEX.to_owned(),
            Self::Megatron => self.file_name(1),
            _ => self.file_name(0),
        }
    }
}

impl fmt::Display for Format {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Jsonl => "JSON Lines",
            Self::Parquet => "Parquet",
            Self::Arrow => "Arrow",
            Self::Webdataset => "WebDataset",
            Self::Mds => "MDS",
            Self::Files => "files",
            Self::Megatron => "Megatron",
        })
    }
}
