//! The blocks and shards that a destination has already.

use std::collections::{BTreeSet, HashMap};
use std::sync::{Arc, Mutex};

use shardctl_format::Hash;
use shardctl_format::index::Entry;
use shardctl_format::manifest::{SHARDS_FOLDER, Shard, Snapshot, Span};

use super::{Destination, Mode, ShardOptions};
use crate::base::error::{Result, damage};
use crate::base::parallel::look_ahead;
use crate::base::process::lock;
use crate::dataset::Dataset;
use crate::storage::scratch::table::Table;
use crate::storage::scratch::work_files::Scratch;
use crate::storage::{Context, Store, hash_shards};

/// Enough for half a million blocks. What is beyond that goes to a temporary file.
const MEMORY: usize = 64 << 20;

/// An append or an update reads the index entry of every chunk that it may point at. So many hold about 300 GB.
const LATEST_CHUNKS: u64 = 1 << 22;

/// The blocks of the version that is being replaced, in its order.
#[derive(Default)]
pub(crate) struct Catalog {
    /// That version's shards. The spans of the blocks are numbered by this list.
    pub shards: Vec<Shard>,
    /// For each shard, whether it is intact. It is empty if only chunks may be pointed at.
    pub intact: Vec<bool>,
    /// That version, and the positions in `shards` of those whose chunks may be pointed at.
    pub(super) dataset: Option<Dataset>,
    pub(super) chunk_shards: Vec<usize>,
    /// Goes into new shards, and so into their names, where they must not be mistaken for old ones.
    pub(super) salt: Option<Hash>,
    tables: Option<Mutex<Tables>>,
}

/// A block of a [`Catalog`].
pub(super) struct Found {
    pub position: u64,
    pub span: Span,
    /// Whether it is the first or the last of its track.
    pub is_at_an_end: bool,
}

/// The words that [`Tables::entries`] has for a block: its checksum, and then its span.
const WORDS: u64 = 9;
const FIRST_ROW: u64 = 5;

struct Tables {
    /// The index entries of all shards.
    entries: Table,
    /// For each block in the version's order: twice the number of its entry, plus 1 at an end of a track.
    order: Table,
    blocks: u64,
    /// A hash table, by checksum, of positions in `order` plus 1.
    slots: Table,
    slot_count: u64,
}

impl Catalog {
    /// The blocks that the next version may point at. `known` is that of the current version, if it is at hand.
    pub(super) fn reusable(
        destination: &Destination,
        options: &ShardOptions,
        known: Option<Self>,
    ) -> Result<Arc<Self>> {
        Ok(Arc::new(match destination.current() {
            // The same samples would make the very same shards, and a bucket would keep those that it has.
            _ if !options.reuse => Self { salt: destination.origin(), ..Self::default() },
            Some(current) if destination.mode != Mode::Append => {
                known.map_or_else(|| Self::of(current), Ok)?
            }
            Some(current) if current.manifest().large_totals().next().is_some() => {
                Self::of_latest_chunks(current)?
            }
            _ => Self::default(),
        }))
    }

    /// No block of rows, but the chunks that `old` stored last.
    pub(super) fn of_latest_chunks(old: &Dataset) -> Result<Self> {
        let (snapshot, mut blocks) = (old.snapshot()?, 0);
        let mut chunk_shards = chunk_shards(snapshot);
        let is_recent = |position: &&usize| {
            blocks += u64::from(snapshot.shards[**position].blocks);
            blocks <= LATEST_CHUNKS
        };
        chunk_shards.drain(..chunk_shards.len() - chunk_shards.iter().rev().take_while(is_recent).count());
        Ok(Self {
            shards: snapshot.shards.clone(),
            chunk_shards,
            dataset: Some(old.clone()),
            ..Self::default()
        })
    }

    /// The blocks of `old` that lie in intact shards.
    pub fn of(old: &Dataset) -> Result<Self> {
        let (store, snapshot) = (old.store(), old.snapshot()?);
        let (shards, seem_intact) = (&snapshot.shards, are_intact(old.context(), store, &snapshot.shards)?);
        let fetches = (0..shards.len()).filter(|position| seem_intact[*position]).map(|position| {
            let range = shards[position].index().range();
            Ok((range.end - range.start, (position, store.fetch(&shards[position].file(), range))))
        });
        let most_in_order =
            snapshot.spans.iter().map(|span| span.count.min(shards[span.shard].blocks.into())).sum();
        let chunk_shards = chunk_shards(snapshot);
        let chunks = chunk_shards.iter().map(|position| u64::from(shards[*position].blocks)).sum::<u64>();
        let mut tables = Tables::new(old.block_count() - chunks, most_in_order, MEMORY);
        let (mut entries_of, mut stored) = (vec![None; shards.len()], 0);
        for fetch in look_ahead(store.tuning().look_ahead, fetches) {
            let (position, fetch) = fetch?;
            if let Ok(mut entries) =
                damage(fetch.wait().and_then(|bytes| Ok(shards[position].index().read(&bytes)?)))?
            {
                // Chunks have a table of their own.
                entries.retain(|_| chunk_shards.binary_search(&position).is_err());
                entries
                    .iter()
                    .zip(stored..)
                    .try_for_each(|(entry, number)| tables.set_entry(number, position, entry))?;
                entries_of[position] = Some(stored..stored + entries.len() as u64);
                stored += entries.len() as u64;
            }
        }
        for (_, spans) in snapshot.spans_by_track() {
            let first = tables.blocks;
            for span in spans {
                tables.add_span(entries_of[span.shard].clone().unwrap_or_default(), &span)?;
            }
            for end in [first, tables.blocks.saturating_sub(1)].into_iter().filter(|_| tables.blocks > first)
            {
                let word = tables.order.get(end)?;
                tables.order.set(end, word | 1)?;
            }
        }
        let intact: Vec<bool> = entries_of.iter().map(Option::is_some).collect();
        // A damaged shard of the right size would be kept in place of a new one of the same name.
        let salt = (intact != seem_intact).then(|| old.manifest().hash());
        let (dataset, tables) = (Some(old.clone()), Some(Mutex::new(tables)));
        Ok(Self { shards: shards.clone(), intact, dataset, chunk_shards, salt, tables })
    }

    /// A block with this checksum: the one at the position `preferred` if that has it, and else the first.
    pub(super) fn find(&self, checksum: &Hash, preferred: Option<u64>) -> Result<Option<Found>> {
        let Some(tables) = &self.tables else { return Ok(None) };
        let mut tables = lock(tables);
        if let Some(position) = preferred.filter(|position| *position < tables.blocks)
            && let Some(found) = tables.block_if(position, checksum)?
        {
            return Ok(Some(found));
        }
        Ok(tables.probe(checksum)?.ok())
    }
}

impl Tables {
    fn new(entries: u64, most_in_order: u64, memory: usize) -> Self {
        let (scratch, slot_count) = (Scratch(Arc::new(std::env::temp_dir())), 2 * entries + 1);
        Self {
            entries: Table::new(entries * WORDS, memory / 2, &scratch),
            order: Table::new(most_in_order, memory / 8, &scratch),
            blocks: 0,
            slots: Table::new(slot_count, memory / 8 * 3, &scratch),
            slot_count,
        }
    }

    fn set_entry(
        &mut self,
        number: u64,
        shard: usize,
        Entry { first_sample, info, .. }: &Entry,
    ) -> Result<()> {
        let checksum = info.checksum.0.as_chunks().0.iter().map(|bytes| u64::from_le_bytes(*bytes));
        let span = [
            shard as u64,
            *first_sample,
            info.samples.into(),
            info.raw_bytes.into(),
            info.stored_bytes.into(),
        ];
        checksum.chain(span).zip(number * WORDS..).try_for_each(|(word, at)| self.entries.set(at, word))
    }

    fn entry(&mut self, number: u64) -> Result<(Hash, Span)> {
        let words =
            (0..WORDS).map(|word| self.entries.get(number * WORDS + word)).collect::<Result<Vec<_>>>()?;
        let (checksum, shard) =
            (Hash(std::array::from_fn(|at| words[at / 8].to_le_bytes()[at % 8])), words[4]);
        let shard = usize::try_from(shard).unwrap_or_default();
        Ok((
            checksum,
            Span { shard, first: words[5], count: words[6], raw_bytes: words[7], stored_bytes: words[8] },
        ))
    }

    /// Puts next in order the blocks that lie wholly in `span`. `entries` are those of its shard.
    fn add_span(&mut self, entries: std::ops::Range<u64>, span: &Span) -> Result<()> {
        let (mut low, mut high) = (entries.start, entries.end);
        while low < high {
            let middle = low.midpoint(high);
            if self.entries.get(middle * WORDS + FIRST_ROW)? < span.first {
                low = middle + 1
            } else {
                high = middle
            }
        }
        for number in low..entries.end {
            let (checksum, block) = self.entry(number)?;
            if block.samples().end > span.samples().end {
                break;
            }
            self.order.set(self.blocks, 2 * number)?;
            self.blocks += 1;
            if let Err(free) = self.probe(&checksum)? {
                self.slots.set(free, self.blocks)?;
            }
        }
        Ok(())
    }

    fn block_if(&mut self, position: u64, checksum: &Hash) -> Result<Option<Found>> {
        let word = self.order.get(position)?;
        let (own, span) = self.entry(word / 2)?;
        Ok((own == *checksum).then_some(Found { position, span, is_at_an_end: word % 2 == 1 }))
    }

    /// The first block with `checksum`, or else the slot that is free for it.
    fn probe(&mut self, checksum: &Hash) -> Result<Result<Found, u64>> {
        let mut slot = u64::from_le_bytes(checksum.bytes_at(0)) % self.slot_count;
        while let Some(position) = self.slots.get(slot)?.checked_sub(1) {
            if let Some(found) = self.block_if(position, checksum)? {
                return Ok(Ok(found));
            }
            slot = (slot + 1) % self.slot_count;
        }
        Ok(Err(slot))
    }
}

/// The positions of the shards that hold chunks of `snapshot`, in order.
fn chunk_shards(snapshot: &Snapshot) -> Vec<usize> {
    BTreeSet::from_iter(snapshot.extents.iter().map(|extent| extent.span.shard)).into_iter().collect()
}

/// As [`are_intact`] for one shard of `dataset`, without a listing.
pub(super) fn is_intact(dataset: &Dataset, shard: &Shard) -> Result<bool> {
    let (store, file) = (dataset.store(), shard.file());
    Ok(store.size(&file)? == Some(shard.size)
        && (store.tuning().trusts_sizes
            || hash_shards(dataset.context(), store, vec![(file, shard.size)], |_| ())? == [shard.hash]))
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
        let hashes = match hash_shards(context, store, files, |_| ()) {
            // Tasks hold no lock, so a `gc` may have removed one meanwhile.
            Err(_) if have_their_sizes(store.as_ref(), shards)? != intact => {
                return are_intact(context, store, shards);
            }
            hashes => hashes?,
        };
        for (at, hash) in present.into_iter().zip(hashes) {
            intact[at] = hash == shards[at].hash;
        }
    }
    Ok(intact)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn blocks_are_found_when_the_tables_do_not_fit_in_memory() {
        let info = |number: u64| shardctl_format::block::BlockInfo {
            samples: 2,
            stored_bytes: 1,
            raw_bytes: 1,
            codec: shardctl_format::block::Codec::Raw,
            checksum: Hash::of(&(number % 4000).to_le_bytes()),
        };
        let mut tables = Tables::new(5000, 5000, 0);
        for number in 0..5000 {
            tables
                .set_entry(number, 7, &Entry { first_sample: 2 * number, offset: 0, info: info(number) })
                .unwrap();
        }
        tables
            .add_span(0..5000, &Span { shard: 7, first: 1, count: 9998, raw_bytes: 0, stored_bytes: 0 })
            .unwrap();
        let catalog = Catalog { tables: Some(Mutex::new(tables)), ..Catalog::default() };
        let first_row =
            |number, preferred| catalog.find(&info(number).checksum, preferred).unwrap().unwrap().span.first;
        assert!((1..=4000).all(|number| first_row(number, None) == 2 * number));
        assert_eq!([first_row(5, Some(4004)), first_row(5, Some(17))], [8010, 10]);
        assert!(catalog.find(&Hash::of(b"other"), None).unwrap().is_none());
    }
}
