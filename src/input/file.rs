//! What the formats share that are one file, read from front to back.

use std::io::{self, BufRead, BufReader, Read};
use std::sync::Arc;

use shardctl_format::Hash;

use super::source::{Source, Stream, cut_short};
use super::{Input, InputOptions, OnError, Part, Piece, lazy_part};
use crate::base::error::Result;
use crate::base::parallel::Job;

const BUFFER_BYTES: usize = 64 << 10;
/// A declared length is trusted this far. Beyond it, memory grows as the bytes arrive.
const MOST_RESERVED: u64 = 4 << 20;

/// What a message counts the records of a file in.
#[derive(Clone, Copy)]
pub(super) enum Unit {
    Line,
    Named(&'static str),
}

type Parts = dyn Fn(&Source, &Arc<InputOptions>) -> Result<Vec<Part>> + Send + Sync;

/// An input that is one file.
pub(super) struct File {
    source: Source,
    unit: Unit,
    parts: Box<Parts>,
    /// Stands for what another file says about its records.
    description: Option<Hash>,
}

impl File {
    pub fn input(
        source: Source,
        unit: Unit,
        parts: impl Fn(&Source, &Arc<InputOptions>) -> Result<Vec<Part>> + Send + Sync + 'static,
    ) -> Box<dyn Input> {
        Self::described(source, unit, None, parts)
    }

    pub fn described(
        source: Source,
        unit: Unit,
        description: Option<Hash>,
        parts: impl Fn(&Source, &Arc<InputOptions>) -> Result<Vec<Part>> + Send + Sync + 'static,
    ) -> Box<dyn Input> {
        Box::new(Self { source, unit, parts: Box::new(parts), description })
    }
}

impl Input for File {
    fn name(&self) -> &str {
        &self.source.name
    }

    fn size(&self) -> Option<u64> {
        self.source.stored_size()
    }

    fn stamp(&self) -> Option<Hash> {
        let stamp = self.source.stamp()?;
        Some(self.description.map_or(stamp, |description| Hash::of([stamp.0, description.0].as_flattened())))
    }

    fn place(&self, record: u64) -> String {
        match self.unit {
            Unit::Line => format!("{}:{}", self.source.name, record + 1),
            Unit::Named(unit) => format!("{}: {unit} {}", self.source.name, record + 1),
        }
    }

    fn parts(&self, options: &Arc<InputOptions>) -> Result<Vec<Part>> {
        (self.parts)(&self.source, options)
    }
}

/// The one part of a file that one thread splits into jobs. `open` gives what makes each next job.
pub(super) fn sequential<N>(
    source: &Source,
    open: impl FnOnce(Reader) -> Result<N> + Send + 'static,
) -> Vec<Part>
where
    N: FnMut() -> Result<Option<Job<Piece>>> + Send + 'static,
{
    let source = source.clone();
    vec![lazy_part(move || {
        let (stream, meter) = source.metered()?;
        let (mut next, mut ended) = (open(Reader::new(stream))?, false);
        Ok(std::iter::from_fn(move || {
            let job = match (!ended).then(&mut next)? {
                Ok(Some(job)) => job,
                Ok(None) => {
                    ended = true;
                    // It accounts for the bytes after the last record.
                    Job::new(0, || Ok(Piece::default()))
                }
                Err(error) => return Some(Err(error)),
            };
            let input_bytes = meter.take();
            Some(Ok(Job::new(job.weight, move || Ok(Piece { input_bytes, ..(job.run)()? }))))
        }))
    })]
}

/// A stream that knows its position, and allocates no more than it holds.
pub(super) struct Reader {
    stream: BufReader<Stream>,
    pub position: u64,
}

impl Reader {
    pub fn new(stream: Stream) -> Self {
        Self { stream: BufReader::with_capacity(BUFFER_BYTES, stream), position: 0 }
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

    /// After a record that is too long: reads no more if that ends the command anyway, and says whether.
    pub fn give_up(&mut self, options: &InputOptions) -> bool {
        let gives_up = options.on_error == OnError::Fail;
        if gives_up {
            self.stream = BufReader::new(Box::new(GivenUp));
        }
        gives_up
    }

    fn ended_inside(&self, what: &str) -> crate::Error {
        cut_short(format!("inside {what}, after {} bytes", self.position))
    }
}

/// It fails, so that the rest of a record can never pass for the next.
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
