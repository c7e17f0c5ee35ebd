//! Another shardctl dataset. Each span is a part.

use std::sync::Arc;

use shardctl_format::Hash;

use super::tables::{Table, column_names};
use super::{Input, InputOptions, Part, Piece, lazy_part};
use crate::base::error::Result;
use crate::base::parallel::{Job, Pending};
use crate::dataset::Dataset;
use crate::read::{self, StoredBlock, choose_columns};

pub(super) struct DatasetInput {
    name: String,
    dataset: Dataset,
}

impl DatasetInput {
    pub fn input(dataset: Dataset) -> Box<dyn Input> {
        Box::new(Self { name: dataset.store().locate(""), dataset })
    }
}

impl Input for DatasetInput {
    fn name(&self) -> &str {
        &self.name
    }

    fn size(&self) -> Option<u64> {
        Some(self.dataset.manifest().totals().span_bytes)
    }

    fn stamp(&self) -> Option<Hash> {
        Some(self.dataset.manifest().hash())
    }

    fn place(&self, record: u64) -> String {
        format!("{}: sample {record}", self.name)
    }

    fn columns(&self) -> Result<Option<Vec<String>>> {
        Ok(Some(column_names(&self.dataset.schema())))
    }

    fn part_sizes(&self) -> Result<Option<Vec<u64>>> {
        Ok(Some(
            [0].into_iter()
                .chain(self.dataset.snapshot()?.spans.iter().map(|span| span.stored_bytes))
                .collect(),
        ))
    }

    fn parts(&self, options: &Arc<InputOptions>) -> Result<Vec<Part>> {
        let table = Table::new(&self.dataset.schema(), options);
        let schema = choose_columns(self.dataset.columns(), &column_names(&table.schema))?;
        let schemas = Arc::new((schema, table.schema.clone()));
        let decode = move |blocks: Vec<StoredBlock>| {
            let mut piece = Piece::default();
            for stored in blocks {
                let records = stored.to_batch(&schemas.0, &schemas.1)?;
                let first = piece.records;
                piece.records += records.num_rows() as u64;
                piece.input_bytes += u64::from(stored.block.entry.info.stored_bytes);
                piece.batches.push((records.into(), (first..piece.records).collect()));
            }
            Ok(piece)
        };
        let mut parts: Vec<Part> = vec![Box::new([Ok(table.opening(0))].into_iter())];
        parts.extend(self.dataset.snapshot()?.placed_spans().map(|(samples, _)| {
            let (dataset, decode) = (self.dataset.clone(), decode.clone());
            // An input has no disk cache, so its fetches need nothing of the pool that waits for them.
            let job = move |(weight, fetched): (u64, Pending<_>)| {
                let decode = decode.clone();
                Job::new(weight, move || decode(fetched.wait()?))
            };
            let groups = move || read::fetch_ahead(&dataset, read::blocks(&dataset, samples));
            lazy_part(move || Ok(groups().map(move |group| group.map(&job))))
        }));
        Ok(parts)
    }
}
