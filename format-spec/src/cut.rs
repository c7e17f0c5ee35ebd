use crate::canonical::SampleHash;
use crate::limits::MAX_BLOCK_SAMPLES;

/// Each column costs about 100 bytes of Arrow framing, so wide samples get larger blocks.
const MINIMUM_PER_COLUMN: u64 = 2048;

/// Decides where blocks end, from the samples alone, so that an edit moves few of the ends.
#[derive(Clone, Debug)]
pub struct Cutter {
    block_size: u64,
    bytes: u64,
    samples: u32,
}

impl Cutter {
    /// A cutter for blocks of at least `block_size` logical bytes, and 1.5 times that on average.
    pub fn new(block_size: u64) -> Self {
        Self { block_size, bytes: 0, samples: 0 }
    }

    /// Adds `sample` to the open block, and says whether the block ends with it.
    pub fn ends_block(&mut self, sample: &SampleHash) -> bool {
        self.bytes += sample.size;
        self.samples += 1;
        let wide = MINIMUM_PER_COLUMN * u64::from(sample.columns.saturating_sub(32));
        let minimum = self.block_size.max(wide);
        let draw = u64::from_le_bytes(sample.hash.bytes_at(16));
        let drawn = (u128::from(draw) * u128::from(minimum / 2)) >> 64 < u128::from(sample.size);
        let ends = (self.bytes >= minimum && drawn)
            || self.bytes >= minimum.saturating_mul(4)
            || self.samples == MAX_BLOCK_SAMPLES;
        if ends {
            *self = Self::new(self.block_size);
        }
        ends
    }
}
