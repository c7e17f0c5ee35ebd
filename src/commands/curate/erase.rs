//! `remove --erase`: a takedown. Afterwards no file of the dataset or of this machine's cache has what was removed.

use std::collections::{HashMap, HashSet};

use serde::Serialize;
use shardctl_format::manifest::{History, Named, Snapshot};
use shardctl_format::track::Holds;
use shardctl_format::{Bitmap, Content, Hash, Manifest};

use super::choose::{Chooser, Criterion};
use super::{CurateOptions, Curated, Curation, Matches, drop_columns};
use crate::base::error::{Error, ErrorKind, Result, damage};
use crate::commands::gc::{self, GcOptions};
use crate::commands::verify::read_trailer;
use crate::dataset::{Dataset, location, pages, versions};
use crate::read::unknown_column;
use crate::storage::cache::{CacheOptions, Eviction};
use crate::storage::{Context, shard_files};
use crate::write::{
    Publication, entries_of, leave_trace_of_curation, live_rows, publish, scrub, tainted_shards,
};

/// Shows that an erasure was cut off. Its samples may be gone from every version, and still lie in a file.
const UNDER_WAY: &str = ".shardctl-unfinished/erasing";

/// That nothing was found must not be taken as proof that no file has it.
const UNSEARCHED: &str = "what no kept version has cannot be searched, and may still be stored; \
    `shardctl gc --compact --keep 1 --grace 0s` deletes it";

pub(crate) enum Erasure {
    Samples(Criterion),
    Columns(Vec<String>),
}

/// The keys are those of `--json`.
#[derive(Serialize)]
pub(crate) struct Erased {
    #[serde(flatten)]
    pub curated: Curated,
    pub changed_ids: Vec<ChangedId>,
    pub dropped_versions: Vec<u64>,
    pub deleted_files: u64,
    pub evicted_blocks: u64,
}

#[derive(Serialize)]
pub(crate) struct ChangedId {
    /// Null for the current version.
    pub name: Option<String>,
    pub old_id: Hash,
    pub id: Hash,
    pub removed_samples: u64,
}

/// The current version or a name, before and after.
struct Kept {
    name: Option<String>,
    old: Dataset,
    new: Snapshot,
}

pub(crate) fn erase(
    erasure: &Erasure,
    options: CurateOptions,
    cache: &CacheOptions,
    context: &Context,
) -> Result<Erased> {
    if location::resolve(&options.location, context).1.is_some() {
        return Err(Error::usage("--erase concerns the whole dataset").with_help("leave out the `@`"));
    }
    let curation = Curation::open(options.clone(), context)?;
    let named = curation.source.named()?.into_iter().map(|(name, dataset)| (Some(name), dataset));
    let versions = Vec::from_iter([(None, curation.source.clone())].into_iter().chain(named));
    let (mut kept, matches, is_found) = match erasure {
        Erasure::Samples(criterion) => without_samples(criterion, versions, &curation)?,
        Erasure::Columns(columns) => without_columns(columns, versions, &curation)?,
    };
    let store = curation.destination.store.clone();
    if !is_found && store.stat(UNDER_WAY)?.is_none() {
        let unmet = Error::data("no sample meets the condition, so there is nothing to erase");
        let error = matches.iter().try_for_each(Matches::check).err().unwrap_or(unmet);
        context.observer.warn(UNSEARCHED);
        return Err(error);
    }
    warn_of_other_holders(&kept, context)?;
    let changed = kept.iter().filter(|kept| kept.new.id() != kept.old.manifest().id()).map(
        |Kept { name, old, new }| ChangedId {
            name: name.clone(),
            old_id: old.manifest().id(),
            id: new.id(),
            removed_samples: old.len() - new.content.samples(),
        },
    );
    let changed_ids = Vec::from_iter(changed);
    let dropped_versions = curation.source.versions()?.iter().map(|version| version.version).collect();

    store.put(UNDER_WAY, Default::default())?;
    let rewritten_bytes = wipe(&mut kept, &curation)?;
    let published = publish(&curation.destination, publication(kept, &curation)?)?;
    let mut curated = Curated { matches, ..curation.report(published.manifest(), [], true) };
    curated.names = published.manifest().history().names.clone();
    let mut erased = Erased { curated, changed_ids, dropped_versions, deleted_files: 0, evicted_blocks: 0 };
    if options.dry_run {
        erased.curated.written_bytes += rewritten_bytes;
        return Ok(erased);
    }
    let was_collected =
        erased.dropped_versions.first() != Some(&1) || curation.destination.gc_state().round > 0;
    erased.evicted_blocks = evict(&published, was_collected, cache, context)?;
    // The collector takes the lock itself.
    let (version, names) = (published.version(), erased.curated.names.clone());
    drop((curation, published, store));
    erased.deleted_files =
        gc::collect(&options.location, GcOptions::erasing_before(version), context)?.deleted_files;
    // A name that was set just before the old shards went may have kept them.
    if Dataset::open_in(&options.location, context)?.manifest().history().names != names {
        let error =
            Error::conflict("another writer changed a name meanwhile, which may still have what was erased");
        return Err(error.at(&erased.curated.place).with_help("run the command again"));
    }
    Ok(erased)
}

/// Gives each of `versions` without the samples, how keys matched, and whether the samples are anywhere.
fn without_samples(
    criterion: &Criterion,
    versions: Vec<(Option<String>, Dataset)>,
    curation: &Curation,
) -> Result<(Vec<Kept>, Option<Matches>, bool)> {
    let chooser = criterion.prepare(criterion.inputs(curation.context())?.as_ref(), curation)?;
    let (mut kept, mut of_current) = (Vec::new(), None);
    for (name, old) in versions {
        let (left, matches) = chooser.choose(&old, 0..old.len(), true).map_err(|error| match &name {
            Some(name) if error.kind() == ErrorKind::Usage => {
                let error = Error::usage(format!("the samples cannot be looked for in `{name}`: {}", error.cause()));
                error.with_help("choose them by a column that every name has, or delete that name with `shardctl tag --delete`")
            }
            _ => error,
        })?;
        of_current = of_current.or(matches);
        kept.push(Kept { name, new: left.snapshot(&old)?, old });
    }
    let is_found = is_anywhere(&chooser, &kept, curation)?;
    if let Chooser::Keys(keys) = &chooser {
        of_current = of_current.map(|matches| keys.with_keys_so_far(matches)).transpose()?;
    }
    Ok((kept, of_current, is_found))
}

/// Whether `chooser` means a sample that was just removed, one of an earlier version, or a row that is still stored
/// and no sample any more. It looks on until every key has been found.
fn is_anywhere(chooser: &Chooser, kept: &[Kept], curation: &Curation) -> Result<bool> {
    let has_one = |version: Result<Dataset>| match version
        .and_then(|version| chooser.choose(&version, 0..version.len(), false))
    {
        Err(error) if matches!(error.kind(), ErrorKind::Data | ErrorKind::Usage) => Ok(false),
        chosen => chosen.map(|(subset, _)| subset.len() > 0),
    };
    let hidden = kept.iter().filter(|kept| kept.new.selection.is_some()).map(|Kept { old, new, .. }| {
        let (mut stored, rows) = (new.clone(), Bitmap::of_range(0..new.rows()).without(&new.selected()));
        stored.contents_mut().for_each(|content| *content = Content::unknown(rows.len()));
        stored.select(rows);
        stored.ancestors.clear();
        // Wiped rows have no stored hash.
        stored.set_tracks(
            stored
                .spans_by_track()
                .into_iter()
                .filter(|(track, _)| track.role.holds != Holds::Hashes)
                .collect(),
        );
        old.view(stored)
    });
    let mut is_found = kept.iter().any(|kept| kept.new.content.samples() < kept.old.len());
    let (mut others, lacks_keys) = (
        hidden.chain(earlier_versions(curation)?),
        || matches!(chooser, Chooser::Keys(keys) if !keys.is_all_matched()),
    );
    while (!is_found || lacks_keys())
        && let Some(version) = others.next()
    {
        is_found |= has_one(version)?;
    }
    Ok(is_found)
}

/// The newest first.
fn earlier_versions(curation: &Curation) -> Result<impl Iterator<Item = Result<Dataset>>> {
    let source = &curation.source;
    let earlier = source.versions()?.into_iter().rev().skip(1).filter(|version| !version.names_only);
    Ok(earlier.map(|version| Ok(source.at(versions::earlier(source.store().as_ref(), &version)?))))
}

/// As [`without_samples`], for columns.
fn without_columns(
    columns: &[String],
    versions: Vec<(Option<String>, Dataset)>,
    curation: &Curation,
) -> Result<(Vec<Kept>, Option<Matches>, bool)> {
    let mut known = HashSet::new();
    for version in
        versions.iter().map(|(_, version)| version.clone()).chain(earlier_versions(curation)?.flatten())
    {
        known.extend(version.columns().columns.iter().map(|column| column.name.clone()));
        if columns.iter().all(|name| known.contains(name)) {
            break;
        }
    }
    if let Some(unknown) = columns.iter().find(|name| !known.contains(*name))
        && curation.destination.store.stat(UNDER_WAY)?.is_none()
    {
        curation.context().observer.warn(UNSEARCHED);
        return Err(unknown_column(
            unknown,
            curation.source.columns().columns.iter().map(|column| column.name.as_str()),
        ));
    }
    let without = |(name, old): (Option<String>, Dataset)| {
        let has_any = columns.iter().any(|name| old.columns().column(name).is_some());
        let new =
            if has_any { drop_columns::without(&old, columns, curation)? } else { old.snapshot()?.clone() };
        Ok(Kept { name, old, new })
    };
    Ok((versions.into_iter().map(without).collect::<Result<_>>()?, None, true))
}

/// Each version is searched by its own values, so one may keep a row that another has lost.
fn warn_of_other_holders(kept: &[Kept], context: &Context) -> Result<()> {
    let (mut removed, left) =
        (HashMap::<Hash, Bitmap>::new(), Vec::from_iter(kept.iter().map(|kept| live_rows(&kept.new))));
    for (kept, left) in kept.iter().zip(&left).filter(|(kept, _)| kept.new.content.samples() < kept.old.len())
    {
        for (shard, rows) in live_rows(kept.old.snapshot()?) {
            removed
                .entry(shard)
                .or_default()
                .insert_all(&rows.without(left.get(&shard).unwrap_or(&Bitmap::default())));
        }
    }
    for (kept, left) in kept.iter().zip(&left) {
        let keeps_some = |(shard, rows): (&Hash, &Bitmap)| {
            left.get(shard).is_some_and(|left| rows.without(left).len() < rows.len())
        };
        if removed.iter().any(keeps_some) {
            let holder = kept.name.as_ref().map_or("the current version".into(), |name| format!("`{name}`"));
            context.observer.warn(&format!(
                "{holder} keeps some of these samples, since they do not match there; choose them by a key that never changed"
            ));
        }
    }
    Ok(())
}

/// Wipes what none of `kept` has out of their shards. Gives the sizes of the shards that this takes.
fn wipe(kept: &mut [Kept], curation: &Curation) -> Result<u64> {
    // In a dry run, the shards that are new were never stored.
    let is_readable = |kept: &&Kept| !curation.options.dry_run || kept.new.schema == *kept.old.columns();
    let views = kept.iter().filter(is_readable).map(|kept| kept.old.view(kept.new.clone()));
    let tainted = tainted_shards(&views.collect::<Result<Vec<_>>>()?)?;
    if !curation.options.dry_run {
        scrub(
            &tainted,
            &mut Vec::from_iter(kept.iter_mut().map(|kept| &mut kept.new)),
            &curation.destination,
        )?;
    }
    Ok(tainted.iter().map(|tainted| tainted.shard.size).sum())
}

fn publication(kept: Vec<Kept>, curation: &Curation) -> Result<Publication> {
    let (mut history, mut named, mut current) =
        (curation.destination.next_history()?, Vec::new(), Snapshot::default());
    for Kept { name, old, mut new } in kept {
        // A shard without a span may hold anything.
        new.drop_unused_shards();
        let Some(name) = name else {
            current = new;
            continue;
        };
        let manifest = Manifest::new(new, History::alone(old.version()))?;
        history.names.insert(name, Named::from(&manifest));
        named.push(manifest);
    }
    leave_trace_of_curation(&curation.destination, &mut current)?;
    let mut publication = Publication::from(Manifest::new(current, history)?);
    // A name that was set meanwhile could have the samples.
    (publication.named, publication.is_exclusive) = (named, true);
    Ok(publication)
}

/// Removes from the caches the blocks of every shard that `current` and its names do not need. Counts them.
fn evict(current: &Dataset, was_collected: bool, options: &CacheOptions, context: &Context) -> Result<u64> {
    let (mut eviction, store) = (Eviction::new(options, context)?, current.store().as_ref());
    // Nothing leads to the blocks of a shard that was deleted, and they may hold the samples too.
    if was_collected {
        eviction.clear(store)?;
    }
    if eviction.is_done() {
        return Ok(eviction.removed);
    }
    let needed =
        [pages::files(store, current.manifest())?, versions::files_of_names(store, current.manifest())?];
    let needed = HashSet::<_>::from_iter(needed.into_iter().flatten());
    for file in shard_files(store)?.into_iter().filter(|file| !needed.contains(&file.name)) {
        let entries = read_trailer(store, &file.name, file.size).and_then(|trailer| {
            let mut shard = trailer.shard(file.size, Hash::of(&[]));
            shard.name = file.name.rsplit('/').next().unwrap_or_default().to_owned();
            shard.check()?;
            Ok((entries_of(store, &shard)?, shard))
        });
        match damage(entries)? {
            Ok((entries, shard)) => eviction.remove(&shard, &entries)?,
            Err(error) => context.observer.warn(&format!(
                "{error}, so the cache may keep its blocks; `shardctl cache clear` removes them"
            )),
        }
    }
    Ok(eviction.removed)
}
