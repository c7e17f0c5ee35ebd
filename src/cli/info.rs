use std::ffi::OsString;
use std::time::Instant;

use indicatif::HumanCount;

use super::terminal::Terminal;
use crate::base::error::Result;
use crate::base::text::{counted, listed, size};
use crate::commands::info::{ColumnSize, Info, LargeInfo};
use crate::dataset::Dataset;
use crate::storage::Context;

/// Show a dataset's columns, sizes, versions and names
#[derive(clap::Args)]
pub(super) struct ShowInfo {
    /// The dataset, or DATASET@N or DATASET@NAME for another version
    dataset: OsString,
}

impl ShowInfo {
    pub fn run(self, context: &Context, terminal: &Terminal) -> Result<()> {
        let dataset = Dataset::open_in(&self.dataset, context)?;
        let info = Info::with_sizes(&dataset)?;
        let mut lines =
            vec![format!("version   {}", info.version), format!("format    {}", info.format_version)];
        lines.extend(totals(&info));
        lines.push("columns".to_owned());
        let width = info.columns.iter().map(|column| column.name.chars().count()).max().unwrap_or(0).min(40);
        for column in &info.columns {
            let stored = |own: &ColumnSize| {
                format!("{}{}", size(own.stored_bytes), if own.shared { " shared" } else { "" })
            };
            let stored = column.size.as_ref().map(stored).unwrap_or_default();
            lines.push(format!("  {:width$}  {}  ({stored})", column.name, column.type_name));
        }
        lines.extend((!info.class_names.is_empty()).then(|| "classes".to_owned()));
        for (column, names) in &info.class_names {
            lines.push(format!("  {column:width$}  {}: {}", HumanCount(names.len() as u64), listed(names)));
        }
        // What a name points at is in no line of versions.
        let versions = if dataset.is_named() { &[] } else { &info.versions[..] };
        lines.extend(versions.first().map(|_| "versions".to_owned()));
        for version in versions {
            lines.push(format!(
                "  @{:<4} @{}  {}{}",
                version.version,
                version.hash.short(),
                counted(version.samples, "sample"),
                if version.names_only { ", only names or parity changed" } else { "" }
            ));
        }
        lines.extend((!info.names.is_empty()).then(|| "names".to_owned()));
        lines.extend(super::curate::describe_names(&info.names));
        terminal.result(&info, lines)
    }
}

fn totals(info: &Info) -> Vec<String> {
    let (stored, shards) = (size(info.stored_bytes), counted(info.shards as u64, "shard"));
    let dead = if info.dead_bytes > 0 { format!(", {} dead", size(info.dead_bytes)) } else { String::new() };
    let unselected = if info.unselected_rows > 0 {
        format!(", and {} that are not selected", counted(info.unselected_rows, "stored row"))
    } else {
        String::new()
    };
    let mut lines = vec![
        format!("id        {}", info.id),
        format!("samples   {}{unselected}", HumanCount(info.samples)),
        format!("stored    {stored} in {shards} ({} raw{dead})", size(info.raw_bytes)),
    ];
    lines.extend(info.large_values.as_ref().map(large_values));
    lines.extend(info.parity.as_ref().map(super::protect::describe));
    lines
}

fn large_values(large: &LargeInfo) -> String {
    let (count, saved) = (counted(large.count, "large value"), size(large.saved_bytes));
    let reused = large.reused_bytes.map(|bytes| format!(", and {} lay in the version before", size(bytes)));
    let (bytes, stored, reused) = (size(large.bytes), size(large.stored_bytes), reused.unwrap_or_default());
    format!("chunks    {stored} for {count} of {bytes}; sharing saved {saved}{reused}")
}

/// The summary of a command that was `started` to write `dataset`.
pub(super) fn published(dataset: &Dataset, info: &Info, started: Instant) -> Vec<String> {
    let seconds = started.elapsed().as_secs_f64();
    let mut lines =
        vec![format!("{} is at version {} ({seconds:.2} s)", dataset.store().locate(""), info.version)];
    lines.extend(totals(info));
    lines.push(format!(
        "columns   {}",
        listed(info.columns.iter().map(|column| format!("{}: {}", column.name, column.type_name)))
    ));
    lines
}
