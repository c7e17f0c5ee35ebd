//! Matching the datasets of a stream with those that a checkpoint names.

use shardctl_format::Manifest;
use shardctl_format::manifest::{Ancestor, NAMED_EXTENSION, PAGES_FOLDER};
use shardctl_format::order::{Checkpoint, CheckpointSource, Member};

use super::{Source, StreamOptions};
use crate::base::error::{Error, Result};
use crate::base::text::counted;
use crate::dataset::versions;

const REWEIGH: &str = "`reweigh=True` goes on with other datasets or weights";

/// A dataset of a checkpoint. The two differ while a descendant finishes an epoch in the order of its ancestor.
#[derive(Clone, Copy)]
struct Saved {
    read: Member,
    ordered: Member,
}

/// For each of `sources`: the version to read, and the dataset whose order that continues.
pub(super) fn versions(
    checkpoint: &Checkpoint,
    sources: &[Source],
    options: &StreamOptions,
) -> Result<Vec<(Source, Ancestor)>> {
    let read = checkpoint.following.as_ref().map_or(&checkpoint.sources, |following| &following.sources);
    let pair = |(read, ordered): (&CheckpointSource, &CheckpointSource)| Saved {
        read: read.member(),
        ordered: ordered.member(),
    };
    let saved = Vec::from_iter(read.iter().zip(&checkpoint.sources).map(pair));
    if options.reweigh {
        return reweighed(checkpoint, saved, sources, options.follow);
    }
    if let Some(other) = [read, &checkpoint.sources].into_iter().find(|other| other.len() != sources.len()) {
        let (then, now) = (counted(other.len() as u64, "dataset"), sources.len());
        let cause = format!("the checkpoint is from {then}, and this stream has {now}");
        return Err(Error::usage(cause).with_help(REWEIGH));
    }
    let version = |(source, saved): (&Source, Saved)| {
        let source = if options.follow { source.clone() } else { version_of(source, saved.read)? };
        Ok((source.clone(), ancestor(&source, saved.ordered)?))
    };
    sources.iter().zip(saved).map(version).collect()
}

/// As [`versions`], where datasets may have been added, dropped or put in another order.
fn reweighed(
    checkpoint: &Checkpoint,
    mut unmatched: Vec<Saved>,
    sources: &[Source],
    follow: bool,
) -> Result<Vec<(Source, Ancestor)>> {
    let current = Vec::from_iter(unmatched.iter().map(|saved| saved.ordered));
    let dropped = checkpoint.history().datasets.into_iter().filter(|member| !current.contains(member));
    unmatched.extend(dropped.map(|member| Saved { read: member, ordered: member }));
    // Equal ids go first, so that no other version of a dataset takes its place.
    let mut take_equal = |source: &Source| {
        let at = unmatched.iter().position(|saved| saved.read.id == source.id())?;
        Some((source.clone(), unmatched.remove(at)))
    };
    let mut matches = Vec::from_iter(sources.iter().map(&mut take_equal));
    for (source, found) in sources.iter().zip(&mut matches).filter(|(_, found)| found.is_none()) {
        // Names are not searched: another split of a dataset is another dataset.
        for at in 0..unmatched.len() {
            let Saved { read, ordered } = unmatched[at];
            let version = match follow {
                true => find_ancestor(source, ordered)?.map(|_| source.clone()),
                false => earlier_version(source, read)?.map(|found| go_back(source, found)).transpose()?,
            };
            if let Some(version) = version {
                *found = Some((version, unmatched.remove(at)));
                break;
            }
        }
    }
    let drops_one = unmatched.iter().any(|saved| current.contains(&saved.ordered));
    let version = |(source, found): (&Source, Option<(Source, Saved)>)| match found {
        Some((version, saved)) => Ok((version.clone(), ancestor(&version, saved.ordered)?)),
        None => {
            // It may be the dropped one, filtered or packed in another way.
            if drops_one {
                source.warn("the checkpoint does not know this dataset, so it starts at its beginning");
            }
            Ok((source.clone(), source.as_ancestor()))
        }
    };
    sources.iter().zip(matches).map(version).collect()
}

/// It goes by the id, since a copy of a dataset has other manifests.
fn version_of(source: &Source, wanted: Member) -> Result<Source> {
    if source.id() == wanted.id {
        return Ok(source.clone());
    }
    let earlier = earlier_version(source, wanted)?;
    if let Some(found) = earlier.map_or_else(|| named_version(source, wanted), |found| Ok(Some(found)))? {
        return go_back(source, found);
    }
    let ids = format!("its id is {}, not {}", wanted.id.short(), source.id().short());
    let help = match find_ancestor(source, wanted) {
        Ok(Some(_)) => "this version was made from that one, and `follow=True` goes on with it".to_owned(),
        _ if source.packed.is_some() => format!("it may have been packed with other options; {REWEIGH}"),
        _ => format!("no earlier version that is kept has that id either; {REWEIGH}"),
    };
    Err(Error::usage(format!("the checkpoint is from another dataset: {ids}"))
        .at(source.location())
        .with_help(help))
}

/// A manifest, and what a message calls it.
type Found = (Manifest, String);

fn go_back(source: &Source, (manifest, called): Found) -> Result<Source> {
    source.warn(&format!("going on with {called}, which the checkpoint is from"));
    source.at(manifest)
}

fn earlier_version(source: &Source, wanted: Member) -> Result<Option<Found>> {
    let kept = source.dataset.versions()?;
    let earlier = kept.iter().rev().skip(1);
    for version in earlier.filter(|version| source.packed.is_some() || version.samples == wanted.samples) {
        let manifest = versions::earlier(source.dataset.store().as_ref(), version)?;
        if source.id_for(manifest.id()) == wanted.id {
            return Ok(Some((manifest, format!("version {}", version.version))));
        }
    }
    Ok(None)
}

fn named_version(source: &Source, wanted: Member) -> Result<Option<Found>> {
    let (store, is_wanted) = (source.dataset.store().as_ref(), |id| source.id_for(id) == wanted.id);
    let Some((current, _)) = versions::current(store)? else { return Ok(None) };
    if let Some((name, target)) = current.history().names.iter().find(|(_, target)| is_wanted(target.id)) {
        return Ok(Some((versions::named(store, target.hash)?, format!("@{name}"))));
    }
    // What a name pointed at before it was moved stays until `gc` runs. A web server cannot list that.
    let files = store
        .list(PAGES_FOLDER)
        .unwrap_or_default()
        .into_iter()
        .filter(|file| file.name.ends_with(NAMED_EXTENSION));
    let mut former = files.filter_map(|file| Some(versions::read(store, &file.name).ok()??.0));
    Ok(former
        .find(|manifest| is_wanted(manifest.id()))
        .map(|manifest| (manifest, "what a name pointed at before".into())))
}

/// A packed dataset has none, since removing one text moves the tokens of all that follow.
fn find_ancestor(source: &Source, wanted: Member) -> Result<Option<Ancestor>> {
    Ok(if source.packed.is_some() { None } else { Ancestor::find(&source.dataset.ancestors()?, wanted.id) })
}

/// The dataset that a checkpoint names, as `source` descends from it.
fn ancestor(source: &Source, wanted: Member) -> Result<Ancestor> {
    if source.id() == wanted.id {
        return Ok(source.as_ancestor());
    }
    let refused = |why: &str| {
        let cause = format!("the checkpoint is from the dataset {}, and {why}", wanted.id.short());
        Error::usage(cause).at(source.location())
    };
    match find_ancestor(source, wanted)? {
        Some(ancestor) if ancestor.survivors() > 0 || ancestor.samples == 0 => Ok(ancestor),
        Some(_) => Err(refused("none of its samples is left")),
        None if source.packed.is_some() => Err(refused("a packed dataset cannot follow a change")
            .with_help("add `reweigh=True` to go on with this one, from its beginning")),
        None => Err(refused("this version was not made from it")
            .with_help("a checkpoint can follow only removals, updates, added columns and appends")),
    }
}
