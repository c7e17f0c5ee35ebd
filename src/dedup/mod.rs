//! `dedup`: a dataset without the samples that repeat an earlier one.
//!
//! The work has four stages, which hand each other files of sorted records: [`sign`] reads the
//! inputs, [`matching`] finds pairs, [`resolve`] decides who stays, and [`write`] reads the inputs
//! again. One machine runs them in turn, as a run of a single task.

mod contain;
mod content;
mod examples;
mod matching;
mod normalise;
mod pair;
mod report;
mod resolve;
mod select;
mod shelf;
mod sign;
mod sketch;
mod sketches;
mod sort;
mod sources;
mod table;
mod write;

use std::ffi::OsString;
use std::path::PathBuf;
use std::sync::Arc;

pub(crate) use pair::{Relation, Similarity};
use report::Report;
pub(crate) use report::{Example, Summary};
use serde::Serialize;
use shardctl_format::Hash;
use shelf::{Scratch, Shelf};
use sign::Share;
use sort::Runs;
use sources::Sources;
use write::Bookmark;

use crate::context::Context;
use crate::error::Result;
use crate::input::InputOptions;
use crate::read::Dataset;
use crate::text::counted;
use crate::write::{Destination, Layout, Mode, Run, Start};

/// A run that removes more than this has more likely compared the wrong column.
const PLAUSIBLE_FRACTION: f64 = 0.5;
/// Among fewer samples, no rate is a surprise.
const FEW_SAMPLES: u64 = 20;

/// Everything but the samples that decides which of them stay.
#[derive(Serialize)]
pub(crate) struct Rules {
    /// The paths of the values to compare. None stands for the whole sample.
    pub on: Vec<String>,
    /// The same for the references, if it differs.
    pub against_on: Vec<String>,
    /// Absent if only equal samples match.
    pub threshold: Option<Similarity>,
    pub containment: bool,
    /// Whether an input can only match a reference.
    pub only_against: bool,
}

impl Rules {
    fn reference_paths(&self) -> &[String] {
        if self.against_on.is_empty() { &self.on } else { &self.against_on }
    }
}

/// Where the kept samples go.
pub(crate) struct Output {
    pub location: OsString,
    pub mode: Mode,
    pub layout: Layout,
}

pub(crate) struct Request {
    pub inputs: Vec<OsString>,
    pub references: Vec<OsString>,
    pub options: InputOptions,
    pub rules: Rules,
    pub output: Option<Output>,
    pub dry_run: bool,
    pub report: Option<PathBuf>,
    pub max_duplicates: Option<f64>,
    pub memory: u64,
    pub scratch: PathBuf,
}

impl Request {
    /// Whether too many samples are duplicates for the run to go on.
    pub fn fails_gate(&self, summary: &Summary) -> bool {
        self.max_duplicates.is_some_and(|most| summary.removed_fraction() > most)
    }

    /// Stands for the kept samples, if the inputs can tell when they change.
    fn stamp(&self, sources: &Sources) -> Option<Hash> {
        Some(Hash::of(serde_json::json!([self.rules, sources.stamp()?]).to_string().as_bytes()))
    }

    fn work<'a>(&'a self, context: &'a Context) -> Work<'a> {
        let scratch = Scratch(Arc::new(self.scratch.clone()));
        let memory = usize::try_from(self.memory).unwrap_or(usize::MAX);
        Work { rules: &self.rules, shelf: Shelf::private(&scratch), scratch, memory, context }
    }
}

/// What every stage needs.
struct Work<'a> {
    rules: &'a Rules,
    shelf: Shelf,
    scratch: Scratch,
    memory: usize,
    context: &'a Context,
}

impl Work<'_> {
    /// Fails if a path of `--on` led nowhere in any of `shares`.
    fn check_paths(&self, shares: &[Share]) -> Result<()> {
        let (mut inputs, mut references) = (select::Met::default(), select::Met::default());
        for share in shares {
            inputs.add(&share.inputs.met);
            share.references.iter().for_each(|signed| references.add(&signed.met));
        }
        inputs.check(&self.rules.on)?;
        references.check(self.rules.reference_paths()).map_err(|error| error.at("--against"))
    }

    fn warn_of_surprises(&self, summary: &Summary) {
        let observer = &self.context.observer;
        if summary.samples == 0 {
            observer.warn("the input is empty: it holds no sample");
        } else if summary.samples >= FEW_SAMPLES && summary.removed_fraction() > PLAUSIBLE_FRACTION {
            observer.warn(&format!(
                "{:.0}% of {} are duplicates, which is implausibly many: check that --on names what \
                 tells samples apart, and that no input is given twice",
                100.0 * summary.removed_fraction(),
                counted(summary.samples, "sample"),
            ));
        }
    }

    /// The first three stages, as one task.
    fn decide(&self, sources: &Sources, report: Option<&mut Report>) -> Result<(Runs, Summary)> {
        let shares = [self.sign_share(sources, 0, 1)?];
        self.check_paths(&shares)?;
        let pairs = self.find_pairs(&shares)?;
        let (removals, mut summary) = self.resolve(&shares, &[pairs], report)?;
        self.warn_of_surprises(&summary);
        self.add_excerpts(&mut summary.examples, sources)?;
        Ok((removals, summary))
    }
}

/// Runs every stage. Gives the new version too, unless this is a dry run or the gate fails.
pub(crate) fn dedup(request: &Request, context: &Context) -> Result<(Summary, Option<Dataset>)> {
    let work = request.work(context);
    let output = request.output.as_ref().filter(|_| !request.dry_run);
    let destination =
        output.map(|output| Destination::open(&output.location, output.mode, context)).transpose()?;
    let mut report = sources::open_report(request)?;
    let sources = Sources::discover(request, &work)?;
    let start = destination.zip(output).map(|(destination, output)| {
        Run::start::<Bookmark>(destination, output.layout.clone(), request.stamp(&sources))
    });
    let (mut run, bookmark, mut dataset) = match start.transpose()? {
        Some(Start::Writing(run, bookmark)) => (Some(run), bookmark.unwrap_or_default(), None),
        Some(Start::Published(dataset, end)) => (None, end, Some(dataset)),
        None => (None, Bookmark::default(), None),
    };
    let finished = work.decide(&sources, report.as_mut()).and_then(|(removals, summary)| {
        let schema = match run.as_mut().filter(|_| !request.fails_gate(&summary)) {
            Some(run) => Some(work.write_kept(&sources.again, summary.samples, &removals, bookmark, run)?),
            None => None,
        };
        sources.check_unchanged(request, &work)?;
        report.map_or(Ok(()), Report::finish)?;
        Ok((summary, schema))
    });
    let (summary, schema) = match (finished, &mut run) {
        (Ok(finished), _) => finished,
        (Err(error), run) => return Err(run.take().map_or(error.clone(), |run| run.abandon(error))),
    };
    if let Some((run, schema)) = run.zip(schema) {
        dataset = Some(run.publish(schema)?);
    }
    Ok((summary, dataset))
}
