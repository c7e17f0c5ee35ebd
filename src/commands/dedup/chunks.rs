//! Content-defined chunks, and their hashes.

use blake3::platform::Platform;
use blake3::{BLOCK_LEN, IncrementCounter, OUT_LEN};
use shardctl_format::{Handle, Hash};

use super::sketch::{GOLDEN_RATIO, SKETCH_HASHES, keep_smallest};
use crate::base::error::Result;
use crate::base::large;

/// As many blocks as the widest processors hash at once.
const LANES: usize = 16;

type Block = [u8; BLOCK_LEN];

/// Where chunks end: past `shortest` bytes, where the hash of the `window` bytes before is at most `limit`.
pub(super) struct Chunker {
    shortest: usize,
    limit: u64,
    window: u32,
}

impl Chunker {
    /// About 20 bytes. With longer chunks, a few scattered edits hide a likeness.
    pub const TEXT: Self = Self { shortest: 10, limit: u64::MAX / 11, window: 5 };
    /// About 256 bytes.
    pub const BINARY: Self = Self { shortest: 128, limit: u64::MAX / 128, window: 8 };

    /// Those of text, or longer ones for long passages: about 25 chunks to a passage of `bytes`.
    pub fn for_passages(bytes: usize) -> Self {
        match bytes / 50 {
            ..=10 => Self::TEXT,
            shortest => Self { shortest, limit: u64::MAX / shortest as u64, window: 8 },
        }
    }

    /// How long the first chunk of `bytes` is.
    #[inline]
    pub fn first_length(&self, bytes: &[u8]) -> usize {
        let is_cut = |before: &[u8; 8]| {
            (u64::from_le_bytes(*before) >> (64 - 8 * self.window)).wrapping_mul(GOLDEN_RATIO) <= self.limit
        };
        let longest = bytes.len().min(16 * self.shortest);
        let cut =
            bytes.get(self.shortest - 8..longest).and_then(|tail| tail.array_windows().position(is_cut));
        cut.map_or(longest, |at| self.shortest + at)
    }

    /// Appends the hash of each chunk of `bytes`, in no particular order.
    pub fn hash_chunks(&self, bytes: &[u8], hashes: &mut Vec<u32>) {
        self.hash_all_but(0, bytes, hashes);
    }

    /// The same for a binary value, or a handle. Of a handle's many hashes, only those for a sketch are left.
    pub fn hash_value(&self, cell: &[u8], hashes: &mut Vec<u32>) -> Result<()> {
        let Some(handle) = Handle::of(cell) else {
            self.hash_chunks(cell, hashes);
            return Ok(());
        };
        let mut rest = Vec::new();
        large::read(handle, |segment| {
            rest.extend_from_slice(&segment);
            rest.drain(..rest.len() - self.hash_all_but(16 * self.shortest, &rest, hashes));
            keep_smallest(hashes, SKETCH_HASHES);
            Ok(())
        })?;
        self.hash_chunks(&rest, hashes);
        Ok(())
    }

    /// Stops once at most `spared` bytes are left, and gives how many are.
    ///
    /// A short chunk is padded to one block that ends in its length, so that many can be hashed at once.
    fn hash_all_but(&self, spared: usize, mut bytes: &[u8], hashes: &mut Vec<u32>) -> usize {
        let (mut blocks, mut waiting) = ([[0; BLOCK_LEN]; LANES], 0);
        while bytes.len() > spared {
            let (chunk, rest) = bytes.split_at(self.first_length(bytes));
            bytes = rest;
            match u8::try_from(chunk.len()) {
                Ok(length) if chunk.len() < BLOCK_LEN => {
                    blocks[waiting][..chunk.len()].copy_from_slice(chunk);
                    blocks[waiting][BLOCK_LEN - 1] = length;
                    waiting += 1;
                }
                _ => hashes.push(u32::from_le_bytes(Hash::of(chunk).bytes_at(0))),
            }
            if waiting == LANES {
                hash_blocks(&blocks, LANES, hashes);
                (blocks, waiting) = ([[0; BLOCK_LEN]; LANES], 0);
            }
        }
        hash_blocks(&blocks, waiting, hashes);
        bytes.len()
    }
}

/// Appends the start of the BLAKE3 hash of each of the first `count` blocks.
///
/// One at a time, hashing would take longer than compressing the output. The crate offers this only
/// outside its documented interface, so a test holds it to `blake3::hash`.
fn hash_blocks(blocks: &[Block; LANES], count: usize, hashes: &mut Vec<u32>) {
    const IV: [u32; 8] =
        [0x6a09e667, 0xbb67ae85, 0x3c6ef372, 0xa54ff53a, 0x510e527f, 0x9b05688c, 0x1f83d9ab, 0x5be0cd19];
    const CHUNK_START: u8 = 1;
    const CHUNK_END: u8 = 2;
    const ROOT: u8 = 8;
    // Empty lanes cost nothing, and a remainder would be hashed singly.
    let inputs = &blocks.each_ref()[..if count > 1 { LANES } else { count }];
    let mut out = [[0; OUT_LEN]; LANES];
    let (counter, last) = (IncrementCounter::No, CHUNK_END | ROOT);
    Platform::detect().hash_many(inputs, &IV, 0, counter, 0, CHUNK_START, last, out.as_flattened_mut());
    hashes.extend(out[..count].iter().map(|hash| u32::from_le_bytes(Hash(*hash).bytes_at(0))));
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn blocks_hash_together_as_they_do_alone() {
        let mut random = fastrand::Rng::with_seed(1);
        let blocks: [Block; LANES] = std::array::from_fn(|_| std::array::from_fn(|_| random.u8(..)));
        let alone = blocks.map(|block| u32::from_le_bytes(Hash::of(&block).bytes_at(0)));
        for count in 0..=LANES {
            let mut together = Vec::new();
            hash_blocks(&blocks, count, &mut together);
            assert_eq!(together, alone[..count]);
        }
    }
}
