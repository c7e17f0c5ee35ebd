//! The result of a join: the values of an input in the order of their samples, in bounded memory.

use std::ops::Range;
use std::sync::Arc;

use shardctl_format::{Bitmap, Samples};

use super::join::Matches;
use super::room::Room;
use crate::base::batch::CHUNK_BYTES;
use crate::base::error::Result;
use crate::storage::scratch::sort::{Merge, Runs};
use crate::write::Spill;

const MOST_IN_A_BATCH: u64 = 8192;

/// The rows of an input, matched with samples.
pub(super) struct Joined {
    pub room: Room,
    pub rows: Arc<Spill>,
    pub on: Vec<String>,
    /// Each sample that has a row, and that row. Without them, each sample has the row of its own number.
    pub pairs: Option<Runs>,
    pub samples: Bitmap,
    pub matches: Option<Matches>,
}

impl Joined {
    fn row_bytes(&self) -> u64 {
        self.rows.bytes() / self.rows.rows().max(1) + 1
    }

    fn values(&self, of: &Spill, rows: &[u64]) -> Result<Samples> {
        Ok(of.take(rows)?.project(|name| self.on.iter().all(|key| key != name)))
    }

    /// The values of all rows, whether or not they have a sample.
    pub fn in_input_order(&self) -> impl Iterator<Item = Result<Samples>> {
        let (count, batch) = (self.rows.rows(), (CHUNK_BYTES / self.row_bytes()).clamp(1, MOST_IN_A_BATCH));
        (0..count.div_ceil(batch))
            .map(move |at| self.values(&self.rows, &Vec::from_iter(at * batch..count.min((at + 1) * batch))))
    }

    /// Hands `work` those of `samples` that have a row, a batch at a time: their numbers, their values, and about
    /// how many bytes those have. `other_bytes` is how much the caller holds for each of them.
    pub fn for_each(
        &self,
        samples: Range<u64>,
        other_bytes: u64,
        mut work: impl FnMut(&[u64], Samples, u64) -> Result<()>,
    ) -> Result<()> {
        let row_bytes = self.row_bytes();
        let count = |bytes: u64| usize::try_from(bytes.clamp(1, MOST_IN_A_BATCH)).unwrap_or(1);
        let batch = count(CHUNK_BYTES / row_bytes).min(count(16 * CHUNK_BYTES / (other_bytes + 1)));
        let (rows, mut pairs) = match &self.pairs {
            Some(pairs) if self.rows.bytes() > self.room.bytes => {
                let (rows, pairs) = self.in_sorted_runs(pairs, &samples, row_bytes)?;
                (rows, Some(self.room.merge::<2>(&pairs)?))
            }
            pairs => {
                (self.rows.clone(), pairs.as_ref().map(|pairs| self.room.merge::<2>(pairs)).transpose()?)
            }
        };
        let mut in_order = samples.clone().map(|sample| [sample, sample]);
        let all = std::iter::from_fn(|| {
            pairs.as_mut().map_or_else(|| Ok(in_order.next()), Merge::next).transpose()
        });
        let mut wanted =
            all.filter(|pair| pair.as_ref().map_or(true, |[sample, _]| samples.contains(sample)));
        loop {
            let pairs = wanted.by_ref().take(batch).map(|pair| pair.map(|[sample, row]| (sample, row)));
            let (numbers, taken): (Vec<u64>, Vec<u64>) = pairs.collect::<Result<_>>()?;
            if numbers.is_empty() {
                return Ok(());
            }
            work(&numbers, self.values(&rows, &taken)?, row_bytes * numbers.len() as u64)?;
        }
    }

    /// The rows of `samples` again, in runs that each fit in memory and are sorted by sample, and their pairs.
    /// Taking rows in the order of the samples then goes through each run once, whatever the order of the input.
    fn in_sorted_runs(
        &self,
        pairs: &Runs,
        samples: &Range<u64>,
        row_bytes: u64,
    ) -> Result<(Arc<Spill>, Runs)> {
        let (mut by_sample, mut by_row) = (self.room.merge::<2>(pairs)?, self.room.sorter()?);
        while let Some([sample, row]) = by_sample.next()? {
            samples.contains(&sample).then(|| by_row.push([row, sample])).transpose()?;
        }
        let (mut by_row, mut pairs) = (self.room.merge::<2>(&by_row.finish()?)?, self.room.sorter()?);
        let mut sorted = self.room.spill()?;
        let rows_in_a_run = (self.room.bytes / 2 / (row_bytes + 16)).max(1);
        let block = usize::try_from(CHUNK_BYTES / 8 / row_bytes).unwrap_or(1).max(1);
        while let Some(first) = by_row.peek() {
            let mut run = Vec::new();
            while by_row.peek().is_some_and(|row| row < first + rows_in_a_run)
                && (run.len() as u64) < rows_in_a_run
            {
                run.extend(by_row.next()?);
            }
            run.sort_unstable_by_key(|[_, sample]| *sample);
            for block in run.chunks(block) {
                block
                    .iter()
                    .zip(sorted.rows()..)
                    .try_for_each(|([_, sample], row)| pairs.push([*sample, row]))?;
                sorted.push(&self.rows.take(&Vec::from_iter(block.iter().map(|[row, _]| *row)))?)?;
            }
        }
        Ok((sorted.finish(self.rows.schema()), pairs.finish()?))
    }
}
