//! The order of each epoch of a stream: the datasets' own, or for one epoch that of their ancestors.

use std::sync::Arc;

use shardctl_format::manifest::Ancestor;
use shardctl_format::order::{self, Draw, Following, History, Member, Order, Place, Schedule, Step};

use super::{Checkpoint, Source, StreamOptions};
use crate::base::error::{Error, Result};

#[derive(Clone)]
pub(super) struct Orders {
    own: Mixed,
    /// The order of the epoch that a stream starts in, if it was begun on ancestors of the datasets.
    inherited: Option<Mixed>,
}

/// The order of some datasets.
#[derive(Clone)]
struct Mixed {
    order: Order,
    /// Where the stream starts.
    start: Arc<order::Checkpoint>,
    datasets: Arc<[Ancestor]>,
    /// For each dataset that the order knows, its position in `datasets`. One that was dropped has none.
    positions: Arc<[Option<usize>]>,
}

impl Orders {
    /// `sources` are the versions that are read, and `ancestors` those whose order a checkpoint continues.
    pub fn new(
        sources: &[Source],
        ancestors: Vec<Ancestor>,
        schedule: &Schedule,
        options: &StreamOptions,
    ) -> Result<Self> {
        let own = Vec::from_iter(sources.iter().map(Source::as_ancestor));
        let continued = |history: &History, place, datasets: &[Ancestor]| {
            history.continued(place, &members(datasets), schedule).map_err(Error::usage)
        };
        let fresh = || continued(&History::default(), Place::default(), &own);
        let Some(saved) = options.resume.as_ref().map(Checkpoint::settled) else {
            let StreamOptions { shuffle, seed, lanes, epoch, .. } = *options;
            let (sources, following, history) = (Vec::new(), None, None);
            let start = order::Checkpoint {
                order: 1,
                sources,
                shuffle,
                seed,
                lanes,
                epoch,
                position: 0,
                following,
                history,
            };
            return Ok(Self { own: Mixed::new(&start, own.clone(), fresh()?)?, inherited: None });
        };
        let mut history = saved.history();
        let (place, reweighed_at) =
            (history.next_at(saved.place()).map_err(Error::usage)?, history.reweighed_at());
        let is_same_mix = continued(&history, reweighed_at, &ancestors)? == history;
        if !is_same_mix && !options.reweigh {
            return Err(Error::usage("the checkpoint is from a mix with other weights, or another schedule")
                .with_help("`reweigh=True` goes on with this one"));
        }
        // The datasets of earlier mixes may be gone, so a stream that goes back before this mix takes it along.
        if !is_same_mix || place < reweighed_at {
            history = continued(&history, place, &ancestors)?;
        }
        let is_own = members(&ancestors) == members(&own);
        let then = Mixed::new(&saved, ancestors, history.clone())?;
        if is_own {
            return Ok(Self { own: then, inherited: None });
        }
        // An epoch that has not begun has nothing to finish.
        let begun = Some(saved.epoch).filter(|_| saved.position > 0);
        let followed = saved.following.as_ref().map(|following| following.epoch).or(begun);
        let end = followed.filter(|epoch| *epoch <= saved.epoch).map_or(place, Place::after);
        let history = if then.start.history.is_some() { continued(&history, end, &own)? } else { fresh()? };
        let inherited = Some(then).filter(|_| followed == Some(saved.epoch));
        Ok(Self { own: Mixed::new(&saved, own, history)?, inherited })
    }

    /// Where the stream starts, unless steps are left out.
    pub fn start(&self) -> &order::Checkpoint {
        &self.own.start
    }

    fn inherited(&self, epoch: u64) -> Option<&Mixed> {
        self.inherited.as_ref().filter(|_| epoch == self.start().epoch)
    }

    fn of_mut(&mut self, epoch: u64) -> &mut Mixed {
        self.inherited.as_mut().filter(|inherited| epoch == inherited.start.epoch).unwrap_or(&mut self.own)
    }

    /// How many positions `epoch` has.
    pub fn positions(&self, epoch: u64) -> u64 {
        self.inherited(epoch).unwrap_or(&self.own).order.positions_of(epoch)
    }

    /// The same for the epochs after the first.
    pub fn own_positions(&self) -> u64 {
        self.start().sources.iter().map(|source| source.quota).sum()
    }

    pub fn checkpoint(&self, epoch: u64, position: u64) -> Checkpoint {
        let (inherited, position) = (self.inherited(epoch), position.min(self.positions(epoch)));
        let following = inherited.map(|_| Following { epoch, sources: self.start().sources.clone() });
        let start = order::Checkpoint::clone(&inherited.unwrap_or(&self.own).start);
        Checkpoint(order::Checkpoint { epoch, position, following, ..start })
    }

    /// As [`Order::batch`], in the numbers of the datasets that are read. It lies at or after the start.
    pub fn batch(&mut self, epoch: u64, step: &Step, draws: &mut Vec<Draw>) {
        self.try_batch(epoch, step, draws).expect("from its start on, a stream has every dataset");
    }

    /// The same for any batch of the run.
    pub fn checked_batch(&mut self, epoch: u64, step: &Step) -> Result<Vec<Draw>> {
        let mut draws = Vec::new();
        self.try_batch(epoch, step, &mut draws).map(|()| draws).ok_or_else(|| {
            Error::usage("that batch has samples of a dataset that is no longer in the mix")
                .with_help("ask a loader with the mix and a checkpoint of that time")
        })
    }

    fn try_batch(&mut self, epoch: u64, step: &Step, draws: &mut Vec<Draw>) -> Option<()> {
        let (before, is_inherited) = (draws.len(), self.inherited(epoch).is_some());
        let mixed = self.of_mut(epoch);
        mixed.order.batch(epoch, step, draws);
        for draw in &mut draws[before..] {
            draw.source = mixed.positions[draw.source]?;
            if is_inherited {
                *draw = draw.clone().in_descendant(&mixed.datasets[draw.source], epoch);
            }
        }
        Some(())
    }

    /// As [`Order::window_end`].
    pub fn window_end(&mut self, epoch: u64, position: u64) -> Option<u64> {
        self.of_mut(epoch).order.window_end(epoch, position)
    }
}

impl Mixed {
    /// The order of `history`, with the shuffle and from the place of `start`.
    fn new(start: &order::Checkpoint, datasets: Vec<Ancestor>, history: History) -> Result<Self> {
        let mut positions = vec![None; history.datasets.len()];
        for (position, number) in history.numbers(&members(&datasets)).into_iter().enumerate() {
            positions[number] = Some(position);
        }
        let bytes = Vec::from_iter(positions.iter().map(|at| at.map_or(0, |at| datasets[at].logical_bytes)));
        let start = start.with(&members(&datasets), history);
        let seed = start.shuffle.then_some(start.seed);
        let order = match &start.history {
            Some(history) => Order::staged(history, &bytes, seed, start.lanes),
            None => {
                let source = |(source, logical_bytes): (&order::CheckpointSource, u64)| order::Source {
                    samples: source.samples,
                    logical_bytes,
                    quota: source.quota,
                };
                Order::new(&Vec::from_iter(start.sources.iter().zip(bytes).map(source)), seed, start.lanes)
            }
        };
        let order = order.map_err(Error::usage)?;
        Ok(Self { order, start: Arc::new(start), datasets: datasets.into(), positions: positions.into() })
    }
}

fn members(datasets: &[Ancestor]) -> Vec<Member> {
    datasets.iter().map(|dataset| Member { id: dataset.id, samples: dataset.samples }).collect()
}
