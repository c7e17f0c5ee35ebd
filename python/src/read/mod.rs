//! Datasets and streams, and their Arrow batches as Python objects.

pub(crate) mod dataset;
pub(crate) mod file;
mod json;
mod numbers;
pub(crate) mod packed;
pub(crate) mod rows;
pub(crate) mod scan;
pub(crate) mod stream;
mod values;

use pyo3::prelude::*;
use pyo3::types::PyDict;
use shardctl::Stats;

fn stats_as_dict(py: Python<'_>, stats: Stats) -> PyResult<Bound<'_, PyDict>> {
    let text = serde_json::to_string(&stats).map_err(crate::error::data)?;
    Ok(json::parse(py, &text)?.cast_into()?)
}
