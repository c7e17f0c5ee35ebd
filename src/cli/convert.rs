use std::ffi::OsString;
use std::time::Instant;

use serde::Serialize;

use super::flags::{InputFlags, LayoutFlags, VersionFlags};
use super::info::published;
use super::terminal::Terminal;
use crate::context::Context;
use crate::convert::convert;
use crate::error::Result;
use crate::info::Info;
use crate::text::counted;

/// Turn files into a dataset
///
/// If it is cut off, the same command continues from the shards that it had finished.
#[derive(clap::Args)]
pub(super) struct Convert {
    /// Files, folders, globs, brace ranges, URLs or datasets, or - for standard input
    #[arg(required = true, value_name = "INPUT")]
    inputs: Vec<OsString>,
    /// The dataset to write
    #[arg(short, long, value_name = "DATASET")]
    output: OsString,
    #[command(flatten)]
    input: InputFlags,
    #[command(flatten)]
    versions: VersionFlags,
    #[command(flatten)]
    layout: LayoutFlags,
}

#[derive(Serialize)]
struct Summary {
    #[serde(flatten)]
    info: Info,
    skipped: u64,
}

impl Convert {
    pub fn run(self, context: &Context, terminal: &Terminal) -> Result<()> {
        let started = Instant::now();
        let (options, layout) = (self.input.options()?, self.layout.layout(&self.versions)?);
        let converted = convert(&self.inputs, options, &self.output, self.versions.mode(), layout, context)?;
        let summary = Summary { info: Info::of(&converted.dataset), skipped: converted.skipped };
        let mut lines = published(&converted.dataset, &summary.info, started);
        if summary.skipped > 0 {
            lines.push(format!("skipped   {}", counted(summary.skipped, "bad record")));
        }
        terminal.summary(&summary, lines)
    }
}
