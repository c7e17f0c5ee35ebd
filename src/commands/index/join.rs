//! One dataset from several, without recompressing.

use std::ffi::{OsStr, OsString};

use shardctl_format::Hash;
use shardctl_format::manifest::Snapshot;

use crate::base::error::{At, Result};
use crate::dataset::Dataset;
use crate::storage::Context;
use crate::write::{Destination, Layout, Mode, Transfer, check_extension};

/// Publishes at `output` the samples of `sources`, in that order.
pub(crate) fn join(
    sources: &[OsString],
    output: &OsStr,
    mode: Mode,
    layout: Layout,
    context: &Context,
) -> Result<Dataset> {
    let sources =
        sources.iter().map(|source| Dataset::open_in(source, context)).collect::<Result<Vec<_>>>()?;
    let mut destination = Destination::open(output, mode, context)?;
    let ids: Vec<String> = sources.iter().map(Dataset::id).collect();
    let command = Hash::of(format!("join {mode:?} {ids:?}").as_bytes());
    if let Some(current) = destination.current()
        && destination.has_published(command)?
    {
        destination.keep_current()?;
        destination.clear_note(command);
        return Ok(current.clone());
    }
    destination.refuse_existing()?;
    destination.warn_of_orphans(&sources)?;

    // Before anything is copied.
    let mut schema = destination.base().map(|base| base.columns().clone()).unwrap_or_default();
    for source in &sources {
        let (later, place) = (source.columns(), source.store().locate(""));
        check_extension(&schema, later).at(&place)?;
        schema = schema.join(later).at(&place)?;
    }

    let transfers = sources
        .iter()
        .map(|source| Transfer::plan(source, &destination, &layout))
        .collect::<Result<Vec<_>>>()?;
    context.observer.begin("joining", Some(transfers.iter().map(|transfer| transfer.new_bytes).sum()));
    let (mut joined, adds_a_file) = (Snapshot::default(), transfers.iter().any(Transfer::adds_a_file));
    for transfer in transfers {
        joined.append(&transfer.run()?.0)?;
    }
    let manifest = destination.next_manifest(destination.with_trace(joined, adds_a_file)?)?;
    destination.publish_noted(manifest, command)
}
