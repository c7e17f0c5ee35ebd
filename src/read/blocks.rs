//! Which blocks hold which samples, and fetching them in few requests.

use std::iter::Peekable;
use std::ops::Range;

use bytes::Bytes;
use shardctl_format::Samples;
use shardctl_format::index::Entry;
use shardctl_format::manifest::Span;

use super::Dataset;
use crate::base::error::{Error, Result};
use crate::base::parallel::Job;
use crate::storage::{Fetch, ahead};

/// A group of blocks is one job. It ends at either of these sizes.
const GROUP_STORED_BYTES: u64 = 1 << 20;
const GROUP_RAW_BYTES: u64 = 6 << 20;
/// Smaller jobs share out better, and a local read costs no round trip.
const LOCAL_GROUP_RAW_BYTES: u64 = 1 << 20;
/// Reading through a gap of this size is cheaper than another request.
const LARGEST_GAP: u64 = 256 << 10;

/// A block, and the part of it that is wanted.
#[derive(Clone, Debug)]
pub(crate) struct Block {
    /// The position of its shard in the manifest.
    pub shard: usize,
    pub entry: Entry,
    /// The wanted rows.
    pub rows: Range<usize>,
    /// The number that the first of them has in the dataset.
    pub first_sample: u64,
}

impl Block {
    /// The numbers that the wanted samples have in the dataset.
    pub fn samples(&self) -> Range<u64> {
        self.first_sample..self.first_sample + self.rows.len() as u64
    }

    /// The row of the whole block that is one of [`Self::samples`].
    pub fn row_of(&self, sample: u64) -> u32 {
        u32::try_from(self.rows.start as u64 + (sample - self.first_sample)).unwrap_or(u32::MAX)
    }

    /// The memory that decoding it takes.
    pub fn working_bytes(&self) -> u64 {
        u64::from(self.entry.info.stored_bytes) + u64::from(self.entry.info.raw_bytes)
    }
}

/// A block with its stored bytes, which are not checked yet.
pub(crate) struct StoredBlock {
    pub block: Block,
    pub(super) bytes: Bytes,
    pub(super) dataset: Dataset,
}

impl StoredBlock {
    /// The stored bytes, checked.
    pub fn checked(self) -> Result<Bytes> {
        self.block.entry.info.check(&self.bytes).map_err(|error| self.placed(error))?;
        Ok(self.bytes)
    }

    /// The wanted samples, checked.
    pub fn decode(&self) -> Result<Samples> {
        let samples = self.decode_whole()?;
        Ok(if samples.len() == self.block.rows.len() {
            samples
        } else {
            samples.slice(self.block.rows.clone())
        })
    }

    /// All its samples, checked.
    pub fn decode_whole(&self) -> Result<Samples> {
        self.block.entry.info.decode(self.bytes.clone().into()).map_err(|error| self.placed(error))
    }

    /// `error`, with the file and the samples that it concerns.
    pub fn placed(&self, error: impl Into<Error>) -> Error {
        let Range { start, end } = self.block.samples();
        let place = format!("{} (samples {start}..{end})", self.dataset.locate_shard(self.block.shard));
        error.into().at(place).with_help("`shardctl verify` lists all damage")
    }
}

/// The part `range` of a file, out of `bytes` that start at byte `start` of it.
pub(super) fn slice(bytes: &Bytes, start: u64, range: &Range<u64>) -> Bytes {
    let at = |offset: u64| usize::try_from(offset - start).map_or(bytes.len(), |at| at.min(bytes.len()));
    bytes.slice(at(range.start)..at(range.end))
}

impl Dataset {
    /// The blocks that hold `samples`, in order.
    pub(crate) fn blocks(&self, samples: Range<u64>) -> impl Iterator<Item = Result<Block>> + Send + use<> {
        let dataset = self.clone();
        self.spans(samples.clone()).flat_map(move |span| {
            match span.and_then(|(start, span)| dataset.blocks_of_span(&span, start, &samples)) {
                Ok(blocks) => blocks.into_iter().map(Ok).collect(),
                Err(error) => vec![Err(error)],
            }
        })
    }

    fn blocks_of_span(&self, span: &Span, start: u64, samples: &Range<u64>) -> Result<Vec<Block>> {
        // In a paged manifest nothing has checked this yet.
        let held = self.shard(span.shard)?.samples;
        if span.first.checked_add(span.count).is_none_or(|end| end > held) {
            return Err(Error::data("a span lies outside its shard").at(self.locate_shard(span.shard)));
        }
        let in_shard = |sample: u64| span.first + sample.saturating_sub(start).min(span.count);
        let wanted = in_shard(samples.start)..in_shard(samples.end);
        let long =
            samples.end - samples.start >= self.len().div_ceil(2) || wanted.end - wanted.start == span.count;
        let block = |entry: Entry| {
            let held = entry.samples();
            let row =
                |sample: u64| usize::try_from(sample.clamp(held.start, held.end) - held.start).unwrap_or(0);
            let first_sample = start + (held.start.max(wanted.start) - span.first);
            Block { shard: span.shard, entry, rows: row(wanted.start)..row(wanted.end), first_sample }
        };
        Ok(self.entries(span.shard, &wanted, long)?.into_iter().map(block).collect())
    }

    /// Jobs that each fetch some of `blocks` and hand them to `work`.
    pub(crate) fn block_jobs<T, I, F>(
        &self,
        blocks: I,
        work: F,
    ) -> impl Iterator<Item = Result<Job<T>>> + use<T, I, F>
    where
        I: Iterator<Item = Result<Block>>,
        F: Fn(Vec<StoredBlock>) -> Result<T> + Clone + Send + 'static,
    {
        let (dataset, mut blocks) = (self.clone(), blocks.peekable());
        let jobs = std::iter::from_fn(move || {
            Some(dataset.next_group(&mut blocks)?.map(|group| {
                let (stored, raw, work) = (group.stored_bytes, group.raw_bytes, work.clone());
                let fetched = dataset.start_group(group.blocks);
                // A remote group is large, yet each thread should have a few.
                (
                    stored,
                    Job::new(raw.min(2 * stored.max(LOCAL_GROUP_RAW_BYTES)).max(raw / 3), move || {
                        work(fetched()?)
                    }),
                )
            }))
        });
        ahead(self.store().as_ref(), jobs)
    }

    fn next_group(
        &self,
        blocks: &mut Peekable<impl Iterator<Item = Result<Block>>>,
    ) -> Option<Result<Group>> {
        let most_raw = if self.is_local() { LOCAL_GROUP_RAW_BYTES } else { GROUP_RAW_BYTES };
        let mut group = Group::default();
        match blocks.next()? {
            Ok(first) => group.add(first),
            Err(error) => return Some(Err(error)),
        }
        while group.stored_bytes < GROUP_STORED_BYTES
            && group.raw_bytes < most_raw
            && let Some(Ok(block)) = blocks.next_if(Result::is_ok)
        {
            group.add(block);
        }
        Some(Ok(group))
    }

    /// Starts one read for each stretch of a shard that `blocks` lie in.
    pub(super) fn fetch_group(
        &self,
        blocks: Vec<Block>,
    ) -> impl FnOnce() -> Result<Vec<StoredBlock>> + Send + use<> {
        let mut stretches: Vec<(usize, Range<u64>)> = Vec::new();
        let mut stretch_of = Vec::with_capacity(blocks.len());
        for block in &blocks {
            let bytes = block.entry.bytes();
            let continued = stretches.iter().rposition(|(shard, stretch)| {
                *shard == block.shard && (stretch.end..=stretch.end + LARGEST_GAP).contains(&bytes.start)
            });
            stretch_of.push(continued.unwrap_or(stretches.len()));
            match continued {
                Some(position) => stretches[position].1.end = bytes.end,
                None => stretches.push((block.shard, bytes)),
            }
        }
        let fetches: Vec<(u64, Fetch)> = stretches
            .into_iter()
            .map(|(shard, range)| (range.start, self.shard_bytes(shard, range)))
            .collect();
        let dataset = self.clone();
        move || {
            let fetched = fetches
                .into_iter()
                .map(|(start, fetch)| Ok((start, fetch()?)))
                .collect::<Result<Vec<_>>>()?;
            let stored = |(block, stretch): (Block, usize)| {
                let (start, bytes) = &fetched[stretch];
                StoredBlock {
                    bytes: slice(bytes, *start, &block.entry.bytes()),
                    block,
                    dataset: dataset.clone(),
                }
            };
            Ok(blocks.into_iter().zip(stretch_of).map(stored).collect())
        }
    }
}

#[derive(Default)]
struct Group {
    blocks: Vec<Block>,
    stored_bytes: u64,
    raw_bytes: u64,
}

impl Group {
    fn add(&mut self, block: Block) {
        self.stored_bytes += u64::from(block.entry.info.stored_bytes);
        self.raw_bytes += u64::from(block.entry.info.raw_bytes);
        self.blocks.push(block);
    }
}
