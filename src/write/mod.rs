//! From samples to a published version: cut, encode, pack, commit.
//!
//! Every command that writes opens a [`Destination`]. A [`Run`] writes new samples into it, and an
//! [`Import`] copies the blocks of other datasets. A [`ColumnWriter`] adds columns to a version, and a
//! [`Patch`] changes some of its blocks. All pack blocks into shards, and end in [`publish`].

mod blocks;
mod catalog;
mod chunk_table;
mod chunks;
mod columns;
mod commit;
mod destination;
mod import;
mod journal;
mod layout;
mod options;
mod packer;
mod parity;
mod patch;
mod pipeline;
pub(crate) mod published;
mod recover;
mod repack;
mod reuse;
mod run;
mod scrub;
mod shard_file;
mod spill;
mod tasks;
mod traces;
mod transfer;
mod typing;

pub(crate) use blocks::Prepared;
pub(crate) use catalog::{Catalog, first_missing};
pub(crate) use columns::ColumnWriter;
pub(crate) use commit::{Publication, copy_to_versions, publish, wait_for_gc};
pub(crate) use destination::{Destination, check_extension, lost_race};
pub(crate) use import::Import;
pub(crate) use journal::{Journal, get_record, put_record};
use layout::Choice;
pub(crate) use layout::SharedLayout;
pub use options::WriteOptions;
pub(crate) use options::{Grouping, Mode, ShardOptions};
pub(crate) use packer::Packed;
pub(crate) use parity::{ParityPlan, write_parity};
pub(crate) use patch::{NewValues, Patch, Patched};
pub(crate) use recover::recover;
pub(crate) use run::{Run, Start};
pub(crate) use scrub::{entries_of, live_rows, scrub, tainted_shards};
pub(crate) use shard_file::{copy_shards, store_checked};
pub(crate) use spill::Spill;
pub(crate) use tasks::{Assignment, FinishedTask, LeftOut, STAGE_FILES, Settings, one_whole_job};
pub(crate) use traces::{leave_trace_of_curation, were_never_published};
pub(crate) use transfer::compact;
