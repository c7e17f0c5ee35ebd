//! The rows of a track of hashes.

use std::sync::Arc;

use arrow_array::cast::AsArray;
use arrow_array::types::{UInt32Type, UInt64Type};
use arrow_array::{Array, ArrayRef, FixedSizeBinaryArray, UInt32Array, UInt64Array};
use arrow_schema::DataType;

use super::Samples;
use crate::canonical::SampleHash;
use crate::error::{Result, damaged};
use crate::hash::Hash;
use crate::schema::{Column, Kind, Schema, TOKENS};

/// As much of a sample hash as the digest uses.
const STORED_BYTES: usize = 16;

impl Samples {
    /// The columns of a track of hashes.
    pub fn hash_schema() -> Schema {
        let column = |(name, kind)| Column::new(name, Kind::Scalar(kind), Vec::new());
        let columns =
            [("hash", DataType::FixedSizeBinary(16)), ("size", DataType::UInt64), (TOKENS, DataType::UInt32)]
                .map(column);
        Schema { columns: columns.into(), ..Schema::default() }
    }

    /// The rows that hold `hashes`.
    pub fn of_hashes(hashes: &[SampleHash]) -> Self {
        let bytes = Vec::from_iter(hashes.iter().flat_map(|sample| sample.hash.bytes_at::<STORED_BYTES>(0)));
        let arrays: [ArrayRef; 3] = [
            Arc::new(FixedSizeBinaryArray::new(16, bytes.into(), None)),
            Arc::new(UInt64Array::from_iter_values(hashes.iter().map(|sample| sample.size))),
            Arc::new(UInt32Array::from_iter(hashes.iter().map(|sample| sample.tokens))),
        ];
        Self { columns: Self::hash_schema().columns.into(), arrays: arrays.into(), rows: hashes.len() }
    }

    /// The hashes that these rows hold, in their [stored form](SampleHash::stored).
    pub fn to_hashes(&self) -> Result<Vec<SampleHash>> {
        let arrays = self.conform(&Self::hash_schema().columns[..2])?;
        if arrays.iter().any(|array| array.null_count() > 0) {
            return Err(damaged("a sample has no hash in the track of hashes"));
        }
        let (hashes, sizes) = (arrays[0].as_fixed_size_binary(), arrays[1].as_primitive::<UInt64Type>());
        Ok((0..self.rows).map(|row| SampleHash::from_stored(hashes.value(row), sizes.value(row))).collect())
    }

    /// The numbers of tokens that these rows hold beside their hashes, where they have one.
    pub fn to_token_counts(&self) -> Result<Vec<Option<u32>>> {
        Ok(self.conform(&Self::hash_schema().columns[2..])?[0].as_primitive::<UInt32Type>().iter().collect())
    }
}

impl SampleHash {
    fn from_stored(start: &[u8], size: u64) -> Self {
        let mut hash = Hash([0; 32]);
        hash.0[..STORED_BYTES].copy_from_slice(start);
        Self { hash, size, columns: 0, tokens: None }
    }

    /// With only the hash and the size, as a track of hashes keeps them.
    #[must_use]
    pub fn stored(&self) -> Self {
        Self::from_stored(&self.hash.0[..STORED_BYTES], self.size)
    }
}
