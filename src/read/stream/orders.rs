//! The order of each epoch of a stream: the datasets' own, or for one epoch that of their ancestors.

use std::sync::Arc;

use shardctl_format::Bitmap;
use shardctl_format::manifest::Ancestor;
use shardctl_format::order::{self, CheckpointSource, Draw, Following, ORDER_VERSION, Order, Source, Step};

use super::{Checkpoint, StreamOptions};
use crate::base::error::{Error, Result};
use crate::dataset::Dataset;

#[derive(Clone)]
pub(super) struct Orders {
    own: Order,
    /// The checkpoint of the start of the stream, as far as the datasets' own order goes.
    start: order::Checkpoint,
    inherited: Option<Inherited>,
}

/// The order of the epoch that a stream starts in, if it was begun on ancestors of the datasets.
#[derive(Clone)]
struct Inherited {
    order: Order,
    sources: Vec<CheckpointSource>,
    ancestors: Arc<[Ancestor]>,
}

impl Orders {
    /// `datasets` are the versions that are read.
    pub fn new(datasets: &[Dataset], weights: &[f64], options: &StreamOptions) -> Result<Self> {
        let own =
            Vec::from_iter(datasets.iter().map(|dataset| Ancestor::of(dataset.outline(), Bitmap::default())));
        let (sources, &StreamOptions { shuffle, seed, lanes, epoch, .. }) =
            (sources_of(&own, weights)?, options);
        let mut start = order::Checkpoint {
            order: ORDER_VERSION,
            sources,
            shuffle,
            seed,
            lanes,
            epoch,
            position: 0,
            following: None,
        };
        let mut inherited = None;
        if let Some(saved) = options.resume.as_ref().map(Checkpoint::settled) {
            start = order::Checkpoint { sources: start.sources, following: None, ..saved.clone() };
            if start.sources != saved.sources {
                let ancestors =
                    datasets.iter().zip(&saved.sources).map(|(dataset, source)| ancestor(dataset, source));
                let ancestors = ancestors.collect::<Result<Arc<[_]>>>()?;
                if sources_of(&ancestors, weights)? != saved.sources {
                    return Err(Error::usage("the checkpoint is from a mix with other weights"));
                }
                let order = order_of(&ancestors, &saved)?;
                // An epoch that has not begun has nothing to finish.
                let has_begun = start.position > 0 || saved.following.is_some();
                inherited = has_begun.then_some(Inherited { order, sources: saved.sources, ancestors });
            }
        }
        Ok(Self { own: order_of(&own, &start)?, start, inherited })
    }

    /// Where the stream starts, unless steps are left out.
    pub fn start(&self) -> &order::Checkpoint {
        &self.start
    }

    fn inherited(&self, epoch: u64) -> Option<&Inherited> {
        self.inherited.as_ref().filter(|_| epoch == self.start.epoch)
    }

    fn order_mut(&mut self, epoch: u64) -> &mut Order {
        self.inherited
            .as_mut()
            .filter(|_| epoch == self.start.epoch)
            .map_or(&mut self.own, |inherited| &mut inherited.order)
    }

    /// How many positions `epoch` has.
    pub fn positions(&self, epoch: u64) -> u64 {
        self.inherited(epoch).map_or(&self.own, |inherited| &inherited.order).positions()
    }

    /// The same for the epochs after the first.
    pub fn own_positions(&self) -> u64 {
        self.own.positions()
    }

    pub fn checkpoint(&self, epoch: u64, position: u64) -> Checkpoint {
        let mut place =
            order::Checkpoint { epoch, position: position.min(self.positions(epoch)), ..self.start.clone() };
        if let Some(inherited) = self.inherited(epoch) {
            place.following = Some(Following {
                epoch,
                sources: std::mem::replace(&mut place.sources, inherited.sources.clone()),
            });
        }
        Checkpoint(place)
    }

    /// As [`Order::batch`], in the numbers of the datasets that are read.
    pub fn batch(&mut self, epoch: u64, step: &Step, draws: &mut Vec<Draw>) {
        let before = draws.len();
        self.order_mut(epoch).batch(epoch, step, draws);
        if let Some(Inherited { ancestors, .. }) = self.inherited(epoch) {
            draws[before..]
                .iter_mut()
                .for_each(|draw| *draw = draw.clone().in_descendant(&ancestors[draw.source], epoch));
        }
    }

    /// As [`Order::window_end`].
    pub fn window_end(&mut self, epoch: u64, position: u64) -> Option<u64> {
        self.order_mut(epoch).window_end(epoch, position)
    }
}

fn sources_of(datasets: &[Ancestor], weights: &[f64]) -> Result<Vec<CheckpointSource>> {
    let positions = datasets.iter().map(|dataset| dataset.samples).fold(0, u64::saturating_add);
    let quotas = order::quotas(weights, positions).map_err(Error::usage)?;
    let source = |(dataset, quota): (&Ancestor, u64)| CheckpointSource {
        id: dataset.id,
        samples: dataset.samples,
        quota,
    };
    Ok(datasets.iter().zip(quotas).map(source).collect())
}

fn order_of(datasets: &[Ancestor], place: &order::Checkpoint) -> Result<Order> {
    let source = |(dataset, source): (&Ancestor, &CheckpointSource)| Source {
        samples: dataset.samples,
        logical_bytes: dataset.logical_bytes,
        quota: source.quota,
    };
    let sources: Vec<Source> = datasets.iter().zip(&place.sources).map(source).collect();
    Order::new(&sources, place.shuffle.then_some(place.seed), place.lanes).map_err(Error::usage)
}

/// The dataset that a checkpoint names, as `dataset` descends from it.
fn ancestor(dataset: &Dataset, source: &CheckpointSource) -> Result<Ancestor> {
    if dataset.manifest().id() == source.id {
        return Ok(Ancestor::of(dataset.outline(), Bitmap::default()));
    }
    let refused = |why: &str| {
        let cause = format!("the checkpoint is from the dataset {}, and {why}", source.id.short());
        Error::usage(cause).at(dataset.store().locate(""))
    };
    match Ancestor::find(&dataset.ancestors()?, source.id) {
        Some(ancestor) if ancestor.survivors() > 0 || ancestor.samples == 0 => Ok(ancestor),
        Some(_) => Err(refused("none of its samples is left")),
        None => Err(refused("this version was not made from it")
            .with_help("a checkpoint can follow only removals, updates, added columns and appends")),
    }
}
