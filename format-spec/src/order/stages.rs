//! Order 2: a mix whose weights and datasets change as a run goes on.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::{CheckpointSource, bounds_of, low, mix};
use crate::error::{Error, Result};
use crate::hash::Hash;

/// The weights of some datasets, each list from that many samples of the run on. The first is from 0.
pub type Schedule = BTreeMap<u64, Vec<f64>>;

/// A position of an epoch. Later ones compare as greater.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Place {
    /// The epoch.
    pub epoch: u64,
    /// The position in it.
    pub position: u64,
}

impl Place {
    /// The start of the epoch after `epoch`.
    pub fn after(epoch: u64) -> Self {
        Self { epoch: epoch.saturating_add(1), position: 0 }
    }
}

/// A dataset that is or was in a mix.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Member {
    /// The dataset id.
    pub id: Hash,
    /// How many samples it has.
    pub samples: u64,
}

/// A part of a run in which the weights stay the same.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Stage {
    /// Where it starts. It ends where the next one does.
    #[serde(flatten)]
    pub start: Place,
    /// For each dataset that had a number when the stage was made.
    pub quotas: Vec<u64>,
}

/// The stages of a run, past and planned.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct History {
    /// By their numbers, which key their permutations and so never change.
    pub datasets: Vec<Member>,
    /// In order, from the start of epoch 0.
    pub stages: Vec<Stage>,
    /// The first stage of the mix that is read now. Those before it may have other datasets.
    pub reweighed: usize,
}

impl History {
    /// That of a run in order 1.
    pub fn of(sources: &[CheckpointSource]) -> Self {
        let quotas = sources.iter().map(|source| source.quota).collect();
        Self {
            datasets: sources.iter().map(CheckpointSource::member).collect(),
            stages: vec![Stage { start: Place::default(), quotas }],
            reweighed: 0,
        }
    }

    /// Where the mix that is read now took over.
    pub fn reweighed_at(&self) -> Place {
        self.stages.get(self.reweighed).map(|stage| stage.start).unwrap_or_default()
    }

    /// `place`, or if that is the end of an epoch, the start of the next.
    pub fn next_at(&self, place: Place) -> Result<Place> {
        let length = Timeline::new(self)?.positions(place.epoch);
        Ok(if place.position > 0 && place.position >= length { Place::after(place.epoch) } else { place })
    }

    /// The number of each of `members`. Those that are new follow the known ones.
    pub fn numbers(&self, members: &[Member]) -> Vec<usize> {
        let mut unused = Vec::from_iter(self.datasets.iter().map(Some));
        let number = |member| {
            let number = unused.iter().position(|known| *known == Some(member)).unwrap_or(unused.len());
            unused.resize(unused.len().max(number + 1), None);
            unused[number] = None;
            number
        };
        members.iter().map(number).collect()
    }

    /// `members` as a checkpoint lists them. They are the mix that is read now.
    pub fn sources(&self, members: &[Member]) -> Vec<CheckpointSource> {
        let source = |(&Member { id, samples }, number): (&Member, usize)| CheckpointSource {
            id,
            samples,
            quota: self.stages[self.reweighed].quotas[number],
        };
        members.iter().zip(self.numbers(members)).map(source).collect()
    }

    /// The same run up to `place`, and from there on a mix of `members` by `schedule`.
    pub fn continued(&self, place: Place, members: &[Member], schedule: &Schedule) -> Result<Self> {
        let (place, numbers) = (self.next_at(place)?, self.numbers(members));
        let mut next = self.clone();
        next.stages.retain(|stage| stage.start < place);
        next.reweighed = next.stages.len();
        let new = members.iter().zip(&numbers).filter(|(_, number)| **number >= self.datasets.len());
        next.datasets.extend(new.map(|(member, _)| *member));

        let positions = members.iter().map(|member| member.samples).fold(0, u64::saturating_add);
        let known = next.datasets.len();
        let stage = |start, weights: &[f64]| {
            if weights.len() != members.len() {
                return Err(refused("each step of a schedule needs one weight for each dataset"));
            }
            // Only a schedule has a use for a dataset that gives nothing.
            let share = if schedule.len() > 1 { mix::quotas_with_zeros } else { mix::quotas };
            let mut quotas = vec![0; known];
            numbers.iter().zip(share(weights, positions)?).for_each(|(at, quota)| quotas[*at] = quota);
            Ok(Stage { start, quotas })
        };
        let done = Timeline::new(self)?.samples_before(place);
        let (past, future): (Vec<_>, Vec<_>) = schedule.iter().partition(|(at, _)| u128::from(**at) <= done);
        next.stages.push(stage(place, past.last().map_or(&[], |(_, weights)| weights))?);
        let timeline = Timeline::new(&next)?;
        for (at, weights) in future {
            next.stages.push(stage(timeline.at(place).place_after(u128::from(*at) - done), weights)?);
        }
        Ok(next)
    }
}

fn refused(why: &str) -> Error {
    Error::Unsupported(why.to_owned())
}

/// A [`History`], with what follows from it for each stage.
#[derive(Debug)]
pub(super) struct Timeline(Vec<Period>);

/// A stage in a [`Timeline`].
#[derive(Debug)]
struct Period {
    start: Place,
    /// How many positions the epoch has that it starts in. An epoch keeps the length that it began with.
    first_length: u64,
    /// The summed quotas before each dataset, and of all.
    bounds: Vec<u64>,
    /// How many samples each dataset has given before it.
    given: Vec<u128>,
}

impl Timeline {
    /// Checks `history`, which may come from a file.
    pub fn new(history: &History) -> Result<Self> {
        let mut periods = Vec::<Period>::new();
        let impossible = || Err(refused("the stages of the checkpoint are impossible"));
        for Stage { start, quotas } in &history.stages {
            let bounds = bounds_of(history.datasets.iter().map(|member| member.samples).zip(quotas.clone()))?;
            let length = bounds[bounds.len() - 1];
            let (first_length, given) = match periods.last() {
                None if *start == Place::default() => (length, vec![0; history.datasets.len()]),
                Some(last) if last.start < *start => {
                    let kept = last.positions(start.epoch);
                    (if start.position == 0 { length } else { kept }, last.given_before(*start))
                }
                _ => return impossible(),
            };
            if start.position > 0 && length == 0 {
                return Err(refused("a dataset without samples cannot be part of a mix"));
            } else if quotas.len() > given.len() || (start.position > 0 && start.position >= first_length) {
                return impossible();
            }
            periods.push(Period { start: *start, first_length, bounds, given });
        }
        Ok(Self(periods))
    }

    fn at(&self, place: Place) -> &Period {
        &self.0[self.0.partition_point(|period| period.start <= place) - 1]
    }

    /// How many positions `epoch` has.
    pub fn positions(&self, epoch: u64) -> u64 {
        if self.0.is_empty() { 0 } else { self.at(Place { epoch, position: 0 }).positions(epoch) }
    }

    fn samples_before(&self, place: Place) -> u128 {
        if self.0.is_empty() { 0 } else { self.at(place).given_before(place).iter().sum() }
    }

    /// The dataset that fills `place`, and how many samples it has given before.
    ///
    /// Past the end of an epoch, which is where padding lies, its last stage goes on.
    pub fn source_at(&self, place: Place) -> (usize, u128) {
        let period = self.at(place);
        let (rounds, rest) = period.rounds_before(place);
        let (source, index) = mix::source_at(&period.bounds, rest);
        (source, period.given[source] + rounds * period.quota(source) + u128::from(index))
    }
}

impl Period {
    /// The sum of the quotas, which is the length of each epoch that begins in it.
    fn length(&self) -> u64 {
        self.bounds[self.bounds.len() - 1]
    }

    fn quota(&self, source: usize) -> u128 {
        (self.bounds[source + 1] - self.bounds[source]).into()
    }

    fn positions(&self, epoch: u64) -> u64 {
        if epoch == self.start.epoch { self.first_length } else { self.length() }
    }

    /// How often all quotas have been filled between its start and `place`, and how many positions more.
    fn rounds_before(&self, place: Place) -> (u128, u64) {
        let length = u128::from(self.length());
        let whole_epochs = match place.epoch - self.start.epoch {
            0 => 0,
            later => u128::from(self.first_length) + u128::from(later - 1) * length,
        };
        let offset = whole_epochs + u128::from(place.position) - u128::from(self.start.position);
        (offset / length.max(1), low(offset % length.max(1)))
    }

    fn given_before(&self, place: Place) -> Vec<u128> {
        let ((rounds, rest), mut given) = (self.rounds_before(place), self.given.clone());
        for (source, filled) in mix::filled_before(&self.bounds, rest).into_iter().enumerate() {
            given[source] += rounds * self.quota(source) + u128::from(filled);
        }
        given
    }

    /// The place that lies `offset` positions after its start.
    fn place_after(&self, offset: u128) -> Place {
        let (position, length) = (u128::from(self.start.position) + offset, u128::from(self.length().max(1)));
        match position.checked_sub(self.first_length.into()) {
            None => Place { position: low(position), ..self.start },
            Some(beyond) => Place {
                epoch: Place::after(self.start.epoch).epoch.saturating_add(low(beyond / length)),
                position: low(beyond % length),
            },
        }
    }
}
