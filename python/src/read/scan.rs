//! Samples in their stored order.

use std::sync::{Arc, Mutex};

use arrow_array::RecordBatch;
use pyo3::prelude::*;
use shardctl::Batches;

use super::rows::{Columns, Rows};
use crate::error::Raise;
use crate::process::{Owned, lock};
use crate::wait::Feed;

/// Blocks are handed over so many bytes at a time, since waking a thread for each is slow.
const GROUP_BYTES: usize = 1 << 20;

type Group = std::vec::IntoIter<shardctl::Result<RecordBatch>>;

/// An iterator over the blocks of a range of samples.
#[pyclass(frozen, module = "shardctl._native")]
pub(crate) struct Scan {
    groups: Owned<Mutex<(Group, Feed<Group>)>>,
    columns: Arc<Columns>,
}

impl Scan {
    pub(super) fn new(mut batches: Batches, columns: Arc<Columns>) -> PyResult<Self> {
        let feed = Feed::start(std::iter::from_fn(move || next_group(&mut batches)))?;
        Ok(Self { groups: Owned::new(Mutex::new((Group::default(), feed))), columns })
    }
}

fn next_group(batches: &mut Batches) -> Option<Group> {
    let (mut group, mut bytes) = (Vec::new(), 0);
    while bytes < GROUP_BYTES
        && let Some(batch) = batches.next()
    {
        bytes += 1024 + batch.as_ref().map_or(0, RecordBatch::get_array_memory_size);
        group.push(batch);
    }
    (!group.is_empty()).then(|| group.into_iter())
}

#[pymethods]
impl Scan {
    fn __iter__(this: Py<Self>) -> Py<Self> {
        this
    }

    fn __next__(&self, py: Python<'_>) -> PyResult<Option<Rows>> {
        // A consumer such as `list` never looks for signals itself.
        py.check_signals()?;
        let (group, feed) = &mut *lock(py, self.groups.get()?);
        if group.len() == 0 {
            *group = feed.next(py)?.unwrap_or_default();
        }
        group.next().map(|batch| Rows::new(py, &self.columns, &batch.raise()?)).transpose()
    }
}
