//! `dedup`: a dataset without the samples that repeat an earlier one.
//!
//! The work has four stages, which hand each other files of sorted records: [`sign`] reads the
//! inputs, [`matching`] finds pairs, [`resolve`] decides who stays, and [`write`] reads the inputs
//! again. One machine runs them in turn, as a job of a single task; [`stages`] runs them apart.
//!
//! A *reference* is a sample of `--against`. It is never removed, and only removes inputs.
//! [`search`] looks for the references inside the inputs, and [`passages`] for repeated parts of texts.

mod blind_spots;
mod bloom;
mod chunks;
mod contain;
mod content;
mod examples;
mod matching;
mod named;
mod ngram;
mod normalise;
mod pair;
mod passages;
mod profile;
mod report;
mod resolve;
mod search;
mod sign;
mod sketch;
mod sketches;
mod sources;
mod stages;
mod words;
mod write;

use std::ffi::OsString;
use std::path::PathBuf;
use std::sync::Arc;

use crate::storage::scratch::sort::Runs;
use crate::storage::scratch::work_files::{Scratch, WorkFiles};
use matching::Matched;
pub(crate) use named::dedup_as_name;
pub(crate) use pair::{Relation, Similarity};
pub(crate) use passages::Passages;
use profile::Profile;
use report::Report;
pub(crate) use report::{Against, CutExample, Example, Summary};
use serde_json::json;
use shardctl_format::{Hash, Samples};
use sign::Share;
use sources::Sources;
pub(crate) use stages::{Done, Stage, run_stage};
use write::Bookmark;

use crate::base::batch::Batch;
use crate::base::error::Result;
use crate::base::task::Task;
use crate::base::text::counted;
use crate::dataset::Dataset;
use crate::expr::select::{SeenPaths, checked};
use crate::input::{InputOptions, Inputs, all_records_bad};
use crate::storage::Context;
use crate::write::{Destination, Mode, Run, Settings, ShardOptions, Start};

/// The only task of a run on one machine.
const WHOLE: Task = Task { index: 0, count: 1 };
/// A run that removes more than this has more likely compared the wrong column.
const PLAUSIBLE_FRACTION: f64 = 0.5;
/// Among fewer samples, no rate is a surprise.
const FEW_SAMPLES: u64 = 20;

/// Everything but the samples that decides which of them stay.
#[derive(Clone)]
pub(crate) struct Rules {
    /// The paths of the values to compare. If empty, whole samples are compared.
    pub on: Vec<String>,
    /// The same for the references, if it differs.
    pub against_on: Vec<String>,
    /// Absent if only equal samples match.
    pub threshold: Option<Similarity>,
    pub containment: bool,
    /// Whether an input can only match a reference.
    pub only_against: bool,
    /// How many words in a row an input must share with a reference to be removed.
    pub ngram: Option<usize>,
    pub passages: Option<Passages>,
}

impl Rules {
    /// Whether everything but bytes counts as the text that it is written as.
    pub fn compares_text(&self) -> bool {
        self.threshold.is_some() || self.ngram.is_some()
    }

    fn reference_paths(&self) -> &[String] {
        if self.against_on.is_empty() { &self.on } else { &self.against_on }
    }

    /// The rules by which the references are read.
    fn for_references(&self) -> Self {
        Self { on: self.reference_paths().to_vec(), passages: None, ..self.clone() }
    }

    /// The samples of `batch`. Every pass over the inputs must take the same rows for bad records.
    fn checked(&self, batch: &Batch) -> Result<Samples> {
        let samples = checked(batch)?;
        self.passages.as_ref().map(|passages| passages.texts(&samples)).transpose()?;
        Ok(samples)
    }
}

/// Where the kept samples go.
pub(crate) struct Output {
    pub location: OsString,
    pub mode: Mode,
    pub layout: ShardOptions,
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

    /// Everything that decides which samples stay. The tasks of a job must agree on it.
    fn settings(&self, sources: &Sources) -> Settings {
        let Rules { on, against_on, threshold, containment, only_against, ngram, passages } = &self.rules;
        let fingerprint = |inputs: &Inputs| inputs.fingerprint().map(|fingerprint| fingerprint.short());
        let settings = [
            ("shardctl", json!(env!("CARGO_PKG_VERSION"))),
            ("inputs and input options", json!(fingerprint(&sources.again))),
            ("--against", json!(sources.references.as_ref().map(fingerprint))),
            ("--on", json!(on)),
            ("--against-on", json!(against_on)),
            ("--near --threshold", json!(threshold)),
            ("--no-containment", json!(!containment)),
            ("--only-against", json!(only_against)),
            ("--ngram", json!(ngram)),
            ("--passages", json!(passages.as_ref().map(|passages| passages.shortest))),
        ];
        settings.into_iter().map(|(name, value)| (name.to_owned(), value.to_string())).collect()
    }

    /// Changes whenever the kept samples could, so that a killed run is only continued if it is the same.
    fn fingerprint(&self, sources: &Sources) -> Option<Hash> {
        sources.have_fingerprints().then(|| Hash::of(json!(self.settings(sources)).to_string().as_bytes()))
    }

    /// The layout of `output`, with the parts that the inputs have.
    fn layout(&self, output: &Output, sources: &Sources, context: &Context) -> ShardOptions {
        let is_kept =
            |name: &str| self.options.columns.as_ref().is_none_or(|kept| kept.iter().any(|own| own == name));
        ShardOptions { parts: sources.again.added_parts(is_kept, context), ..output.layout.clone() }
    }

    fn work<'a>(&'a self, context: &'a Context) -> Work<'a> {
        let scratch = Scratch(Arc::new(self.scratch.clone()));
        let memory = usize::try_from(self.memory).unwrap_or(usize::MAX);
        let chosen_columns = self.options.columns.as_deref().unwrap_or_default();
        Work {
            rules: &self.rules,
            options: &self.options,
            chosen_columns,
            work_files: WorkFiles::private(&scratch),
            scratch,
            memory,
            context,
        }
    }
}

/// What every stage needs.
struct Work<'a> {
    rules: &'a Rules,
    options: &'a InputOptions,
    chosen_columns: &'a [String],
    work_files: WorkFiles,
    scratch: Scratch,
    memory: usize,
    context: &'a Context,
}

impl Work<'_> {
    /// Fails if a path of `--on` led nowhere in any of `shares`.
    fn check_paths(&self, shares: &[Share]) -> Result<()> {
        let (inputs, references) = seen_paths(shares);
        inputs.check(&self.rules.on)?;
        references.check(self.rules.reference_paths()).map_err(|error| error.at("--against"))
    }

    /// Adds the counts of `--against` to `summary`, and warns of what the run could not have found.
    fn check_blind_spots(&self, shares: &[Share], summary: &mut Summary) -> Result<()> {
        let (mut inputs, mut references) = (Profile::default(), None::<Profile>);
        for share in shares {
            inputs.add(&share.inputs.profile);
            share
                .references
                .iter()
                .for_each(|signed| references.get_or_insert_default().add(&signed.profile));
        }
        let mut warnings = Vec::new();
        if let Some(references) = &references {
            let Profile { samples, blank, too_short, .. } = *references;
            summary.against = Some(Against { samples, usable: references.usable(), blank, too_short });
            warnings = blind_spots::of_references(self.rules, &inputs, references);
            // A leak that was found shows that the column is not unique.
            warnings.extend(
                blind_spots::of_unique_columns(self.rules, &inputs, references)
                    .filter(|_| summary.leaked == 0),
            );
        }
        self.options.warn_of_each(self.context, warnings)
    }

    fn warn_of_surprises(&self, summary: &Summary) -> Result<()> {
        if summary.samples == 0 {
            self.options.warn(self.context, "the input is empty: it holds no sample")?;
        } else if summary.samples >= FEW_SAMPLES && summary.removed_fraction() > PLAUSIBLE_FRACTION {
            self.options.warn(
                self.context,
                &format!(
                    "{:.0}% of {} are duplicates, which is implausibly many: check that --on names what \
                 tells samples apart, and that no input is given twice",
                    100.0 * summary.removed_fraction(),
                    counted(summary.samples, "sample"),
                ),
            )?;
        }
        Ok(())
    }

    /// The first three stages, as one task.
    fn decide(&self, sources: &Sources, report: Option<&mut Report>) -> Result<(Runs, Summary)> {
        let shares = [self.sign_share(sources, WHOLE)?];
        self.check_paths(&shares)?;
        self.conclude(sources, &shares, &[self.match_part(&shares)?], report)
    }

    /// Resolves what was `matched`, and makes the summary ready to be shown.
    fn conclude(
        &self,
        sources: &Sources,
        shares: &[Share],
        matched: &[Matched],
        report: Option<&mut Report>,
    ) -> Result<(Runs, Summary)> {
        let (removals, mut summary) = self.resolve(shares, matched, report)?;
        if summary.samples == 0 && summary.skipped > 0 {
            return Err(all_records_bad(summary.skipped));
        }
        self.check_blind_spots(shares, &mut summary)?;
        self.warn_of_surprises(&summary)?;
        self.add_excerpts(&mut summary, sources)?;
        Ok((removals, summary))
    }
}

/// The paths that were found in the inputs, and those in the references.
fn seen_paths(shares: &[Share]) -> (SeenPaths, SeenPaths) {
    let (mut inputs, mut references) = (SeenPaths::default(), SeenPaths::default());
    for share in shares {
        inputs.add(&share.inputs.seen);
        share.references.iter().for_each(|signed| references.add(&signed.seen));
    }
    (inputs, references)
}

/// Runs every stage. Gives the new version too, unless this is a dry run or the gate fails.
pub(crate) fn dedup(request: &Request, context: &Context) -> Result<(Summary, Option<Dataset>)> {
    let work = request.work(context);
    let output = request.output.as_ref().filter(|_| !request.dry_run);
    let destination =
        output.map(|output| Destination::open(&output.location, output.mode, context)).transpose()?;
    sources::refuse_overwriting(request)?;
    let mut report = request.report.as_deref().map(Report::create).transpose()?;
    let sources = Sources::discover(request, &work)?;
    let start = destination.zip(output).map(|(destination, output)| {
        Run::start::<Bookmark>(
            destination,
            request.layout(output, &sources, context),
            request.fingerprint(&sources),
        )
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
    let (summary, schema) = match finished {
        Ok(finished) => finished,
        Err(error) => return Err(run.map_or(error.clone(), |run| run.abandon(error))),
    };
    if let Some((run, schema)) = run.zip(schema) {
        dataset = Some(run.publish(schema)?);
    }
    Ok((summary, dataset))
}
