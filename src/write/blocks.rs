//! From batches to the stored bytes of blocks.

use std::collections::{BTreeSet, HashSet};
use std::ops::Range;
use std::sync::Arc;

use arrow_array::UInt32Array;
use arrow_schema::DataType;
use bytes::Bytes;
use shardctl_format::block::{self, BlockInfo, Compression};
use shardctl_format::track::{Holds, Layout, Measured, Role};
use shardctl_format::{Column, Kind, Samples, Schema};

use super::SharedLayout;
use crate::base::batch::Batch;
use crate::base::error::{Error, Result};
use crate::base::large::{self, Source};

/// Arrow spends bytes on every null, so a block of many sparse columns is split at this many cells.
const MOST_CELLS: usize = 1 << 20;

/// A batch that is ready to be written. Preparing is the costly part, and needs no order.
pub(crate) struct Prepared {
    pub(super) schema: Schema,
    /// The columns in which no sample has a value.
    pub(super) unfilled: BTreeSet<String>,
    /// The layout that was known when it was measured.
    layout: Arc<Layout>,
    /// The hashes of rows with a handle are not known yet, since their values are read only once, in order.
    pub(super) measured: Measured,
    /// Without the large values that go into chunks.
    source: Rows,
    /// With them, if there are any, and what keeps their handles readable.
    large: Option<(Samples, Vec<Arc<dyn Source>>)>,
    /// For each row, whether it is a sample. If absent, all are.
    pub(super) selected: Option<Vec<bool>>,
}

pub(super) enum Rows {
    Typed(Samples),
    Inferred(Batch),
}

impl Rows {
    /// Some of them, typed as if there were no others.
    fn slice(&self, rows: Range<usize>) -> Result<Samples> {
        Ok(match self {
            Self::Typed(samples) => samples.slice(rows),
            Self::Inferred(batch) => Samples::from_batch(&batch.slice(rows)?.records)?.0,
        })
    }
}

impl Prepared {
    pub fn new(batch: &Batch, layout: &SharedLayout) -> Result<Self> {
        let (samples, schema) = Samples::from_batch(&batch.records)?;
        let with_large = BTreeSet::from_iter(samples.large_cells().map(|(_, name, _)| name.to_owned()));
        let mut prepared = Self::of_samples(samples, schema, layout)?;
        if let (true, Rows::Typed(stored)) = (batch.has_inferred_types(), &prepared.source) {
            let mut batch = batch.clone();
            for (column, array) in stored.columns().filter(|(column, _)| with_large.contains(&column.name)) {
                batch.set_column(column.to_arrow(), array.clone())?;
            }
            prepared.source = Rows::Inferred(batch);
        }
        Ok(prepared)
    }

    /// `schema` has the types of `samples`, or wider ones.
    pub fn of_samples(samples: Samples, schema: Schema, layout: &SharedLayout) -> Result<Self> {
        let (layout, unfilled) = (layout.get(), unfilled(&samples).collect());
        let in_chunks = "only --layout tracks stores it in chunks, which older releases cannot read";
        let mut samples = match layout.has_chunks {
            true => samples,
            false => large::inline_all(&samples).map_err(|error| match error.row() {
                Some(_) => error.with_help(in_chunks),
                None => error,
            })?,
        };
        let (measured, mut large) = (measure_at_hand(&layout, &samples)?, None);
        if layout.has_chunks && samples.large_cells().next().is_some() {
            let sources = large::handles(&samples).map(|(.., handle)| large::source_of(handle)).collect();
            let stored = samples.without_large();
            large = Some((std::mem::replace(&mut samples, stored), sources));
        }
        Ok(Self { schema, unfilled, layout, measured, source: Rows::Typed(samples), large, selected: None })
    }

    /// The same, where only the rows that are `selected` are samples.
    pub fn with_selected(self, selected: Vec<bool>) -> Self {
        Self { selected: Some(selected), ..self }
    }

    pub(super) fn rows(&self) -> usize {
        self.measured.hashes[0].len()
    }

    pub(super) fn samples(&self) -> Result<Samples> {
        Ok(match (self.with_large(), &self.source) {
            (Some(samples), _) | (None, Rows::Typed(samples)) => samples.clone(),
            (None, Rows::Inferred(batch)) => Samples::from_batch(&batch.records)?.0,
        })
    }

    /// The samples, if some of their values go into chunks.
    pub(super) fn with_large(&self) -> Option<&Samples> {
        self.large.as_ref().map(|(samples, _)| samples)
    }

    /// The logical bytes of each row.
    pub(super) fn sizes(&self) -> impl Iterator<Item = u64> {
        (0..self.rows()).map(|row| self.measured.hashes.iter().map(|part| part[row].size).sum())
    }

    /// Measures it again, if it was prepared before `layout` was chosen.
    pub(super) fn fit(&mut self, layout: &Arc<Layout>) -> Result<()> {
        if self.layout != *layout {
            (self.measured, self.layout) = (measure_at_hand(layout, &self.samples()?)?, layout.clone());
        }
        Ok(())
    }

    /// What a track in this `role` holds of it.
    pub(super) fn rows_of(&self, role: &Role) -> Result<Rows> {
        let is_held = |name: &str| self.layout.holds(role, name);
        Ok(match &self.source {
            _ if role.holds == Holds::Hashes => {
                Rows::Typed(Samples::of_hashes(&self.measured.hashes[role.part]))
            }
            Rows::Typed(samples) => Rows::Typed(samples.project(is_held)),
            Rows::Inferred(batch) => Rows::Inferred(batch.project(is_held)?),
        })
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

/// Leaves the values that handles stand for unread.
fn measure_at_hand(layout: &Layout, samples: &Samples) -> Result<Measured> {
    layout.measure::<Error>(samples, &mut |_, _, _| Ok(()))
}

fn unfilled(samples: &Samples) -> impl Iterator<Item = String> {
    let empty = samples.columns().filter(|(_, array)| array.logical_null_count() == samples.len());
    empty.map(|(column, _)| column.name.clone())
}

/// The rows of one block, before they are encoded.
#[derive(Default)]
pub(super) struct Cut {
    /// Rows of one or more batches.
    pub rows: Vec<(Arc<Rows>, Range<usize>)>,
    /// How many of those have been copied out of their batches.
    copied: usize,
}

/// A block as it is stored.
pub(super) struct Encoded {
    pub info: BlockInfo,
    pub bytes: Bytes,
}

impl Cut {
    /// Lets go of the batches that it has rows of, which may hold large values of other tracks.
    pub fn copy_out(&mut self) -> Result<()> {
        for (source, rows) in &mut self.rows[self.copied..] {
            let all = UInt32Array::from_iter_values((0..).take(rows.len()));
            (*source, *rows) =
                (Arc::new(Rows::Typed(source.slice(rows.clone())?.take(&all)?)), 0..rows.len());
        }
        self.copied = self.rows.len();
        Ok(())
    }

    pub fn into_parts(self) -> Result<Vec<Samples>> {
        self.rows.into_iter().map(|(source, rows)| source.slice(rows)).collect()
    }
}

/// One block of `parts`, or in rare cases several, for a track in this `role` of a dataset with `schema`.
pub(super) fn encode(
    parts: Vec<Samples>,
    role: &Role,
    schema: &Schema,
    compression: Compression,
) -> Result<Vec<Encoded>> {
    let (mut narrow, mut blocks) = (schema.clone(), Vec::new());
    narrow.columns.retain(|column| role.holds != Holds::Hashes && column.any(&has_narrow_keys));
    encode_or_split(parts, &narrow, compression, &mut blocks).map(|()| blocks)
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
    if (parts.len() > 1 && too_sparse) || (rows > 1 && !Samples::fit_together(&parts, narrow)) {
        if let [only] = &parts[..] {
            parts = vec![only.slice(0..rows / 2), only.slice(rows / 2..rows)];
        }
        let later = parts.split_off(parts.len() / 2);
        encode_or_split(parts, narrow, compression, blocks)?;
        return encode_or_split(later, narrow, compression, blocks);
    }
    let (info, bytes) = block::encode(parts, compression)?;
    blocks.push(Encoded { info, bytes });
    Ok(())
}
