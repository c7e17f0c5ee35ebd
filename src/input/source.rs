//! The bytes of one input file.

use std::fs::{self, File};
use std::io::{self, Cursor, Read};
use std::num::NonZeroU64;
use std::ops::Range;
use std::os::unix::fs::MetadataExt;
use std::path::PathBuf;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Mutex};

use bytes::Bytes;
use shardctl_format::Hash;
use xxhash_rust::xxh3::xxh3_64;

use super::remote::RemoteFile;
use crate::base::error::{At, Error, Result};
use crate::base::process::lock;
use crate::storage::{changed, read_range};

/// How much of a file's start its format is told from.
pub(super) const HEAD_BYTES: u64 = 64 << 10;

pub(super) type Stream = Box<dyn Read + Send>;

/// Turns a stream into another, as a decompressor does.
type Transform = Arc<dyn Fn(Stream) -> io::Result<Stream> + Send + Sync>;

#[derive(Clone)]
pub(super) struct Source {
    pub name: Arc<str>,
    /// Its length before any transform. `None` for a pipe.
    pub stored_size: Option<u64>,
    /// Changes whenever its bytes may have. `None` if that cannot be told.
    pub fingerprint: Option<Hash>,
    /// The second file, in a format that has two.
    pub companion: Option<Arc<Self>>,
    origin: Arc<Origin>,
    /// What the stored bytes go through, in order.
    transforms: Vec<Transform>,
}

enum Origin {
    File(LocalFile),
    Remote(RemoteFile),
    /// What was read of it to detect its format, and the rest until somebody takes it.
    Pipe {
        head: Bytes,
        rest: Mutex<Option<Stream>>,
    },
    /// A copy in a temporary file that has no name, so that not even a kill leaves it behind.
    Spooled(Arc<File>),
    /// Some of the bytes of a source that has a size.
    Slice(Source, Range<u64>),
}

/// Changes whenever the content at a path may have. It is short, since a listing has one for each file.
pub(super) fn short_fingerprint(facts: &[u8]) -> Option<NonZeroU64> {
    NonZeroU64::new(xxh3_64(facts) | 1)
}

pub(super) fn fingerprint_of(file: &fs::Metadata) -> Option<NonZeroU64> {
    // The change time cannot be set back, as the modification time can.
    let facts = [file.mtime(), file.mtime_nsec(), file.ctime(), file.ctime_nsec(), file.len().cast_signed()];
    short_fingerprint(facts.map(i64::to_le_bytes).as_flattened())
}

/// A file on this machine that has to stay as it was found.
#[derive(Clone)]
pub(super) struct LocalFile {
    pub path: PathBuf,
    pub fingerprint: Option<NonZeroU64>,
}

impl LocalFile {
    /// Called after a read, so that it vouches for the bytes of that read.
    fn check(&self, now: io::Result<fs::Metadata>) -> Result<()> {
        match now {
            Ok(now) if fingerprint_of(&now) == self.fingerprint => Ok(()),
            Err(error) if error.kind() != io::ErrorKind::NotFound => Err(error.into()),
            _ => Err(changed()),
        }
        .at(self.path.display())
    }

    pub fn read(&self, range: Range<u64>) -> Result<Bytes> {
        let bytes = read_range(&self.path, range);
        self.check(fs::metadata(&self.path)).and(bytes)
    }
}

impl Source {
    fn new(name: &str, origin: Origin, stored_size: Option<u64>, fingerprint: Option<Hash>) -> Self {
        Self {
            name: name.into(),
            stored_size,
            fingerprint,
            companion: None,
            origin: Arc::new(origin),
            transforms: Vec::new(),
        }
    }

    pub fn file(file: LocalFile, size: u64, fingerprint: Option<Hash>) -> Self {
        Self::new(&file.path.display().to_string(), Origin::File(file), Some(size), fingerprint)
    }

    /// `range` of a source that has a [size](Self::size), as a file of its own.
    pub fn slice(&self, name: &str, range: Range<u64>) -> Self {
        let fingerprint = self.fingerprint.map(|whole| super::hash_of(serde_json::json!([whole, range])));
        Self::new(
            name,
            Origin::Slice(self.clone(), range.clone()),
            Some(range.end - range.start),
            fingerprint,
        )
    }

    pub fn remote(name: String, file: RemoteFile, fingerprint: Option<Hash>) -> Self {
        let size = file.size();
        Self::new(&name, Origin::Remote(file), Some(size), fingerprint)
    }

    pub fn pipe(name: &str, mut stream: Stream) -> Result<Self> {
        let head = read_head(&mut stream).at(name)?;
        Ok(Self::new(name, Origin::Pipe { head, rest: Mutex::new(Some(stream)) }, None, None))
    }

    /// What `transform` makes of these bytes.
    pub fn transformed(
        self,
        transform: impl Fn(Stream) -> io::Result<Stream> + Send + Sync + 'static,
    ) -> Result<Self> {
        if self.is_pipe() {
            return Self::pipe(&self.name, transform(self.stream(0)?).at(&self.name)?);
        }
        Ok(self.with_transform(transform))
    }

    /// As [`Self::transformed`], for a source that is no pipe.
    pub fn with_transform(
        mut self,
        transform: impl Fn(Stream) -> io::Result<Stream> + Send + Sync + 'static,
    ) -> Self {
        self.transforms.push(Arc::new(transform));
        self
    }

    pub fn is_remote(&self) -> bool {
        matches!(*self.origin, Origin::Remote(_))
    }

    /// Whether it can be read only once.
    pub fn is_pipe(&self) -> bool {
        matches!(*self.origin, Origin::Pipe { .. })
    }

    /// Its length, if any part of it can be read at any time.
    pub fn size(&self) -> Option<u64> {
        self.stored_size.filter(|_| self.transforms.is_empty())
    }

    /// Its first [`HEAD_BYTES`].
    pub fn head(&self) -> Result<Bytes> {
        let stored = match &*self.origin {
            Origin::Pipe { head, .. } => return Ok(head.clone()),
            Origin::Remote(file) => file.probe(),
            _ => self.stored(0)?,
        };
        read_head(&mut self.transform(stored)?).at(&self.name)
    }

    /// Exactly `range` of a source that has a [size](Self::size).
    pub fn read_at(&self, range: Range<u64>) -> Result<Bytes> {
        assert!(self.size().is_some(), "a stream can only be read from front to back");
        match &*self.origin {
            Origin::File(file) => file.read(range),
            Origin::Remote(file) => file.read_at(range).at(&self.name),
            Origin::Slice(whole, own) if range.start <= range.end && range.end <= own.end - own.start => {
                whole.read_at(own.start + range.start..own.start + range.end)
            }
            _ => {
                let (mut bytes, length) = (Vec::new(), range.end.saturating_sub(range.start));
                if self.stored(range.start)?.take(length).read_to_end(&mut bytes)? as u64 != length {
                    return Err(cut_short(format!("before byte {}", range.end)).at(&self.name));
                }
                Ok(bytes.into())
            }
        }
    }

    /// Its bytes from `start` on, which is 0 unless it has a [size](Self::size).
    pub fn stream(&self, start: u64) -> Result<Stream> {
        self.transform(self.stored(start)?)
    }

    /// As [`Self::stream`]. It adds to `count` the stored bytes that it reads.
    pub fn counted_stream(&self, start: u64, count: Arc<AtomicU64>) -> Result<Stream> {
        self.transform(Box::new(Counted { stream: self.stored(start)?, count }))
    }

    fn stored(&self, start: u64) -> Result<Stream> {
        Ok(match &*self.origin {
            Origin::File(found) => {
                let file = File::open(&found.path).at(&self.name)?.into();
                Box::new(FileFrom { file, position: start, found: Some(found.clone()) })
            }
            Origin::Spooled(file) => Box::new(FileFrom { file: file.clone(), position: start, found: None }),
            Origin::Remote(file) => file.stream(start),
            Origin::Slice(whole, own) => {
                let start = own.start.saturating_add(start).min(own.end);
                Box::new(whole.stream(start)?.take(own.end - start))
            }
            Origin::Pipe { head, rest } => {
                let rest = lock(rest).take();
                let rest = rest.ok_or_else(|| Error::usage("a pipe can only be read once").at(&self.name))?;
                Box::new(Cursor::new(head.clone()).chain(rest))
            }
        })
    }

    fn transform(&self, stored: Stream) -> Result<Stream> {
        self.transforms.iter().try_fold(stored, |stream, transform| transform(stream)).at(&self.name)
    }

    /// The same bytes in a source that has a [size](Self::size).
    pub fn seekable(self) -> Result<Self> {
        if self.size().is_some() {
            return Ok(self);
        }
        self.spooled()
    }

    /// The same bytes on this machine, for a reader that jumps about in small steps.
    pub fn local_copy(self) -> Result<Self> {
        if self.is_remote() { self.spooled() } else { self.seekable() }
    }

    fn spooled(self) -> Result<Self> {
        let mut file = tempfile::tempfile().at(std::env::temp_dir().display())?;
        let size = io::copy(&mut self.stream(0)?, &mut file).at(&self.name)?;
        Ok(Self::new(&self.name, Origin::Spooled(Arc::new(file)), Some(size), None))
    }
}

/// The error for a file that ends at a place where it must not.
pub(super) fn cut_short(place: impl std::fmt::Display) -> Error {
    Error::data(format!("the file is cut short or damaged: it ends {place}")).with_help("fetch it again")
}

fn read_head(stream: &mut Stream) -> io::Result<Bytes> {
    let mut head = Vec::with_capacity(usize::try_from(HEAD_BYTES).unwrap_or_default());
    stream.take(HEAD_BYTES).read_to_end(&mut head)?;
    Ok(head.into())
}

/// A file from a position of its own, so that several readers can share it.
struct FileFrom {
    file: Arc<File>,
    position: u64,
    /// Absent for a copy of our own.
    found: Option<LocalFile>,
}

impl Read for FileFrom {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let read = std::os::unix::fs::FileExt::read_at(&*self.file, buffer, self.position)?;
        self.found.iter().try_for_each(|found| found.check(self.file.metadata()))?;
        self.position += read as u64;
        Ok(read)
    }
}

struct Counted {
    stream: Stream,
    count: Arc<AtomicU64>,
}

impl Read for Counted {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let read = self.stream.read(buffer)?;
        self.count.fetch_add(read as u64, Ordering::Relaxed);
        Ok(read)
    }
}
