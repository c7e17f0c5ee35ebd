//! Blocks: runs of whole samples that decode on their own, and the chunks of large values.

use std::cell::RefCell;

use arrow_buffer::Buffer;
use arrow_ipc::MetadataVersion;
use arrow_ipc::writer::{IpcWriteOptions, StreamEncoder};
use bytes::Bytes;
use serde::{Deserialize, Serialize};
use zstd::zstd_safe::{self, CCtx, CParameter, DCtx, ResetDirective, Strategy};

use crate::error::{Error, Result, damaged, require};
use crate::handle::Handle;
use crate::hash::Hash;
use crate::limits::{MAX_BLOCK_BYTES, MAX_BLOCK_SAMPLES};
use crate::samples::{Samples, not_at_hand};

/// How a block's Arrow stream is stored.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Codec {
    /// As it is.
    Raw = 0,
    /// In one zstd frame.
    Zstd = 1,
}

/// How hard a writer compresses.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub enum Compression {
    /// Not at all.
    None,
    /// With zstd parameters that suit blocks of the default size: between levels 2 and 3.
    #[default]
    Default,
    /// With this zstd level.
    Level(i32),
}

/// What a shard's index says about a block, apart from where it lies.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct BlockInfo {
    /// How many samples it holds.
    pub samples: u32,
    /// Its length as stored.
    pub stored_bytes: u32,
    /// The length of its Arrow stream.
    pub raw_bytes: u32,
    /// How it is stored.
    pub codec: Codec,
    /// The hash of the stored bytes.
    pub checksum: Hash,
}

thread_local! {
    static COMPRESSOR: RefCell<CCtx<'static>> = RefCell::new(CCtx::create());
    static DECOMPRESSOR: RefCell<DCtx<'static>> = RefCell::new(DCtx::create());
}

/// The stored bytes of a block that holds the samples of `parts`.
pub fn encode(parts: Vec<Samples>, compression: Compression) -> Result<(BlockInfo, Bytes)> {
    if let Some((_, name, _)) =
        parts.iter().flat_map(Samples::large_cells).find(|(.., cell)| Handle::of(cell).is_some())
    {
        return Err(not_at_hand(name));
    }
    let batch = Samples::compact(&parts)?;
    // A sample may be a gigabyte, so each form of it goes as soon as the next exists.
    drop(parts);
    let options = IpcWriteOptions::try_new(8, false, MetadataVersion::V5)?;
    let mut encoder = StreamEncoder::try_new_with_options(batch.schema_ref(), options)?;
    let mut buffers = encoder.encode(&batch)?;
    buffers.extend(encoder.finish()?);
    let mut raw = Vec::with_capacity(buffers.iter().map(Buffer::len).sum());
    buffers.into_iter().for_each(|buffer| raw.extend_from_slice(&buffer));
    let samples = bounded(batch.num_rows(), MAX_BLOCK_SAMPLES, "samples")?;
    drop(batch);
    seal(raw.into(), samples, compression)
}

/// The stored bytes of the block that holds one chunk of a large value.
pub fn encode_chunk(chunk: Bytes, compression: Compression) -> Result<(BlockInfo, Bytes)> {
    seal(chunk, 1, compression)
}

fn seal(raw: Bytes, samples: u32, compression: Compression) -> Result<(BlockInfo, Bytes)> {
    let raw_bytes = bounded(raw.len(), MAX_BLOCK_BYTES, "bytes")?;
    let (codec, stored) = match compress(&raw, compression)? {
        // A gain of under 3% is not worth a reader's time.
        Some(frame) if frame.len() < raw.len() - raw.len() / 32 => (Codec::Zstd, Bytes::from(frame)),
        _ => (Codec::Raw, raw),
    };
    let stored_bytes = bounded(stored.len(), MAX_BLOCK_BYTES, "bytes")?;
    Ok((BlockInfo { samples, stored_bytes, raw_bytes, codec, checksum: Hash::of(&stored) }, stored))
}

fn bounded(count: usize, limit: u32, what: &str) -> Result<u32> {
    let within = u32::try_from(count).ok().filter(|count| *count <= limit);
    within.ok_or_else(|| Error::Unsupported(format!("a block would hold over {limit} {what}")))
}

fn compress(raw: &[u8], compression: Compression) -> Result<Option<Vec<u8>>> {
    let parameters = match compression {
        Compression::None => return Ok(None),
        Compression::Level(level) => &[CParameter::CompressionLevel(level)][..],
        // Spelled out, since a zstd level means different things at different sizes. This is the
        // search of level 3, with tables small enough to stay in a core's nearest cache.
        Compression::Default => &[
            CParameter::Strategy(Strategy::ZSTD_dfast),
            CParameter::WindowLog(20),
            CParameter::HashLog(13),
            CParameter::ChainLog(13),
            CParameter::MinMatch(5),
        ],
    };
    let mut frame = Vec::with_capacity(zstd_safe::compress_bound(raw.len()));
    let written = COMPRESSOR.with_borrow_mut(|context| {
        context.reset(ResetDirective::SessionAndParameters)?;
        parameters.iter().try_for_each(|parameter| context.set_parameter(*parameter).map(drop))?;
        context.compress2(&mut frame, raw)
    });
    written.map_err(|code| Error::Unsupported(format!("zstd: {}", zstd_safe::get_error_name(code))))?;
    frame.shrink_to_fit();
    Ok(Some(frame))
}

impl BlockInfo {
    /// Checks `stored` against the checksum.
    pub fn check(&self, stored: &[u8]) -> Result<()> {
        require(Hash::of(stored) == self.checksum, "a block does not match its checksum")
    }

    /// Checks `stored` and gives the raw bytes.
    pub fn unpack(&self, stored: Bytes) -> Result<Bytes> {
        self.check(&stored)?;
        let raw = match self.codec {
            Codec::Raw => stored,
            Codec::Zstd => decompress(&stored, self.raw_bytes)?.into(),
        };
        require(raw.len() == self.raw_bytes as usize, "a block does not have its stated length")?;
        Ok(raw)
    }

    /// Checks `stored` and gives the samples in it.
    pub fn decode(&self, stored: Bytes) -> Result<Samples> {
        crate::ipc::read(self.unpack(stored)?.into(), self.samples as usize)
    }
}

fn decompress(frame: &[u8], raw_bytes: u32) -> Result<Vec<u8>> {
    let stated = zstd_safe::get_frame_content_size(frame).ok().flatten();
    require(stated == Some(raw_bytes.into()), "a block does not have its stated length")?;
    let mut raw = Vec::with_capacity(raw_bytes as usize);
    let written = DECOMPRESSOR.with_borrow_mut(|context| context.decompress(&mut raw, frame));
    written.map_err(|code| {
        damaged(format!("a block does not decompress: {}", zstd_safe::get_error_name(code)))
    })?;
    Ok(raw)
}
