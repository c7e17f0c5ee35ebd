//! Bounds that writers keep, and that readers check before they allocate.

/// Columns in a dataset.
pub const MAX_COLUMNS: usize = 10_000;
/// Levels of arrays and objects in one JSON value.
pub const MAX_JSON_DEPTH: usize = 128;
/// Levels of nesting in a column's type.
pub const MAX_TYPE_DEPTH: usize = 32;
/// Bytes of one value of a type that has a fixed size.
pub const MAX_FIXED_BYTES: u64 = 1 << 30;
/// Bytes of a block, raw or stored: Arrow's offsets have 31 bits.
pub const MAX_BLOCK_BYTES: u32 = i32::MAX.cast_unsigned();
/// Samples in a block.
pub const MAX_BLOCK_SAMPLES: u32 = 1 << 16;
/// Blocks in a shard.
pub const MAX_SHARD_BLOCKS: u32 = 1 << 20;
/// Bytes of a manifest, or of a shard's trailer.
pub const MAX_MANIFEST_BYTES: u64 = 256 << 20;
