//! What is kept of a sample's chunks to compare it with others.

use super::pair::Similarity;

/// A sample with fewer distinct chunks is too short to judge.
const FEWEST_CHUNKS: usize = 8;
/// A sketch is this many of the smallest chunk hashes: all of them, for up to 10 kB of text.
pub(super) const SKETCH_HASHES: usize = 512;
const BANDS: usize = 16;
const MOST_ROWS: usize = 8;
pub(super) const GOLDEN_RATIO: u64 = 0x9e37_79b9_7f4a_7c15;

/// Turns chunk hashes into a sketch: the smallest, in order, or none if they are too few.
pub(super) fn reduce(hashes: &mut Vec<u32>) {
    keep_smallest(hashes, SKETCH_HASHES);
    if hashes.len() < FEWEST_CHUNKS {
        hashes.clear();
    }
}

/// Leaves the `count` smallest distinct `hashes`, in order.
pub(super) fn keep_smallest(hashes: &mut Vec<u32>, count: usize) {
    let mut sorted = 0;
    // Sorting a little more than `count` is enough, unless many are equal.
    for end in [count + count / 2, hashes.len()] {
        if end < hashes.len() {
            hashes.select_nth_unstable(end);
        }
        sorted = end.min(hashes.len());
        hashes[..sorted].sort_unstable();
        if sorted == hashes.len() || hashes[..sorted].chunk_by(|a, b| a == b).count() >= count {
            break;
        }
    }
    hashes.truncate(sorted);
    hashes.dedup();
    hashes.truncate(count);
}

/// The Jaccard similarity of the chunks of two samples, from their sketches.
pub(super) fn similarity(first: &[u32], second: &[u32]) -> Similarity {
    let (mut a, mut b, mut union) = (0, 0, 0);
    while a < first.len() && b < second.len() {
        (a, b) = (a + usize::from(first[a] <= second[b]), b + usize::from(second[b] <= first[a]));
        union += 1;
    }
    let shared = a + b - union;
    // Past the end of a full sketch, nothing is known of what its sample has.
    if a < SKETCH_HASHES && b < SKETCH_HASHES {
        union += first.len() - a + second.len() - b;
    }
    Similarity::of(shared, union)
}

/// A hash of two words, good enough for words that are not chosen to collide.
pub(super) fn mix(first: u64, second: u64) -> u64 {
    let product = u128::from(first ^ GOLDEN_RATIO) * u128::from(second ^ 0xc2b2_ae3d_27d4_eb4f);
    let [low, high] =
        [product & u128::from(u64::MAX), product >> 64].map(|half| u64::try_from(half).unwrap_or(0));
    low ^ high
}

/// MinHash bands. Samples that are alike have the same key in at least one of them.
#[derive(Clone, Copy)]
pub(super) struct Bands {
    rows: usize,
}

impl Bands {
    /// The most selective bands that still bring together 98% of pairs right at `threshold`.
    pub fn new(threshold: Similarity) -> Self {
        // Not `powi`, whose result may differ between the machines of one run.
        let power = |base: f64, exponent| std::iter::repeat_n(base, exponent).product::<f64>();
        let enough = |rows: &usize| power(1.0 - power(threshold.fraction(), *rows), BANDS) <= 0.02;
        Self { rows: (1..=MOST_ROWS).rev().find(enough).unwrap_or(1) }
    }

    /// By one-permutation hashing: the smallest hash in each of many bins.
    pub fn keys(self, sketch: &[u32]) -> [u64; BANDS] {
        let mut bins = [u64::MAX; BANDS * MOST_ROWS];
        let bins = &mut bins[..BANDS * self.rows];
        for hash in sketch.iter().rev() {
            bins[((*hash & 0xffff) as usize * bins.len()) >> 16] = u64::from(*hash);
        }
        // An empty bin draws a chunk by a permutation of its own.
        for (bin, smallest) in (0..).zip(bins.iter_mut()).filter(|(_, smallest)| **smallest == u64::MAX) {
            let permutation = mix(bin, bin);
            *smallest = sketch.iter().map(|hash| mix(u64::from(*hash), permutation)).min().unwrap_or(0);
        }
        std::array::from_fn(|band| {
            bins[band * self.rows..][..self.rows].iter().fold(band as u64, |key, bin| mix(key, *bin))
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn similarity_is_exact_for_small_sets_and_close_for_large_ones() {
        let mut random = fastrand::Rng::with_seed(1);
        for (size, tolerance) in [(10, 1e-6), (500, 1e-6), (600, 0.06), (50_000, 0.06)] {
            let all: Vec<u32> = (0..size).map(|_| random.u32(..)).collect();
            let (mut first, mut second) = (all[..size * 9 / 10].repeat(3), all[size / 10..].to_vec());
            reduce(&mut first);
            reduce(&mut second);
            assert_eq!(first.len(), SKETCH_HASHES.min(size * 9 / 10));
            assert!((similarity(&first, &second).fraction() - 0.8).abs() < tolerance, "{size}");
        }
    }
}
