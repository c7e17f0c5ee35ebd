//! Tracks: groups of columns that have blocks of their own, and the layout that chooses them.

use std::collections::HashMap;
use std::ops::Range;

use serde::{Deserialize, Serialize};

use crate::block::Compression;
use crate::canonical::{Field, ReadValue, SampleHash};
use crate::content::Part;
use crate::cut::Weight;
use crate::error::{Error, Result};
use crate::samples::Samples;

/// A column whose values have this many bytes on average is heavy, and gets a track of its own.
pub const HEAVY_BYTES: u64 = 512;
/// Each track has a shard open while it is written, so only the heaviest columns get one.
pub const MOST_SEPARATE: usize = 16;

/// What the blocks of a track hold.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Holds {
    /// The columns of its part that have no track of their own.
    #[default]
    Rest,
    /// One column.
    Column(String),
    /// The sample hashes of its part.
    Hashes,
}

/// A track, apart from its rows. The default is the only track of format 1.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Role {
    /// 0 for the first part, and then the added ones.
    pub part: usize,
    /// Which values of that part.
    pub holds: Holds,
    /// Whether its blocks are cut small.
    pub light: bool,
    /// How its blocks were made, unless by default. Whoever makes some of them again can then do the same.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub made_with: Option<BlockOptions>,
}

/// The options that decide the bytes of blocks.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct BlockOptions {
    /// The least logical bytes of a block.
    pub block_size: u64,
    /// Whether blocks are compressed.
    compressed: bool,
    /// The zstd level, if one was chosen.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    level: Option<i32>,
}

impl BlockOptions {
    /// The options of blocks of this size and `compression`.
    pub fn new(block_size: u64, compression: Compression) -> Self {
        let level = if let Compression::Level(level) = compression { Some(level) } else { None };
        Self { block_size, compressed: compression != Compression::None, level }
    }

    /// How blocks are compressed.
    pub fn compression(&self) -> Compression {
        if self.compressed {
            self.level.map_or(Compression::Default, Compression::Level)
        } else {
            Compression::None
        }
    }
}

/// Some columns of consecutive rows.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Track {
    /// What it holds.
    #[serde(flatten)]
    pub role: Role,
    /// Its first row.
    pub first: u64,
    /// How many rows it has.
    pub count: u64,
    /// The summed stored bytes of its spans.
    pub stored_bytes: u64,
}

impl Track {
    /// A track that starts at the row `first`, and has no row yet.
    pub fn new(role: Role, first: u64) -> Self {
        Self { role, first, count: 0, stored_bytes: 0 }
    }

    /// Its rows.
    pub fn rows(&self) -> Range<u64> {
        self.first..self.first.saturating_add(self.count)
    }
}

/// A column that has a track of its own.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Separate {
    /// The column's name.
    pub name: String,
    /// Whether it was only asked for, and is not heavy.
    pub light: bool,
}

/// How a writer divides samples: into parts that are hashed, and into tracks that are stored.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Layout {
    /// The columns of each added part.
    pub parts: Vec<Vec<String>>,
    /// Sorted by name.
    pub separate: Vec<Separate>,
    /// Whether the samples are columns that will lie beside those of a dataset.
    pub is_added: bool,
    /// Whether large values are stored in chunks. If not, they stay in their rows.
    #[serde(default)]
    pub has_chunks: bool,
}

/// Samples, as a [`Layout`] divides them.
pub struct Measured {
    /// For each part, the hash of each sample.
    pub hashes: Vec<Vec<SampleHash>>,
    /// For each of [`Layout::roles`], what each sample weighs there.
    pub weights: Vec<Vec<Weight>>,
}

impl Layout {
    /// The layout of the rows that end at `end`, in a version with these `tracks` and `parts`.
    pub fn of(tracks: &[Track], parts: &[Part], end: u64) -> Self {
        let last = tracks.iter().filter(|track| track.rows().end == end);
        let mut separate = Vec::from_iter(last.filter_map(|track| match &track.role.holds {
            Holds::Column(name) => Some(Separate { name: name.clone(), light: track.role.light }),
            _ => None,
        }));
        separate.sort();
        separate.dedup_by(|a, b| a.name == b.name);
        let parts = parts.iter().map(|part| part.columns.clone()).collect();
        Self { parts, has_chunks: !separate.is_empty(), separate, is_added: false }
    }

    /// The part that `column` belongs to.
    pub fn part_of(&self, column: &str) -> usize {
        self.parts.iter().position(|names| names.iter().any(|name| name == column)).map_or(0, |at| at + 1)
    }

    /// Whether a track in this `role` holds `column`.
    pub fn holds(&self, role: &Role, column: &str) -> bool {
        match &role.holds {
            Holds::Rest => {
                self.part_of(column) == role.part && self.separate.iter().all(|own| own.name != column)
            }
            Holds::Column(name) => name == column,
            Holds::Hashes => false,
        }
    }

    /// The tracks that a writer makes.
    pub fn roles(&self) -> Vec<Role> {
        let mut roles = Vec::new();
        for part in 0..=self.parts.len() {
            let own = || self.separate.iter().filter(|column| self.part_of(&column.name) == part);
            let role = |holds, light| Role { part, holds, light, made_with: None };
            let has_heavy = own().any(|column| !column.light);
            roles.push(role(Holds::Rest, has_heavy || self.is_added || part > 0));
            roles.extend(own().map(|own| role(Holds::Column(own.name.clone()), own.light)));
            // Without them, the id of a subset would take reading the heavy columns.
            if has_heavy {
                roles.push(role(Holds::Hashes, true));
            }
        }
        roles
    }

    /// Hashes and weighs `samples` in one pass over their values.
    pub fn measure<E: From<Error>>(&self, samples: &Samples, read: ReadValue<E>) -> Result<Measured, E> {
        let roles = self.roles();
        if roles == [Role::default()] {
            let hashes = samples.hash_reading(read)?;
            return Ok(Measured {
                weights: vec![hashes.iter().map(Weight::from).collect()],
                hashes: vec![hashes],
            });
        }
        let (mut hashes, mut weights) = (Vec::new(), vec![vec![Weight::EMPTY; samples.len()]; roles.len()]);
        for part in 0..=self.parts.len() {
            let own = samples.project(|name| self.part_of(name) == part);
            let track_of = |name: &str| roles.iter().position(|role| self.holds(role, name)).unwrap_or(0);
            let tracks = Vec::from_iter(own.columns().map(|(column, _)| track_of(&column.name)));
            hashes.push(own.hash_with(|field| weights[tracks[field.column]][field.row].add(&field), read)?);
        }
        for (role, weights) in roles.iter().zip(&mut weights).filter(|(role, _)| role.holds == Holds::Hashes)
        {
            *weights = hashes[role.part].iter().map(Weight::of_hash).collect();
        }
        Ok(Measured { hashes, weights })
    }

    /// Gives a track to each heavy column of `first`, and to each of `asked`.
    pub fn choose(&mut self, first: &ColumnSizes, finds_heavy: bool, asked: &[String]) {
        let mut heavy =
            Vec::from_iter(first.bytes.iter().filter(|(_, size)| **size >= HEAVY_BYTES * first.rows.max(1)));
        heavy.sort_by_key(|(name, size)| (std::cmp::Reverse(**size), *name));
        let found = heavy.iter().map(|(name, _)| *name).take(if finds_heavy { MOST_SEPARATE } else { 0 });
        for name in found.chain(asked) {
            if self.separate.iter().all(|own| own.name != *name) {
                self.separate
                    .push(Separate { name: name.clone(), light: heavy.iter().all(|own| own.0 != name) });
            }
        }
        self.separate.sort();
    }
}

/// How many bytes each column has in the first samples of a run.
#[derive(Clone, Default)]
pub struct ColumnSizes {
    bytes: HashMap<String, u64>,
    rows: u64,
}

impl ColumnSizes {
    /// Counts more samples.
    pub fn add(&mut self, samples: &Samples) -> Result<()> {
        let mut sizes = vec![0; samples.columns().len()];
        samples
            .hash_with::<Error>(|field: Field| sizes[field.column] += field.size, &mut |_, _, _| Ok(()))?;
        for ((column, _), size) in samples.columns().zip(sizes) {
            *self.bytes.entry(column.name.clone()).or_default() += size;
        }
        self.rows += samples.len() as u64;
        Ok(())
    }
}
