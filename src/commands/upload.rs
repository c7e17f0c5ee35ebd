//! `upload`: one version of a dataset to another place, sending only what is not there.

use std::collections::HashSet;
use std::ffi::OsStr;

use serde::Serialize;
use shardctl_format::manifest::Shard;
use shardctl_format::{Hash, Manifest};

use crate::base::error::{ErrorKind, Result};
use crate::base::text::{counted, listed};
use crate::dataset::Dataset;
use crate::storage::Context;
use crate::write::{
    Catalog, Destination, Import, Journal, Mode, ShardOptions, copy_shards, copy_to_versions, publish,
    published,
};

/// How often an upload starts when `gc` gets in its way.
const MOST_TRIES: u32 = 4;

#[derive(Clone)]
pub(crate) struct UploadOptions {
    pub mode: Mode,
    pub layout: ShardOptions,
    pub dry_run: bool,
}

/// The keys are those of `--json`. After a dry run they say what would be.
#[derive(Serialize)]
pub(crate) struct Uploaded {
    pub id: Hash,
    pub version: u64,
    pub samples: u64,
    /// The bytes of shards that were sent.
    pub uploaded_bytes: u64,
    /// The same, under the name that the curating commands give it.
    pub written_bytes: u64,
    /// The bytes that did not have to be.
    pub reused_bytes: u64,
    /// How many missing or damaged shards were put back.
    #[serde(rename = "mended_shards")]
    pub repaired_shards: u64,
    /// Whether a new version was published. A dry run never does.
    pub published: bool,
    /// Whether the version is a new one, or would be.
    pub new_version: bool,
    pub dry_run: bool,
    #[serde(skip)]
    pub place: String,
    /// Whether there was a version whose blocks could have been reused.
    #[serde(skip)]
    pub sought_reuse: bool,
}

pub(crate) fn upload(
    source: &OsStr,
    location: &OsStr,
    options: UploadOptions,
    context: &Context,
) -> Result<Uploaded> {
    let source = Dataset::open_in(source, context)?;
    let mut destination = match options.dry_run {
        true => {
            Destination::inspect(Destination::store(location, context)?, options.mode, context)?
                .metered(true)
                .0
        }
        false => Destination::open(location, options.mode, context)?,
    };
    if let names @ [_, ..] = &Vec::from_iter(source.manifest().history().names.keys())[..] {
        context.observer.note(&format!("one version is copied, without its names: {}", listed(names)));
    }
    if source.manifest().history().parity.is_some() {
        context.observer.note("parity is not copied; `shardctl protect` gives the copy its own");
    }
    let id = |destination: &Destination| destination.current().map(Dataset::id);
    let first_id = id(&destination);
    for _ in 1..MOST_TRIES {
        let conflict = match try_upload(&source, &destination, &options) {
            Err(error) if error.kind() == ErrorKind::Conflict => error,
            other => return other,
        };
        destination = destination.reread()?;
        // If the samples there are as they were, or are ours, going on overwrites nobody's work.
        if id(&destination) != first_id && !published::samples(&destination, &source) {
            return Err(conflict);
        }
        context.observer.note("the destination changed meanwhile, so the upload is planned again");
    }
    try_upload(&source, &destination, &options)
}

/// Repairs the version that is there, and then publishes `source` unless that is already done.
fn try_upload(source: &Dataset, destination: &Destination, options: &UploadOptions) -> Result<Uploaded> {
    let UploadOptions { mode, ref layout, dry_run } = *options;
    // `--overwrite --no-reuse` asks for a fresh copy even of the same samples.
    let has_samples = published::samples(destination, source) && (layout.reuse || mode == Mode::Refuse);
    if !has_samples {
        destination.refuse_existing()?;
    }
    // The samples alone cannot show whether an append was made, so it keeps a journal.
    let journal = destination.base().map(|_| Journal::new(destination, &format!("append {}", source.id())));
    let has_appended = match &journal {
        Some(journal) => published::command(destination, journal)?.is_some(),
        None => false,
    };
    let repair = match destination.current() {
        Some(current) if layout.reuse || has_samples => repair(current, source, dry_run)?,
        _ => Repair::default(),
    };
    let report = |manifest: &Manifest, sent_bytes: u64, reused_bytes: u64, new_version: bool| Uploaded {
        id: manifest.id(),
        version: manifest.history().version,
        samples: manifest.content().samples(),
        uploaded_bytes: repair.bytes + sent_bytes,
        written_bytes: repair.bytes + sent_bytes,
        reused_bytes,
        repaired_shards: repair.shards,
        published: new_version && !dry_run,
        new_version,
        dry_run,
        place: destination.store.locate(""),
        sought_reuse: new_version
            && layout.reuse
            && mode == Mode::Overwrite
            && destination.current().is_some(),
    };

    let is_done = has_appended || (has_samples && !repair.damage_remains);
    if let Some(current) = destination.current().filter(|_| is_done) {
        match &journal {
            _ if dry_run => {}
            Some(journal) => journal.finish_publishing(destination)?,
            None => copy_to_versions(destination)?,
        }
        let live_bytes = source.manifest().totals().span_bytes;
        return Ok(report(current.manifest(), 0, live_bytes.saturating_sub(repair.bytes), false));
    }
    let import = Import::plan(std::slice::from_ref(source), destination, layout, repair.catalog)?;
    let (mut new_bytes, mut reused_bytes) = (import.new_bytes, import.reused_bytes);
    let makes_blocks = import.makes_blocks();
    if dry_run && !makes_blocks {
        return Ok(report(&destination.next_manifest(source.snapshot()?)?, new_bytes, reused_bytes, true));
    }
    destination.context.observer.begin("uploading", Some(new_bytes));
    let (manifest, sent_bytes) = import.run()?;
    if makes_blocks {
        let all = manifest.totals().span_bytes
            - destination.base().map_or(0, |base| base.manifest().totals().span_bytes);
        (new_bytes, reused_bytes) = (all, 0);
    }
    // An earlier try may have sent some of the new bytes.
    let reused_bytes = reused_bytes + new_bytes.saturating_sub(sent_bytes);
    if dry_run {
        return Ok(report(&manifest, sent_bytes, reused_bytes, true));
    }
    let dataset = match &journal {
        Some(journal) => journal.publish(destination, manifest, Default::default())?,
        None => publish(destination, manifest)?,
    };
    Ok(report(dataset.manifest(), sent_bytes, reused_bytes, true))
}

#[derive(Default)]
struct Repair {
    shards: u64,
    bytes: u64,
    /// Whether there are damaged shards that the source does not have.
    damage_remains: bool,
    /// The catalog of the version, unless the repair has outdated it.
    catalog: Option<Catalog>,
}

/// Puts back the damaged shards of `current` that `source` has.
fn repair(current: &Dataset, source: &Dataset, dry_run: bool) -> Result<Repair> {
    let (observer, catalog) = (&current.context().observer, Catalog::of(current)?);
    let damaged = catalog.shards.iter().zip(&catalog.intact).filter(|(_, intact)| !**intact);
    // These were at the destination before, so even their removed samples are nothing new to it.
    let at_hand: HashSet<String> = source.snapshot()?.shards.iter().map(Shard::file).collect();
    let (found, lost): (Vec<_>, Vec<_>) =
        damaged.map(|(shard, _)| shard.clone()).partition(|shard| at_hand.contains(&shard.file()));
    if !lost.is_empty() {
        let (version, shards) = (current.version(), counted(lost.len() as u64, "shard"));
        observer.warn(&format!(
            "version {version} stays damaged in {shards} that the source does not have; `shardctl verify` lists the damage"
        ));
    }
    let (bytes, copies) = (found.iter().map(|shard| shard.size).sum(), !found.is_empty() && !dry_run);
    if copies {
        observer.begin("repairing", Some(bytes));
        copy_shards(source, current.store().as_ref(), &found, observer)?;
    }
    Ok(Repair {
        shards: found.len() as u64,
        bytes,
        damage_remains: !lost.is_empty(),
        catalog: (!copies).then_some(catalog),
    })
}
