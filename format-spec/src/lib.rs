//! The shardctl dataset format, without I/O. `SPEC.md` is the definition; this crate implements it.
//!
//! Programs read and write datasets through the `shardctl` crate. What is promised here is the format
//! itself and the items on this page. The hidden ones serve `shardctl` of the same version, and may
//! change in any release.

// The logical dataset is a `Schema` and a sequence of samples. `Samples` holds some and gives their
// hashes, and `Content` sums those up into the dataset id. The physical layout is `block`s, cut by a
// `Cutter` for each `track`, packed into `shard`s behind an `index`, and put in order by a `Manifest`.

#[doc(hidden)]
pub mod bitmap;
#[doc(hidden)]
pub mod block;
mod canonical;
#[doc(hidden)]
pub mod chunks;
mod content;
mod cut;
#[doc(hidden)]
pub mod erasure;
mod error;
mod handle;
mod hash;
#[doc(hidden)]
pub mod index;
mod ipc;
pub mod limits;
#[doc(hidden)]
pub mod lists;
#[doc(hidden)]
pub mod manifest;
#[doc(hidden)]
pub mod order;
mod samples;
mod schema;
#[doc(hidden)]
pub mod shard;
#[doc(hidden)]
pub mod track;
mod values;
#[cfg(test)]
mod vectors;

pub use manifest::FORMAT_VERSION;
pub use order::Tail;
#[doc(hidden)]
pub use {
    bitmap::Bitmap,
    canonical::{ReadValue, SampleHash},
    content::{Content, Delta, Part},
    cut::{Cutter, Weight},
    error::{Error, Result},
    handle::Handle,
    hash::Hash,
    manifest::Manifest,
    samples::Samples,
    schema::{Column, Integers, Kind, Schema, TOKENIZER_KEY, TOKENS},
    values::{JsonWriter, expanded_size},
};
