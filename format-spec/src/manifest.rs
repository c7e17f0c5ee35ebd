//! The manifest: which samples of which shards make up one version of a dataset.

use std::collections::{HashMap, HashSet};
use std::ops::Range;

use serde::{Deserialize, Serialize};

use crate::error::{Error, Result, damaged, require};
use crate::limits::{MAX_MANIFEST_BYTES, MAX_SHARD_BLOCKS};
use crate::shard::{FOOTER_BYTES, HEADER};
use crate::{Content, FORMAT_VERSION, Hash, Schema};

/// The file that holds the current version.
pub const CURRENT_FILE: &str = "manifest.json";
/// The folder of every published manifest.
pub const VERSIONS_FOLDER: &str = "versions";
/// The folder of the shards.
pub const SHARDS_FOLDER: &str = "shards";

/// A manifest starts with this, then its hash, then the bytes that the hash covers.
const OPENING: &str = "{\n  \"hash\": \"";
const HASH_DIGITS: usize = 64;
/// In a restated manifest this follows the hash, and then an object with no other inside it.
const COLLECTION_KEY: &str = "\",\n  \"collection\": ";

/// The file that holds version `version`.
pub fn version_file(version: u64) -> String {
    format!("{VERSIONS_FOLDER}/{version:06}.json")
}

/// One shard of a dataset.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Shard {
    /// Its file name in [`SHARDS_FOLDER`].
    pub name: String,
    /// Its length in bytes.
    pub size: u64,
    /// The hash of the whole file.
    pub hash: Hash,
    /// How many samples it holds, whether or not a span names them.
    pub samples: u64,
    /// How many blocks it holds.
    pub blocks: u32,
    /// Where its index starts.
    pub index_offset: u64,
    /// The hash of its index's directory.
    pub index_hash: Hash,
}

impl Shard {
    /// The name of the shard with this number in its run and this hash.
    pub fn name_for(sequence: u64, hash: &Hash) -> String {
        format!("{sequence:06}-{}.shard", hash.short())
    }

    /// Its path within the dataset.
    pub fn file(&self) -> String {
        format!("{SHARDS_FOLDER}/{}", self.name)
    }

    /// The stored length of all its blocks.
    pub fn block_bytes(&self) -> u64 {
        self.index_offset.saturating_sub(HEADER.len() as u64)
    }

    /// Checks that the name stays inside the dataset and that the sizes go together.
    pub fn check(&self) -> Result<()> {
        let allowed = |byte: u8| byte.is_ascii_alphanumeric() || byte == b'-' || byte == b'_';
        let stem = self.name.strip_suffix(".shard").unwrap_or_default();
        require(
            (1..=200).contains(&stem.len()) && stem.bytes().all(allowed),
            "a shard has a name that is not allowed",
        )?;
        let fits = self.blocks <= MAX_SHARD_BLOCKS
            && self.index_offset >= HEADER.len() as u64
            && self.size <= i64::MAX.cast_unsigned()
            && self.index_range().end.saturating_add(FOOTER_BYTES) <= self.size;
        require(fits, "a shard's index does not fit into it")
    }
}

/// Consecutive samples of one shard.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Span {
    /// The shard's position in the manifest's list.
    pub shard: usize,
    /// The number, within the shard, of the first sample.
    pub first: u64,
    /// How many samples.
    pub count: u64,
    /// The summed raw lengths of the blocks that hold them.
    pub raw_bytes: u64,
    /// The summed stored lengths of those blocks.
    pub stored_bytes: u64,
}

impl Span {
    /// The numbers of its samples within the shard.
    pub fn samples(&self) -> Range<u64> {
        self.first..self.first.saturating_add(self.count)
    }
}

/// Samples and where they lie: a version of a dataset, without its place among the versions.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Snapshot {
    /// What the samples add up to.
    #[serde(flatten)]
    pub content: Content,
    /// The join of the types of all blocks.
    pub schema: Schema,
    /// Each shard once.
    pub shards: Vec<Shard>,
    /// The samples, in order.
    pub spans: Vec<Span>,
}

impl Snapshot {
    /// The dataset id.
    pub fn id(&self) -> Hash {
        self.content.id(&self.schema)
    }

    /// Whether there is neither a sample nor a column.
    pub fn is_blank(&self) -> bool {
        self.content.samples() == 0 && self.schema.columns.is_empty()
    }

    /// The stored bytes of the blocks in its shards that no span names.
    pub fn dead_bytes(&self) -> u64 {
        let mut spans = self.spans.clone();
        spans.sort_by_key(|span| (span.shard, span.first, std::cmp::Reverse(span.count)));
        let (mut live, mut covered) = (0u64, (0, 0));
        for span in spans {
            let end = span.samples().end;
            let start = if covered.0 == span.shard { covered.1.clamp(span.first, end) } else { span.first };
            // Spans overlap where samples repeat. The share of one that overlaps in part is estimated.
            let share =
                u128::from(span.stored_bytes) * u128::from(end - start) / u128::from(span.count.max(1));
            live = live.saturating_add(u64::try_from(share).unwrap_or(u64::MAX));
            covered = covered.max((span.shard, end));
        }
        self.shards.iter().map(Shard::block_bytes).fold(0, u64::saturating_add).saturating_sub(live)
    }

    /// Whether a span names every sample of every shard.
    pub fn is_all_live(&self) -> bool {
        !self.live_shards().contains(&false)
    }

    /// For each shard, whether a span names every sample of it.
    pub fn live_shards(&self) -> Vec<bool> {
        let mut spans = self.spans.clone();
        spans.sort_by_key(|span| (span.shard, span.first));
        let mut covered = vec![0; self.shards.len()];
        for span in spans {
            if span.first <= covered[span.shard] {
                covered[span.shard] = covered[span.shard].max(span.samples().end);
            }
        }
        self.shards.iter().zip(covered).map(|(shard, covered)| shard.samples == covered).collect()
    }

    /// Puts the samples of `later` after these.
    pub fn append(&mut self, later: &Self) -> Result<()> {
        if self.is_blank() {
            self.schema = later.schema.clone();
        } else if !later.is_blank() {
            self.schema = self.schema.join(&later.schema)?;
        }
        self.content.append(&later.content);
        let mut known: HashMap<Hash, usize> =
            self.shards.iter().enumerate().map(|(position, shard)| (shard.hash, position)).collect();
        let mut position_of = |shard: &Shard| {
            *known.entry(shard.hash).or_insert_with(|| {
                self.shards.push(shard.clone());
                self.shards.len() - 1
            })
        };
        let positions: Vec<usize> = later.shards.iter().map(&mut position_of).collect();
        self.spans.extend(later.spans.iter().map(|span| Span { shard: positions[span.shard], ..*span }));
        Ok(())
    }

    /// Each span with the numbers that its samples have in the dataset.
    pub fn placed_spans(&self) -> impl Iterator<Item = (Range<u64>, &Span)> {
        self.spans.iter().scan(0, |start: &mut u64, span| {
            let samples = *start..start.saturating_add(span.count);
            *start = samples.end;
            Some((samples, span))
        })
    }

    fn check(&self) -> Result<()> {
        self.schema.check().map_err(|error| damaged(error.to_string()))?;
        self.shards.iter().try_for_each(Shard::check)?;
        let names: HashSet<&str> = self.shards.iter().map(|shard| shard.name.as_str()).collect();
        require(names.len() == self.shards.len(), "a shard is listed twice")?;
        for span in &self.spans {
            let inside =
                |shard: &Shard| span.first.checked_add(span.count).is_some_and(|end| end <= shard.samples);
            require(
                span.count > 0 && self.shards.get(span.shard).is_some_and(inside),
                "a span lies outside its shard",
            )?;
        }
        let samples = self.spans.iter().try_fold(0u64, |sum, span| sum.checked_add(span.count));
        require(samples == Some(self.content.samples()), "the spans do not add up to the sample count")
    }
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
    #[serde(flatten)]
    snapshot: Snapshot,
}

/// One version of a dataset, checked, with the bytes that it is stored as.
#[derive(Clone, Debug, PartialEq)]
pub struct Manifest {
    hash: Hash,
    document: Document,
    bytes: Vec<u8>,
    collection: Collection,
}

/// The file whose bytes after its hash are `covered`, and that hash.
fn seal(covered: &[u8]) -> (Vec<u8>, Hash) {
    let hash = Hash::of(covered);
    ([OPENING.as_bytes(), hash.to_string().as_bytes(), covered].concat(), hash)
}

impl Manifest {
    /// The manifest that publishes `snapshot`.
    pub fn new(snapshot: Snapshot, history: History) -> Result<Self> {
        let compatibility = Compatibility { format_version: FORMAT_VERSION, requires: Vec::new() };
        let document = Document { compatibility, id: snapshot.id(), history, snapshot };
        let json = serde_json::to_string_pretty(&document).expect("a manifest has only text keys");
        let covered = format!("\",{}\n", &json[1..]);
        if covered.len() as u64 >= MAX_MANIFEST_BYTES {
            return Err(Error::Unsupported(format!("the manifest would be over {MAX_MANIFEST_BYTES} bytes")));
        }
        // Reading it back means that nothing is published that cannot be opened.
        Self::read(seal(covered.as_bytes()).0)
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
        // The published hash is worked out, and not stated, so it authenticates a restated file too.
        let ((bytes, hash), collection) = match covered.strip_prefix(COLLECTION_KEY.as_bytes()) {
            Some(rest) => {
                let (member, published) = rest.split_at(memchr::memchr(b'}', rest).map_or(0, |end| end + 1));
                (seal(&[b"\"", published].concat()), serde_json::from_slice(member).map_err(unreadable)?)
            }
            None => ((bytes, hash), Collection::default()),
        };
        let mut document: Document = serde_json::from_slice(&bytes).map_err(unreadable)?;
        document.snapshot.check()?;
        require(
            document.id == document.snapshot.id(),
            "the id does not follow from the schema and the digest",
        )?;
        let History { version, earlier, .. } = &document.history;
        let numbers = [0].into_iter().chain(earlier.iter().map(|earlier| earlier.version)).chain([*version]);
        require(numbers.is_sorted_by(|a, b| a < b), "the versions are out of order")?;
        document.history.earlier.retain(|earlier| earlier.version >= collection.oldest);
        Ok(Self { hash, document, bytes, collection })
    }

    /// The bytes of a current manifest that says the same as this one, and `collection` too.
    pub fn restated(&self, collection: Collection) -> Vec<u8> {
        let member = serde_json::to_vec(&collection).expect("a collection has only text keys");
        let published = &self.bytes[OPENING.len() + HASH_DIGITS + 1..];
        seal(&[COLLECTION_KEY.as_bytes(), &member, published].concat()).0
    }

    /// What it was restated with. All is zero if it was not.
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

    /// The samples and where they lie.
    pub fn snapshot(&self) -> &Snapshot {
        &self.document.snapshot
    }

    /// Its place among the versions.
    pub fn history(&self) -> &History {
        &self.document.history
    }

    /// The earlier versions that are kept, then this one.
    pub fn versions(&self) -> impl Iterator<Item = Version> {
        let (version, samples) = (self.history().version, self.snapshot().content.samples());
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
        match self.requires.first() {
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
        let restated = Manifest::read(third.restated(collection)).unwrap();
        assert_eq!(
            (restated.hash(), restated.bytes(), restated.collection()),
            (third.hash(), third.bytes(), collection)
        );
        assert_eq!(restated.versions().map(|version| version.version).collect::<Vec<_>>(), [2, 3]);
    }

    #[test]
    fn a_restatement_cannot_say_anything_else_under_that_hash() {
        let first = version_after(None);
        let text = String::from_utf8(first.restated(Collection::default())).unwrap();
        let changed = |from, to| seal(&text.replace(from, to).as_bytes()[OPENING.len() + HASH_DIGITS..]).0;
        assert_ne!(Manifest::read(changed("\"version\": 1", "\"version\": 2")).unwrap().hash(), first.hash());
        assert!(Manifest::read(changed("\"oldest\":0", "\"oldest\":{}")).is_err());
        assert!(Manifest::read(text.replace("false", "true").into_bytes()).is_err());
    }
}
