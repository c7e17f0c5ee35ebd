//! Write and read shardctl datasets: training samples in checked, compressed shards.
//!
//! A [`Writer`] takes Arrow batches and publishes them as one version of a dataset. A [`Dataset`]
//! gives them back, and checks every byte that it reads.
//!
//! ```
//! use std::sync::Arc;
//!
//! use shardctl::arrow_array::{ArrayRef, Int64Array, RecordBatch, StringArray};
//! use shardctl::{Dataset, WriteOptions, Writer};
//!
//! # let scratch = tempfile::tempdir()?;
//! # let folder = scratch.path().join("reviews");
//! let batch = RecordBatch::try_from_iter([
//!     ("text", Arc::new(StringArray::from(vec!["good", "bad", "fine"])) as ArrayRef),
//!     ("stars", Arc::new(Int64Array::from(vec![5, 1, 3]))),
//! ])?;
//!
//! let mut writer = Writer::create(&folder, WriteOptions::new())?;
//! writer.write(&batch)?;
//! writer.finish()?;
//!
//! let dataset = Dataset::open(&folder)?;
//! assert_eq!(dataset.len(), 3);
//! for read in dataset.scan().range(1..).columns(["stars"]).batches()? {
//!     assert_eq!(read?, batch.project(&[1])?.slice(1, 2));
//! }
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```
//!
//! Calls block. An [`Error`] names its place and cause, and its [`ErrorKind`] says what to do next.

mod base;
#[doc(hidden)]
pub mod cli;
mod commands;
mod dataset;
mod expr;
mod input;
mod read;
mod storage;
mod write;

pub use base::error::{Error, ErrorKind, Result};
#[doc(hidden)]
pub use commands::curate::ComputedColumns;
pub use commands::writer::Writer;
pub use dataset::{Dataset, OpenOptions, Stats};
#[doc(inline)]
pub use read::stream;
pub use read::{Batches, Lookup, Scan, ValueReader};
pub use storage::cache::flush_shared_caches;
pub use write::WriteOptions;
pub use {arrow_array, arrow_schema};
