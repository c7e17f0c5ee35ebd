//! Putting back a `manifest.json` that is lost, damaged or out of date.

use std::ffi::OsStr;
use std::sync::Arc;

use shardctl_format::Manifest;
use shardctl_format::manifest::CURRENT_FILE;

use super::commit::{copy_to_versions, put_pages, put_version};
use super::destination::lost_race;
use super::{Destination, Mode};
use crate::base::error::{ErrorKind, Result};
use crate::dataset::{pages, versions};
use crate::storage::{Context, Store};

/// Opens `location` for writing, and says whether its manifest was lost. If so, `restore` is asked
/// for the versions to put back, oldest first.
pub(crate) fn recover(
    location: &OsStr,
    context: &Context,
    restore: impl FnOnce(&Arc<dyn Store>) -> Result<Vec<Manifest>>,
) -> Result<(Destination, bool)> {
    let shared = Destination::store(location, context)?;
    let (store, lock) = (shared.as_ref(), shared.lock()?);
    let found = store.read(CURRENT_FILE, u64::MAX)?;
    let is_lost = match found.as_ref().map(|file| Manifest::read(file.bytes.to_vec())) {
        Some(Ok(manifest)) => {
            versions::check_newest(store, &manifest).is_err_and(|error| error.kind() == ErrorKind::Data)
        }
        Some(Err(error)) => matches!(error, shardctl_format::Error::Damaged(_)),
        None => true,
    };
    let restored = if is_lost { restore(&shared)? } else { Vec::new() };
    if let Some((newest, earlier)) = restored.split_last() {
        restored.iter().try_for_each(|manifest| put_pages(store, manifest, None))?;
        earlier.iter().try_for_each(|manifest| put_version(store, manifest))?;
        if !store.swap(CURRENT_FILE, found.as_ref(), without_dropped_versions(store, newest)?.into())? {
            return Err(lost_race(store));
        }
    }
    let mut destination = Destination::inspect(shared, Mode::Overwrite, context)?;
    destination.lock = lock;
    copy_to_versions(&destination)?;
    Ok((destination, is_lost))
}

/// The bytes of `manifest.json` for `spare`, which may list versions that `gc` has dropped since.
fn without_dropped_versions(store: &dyn Store, spare: &Manifest) -> Result<Vec<u8>> {
    let first = versions::numbers(store)?.first().copied().unwrap_or(0);
    let mut gc = spare.collection();
    if pages::versions(store, spare)?.iter().any(|version| version.version < first) {
        gc.oldest = first;
    }
    gc.running = false;
    Ok(if gc.oldest > 0 { spare.with_collection(gc) } else { spare.bytes().to_vec() })
}
