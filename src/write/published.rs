//! Whether work is already published, so that running a command again never adds its samples twice.
//!
//! A command can be killed, or lose the store's reply, just after its commit. Each function here
//! tells that from one kind of evidence.

use std::collections::HashSet;

use shardctl_format::manifest::Shard;
use shardctl_format::{Hash, Manifest};

use super::{Destination, FinishedTask, Journal, Mode};
use crate::base::error::Result;
use crate::dataset::Dataset;

/// If the command of `journal` published the current version, gives the bookmark that it ended at.
pub(crate) fn command(destination: &Destination, journal: &Journal) -> Result<Option<serde_json::Value>> {
    let Some(current) = destination.current().map(Dataset::manifest) else { return Ok(None) };
    let is_current = |hash: &Hash| [current.hash(), current.origin()].contains(hash);
    Ok(journal.commit_note()?.filter(|note| is_current(&note.manifest)).map(|note| note.bookmark))
}

/// Whether the destination has the samples of `source`, and is not meant to get them a second time.
pub(crate) fn samples(destination: &Destination, source: &Dataset) -> bool {
    let is_equal = |current: &Dataset| {
        current.content() == source.content()
            && current.id() == source.id()
            && current.columns() == source.columns()
    };
    destination.mode != Mode::Append && destination.current().is_some_and(is_equal)
}

/// Whether a version has the shards of `tasks`. Their records remain if `index` was killed after its
/// commit, or if a second copy of a task finished late.
pub(crate) fn tasks(destination: &Destination, tasks: &[FinishedTask]) -> Result<bool> {
    let Some(current) = destination.current() else { return Ok(false) };
    let all_among = |files: HashSet<String>| {
        tasks.iter().flat_map(|task| &task.snapshot.shards).all(|shard| files.contains(&shard.file()))
    };
    let has_newer_version = tasks.iter().any(|task| task.started_on != destination.origin());
    Ok(all_among(current.snapshot()?.shards.iter().map(Shard::file).collect())
        || has_newer_version && all_among(destination.published_files()?))
}

/// Whether `manifest`, which we set out to commit, is among the destination's versions.
///
/// Two writers that append the same samples make the same manifest, and only one of them may count it
/// as its own. Ours can have arrived unnoticed only if we `have_written` it and another has built on it.
pub(super) fn manifest(destination: &Destination, manifest: &Manifest, have_written: bool) -> Result<bool> {
    let Some(current) = destination.current() else { return Ok(false) };
    Ok(current.versions()?.iter().any(|version| version.hash == manifest.hash())
        && (destination.mode != Mode::Append || (have_written && current.manifest() != manifest)))
}
