//! Checking the stored bytes of blocks, and turning them into rows of the chosen columns.

use std::collections::HashMap;
use std::ops::Range;

use arrow_array::{ArrayRef, BinaryArray, RecordBatch, RecordBatchOptions, UInt32Array, new_null_array};
use arrow_buffer::OffsetBuffer;
use arrow_schema::{ArrowError, SchemaRef};
use arrow_select::interleave::interleave_record_batch;
use arrow_select::take::take;
use bytes::Bytes;
use foldhash::fast::RandomState;
use shardctl_format::track::{Holds, Role};
use shardctl_format::{SampleHash, Samples, Schema};

use super::piece::{LargeValue, Picked, Piece};
use super::plan::{Block, NeedsBlocks};
use crate::base::batch::size_of_rows;
use crate::base::error::{Error, Result};
use crate::base::large;
use crate::base::panics::catch_bad_data;
use crate::base::text::{listed, size};
use crate::dataset::Dataset;

/// The stored bytes of some blocks. They are checked when they are asked for.
pub(crate) struct Fetched {
    dataset: Dataset,
    /// By address, each with its samples once a piece has needed only some of them.
    blocks: HashMap<(usize, u64), (Bytes, Option<Samples>), RandomState>,
}

impl Fetched {
    pub(super) fn new(dataset: Dataset, blocks: impl IntoIterator<Item = (Block, Bytes)>) -> Self {
        let blocks = blocks.into_iter().map(|(block, bytes)| (block.address(), (bytes, None))).collect();
        Self { dataset, blocks }
    }

    /// The stored bytes of `block`, checked.
    pub fn checked(&self, block: &Block) -> Result<Bytes> {
        let (bytes, _) = &self.blocks[&block.address()];
        read_block(&self.dataset, block, bytes, |bytes| Ok(block.entry.info.check(&bytes).map(|()| bytes)?))
    }

    /// The bytes of the chunk that `block` is, checked.
    pub fn chunk(&self, block: &Block) -> Result<Bytes> {
        let (bytes, _) = &self.blocks[&block.address()];
        read_block(&self.dataset, block, bytes, |bytes| Ok(block.entry.info.unpack(bytes)?))
    }

    /// The rows that `block` stands for, checked.
    pub fn decode(&mut self, block: &Block) -> Result<Samples> {
        let (bytes, kept) =
            self.blocks.get_mut(&block.address()).expect("a block is fetched before it is decoded");
        let all = match kept {
            Some(all) => all.clone(),
            None => read_block(&self.dataset, block, bytes, |bytes| {
                catch_bad_data(|| Ok(block.entry.info.decode(bytes)?))
            })?,
        };
        Ok(if block.is_whole() { all } else { kept.insert(all).slice(block.part.clone()) })
    }

    /// Adds a block that was decoded earlier, as [`Self::kept`] gave it.
    pub(super) fn add_decoded(&mut self, block: &Block, all: Samples) {
        self.blocks.insert(block.address(), (Bytes::new(), Some(all)));
    }

    /// All rows of a block of which only some were asked for.
    pub(super) fn kept(&self, block: &Block) -> Option<Samples> {
        self.blocks.get(&block.address())?.1.clone()
    }

    /// Decodes the blocks of `piece`.
    pub fn open<'a>(&mut self, piece: &'a Piece) -> Result<OpenPiece<'a>> {
        let tracks = piece.row_blocks().iter().map(|block| self.decode(block)).collect::<Result<_>>()?;
        let large = piece.large.iter().map(|value| self.cell(piece, value)).collect::<Result<_>>()?;
        Ok(OpenPiece { dataset: self.dataset.clone(), piece, tracks, large })
    }

    /// What the reader gets for a large value of `piece`: its bytes, or a handle.
    fn cell(&self, piece: &Piece, value: &LargeValue) -> Result<BinaryArray> {
        let (sample, length) = (piece.first_sample, value.length());
        let bytes = match &value.chunks {
            Some(chunks) => {
                let mut bytes = Vec::with_capacity(usize::try_from(length).unwrap_or_default());
                for block in &piece.blocks()[chunks.clone()] {
                    bytes.extend_from_slice(&self.chunk(block)?);
                }
                bytes
            }
            None if value.is_too_large => {
                let cause = format!(
                    "the value of `{}` has {}, too many to be read at once",
                    value.column,
                    size(length)
                );
                let help = "in Python, files=True and Dataset.open give it as a file, and \
                    `shardctl export --format files` writes it to one; or choose other columns";
                let place = format!("{} (sample {sample})", self.dataset.store().locate(""));
                return Err(Error::usage(cause).at(place).with_help(help));
            }
            None => self.dataset.handle(sample, &value.column, length).to_cell(),
        };
        Ok(BinaryArray::new(OffsetBuffer::from_lengths([bytes.len()]), bytes.into(), None))
    }
}

/// What `read`, which checks them, makes of the stored `bytes` of `block`. Damaged ones are rebuilt from parity.
fn read_block<T>(
    dataset: &Dataset,
    block: &Block,
    bytes: &Bytes,
    read: impl Fn(Bytes) -> Result<T>,
) -> Result<T> {
    let is_intact = |bytes: &[u8]| block.entry.info.check(bytes).is_ok();
    let result = match read(bytes.clone()) {
        Err(error) if !is_intact(bytes) => {
            dataset.rebuild(&block.shard.file, &block.entry.bytes(), error, is_intact).and_then(read)
        }
        result => result,
    };
    result.map_err(|error| placed(dataset, block, error))
}

/// `error`, with the file and the samples that it concerns.
fn placed(dataset: &Dataset, block: &Block, error: Error) -> Error {
    let Range { start, end } = dataset.samples_in(&block.rows());
    let place = format!("{} (samples {start}..{end})", dataset.store().locate(&block.shard.file));
    error.at(place).with_help("`shardctl verify` lists all damage")
}

/// A piece with the rows of its blocks.
pub(crate) struct OpenPiece<'a> {
    dataset: Dataset,
    pub piece: &'a Piece,
    /// One for each block of rows.
    tracks: Vec<Samples>,
    /// One for each large value.
    large: Vec<BinaryArray>,
}

impl OpenPiece<'_> {
    /// All its rows, in the tracks whose roles are `chosen`.
    fn rows(&self, chosen: impl Fn(&Role) -> bool) -> Samples {
        let (all, Range { start, end }) = (self.dataset.outline().all_tracks(), self.piece.rows.clone());
        let tracks = self
            .piece
            .row_blocks()
            .iter()
            .zip(&self.tracks)
            .filter(|(block, _)| chosen(&all[block.track].role));
        let rows = Samples::zip(
            tracks.map(|(_, rows)| rows.clone()).collect(),
            usize::try_from(end - start).unwrap_or(0),
        );
        self.piece.large.iter().zip(&self.large).fold(rows, |rows, (value, cell)| {
            let part = self.dataset.outline().layout().part_of(&value.column);
            let is_chosen = chosen(&Role { part, ..Role::default() });
            if is_chosen { rows.with_binary(&value.column, cell.clone()) } else { rows }
        })
    }

    fn pick(&self, rows: Samples) -> Result<Samples> {
        Ok(match &self.piece.picked {
            Picked::Range(range) if range.len() == rows.len() => rows,
            Picked::Range(range) => rows.slice(range.start as usize..range.end as usize),
            Picked::List(list) => rows.take(&list.to_vec().into())?,
        })
    }

    /// The wanted samples, with at least the wanted columns.
    pub fn samples(&self) -> Result<Samples> {
        self.pick(self.rows(|role| role.holds != Holds::Hashes))
    }

    /// The wanted samples in the types of `schema`, which as Arrow's is `arrow`.
    pub fn to_batch(&self, schema: &Schema, arrow: &SchemaRef) -> Result<RecordBatch> {
        self.samples()?.to_batch(schema, arrow).map_err(|error| self.placed(error))
    }

    /// The hashes of the wanted samples in `part`, in their stored form.
    pub fn hashes(&self, part: usize) -> Result<Vec<SampleHash>> {
        let all = self.dataset.outline().all_tracks();
        let is_stored = |role: &Role| role.part == part && role.holds == Holds::Hashes;
        let hashes = if self.piece.row_blocks().iter().any(|block| is_stored(&all[block.track].role)) {
            self.pick(self.rows(is_stored))?.to_hashes().map_err(Error::from)
        } else {
            let hashes = large::hash(&self.pick(self.rows(|role| role.part == part))?);
            hashes.map(|hashes| hashes.iter().map(SampleHash::stored).collect())
        };
        hashes.map_err(|error| self.placed(error))
    }

    /// The numbers of tokens that are stored beside the hashes of the wanted samples in `part`.
    pub fn token_counts(&self, part: usize) -> Result<Vec<Option<u32>>> {
        let rows = self.pick(self.rows(|role| role.part == part && role.holds == Holds::Hashes))?;
        rows.to_token_counts().map_err(|error| self.placed(error))
    }

    /// `error`, with the file and the samples that it concerns.
    pub fn placed(&self, error: impl Into<Error>) -> Error {
        match self.piece.blocks() {
            [only] => placed(&self.dataset, only, error.into()),
            _ => error.into().at(format!(
                "{} (samples {:?})",
                self.dataset.store().locate(""),
                self.piece.samples()
            )),
        }
    }
}

/// The chosen columns. Rows are moved about in plain types, which have no shared dictionaries.
pub(crate) struct Columns {
    pub schema: Schema,
    pub arrow: SchemaRef,
    plain: Schema,
    plain_arrow: SchemaRef,
    /// Whether plain arrays are already what a reader gets.
    pub is_plain: bool,
}

impl Columns {
    pub fn new(schema: Schema) -> Self {
        let plain = schema.plain();
        let is_plain = schema.columns.iter().zip(&plain.columns).all(|(a, b)| a.data_type() == b.data_type());
        Self { arrow: schema.to_arrow(), plain_arrow: plain.to_arrow(), schema, plain, is_plain }
    }

    /// Every row of `piece` in plain types. They keep its blocks in memory.
    pub fn view(&self, piece: &OpenPiece) -> Result<RecordBatch> {
        let records = piece.rows(|role| role.holds != Holds::Hashes).to_batch(&self.plain, &self.plain_arrow);
        records.map_err(|error| piece.placed(error))
    }

    /// The same rows for keeping, and about how much memory they hold on to.
    pub fn decode(&self, piece: &OpenPiece) -> Result<(RecordBatch, u64)> {
        let records = self.view(piece)?;
        let (chosen, raw) =
            (size_of_rows(&records), piece.piece.blocks().iter().map(Block::raw_bytes).sum::<u64>());
        let overhead = 256 * (1 + records.num_columns() as u64);
        // The arrays point into the blocks, and would keep their other columns and rows in memory.
        if chosen < raw / 2 {
            return Ok((
                copy_rows(&records, &Vec::from_iter((0..).take(records.num_rows())))?,
                chosen + overhead,
            ));
        }
        Ok((records, raw.max(chosen) + overhead))
    }

    /// `plain` in the dataset's own types.
    pub fn restore(&self, plain: RecordBatch) -> Result<RecordBatch> {
        if !self.is_plain {
            return Ok(Samples::from_batch(&plain)?.0.to_batch(&self.schema, &self.arrow)?);
        }
        let options = RecordBatchOptions::new().with_row_count(Some(plain.num_rows()));
        Ok(RecordBatch::try_new_with_options(self.arrow.clone(), plain.into_parts().1, &options)?)
    }
}

/// The part of `schema` that `names` choose, in their order.
pub(crate) fn choose_columns(schema: &Schema, names: &[String]) -> Result<Schema> {
    let mut chosen = schema.clone();
    chosen.columns.clear();
    for name in names {
        let known = || schema.columns.iter().map(|column| column.name.as_str());
        let column = schema.column(name).ok_or_else(|| unknown_column(name, known()))?;
        if chosen.column(name).is_none() {
            chosen.columns.push(column.clone());
        }
    }
    Ok(chosen)
}

pub(crate) fn unknown_column<'a>(name: &str, known: impl IntoIterator<Item = &'a str>) -> Error {
    Error::usage(format!("there is no column `{name}`"))
        .with_help(format!("the columns are: {}", listed(known)))
}

/// A copy of `rows`, which keeps nothing else of `records` in memory.
pub(crate) fn copy_rows(records: &RecordBatch, rows: &[u32]) -> Result<RecordBatch> {
    let (indices, mut nulls) = (UInt32Array::from(rows.to_vec()), HashMap::new());
    let copy = |array: &ArrayRef| {
        if array.null_count() < array.len() {
            return take(array, &indices, None);
        }
        // Columns without a value share one array, as they did in the block.
        Ok(nulls
            .entry(array.data_type().clone())
            .or_insert_with_key(|kind| new_null_array(kind, rows.len()))
            .clone())
    };
    let arrays = records.columns().iter().map(copy).collect::<Result<_, _>>()?;
    let options = RecordBatchOptions::new().with_row_count(Some(rows.len()));
    Ok(RecordBatch::try_new_with_options(records.schema(), arrays, &options)?)
}

/// For each of `rows`, that row of that one of `parts`.
pub(crate) fn gather(parts: &[&RecordBatch], rows: &[(usize, usize)]) -> Result<RecordBatch> {
    interleave_record_batch(parts, rows).map_err(|error| match error {
        ArrowError::OffsetOverflowError(_) => Error::usage("a column of one batch would hold over 2 GiB")
            .with_help("ask for fewer samples at a time"),
        other => other.into(),
    })
}
