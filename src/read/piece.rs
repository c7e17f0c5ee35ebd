//! From the blocks of several tracks to samples. Nothing here does I/O.

use std::collections::HashSet;
use std::ops::Range;
use std::sync::Arc;

use foldhash::fast::RandomState;
use shardctl_format::Schema;
use shardctl_format::manifest::{Snapshot, Span};
use shardctl_format::track::{Holds, Track};

use super::plan::{Block, NeedsBlocks};
use crate::base::large::STREAMED_BYTES;

/// What a reader needs of each sample of one version. That decides which tracks are read.
pub(crate) struct Wanted {
    /// For each part, the columns.
    columns: Vec<HashSet<String, RandomState>>,
    /// For each part, whether its sample hashes are needed.
    hashes: Vec<bool>,
    /// For the large values of some columns, the reader gets handles and not bytes.
    handles: Handles,
}

#[derive(Clone, Debug)]
pub(super) enum Handles {
    None,
    /// For those that are too large to hold, in the columns other than these.
    Streamed(Vec<String>),
    /// For all in these columns.
    Columns(Vec<String>),
}

impl Wanted {
    /// Those of `columns` that `version` has.
    pub fn columns(version: &Snapshot, columns: &Schema) -> Self {
        let (layout, parts) = (version.layout(), version.parts.len() + 1);
        let mut wanted = Self {
            columns: vec![HashSet::default(); parts],
            hashes: vec![false; parts],
            handles: Handles::None,
        };
        let own: HashSet<&String> = version.schema.columns.iter().map(|column| &column.name).collect();
        for name in columns.columns.iter().map(|column| &column.name).filter(|name| own.contains(name)) {
            wanted.columns[layout.part_of(name)].insert(name.clone());
        }
        wanted
    }

    /// The same, and the sample hashes of `parts`.
    pub fn with_hashes(mut self, parts: impl IntoIterator<Item = usize>) -> Self {
        parts.into_iter().for_each(|part| self.hashes[part] = true);
        self
    }

    /// The same, with a handle in place of each value that is too large to hold.
    pub fn streamed(self) -> Self {
        self.streamed_except(Vec::new())
    }

    /// As [`Self::streamed`], but the values of `columns` are bytes.
    pub fn streamed_except(self, columns: Vec<String>) -> Self {
        self.taking(Handles::Streamed(columns))
    }

    /// As [`Self::columns`], with a handle in place of every large value.
    pub fn columns_as_handles(version: &Snapshot, columns: &Schema) -> Self {
        let names = columns.columns.iter().map(|column| column.name.clone()).collect();
        Self::columns(version, columns).taking(Handles::Columns(names))
    }

    /// The same, with a handle in place of each large value of `columns`.
    pub fn with_handles(self, columns: &[String]) -> Self {
        self.taking(Handles::Columns(columns.to_vec()))
    }

    pub(super) fn taking(self, handles: Handles) -> Self {
        Self { handles, ..self }
    }

    /// Whether the values of `column`, which is in `part`, are needed in rows that lie in the tracks `beside`.
    pub(super) fn needs_column(&self, column: &str, part: usize, beside: &[&Track]) -> bool {
        let has_hashes = |track: &&Track| track.role.part == part && track.role.holds == Holds::Hashes;
        self.columns[part].contains(column) || (self.hashes[part] && !beside.iter().any(has_hashes))
    }

    /// Whether the reader gets a handle for a large value of `column` that has `length`.
    pub(super) fn takes_handle(&self, column: &str, length: u64) -> bool {
        let is_among = |names: &[String]| names.iter().any(|name| name == column);
        let is_only_hashed = !self.columns.iter().any(|names| names.contains(column));
        match &self.handles {
            _ if is_only_hashed => length > STREAMED_BYTES,
            Handles::None => false,
            Handles::Streamed(except) => length > STREAMED_BYTES && !is_among(except),
            Handles::Columns(columns) => is_among(columns),
        }
    }

    /// Whether `track` is read for rows that lie in the tracks `beside`, of which it is one.
    pub(super) fn needs<'a>(&self, track: &Track, beside: impl Iterator<Item = &'a Track> + Clone) -> bool {
        let (part, columns) = (track.role.part, &self.columns[track.role.part]);
        let own = beside.filter(|other| other.role.part == part).map(|other| &other.role.holds);
        let is_hashed_here = self.hashes[part] && own.clone().all(|holds| *holds != Holds::Hashes);
        let is_wanted = |holds: &&Holds| matches!(holds, Holds::Column(name) if columns.contains(name));
        match &track.role.holds {
            Holds::Hashes => self.hashes[part],
            Holds::Column(name) => is_hashed_here || columns.contains(name),
            Holds::Rest => is_hashed_here || columns.len() > own.filter(is_wanted).count(),
        }
    }
}

/// Which rows of a piece are wanted, counted from its first.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Picked {
    Range(Range<u32>),
    List(Arc<[u32]>),
}

/// A value that lies in chunks.
#[derive(Clone, Debug)]
pub(crate) struct LargeValue {
    pub column: Arc<str>,
    pub spans: Vec<Span>,
    /// The positions of its chunks among the blocks of its piece. `None` if the reader does not get its bytes.
    pub(super) chunks: Option<Range<usize>>,
    /// Whether the reader asked for the bytes, and there are too many.
    pub(super) is_too_large: bool,
}

impl LargeValue {
    pub fn length(&self) -> u64 {
        self.spans.iter().map(|span| span.raw_bytes).fold(0, u64::saturating_add)
    }
}

/// Consecutive rows that lie in one block of each track that is read. A row with a large value is a piece of its own.
#[derive(Clone, Debug)]
pub(crate) struct Piece {
    /// That block of each track, narrowed to the rows. Then the chunks of the large values that are read with it.
    blocks: Vec<Block>,
    /// How many of `blocks` are of the first kind.
    tracks: usize,
    pub large: Vec<LargeValue>,
    /// They are the same whichever samples are asked for, so the first tells a piece from the others.
    pub rows: Range<u64>,
    pub picked: Picked,
    /// The number of the first sample that is picked.
    pub first_sample: u64,
}

impl NeedsBlocks for Piece {
    fn blocks(&self) -> &[Block] {
        &self.blocks
    }
}

impl Piece {
    /// The piece of `blocks`, which all hold `rows`.
    pub(super) fn new<'a>(
        blocks: impl Iterator<Item = &'a Block>,
        rows: Range<u64>,
        picked: Picked,
        first_sample: u64,
    ) -> Self {
        let blocks = Vec::from_iter(blocks.map(|block| block.narrowed(&rows)));
        Self { tracks: blocks.len(), blocks, large: Vec::new(), rows, picked, first_sample }
    }

    /// Adds a large value of its row, with its `chunks` if the reader gets its bytes.
    pub(super) fn add_large(&mut self, mut value: LargeValue, chunks: Option<Vec<Block>>) {
        value.chunks = chunks.as_ref().map(|chunks| self.blocks.len()..self.blocks.len() + chunks.len());
        self.blocks.extend(chunks.into_iter().flatten());
        self.large.push(value);
    }

    /// The blocks that hold its rows, one of each track.
    pub fn row_blocks(&self) -> &[Block] {
        &self.blocks[..self.tracks]
    }

    /// Whether the reader gets a handle for some value.
    pub fn has_handles(&self) -> bool {
        self.large.iter().any(|value| value.chunks.is_none())
    }

    /// The numbers of the samples that are picked.
    pub fn samples(&self) -> Range<u64> {
        let count = match &self.picked {
            Picked::Range(rows) => rows.len(),
            Picked::List(rows) => rows.len(),
        };
        self.first_sample..self.first_sample + count as u64
    }

    /// Leaves out all large values, and the blocks of some tracks. Their columns then read as nulls, or as empty.
    pub fn keep_tracks(&mut self, is_kept: impl Fn(usize) -> bool) {
        self.blocks.truncate(self.tracks);
        self.blocks.retain(|block| is_kept(block.track));
        (self.tracks, self.large) = (self.blocks.len(), Vec::new());
    }

    /// The row of the piece that is one of [`Self::samples`].
    pub fn row_of(&self, sample: u64) -> u32 {
        let at = u32::try_from(sample - self.first_sample).unwrap_or(u32::MAX);
        match &self.picked {
            Picked::Range(rows) => rows.start + at,
            Picked::List(rows) => rows[at as usize],
        }
    }

    /// The stored bytes of the values that come as handles.
    pub fn streamed_bytes(&self) -> u64 {
        let streamed = self.large.iter().filter(|value| value.chunks.is_none());
        streamed.flat_map(|value| &value.spans).map(|span| span.stored_bytes).fold(0, u64::saturating_add)
    }

    /// Its rows' share of the stored bytes of its blocks. Values that come as handles do not count.
    pub fn stored_bytes(&self) -> u64 {
        let share = |block: &Block| {
            block.stored_bytes() * block.part.len() as u64 / u64::from(block.entry.info.samples)
        };
        self.blocks.iter().map(share).sum()
    }
}
