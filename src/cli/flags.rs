//! Flags that several commands share.

use std::ffi::OsString;
use std::path::PathBuf;

use clap::{Args, ValueEnum};
use encoding_rs::Encoding;
use shardctl_format::block::Compression;

use super::values;
use crate::base::error::{Error, Result};
use crate::dataset::refuse_own_files;
use crate::input::{
    CsvOptions, Format, HubOptions, InputOptions, JsonLayout, JsonOptions, KeyEnd, MediaOptions, OnError,
    PathPattern,
};
use crate::storage::Context;
use crate::write::{Grouping, Mode, ShardOptions};

#[derive(Args)]
#[command(next_help_heading = "Input")]
pub(super) struct InputFlags {
    /// The format of the inputs [default: detected]
    #[arg(long)]
    format: Option<Format>,
    /// The configs to read from a repository on the Hugging Face Hub [default: its only or default one]
    #[arg(long, value_delimiter = ',', value_name = "NAME")]
    config: Vec<String>,
    /// The splits to read from such a repository [default: its only one]
    #[arg(long, value_delimiter = ',', value_name = "NAME")]
    split: Vec<String>,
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
    /// The character before a quote inside a quoted cell of CSV, as in Spark's \" [default: a second quote]
    #[arg(long, value_parser = escape, value_name = "C")]
    escape: Option<u8>,
    /// The character that sets off thousands in the numbers of CSV, as in 1,234 or 1.234
    #[arg(long, value_parser = thousands, value_name = "C")]
    thousands: Option<char>,
    /// Give this name to a first column of CSV that the header leaves out, as R writes its row names
    #[arg(long, value_name = "COLUMN")]
    row_names: Option<String>,
    /// Where the records lie in a JSON document, such as data or result.items
    #[arg(long, value_name = "PATH")]
    records: Option<String>,
    /// How a JSON document holds its records [default: records]
    #[arg(long, value_name = "LAYOUT")]
    json_layout: Option<JsonLayout>,
    /// Where a sample's key ends in the name of a file, in a tar archive or with --group-by-stem [default: first-dot]
    #[arg(long, value_name = "DOT")]
    key_ends: Option<KeyEnd>,
    #[command(flatten)]
    media: MediaFlags,
    /// Make every warning about the input an error
    #[arg(long)]
    strict: bool,
    /// The most values in one JSON record; each takes about 40 bytes of memory
    #[arg(long, value_name = "N", default_value = "4000000")]
    max_values: u64,
    /// The largest sample that is accepted [default: 1GiB, apart from large files that are streamed]
    #[arg(long, value_parser = values::size, value_name = "SIZE")]
    max_sample_size: Option<u64>,
    /// What to do with a bad record [default: fail, or skip with --rejects]
    #[arg(long, value_name = "ACTION")]
    on_error: Option<OnError>,
    /// Keep the records that are skipped in this file
    #[arg(long, value_name = "FILE")]
    rejects: Option<PathBuf>,
}

#[derive(Args)]
struct MediaFlags {
    /// Store the file that each row names in COLUMN as the column NEW; it can be given several times
    #[arg(long, value_parser = attachment, value_name = "COLUMN=NEW")]
    attach: Vec<(String, String)>,
    /// The folder, bucket prefix or archive that those paths start from [default: the table's folder]
    #[arg(long, requires = "attach", value_name = "FOLDER")]
    attach_root: Option<OsString>,
    /// Make one sample of files such as a.jpg, a.txt and a.json
    #[arg(long, conflicts_with = "attach")]
    group_by_stem: bool,
    /// Read the files whose paths match, and make columns of the parts in braces: '{split}/{label}/*'
    #[arg(long, value_name = "PATTERN")]
    path_pattern: Option<PathPattern>,
    /// Store a null for a file that is missing, and keep its sample
    #[arg(long)]
    allow_missing: bool,
    /// Refuse an archive that expands to over 256MiB and over N times its size
    #[arg(long, value_name = "N", default_value_t = MediaOptions::default().max_expansion)]
    max_expansion: u64,
}

impl MediaFlags {
    fn options(self, format: Option<Format>) -> Result<MediaOptions> {
        let Self { attach, attach_root, group_by_stem, path_pattern, allow_missing, max_expansion } = self;
        if let Some(format) =
            format.filter(|format| group_by_stem && !matches!(format, Format::Files | Format::Webdataset))
        {
            return Err(Error::usage(format!(
                "--group-by-stem takes whole files, and --format {format} does not"
            )));
        }
        let mut targets = std::collections::HashSet::new();
        if let Some((_, twice)) = attach.iter().find(|(_, target)| !targets.insert(target)) {
            return Err(Error::usage(format!("--attach makes the column `{twice}` twice")));
        }
        Ok(MediaOptions { attach, attach_root, group_by_stem, path_pattern, allow_missing, max_expansion })
    }
}

fn attachment(text: &str) -> Result<(String, String), &'static str> {
    let names = text.rsplit_once('=').filter(|(source, target)| !source.is_empty() && !target.is_empty());
    let (source, target) = names.ok_or("expected two column names, as in file_name=image")?;
    Ok((source.into(), target.into()))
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

fn escape(text: &str) -> Result<u8, &'static str> {
    match text.as_bytes() {
        [byte] if byte.is_ascii_punctuation() => Ok(*byte),
        _ => Err("expected one ASCII sign, such as '\\'"),
    }
}

fn thousands(text: &str) -> Result<char, &'static str> {
    let mark = text.parse().ok().filter(|mark: &char| ",.'\u{2019}_".contains(*mark) || mark.is_whitespace());
    mark.ok_or("expected a comma, a point, an apostrophe, an underscore or a space")
}

impl InputFlags {
    pub fn options(self, context: &Context) -> Result<InputOptions> {
        let Self { format, columns, schema, encoding, max_sample_size, on_error, rejects, .. } = self;
        let Self { delimiter, header_line, no_quotes, no_infer, thousands, row_names, .. } = self;
        let Self { records, json_layout, key_ends, max_values, strict, .. } = self;
        if self.decimal_comma && thousands == Some(',') {
            return Err(Error::usage("a comma cannot mark both decimals and thousands"));
        }
        let decimal_comma = self.decimal_comma || thousands == Some('.');
        let escape = self.escape.filter(|escape| *escape != b'"');
        let csv = CsvOptions {
            delimiter,
            header_line,
            no_quotes,
            decimal_comma,
            no_infer,
            escape,
            thousands,
            row_names,
        };
        let json = JsonOptions { records, layout: json_layout };
        let schema =
            schema.as_deref().map(crate::input::schema_file::read).transpose()?.map(|(types, _)| types);
        if max_sample_size > Some(ShardOptions::LARGEST_SAMPLE) {
            return Err(Error::usage("--max-sample-size can be at most 1.5GiB"));
        }
        if rejects.is_some() && on_error == Some(OnError::Fail) {
            return Err(Error::usage(
                "--rejects keeps the records that are skipped, and --on-error fail skips none",
            ));
        }
        let on_error = on_error.unwrap_or(if rejects.is_some() { OnError::Skip } else { OnError::Fail });
        rejects.iter().try_for_each(|path| refuse_own_files(path.as_ref(), context))?;
        Ok(InputOptions {
            format,
            columns,
            schema,
            encoding,
            csv,
            json,
            key_ends,
            media: self.media.options(format)?,
            hub: HubOptions { configs: self.config, splits: self.split },
            max_sample_size: max_sample_size.unwrap_or(InputOptions::default().max_sample_size),
            max_streamed_size: max_sample_size.unwrap_or(u64::MAX),
            max_values,
            strict,
            on_error,
            rejects,
            ..InputOptions::default()
        })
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
    /// Which columns are stored together [default: tracks, or what the dataset has]
    #[arg(long, value_name = "LAYOUT")]
    layout: Option<Grouping>,
    /// Give each of these columns blocks of its own, whatever its size
    #[arg(long, value_delimiter = ',', value_name = "A,B")]
    separate: Vec<String>,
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
            grouping: self.layout,
            separate: self.separate.clone(),
            ..versions.layout()
        };
        layout.check().map(|()| layout)
    }
}
