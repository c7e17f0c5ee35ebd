use std::ffi::OsString;
use std::ops::Range;

use super::terminal::Terminal;
use super::values;
use crate::context::Context;
use crate::error::Result;
use crate::read::Dataset;

/// Print samples as JSON Lines
#[derive(clap::Args)]
pub(super) struct Cat {
    dataset: OsString,
    /// Only the samples from A, counted from 0, up to but not including B
    #[arg(long, value_parser = values::range, value_name = "A..B")]
    range: Option<Range<u64>>,
    /// Only these columns, in this order
    #[arg(long, value_delimiter = ',', value_name = "A,B")]
    columns: Option<Vec<String>>,
    /// Stop after this many samples
    #[arg(long, value_name = "N")]
    limit: Option<u64>,
}

impl Cat {
    pub fn run(self, context: &Context, terminal: &Terminal) -> Result<()> {
        let Range { start, end } = self.range.unwrap_or(0..u64::MAX);
        let end = end.min(start.saturating_add(self.limit.unwrap_or(u64::MAX)));
        let mut scan = Dataset::open_in(&self.dataset, context)?.scan().range(start..end);
        if let Some(columns) = self.columns {
            scan = scan.columns(columns);
        }
        terminal.stream(crate::cat::lines(&scan)?)
    }
}
