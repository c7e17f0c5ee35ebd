//! One of several parts of a job that run apart, with no coordination.

use std::fmt;
use std::ops::Range;
use std::str::FromStr;

use serde::{Deserialize, Serialize};

/// The part `index` of `count`, from 0.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(crate) struct Task {
    pub index: u32,
    pub count: u32,
}

impl Task {
    /// Its share of `total` things. The shares of all tasks follow each other without a gap.
    pub fn share_of(self, total: u64) -> Range<u64> {
        let bound = |index: u32| {
            u64::try_from(u128::from(total) * u128::from(index) / u128::from(self.count)).unwrap_or(total)
        };
        bound(self.index)..bound(self.index + 1)
    }
}

impl FromStr for Task {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let parse = |(index, count): (&str, &str)| {
            Some(Self { index: index.parse().ok()?, count: count.parse().ok()? })
        };
        let task = text.split_once('/').and_then(parse).filter(|task| task.index < task.count);
        task.ok_or("write a task as I/N, where I counts from 0 to N - 1")
    }
}

impl fmt::Display for Task {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}/{}", self.index, self.count)
    }
}
