//! The Reed–Solomon code of parity files. "The code" in `FORMAT-2.md` defines it.
//!
//! The functions here work on a *stripe*: the same range of every file of a group. It starts and ends at
//! multiples of [`ALIGNMENT`]. A shard may give fewer bytes than that, and is then padded with zeros.

use std::borrow::Cow;
use std::ops::Range;

use reed_solomon_simd::engine::DefaultEngine;
// The library's default picks one of two incompatible codes, by the numbers of files.
use reed_solomon_simd::rate::{HighRateDecoder, HighRateEncoder, RateDecoder, RateEncoder};

use crate::error::{Error, Result, damaged};

/// So many bytes of a file are coded together.
pub const ALIGNMENT: u64 = 64;
/// With steps of this size, the encoder's work stays in a core's cache.
const ENCODING_STEP: usize = 16 << 10;
/// Each step of the decoder first solves for the missing files, so its steps are larger.
const DECODING_STEP: usize = 128 << 10;

fn steps(length: usize, step: usize) -> impl Iterator<Item = Range<usize>> {
    (0..length).step_by(step).map(move |start| start..length.min(start + step))
}

fn padded<'a>(bytes: &'a [u8], range: &Range<usize>) -> Cow<'a, [u8]> {
    let mut part = Cow::from(&bytes[range.start.min(bytes.len())..range.end.min(bytes.len())]);
    if part.len() < range.len() {
        part.to_mut().resize(range.len(), 0);
    }
    part
}

fn refused(error: reed_solomon_simd::Error) -> Error {
    damaged(format!("the parity cannot be used: {error}"))
}

/// The `length` bytes that each of so many parity `files` has in the stripe of `shards`.
pub fn encode(shards: &[impl AsRef<[u8]>], files: usize, length: usize) -> Result<Vec<Vec<u8>>> {
    let mut parity = Vec::from_iter((0..files).map(|_| Vec::with_capacity(length)));
    let mut work = None;
    for range in steps(length, ENCODING_STEP) {
        let mut encoder = HighRateEncoder::new(shards.len(), files, range.len(), DefaultEngine::new(), work)
            .map_err(refused)?;
        for shard in shards {
            encoder.add_original_shard(padded(shard.as_ref(), &range)).map_err(refused)?;
        }
        for (file, bytes) in parity.iter_mut().zip(encoder.encode().map_err(refused)?.recovery_iter()) {
            file.extend_from_slice(bytes);
        }
        work = Some(encoder.into_parts().1);
    }
    Ok(parity)
}

/// The `length` bytes of the shard at position `lost`, which `stripe` lacks.
///
/// `stripe` has an entry for each of the group's `shards` and then for each parity file. At least `shards` of
/// them have bytes.
pub fn decode(
    stripe: &[Option<impl AsRef<[u8]>>],
    shards: usize,
    lost: usize,
    length: usize,
) -> Result<Vec<u8>> {
    let (mut rebuilt, mut work, files) = (Vec::with_capacity(length), None, stripe.len() - shards);
    for range in steps(length, DECODING_STEP) {
        let mut decoder =
            HighRateDecoder::new(shards, files, range.len(), DefaultEngine::new(), work).map_err(refused)?;
        for (position, bytes) in stripe.iter().enumerate() {
            let Some(bytes) = bytes.as_ref().map(|bytes| padded(bytes.as_ref(), &range)) else { continue };
            let added = match position.checked_sub(shards) {
                None => decoder.add_original_shard(position, bytes),
                Some(file) => decoder.add_recovery_shard(file, bytes),
            };
            added.map_err(refused)?;
        }
        rebuilt.extend_from_slice(
            decoder.decode().map_err(refused)?.restored_original(lost).unwrap_or_default(),
        );
        work = Some(decoder.into_parts().1);
    }
    Ok(rebuilt)
}
