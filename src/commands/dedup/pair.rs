//! Sample ids and the likeness of two samples, each packed into one 64-bit word for sorting.

use serde::{Serialize, Serializer};

const NUMBER_BITS: u32 = 43;
/// As many as an [`Id`] has room for.
pub(super) const MOST_TASKS: u32 = 1 << 20;

/// Names a sample by its task and its number there, since a task does not know how many samples
/// the others have. Ids are in sample order, and the references (the samples of `--against`) come before all others.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Id(pub u64);

impl Id {
    const INPUT: u64 = 1 << 63;

    pub fn first_input(task: usize) -> Self {
        Self(Self::INPUT | Self::first_reference(task).0)
    }

    pub fn first_reference(task: usize) -> Self {
        Self((task as u64) << NUMBER_BITS)
    }

    pub fn is_reference(self) -> bool {
        self.0 < Self::INPUT
    }

    pub fn task(self) -> usize {
        usize::try_from((self.0 & !Self::INPUT) >> NUMBER_BITS).unwrap_or_default()
    }

    /// Its number among the samples of its task.
    pub fn number(self) -> u64 {
        self.0 & ((1 << NUMBER_BITS) - 1)
    }
}

/// From 0 to 1, in millionths.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Similarity(u64);

impl Similarity {
    pub const FULL: Self = Self(1_000_000);

    pub fn of(part: usize, whole: usize) -> Self {
        Self(part as u64 * Self::FULL.0 / whole.max(1) as u64)
    }

    #[expect(clippy::cast_possible_truncation, reason = "a fraction is at most 1")]
    pub fn from_fraction(fraction: f64) -> Self {
        Self((fraction * Self::FULL.0 as f64).round().max(1.0) as u64)
    }

    pub fn fraction(self) -> f64 {
        self.0 as f64 / Self::FULL.0 as f64
    }

    /// How many of `whole` things are enough to reach it.
    pub fn share_of(self, whole: usize) -> usize {
        usize::try_from((whole as u64 * self.0).div_ceil(Self::FULL.0)).unwrap_or(whole)
    }

    /// Which twentieth it lies in. Only [`Self::FULL`] gives 20.
    pub fn twentieth(self) -> u64 {
        self.0 * 20 / Self::FULL.0
    }
}

impl Serialize for Similarity {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_f64(self.fraction())
    }
}

/// How a sample is like an earlier one.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "lowercase")]
pub(crate) enum Relation {
    /// It shares a run of words with a reference.
    Overlaps,
    Contains,
    Similar,
    Identical,
    /// All its text is passages of earlier samples.
    Emptied,
}

impl Relation {
    /// Whether the other sample is a reference that was found inside. Its id then has no task.
    pub(super) fn is_inside(self) -> bool {
        matches!(self, Self::Overlaps | Self::Contains)
    }
}

/// A confirmed likeness. The better one is the greater.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize)]
pub(crate) struct Likeness {
    pub similarity: Similarity,
    pub relation: Relation,
}

impl Likeness {
    pub const IDENTICAL: Self = Self { similarity: Similarity::FULL, relation: Relation::Identical };
    pub const EMPTIED: Self = Self { similarity: Similarity::FULL, relation: Relation::Emptied };

    pub fn to_word(self) -> u64 {
        self.similarity.0 << 3 | self.relation as u64
    }

    pub fn from_word(word: u64) -> Self {
        let relation = match word & 7 {
            0 => Relation::Overlaps,
            1 => Relation::Contains,
            2 => Relation::Similar,
            3 => Relation::Identical,
            _ => Relation::Emptied,
        };
        Self { similarity: Similarity(word >> 3), relation }
    }
}
