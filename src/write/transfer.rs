//! Brings the blocks of one dataset into another, without decoding them.

use std::collections::HashSet;
use std::sync::Arc;

use shardctl_format::Hash;
use shardctl_format::manifest::{Shard, Snapshot};
use shardctl_format::shard;

use super::blocks::Encoded;
use super::packer::Packer;
use super::reuse::{Catalog, Placement, Reuse, have_their_sizes, span_of};
use super::shard_file::{Naming, ShardFiles};
use super::{Destination, Layout};
use crate::base::error::{Error, Result};
use crate::base::observer::Observer;
use crate::base::parallel::look_ahead;
use crate::dataset::Dataset;
use crate::read::{self, Block, StoredBlock};
use crate::storage::Store;

const COPY_CHUNK: u64 = 4 << 20;

enum Method {
    /// These shards are copied byte for byte, and the destination has the source's others.
    Copy(Vec<Shard>),
    /// The blocks that the catalog lacks go into new shards.
    Reuse(Arc<Catalog>),
    /// The source is the destination, and the blocks of the shards that are marked go into new ones.
    Rewrite(Vec<bool>),
}

/// A transfer that is worked out from the indexes alone, and has not started.
pub(crate) struct Transfer<'a> {
    source: &'a Dataset,
    destination: &'a Destination,
    shard_size: u64,
    method: Method,
    salt: Option<Hash>,
    /// The stored bytes of what the destination lacks.
    pub new_bytes: u64,
    /// The stored bytes of what it has already.
    pub reused_bytes: u64,
}

impl<'a> Transfer<'a> {
    pub fn plan(source: &'a Dataset, destination: &'a Destination, layout: &Layout) -> Result<Self> {
        let ((catalog, salt), snapshot) = (destination.reusable(layout)?, source.snapshot()?);
        let mut transfer = Self {
            shard_size: layout.shard_size,
            salt,
            ..Self::new(source, destination, Method::Reuse(catalog.clone()))
        };
        if catalog.shards.is_empty() {
            transfer.new_bytes = snapshot.spans.iter().map(|span| span.stored_bytes).sum();
        } else {
            transfer.count()?;
        }
        // A shard with removed samples in it must not travel whole: they may be private.
        if salt.is_some() || !snapshot.is_all_live() {
            return Ok(transfer);
        }
        let present = if destination.store.folder().is_some() {
            // A local file is cheap to write again, which also mends it.
            let sound = catalog.shards.iter().zip(&catalog.sound).filter(|(_, sound)| **sound);
            let sound: HashSet<_> = sound.map(|(shard, _)| &shard.name).collect();
            snapshot.shards.iter().map(|shard| sound.contains(&shard.name)).collect()
        } else {
            have_their_sizes(destination.store.as_ref(), &snapshot.shards)?
        };
        let absent =
            || snapshot.shards.iter().zip(&present).filter(|(_, present)| !**present).map(|(shard, _)| shard);
        if absent().map(Shard::block_bytes).sum::<u64>() <= transfer.new_bytes {
            transfer.new_bytes = absent().map(|shard| shard.size).sum();
            transfer.reused_bytes =
                snapshot.shards.iter().map(|shard| shard.size).sum::<u64>() - transfer.new_bytes;
            transfer.method = Method::Copy(absent().cloned().collect());
        }
        Ok(transfer)
    }

    /// Plans to move the live blocks of the shards that are `marked` in `current` into new shards.
    pub fn rewrite(current: &'a Dataset, destination: &'a Destination, marked: Vec<bool>) -> Result<Self> {
        let spans = current.snapshot()?.spans.iter();
        let new_bytes = spans.filter(|span| marked[span.shard]).map(|span| span.stored_bytes).sum();
        // Without a salt, a new shard could take the name of an old file that is about to be deleted.
        let salt = Some(current.manifest().hash());
        Ok(Self { new_bytes, salt, ..Self::new(current, destination, Method::Rewrite(marked)) })
    }

    fn new(source: &'a Dataset, destination: &'a Destination, method: Method) -> Self {
        let shard_size = Layout::default().shard_size;
        Self { source, destination, shard_size, method, salt: None, new_bytes: 0, reused_bytes: 0 }
    }

    fn count(&mut self) -> Result<()> {
        for placement in self.placements() {
            match placement? {
                Placement::Reuse(span) => self.reused_bytes += span.stored_bytes,
                Placement::Store(block) => self.new_bytes += u64::from(block.entry.info.stored_bytes),
            }
        }
        Ok(())
    }

    /// Whether it is sure to leave a file that the destination does not have yet.
    pub fn adds_a_file(&self) -> bool {
        match &self.method {
            // In a folder, the shards of earlier versions are copied again.
            Method::Copy(absent) => !absent.is_empty() && self.destination.store.folder().is_none(),
            _ => self.new_bytes + self.reused_bytes > 0,
        }
    }

    /// Stores what is missing. Gives the source's samples as they now lie, and the bytes sent.
    pub fn run(self) -> Result<(Snapshot, u64)> {
        let (from, to) = (self.source.store().as_ref(), self.destination);
        match &self.method {
            Method::Copy(shards) => {
                Self::copy_shards(from, &to.store, shards, to.context.observer.as_ref())?;
                Ok((self.source.snapshot()?.clone(), self.new_bytes))
            }
            Method::Reuse(catalog) => self.repack(catalog.shards.clone()),
            Method::Rewrite(_) => self.repack(self.source.snapshot()?.shards.clone()),
        }
    }

    fn placements(&self) -> impl Iterator<Item = Result<Placement<Block>>> + use<> {
        let (catalog, marked) = match &self.method {
            Method::Reuse(catalog) => (catalog.clone(), Vec::new()),
            Method::Rewrite(marked) => (Arc::default(), marked.clone()),
            Method::Copy(_) => Default::default(),
        };
        let mut reuse = Reuse::new(catalog);
        let blocks = read::blocks(self.source, 0..self.source.len()).map(Some).chain([None]);
        blocks.flat_map(move |block| {
            let decided = match block {
                Some(Ok(block)) if block.rows.len() != block.entry.info.samples as usize => {
                    return vec![Err(Error::data(
                        "a span ends inside a block, so the blocks cannot be copied",
                    ))];
                }
                Some(Ok(Block { shard, entry, .. })) if marked.get(shard.position) == Some(&false) => {
                    vec![Placement::Reuse(span_of(shard.position, entry.first_sample, &entry.info))]
                }
                Some(Ok(block)) => reuse.push(&{ block.entry.info }, block),
                Some(Err(error)) => return vec![Err(error)],
                None => reuse.end_stretch(),
            };
            decided.into_iter().map(Ok).collect()
        })
    }

    /// `old` are the shards that the placements point into.
    fn repack(&self, old: Vec<Shard>) -> Result<(Snapshot, u64)> {
        let context = &self.destination.context;
        let missing = self.placements().filter_map(|placement| match placement {
            Ok(Placement::Reuse(_)) => None,
            Ok(Placement::Store(block)) => Some(Ok(block)),
            Err(error) => Some(Err(error)),
        });
        let mut fetched = read::map_blocks(self.source, missing, StoredBlock::checked);

        let mut packer = Packer::new(self.destination.store.clone(), self.shard_size, old, self.salt);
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
        let snapshot = self.source.snapshot()?;
        let mut run = shard::Run::new(snapshot.content, snapshot.schema.clone());
        run.appended_to = self.destination.base().map(|base| base.manifest().id());
        let packed = packer.finish(run, self.reused_bytes > 0)?;
        let mut moved = snapshot.clone();
        (moved.shards, moved.spans) = (packed.snapshot.shards, packed.snapshot.spans);
        Ok((moved, packed.sent_bytes))
    }

    /// Copies `shards` byte for byte, each checked before it gets its name.
    pub fn copy_shards(
        from: &dyn Store,
        to: &Arc<dyn Store>,
        shards: &[Shard],
        observer: &dyn Observer,
    ) -> Result<()> {
        let mut files = ShardFiles::new(to.clone());
        let chunks = shards.iter().flat_map(|shard| {
            (0..shard.size.div_ceil(COPY_CHUNK)).map(move |chunk| {
                let range = chunk * COPY_CHUNK..shard.size.min((chunk + 1) * COPY_CHUNK);
                Ok((range.end - range.start, (shard, range.clone(), from.fetch(&shard.file(), range))))
            })
        });
        for chunk in look_ahead(from.tuning().look_ahead, chunks) {
            let (shard, range, fetch) = chunk?;
            if range.start == 0 {
                files.begin(shard)?;
            }
            files.write(fetch.wait()?)?;
            if to.folder().is_some() {
                observer.advance(range.end - range.start);
            }
            if range.end == shard.size {
                let (shard, place) = (shard.clone(), from.locate(&shard.file()));
                let damaged = Error::data("the shard does not match its hash").at(place);
                let damaged = damaged.with_help("`shardctl verify` lists all damage");
                let naming: Naming =
                    Box::new(move |_, hash| if hash == shard.hash { Ok(shard) } else { Err(damaged) });
                files.end(Box::new(|| Ok((bytes::Bytes::new(), naming))))?;
            }
        }
        files.finish().map(drop)
    }
}
