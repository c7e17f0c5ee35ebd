use std::ffi::OsString;
use std::num::NonZeroUsize;
use std::time::Duration;

use super::Outcome;
use super::terminal::Terminal;
use crate::base::error::Result;
use crate::base::text::{counted, listed, size};
use crate::commands::gc::{GcOptions, collect};
use crate::storage::Context;

/// Drop old versions, and delete the shards that only they use
///
/// It is safe beside readers of the kept versions, and beside writers. If it is cut off, run it again.
#[derive(clap::Args)]
pub(super) struct Gc {
    /// The dataset to tidy
    dataset: OsString,
    /// Keep the newest N versions, and what names point at; changing a name does not count [default: all]
    #[arg(long, value_parser = versions_kept, value_name = "N")]
    keep: Option<NonZeroUsize>,
    /// First publish the current samples again, in shards that hold no removed sample and are not tiny
    #[arg(long)]
    compact: bool,
    /// Spare the files that no version names until they are this old; a writer may need them
    #[arg(long, value_parser = humantime::parse_duration, value_name = "DURATION", default_value = "7d")]
    grace: Duration,
    /// Where there is no manifest, delete the shards even if nothing shows that a writer left them unfinished
    #[arg(long)]
    unpublished: bool,
    /// Say what would be deleted, and change nothing
    #[arg(long)]
    dry_run: bool,
}

fn versions_kept(text: &str) -> Result<NonZeroUsize, &'static str> {
    text.parse().map_err(|_| "write a number from 1, since the current version is always kept")
}

impl Gc {
    pub fn run(self, context: &Context, terminal: &Terminal) -> Result<Outcome> {
        let Self { dataset, keep, compact, grace, unpublished, dry_run } = self;
        let report =
            collect(&dataset, GcOptions { keep, compact, grace, unpublished, dry_run, oldest: 0 }, context)?;
        let versions = |numbers: &[u64]| listed(numbers.iter().map(|number| format!("@{number}")));
        let mut lines = vec![
            format!("kept      {}", versions(&report.kept_versions)),
            format!("dropped   {}", versions(&report.dropped_versions)),
            format!("deleted   {} in {}", size(report.freed_bytes), counted(report.deleted_files, "file")),
        ];
        if report.rewritten_bytes > 0 {
            lines.push(format!(
                "rewrote   {}, as version {}",
                size(report.rewritten_bytes),
                report.compacted_version
            ));
        }
        lines.extend(report.parity_bytes.map(|bytes| format!("parity    {} written anew", size(bytes))));
        if report.aborted_uploads > 0 {
            lines.push(format!("aborted   {}", counted(report.aborted_uploads, "unfinished upload")));
        }
        if report.spared_bytes > 0 {
            lines.push(format!(
                "spared    {} that no version names, until --grace is over",
                size(report.spared_bytes)
            ));
        }
        if dry_run {
            lines.push("this was a dry run: nothing has changed".to_owned());
        }
        terminal.summary(&report, lines)?;
        Ok(Outcome::Done)
    }
}
