use std::ffi::OsString;
use std::io::{IsTerminal, Write};
use std::ops::Range;

use super::stream_flags::{CacheFlags, OrderFlags};
use super::terminal::Terminal;
use super::values;
use crate::base::error::{At, Error, Result};
use crate::commands::cat::{Output, scanned, streamed};
use crate::dataset::Dataset;
use crate::expr::filter::Filter;
use crate::read::stream::Loader;
use crate::storage::Context;
use crate::storage::cache::flush_shared_caches;

/// How much of a binary value a person is shown.
const BYTES_ON_A_TERMINAL: usize = 48;

#[derive(Clone, Copy, clap::ValueEnum)]
enum Format {
    /// JSON Lines, with binary values in base64
    Jsonl,
    /// An Arrow IPC stream, which keeps every type and value
    Arrow,
}

/// Print samples as JSON Lines or Arrow, in stored order or as a training run would get them
#[derive(clap::Args)]
pub(super) struct Cat {
    /// A dataset, or several to mix
    #[arg(required = true, value_name = "DATASET")]
    datasets: Vec<OsString>,
    /// What to print
    #[arg(long, default_value = "jsonl")]
    format: Format,
    /// Only the samples from A, counted from 0, up to but not including B
    #[arg(long, value_parser = values::range, value_name = "A..B")]
    range: Option<Range<u64>>,
    /// Only the samples for which this SQL condition is true, such as "word_count(text) < 5"
    #[arg(long = "where", value_name = "EXPR", allow_hyphen_values = true)]
    condition: Option<String>,
    /// Only these columns, in this order
    #[arg(long, value_delimiter = ',', value_name = "A,B")]
    columns: Option<Vec<String>>,
    /// Stop after this many samples
    #[arg(long, value_name = "N")]
    limit: Option<u64>,
    /// At the end, print requests, bytes, cache hits and so on to standard error, as JSON
    #[arg(long)]
    stats: bool,
    #[command(flatten)]
    order: OrderFlags,
    /// About the most memory to hold samples in; it never changes the order [default: 768MiB]
    #[arg(long, value_parser = values::size, value_name = "SIZE")]
    memory: Option<u64>,
    #[command(flatten)]
    cache: CacheFlags,
    /// How far to fetch ahead into the cache, up to half its size [default: 1GiB]
    #[arg(long, value_parser = values::size, value_name = "SIZE")]
    prefetch: Option<u64>,
}

impl Cat {
    pub fn run(self, context: &Context, terminal: &Terminal) -> Result<()> {
        let (cache, limit) = (self.cache.options(), self.limit.unwrap_or(u64::MAX));
        if self.datasets.len() > 1 && !self.order.any_given() {
            return Err(Error::usage("several datasets are mixed, not printed one after another")
                .with_help("--shuffle or --weights mixes them"));
        }
        let output = match (self.format, std::io::stdout().is_terminal()) {
            (Format::Jsonl, true) => Output::Lines { most_bytes: BYTES_ON_A_TERMINAL },
            (Format::Jsonl, false) => Output::Lines { most_bytes: usize::MAX },
            (Format::Arrow, false) => Output::Arrow,
            (Format::Arrow, true) => {
                return Err(Error::usage("an Arrow stream is binary, and this is a terminal")
                    .with_help("pipe it into a program, or send it to a file"));
            }
        };
        let stats = if self.order.any_given() || self.prefetch.is_some() {
            if self.range.is_some() {
                return Err(Error::usage(
                    "--range reads in stored order, on one rank and without --prefetch",
                )
                .with_help("--start-step and --limit choose a part of a training order"));
            }
            let mut options = self.order.options(context).limit(limit);
            options = self.columns.into_iter().fold(options, |options, names| options.columns(names));
            options = self.memory.into_iter().fold(options, |options, bytes| options.memory(bytes));
            options = self.prefetch.into_iter().fold(options, |options, bytes| options.prefetch(bytes));
            let mix = self.order.open(&self.datasets, |location| {
                let dataset = Dataset::open_cached(location, context, &cache)?;
                let Some(condition) = &self.condition else { return Ok(dataset) };
                // With its real id, so that the order is the one that `select` or `Dataset.filter` would lead to.
                dataset.narrowed(&dataset.subset_where(condition)?)
            })?;
            let loader = Loader::new(mix, options)?;
            terminal.stream(streamed(&loader, limit, output)?)?;
            loader.stats()
        } else {
            let Range { start, end } = self.range.unwrap_or(0..u64::MAX);
            let dataset = Dataset::open_cached(&self.datasets[0], context, &cache)?;
            let scan = match &self.condition {
                Some(condition) => {
                    dataset.only(&Filter::parse(condition)?.matching(&dataset, start..end, limit)?)?.scan()
                }
                None => dataset.scan().range(start..end.min(start.saturating_add(limit))),
            };
            let scan = self.columns.into_iter().fold(scan, |scan, names| scan.columns(names));
            terminal.stream(scanned(scan, output)?)?;
            dataset.stats()
        };
        flush_shared_caches();
        if self.stats {
            let json = serde_json::to_string(&stats).expect("the counters have only text keys");
            writeln!(std::io::stderr(), "{json}").at("standard error")?;
        }
        Ok(())
    }
}
