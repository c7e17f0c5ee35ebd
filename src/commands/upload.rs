//! `upload`: one version of a dataset to another place, sending only what is not there.

use std::collections::HashSet;
use std::ffi::OsStr;

use serde::Serialize;
use shardctl_format::Hash;
use shardctl_format::manifest::{Shard, Snapshot};

use crate::base::error::{At, ErrorKind, Result};
use crate::base::text::counted;
use crate::dataset::Dataset;
use crate::storage::Context;
use crate::write::{Destination, Layout, Mode, Transfer, check_extension};

/// How often an upload starts when collections get in its way.
const MOST_TRIES: u32 = 4;

#[derive(Clone, Copy)]
pub(crate) struct UploadOptions {
    pub mode: Mode,
    pub layout: Layout,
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
    /// The bytes that did not have to be.
    pub reused_bytes: u64,
    /// How many missing or damaged shards were put back.
    pub mended_shards: u64,
    /// Whether the version is a new one.
    pub published: bool,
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
        true => Destination::inspect(Destination::store(location, context)?, options.mode, context)?,
        false => Destination::open(location, options.mode, context)?,
    };
    let id = |destination: &Destination| destination.current().map(|current| current.manifest().id());
    let (first_id, mut tries) = (id(&destination), 1);
    loop {
        let conflict = match try_upload(&source, &mut destination, options) {
            Err(error) if error.kind() == ErrorKind::Conflict && tries < MOST_TRIES => error,
            other => return other,
        };
        destination.refresh()?;
        // If the samples there are as they were, or are ours, going on overwrites nobody's work.
        if id(&destination) != first_id && !holds(&destination, &source) {
            return Err(conflict);
        }
        context.observer.note("the destination changed meanwhile, so the upload is planned again");
        tries += 1;
    }
}

/// Whether the destination has the samples of `source`, and is not meant to have them twice.
fn holds(destination: &Destination, source: &Dataset) -> bool {
    let logical = |dataset: &Dataset| (*dataset.content(), dataset.columns().clone());
    destination.mode != Mode::Append && destination.current().map(logical) == Some(logical(source))
}

fn try_upload(source: &Dataset, destination: &mut Destination, options: UploadOptions) -> Result<Uploaded> {
    let (observer, snapshot) = (destination.context.observer.clone(), source.snapshot()?);
    let same = holds(destination, source) && (options.layout.reuse || options.mode == Mode::Refuse);
    if !same {
        destination.refuse_existing()?;
    }
    let command = Hash::of(format!("append {}", source.id()).as_bytes());
    let appended = destination.base().is_some() && destination.has_published(command)?;
    let mut report = Uploaded {
        id: snapshot.id(),
        version: destination.current().map_or(0, Dataset::version),
        samples: source.len(),
        uploaded_bytes: 0,
        reused_bytes: 0,
        mended_shards: 0,
        published: false,
        dry_run: options.dry_run,
        place: destination.store.locate(""),
        sought_reuse: false,
    };
    let is_sound = !options.layout.reuse && !same || mend(source, destination, &mut report)?;
    if let Some(current) = destination.current().filter(|_| appended || (same && is_sound)) {
        if !options.dry_run {
            destination.keep_current()?;
            if appended {
                destination.clear_note(command);
            }
        }
        let reused_bytes = live_bytes(snapshot).saturating_sub(report.uploaded_bytes);
        return Ok(Uploaded { id: current.manifest().id(), samples: current.len(), reused_bytes, ..report });
    }
    if let Some(base) = destination.base() {
        check_extension(base.columns(), &snapshot.schema).at(source.store().locate(""))?;
    }
    // Before anything is sent, since the schemas may not go together.
    let planned = destination.next_manifest(snapshot.clone())?;
    (report.id, report.version) = (planned.id(), planned.history().version);
    (report.samples, report.published) = (planned.content().samples(), true);
    report.sought_reuse =
        options.layout.reuse && options.mode == Mode::Overwrite && destination.current().is_some();

    destination.warn_of_orphans(std::slice::from_ref(source))?;
    let transfer = Transfer::plan(source, destination, &options.layout)?;
    let (new_bytes, reused_bytes) = (transfer.new_bytes, transfer.reused_bytes);
    if options.dry_run {
        return Ok(Uploaded { uploaded_bytes: report.uploaded_bytes + new_bytes, reused_bytes, ..report });
    }
    observer.begin("uploading", Some(new_bytes));
    let adds_a_file = transfer.adds_a_file();
    let (stored, sent_bytes) = transfer.run()?;
    let manifest = destination.next_manifest(destination.with_trace(stored, adds_a_file)?)?;
    match destination.base() {
        Some(_) => destination.publish_noted(manifest, command)?,
        None => destination.publish(manifest)?,
    };
    // An earlier try may have sent some of the new bytes.
    let reused_bytes = reused_bytes + new_bytes.saturating_sub(sent_bytes);
    Ok(Uploaded { uploaded_bytes: report.uploaded_bytes + sent_bytes, reused_bytes, ..report })
}

fn live_bytes(snapshot: &Snapshot) -> u64 {
    snapshot.spans.iter().map(|span| span.stored_bytes).fold(0, u64::saturating_add)
}

/// Puts back the damaged shards of the destination that `source` has. Says whether those were all.
fn mend(source: &Dataset, destination: &mut Destination, report: &mut Uploaded) -> Result<bool> {
    let observer = destination.context.observer.clone();
    // These were at the destination before, so even their removed samples are nothing new to it.
    let at_hand: HashSet<String> = source.snapshot()?.shards.iter().map(Shard::file).collect();
    let (mended, lost): (Vec<_>, Vec<_>) =
        destination.damaged_shards()?.into_iter().partition(|shard| at_hand.contains(&shard.file()));
    if !lost.is_empty() {
        observer.warn(&format!(
            "version {} stays damaged in {} that the source does not have; `shardctl verify` lists the damage",
            report.version,
            counted(lost.len() as u64, "shard")
        ));
    }
    (report.mended_shards, report.uploaded_bytes) =
        (mended.len() as u64, mended.iter().map(|shard| shard.size).sum());
    if !mended.is_empty() && !report.dry_run {
        observer.begin("mending", Some(report.uploaded_bytes));
        Transfer::copy_shards(source.store().as_ref(), &destination.store, &mended, observer.as_ref())?;
        destination.forget_damage();
    }
    Ok(lost.is_empty())
}
