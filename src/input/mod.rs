//! Reading other formats, one file a format, each yielding Arrow batches.
//!
//! An [`Input`] has [`Part`]s that can be read side by side, such as row groups. A part yields
//! jobs, each of which decodes one [`Piece`] of about a megabyte. [`Inputs::read`] runs them all
//! and keeps the order.

mod arrow;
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
pub(crate) mod in_memory;
mod json;
mod jsonl;
mod lines;
mod mds;
mod numbers;
mod options;
mod parquet;
mod partition;
mod prefetch;
mod rejects;
mod remote;
mod rows;
pub(crate) mod schema_file;
mod share;
mod source;
mod stream;
mod tables;
mod text;
mod tfrecord;
mod webdataset;

use std::collections::BTreeMap;
use std::sync::Arc;

use bytes::Bytes;
pub(crate) use discover::local_paths;
pub(crate) use format::Format;
pub(crate) use options::{CsvOptions, InputOptions, OnError};
use shardctl_format::Hash;
pub(crate) use stream::Position;

use crate::base::batch::Batch;
use crate::base::error::Result;
use crate::base::parallel::Job;

/// One file, or one folder, of samples in some format.
trait Input: Send + Sync {
    /// How a message names it.
    fn name(&self) -> &str;

    /// The bytes that its pieces add up to, if that is known.
    fn size(&self) -> Option<u64>;

    /// Changes whenever its samples may have. `None` if it cannot be read twice.
    fn stamp(&self) -> Option<Hash>;

    /// How a message names one of its records, which count from 0.
    fn place(&self, record: u64) -> String;

    /// Its columns, if they are known without reading its records.
    fn columns(&self) -> Result<Option<Vec<String>>> {
        Ok(None)
    }

    /// About how large each of its parts is, so that tasks get even shares. Without it they count alike.
    fn part_sizes(&self) -> Result<Option<Vec<u64>>> {
        Ok(None)
    }

    /// Its parts. The same input always gives the same parts and pieces.
    fn parts(&self, options: &Arc<InputOptions>) -> Result<Vec<Part>>;
}

/// Opens nothing before it is first asked for a job, which happens on the pool.
type Part = Box<dyn Iterator<Item = Result<Job<Piece>>> + Send>;

/// A part that is opened when it is first asked for a job.
fn lazy_part<I>(open: impl FnOnce() -> Result<I> + Send + 'static) -> Part
where
    I: Iterator<Item = Result<Job<Piece>>> + Send + 'static,
{
    Box::new(std::iter::once_with(open).flat_map(|opened| -> Part {
        match opened {
            Ok(jobs) => Box::new(jobs),
            Err(error) => Box::new(std::iter::once(Err(error))),
        }
    }))
}

/// Consecutive records of an input, decoded. They count from 0 within the piece.
#[derive(Default)]
struct Piece {
    /// The good records, and for each row the record that it came from.
    batches: Vec<(Batch, Vec<u64>)>,
    rejects: Vec<Reject>,
    /// How many records there were, bad and blank ones included.
    records: u64,
    /// Its share of [`Input::size`].
    input_bytes: u64,
    /// Things to warn of at the end, each with how often it happened.
    remarks: BTreeMap<String, u64>,
    /// The columns that `--columns` left out.
    other_columns: Vec<String>,
    /// How a message names one of its records, if it knows better than [`Input::place`].
    place: Option<Box<dyn Fn(usize) -> String + Send>>,
}

/// A record that cannot be a sample.
struct Reject {
    record: u64,
    cause: String,
    /// What may get past it, besides leaving it out.
    help: Option<&'static str>,
    /// The record as it was, for `--rejects`.
    raw: Bytes,
}

impl Reject {
    fn too_large(record: u64, options: &InputOptions, raw: Bytes) -> Self {
        let cause = format!("the sample is over the size limit of {} bytes", options.max_sample_size);
        Self { record, cause, help: Some("--max-sample-size raises the limit"), raw }
    }
}

/// Skipping is for a few bad records, and must not put an empty version in place of a good one.
pub(crate) fn all_records_bad(skipped: u64) -> crate::Error {
    let cause =
        format!("no record could be read: {} skipped", crate::base::text::counted(skipped, "bad record"));
    crate::Error::data(cause).with_help("check --format, --encoding and --schema")
}

/// Shows the first few of `warnings`, and counts the rest.
fn warn_of_each(mut warnings: impl Iterator<Item = String>, context: &crate::storage::Context) {
    warnings.by_ref().take(10).for_each(|warning| context.observer.warn(&warning));
    if let more @ 1.. = warnings.count() {
        context.observer.warn(&format!("and {more} more such warnings"));
    }
}

/// All the inputs of a command, in order.
#[derive(Clone)]
pub(crate) struct Inputs {
    inputs: Arc<[Box<dyn Input>]>,
    options: Arc<InputOptions>,
    /// Of the ids of the datasets and the first bytes of the files, which are alike on every machine.
    glimpse: Option<Hash>,
}

impl Inputs {
    /// The bytes that reading them reports as progress, if that is known.
    pub fn size(&self) -> Option<u64> {
        self.inputs.iter().map(|input| input.size()).sum()
    }

    /// The same inputs with all their columns, for a reading that keeps nothing and stops at no record.
    pub fn for_a_look(&self) -> Self {
        let options = InputOptions {
            columns: None,
            on_error: OnError::Skip,
            rejects: None,
            ..self.options.as_ref().clone()
        };
        Self { options: Arc::new(options), ..self.clone() }
    }

    /// Changes whenever the samples may have. `None` if an input cannot be read twice.
    pub fn stamp(&self) -> Option<Hash> {
        let mut hasher = blake3::Hasher::new();
        hasher.update(format!("{:?}", self.options).as_bytes());
        for input in self.inputs.iter() {
            hasher.update(&input.stamp()?.0);
        }
        Some(hasher.finalize().into())
    }
}
