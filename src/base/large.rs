//! Values that are too large to hold. A [`Handle`] stands for each in its column, and its source reads it in turns.

use std::collections::HashMap;
use std::sync::{Arc, Mutex, Weak};

use arrow_array::BinaryArray;
use arrow_array::cast::AsArray;
use arrow_buffer::OffsetBuffer;
use bytes::Bytes;
use shardctl_format::limits::MAX_BLOCK_BYTES;
use shardctl_format::{Handle, SampleHash, Samples};

use super::error::{Error, Result};
use super::observer::{Observer, Unobserved};
use super::process::{PerProcess, lock};
use super::text::size;

/// A command that can stream holds no value of more bytes than this. Smaller ones are quicker read side by side.
pub(crate) const STREAMED_BYTES: u64 = 16 << 20;

/// The bytes of a value, a few megabytes at a time.
pub(crate) type Segments = Box<dyn Iterator<Item = Result<Bytes>>>;

/// Has the values of some handles. They can be read, any number of times, for as long as it lives.
pub(crate) trait Source: Send + Sync {
    /// It may be called on the pool, so it must not wait for other work there.
    fn read(self: Arc<Self>, key: [u64; 2]) -> Result<Segments>;
}

/// By their addresses, which no other source can get while they are listed.
fn sources() -> &'static Mutex<HashMap<u64, Weak<dyn Source>>> {
    static SOURCES: PerProcess<Mutex<HashMap<u64, Weak<dyn Source>>>> = PerProcess::new();
    SOURCES.get(Mutex::default)
}

/// What the handles of `source` know it by.
pub(crate) fn address<S: Source>(source: &Arc<S>) -> u64 {
    Arc::as_ptr(source).addr() as u64
}

/// The handle of the value that `source` has under `key`.
pub(crate) fn handle<S: Source + 'static>(source: &Arc<S>, key: [u64; 2], length: u64) -> Handle {
    let mut sources = lock(sources());
    if sources.insert(address(source), Arc::downgrade(source) as _).is_none() {
        sources.retain(|_, source| source.strong_count() > 0);
    }
    Handle { source: address(source), key, length }
}

/// Holding the result keeps the value readable.
pub(crate) fn source_of(handle: Handle) -> Arc<dyn Source> {
    let source = lock(sources()).get(&handle.source).and_then(Weak::upgrade);
    source.expect("whoever holds a handle keeps its source")
}

/// Gives `take` all bytes of the value, and fails unless they are as many as the handle says.
pub(crate) fn read(handle: Handle, mut take: impl FnMut(Bytes) -> Result<()>) -> Result<()> {
    let mut length = 0;
    for segment in source_of(handle).read(handle.key)? {
        take(segment.inspect(|segment| length += segment.len() as u64)?)?;
    }
    match length == handle.length {
        true => Ok(()),
        false => Err(Error::data(format!("a value has {length} bytes, and should have {}", handle.length))),
    }
}

/// The handles among `samples`, each with its row and column.
pub(crate) fn handles(samples: &Samples) -> impl Iterator<Item = (usize, &str, Handle)> {
    samples.large_cells().filter_map(|(row, column, cell)| Some((row, column, Handle::of(&cell)?)))
}

/// The hash of each of `samples`, which may hold handles.
pub(crate) fn hash(samples: &Samples) -> Result<Vec<SampleHash>> {
    hash_with_progress(samples, &Unobserved)
}

/// The same. `observer` is told of the bytes that are read for handles.
pub(crate) fn hash_with_progress(samples: &Samples, observer: &dyn Observer) -> Result<Vec<SampleHash>> {
    samples.hash_reading(&mut |_, handle, hasher| {
        read(handle, |segment| {
            hasher.update(&segment);
            observer.advance(segment.len() as u64);
            Ok(())
        })
    })
}

/// `cells` with the bytes in place of each handle.
pub(crate) fn inline(cells: &BinaryArray) -> Result<BinaryArray> {
    let lengths = cells.iter().map(|cell| cell.map_or(0, length));
    let total = lengths.clone().sum::<u64>();
    if total > MAX_BLOCK_BYTES.into() {
        let row = lengths.enumerate().max_by_key(|(_, length)| *length).map_or(0, |(row, _)| row);
        return Err(Error::bad_row(row, format!("a value of {} does not fit into a row", size(total))));
    }
    let mut bytes = Vec::with_capacity(usize::try_from(total).unwrap_or_default());
    for cell in cells.iter().flatten() {
        match Handle::of(cell) {
            Some(handle) => read(handle, |segment| {
                bytes.extend_from_slice(&segment);
                Ok(())
            })?,
            None => bytes.extend_from_slice(cell),
        }
    }
    let offsets =
        OffsetBuffer::from_lengths(lengths.map(|length| usize::try_from(length).unwrap_or_default()));
    Ok(BinaryArray::new(offsets, bytes.into(), arrow_array::Array::nulls(cells).cloned()))
}

/// `samples` with the bytes in place of each handle.
pub(crate) fn inline_all(samples: &Samples) -> Result<Samples> {
    let mut whole = samples.clone();
    for (column, array) in samples.columns() {
        if handles(samples).any(|(_, name, _)| name == column.name) {
            whole = whole.with_binary(&column.name, inline(array.as_binary())?);
        }
    }
    Ok(whole)
}

/// The bytes of the value that `cell` is, or stands for.
pub(crate) fn length(cell: &[u8]) -> u64 {
    Handle::of(cell).map_or(cell.len() as u64, |handle| handle.length)
}
