use std::ffi::OsString;
use std::path::PathBuf;

use indicatif::HumanCount;

use super::markdown::{Markdown, MarkdownFlag, code, mark};
use super::terminal::Terminal;
use super::{Outcome, values};
use crate::base::error::Result;
use crate::base::observer::Observer;
use crate::base::text::{counted, listed, size};
use crate::commands::verify::{
    Depth, Expectations, Gate, GateReport, Problem, Report, repair, repair_from_parity, verify,
};
use crate::input::schema_file;
use crate::storage::Context;
use crate::storage::scratch::work_files::Scratch;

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
    /// Fail unless this SQL condition is true for every sample; null fails. It can be repeated
    #[arg(long, value_name = "EXPR", allow_hyphen_values = true)]
    expect: Vec<String>,
    /// Fail if two samples have the same values in these columns. It can be repeated
    #[arg(long, value_name = "A,B")]
    expect_unique: Vec<String>,
    /// Fail unless every value is a PNG, JPEG or WebP that decodes, or other media with a valid header
    #[arg(long, value_delimiter = ',', value_name = "COLUMN")]
    expect_media: Vec<String>,
    /// Fail a gate that could not have failed, in place of a warning
    #[arg(long)]
    strict: bool,
    /// About the most memory for the gates. An image fails if it takes over a quarter of it
    #[arg(long, value_parser = values::size, value_name = "SIZE", default_value = "1GiB")]
    memory: u64,
    /// The folder in which --expect-unique sorts [default: $TMPDIR, or /tmp]
    #[arg(long, value_name = "DIR")]
    scratch: Option<PathBuf>,
    #[command(flatten)]
    markdown: MarkdownFlag,
    /// Restore what is damaged or missing from the dataset's parity, and check again
    #[arg(long)]
    repair: bool,
    /// Restore what is damaged or missing from this copy of the dataset or from parity, and check again
    #[arg(long, value_name = "DATASET")]
    repair_from: Option<OsString>,
}

impl Verify {
    pub fn run(self, context: &Context, terminal: &Terminal) -> Result<Outcome> {
        self.markdown.clone().around("verify", context, terminal, |page| self.check(page, context, terminal))
    }

    fn check(self, page: &mut Markdown, context: &Context, terminal: &Terminal) -> Result<Outcome> {
        let depth = match (self.quick, self.deep) {
            (true, _) => Depth::Quick,
            (_, true) => Depth::Deep,
            _ => Depth::Full,
        };
        let schema = self.expect_schema.as_deref().map(schema_file::read).transpose()?;
        let gates = (self.expect.into_iter().map(Gate::Expect))
            .chain(self.expect_unique.into_iter().map(Gate::ExpectUnique))
            .chain(self.expect_media.into_iter().map(Gate::ExpectMedia));
        let expectations = Expectations {
            samples: self.expect_samples,
            id: self.expect_id,
            schema,
            gates: gates.collect(),
            strict: self.strict,
            memory: self.memory,
            scratch: Scratch(self.scratch.unwrap_or_else(std::env::temp_dir).into()),
        };
        let check = || verify(&self.dataset, depth, &expectations, context);
        let mut report = check()?;
        let restore = |report: &Report| -> Result<Vec<String>> {
            let other = self.repair_from.as_ref();
            let copied = other
                .map(|other| repair(&self.dataset, other, report, context))
                .transpose()?
                .unwrap_or_default();
            if copied.is_empty() { repair_from_parity(&self.dataset, report, context) } else { Ok(copied) }
        };
        // A restored manifest can bring more damage to light, and a restored shard lets parity restore others.
        while (self.repair || self.repair_from.is_some())
            && report.problems.iter().any(|problem| problem.gate.is_none())
            && let repaired = restore(&report)?
            && !repaired.is_empty()
        {
            let earlier = std::mem::replace(&mut report, check()?).repaired;
            report.repaired = [earlier, repaired].concat();
        }
        advise(&report, self.repair || self.repair_from.is_some(), terminal);
        let mut lines: Vec<String> = report.repaired.iter().map(|file| format!("{file}: repaired")).collect();
        for gate in &report.gates {
            gate.warning.iter().for_each(|warning| terminal.warn(&format!("{}: {warning}", gate.gate)));
            lines.push(format!("{}: {}", gate.gate, gate.outcome));
            lines.extend(details(gate).iter().map(|line| format!("  {line}")));
        }
        lines.extend(other_problems(&report));
        write_markdown(&report, page);
        if report.ok {
            lines.push(format!("ok: {}", extent(&report)));
            terminal.summary(&report, lines)?;
            return Ok(Outcome::Done);
        }
        lines.push(format!("failed: {}", counted(report.problems.len() as u64, "problem")));
        terminal.result(&report, lines)?;
        Ok(Outcome::DataAtFault)
    }
}

/// What parity could do for the dataset.
fn advise(report: &Report, has_repaired: bool, terminal: &Terminal) {
    let has_loss = report
        .problems
        .iter()
        .any(|problem| problem.file.ends_with(".shard") || problem.file.ends_with(".parity"));
    match &report.unprotected {
        Some(shards) if !shards.is_empty() => terminal.warn(&format!(
            "there is no parity for {}, which `shardctl protect` adds: {}",
            counted(shards.len() as u64, "shard"),
            listed(shards)
        )),
        None if has_loss && has_repaired => {
            terminal.note("only a shard that has parity, or that another copy has, can be repaired")
        }
        _ => {}
    }
    if has_loss && !has_repaired && report.unprotected.is_some() {
        terminal.note("--repair restores what the parity covers");
    }
}

fn write_markdown(report: &Report, page: &mut Markdown) {
    let verdict = if report.ok {
        "passed".into()
    } else {
        format!("failed with {}", counted(report.problems.len() as u64, "problem"))
    };
    page.heading(Some(report.ok), &format!("{}: {verdict}", code(&report.place)));
    if let Some((version, id)) = report.version.zip(report.id) {
        page.paragraph(&format!("Version {version}, id `{:.16}`: {}.", id.to_string(), extent(report)));
    }
    for gate in &report.gates {
        let mark = if gate.ok && gate.warning.is_some() { "⚠️" } else { mark(gate.ok) };
        let line = format!("{mark} {} {}", code(&gate.gate.to_string()), gate.outcome);
        page.item(&line, details(gate));
    }
    page.block(other_problems(report).chain(report.repaired.iter().map(|file| format!("{file}: repaired"))));
}

/// Why its first samples fail, and how media were checked.
fn details(gate: &GateReport) -> Vec<String> {
    let causes = gate.tally.failures.chunk_by(|a, b| a.cause == b.cause).map(|alike| {
        let noun = if alike.len() == 1 { "sample" } else { "samples" };
        format!("{noun} {}: {}", listed(alike.iter().map(|failure| failure.sample)), alike[0].cause)
    });
    let formats = [("decoded whole", &gate.tally.decoded), ("checked by header only", &gate.tally.by_header)];
    let formats = formats.into_iter().filter(|(_, counts)| !counts.is_empty()).map(|(how, counts)| {
        format!(
            "{how}: {}",
            listed(counts.iter().map(|(format, count)| format!("{} {format}", HumanCount(*count))))
        )
    });
    causes.chain(formats).collect()
}

/// Those that are not the failure of one of `report.gates`.
fn other_problems(report: &Report) -> impl Iterator<Item = String> {
    report.problems.iter().filter(|problem| problem.gate.is_none()).map(|problem| describe(problem, report))
}

/// How much was checked.
fn extent(report: &Report) -> String {
    let checked = match report.depth {
        Depth::Quick => "sizes and indexes checked",
        Depth::Full => "every byte checked",
        Depth::Deep => "every byte checked and every sample decoded",
    };
    let (samples, shards) = (counted(report.samples.unwrap_or(0), "sample"), counted(report.shards, "shard"));
    format!("{samples}, {} in {shards}, {checked}", size(report.stored_bytes))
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
