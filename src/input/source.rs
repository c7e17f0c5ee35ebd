//! The bytes of one input file.

use std::fs::{self, File};
use std::io::{self, Cursor, Read, Seek};
use std::ops::Range;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Mutex, PoisonError};

use bytes::Bytes;
use shardctl_format::Hash;

use super::remote::RemoteFile;
use crate::base::error::{At, Error, Result};
use crate::storage::read_range;

/// How much of a file's start its format is told from.
pub(super) const HEAD_BYTES: u64 = 64 << 10;

pub(super) type Stream = Box<dyn Read + Send>;

/// Turns a stream into another, as a decompressor does.
type Filter = Box<dyn Fn(Stream) -> io::Result<Stream> + Send + Sync>;

#[derive(Clone)]
pub(super) struct Source {
    pub name: Arc<str>,
    origin: Arc<Origin>,
}

enum Origin {
    File {
        path: PathBuf,
        size: u64,
        stamp: Option<Hash>,
    },
    Remote {
        file: RemoteFile,
        stamp: Option<Hash>,
    },
    /// What was read of it to detect its format, and the rest until somebody takes it.
    Pipe {
        head: Bytes,
        rest: Mutex<Option<Stream>>,
    },
    /// A pipe's bytes in a temporary file that has no name, so that not even a kill leaves it behind.
    Spooled {
        file: Arc<File>,
        size: u64,
    },
    /// What a filter makes of a source that is not a pipe.
    Filtered {
        stored: Source,
        filter: Filter,
    },
}

/// Changes whenever the file may have.
pub(super) fn stamp_of(path: &Path, file: &fs::Metadata) -> Result<Hash> {
    // The change time cannot be set back, as the modification time can.
    let times = [file.mtime(), file.mtime_nsec(), file.ctime(), file.ctime_nsec()].map(i64::to_le_bytes);
    let absolute = std::path::absolute(path).at(path.display())?;
    Ok(Hash::of(&[times.as_flattened(), &file.len().to_le_bytes(), absolute.as_os_str().as_bytes()].concat()))
}

impl Source {
    pub fn file(path: PathBuf, size: u64, stamp: Option<Hash>) -> Self {
        Self { name: path.display().to_string().into(), origin: Arc::new(Origin::File { path, size, stamp }) }
    }

    pub fn remote(name: String, file: RemoteFile, stamp: Option<Hash>) -> Self {
        Self { name: name.into(), origin: Arc::new(Origin::Remote { file, stamp }) }
    }

    pub fn pipe(name: &str, mut stream: Stream) -> Result<Self> {
        let head = read_head(&mut stream).at(name)?;
        Ok(Self {
            name: name.into(),
            origin: Arc::new(Origin::Pipe { head, rest: Mutex::new(Some(stream)) }),
        })
    }

    /// What `filter` makes of these bytes.
    pub fn filtered(
        self,
        filter: impl Fn(Stream) -> io::Result<Stream> + Send + Sync + 'static,
    ) -> Result<Self> {
        if self.is_pipe() {
            return Self::pipe(&self.name, filter(self.stream(0)?).at(&self.name)?);
        }
        let name = self.name.clone();
        Ok(Self { name, origin: Arc::new(Origin::Filtered { stored: self, filter: Box::new(filter) }) })
    }

    pub fn is_remote(&self) -> bool {
        matches!(*self.origin, Origin::Remote { .. })
    }

    /// Whether it can be read only once.
    pub fn is_pipe(&self) -> bool {
        matches!(*self.origin, Origin::Pipe { .. })
    }

    /// Its length, if any part of it can be read at any time.
    pub fn size(&self) -> Option<u64> {
        match *self.origin {
            Origin::File { size, .. } | Origin::Spooled { size, .. } => Some(size),
            Origin::Remote { ref file, .. } => Some(file.size()),
            Origin::Pipe { .. } | Origin::Filtered { .. } => None,
        }
    }

    /// Its length before any filter.
    pub fn stored_size(&self) -> Option<u64> {
        match &*self.origin {
            Origin::Filtered { stored, .. } => stored.stored_size(),
            _ => self.size(),
        }
    }

    /// Changes whenever its bytes may have.
    pub fn stamp(&self) -> Option<Hash> {
        match &*self.origin {
            Origin::File { stamp, .. } | Origin::Remote { stamp, .. } => *stamp,
            Origin::Filtered { stored, .. } => stored.stamp(),
            Origin::Pipe { .. } | Origin::Spooled { .. } => None,
        }
    }

    /// Its first [`HEAD_BYTES`].
    pub fn head(&self) -> Result<Bytes> {
        match &*self.origin {
            Origin::Pipe { head, .. } => Ok(head.clone()),
            _ => {
                let probe = |stored: &Self| match &*stored.origin {
                    Origin::Remote { file, .. } => Ok(file.probe()),
                    _ => stored.stream(0),
                };
                read_head(&mut self.through_filters(&probe)?).at(&self.name)
            }
        }
    }

    /// Exactly `range` of a source that has a [size](Self::size).
    pub fn read_at(&self, range: Range<u64>) -> Result<Bytes> {
        match &*self.origin {
            Origin::File { path, .. } => read_range(path, range),
            Origin::Remote { file, .. } => file.read_at(range).at(&self.name),
            Origin::Spooled { .. } => {
                let (mut bytes, length) = (Vec::new(), range.end.saturating_sub(range.start));
                if self.stream(range.start)?.take(length).read_to_end(&mut bytes)? as u64 != length {
                    return Err(cut_short(format!("before byte {}", range.end)).at(&self.name));
                }
                Ok(bytes.into())
            }
            Origin::Pipe { .. } | Origin::Filtered { .. } => {
                Err(Error::usage("a stream can only be read from front to back").at(&self.name))
            }
        }
    }

    /// Its bytes from `start` on, which is 0 unless it has a [size](Self::size).
    pub fn stream(&self, start: u64) -> Result<Stream> {
        match &*self.origin {
            Origin::File { path, .. } => {
                let mut file = File::open(path).at(&self.name)?;
                file.seek(io::SeekFrom::Start(start)).at(&self.name)?;
                Ok(Box::new(file))
            }
            Origin::Spooled { file, .. } => Ok(Box::new(SharedFile { file: file.clone(), position: start })),
            Origin::Remote { file, .. } => Ok(file.stream(start)),
            Origin::Pipe { head, rest } => {
                let rest = rest.lock().unwrap_or_else(PoisonError::into_inner).take();
                let rest = rest.ok_or_else(|| Error::usage("a pipe can only be read once").at(&self.name))?;
                Ok(Box::new(Cursor::new(head.clone()).chain(rest)))
            }
            Origin::Filtered { .. } => self.through_filters(&|stored| stored.stream(0)),
        }
    }

    /// All its bytes, and a meter of the [stored](Self::stored_size) ones that have been read.
    pub fn metered(&self) -> Result<(Stream, Meter)> {
        let meter = Meter::default();
        let stream =
            self.through_filters(&|stored| Ok(Box::new(Metered(stored.stream(0)?, meter.clone()))))?;
        Ok((stream, meter))
    }

    fn through_filters(&self, open: &dyn Fn(&Self) -> Result<Stream>) -> Result<Stream> {
        match &*self.origin {
            Origin::Filtered { stored, filter } => filter(stored.through_filters(open)?).at(&self.name),
            _ => open(self),
        }
    }

    /// The same bytes in a source that has a [size](Self::size).
    pub fn seekable(self) -> Result<Self> {
        if self.size().is_some() {
            return Ok(self);
        }
        let mut file = tempfile::tempfile().at(std::env::temp_dir().display())?;
        let size = io::copy(&mut self.stream(0)?, &mut file).at(&self.name)?;
        Ok(Self { origin: Arc::new(Origin::Spooled { file: Arc::new(file), size }), ..self })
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

struct SharedFile {
    file: Arc<File>,
    position: u64,
}

impl Read for SharedFile {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let read = std::os::unix::fs::FileExt::read_at(&*self.file, buffer, self.position)?;
        self.position += read as u64;
        Ok(read)
    }
}

#[derive(Clone, Default)]
pub(super) struct Meter(Arc<AtomicU64>);

impl Meter {
    /// The bytes that were read since the last call.
    pub fn take(&self) -> u64 {
        self.0.swap(0, Ordering::Relaxed)
    }
}

struct Metered(Stream, Meter);

impl Read for Metered {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let read = self.0.read(buffer)?;
        self.1.0.fetch_add(read as u64, Ordering::Relaxed);
        Ok(read)
    }
}
