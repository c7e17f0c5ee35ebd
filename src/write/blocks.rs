//! From batches to the stored bytes of blocks.

use std::collections::{BTreeSet, HashSet};
use std::ops::Range;
use std::sync::Arc;

use arrow_schema::DataType;
use bytes::Bytes;
use shardctl_format::block::{self, BlockInfo, Compression};
use shardctl_format::{Column, Kind, SampleHash, Samples, Schema};

use super::journal::Progress;
use crate::base::batch::Batch;
use crate::base::error::Result;

/// Arrow spends bytes on every null, so a block of many sparse columns is split at this many cells.
const MOST_CELLS: usize = 1 << 20;

/// A batch that is ready to be written. Preparing is the costly part, and needs no order.
pub(crate) struct Prepared {
    pub(super) schema: Schema,
    /// The columns in which no sample has a value.
    pub(super) unfilled: BTreeSet<String>,
    pub(super) hashes: Vec<SampleHash>,
    pub(super) source: Arc<Rows>,
}

pub(super) enum Rows {
    Typed(Samples),
    Inferred(Batch),
}

impl Prepared {
    pub fn new(batch: &Batch) -> Result<Self> {
        let (samples, schema) = Samples::from_batch(&batch.records)?;
        let (hashes, unfilled) = (samples.hash()?, unfilled(&samples).collect());
        let source =
            if batch.has_inferred_types() { Rows::Inferred(batch.clone()) } else { Rows::Typed(samples) };
        Ok(Self { schema, unfilled, hashes, source: Arc::new(source) })
    }

    /// Takes the types in `whole`, the schema of `all` the samples that these were picked from.
    pub fn typed_as(mut self, whole: &Schema, all: &Samples) -> Self {
        self.unfilled = unfilled(all).filter(|name| self.unfilled.contains(name)).collect();
        for column in &mut self.schema.columns {
            whole.column(&column.name).inspect(|wider| column.clone_from(wider));
        }
        self.schema.metadata.clone_from(&whole.metadata);
        self
    }
}

fn unfilled(samples: &Samples) -> impl Iterator<Item = String> {
    let empty = samples.columns().filter(|(_, array)| array.logical_null_count() == samples.len());
    empty.map(|(column, _)| column.name.clone())
}

/// The samples of one block, before they are encoded.
pub(super) struct Cut {
    /// Rows of one or more batches.
    pub rows: Vec<(Arc<Rows>, Range<usize>)>,
    /// The state of the run before these samples.
    pub before: Progress,
}

/// A block as it is stored.
pub(super) struct Encoded {
    pub info: BlockInfo,
    pub bytes: Bytes,
    /// The state of the run before this block, if a later run could go on from here.
    pub before: Option<Progress>,
}

impl Cut {
    /// One block, or in rare cases several, that read back under `schema`.
    pub fn encode(self, schema: &Schema, compression: Compression) -> Result<Vec<Encoded>> {
        let mut parts = Vec::with_capacity(self.rows.len());
        for (source, rows) in self.rows {
            parts.push(match &*source {
                Rows::Typed(samples) => samples.slice(rows),
                Rows::Inferred(batch) => Samples::from_batch(&batch.slice(rows)?.records)?.0,
            });
        }
        let mut narrow = schema.clone();
        narrow.columns.retain(|column| column.any(&has_narrow_keys));
        let mut blocks = Vec::new();
        encode_or_split(parts, &narrow, compression, &mut blocks)?;
        blocks[0].before = Some(self.before);
        Ok(blocks)
    }
}

/// Whether `column` is encoded with integers so small that two batches may overflow them when joined.
fn has_narrow_keys(column: &Column) -> bool {
    use DataType::{Int8, Int16, UInt8, UInt16};
    matches!(column.kind, Kind::Dictionary(Int8 | UInt8 | Int16 | UInt16) | Kind::RunEndEncoded(Int16))
}

fn encode_or_split(
    mut parts: Vec<Samples>,
    narrow: &Schema,
    compression: Compression,
    blocks: &mut Vec<Encoded>,
) -> Result<()> {
    let rows: usize = parts.iter().map(Samples::len).sum();
    let names: HashSet<&str> =
        parts.iter().flat_map(Samples::columns).map(|(column, _)| column.name.as_str()).collect();
    let too_sparse = rows * names.len() > MOST_CELLS;
    if parts.len() > 1 && (too_sparse || !Samples::fit_together(&parts, narrow)) {
        let later = parts.split_off(parts.len() / 2);
        encode_or_split(parts, narrow, compression, blocks)?;
        return encode_or_split(later, narrow, compression, blocks);
    }
    let (info, bytes) = block::encode(parts, compression)?;
    blocks.push(Encoded { info, bytes: bytes.into(), before: None });
    Ok(())
}
