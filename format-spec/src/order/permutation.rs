//! Keyed permutations that need no table.

use crate::hash::Hash;

const ROUNDS: u64 = 8;
/// A network over fewer bits reaches too few of the permutations.
const FEWEST_BITS: u32 = 6;

/// The key for one `purpose`. It is hashed, so that neighbouring seeds and epochs are unrelated.
pub(super) fn key(purpose: &str, numbers: &[u64]) -> u64 {
    let mut bytes = format!("shardctl order 1 {purpose}\0").into_bytes();
    bytes.extend(numbers.iter().flat_map(|number| number.to_le_bytes()));
    u64::from_le_bytes(Hash::of(&bytes).bytes_at(0))
}

/// A permutation of `0..size`: a Feistel network, applied again until the result is in range.
#[derive(Clone, Copy, Debug)]
pub(super) struct Permutation {
    key: u64,
    size: u64,
    low_bits: u32,
    high_bits: u32,
}

impl Permutation {
    pub fn new(key: u64, size: u64) -> Self {
        let bits = (u64::BITS - size.saturating_sub(1).leading_zeros()).max(FEWEST_BITS);
        Self { key, size, low_bits: bits / 2, high_bits: bits - bits / 2 }
    }

    pub fn at(&self, index: u64) -> u64 {
        debug_assert!(index < self.size);
        let (low_mask, high_mask) = ((1 << self.low_bits) - 1, (1 << self.high_bits) - 1);
        let (mut high, mut low) = (index >> self.low_bits, index & low_mask);
        loop {
            for round in (0..ROUNDS).step_by(2) {
                high = (high + self.noise(low, round)) & high_mask;
                low = (low + self.noise(high, round + 1)) & low_mask;
            }
            let value = high << self.low_bits | low;
            if value < self.size {
                return value;
            }
        }
    }

    /// 32 bits of the SplitMix64 sequence that starts at the key.
    fn noise(&self, half: u64, round: u64) -> u64 {
        let z = self.key.wrapping_add((half * ROUNDS + round).wrapping_mul(0x9e37_79b9_7f4a_7c15));
        let z = (z ^ z >> 30).wrapping_mul(0xbf58_476d_1ce4_e5b9);
        (z ^ z >> 27).wrapping_mul(0x94d0_49bb_1331_11eb) >> 32
    }
}
