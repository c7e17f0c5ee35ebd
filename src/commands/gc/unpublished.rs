//! Clearing what writers left where no version was ever published.
//!
//! There is no manifest to put a marker in. So nothing is deleted while any file is within the grace period,
//! and a first writer makes sure of its shards before it commits.

use super::plan::{Plan, is_older, stored_files};
use super::{BATCH, Collected, GcOptions};
use crate::base::error::{Error, ErrorKind, Result};
use crate::dataset::versions;
use crate::storage::{Store, shard_files, unfinished_files};
use crate::write::{Destination, were_never_published};

pub(super) fn plan(store: &dyn Store, options: GcOptions) -> Result<Plan> {
    let (mut files, unfinished) = (stored_files(store)?, unfinished_files(store)?);
    if !options.unpublished && !were_never_published(store, &shard_files(store)?)? {
        let error =
            Error::data("manifest.json is missing, and these shards may be all that is left of a dataset");
        let help = "`shardctl index` rebuilds a lost manifest; --unpublished deletes them";
        return Err(error.at(store.locate("")).with_help(help));
    }
    // The writers' files go last, since they show a later `gc` that the shards were never published.
    files.extend(unfinished);
    Ok(match files.iter().all(|file| is_older(file, options.grace)) {
        true => Plan { garbage: files, spared_bytes: 0 },
        false => Plan { garbage: Vec::new(), spared_bytes: files.iter().map(|file| file.size).sum() },
    })
}

pub(super) fn collect(destination: &Destination, options: GcOptions) -> Result<Collected> {
    let store = destination.store.as_ref();
    let absent = versions::no_manifest(store);
    if absent.kind() == ErrorKind::Usage && store.open_uploads().unwrap_or_default().is_empty() {
        return Err(absent);
    }
    let _lock = if options.dry_run { None } else { store.lock()? };
    let plan = plan(store, options)?;
    let refuse_writers = || {
        let has_new_file = !unfinished_files(store)?.iter().all(|file| is_older(file, options.grace));
        if !has_new_file && versions::current(store)?.is_none() {
            return Ok(());
        }
        let error = Error::conflict("a writer came while the dataset was being cleared");
        Err(error
            .at(store.locate(""))
            .with_help("when it has ended, check the dataset with `shardctl verify --quick`"))
    };
    if !options.dry_run && !plan.garbage.is_empty() {
        for batch in plan.garbage.chunks(BATCH) {
            refuse_writers()?;
            store.delete(&Vec::from_iter(batch.iter().map(|file| file.name.clone())))?;
        }
        refuse_writers()?;
    }
    Ok(Collected {
        deleted_files: plan.garbage.len() as u64,
        freed_bytes: plan.bytes(),
        spared_bytes: plan.spared_bytes,
        dry_run: options.dry_run,
        ..Collected::default()
    })
}
