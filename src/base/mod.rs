//! What any program needs: errors, wording, threads and progress. It knows nothing of datasets.

pub(crate) mod batch;
pub(crate) mod error;
pub(crate) mod large;
pub(crate) mod media;
pub(crate) mod megatron;
pub(crate) mod memory_cache;
pub(crate) mod observer;
pub(crate) mod panics;
pub(crate) mod parallel;
pub(crate) mod process;
pub(crate) mod task;
pub(crate) mod text;
