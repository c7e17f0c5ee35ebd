use crate::canonical::{Field, SampleHash};
use crate::limits::MAX_BLOCK_SAMPLES;

/// Each column costs about 100 bytes of Arrow framing, so wide samples get larger blocks.
const MINIMUM_PER_COLUMN: u64 = 2048;

/// A light track's blocks are this many times smaller.
const LIGHT_SHARE: u64 = 16;

/// All that decides whether a block ends with a row.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Weight {
    draw: u64,
    size: u64,
    columns: u32,
}

impl From<&SampleHash> for Weight {
    fn from(sample: &SampleHash) -> Self {
        Self {
            draw: u64::from_le_bytes(sample.hash.bytes_at(16)),
            size: sample.size,
            columns: sample.columns,
        }
    }
}

impl Weight {
    /// Of a row without a value.
    pub(crate) const EMPTY: Self = Self { draw: 0, size: 2, columns: 0 };

    /// Adds a value.
    pub(crate) fn add(&mut self, field: &Field) {
        self.draw = self.draw.wrapping_add(xxhash_rust::xxh3::xxh3_64(field.start));
        self.size += field.size;
        self.columns += 1;
    }

    /// Of the row that holds `sample` in a track of hashes.
    pub(crate) fn of_hash(sample: &SampleHash) -> Self {
        Self { draw: u64::from_le_bytes(sample.hash.bytes_at(0)), size: 24, columns: 2 }
    }

    /// About how many bytes the row has.
    pub fn size(&self) -> u64 {
        self.size
    }
}

/// Decides where blocks end, from the rows alone, so that an edit moves few of the ends.
#[derive(Clone, Debug)]
pub struct Cutter {
    block_size: u64,
    light: bool,
    bytes: u64,
    samples: u32,
}

impl Cutter {
    /// A cutter for blocks of at least `block_size` logical bytes, and 1.5 times that on average. Those of
    /// a `light` track are smaller, since one is read along with every block of the other tracks.
    pub fn new(block_size: u64, light: bool) -> Self {
        Self { block_size, light, bytes: 0, samples: 0 }
    }

    /// Adds `row` to the open block, and says whether the block ends with it.
    pub fn ends_block(&mut self, row: Weight) -> bool {
        self.bytes += row.size;
        self.samples += 1;
        let framed = |columns: u32| MINIMUM_PER_COLUMN * u64::from(columns);
        let usual = match self.light {
            true => framed(row.columns).clamp(self.block_size.div_ceil(LIGHT_SHARE), self.block_size),
            false => self.block_size,
        };
        let minimum = usual.max(framed(row.columns.saturating_sub(32)));
        let drawn = (u128::from(row.draw) * u128::from(minimum / 2)) >> 64 < u128::from(row.size);
        let ends = (self.bytes >= minimum && drawn)
            || self.bytes >= minimum.saturating_mul(4)
            || self.samples == MAX_BLOCK_SAMPLES;
        if ends {
            (self.bytes, self.samples) = (0, 0);
        }
        ends
    }
}
