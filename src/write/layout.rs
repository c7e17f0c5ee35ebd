//! Choosing the layout of a run.

use std::sync::{Arc, Mutex};

use shardctl_format::Samples;
use shardctl_format::track::{ColumnSizes, Layout};

use super::{Destination, Grouping, ShardOptions};
use crate::base::error::Result;
use crate::base::process::lock;

/// The layout is chosen from the samples up to either of these.
const FIRST_BYTES: u64 = 4 << 20;
const FIRST_SAMPLES: usize = 1 << 16;

/// The layout of a run, for the threads that prepare its samples. It changes at most once, when it is chosen.
#[derive(Clone, Default)]
pub(crate) struct SharedLayout(Arc<Mutex<Arc<Layout>>>);

impl SharedLayout {
    pub(super) fn get(&self) -> Arc<Layout> {
        lock(&self.0).clone()
    }

    pub(super) fn set(&self, layout: Layout) {
        *lock(&self.0) = Arc::new(layout);
    }
}

/// A layout as far as it is known before any sample is.
#[derive(Clone)]
pub(crate) struct Choice {
    pub(super) layout: Layout,
    finds_heavy: bool,
    asked: Vec<String>,
    bytes_left: u64,
    samples_left: usize,
    first: ColumnSizes,
}

impl Choice {
    /// For samples that are written to `destination`.
    pub(super) fn new(destination: &Destination, options: &ShardOptions) -> Self {
        let kept = destination.current().filter(|_| options.grouping.is_none() && options.reuse);
        let base = destination.base().map(|base| base.outline()).filter(|base| !base.is_blank());
        let layout = Layout {
            parts: base.map_or_else(|| options.parts.clone(), |base| base.layout().parts),
            separate: kept.map(|current| current.outline().layout().separate).unwrap_or_default(),
            is_added: false,
            has_chunks: kept
                .map_or(options.grouping != Some(Grouping::Rows), |kept| kept.manifest().layout().has_chunks)
                || !options.separate.is_empty(),
        };
        Self {
            finds_heavy: kept.is_none() && options.grouping != Some(Grouping::Rows),
            ..Self::open(layout, options)
        }
    }

    /// For columns that are added to a dataset, and start with the rows of `first`. It leaves nothing to choose,
    /// since the rows that get no value would make the columns seem lighter than they are.
    pub(super) fn of_added(mut first: impl Iterator<Item = Result<Samples>>) -> Result<Self> {
        let mut choice = Self::open(
            Layout { is_added: true, has_chunks: true, ..Layout::default() },
            &ShardOptions::default(),
        );
        while !choice.is_ready()
            && let Some(samples) = first.next().transpose()?
        {
            choice.add(&samples, samples.hash()?.iter().map(|sample| sample.size))?;
        }
        Ok(Self::of(choice.make()))
    }

    /// One that leaves nothing to choose.
    pub(super) fn of(layout: Layout) -> Self {
        Self { finds_heavy: false, ..Self::open(layout, &ShardOptions::default()) }
    }

    fn open(layout: Layout, options: &ShardOptions) -> Self {
        // No shard can end before the choice is made.
        let (bytes_left, asked) = (FIRST_BYTES.min(options.shard_size), options.separate.clone());
        Self {
            layout,
            finds_heavy: true,
            asked,
            bytes_left,
            samples_left: FIRST_SAMPLES,
            first: ColumnSizes::default(),
        }
    }

    /// Whether it has seen enough samples, or needs none.
    pub(super) fn is_ready(&self) -> bool {
        self.bytes_left == 0 || self.samples_left == 0 || (!self.finds_heavy && self.asked.is_empty())
    }

    /// Looks at more samples, which have these `sizes`. Where the batches end makes no difference.
    pub(super) fn add(&mut self, samples: &Samples, sizes: impl Iterator<Item = u64>) -> Result<()> {
        let mut count = 0;
        for size in sizes {
            if self.is_ready() {
                break;
            }
            (self.bytes_left, self.samples_left) =
                (self.bytes_left.saturating_sub(size), self.samples_left - 1);
            count += 1;
        }
        Ok(self.first.add(&samples.slice(0..count))?)
    }

    pub(super) fn make(mut self) -> Layout {
        self.layout.choose(&self.first, self.finds_heavy, &self.asked);
        self.layout
    }
}
