//! Where one stage leaves its files for the next.

use std::collections::HashMap;
use std::fs::File;
use std::hash::{BuildHasher, RandomState};
use std::io::Write;
use std::ops::Range;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};

use serde::{Deserialize, Serialize};
use shardctl_format::Hash;

use crate::base::error::{Error, Result};
use crate::base::parallel::Pending;
use crate::base::process::lock;
use crate::storage::{NewFile, Store, missing};

const BUFFER_BYTES: usize = 256 << 10;

/// A folder for files without a name, which are gone however the process ends.
#[derive(Clone)]
pub(crate) struct Scratch(pub Arc<PathBuf>);

impl Scratch {
    pub fn folder(&self) -> &Path {
        &self.0
    }

    pub fn file(&self) -> Result<File> {
        tempfile::tempfile_in(self.folder()).map_err(|error| self.failed(error))
    }

    pub fn failed(&self, error: std::io::Error) -> Error {
        Error::environment(format!("cannot use the scratch folder: {error}"))
            .at(self.folder().display())
            .with_help("--scratch names another folder")
    }
}

type OpenFiles = Arc<Mutex<HashMap<String, Arc<File>>>>;

/// Files that are written once and then read in ranges.
#[derive(Clone)]
pub(crate) enum WorkFiles {
    /// For this process alone.
    Private(Scratch, OpenFiles),
    /// For every task: a store, and how the names start in it.
    Shared(Arc<dyn Store>, Arc<str>),
}

impl WorkFiles {
    pub fn private(scratch: &Scratch) -> Self {
        Self::Private(scratch.clone(), Arc::default())
    }

    pub fn create(&self) -> Result<WorkFileWriter> {
        let sink = match self {
            Self::Private(scratch, files) => Sink::Private(scratch.file()?, scratch.clone(), files.clone()),
            Self::Shared(store, prefix) => Sink::Shared(store.create()?, prefix.clone()),
        };
        let hasher = blake3::Hasher::new();
        Ok(WorkFileWriter { sink, buffer: Vec::new(), flushed: 0, section_start: 0, hasher })
    }

    /// Starts to read exactly `range` of a file.
    pub fn fetch(&self, name: &str, range: Range<u64>) -> Pending<bytes::Bytes> {
        match self {
            Self::Shared(store, prefix) => {
                let (store, name) = (store.clone(), format!("{prefix}{name}"));
                let fetch = store.fetch(&name, range);
                Pending::new(async move {
                    fetch.await.map_err(|error| match store.stat(&name) {
                        Ok(None) => Error::conflict("an intermediate file is gone, as after a `gc`")
                            .at(store.locate(&name))
                            .with_help("run every stage again"),
                        _ => error,
                    })
                })
            }
            Self::Private(scratch, files) => {
                let (scratch, file) = (scratch.clone(), lock(files).get(name).cloned());
                Pending::new(async move {
                    let file = file.ok_or_else(|| missing(scratch.folder().display().to_string()))?;
                    let mut bytes = vec![0; usize::try_from(range.end - range.start).unwrap_or_default()];
                    file.read_exact_at(&mut bytes, range.start).map_err(|error| scratch.failed(error))?;
                    Ok(bytes.into())
                })
            }
        }
    }

    /// Frees a file that this process no longer needs. A shared one stays, for a task that is rerun.
    pub fn release(&self, name: &str) {
        if let Self::Private(_, files) = self {
            lock(files).remove(name);
        }
    }

    pub fn damaged(&self, name: &str) -> Error {
        let place = match self {
            Self::Private(scratch, _) => scratch.folder().display().to_string(),
            Self::Shared(store, prefix) => store.locate(&format!("{prefix}{name}")),
        };
        Error::data("an intermediate file is damaged").at(place).with_help("run every stage again")
    }
}

/// A range of a work file with its own checksum. It is always read from its start to its end.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub(crate) struct Section {
    pub start: u64,
    pub end: u64,
    pub checksum: u64,
}

pub(crate) fn checksum(hasher: &blake3::Hasher) -> u64 {
    u64::from_le_bytes(Hash::from(hasher.finalize()).bytes_at(0))
}

enum Sink {
    Private(File, Scratch, OpenFiles),
    Shared(Box<dyn NewFile>, Arc<str>),
}

pub(crate) struct WorkFileWriter {
    sink: Sink,
    buffer: Vec<u8>,
    flushed: u64,
    section_start: u64,
    hasher: blake3::Hasher,
}

impl WorkFileWriter {
    pub fn position(&self) -> u64 {
        self.flushed + self.buffer.len() as u64
    }

    pub fn write(&mut self, bytes: &[u8]) -> Result<()> {
        self.buffer.extend_from_slice(bytes);
        if self.buffer.len() >= BUFFER_BYTES { self.flush() } else { Ok(()) }
    }

    pub fn push<const N: usize>(&mut self, record: [u64; N]) -> Result<()> {
        self.write(record.map(u64::to_le_bytes).as_flattened())
    }

    fn flush(&mut self) -> Result<()> {
        self.hasher.update(&self.buffer);
        self.flushed = self.position();
        match &mut self.sink {
            Sink::Private(file, scratch, _) => {
                file.write_all(&self.buffer).map_err(|error| scratch.failed(error))?;
            }
            Sink::Shared(file, _) => file.write(bytes::Bytes::copy_from_slice(&self.buffer))?,
        }
        self.buffer.clear();
        Ok(())
    }

    /// What was written since the last section ended, unless that is nothing.
    pub fn end_section(&mut self) -> Result<Option<Section>> {
        if self.position() == self.section_start {
            return Ok(None);
        }
        self.flush()?;
        let start = std::mem::replace(&mut self.section_start, self.flushed);
        let checksum = checksum(&std::mem::take(&mut self.hasher));
        Ok(Some(Section { start, end: self.flushed, checksum }))
    }

    /// Gives the file's name. It is random, so that two runs of one task never overwrite each other.
    pub fn finish(mut self) -> Result<String> {
        self.end_section()?;
        let name = format!("{:016x}.data", RandomState::new().hash_one(std::process::id()));
        match self.sink {
            _ if self.flushed == 0 => {}
            Sink::Private(file, _, files) => drop(lock(&files).insert(name.clone(), Arc::new(file))),
            Sink::Shared(file, prefix) => file.finish(&format!("{prefix}{name}"))?,
        }
        Ok(name)
    }
}
