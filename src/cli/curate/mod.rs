//! The commands that change a dataset where it lies.

mod summary;

use std::ffi::OsString;
use std::path::PathBuf;
use std::time::Instant;

use clap::{ArgGroup, Args};
pub(super) use summary::{describe, describe_names};

use super::flags::InputFlags;
use super::terminal::Terminal;
use super::values;
use crate::base::error::{Error, Result};
use crate::base::task::Task;
use crate::commands::curate::{self, Criterion, CurateOptions, Edit, Erasure, Target, Values};
use crate::input::InputOptions;
use crate::storage::Context;
use crate::storage::cache::{CacheOptions, Need};

#[derive(Args)]
struct CommonFlags {
    /// Move a name that exists
    #[arg(long)]
    overwrite: bool,
    /// Say what would be, and change nothing
    #[arg(long)]
    dry_run: bool,
    /// About the most memory for joining and sorting; it never changes the result
    #[arg(long, value_parser = values::size, value_name = "SIZE", default_value = "1GiB")]
    memory: u64,
    /// The folder for what does not fit in memory [default: $TMPDIR, or /tmp]
    #[arg(long, value_name = "DIR")]
    scratch: Option<PathBuf>,
}

impl CommonFlags {
    fn options(self, location: OsString, name: Option<String>) -> CurateOptions {
        let Self { overwrite, dry_run, memory, scratch } = self;
        let scratch = scratch.unwrap_or_else(std::env::temp_dir);
        CurateOptions { location, target: Target { name, overwrite }, dry_run, memory, scratch }
    }
}

#[derive(Args)]
struct EditFlags {
    /// Give the result this name, and leave the current samples as they are
    #[arg(long, value_name = "NAME")]
    name: Option<String>,
    #[command(flatten)]
    common: CommonFlags,
    /// Do only part I of N, counted from 0; when all have run, `index` publishes the whole
    #[arg(long, value_name = "I/N", conflicts_with = "dry_run")]
    task: Option<Task>,
}

impl EditFlags {
    fn run(self, edit: &Edit, dataset: OsString, context: &Context, terminal: &Terminal) -> Result<()> {
        let (started, options) = (Instant::now(), self.common.options(dataset, self.name));
        // Samples that a list of keys leaves out are what was asked for.
        let wants_all = matches!(edit, Edit::AddColumns(_));
        if let Some(task) = self.task {
            let done = curate::run_task(edit, task, options, context)?;
            summary::warn_of_unmatched(done.matches.as_ref(), wants_all, context);
            let line =
                format!("task {task} is done; `shardctl index` publishes the result when all tasks have run");
            return terminal.summary(&done, vec![line]);
        }
        let curated = curate::curate(edit, options, context)?;
        summary::warn_of_unmatched(curated.matches.as_ref(), wants_all, context);
        terminal.summary(&curated, describe(&curated, started))
    }
}

#[derive(Args)]
struct SampleFlags {
    /// The samples for which this SQL condition holds
    #[arg(long = "where", value_name = "EXPR", allow_hyphen_values = true, group = "chosen")]
    condition: Option<String>,
    /// The samples whose key is in this input, which may be anything that `convert` reads
    #[arg(long, value_name = "FILE", requires = "on", group = "chosen")]
    keys: Option<OsString>,
    /// The column that is the key, or several
    #[arg(long, value_delimiter = ',', value_name = "COLUMN", requires = "keys")]
    on: Vec<String>,
}

impl SampleFlags {
    fn criterion(self, options: InputOptions) -> Option<Criterion> {
        let keys = self
            .keys
            .map(|file| Criterion::Keys(Box::new(Values { inputs: vec![file], options, on: self.on })));
        self.condition.map(Criterion::Where).or(keys)
    }
}

/// Keep some of the samples, without copying them
#[derive(Args)]
#[command(group(ArgGroup::new("chosen").required(true)), mut_arg("columns", |columns| columns.hide(true).conflicts_with("dataset")))]
pub(super) struct Select {
    /// The dataset, or DATASET@N or DATASET@NAME to start from another version
    dataset: OsString,
    #[command(flatten)]
    samples: SampleFlags,
    /// About this share of the samples, chosen by their content
    #[arg(long, value_parser = values::fraction, value_name = "F", group = "chosen")]
    fraction: Option<f64>,
    /// The seed of --fraction [default: 0]
    #[arg(long, value_name = "S", requires = "fraction", conflicts_with_all = ["condition", "keys"])]
    seed: Option<u64>,
    #[command(flatten)]
    edit: EditFlags,
    #[command(flatten)]
    input: InputFlags,
}

impl Select {
    pub fn run(self, context: &Context, terminal: &Terminal) -> Result<()> {
        let fraction =
            Criterion::Fraction { share: self.fraction.unwrap_or(1.0), seed: self.seed.unwrap_or(0) };
        let criterion = self.samples.criterion(self.input.options(context)?).unwrap_or(fraction);
        self.edit.run(&Edit::Select(criterion), self.dataset, context, terminal)
    }
}

/// Remove samples or columns
///
/// Earlier versions and names still have them, unless you give --erase.
#[derive(Args)]
#[command(
    group(ArgGroup::new("chosen").required(true)),
    mut_arg("columns", |columns| columns.group("chosen").conflicts_with("task").help_heading(None).help("These columns"))
)]
pub(super) struct Remove {
    /// The dataset, or DATASET@N or DATASET@NAME to start from another version
    dataset: OsString,
    #[command(flatten)]
    samples: SampleFlags,
    /// Remove them from every name too, drop all earlier versions, and delete them from the files and the cache
    #[arg(long, conflicts_with_all = ["name", "task"])]
    erase: bool,
    /// The cache to erase them from [default: $SHARDCTL_CACHE_DIR, or ~/.cache/shardctl]
    #[arg(long, value_name = "DIR", requires = "erase")]
    cache_dir: Option<PathBuf>,
    /// The shared cache to erase them from [default: $SHARDCTL_SHARED_CACHE]
    #[arg(long, value_name = "FOLDER|URL", requires = "erase")]
    shared_cache: Option<OsString>,
    #[command(flatten)]
    edit: EditFlags,
    #[command(flatten)]
    input: InputFlags,
}

impl Remove {
    pub fn run(self, context: &Context, terminal: &Terminal) -> Result<()> {
        let (started, mut input) = (Instant::now(), self.input.options(context)?);
        let columns = input.columns.take().unwrap_or_default();
        let erasure = match self.samples.criterion(input) {
            Some(criterion) if !self.erase => {
                return self.edit.run(&Edit::Remove(criterion), self.dataset, context, terminal);
            }
            Some(criterion) => Erasure::Samples(criterion),
            None => Erasure::Columns(columns),
        };
        let options = self.edit.common.options(self.dataset, self.edit.name);
        if let (Erasure::Columns(columns), false) = (&erasure, self.erase) {
            let curated = curate::remove_columns(columns, options, context)?;
            return terminal.summary(&curated, describe(&curated, started));
        }
        let caches = CacheOptions { folder: self.cache_dir, size: None, shared: self.shared_cache };
        // A mistake in its name should show before anything has changed.
        caches.shared(Need::Required, context)?;
        let erased = curate::erase(&erasure, options, &caches, context)?;
        summary::warn_of_unmatched(erased.curated.matches.as_ref(), false, context);
        terminal.summary(&erased, summary::describe_erased(&erased, started))
    }
}

/// Divide the samples among names, such as train and test, without copying them
#[derive(Args)]
pub(super) struct Split {
    /// The dataset, or DATASET@N or DATASET@NAME to divide another version
    dataset: OsString,
    /// The names with their shares, which add up to 1
    #[arg(required = true, num_args = 2.., value_parser = side, value_name = "NAME=SHARE")]
    sides: Vec<(String, f64)>,
    /// Keep samples together that have the same value here [default: the sample as it was converted]
    #[arg(long, value_delimiter = ',', value_name = "COLUMN")]
    by: Vec<String>,
    /// Divide the samples of each value of this column by the shares; samples may then change sides when the dataset grows
    #[arg(long, value_delimiter = ',', value_name = "COLUMN")]
    stratify: Vec<String>,
    /// Another seed gives another split
    #[arg(long, value_name = "S", default_value = "0")]
    seed: u64,
    #[command(flatten)]
    common: CommonFlags,
}

fn side(text: &str) -> Result<(String, f64), String> {
    let (name, share) = text.split_once('=').ok_or("write a name with its share, as train=0.98")?;
    let share = Some(values::fraction(share)?).filter(|share| *share > 0.0).ok_or("a share is above 0")?;
    Ok((name.to_owned(), share))
}

impl Split {
    pub fn run(self, context: &Context, terminal: &Terminal) -> Result<()> {
        let (started, Self { dataset, sides, by, stratify, seed, common }) = (Instant::now(), self);
        let curated = curate::split(
            &curate::Split { sides, by, stratify, seed },
            common.options(dataset, None),
            context,
        )?;
        terminal.summary(&curated, describe(&curated, started))
    }
}

/// Give a version a name, which `gc` keeps and DATASET@NAME opens
#[derive(Args)]
pub(super) struct Tag {
    /// The dataset, or DATASET@N or DATASET@NAME for another version than the current one
    dataset: OsString,
    /// Letters, digits and . _ -, and neither a number nor a hash
    name: String,
    /// Take the name away
    #[arg(long, conflicts_with = "overwrite")]
    delete: bool,
    /// Move a name that exists
    #[arg(long)]
    overwrite: bool,
    /// Say what would be, and change nothing
    #[arg(long)]
    dry_run: bool,
}

impl Tag {
    pub fn run(self, context: &Context, terminal: &Terminal) -> Result<()> {
        let (started, target) =
            (Instant::now(), Target { name: Some(self.name.clone()), overwrite: self.overwrite });
        let options = CurateOptions { dry_run: self.dry_run, ..CurateOptions::new(self.dataset, target) };
        let curated = curate::tag(options, self.delete, context)?;
        let mut lines = describe(&curated, started);
        if self.delete {
            lines.splice(1.., [format!("deleted   @{}", self.name)]);
        }
        terminal.summary(&curated, lines)
    }
}

#[derive(Args)]
struct ValueFlags {
    /// The dataset, or DATASET@N or DATASET@NAME to start from another version
    dataset: OsString,
    /// The values: anything that `convert` reads
    #[arg(required = true, value_name = "INPUT")]
    inputs: Vec<OsString>,
    /// The column that says which sample a row is for, or several
    #[arg(long, value_delimiter = ',', value_name = "KEY")]
    on: Vec<String>,
    #[command(flatten)]
    edit: EditFlags,
    #[command(flatten)]
    input: InputFlags,
}

impl ValueFlags {
    fn run(self, edit: fn(Values) -> Edit, context: &Context, terminal: &Terminal) -> Result<()> {
        if self.on.iter().enumerate().any(|(at, name)| self.on[..at].contains(name)) {
            return Err(Error::usage("--on names a column twice"));
        }
        let values = Values { inputs: self.inputs, options: self.input.options(context)?, on: self.on };
        self.edit.run(&edit(values), self.dataset, context, terminal)
    }
}

/// Add columns, without rewriting the others
///
/// Without --on, the input has one row for each sample, in order.
#[derive(Args)]
pub(super) struct AddColumns {
    #[command(flatten)]
    values: ValueFlags,
}

impl AddColumns {
    pub fn run(self, context: &Context, terminal: &Terminal) -> Result<()> {
        self.values.run(Edit::AddColumns, context, terminal)
    }
}

/// Change values of some samples, rewriting only their blocks
///
/// A null in the input leaves the value as it was.
#[derive(Args)]
#[command(mut_arg("on", |on| on.required(true)))]
pub(super) struct Update {
    #[command(flatten)]
    values: ValueFlags,
}

impl Update {
    pub fn run(self, context: &Context, terminal: &Terminal) -> Result<()> {
        self.values.run(Edit::Update, context, terminal)
    }
}
