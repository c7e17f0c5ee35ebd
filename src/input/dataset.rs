//! Another shardctl dataset. Each span is a part.

use std::sync::Arc;

use super::tables::Table;
use super::{Contents, Decoded, Input, InputOptions, Part, lazy};
use crate::base::error::Result;
use crate::base::parallel::{Job, Pending};
use crate::dataset::Dataset;
use crate::read::{self, StoredBlock, choose_columns};

pub(super) fn input(dataset: Dataset) -> Input {
    let name = dataset.store().locate("");
    Input {
        name: name.as_str().into(),
        size: Some(dataset.manifest().totals().span_bytes),
        fingerprint: Some(dataset.manifest().hash()),
        place: Arc::new(move |record| format!("{name}: sample {record}")),
        open: Arc::new(move |options| contents(&dataset, options)),
    }
}

fn contents(dataset: &Dataset, options: &InputOptions) -> Result<Contents> {
    let table = Table::new(&dataset.schema(), options);
    let names: Vec<String> = table.schema.fields().iter().map(|field| field.name().clone()).collect();
    let (columns, schema) = (Arc::new(choose_columns(dataset.columns(), &names)?), table.schema.clone());
    let decode = move |blocks: Vec<StoredBlock>| {
        let mut decoded = Decoded::default();
        for stored in blocks {
            let (records, first) = (stored.to_batch(&columns, &schema)?, decoded.records);
            decoded.records += records.num_rows() as u64;
            decoded.input_bytes += u64::from(stored.block.entry.info.stored_bytes);
            decoded.batches.push((records.into(), (first..decoded.records).collect()));
        }
        Ok(decoded)
    };
    // An input has no disk cache, so its fetches need nothing of the pool that waits for them.
    let job = move |(weight, fetched): (u64, Pending<_>)| {
        Job::new(weight, || fetched.wait()).and_then(decode.clone())
    };
    let snapshot = dataset.snapshot()?;
    let parts = snapshot.placed_spans().map(|(samples, span)| {
        let (dataset, job) = (dataset.clone(), job.clone());
        let groups = move || read::fetch_ahead(&dataset, read::blocks(&dataset, samples));
        Part { size: span.stored_bytes, jobs: lazy(move || Ok(groups().map(move |group| group.map(&job)))) }
    });
    Ok(table.contents(0, parts))
}
