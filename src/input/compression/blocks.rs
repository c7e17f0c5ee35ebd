//! Snappy and LZ4, which compress blocks, in the containers that make a file of those.

use std::io::{self, BufRead, BufReader, Cursor, Read};

use lz4_flex::frame::FrameDecoder;

use crate::input::source::{Stream, cut_short};

/// More than Snappy can make of one byte.
const LARGEST_SNAPPY_RATIO: usize = 32;
/// The same for LZ4.
const LARGEST_LZ4_RATIO: usize = 256;

/// Decodes a block that holds at most so many bytes.
type Decode = fn(&[u8], usize) -> io::Result<Vec<u8>>;

pub(super) fn snappy(block: &[u8], most: usize) -> io::Result<Vec<u8>> {
    if snap::raw::decompress_len(block)? > most.min(block.len().saturating_mul(LARGEST_SNAPPY_RATIO)) {
        return Err(io::Error::other("the Snappy data declares more bytes than it can hold"));
    }
    Ok(snap::raw::Decoder::new().decompress_vec(block)?)
}

pub(super) fn lz4(block: &[u8], most: usize) -> io::Result<Vec<u8>> {
    lz4_flex::block::decompress(block, most.min(block.len().saturating_mul(LARGEST_LZ4_RATIO)))
        .map_err(io::Error::other)
}

/// A file that is one block, which cannot be decoded in parts.
pub(super) fn one(mut stored: BufReader<Stream>, decode: Decode) -> io::Result<Stream> {
    let mut block = Vec::new();
    stored.read_to_end(&mut block)?;
    Ok(Box::new(Cursor::new(decode(&block, usize::MAX)?)))
}

/// Hadoop writes the plain length of a run of blocks, and then each block behind its own length.
pub(super) fn hadoop(stored: BufReader<Stream>, decode: Decode) -> Stream {
    Box::new(Hadoop { stored, decode, block: Cursor::default(), left_in_run: 0 })
}

struct Hadoop {
    stored: BufReader<Stream>,
    decode: Decode,
    block: Cursor<Vec<u8>>,
    left_in_run: usize,
}

impl Hadoop {
    fn length(&mut self) -> io::Result<usize> {
        let mut bytes = [0; 4];
        self.stored.read_exact(&mut bytes).map(|()| u32::from_be_bytes(bytes) as usize)
    }
}

impl Read for Hadoop {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        while self.block.fill_buf()?.is_empty() {
            if self.left_in_run > 0 {
                let (length, mut block) = (self.length()?, Vec::new());
                if self.stored.by_ref().take(length as u64).read_to_end(&mut block)? < length {
                    return Err(io::ErrorKind::UnexpectedEof.into());
                }
                self.block = Cursor::new((self.decode)(&block, self.left_in_run)?);
                self.left_in_run -= self.block.get_ref().len();
            } else if self.stored.fill_buf()?.is_empty() {
                return Ok(0);
            } else {
                self.left_in_run = self.length()?;
            }
        }
        self.block.read(buffer)
    }
}

/// All frames of a file. The library stops after the first, and takes a cut between two blocks for an end.
pub(super) fn lz4_frames(stored: BufReader<Stream>) -> Stream {
    Box::new(Lz4Frames { decoder: FrameDecoder::new(InsideFrame(stored)), has_ended: false })
}

struct Lz4Frames {
    decoder: FrameDecoder<InsideFrame>,
    has_ended: bool,
}

impl Read for Lz4Frames {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        while !self.has_ended && !buffer.is_empty() {
            match self.decoder.read(buffer)? {
                0 => self.has_ended = self.decoder.get_mut().0.fill_buf()?.is_empty(),
                read => return Ok(read),
            }
        }
        Ok(0)
    }
}

/// It is only read while a frame is open, so its end is always too early.
struct InsideFrame(BufReader<Stream>);

impl Read for InsideFrame {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        match self.0.read(buffer)? {
            0 if !buffer.is_empty() => Err(cut_short("inside its LZ4 data").into()),
            read => Ok(read),
        }
    }
}
