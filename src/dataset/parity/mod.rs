//! A dataset's parity as readers see it: the list of groups, and bytes that are rebuilt from them.

mod intact;
mod recovery;

pub(super) use recovery::Recovery;
use shardctl_format::manifest::{Group, Page, Parity};

use super::pages;
use crate::base::error::{Error, Result, damage};
use crate::base::parallel::look_ahead;
use crate::storage::Store;

/// A stripe of all files of a group has about this many bytes at most.
const STRIPE_BYTES: u64 = 16 << 20;

/// The groups of a parity, as far as their pages can be read.
#[derive(Default)]
pub(crate) struct Groups {
    pub groups: Vec<Group>,
    /// The other pages, by their paths.
    pub damaged_pages: Vec<(String, Error)>,
}

impl Groups {
    pub fn read(store: &dyn Store, parity: Option<&Parity>) -> Result<Self> {
        Self::of_pages(store, parity.map_or(&[], |parity| &parity.groups))
    }

    pub fn of_pages(store: &dyn Store, pages: &[Page]) -> Result<Self> {
        let mut all = Self::default();
        for page in read_pages(store, pages) {
            match page? {
                (_, Ok(groups)) => all.groups.extend(groups),
                (file, Err(error)) => all.damaged_pages.push((file, error)),
            }
        }
        Ok(all)
    }
}

/// The path of each page, with its groups or with its damage.
fn read_pages(
    store: &dyn Store,
    listed: &[Page],
) -> impl Iterator<Item = Result<(String, Result<Vec<Group>>)>> {
    let reads = listed.iter().map(move |page| Ok((page.size, pages::read::<Vec<Group>>(store, *page))));
    let pages = look_ahead(store.tuning().look_ahead, reads).zip(listed);
    pages.map(|(read, page)| Ok((page.file::<Vec<Group>>(), damage(read?.wait())?)))
}

/// How much to read at once from each file of a group of so many `shards`. It is a power of two.
pub(crate) fn stripe_bytes(store: &dyn Store, shards: usize) -> u64 {
    let request = 1 << (store.tuning().job_bytes / 4).ilog2();
    (STRIPE_BYTES / shards.next_power_of_two() as u64).min(request)
}
