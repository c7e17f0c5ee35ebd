//! The one way in which a whole file, or a member of an archive, becomes a value.

use std::io::Read;
use std::sync::Arc;

use arrow_array::{ArrayRef, BinaryArray};
use arrow_buffer::{NullBuffer, OffsetBuffer};
use bytes::Bytes;

use super::InputOptions;
use super::discover::{Entry, Listing};
use super::file::Reader;
use super::source::{Source, cut_short};
use crate::base::batch::CHUNK_BYTES;
use crate::base::error::{At, Result};
use crate::base::large::{self, STREAMED_BYTES, Segments};
use crate::base::parallel::Pending;

const MEMBER: &str = "a member of the tar archive";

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
    /// A value of a binary column. If it is too large to hold, it becomes a handle.
    Binary,
    /// Text, JSON or a number, for which all of it has to be in memory. So has what can be read only once.
    Decoded,
}

/// The content of one file.
#[derive(Default)]
pub(super) struct Blob {
    bytes: Bytes,
    /// Set in place of the bytes, if they are too many to hold.
    unread: Option<Arc<Unread>>,
}

impl From<Bytes> for Blob {
    fn from(bytes: Bytes) -> Self {
        Self { bytes, unread: None }
    }
}

impl Blob {
    /// Empty if it is too large to hold.
    pub fn bytes(&self) -> &[u8] {
        &self.bytes
    }

    fn unread(source: Source, start: u64, size: u64) -> Self {
        Self { bytes: Bytes::new(), unread: Some(Arc::new(Unread { source, start, size })) }
    }
}

/// A stretch of a file that a handle stands for.
struct Unread {
    source: Source,
    start: u64,
    size: u64,
}

impl large::Source for Unread {
    fn read(self: Arc<Self>, _: [u64; 2]) -> Result<Segments> {
        let (mut stream, mut left) = (self.source.stream(self.start)?, self.size);
        // A stream that is all of its source is read to its end, where a decompressor checks its checksum.
        let mut is_whole = self.start == 0 && self.source.size().is_none();
        let mut next = move || {
            if left == 0 {
                let goes_on =
                    std::mem::take(&mut is_whole) && stream.read(&mut [0]).at(&self.source.name)? > 0;
                return Ok(goes_on.then(|| Bytes::from_static(&[0])));
            }
            let length = left.min(CHUNK_BYTES);
            let mut bytes = vec![0; usize::try_from(length).unwrap_or_default()];
            left -= length;
            match stream.read_exact(&mut bytes) {
                Err(error) if error.kind() == std::io::ErrorKind::UnexpectedEof => {
                    Err(cut_short("inside a value"))
                }
                read => read.map(|()| Some(bytes.into())).map_err(Into::into),
            }
            .at(&self.source.name)
        };
        Ok(Box::new(std::iter::from_fn(move || next().transpose())))
    }
}

/// How many bytes a file of `size` bytes counts for, in its sample and in a job.
pub(super) fn weight(size: u64, purpose: Purpose) -> u64 {
    if purpose == Purpose::Binary { size.min(STREAMED_BYTES) } else { size }
}

/// Starts to read a file of `size` bytes. A streamed one has been read when this returns.
///
/// A data error means that this file is at fault, and that the others may be fine.
pub(super) fn load(size: u64, origin: Origin, purpose: Purpose, options: &InputOptions) -> Pending<Blob> {
    let ready = |result| Pending::new(std::future::ready(result));
    let is_streamed = weight(size, purpose) < size;
    match origin {
        Origin::Streamed(reader) if is_streamed => {
            let start = reader.position;
            ready(reader.jump(size, MEMBER).map(|source| Blob::unread(source, start, size)))
        }
        Origin::Streamed(reader) => {
            let mut bytes = Vec::new();
            ready(reader.append(size, &mut bytes, MEMBER).map(|()| Bytes::from(bytes).into()))
        }
        Origin::Listed(..) if weight(size, purpose) > options.max_sample_size => {
            ready(Err(options.too_large()))
        }
        Origin::Listed(listing, file) => {
            // A handle needs the length of its value, which a packed file tells only at its end.
            match is_streamed.then(|| listing.is_packed(file)) {
                Some(Ok(false)) => return ready(Ok(Blob::unread(listing.source(file), 0, size))),
                Some(Err(error)) => return ready(Err(error)),
                Some(Ok(true)) | None => {}
            }
            let fetch = listing.fetch(file, options.max_sample_size);
            Pending::new(async { fetch.await.map(Blob::from) })
        }
    }
}

/// The bytes of a column. Its handles can be read for as long as any array shares them.
struct Cells {
    bytes: Vec<u8>,
    sources: Vec<Arc<Unread>>,
}

impl AsRef<[u8]> for Cells {
    fn as_ref(&self) -> &[u8] {
        &self.bytes
    }
}

/// The binary column of `blobs`.
pub(super) fn array(blobs: &[Option<&Blob>]) -> ArrayRef {
    let size = blobs.iter().flatten().map(|blob| blob.bytes.len()).sum();
    let (mut cells, mut lengths) =
        (Cells { bytes: Vec::with_capacity(size), sources: Vec::new() }, Vec::new());
    for blob in blobs {
        let start = cells.bytes.len();
        cells.bytes.extend_from_slice(blob.map_or(&[], Blob::bytes));
        if let Some(unread) = blob.and_then(|blob| blob.unread.as_ref()) {
            cells.bytes.extend(large::handle(unread, [0, 0], unread.size).to_cell());
            cells.sources.push(unread.clone());
        }
        lengths.push(cells.bytes.len() - start);
    }
    let nulls =
        Some(NullBuffer::from_iter(blobs.iter().map(Option::is_some))).filter(|nulls| nulls.null_count() > 0);
    Arc::new(BinaryArray::new(OffsetBuffer::from_lengths(lengths), Bytes::from_owner(cells).into(), nulls))
}
