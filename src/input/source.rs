//! The bytes of one input file.

use std::fs::{self, File};
use std::io::{self, Cursor, Read, Seek};
use std::ops::Range;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, PoisonError};

use bytes::Bytes;
use shardctl_format::Hash;

use crate::error::{At, Error, Result};
use crate::store::read_range;

/// How much of a file's start its format is told from.
const HEAD_BYTES: u64 = 4096;

pub(super) type Stream = Box<dyn Read + Send>;

#[derive(Clone)]
pub(super) struct Source {
    pub name: Arc<str>,
    origin: Arc<Origin>,
}

enum Origin {
    File {
        path: PathBuf,
        size: u64,
        stamp: Hash,
    },
    /// What was read of it to detect its format, and the rest until somebody takes it.
    Pipe {
        head: Bytes,
        rest: Mutex<Option<Stream>>,
    },
    /// A pipe's bytes in a temporary file, for a format that is not read from front to back.
    Spooled {
        file: tempfile::TempPath,
        size: u64,
    },
}

impl Source {
    pub fn local(path: &Path) -> Result<Self> {
        let name: Arc<str> = path.display().to_string().into();
        let file = fs::metadata(path).at(&name)?;
        if !file.is_file() {
            return Self::pipe(&name, Box::new(File::open(path).at(&name)?));
        }
        // The change time cannot be set back, as the modification time can.
        let times = [file.mtime(), file.mtime_nsec(), file.ctime(), file.ctime_nsec()].map(i64::to_le_bytes);
        let absolute = std::path::absolute(path).at(&name)?;
        let stamp = Hash::of(
            &[times.as_flattened(), &file.len().to_le_bytes(), absolute.as_os_str().as_bytes()].concat(),
        );
        Ok(Self { name, origin: Arc::new(Origin::File { path: path.into(), size: file.len(), stamp }) })
    }

    pub fn pipe(name: &str, mut stream: Stream) -> Result<Self> {
        let mut head = Vec::new();
        stream.by_ref().take(HEAD_BYTES).read_to_end(&mut head).at(name)?;
        Ok(Self {
            name: name.into(),
            origin: Arc::new(Origin::Pipe { head: head.into(), rest: Mutex::new(Some(stream)) }),
        })
    }

    /// Its length, if any part of it can be read at any time.
    pub fn size(&self) -> Option<u64> {
        match *self.origin {
            Origin::File { size, .. } | Origin::Spooled { size, .. } => Some(size),
            Origin::Pipe { .. } => None,
        }
    }

    /// Changes whenever its bytes may have.
    pub fn stamp(&self) -> Option<Hash> {
        match *self.origin {
            Origin::File { stamp, .. } => Some(stamp),
            Origin::Pipe { .. } | Origin::Spooled { .. } => None,
        }
    }

    /// Its first few kilobytes.
    pub fn head(&self) -> Result<Bytes> {
        match &*self.origin {
            Origin::Pipe { head, .. } => Ok(head.clone()),
            _ => self.read_at(0..HEAD_BYTES.min(self.size().unwrap_or_default())),
        }
    }

    /// Exactly `range` of a source that has a [size](Self::size).
    pub fn read_at(&self, range: Range<u64>) -> Result<Bytes> {
        match &*self.origin {
            Origin::File { path, .. } => read_range(path, range),
            Origin::Spooled { file, .. } => read_range(file, range),
            Origin::Pipe { .. } => {
                Err(Error::usage("a pipe can only be read from front to back").at(&self.name))
            }
        }
    }

    /// Its bytes from `start` on, which for a pipe is 0.
    pub fn stream(&self, start: u64) -> Result<Stream> {
        let path: &Path = match &*self.origin {
            Origin::File { path, .. } => path,
            Origin::Spooled { file, .. } => file,
            Origin::Pipe { head, rest } => {
                let rest = rest.lock().unwrap_or_else(PoisonError::into_inner).take();
                let rest = rest.ok_or_else(|| Error::usage("a pipe can only be read once").at(&self.name))?;
                return Ok(Box::new(Cursor::new(head.clone()).chain(rest)));
            }
        };
        let mut file = File::open(path).at(&self.name)?;
        file.seek(io::SeekFrom::Start(start)).at(&self.name)?;
        Ok(Box::new(file))
    }

    /// The same bytes in a source that has a [size](Self::size).
    pub fn seekable(self) -> Result<Self> {
        if self.size().is_some() {
            return Ok(self);
        }
        let mut file = tempfile::NamedTempFile::new().at(std::env::temp_dir().display())?;
        let size = io::copy(&mut self.stream(0)?, &mut file).at(&self.name)?;
        Ok(Self { origin: Arc::new(Origin::Spooled { file: file.into_temp_path(), size }), ..self })
    }
}
