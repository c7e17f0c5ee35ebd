//! `protect`: parity for the shards that have none.

use std::ffi::OsStr;

use serde::Serialize;
use shardctl_format::Hash;
use shardctl_format::manifest::{Group, Scheme};

use crate::base::error::{ErrorKind, Result};
use crate::dataset::versions;
use crate::storage::Context;
use crate::write::{Destination, Mode, ParityPlan};

const DEFAULT_SCHEME: Scheme = Scheme { files: 2, group: 16 };
/// How often it starts when other writers get in its way.
const MOST_TRIES: u32 = 5;

#[derive(Clone, Copy)]
pub(crate) struct ProtectOptions {
    /// What is not given stays as the dataset has it. No files means no parity.
    pub files: Option<u8>,
    pub group: Option<u8>,
    pub dry_run: bool,
}

/// The keys are those of `--json`. After a dry run they say what would be.
#[derive(Serialize)]
pub(crate) struct Protected {
    pub id: Hash,
    pub version: u64,
    pub parity: ParityInfo,
    /// How many of the covered shards are in new groups.
    pub new_shards: u64,
    pub written_bytes: u64,
    pub new_version: bool,
    pub dry_run: bool,
    /// The sizes of the covered shards.
    #[serde(skip)]
    pub covered_bytes: u64,
    #[serde(skip)]
    pub place: String,
}

/// How much parity a dataset has.
#[derive(Serialize)]
pub(crate) struct ParityInfo {
    #[serde(flatten)]
    pub scheme: Scheme,
    /// How many shards it covers, in all versions.
    pub shards: u64,
    /// The sizes of the parity files.
    pub stored_bytes: u64,
}

pub(crate) fn protect(location: &OsStr, options: ProtectOptions, context: &Context) -> Result<Protected> {
    // Taking the lock would make a folder for a misspelt dataset.
    let mut destination =
        Destination::inspect(Destination::store(location, context)?, Mode::Overwrite, context)?;
    if !options.dry_run && destination.current().is_some() {
        destination = Destination::open(location, Mode::Overwrite, context)?;
    }
    for _ in 1..MOST_TRIES {
        let error = match try_protect(&destination, options) {
            Err(error) if matches!(error.kind(), ErrorKind::Conflict | ErrorKind::Data) => error,
            other => return other,
        };
        // A shard may be missing only because a `gc` has dropped its version meanwhile.
        let now = destination.reread()?;
        if (now.current_hash(), now.gc_state()) == (destination.current_hash(), destination.gc_state()) {
            return Err(error);
        }
        context.observer.note("the dataset changed meanwhile, so the parity is planned again");
        destination = now;
    }
    try_protect(&destination, options)
}

fn try_protect(destination: &Destination, options: ProtectOptions) -> Result<Protected> {
    let current = destination.current().ok_or_else(|| versions::no_manifest(destination.store.as_ref()))?;
    let before = current.manifest().history().parity.as_ref().map_or(DEFAULT_SCHEME, |parity| parity.scheme);
    let scheme =
        Scheme { files: options.files.unwrap_or(before.files), group: options.group.unwrap_or(before.group) };
    let plan = ParityPlan::covering_all(current, scheme)?;
    let (version, written_bytes) = if options.dry_run {
        (current.version() + u64::from(!plan.is_done()), plan.new_bytes())
    } else {
        plan.publish(destination).map(|(published, bytes)| (published.version(), bytes))?
    };
    let shards = || plan.kept.iter().flat_map(|group| &group.shards).chain(plan.new.iter().flatten());
    let kept_bytes: u64 = plan.kept.iter().flat_map(Group::files).map(|file| file.size).sum();
    Ok(Protected {
        id: current.manifest().id(),
        version,
        parity: ParityInfo {
            scheme,
            shards: shards().count() as u64,
            stored_bytes: kept_bytes + plan.new_bytes(),
        },
        new_shards: plan.new.iter().flatten().count() as u64,
        written_bytes,
        new_version: version != current.version(),
        dry_run: options.dry_run,
        covered_bytes: shards().map(|shard| shard.size).sum(),
        place: destination.store.locate(""),
    })
}
