//! Noticing that a file was replaced between two of the ranges in which it is read.

use std::sync::OnceLock;
use std::time::{Duration, SystemTime};

use super::Listed;
use crate::base::error::{Error, Result};

/// A file that has to stay the one that was listed.
pub(crate) struct Pinned {
    pub listed: Listed,
    first: OnceLock<Served>,
}

/// What a server said of a file along with a range of it.
#[derive(Clone)]
pub(super) struct Served {
    pub file: Listed,
    /// Whether the bytes are gzip that the store would unpack for other readers, as GCS does.
    pub is_packed: bool,
}

/// Listings and answers differ in how they write a tag.
pub(super) fn bare_tag(tag: &str) -> &str {
    tag.trim_start_matches("W/").trim_matches('"')
}

fn tags_agree(one: &Listed, other: &Listed) -> bool {
    one.tag.as_ref().zip(other.tag.as_ref()).is_none_or(|(one, other)| bare_tag(one) == bare_tag(other))
}

impl Pinned {
    pub fn new(listed: Listed) -> Self {
        Self { listed, first: OnceLock::new() }
    }

    /// Whether the file's real content is what its fetched bytes unpack to.
    pub fn is_packed(&self) -> bool {
        self.first.get().is_some_and(|first| first.is_packed)
    }

    /// Fails unless `served` is the same file as with every other range.
    pub(super) fn check(&self, served: &Served) -> Result<()> {
        let (listed, now, first) = (&self.listed, &served.file, self.first.get_or_init(|| served.clone()));
        // Some stores list other tags than they serve, and then the time has to do.
        let apart = listed.modified.duration_since(now.modified).unwrap_or_else(|later| later.duration());
        let is_as_old = listed.modified != SystemTime::UNIX_EPOCH && apart < Duration::from_secs(1);
        let is_listed = now.size == listed.size && (tags_agree(listed, now) || is_as_old);
        if is_listed && tags_agree(&first.file, now) { Ok(()) } else { Err(changed()) }
    }
}

/// The error for an input that is no longer the file that a command started on.
pub(crate) fn changed() -> Error {
    Error::environment("the file changed while it was read")
        .with_help("run the command again when nothing writes to it")
}
