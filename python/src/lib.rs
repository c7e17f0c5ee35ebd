//! `shardctl._native`: what the Python package calls. `shardctl/_native.pyi` declares it.

mod arrow;
mod error;
mod process;
mod read;
mod wait;
mod write;

use std::ffi::OsString;

use pyo3::prelude::*;

// As in the binary. It serves this library alone, and not the interpreter.
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

/// Runs a command line, and gives its exit code.
#[pyfunction]
fn run(py: Python<'_>, arguments: Vec<OsString>) -> u8 {
    py.detach(|| shardctl::cli::run(arguments))
}

/// The bytes of a size such as `64MiB`, read as the command line reads it.
#[pyfunction]
fn parse_bytes(text: &str) -> Option<u64> {
    parse_size::parse_size(text).ok()
}

/// The same for the seconds of a duration such as `10m`.
#[pyfunction]
fn parse_seconds(text: &str) -> Option<f64> {
    Some(humantime::parse_duration(text).ok()?.as_secs_f64())
}

/// Waits for what is still on its way into a shared cache.
#[pyfunction]
fn flush_shared_caches(py: Python<'_>) -> PyResult<()> {
    wait::interruptibly(py, || {
        shardctl::flush_shared_caches();
        Ok(())
    })
}

#[pymodule]
mod _native {
    use pyo3::prelude::*;

    #[pymodule_export]
    use super::read::{
        dataset::Dataset, file::Value, file::handle, packed::Packed, rows::Rows, scan::Scan, stream::Plan,
        stream::Stream,
    };
    #[pymodule_export]
    use super::{
        flush_shared_caches, parse_bytes, parse_seconds, run, write::Writer, write::columns::ComputedColumns,
    };

    #[pymodule_init]
    fn init(module: &Bound<'_, PyModule>) -> PyResult<()> {
        module.add("VERSION", env!("CARGO_PKG_VERSION"))
    }
}
