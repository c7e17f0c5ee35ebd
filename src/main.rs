//! The `shardctl` command.

use std::process::ExitCode;

// Buffers are allocated on one thread and freed on another, which the system's allocator is slow at.
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

fn main() -> ExitCode {
    shardctl::cli::run(std::env::args_os()).into()
}
