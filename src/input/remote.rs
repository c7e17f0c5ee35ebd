//! Files in a bucket or on a web server, fetched in large ranges ahead of need.
//!
//! All remote files of a command form one sequence of ranges, so reading ahead goes on into the
//! next file. The readers of formats need not know of it.

use std::collections::{HashSet, VecDeque};
use std::io::{self, Read};
use std::ops::Range;
use std::sync::{Arc, Mutex};

use bytes::Bytes;
use futures::future::{FutureExt, Shared};

use super::source::{HEAD_BYTES, Stream, cut_short};
use crate::base::error::Result;
use crate::base::parallel::Pending;
use crate::base::process::lock;
use crate::storage::{Pinned, Store};

const RANGE_BYTES: u64 = 4 << 20;
/// How far to read ahead.
const AHEAD: Room = Room { bytes: 32 << 20, ranges: 64 };
/// How much is kept that is still to be read: enough for the columns of some Parquet row groups.
const UNREAD: Room = Room { bytes: 256 << 20, ranges: 512 };
/// How much is kept that has been read, for a reader that looks a little way back.
const READ: Room = Room { bytes: 16 << 20, ranges: 64 };

struct Room {
    bytes: u64,
    ranges: usize,
}

/// Which range of which file, each counted from 0.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
struct Key {
    file: usize,
    range: u64,
}

#[derive(Clone, Default)]
pub(super) struct ReadAhead(Arc<Mutex<State>>);

#[derive(Default)]
struct State {
    files: Vec<Arc<Object>>,
    /// The most recently used first.
    kept: VecDeque<FetchedRange>,
    /// The ranges that were fetched in this pass over the files. They are not fetched ahead again.
    requested: HashSet<Key>,
}

struct Object {
    store: Arc<dyn Store>,
    pinned: Arc<Pinned>,
    size: u64,
}

struct FetchedRange {
    key: Key,
    size: u64,
    /// How many bytes readers have taken from it.
    served: u64,
    bytes: Shared<Pending<Bytes>>,
}

#[derive(Clone)]
pub(super) struct RemoteFile {
    ahead: ReadAhead,
    number: usize,
    object: Arc<Object>,
}

impl ReadAhead {
    /// A file that will be read after those that were added before.
    pub fn add(&self, store: Arc<dyn Store>, pinned: Arc<Pinned>) -> RemoteFile {
        let (object, mut state) =
            (Arc::new(Object { store, size: pinned.listed.size, pinned }), lock(&self.0));
        state.files.push(object.clone());
        RemoteFile { ahead: self.clone(), number: state.files.len() - 1, object }
    }
}

impl State {
    fn bytes_of(&self, key: Key) -> Range<u64> {
        key.range * RANGE_BYTES..self.files[key.file].size.min((key.range + 1) * RANGE_BYTES)
    }

    fn start(&mut self, key: Key) -> FetchedRange {
        let (file, range) = (&self.files[key.file], self.bytes_of(key));
        let (size, bytes) = (range.end - range.start, file.store.fetch_pinned(&file.pinned, range).shared());
        self.requested.insert(key);
        FetchedRange { key, size, served: 0, bytes }
    }

    /// The range `key`, of which `length` bytes are about to be read.
    fn serve(&mut self, key: Key, length: u64) -> Shared<Pending<Bytes>> {
        let kept = self.kept.iter().position(|range| range.key == key).and_then(|at| self.kept.remove(at));
        let is_second_pass = key.range == 0
            && kept.as_ref().map_or(self.requested.contains(&key), |range| range.served >= range.size);
        if is_second_pass {
            self.requested = self.kept.iter().map(|range| range.key).chain([key]).collect();
        }
        let mut range = kept.unwrap_or_else(|| self.start(key));
        range.served += length;
        // A reader that takes little of a range is after a footer or a narrow column.
        if key.range == 0 || 2 * range.served >= range.size {
            self.read_ahead(key);
        }
        let bytes = range.bytes.clone();
        self.kept.push_front(range);
        let (mut unread, mut read) = (UNREAD, READ);
        self.kept.retain(|range| {
            let room = if range.served < range.size { &mut unread } else { &mut read };
            let fits = room.bytes >= range.size && room.ranges > 0;
            *room =
                Room { bytes: room.bytes.saturating_sub(range.size), ranges: room.ranges.saturating_sub(1) };
            fits
        });
        bytes
    }

    fn read_ahead(&mut self, mut key: Key) {
        let mut bytes = 0;
        for _ in 0..AHEAD.ranges {
            let ends_file = self.bytes_of(key).end == self.files[key.file].size;
            key = if ends_file {
                Key { file: key.file + 1, range: 0 }
            } else {
                Key { range: key.range + 1, ..key }
            };
            if key.file == self.files.len() || bytes >= AHEAD.bytes {
                return;
            }
            bytes += self.bytes_of(key).end - self.bytes_of(key).start;
            if !self.requested.contains(&key) {
                let range = self.start(key);
                self.kept.push_front(range);
            }
        }
    }
}

impl RemoteFile {
    pub fn size(&self) -> u64 {
        self.object.size
    }

    /// The start of `range`, as far as it lies in one fetched range.
    fn read_some(&self, range: Range<u64>) -> Result<Bytes> {
        let (number, start) = (range.start / RANGE_BYTES, range.start % RANGE_BYTES);
        let length = (range.end - range.start).min(RANGE_BYTES - start);
        let fetch = lock(&self.ahead.0).serve(Key { file: self.number, range: number }, length);
        let index = |offset| usize::try_from(offset).unwrap_or_default();
        Ok(futures_lite::future::block_on(fetch)?.slice(index(start)..index(start + length)))
    }

    pub fn read_at(&self, mut range: Range<u64>) -> Result<Bytes> {
        if range.end > self.size() {
            return Err(cut_short(format!("before byte {}", range.end)));
        }
        // A copy, since a slice would keep the whole fetched range in memory.
        let mut bytes =
            Vec::with_capacity(usize::try_from(range.end.saturating_sub(range.start)).unwrap_or_default());
        while !range.is_empty() {
            let some = self.read_some(range.clone())?;
            bytes.extend_from_slice(&some);
            range.start += some.len() as u64;
        }
        Ok(bytes.into())
    }

    pub fn stream(&self, position: u64) -> Stream {
        Box::new(RemoteStream { file: self.clone(), position, probed: None })
    }

    /// A stream for a look at the start. It fetches little, and nothing ahead.
    pub fn probe(&self) -> Stream {
        Box::new(RemoteStream { file: self.clone(), position: 0, probed: Some(Bytes::new()) })
    }
}

struct RemoteStream {
    file: RemoteFile,
    position: u64,
    /// What a probe has fetched and not yet delivered.
    probed: Option<Bytes>,
}

impl Read for RemoteStream {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let (object, start) = (&self.file.object, self.position);
        let up_to = |length: u64| start..object.size.min(start + length);
        let bytes = match &mut self.probed {
            _ if start >= object.size || buffer.is_empty() => return Ok(0),
            None => self.file.read_some(up_to(buffer.len() as u64))?,
            Some(probed) => {
                if probed.is_empty() {
                    *probed =
                        object.store.fetch_pinned(&object.pinned, up_to(HEAD_BYTES.max(3 * start))).wait()?;
                }
                probed.split_to(probed.len().min(buffer.len()))
            }
        };
        buffer[..bytes.len()].copy_from_slice(&bytes);
        self.position += bytes.len() as u64;
        Ok(bytes.len())
    }
}
