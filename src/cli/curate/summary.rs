//! What the curating commands tell a person.

use std::time::Instant;

use indicatif::HumanCount;
use shardctl_format::manifest::Names;

use crate::base::text::{counted, listed, size};
use crate::commands::curate::{Curated, Erased, Matches};
use crate::storage::Context;

pub(in crate::cli) fn describe(curated: &Curated, started: Instant) -> Vec<String> {
    let state = match (curated.new_version, curated.dry_run) {
        (true, true) => "would be at",
        (true, false) => "is at",
        (false, _) => "is unchanged, at",
    };
    let mut lines = vec![
        format!(
            "{} {state} version {} ({:.2} s)",
            curated.place,
            curated.version,
            started.elapsed().as_secs_f64()
        ),
        format!("id        {}", curated.id),
        format!("samples   {} of {}", HumanCount(curated.samples), HumanCount(curated.source_samples)),
        format!("written   {}", size(curated.written_bytes)),
    ];
    lines.extend(curated.matches.iter().map(
        |Matches { keys, matched_samples, unmatched_keys, unmatched_samples, .. }| {
            let (keys, samples) =
                (counted(keys - unmatched_keys, "key"), counted(*matched_samples, "sample"));
            format!(
                "matched   {keys} with {samples}; {} and {} have no match",
                counted(*unmatched_keys, "key"),
                counted(*unmatched_samples, "sample")
            )
        },
    ));
    lines.extend((!curated.names.is_empty()).then(|| "names".to_owned()));
    lines.extend(describe_names(&curated.names));
    lines
}

pub(in crate::cli) fn describe_names(names: &Names) -> impl Iterator<Item = String> {
    let width = names.keys().map(String::len).max().unwrap_or(0);
    names.iter().map(move |(name, target)| {
        format!("  @{name:width$}  id {}  {}", target.id.short(), counted(target.samples, "sample"))
    })
}

pub(super) fn describe_erased(erased: &Erased, started: Instant) -> Vec<String> {
    let mut lines = describe(&erased.curated, started);
    lines.extend((!erased.changed_ids.is_empty()).then(|| "changed ids".to_owned()));
    for changed in &erased.changed_ids {
        let name = changed.name.as_ref().map_or("current".to_owned(), |name| format!("@{name}"));
        let removed = (changed.removed_samples > 0)
            .then(|| format!(", without {}", counted(changed.removed_samples, "sample")));
        lines.push(format!(
            "  {name}  {} is now {}{}",
            changed.old_id.short(),
            changed.id.short(),
            removed.unwrap_or_default()
        ));
    }
    lines.push(format!(
        "dropped   {}",
        listed(erased.dropped_versions.iter().map(|number| format!("@{number}")))
    ));
    if !erased.curated.dry_run {
        lines.push(format!(
            "deleted   {}, and {} from the cache",
            counted(erased.deleted_files, "file"),
            counted(erased.evicted_blocks, "block")
        ));
    }
    lines
}

/// `wants_all` says whether a sample without a key is worth a warning too.
pub(super) fn warn_of_unmatched(matches: Option<&Matches>, wants_all: bool, context: &Context) {
    let Some(matches) = matches else { return };
    if matches.unmatched_keys > 0 {
        let (count, examples) =
            (counted(matches.unmatched_keys, "key"), listed(&matches.unmatched_key_examples));
        context.observer.warn(&format!("no sample was found for {count} of the input, such as {examples}"));
    }
    if matches.unmatched_samples > 0 && wants_all {
        let (count, examples) =
            (counted(matches.unmatched_samples, "sample"), listed(&matches.unmatched_sample_examples));
        context.observer.warn(&format!(
            "the input has no row for {count}, such as {examples}, so the new columns are null there"
        ));
    }
}
