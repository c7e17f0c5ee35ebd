//! A Bloom filter with one bit a hash. It rules out most of a text's grams for one read of memory each.

pub(super) struct BloomFilter(Vec<u64>);

impl BloomFilter {
    /// At most one in 30 other hashes passes it.
    pub fn of(hashes: impl ExactSizeIterator<Item = u32>) -> Self {
        let mut filter = Self(vec![0; (hashes.len() / 2).next_power_of_two()]);
        for hash in hashes {
            let (word, bit) = filter.place(hash);
            filter.0[word] |= bit;
        }
        filter
    }

    pub fn may_have(&self, hash: u32) -> bool {
        let (word, bit) = self.place(hash);
        self.0[word] & bit != 0
    }

    fn place(&self, hash: u32) -> (usize, u64) {
        ((hash >> 6) as usize & (self.0.len() - 1), 1 << (hash & 63))
    }
}
