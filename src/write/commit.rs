//! The one step that changes a dataset: the conditional write of `manifest.json`.
//!
//! `gc` writes that file too, to say that it is deleting. The section "Collection" of the
//! specification has the rules that keep it from deleting what a writer is about to publish.

use std::collections::HashSet;
use std::time::{Duration, Instant};

use bytes::Bytes;
use shardctl_format::manifest::{CURRENT_FILE, Pages, version_file};
use shardctl_format::{Hash, Manifest};

use super::destination::lost_race;
use super::traces::FIRST_COPY;
use super::{Destination, first_missing, published};
use crate::base::error::{Error, Result, damage};
use crate::dataset::{Dataset, pages, versions};
use crate::storage::Store;

/// A `gc` that has not started a new round for this long was killed.
const GC_LEASE: Duration = Duration::from_secs(15);
const LOOK_EVERY: Duration = Duration::from_millis(250);

/// Makes `manifest` the current version, unless another writer was first.
pub(crate) fn publish(destination: &Destination, manifest: Manifest) -> Result<Dataset> {
    copy_to_versions(destination)?;
    let committed = commit(destination, &manifest)?;
    // The version is published whatever happens now, and the next writer makes this copy if we cannot.
    if let Err(error) = put_version(destination.store.as_ref(), &manifest) {
        let warning = format!("the new version is published, but its spare manifest is not: {error}");
        destination.context.observer.warn(&warning);
    } else if destination.ignores_conditions(&manifest).unwrap_or(false) {
        let warning = "this store ignores conditional writes, so let only one writer or `gc` work on a dataset at a time";
        destination.context.observer.warn(&format!("{}: {warning}", destination.store.locate("")));
    }
    Ok(Dataset::new(&destination.context, destination.store.clone(), committed))
}

/// Gives the manifest as it was written. It tries again for as long as only `gc` gets in between.
fn commit(destination: &Destination, manifest: &Manifest) -> Result<Manifest> {
    let store = destination.store.as_ref();
    // What `gc` had noted when our last write was refused.
    let mut refused_at = None;
    loop {
        let now = wait_for_gc(destination)?;
        if now.current_hash() != destination.current_hash() {
            let is_ours = published::manifest(&now, manifest, refused_at.is_some());
            return if is_ours { Ok(manifest.clone()) } else { Err(lost_race(store)) };
        }
        let gc = now.gc_state();
        if gc.running && now.lock.is_none() {
            let error = Error::environment("a `gc` was cut off here, so nothing can be published");
            return Err(error
                .at(store.locate(""))
                .with_help("run `shardctl gc` again, and then this command"));
        }
        put_pages(store, manifest, now.current().map(Dataset::manifest))?;
        let mut bytes = manifest.bytes().to_vec();
        // A `gc` that ran meanwhile did not know of our shards. Before the first version it leaves no marker.
        let was_collected = gc != destination.gc_state();
        if (was_collected || gc.running || now.current().is_none())
            && let Some(gone) = first_missing(store, &pages::snapshot(store, manifest)?.shards)?
        {
            return Err(removed_by_gc(store.locate(&gone.file())));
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

/// Stores the pages of a `manifest` that was made here, except those that `current` has too.
pub(super) fn put_pages(store: &dyn Store, manifest: &Manifest, current: Option<&Manifest>) -> Result<()> {
    let Some(snapshot) = manifest.pages().and(manifest.snapshot()) else { return Ok(()) };
    let stored: HashSet<Hash> =
        current.and_then(Manifest::pages).into_iter().flat_map(Pages::all).map(|page| page.hash).collect();
    let mut new = Pages::files(snapshot).filter(|(page, _)| !stored.contains(&page.hash));
    new.try_for_each(|(page, bytes)| store.put(&page.file(), bytes.into()))
}
