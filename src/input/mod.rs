//! Reading other formats, one file a format, each yielding Arrow batches.
//!
//! An [`Input`] has [`Part`]s that can be read side by side, such as row groups. A part yields
//! jobs, each of which turns a chunk of about a megabyte into [`Decoded`] records.
//! [`Inputs::read`] runs them all and keeps the order.

mod arrow;
mod attach;
mod blob;
mod cast;
mod compression;
mod csv;
mod dataset;
mod detect;
mod discover;
mod encoding;
mod file;
mod files;
mod format;
mod handles;
pub(crate) mod in_memory;
mod jobs;
mod json;
mod jsonl;
mod lines;
mod mds;
mod media;
mod megatron;
mod npy;
mod numbers;
mod options;
mod pandas;
mod parquet;
mod partition;
mod path_columns;
mod rejects;
mod remote;
mod rows;
pub(crate) mod schema_file;
mod share;
mod source;
mod stems;
mod stream;
mod tables;
mod text;
mod tfrecord;
mod unpacker;
mod unreadable;
mod webdataset;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use bytes::Bytes;
pub(crate) use cast::cast_or_blame;
pub(crate) use discover::{is_pipe, local_paths};
pub(crate) use format::Format;
pub(crate) use options::{
    CsvOptions, HubOptions, InputOptions, JsonLayout, JsonOptions, KeyEnd, MediaOptions, OnError,
};
pub(crate) use path_columns::PathPattern;
use serde_json::json;
use shardctl_format::Hash;
use shardctl_format::limits::MAX_COLUMNS;
pub(crate) use stream::Position;

use crate::base::batch::Batch;
use crate::base::error::{Error, Result};
use crate::base::parallel::Job;
use crate::base::text::counted;
use crate::dataset::Dataset;
use crate::storage::Context;

/// One file, or one folder, of samples in some format.
#[derive(Clone)]
struct Input {
    /// How a message names it.
    name: Arc<str>,
    /// The bytes that its chunks add up to, if that is known.
    size: Option<u64>,
    /// Changes whenever its samples may have. `None` if it cannot be read twice.
    fingerprint: Option<Hash>,
    /// How a message names one of its records, which count from 0.
    place: Arc<dyn Fn(u64) -> String + Send + Sync>,
    /// Reads metadata at most. The same input always gives the same parts and chunks.
    open: Arc<Open>,
    /// Whether its jobs come from one long scan from front to back, which then gets a thread of its own.
    is_scanned: bool,
    /// Set if it is a table with the files that it names. `size` and `fingerprint` are then those of the table alone.
    attached: Option<Arc<attach::Attached>>,
}

type Open = dyn Fn(&Arc<InputOptions>) -> Result<Contents> + Send + Sync;

/// What an input holds.
struct Contents {
    /// The names of all its columns, if they are known without reading its records.
    columns: Option<Vec<String>>,
    parts: Vec<Part>,
}

/// Consecutive records of an input that can be read without those before them.
struct Part {
    /// About how many bytes it has, so that tasks get even shares.
    size: u64,
    jobs: Jobs,
}

/// A job for each chunk. Making them may be work too, so they are taken on another thread.
type Jobs = Box<dyn Iterator<Item = Result<Job<Decoded>>> + Send>;

impl Contents {
    /// An input that is one part.
    fn of(jobs: impl Iterator<Item = Result<Job<Decoded>>> + Send + 'static) -> Self {
        Self { columns: None, parts: vec![Part { size: 1, jobs: Box::new(jobs) }] }
    }

    /// The same, with `change` applied to the records of each chunk.
    fn and_then(self, change: impl Fn(&mut Decoded) -> Result<()> + Clone + Send + 'static) -> Self {
        let then = move |mut decoded| change(&mut decoded).map(|()| decoded);
        let part = |Part { size, jobs }| {
            let then = then.clone();
            Part { size, jobs: Box::new(jobs.map(move |job| Ok(job?.and_then(then.clone())))) }
        };
        Self { parts: self.parts.into_iter().map(part).collect(), ..self }
    }
}

/// The jobs that `open` gives. It is called when the first is asked for.
fn lazy<I>(open: impl FnOnce() -> Result<I> + Send + 'static) -> Jobs
where
    I: Iterator<Item = Result<Job<Decoded>>> + Send + 'static,
{
    Box::new(std::iter::once_with(open).flat_map(|opened| -> Jobs {
        match opened {
            Ok(jobs) => Box::new(jobs),
            Err(error) => Box::new(std::iter::once(Err(error))),
        }
    }))
}

/// The records of one chunk. They count from 0 within it.
#[derive(Default)]
struct Decoded {
    /// The good records, and for each row the record that it came from.
    batches: Vec<(Batch, Vec<u64>)>,
    rejects: Vec<Reject>,
    /// How many records there were, bad and blank ones included.
    records: u64,
    /// Its share of [`Input::size`], and the sizes of the files that were attached to its records.
    input_bytes: u64,
    /// The bytes that the handles in its batches stand for.
    streamed_bytes: u64,
    /// Changes whenever the files that were attached to its records may have.
    files_fingerprint: u64,
    /// What to warn of at the end, and how often it happened.
    warnings: BTreeMap<String, u64>,
    /// The columns that `--columns` left out.
    other_columns: Vec<String>,
    /// How a message names one of its records, if it knows better than [`Input::place`].
    place: Option<Box<dyn Fn(usize) -> String + Send>>,
}

impl Decoded {
    fn warn(&mut self, warning: &str, times: u64) {
        if times > 0 {
            *self.warnings.entry(warning.to_owned()).or_default() += times;
        }
    }

    fn reject(&mut self, record: u64, error: Error, raw: Bytes) {
        self.rejects.push(Reject { record, error, raw });
    }
}

/// A record that cannot be a sample.
struct Reject {
    record: u64,
    error: Error,
    /// The record as it was, for `--rejects`.
    raw: Bytes,
}

fn too_many_columns() -> Error {
    Error::data(format!("the record has more than the limit of {MAX_COLUMNS} columns"))
        .with_help("--columns chooses some")
}

/// Skipping is for a few bad records, and must not put an empty version in place of a good one.
pub(crate) fn all_records_bad(skipped: u64) -> Error {
    Error::data(format!("no record could be read: {} skipped", counted(skipped, "bad record")))
        .with_help("check --format, --encoding and --schema")
}

/// The hash of some `fields`, for a fingerprint.
pub(crate) fn hash_of(fields: serde_json::Value) -> Hash {
    Hash::of(fields.to_string().as_bytes())
}

/// All the inputs of a command, in order.
#[derive(Clone)]
pub(crate) struct Inputs {
    inputs: Arc<[Input]>,
    options: Arc<InputOptions>,
    /// The ids of the datasets and the hashes of the files' first bytes, which all machines agree on.
    previews: Arc<[Hash]>,
    /// Those of the inputs that are datasets.
    datasets: Arc<[Dataset]>,
    /// The URLs of the commits on the Hub that files are read from.
    commits: Arc<BTreeSet<String>>,
}

impl Inputs {
    /// The bytes that reading them reports as progress, if that is known.
    pub fn size(&self) -> Option<u64> {
        let size =
            |input: &Input| input.attached.as_ref().map_or(input.size, |table| table.size_with_files());
        self.inputs.iter().map(size).sum()
    }

    /// The one input, if it is a dataset.
    pub fn only_dataset(&self) -> Option<&Dataset> {
        self.datasets.first().filter(|_| self.inputs.len() == 1)
    }

    /// The columns of each added part that a copy keeps, if it has only the columns that are `kept`.
    ///
    /// Parts are kept if all inputs have the same. If they differ, this says so and gives none.
    pub fn added_parts(&self, kept: impl Fn(&str) -> bool, context: &Context) -> Vec<Vec<String>> {
        let parts = |dataset: &Dataset| {
            let mut layout = dataset.outline().layout();
            let keeps_first = dataset
                .columns()
                .columns
                .iter()
                .any(|column| layout.part_of(&column.name) == 0 && kept(&column.name));
            layout.parts.iter_mut().for_each(|names| names.retain(|name| kept(name)));
            Vec::from_iter(
                layout.parts.into_iter().filter(|names| !names.is_empty()).skip(usize::from(!keeps_first)),
            )
        };
        let mut all = Vec::from_iter(self.datasets.iter().map(parts));
        all.extend((self.datasets.len() < self.inputs.len()).then(Vec::new));
        all.dedup();
        if all.len() > 1 {
            context.observer.note(
                "other columns were added to some inputs than to the rest, so all are hashed as one part",
            );
            return Vec::new();
        }
        all.pop().unwrap_or_default()
    }

    /// The same inputs with all their columns, for a reading that keeps nothing and stops at no record.
    pub fn for_preview(&self, needed: Option<Vec<String>>) -> Self {
        let options = InputOptions {
            columns: None,
            needed: needed.or_else(|| self.options.needed.clone()),
            condition: None,
            on_error: OnError::Skip,
            rejects: None,
            strict: false,
            ..self.options.as_ref().clone()
        };
        Self { options: Arc::new(options), ..self.clone() }
    }

    /// Whether they have a [fingerprint](Self::fingerprint), without the work of making it.
    pub fn can_be_read_twice(&self) -> bool {
        self.inputs.iter().all(|input| input.fingerprint.is_some())
    }

    /// Changes whenever the samples or the rejects may have. `None` if an input cannot be read twice.
    pub fn fingerprint(&self) -> Option<Hash> {
        let mut inputs: Vec<Hash> =
            self.inputs.iter().map(|input| input.fingerprint).collect::<Option<_>>()?;
        let attached = self.inputs.iter().filter_map(|input| input.attached.as_ref());
        inputs.extend(attached.map(|attached| attached.files_fingerprint(&self.options)));
        let rejects = self.options.rejects.as_ref().map(|path| path.as_os_str());
        Some(hash_of(json!([inputs, self.options.fingerprint(), rejects])))
    }
}
