//! The flags that `cat` and `cache` share.

use std::ffi::{OsStr, OsString};
use std::path::PathBuf;

use clap::Args;

use super::values;
use crate::base::error::{Error, Result};
use crate::dataset::Dataset;
use crate::read::stream::{Mix, StreamOptions, Tail};
use crate::storage::Context;
use crate::storage::cache::CacheOptions;

#[derive(Args, Default, PartialEq)]
#[command(next_help_heading = "Training order")]
pub(super) struct OrderFlags {
    /// Shuffle: each epoch is a new permutation, the same on any number of ranks
    #[arg(long)]
    shuffle: bool,
    /// The seed of the shuffle [default: 0]
    #[arg(long, value_name = "S")]
    seed: Option<u64>,
    /// The epoch, from 0
    #[arg(long, value_name = "E")]
    epoch: Option<u64>,
    /// The samples in one rank's batch [default: 1]
    #[arg(long, value_name = "B")]
    batch_size: Option<u64>,
    /// Take this rank's part of each global batch, from 0
    #[arg(long, value_name = "R")]
    rank: Option<u64>,
    /// The number of ranks [default: 1]
    #[arg(long, value_name = "W")]
    world_size: Option<u64>,
    /// Leave out this many global batches, without reading them
    #[arg(long, value_name = "K")]
    start_step: Option<u64>,
    /// What becomes of the last global batch if it is not full [default: exact]
    #[arg(long, value_name = "exact|pad|drop")]
    tail: Option<Tail>,
    /// The lanes of the shuffle, a power of two; raise it for many ranks [default: 64]
    #[arg(long, value_name = "N")]
    lanes: Option<u32>,
    /// Each dataset's share of a mix [default: by their numbers of samples]
    #[arg(long, value_delimiter = ',', value_name = "W,W")]
    weights: Option<Vec<f64>>,
}

impl OrderFlags {
    pub fn any_given(&self) -> bool {
        *self != Self::default()
    }

    pub fn options(&self, context: &Context) -> StreamOptions {
        if !self.shuffle && (self.seed.is_some() || self.lanes.is_some()) {
            context.observer.warn("--seed and --lanes change nothing without --shuffle");
        }
        StreamOptions::new(self.batch_size.unwrap_or(1))
            .shuffle(self.shuffle)
            .seed(self.seed.unwrap_or(0))
            .epoch(self.epoch.unwrap_or(0))
            .rank(self.rank.unwrap_or(0), self.world_size.unwrap_or(1))
            .start_step(self.start_step.unwrap_or(0))
            .tail(self.tail.unwrap_or_default())
            .lanes(self.lanes.unwrap_or(shardctl_format::order::DEFAULT_LANES))
    }

    /// The mix of the datasets that `open` makes of `locations`.
    pub fn open(&self, locations: &[OsString], open: impl Fn(&OsStr) -> Result<Dataset>) -> Result<Mix> {
        if self.weights.as_ref().is_some_and(|weights| weights.len() != locations.len()) {
            return Err(Error::usage("--weights needs one weight for each dataset"));
        }
        let weighed = |(at, location): (usize, &OsString)| {
            let dataset = open(location)?;
            let weight = self.weights.as_ref().map_or(dataset.len().max(1) as f64, |weights| weights[at]);
            Ok((dataset, weight))
        };
        Ok(Mix::new(locations.iter().enumerate().map(weighed).collect::<Result<Vec<_>>>()?))
    }
}

#[derive(Args)]
#[command(next_help_heading = "Cache")]
pub(super) struct CacheFlags {
    /// Where blocks from buckets are kept [default: $SHARDCTL_CACHE_DIR, or ~/.cache/shardctl]
    #[arg(long, global = true, value_name = "DIR")]
    cache_dir: Option<PathBuf>,
    /// The most that the cache holds; 0 turns it off [default: 20GB]
    #[arg(long, global = true, value_parser = values::size, value_name = "SIZE")]
    cache_size: Option<u64>,
    /// A second cache, in a folder or bucket that all nodes reach; '' for none [default: $SHARDCTL_SHARED_CACHE]
    #[arg(long, global = true, value_name = "FOLDER|URL")]
    shared_cache: Option<OsString>,
}

impl CacheFlags {
    pub fn options(self) -> CacheOptions {
        CacheOptions { folder: self.cache_dir, size: self.cache_size, shared: self.shared_cache }
    }
}
