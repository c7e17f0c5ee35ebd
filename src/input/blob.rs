//! The one way in which a whole file, or a member of an archive, becomes a value.

use std::sync::Arc;

use arrow_array::ArrayRef;
use arrow_array::builder::BinaryBuilder;
use bytes::Bytes;

use super::InputOptions;
use super::discover::{Entry, Listing};
use super::file::Reader;
use crate::base::parallel::Pending;

/// Where the content of a file is read from.
pub(super) enum Origin<'a> {
    /// A file of a folder. [`Listing::source`] can open it again at any time.
    Listed(&'a Listing, &'a Entry),
    /// The next bytes of a tar archive, which are gone once the reader has moved on.
    Streamed(&'a mut Reader),
}

/// What a file's content becomes.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Purpose {
    /// A value of a binary column.
    Binary,
    /// Text, JSON or a number, for which all of it has to be in memory.
    Decoded,
}

/// The content of one file.
#[derive(Default)]
pub(super) struct Blob(Bytes);

impl Blob {
    pub fn bytes(&self) -> &[u8] {
        &self.0
    }
}

/// How many bytes a file of `size` bytes takes in its sample, and so in memory.
pub(super) fn weight(size: u64, _purpose: Purpose) -> u64 {
    size
}

/// Starts to read a file of `size` bytes. A streamed one has been read when this returns.
///
/// A data error means that this file is at fault, and that the others may be fine.
pub(super) fn load(size: u64, origin: Origin, purpose: Purpose, options: &InputOptions) -> Pending<Blob> {
    let ready = |result| Pending::new(std::future::ready(result));
    match origin {
        Origin::Streamed(reader) => {
            let mut bytes = Vec::new();
            ready(reader.append(size, &mut bytes, "a member of the tar archive").map(|()| Blob(bytes.into())))
        }
        Origin::Listed(..) if weight(size, purpose) > options.max_sample_size => {
            ready(Err(options.too_large()))
        }
        Origin::Listed(listing, file) => {
            let fetch = listing.fetch(file, options.max_sample_size);
            Pending::new(async { fetch.await.map(Blob) })
        }
    }
}

/// The binary column of `blobs`.
pub(super) fn array(blobs: &[Option<&Blob>]) -> ArrayRef {
    let size = blobs.iter().flatten().map(|blob| blob.0.len()).sum();
    let mut builder = BinaryBuilder::with_capacity(blobs.len(), size);
    blobs.iter().for_each(|blob| builder.append_option(blob.map(Blob::bytes)));
    Arc::new(builder.finish())
}
