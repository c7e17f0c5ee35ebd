//! The real binary and the public API, end to end. It is one test binary, to keep builds short.

#![allow(clippy::unwrap_used, clippy::panic, clippy::cast_possible_truncation)]

mod buckets;
mod cases;
mod cluster;
mod convert;
mod curate;
mod damage;
mod dedup;
mod export;
mod first_release;
mod frozen;
mod fuzz;
mod inputs;
mod interrupted;
mod killed;
mod large;
mod layers;
mod limits;
mod memory;
mod pages;
mod parity;
mod parquet_files;
mod paths;
mod reading;
mod rebuild;
mod round_trip;
mod slips;
mod stream;
mod support;
mod tasks;
mod versions;
