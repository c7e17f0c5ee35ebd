//! What a manifest keeps in pages: long lists and bitmaps. A reader loads them a page at a time.

use std::ops::Range;
use std::sync::{Arc, OnceLock};

use shardctl_format::bitmap::{BitmapPage, PAGE_NUMBERS};
use shardctl_format::manifest::{CURRENT_FILE, Extent, Page, Paged, Shard, Snapshot, Span, Version};
use shardctl_format::{Bitmap, Manifest};

use super::Dataset;
use crate::base::error::{At, Error, Result};
use crate::base::memory_cache::{MemoryCache, Owner};
use crate::base::parallel::{Pending, look_ahead};
use crate::base::process::Registry;
use crate::storage::Store;

/// For all datasets of a process together. It covers about a million shards.
const CACHE_BYTES: u64 = 400 << 20;

/// The whole snapshot of `manifest`, whose pages lie in `store`.
pub(crate) fn snapshot<'a>(store: &dyn Store, manifest: &'a Manifest) -> Result<&'a Snapshot> {
    if let Some(snapshot) = manifest.snapshot() {
        return Ok(snapshot);
    }
    let lists = match manifest.pages() {
        Some(pages) => {
            let extents = read_all::<Vec<Extent>>(store, pages.extents.iter().map(|extents| &extents.page))?;
            for (page, extents) in pages.extents.iter().zip(&extents) {
                page.check(extents, pages).at(store.locate(&page.page.file::<Vec<Extent>>()))?;
            }
            let extents = extents.into_iter().flatten().collect();
            Some((read_list(store, &pages.shards)?, read_list(store, &pages.spans)?, extents))
        }
        None => None,
    };
    let selection = manifest.selection_pages().map(|pages| read_all(store, pages)).transpose()?;
    let mut pages = read_all(store, manifest.ancestor_pages().flatten())?.into_iter();
    let removed =
        manifest.ancestor_pages().map(|own| Bitmap::of_pages(pages.by_ref().take(own.len()).collect()));
    manifest.load(lists, selection.map(Bitmap::of_pages), removed.collect()).at(store.locate(CURRENT_FILE))
}

/// The earlier versions that `manifest` keeps, and then itself.
pub(crate) fn versions(store: &dyn Store, manifest: &Manifest) -> Result<Vec<Version>> {
    let load =
        || manifest.load_versions(read_list(store, manifest.history_pages())?).at(store.locate(CURRENT_FILE));
    manifest.versions().map_or_else(load, Ok)
}

/// The shards of `manifest`.
pub(crate) fn shards(store: &dyn Store, manifest: &Manifest) -> Result<Vec<Shard>> {
    match (manifest.snapshot(), manifest.pages()) {
        (None, Some(pages)) => read_list(store, &pages.shards),
        (loaded, _) => Ok(loaded.unwrap_or(manifest.outline()).shards.clone()),
    }
}

/// The files that the version with `manifest` needs: its shards and its pages.
pub(crate) fn files(store: &dyn Store, manifest: &Manifest) -> Result<Vec<String>> {
    Ok(shards(store, manifest)?.iter().map(Shard::file).chain(manifest.page_files()).collect())
}

pub(super) fn read<T: Paged + 'static>(store: &dyn Store, page: Page) -> Pending<T> {
    let (bytes, place) = (store.fetch(&page.file::<T>(), 0..page.size), store.locate(&page.file::<T>()));
    Pending::new(async move { page.read(&bytes.await?).at(place) })
}

fn read_all<'a, T: Paged + 'static>(
    store: &dyn Store,
    pages: impl IntoIterator<Item = &'a Page>,
) -> Result<Vec<T>> {
    let reads = pages.into_iter().map(|page| Ok((page.size, read(store, *page))));
    look_ahead(store.tuning().look_ahead, reads).map(|page| page?.wait()).collect()
}

fn read_list<T: 'static>(store: &dyn Store, pages: &[Page]) -> Result<Vec<T>>
where
    Vec<T>: Paged,
{
    Ok(read_all::<Vec<T>>(store, pages)?.into_iter().flatten().collect())
}

/// A span, and how many rows the spans before it hold, in all tracks.
pub(crate) type PlacedSpan = (u64, Span);

/// What an open dataset knows of its pages.
pub(super) struct Lists {
    /// The rows, shards or samples before each page of spans, of shards or of the selection.
    span_starts: Vec<u64>,
    shard_starts: Vec<u64>,
    selection_starts: Vec<u64>,
    /// The spans of a manifest that has them at hand.
    unpaged: OnceLock<Vec<PlacedSpan>>,
    owner: Owner,
    pages: Arc<MemoryCache<(Owner, PageKey)>>,
}

#[derive(Clone, PartialEq, Eq, Hash)]
enum PageKey {
    Shards(usize),
    Spans(usize),
    Extents(usize),
    Selection(usize),
}

impl Lists {
    pub fn new(manifest: &Manifest) -> Self {
        static PAGES: Registry<(), MemoryCache<(Owner, PageKey)>> = Registry::new();
        let (shards, spans) =
            manifest.pages().map_or((&[][..], &[][..]), |pages| (&pages.shards, &pages.spans));
        let by_samples = |pages: &[Page]| starts(0, pages.iter().map(|page| page.samples)).collect();
        Self {
            span_starts: by_samples(spans),
            shard_starts: starts(0, shards.iter().map(|page| page.items() as u64)).collect(),
            selection_starts: by_samples(manifest.selection_pages().unwrap_or_default()),
            unpaged: OnceLock::new(),
            owner: Owner::new(),
            pages: PAGES.get((), || MemoryCache::new(CACHE_BYTES)),
        }
    }
}

fn starts(first: u64, counts: impl Iterator<Item = u64>) -> impl Iterator<Item = u64> {
    counts.scan(first, |next, count| Some(std::mem::replace(next, next.saturating_add(count))))
}

/// The last of `starts` that is not after `number`.
fn page_of(starts: &[u64], number: u64) -> Option<usize> {
    starts.partition_point(|start| *start <= number).checked_sub(1)
}

fn placed(first: u64, spans: &[Span]) -> Vec<PlacedSpan> {
    starts(first, spans.iter().map(|span| span.count)).zip(spans.iter().copied()).collect()
}

/// The snapshot that has the shards and spans, unless they must be read from pages.
fn at_hand(manifest: &Manifest) -> Option<&Snapshot> {
    manifest.snapshot().or(manifest.pages().is_none().then(|| manifest.outline()))
}

/// The shard at this position in the manifest.
pub(super) async fn shard(dataset: &Dataset, position: usize) -> Result<Shard> {
    let (manifest, lists) = (dataset.manifest(), &dataset.opened.lists);
    let found = match (at_hand(manifest), manifest.pages().zip(page_of(&lists.shard_starts, position as u64)))
    {
        (Some(snapshot), _) => snapshot.shards.get(position).cloned(),
        (None, Some((pages, number))) => {
            let page = pages.shards[number];
            let load = async { Ok((read::<Vec<Shard>>(&**dataset.store(), page).await?, page.size)) };
            let shards = lists.pages.get_or_load(&(lists.owner, PageKey::Shards(number)), load).await?;
            usize::try_from(lists.shard_starts[number])
                .ok()
                .and_then(|first| shards.get(position - first).cloned())
        }
        (None, None) => None,
    };
    found.ok_or_else(|| {
        Error::data("a span names a shard that is not listed").at(dataset.store().locate(CURRENT_FILE))
    })
}

/// The last span that starts at or before `row`, where the rows of all tracks are counted one after another.
pub(crate) async fn span_at(dataset: &Dataset, row: u64) -> Result<Option<PlacedSpan>> {
    let find =
        |spans: &[PlacedSpan]| spans[..spans.partition_point(|(start, _)| *start <= row)].last().copied();
    let lists = &dataset.opened.lists;
    if let Some(snapshot) = at_hand(dataset.manifest()) {
        return Ok(find(lists.unpaged.get_or_init(|| placed(0, &snapshot.spans))));
    }
    let Some((pages, number)) = dataset.manifest().pages().zip(page_of(&lists.span_starts, row)) else {
        return Ok(None);
    };
    let load = async {
        let page = pages.spans[number];
        let spans: Vec<Span> = read(&**dataset.store(), page).await?;
        Ok((placed(lists.span_starts[number], &spans), page.size))
    };
    Ok(find(&lists.pages.get_or_load(&(lists.owner, PageKey::Spans(number)), load).await?))
}

/// The row after those that the page of extents at `row` is about.
pub(crate) fn end_of_extent_page(dataset: &Dataset, row: u64) -> u64 {
    let pages = dataset.manifest().pages().map_or(&[][..], |pages| &pages.extents);
    pages
        .get(pages.partition_point(|page| page.last_row < row))
        .map_or(u64::MAX, |page| page.last_row.saturating_add(1))
}

/// The extents of the large values in `rows`.
pub(crate) async fn extents_in(dataset: &Dataset, rows: &Range<u64>) -> Result<Vec<Extent>> {
    let within = |extents: &[Extent]| {
        let [start, end] =
            [rows.start, rows.end].map(|row| extents.partition_point(|extent| extent.row < row));
        extents[start..end].to_vec()
    };
    if let Some(snapshot) = at_hand(dataset.manifest()) {
        return Ok(within(&snapshot.extents));
    }
    let (Some(pages), lists, mut found) = (dataset.manifest().pages(), &dataset.opened.lists, Vec::new())
    else {
        return Ok(Vec::new());
    };
    let first = pages.extents.partition_point(|page| page.last_row < rows.start);
    for (number, page) in
        pages.extents.iter().enumerate().skip(first).take_while(|(_, page)| page.first_row < rows.end)
    {
        let load = async {
            let extents: Vec<Extent> = read(&**dataset.store(), page.page).await?;
            page.check(&extents, pages).at(dataset.store().locate(&page.page.file::<Vec<Extent>>()))?;
            Ok((extents, page.page.size))
        };
        found.extend(within(&lists.pages.get_or_load(&(lists.owner, PageKey::Extents(number)), load).await?));
    }
    Ok(found)
}

/// One page of a selection.
pub(crate) struct SelectionPage {
    pub first_row: u64,
    pub first_sample: u64,
    pub rows: Arc<BitmapPage>,
}

/// The page of the selection that has `sample`, if there is a selection.
pub(crate) async fn selection_at(dataset: &Dataset, sample: u64) -> Result<Option<SelectionPage>> {
    let (manifest, lists) = (dataset.manifest(), &dataset.opened.lists);
    let Some((pages, number)) = manifest.selection_pages().zip(page_of(&lists.selection_starts, sample))
    else {
        return Ok(None);
    };
    let rows = match manifest.snapshot().and_then(|loaded| loaded.selection.as_ref()?.pages().get(number)) {
        Some(rows) => rows.clone(),
        None => {
            let page = pages[number];
            let load = async { Ok((read::<Arc<BitmapPage>>(&**dataset.store(), page).await?, page.size)) };
            Arc::unwrap_or_clone(
                lists.pages.get_or_load(&(lists.owner, PageKey::Selection(number)), load).await?,
            )
        }
    };
    Ok(Some(SelectionPage {
        first_row: number as u64 * PAGE_NUMBERS,
        first_sample: lists.selection_starts[number],
        rows,
    }))
}
