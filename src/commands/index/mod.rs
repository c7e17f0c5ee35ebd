//! `index`: rebuilding a manifest, and joining datasets.

mod join;
mod rebuild;
mod runs;
mod tasks;

pub(crate) use join::join;
pub(crate) use rebuild::rebuild;
