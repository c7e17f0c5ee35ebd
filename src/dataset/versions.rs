//! Finding the manifest of a version.

use std::ffi::OsStr;
use std::fmt;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use shardctl_format::Manifest;
use shardctl_format::limits::MAX_MANIFEST_BYTES;
use shardctl_format::manifest::{CURRENT_FILE, SHARDS_FOLDER, VERSIONS_FOLDER, Version, version_file};

use crate::base::error::{At, Error, ErrorKind, Result};
use crate::base::text::listed;
use crate::storage::{Revision, Store, missing, unfinished_files};

const REBUILD: &str = "`shardctl index` rebuilds a lost or damaged manifest";
const SHORTEST_HASH: usize = 8;

/// What follows the `@` in the name of a dataset: a version's number, or the start of its hash.
pub(crate) struct VersionSuffix(String);

impl VersionSuffix {
    pub fn number(&self) -> Option<u64> {
        self.0.parse().ok().filter(|_| self.0.len() < SHORTEST_HASH)
    }

    fn matches(&self, version: &Version) -> bool {
        self.number()
            .map_or_else(|| version.hash.to_string().starts_with(&self.0), |number| number == version.version)
    }
}

impl fmt::Display for VersionSuffix {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

/// The root of a dataset, and the version that its name asks for.
pub(crate) fn split(location: &OsStr) -> (&OsStr, Option<VersionSuffix>) {
    let bytes = location.as_bytes();
    if let Some(at) = memchr::memrchr(b'@', bytes)
        && let Ok(suffix) = str::from_utf8(&bytes[at + 1..])
        && let wanted = VersionSuffix(suffix.to_ascii_lowercase())
        && suffix.bytes().all(|byte| byte.is_ascii_hexdigit())
        && (wanted.number().is_some() || suffix.len() >= SHORTEST_HASH)
        // A folder may have such a name of its own.
        && !Path::new(location).is_dir()
    {
        return (OsStr::from_bytes(&bytes[..at]), Some(wanted));
    }
    (location, None)
}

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
    let file = version_file(version.version);
    match read(store, &file)? {
        Some((manifest, _)) if manifest.hash() == version.hash => Ok(manifest),
        Some(_) => Err(Error::data("this is not the manifest that was published as this version")
            .at(store.locate(&file))),
        None => Err(missing(store.locate(&file))),
    }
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
pub(crate) fn load(store: &dyn Store, wanted: Option<&VersionSuffix>) -> Result<Manifest> {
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
    let found = current.versions().find(|version| wanted.matches(version));
    match found {
        Some(version) if version.hash == current.hash() => Ok(current),
        Some(version) => earlier(store, &version),
        None => {
            let kept = listed(current.versions().map(|version| version.version));
            let error = Error::usage(format!("there is no version {wanted}")).at(store.locate(""));
            Err(error.with_help(format!("the versions that are kept: {kept}; `shardctl info` lists their hashes, which are not their ids")))
        }
    }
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
