//! From the blocks of several tracks to samples. Nothing here does I/O.

use std::collections::HashSet;
use std::ops::Range;
use std::sync::Arc;

use shardctl_format::Schema;
use shardctl_format::manifest::Snapshot;
use shardctl_format::track::{Holds, Track};

use super::plan::{Block, NeedsBlocks};

/// What a reader needs of each sample of one version. That decides which tracks are read.
pub(crate) struct Wanted {
    /// For each part, the columns.
    columns: Vec<HashSet<String>>,
    /// For each part, whether its sample hashes are needed.
    hashes: Vec<bool>,
}

impl Wanted {
    /// Those of `columns` that `version` has.
    pub fn columns(version: &Snapshot, columns: &Schema) -> Self {
        let (layout, parts) = (version.layout(), version.parts.len() + 1);
        let mut wanted = Self { columns: vec![HashSet::new(); parts], hashes: vec![false; parts] };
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

/// Consecutive rows that lie in one block of each track that is read.
#[derive(Clone, Debug)]
pub(crate) struct Piece {
    /// Each is narrowed to the rows.
    blocks: Vec<Block>,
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
        Self { blocks: blocks.map(|block| block.narrowed(&rows)).collect(), rows, picked, first_sample }
    }

    /// The numbers of the samples that are picked.
    pub fn samples(&self) -> Range<u64> {
        let count = match &self.picked {
            Picked::Range(rows) => rows.len(),
            Picked::List(rows) => rows.len(),
        };
        self.first_sample..self.first_sample + count as u64
    }

    /// Leaves out the blocks of some tracks, whose columns then read as nulls.
    pub fn keep_tracks(&mut self, is_kept: impl Fn(usize) -> bool) {
        self.blocks.retain(|block| is_kept(block.track));
    }

    /// The row of the piece that is one of [`Self::samples`].
    pub fn row_of(&self, sample: u64) -> u32 {
        let at = u32::try_from(sample - self.first_sample).unwrap_or(u32::MAX);
        match &self.picked {
            Picked::Range(rows) => rows.start + at,
            Picked::List(rows) => rows[at as usize],
        }
    }

    /// Its rows' share of the stored bytes of its blocks.
    pub fn stored_bytes(&self) -> u64 {
        let share = |block: &Block| {
            block.stored_bytes() * block.part.len() as u64 / u64::from(block.entry.info.samples)
        };
        self.blocks.iter().map(share).sum()
    }
}
