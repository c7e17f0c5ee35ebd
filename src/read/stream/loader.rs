//! Which batches one rank gets.

use std::fmt;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Duration;

use arrow_schema::SchemaRef;
use shardctl_format::Schema;
use shardctl_format::order::{self, Step, Steps};

use super::orders::Orders;
use super::sharing::Sharing;
use super::{Checkpoint, Mix, Stream, StreamOptions};
use crate::base::error::{At, Error, Result};
use crate::dataset::meanings::Meanings;
use crate::dataset::{Dataset, Stats};
use crate::read::decode::Columns;
use crate::read::{Wanted, choose_columns};

/// The batches of one rank: how many there are, and where each stands in the order.
///
/// It reads no samples and starts no threads until [`start`](Self::start). Cloning it is cheap.
#[derive(Clone)]
pub struct Loader(Arc<Inner>);

struct Inner {
    datasets: Vec<Dataset>,
    options: StreamOptions,
    columns: Columns,
    /// For each dataset.
    wanted: Vec<Arc<Wanted>>,
    orders: Orders,
    first_steps: Steps,
    later_steps: Steps,
    waited_nanoseconds: AtomicU64,
}

/// How the memory limit is shared out.
#[derive(Clone, Copy)]
pub(super) struct Budget {
    /// Decoded samples that wait for their batch.
    pub held: u64,
    /// Blocks that are being fetched and decoded.
    pub working: u64,
    /// Batches that wait for the consumer.
    pub ready: u64,
    /// How many samples one round may plan.
    pub planned: u64,
}

impl Loader {
    /// Checks `options` against a dataset or a [`Mix`].
    pub fn new(source: impl Into<Mix>, options: StreamOptions) -> Result<Self> {
        let (mut datasets, weights): (Vec<Dataset>, Vec<f64>) = source.into().0.into_iter().unzip();
        let StreamOptions { batch_size, rank, world_size, worker, workers, tail, .. } = options;
        if datasets.is_empty() {
            return Err(Error::usage("a mix needs at least one dataset"));
        } else if worker >= workers {
            return Err(Error::usage(format!(
                "there is no worker {worker} among {workers}: they count from 0"
            )));
        }
        if let Some(checkpoint) = &options.resume {
            datasets = checkpoint.versions_of(&datasets, options.follow)?;
        }
        let orders = Orders::new(&datasets, &weights, &options)?;
        let (start, end) = (orders.start().position, orders.positions(orders.start().epoch));
        if start > end {
            return Err(Error::usage(format!("the checkpoint lies beyond the {end} samples of an epoch")));
        }
        let steps =
            |positions| Steps::new(positions, batch_size, rank, world_size, tail).map_err(Error::usage);
        let start = steps(start..end)?.position(options.start_step).min(end);
        let schema = joined_schema(&datasets, options.columns.as_deref())?;
        Ok(Self(Arc::new(Inner {
            wanted: datasets
                .iter()
                .map(|dataset| Arc::new(Wanted::columns(dataset.outline(), &schema)))
                .collect(),
            columns: Columns::new(schema),
            first_steps: steps(start..end)?,
            later_steps: steps(0..orders.own_positions())?,
            waited_nanoseconds: AtomicU64::new(0),
            datasets,
            options,
            orders,
        })))
    }

    /// Starts to fetch and decode. Each stream gives the same batches.
    pub fn start(&self) -> Result<Stream> {
        Stream::start(self.clone())
    }

    /// The schema of every batch.
    pub fn schema(&self) -> SchemaRef {
        self.0.columns.arrow.clone()
    }

    /// The datasets, in the versions that are read.
    pub fn datasets(&self) -> &[Dataset] {
        &self.0.datasets
    }

    /// The epoch that a stream starts in.
    pub fn first_epoch(&self) -> u64 {
        self.origin().epoch
    }

    /// Exactly how many batches a stream gives in `epoch`. The first epoch may start part-way.
    pub fn batches(&self, epoch: u64) -> u64 {
        let StreamOptions { worker, workers, limit, .. } = self.0.options;
        self.steps(epoch).batches().saturating_sub(worker).div_ceil(workers).min(limit)
    }

    /// Exactly how many samples those batches hold.
    pub fn samples(&self, epoch: u64) -> u64 {
        let Some(full) = self.batches(epoch).checked_sub(1) else { return 0 };
        full * self.0.options.batch_size + self.step(epoch, full).map_or(0, |last| last.part.len() as u64)
    }

    /// The place after the rank, with all its workers, has had `batches` batches of `epoch`.
    ///
    /// They count from where a stream starts in that epoch. After the last batch the place is still
    /// in `epoch`, with nothing left; `checkpoint(epoch + 1, 0)` is the start of the next.
    pub fn checkpoint(&self, epoch: u64, batches: u64) -> Checkpoint {
        self.0.orders.checkpoint(epoch, self.steps(epoch).position(batches))
    }

    /// For the Python package: each sample of a batch, as its dataset's place in the mix and its
    /// number there. `batch` counts from where a stream starts in `epoch`.
    #[doc(hidden)]
    pub fn sample_numbers(&self, epoch: u64, batch: u64) -> Vec<(usize, u64)> {
        let mut draws = Vec::new();
        if let Some(step) = self.step(epoch, batch) {
            self.order().batch(epoch, &step, &mut draws);
        }
        draws.iter().map(|draw| (draw.source, draw.sample)).collect()
    }

    /// What reading the datasets has cost so far, and how long this loader's streams were waited for.
    pub fn stats(&self) -> Stats {
        let waited = Duration::from_nanos(self.0.waited_nanoseconds.load(Relaxed));
        Stats { wait_seconds: waited.as_secs_f64(), ..Stats::of(&self.0.datasets) }
    }

    pub(super) fn add_wait(&self, waited: Duration) {
        self.0.waited_nanoseconds.fetch_add(u64::try_from(waited.as_nanos()).unwrap_or_default(), Relaxed);
    }

    fn steps(&self, epoch: u64) -> &Steps {
        if epoch == self.first_epoch() { &self.0.first_steps } else { &self.0.later_steps }
    }

    /// The batch that a stream gives as its number `batch` of `epoch`.
    pub(super) fn step(&self, epoch: u64, batch: u64) -> Option<Step> {
        let StreamOptions { worker, workers, limit, .. } = self.0.options;
        self.steps(epoch).get(batch.checked_mul(workers)?.checked_add(worker)?).filter(|_| batch < limit)
    }

    pub(super) fn epochs(&self) -> std::ops::RangeInclusive<u64> {
        self.first_epoch()..=if self.0.options.endless { u64::MAX } else { self.first_epoch() }
    }

    fn origin(&self) -> &order::Checkpoint {
        self.0.orders.start()
    }

    pub(super) fn order(&self) -> Orders {
        self.0.orders.clone()
    }

    pub(super) fn wanted(&self, source: usize) -> Arc<Wanted> {
        self.0.wanted[source].clone()
    }

    pub(super) fn is_shuffled(&self) -> bool {
        self.origin().shuffle
    }

    pub(super) fn sharing(&self, source: usize) -> Sharing {
        let (dataset, StreamOptions { batch_size, world_size, .. }) =
            (&self.0.datasets[source], self.options());
        let (blocks, lanes) =
            (dataset.block_count(), Some(self.origin().lanes).filter(|_| self.is_shuffled()));
        Sharing { samples: dataset.len(), blocks, lanes, batch_size: *batch_size, world_size: *world_size }
    }

    /// Warns if this rank will read much more than its share of the dataset that gives the most samples,
    /// or if the datasets of a mix disagree on what a label means.
    pub(super) fn advise(&self) {
        let (mut meanings, chosen) = (Meanings::default(), self.options().columns.as_ref());
        for dataset in &self.0.datasets {
            let mut read = dataset.columns().clone();
            read.columns.retain(|column| chosen.is_none_or(|names| names.contains(&column.name)));
            if let Err(conflict) = meanings.add(&read) {
                dataset.advise_once(conflict.cause());
            }
        }
        let sources = self.origin().sources.iter().enumerate();
        let Some((source, _)) = sources.max_by_key(|(_, source)| source.quota) else { return };
        let dataset = &self.0.datasets[source];
        // Evaluating in stored order is common, and from a local disk it costs little.
        let matters = self.is_shuffled() || dataset.store().tuning().caching_pays;
        if let Some(advice) = self.sharing(source).advice().filter(|_| matters && self.options().worker == 0)
        {
            dataset.advise_once(&advice);
        }
    }

    pub(super) fn columns(&self) -> &Columns {
        &self.0.columns
    }

    pub(super) fn options(&self) -> &StreamOptions {
        &self.0.options
    }

    /// The default leaves room for a window of each of 64 lanes, so that a block is decoded once.
    pub(super) fn budget(&self) -> Budget {
        let memory = self.0.options.memory;
        Budget { held: memory / 16 * 11, working: memory / 16, ready: memory / 12, planned: memory / 512 }
    }
}

impl fmt::Debug for Loader {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Loader").field(&self.0.datasets).field(&self.0.options).finish()
    }
}

/// Columns that are not chosen need not go together.
fn joined_schema(datasets: &[Dataset], names: Option<&[String]>) -> Result<Schema> {
    let mut joined: Option<Schema> = None;
    let known = |name: &String| datasets.iter().any(|dataset| dataset.columns().column(name).is_some());
    // With a name that is unknown, all columns stay, so that the error can list them.
    let only = names.filter(|names| names.iter().all(known));
    for dataset in datasets {
        let mut schema = dataset.columns().clone();
        schema.columns.retain(|column| only.is_none_or(|names| names.contains(&column.name)));
        joined = Some(match joined {
            Some(earlier) => earlier.join(&schema).map_err(Error::usage).at(dataset.store().locate(""))?,
            None => schema,
        });
    }
    let joined = joined.unwrap_or_default();
    names.map_or_else(|| Ok(joined.clone()), |names| choose_columns(&joined, names))
}
