use std::ffi::OsString;
use std::time::Instant;

use indicatif::HumanCount;

use super::Outcome;
use super::flags::VersionFlags;
use super::terminal::Terminal;
use crate::base::error::Result;
use crate::base::text::{counted, size};
use crate::commands::upload::{UploadOptions, Uploaded, upload};
use crate::storage::Context;

#[derive(clap::Args)]
pub(super) struct Upload {
    /// The dataset to copy, or DATASET@N or DATASET@NAME for another version
    dataset: OsString,
    /// Where to copy it to: a bucket's URL, or a folder
    destination: OsString,
    /// Say what would be copied, and change nothing
    #[arg(long)]
    dry_run: bool,
    #[command(flatten)]
    versions: VersionFlags,
}

impl Upload {
    pub fn run(self, context: &Context, terminal: &Terminal) -> Result<Outcome> {
        let started = Instant::now();
        let options = UploadOptions {
            mode: self.versions.mode(),
            layout: self.versions.layout(),
            dry_run: self.dry_run,
        };
        let report = upload(&self.dataset, &self.destination, options, context)?;
        if context.store_options.storage_class.is_some() && report.reused_bytes > 0 {
            let reused = size(report.reused_bytes);
            context.observer.warn(&format!(
                "{reused} of shards were already there, and keep their storage class; a lifecycle rule of the bucket changes it"
            ));
        }
        terminal.summary(&report, describe(&report, started))?;
        Ok(Outcome::Done)
    }
}

fn describe(report: &Uploaded, started: Instant) -> Vec<String> {
    let Uploaded { place, version, uploaded_bytes, reused_bytes, .. } = report;
    let state = match (report.new_version, report.dry_run) {
        (true, true) => "would be at",
        (true, false) => "is at",
        (false, _) => "already holds this dataset, as",
    };
    let (sent, repaired) = if report.dry_run { ("to send", "to repair") } else { ("sent", "repaired") };
    let share = 100.0 * *reused_bytes as f64 / (reused_bytes + uploaded_bytes).max(1) as f64;
    let mut lines = vec![
        format!("{place} {state} version {version} ({:.2} s)", started.elapsed().as_secs_f64()),
        format!("id        {}", report.id),
        format!("samples   {}", HumanCount(report.samples)),
        format!("{sent:9} {}", size(*uploaded_bytes)),
        format!("reused    {} ({share:.1}%)", size(*reused_bytes)),
    ];
    if report.repaired_shards > 0 {
        lines.push(format!("{repaired:9} {}", counted(report.repaired_shards, "shard")));
    }
    if report.sought_reuse && share < 10.0 {
        lines.push(
            "almost nothing could be reused: a block is shared only if all its samples are unchanged"
                .to_owned(),
        );
        lines.push(
            "usual causes: another order, another --level or --block-size, and with --layout rows also renumbered ids or a new column"
                .to_owned(),
        );
    }
    lines
}
