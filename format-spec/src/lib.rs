//! The shardctl dataset format, without I/O. `SPEC.md` is the definition; this crate implements it.
//!
//! The *logical* dataset is a [`Schema`] and a sequence of samples. [`Samples`] holds some,
//! [`Samples::hash`] gives their hashes, and [`Content`] sums those up into the dataset id.
//!
//! The *physical* layout is [`block`]s, cut by a [`Cutter`], packed into [`shard`]s behind an
//! [`index`], and put in order by a [`Manifest`].

pub mod block;
mod canonical;
mod content;
mod cut;
mod error;
mod hash;
pub mod index;
pub mod limits;
pub mod manifest;
pub mod order;
mod samples;
mod schema;
pub mod shard;
mod values;
#[cfg(test)]
mod vectors;

pub use canonical::SampleHash;
pub use content::Content;
pub use cut::Cutter;
pub use error::{Error, Result};
pub use hash::Hash;
pub use manifest::Manifest;
pub use samples::Samples;
pub use schema::{Column, Integers, Kind, Schema, TOKENIZER_KEY};
pub use values::{JsonWriter, expanded_size};

/// The version of the format that this crate writes, and the highest that it reads.
pub const FORMAT_VERSION: u32 = 1;
