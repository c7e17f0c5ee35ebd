//! Cuts samples into the chunks that jobs encode. The cuts depend on the dataset alone.

use std::collections::VecDeque;

use arrow_array::cast::AsArray;
use arrow_array::{RecordBatch, UInt64Array};
use arrow_select::take::take_record_batch;
use shardctl_format::{Handle, Samples, Schema};

use crate::base::batch::{CHUNK_BYTES, size_of_rows};
use crate::base::error::Result;
use crate::base::large::STREAMED_BYTES;
use crate::read::Scan;

/// A batch costs memory however little it holds.
const MOST_BATCHES: usize = 4096;

/// Consecutive samples.
pub(super) struct Chunk {
    /// The number that the first has in the dataset.
    pub first: u64,
    pub batches: Vec<RecordBatch>,
    /// About how many bytes they take in the target, before compression.
    pub size: u64,
}

impl Chunk {
    pub fn rows(&self) -> u64 {
        self.batches.iter().map(|batch| batch.num_rows() as u64).sum()
    }

    /// Each batch, with the number of its first sample.
    pub fn numbered(&self) -> impl Iterator<Item = (u64, &RecordBatch)> {
        self.batches.iter().scan(self.first, |next, batch| {
            *next += batch.num_rows() as u64;
            Some((*next - batch.num_rows() as u64, batch))
        })
    }

    fn has_room(&self, size: u64, chunk_size: ChunkSize) -> bool {
        self.batches.is_empty()
            || (self.size + size <= chunk_size.most_bytes && self.batches.len() < MOST_BATCHES)
    }

    /// Room for the encoded samples.
    pub fn buffer(&self) -> Vec<u8> {
        Vec::with_capacity(usize::try_from(self.size.min(STREAMED_BYTES)).unwrap_or_default())
    }
}

/// The chunks that a target wants.
#[derive(Clone, Copy)]
pub(super) struct ChunkSize {
    pub most_bytes: u64,
    /// What the target adds to each sample, which can be far more than the sample itself.
    pub bytes_a_sample: u64,
    /// Whether a block may be cut.
    pub cuts_blocks: bool,
}

impl ChunkSize {
    pub fn adding(bytes_a_sample: usize) -> Self {
        Self { most_bytes: CHUNK_BYTES, bytes_a_sample: bytes_a_sample.max(1) as u64, cuts_blocks: true }
    }

    pub fn within(self, part_size: u64) -> Self {
        Self { most_bytes: self.most_bytes.min(part_size), ..self }
    }

    fn split(&self, batch: RecordBatch, slices: &mut VecDeque<(u64, RecordBatch)>) {
        let rows = batch.num_rows();
        let binary = batch.columns().iter().filter_map(|array| array.as_binary_opt::<i32>());
        let streamed =
            binary.flatten().filter_map(|cell| Handle::of(cell?)).map(|handle| handle.length).sum::<u64>();
        let size = size_of_rows(&batch) + streamed + self.bytes_a_sample * rows as u64;
        if size <= self.most_bytes || rows <= 1 || !self.cuts_blocks {
            slices.push_back((size, batch));
        } else {
            self.split(batch.slice(0, rows / 2), slices);
            self.split(batch.slice(rows / 2, rows - rows / 2), slices);
        }
    }
}

/// The samples of `scan` under `schema`, which has some or all of the columns of `whole`.
pub(super) fn batches(
    scan: &Scan,
    schema: &Schema,
    whole: &Schema,
) -> Box<dyn Iterator<Item = Result<RecordBatch>>> {
    if schema.columns.len() == whole.columns.len() {
        return Box::new(scan.map(schema.clone(), Ok));
    }
    // A column points into its block. Unless it is copied, a small chunk keeps all the others alive.
    let (schema, arrow) = (schema.clone(), schema.to_arrow());
    Box::new(scan.map(schema.plain(), move |batch| {
        let copy = take_record_batch(&batch, &UInt64Array::from_iter_values(0..batch.num_rows() as u64))?;
        Ok(Samples::from_batch(&copy)?.0.to_batch(&schema, &arrow)?)
    }))
}

/// `batches`, whose first sample has the number `first`, in chunks of `chunk_size`.
pub(super) fn chunks(
    mut batches: impl Iterator<Item = Result<RecordBatch>>,
    mut first: u64,
    chunk_size: ChunkSize,
) -> impl Iterator<Item = Result<Chunk>> {
    let mut slices = VecDeque::new();
    std::iter::from_fn(move || {
        let mut chunk = Chunk { first, batches: Vec::new(), size: 0 };
        loop {
            match slices.pop_front() {
                Some((size, slice)) if !chunk.has_room(size, chunk_size) => {
                    slices.push_front((size, slice));
                    break;
                }
                Some((size, slice)) => {
                    chunk.size += size;
                    chunk.batches.push(slice);
                }
                None => match batches.next() {
                    Some(Ok(batch)) => chunk_size.split(batch, &mut slices),
                    Some(Err(error)) => return Some(Err(error)),
                    None => break,
                },
            }
        }
        first += chunk.rows();
        (!chunk.batches.is_empty()).then_some(Ok(chunk))
    })
}
