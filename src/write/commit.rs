//! The one step that changes a dataset: the conditional write of `manifest.json`.
//!
//! `gc` writes that file too, to say that it is deleting. The section "Collection" of the
//! specification has the rules that keep it from deleting what a writer is about to publish.

use std::collections::{HashMap, HashSet};
use std::time::{Duration, Instant};

use bytes::Bytes;
use serde_json::Value;
use shardctl_format::Manifest;
use shardctl_format::manifest::{CURRENT_FILE, named_file, version_file};

use super::destination::lost_race;
use super::journal::CommitNote;
use super::traces::FIRST_COPY;
use super::{Destination, Journal, first_missing, published};
use crate::base::error::{Error, Result, damage};
use crate::dataset::{Dataset, pages, versions};
use crate::storage::Store;

/// A `gc` that has not started a new round for this long was killed.
const GC_LEASE: Duration = Duration::from_secs(15);
const LOOK_EVERY: Duration = Duration::from_millis(250);

/// A version that is ready to be published.
pub(crate) struct Publication {
    pub manifest: Manifest,
    /// The manifests that its new names point at.
    pub named: Vec<Manifest>,
    /// The paths and sizes of the files that its new parity groups need.
    pub needs: Vec<(String, u64)>,
    /// Whether it fails even if another writer has changed only names or parity.
    pub is_exclusive: bool,
    /// Where to note the commit, and with which bookmark.
    pub(super) note: Option<(Journal, Value)>,
}

impl From<Manifest> for Publication {
    fn from(manifest: Manifest) -> Self {
        Self { manifest, named: Vec::new(), needs: Vec::new(), is_exclusive: false, note: None }
    }
}

/// Makes `next` the current version, unless another writer was first.
pub(crate) fn publish(destination: &Destination, next: impl Into<Publication>) -> Result<Dataset> {
    let manifest = commit(destination, next.into())?;
    let (observer, place) = (&destination.context.observer, destination.store.locate(""));
    let upgrade = format!("{place}: this is format 2, which earlier releases of shardctl refuse to open");
    match destination.current().map(|before| before.manifest().format_version()) {
        None if manifest.format_version() > 1 => observer.note(&upgrade),
        Some(before) if manifest.format_version() > before => observer.warn(&upgrade),
        _ => {}
    }
    // The version is published whatever happens now, and the next writer makes this copy if we cannot.
    if let Err(error) = put_version(destination.store.as_ref(), &manifest) {
        let warning = format!("the new version is published, but its spare manifest is not: {error}");
        observer.warn(&warning);
    } else if destination.ignores_conditions(&manifest).unwrap_or(false) {
        let warning = "this store ignores conditional writes, so let only one writer or `gc` work on a dataset at a time";
        observer.warn(&format!("{place}: {warning}"));
    }
    Ok(Dataset::new(&destination.context, destination.store.clone(), manifest))
}

/// Gives the manifest as it was written. It tries again for as long as only `gc`, names and parity get in between.
fn commit(destination: &Destination, mut next: Publication) -> Result<Manifest> {
    let (store, mut base) = (destination.store.as_ref(), destination.clone());
    copy_to_versions(&base)?;
    // What `gc` had noted when our last write was refused.
    let mut refused_at = None;
    loop {
        if let Some((journal, bookmark)) = &next.note {
            journal
                .note_commit(&CommitNote { manifest: next.manifest.hash(), bookmark: bookmark.clone() })?;
        }
        let now = wait_for_gc(&base)?;
        if now.current_hash() != base.current_hash() {
            if published::manifest(&now, &next.manifest, refused_at.is_some())? {
                return Ok(next.manifest);
            } else if now.origin() != base.origin() || next.is_exclusive {
                return Err(lost_race(store));
            }
            next.manifest = rebased(&next.manifest, &base, &now)?;
            copy_to_versions(&now)?;
            (base, refused_at) = (now, None);
            continue;
        }
        let manifest = &next.manifest;
        let gc = now.gc_state();
        if gc.running && now.lock.is_none() {
            let error = Error::environment("a `gc` was cut off here, so nothing can be published");
            return Err(error
                .at(store.locate(""))
                .with_help("run `shardctl gc` again, and then this command"));
        }
        for named in &next.named {
            put_pages(store, named, now.current().map(Dataset::manifest))?;
            store.put(&named_file(&named.hash()), Bytes::copy_from_slice(named.bytes()))?;
        }
        put_pages(store, manifest, now.current().map(Dataset::manifest))?;
        let mut bytes = manifest.bytes().to_vec();
        // A `gc` that ran meanwhile did not know of our shards. Its marker is absent before the first version,
        // and may be gone after another one.
        let was_collected = gc != base.gc_state();
        if was_collected
            || gc.running
            || now.current().is_none()
            || base.current_hash() != destination.current_hash()
        {
            for version in next.named.iter().chain([manifest]) {
                if let Some(gone) = first_missing(store, &pages::shards(store, version)?)? {
                    return Err(removed_by_gc(store.locate(&gone.file())));
                }
            }
            check_present(store, &next.needs)?;
        }
        // The versions that it dropped stay dropped.
        if was_collected {
            let mut ended = gc;
            ended.running = false;
            bytes = manifest.with_collection(ended);
        }
        if now.swap_manifest(bytes.clone())? {
            return Ok(Manifest::read(bytes)?);
        }
        if refused_at.replace(gc) == Some(gc) {
            let error = Error::environment("the store refuses conditional writes whose condition holds");
            return Err(error.at(store.locate(CURRENT_FILE)));
        }
    }
}

/// `ours`, which was to follow `base`, as the version after `now`, in which another writer has changed names
/// or parity.
fn rebased(ours: &Manifest, base: &Destination, now: &Destination) -> Result<Manifest> {
    let (before, own, mut history) = (base.next_history()?.names, ours.history(), now.next_history()?);
    let changed =
        before.keys().chain(own.names.keys()).filter(|name| before.get(*name) != own.names.get(*name));
    for name in changed {
        if ![before.get(name), own.names.get(name)].contains(&history.names.remove(name).as_ref()) {
            return Err(lost_race(now.store.as_ref()));
        }
        history.names.extend(own.names.get(name).map(|target| (name.clone(), *target)));
    }
    let parity_before = base.next_history()?.parity;
    if own.parity != parity_before {
        if history.parity != parity_before {
            return Err(lost_race(now.store.as_ref()));
        }
        history.parity.clone_from(&own.parity);
    }
    history.same_as = own.same_as;
    Ok(Manifest::new(pages::snapshot(now.store.as_ref(), ours)?.clone(), history)?)
}

/// Fails unless each of `files` is there with its size. It takes one listing for each of their folders.
fn check_present(store: &dyn Store, files: &[(String, u64)]) -> Result<()> {
    let mut sizes = HashMap::new();
    for folder in HashSet::<&str>::from_iter(files.iter().filter_map(|(path, _)| path.split('/').next())) {
        sizes.extend(store.list(folder)?.into_iter().map(|file| (file.name, file.size)));
    }
    let gone = files.iter().find(|(path, size)| sizes.get(path) != Some(size));
    gone.map_or(Ok(()), |(path, _)| Err(removed_by_gc(store.locate(path))))
}

fn removed_by_gc(shard: String) -> Error {
    let error = Error::conflict("a `gc` removed this shard before it was published, or another writer did");
    error.at(shard).with_help("run the command again")
}

/// The destination as it is when no `gc` is at work. One that was killed still shows as running.
pub(crate) fn wait_for_gc(destination: &Destination) -> Result<Destination> {
    let mut now = destination.reread()?;
    // Nobody else is at work while we hold the lock.
    if now.gc_state().running && now.lock.is_none() {
        now.context.observer.note("waiting for a `gc` of this dataset to end");
        let mut round_started = Instant::now();
        while now.gc_state().running && round_started.elapsed() <= GC_LEASE {
            std::thread::sleep(LOOK_EVERY);
            let round = now.gc_state().round;
            now = now.reread()?;
            if now.gc_state().round != round {
                round_started = Instant::now();
            }
        }
    }
    Ok(now)
}

/// Makes sure that the current version has its spare manifest under `versions/`.
pub(crate) fn copy_to_versions(destination: &Destination) -> Result<()> {
    let (Some(current), store) = (destination.current(), destination.store.as_ref()) else { return Ok(()) };
    match damage(versions::read(store, &version_file(current.version())))? {
        Ok(Some((copy, _))) if copy.hash() == current.manifest().hash() => Ok(()),
        _ => put_version(store, current.manifest()),
    }
}

pub(super) fn put_version(store: &dyn Store, manifest: &Manifest) -> Result<()> {
    // Here, since whoever comes next does this step if the writer is killed. A sign that stays is left to `gc`.
    if manifest.history().version == 1 && store.stat(FIRST_COPY).is_ok_and(|sign| sign.is_some()) {
        let _ = store.delete(&[FIRST_COPY.into()]);
    }
    store.put(&version_file(manifest.history().version), Bytes::copy_from_slice(manifest.bytes()))
}

/// Stores the pages of a `manifest` that is loaded, except those that `current` has too.
pub(super) fn put_pages(store: &dyn Store, manifest: &Manifest, current: Option<&Manifest>) -> Result<()> {
    let mut stored: HashSet<String> = current.into_iter().flat_map(Manifest::page_files).collect();
    let mut new = manifest.make_pages().into_iter().filter(|(file, _)| stored.insert(file.clone()));
    new.try_for_each(|(file, bytes)| store.put(&file, bytes.into()))
}
