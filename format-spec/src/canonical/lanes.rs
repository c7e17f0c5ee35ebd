//! The BLAKE3 hashes of many short messages.
//!
//! BLAKE3 fills a processor's vector lanes with the kilobytes of one long message, and hashes a short one block
//! after block. Here each lane has a message of its own. The crate offers this only outside its documented
//! interface, so a test holds it to `blake3::hash`.

use blake3::platform::{Platform, le_bytes_from_words_32, words_from_le_bytes_32};
use blake3::{BLOCK_LEN, CHUNK_LEN, IncrementCounter, OUT_LEN};

use crate::hash::Hash;

/// As many messages as the widest processors hash at once.
const LANES: usize = 16;
const IV: [u32; 8] =
    [0x6a09e667, 0xbb67ae85, 0x3c6ef372, 0xa54ff53a, 0x510e527f, 0x9b05688c, 0x1f83d9ab, 0x5be0cd19];
const CHUNK_START: u8 = 1;
const CHUNK_END: u8 = 2;
const ROOT: u8 = 8;

/// Takes messages one at a time, and holds short ones back until others of their length have come.
#[derive(Default)]
pub(super) struct Lanes {
    /// By how many blocks their messages have before the last, less one.
    groups: [Group; CHUNK_LEN / BLOCK_LEN - 1],
}

/// Messages of the same number of blocks, until there is one for each lane.
#[derive(Default)]
struct Group {
    /// The messages, each padded with zeros to whole blocks.
    bytes: Vec<u8>,
    /// The number and the length of each.
    messages: Vec<(usize, usize)>,
}

impl Lanes {
    /// `done` gets the number and the hash of `message`, now or in a later call.
    pub fn push(&mut self, number: usize, message: &[u8], mut done: impl FnMut(usize, Hash)) {
        let blocks = message.len().div_ceil(BLOCK_LEN);
        let Some(group) = blocks.checked_sub(2).and_then(|at| self.groups.get_mut(at)) else {
            return done(number, Hash::of(message));
        };
        group.bytes.extend_from_slice(message);
        group.bytes.resize(group.bytes.len().next_multiple_of(BLOCK_LEN), 0);
        group.messages.push((number, message.len()));
        if group.messages.len() == LANES {
            group.hash(done);
        }
    }

    /// Gives `done` the hashes that are still due.
    pub fn finish(mut self, mut done: impl FnMut(usize, Hash)) {
        self.groups.iter_mut().for_each(|group| group.hash(&mut done));
    }
}

impl Group {
    fn hash(&mut self, mut done: impl FnMut(usize, Hash)) {
        let Some(length) = self.bytes.len().checked_div(self.messages.len()) else { return };
        macro_rules! for_blocks {
            ($($blocks:literal)*) => { [$(all_but_last::<{ $blocks * BLOCK_LEN }>),*] };
        }
        let states = for_blocks!(1 2 3 4 5 6 7 8 9 10 11 12 13 14 15)[length / BLOCK_LEN - 2](&self.bytes);
        // The lanes take only full blocks.
        let lasts = self.bytes.chunks_exact(length).filter_map(<[u8]>::last_chunk);
        let platform = Platform::detect();
        for ((state, last), (number, length)) in states.iter().zip(lasts).zip(self.messages.drain(..)) {
            let (mut state, filled) = (words_from_le_bytes_32(state), (length - 1) % BLOCK_LEN + 1);
            platform.compress_in_place(&mut state, last, filled.to_le_bytes()[0], 0, CHUNK_END | ROOT);
            done(number, Hash(le_bytes_from_words_32(&state)));
        }
        self.bytes.clear();
    }
}

/// The state after the first `N` bytes of each of `messages`, which have one more block.
fn all_but_last<const N: usize>(messages: &[u8]) -> [[u8; OUT_LEN]; LANES] {
    let starts = Vec::from_iter(messages.chunks_exact(N + BLOCK_LEN).filter_map(<[u8]>::first_chunk::<N>));
    let (mut states, counter) = ([[0; OUT_LEN]; LANES], IncrementCounter::No);
    Platform::detect().hash_many(&starts, &IV, 0, counter, 0, CHUNK_START, 0, states.as_flattened_mut());
    states
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn messages_of_every_length_hash_together_as_they_do_alone() {
        let mut noise = [0; 2 * CHUNK_LEN];
        blake3::Hasher::new().finalize_xof().fill(&mut noise);
        // Each count leaves other numbers of lanes empty.
        for count in 1100..1140 {
            let messages = Vec::from_iter((0..count).map(|at| &noise[at % 100..][..at * 7 % 1100]));
            let (mut lanes, mut hashes) = (Lanes::default(), vec![None; count]);
            let mut done = |number: usize, hash| hashes[number] = Some(hash);
            messages.iter().enumerate().for_each(|(number, message)| lanes.push(number, message, &mut done));
            lanes.finish(done);
            assert!(messages.iter().map(|message| Some(Hash::of(message))).eq(hashes));
        }
    }
}
