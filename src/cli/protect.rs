use std::ffi::OsString;

use clap::value_parser;
use shardctl_format::manifest::{MOST_GROUP_SHARDS, MOST_PARITY_FILES};

use super::terminal::Terminal;
use crate::base::error::Result;
use crate::base::text::{counted, size};
use crate::commands::protect::{ParityInfo, ProtectOptions, protect};
use crate::storage::Context;

/// Add parity files, from which lost or damaged shards can be rebuilt
///
/// Readers then go on through a loss, and `verify --repair` undoes it. Run it again after a change,
/// and it covers the new shards. If it is cut off, run it again and it continues.
#[derive(clap::Args)]
pub(super) struct Protect {
    /// The dataset, with all its versions and names
    dataset: OsString,
    /// How many parity files a group gets, and so how many of its files may be lost; 0 removes the
    /// parity [default: as before, or 2]
    #[arg(long, value_name = "N", value_parser = value_parser!(u8).range(..=i64::from(MOST_PARITY_FILES)))]
    parity: Option<u8>,
    /// How many shards make a group [default: as before, or 16]
    #[arg(long, value_name = "N", value_parser = value_parser!(u8).range(1..=i64::from(MOST_GROUP_SHARDS)))]
    group: Option<u8>,
    /// Say what would be written, and change nothing
    #[arg(long)]
    dry_run: bool,
}

impl Protect {
    pub fn run(self, context: &Context, terminal: &Terminal) -> Result<()> {
        let Self { dataset, parity: files, group, dry_run } = self;
        let report = protect(&dataset, ProtectOptions { files, group, dry_run }, context)?;
        let mut lines = vec![format!("{} is at version {}", report.place, report.version)];
        if report.parity.scheme.files == 0 {
            lines.push("parity    none; `shardctl gc` deletes any files that are left of it".to_owned());
        } else {
            let share = 100.0 * report.parity.stored_bytes as f64 / report.covered_bytes.max(1) as f64;
            lines.push(format!("{} ({share:.1}% more space)", describe(&report.parity)));
            let shards = counted(report.new_shards, "shard");
            lines.push(format!("wrote     {} for {shards}", size(report.written_bytes)));
        }
        lines.extend(dry_run.then(|| "this was a dry run: nothing has changed".to_owned()));
        terminal.summary(&report, lines)
    }
}

pub(super) fn describe(ParityInfo { scheme, shards, stored_bytes }: &ParityInfo) -> String {
    let (shards, files) = (counted(*shards, "shard"), counted(scheme.files.into(), "file"));
    format!("parity    {} for {shards}, {files} to a group of up to {}", size(*stored_bytes), scheme.group)
}
