//! Checking a dataset's parity, and restoring files from it.

use std::collections::HashSet;
use std::ffi::OsStr;

use shardctl_format::manifest::{Group, GroupFile};

use super::shards::wrong_size;
use super::{Depth, Problem, Report};
use crate::base::error::{Error, Result, damage};
use crate::base::parallel::look_ahead;
use crate::dataset::parity::Groups;
use crate::dataset::{Dataset, location, versions};
use crate::storage::{Context, hash_shards};
use crate::write::{Destination, Mode, store_checked, write_parity};

/// Checks the files of the groups that `report` has not seen, and notes the shards that are in no group.
///
/// Besides the parity files, those are the shards that only their groups still need.
pub(super) fn check(current: &Dataset, report: &mut Report) -> Result<()> {
    let Some(parity) = &current.manifest().history().parity else { return Ok(()) };
    let (context, store) = (current.context(), current.store());
    let Groups { groups, damaged_pages } = Groups::read(store.as_ref(), Some(parity))?;
    for (file, error) in damaged_pages {
        report
            .problems
            .push(Problem::with_help(&file, &error.with_help("`shardctl protect` makes it again")));
    }
    let (mut unprotected, mut whole) = (std::mem::take(&mut report.shard_files), Vec::new());
    let unseen = groups.iter().flat_map(Group::all_files).filter(|file| !unprotected.remove(&file.path));
    let stats = unseen.map(|file| Ok((0, (store.start_stat(&file.path), file))));
    for stat in look_ahead(store.tuning().look_ahead, stats) {
        let (stat, file): (_, GroupFile) = stat?;
        match wrong_size(stat.wait()?.map(|found| found.size), file.size) {
            Some(message) => report.problems.push(Problem::new(&file.path, message)),
            None => whole.push(file),
        }
    }
    if report.depth >= Depth::Full {
        context.observer.begin("verifying parity", Some(whole.iter().map(|file| file.size).sum()));
        let files = whole.iter().map(|file| (file.path.clone(), file.size)).collect();
        let hashes = hash_shards(context, store, files, |bytes| context.observer.advance(bytes))?;
        let damaged = whole.iter().zip(hashes).filter(|(file, hash)| file.hash != *hash);
        report
            .problems
            .extend(damaged.map(|(file, _)| Problem::new(&file.path, "the file does not match its hash")));
    }
    report.unprotected = Some(unprotected.into_iter().collect());
    Ok(())
}

/// Restores what parity can of the files that `report` finds fault with, and gives their names.
pub(crate) fn repair_from_parity(
    location: &OsStr,
    report: &Report,
    context: &Context,
) -> Result<Vec<String>> {
    let root = location::resolve(location, context).0;
    let found = damage(versions::current(Destination::store(root, context)?.as_ref()))?.unwrap_or_default();
    if found.is_none_or(|(manifest, _)| manifest.history().parity.is_none()) {
        return Ok(Vec::new());
    }
    let Ok(destination) = damage(Destination::open(root, Mode::Overwrite, context))? else {
        return Ok(Vec::new());
    };
    let (Some(current), store) = (destination.current(), &destination.store) else { return Ok(Vec::new()) };
    // A reader's warning would advise this very command.
    let reader = Dataset::new(&context.unobserved(), store.clone(), current.manifest().clone());
    let faulty =
        report.problems.iter().map(|problem| &problem.file).filter(|file| !report.repaired.contains(file));
    let (faulty, mut repaired) = (HashSet::<_>::from_iter(faulty), Vec::new());
    let mut note = |file: String, outcome: Result<()>| {
        damage(outcome).map(|outcome| match outcome {
            Ok(()) => repaired.push(file),
            Err(error) => {
                context.observer.warn(&format!("{file} cannot be repaired from parity: {}", error.cause()))
            }
        })
    };
    for group in Groups::read(store.as_ref(), current.manifest().history().parity.as_ref())?.groups {
        for shard in group.shards.iter().filter(|shard| faulty.contains(&shard.file())) {
            context.observer.begin("repairing", Some(shard.size));
            let restore = |bytes| store_checked(store.as_ref(), shard, bytes, context.observer.clone());
            note(shard.file(), reader.intact_bytes(shard).and_then(restore).and_then(has_its_hash))?;
        }
        let lost = Vec::from_iter(group.files().map(|file| file.path).filter(|path| faulty.contains(path)));
        if !lost.is_empty() {
            context.observer.begin("repairing", Some(group.shards.iter().map(|shard| shard.size).sum()));
            let (shards, files) = (std::slice::from_ref(&group.shards), group.hashes.len());
            let outcome =
                write_parity(context, store.as_ref(), shards, files, |made| has_its_hash(made == group));
            lost.into_iter().try_for_each(|file| note(file, outcome.clone()))?;
        }
    }
    Ok(repaired)
}

fn has_its_hash(matches: bool) -> Result<()> {
    if matches { Ok(()) } else { Err(Error::data("what was rebuilt does not match the file's hash")) }
}
