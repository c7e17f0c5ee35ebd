//! Which blocks of a new version are already stored, and worth pointing at.

use std::collections::HashMap;
use std::sync::Arc;

use shardctl_format::Hash;
use shardctl_format::block::BlockInfo;
use shardctl_format::manifest::{SHARDS_FOLDER, Shard, Span};

use super::{Destination, Mode, ShardOptions};
use crate::base::error::{Result, damage};
use crate::base::parallel::look_ahead;
use crate::dataset::Dataset;
use crate::storage::{Context, Store, hash_shards};

/// Fewer blocks in a row than this are stored again, unless they are as large as the next limit:
/// reading them from elsewhere would cost a request for very little.
const SHORTEST_STRETCH: usize = 3;
const SMALLEST_STRETCH: u64 = 128 << 10;

/// The blocks of the version that is being replaced, in its order.
#[derive(Default)]
pub(crate) struct Catalog {
    /// That version's shards. The spans below are numbered by this list.
    pub shards: Vec<Shard>,
    /// For each shard, whether it is intact.
    pub intact: Vec<bool>,
    /// Goes into new shards, and so into their names, where they must not be mistaken for old ones.
    pub(super) salt: Option<Hash>,
    /// Each block's checksum, and where it lies.
    blocks: Vec<(Hash, Span)>,
    /// The first of `blocks` whose checksum starts with these bytes. Whole checksums would cost more memory.
    first_with: HashMap<[u8; 8], usize>,
}

impl Catalog {
    /// The blocks that the next version may point at. `known` is that of the current version, if it is at hand.
    pub(super) fn reusable(
        destination: &Destination,
        options: ShardOptions,
        known: Option<Self>,
    ) -> Result<Arc<Self>> {
        Ok(Arc::new(match destination.current() {
            // The same samples would make the very same shards, and a bucket would keep those that it has.
            _ if !options.reuse => Self { salt: destination.current_hash(), ..Self::default() },
            Some(current) if destination.mode != Mode::Append => {
                known.map_or_else(|| Self::of(current), Ok)?
            }
            _ => Self::default(),
        }))
    }

    /// The blocks of `old` that lie in intact shards.
    pub fn of(old: &Dataset) -> Result<Self> {
        let (store, snapshot) = (old.store(), old.snapshot()?);
        let (shards, seem_intact) = (&snapshot.shards, are_intact(old.context(), store, &snapshot.shards)?);
        let fetches = (0..shards.len()).filter(|position| seem_intact[*position]).map(|position| {
            let range = shards[position].index().range();
            Ok((range.end - range.start, (position, store.fetch(&shards[position].file(), range))))
        });
        let mut indexes = vec![None; shards.len()];
        for fetch in look_ahead(store.tuning().look_ahead, fetches) {
            let (position, fetch) = fetch?;
            indexes[position] =
                damage(fetch.wait().and_then(|bytes| Ok(shards[position].index().read(&bytes)?)))?.ok();
        }
        let intact: Vec<bool> = indexes.iter().map(Option::is_some).collect();
        // A damaged shard of the right size would be kept in place of a new one of the same name.
        let salt = (intact != seem_intact).then(|| old.manifest().hash());
        let mut catalog = Self { shards: shards.clone(), intact, salt, ..Self::default() };
        for span in &snapshot.spans {
            let (entries, live) = (indexes[span.shard].as_deref().unwrap_or_default(), span.samples());
            let first = entries.partition_point(|entry| entry.first_sample < live.start);
            for entry in entries[first..].iter().take_while(|entry| entry.samples().end <= live.end) {
                let checksum = entry.info.checksum;
                catalog.first_with.entry(checksum.bytes_at(0)).or_insert(catalog.blocks.len());
                catalog.blocks.push((checksum, span_of(span.shard, entry.first_sample, &entry.info)));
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

/// For each of `shards`, whether `store` has a file of its name and size. It takes one listing.
pub(super) fn have_their_sizes(store: &dyn Store, shards: &[Shard]) -> Result<Vec<bool>> {
    let files = if shards.is_empty() { Vec::new() } else { store.list(SHARDS_FOLDER)? };
    let sizes: HashMap<_, _> = files.into_iter().map(|file| (file.name, file.size)).collect();
    Ok(shards.iter().map(|shard| sizes.get(&shard.file()) == Some(&shard.size)).collect())
}

/// The first of `shards` that is missing from `store` or has the wrong size.
pub(crate) fn first_missing<'a>(store: &dyn Store, shards: &'a [Shard]) -> Result<Option<&'a Shard>> {
    Ok(have_their_sizes(store, shards)?.iter().position(|present| !present).map(|at| &shards[at]))
}

/// As [`have_their_sizes`], and where reading costs little, also whether each has its hash.
pub(super) fn are_intact(context: &Context, store: &Arc<dyn Store>, shards: &[Shard]) -> Result<Vec<bool>> {
    let mut intact = have_their_sizes(store.as_ref(), shards)?;
    if !store.tuning().trusts_sizes {
        let present: Vec<usize> = (0..shards.len()).filter(|at| intact[*at]).collect();
        let files = present.iter().map(|at| (shards[*at].file(), shards[*at].size)).collect();
        for (at, hash) in present.into_iter().zip(hash_shards(context, store, files, |_| ())?) {
            intact[at] = hash == shards[at].hash;
        }
    }
    Ok(intact)
}

/// What becomes of a block.
pub(super) enum Placement<T> {
    /// It is pointed at, in a shard of the [`Catalog`].
    Reuse(Span),
    Store(T),
}

/// Decides block by block. A *stretch* is blocks that follow each other in the catalog too, and a few
/// are held back until it is known whether theirs is long enough.
pub(super) struct Reuse<T> {
    catalog: Arc<Catalog>,
    /// The position in the catalog that would continue the stretch.
    next: Option<usize>,
    /// Whether the stretch is long enough.
    accepted: bool,
    undecided: Vec<(Span, T)>,
}

impl<T> Reuse<T> {
    pub fn new(catalog: Arc<Catalog>) -> Self {
        Self { catalog, next: None, accepted: false, undecided: Vec::new() }
    }

    /// Takes the next block, and gives the blocks that are now decided, in order.
    pub fn push(&mut self, info: BlockInfo, block: T) -> Vec<Placement<T>> {
        let catalog = self.catalog.clone();
        let is_equal =
            |at: &usize| catalog.blocks.get(*at).is_some_and(|(checksum, _)| *checksum == info.checksum);
        let continued = self.next.filter(is_equal);
        let mut decided = if continued.is_some() { Vec::new() } else { self.end_stretch() };
        let elsewhere = || catalog.first_with.get(&info.checksum.bytes_at(0)).copied().filter(is_equal);
        let Some(position) = continued.or_else(elsewhere) else {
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
