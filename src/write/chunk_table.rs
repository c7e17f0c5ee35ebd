//! Finds chunks by their checksums, in bounded memory.

use std::sync::Arc;

use shardctl_format::block::BlockInfo;

use crate::base::error::Result;
use crate::storage::scratch::table::Table;
use crate::storage::scratch::work_files::Scratch;

/// Enough for the chunks of about 30 GB. What is beyond that goes to a temporary file.
const MEMORY: usize = 48 << 20;
/// A slot has four words of key, and one that is 0 if it is free and else says where the chunk lies.
const WORDS: u64 = 5;
const NUMBER_BITS: u32 = 24;

type Key = [u64; 4];

/// A hash table that doubles when it is half full.
pub(super) struct ChunkTable {
    slots: Table,
    slot_count: u64,
    used: u64,
}

/// The same stored bytes mean another chunk if they are compressed than if they are not.
fn key(info: &BlockInfo) -> Key {
    std::array::from_fn(|word| u64::from_le_bytes(info.checksum.bytes_at(8 * word)) ^ info.codec as u64)
}

impl ChunkTable {
    /// One that has room for so many chunks before it must grow.
    pub fn new(chunks: u64) -> Self {
        let (slot_count, scratch) = (2 * chunks.max(512), Scratch(Arc::new(std::env::temp_dir())));
        Self { slots: Table::new(slot_count * WORDS, MEMORY, &scratch), slot_count, used: 0 }
    }

    /// The shard of such a chunk, and its number there.
    pub fn get(&mut self, info: &BlockInfo) -> Result<Option<(usize, u64)>> {
        let place = self.probe(key(info))?.1.checked_sub(1);
        Ok(place.map(|place| {
            (usize::try_from(place >> NUMBER_BITS).unwrap_or_default(), place % (1 << NUMBER_BITS))
        }))
    }

    pub fn set(&mut self, info: &BlockInfo, shard: usize, number: u64) -> Result<()> {
        if 2 * self.used >= self.slot_count {
            let mut old = std::mem::replace(self, Self::new(self.slot_count));
            for slot in 0..old.slot_count {
                if let (key, place @ 1..) = old.slot(slot)? {
                    self.insert(key, place)?;
                }
            }
        }
        self.insert(key(info), ((shard as u64) << NUMBER_BITS) + number + 1)
    }

    fn insert(&mut self, key: Key, place: u64) -> Result<()> {
        let (slot, before) = self.probe(key)?;
        self.used += u64::from(before == 0);
        key.into_iter().chain([place]).zip(slot * WORDS..).try_for_each(|(word, at)| self.slots.set(at, word))
    }

    fn slot(&mut self, slot: u64) -> Result<(Key, u64)> {
        let mut word = |at| self.slots.get(slot * WORDS + at);
        Ok(([word(0)?, word(1)?, word(2)?, word(3)?], word(4)?))
    }

    /// The slot that has `key` or is free for it, and its last word.
    fn probe(&mut self, key: Key) -> Result<(u64, u64)> {
        // The high bits choose the slot, so that doubling goes through both tables in order.
        let mut slot =
            u64::try_from((u128::from(key[0]) * u128::from(self.slot_count)) >> 64).unwrap_or_default();
        loop {
            match self.slot(slot)? {
                (own, place) if place == 0 || own == key => return Ok((slot, place)),
                _ => slot = (slot + 1) % self.slot_count,
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use shardctl_format::Hash;
    use shardctl_format::block::Codec;

    use super::*;

    #[test]
    fn chunks_are_found_after_the_table_has_grown() {
        let info = |number: u64, codec| BlockInfo {
            samples: 1,
            stored_bytes: 1,
            raw_bytes: 1,
            codec,
            checksum: Hash::of(&number.to_le_bytes()),
        };
        let mut table = ChunkTable::new(0);
        (0..5000).for_each(|number| table.set(&info(number, Codec::Raw), 7, number).unwrap());
        assert!((0..5000).all(|number| table.get(&info(number, Codec::Raw)).unwrap() == Some((7, number))));
        assert_eq!(table.get(&info(1, Codec::Zstd)).unwrap(), None);
        assert_eq!(table.get(&info(5000, Codec::Raw)).unwrap(), None);
    }
}
