//! Brings the blocks of one dataset into another, without decoding them.

use std::sync::Arc;

use shardctl_format::Hash;
use shardctl_format::manifest::{Shard, Snapshot};
use shardctl_format::shard;

use super::blocks::Encoded;
use super::packer::Packer;
use super::reuse::{Catalog, Placement, Reuse};
use super::shard_file::{Naming, ShardFiles};
use super::{Destination, Layout};
use crate::error::{Error, Result};
use crate::read::{Block, Dataset, StoredBlock};
use crate::store::ahead;

const COPY_CHUNK: u64 = 4 << 20;

/// A transfer that is worked out from the indexes alone, and has not started.
pub(crate) struct Transfer<'a> {
    source: &'a Dataset,
    destination: &'a Destination,
    shard_size: u64,
    catalog: Arc<Catalog>,
    salt: Option<Hash>,
    /// The stored bytes of the blocks that the destination lacks.
    pub new_bytes: u64,
    /// The stored bytes of the blocks that will be pointed at.
    pub reused_bytes: u64,
}

impl<'a> Transfer<'a> {
    pub fn plan(source: &'a Dataset, destination: &'a Destination, layout: &Layout) -> Result<Self> {
        let (catalog, salt) = destination.reusable(layout)?;
        let mut transfer = Self {
            source,
            destination,
            shard_size: layout.shard_size,
            catalog,
            salt,
            new_bytes: 0,
            reused_bytes: 0,
        };
        if transfer.catalog.shards.is_empty() {
            transfer.new_bytes = source.snapshot().spans.iter().map(|span| span.stored_bytes).sum();
            return Ok(transfer);
        }
        for placement in transfer.placements() {
            match placement? {
                Placement::Reuse(span) => transfer.reused_bytes += span.stored_bytes,
                Placement::Store(block) => transfer.new_bytes += u64::from(block.entry.info.stored_bytes),
            }
        }
        Ok(transfer)
    }

    /// Stores what is missing. Gives the source's samples as they now lie, and the bytes sent.
    pub fn run(self) -> Result<(Snapshot, u64)> {
        let snapshot = self.source.snapshot();
        // A shard with removed samples in it must not travel whole: they may be private.
        if self.reused_bytes == 0 && self.salt.is_none() && snapshot.is_all_live() {
            Ok((snapshot.clone(), copy_shards(self.source, self.destination, &snapshot.shards)?))
        } else {
            self.repack()
        }
    }

    fn placements(&self) -> impl Iterator<Item = Result<Placement<Block>>> + use<> {
        let mut reuse = Reuse::new(self.catalog.clone());
        let blocks = self.source.blocks(0..self.source.len()).map(Some).chain([None]);
        blocks.flat_map(move |block| {
            let decided = match block {
                Some(Ok(block)) if block.rows.len() == block.entry.info.samples as usize => {
                    reuse.push(&{ block.entry.info }, block)
                }
                Some(Ok(_)) => {
                    return vec![Err(Error::data(
                        "a span ends inside a block, so the blocks cannot be copied",
                    ))];
                }
                Some(Err(error)) => return vec![Err(error)],
                None => reuse.end_stretch(),
            };
            decided.into_iter().map(Ok).collect()
        })
    }

    fn repack(self) -> Result<(Snapshot, u64)> {
        let context = &self.destination.context;
        let missing = self.placements().filter_map(|placement| match placement {
            Ok(Placement::Reuse(_)) => None,
            Ok(Placement::Store(block)) => Some(Ok(block)),
            Err(error) => Some(Err(error)),
        });
        let check =
            |blocks: Vec<StoredBlock>| Ok(blocks.into_iter().map(StoredBlock::checked).collect::<Vec<_>>());
        let groups = context.pool.run(self.source.block_jobs(missing, check));
        let mut fetched = groups.flat_map(|group| group.unwrap_or_else(|error| vec![Err(error)]));

        let mut packer = Packer::new(
            self.destination.store.clone(),
            self.shard_size,
            self.catalog.shards.clone(),
            self.salt,
        );
        for placement in self.placements() {
            match placement? {
                Placement::Reuse(span) => packer.refer(span),
                Placement::Store(block) => {
                    let bytes = fetched.next().ok_or_else(|| Error::data("a block was not fetched"))??;
                    context.observer.advance(bytes.len() as u64);
                    packer.make_room(None)?;
                    packer.store(Encoded { info: block.entry.info, bytes })?;
                }
            }
        }
        let snapshot = self.source.snapshot();
        let mut run = shard::Run::new(snapshot.content, snapshot.schema.clone());
        run.appended_to = self.destination.base().map(|base| base.manifest().id());
        let packed = packer.finish(run, self.reused_bytes > 0)?;
        Ok((packed.snapshot, packed.sent_bytes))
    }
}

/// Copies `shards` of `source` byte for byte, each checked before it gets its name. Gives the bytes sent.
pub(crate) fn copy_shards(source: &Dataset, destination: &Destination, shards: &[Shard]) -> Result<u64> {
    let (from, to, observer) = (source.store(), &destination.store, &destination.context.observer);
    let mut files = ShardFiles::new(to.clone());
    let mut missing = Vec::new();
    for shard in shards {
        // A local file is cheap to write again, which also mends it.
        if to.folder().is_none() && to.size(&shard.file())? == Some(shard.size) {
            observer.advance(shard.block_bytes());
        } else {
            missing.push(shard);
        }
    }
    let chunks = missing.into_iter().flat_map(|shard| {
        (0..shard.size.div_ceil(COPY_CHUNK)).map(move |chunk| {
            let range = chunk * COPY_CHUNK..shard.size.min((chunk + 1) * COPY_CHUNK);
            Ok((range.end - range.start, (shard, range.end == shard.size, from.fetch(&shard.file(), range))))
        })
    });
    for chunk in ahead(from.as_ref(), chunks) {
        let (shard, last, fetch) = chunk?;
        let bytes = fetch()?;
        observer.advance(bytes.len() as u64);
        files.write(bytes)?;
        if last {
            let (shard, place) = (shard.clone(), from.locate(&shard.file()));
            let damaged = Error::data("the shard does not match its hash").at(place);
            let naming: Naming =
                Box::new(move |_, hash| if hash == shard.hash { Ok(shard) } else { Err(damaged) });
            files.end(Box::new(|| Ok((bytes::Bytes::new(), naming))))?;
        }
    }
    Ok(files.finish()?.iter().filter(|stored| stored.sent).map(|stored| stored.shard.size).sum())
}
