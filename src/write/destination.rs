//! The dataset that is being written to, and the one step that changes it.

mod commit;
mod traces;

use std::collections::HashSet;
use std::ffi::OsStr;
use std::sync::{Arc, OnceLock};

use bytes::Bytes;
use shardctl_format::manifest::{CURRENT_FILE, History, Shard, Snapshot, VERSIONS_FOLDER, version_file};
use shardctl_format::{Column, Hash, Manifest, Schema};

use super::reuse::Catalog;
use super::{Layout, Mode};
use crate::base::error::{Error, ErrorKind, Result};
use crate::dataset::Dataset;
use crate::dataset::{pages, versions};
use crate::storage::Context;
use crate::storage::{self, Lock, Revision, Store};

pub(crate) struct Destination {
    pub context: Context,
    pub store: Arc<dyn Store>,
    pub mode: Mode,
    current: Option<(Dataset, Revision)>,
    lock: Option<Lock>,
    /// Of the current version, from when it is first needed.
    catalog: OnceLock<Arc<Catalog>>,
}

impl Destination {
    /// Opens `location` for writing, and keeps other writers out where the store can.
    pub fn open(location: &OsStr, mode: Mode, context: &Context) -> Result<Self> {
        let store = Self::store(location, context)?;
        let lock = store.lock()?;
        Ok(Self { lock, ..Self::inspect(store, mode, context)? })
    }

    /// The store at `location`, which must not name a version.
    pub fn store(location: &OsStr, context: &Context) -> Result<Arc<dyn Store>> {
        let (root, wanted) = versions::split(location);
        let store = storage::open(root, context)?;
        if let Some(version) = wanted {
            let error =
                Error::usage(format!("version {version} cannot be written to: versions never change"));
            return Err(error
                .at(store.locate(""))
                .with_help("leave out the `@`, and a new version is published"));
        }
        if store.folder().is_some_and(|folder| folder.exists() && !folder.is_dir()) {
            return Err(Error::usage("a dataset is a folder, and this is a file").at(store.locate("")));
        }
        Ok(store)
    }

    /// Looks at `store` and changes nothing, as a dry run does.
    pub fn inspect(store: Arc<dyn Store>, mode: Mode, context: &Context) -> Result<Self> {
        let current = versions::current(store.as_ref())?;
        // Starting again at version 1 would overwrite the record of the lost ones.
        if current.is_none() && !store.list(VERSIONS_FOLDER)?.is_empty() {
            return match versions::current(store.as_ref())? {
                Some(_) => Err(lost_race(store.as_ref())),
                None => Err(versions::no_manifest(store.as_ref())),
            };
        }
        current.iter().try_for_each(|(manifest, _)| versions::check_newest(store.as_ref(), manifest))?;
        let current =
            current.map(|(manifest, revision)| (Dataset::new(context, store.clone(), manifest), revision));
        Ok(Self { context: context.clone(), store, mode, current, lock: None, catalog: OnceLock::new() })
    }

    /// Looks again at what is there.
    pub fn refresh(&mut self) -> Result<()> {
        self.adopt(versions::current(self.store.as_ref())?);
        Ok(())
    }

    /// Opens `location` to put back its manifest: `restore` gives the versions, oldest first, to put
    /// in place of a lost or damaged one. Says whether it was called for.
    pub fn recover(
        location: &OsStr,
        context: &Context,
        restore: impl FnOnce(&Arc<dyn Store>) -> Result<Vec<Manifest>>,
    ) -> Result<(Self, bool)> {
        let store = Self::store(location, context)?;
        let lock = store.lock()?;
        let found = store.read(CURRENT_FILE, u64::MAX)?;
        let lost = match found.as_ref().map(|file| Manifest::read(file.bytes.to_vec())) {
            Some(Ok(manifest)) => versions::check_newest(store.as_ref(), &manifest)
                .is_err_and(|error| error.kind() == ErrorKind::Data),
            Some(Err(error)) => matches!(error, shardctl_format::Error::Damaged(_)),
            None => true,
        };
        if lost && let Some((newest, earlier)) = restore(&store)?.split_last() {
            earlier
                .iter()
                .chain([newest])
                .try_for_each(|manifest| commit::put_pages(store.as_ref(), manifest, None))?;
            let bytes = |manifest: &Manifest| Bytes::copy_from_slice(manifest.bytes());
            earlier.iter().try_for_each(|manifest| {
                store.put(&version_file(manifest.history().version), bytes(manifest))
            })?;
            if !store.swap(CURRENT_FILE, found.as_ref(), without_dropped(store.as_ref(), newest)?)? {
                return Err(lost_race(store.as_ref()));
            }
        }
        let destination = Self { lock, ..Self::inspect(store, Mode::Overwrite, context)? };
        destination.keep_current()?;
        Ok((destination, lost))
    }

    /// The version that is there now.
    pub fn current(&self) -> Option<&Dataset> {
        self.current.as_ref().map(|(dataset, _)| dataset)
    }

    pub fn current_hash(&self) -> Option<Hash> {
        self.current().map(|current| current.manifest().hash())
    }

    /// The version that new samples go after.
    pub fn base(&self) -> Option<&Dataset> {
        self.current().filter(|_| self.mode == Mode::Append)
    }

    /// Whether no other writer can be at work.
    pub fn is_locked(&self) -> bool {
        self.lock.is_some()
    }

    /// Fails if there is a dataset and the caller did not say what to do with it.
    pub fn refuse_existing(&self) -> Result<()> {
        match self.current() {
            Some(current) if self.mode == Mode::Refuse => {
                let error =
                    Error::usage(format!("a dataset already exists here, at version {}", current.version()));
                Err(error
                    .at(self.store.locate(""))
                    .with_help("--append adds to it and --overwrite replaces it; both keep the old version"))
            }
            _ => Ok(()),
        }
    }

    /// The blocks that the new version may point at, and the salt for its own shards.
    pub(super) fn reusable(&self, layout: &Layout) -> Result<(Arc<Catalog>, Option<Hash>)> {
        // The same samples would make the very same shards, and a bucket would keep those that it has.
        let salt = self.current_hash();
        if !layout.reuse {
            return Ok((Arc::default(), salt));
        }
        let catalog = if self.mode == Mode::Append { Arc::default() } else { self.catalog()? };
        Ok((catalog.clone(), salt.filter(|_| catalog.hides_damage && self.store.folder().is_none())))
    }

    fn catalog(&self) -> Result<Arc<Catalog>> {
        Ok(match (self.catalog.get(), self.current()) {
            (Some(catalog), _) => catalog.clone(),
            (None, Some(current)) => {
                let catalog = Arc::new(Catalog::of(current)?);
                self.catalog.get_or_init(|| catalog).clone()
            }
            (None, None) => Arc::default(),
        })
    }

    /// The shards of the current version that cannot be trusted.
    pub fn damaged_shards(&self) -> Result<Vec<Shard>> {
        let catalog = self.catalog()?;
        Ok(catalog
            .shards
            .iter()
            .zip(&catalog.sound)
            .filter(|(_, sound)| !**sound)
            .map(|(shard, _)| shard.clone())
            .collect())
    }

    /// Says that shards were put back since they were last looked at.
    pub fn forget_damage(&mut self) {
        self.catalog.take();
    }

    /// The manifest of the next version, which holds `snapshot`.
    pub fn next_manifest(&self, snapshot: Snapshot) -> Result<Manifest> {
        let snapshot = match self.base() {
            Some(base) => {
                let mut whole = base.snapshot()?.clone();
                whole.append(&snapshot)?;
                whole
            }
            None => snapshot,
        };
        Ok(Manifest::new(snapshot, History::after(self.current().map(Dataset::manifest)))?)
    }

    /// Makes sure that the current version has its copy among the versions.
    pub fn keep_current(&self) -> Result<()> {
        let Some(current) = self.current() else { return Ok(()) };
        let file = version_file(current.version());
        let kept = match versions::read(self.store.as_ref(), &file) {
            Err(error) if error.kind() == ErrorKind::Data => false,
            copy => copy?.is_some_and(|(copy, _)| copy.hash() == current.manifest().hash()),
        };
        if !kept {
            self.store.put(&file, Bytes::copy_from_slice(current.manifest().bytes()))?;
        }
        Ok(())
    }

    /// The files of the shards of every kept version.
    pub fn published_shards(&self) -> Result<HashSet<String>> {
        let Some(current) = self.current() else { return Ok(HashSet::new()) };
        let store = self.store.as_ref();
        let mut files = HashSet::from_iter(pages::files(store, current.manifest())?);
        for version in &current.manifest().history().earlier {
            files.extend(pages::files(store, &versions::earlier(store, version)?)?);
        }
        Ok(files)
    }
}

/// The current manifest for `spare`, which still lists the versions that were collected after it.
fn without_dropped(store: &dyn Store, spare: &Manifest) -> Result<Bytes> {
    let first = versions::numbers(store)?.first().copied().unwrap_or(0);
    let mut collection = spare.collection();
    if spare.versions().any(|version| version.version < first) {
        collection.oldest = first;
    }
    collection.running = false;
    Ok(if collection.oldest > 0 { spare.restated(collection) } else { spare.bytes().to_vec() }.into())
}

fn lost_race(store: &dyn Store) -> Error {
    let error = Error::new(
        ErrorKind::Conflict,
        "another writer published a version first, so this one was not published",
    );
    error
        .at(store.locate(""))
        .with_help("look at what it wrote with `shardctl info`, then run the command again")
}

/// Fails if samples of `later` would turn a column of `earlier` into JSON text. Readers of the
/// earlier samples would then get other values, so that takes a deliberate `--schema`.
pub(crate) fn check_extension(earlier: &Schema, later: &Schema) -> Result<()> {
    for column in &later.columns {
        let Some(before) = earlier.column(&column.name) else { continue };
        let keeps_its_kind = |joined: Column| !joined.is_json() || before.is_json() || before.is_null();
        if !keeps_its_kind(before.join(column)?) {
            let name = &column.name;
            let error =
                Error::data(format!("column `{name}` is {column} here, but {before} in the samples before"));
            return Err(
                error.with_help(format!("--schema casts it to {before}, or makes the whole column json"))
            );
        }
    }
    Ok(())
}
