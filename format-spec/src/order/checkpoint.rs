use std::num::NonZeroU32;

use serde::{Deserialize, Serialize};

use super::{History, Member, ORDER_VERSION, Place};
use crate::error::{Error, Result};
use crate::hash::Hash;

/// A place in an order. It says nothing of ranks, workers or batch sizes, so those may change.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Checkpoint {
    /// The version of the order.
    pub order: u32,
    /// The dataset, or those of a mix.
    pub sources: Vec<CheckpointSource>,
    /// Whether the order is shuffled.
    pub shuffle: bool,
    /// The seed.
    pub seed: u64,
    /// The number of lanes.
    pub lanes: u32,
    /// The epoch.
    pub epoch: u64,
    /// How many of its positions have been delivered, by all ranks together.
    pub position: u64,
    /// Set while descendants of `sources` are read in their place.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub following: Option<Following>,
    /// Set in order 2.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub history: Option<History>,
}

/// Datasets that finish an epoch in the order of their ancestors.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Following {
    /// That epoch. All others have the datasets' own order.
    pub epoch: u64,
    /// The datasets.
    pub sources: Vec<CheckpointSource>,
}

/// A dataset, as a checkpoint names it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct CheckpointSource {
    /// The dataset id.
    pub id: Hash,
    /// How many samples it has.
    pub samples: u64,
    /// How many positions of an epoch it fills.
    pub quota: u64,
}

impl CheckpointSource {
    /// The dataset, without its quota.
    pub fn member(&self) -> Member {
        Member { id: self.id, samples: self.samples }
    }
}

impl Checkpoint {
    /// Its epoch and position.
    pub fn place(&self) -> Place {
        Place { epoch: self.epoch, position: self.position }
    }

    /// Its stages. Order 1 has a single one.
    pub fn history(&self) -> History {
        self.history.clone().unwrap_or_else(|| History::of(&self.sources))
    }

    /// The same place in a run of `members` with this `history`, in the lowest order that can say so.
    #[must_use]
    pub fn with(&self, members: &[Member], history: History) -> Self {
        let sources = history.sources(members);
        let history = Some(history).filter(|history| *history != History::of(&sources));
        let order = if history.is_some() { ORDER_VERSION } else { 1 };
        Self { order, sources, history, following: None, ..*self }
    }

    /// Reads what [`Self::to_json`] wrote.
    pub fn from_json(json: &str) -> Result<Self> {
        #[derive(Deserialize)]
        struct Versioned {
            order: NonZeroU32,
        }
        let unreadable = |error| Error::Unsupported(format!("this is not a checkpoint: {error}"));
        match serde_json::from_str::<Versioned>(json).map_err(unreadable)?.order.get() {
            1 => Ok(Self { history: None, ..serde_json::from_str(json).map_err(unreadable)? }),
            ORDER_VERSION => Some(serde_json::from_str::<Self>(json).map_err(unreadable)?)
                .filter(|read| read.history.as_ref().is_some_and(|past| past.reweighed < past.stages.len()))
                .ok_or_else(|| {
                    Error::Unsupported("this is not a checkpoint: it lacks its stages".to_owned())
                }),
            other => Err(Error::TooNew(format!(
                "the checkpoint has order {other}, and this build knows up to order {ORDER_VERSION}"
            ))),
        }
    }

    /// One JSON object.
    pub fn to_json(&self) -> String {
        serde_json::to_string(self).expect("a checkpoint has only text keys")
    }
}
