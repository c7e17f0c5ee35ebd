//! What may follow the `@` in the location of a dataset: a version's number, the start of its hash, or a name.

use std::ffi::OsStr;
use std::fmt;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use shardctl_format::Hash;
use shardctl_format::manifest::{CURRENT_FILE, SHORTEST_HASH, check_name};

use crate::storage::{self, Context};

/// Which version is meant.
pub(crate) enum Suffix {
    Number(u64),
    /// Its first digits.
    Hash(String),
    Name(String),
}

impl Suffix {
    pub fn parse(text: &str) -> Option<Self> {
        let is_hexadecimal = text.bytes().all(|byte| byte.is_ascii_hexdigit());
        match text.parse() {
            _ if is_hexadecimal && text.len() >= SHORTEST_HASH => Some(Self::Hash(text.to_ascii_lowercase())),
            Ok(number) if is_hexadecimal => Some(Self::Number(number)),
            _ => check_name(text).is_ok().then(|| Self::Name(text.to_owned())),
        }
    }

    pub fn number(&self) -> Option<u64> {
        if let Self::Number(number) = self { Some(*number) } else { None }
    }

    pub(super) fn is_start_of(&self, hash: &Hash) -> bool {
        matches!(self, Self::Hash(digits) if hash.to_string().starts_with(digits))
    }
}

impl fmt::Display for Suffix {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Number(number) => number.fmt(f),
            Self::Hash(text) | Self::Name(text) => f.write_str(text),
        }
    }
}

/// What `location` looks like: a root and a suffix. Only [`resolve`] can tell whether a name is one.
pub(crate) fn split(location: &OsStr) -> Option<(&OsStr, Suffix)> {
    let at = memchr::memrchr(b'@', location.as_bytes())?;
    let (root, text) =
        (OsStr::from_bytes(&location.as_bytes()[..at]), str::from_utf8(&location.as_bytes()[at + 1..]).ok()?);
    if storage::takes_revision(root) {
        return None;
    }
    // In `s3://PROFILE@BUCKET` it is the bucket that follows.
    let has_path = !storage::is_url(root) || memchr::memchr_iter(b'/', root.as_bytes()).count() > 2;
    let suffix = Suffix::parse(text).filter(|suffix| has_path || !matches!(suffix, Suffix::Name(_)))?;
    // A folder may have such a name of its own.
    (!Path::new(location).is_dir()).then_some((root, suffix))
}

/// The root of the dataset at `location`, and the version that it asks for.
///
/// A name is one only if the root holds a dataset and `location` does not.
pub(crate) fn resolve<'a>(location: &'a OsStr, context: &Context) -> (&'a OsStr, Option<Suffix>) {
    // Some servers refuse a request for a file that they do not have.
    let holds_dataset = |root| {
        storage::open(root, context).is_ok_and(|store| matches!(store.stat(CURRENT_FILE), Ok(Some(_))))
    };
    match split(location) {
        Some((root, Suffix::Name(_))) if holds_dataset(location) || !holds_dataset(root) => (location, None),
        Some((root, suffix)) => (root, Some(suffix)),
        None => (location, None),
    }
}
