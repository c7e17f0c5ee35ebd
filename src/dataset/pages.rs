//! The shards and spans of a manifest, which for a large one are read a page at a time.

use std::sync::{Arc, OnceLock};

use shardctl_format::Manifest;
use shardctl_format::manifest::{CURRENT_FILE, PAGE_ITEMS, Page, Shard, Snapshot, Span};

use super::Dataset;
use crate::base::error::{At, Error, Result};
use crate::base::memory_cache::{MemoryCache, Owner};
use crate::base::parallel::{Pending, look_ahead};
use crate::base::process::Registry;
use crate::storage::Store;

/// For all datasets of a process together. It covers about a million shards.
const CACHE_BYTES: u64 = 400 << 20;

type Parse<T> = fn(&Page, &[u8]) -> shardctl_format::Result<Vec<T>>;

/// The whole snapshot of `manifest`, whose pages lie in `store`.
pub(crate) fn snapshot<'a>(store: &dyn Store, manifest: &'a Manifest) -> Result<&'a Snapshot> {
    if let Some(snapshot) = manifest.snapshot() {
        return Ok(snapshot);
    }
    let (shards, spans) = manifest.pages().map_or((&[][..], &[][..]), |pages| (&pages.shards, &pages.spans));
    let shards = read_all(store, shards, Page::read_shards)?;
    manifest.load(shards, read_all(store, spans, Page::read_spans)?).at(store.locate(CURRENT_FILE))
}

/// The files that `manifest` needs: its shards and its pages.
pub(crate) fn files(store: &dyn Store, manifest: &Manifest) -> Result<Vec<String>> {
    let pages = manifest.pages().into_iter().flat_map(|pages| pages.all().map(Page::file));
    Ok(snapshot(store, manifest)?.shards.iter().map(Shard::file).chain(pages).collect())
}

fn read<T: 'static>(store: &dyn Store, page: Page, parse: Parse<T>) -> Pending<Vec<T>> {
    let (bytes, place) = (store.fetch(&page.file(), 0..page.size), store.locate(&page.file()));
    Pending::new(async move { parse(&page, &bytes.await?).at(place) })
}

fn read_all<T: 'static>(store: &dyn Store, pages: &[Page], parse: Parse<T>) -> Result<Vec<T>> {
    let reads = pages.iter().map(|page| Ok((page.size, read(store, *page, parse))));
    let mut items = Vec::new();
    for page in look_ahead(store.tuning().look_ahead, reads) {
        items.extend(page?.wait()?);
    }
    Ok(items)
}

/// A span, and the number that its first sample has in the dataset.
pub(crate) type PlacedSpan = (u64, Span);

/// What an open dataset knows of its lists of shards and spans.
pub(super) struct Lists {
    /// The number of the first sample of each page of spans.
    page_starts: Vec<u64>,
    /// The spans of a manifest that has no pages.
    unpaged: OnceLock<Vec<PlacedSpan>>,
    owner: Owner,
    pages: Arc<MemoryCache<(Owner, PageKey)>>,
}

#[derive(Clone, PartialEq, Eq, Hash)]
enum PageKey {
    Shards(usize),
    Spans(usize),
}

impl Lists {
    pub fn new(manifest: &Manifest) -> Self {
        static PAGES: Registry<(), MemoryCache<(Owner, PageKey)>> = Registry::new();
        let counts = manifest.pages().into_iter().flat_map(|pages| &pages.spans).map(|page| page.samples);
        Self {
            page_starts: starts(0, counts).collect(),
            unpaged: OnceLock::new(),
            owner: Owner::new(),
            pages: PAGES.get((), || MemoryCache::new(CACHE_BYTES)),
        }
    }
}

fn starts(first: u64, counts: impl Iterator<Item = u64>) -> impl Iterator<Item = u64> {
    counts.scan(first, |next, count| Some(std::mem::replace(next, next.saturating_add(count))))
}

fn placed(first: u64, spans: &[Span]) -> Vec<PlacedSpan> {
    starts(first, spans.iter().map(|span| span.count)).zip(spans.iter().copied()).collect()
}

/// The shard at this position in the manifest.
pub(super) async fn shard(dataset: &Dataset, position: usize) -> Result<Shard> {
    let (manifest, lists, number) = (dataset.manifest(), &dataset.opened.lists, position / PAGE_ITEMS);
    let found = match (manifest.snapshot(), manifest.pages().and_then(|pages| pages.shards.get(number))) {
        (Some(snapshot), _) => snapshot.shards.get(position).cloned(),
        (None, Some(page)) => {
            let load = async { Ok((read(&**dataset.store(), *page, Page::read_shards).await?, page.size)) };
            let shards = lists.pages.get_or_load(&(lists.owner, PageKey::Shards(number)), load).await?;
            shards.get(position % PAGE_ITEMS).cloned()
        }
        (None, None) => None,
    };
    found.ok_or_else(|| {
        Error::data("a span names a shard that is not listed").at(dataset.store().locate(CURRENT_FILE))
    })
}

/// The last span that starts at or before `sample`.
pub(crate) async fn span_at(dataset: &Dataset, sample: u64) -> Result<Option<PlacedSpan>> {
    let find =
        |spans: &[PlacedSpan]| spans[..spans.partition_point(|(start, _)| *start <= sample)].last().copied();
    let lists = &dataset.opened.lists;
    let Some(pages) = dataset.manifest().pages() else {
        let spans = &dataset.snapshot()?.spans;
        return Ok(find(lists.unpaged.get_or_init(|| placed(0, spans))));
    };
    let Some(number) = lists.page_starts.partition_point(|start| *start <= sample).checked_sub(1) else {
        return Ok(None);
    };
    let load = async {
        let page = pages.spans[number];
        let spans = read(&**dataset.store(), page, Page::read_spans).await?;
        Ok((placed(lists.page_starts[number], &spans), page.size))
    };
    Ok(find(&lists.pages.get_or_load(&(lists.owner, PageKey::Spans(number)), load).await?))
}
