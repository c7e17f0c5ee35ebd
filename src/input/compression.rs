//! Compression around a whole file.

use std::io::{self, BufReader, Cursor, Read};

use bytes::Bytes;

use super::source::{Source, Stream, cut_short};
use super::tfrecord;
use crate::base::error::{Error, Result};
use crate::base::panics::catch_bad_data;

const BUFFER_BYTES: usize = 128 << 10;
/// Corpora are often made with `zstd --long=31`.
const LARGEST_ZSTD_WINDOW_LOG: u32 = 31;
/// More than Snappy can make of one byte.
const LARGEST_SNAPPY_RATIO: usize = 32;

#[derive(Clone, Copy)]
pub(super) enum Codec {
    Gzip,
    Zstd,
    Bzip2,
    Xz,
    Zlib,
    Brotli,
    Snappy,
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
            Self::Brotli => "Brotli",
            Self::Snappy => "Snappy",
        }
    }

    pub fn around(self, source: Source) -> Result<Source> {
        source.transformed(move |stored| {
            Ok(Box::new(Decompressed { codec: self, stream: self.decoder(stored)? }))
        })
    }

    fn decoder(self, stream: Stream) -> io::Result<Stream> {
        let mut stored = BufReader::with_capacity(BUFFER_BYTES, stream);
        Ok(match self {
            Self::Gzip => Box::new(flate2::bufread::MultiGzDecoder::new(stored)),
            Self::Zlib => Box::new(flate2::bufread::ZlibDecoder::new(stored)),
            Self::Bzip2 => Box::new(bzip2::bufread::MultiBzDecoder::new(stored)),
            Self::Xz => Box::new(liblzma::bufread::XzDecoder::new_multi_decoder(stored)),
            Self::Brotli => Box::new(brotli::Decompressor::new(stored, BUFFER_BYTES)),
            Self::Zstd => {
                let mut decoder = zstd::Decoder::with_buffer(stored)?;
                decoder.window_log_max(LARGEST_ZSTD_WINDOW_LOG)?;
                Box::new(decoder)
            }
            // One block, which cannot be decoded in parts.
            Self::Snappy => {
                let mut block = Vec::new();
                stored.read_to_end(&mut block)?;
                if snap::raw::decompress_len(&block)? / LARGEST_SNAPPY_RATIO > block.len() {
                    return Err(io::Error::other("the Snappy data declares more bytes than it can hold"));
                }
                Box::new(Cursor::new(snap::raw::Decoder::new().decompress_vec(&block)?))
            }
        })
    }
}

/// `source` without the compression that its content shows, and its head.
pub(super) fn unpack(source: Source) -> Result<(Source, Bytes)> {
    let head = source.head()?;
    let Some(codec) = Codec::from_content(&head) else {
        let extension = source.name.rsplit('.').next().unwrap_or_default().to_ascii_lowercase();
        return match Codec::from_extension(&extension) {
            Some(codec) if head.is_empty() => {
                Err(cut_short(format!("before its {} header", codec.name())).at(&source.name))
            }
            _ => Ok((source, head)),
        };
    };
    let source = codec.around(source)?;
    let head = source.head()?;
    Ok((source, head))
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
