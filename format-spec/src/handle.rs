//! What stands in a binary column for a value that is too large to hold. It exists only in memory.

use std::hash::{BuildHasher, RandomState};
use std::sync::LazyLock;

/// A handle starts with these words. They are drawn by each process, so no input can pose as a handle.
static MARK: LazyLock<[u64; 2]> = LazyLock::new(|| [0, 1].map(|word| RandomState::new().hash_one(word)));

/// Says where a value can be read.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Handle {
    /// Who can read it, and which of their values it is. This crate gives them no meaning.
    pub source: u64,
    /// As above.
    pub key: [u64; 2],
    /// The bytes of the value.
    pub length: u64,
}

impl Handle {
    /// The cell that stands for the value.
    pub fn to_cell(self) -> Vec<u8> {
        let words = MARK.into_iter().chain([self.source, self.key[0], self.key[1], self.length]);
        words.flat_map(u64::to_le_bytes).collect()
    }

    /// The handle that `cell` is, unless it is a value.
    #[inline]
    pub fn of(cell: &[u8]) -> Option<Self> {
        let (words, []) = cell.as_chunks() else { return None };
        let [first, second, source, row, column, length] =
            <[_; 6]>::try_from(words).ok()?.map(u64::from_le_bytes);
        ([first, second] == *MARK).then_some(Self { source, key: [row, column], length })
    }
}
