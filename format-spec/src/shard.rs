//! Shards: a header, blocks, their index, and a trailer that tells where the shard came from.

use std::ops::Range;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use crate::block::BlockInfo;
use crate::content::{Content, Part};
use crate::error::{Error, Result, damaged, require};
use crate::hash::Hash;
use crate::index::{self, BLOCKS_START, Entry, IndexRef, array_at};
use crate::limits::{MAX_MANIFEST_BYTES, MAX_SHARD_BLOCKS};
use crate::schema::Schema;
use crate::track::Track;

const MAGIC: &[u8; 8] = b"SHARDCTL";
/// The first bytes of every shard: the magic, the format version and four zero bytes.
pub const HEADER: &[u8; 16] = b"SHARDCTL\x01\0\0\0\0\0\0\0";
/// The length of a shard's last part: the trailer's length, the trailer's hash and the magic.
pub const FOOTER_BYTES: u64 = 48;
/// The folder of the shards.
pub const SHARDS_FOLDER: &str = "shards";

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

    /// Its number in its run, if it has the name that [`Self::name_for`] gives.
    pub fn sequence(&self) -> Option<u64> {
        self.name.split_once('-')?.0.parse().ok()
    }

    /// Its path within the dataset.
    pub fn file(&self) -> String {
        [SHARDS_FOLDER, "/", &self.name].concat()
    }

    /// Its block index.
    pub fn index(&self) -> IndexRef {
        IndexRef {
            offset: self.index_offset,
            blocks: self.blocks,
            samples: self.samples,
            hash: self.index_hash,
        }
    }

    /// The stored length of all its blocks.
    pub fn block_bytes(&self) -> u64 {
        self.index_offset.saturating_sub(BLOCKS_START)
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
            && self.index_offset >= BLOCKS_START
            && self.size <= i64::MAX.cast_unsigned()
            && self.index().range().end.saturating_add(FOOTER_BYTES) <= self.size;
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
    /// Takes in `next` if that starts where this ends, and says whether it did.
    pub fn absorb(&mut self, next: &Self) -> bool {
        let follows = self.shard == next.shard && self.samples().end == next.first;
        if follows {
            self.count += next.count;
            self.raw_bytes += next.raw_bytes;
            self.stored_bytes += next.stored_bytes;
        }
        follows
    }

    /// The numbers of its samples within the shard.
    pub fn samples(&self) -> Range<u64> {
        self.first..self.first.saturating_add(self.count)
    }
}

/// Consecutive chunks of a large value. The value is the chunks of all its extents, in their order.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Extent {
    /// The row of the value.
    pub row: u64,
    /// Its column.
    pub column: Arc<str>,
    /// Each chunk is one block, and counts as one sample of its shard.
    #[serde(flatten)]
    pub span: Span,
}

impl Extent {
    /// Tells its value from the others, and puts them in order.
    pub fn value(&self) -> (u64, &str) {
        (self.row, &self.column)
    }

    /// Whether `other` belongs to the same value.
    pub fn is_of_same_value(&self, other: &Self) -> bool {
        self.value() == other.value()
    }
}

/// What a shard says about itself, so that a lost manifest can be rebuilt.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Trailer {
    /// Where it stands in its run.
    #[serde(flatten)]
    pub place: Place,
    /// How many samples it holds.
    pub samples: u64,
    /// How many blocks it holds.
    pub blocks: u32,
    /// Where its index starts.
    pub index_offset: u64,
    /// The hash of its index's directory.
    pub index_hash: Hash,
    /// What its blocks hold, and of which rows of the run. Absent if they hold whole samples.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub track: Option<Track>,
    /// Whether its blocks are chunks of large values.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub chunks: bool,
    /// The extents that the run has made since it last listed some. Their shards are numbers in the run.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub extents: Vec<Extent>,
    /// Present in the last shard of a run, and only there.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub run: Option<Run>,
}

/// Where a shard stands in the run of shards that one writer made.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Place {
    /// Its number in the run, from 0.
    pub sequence: u64,
    /// The hash of the shard before it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub previous: Option<Hash>,
}

impl Place {
    /// The place after that of the shard whose hash is `hash`.
    #[must_use]
    pub fn next(self, hash: Hash) -> Self {
        Self { sequence: self.sequence + 1, previous: Some(hash) }
    }
}

/// What a finished run of shards holds.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Run {
    /// The samples that the run wrote.
    #[serde(flatten)]
    pub content: Content,
    /// Their schema.
    pub schema: Schema,
    /// Their added parts.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub parts: Vec<Part>,
    /// The id of the dataset that they were appended to.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub appended_to: Option<Hash>,
    /// Whether some of the samples lie in other runs' shards, where only a manifest finds them.
    #[serde(default)]
    pub reused: bool,
    /// Which part of a job it is, if it is one.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub task: Option<TaskOfJob>,
}

/// One of the runs that together hold the samples of a job.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct TaskOfJob {
    /// Its place among them, from 0.
    pub index: u32,
    /// How many there are.
    pub count: u32,
    /// The same in all of them.
    pub job: Hash,
}

impl Run {
    /// A run that holds all of its samples itself, and follows no other.
    pub fn new(content: Content, schema: Schema) -> Self {
        Self { content, schema, ..Self::default() }
    }

    /// A run that only changes what other runs hold.
    pub fn of_changes() -> Self {
        Self { reused: true, ..Self::default() }
    }
}

impl Trailer {
    /// Where the trailer lies in a shard of `size` bytes that ends in `footer`.
    pub fn range(size: u64, footer: &[u8]) -> Result<Range<u64>> {
        let ends_well = footer.len() as u64 == FOOTER_BYTES && footer.ends_with(MAGIC);
        require(ends_well, "the file does not end as a shard does")?;
        let length = u64::from_le_bytes(array_at(footer, 0));
        let end = size.saturating_sub(FOOTER_BYTES);
        require(length <= MAX_MANIFEST_BYTES.min(end), "the trailer has an impossible length")?;
        Ok(end - length..end)
    }

    /// Checks the bytes of [`Self::range`] against `footer`, and reads them.
    pub fn read(bytes: &[u8], footer: &[u8]) -> Result<Self> {
        require(footer.get(8..40) == Some(&Hash::of(bytes).0), "the trailer does not match its hash")?;
        let trailer: Self = serde_json::from_slice(bytes)
            .map_err(|error| damaged(format!("the trailer is unreadable: {error}")))?;
        trailer.run.iter().try_for_each(|run| run.schema.check())?;
        Ok(trailer)
    }

    /// The manifest's entry for the shard with this trailer, size and hash.
    pub fn shard(&self, size: u64, hash: Hash) -> Shard {
        let Self { samples, blocks, index_offset, index_hash, .. } = *self;
        let name = Shard::name_for(self.place.sequence, &hash);
        Shard { name, size, hash, samples, blocks, index_offset, index_hash }
    }
}

/// What a trailer says apart from the shard's place and blocks. The fields are those of [`Trailer`].
#[derive(Default)]
#[expect(missing_docs, reason = "the trailer explains them")]
pub struct Contents {
    pub track: Option<Track>,
    pub chunks: bool,
    pub extents: Vec<Extent>,
    pub run: Option<Run>,
}

/// Lays out one shard. The caller writes [`HEADER`], each block that it adds, and the end.
#[derive(Debug, Default)]
pub struct Builder {
    entries: Vec<Entry>,
}

impl Builder {
    /// The bytes so far, header included.
    pub fn size(&self) -> u64 {
        self.entries.last().map_or(BLOCKS_START, |last| last.bytes().end)
    }

    /// The samples so far.
    pub fn samples(&self) -> u64 {
        self.entries.last().map_or(0, |last| last.samples().end)
    }

    /// The blocks so far.
    pub fn entries(&self) -> &[Entry] {
        &self.entries
    }

    /// Puts a block next.
    pub fn add(&mut self, info: BlockInfo) {
        self.entries.push(Entry { first_sample: self.samples(), offset: self.size(), info });
    }

    /// The trailer, and the bytes that follow the last block.
    pub fn end(&self, place: Place, contents: Contents) -> Result<(Trailer, Vec<u8>)> {
        let Contents { track, chunks, extents, run } = contents;
        let blocks = u32::try_from(self.entries.len()).ok().filter(|blocks| *blocks <= MAX_SHARD_BLOCKS);
        let blocks = blocks.ok_or_else(|| Error::Unsupported("a shard has too many blocks".into()))?;
        let (mut bytes, index_hash) = index::write(&self.entries);
        let trailer = Trailer {
            place,
            samples: self.samples(),
            blocks,
            index_offset: self.size(),
            index_hash,
            track,
            chunks,
            extents,
            run,
        };
        let json = serde_json::to_vec(&trailer).expect("a trailer has only text keys");
        bytes.extend(&json);
        bytes.extend((json.len() as u64).to_le_bytes());
        bytes.extend(Hash::of(&json).0);
        bytes.extend(MAGIC);
        Ok((trailer, bytes))
    }
}
