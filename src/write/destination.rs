//! The dataset that is being written to, as the writer found it.

use std::collections::HashSet;
use std::ffi::OsStr;
use std::sync::Arc;

use shardctl_format::manifest::{CURRENT_FILE, Collection, History, Snapshot, VERSIONS_FOLDER, version_file};
use shardctl_format::{Column, Hash, Manifest, Schema, shard};

use super::Mode;
use crate::base::error::{At, Error, Result};
use crate::dataset::location::{self, Suffix};
use crate::dataset::{Dataset, pages, refuse_own_files, versions};
use crate::storage::{self, Context, Lock, Metered, Revision, Store};

#[derive(Clone)]
pub(crate) struct Destination {
    pub context: Context,
    pub store: Arc<dyn Store>,
    pub mode: Mode,
    /// Held where the store has locks and the caller asked for one. No other writer is then at work.
    pub lock: Option<Lock>,
    /// The current version and its `manifest.json`. `None` before the first version.
    current: Option<(Dataset, Revision)>,
}

impl Destination {
    /// The store at `location`, which must not name a version.
    pub fn store(location: &OsStr, context: &Context) -> Result<Arc<dyn Store>> {
        storage::refuse_hub(location)?;
        let (root, version) = match location::resolve(location, context) {
            // Unless it is a name already, this is a new dataset with an `@` in its own name.
            (root, Some(Suffix::Name(name))) if !has_name(root, &name, context) => (location, None),
            resolved => resolved,
        };
        let store = storage::open(root, context)?;
        if let Some(version) = version {
            let error =
                Error::usage(format!("version {version} cannot be written to: versions never change"));
            return Err(error
                .at(store.locate(""))
                .with_help("leave out the `@`, and a new version is published"));
        }
        if store.obstacle("").is_some_and(|found| !found.is_dir()) {
            return Err(Error::usage("a dataset is a folder, and this is a file").at(store.locate("")));
        }
        if context.store_options.storage_class.is_some() && !store.has_storage_classes() {
            return Err(
                Error::usage("--storage-class is for buckets, and this is a folder").at(store.locate(""))
            );
        }
        refuse_own_files(root, context).map(|()| store)
    }

    /// Opens `location` for writing, and keeps other writers out where the store can.
    pub fn open(location: &OsStr, mode: Mode, context: &Context) -> Result<Self> {
        let store = Self::store(location, context)?;
        if let (root, Some(Suffix::Name(name))) = location::resolve(location, context) {
            let (place, root) = (store.locate(""), storage::open(root, context)?.locate(""));
            context.observer.warn(&format!(
                "{place} becomes a dataset of its own, and not a version of {root}; `shardctl tag` gives a version the name {name}"
            ));
        }
        let lock = store.lock()?;
        Ok(Self { lock, ..Self::inspect(store, mode, context)? })
    }

    /// As [`Self::open`] without the lock, for dry runs and tasks. It changes nothing.
    pub fn inspect(store: Arc<dyn Store>, mode: Mode, context: &Context) -> Result<Self> {
        let destination =
            Self { context: context.clone(), store, mode, lock: None, current: None }.reread()?;
        let store = destination.store.as_ref();
        match destination.current() {
            Some(current) => {
                current.manifest().check_writable().at(store.locate(CURRENT_FILE))?;
                versions::check_newest(store, current.manifest())?;
            }
            None if store.list(VERSIONS_FOLDER)?.is_empty() => {}
            None if versions::current(store)?.is_some() => return Err(lost_race(store)),
            // Starting again at version 1 would overwrite the record of the lost versions.
            None => return Err(versions::no_manifest(store)),
        }
        Ok(destination)
    }

    /// The same, with a meter on what is written. In a dry run nothing is.
    pub fn metered(self, is_dry_run: bool) -> (Self, Arc<Metered>) {
        let meter = Metered::new(self.store.clone(), is_dry_run);
        (Self { store: meter.clone(), ..self }, meter)
    }

    /// The same destination as it is now. Another writer or `gc` may have changed it.
    pub fn reread(&self) -> Result<Self> {
        let (context, store) = (self.context.clone(), self.store.clone());
        let current = versions::current(store.as_ref())?
            .map(|(manifest, revision)| (Dataset::new(&context, store.clone(), manifest), revision));
        Ok(Self { context, store, mode: self.mode, lock: self.lock.clone(), current })
    }

    /// Replaces `manifest.json`, unless it has changed since it was read. Says whether it did.
    pub fn swap_manifest(&self, bytes: Vec<u8>) -> Result<bool> {
        self.store.swap(CURRENT_FILE, self.current.as_ref().map(|(_, revision)| revision), bytes.into())
    }

    /// Whether the store would have let `published` replace a manifest that had changed. The same condition is
    /// tried on its spare copy, where it must fail, and where no harm is done if it does not.
    pub(super) fn ignores_conditions(&self, published: &Manifest) -> Result<bool> {
        let (name, stale) =
            (version_file(published.history().version), self.current.as_ref().map(|(_, revision)| revision));
        self.store.ignores_conditions(&name, stale, published.bytes().to_vec().into())
    }

    pub fn current(&self) -> Option<&Dataset> {
        self.current.as_ref().map(|(dataset, _)| dataset)
    }

    pub fn current_hash(&self) -> Option<Hash> {
        self.current().map(|current| current.manifest().hash())
    }

    /// See [`Manifest::origin`].
    pub fn origin(&self) -> Option<Hash> {
        self.current().map(|current| current.manifest().origin())
    }

    /// What `gc` has noted in `manifest.json`.
    pub fn gc_state(&self) -> Collection {
        self.current().map(|current| current.manifest().collection()).unwrap_or_default()
    }

    /// The version that new samples are appended to, if they are.
    pub fn base(&self) -> Option<&Dataset> {
        self.current().filter(|_| self.mode == Mode::Append)
    }

    /// Fails if there is a dataset and the caller did not say what to do with it.
    pub fn refuse_existing(&self) -> Result<()> {
        let Some(current) = self.current().filter(|_| self.mode == Mode::Refuse) else { return Ok(()) };
        let error = Error::usage(format!("a dataset already exists here, at version {}", current.version()));
        let help = "--append adds to it and --overwrite replaces it; both keep the old version";
        Err(error.at(self.store.locate("")).with_help(help))
    }

    /// `run`, as the last shard says it of a run that is written here.
    pub(super) fn placed(&self, mut run: shard::Run) -> shard::Run {
        run.appended_to = self.base().map(|base| base.manifest().id());
        run
    }

    /// The manifest of the next version: the samples of the base, if any, and then `added`.
    pub fn next_manifest(&self, added: &Snapshot) -> Result<Manifest> {
        let mut whole = self.base().map(Dataset::snapshot).transpose()?.cloned().unwrap_or_default();
        whole.append(added)?;
        Ok(Manifest::new(whole, self.next_history()?)?)
    }

    pub fn next_history(&self) -> Result<History> {
        let after = |current: &Dataset| Ok(History::after(current.manifest(), current.versions()?));
        self.current().map_or(Ok(History::alone(1)), after)
    }

    /// The shards and pages of every kept version and every name.
    pub fn published_files(&self) -> Result<HashSet<String>> {
        let Some(current) = self.current() else { return Ok(HashSet::new()) };
        let store = self.store.as_ref();
        let mut files = HashSet::from_iter(pages::files(store, current.manifest())?);
        files.extend(versions::files_of_names(store, current.manifest())?);
        for version in current.versions()?.iter().rev().skip(1) {
            files.extend(pages::files(store, &versions::earlier(store, version)?)?);
        }
        Ok(files)
    }
}

fn has_name(root: &OsStr, name: &str, context: &Context) -> bool {
    let current = storage::open(root, context).and_then(|store| versions::current(store.as_ref()));
    matches!(current, Ok(Some((manifest, _))) if manifest.history().names.contains_key(name))
}

pub(crate) fn lost_race(store: &dyn Store) -> Error {
    let error = Error::conflict("another writer published a version first, so this one was not published");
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
