//! The shards and spans of a manifest, which for a large one are read a page at a time.

use std::ops::Range;
use std::sync::Arc;

use quick_cache::sync::Cache;
use shardctl_format::Manifest;
use shardctl_format::manifest::{CURRENT_FILE, PAGE_ITEMS, Page, Shard, Snapshot, Span};

use super::Dataset;
use crate::base::error::{Error, Result};
use crate::dataset::pages::{read, snapshot};

/// About 200 MB of each kind, which covers a million shards.
const CACHED_PAGES: usize = 1024;

/// Spans, each with the number that its first sample has in the dataset.
type Placed = Arc<[(u64, Span)]>;

/// A manifest without pages counts as one page of spans.
pub(super) struct Lists {
    /// The number of the first sample of each page of spans.
    starts: Vec<u64>,
    spans: Cache<usize, Placed>,
    shards: Cache<usize, Arc<[Shard]>>,
}

impl Lists {
    pub fn new(manifest: &Manifest) -> Self {
        let starts = manifest
            .pages()
            .map_or(vec![0], |pages| starts(0, pages.spans.iter().map(|page| page.samples)).collect());
        let pages = manifest.pages().map_or(0, |_| CACHED_PAGES) + 64;
        Self { starts, spans: Cache::new(pages), shards: Cache::new(pages) }
    }
}

fn starts(first: u64, counts: impl Iterator<Item = u64>) -> impl Iterator<Item = u64> {
    counts.scan(first, |next, count| Some(std::mem::replace(next, next.saturating_add(count))))
}

/// Those of `items`, which follow each other from their `start`, that hold some of `samples`.
fn holding<T>(items: &[T], start: impl Fn(&T) -> u64, samples: &Range<u64>) -> Range<usize> {
    let first = items.partition_point(|item| start(item) <= samples.start).saturating_sub(1);
    first..if samples.is_empty() { first } else { items.partition_point(|item| start(item) < samples.end) }
}

impl Dataset {
    /// All its shards and spans. Reading samples does without this.
    pub(crate) fn snapshot(&self) -> Result<&Snapshot> {
        snapshot(self.store().as_ref(), self.manifest())
    }

    /// The shard at this position in the manifest.
    pub(crate) fn shard(&self, position: usize) -> Result<Shard> {
        let (manifest, number) = (self.manifest(), position / PAGE_ITEMS);
        let found = match (manifest.snapshot(), manifest.pages().and_then(|pages| pages.shards.get(number))) {
            (Some(snapshot), _) => snapshot.shards.get(position).cloned(),
            (None, Some(page)) => {
                let load = || read(self.store().as_ref(), &[*page], Page::read_shards).map(Arc::from);
                self.0.lists.shards.get_or_insert_with(&number, load)?.get(position % PAGE_ITEMS).cloned()
            }
            (None, None) => None,
        };
        found.ok_or_else(|| {
            Error::data("a span names a shard that is not listed").at(self.store().locate(CURRENT_FILE))
        })
    }

    /// The spans that hold `samples`, each with the number of its first sample.
    pub(super) fn spans(
        &self,
        samples: Range<u64>,
    ) -> impl Iterator<Item = Result<(u64, Span)>> + Send + use<> {
        let dataset = self.clone();
        holding(&self.0.lists.starts, |start| *start, &samples).flat_map(move |number| {
            match dataset.page_of_spans(number) {
                Ok(spans) => {
                    spans[holding(&spans, |(start, _)| *start, &samples)].iter().copied().map(Ok).collect()
                }
                Err(error) => vec![Err(error)],
            }
        })
    }

    fn page_of_spans(&self, number: usize) -> Result<Placed> {
        self.0.lists.spans.get_or_insert_with(&number, || {
            let spans = match self.manifest().pages() {
                Some(pages) => read(self.store().as_ref(), &pages.spans[number..=number], Page::read_spans)?,
                None => self.snapshot()?.spans.clone(),
            };
            Ok(starts(self.0.lists.starts[number], spans.iter().map(|span| span.count))
                .zip(spans.iter().copied())
                .collect())
        })
    }
}
