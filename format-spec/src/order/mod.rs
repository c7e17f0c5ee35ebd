//! The order in which a training stream delivers samples. `ORDER.md` is the definition.
//!
//! An [`Order`] says which sample stands at each position of an epoch, without a table. [`Steps`]
//! cuts the positions into batches for ranks, and a [`Checkpoint`] names one position.

mod checkpoint;
mod follow;
mod lanes;
mod mix;
mod packing;
mod permutation;
mod stages;
mod steps;

use std::ops::Range;
use std::sync::Arc;

pub use checkpoint::{Checkpoint, CheckpointSource, Following};
use lanes::Lanes;
pub use lanes::lanes_in_use;
pub use mix::quotas;
pub use packing::{Fit, GROUP_TEXTS, Packing, Placed};
use stages::Timeline;
pub use stages::{History, Member, Place, Schedule, Stage};
pub use steps::{Step, Steps, Tail};

use crate::error::{Error, Result};

/// The latest version of the order. A run whose weights never change keeps to version 1.
pub const ORDER_VERSION: u32 = 2;
/// The number of lanes, unless another is chosen.
pub const DEFAULT_LANES: u32 = 64;
/// The most lanes there can be.
pub const MAX_LANES: u32 = 1 << 14;

/// All that the order knows of a dataset.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Source {
    /// How many samples it has.
    pub samples: u64,
    /// Its `logical_bytes`.
    pub logical_bytes: u64,
    /// How many positions of an epoch it fills: all its samples, or in a mix one of [`quotas`].
    pub quota: u64,
}

/// The sample at one position.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Draw {
    /// Which of the sources it comes from.
    pub source: usize,
    /// Its number there.
    pub sample: u64,
    /// The samples of its unit, which are all due at about the same time.
    pub unit: Range<u64>,
}

/// A position, traced to the source that fills it.
#[derive(Clone, Copy)]
struct Slot {
    source: usize,
    /// How often the source has been gone through before.
    pass: u64,
    index: u64,
}

/// The order of every epoch. It remembers the windows that it saw last, and nothing else.
#[derive(Clone, Debug)]
pub struct Order {
    sources: Vec<(Source, Lanes)>,
    /// The summed quotas before each source, and of all.
    bounds: Vec<u64>,
    /// In order 2, it decides in place of the quotas.
    timeline: Option<Arc<Timeline>>,
}

impl Order {
    /// The order of `sources`: shuffled by `seed` if there is one, over `lanes` lanes.
    pub fn new(sources: &[Source], seed: Option<u64>, lanes: u32) -> Result<Self> {
        if !lanes.is_power_of_two() || lanes > MAX_LANES {
            let why = format!("the number of lanes must be a power of two, up to {MAX_LANES}");
            return Err(Error::Unsupported(why));
        }
        let bounds = bounds_of(sources.iter().map(|source| (source.samples, source.quota)))?;
        let laid_out = |(number, source): (u64, &Source)| (*source, Lanes::new(source, number, seed, lanes));
        Ok(Self { sources: (0..).zip(sources).map(laid_out).collect(), bounds, timeline: None })
    }

    /// Order 2. `logical_bytes` has those of each dataset of `history`, and a [`Draw`] names one by its number there.
    pub fn staged(history: &History, logical_bytes: &[u64], seed: Option<u64>, lanes: u32) -> Result<Self> {
        let source = |(member, &logical_bytes): (&Member, _)| Source {
            samples: member.samples,
            logical_bytes,
            quota: 0,
        };
        let sources = Vec::from_iter(history.datasets.iter().zip(logical_bytes).map(source));
        Ok(Self { timeline: Some(Arc::new(Timeline::new(history)?)), ..Self::new(&sources, seed, lanes)? })
    }

    /// How many positions an epoch of order 1 has.
    pub fn positions(&self) -> u64 {
        self.bounds[self.sources.len()]
    }

    /// How many positions `epoch` has, in either order.
    pub fn positions_of(&self, epoch: u64) -> u64 {
        self.timeline.as_ref().map_or_else(|| self.positions(), |timeline| timeline.positions(epoch))
    }

    /// The sample at `position`. Padding lies past the end of the epoch.
    ///
    /// # Panics
    /// If an epoch has no positions.
    pub fn draw(&mut self, epoch: u64, position: u64) -> Draw {
        self.fill(self.slot(epoch, position))
    }

    /// Adds one rank's batch to `draws`.
    pub fn batch(&mut self, epoch: u64, step: &Step, draws: &mut Vec<Draw>) {
        let in_lanes = self.sources.iter().any(|(_, lanes)| lanes.count() > 1);
        if !in_lanes {
            let first = step.positions.start;
            return draws.extend(step.part.clone().map(|at| self.draw(epoch, first + at as u64)));
        }
        let keyed = |position| {
            let slot = self.slot(epoch, position);
            (self.sources[slot.source].1.turn(slot.index).reverse_bits(), position)
        };
        let mut global: Vec<(u64, u64)> = step.positions.clone().map(keyed).collect();
        global.sort_unstable();
        draws.extend(global[step.part.clone()].iter().map(|(_, position)| self.draw(epoch, *position)));
    }

    /// About where the lanes next move on to other units, if they do so together.
    pub fn window_end(&mut self, epoch: u64, position: u64) -> Option<u64> {
        match self.sources.as_mut_slice() {
            [(source, lanes)] if position < source.quota => lanes.window_end(epoch, position),
            _ => None,
        }
    }

    fn slot(&self, epoch: u64, position: u64) -> Slot {
        if let Some(timeline) = &self.timeline {
            let (source, drawn) = timeline.source_at(Place { epoch, position });
            return self.slot_after(source, drawn);
        }
        let position = if position < self.positions() { position } else { position % self.positions() };
        let (source, index) = mix::source_at(&self.bounds, position);
        let Source { samples, quota, .. } = self.sources[source].0;
        if quota == samples {
            return Slot { source, pass: epoch, index };
        }
        self.slot_after(source, u128::from(epoch) * u128::from(quota) + u128::from(index))
    }

    /// The next slot of a source that has given `drawn` samples.
    fn slot_after(&self, source: usize, drawn: u128) -> Slot {
        let samples = u128::from(self.sources[source].0.samples);
        Slot { source, pass: low(drawn / samples), index: low(drawn % samples) }
    }

    fn fill(&mut self, Slot { source, pass, index }: Slot) -> Draw {
        let (sample, unit) = self.sources[source].1.sample(pass, index);
        Draw { source, sample, unit }
    }
}

/// The summed quotas before each source, and of all. Each source is its number of samples and its quota.
fn bounds_of(sources: impl Iterator<Item = (u64, u64)>) -> Result<Vec<u64>> {
    let refuse = |why: &str| Err(Error::Unsupported(why.to_owned()));
    let (mut bounds, mut total) = (vec![0], 0u64);
    for (samples, quota) in sources {
        total = total.saturating_add(quota);
        bounds.push(total);
        if samples == 0 && quota > 0 {
            return refuse("a dataset without samples cannot be part of a mix");
        } else if total.max(samples) >= 1 << 62 {
            return refuse("an epoch must have fewer than 2^62 samples");
        }
    }
    Ok(bounds)
}

/// The low 64 bits.
#[expect(clippy::cast_possible_truncation)]
fn low(number: u128) -> u64 {
    number as u64
}

/// ⌊(a · b + plus) / divisor⌋, for a result that has 64 bits.
fn scale(a: u64, b: u64, plus: u64, divisor: u64) -> u64 {
    low((u128::from(a) * u128::from(b) + u128::from(plus)) / u128::from(divisor))
}
