//! Files in a bucket or on a web server, read in large chunks that are asked for ahead of need.
//!
//! All remote files of a command form one sequence of chunks, so reading ahead goes on into the
//! next file. Readers see ranges and streams, and need not know of it.

use std::collections::{HashSet, VecDeque};
use std::io::{self, Read};
use std::ops::Range;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use bytes::Bytes;
use futures::future::{FutureExt, Shared};

use super::source::{HEAD_BYTES, Stream, cut_short};
use crate::base::error::Result;
use crate::base::parallel::Pending;
use crate::storage::Store;

const CHUNK_BYTES: u64 = 4 << 20;
/// How far to read ahead, in bytes and in chunks.
const AHEAD: (u64, usize) = (32 << 20, 64);
/// How much is kept that is still to be read: enough for the columns of some Parquet row groups.
const UNREAD: (u64, usize) = (256 << 20, 512);
/// How much is kept that has been read, for a reader that looks a little way back.
const READ: (u64, usize) = (16 << 20, 64);

/// Which chunk of which file.
type Key = (usize, u64);

#[derive(Clone, Default)]
pub(super) struct ReadAhead(Arc<Mutex<State>>);

#[derive(Default)]
struct State {
    files: Vec<Arc<Object>>,
    /// The most recently used first.
    chunks: VecDeque<Chunk>,
    /// Those that are not fetched ahead again, since whoever wanted them has had them.
    requested: HashSet<Key>,
}

struct Object {
    store: Arc<dyn Store>,
    name: String,
    size: u64,
}

struct Chunk {
    key: Key,
    size: u64,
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
    pub fn add(&self, store: Arc<dyn Store>, name: String, size: u64) -> RemoteFile {
        let (object, mut state) = (Arc::new(Object { store, name, size }), self.lock());
        state.files.push(object.clone());
        RemoteFile { ahead: self.clone(), number: state.files.len() - 1, object }
    }

    fn lock(&self) -> MutexGuard<'_, State> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl State {
    fn range(&self, (file, chunk): Key) -> Range<u64> {
        chunk * CHUNK_BYTES..self.files[file].size.min((chunk + 1) * CHUNK_BYTES)
    }

    fn start(&mut self, key: Key) -> Chunk {
        let (file, range) = (&self.files[key.0], self.range(key));
        let (size, bytes) = (range.end - range.start, file.store.fetch(&file.name, range).shared());
        self.requested.insert(key);
        Chunk { key, size, served: 0, bytes }
    }

    /// The chunk `key`, of which `length` bytes are about to be read.
    fn serve(&mut self, key: Key, length: u64) -> Shared<Pending<Bytes>> {
        let held =
            self.chunks.iter().position(|chunk| chunk.key == key).and_then(|at| self.chunks.remove(at));
        let is_second_pass = key.1 == 0
            && held.as_ref().map_or(self.requested.contains(&key), |chunk| chunk.served >= chunk.size);
        if is_second_pass {
            self.requested = self.chunks.iter().map(|chunk| chunk.key).chain([key]).collect();
        }
        let mut chunk = held.unwrap_or_else(|| self.start(key));
        chunk.served += length;
        // A reader that takes little of a chunk is after a footer or a narrow column.
        if key.1 == 0 || 2 * chunk.served >= chunk.size {
            self.read_ahead(key);
        }
        let bytes = chunk.bytes.clone();
        self.chunks.push_front(chunk);
        let mut room = [UNREAD, READ];
        self.chunks.retain(|chunk| {
            let (bytes, count) = &mut room[usize::from(chunk.served >= chunk.size)];
            let fits = *bytes >= chunk.size && *count > 0;
            (*bytes, *count) = (bytes.saturating_sub(chunk.size), count.saturating_sub(1));
            fits
        });
        bytes
    }

    fn read_ahead(&mut self, mut key: Key) {
        let mut bytes = 0;
        for _ in 0..AHEAD.1 {
            key = if self.range(key).end < self.files[key.0].size {
                (key.0, key.1 + 1)
            } else {
                (key.0 + 1, 0)
            };
            if key.0 == self.files.len() || bytes >= AHEAD.0 {
                return;
            }
            bytes += self.range(key).end - self.range(key).start;
            if !self.requested.contains(&key) {
                let chunk = self.start(key);
                self.chunks.push_front(chunk);
            }
        }
    }
}

impl RemoteFile {
    pub fn size(&self) -> u64 {
        self.object.size
    }

    /// The start of `range`, as far as it lies in one chunk.
    fn read_some(&self, range: Range<u64>) -> Result<Bytes> {
        let (number, start) = (range.start / CHUNK_BYTES, range.start % CHUNK_BYTES);
        let length = (range.end - range.start).min(CHUNK_BYTES - start);
        let chunk = self.ahead.lock().serve((self.number, number), length);
        let index = |offset| usize::try_from(offset).unwrap_or_default();
        Ok(futures_lite::future::block_on(chunk)?.slice(index(start)..index(start + length)))
    }

    pub fn read_at(&self, mut range: Range<u64>) -> Result<Bytes> {
        if range.end > self.size() {
            return Err(cut_short(format!("before byte {}", range.end)));
        }
        // A copy, since a slice would keep its whole chunk in memory.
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
                    *probed = object.store.fetch(&object.name, up_to(HEAD_BYTES.max(3 * start))).wait()?;
                }
                probed.split_to(probed.len().min(buffer.len()))
            }
        };
        buffer[..bytes.len()].copy_from_slice(&bytes);
        self.position += bytes.len() as u64;
        Ok(bytes.len())
    }
}
