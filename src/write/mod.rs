//! From samples to a published version.
//!
//! A [`Run`] cuts samples into blocks and compresses them, a [`Packer`] puts blocks into shards,
//! and a [`Destination`] publishes the manifest. Every command that writes ends in these.

mod blocks;
mod destination;
mod journal;
mod options;
mod packer;
mod reuse;
mod run;
mod shard_file;
mod tasks;
mod transfer;

pub(crate) use blocks::Prepared;
pub(crate) use destination::{Destination, check_extension};
pub use options::WriteOptions;
pub(crate) use options::{Layout, Mode};
pub(crate) use run::{Run, Start};
pub(crate) use tasks::{Assignment, FinishedTask, LeftOut, STAGE_FILES, Settings};
pub(crate) use transfer::Transfer;
