//! Flags that several commands share.

use std::path::{Path, PathBuf};

use clap::{Args, ValueEnum};
use encoding_rs::Encoding;
use shardctl_format::block::Compression;
use shardctl_format::manifest::{CURRENT_FILE, PAGES_FOLDER, SHARDS_FOLDER, VERSIONS_FOLDER};

use super::values;
use crate::base::error::{Error, Result};
use crate::input::{CsvOptions, Format, InputOptions, OnError};
use crate::write::{Mode, ShardOptions};

#[derive(Args)]
#[command(next_help_heading = "Input")]
pub(super) struct InputFlags {
    /// The format of the inputs [default: detected]
    #[arg(long)]
    format: Option<Format>,
    /// Keep only these columns, in this order
    #[arg(long, value_delimiter = ',', value_name = "A,B")]
    columns: Option<Vec<String>>,
    /// Cast columns to the types in this JSON file, such as {"id": "int32"}
    #[arg(long, value_name = "FILE")]
    schema: Option<PathBuf>,
    /// The encoding of text, such as windows-1252 or shift_jis [default: detected]
    #[arg(long, value_parser = encoding, value_name = "NAME")]
    encoding: Option<&'static Encoding>,
    /// The character between the cells of CSV, or `tab` [default: detected]
    #[arg(long, value_parser = delimiter, value_name = "C")]
    delimiter: Option<u8>,
    /// The line of CSV that names the columns, or 0 if none does [default: detected]
    #[arg(long, value_name = "N")]
    header_line: Option<u64>,
    /// Take quotes in CSV for ordinary characters
    #[arg(long)]
    no_quotes: bool,
    /// Read 1,5 in CSV as a number [default: where semicolons part the cells]
    #[arg(long)]
    decimal_comma: bool,
    /// Keep every column of CSV as text
    #[arg(long)]
    no_infer: bool,
    /// The largest sample that is accepted
    #[arg(long, value_parser = values::size, value_name = "SIZE", default_value = "1GiB")]
    max_sample_size: u64,
    /// What to do with a bad record [default: fail, or skip with --rejects]
    #[arg(long, value_name = "ACTION")]
    on_error: Option<OnError>,
    /// Keep the records that are skipped in this file
    #[arg(long, value_name = "FILE")]
    rejects: Option<PathBuf>,
}

fn encoding(name: &str) -> Result<&'static Encoding, &'static str> {
    let name = name.to_ascii_lowercase();
    // Python's names are the ones that people know.
    let spellings = [
        name.replace("-sig", ""),
        name.replace('_', "-"),
        name.replace(['-', '_'], ""),
        name.replace("16-", "16"),
    ];
    let known = spellings.iter().find_map(|name| Encoding::for_label_no_replacement(name.as_bytes()));
    known.ok_or("expected a name such as utf-8, utf-16le, windows-1252 or shift_jis")
}

fn delimiter(text: &str) -> Result<u8, &'static str> {
    match text.as_bytes() {
        b"tab" | b"\\t" => Ok(b'\t'),
        [byte] if !matches!(byte, b'"' | b'\n' | b'\r') => Ok(*byte),
        _ => Err("expected `tab`, or one ASCII character that is not a quote or a line end"),
    }
}

/// `path`, unless writing to it would destroy a file of a dataset.
pub(super) fn outside_datasets(path: PathBuf) -> Result<PathBuf> {
    let Ok(file) = path.canonicalize() else { return Ok(path) };
    let parts = [CURRENT_FILE, SHARDS_FOLDER, VERSIONS_FOLDER, PAGES_FOLDER];
    let is_dataset = |root: &&Path| root.join(CURRENT_FILE).is_file() && root.join(VERSIONS_FOLDER).is_dir();
    let mut roots = file.ancestors().skip(1).take(2).filter(is_dataset);
    if roots.any(|root| parts.iter().any(|part| file.starts_with(root.join(part)))) {
        return Err(
            Error::usage("this file is part of a dataset, and would be overwritten").at(path.display())
        );
    }
    Ok(path)
}

impl InputFlags {
    pub fn options(self) -> Result<InputOptions> {
        let Self { format, columns, schema, encoding, max_sample_size, on_error, rejects, .. } = self;
        let Self { delimiter, header_line, no_quotes, decimal_comma, no_infer, .. } = self;
        let csv = CsvOptions { delimiter, header_line, no_quotes, decimal_comma, no_infer };
        let schema = schema.as_deref().map(crate::input::schema_file::read).transpose()?;
        if max_sample_size > ShardOptions::LARGEST_SAMPLE {
            return Err(Error::usage("--max-sample-size can be at most 1.5GiB"));
        }
        if rejects.is_some() && on_error == Some(OnError::Fail) {
            return Err(Error::usage(
                "--rejects keeps the records that are skipped, and --on-error fail skips none",
            ));
        }
        let on_error = on_error.unwrap_or(if rejects.is_some() { OnError::Skip } else { OnError::Fail });
        let rejects = rejects.map(outside_datasets).transpose()?;
        Ok(InputOptions { format, columns, schema, encoding, csv, max_sample_size, on_error, rejects })
    }
}

#[derive(Args)]
#[command(next_help_heading = "Versions")]
pub(super) struct VersionFlags {
    /// If the dataset exists, publish a version with the new samples after its own
    #[arg(long, conflicts_with = "overwrite")]
    append: bool,
    /// If the dataset exists, publish a version with the new samples alone
    #[arg(long)]
    overwrite: bool,
    /// Share no shard with the version that is overwritten
    #[arg(long, conflicts_with = "append")]
    no_reuse: bool,
}

impl VersionFlags {
    pub fn mode(&self) -> Mode {
        match (self.append, self.overwrite) {
            (true, _) => Mode::Append,
            (_, true) => Mode::Overwrite,
            _ => Mode::Refuse,
        }
    }

    /// The default layout, as far as these flags leave it.
    pub fn layout(&self) -> ShardOptions {
        ShardOptions { reuse: !self.no_reuse, ..ShardOptions::default() }
    }
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
enum Codec {
    Zstd,
    None,
}

#[derive(Args)]
#[command(next_help_heading = "Layout")]
pub(super) struct LayoutFlags {
    /// How blocks are compressed
    #[arg(long, default_value = "zstd")]
    compression: Codec,
    /// The zstd level, up to 22 [default: tuned for speed, near level 2]
    #[arg(long, value_name = "N", allow_negative_numbers = true)]
    level: Option<i32>,
    /// The least size of a block before compression; smaller ones read faster at random
    #[arg(long, value_parser = values::size, value_name = "SIZE", default_value = "128KiB")]
    block_size: u64,
    /// The stored size at which a shard ends
    #[arg(long, value_parser = values::size, value_name = "SIZE", default_value = "64MiB")]
    shard_size: u64,
}

impl LayoutFlags {
    pub fn layout(&self, versions: &VersionFlags) -> Result<ShardOptions> {
        let compression = match (self.compression, self.level) {
            (Codec::Zstd, level) => level.map_or(Compression::Default, Compression::Level),
            (Codec::None, None) => Compression::None,
            (Codec::None, Some(_)) => {
                return Err(Error::usage("--level has no meaning with --compression none"));
            }
        };
        let layout = ShardOptions {
            compression,
            block_size: self.block_size,
            shard_size: self.shard_size,
            ..versions.layout()
        };
        layout.check().map(|()| layout)
    }
}
