//! A lost or damaged manifest, from what the spare manifests and the trailers prove.

use std::collections::HashSet;
use std::ffi::OsStr;
use std::sync::Arc;

use shardctl_format::Manifest;
use shardctl_format::limits::MAX_MANIFEST_BYTES;
use shardctl_format::manifest::{
    History, NAMED_EXTENSION, PAGES_FOLDER, PARITY_FOLDER, Snapshot, VERSIONS_FOLDER, version_file,
};

use super::runs::{FoundRun, Survey, survey};
use crate::base::error::{Error, Result, damage};
use crate::base::text::{counted, listed};
use crate::commands::curate;
use crate::dataset::{Dataset, pages, versions};
use crate::storage::{Context, Store, UNFINISHED_FOLDER};
use crate::write::{publish, recover};

/// Publishes the tasks at `location`, or puts back its manifest. With `chosen`, publishes those runs, in that order.
pub(crate) fn rebuild(location: &OsStr, chosen: &[String], context: &Context) -> Result<Dataset> {
    if let Some(dataset) = super::tasks::publish(location, chosen, context)? {
        return Ok(dataset);
    }
    if let Some(dataset) = curate::publish_tasks(location, chosen, context)? {
        return Ok(dataset);
    }
    let mut published_chosen = false;
    let (destination, was_lost) = recover(location, context, |store| match newest_spare(store.as_ref())? {
        Some(spare) => {
            let version = spare.history().version;
            context.observer.note(&format!("restored version {version} from {}", version_file(version)));
            if chosen.is_empty() {
                warn_of_later_versions(store, version, context)?;
            }
            Ok(vec![spare])
        }
        None if chosen.is_empty() => from_trailers(store, context),
        None => {
            published_chosen = true;
            Ok(vec![Manifest::new(chosen_runs(store, None, chosen, context)?, History::alone(1))?])
        }
    })?;
    if destination.store.size(&note_file())?.is_some() {
        destination.store.delete(&[note_file()])?;
    }
    if !chosen.is_empty() && !published_chosen {
        let current = destination.current().map(Dataset::snapshot).transpose()?;
        let manifest =
            destination.next_manifest(&chosen_runs(&destination.store, current, chosen, context)?)?;
        return publish(&destination, manifest);
    }
    if !was_lost {
        context.observer.note("the manifest is intact, so there is nothing to rebuild");
    }
    destination.current().cloned().ok_or_else(|| versions::no_manifest(destination.store.as_ref()))
}

/// Holds the hashes of the earlier versions that a rebuild is putting back.
fn note_file() -> String {
    format!("{UNFINISHED_FOLDER}/rebuilding")
}

/// The newest spare manifest, unless a rebuild wrote it and was cut off before the later ones.
fn newest_spare(store: &dyn Store) -> Result<Option<Manifest>> {
    let note = store.read(&note_file(), MAX_MANIFEST_BYTES)?.map(|note| note.bytes).unwrap_or_default();
    Ok(versions::newest_kept(store)?.filter(|spare| !note.as_chunks().0.contains(&spare.hash().0)))
}

/// Warns if there are signs that a version after the restored one was published.
fn warn_of_later_versions(store: &Arc<dyn Store>, version: u64, context: &Context) -> Result<()> {
    let mut known = HashSet::new();
    for kept in versions::kept(store.as_ref())? {
        let kept = kept?;
        known.extend(pages::files(store.as_ref(), &kept)?);
        // What a name pointed at before it was moved may be gone.
        known.extend(damage(versions::files_of_names(store.as_ref(), &kept))?.unwrap_or_default());
    }
    let Survey { runs, strays } = survey(store, &known, context)?;
    let later_file = store.list(VERSIONS_FOLDER)?.into_iter().find(|file| file.name > version_file(version));
    let pages = store.list(PAGES_FOLDER)?.into_iter().map(|file| file.name);
    let of_names =
        Vec::from_iter(pages.filter(|file| file.ends_with(NAMED_EXTENSION) && !known.contains(file)));
    let warning = if !runs.is_empty() {
        let runs = listed(runs.iter().map(FoundRun::describe));
        format!("may be an older version: these runs are in no manifest, and --run KEY publishes one: {runs}")
    } else if let Some(file) = later_file {
        format!("is an older version: {} is damaged", file.name)
    } else if !strays.is_empty() {
        format!("may be an older version: no manifest names {}", listed(strays))
    } else if !of_names.is_empty() {
        format!("may lack some names: none points at {}", listed(of_names))
    } else {
        return Ok(());
    };
    context.observer.warn(&format!("version {version} {warning}"));
    Ok(())
}

/// The versions that the trailers prove: one run, and then each that was appended to the one before.
fn from_trailers(store: &Arc<dyn Store>, context: &Context) -> Result<Vec<Manifest>> {
    let Survey { runs, strays } = survey(store, &HashSet::new(), context)?;
    if runs.is_empty() && strays.is_empty() {
        return Err(versions::no_manifest(store.as_ref()));
    } else if runs.is_empty() {
        let cause = format!(
            "no run of shards is whole: it is unfinished, or shards are missing or damaged. There are: {}",
            listed(strays)
        );
        return Err(Error::data(cause).at(store.locate("")));
    }
    let ambiguous = || {
        let others =
            if strays.is_empty() { String::new() } else { format!("; in no whole run: {}", listed(&strays)) };
        let cause = format!(
            "the shards do not prove which samples the dataset had. The runs: {}{others}",
            listed(runs.iter().map(FoundRun::describe))
        );
        Error::data(cause)
            .at(store.locate(""))
            .with_help("--run KEY publishes one run; repeat it to join several, in that order")
    };
    if !strays.is_empty() {
        return Err(ambiguous());
    }
    let mut manifests: Vec<Manifest> = Vec::new();
    while manifests.len() < runs.len() {
        let mut next =
            runs.iter().filter(|found| found.run.appended_to == manifests.last().map(Manifest::id));
        let (Some(found), None) = (next.next(), next.next()) else { return Err(ambiguous()) };
        let mut snapshot = manifests.last().and_then(Manifest::snapshot).cloned().unwrap_or_default();
        snapshot.append(&found.snapshot(store, context)?)?;
        let after = |last: &Manifest| History::after(last, last.versions().unwrap_or_default());
        manifests.push(Manifest::new(snapshot, manifests.last().map_or(History::alone(1), after))?);
    }
    if let [earlier @ .., _] = &manifests[..]
        && !earlier.is_empty()
    {
        store.put(&note_file(), earlier.iter().flat_map(|manifest| manifest.hash().0).collect())?;
    }
    if !store.list(PARITY_FOLDER)?.is_empty() {
        context.observer.warn("only the lost manifests listed the parity; `shardctl protect` makes it again");
    }
    context.observer.note(&format!(
        "rebuilt {} from the trailers of the shards",
        counted(manifests.len() as u64, "version")
    ));
    Ok(manifests)
}

/// The samples of the runs with these keys. If the first was appended to `current`, it still is.
fn chosen_runs(
    store: &Arc<dyn Store>,
    current: Option<&Snapshot>,
    keys: &[String],
    context: &Context,
) -> Result<Snapshot> {
    let runs = survey(store, &HashSet::new(), context)?.runs;
    let mut snapshot: Option<Snapshot> = None;
    for key in keys {
        let found = runs.iter().find(|found| found.key() == key).ok_or_else(|| {
            let known = listed(runs.iter().map(FoundRun::describe));
            Error::usage(format!("there is no whole run {key}"))
                .at(store.locate(""))
                .with_help(format!("the runs: {known}"))
        })?;
        let base = || {
            current.filter(|current| found.run.appended_to == Some(current.id())).cloned().unwrap_or_default()
        };
        snapshot.get_or_insert_with(base).append(&found.snapshot(store, context)?)?;
    }
    Ok(snapshot.unwrap_or_default())
}
