use std::ffi::OsString;
use std::path::PathBuf;

use arrow_schema::DataType;
use encoding_rs::Encoding;
use serde::Serialize;
use serde_json::json;
use shardctl_format::Error::TypeConflict;
use shardctl_format::{Column, Hash, Schema};

use super::{Format, PathPattern, hash_of};
use crate::base::error::{Error, Result};
use crate::expr::select::leads_into;
use crate::storage::Context;

/// What to do with a record that cannot be a sample.
#[derive(Clone, Copy, Default, PartialEq, Eq, clap::ValueEnum)]
pub(crate) enum OnError {
    /// Stop, and publish nothing
    #[default]
    Fail,
    /// Leave it out, and count it
    Skip,
}

/// How a JSON document holds its records.
#[derive(Clone, Copy, PartialEq, Eq, Serialize, clap::ValueEnum)]
pub(crate) enum JsonLayout {
    /// Each is an object: [{"a": 1}, {"a": 2}]
    Records,
    /// An object has a member for each column: {"a": [1, 2]}
    Columns,
    /// An object has a member for each record, whose name goes into the column `key`: {"x": {"a": 1}}
    Keyed,
}

/// Where the key ends in the name of a file.
#[derive(Clone, Copy, PartialEq, Eq, Serialize, clap::ValueEnum)]
pub(crate) enum KeyEnd {
    /// As in WebDataset: cat.0.png has the key `cat`
    FirstDot,
    /// cat.0.png has the key `cat.0`
    LastDot,
}

/// What is otherwise detected in JSON.
#[derive(Clone, Default, Serialize)]
pub(crate) struct JsonOptions {
    /// The keys that lead to the records, with dots between them.
    pub records: Option<String>,
    pub layout: Option<JsonLayout>,
}

/// What is otherwise detected in CSV and TSV.
#[derive(Clone, Default, Serialize)]
pub(crate) struct CsvOptions {
    pub delimiter: Option<u8>,
    /// The line of the names, from 1, or 0 if there is none.
    pub header_line: Option<u64>,
    pub no_quotes: bool,
    pub decimal_comma: bool,
    pub no_infer: bool,
    /// What comes before a quote inside a quoted cell, besides a second quote.
    pub escape: Option<u8>,
    /// What sets off the thousands of a number.
    pub thousands: Option<char>,
    /// The name of a first column that the header does not name.
    pub row_names: Option<String>,
}

/// Which files of a repository on the Hub are read.
#[derive(Clone, Default, PartialEq)]
pub(crate) struct HubOptions {
    pub configs: Vec<String>,
    pub splits: Vec<String>,
}

/// How files become samples.
#[derive(Clone)]
pub(crate) struct MediaOptions {
    /// Each column of paths, with the column that its files become.
    pub attach: Vec<(String, String)>,
    /// What those paths start from, if not the folder of their table.
    pub attach_root: Option<OsString>,
    pub group_by_stem: bool,
    pub path_pattern: Option<PathPattern>,
    /// Whether a missing file is a null, and not a bad record.
    pub allow_missing: bool,
    /// How many times its own size an archive may expand to.
    pub max_expansion: u64,
}

impl Default for MediaOptions {
    fn default() -> Self {
        Self {
            attach: Vec::new(),
            attach_root: None,
            group_by_stem: false,
            path_pattern: None,
            allow_missing: false,
            max_expansion: 100,
        }
    }
}

/// Everything but the inputs that decides which samples they give.
#[derive(Clone)]
pub(crate) struct InputOptions {
    /// Detected for each file, if absent.
    pub format: Option<Format>,
    pub columns: Option<Vec<String>>,
    /// If set, only the values at these paths are looked at, so a dataset need not read its other tracks.
    pub needed: Option<Vec<String>>,
    /// If set, the samples that fail this condition are dropped later, so a dataset need not read their heavy values.
    pub condition: Option<String>,
    /// The types that columns are cast to.
    pub schema: Option<Schema>,
    /// The encoding of text that has no byte order mark. Detected, if absent.
    pub encoding: Option<&'static Encoding>,
    pub csv: CsvOptions,
    pub json: JsonOptions,
    pub key_ends: Option<KeyEnd>,
    pub media: MediaOptions,
    pub hub: HubOptions,
    /// Whether to warn of a column that only points at files. That matters only where the samples are stored.
    pub warns_of_paths: bool,
    /// Whether attached files are looked for, and not read.
    pub only_finds_files: bool,
    /// The most bytes of a sample that are held in memory.
    pub max_sample_size: u64,
    /// The same with the values that are streamed.
    pub max_streamed_size: u64,
    /// If set, values that are too large to hold come as handles, except in the columns that these paths lead into.
    pub streams_except: Option<Vec<String>>,
    /// The most values in one JSON record.
    pub max_values: u64,
    /// Whether a warning about the input is an error.
    pub strict: bool,
    pub on_error: OnError,
    pub rejects: Option<PathBuf>,
}

impl Default for InputOptions {
    fn default() -> Self {
        Self {
            format: None,
            columns: None,
            needed: None,
            condition: None,
            schema: None,
            encoding: None,
            csv: CsvOptions::default(),
            json: JsonOptions::default(),
            key_ends: None,
            media: MediaOptions::default(),
            hub: HubOptions::default(),
            warns_of_paths: false,
            only_finds_files: false,
            max_sample_size: 1 << 30,
            max_streamed_size: u64::MAX,
            streams_except: None,
            max_values: u64::MAX,
            strict: false,
            on_error: OnError::Fail,
            rejects: None,
        }
    }
}

impl InputOptions {
    /// Differs between options that may give other samples. It has no path, since machines differ in those.
    pub(crate) fn fingerprint(&self) -> Hash {
        // Every field is named, so that a new one cannot be forgotten.
        let Self {
            format,
            columns,
            schema,
            encoding,
            csv,
            json,
            key_ends,
            media,
            hub: _,
            warns_of_paths: _,
            only_finds_files: _,
            max_sample_size,
            max_streamed_size,
            streams_except: _,
            max_values,
            strict,
            on_error,
            rejects: _,
            needed: _,
            condition: _,
        } = self;
        let (format, encoding) = (format.map(|format| format.to_string()), encoding.map(Encoding::name));
        let limits =
            json!([max_sample_size, max_streamed_size, max_values, strict, *on_error == OnError::Skip]);
        let MediaOptions {
            attach,
            attach_root,
            group_by_stem,
            path_pattern,
            allow_missing,
            max_expansion: _,
        } = media;
        let pattern = path_pattern.as_ref().map(|pattern| &pattern.text);
        let media = json!([attach, attach_root.is_some(), group_by_stem, pattern, allow_missing]);
        hash_of(json!([format, columns, schema, encoding, csv, json, key_ends, media, limits]))
    }

    /// Whether the files are samples or fields, whatever they hold.
    pub(super) fn takes_whole_files(&self) -> bool {
        self.format == Some(Format::Files) || self.media.group_by_stem
    }

    /// Tells of something in the input that may not be read as it was meant. `--strict` makes it an error.
    pub(crate) fn warn(&self, context: &Context, warning: &str) -> Result<()> {
        if self.strict {
            return Err(
                Error::data(warning).with_help("--strict makes every warning about the input an error")
            );
        }
        context.observer.warn(warning);
        Ok(())
    }

    /// As [`Self::warn`] for the first few of `warnings`. The rest are counted.
    pub(crate) fn warn_of_each(
        &self,
        context: &Context,
        warnings: impl IntoIterator<Item = String>,
    ) -> Result<()> {
        let mut warnings = warnings.into_iter();
        warnings.by_ref().take(10).try_for_each(|warning| self.warn(context, &warning))?;
        match warnings.count() {
            0 => Ok(()),
            more => self.warn(context, &format!("and {more} more such warnings")),
        }
    }

    /// Options that get past `error`, if that came from files which hold a column's times in different units.
    ///
    /// A Parquet file with Spark's times gets microseconds only if it has a year that nanoseconds cannot hold,
    /// and one with intervals gets months only if it has any. Reading all files first to agree on that would slow
    /// every run down for a rare case.
    pub(crate) fn with_wider_unit(&self, error: &Error) -> Option<Self> {
        let TypeConflict { column, earlier, later } = std::error::Error::source(error)?.downcast_ref()?
        else {
            return None;
        };
        let [wider, other] = [earlier, later].map(|name| {
            name.replace("timestamp[ns", "timestamp[us").replace("[day_time]", "[month_day_nano]")
        });
        // A time that does not fit must stop the run, since nobody asked for the cast.
        if wider != other || self.declared(column).is_some() || self.on_error == OnError::Skip {
            return None;
        }
        let mut schema = self.schema.clone().unwrap_or_default();
        schema.columns.push(Column::parse(column, &wider).ok()?);
        Some(Self { schema: Some(schema), ..self.clone() })
    }

    pub(super) fn too_large(&self) -> Error {
        Error::data(format!("the sample is over the size limit of {} bytes", self.max_sample_size))
            .with_help("--max-sample-size raises the limit")
    }

    pub(super) fn wants(&self, column: &str) -> bool {
        self.columns.as_ref().is_none_or(|wanted| wanted.iter().any(|name| name == column))
    }

    /// Whether the caller takes handles in `column`. A cast to another type needs the bytes.
    pub(super) fn streams(&self, column: &str) -> bool {
        self.streams_except.as_ref().is_some_and(|paths| !paths.iter().any(|path| leads_into(path, column)))
            && self.declared(column).is_none_or(|declared| declared.plain().data_type() == DataType::Binary)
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
