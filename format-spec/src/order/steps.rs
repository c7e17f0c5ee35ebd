//! Cutting the positions of an epoch into global batches, and those into one part a rank.

use std::ops::Range;
use std::str::FromStr;

use crate::error::{Error, Result};

/// Each rank sorts the whole global batch.
const LARGEST_GLOBAL_BATCH: u64 = 1 << 24;

/// What becomes of an epoch's last global batch, if it is not full.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Tail {
    /// It is delivered as it is: each sample once, in batches that are short or left out.
    #[default]
    Exact,
    /// It is filled up with the first samples of the epoch.
    Pad,
    /// It is left out.
    Drop,
}

impl FromStr for Tail {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        match text {
            "exact" => Ok(Self::Exact),
            "pad" => Ok(Self::Pad),
            "drop" => Ok(Self::Drop),
            _ => Err("the tail is one of exact, pad and drop".to_owned()),
        }
    }
}

/// One rank's batch.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Step {
    /// The global batch.
    pub positions: Range<u64>,
    /// The rank's part of it, once it is sorted by lane.
    pub part: Range<usize>,
}

/// The batches of one rank, over some positions of an epoch.
#[derive(Clone, Debug)]
pub struct Steps {
    /// With the padding, and without what is dropped.
    positions: Range<u64>,
    global: u64,
    rank: u64,
    world_size: u64,
}

impl Steps {
    /// The batches of `batch_size` that `rank` of `world_size` takes from `positions`.
    pub fn new(
        positions: Range<u64>,
        batch_size: u64,
        rank: u64,
        world_size: u64,
        tail: Tail,
    ) -> Result<Self> {
        let refuse = |why: String| Err(Error::Unsupported(why));
        let global = batch_size.saturating_mul(world_size);
        if global == 0 {
            return refuse("the batch size and the world size must be at least 1".to_owned());
        } else if global > LARGEST_GLOBAL_BATCH {
            return refuse(format!("batch size times world size must be at most {LARGEST_GLOBAL_BATCH}"));
        } else if rank >= world_size {
            return refuse(format!("there is no rank {rank} among {world_size}: ranks count from 0"));
        }
        let left = positions.end.saturating_sub(positions.start);
        let length = match tail {
            Tail::Exact => left,
            Tail::Pad => left.next_multiple_of(global),
            Tail::Drop => left - left % global,
        };
        Ok(Self { positions: positions.start..positions.start + length, global, rank, world_size })
    }

    /// Where the global batch with this number starts, or the last one ends.
    pub fn position(&self, step: u64) -> u64 {
        self.positions.start.saturating_add(step.saturating_mul(self.global)).min(self.positions.end)
    }

    /// The rank's batch with this number, if it has one.
    pub fn get(&self, step: u64) -> Option<Step> {
        let positions = self.position(step)..self.position(step.saturating_add(1));
        let size = positions.end - positions.start;
        let start = |rank: u64| {
            let start = rank * (size / self.world_size) + rank.min(size % self.world_size);
            usize::try_from(start).unwrap_or(usize::MAX)
        };
        Some(Step { positions, part: start(self.rank)..start(self.rank + 1) })
            .filter(|step| !step.part.is_empty())
    }

    /// How many global batches there are.
    pub fn global_batches(&self) -> u64 {
        (self.positions.end - self.positions.start).div_ceil(self.global)
    }

    /// How many batches the rank has.
    pub fn batches(&self) -> u64 {
        let full = (self.positions.end - self.positions.start) / self.global;
        full + u64::from(self.get(full).is_some())
    }
}
