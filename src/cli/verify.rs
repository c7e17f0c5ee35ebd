use std::ffi::OsString;
use std::path::PathBuf;

use super::terminal::Terminal;
use super::{Outcome, values};
use crate::base::error::Result;
use crate::base::text::{counted, size};
use crate::commands::verify::{Depth, Expectations, Problem, Report, repair, verify};
use crate::input::schema_file;
use crate::storage::Context;

/// Check every byte of a dataset against its hash
///
/// It checks all the versions that are kept, or with DATASET@N that one. It exits with 1 if
/// anything is damaged or an expectation is not met.
#[derive(clap::Args)]
pub(super) struct Verify {
    /// The dataset, with all its versions, or DATASET@N for one
    dataset: OsString,
    /// Check only the manifests, and that the shards are there with their sizes and indexes
    #[arg(long, conflicts_with = "deep")]
    quick: bool,
    /// Also decode every sample, and check that they have the dataset's id
    #[arg(long)]
    deep: bool,
    /// Fail unless there are exactly this many samples
    #[arg(long, value_name = "N")]
    expect_samples: Option<u64>,
    /// Fail unless the dataset has this id
    #[arg(long, value_parser = values::id, value_name = "ID")]
    expect_id: Option<String>,
    /// Fail unless the columns and types are those in this file, such as `info --json` prints
    #[arg(long, value_name = "FILE")]
    expect_schema: Option<PathBuf>,
    /// Restore what is damaged or missing from this copy of the dataset, and check again
    #[arg(long, value_name = "DATASET")]
    repair_from: Option<OsString>,
}

impl Verify {
    pub fn run(self, context: &Context, terminal: &Terminal) -> Result<Outcome> {
        let depth = match (self.quick, self.deep) {
            (true, _) => Depth::Quick,
            (_, true) => Depth::Deep,
            _ => Depth::Full,
        };
        let schema = self.expect_schema.as_deref().map(schema_file::read).transpose()?;
        let expectations = Expectations { samples: self.expect_samples, id: self.expect_id, schema };
        let check = || verify(&self.dataset, depth, &expectations, context);
        let mut report = check()?;
        // A restored manifest can bring more damage to light.
        while let Some(other) = self.repair_from.as_ref().filter(|_| !report.ok)
            && let repaired = repair(&self.dataset, other, &report, context)?
            && !repaired.is_empty()
        {
            report = Report { repaired: [report.repaired, repaired].concat(), ..check()? };
        }
        let mut lines: Vec<String> = report.repaired.iter().map(|file| format!("{file}: repaired")).collect();
        if report.ok {
            lines.push(success(&report));
            terminal.summary(&report, lines)?;
            return Ok(Outcome::Done);
        }
        lines.extend(report.problems.iter().map(|problem| describe(problem, &report)));
        lines.push(format!("failed: {}", counted(report.problems.len() as u64, "problem")));
        terminal.result(&report, lines)?;
        Ok(Outcome::DataAtFault)
    }
}

fn success(report: &Report) -> String {
    let checked = match report.depth {
        Depth::Quick => "sizes and indexes checked",
        Depth::Full => "every byte checked",
        Depth::Deep => "every byte checked and every sample decoded",
    };
    let (samples, shards) = (counted(report.samples.unwrap_or(0), "sample"), counted(report.shards, "shard"));
    format!("ok: {samples}, {} in {shards}, {checked}", size(report.stored_bytes))
}

fn describe(problem: &Problem, report: &Report) -> String {
    let samples =
        problem.samples.as_ref().map(|samples| format!("samples {}..{}", samples.start, samples.end));
    let version = problem
        .version
        .filter(|_| problem.version != report.version)
        .map(|version| format!("version {version}"))
        .or_else(|| problem.name.as_ref().map(|name| format!("@{name}")));
    let place: Vec<String> = samples.into_iter().chain(version).collect();
    let place = if place.is_empty() { String::new() } else { format!(" ({})", place.join(" of ")) };
    format!("{}{place}: {}", problem.file, problem.message)
}
