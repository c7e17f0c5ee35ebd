//! A source as the parquet crate reads it.
//!
//! The crate turns a failed read into text, and a lost connection would then look like a damaged file.
//! So the first failure is kept here.

use std::io::{self, BufReader, Read};
use std::sync::{Arc, OnceLock};

use bytes::Bytes;
use parquet::errors::ParquetError;
use parquet::file::reader::{ChunkReader, Length};

use crate::base::error::{Error, ErrorKind, Result};
use crate::base::panics::catch_bad_data;
use crate::input::source::{Source, Stream};

#[derive(Clone)]
pub(super) struct Chunks {
    source: Source,
    failure: Arc<OnceLock<Error>>,
}

impl Chunks {
    pub fn new(source: Source) -> Self {
        Self { source, failure: Arc::default() }
    }

    /// Runs the crate's decoder. If it fails after a read did, the error is that of the read.
    pub fn decode<T>(&self, work: impl FnOnce() -> Result<T>) -> Result<T> {
        catch_bad_data(work).map_err(|error| self.failure.get().cloned().unwrap_or(error))
    }

    fn keep(&self, error: impl Into<Error>) -> io::Error {
        self.failure.get_or_init(|| error.into()).clone().into()
    }
}

impl Length for Chunks {
    fn len(&self) -> u64 {
        self.source.size().unwrap_or_default()
    }
}

impl ChunkReader for Chunks {
    type T = BufReader<ChunkStream>;

    fn get_read(&self, start: u64) -> Result<Self::T, ParquetError> {
        let stream = self.source.stream(start).map_err(|error| self.keep(error))?;
        Ok(BufReader::new(ChunkStream { stream, chunks: self.clone() }))
    }

    fn get_bytes(&self, start: u64, length: usize) -> Result<Bytes, ParquetError> {
        Ok(self
            .source
            .read_at(start..start.saturating_add(length as u64))
            .map_err(|error| self.keep(error))?)
    }
}

pub(super) struct ChunkStream {
    stream: Stream,
    chunks: Chunks,
}

impl Read for ChunkStream {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.stream.read(buffer).map_err(|error| self.chunks.keep(error))
    }
}

impl From<ParquetError> for Error {
    fn from(error: ParquetError) -> Self {
        match error {
            ParquetError::External(cause) => Self::data(&cause).with_source(cause),
            other => Self::wrap(ErrorKind::Data, other),
        }
    }
}
