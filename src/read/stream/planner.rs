//! Walking the order, and finding the blocks of its samples, to make rounds.

use std::collections::HashMap;
use std::ops::Range;

use shardctl_format::order::{Draw, Step};

use super::Loader;
use super::orders::Orders;
use super::queue::{BatchId, BatchQueue};
use super::round::{Round, RoundBuilder, Unit};
use crate::base::error::Result;
use crate::base::parallel::look_ahead;
use crate::read::locate::locate;
use crate::read::plan::in_groups;
use crate::read::scattered_reads;

/// Batches are put together in bundles of about this size, which stays in a core's cache.
const BUNDLE_BYTES: u64 = 512 << 10;
/// Blocks are fetched and decoded together up to this many raw bytes, which covers most units.
pub(super) const GROUP_RAW_BYTES: u64 = 4 << 20;
/// The order is walked this far at a time, and the indexes that are needed are then fetched together.
const STRIDE_SAMPLES: usize = 4096;
const STRIDE_UNITS: usize = 64;

/// A round ends with the batch that brings it to either of these.
#[derive(Clone, Copy)]
pub(super) struct RoundSize {
    pub bytes: u64,
    pub samples: u64,
}

pub(super) struct Planner<'a> {
    loader: &'a Loader,
    queue: &'a BatchQueue,
    order: Orders,
}

/// Some batches whose samples are known, but not yet their blocks.
#[derive(Default)]
struct Stride {
    /// For each sample of each batch: the position of its unit in the round, and its number.
    samples: Vec<(usize, u64)>,
    /// Each batch, as a part of `samples`.
    batches: Vec<Range<usize>>,
    /// The first sample of each unit that the round has not met before.
    new_units: Vec<Draw>,
}

/// The position of each unit in a round, by its source and its samples.
type UnitPositions = HashMap<(usize, Range<u64>), usize, foldhash::fast::RandomState>;

impl<'a> Planner<'a> {
    pub fn new(loader: &'a Loader, queue: &'a BatchQueue) -> Self {
        Self { loader, queue, order: loader.order() }
    }

    /// A round of the first of `batches`, whose start then moves on past it.
    pub fn next_round(&mut self, epoch: u64, batches: &mut Range<u64>, size: RoundSize) -> Result<Round> {
        let loader = self.loader;
        let mut steps = self.steps_in_window(epoch, batches.clone()).peekable();
        let bundle_bytes = BUNDLE_BYTES.min(loader.budget().ready);
        let mut builder = RoundBuilder::new(loader.columns().arrow.fields().len(), bundle_bytes);
        let (mut positions, mut units) = (UnitPositions::default(), Vec::new());
        while steps.peek().is_some() {
            self.queue.check_open()?;
            let stride = self.stride(epoch, &mut steps, &mut positions);
            self.locate(stride.new_units, &mut units)?;
            for batch in stride.batches {
                builder.add_batch(
                    BatchId { epoch, number: batches.start },
                    &mut units,
                    &stride.samples[batch],
                );
                batches.start += 1;
                if builder.bytes >= size.bytes || builder.samples >= size.samples {
                    return Ok(builder.round);
                }
            }
        }
        Ok(builder.round)
    }

    /// The first of `batches`, and those after it until the lanes move on to other units.
    fn steps_in_window(&mut self, epoch: u64, batches: Range<u64>) -> impl Iterator<Item = Step> + use<'a> {
        let loader = self.loader;
        let mut steps = batches.map_while(move |batch| loader.step(epoch, batch));
        let first = steps.next();
        // From the end of the first batch, so that a round never stops just short of a window's end.
        let end = first.as_ref().and_then(|step| self.order.window_end(epoch, step.positions.end));
        first
            .into_iter()
            .chain(steps.take_while(move |step| end.is_none_or(|end| step.positions.start < end)))
    }

    fn stride(
        &mut self,
        epoch: u64,
        steps: &mut impl Iterator<Item = Step>,
        units: &mut UnitPositions,
    ) -> Stride {
        let (mut stride, mut draws) = (Stride::default(), Vec::new());
        while stride.samples.len() < STRIDE_SAMPLES
            && stride.new_units.len() < STRIDE_UNITS
            && let Some(step) = steps.next()
        {
            self.order.batch(epoch, &step, &mut draws);
            stride.batches.push(stride.samples.len()..stride.samples.len() + draws.len());
            for draw in draws.drain(..) {
                let unused = units.len();
                let unit = *units.entry((draw.source, draw.unit.clone())).or_insert(unused);
                stride.samples.push((unit, draw.sample));
                if unit == unused {
                    stride.new_units.push(draw);
                }
            }
        }
        stride
    }

    /// Adds the unit of each of `draws` to `units`. Every reader of a unit gets the same groups.
    fn locate(&self, draws: Vec<Draw>, units: &mut Vec<Unit>) -> Result<()> {
        let start = |Draw { source, unit, .. }| {
            let (dataset, is_whole) =
                (&self.loader.datasets()[source], self.loader.sharing(source).has_whole_units());
            let (pool, wanted) = (&dataset.context().pool, self.loader.wanted(source));
            let unit = match self.loader.packed(source).cloned() {
                Some(packed) => pool.spawn(async move {
                    let pieces = packed.pieces(wanted, unit.clone()).await?;
                    Ok(Unit::packed(source, unit.start, packed.sample_bytes(), pieces, is_whole))
                }),
                None => {
                    let pieces = locate(dataset, wanted, unit);
                    pool.spawn_if_slow(async move {
                        let groups = in_groups(pieces.await?.into_iter().map(Ok), u64::MAX, GROUP_RAW_BYTES);
                        Ok(Unit::new(source, groups.collect::<Result<_>>()?, is_whole))
                    })
                }
            };
            Ok((0, unit))
        };
        for unit in look_ahead(scattered_reads(u64::MAX), draws.into_iter().map(start)) {
            units.push(self.queue.wait(unit?)?);
        }
        Ok(())
    }
}
