//! The lists of a large manifest, in files of their own that a reader loads as it needs them.

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use super::{PAGES_FOLDER, Shard, Snapshot, Span, Totals};
use crate::error::{Result, damaged, require};
use crate::hash::Hash;

/// With more shards or more spans than this, both lists move into pages.
pub(super) const MOST_INLINE: usize = 10_000;
/// Every page of shards but the last has this many, so a position tells its page.
pub const PAGE_ITEMS: usize = 1024;
const LARGEST_PAGE: u64 = 4 << 20;

/// A file with a stretch of the shards or of the spans.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Page {
    /// The hash of the file.
    pub hash: Hash,
    /// Its length.
    pub size: u64,
    /// The summed counts of its spans, or the summed samples of its shards.
    pub samples: u64,
}

/// What stands in a large manifest in place of its lists.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Pages {
    /// What the lists add up to.
    pub totals: Totals,
    /// The pages of the shards, in order.
    pub shards: Vec<Page>,
    /// The pages of the spans, in order.
    pub spans: Vec<Page>,
}

impl Page {
    /// Its path within the dataset.
    pub fn file(&self) -> String {
        format!("{PAGES_FOLDER}/{}.json", self.hash)
    }

    /// Checks the bytes of a page of shards, and reads them.
    pub fn read_shards(&self, bytes: &[u8]) -> Result<Vec<Shard>> {
        let shards: Vec<Shard> = self.read(bytes, |shard: &Shard| shard.samples)?;
        shards.iter().try_for_each(Shard::check).map(|()| shards)
    }

    /// Checks the bytes of a page of spans, and reads them.
    pub fn read_spans(&self, bytes: &[u8]) -> Result<Vec<Span>> {
        self.read(bytes, |span: &Span| span.count)
    }

    fn read<T: DeserializeOwned>(&self, bytes: &[u8], samples: fn(&T) -> u64) -> Result<Vec<T>> {
        require(Hash::of(bytes) == self.hash, "the page does not match its hash")?;
        let items: Vec<T> = serde_json::from_slice(bytes)
            .map_err(|error| damaged(format!("the page is unreadable: {error}")))?;
        let sum = items.iter().map(samples).try_fold(0, u64::checked_add);
        require(
            sum == Some(self.samples) && items.len() <= PAGE_ITEMS,
            "the page does not hold what the manifest states",
        )?;
        Ok(items)
    }
}

/// Each page of `items`, with the bytes of its file.
fn paged<T: Serialize>(items: &[T], samples: fn(&T) -> u64) -> impl Iterator<Item = (Page, Vec<u8>)> {
    items.chunks(PAGE_ITEMS).map(move |items| {
        let bytes = serde_json::to_vec(items).expect("a page has only text keys");
        let samples = items.iter().map(samples).fold(0, u64::saturating_add);
        (Page { hash: Hash::of(&bytes), size: bytes.len() as u64, samples }, bytes)
    })
}

impl Pages {
    pub(super) fn of(snapshot: &Snapshot) -> Self {
        let mut pages: Vec<Page> = Self::files(snapshot).map(|(page, _)| page).collect();
        let spans = pages.split_off(snapshot.shards.len().div_ceil(PAGE_ITEMS));
        Self { totals: Totals::of(snapshot), shards: pages, spans }
    }

    /// The pages of `snapshot`, those of the shards first, each with the bytes of its file.
    pub fn files(snapshot: &Snapshot) -> impl Iterator<Item = (Page, Vec<u8>)> {
        paged(&snapshot.shards, |shard| shard.samples).chain(paged(&snapshot.spans, |span| span.count))
    }

    /// All pages, those of the shards first.
    pub fn all(&self) -> impl Iterator<Item = &Page> {
        self.shards.iter().chain(&self.spans)
    }

    pub(super) fn check(&self, samples: u64) -> Result<()> {
        let sum = self.spans.iter().map(|page| page.samples).try_fold(0, u64::checked_add);
        require(sum == Some(samples), "the pages do not add up to the sample count")?;
        require(
            self.shards.len() == self.totals.shards.div_ceil(PAGE_ITEMS),
            "the pages do not add up to the shard count",
        )?;
        require(self.all().all(|page| page.size <= LARGEST_PAGE), "a page has an impossible size")
    }
}
