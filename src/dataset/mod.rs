//! One version of a dataset: its manifest, pages and indexes. Nothing here touches a sample.

pub(crate) mod pages;
pub(crate) mod versions;
