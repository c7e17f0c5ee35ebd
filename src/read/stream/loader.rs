//! Which batches one rank gets.

use std::fmt;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use arrow_schema::SchemaRef;
use shardctl_format::order::{self, Step, Steps};
use shardctl_format::{Kind, Schema};

use super::orders::Orders;
use super::queue::Origin;
use super::sharing::Sharing;
use super::{Checkpoint, Mix, Packed, Source, Stream, StreamOptions, resume};
use crate::base::error::{At, Error, Result};
use crate::base::process::lock;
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
    sources: Vec<Source>,
    /// What is stored of each source.
    datasets: Vec<Dataset>,
    options: StreamOptions,
    columns: Columns,
    /// For each dataset.
    wanted: Vec<Arc<Wanted>>,
    orders: Orders,
    first_steps: Steps,
    later_steps: Steps,
    waited_nanoseconds: AtomicU64,
    /// The samples and the tokens that streams have given of each source.
    delivered: Mutex<Vec<(u64, u64)>>,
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
        let Mix { mut sources, schedule } = source.into();
        let StreamOptions { worker, workers, .. } = options;
        if sources.is_empty() {
            return Err(Error::usage("a mix needs at least one dataset"));
        } else if worker >= workers {
            return Err(Error::usage(format!(
                "there is no worker {worker} among {workers}: they count from 0"
            )));
        }
        let mut ancestors = Vec::from_iter(sources.iter().map(Source::as_ancestor));
        if let Some(checkpoint) = &options.resume {
            (sources, ancestors) =
                resume::versions(&checkpoint.settled(), &sources, &options)?.into_iter().unzip();
        }
        let orders = Orders::new(&sources, ancestors, &schedule, &options)?;
        let (start, end) = (orders.start().position, orders.positions(orders.start().epoch));
        if start > end {
            return Err(Error::usage(format!("the checkpoint lies beyond the {end} samples of an epoch")));
        }
        let start = options.steps(start..end)?.position(options.start_step).min(end);
        let schema = joined_schema(&sources, options.columns.as_deref())?;
        Ok(Self(Arc::new(Inner {
            datasets: sources.iter().map(|source| source.dataset.clone()).collect(),
            wanted: sources.iter().map(|source| source.wanted(&schema, &options.handles)).collect(),
            columns: Columns::new(schema),
            first_steps: options.steps(start..end)?,
            later_steps: options.steps(0..orders.own_positions())?,
            waited_nanoseconds: AtomicU64::new(0),
            delivered: Mutex::new(vec![(0, 0); sources.len()]),
            sources,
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

    /// For the Python package: as [`Self::checkpoint`], but batches beyond the end count in the next epochs.
    #[doc(hidden)]
    pub fn checkpoint_beyond(&self, epoch: u64, batches: u64) -> Checkpoint {
        let (beyond, later) =
            (batches.saturating_sub(self.steps(epoch).global_batches()), self.0.later_steps.global_batches());
        if beyond == 0 || later == 0 {
            return self.checkpoint(epoch, batches);
        }
        self.checkpoint(epoch.saturating_add(beyond.div_ceil(later)), (beyond - 1) % later + 1)
    }

    /// For the Python package: global batch `step` of `epoch`, rank after rank, as dataset ids and sample numbers.
    ///
    /// With `texts`, a packed sample is replaced by the samples that it was packed from.
    #[doc(hidden)]
    pub fn locate(&self, epoch: u64, step: u64, texts: bool) -> Result<Vec<(String, u64)>> {
        let global = self.0.options.batch_size * self.0.options.world_size;
        let as_one_rank = StreamOptions::new(global).tail(self.0.options.tail);
        let (start, end) = (self.steps(epoch).position(0), self.0.orders.positions(epoch));
        // After a resume with another batch size, batches do not start at multiples of this one.
        let steps = as_one_rank.steps(if start < end { start % global } else { 0 }..end)?;
        let step = steps.get(step).ok_or_else(|| {
            Error::usage(format!("there is no step {step}: epoch {epoch} has {}, from 0", steps.batches()))
        })?;
        let mut located = Vec::new();
        for draw in self.order().checked_batch(epoch, &step)? {
            let source = &self.0.sources[draw.source];
            match source.packed.as_ref().filter(|_| texts) {
                Some(packed) => located.extend(
                    packed.texts(draw.sample)?.into_iter().map(|(text, _)| (source.dataset.id(), text)),
                ),
                None => located.push((source.id().to_string(), draw.sample)),
            }
        }
        Ok(located)
    }

    /// For the Python package: the samples and the tokens that its streams have given of each dataset.
    #[doc(hidden)]
    pub fn delivered(&self) -> Vec<(u64, u64)> {
        lock(&self.0.delivered).clone()
    }

    pub(super) fn add_delivered(&self, rows: &[Origin]) {
        let mut delivered = lock(&self.0.delivered);
        for row in rows {
            let (samples, tokens) = &mut delivered[row.source as usize];
            (*samples, *tokens) = (*samples + 1, *tokens + u64::from(row.tokens));
        }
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

    pub(super) fn packed(&self, source: usize) -> Option<&Packed> {
        self.0.sources[source].packed.as_ref()
    }

    pub(super) fn is_shuffled(&self) -> bool {
        self.origin().shuffle
    }

    pub(super) fn sharing(&self, source: usize) -> Sharing {
        let (dataset, StreamOptions { batch_size, world_size, .. }) =
            (&self.0.datasets[source], self.options());
        let (blocks, lanes) =
            (dataset.block_count(), Some(self.origin().lanes).filter(|_| self.is_shuffled()));
        Sharing {
            samples: self.0.sources[source].len(),
            blocks,
            lanes,
            batch_size: *batch_size,
            world_size: *world_size,
        }
    }

    /// Warns if this rank will read much more than its share of the dataset that gives the most samples,
    /// or if the datasets of a mix disagree on what a label means.
    pub(super) fn advise(&self) {
        let (mut meanings, chosen) = (Meanings::default(), self.options().columns.as_ref());
        for source in &self.0.sources {
            let mut read = source.columns().clone();
            read.columns.retain(|column| chosen.is_none_or(|names| names.contains(&column.name)));
            if let Err(conflict) = meanings.add(&read) {
                source.dataset.advise_once(conflict.cause());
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
fn joined_schema(sources: &[Source], names: Option<&[String]>) -> Result<Schema> {
    let mut joined: Option<Schema> = None;
    let known = |name: &String| sources.iter().any(|source| source.columns().column(name).is_some());
    // With a name that is unknown, all columns stay, so that the error can list them.
    let only = names.filter(|names| names.iter().all(known));
    for source in sources {
        let mut schema = source.columns().clone();
        schema.columns.retain(|column| only.is_none_or(|names| names.contains(&column.name)));
        joined = Some(match joined {
            Some(earlier) => earlier.join(&schema).map_err(Error::usage).at(source.location())?,
            None => schema,
        });
    }
    let joined = joined.unwrap_or_default();
    for source in sources.iter().filter(|source| source.packed.is_some()) {
        for own in &source.columns().columns {
            if let Kind::FixedSizeList(length) = own.kind
                && joined.column(&own.name).is_some_and(|column| column.kind != own.kind)
            {
                let cause = format!("it is packed to {length} tokens, and another dataset of the mix is not");
                return Err(Error::usage(cause)
                    .at(source.location())
                    .with_help("pack them all to one length"));
            }
        }
    }
    names.map_or_else(|| Ok(joined.clone()), |names| choose_columns(&joined, names))
}
