use std::ops::Range;

use shardctl_format::order::{DEFAULT_LANES, Schedule, Steps, Tail};

use super::{Checkpoint, Source};
use crate::base::error::{Error, Result};
use crate::dataset::Dataset;

/// Datasets to read as one, each with a weight: its share of the samples.
///
/// An epoch has as many samples as the datasets together. One that runs out starts again in a new
/// order, and one that is not used up goes on in the next epoch. A column that a dataset lacks is null.
#[derive(Clone, Debug)]
pub struct Mix {
    pub(super) sources: Vec<Source>,
    pub(super) schedule: Schedule,
}

impl Mix {
    /// The weights need not add up to 1. The order of the datasets is part of the sample order.
    pub fn new(datasets: impl IntoIterator<Item = (Dataset, f64)>) -> Self {
        Self::of(datasets.into_iter().map(|(dataset, weight)| (dataset.into(), weight)))
    }

    /// For the Python package: the same, where datasets may be packed.
    #[doc(hidden)]
    pub fn of(sources: impl IntoIterator<Item = (Source, f64)>) -> Self {
        let (sources, weights) = sources.into_iter().unzip();
        Self { sources, schedule: [(0, weights)].into() }
    }

    /// Changes to these `weights`, one for each dataset, once all ranks together have had `samples` samples.
    ///
    /// Each dataset goes on where it stopped. In a mix with a schedule, a weight may be 0.
    #[must_use]
    pub fn schedule(mut self, samples: u64, weights: impl IntoIterator<Item = f64>) -> Self {
        self.schedule.insert(samples, weights.into_iter().collect());
        self
    }
}

impl From<Dataset> for Mix {
    fn from(dataset: Dataset) -> Self {
        Self::new([(dataset, 1.0)])
    }
}

impl From<&Dataset> for Mix {
    fn from(dataset: &Dataset) -> Self {
        dataset.clone().into()
    }
}

/// Which batches a [`Loader`](super::Loader) gives, and what it may spend on them.
#[derive(Clone, Debug)]
#[must_use]
pub struct StreamOptions {
    pub(super) batch_size: u64,
    pub(super) shuffle: bool,
    pub(super) seed: u64,
    pub(super) lanes: u32,
    pub(super) epoch: u64,
    pub(super) endless: bool,
    pub(super) resume: Option<Checkpoint>,
    pub(super) handles: Vec<String>,
    pub(super) follow: bool,
    pub(super) reweigh: bool,
    pub(super) start_step: u64,
    /// In batches of one epoch.
    pub(super) limit: u64,
    pub(super) rank: u64,
    pub(super) world_size: u64,
    pub(super) worker: u64,
    pub(super) workers: u64,
    pub(super) tail: Tail,
    pub(super) columns: Option<Vec<String>>,
    pub(super) prefetch: u64,
    pub(super) memory: u64,
}

impl StreamOptions {
    /// Batches of this many samples a rank. By default: epoch 0 in stored order, on one rank.
    pub fn new(batch_size: u64) -> Self {
        Self {
            batch_size,
            shuffle: false,
            seed: 0,
            lanes: DEFAULT_LANES,
            epoch: 0,
            endless: false,
            resume: None,
            handles: Vec::new(),
            follow: false,
            reweigh: false,
            start_step: 0,
            limit: u64::MAX,
            rank: 0,
            world_size: 1,
            worker: 0,
            workers: 1,
            tail: Tail::Exact,
            columns: None,
            prefetch: 1 << 30,
            memory: 768 << 20,
        }
    }

    /// Whether each epoch is a new permutation.
    pub fn shuffle(self, shuffle: bool) -> Self {
        Self { shuffle, ..self }
    }

    /// The seed of the shuffle: 0 by default. All ranks must have the same.
    pub fn seed(self, seed: u64) -> Self {
        Self { seed, ..self }
    }

    /// How many lanes the shuffle has: a power of two, 64 by default. It is part of the order.
    pub fn lanes(self, lanes: u32) -> Self {
        Self { lanes, ..self }
    }

    /// The epoch to start with.
    pub fn epoch(self, epoch: u64) -> Self {
        Self { epoch, ..self }
    }

    /// Whether to go on with one epoch after another, and prefetch across their ends.
    pub fn endless(self, endless: bool) -> Self {
        Self { endless, ..self }
    }

    /// Starts where `checkpoint` was taken, with its shuffle, seed, lanes and epoch in place of these.
    ///
    /// If a dataset has had a new version since, the stream reads the one that the checkpoint names.
    pub fn resume(self, checkpoint: Checkpoint) -> Self {
        Self { resume: Some(checkpoint), ..self }
    }

    /// Whether a checkpoint goes on with the datasets as they are, and not with the versions that it names.
    ///
    /// They must have been made from those by removing samples, updating them, adding columns or appending.
    /// The epoch is finished in its old order, where another sample stands in for each that was removed.
    pub fn follow(self, follow: bool) -> Self {
        Self { follow, ..self }
    }

    /// Whether a checkpoint goes on with this stream's weights and datasets, if they are not its own.
    ///
    /// Each dataset that the checkpoint knows goes on where it stopped, and a new one starts at its beginning.
    pub fn reweigh(self, reweigh: bool) -> Self {
        Self { reweigh, ..self }
    }

    /// For the Python package: with a handle in place of each large value of `columns`.
    #[doc(hidden)]
    pub fn with_handles(self, columns: Vec<String>) -> Self {
        Self { handles: columns, ..self }
    }

    /// Leaves out this many global batches at the start, without reading them.
    pub fn start_step(self, start_step: u64) -> Self {
        Self { start_step, ..self }
    }

    /// The rank's batches over `positions` of an epoch.
    pub(super) fn steps(&self, positions: Range<u64>) -> Result<Steps> {
        Steps::new(positions, self.batch_size, self.rank, self.world_size, self.tail).map_err(Error::usage)
    }

    /// Reads no more batches than hold this many samples.
    pub(crate) fn limit(self, samples: u64) -> Self {
        Self { limit: samples.div_ceil(self.batch_size.max(1)), ..self }
    }

    /// Gives the part of each global batch that belongs to `rank`, from 0, of `world_size`.
    pub fn rank(self, rank: u64, world_size: u64) -> Self {
        Self { rank, world_size, ..self }
    }

    /// Gives only every `workers`-th batch of the rank, from batch `worker` on.
    ///
    /// Batches count from where the stream starts, and then from the start of each epoch. Each
    /// worker decodes for itself, so one stream for the whole rank costs less.
    pub fn worker(self, worker: u64, workers: u64) -> Self {
        Self { worker, workers, ..self }
    }

    /// What becomes of an epoch's last global batch: [`Tail::Exact`] by default.
    pub fn tail(self, tail: Tail) -> Self {
        Self { tail, ..self }
    }

    /// Only these columns, in this order.
    pub fn columns(self, names: impl IntoIterator<Item = impl Into<String>>) -> Self {
        Self { columns: Some(names.into_iter().map(Into::into).collect()), ..self }
    }

    /// How many stored bytes to fetch ahead into the disk cache: 1 GiB by default, and never more
    /// than half the cache.
    pub fn prefetch(self, bytes: u64) -> Self {
        Self { prefetch: bytes, ..self }
    }

    /// About the most memory to hold samples in: 768 MiB by default. With less, blocks are decoded
    /// more than once. It never changes the order.
    pub fn memory(self, bytes: u64) -> Self {
        Self { memory: bytes, ..self }
    }
}
