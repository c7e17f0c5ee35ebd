//! The gates on what the samples hold: `--expect`, `--expect-unique` and `--expect-media`. They share one pass.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex};

use arrow_schema::SchemaRef;
use indicatif::HumanCount;
use serde::Serialize;
use shardctl_format::manifest::CURRENT_FILE;
use shardctl_format::{Samples, Schema};

use super::media::MediaCheck;
use super::samples::map_intact;
use super::unique::{Key, Repeats};
use super::{Expectations, Problem, Report};
use crate::base::error::{At, Result, damage};
use crate::base::process::lock;
use crate::base::text::{counted, listed};
use crate::dataset::Dataset;
use crate::expr::filter::{BoundFilter, Filter};
use crate::expr::select::{SeenPaths, at_path, columns_of_paths, select};
use crate::read::{self, OpenPiece, Wanted};

/// How many of the samples that fail a gate are named.
const NAMED_SAMPLES: usize = 10;

/// A gate as it was asked for, with the flag's value. The keys are those of `--json`.
#[derive(Clone, Serialize)]
#[serde(tag = "gate", content = "argument", rename_all = "kebab-case")]
pub(crate) enum Gate {
    Expect(String),
    ExpectUnique(String),
    ExpectMedia(String),
}

impl Gate {
    fn flag(&self) -> &'static str {
        match self {
            Self::Expect(_) => "--expect",
            Self::ExpectUnique(_) => "--expect-unique",
            Self::ExpectMedia(_) => "--expect-media",
        }
    }
}

impl std::fmt::Display for Gate {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self {
            // A long condition may be written on several lines.
            Self::Expect(text) => {
                write!(f, "{} \"{}\"", self.flag(), Vec::from_iter(text.lines().map(str::trim)).join(" "))
            }
            Self::ExpectUnique(text) | Self::ExpectMedia(text) => write!(f, "{} {text}", self.flag()),
        }
    }
}

/// How a gate went. The keys are those of `--json`.
#[derive(Serialize)]
pub(crate) struct GateReport {
    #[serde(flatten)]
    pub gate: Gate,
    pub ok: bool,
    /// Such as "fails for 3 of 12 samples". It holds none of the user's text.
    #[serde(skip)]
    pub outcome: String,
    /// Fewer than the dataset's samples if some are damaged.
    pub checked: u64,
    #[serde(flatten)]
    pub tally: Tally,
    /// Why it, or a part of it, could not have failed.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub warning: Option<String>,
}

/// What one gate found in some samples.
#[derive(Default, Serialize)]
pub(crate) struct Tally {
    pub failed: u64,
    /// The first few.
    pub failures: Vec<Failure>,
    /// For each format, how many values were decoded whole, and how many passed by their headers alone.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub decoded: BTreeMap<&'static str, u64>,
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub by_header: BTreeMap<&'static str, u64>,
}

#[derive(Serialize)]
pub(crate) struct Failure {
    pub sample: u64,
    pub cause: String,
}

impl Tally {
    /// Counts a sample that fails, in any order.
    pub(super) fn fail(&mut self, sample: u64, cause: impl FnOnce() -> String) {
        self.failed += 1;
        let at = self.failures.partition_point(|failure| failure.sample < sample);
        if at < NAMED_SAMPLES {
            self.failures.insert(at, Failure { sample, cause: cause() });
            self.failures.truncate(NAMED_SAMPLES);
        }
    }

    /// Adds what was found in later samples.
    fn append(&mut self, later: Self) {
        self.failed += later.failed;
        self.failures.extend(later.failures.into_iter().take(NAMED_SAMPLES - self.failures.len()));
        for (counts, more) in [(&mut self.decoded, later.decoded), (&mut self.by_header, later.by_header)] {
            more.into_iter().for_each(|(format, count)| *counts.entry(format).or_default() += count);
        }
    }
}

/// The gates of one run, bound to a dataset.
pub(super) struct Gates {
    gates: Vec<(Gate, Check)>,
    dataset: Dataset,
    /// The columns that any gate names, in plain types.
    columns: Schema,
    arrow: SchemaRef,
    media: MediaCheck,
}

enum Check {
    Condition(Arc<BoundFilter>),
    Unique(Paths),
    Media(Paths),
}

struct Paths {
    paths: Vec<String>,
    seen: Mutex<SeenPaths>,
}

impl Gates {
    /// Fails for a gate that cannot work, so that this is known before the dataset is read.
    pub fn new(dataset: &Dataset, expectations: &Expectations) -> Result<Arc<Self>> {
        let (mut gates, mut all) = (Vec::new(), Vec::new());
        for gate in &expectations.gates {
            let of = |paths: Vec<&str>| Paths {
                paths: paths.into_iter().map(str::to_owned).collect(),
                seen: Mutex::default(),
            };
            let check = match gate {
                Gate::Expect(text) => {
                    Check::Condition(Filter::of_flag(gate.flag(), text)?.bind(dataset.columns()).at(gate)?)
                }
                Gate::ExpectUnique(paths) => Check::Unique(of(paths.split(',').collect())),
                Gate::ExpectMedia(path) => Check::Media(of(vec![path])),
            };
            let paths = match &check {
                Check::Condition(bound) => &bound.filter.paths,
                Check::Unique(own) | Check::Media(own) => &own.paths,
            };
            columns_of_paths(dataset.columns(), paths).at(gate)?;
            all.extend(paths.iter().cloned());
            gates.push((gate.clone(), check));
        }
        let columns = columns_of_paths(dataset.columns(), &all)?.plain();
        let media = MediaCheck::new(dataset, expectations.memory);
        let gates =
            Arc::new(Self { gates, dataset: dataset.clone(), arrow: columns.to_arrow(), columns, media });
        if !gates.gates.is_empty() {
            // A wrong type mostly shows in the first sample. Damage is reported later, with its file.
            let own = gates.clone();
            let mut first =
                read::map_pieces(dataset, gates.wanted(), 0..dataset.len().min(1), move |piece| {
                    own.judge(&piece)
                });
            _ = damage(first.next().transpose())?;
        }
        Ok(gates)
    }

    /// Large values come as handles, since a length or a header needs few of their chunks, or none.
    fn wanted(&self) -> Wanted {
        Wanted::columns_as_handles(self.dataset.outline(), &self.columns)
    }

    /// For each gate, what it finds in `piece`. Whether a key repeats is known only at the end.
    fn judge(&self, piece: &OpenPiece) -> Result<Vec<(Tally, Vec<Key>)>> {
        let samples = Samples::from_batch(&piece.to_batch(&self.columns, &self.arrow)?)?.0;
        let numbers = piece.piece.samples();
        let judge = |(gate, check): &(Gate, Check)| {
            let (mut tally, mut keys) = (Tally::default(), Vec::new());
            let values = |own: &Paths| {
                let mut seen = SeenPaths::default();
                select(&samples, &own.paths, &mut seen).inspect(|_| lock(&own.seen).add(&seen))
            };
            match check {
                Check::Condition(bound) => {
                    for (sample, holds) in numbers.clone().zip(&bound.apply_to(&samples, numbers.start)?) {
                        if holds != Some(true) {
                            tally.fail(sample, || {
                                format!("it is {}", if holds.is_some() { "false" } else { "null" })
                            });
                        }
                    }
                }
                Check::Unique(own) => keys = Repeats::keys(&values(own)?, numbers.clone())?,
                Check::Media(own) => {
                    // Unlike `values`, this keeps the column's name, which a large value is opened by.
                    let named = values(own).and_then(|_| at_path(&samples, &own.paths[0]))?;
                    tally = self.media.check(named, numbers.clone()).at(gate)?;
                }
            }
            Ok((tally, keys))
        };
        self.gates.iter().map(judge).collect()
    }

    /// Adds their outcomes to `report`. The samples that its problems concern are left out.
    pub fn check(self: &Arc<Self>, expectations: &Expectations, report: &mut Report) -> Result<()> {
        if self.gates.is_empty() {
            return Ok(());
        }
        let (dataset, own, mut checked) = (&self.dataset, self.clone(), 0);
        let unique = self.gates.iter().filter(|(_, check)| matches!(check, Check::Unique(_))).count() as u64;
        let start = |(_, check): &(Gate, Check)| {
            let repeats = matches!(check, Check::Unique(_)).then(|| {
                Repeats::new(&expectations.scratch, expectations.memory / 8 / unique, &dataset.context().pool)
            });
            Ok((Tally::default(), repeats.transpose()?))
        };
        let mut totals = self.gates.iter().map(start).collect::<Result<Vec<_>>>()?;
        dataset.context().observer.begin("gates", None);
        let judge = move |piece: &OpenPiece| Ok((piece.piece.samples(), own.judge(piece)?));
        map_intact(dataset, self.wanted(), &mut report.problems, judge, |(samples, found)| {
            checked += samples.end - samples.start;
            for ((total, repeats), (tally, keys)) in totals.iter_mut().zip(found) {
                total.append(tally);
                repeats.as_mut().map_or(Ok(()), |repeats| repeats.add(keys))?;
            }
            Ok(())
        })?;
        for ((gate, check), (tally, repeats)) in self.gates.iter().zip(totals) {
            let tally = repeats.map_or(Ok(tally), Repeats::finish)?;
            match check {
                // The key that no sample had may be in a damaged one.
                _ if checked < dataset.len() => Ok(()),
                Check::Condition(bound) => bound.check_paths(),
                Check::Unique(own) | Check::Media(own) => lock(&own.seen).check(&own.paths),
            }
            .at(gate)?;
            let warning = blind_spot(check, &tally, dataset.len());
            let (all, failed) = (counted(checked, "sample"), HumanCount(tally.failed));
            let failure = match tally.failed {
                0 if checked < dataset.len() => {
                    Some(format!("holds for {all}, and the others cannot be read"))
                }
                0 if expectations.strict && warning.is_some() => Some("fails under --strict".to_owned()),
                0 => None,
                _ => Some(format!("fails for {failed} of {all}")),
            };
            if let Some(failure) = &failure {
                let first = listed(tally.failures.iter().map(|failure| failure.sample));
                let first = if tally.failed > 0 { format!("; the first: {first}") } else { String::new() };
                let problem = Problem::new(CURRENT_FILE, format!("{gate}: {failure}{first}"));
                report.problems.push(Problem { gate: Some(report.gates.len()), ..problem });
            }
            let (ok, outcome) = (failure.is_none(), failure.unwrap_or_else(|| format!("holds for {all}")));
            report.gates.push(GateReport { gate: gate.clone(), ok, outcome, checked, tally, warning });
        }
        Ok(())
    }
}

/// Why a gate, or a part of it, could not have failed.
fn blind_spot(check: &Check, tally: &Tally, samples: u64) -> Option<String> {
    let cause = match check {
        _ if samples == 0 => "there is no sample to check",
        Check::Condition(bound) => {
            return bound.filter.constant.as_ref().filter(|_| tally.failed == 0).map(|part| {
                let hint = if part.contains('\'') { "; single quotes mark text, not a column" } else { "" };
                format!("`{part}` could not have failed, since it names no column{hint}")
            });
        }
        Check::Unique(_) if samples == 1 => "there is only one sample",
        Check::Media(_) if tally.failed == 0 && tally.decoded.is_empty() && tally.by_header.is_empty() => {
            "every list is empty"
        }
        _ => return None,
    };
    Some(format!("it could not have failed: {cause}"))
}
