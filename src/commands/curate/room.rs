//! Sharing out `--memory` among the things that a curating command sorts and keeps.

use std::sync::Arc;

use super::Curation;
use crate::base::error::Result;
use crate::storage::Context;
use crate::storage::scratch::sort::{Merge, Runs, Sorter};
use crate::storage::scratch::work_files::{Scratch, WorkFiles};
use crate::write::Spill;

/// No command holds more sorters and spills than this at once.
const SHARES: u64 = 5;

#[derive(Clone)]
pub(super) struct Room {
    scratch: Scratch,
    pub files: WorkFiles,
    /// One share.
    pub bytes: u64,
    pub context: Context,
}

impl Room {
    pub fn of(curation: &Curation) -> Self {
        let (scratch, context) =
            (Scratch(Arc::new(curation.options.scratch.clone())), curation.context().clone());
        Self {
            files: WorkFiles::private(&scratch),
            scratch,
            bytes: curation.options.memory / SHARES,
            context,
        }
    }

    pub fn sorter<const N: usize>(&self) -> Result<Sorter<N>> {
        Sorter::new(&self.files, 1, usize::try_from(self.bytes).unwrap_or(usize::MAX), &self.context.pool)
    }

    pub fn merge<const N: usize>(&self, runs: &Runs) -> Result<Merge<N>> {
        Merge::new(&self.files, [runs], usize::try_from(self.bytes / 4).unwrap_or(usize::MAX))
    }

    /// For rows that are read back in any order.
    pub fn spill(&self) -> Result<Spill> {
        Spill::new(&self.scratch, self.bytes.max(8 << 20))
    }

    /// For rows that are read back in the order in which they came.
    pub fn queue(&self) -> Result<Spill> {
        Spill::new(&self.scratch, 8 << 20)
    }
}
