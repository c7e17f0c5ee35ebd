//! Which blocks of a new version are already stored, and worth pointing at.

use std::collections::HashMap;
use std::sync::Arc;

use shardctl_format::block::BlockInfo;
use shardctl_format::manifest::{Shard, Span};

use crate::error::{ErrorKind, Result};
use crate::parallel::Job;
use crate::read::Dataset;
use crate::verify::hash_shards;

/// Fewer blocks in a row than this are stored again, unless they are as large as the next limit:
/// reading them from elsewhere would cost a request for very little.
const SHORTEST_STRETCH: usize = 3;
const SMALLEST_STRETCH: u64 = 128 << 10;

/// The blocks of the version that is being replaced, in its order.
#[derive(Default)]
pub(super) struct Catalog {
    /// That version's shards. The spans below are numbered by this list.
    pub shards: Vec<Shard>,
    blocks: Vec<(Key, Span)>,
    first_with: HashMap<Key, usize>,
}

type Key = [u8; 32];

impl Catalog {
    /// The blocks of `old` that lie in sound shards.
    pub fn of(old: &Dataset) -> Result<Self> {
        let sound = sound_shards(old)?;
        let mut catalog = Self { shards: old.snapshot().shards.clone(), ..Self::default() };
        for span in old.snapshot().spans.iter().filter(|span| sound[span.shard]) {
            let (entries, live) = (old.index(span.shard)?, span.samples());
            let first = entries.partition_point(|entry| entry.first_sample < live.start);
            for entry in entries[first..].iter().take_while(|entry| entry.samples().end <= live.end) {
                catalog.first_with.entry(entry.info.checksum.0).or_insert(catalog.blocks.len());
                catalog
                    .blocks
                    .push((entry.info.checksum.0, span_of(span.shard, entry.first_sample, &entry.info)));
            }
        }
        Ok(catalog)
    }
}

/// The span of one block.
pub(super) fn span_of(shard: usize, first: u64, info: &BlockInfo) -> Span {
    Span {
        shard,
        first,
        count: info.samples.into(),
        raw_bytes: info.raw_bytes.into(),
        stored_bytes: info.stored_bytes.into(),
    }
}

/// For each shard, whether it can be trusted. Every byte is checked where reading it is free.
pub(crate) fn sound_shards(dataset: &Dataset) -> Result<Vec<bool>> {
    let shards = &dataset.snapshot().shards;
    let check = |position: usize| {
        let dataset = dataset.clone();
        Ok(Job::new(0, move || {
            let shard = &dataset.snapshot().shards[position];
            if dataset.store().size(&shard.file())? != Some(shard.size) {
                return Ok(false);
            }
            match dataset.index(position) {
                Err(error) if error.kind() == ErrorKind::Data => Ok(false),
                other => other.map(|_| true),
            }
        }))
    };
    let mut sound =
        dataset.context().pool.run((0..shards.len()).map(check)).collect::<Result<Vec<bool>>>()?;
    if dataset.store().folder().is_some() {
        let present: Vec<usize> = (0..shards.len()).filter(|position| sound[*position]).collect();
        let files =
            present.iter().map(|position| (shards[*position].file(), shards[*position].size)).collect();
        let hashes = hash_shards(dataset.context(), dataset.store(), files, |_| ())?;
        for (position, hash) in present.into_iter().zip(hashes) {
            sound[position] = hash == shards[position].hash;
        }
    }
    Ok(sound)
}

/// What becomes of a block.
pub(super) enum Placement<T> {
    /// It is pointed at, in a shard of the [`Catalog`].
    Reuse(Span),
    Store(T),
}

/// Decides block by block, holding a few back until it knows how long their stretch is.
pub(super) struct Reuse<T> {
    catalog: Arc<Catalog>,
    /// The position in the catalog that would continue the stretch.
    next: Option<usize>,
    accepted: bool,
    undecided: Vec<(Span, T)>,
}

impl<T> Reuse<T> {
    pub fn new(catalog: Arc<Catalog>) -> Self {
        Self { catalog, next: None, accepted: false, undecided: Vec::new() }
    }

    /// Takes the next block, and gives the blocks that are now decided, in order.
    pub fn push(&mut self, info: &BlockInfo, block: T) -> Vec<Placement<T>> {
        let key = &info.checksum.0;
        let continued =
            self.next.filter(|next| self.catalog.blocks.get(*next).is_some_and(|old| old.0 == *key));
        let mut decided = if continued.is_some() { Vec::new() } else { self.end_stretch() };
        let Some(position) = continued.or_else(|| self.catalog.first_with.get(key).copied()) else {
            decided.push(Placement::Store(block));
            return decided;
        };
        self.next = Some(position + 1);
        self.undecided.push((self.catalog.blocks[position].1, block));
        // A stretch at either end adds no break, and a tiny dataset has no longer one.
        self.accepted |= position == 0
            || position + 1 == self.catalog.blocks.len()
            || self.undecided.len() >= SHORTEST_STRETCH
            || self.undecided.iter().map(|(span, _)| span.stored_bytes).sum::<u64>() >= SMALLEST_STRETCH;
        if self.accepted {
            decided.extend(self.undecided.drain(..).map(|(span, _)| Placement::Reuse(span)));
        }
        decided
    }

    /// Gives the blocks that are still held back.
    pub fn end_stretch(&mut self) -> Vec<Placement<T>> {
        (self.next, self.accepted) = (None, false);
        self.undecided.drain(..).map(|(_, block)| Placement::Store(block)).collect()
    }
}
