//! Whole datasets as the next version of another, which is what `upload` and a join both make.

use shardctl_format::Manifest;
use shardctl_format::manifest::Snapshot;
use shardctl_format::track::{Holds, Layout};

use super::traces::{leave_trace, signed, warn_of_orphans};
use super::transfer::Transfer;
use super::{Catalog, Destination, ShardOptions, check_extension};
use crate::base::error::{At, Result};
use crate::dataset::Dataset;
use crate::dataset::meanings::Meanings;

/// An import that is planned. Nothing has been written yet.
pub(crate) struct Import<'a> {
    destination: &'a Destination,
    transfers: Vec<Transfer<'a>>,
    shard_size: u64,
    /// The stored bytes of what the destination lacks.
    pub new_bytes: u64,
    /// The stored bytes of what it has already.
    pub reused_bytes: u64,
}

impl<'a> Import<'a> {
    /// `known` is the catalog of the destination's current version, if the caller has made it.
    pub fn plan(
        sources: &'a [Dataset],
        destination: &'a Destination,
        options: &ShardOptions,
        known: Option<Catalog>,
    ) -> Result<Self> {
        let mut schema = destination.base().map(|base| base.columns().clone()).unwrap_or_default();
        let mut meanings = Meanings::default();
        meanings.add(&schema)?;
        for source in sources {
            let (later, place) = (source.columns(), source.store().locate(""));
            meanings.add(later).at(&place)?;
            check_extension(&schema, later).at(&place)?;
            schema = schema.join(later).at(&place)?;
        }
        warn_of_orphans(destination, sources)?;
        let catalog = Catalog::reusable(destination, options, known)?;
        let (parts, kept) =
            (common_parts(sources, destination), destination.current().filter(|_| options.reuse));
        let plan =
            |source| Transfer::plan(source, destination, catalog.clone(), other_layout(source, &parts, kept));
        let transfers: Vec<_> = sources.iter().map(plan).collect::<Result<_>>()?;
        let new_bytes = transfers.iter().map(|transfer| transfer.new_bytes).sum();
        let reused_bytes = transfers.iter().map(|transfer| transfer.reused_bytes).sum();
        Ok(Self { destination, transfers, shard_size: options.shard_size, new_bytes, reused_bytes })
    }

    /// Whether [`Self::new_bytes`] and [`Self::reused_bytes`] are only estimates.
    pub fn makes_blocks(&self) -> bool {
        self.transfers.iter().any(Transfer::makes_blocks)
    }

    /// Stores what is missing. Gives the manifest to publish, and the bytes sent.
    pub fn run(self) -> Result<(Manifest, u64)> {
        signed(self.destination, || self.copy())
    }

    fn copy(self) -> Result<(Manifest, u64)> {
        let adds_a_file = self.transfers.iter().any(Transfer::adds_a_file);
        let (mut joined, mut sent_bytes) = (Snapshot::default(), 0);
        for transfer in self.transfers {
            let (copy, bytes) = transfer.run(self.shard_size)?;
            joined.append(&copy)?;
            sent_bytes += bytes;
        }
        let joined = leave_trace(self.destination, joined, adds_a_file)?;
        Ok((self.destination.next_manifest(&joined)?, sent_bytes))
    }
}

/// The added parts of the next version: those of the base, or those that all `sources` have, or else none.
fn common_parts(sources: &[Dataset], destination: &Destination) -> Vec<Vec<String>> {
    let parts = |dataset: &Dataset| (!dataset.outline().is_blank()).then(|| dataset.outline().layout().parts);
    let mut all = sources.iter().filter_map(parts);
    let shared = || all.next().filter(|first| all.all(|other| other == *first));
    destination.base().and_then(parts).or_else(shared).unwrap_or_default()
}

/// The layout that `source` must be cut into anew, if it has other `parts`, or other tracks than `kept`.
fn other_layout(source: &Dataset, parts: &[Vec<String>], kept: Option<&Dataset>) -> Option<Layout> {
    let (outline, note) = (source.outline(), |note: &str| {
        source.context().observer.note(&format!("{}: {note}", source.store().locate("")))
    });
    let own = source.manifest().layout();
    let mut wanted = Layout { parts: parts.to_vec(), ..own.clone() };
    let mut differs = false;
    if let Some(kept) = kept.filter(|_| !source.is_empty()) {
        // Added columns lie in tracks of their own anyway.
        let is_first = |name: &str| own.part_of(name) == 0 && outline.schema.column(name).is_some();
        let theirs = Vec::from_iter(
            kept.outline().layout().separate.into_iter().filter(|column| is_first(&column.name)),
        );
        let is_theirs = |name: &String| theirs.iter().any(|column| column.name == *name);
        differs = theirs.iter().any(|column| own.separate.iter().all(|own| own.name != column.name))
            || outline.tracks.iter().any(|track| matches!(&track.role.holds, Holds::Column(name) if is_first(name) && !is_theirs(name)));
        wanted.has_chunks = kept.manifest().layout().has_chunks;
        differs |= !wanted.has_chunks && source.manifest().large_totals().next().is_some();
        wanted.separate.retain(|column| !is_first(&column.name));
        wanted.separate.extend(theirs);
        wanted.separate.sort();
    }
    if own.parts != parts && !outline.is_blank() {
        note("other columns were added to it than to the rest, so its samples are hashed again");
    } else if differs {
        note(
            "the destination keeps its layout, so the samples are cut anew; --overwrite --no-reuse would change it",
        );
    } else {
        return None;
    }
    Some(wanted)
}
