//! A version's place among the others, and the names and the parity that it keeps.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::{Manifest, PAGES_FOLDER, Parity};
use crate::error::{Error, Result, require};
use crate::hash::Hash;

/// From this many digits on, what follows an `@` is the start of a hash.
pub const SHORTEST_HASH: usize = 8;
/// The extension of a manifest that a name points at.
pub const NAMED_EXTENSION: &str = "manifest";
const LONGEST_NAME: usize = 100;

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
    /// Whether it differs from the version before it only in its names or its parity.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub names_only: bool,
}

/// What a name points at.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Named {
    /// The hash of its manifest.
    pub hash: Hash,
    /// Its dataset id.
    pub id: Hash,
    /// How many samples it has.
    pub samples: u64,
}

/// The names of a dataset.
pub type Names = BTreeMap<String, Named>;

/// The file that holds the manifest with this hash, if a name points at it.
pub fn named_file(hash: &Hash) -> String {
    format!("{PAGES_FOLDER}/{hash}.{NAMED_EXTENSION}")
}

impl From<&Manifest> for Named {
    fn from(manifest: &Manifest) -> Self {
        Self { hash: manifest.hash(), id: manifest.id(), samples: manifest.content().samples() }
    }
}

/// Fails unless `name` can follow an `@` and mean nothing else there.
pub fn check_name(name: &str) -> Result<()> {
    let refuse = |why: &str| Err(Error::Unsupported(format!("`{name}` cannot be a name: {why}")));
    let is_allowed = |character: char| character.is_ascii_alphanumeric() || "._-".contains(character);
    if name.len() > LONGEST_NAME || !name.starts_with(char::is_alphanumeric) || !name.chars().all(is_allowed)
    {
        refuse(&format!(
            "it has up to {LONGEST_NAME} of A-Z a-z 0-9 . _ -, and starts with a letter or a digit"
        ))
    } else if name.bytes().all(|byte| byte.is_ascii_digit()) {
        refuse("it looks like the number of a version")
    } else if name.len() >= SHORTEST_HASH && name.bytes().all(|byte| byte.is_ascii_hexdigit()) {
        refuse("it looks like the hash of a version")
    } else {
        Ok(())
    }
}

/// Where a version stands among the versions of its dataset.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct History {
    /// Its number, from 1.
    pub version: u64,
    /// The hash of the manifest that it replaced.
    pub parent: Option<Hash>,
    /// The earlier versions that were kept when it was published, oldest first. In a manifest that has been
    /// made, the oldest may lie in pages: see [`Manifest::versions`].
    pub(super) earlier: Vec<Version>,
    /// If it changed only names or parity: the hash of the latest manifest that did more.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub same_as: Option<Hash>,
    /// The names.
    #[serde(default, skip_serializing_if = "Names::is_empty")]
    pub names: Names,
    /// The parity of the dataset, which each version takes over from the one before.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub parity: Option<Parity>,
}

impl History {
    /// For a manifest that is not in the line of versions, such as one that a name points at.
    pub fn alone(version: u64) -> Self {
        Self { version, parent: None, earlier: Vec::new(), same_as: None, names: Names::new(), parity: None }
    }

    /// The history of the version that replaces `current`, whose [`Manifest::versions`] are `versions`.
    pub fn after(current: &Manifest, versions: Vec<Version>) -> Self {
        Self {
            version: current.history().version.saturating_add(1),
            parent: Some(current.hash()),
            earlier: versions,
            same_as: None,
            names: current.history().names.clone(),
            parity: current.history().parity.clone(),
        }
    }

    pub(super) fn check(&self, paged: &[Version]) -> Result<()> {
        let numbers = paged.iter().chain(&self.earlier).map(|earlier| earlier.version);
        let all = [0].into_iter().chain(numbers).chain([self.version]);
        require(all.is_sorted_by(|a, b| a < b), "the versions are out of order")?;
        self.parity.iter().try_for_each(Parity::check)?;
        require(self.names.keys().all(|name| check_name(name).is_ok()), "it has a name that is not allowed")
    }
}
