//! From samples to a published version: cut, encode, pack, commit.
//!
//! Every command that writes opens a [`Destination`]. A [`Run`] writes new samples into it, and an
//! [`Import`] copies the blocks of other datasets. Both pack blocks into shards, and end in [`publish`].

mod blocks;
mod commit;
mod destination;
mod import;
mod journal;
mod options;
mod packer;
mod pipeline;
pub(crate) mod published;
mod recover;
mod reuse;
mod run;
mod shard_file;
mod tasks;
mod traces;
mod transfer;
mod typing;

pub(crate) use blocks::Prepared;
pub(crate) use commit::{copy_to_versions, publish, wait_for_gc};
pub(crate) use destination::{Destination, check_extension};
pub(crate) use import::Import;
pub(crate) use journal::Journal;
pub use options::WriteOptions;
pub(crate) use options::{Mode, ShardOptions};
pub(crate) use recover::recover;
pub(crate) use reuse::{Catalog, first_missing};
pub(crate) use run::{Run, Start};
pub(crate) use shard_file::{copy_shards, store_checked};
pub(crate) use tasks::{Assignment, FinishedTask, LeftOut, STAGE_FILES, Settings};
pub(crate) use traces::were_never_published;
pub(crate) use transfer::compact;
