//! `verify`: every problem of a dataset, by file and sample range.

mod expect;
mod repair;
mod samples;
mod shards;

use std::collections::HashSet;
use std::ffi::OsStr;
use std::ops::Range;
use std::sync::Arc;

pub(crate) use expect::Expectations;
pub(crate) use repair::repair;
use serde::Serialize;
use shardctl_format::manifest::{CURRENT_FILE, version_file};
use shardctl_format::{Hash, Manifest};
pub(crate) use shards::read_trailer;

use crate::base::error::{Error, ErrorKind, Result};
use crate::dataset::Dataset;
use crate::dataset::versions;
use crate::storage::Context;
use crate::storage::{self, Store};

/// How much is read.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "lowercase")]
pub(crate) enum Depth {
    /// Manifests, sizes, indexes and trailers.
    Quick,
    /// Also every byte against its hash.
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
}

impl Problem {
    fn with_help(file: &str, error: &Error) -> Self {
        let help = error.help().map(|help| format!("; {help}")).unwrap_or_default();
        Self::new(file, format!("{}{help}", error.cause()))
    }

    fn new(file: &str, message: impl Into<String>) -> Self {
        Self { file: file.to_owned(), message: message.into(), samples: None, version: None }
    }
}

/// The keys are those of `--json`.
#[derive(Serialize)]
pub(crate) struct Report {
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
    /// The files that were restored from another copy.
    pub repaired: Vec<String>,
}

/// Damage, as opposed to a failure that keeps us from looking.
fn damage<T>(result: Result<T>) -> Result<Result<T, Error>> {
    match result {
        Err(error) if error.kind() != ErrorKind::Data => Err(error),
        other => Ok(other),
    }
}

/// Checks the version that `location` names, or else every version that is kept.
pub(crate) fn verify(
    location: &OsStr,
    depth: Depth,
    expectations: &Expectations,
    context: &Context,
) -> Result<Report> {
    let (root, wanted) = versions::split(location);
    let store = storage::open(root, context)?;
    let mut report = Report {
        ok: false,
        depth,
        id: None,
        version: None,
        samples: None,
        shards: 0,
        stored_bytes: 0,
        problems: Vec::new(),
        repaired: Vec::new(),
    };
    let newest = match damage(versions::load(store.as_ref(), wanted.as_ref()))? {
        Ok(manifest) => Some(manifest),
        Err(error) => {
            let file = wanted
                .as_ref()
                .and_then(versions::VersionSuffix::number)
                .map_or(CURRENT_FILE.to_owned(), version_file);
            report.problems.push(Problem::with_help(&file, &error));
            // The shards can still be checked against the spare manifest.
            if wanted.is_none() { versions::newest_kept(store.as_ref()).ok().flatten() } else { None }
        }
    };
    if let Some(manifest) = newest {
        let dataset = Dataset::new(context, store.clone(), manifest);
        (report.id, report.version, report.samples) =
            (Some(dataset.manifest().id()), Some(dataset.version()), Some(dataset.len()));
        report.problems.extend(expectations.unmet(&dataset));
        let mut checked = HashSet::new();
        shards::check(&dataset, depth, &mut checked, &mut report)?;
        if depth == Depth::Deep && dataset.manifest().snapshot().is_some() {
            samples::check(&dataset, &mut report.problems)?;
        }
        if wanted.is_none() {
            check_other_versions(&store, dataset.manifest(), &mut checked, &mut report, context)?;
        }
    }
    report.ok = report.problems.is_empty();
    Ok(report)
}

fn check_other_versions(
    store: &Arc<dyn Store>,
    newest: &Manifest,
    checked: &mut HashSet<Hash>,
    report: &mut Report,
    context: &Context,
) -> Result<()> {
    // Damage to the current manifest has been reported.
    if report.problems.iter().all(|problem| problem.file != CURRENT_FILE)
        && let Err(error) = damage(versions::check_newest(store.as_ref(), newest))?
    {
        report.problems.push(Problem::with_help(CURRENT_FILE, &error));
    }
    let kept: Vec<_> = newest.versions().collect();
    for version in kept.iter().rev() {
        let (file, is_newest) = (version_file(version.version), version.hash == newest.hash());
        // A writer that was cut off right after its commit has not made the spare copy.
        if is_newest && store.size(&file)?.is_none() {
            continue;
        }
        match damage(versions::earlier(store.as_ref(), version))? {
            Ok(_) if is_newest => {}
            Ok(manifest) => {
                shards::check(&Dataset::new(context, store.clone(), manifest), report.depth, checked, report)?
            }
            Err(error) => report.problems.push(Problem::new(&file, error.cause())),
        }
    }
    Ok(())
}
