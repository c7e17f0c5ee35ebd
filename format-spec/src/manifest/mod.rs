//! The manifest: which samples of which shards make up one version of a dataset.

mod pages;
mod snapshot;

use std::sync::OnceLock;

pub use pages::{PAGE_ITEMS, Page, Pages};
use serde::{Deserialize, Serialize};
pub use snapshot::{Snapshot, Span, Totals};

use crate::content::Content;
use crate::error::{Error, Result, damaged, require};
use crate::hash::Hash;
use crate::limits::MAX_MANIFEST_BYTES;
use crate::schema::Schema;
pub use crate::shard::{SHARDS_FOLDER, Shard};

/// The version of the format that this crate writes, and the highest that it reads.
pub const FORMAT_VERSION: u32 = 1;

/// The file that holds the current version.
pub const CURRENT_FILE: &str = "manifest.json";
/// The folder of every published manifest.
pub const VERSIONS_FOLDER: &str = "versions";
/// The folder of the pages of large manifests.
pub const PAGES_FOLDER: &str = "pages";

const PAGES_FEATURE: &str = "pages";

/// A manifest starts with this, then its hash, then the bytes that the hash covers.
const OPENING: &str = "{\n  \"hash\": \"";
const HASH_DIGITS: usize = 64;
/// In a manifest that `gc` has written, this follows the hash, and then an object with no other inside it.
const COLLECTION_KEY: &str = "\",\n  \"collection\": ";

/// The file that holds version `version`.
pub fn version_file(version: u64) -> String {
    format!("{VERSIONS_FOLDER}/{version:06}.json")
}

/// A published version, as a later one names it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Version {
    /// Its number, from 1.
    pub version: u64,
    /// The hash of its manifest.
    pub hash: Hash,
    /// How many samples it has.
    pub samples: u64,
}

/// Where a version stands among the versions of its dataset.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct History {
    /// Its number, from 1.
    pub version: u64,
    /// The hash of the manifest that it replaced.
    pub parent: Option<Hash>,
    /// The earlier versions that were kept when it was published, oldest first.
    pub earlier: Vec<Version>,
}

impl History {
    /// The history of the version that replaces `current`, or of the first one.
    pub fn after(current: Option<&Manifest>) -> Self {
        Self {
            version: current.map_or(1, |current| current.history().version.saturating_add(1)),
            parent: current.map(Manifest::hash),
            earlier: current.map(|current| current.versions().collect()).unwrap_or_default(),
        }
    }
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

/// What a reader must understand before it looks at the rest.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
struct Compatibility {
    format_version: u32,
    requires: Vec<String>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
struct Document {
    #[serde(flatten)]
    compatibility: Compatibility,
    id: Hash,
    #[serde(flatten)]
    history: History,
    /// Without its lists, if there are pages.
    #[serde(flatten)]
    snapshot: Snapshot,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pages: Option<Pages>,
}

/// One version of a dataset, checked, with the bytes that it is stored as.
#[derive(Clone, Debug)]
pub struct Manifest {
    /// The snapshot that the pages hold, once they have all been read.
    loaded: OnceLock<Snapshot>,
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
        let pages = (snapshot.shards.len().max(snapshot.spans.len()) > pages::MOST_INLINE)
            .then(|| Pages::of(&snapshot));
        let requires = pages.iter().map(|_| PAGES_FEATURE.to_owned()).collect();
        let stated = match pages {
            Some(_) => {
                Snapshot { content: snapshot.content, schema: snapshot.schema.clone(), ..Snapshot::default() }
            }
            None => snapshot.clone(),
        };
        let compatibility = Compatibility { format_version: FORMAT_VERSION, requires };
        let document = Document { compatibility, id: snapshot.id(), history, snapshot: stated, pages };
        let json = serde_json::to_string_pretty(&document).expect("a manifest has only text keys");
        let covered = format!("\",{}\n", &json[1..]);
        if covered.len() as u64 >= MAX_MANIFEST_BYTES {
            return Err(Error::Unsupported(format!("the manifest would be over {MAX_MANIFEST_BYTES} bytes")));
        }
        // Reading it back means that nothing is published that cannot be opened.
        let manifest = Self::read(seal(covered.as_bytes()).0)?;
        if manifest.pages().is_some() {
            manifest.load(snapshot.shards, snapshot.spans)?;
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
        let mut document: Document = serde_json::from_slice(&bytes).map_err(unreadable)?;
        document.snapshot.schema.check().map_err(|error| damaged(error.to_string()))?;
        match &document.pages {
            Some(pages) => pages.check(document.snapshot.content.samples())?,
            None => document.snapshot.check()?,
        }
        require(
            document.id == document.snapshot.id(),
            "the id does not follow from the schema and the digest",
        )?;
        let History { version, earlier, .. } = &document.history;
        let numbers = [0].into_iter().chain(earlier.iter().map(|earlier| earlier.version)).chain([*version]);
        require(numbers.is_sorted_by(|a, b| a < b), "the versions are out of order")?;
        document.history.earlier.retain(|earlier| earlier.version >= collection.oldest);
        Ok(Self { loaded: OnceLock::new(), hash, document, bytes, collection })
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

    /// The dataset id.
    pub fn id(&self) -> Hash {
        self.document.id
    }

    /// What the samples add up to.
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

    /// The samples and where they lie, unless that takes [`Self::load`] first.
    pub fn snapshot(&self) -> Option<&Snapshot> {
        if self.pages().is_some() { self.loaded.get() } else { Some(&self.document.snapshot) }
    }

    /// Takes what all its pages hold, and checks it as a whole.
    pub fn load(&self, shards: Vec<Shard>, spans: Vec<Span>) -> Result<&Snapshot> {
        let snapshot = Snapshot { shards, spans, ..self.document.snapshot.clone() };
        snapshot.check()?;
        // The dead bytes may be an estimate, and another writer's may be better.
        let totals = Totals { dead_bytes: self.totals().dead_bytes, ..Totals::of(&snapshot) };
        require(totals == self.totals(), "the pages do not add up to the totals")?;
        Ok(self.loaded.get_or_init(|| snapshot))
    }

    /// Its place among the versions.
    pub fn history(&self) -> &History {
        &self.document.history
    }

    /// The earlier versions that are kept, then this one.
    pub fn versions(&self) -> impl Iterator<Item = Version> {
        let (version, samples) = (self.history().version, self.content().samples());
        self.history().earlier.iter().copied().chain([Version { version, hash: self.hash, samples }])
    }

    /// The bytes that it was published as.
    pub fn bytes(&self) -> &[u8] {
        &self.bytes
    }
}

impl Compatibility {
    fn check(&self) -> Result<()> {
        if self.format_version > FORMAT_VERSION {
            let found = self.format_version;
            return Err(Error::TooNew(format!(
                "the dataset has format {found}, and this build reads up to {FORMAT_VERSION}"
            )));
        }
        match self.requires.iter().find(|feature| *feature != PAGES_FEATURE) {
            Some(feature) => Err(Error::TooNew(format!(
                "the dataset requires `{feature}`, which this build does not know"
            ))),
            None => Ok(()),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn version_after(current: Option<&Manifest>) -> Manifest {
        Manifest::new(Snapshot::default(), History::after(current)).unwrap()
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
        assert_eq!(collected.versions().map(|version| version.version).collect::<Vec<_>>(), [2, 3]);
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
