//! Whole datasets as the next version of another, which is what `upload` and a join both make.

use shardctl_format::Manifest;
use shardctl_format::manifest::Snapshot;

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
        options: ShardOptions,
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
        let transfers = sources.iter().map(|source| Transfer::plan(source, destination, catalog.clone()));
        let transfers: Vec<_> = transfers.collect::<Result<_>>()?;
        let new_bytes = transfers.iter().map(|transfer| transfer.new_bytes).sum();
        let reused_bytes = transfers.iter().map(|transfer| transfer.reused_bytes).sum();
        Ok(Self { destination, transfers, shard_size: options.shard_size, new_bytes, reused_bytes })
    }

    /// Stores what is missing. Gives the manifest to publish, and the bytes sent.
    pub fn run(self) -> Result<(Manifest, u64)> {
        signed(self.destination, || self.copy())
    }

    fn copy(self) -> Result<(Manifest, u64)> {
        let adds_a_file = self.transfers.iter().any(Transfer::adds_a_file);
        let (mut joined, mut sent_bytes) = (Snapshot::default(), 0);
        for transfer in self.transfers {
            let packed = transfer.run(self.shard_size)?;
            joined.append(&packed.snapshot)?;
            sent_bytes += packed.sent_bytes;
        }
        let joined = leave_trace(self.destination, joined, adds_a_file)?;
        Ok((self.destination.next_manifest(&joined)?, sent_bytes))
    }
}
