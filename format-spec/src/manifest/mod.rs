//! The manifest: which samples of which shards make up one version of a dataset.

mod ancestors;
mod document;
mod extents;
mod history;
mod pages;
mod parity;
mod snapshot;
mod tracks;

use std::sync::OnceLock;

pub use ancestors::{Ancestor, MOST_ANCESTORS};
use document::{Compatibility, Document};
pub use extents::LargeTotals;
pub use history::{History, NAMED_EXTENSION, Named, Names, SHORTEST_HASH, Version, check_name, named_file};
pub use pages::{ExtentPage, Page, PageFile, Paged, Pages};
pub use parity::{Group, GroupFile, MOST_GROUP_SHARDS, MOST_PARITY_FILES, PARITY_FOLDER, Parity, Scheme};
use serde::{Deserialize, Serialize};
pub use snapshot::{Snapshot, Totals};
pub use tracks::TrackSpans;

use crate::bitmap::Bitmap;
use crate::content::Content;
use crate::error::{Error, Result, damaged, require};
use crate::hash::Hash;
use crate::limits::MAX_MANIFEST_BYTES;
use crate::schema::Schema;
pub use crate::shard::{Extent, SHARDS_FOLDER, Shard, Span};
use crate::track::Layout;

/// The highest version of the format that this crate reads. It writes the lowest that can hold a dataset.
pub const FORMAT_VERSION: u32 = 2;

/// The file that holds the current version.
pub const CURRENT_FILE: &str = "manifest.json";
/// The folder of every published manifest.
pub const VERSIONS_FOLDER: &str = "versions";
/// The folder of the files that are named by their hashes: pages, and the manifests that names point at.
pub const PAGES_FOLDER: &str = "pages";

/// A manifest starts with this, then its hash, then the bytes that the hash covers.
const OPENING: &str = "{\n  \"hash\": \"";
const HASH_DIGITS: usize = 64;
/// In a manifest that `gc` has written, this follows the hash, and then an object with no other inside it.
const COLLECTION_KEY: &str = "\",\n  \"collection\": ";

/// The file that holds version `version`.
pub fn version_file(version: u64) -> String {
    format!("{VERSIONS_FOLDER}/{version:06}.json")
}

/// What garbage collection has added to the current manifest. It changes no version.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Collection {
    /// Rises with every restatement, so that a writer's conditional write cannot miss one.
    pub round: u64,
    /// Whether files are being deleted.
    pub running: bool,
    /// The versions before this one are dropped.
    pub oldest: u64,
}

/// One version of a dataset, checked, with the bytes that it is stored as.
#[derive(Clone, Debug)]
pub struct Manifest {
    /// The snapshot that the pages hold, once they have all been read.
    loaded: OnceLock<Snapshot>,
    /// Likewise the earlier versions that lie in pages.
    paged_versions: OnceLock<Vec<Version>>,
    hash: Hash,
    document: Document,
    bytes: Vec<u8>,
    collection: Collection,
}

impl PartialEq for Manifest {
    fn eq(&self, other: &Self) -> bool {
        (self.hash, self.collection) == (other.hash, other.collection)
    }
}

/// The file whose bytes after its hash are `covered`, and that hash.
fn seal(covered: &[u8]) -> (Vec<u8>, Hash) {
    let hash = Hash::of(covered);
    ([OPENING.as_bytes(), hash.to_string().as_bytes(), covered].concat(), hash)
}

impl Manifest {
    /// The manifest that publishes `snapshot`.
    pub fn new(snapshot: Snapshot, history: History) -> Result<Self> {
        let document = Document::new(&snapshot, history.clone()).0;
        let json = serde_json::to_string_pretty(&document).expect("a manifest has only text keys");
        let covered = format!("\",{}\n", &json[1..]);
        if covered.len() as u64 >= MAX_MANIFEST_BYTES {
            return Err(Error::Unsupported(format!("the manifest would be over {MAX_MANIFEST_BYTES} bytes")));
        }
        // Reading it back means that nothing is published that cannot be opened.
        let manifest = Self::read(seal(covered.as_bytes()).0)?;
        manifest.load_versions(
            history.earlier[..history.earlier.len() - document.history.earlier.len()].into(),
        )?;
        if manifest.snapshot().is_none() {
            manifest.keep(snapshot)?;
        }
        Ok(manifest)
    }

    /// Checks and reads the bytes of a manifest file.
    pub fn read(bytes: Vec<u8>) -> Result<Self> {
        let parts =
            bytes.strip_prefix(OPENING.as_bytes()).and_then(|rest| rest.split_at_checked(HASH_DIGITS));
        let (stated, covered) = parts.ok_or_else(|| damaged("the file does not start as a manifest does"))?;
        let hash = Hash::of(covered);
        require(hash.to_string().as_bytes() == stated, "the manifest does not match its own hash")?;
        let unreadable = |error| damaged(format!("the manifest is unreadable: {error}"));
        serde_json::from_slice::<Compatibility>(&bytes).map_err(unreadable)?.check()?;
        // The published hash is worked out, and not stated, so it also authenticates a file with a collection.
        let ((bytes, hash), collection) = match covered.strip_prefix(COLLECTION_KEY.as_bytes()) {
            Some(rest) => {
                let (member, published) = rest.split_at(memchr::memchr(b'}', rest).map_or(0, |end| end + 1));
                (seal(&[b"\"", published].concat()), serde_json::from_slice(member).map_err(unreadable)?)
            }
            None => ((bytes, hash), Collection::default()),
        };
        let document: Document = serde_json::from_slice(&bytes).map_err(unreadable)?;
        document.check()?;
        Ok(Self {
            loaded: OnceLock::new(),
            paged_versions: OnceLock::new(),
            hash,
            document,
            bytes,
            collection,
        })
    }

    /// The version of the format that it is in.
    pub fn format_version(&self) -> u32 {
        self.document.compatibility.format_version
    }

    /// Fails if it has something that this build would lose when it writes or collects.
    pub fn check_writable(&self) -> Result<()> {
        self.document.compatibility.check_writable()
    }

    /// The bytes of a current manifest that says the same as this one, and `collection` too.
    pub fn with_collection(&self, collection: Collection) -> Vec<u8> {
        let member = serde_json::to_vec(&collection).expect("a collection has only text keys");
        let published = &self.bytes[OPENING.len() + HASH_DIGITS + 1..];
        seal(&[COLLECTION_KEY.as_bytes(), &member, published].concat()).0
    }

    /// What `gc` has noted in the file. All is zero if it has noted nothing.
    pub fn collection(&self) -> Collection {
        self.collection
    }

    /// The hash that authenticates this version, and through it every byte of its shards.
    pub fn hash(&self) -> Hash {
        self.hash
    }

    /// The hash of the latest version that changed more than names or parity. A writer's work stands while this does.
    pub fn origin(&self) -> Hash {
        self.history().same_as.unwrap_or(self.hash)
    }

    /// The dataset id.
    pub fn id(&self) -> Hash {
        self.document.id
    }

    /// What the samples add up to, without the added parts.
    pub fn content(&self) -> &Content {
        &self.document.snapshot.content
    }

    /// The columns and their types.
    pub fn schema(&self) -> &Schema {
        &self.document.snapshot.schema
    }

    /// What the shards and spans add up to.
    pub fn totals(&self) -> Totals {
        self.pages().map_or_else(|| Totals::of(&self.document.snapshot), |pages| pages.totals)
    }

    /// The pages that hold its lists, if it is large.
    pub fn pages(&self) -> Option<&Pages> {
        self.document.pages.as_ref()
    }

    /// What its large values add up to, in each column that has any.
    pub fn large_totals(&self) -> impl Iterator<Item = (&String, &LargeTotals)> {
        self.pages().into_iter().flat_map(|pages| &pages.large)
    }

    /// The layout that samples get which are appended to it.
    pub fn layout(&self) -> Layout {
        let mut layout = self.outline().layout();
        layout.has_chunks |= self.large_totals().next().is_some();
        layout
    }

    /// The pages of its selection, if it has one.
    pub fn selection_pages(&self) -> Option<&[Page]> {
        self.document.selection.as_deref()
    }

    /// For each ancestor, the pages of the samples that it lost.
    pub fn ancestor_pages(&self) -> impl Iterator<Item = &[Page]> {
        self.document.ancestors.iter().map(|ancestor| &ancestor.removed[..])
    }

    /// The pages of its oldest versions.
    pub fn history_pages(&self) -> &[Page] {
        &self.document.history_pages
    }

    /// The paths of all its pages, except those of the parity, which only the current version needs.
    pub fn page_files(&self) -> impl Iterator<Item = String> {
        self.document.page_files()
    }

    /// The files of its pages, made again from what has been loaded. A manifest that was made here has all.
    pub fn make_pages(&self) -> Vec<PageFile> {
        let Some(snapshot) = self.snapshot().filter(|_| self.page_files().next().is_some()) else {
            return Vec::new();
        };
        let mut history = self.history().clone();
        history.earlier.splice(..0, self.paged_versions.get().into_iter().flatten().copied());
        Document::new(snapshot, history).1
    }

    /// Its snapshot without what lies in pages: always the contents, the schema and the tracks.
    pub fn outline(&self) -> &Snapshot {
        &self.document.snapshot
    }

    /// The samples and where they lie, unless that takes [`Self::load`] first.
    pub fn snapshot(&self) -> Option<&Snapshot> {
        let Document { pages, selection, ancestors, snapshot, .. } = &self.document;
        if pages.is_none() && selection.is_none() && ancestors.is_empty() {
            Some(snapshot)
        } else {
            self.loaded.get()
        }
    }

    /// Takes what its pages hold, and checks it as a whole. `removed` has a bitmap for each ancestor.
    pub fn load(
        &self,
        lists: Option<(Vec<Shard>, Vec<Span>, Vec<Extent>)>,
        selection: Option<Bitmap>,
        removed: Vec<Bitmap>,
    ) -> Result<&Snapshot> {
        let ancestors =
            self.document.ancestors.iter().zip(removed).map(|(stated, removed)| stated.with(removed));
        let mut snapshot =
            Snapshot { selection, ancestors: ancestors.collect::<Result<_>>()?, ..self.outline().clone() };
        if let Some(lists) = lists {
            (snapshot.shards, snapshot.spans, snapshot.extents) = lists;
        }
        self.keep(snapshot)
    }

    fn keep(&self, snapshot: Snapshot) -> Result<&Snapshot> {
        snapshot.check_lists()?;
        // The dead bytes may be an estimate, and another writer's may be better.
        let totals = Totals { dead_bytes: self.totals().dead_bytes, ..Totals::of(&snapshot) };
        require(totals == self.totals(), "the pages do not add up to the totals")?;
        let is_inside =
            snapshot.selection.as_ref().is_none_or(|selection| selection.end() <= snapshot.rows());
        require(is_inside, "the selection goes past the last row")?;
        Ok(self.loaded.get_or_init(|| snapshot))
    }

    /// Its place among the versions.
    pub fn history(&self) -> &History {
        &self.document.history
    }

    /// The earlier versions that are kept and then this one, unless that takes [`Self::load_versions`] first.
    pub fn versions(&self) -> Option<Vec<Version>> {
        let paged = if self.history_pages().is_empty() { &[][..] } else { self.paged_versions.get()? };
        Some(self.kept_versions(paged))
    }

    /// Takes what its [`Self::history_pages`] hold, and gives its [`Self::versions`].
    pub fn load_versions(&self, paged: Vec<Version>) -> Result<Vec<Version>> {
        self.history().check(&paged)?;
        Ok(self.kept_versions(self.paged_versions.get_or_init(|| paged)))
    }

    fn kept_versions(&self, paged: &[Version]) -> Vec<Version> {
        let History { version, earlier, same_as, .. } = self.history();
        let (samples, names_only) = (self.content().samples(), same_as.is_some());
        let kept = paged.iter().chain(earlier).filter(|earlier| earlier.version >= self.collection.oldest);
        kept.copied().chain([Version { version: *version, hash: self.hash, samples, names_only }]).collect()
    }

    /// The bytes that it was published as.
    pub fn bytes(&self) -> &[u8] {
        &self.bytes
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn version_after(current: Option<&Manifest>) -> Manifest {
        let after = |current: &Manifest| History::after(current, current.versions().unwrap());
        Manifest::new(Snapshot::default(), current.map_or(History::alone(1), after)).unwrap()
    }

    #[test]
    fn a_restatement_drops_versions_and_keeps_the_hash() {
        let third = version_after(Some(&version_after(Some(&version_after(None)))));
        let collection = Collection { round: 4, running: true, oldest: 2 };
        let collected = Manifest::read(third.with_collection(collection)).unwrap();
        assert_eq!(
            (collected.hash(), collected.bytes(), collected.collection()),
            (third.hash(), third.bytes(), collection)
        );
        assert_eq!(
            collected.versions().unwrap().iter().map(|version| version.version).collect::<Vec<_>>(),
            [2, 3]
        );
    }

    #[test]
    fn a_restatement_cannot_say_anything_else_under_that_hash() {
        let first = version_after(None);
        let text = String::from_utf8(first.with_collection(Collection::default())).unwrap();
        let changed = |from, to| seal(&text.replace(from, to).as_bytes()[OPENING.len() + HASH_DIGITS..]).0;
        assert_ne!(Manifest::read(changed("\"version\": 1", "\"version\": 2")).unwrap().hash(), first.hash());
        assert!(Manifest::read(changed("\"oldest\":0", "\"oldest\":{}")).is_err());
        assert!(Manifest::read(text.replace("false", "true").into_bytes()).is_err());
    }
}
