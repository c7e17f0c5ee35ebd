//! The JSON of a manifest, and the format version that it needs.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::pages::{Pager, TIERS, samples_of};
use super::{Ancestor, FORMAT_VERSION, History, MOST_ANCESTORS, Page, PageFile, Pages, Snapshot, Span};
use crate::bitmap::{Bitmap, BitmapPage, PAGE_NUMBERS};
use crate::error::{Error, Result, damaged, require};
use crate::hash::Hash;

/// With more shards or more spans than this, both lists move into pages. Format 2 counts them once for each
/// version that is kept, since each would repeat them.
const MOST_INLINE: usize = 10_000;
/// With more earlier versions than this, they move into pages.
const MOST_INLINE_VERSIONS: usize = 128;

const READER_FEATURES: [&str; 5] = ["pages", "tracks", "parts", "selection", "chunks"];
const WRITER_FEATURES: [&str; 4] = ["names", "ancestors", "history", "parity"];

/// What a program must understand before it looks at the rest.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(super) struct Compatibility {
    pub format_version: u32,
    requires: Vec<String>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    requires_to_write: Vec<String>,
}

impl Compatibility {
    pub fn check(&self) -> Result<()> {
        if self.format_version > FORMAT_VERSION {
            let found = self.format_version;
            return Err(Error::TooNew(format!(
                "the dataset has format {found}, and this build reads up to {FORMAT_VERSION}"
            )));
        }
        refuse_unknown("the dataset", &self.requires, &READER_FEATURES)
    }

    pub fn check_writable(&self) -> Result<()> {
        refuse_unknown("changing the dataset", &self.requires_to_write, &WRITER_FEATURES)
    }
}

fn refuse_unknown(subject: &str, required: &[String], known: &[&str]) -> Result<()> {
    required.iter().find(|feature| !known.contains(&feature.as_str())).map_or(Ok(()), |feature| {
        Err(Error::TooNew(format!("{subject} requires `{feature}`, which this build does not know")))
    })
}

/// An [`Ancestor`] as it is stored.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(super) struct StatedAncestor {
    id: Hash,
    samples: u64,
    logical_bytes: u64,
    pub removed: Vec<Page>,
}

impl StatedAncestor {
    pub fn with(&self, removed: Bitmap) -> Result<Ancestor> {
        require(removed.end() <= self.samples, "an ancestor has lost a sample that it never had")?;
        Ok(Ancestor { id: self.id, samples: self.samples, logical_bytes: self.logical_bytes, removed })
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(super) struct Document {
    #[serde(flatten)]
    pub compatibility: Compatibility,
    pub id: Hash,
    #[serde(flatten)]
    pub history: History,
    /// The earlier versions before those that `history` lists.
    #[serde(default, rename = "history", skip_serializing_if = "Vec::is_empty")]
    pub history_pages: Vec<Page>,
    /// Without what lies in pages.
    #[serde(flatten)]
    pub snapshot: Snapshot,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub pages: Option<Pages>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub selection: Option<Vec<Page>>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub ancestors: Vec<StatedAncestor>,
}

impl Document {
    /// The document in the lowest format that can hold `snapshot` and `history`, and the files of its pages.
    pub fn new(snapshot: &Snapshot, mut history: History) -> (Self, Vec<PageFile>) {
        let (mut pager, versions) = (Pager::default(), history.earlier.len());
        let paged_versions = if versions > MOST_INLINE_VERSIONS { versions - versions % TIERS[2] } else { 0 };
        let history_pages = pager.list(&Vec::from_iter(history.earlier.drain(..paged_versions)), true);
        let selection = snapshot.selection.as_ref().map(|selection| pager.bitmap(selection));
        let stated = |Ancestor { id, samples, logical_bytes, removed }: &Ancestor| StatedAncestor {
            id: *id,
            samples: *samples,
            logical_bytes: *logical_bytes,
            removed: pager.bitmap(removed),
        };
        let ancestors = Vec::from_iter(snapshot.ancestors.iter().map(stated));

        let has_chunks = !snapshot.extents.is_empty();
        let for_readers =
            [!snapshot.tracks.is_empty(), !snapshot.parts.is_empty(), selection.is_some(), has_chunks];
        let for_writers = [
            !history.names.is_empty(),
            !ancestors.is_empty(),
            !history_pages.is_empty(),
            history.parity.is_some(),
        ];
        let is_format_2 = for_readers.contains(&true) || for_writers.contains(&true);
        let repeated =
            snapshot.shards.len().max(snapshot.spans.len()) * if is_format_2 { versions + 1 } else { 1 };
        let pages = (repeated > MOST_INLINE || has_chunks).then(|| pager.lists(snapshot, is_format_2));
        let used = |features: &[&str], uses: &[bool]| {
            features.iter().zip(uses).filter(|(_, used)| **used).map(|(name, _)| (*name).to_owned()).collect()
        };
        let compatibility = Compatibility {
            format_version: if is_format_2 { 2 } else { 1 },
            requires: used(&READER_FEATURES, &[&[pages.is_some()][..], &for_readers].concat()),
            requires_to_write: used(&WRITER_FEATURES, &for_writers),
        };
        let mut stated = Snapshot { selection: None, ancestors: Vec::new(), ..snapshot.clone() };
        if pages.is_some() {
            (stated.shards, stated.spans, stated.extents) = Default::default();
        }
        let id = snapshot.id();
        (
            Self { compatibility, id, history, history_pages, snapshot: stated, pages, selection, ancestors },
            pager.files,
        )
    }

    /// The pages of its shards, spans and extents, and those of its bitmaps.
    fn snapshot_pages(&self) -> (impl Iterator<Item = &Page>, impl Iterator<Item = &Page>) {
        let removed = self.ancestors.iter().flat_map(|ancestor| &ancestor.removed);
        let lists = self.pages.iter().flat_map(|pages| {
            pages.shards.iter().chain(&pages.spans).chain(pages.extents.iter().map(|extents| &extents.page))
        });
        (lists, self.selection.iter().flatten().chain(removed))
    }

    pub fn page_files(&self) -> impl Iterator<Item = String> {
        let (lists, bitmaps) = self.snapshot_pages();
        let lists = lists.chain(&self.history_pages).map(Page::file::<Vec<Span>>);
        lists.chain(bitmaps.map(Page::file::<Arc<BitmapPage>>))
    }

    pub fn check(&self) -> Result<()> {
        let Self { snapshot, .. } = self;
        snapshot.schema.check().map_err(|error| damaged(error.to_string()))?;
        snapshot.check_outline()?;
        require(snapshot.extents.is_empty(), "extents lie outside the pages")?;
        let (lists, bitmaps) = self.snapshot_pages();
        lists.chain(bitmaps).chain(&self.history_pages).try_for_each(Page::check)?;
        match &self.pages {
            Some(pages) => pages.check(snapshot.rows_of_all_tracks())?,
            None => snapshot.check_lists()?,
        }
        let (rows, samples) = (snapshot.rows(), snapshot.content.samples());
        let fits = match &self.selection {
            Some(pages) => {
                samples_of(pages) == Some(samples)
                    && samples <= rows
                    && pages.len() as u64 <= rows.div_ceil(PAGE_NUMBERS)
            }
            None => rows == samples,
        };
        require(fits, "the rows do not add up to the sample count")?;
        let mut child = samples;
        for ancestor in &self.ancestors {
            let left =
                samples_of(&ancestor.removed).and_then(|removed| ancestor.samples.checked_sub(removed));
            require(
                left.is_some_and(|left| left <= child),
                "an ancestor has more samples left than there are",
            )?;
            child = ancestor.samples;
        }
        require(self.ancestors.len() <= MOST_ANCESTORS, "there are too many ancestors")?;
        require(self.id == snapshot.id(), "the id does not follow from the schema and the digest")?;
        self.history.check(&[])
    }
}
