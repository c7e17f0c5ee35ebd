//! Checking the files that are named by their hashes.

use shardctl_format::limits::MAX_MANIFEST_BYTES;
use shardctl_format::manifest::NAMED_EXTENSION;
use shardctl_format::{Hash, Manifest};

use crate::base::error::{Error, Result};
use crate::storage::{Store, missing};

/// The bytes of a page, or of a manifest that a name points at, if they have the hash that `file` is named by.
pub(super) fn read_checked(store: &dyn Store, file: &str) -> Result<bytes::Bytes> {
    let bytes = store.read(file, MAX_MANIFEST_BYTES)?.ok_or_else(|| missing(store.locate(file)))?.bytes;
    let hash = if file.ends_with(NAMED_EXTENSION) {
        Manifest::read(bytes.to_vec())?.hash()
    } else {
        Hash::of(&bytes)
    };
    if file.contains(&hash.to_string()) {
        Ok(bytes)
    } else {
        Err(Error::data("the page does not match its hash").at(store.locate(file)))
    }
}
