//! `verify`: every problem of a dataset, by file and sample range.

mod expect;
mod gates;
mod media;
mod pages;
mod parity;
mod repair;
mod samples;
mod shards;
mod unique;

use std::collections::{BTreeSet, HashSet};
use std::ffi::OsStr;
use std::ops::Range;

pub(crate) use expect::Expectations;
use gates::Gates;
pub(crate) use gates::{Gate, GateReport};
pub(crate) use parity::repair_from_parity;
pub(crate) use repair::repair;
use serde::Serialize;
use shardctl_format::Hash;
use shardctl_format::manifest::{CURRENT_FILE, Named, named_file, version_file};
pub(crate) use shards::read_trailer;

use crate::base::error::{Error, Result, damage};
use crate::dataset::location::{self, Suffix};
use crate::dataset::{Dataset, versions};
use crate::storage::{self, Context};

/// The files of the shards and pages that have been looked at.
type Checked = HashSet<String>;

/// How much is read.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "lowercase")]
pub(crate) enum Depth {
    /// Manifests, sizes, indexes and trailers.
    Quick,
    /// Also every byte against its hash.
    #[default]
    Full,
    /// Also every sample, decoded and against the dataset id.
    Deep,
}

/// Something that is wrong. The keys are those of `--json`.
#[derive(Serialize)]
pub(crate) struct Problem {
    /// Its path within the dataset.
    pub file: String,
    pub message: String,
    /// The samples that cannot be read because of it, in the version below.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub samples: Option<Range<u64>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub version: Option<u64>,
    /// In place of the version, if it is one that only a name keeps.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub name: Option<String>,
    /// If a gate failed, its position among the report's gates.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub gate: Option<usize>,
}

impl Problem {
    fn with_help(file: &str, error: &Error) -> Self {
        let help = error.help().map(|help| format!("; {help}")).unwrap_or_default();
        Self::new(file, format!("{}{help}", error.cause()))
    }

    fn new(file: &str, message: impl Into<String>) -> Self {
        Self {
            file: file.to_owned(),
            message: message.into(),
            samples: None,
            version: None,
            name: None,
            gate: None,
        }
    }
}

/// The keys are those of `--json`.
#[derive(Default, Serialize)]
pub(crate) struct Report {
    /// The dataset, as messages name it.
    #[serde(skip)]
    pub place: String,
    pub ok: bool,
    pub depth: Depth,
    /// These three are absent if no manifest could be read.
    pub id: Option<Hash>,
    pub version: Option<u64>,
    pub samples: Option<u64>,
    /// How many shards were checked, in all versions, and their sizes.
    pub shards: u64,
    pub stored_bytes: u64,
    pub problems: Vec<Problem>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub gates: Vec<GateReport>,
    /// The files that were restored from parity or from another copy.
    pub repaired: Vec<String>,
    /// If a whole dataset with parity was checked: the shards that have none.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub unprotected: Option<Vec<String>>,
    /// The paths of the shards that have been checked.
    #[serde(skip)]
    shard_files: BTreeSet<String>,
}

/// Checks the version that `location` names, or else every version that is kept and every name.
pub(crate) fn verify(
    location: &OsStr,
    depth: Depth,
    expectations: &Expectations,
    context: &Context,
) -> Result<Report> {
    let (root, version) = location::resolve(location, context);
    let store = storage::open(root, context)?;
    let mut report = Report { place: store.locate(""), depth, ..Report::default() };
    let newest = match damage(versions::load(store.as_ref(), version.as_ref()))? {
        Ok(manifest) => Some(manifest),
        Err(error) => {
            let file =
                version.as_ref().and_then(Suffix::number).map_or(CURRENT_FILE.to_owned(), version_file);
            report.problems.push(Problem::with_help(&file, &error));
            // The shards can still be checked against the spare manifest.
            if version.is_none() { versions::newest_kept(store.as_ref()).ok().flatten() } else { None }
        }
    };
    if let Some(manifest) = newest {
        let dataset = Dataset::new(context, store.clone(), manifest).without_parity();
        (report.id, report.version, report.samples) =
            (Some(dataset.manifest().id()), Some(dataset.version()), Some(dataset.len()));
        let gates = Gates::new(&dataset, expectations)?;
        report.problems.extend(expectations.unmet(&dataset));
        let mut checked = HashSet::new();
        shards::check(&dataset, &mut checked, &mut report)?;
        if depth == Depth::Deep && dataset.manifest().snapshot().is_some() {
            samples::check(&dataset, &mut report.problems)?;
        }
        if dataset.manifest().snapshot().is_some() {
            gates.check(expectations, &mut report)?;
        }
        if let Some(Suffix::Name(name)) = &version {
            report
                .problems
                .iter_mut()
                .for_each(|problem| problem.name = problem.version.take().map(|_| name.clone()));
        } else if version.is_none() {
            check_names(&dataset, &mut checked, &mut report)?;
            check_other_versions(&dataset, &mut checked, &mut report)?;
            parity::check(&dataset, &mut report)?;
        }
    }
    report.ok = report.problems.is_empty();
    Ok(report)
}

fn check_names(dataset: &Dataset, checked: &mut Checked, report: &mut Report) -> Result<()> {
    for (name, target) in &dataset.manifest().history().names {
        let before = report.problems.len();
        match damage(versions::named(dataset.store().as_ref(), target.hash))? {
            Ok(manifest) if Named::from(&manifest) == *target => {
                shards::check(&dataset.at(manifest), checked, report)?
            }
            Ok(_) => report.problems.push(Problem::new(
                CURRENT_FILE,
                "a name does not state the id and the samples that it points at",
            )),
            Err(error) => report.problems.push(Problem::new(&named_file(&target.hash), error.cause())),
        }
        report.problems[before..]
            .iter_mut()
            .for_each(|problem| (problem.version, problem.name) = (None, Some(name.clone())));
    }
    Ok(())
}

fn check_other_versions(dataset: &Dataset, checked: &mut Checked, report: &mut Report) -> Result<()> {
    let (store, newest) = (dataset.store(), dataset.manifest());
    // Damage to the current manifest has been reported.
    if report.problems.iter().all(|problem| problem.file != CURRENT_FILE || problem.gate.is_some())
        && let Err(error) = damage(versions::check_newest(store.as_ref(), newest))?
    {
        report.problems.push(Problem::with_help(CURRENT_FILE, &error));
    }
    // Damage to the pages that list them has been reported too.
    let kept = damage(dataset.versions())?.unwrap_or_default();
    for version in kept.iter().rev() {
        let (file, is_newest) = (version_file(version.version), version.hash == newest.hash());
        // A writer that was cut off right after its commit has not made the spare copy.
        if is_newest && store.size(&file)?.is_none() {
            continue;
        }
        match damage(versions::earlier(store.as_ref(), version))? {
            Ok(_) if is_newest => {}
            Ok(manifest) => shards::check(&dataset.at(manifest), checked, report)?,
            Err(error) => report.problems.push(Problem::new(&file, error.cause())),
        }
    }
    Ok(())
}
