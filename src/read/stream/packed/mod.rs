//! Packing when loading: sequences of one length, made from a dataset of tokenized texts as they are read.
//!
//! All sequences end to end are one run of tokens, in which each text has its place. [`layout`] finds those places
//! from the [`lengths`] of the texts alone, and [`fill`] copies the tokens there.

mod fill;
mod layout;
mod lengths;

use std::fmt;
use std::ops::Range;
use std::sync::Arc;

use arrow_array::{Array, Int64Array, RecordBatch, UInt8Array};
use arrow_buffer::Buffer;
use arrow_cast::CastOptions;
use arrow_schema::{DataType, Field, SchemaRef};
use fill::Filling;
use futures_lite::future::block_on;
use layout::Layout;
pub use layout::PackedTotals;
use shardctl_format::order::{Fit, Packing};
use shardctl_format::{Column, Kind, Samples, Schema};

use crate::base::batch::Batch;
use crate::base::error::{At, Error, Result};
use crate::dataset::Dataset;
use crate::read::decode::Columns;
use crate::read::locate::locate;
use crate::read::{Lookup, Piece, Wanted, choose_columns};

const MASK: &str = "mask";
const POSITIONS: &str = "position_ids";
const LONGEST_SEQUENCE: u32 = 1 << 24;
/// [`Packed::take`] holds this many texts at a time, which may be far longer than what is kept of them.
const TEXTS_A_LOOKUP: usize = 256;

/// A dataset of sequences that is not stored. Cloning it is cheap.
#[derive(Clone)]
pub struct Packed(Arc<Inner>);

struct Inner {
    layout: Layout,
    /// What is read of each text: its tokens, and then its mask if that is packed too.
    source_columns: Columns,
    lookup: Lookup,
    /// The same columns as sequences, and then the positions.
    columns: Columns,
    token_type: DataType,
    /// The padding token, as a value of that type.
    pad: Buffer,
}

impl Packed {
    /// Packs the texts of `source`. It needs the number of tokens in each, which may take a pass over them.
    pub fn new(source: &Dataset, packing: Packing) -> Result<Self> {
        let location = source.store().locate("");
        if !(1..=LONGEST_SEQUENCE).contains(&packing.length) {
            return Err(Error::usage(format!("a sequence must have from 1 to {LONGEST_SEQUENCE} tokens")));
        }
        let names =
            Vec::from_iter([packing.column.clone()].into_iter().chain(packing.mask.then(|| MASK.into())));
        let stored = choose_columns(source.columns(), &names).at(&location)?;
        let read = stored.plain();
        let token_type = item_type(&read.columns[0], false).at(&location)?;
        let mut fields = vec![sequences_of(&packing.column, token_type.clone(), packing.length)];
        // Other keys, such as the mark of a NumPy array, describe the stored lists.
        let kept = stored.columns[0].metadata.iter().filter(|(key, _)| key.starts_with("shardctl:"));
        fields[0].metadata_mut().extend(kept.map(|(key, value)| (key.clone(), value.clone())));
        if let Some(mask) = read.columns.get(1) {
            item_type(mask, true).at(&location)?;
            fields.push(sequences_of(MASK, DataType::UInt8, packing.length));
        }
        fields.extend(packing.positions.then(|| sequences_of(POSITIONS, DataType::Int32, packing.length)));
        Ok(Self(Arc::new(Inner {
            pad: pad_as(&token_type, if packing.fit == Fit::Split { 0 } else { packing.pad })?,
            columns: Columns::new(Schema::from_arrow(&arrow_schema::Schema::new(fields))?),
            lookup: source.lookup().columns(names)?,
            layout: Layout::new(source, packing)?,
            source_columns: Columns::new(read),
            token_type,
        })))
    }

    /// It follows from the id of the source and the options.
    pub fn id(&self) -> String {
        self.packing().id(self.source().manifest().id()).to_string()
    }

    /// How many sequences it has.
    pub fn samples(&self) -> u64 {
        self.0.layout.sequences()
    }

    /// What became of the source's tokens.
    pub fn totals(&self) -> PackedTotals {
        self.0.layout.totals()
    }

    /// The columns and their types.
    pub fn schema(&self) -> SchemaRef {
        self.0.columns.arrow.clone()
    }

    /// The sequences with these numbers, in this order.
    pub fn take(&self, sequences: &[u64]) -> Result<RecordBatch> {
        sequences.iter().try_for_each(|sequence| self.check(*sequence))?;
        let mut filling = block_on(self.filling(sequences.iter().copied()))?;
        for texts in filling.texts().chunks(TEXTS_A_LOOKUP) {
            let records = self.0.lookup.take_plain(texts)?;
            let read = &self.0.source_columns;
            let row_of = |text| texts.partition_point(|earlier| *earlier < text);
            filling.add(
                &records.to_batch(&read.schema, &read.arrow)?,
                texts[0]..texts[texts.len() - 1] + 1,
                row_of,
            )?;
        }
        Ok(filling.finish()?.0)
    }

    /// The texts in a sequence, in order: the number of each in the source, and which of its tokens are there.
    pub fn texts(&self, sequence: u64) -> Result<Vec<(u64, Range<u32>)>> {
        self.check(sequence)?;
        let segments = block_on(self.0.layout.segments([sequence].into_iter()))?;
        Ok(segments
            .iter()
            .map(|segment| (segment.text, segment.from..segment.from + segment.length))
            .collect())
    }

    fn check(&self, sequence: u64) -> Result<()> {
        match self.samples() {
            samples if sequence < samples => Ok(()),
            samples => Err(Error::usage(format!("there is no sample {sequence}: the dataset has {samples}"))),
        }
    }

    pub(super) fn source(&self) -> &Dataset {
        self.0.layout.source()
    }

    pub(super) fn packing(&self) -> &Packing {
        self.0.layout.packing()
    }

    pub(super) fn columns(&self) -> &Schema {
        &self.0.columns.schema
    }

    pub(super) fn source_columns(&self) -> &Columns {
        &self.0.source_columns
    }

    fn token_bytes(&self) -> usize {
        self.0.pad.len()
    }

    /// The bytes of one sequence in memory.
    pub(super) fn sample_bytes(&self) -> u64 {
        let Packing { length, mask, positions, .. } = *self.packing();
        u64::from(length) * (self.token_bytes() as u64 + u64::from(mask) + 4 * u64::from(positions))
    }

    /// The size that the order goes by.
    pub(super) fn logical_bytes(&self) -> u64 {
        self.samples().saturating_mul(self.sample_bytes())
    }

    /// The pieces that hold the texts of `sequences`, each with the range of those that have one of its texts.
    pub(super) async fn pieces(
        &self,
        wanted: Arc<Wanted>,
        sequences: Range<u64>,
    ) -> Result<Vec<(Piece, Range<u64>)>> {
        let mut segments = self.0.layout.segments(sequences.clone()).await?;
        segments.sort_unstable_by_key(|segment| segment.text);
        let Some((first, last)) = segments.first().zip(segments.last()) else { return Ok(Vec::new()) };
        let pieces = locate(self.source(), wanted, first.text..last.text + 1).await?;
        let with_sequences = |piece: Piece| {
            let rows =
                layout::of_texts(&segments, piece.samples()).iter().map(|segment| u64::from(segment.row));
            let (first, last) = (rows.clone().min()?, rows.max()?);
            Some((piece, sequences.start + first..sequences.start + last + 1))
        };
        Ok(pieces.into_iter().filter_map(with_sequences).collect())
    }

    /// Room for `sequences`, which waits for their texts.
    pub(super) async fn filling(&self, sequences: impl ExactSizeIterator<Item = u64>) -> Result<Filling<'_>> {
        let rows = sequences.len();
        Filling::new(self, rows, self.0.layout.segments(sequences).await?)
    }

    /// `records` with the plain `columns` of a mix. `tokens` says how many tokens of each row are not padding.
    pub(super) fn in_mix(
        &self,
        mut records: RecordBatch,
        tokens: &[u32],
        columns: &Schema,
    ) -> Result<RecordBatch> {
        let length = self.packing().length;
        let mask = sequences_of(MASK, DataType::UInt8, length);
        // Beside chats, plain texts are trained on as a whole.
        if self.columns().column(MASK).is_none()
            && columns.column(MASK).is_some_and(|own| own.data_type() == *mask.data_type())
        {
            let values = tokens.iter().flat_map(|tokens| (0..length).map(move |at| u8::from(at < *tokens)));
            let mut batch = Batch::from(records);
            batch.set_column(mask, fill::in_rows(Arc::new(UInt8Array::from_iter_values(values)), length)?)?;
            records = batch.records;
        }
        let arrow = columns.to_arrow();
        let types = |schema: &SchemaRef| {
            Vec::from_iter(
                schema.fields().iter().map(|field| (field.name().clone(), field.data_type().clone())),
            )
        };
        // Converting looks at every token, even where it changes nothing.
        if types(records.schema_ref()) == types(&arrow) {
            return Ok(RecordBatch::try_new(arrow, records.columns().to_vec())?);
        }
        Ok(Samples::from_batch(&records)?.0.to_batch(columns, &arrow)?)
    }
}

impl fmt::Debug for Packed {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Packed").field(self.source()).field(self.packing()).finish()
    }
}

/// The type of the items of `column`, which must be a list of integers. A mask may also be one of booleans.
fn item_type(column: &Column, is_mask: bool) -> Result<DataType> {
    let is_list = matches!(column.kind, Kind::List | Kind::FixedSizeList(_));
    let item = column.children.first().map(Column::data_type).filter(|_| is_list);
    item.filter(|item| item.is_integer() || (is_mask && *item == DataType::Boolean)).ok_or_else(|| {
        let help = match is_mask {
            true => "open the dataset without that column to leave it out",
            false => "`shardctl convert --tokenize` makes token ids of text",
        };
        Error::usage(format!(
            "column `{}` is {column}, and only lists of integers can be packed",
            column.name
        ))
        .with_help(help)
    })
}

fn sequences_of(name: &str, item: DataType, length: u32) -> Field {
    Field::new(name, DataType::new_fixed_size_list(item, length.cast_signed(), true), true)
}

fn pad_as(token_type: &DataType, pad: i64) -> Result<Buffer> {
    let exactly = CastOptions { safe: false, ..CastOptions::default() };
    let cast = arrow_cast::cast_with_options(&Int64Array::from(vec![pad]), token_type, &exactly);
    let name = token_type.to_string().to_lowercase();
    let cast =
        cast.map_err(|_| Error::usage(format!("pad is {pad}, which the tokens' type {name} cannot hold")))?;
    Ok(cast.to_data().buffers()[0].clone())
}
