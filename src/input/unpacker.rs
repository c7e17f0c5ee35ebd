//! Decompressing a file on a thread that does nothing else, since no other thread can share that work.

use std::io::{self, BufRead, Cursor, Read};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::mpsc::{Receiver, sync_channel};

use super::source::{Source, Stream};
use crate::base::batch::CHUNK_BYTES;
use crate::base::error::{Error, Result};
use crate::base::panics::catch_bugs;
use crate::base::parallel::spawn_thread;

/// How many segments may wait for the reader.
const BACKLOG: usize = 2;

/// The next bytes of the stream.
#[derive(Default)]
struct Segment {
    bytes: Cursor<Vec<u8>>,
    /// The stored bytes that they were made from.
    stored_bytes: u64,
    /// The error that the stream gave after them.
    failure: Option<Error>,
}

struct Unpacked {
    segments: Receiver<Segment>,
    current: Segment,
    count: Arc<AtomicU64>,
}

/// As [`Source::counted_stream`] from the start, with the stream read ahead on a thread of its own.
///
/// Bytes are counted as they are delivered, so the count does not depend on how far ahead that thread is.
pub(super) fn start(source: &Source, count: Arc<AtomicU64>) -> Result<Stream> {
    let (stored, (sender, segments)) = (Arc::new(AtomicU64::new(0)), sync_channel(BACKLOG));
    let mut stream = source.counted_stream(0, stored.clone())?;
    spawn_thread("shardctl-unpack", move || {
        loop {
            let mut bytes = Vec::with_capacity(usize::try_from(CHUNK_BYTES).unwrap_or_default());
            let failure = catch_bugs(|| Ok((&mut stream).take(CHUNK_BYTES).read_to_end(&mut bytes)?)).err();
            let is_last = failure.is_some() || (bytes.len() as u64) < CHUNK_BYTES;
            let stored_bytes = stored.swap(0, Ordering::Relaxed);
            if sender.send(Segment { bytes: Cursor::new(bytes), stored_bytes, failure }).is_err() || is_last {
                return;
            }
        }
    })?;
    Ok(Box::new(Unpacked { segments, current: Segment::default(), count }))
}

impl Read for Unpacked {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        while self.current.bytes.fill_buf()?.is_empty() {
            if let Some(error) = &self.current.failure {
                return Err(error.clone().into());
            }
            let Ok(next) = self.segments.recv() else { return Ok(0) };
            self.count.fetch_add(next.stored_bytes, Ordering::Relaxed);
            self.current = next;
        }
        self.current.bytes.read(buffer)
    }
}
