//! Megatron's pairs of files: all tokens end to end in a `.bin`, and where each sample's lie in an `.idx`.

use std::io::{Read, Seek, Write};

use arrow_array::Array;
use arrow_array::cast::AsArray;
use arrow_array::types::{Int8Type, Int64Type};
use arrow_schema::DataType;
use bytes::Bytes;
use shardctl_format::lists::{item_range, items};
use shardctl_format::{Column, Kind, Schema, TOKENS};
use tempfile::SpooledTempFile;

use super::output::Output;
use super::{Chunk, ChunkSize, Target};
use crate::base::batch::CHUNK_BYTES;
use crate::base::error::{At, Error, Result};
use crate::base::megatron::{DOCUMENT, Header, ITEM_TYPES, MODE};
use crate::base::observer::Observer;
use crate::base::text::listed;

/// An array of the index that outgrows this waits in a temporary file.
const HELD_BYTES: usize = 1 << 20;
/// A length, an offset and the boundary of a document.
const INDEX_BYTES_A_SAMPLE: usize = 20;

pub(super) struct Megatron {
    /// The tokens, and then the columns of documents and of modes if there are any.
    schema: Schema,
    item: DataType,
}

#[derive(Default)]
pub(super) struct Sequences {
    tokens: Vec<u8>,
    lengths: Vec<i32>,
    /// A sample that has none is a document of its own.
    documents: Vec<Option<i64>>,
    modes: Vec<u8>,
}

/// The index of the current part.
pub(super) struct Index {
    /// The lengths, the offsets, the starts of the documents, and the modes.
    arrays: [SpooledTempFile; 4],
    sequences: u64,
    documents: u64,
    token_bytes: u64,
    last_document: Option<i64>,
}

impl Default for Index {
    fn default() -> Self {
        let arrays = std::array::from_fn(|_| SpooledTempFile::new(HELD_BYTES));
        Self { arrays, sequences: 0, documents: 0, token_bytes: 0, last_document: None }
    }
}

impl Index {
    fn append(&mut self, array: usize, bytes: &[u8]) -> Result<()> {
        self.arrays[array].write_all(bytes).at(std::env::temp_dir().display())
    }
}

/// The type in which Megatron holds the items of `column`, if that is a list of numbers.
fn item_type(column: &Column) -> Option<DataType> {
    let is_list = matches!(column.kind, Kind::List | Kind::FixedSizeList(_));
    match column.children.first().filter(|_| is_list)?.data_type() {
        DataType::UInt32 => Some(DataType::Int32),
        DataType::UInt64 => Some(DataType::Int64),
        item => ITEM_TYPES.contains(&item).then_some(item),
    }
}

impl Megatron {
    pub fn new(schema: &Schema, observer: &dyn Observer) -> Result<Self> {
        let mut schema = schema.plain();
        let mut lists =
            Vec::from_iter(schema.columns.iter().filter_map(|list| Some((list, item_type(list)?))));
        if lists.iter().any(|(list, _)| list.name == TOKENS) {
            lists.retain(|(list, _)| list.name == TOKENS);
        }
        let (tokens, item) = match &lists[..] {
            [only] => only.clone(),
            [] => {
                return Err(Error::data("Megatron holds lists of numbers, and no column is one")
                    .with_help("`shardctl convert --tokenize` makes token ids of text"));
            }
            _ => {
                let names = listed(lists.iter().map(|(list, _)| format!("`{}`", list.name)));
                return Err(Error::usage(format!(
                    "Megatron holds one list a sample, and there are several: {names}"
                ))
                .with_help("--columns chooses one"));
            }
        };
        let document = schema.column(DOCUMENT).filter(|column| column.data_type() == DataType::Int64);
        let mode = schema.column(MODE).filter(|column| column.data_type() == DataType::Int8);
        let kept = Vec::from_iter([Some(tokens), document, mode].into_iter().flatten().cloned());
        let others = schema.columns.iter().filter(|column| kept.iter().all(|kept| kept.name != column.name));
        let others = Vec::from_iter(others.map(|column| format!("`{}`", column.name)));
        if !others.is_empty() {
            observer.warn(&format!(
                "Megatron has no place for these columns, so they are left out: {}",
                listed(others)
            ));
        }
        schema.columns = kept;
        Ok(Self { schema, item })
    }

    fn item_bytes(&self) -> usize {
        self.item.primitive_width().expect("the items are numbers")
    }
}

impl Target for Megatron {
    type Encoded = Sequences;
    type State = Index;

    fn schema(&self) -> &Schema {
        &self.schema
    }

    fn chunk_size(&self) -> ChunkSize {
        ChunkSize::adding(INDEX_BYTES_A_SAMPLE)
    }

    fn encode(&self, chunk: Chunk) -> Result<Sequences> {
        let (mut out, width) =
            (Sequences { tokens: chunk.buffer(), ..Sequences::default() }, self.item_bytes());
        for (first, batch) in chunk.numbered().filter(|(_, batch)| batch.num_rows() > 0) {
            let (lists, rows) = (batch.column(0), batch.num_rows());
            let range = item_range(lists);
            // The batch may be a slice of a block. A number that the type cannot hold becomes null.
            let start = range(0).start;
            let values =
                arrow_cast::cast(&items(lists).slice(start, range(rows - 1).end - start), &self.item)?
                    .to_data();
            let bytes = &values.buffers()[0][values.offset() * width..];
            let beside = |name| batch.column_by_name(name).filter(|_| self.schema.columns[0].name != name);
            let documents = beside(DOCUMENT).map(|column| column.as_primitive::<Int64Type>());
            for (row, number) in (0..rows).zip(first..) {
                let (from, length) =
                    (range(row).start - start, if lists.is_valid(row) { range(row).len() } else { 0 });
                if values.nulls().is_some_and(|nulls| nulls.slice(from, length).null_count() > 0) {
                    let item = self.item.to_string().to_lowercase();
                    let error =
                        Error::data(format!("it has a null, or a number that Megatron's {item} cannot hold"));
                    return Err(
                        error.at(format!("sample {number}, column `{}`", self.schema.columns[0].name))
                    );
                }
                out.tokens.extend_from_slice(&bytes[from * width..][..length * width]);
                out.lengths.push(i32::try_from(length).expect("a plain list has offsets of 32 bits"));
                out.documents.push(documents.filter(|own| own.is_valid(row)).map(|own| own.value(row)));
            }
            let modes = beside(MODE).into_iter().flat_map(|column| column.as_primitive::<Int8Type>());
            out.modes.extend(modes.map(|mode| mode.unwrap_or_default().cast_unsigned()));
        }
        Ok(out)
    }

    fn add(&self, index: &mut Index, sequences: Sequences) -> Result<Bytes> {
        let (mut lengths, mut offsets, mut starts) = (Vec::new(), Vec::new(), Vec::new());
        for (length, document) in sequences.lengths.into_iter().zip(sequences.documents) {
            lengths.extend(length.to_le_bytes());
            offsets.extend(index.token_bytes.to_le_bytes());
            if std::mem::replace(&mut index.last_document, document) != document || document.is_none() {
                starts.extend(index.sequences.to_le_bytes());
                index.documents += 1;
            }
            index.sequences += 1;
            index.token_bytes += u64::from(length.cast_unsigned()) * self.item_bytes() as u64;
        }
        for (array, bytes) in [lengths, offsets, starts, sequences.modes].iter().enumerate() {
            index.append(array, bytes)?;
        }
        Ok(sequences.tokens.into())
    }

    fn end_part(&self, _: &mut Index) -> Result<Vec<Bytes>> {
        Ok(Vec::new())
    }

    fn after_part(&self, index: &mut Index, output: &mut Output) -> Result<()> {
        let mut index = std::mem::take(index);
        // The last boundary is the end of the last document.
        index.append(2, &index.sequences.to_le_bytes())?;
        let header =
            Header { item: self.item.clone(), sequences: index.sequences, boundaries: index.documents + 1 };
        output.write(header.to_bytes().into())?;
        for mut array in index.arrays {
            let folder = std::env::temp_dir();
            array.rewind().at(folder.display())?;
            loop {
                let mut bytes = Vec::new();
                if (&mut array).take(CHUNK_BYTES).read_to_end(&mut bytes).at(folder.display())? == 0 {
                    break;
                }
                output.write(bytes.into())?;
            }
        }
        output.end_file()
    }
}
