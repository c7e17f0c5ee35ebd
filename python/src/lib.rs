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

#[pymodule]
mod _native {
    use pyo3::prelude::*;

    #[pymodule_export]
    use super::read::{dataset::Dataset, rows::Rows, scan::Scan, stream::Plan, stream::Stream};
    #[pymodule_export]
    use super::{run, write::Writer};

    #[pymodule_init]
    fn init(module: &Bound<'_, PyModule>) -> PyResult<()> {
        module.add("VERSION", env!("CARGO_PKG_VERSION"))
    }
}
