//! One module a command. Each takes options and gives a report, and none prints.

pub(crate) mod cat;
pub(crate) mod convert;
pub(crate) mod curate;
pub(crate) mod dedup;
pub(crate) mod diff;
pub(crate) mod export;
pub(crate) mod gc;
pub(crate) mod index;
pub(crate) mod info;
pub(crate) mod protect;
pub(crate) mod stats;
pub(crate) mod upload;
pub(crate) mod verify;
pub(crate) mod writer;
