use std::ffi::OsString;
use std::ops::Range;
use std::time::Instant;

use super::terminal::Terminal;
use super::{Outcome, values};
use crate::base::error::Result;
use crate::base::text::{counted, size};
use crate::commands::export::{ExportOptions, Format, bytes_a_thread, export};
use crate::dataset::Dataset;
use crate::storage::Context;

/// Write a dataset as JSON Lines, Parquet, Arrow, WebDataset, MDS, Megatron or plain files
#[derive(clap::Args)]
pub(super) struct Export {
    /// The dataset to read
    dataset: OsString,
    /// One file if it ends in .jsonl, .parquet, .arrow or .tar, and else a folder of parts
    #[arg(short, long, value_name = "PATH")]
    output: OsString,
    /// The format to write [default: by the extension]
    #[arg(long)]
    format: Option<Format>,
    /// Only these columns, in this order
    #[arg(long, value_delimiter = ',', value_name = "A,B")]
    columns: Option<Vec<String>>,
    /// Only the samples from A, counted from 0, up to but not including B
    #[arg(long, value_parser = values::range, value_name = "A..B")]
    range: Option<Range<u64>>,
    /// Only the samples for which this SQL condition is true, such as "score > 0.8"
    #[arg(long = "where", value_name = "EXPR", allow_hyphen_values = true)]
    condition: Option<String>,
    /// About how large a part is before compression [default: 512MiB; 64MiB for MDS; one part for Megatron]
    #[arg(long, value_parser = values::size, value_name = "SIZE")]
    part_size: Option<u64>,
    /// Replace the file, or the export in the folder
    #[arg(long)]
    overwrite: bool,
    /// About the most memory to use; fewer threads work if all would need more
    #[arg(long, value_parser = values::size, value_name = "SIZE", default_value = "1GiB")]
    memory: u64,
}

impl Export {
    pub fn run(self, context: &Context, terminal: &Terminal) -> Result<Outcome> {
        let started = Instant::now();
        let Self { dataset, output, format, columns, range, condition, part_size, overwrite, memory } = self;
        let context = &context.within(memory, bytes_a_thread(&output, format)?)?;
        let options = ExportOptions {
            format,
            columns,
            range: range.unwrap_or(0..u64::MAX),
            condition,
            part_size,
            overwrite,
        };
        let exported = export(&Dataset::open_in(&dataset, context)?, &output, options)?;
        let line = format!(
            "{} has {} as {}: {} in {} ({:.2} s)",
            exported.place,
            counted(exported.samples, "sample"),
            exported.format,
            size(exported.bytes),
            counted(exported.files, "file"),
            started.elapsed().as_secs_f64()
        );
        terminal.summary(&exported, vec![line]).map(|()| Outcome::Done)
    }
}
