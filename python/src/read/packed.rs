//! A dataset whose texts are packed into sequences as they are read.

use std::sync::Arc;

use pyo3::prelude::*;
use shardctl_format::order::{Fit, Packing};

use super::dataset::Dataset;
use super::rows::{Columns, Rows};
use crate::error::{data, usage};
use crate::process::Owned;
use crate::wait::interruptibly;

#[derive(FromPyObject)]
#[pyo3(from_item_all)]
struct Options {
    column: String,
    length: u32,
    split: bool,
    too_long: String,
    pad: i64,
    positions: bool,
    mask: bool,
}

#[pyclass(frozen, module = "shardctl._native")]
pub(crate) struct Packed {
    packed: Owned<shardctl::stream::Packed>,
    columns: Arc<Columns>,
    #[pyo3(get)]
    samples: u64,
    #[pyo3(get)]
    id: String,
}

#[pymethods]
impl Packed {
    #[new]
    fn new(py: Python<'_>, source: &Dataset, options: Options) -> PyResult<Self> {
        let Options { column, length, split, too_long, pad, positions, mask } = options;
        let fit = match (too_long.as_str(), split) {
            ("error", true) => Fit::Split,
            ("error", false) => Fit::Whole,
            ("cut", false) => Fit::Cut,
            ("skip", false) => Fit::Skip,
            ("cut" | "skip", true) => {
                return Err(usage("too_long needs split=False: a text that is split always fits"));
            }
            _ => return Err(usage(format!("too_long is 'error', 'cut' or 'skip', not {too_long:?}"))),
        };
        let (source, packing) =
            (source.inner()?.clone(), Packing { column, length, fit, pad, positions, mask });
        let packed = interruptibly(py, move || shardctl::stream::Packed::new(&source, packing))?;
        let columns = Arc::new(Columns::new(py, &packed.schema())?);
        Ok(Self { columns, samples: packed.samples(), id: packed.id(), packed: Owned::new(packed) })
    }

    /// The name and the type of each column.
    fn types(&self) -> Vec<(String, String)> {
        self.columns.types()
    }

    fn totals<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyAny>> {
        super::json::parse(py, &serde_json::to_string(&self.inner()?.totals()).map_err(data)?)
    }

    fn take(&self, py: Python<'_>, numbers: Vec<u64>) -> PyResult<Rows> {
        let packed = self.inner()?.clone();
        Rows::new(py, &self.columns, &interruptibly(py, move || packed.take(&numbers))?)
    }

    fn texts(&self, py: Python<'_>, number: u64) -> PyResult<Vec<(u64, u32, u32)>> {
        let packed = self.inner()?.clone();
        let texts = interruptibly(py, move || packed.texts(number))?;
        Ok(texts.into_iter().map(|(text, tokens)| (text, tokens.start, tokens.end)).collect())
    }
}

impl Packed {
    pub(super) fn inner(&self) -> PyResult<&shardctl::stream::Packed> {
        self.packed.get()
    }
}
