//! Which blocks of a new version are already stored, and worth pointing at.

use std::collections::HashMap;
use std::sync::Arc;

use shardctl_format::block::BlockInfo;
use shardctl_format::manifest::{SHARDS_FOLDER, Shard, Span};

use crate::base::error::{ErrorKind, Result};
use crate::base::parallel::look_ahead;
use crate::dataset::Dataset;
use crate::storage::Store;
use crate::storage::hash_shards;

/// Fewer blocks in a row than this are stored again, unless they are as large as the next limit:
/// reading them from elsewhere would cost a request for very little.
const SHORTEST_STRETCH: usize = 3;
const SMALLEST_STRETCH: u64 = 128 << 10;

/// The blocks of the version that is being replaced, in its order.
#[derive(Default)]
pub(super) struct Catalog {
    /// That version's shards. The spans below are numbered by this list.
    pub shards: Vec<Shard>,
    /// For each shard, whether it can be trusted.
    pub sound: Vec<bool>,
    /// Whether a shard is damaged although it has its size.
    pub hides_damage: bool,
    blocks: Vec<(Key, Span)>,
    /// By the start of the key, to save memory.
    first_with: HashMap<u64, usize>,
}

type Key = [u8; 32];

fn start_of(key: &Key) -> u64 {
    key.first_chunk().map_or(0, |start| u64::from_le_bytes(*start))
}

impl Catalog {
    /// The blocks of `old` that lie in sound shards. Every byte is checked where reading it is free.
    pub fn of(old: &Dataset) -> Result<Self> {
        let (store, shards) = (old.store(), &old.snapshot()?.shards);
        let whole = have_their_sizes(store.as_ref(), shards)?;
        let positions = || (0..shards.len()).filter(|position| whole[*position]);
        let fetches = positions().map(|position| {
            let range = shards[position].index().range();
            Ok((range.end - range.start, (position, store.fetch(&shards[position].file(), range))))
        });
        let mut indexes = vec![None; shards.len()];
        for fetch in look_ahead(store.tuning().look_ahead, fetches) {
            let (position, fetch) = fetch?;
            indexes[position] =
                match fetch.wait().and_then(|bytes| Ok(shards[position].index().read(&bytes)?)) {
                    Err(error) if error.kind() == ErrorKind::Data => None,
                    other => Some(other?),
                };
        }
        if store.folder().is_some() {
            let files =
                positions().map(|position| (shards[position].file(), shards[position].size)).collect();
            for (position, hash) in positions().zip(hash_shards(old.context(), store, files, |_| ())?) {
                indexes[position].take_if(|_| hash != shards[position].hash);
            }
        }

        let sound: Vec<bool> = indexes.iter().map(Option::is_some).collect();
        let mut catalog =
            Self { shards: shards.clone(), hides_damage: sound != whole, sound, ..Self::default() };
        for span in &old.snapshot()?.spans {
            let (entries, live) = (indexes[span.shard].as_deref().unwrap_or_default(), span.samples());
            let first = entries.partition_point(|entry| entry.first_sample < live.start);
            for entry in entries[first..].iter().take_while(|entry| entry.samples().end <= live.end) {
                let key = entry.info.checksum.0;
                catalog.first_with.entry(start_of(&key)).or_insert(catalog.blocks.len());
                catalog.blocks.push((key, span_of(span.shard, entry.first_sample, &entry.info)));
            }
        }
        Ok(catalog)
    }

    fn find(&self, key: &Key) -> Option<usize> {
        self.first_with.get(&start_of(key)).copied().filter(|position| self.blocks[*position].0 == *key)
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

/// For each of `shards`, whether `store` has a file of its name and size. It takes one listing.
pub(super) fn have_their_sizes(store: &dyn Store, shards: &[Shard]) -> Result<Vec<bool>> {
    let sizes: HashMap<_, _> =
        store.list(SHARDS_FOLDER)?.into_iter().map(|file| (file.name, file.size)).collect();
    Ok(shards.iter().map(|shard| sizes.get(&shard.file()) == Some(&shard.size)).collect())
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
        let Some(position) = continued.or_else(|| self.catalog.find(key)) else {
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
