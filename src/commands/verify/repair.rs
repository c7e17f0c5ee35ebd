//! Restoring damaged files from another copy. Only bytes with the right hash are ever put in place.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::ffi::OsStr;

use bytes::Bytes;
use shardctl_format::manifest::{CURRENT_FILE, PAGES_FOLDER, Shard, Version, version_file};
use shardctl_format::shard::HEADER;
use shardctl_format::{Hash, Manifest};

use super::pages::read_checked;
use super::{Problem, Report};
use crate::base::error::{At, Error, Result, damage};
use crate::base::parallel::look_ahead;
use crate::dataset::{Dataset, location, pages, versions};
use crate::read;
use crate::storage::{Context, Store, shard_files};
use crate::write::{copy_shards, recover, store_checked};

/// Restores what it can of the files that `report` finds fault with, and gives their names.
pub(crate) fn repair(
    location: &OsStr,
    other: &OsStr,
    report: &Report,
    context: &Context,
) -> Result<Vec<String>> {
    let (root, other) = (location::resolve(location, context).0, Dataset::open_in(other, context)?);
    let (destination, was_lost) = recover(root, context, |store| lost_manifest(store.as_ref(), &other))?;
    let Some(current) = destination.current() else { return Ok(Vec::new()) };
    let mut repaired: Vec<String> = was_lost.then(|| CURRENT_FILE.to_owned()).into_iter().collect();
    let store = destination.store.as_ref();
    let faulty: BTreeMap<&String, &Problem> =
        report.problems.iter().map(|problem| (&problem.file, problem)).collect();
    for (file, problem) in faulty.into_iter().filter(|(file, _)| !report.repaired.contains(file)) {
        let number = problem.version.or(versions::number_of(file));
        let version = damage(current.versions())?
            .unwrap_or_default()
            .into_iter()
            .find(|known| Some(known.version) == number);
        let named = problem.name.as_ref().and_then(|name| current.manifest().history().names.get(name));
        let manifest = match (version, named) {
            _ if file.starts_with(&format!("{PAGES_FOLDER}/")) => None,
            (Some(version), _) if *file == version_file(version.version) => None,
            (Some(version), _) => Some(manifest_of(&version, current.manifest(), store)?),
            (None, Some(named)) => Some(versions::named(store, named.hash)?),
            (None, None) => continue,
        };
        let restored = match (manifest, version.filter(|version| *file == version_file(version.version))) {
            (Some(manifest), _) => {
                let Some(shard) =
                    pages::shards(store, &manifest)?.into_iter().find(|shard| shard.file() == *file)
                else {
                    continue;
                };
                restore_shard(store, &shard, &other)
            }
            (None, Some(version)) => manifest_of(&version, current.manifest(), other.store().as_ref())
                .and_then(|manifest| store.put(file, Bytes::copy_from_slice(manifest.bytes()))),
            (None, None) => {
                read_checked(other.store().as_ref(), file).and_then(|bytes| store.put(file, bytes))
            }
        };
        match damage(restored)? {
            Ok(()) => repaired.push(file.clone()),
            Err(error) => context.observer.warn(&format!("{file} cannot be repaired: {error}")),
        }
    }
    Ok(repaired)
}

/// The other copy's manifest, if what is left in `store` shows that it is the lost one.
fn lost_manifest(store: &dyn Store, other: &Dataset) -> Result<Vec<Manifest>> {
    let shards = &other.snapshot()?.shards;
    let is_here = |shard: Option<&Shard>| {
        shard.map_or(Ok(false), |shard| store.size(&shard.file()).map(|size| size.is_some()))
    };
    let fits = match versions::newest_kept(store)? {
        Some(spare) => spare.hash() == other.manifest().hash(),
        None => is_here(shards.first())? || is_here(shards.last())?,
    };
    if fits && !shows_later_version(store, other)? {
        // Its pages are made again from what it has loaded.
        return other.versions().map(|_| vec![other.manifest().clone()]);
    }
    let error = Error::data("the manifest is lost, and nothing shows that the other copy's is the same");
    Err(error.at(store.locate(CURRENT_FILE)).with_help("`shardctl index` rebuilds it; then repair again"))
}

/// Whether `store` has a manifest or a shard that no version of `other` accounts for.
fn shows_later_version(store: &dyn Store, other: &Dataset) -> Result<bool> {
    if versions::numbers(store)?.into_iter().any(|number| number > other.version()) {
        return Ok(true);
    }
    let mut known = HashSet::new();
    known.extend(versions::files_of_names(other.store().as_ref(), other.manifest())?);
    for version in other.versions()? {
        for holder in [other.store().as_ref(), store] {
            let manifest = manifest_of(&version, other.manifest(), holder);
            if let Ok(files) = damage(manifest.and_then(|manifest| pages::files(holder, &manifest)))? {
                known.extend(files);
                break;
            }
        }
    }
    Ok(shard_files(store)?.iter().any(|file| !known.contains(&file.name)))
}

fn manifest_of(version: &Version, current: &Manifest, store: &dyn Store) -> Result<Manifest> {
    if version.hash == current.hash() { Ok(current.clone()) } else { versions::earlier(store, version) }
}

fn restore_shard(store: &dyn Store, shard: &Shard, other: &Dataset) -> Result<()> {
    let observer = &other.context().observer;
    observer.begin("repairing", Some(shard.size));
    match damage(copy_shards(other, store, std::slice::from_ref(shard), observer))? {
        // The other copy may lay out the same blocks in other shards, or be damaged elsewhere.
        Err(_) if damage(patch_shard(store, shard, other))?.unwrap_or(false) => Ok(()),
        copied => copied,
    }
}

/// Writes `shard` again from its own intact blocks, and equal blocks of `other`. Says whether those were enough.
fn patch_shard(store: &dyn Store, shard: &Shard, other: &Dataset) -> Result<bool> {
    let file = shard.file();
    let entries =
        shard.index().read(&store.fetch(&file, shard.index().range()).wait()?).at(store.locate(&file))?;
    let mut spares: HashMap<Hash, _> = entries.iter().map(|entry| (entry.info.checksum, None)).collect();
    for block in read::blocks(other).chain(read::chunks(other)) {
        let Ok(block) = damage(block)? else { continue };
        spares
            .entry(block.entry.info.checksum)
            .and_modify(|spare| *spare = Some((block.shard.position, block.entry.bytes())));
    }
    let fetches = entries
        .iter()
        .map(|entry| Ok((entry.info.stored_bytes.into(), (entry, store.fetch(&file, entry.bytes())))));
    let blocks = look_ahead(store.tuning().look_ahead, fetches).map(|fetch| {
        let (entry, fetch) = fetch?;
        let bytes = fetch.wait()?;
        match spares[&entry.info.checksum].clone().filter(|_| entry.info.check(&bytes).is_err()) {
            Some((position, range)) => other.store().fetch(&other.shard(position)?.file(), range).wait(),
            None => Ok(bytes),
        }
    });
    let ending = store.fetch(&file, shard.index_offset..shard.size).wait();
    let bytes = [Ok(Bytes::from_static(HEADER))].into_iter().chain(blocks).chain([ending]);
    store_checked(store, shard, bytes, other.context().observer.clone())
}
