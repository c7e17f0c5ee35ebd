//! The ids of the words that one thread has seen, in about 12 MB.

use std::hint::black_box;

use bitcannon::Span;
use xxhash_rust::xxh3::xxh3_128_with_seed;

/// A short word fits in a key together with its length.
const SHORT_BYTES: usize = 15;
/// Longer words seldom come again.
const LONGEST_BYTES: usize = 240;
const SLOT_BITS: u32 = 18;
const INLINE_IDS: usize = 3;
const MOST_SPILLED_IDS: usize = 1 << 20;
/// How many words are looked up together.
const GROUP: usize = 128;

/// The bits of a key that hold a word, by its length.
const WORD_BITS: [u128; SHORT_BYTES + 1] = {
    let (mut masks, mut length) = ([0; SHORT_BYTES + 1], 0);
    while length <= SHORT_BYTES {
        masks[length] = (1 << (8 * length)) - 1;
        length += 1;
    }
    masks
};

pub(super) struct WordCache {
    /// A word has one slot, and takes it from any other word.
    slots: Box<[Slot]>,
    /// The ids of the words that have more than a slot holds.
    spilled: Vec<u32>,
    /// Random, so that no text can be made to hold two words with the same hash.
    seed: u64,
}

#[derive(Clone, Copy, Default)]
#[repr(align(32))]
struct Slot {
    /// Zero if the slot is empty.
    key: u128,
    /// If there are more, the first says where they start in `spilled`.
    ids: [u32; INLINE_IDS],
    count: u32,
}

impl Default for WordCache {
    fn default() -> Self {
        Self {
            slots: vec![Slot::default(); 1 << SLOT_BITS].into(),
            spilled: Vec::new(),
            seed: fastrand::u64(..),
        }
    }
}

impl WordCache {
    /// Appends the ids of the `words` of `text`. `merge` appends those of a word that is new.
    pub fn encode(
        &mut self,
        text: &[u8],
        words: &[Span],
        ids: &mut Vec<u32>,
        mut merge: impl FnMut(&[u8], &mut Vec<u32>),
    ) {
        let (mut keys, mut places, mut found) = ([0; GROUP], [0; GROUP], [0; GROUP * INLINE_IDS]);
        for group in words.chunks(GROUP) {
            for ((word, key), place) in group.iter().zip(&mut keys).zip(&mut places) {
                *key = self.key(text, *word);
                *place = place_of(*key);
            }
            // Much of the time goes to waiting for memory. A loop this tight has many slots on their way at once.
            black_box(places[..group.len()].iter().fold(0, |all, place| all | self.slots[*place].count));
            let mut filled = 0;
            for ((word, key), place) in group.iter().zip(&keys).zip(&places) {
                let slot = &self.slots[*place];
                let count = slot.count as usize;
                if slot.key == *key && count <= INLINE_IDS {
                    // Copying the spare ones too is faster than a branch on how many there are.
                    found[filled..filled + INLINE_IDS].copy_from_slice(&slot.ids);
                    filled += count;
                    continue;
                }
                ids.extend_from_slice(&found[..std::mem::take(&mut filled)]);
                if slot.key == *key {
                    ids.extend_from_slice(&self.spilled[slot.ids[0] as usize..][..count]);
                } else {
                    self.add(&text[word.range()], *key, ids, &mut merge);
                }
            }
            ids.extend_from_slice(&found[..filled]);
        }
    }

    /// The bytes and the length of a short word, and 120 bits of the hash of a long one.
    #[inline]
    fn key(&self, text: &[u8], word: Span) -> u128 {
        let (length, rest) = (word.range().len(), &text[word.start as usize..]);
        let Some(mask) = WORD_BITS.get(length) else {
            return xxh3_128_with_seed(&rest[..length], self.seed) | !WORD_BITS[SHORT_BYTES];
        };
        let bytes = rest.first_chunk().copied().unwrap_or_else(|| {
            let mut padded = [0; 16];
            padded[..rest.len()].copy_from_slice(rest);
            padded
        });
        u128::from_le_bytes(bytes) & mask | (length as u128) << (8 * SHORT_BYTES)
    }

    #[inline(never)]
    #[expect(clippy::cast_possible_truncation, reason = "the limits are far below 2^32")]
    fn add(
        &mut self,
        word: &[u8],
        key: u128,
        ids: &mut Vec<u32>,
        merge: &mut impl FnMut(&[u8], &mut Vec<u32>),
    ) {
        let first = ids.len();
        merge(word, ids);
        if word.len() > LONGEST_BYTES {
            return;
        } else if self.spilled.len() + LONGEST_BYTES > MOST_SPILLED_IDS {
            self.slots
                .iter_mut()
                .filter(|slot| slot.count as usize > INLINE_IDS)
                .for_each(|slot| slot.key = 0);
            self.spilled.clear();
        }
        let merged = &ids[first..];
        let mut slot = Slot { key, ids: [self.spilled.len() as u32; INLINE_IDS], count: merged.len() as u32 };
        match slot.ids.get_mut(..merged.len()) {
            Some(inline) => inline.copy_from_slice(merged),
            None => self.spilled.extend(merged),
        }
        self.slots[place_of(key)] = slot;
    }
}

#[inline]
#[expect(clippy::cast_possible_truncation, reason = "the halves are mixed")]
fn place_of(key: u128) -> usize {
    let high = ((key >> 64) as u64).wrapping_mul(0xc2b2_ae3d_27d4_eb4f);
    ((key as u64 ^ high).wrapping_mul(0x9e37_79b9_7f4a_7c15) >> (64 - SLOT_BITS)) as usize
}
