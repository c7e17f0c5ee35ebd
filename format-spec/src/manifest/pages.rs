//! The long lists and the bitmaps of a manifest, in files of their own that a reader loads as it needs them.

use std::collections::BTreeMap;
use std::sync::Arc;

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use super::{Extent, LargeTotals, PAGES_FOLDER, Shard, Snapshot, Span, Totals, Version};
use crate::bitmap::{Bitmap, BitmapPage};
use crate::error::{Result, damaged, require};
use crate::hash::Hash;

/// The most items in a page of a list.
const PAGE_ITEMS: usize = 1024;
/// Format 2 cuts a list into pages of these lengths, the longest first. So a list that grows keeps all but its
/// last few items in pages that are stored already.
pub(super) const TIERS: [usize; 3] = [PAGE_ITEMS, 128, 16];
const LARGEST_PAGE: u64 = 4 << 20;

/// A page's file, by its path within the dataset.
pub type PageFile = (String, Vec<u8>);

/// A file with a stretch of a list, or with a page of a bitmap.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Page {
    /// The hash of the file.
    pub hash: Hash,
    /// Its length.
    pub size: u64,
    /// The summed samples of its items, or the members of its bitmap.
    pub samples: u64,
    /// How many items it lists. Format 1 does not say.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    items: Option<usize>,
}

/// What a page can hold.
pub trait Paged: Sized {
    /// The extension of its file.
    const EXTENSION: &str = "json";
    /// Reads `bytes`, which have been checked against the hash of `page`.
    fn parse(page: &Page, bytes: &[u8]) -> Result<Self>;
}

/// An item of a list that may be paged.
pub trait Item: Serialize + DeserializeOwned {
    /// What it adds to the samples of its page.
    fn samples(&self) -> u64;
    /// Checks what can be told from the item alone.
    fn check(&self) -> Result<()> {
        Ok(())
    }
}

impl Item for Shard {
    fn samples(&self) -> u64 {
        self.samples
    }

    fn check(&self) -> Result<()> {
        Shard::check(self)
    }
}

impl Item for Span {
    fn samples(&self) -> u64 {
        self.count
    }
}

impl Item for Extent {
    fn samples(&self) -> u64 {
        self.span.count
    }
}

impl Item for Version {
    fn samples(&self) -> u64 {
        self.samples
    }
}

const NOT_AS_STATED: &str = "the page does not hold what the manifest states";

impl<T: Item> Paged for Vec<T> {
    fn parse(page: &Page, bytes: &[u8]) -> Result<Self> {
        let items: Self = serde_json::from_slice(bytes)
            .map_err(|error| damaged(format!("the page is unreadable: {error}")))?;
        let sum = items.iter().map(T::samples).try_fold(0, u64::checked_add);
        let is_counted = items.len() <= PAGE_ITEMS && page.items.is_none_or(|count| count == items.len());
        require(sum == Some(page.samples) && is_counted, NOT_AS_STATED)?;
        items.iter().try_for_each(T::check).map(|()| items)
    }
}

impl Paged for Arc<BitmapPage> {
    const EXTENSION: &str = "bitmap";

    fn parse(page: &Page, bytes: &[u8]) -> Result<Self> {
        let bitmap = BitmapPage::read(bytes)?;
        require(bitmap.count() == page.samples, NOT_AS_STATED).map(|()| Arc::new(bitmap))
    }
}

impl Page {
    /// Its path within the dataset, if it holds a `T`.
    pub fn file<T: Paged>(&self) -> String {
        format!("{PAGES_FOLDER}/{}.{}", self.hash, T::EXTENSION)
    }

    /// Checks the bytes of its file, and reads them.
    pub fn read<T: Paged>(&self, bytes: &[u8]) -> Result<T> {
        require(Hash::of(bytes) == self.hash, "the page does not match its hash")?;
        T::parse(self, bytes)
    }

    /// How many items it lists, unless it is the last page of a list in format 1.
    pub fn items(&self) -> usize {
        self.items.unwrap_or(PAGE_ITEMS)
    }

    pub(super) fn check(&self) -> Result<()> {
        require(self.size <= LARGEST_PAGE && self.items() <= PAGE_ITEMS, "a page has an impossible size")
    }
}

/// The summed samples of `pages`.
pub(super) fn samples_of(pages: &[Page]) -> Option<u64> {
    pages.iter().map(|page| page.samples).try_fold(0, u64::checked_add)
}

/// Makes pages, and keeps their files.
#[derive(Default)]
pub(super) struct Pager {
    pub files: Vec<PageFile>,
}

impl Pager {
    fn add<T: Paged>(&mut self, bytes: Vec<u8>, samples: u64, items: Option<usize>) -> Page {
        let page = Page { hash: Hash::of(&bytes), size: bytes.len() as u64, samples, items };
        self.files.push((page.file::<T>(), bytes));
        page
    }

    pub fn list<T: Item>(&mut self, mut items: &[T], in_tiers: bool) -> Vec<Page> {
        let (mut pages, lengths) = (Vec::new(), if in_tiers { &TIERS[..] } else { &TIERS[..1] });
        while !items.is_empty() {
            let length = lengths.iter().copied().find(|length| *length <= items.len()).unwrap_or(items.len());
            let page;
            (page, items) = items.split_at(length);
            let bytes = serde_json::to_vec(page).expect("a page has only text keys");
            let samples = page.iter().map(T::samples).fold(0, u64::saturating_add);
            pages.push(self.add::<Vec<T>>(bytes, samples, in_tiers.then_some(length)));
        }
        pages
    }

    pub fn bitmap(&mut self, bitmap: &Bitmap) -> Vec<Page> {
        bitmap
            .pages()
            .iter()
            .map(|page| self.add::<Arc<BitmapPage>>(page.to_bytes(), page.count(), None))
            .collect()
    }

    /// Each track starts a page, so that rows appended to one leave the pages of the next as they are.
    pub fn lists(&mut self, snapshot: &Snapshot, in_tiers: bool) -> Pages {
        let shards = self.list(&snapshot.shards, in_tiers);
        let spans =
            snapshot.spans_by_track().iter().flat_map(|(_, spans)| self.list(spans, in_tiers)).collect();
        let mut rest = &snapshot.extents[..];
        let with_rows = |page: Page| {
            let own;
            (own, rest) = rest.split_at(page.items());
            ExtentPage { page, first_row: own[0].row, last_row: own[own.len() - 1].row }
        };
        let extents = self.list(&snapshot.extents, true).into_iter().map(with_rows).collect();
        Pages { totals: Totals::of(snapshot), shards, spans, extents, large: snapshot.large_totals() }
    }
}

/// What stands in a large manifest in place of its shards and spans.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Pages {
    /// What the lists add up to.
    pub totals: Totals,
    /// The pages of the shards, in order.
    pub shards: Vec<Page>,
    /// The pages of the spans, in order.
    pub spans: Vec<Page>,
    /// The pages of the extents, in order.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub extents: Vec<ExtentPage>,
    /// What those add up to in each column that has any.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub large: BTreeMap<String, LargeTotals>,
}

/// A page of extents, with the rows by which a reader finds it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct ExtentPage {
    /// Its file.
    #[serde(flatten)]
    pub page: Page,
    /// The row of its first extent.
    pub first_row: u64,
    /// The row of its last.
    pub last_row: u64,
}

impl ExtentPage {
    /// Checks that `extents`, which its file holds, are those that a reader would look for in it.
    pub fn check(&self, extents: &[Extent], pages: &Pages) -> Result<()> {
        let rows = extents.first().zip(extents.last()).map(|(first, last)| (first.row, last.row));
        let is_listed = extents.iter().all(|extent| pages.large.contains_key(&*extent.column));
        let fits = rows == Some((self.first_row, self.last_row)) && extents.is_sorted_by_key(Extent::value);
        require(fits && is_listed, NOT_AS_STATED)
    }
}

impl Pages {
    pub(super) fn check(&self, rows: u64) -> Result<()> {
        require(samples_of(&self.spans) == Some(rows), "the pages do not add up to the sample count")?;
        let ends = self.extents.iter().flat_map(|page| [page.first_row, page.last_row]);
        require(
            ends.is_sorted() && self.extents.is_empty() == self.large.is_empty(),
            "the extents are out of order",
        )?;
        let most: usize = self.shards.iter().map(Page::items).sum();
        let least = most - self.shards.last().map_or(0, |last| last.items().saturating_sub(1));
        require((least..=most).contains(&self.totals.shards), "the pages do not add up to the shard count")
    }
}
