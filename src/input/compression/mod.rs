//! Compression around a whole file.

mod blocks;

use std::io::{self, BufReader, Read};

use bytes::Bytes;

use super::source::{Source, Stream, cut_short};
use super::{Format, tfrecord};
use crate::base::error::{Error, Result};
use crate::base::panics::catch_bad_data;

const BUFFER_BYTES: usize = 128 << 10;
/// Corpora are often made with `zstd --long=31`.
const LARGEST_ZSTD_WINDOW_LOG: u32 = 31;

#[derive(Clone, Copy)]
pub(super) enum Codec {
    Gzip,
    Zstd,
    Bzip2,
    Xz,
    Zlib,
    /// Without a header, as in zip.
    Deflate,
    Brotli,
    /// One block of Snappy, as in MDS.
    Snappy,
    SnappyFrames,
    Lz4Frames,
    /// Blocks of Snappy or LZ4 behind their lengths, as Hadoop and Spark write them.
    HadoopSnappy,
    HadoopLz4,
}

impl Codec {
    pub fn from_extension(extension: &str) -> Option<Self> {
        Some(match extension {
            "gz" | "gzip" => Self::Gzip,
            "zst" | "zstd" => Self::Zstd,
            "bz2" => Self::Bzip2,
            "xz" => Self::Xz,
            "br" => Self::Brotli,
            "snappy" => Self::Snappy,
            "sz" => Self::SnappyFrames,
            "lz4" => Self::HadoopLz4,
            "deflate" | "zz" => Self::Zlib,
            _ => return None,
        })
    }

    fn from_content(head: &[u8]) -> Option<Self> {
        Some(match head {
            // A record's length can look like any of the marks below.
            _ if tfrecord::starts(head) => return None,
            [0x1f, 0x8b, ..] => Self::Gzip,
            [0x28, 0xb5, 0x2f, 0xfd, ..] | [0x50..=0x5f, 0x2a, 0x4d, 0x18, ..] => Self::Zstd,
            [b'B', b'Z', b'h', b'1'..=b'9', b'1', b'A', b'Y', ..] | [b'B', b'Z', b'h', _, 0x17, ..] => {
                Self::Bzip2
            }
            [0xfd, b'7', b'z', b'X', b'Z', 0, ..] => Self::Xz,
            [0x04, 0x22, 0x4d, 0x18, ..] => Self::Lz4Frames,
            [0xff, 6, 0, 0, b's', b'N', b'a', b'P', b'p', b'Y', ..] => Self::SnappyFrames,
            // Text can start as zlib does, and only TFRecord uses it.
            [0x78, ..] => {
                let mut start = [0; 12];
                flate2::bufread::ZlibDecoder::new(head).read_exact(&mut start).ok()?;
                return tfrecord::starts(&start).then_some(Self::Zlib);
            }
            _ => return None,
        })
    }

    fn name(self) -> &'static str {
        match self {
            Self::Gzip => "gzip",
            Self::Zstd => "zstd",
            Self::Bzip2 => "bzip2",
            Self::Xz => "xz",
            Self::Zlib => "zlib",
            Self::Deflate => "Deflate",
            Self::Brotli => "Brotli",
            Self::Snappy | Self::SnappyFrames | Self::HadoopSnappy => "Snappy",
            Self::Lz4Frames | Self::HadoopLz4 => "LZ4",
        }
    }

    pub fn around(self, source: Source) -> Result<Source> {
        source.transformed(move |stored| self.decompress(stored))
    }

    pub fn decompress(self, stored: Stream) -> io::Result<Stream> {
        Ok(Box::new(Decompressed { codec: self, stream: self.decoder(stored)? }))
    }

    fn decoder(self, stream: Stream) -> io::Result<Stream> {
        let stored = BufReader::with_capacity(BUFFER_BYTES, stream);
        Ok(match self {
            Self::Gzip => Box::new(flate2::bufread::MultiGzDecoder::new(stored)),
            Self::Zlib => Box::new(flate2::bufread::ZlibDecoder::new(stored)),
            Self::Deflate => Box::new(flate2::bufread::DeflateDecoder::new(stored)),
            Self::Bzip2 => Box::new(bzip2::bufread::MultiBzDecoder::new(stored)),
            Self::Xz => Box::new(liblzma::bufread::XzDecoder::new_multi_decoder(stored)),
            Self::Brotli => Box::new(brotli::Decompressor::new(stored, BUFFER_BYTES)),
            Self::Zstd => {
                let mut decoder = zstd::Decoder::with_buffer(stored)?;
                decoder.window_log_max(LARGEST_ZSTD_WINDOW_LOG)?;
                Box::new(decoder)
            }
            Self::SnappyFrames => Box::new(snap::read::FrameDecoder::new(stored)),
            Self::Lz4Frames => blocks::lz4_frames(stored),
            Self::HadoopSnappy => blocks::hadoop(stored, blocks::snappy),
            Self::HadoopLz4 => blocks::hadoop(stored, blocks::lz4),
            Self::Snappy => blocks::one(stored, blocks::snappy)?,
        })
    }
}

/// `source` without its compression, and its head.
pub(super) fn unpack(source: Source) -> Result<(Source, Bytes)> {
    let head = source.head()?;
    let extension = source.name.rsplit('.').next().unwrap_or_default().to_ascii_lowercase();
    // A download often takes the compression off and leaves the name.
    let is_plain = || Format::from_mark(&head).is_some() || is_text(&head);
    let codec = match (Codec::from_content(&head), Codec::from_extension(&extension)) {
        (Some(codec), _) => codec,
        (_, Some(codec)) if head.is_empty() => {
            return Err(cut_short(format!("before its {} header", codec.name())).at(&source.name));
        }
        // These have no mark, so only the name tells.
        (_, Some(Codec::Snappy)) if head[0] == 0 => Codec::HadoopSnappy,
        (_, Some(codec @ (Codec::Snappy | Codec::HadoopLz4 | Codec::Brotli | Codec::Zlib)))
            if !is_plain() =>
        {
            codec
        }
        _ => return Ok((source, head)),
    };
    let source = codec.around(source)?;
    let head = source.head()?;
    Ok((source, head))
}

fn is_text(head: &[u8]) -> bool {
    let is_utf8 = str::from_utf8(head).err().is_none_or(|error| error.error_len().is_none());
    is_utf8 && head.iter().all(|byte| !byte.is_ascii_control() || byte.is_ascii_whitespace())
}

/// A decompressor whose errors say that the file is cut short or damaged.
struct Decompressed {
    codec: Codec,
    stream: Stream,
}

impl Read for Decompressed {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        catch_bad_data(|| Ok(self.stream.read(buffer)))?.map_err(|error| {
            let from_below =
                error.raw_os_error().is_some() || error.get_ref().is_some_and(|inner| inner.is::<Error>());
            match error.kind() {
                _ if from_below => error,
                io::ErrorKind::UnexpectedEof => {
                    cut_short(format!("inside its {} data", self.codec.name())).into()
                }
                _ => Error::data(format!("the {} data is damaged: {error}", self.codec.name()))
                    .with_source(error)
                    .into(),
            }
        })
    }
}
