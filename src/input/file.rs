//! What the formats share that are one file, read from front to back.

use std::io::{self, BufRead, BufReader, Read};
use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use super::source::{Source, Stream, cut_short};
use super::{Contents, Decoded, Input, InputOptions, OnError, lazy, unpacker};
use crate::base::batch::CHUNK_BYTES;
use crate::base::error::{Error, Result};
use crate::base::parallel::Job;

const BUFFER_BYTES: usize = 64 << 10;
/// A declared length is trusted this far. Beyond it, memory grows as the bytes arrive.
const MOST_RESERVED: u64 = 4 << 20;

/// The records of a text file are named as `file:12`, and others as `file: row 12`.
pub(super) const LINE: &str = "line";

/// The input of one file. `record` is what a message calls its records.
pub(super) fn input(
    source: Source,
    record: &'static str,
    open: impl Fn(&Source, &Arc<InputOptions>) -> Result<Contents> + Send + Sync + 'static,
) -> Input {
    let name = source.name.clone();
    Input {
        name: name.clone(),
        size: source.stored_size,
        fingerprint: source.fingerprint,
        place: Arc::new(move |number| match record {
            LINE => format!("{name}:{}", number + 1),
            _ => format!("{name}: {record} {}", number + 1),
        }),
        open: Arc::new(move |options| open(&source, options)),
        is_scanned: false,
        attached: None,
    }
}

/// Cuts a file into chunks on one thread, so that many can decode them.
pub(super) trait Splitter: Send + 'static {
    /// The job that decodes the next chunk. `None` at the end of the file.
    fn next_job(&mut self) -> Result<Option<Job<Decoded>>>;
}

/// The input of a file that is read by the splitter that `open` makes.
pub(super) fn sequential<S: Splitter>(
    source: Source,
    record: &'static str,
    open: impl Fn(Reader) -> Result<S> + Clone + Send + Sync + 'static,
) -> Input {
    // A small file is over before threads of its own would pay.
    let is_long = source.stored_size.is_none_or(|size| size > CHUNK_BYTES);
    let input = input(source, record, move |source, options| {
        let (source, options, open) = (source.clone(), options.clone(), open.clone());
        Ok(Contents::of(lazy(move || {
            let unreported = Arc::new(AtomicU64::new(0));
            let mut splitter = open(match is_long && source.size().is_none() {
                true => Reader::new(unpacker::start(&source, unreported.clone())?, source.name, options),
                false => Reader::of(source, unreported.clone(), options)?,
            })?;
            let jobs = std::iter::from_fn(move || splitter.next_job().transpose());
            // The last job accounts for the bytes after the last record.
            Ok(jobs.chain([Ok(Job::new(0, || Ok(Decoded::default())))]).map(move |job| {
                let input_bytes = unreported.swap(0, Ordering::Relaxed);
                Ok(job?.and_then(move |decoded| Ok(Decoded { input_bytes, ..decoded })))
            }))
        })))
    });
    Input { is_scanned: is_long, ..input }
}

/// A stream that knows its position, and allocates no more than it holds.
pub(super) struct Reader {
    stream: BufReader<Stream>,
    pub position: u64,
    pub name: Arc<str>,
    pub options: Arc<InputOptions>,
    /// If the stream can be opened at any place: its source, and the count of the bytes that were passed.
    seekable: Option<(Source, Arc<AtomicU64>)>,
}

impl Reader {
    pub fn new(stream: Stream, name: Arc<str>, options: Arc<InputOptions>) -> Self {
        Self {
            stream: BufReader::with_capacity(BUFFER_BYTES, stream),
            position: 0,
            name,
            options,
            seekable: None,
        }
    }

    /// A reader of `source` that can jump if the source lets it. It adds to `count` the stored bytes that it passes.
    pub fn of(source: Source, count: Arc<AtomicU64>, options: Arc<InputOptions>) -> Result<Self> {
        let reader = Self::new(source.counted_stream(0, count.clone())?, source.name.clone(), options);
        Ok(Self { seekable: source.size().is_some().then_some((source, count)), ..reader })
    }

    /// The job that decodes a chunk of `bytes` bytes with this reader's options.
    pub fn job(
        &self,
        bytes: usize,
        decode: impl FnOnce(&InputOptions) -> Result<Decoded> + Send + 'static,
    ) -> Job<Decoded> {
        let options = self.options.clone();
        Job::new(bytes as u64, move || decode(&options))
    }

    pub fn at_end(&mut self) -> Result<bool> {
        Ok(self.stream.fill_buf()?.is_empty())
    }

    /// Appends up to `length` bytes to `out`. Says whether there were that many.
    pub fn append_some(&mut self, length: u64, out: &mut Vec<u8>) -> Result<bool> {
        out.reserve(usize::try_from(length.min(MOST_RESERVED)).unwrap_or_default());
        let read = self.stream.by_ref().take(length).read_to_end(out)? as u64;
        self.position += read;
        Ok(read == length)
    }

    /// Appends the next `length` bytes, which belong to `what`, to `out`.
    pub fn append(&mut self, length: u64, out: &mut Vec<u8>, what: &str) -> Result<()> {
        if self.append_some(length, out)? { Ok(()) } else { Err(self.ended_inside(what)) }
    }

    /// As [`Self::append`], for a whole record. Gives where it lies, or `None` if it is too long to read.
    pub fn record(&mut self, length: u64, out: &mut Vec<u8>, what: &str) -> Result<Option<Range<usize>>> {
        let start = out.len();
        if length <= self.options.longest_record() {
            self.append(length, out, what)?;
            return Ok(Some(start..out.len()));
        }
        if !self.give_up() {
            self.skip(length, what)?;
        }
        Ok(None)
    }

    pub fn array<const N: usize>(&mut self, what: &str) -> Result<[u8; N]> {
        let mut bytes = [0; N];
        match self.read_exact(&mut bytes) {
            Err(error) if error.kind() == io::ErrorKind::UnexpectedEof => Err(self.ended_inside(what)),
            read => Ok(read.map(|()| bytes)?),
        }
    }

    pub fn skip(&mut self, length: u64, what: &str) -> Result<()> {
        let skipped = io::copy(&mut self.take(length), &mut io::sink())?;
        if skipped == length { Ok(()) } else { Err(self.ended_inside(what)) }
    }

    /// Whether what it passes can be read later.
    pub fn can_jump(&self) -> bool {
        self.seekable.is_some()
    }

    /// As [`Self::skip`] without reading, if it [can](Self::can_jump). Gives the source that has those bytes.
    pub fn jump(&mut self, length: u64, what: &str) -> Result<Source> {
        let (source, count) = self.seekable.clone().expect("the caller has asked whether it can jump");
        let (end, size) = (self.position.saturating_add(length), source.size().unwrap_or_default());
        self.position = end.min(size);
        if end > size {
            return Err(self.ended_inside(what));
        }
        // What is in the buffer has been counted.
        count.fetch_add(length.saturating_sub(self.stream.buffer().len() as u64), Ordering::Relaxed);
        self.stream = BufReader::with_capacity(BUFFER_BYTES, source.counted_stream(end, count)?);
        Ok(source)
    }

    /// Stops reading at a record that is too long, if that will end the command anyway. Says whether it did.
    pub fn give_up(&mut self) -> bool {
        let gives_up = self.options.on_error == OnError::Fail;
        if gives_up {
            self.stream = BufReader::new(Box::new(GivenUp));
        }
        gives_up
    }

    fn ended_inside(&self, what: &str) -> Error {
        cut_short(format!("inside {what}, after {} bytes", self.position))
    }
}

/// Every read of it fails, so that the rest of a record can never pass for the next.
struct GivenUp;

impl Read for GivenUp {
    fn read(&mut self, _: &mut [u8]) -> io::Result<usize> {
        Err(io::Error::other("reading stopped at a sample that is over the size limit"))
    }
}

impl Read for Reader {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let read = self.stream.read(buffer)?;
        self.position += read as u64;
        Ok(read)
    }
}
