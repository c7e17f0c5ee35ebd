use shardctl_format::order::{self, Following};

use crate::base::error::{Error, Result};

/// A place in a stream: a few numbers, the same on every rank at the same step.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Checkpoint(pub(super) order::Checkpoint);

impl Checkpoint {
    /// Reads what [`Self::to_json`] wrote.
    pub fn from_json(json: &str) -> Result<Self> {
        order::Checkpoint::from_json(json).map(Self).map_err(|error| match error {
            shardctl_format::Error::TooNew(_) => error.into(),
            other => Error::usage(other),
        })
    }

    /// One small JSON object.
    pub fn to_json(&self) -> String {
        self.0.to_json()
    }

    /// The epoch that it lies in.
    pub fn epoch(&self) -> u64 {
        self.0.epoch
    }

    /// How many samples of that epoch all ranks together have had.
    pub fn position(&self) -> u64 {
        self.0.position
    }

    /// The start of `epoch`, in the same order of the same versions of the datasets.
    #[must_use]
    pub fn at_epoch(&self, epoch: u64) -> Self {
        Self(Self(order::Checkpoint { epoch, position: 0, ..self.0.clone() }).settled())
    }

    /// The same place. Outside the epoch that it was following, order 1 is in the datasets' own order.
    pub(super) fn settled(&self) -> order::Checkpoint {
        let mut place = self.0.clone();
        let is_over = |following: &mut Following| following.epoch != self.0.epoch && self.0.history.is_none();
        if let Some(following) = place.following.take_if(is_over) {
            place.sources = following.sources;
        }
        place
    }
}
