//! The real binary and the public API, end to end. It is one test binary, to keep builds short.

#![allow(clippy::unwrap_used, clippy::panic, clippy::cast_possible_truncation)]

mod buckets;
mod cases;
mod dedup;
mod export;
mod inputs;
mod stream;
mod support;
