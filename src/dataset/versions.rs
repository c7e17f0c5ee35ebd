//! Finding the manifest of a version.

use shardctl_format::limits::MAX_MANIFEST_BYTES;
use shardctl_format::manifest::{
    CURRENT_FILE, SHARDS_FOLDER, VERSIONS_FOLDER, Version, named_file, version_file,
};
use shardctl_format::{Hash, Manifest};

use super::location::Suffix;
use super::pages;
use crate::base::error::{At, Error, ErrorKind, Result};
use crate::base::text::listed;
use crate::storage::{Revision, Store, missing, unfinished_files};

const REBUILD: &str = "`shardctl index` rebuilds a lost or damaged manifest";

/// The checked manifest in `file`, if there is such a file.
pub(crate) fn read(store: &dyn Store, file: &str) -> Result<Option<(Manifest, Revision)>> {
    let Some(revision) = store.read(file, MAX_MANIFEST_BYTES)? else { return Ok(None) };
    Ok(Some((Manifest::read(revision.bytes.to_vec()).at(store.locate(file))?, revision)))
}

/// The current manifest, if one was published.
pub(crate) fn current(store: &dyn Store) -> Result<Option<(Manifest, Revision)>> {
    read(store, CURRENT_FILE)
        .map_err(|error| if error.kind() == ErrorKind::Data { error.with_help(REBUILD) } else { error })
}

/// Fails if `current` was followed by a later version, as when an old `manifest.json` is copied back.
pub(crate) fn check_newest(store: &dyn Store, current: &Manifest) -> Result<()> {
    let next = current.history().version.saturating_add(1);
    // Some servers refuse a request for a file that they do not have.
    let Ok(Some((later, _))) = read(store, &version_file(next)) else { return Ok(()) };
    let is_still_there =
        || Ok::<_, Error>(self::current(store)?.is_some_and(|now| now.0.hash() == current.hash()));
    if later.history().parent != Some(current.hash()) || !is_still_there()? {
        return Ok(());
    }
    let error = Error::data(format!("this is an old manifest: version {next} was published after it"));
    Err(error.at(store.locate(CURRENT_FILE)).with_help("`shardctl index` puts the newest back"))
}

/// The manifest of a version that the current one lists.
pub(crate) fn earlier(store: &dyn Store, version: &Version) -> Result<Manifest> {
    read_listed(store, &version_file(version.version), version.hash)
}

/// The manifest with this hash, which a name points at.
pub(crate) fn named(store: &dyn Store, hash: Hash) -> Result<Manifest> {
    read_listed(store, &named_file(&hash), hash)
}

fn read_listed(store: &dyn Store, file: &str, hash: Hash) -> Result<Manifest> {
    match read(store, file)? {
        Some((manifest, _)) if manifest.hash() == hash => Ok(manifest),
        Some(_) => {
            Err(Error::data("this is not the manifest that was published as this version")
                .at(store.locate(file)))
        }
        None => Err(missing(store.locate(file))),
    }
}

/// The files that the names in `manifest` need: their manifests, shards and pages.
pub(crate) fn files_of_names(store: &dyn Store, manifest: &Manifest) -> Result<Vec<String>> {
    let mut files = Vec::new();
    for target in manifest.history().names.values() {
        files.extend(pages::files(store, &named(store, target.hash)?)?);
        files.push(named_file(&target.hash));
    }
    Ok(files)
}

/// The version that a file of this name holds.
pub(crate) fn number_of(file: &str) -> Option<u64> {
    let number =
        file.strip_prefix(VERSIONS_FOLDER)?.strip_prefix('/')?.strip_suffix(".json")?.parse().ok()?;
    (version_file(number) == file).then_some(number)
}

/// The versions that have a file in the folder of versions, intact or not, oldest first.
pub(crate) fn numbers(store: &dyn Store) -> Result<Vec<u64>> {
    let mut numbers: Vec<u64> =
        store.list(VERSIONS_FOLDER)?.iter().filter_map(|file| number_of(&file.name)).collect();
    numbers.sort_unstable();
    Ok(numbers)
}

/// The intact manifests in the folder of versions, newest first.
pub(crate) fn kept(store: &dyn Store) -> Result<impl Iterator<Item = Result<Manifest>>> {
    Ok(numbers(store)?.into_iter().rev().filter_map(move |number| match read(store, &version_file(number)) {
        Ok(found) => found
            .map(|(manifest, _)| manifest)
            .filter(|manifest| manifest.history().version == number)
            .map(Ok),
        Err(error) => (error.kind() != ErrorKind::Data).then_some(Err(error)),
    }))
}

/// The first of [`kept`].
pub(crate) fn newest_kept(store: &dyn Store) -> Result<Option<Manifest>> {
    kept(store)?.next().transpose()
}

/// The manifest of the wanted version, or else of the current one.
pub(crate) fn load(store: &dyn Store, wanted: Option<&Suffix>) -> Result<Manifest> {
    let current = current(store).and_then(|current| current.ok_or_else(|| no_manifest(store)));
    let Some(wanted) = wanted else { return Ok(current?.0) };
    let current = match (current, wanted.number()) {
        (Ok((current, _)), _) => current,
        // A version stands on its own when the current manifest is gone.
        (Err(error), Some(number)) if error.kind() == ErrorKind::Data => {
            return Ok(read(store, &version_file(number))?.ok_or(error)?.0);
        }
        (Err(error), _) => return Err(error),
    };
    let names = &current.history().names;
    if let Suffix::Name(name) = wanted {
        let unknown = || {
            Error::usage(format!("there is no name `{name}`"))
                .with_help(format!("the names: {}", listed(names.keys())))
        };
        return named(store, names.get(name).ok_or_else(unknown).at(store.locate(""))?.hash);
    }
    let is_wanted = |version: u64, hash: &Hash| wanted.number() == Some(version) || wanted.is_start_of(hash);
    if is_wanted(current.history().version, &current.hash()) {
        return Ok(current);
    } else if let Some(target) = names.values().find(|target| wanted.is_start_of(&target.hash)) {
        return named(store, target.hash);
    }
    let kept = pages::versions(store, &current)?;
    if let Some(version) = kept.iter().find(|version| is_wanted(version.version, &version.hash)) {
        return earlier(store, version);
    }
    // A job that has opened a name goes on after the name is moved, until `gc` runs.
    if let Ok(Ok(manifest)) = wanted.to_string().parse().map(|hash| named(store, hash)) {
        return Ok(manifest);
    }
    let kept = listed(kept.iter().map(|version| version.version));
    let error = Error::usage(format!("there is no version {wanted}")).at(store.locate(""));
    Err(error.with_help(format!(
        "the versions that are kept: {kept}; `shardctl info` lists their hashes, which are not their ids"
    )))
}

/// Why `store` has no current manifest, as far as that can be told.
pub(crate) fn no_manifest(store: &dyn Store) -> Error {
    let holds = |folder| store.list(folder).is_ok_and(|files| !files.is_empty());
    if holds(VERSIONS_FOLDER) {
        missing(store.locate(CURRENT_FILE)).with_help(REBUILD)
    } else if unfinished_files(store).is_ok_and(|files| !files.is_empty()) {
        let error =
            Error::data("the dataset is unfinished: no version has been published").at(store.locate(""));
        error.with_help(
            "run the command that was writing it again, and it continues; after tasks, run `shardctl index`",
        )
    } else if holds(SHARDS_FOLDER) {
        missing(store.locate(CURRENT_FILE)).with_help(REBUILD)
    } else {
        Error::usage(format!("there is no dataset here: it has no {CURRENT_FILE}")).at(store.locate(""))
    }
}
