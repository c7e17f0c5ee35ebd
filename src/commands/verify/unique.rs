//! `--expect-unique`: the samples whose key an earlier one has, found by sorting the keys' hashes on disk.

use std::ops::Range;

use super::gates::Tally;
use crate::base::error::Result;
use crate::base::parallel::Pool;
use crate::expr::select::{Values, hash};
use crate::storage::scratch::sort::{Merge, Sorter};
use crate::storage::scratch::work_files::{Scratch, WorkFiles};

/// 128 bits of the hash of a key, and its sample.
pub(super) type Key = [u64; 3];

/// Stands for the hash of a key whose columns are all null.
const NULL: [u64; 2] = [0, 0];

pub(super) struct Repeats {
    files: WorkFiles,
    sorter: Sorter<3>,
    memory: usize,
}

impl Repeats {
    pub fn new(scratch: &Scratch, memory: u64, pool: &Pool) -> Result<Self> {
        let (files, memory) = (WorkFiles::private(scratch), usize::try_from(memory).unwrap_or(usize::MAX));
        Ok(Self { sorter: Sorter::new(&files, 1, memory, pool)?, files, memory })
    }

    /// The keys of `samples`, which have these `values`.
    pub fn keys(values: &[Values], samples: Range<u64>) -> Result<Vec<Key>> {
        let hashes = hash(values, samples.clone().count())?;
        let keys = hashes.iter().zip(samples).map(|(key, sample)| {
            let [a, b] = if key.columns == 0 {
                NULL
            } else {
                [0, 8].map(|at| u64::from_le_bytes(key.hash.bytes_at(at)))
            };
            [a, b, sample]
        });
        Ok(keys.collect())
    }

    pub fn add(&mut self, keys: Vec<Key>) -> Result<()> {
        keys.into_iter().try_for_each(|key| self.sorter.push(key))
    }

    /// Every sample fails but the first that has its key.
    pub fn finish(self) -> Result<Tally> {
        let mut sorted = Merge::<3>::new(&self.files, [&self.sorter.finish()?], self.memory)?;
        let (mut tally, mut first) = (Tally::default(), None);
        while let Some([a, b, sample]) = sorted.next()? {
            match first {
                Some((NULL, earlier)) if [a, b] == NULL => {
                    tally.fail(sample, || format!("it is null, as is sample {earlier}"))
                }
                Some((hash, earlier)) if [a, b] == hash => {
                    tally.fail(sample, || format!("it repeats sample {earlier}"))
                }
                _ => first = Some(([a, b], sample)),
            }
        }
        Ok(tally)
    }
}
