//! Finding out early that a column is misspelt.

use std::sync::{Arc, Mutex};

use shardctl_format::Samples;

use crate::base::batch::Batch;
use crate::base::error::Result;
use crate::base::process::lock;
use crate::base::text::listed;
use crate::expr::select::{SeenPaths, select};
use crate::input::Inputs;
use crate::storage::Context;

/// How many batches are searched before the person is told what the wait is for.
const QUIET_BATCHES: usize = 200;

/// Columns and paths that some sample must have. In JSON that may be a late one.
pub(crate) struct RequiredPaths {
    paths: Vec<String>,
    seen: Mutex<SeenPaths>,
}

impl RequiredPaths {
    /// Reads `inputs` until it has found each of `paths`, which mostly takes one chunk. A pipe cannot
    /// be read twice, so there [`Self::watch`] and [`Self::check`] do it along the way.
    pub fn look_in(inputs: &Inputs, paths: Vec<String>, context: &Context) -> Result<Arc<Self>> {
        let required = Arc::new(Self { paths, seen: Mutex::default() });
        if required.paths.is_empty() || !inputs.can_be_read_twice() {
            return Ok(required);
        }
        let (watching, mut batches) = (required.clone(), 0);
        let mut reading = inputs.for_preview(Some(required.paths.clone())).read(
            Default::default(),
            &context.unobserved(),
            move |batch| watching.watch(batch),
        )?;
        while !required.missing().is_empty() && reading.next()?.is_some() {
            batches += 1;
            if batches == QUIET_BATCHES {
                context
                    .observer
                    .warn(&format!("no sample so far has {}: looking further", listed(required.missing())));
            }
        }
        required.check().map(|()| required)
    }

    pub fn watch(&self, batch: &Batch) -> Result<()> {
        let (missing, mut seen) = (self.missing(), SeenPaths::default());
        if !missing.is_empty() {
            select(&Samples::from_batch(&batch.records)?.0, &missing, &mut seen)?;
            lock(&self.seen).add(&seen);
        }
        Ok(())
    }

    pub fn check(&self) -> Result<()> {
        lock(&self.seen).check(&self.paths)
    }

    fn missing(&self) -> Vec<String> {
        let seen = lock(&self.seen);
        self.paths.iter().filter(|path| !seen.has(path)).cloned().collect()
    }
}
