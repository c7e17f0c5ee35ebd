//! Which shards have parity, and the files that hold it.

use serde::{Deserialize, Serialize};

use super::pages::{Item, Pager, samples_of};
use super::{Page, PageFile, Shard};
use crate::erasure::ALIGNMENT;
use crate::error::{Result, require};
use crate::hash::Hash;

/// The folder of the parity files.
pub const PARITY_FOLDER: &str = "parity";
/// The most parity files of a group.
pub const MOST_PARITY_FILES: u8 = 8;
/// The most shards of a group.
pub const MOST_GROUP_SHARDS: u8 = 128;
/// So many of the largest groups fit into a page.
const PAGE_GROUPS: usize = 32;
const KEY_DIGITS: usize = 32;

/// How much parity a dataset has.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Scheme {
    /// How many parity files each group has.
    pub files: u8,
    /// The most shards of a group.
    pub group: u8,
}

/// The parity of a dataset. It covers shards of any version.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Parity {
    /// What new groups are made with.
    #[serde(flatten)]
    pub scheme: Scheme,
    /// The summed sizes of the parity files.
    pub stored_bytes: u64,
    /// The pages of its groups.
    pub groups: Vec<Page>,
}

impl Parity {
    /// The parity that consists of `groups`, and the files of its pages.
    pub fn new(scheme: Scheme, groups: &[Group]) -> (Self, Vec<PageFile>) {
        let mut pager = Pager::default();
        let pages = groups.chunks(PAGE_GROUPS).flat_map(|groups| pager.list(groups, false)).collect();
        let sizes = groups.iter().flat_map(Group::files).map(|file| file.size);
        (Self { scheme, stored_bytes: sizes.fold(0, u64::saturating_add), groups: pages }, pager.files)
    }

    /// How many shards it covers.
    pub fn shards(&self) -> u64 {
        samples_of(&self.groups).unwrap_or(u64::MAX)
    }

    /// The paths of its pages.
    pub fn page_files(&self) -> impl Iterator<Item = String> {
        self.groups.iter().map(Page::file::<Vec<Group>>)
    }

    pub(super) fn check(&self) -> Result<()> {
        check_counts(self.scheme.group.into(), self.scheme.files.into())?;
        self.groups.iter().try_for_each(Page::check)
    }
}

fn check_counts(shards: usize, files: usize) -> Result<()> {
    let fits =
        (1..=MOST_GROUP_SHARDS.into()).contains(&shards) && (1..=MOST_PARITY_FILES.into()).contains(&files);
    require(fits, "a parity group has an impossible number of files")
}

/// Shards and their parity files. As many of all these may be lost as there are parity files.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Group {
    /// Their order is part of the code.
    pub shards: Vec<Shard>,
    /// The hash of each parity file.
    pub hashes: Vec<Hash>,
}

/// A file of a [`Group`].
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct GroupFile {
    /// Its path within the dataset.
    pub path: String,
    /// Its length.
    pub size: u64,
    /// The hash of the whole file.
    pub hash: Hash,
}

impl Group {
    /// The length of each parity file of `shards`.
    pub fn file_size(shards: &[Shard]) -> u64 {
        shards.iter().map(|shard| shard.size).max().unwrap_or(0).next_multiple_of(ALIGNMENT)
    }

    /// What the names of the parity files start with, if `shards` have so many `files`.
    pub fn key(shards: &[Shard], files: usize) -> String {
        let hashes = shards.iter().flat_map(|shard| shard.hash.0);
        Hash::of(&Vec::from_iter(hashes.chain((files as u64).to_le_bytes()))).to_string()[..KEY_DIGITS].into()
    }

    /// The paths of those files.
    pub fn paths(shards: &[Shard], files: usize) -> Vec<String> {
        let key = Self::key(shards, files);
        (0..files).map(|number| format!("{PARITY_FOLDER}/{key}-{number}.parity")).collect()
    }

    /// Whether `path` is one that [`Self::paths`] may give.
    pub fn is_path(path: &str) -> bool {
        let name = path.strip_prefix(PARITY_FOLDER).and_then(|name| name.strip_prefix('/'));
        name.and_then(|name| name.strip_suffix(".parity")?.split_once('-')).is_some_and(|(key, number)| {
            key.len() == KEY_DIGITS
                && key.bytes().all(|byte| byte.is_ascii_hexdigit())
                && number.parse::<u8>().is_ok()
        })
    }

    /// Its parity files.
    pub fn files(&self) -> impl Iterator<Item = GroupFile> {
        let (paths, size) = (Self::paths(&self.shards, self.hashes.len()), Self::file_size(&self.shards));
        paths.into_iter().zip(&self.hashes).map(move |(path, hash)| GroupFile { path, size, hash: *hash })
    }

    /// Its shards, and then its parity files.
    pub fn all_files(&self) -> impl Iterator<Item = GroupFile> {
        let file = |shard: &Shard| GroupFile { path: shard.file(), size: shard.size, hash: shard.hash };
        self.shards.iter().map(file).chain(self.files())
    }
}

impl Item for Group {
    fn samples(&self) -> u64 {
        self.shards.len() as u64
    }

    fn check(&self) -> Result<()> {
        check_counts(self.shards.len(), self.hashes.len())?;
        self.shards.iter().try_for_each(Shard::check)
    }
}
