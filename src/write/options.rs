use std::num::NonZeroUsize;

use serde::{Deserialize, Serialize};
use shardctl_format::block::Compression;
use shardctl_format::manifest::Snapshot;
use shardctl_format::track::{BlockOptions, MOST_SEPARATE};

use crate::base::error::{Error, Result};

/// What to do with a dataset that is already there.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) enum Mode {
    #[default]
    Refuse,
    Append,
    Overwrite,
}

/// Which columns are stored together.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, clap::ValueEnum)]
pub(crate) enum Grouping {
    /// All columns share their blocks, which every release can read
    Rows,
    /// Each heavy column has blocks of its own
    Tracks,
}

/// Everything but the samples that decides the bytes of the shards.
#[derive(Clone, Debug, Serialize)]
pub(crate) struct ShardOptions {
    pub compression: Compression,
    pub block_size: u64,
    pub shard_size: u64,
    /// Whether a new version may point at blocks of the one that it replaces.
    pub reuse: bool,
    /// Without it, a dataset that exists keeps its layout, and a new one gets tracks.
    pub grouping: Option<Grouping>,
    /// The columns that get a track of their own in any case.
    pub separate: Vec<String>,
    /// The columns of each added part. Samples that are appended get the parts of the dataset instead.
    pub parts: Vec<Vec<String>>,
}

impl Default for ShardOptions {
    fn default() -> Self {
        Self {
            compression: Compression::Default,
            block_size: 128 << 10,
            shard_size: 64 << 20,
            reuse: true,
            grouping: None,
            separate: Vec::new(),
            parts: Vec::new(),
        }
    }
}

impl ShardOptions {
    /// With [`Self::LARGEST_SAMPLE`], it keeps every block under the format's 2 GiB.
    const LARGEST_BLOCK_SIZE: u64 = 64 << 20;
    pub const LARGEST_SAMPLE: u64 = 1536 << 20;

    /// The flags that give these options and `mode`, each with its value. They are part of a job's hash.
    pub(super) fn settings(&self, mode: Mode) -> [(String, String); 5] {
        let level = match self.compression {
            Compression::Level(level) => level.to_string(),
            Compression::None => "none".to_owned(),
            _ => "default".to_owned(),
        };
        let mode = match mode {
            Mode::Refuse => "neither",
            Mode::Append => "append",
            Mode::Overwrite => "overwrite",
        };
        [
            ("--level", level),
            ("--block-size", self.block_size.to_string()),
            ("--shard-size", self.shard_size.to_string()),
            (
                "--layout, --separate and --fold",
                serde_json::json!([self.grouping, self.separate, self.parts]).to_string(),
            ),
            ("--append or --overwrite:", mode.to_owned()),
        ]
        .map(|(flag, value)| (flag.to_owned(), value))
    }

    /// The options that the last blocks of `version` were made with, as far as it tells.
    pub fn like(version: &Snapshot) -> Self {
        let noted = version.tracks.last().and_then(|track| track.role.made_with);
        let noted = noted.map(|noted| Self {
            block_size: noted.block_size,
            compression: noted.compression(),
            ..Self::default()
        });
        noted.filter(|noted| noted.check().is_ok()).unwrap_or_default()
    }

    /// What a track notes of them.
    pub(super) fn made_with(&self) -> Option<BlockOptions> {
        let of = |options: &Self| BlockOptions::new(options.block_size, options.compression);
        Some(of(self)).filter(|own| *own != of(&Self::default()))
    }

    pub fn check(&self) -> Result<()> {
        if self.separate.len() > MOST_SEPARATE {
            return Err(Error::usage(format!("--separate takes at most {MOST_SEPARATE} columns")));
        } else if !self.separate.is_empty() && self.grouping == Some(Grouping::Rows) {
            return Err(Error::usage("--separate makes tracks, and --layout rows has none"));
        }
        let levels = zstd::compression_level_range();
        if let Compression::Level(level) = self.compression
            && !levels.contains(&level)
        {
            return Err(Error::usage(format!(
                "the zstd level is {level}, and the highest is {}",
                levels.end()
            )));
        }
        if !(1..=Self::LARGEST_BLOCK_SIZE).contains(&self.block_size) {
            return Err(Error::usage("the block size must be between 1 byte and 64 MiB"));
        }
        if self.shard_size == 0 {
            return Err(Error::usage("the shard size must be at least 1 byte"));
        }
        Ok(())
    }
}

/// How a [`Writer`](crate::Writer) writes. By default it refuses a dataset that exists.
#[derive(Clone, Debug, Default)]
#[must_use]
pub struct WriteOptions {
    pub(crate) mode: Mode,
    pub(crate) layout: ShardOptions,
    pub(crate) threads: Option<NonZeroUsize>,
}

impl WriteOptions {
    /// The defaults, which are those of `shardctl convert`.
    pub fn new() -> Self {
        Self::default()
    }

    /// If the dataset exists, publish a version with its samples and then the new ones.
    pub fn append(mut self) -> Self {
        self.mode = Mode::Append;
        self
    }

    /// If the dataset exists, publish a version with the new samples alone.
    pub fn overwrite(mut self) -> Self {
        self.mode = Mode::Overwrite;
        self
    }

    /// When overwriting, share no shard with the old version.
    pub fn no_reuse(mut self) -> Self {
        self.layout.reuse = false;
        self
    }

    /// Compress with this zstd level.
    pub fn level(mut self, level: i32) -> Self {
        self.layout.compression = Compression::Level(level);
        self
    }

    /// Do not compress.
    pub fn uncompressed(mut self) -> Self {
        self.layout.compression = Compression::None;
        self
    }

    /// The least bytes of samples in a block. Smaller blocks read faster one at a time, and
    /// compress less.
    pub fn block_size(mut self, bytes: u64) -> Self {
        self.layout.block_size = bytes;
        self
    }

    /// Whether each heavy column gets blocks of its own, so that the others can be read and changed without it.
    ///
    /// By default a new dataset has such tracks, and one that exists keeps its layout.
    pub fn tracks(mut self, tracks: bool) -> Self {
        self.layout.grouping = Some(if tracks { Grouping::Tracks } else { Grouping::Rows });
        self
    }

    /// Gives these columns blocks of their own, whatever their size.
    pub fn separate(mut self, names: impl IntoIterator<Item = impl Into<String>>) -> Self {
        self.layout.separate = names.into_iter().map(Into::into).collect();
        self
    }

    /// The stored bytes after which a shard ends.
    pub fn shard_size(mut self, bytes: u64) -> Self {
        self.layout.shard_size = bytes;
        self
    }

    /// How many threads hash and compress. It does not change what is written.
    pub fn threads(mut self, threads: NonZeroUsize) -> Self {
        self.threads = Some(threads);
        self
    }
}
