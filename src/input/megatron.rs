//! Megatron's pairs of `.idx` and `.bin`. A sample is one sequence.

use std::ops::Range;
use std::sync::Arc;

use arrow_array::{ArrayRef, Int8Array, Int64Array, ListArray, make_array};
use arrow_buffer::{ArrowNativeType, Buffer, OffsetBuffer, ScalarBuffer};
use arrow_data::ArrayData;
use arrow_schema::Field;
use bytes::Bytes;
use serde_json::json;
use shardctl_format::TOKENS;

use super::share::scaled;
use super::source::{Source, cut_short};
use super::{Contents, Decoded, Input, InputOptions, Part, file, hash_of, lazy};
use crate::base::batch::{Batch, CHUNK_BYTES};
use crate::base::error::{At, Error, Result};
use crate::base::megatron::{DOCUMENT, HEADER_BYTES, Header, MARK, MODE};
use crate::base::parallel::Job;

/// A part has about this many bytes of tokens, so that tasks get even shares.
const PART_BYTES: u64 = 16 << 20;
/// The most entries of an array of the index that are read at a time, and so the most sequences in a part.
const MOST_ENTRIES: usize = 1 << 16;
/// How an index starts that `--dataset-impl lazy` or `cached` wrote.
const OLD_MARK: &[u8] = b"TNTIDX\0\0";

/// Whether a file that starts with `head` is an index of Megatron, of any age.
pub(super) fn starts(head: &[u8]) -> bool {
    head.starts_with(MARK) || head.starts_with(OLD_MARK)
}

struct Pair {
    index: Source,
    tokens: Source,
    header: Header,
    /// Where the arrays start in the index.
    offsets_at: u64,
    boundaries_at: u64,
    modes_at: Option<u64>,
}

/// What the index says of consecutive sequences.
struct Entries {
    /// Where each starts in the `.bin` file, and where the last one ends.
    offsets: Vec<u64>,
    /// The columns other than the tokens.
    others: Vec<(&'static str, ArrayRef)>,
}

/// `index` has its `.bin` file as its companion.
pub(super) fn input(index: Source) -> Result<Input> {
    let Some(tokens) = index.companion.as_deref().cloned() else {
        let error = Error::usage("Megatron's files are read in pairs, and not compressed or through a pipe");
        return Err(error.at(&index.name).with_help("name a file NAME.idx that has NAME.bin beside it"));
    };
    let fingerprint = index.fingerprint.zip(tokens.fingerprint).map(|both| hash_of(json!(both)));
    let pair = Arc::new(Pair::open(index.clone().seekable()?, tokens.clone().seekable()?).at(&index.name)?);
    let input = file::input(tokens, "sequence", move |_, options| pair.contents(options));
    Ok(Input { fingerprint, ..input })
}

impl Pair {
    fn open(index: Source, tokens: Source) -> Result<Self> {
        let (head, size) = (index.head()?, index.size().unwrap_or_default());
        if head.starts_with(OLD_MARK) {
            return Err(Error::data(
                "the index is of an old kind, which today's Megatron cannot read either",
            )
            .with_help("preprocess the data again, with `--dataset-impl mmap` where that is a choice"));
        } else if !head.starts_with(&MARK[..MARK.len().min(head.len())]) {
            return Err(Error::data("the file is not an index of Megatron, which starts with MMIDIDX"));
        }
        let header = Header::parse(head.first_chunk().ok_or_else(|| cut_short("inside its header"))?)?;
        let Header { sequences, boundaries, .. } = header;
        let after = |start: u64, count: u64, width| start.saturating_add(count.saturating_mul(width));
        let offsets_at = after(HEADER_BYTES as u64, sequences, 4);
        let boundaries_at = after(offsets_at, sequences, 8);
        let end = after(boundaries_at, boundaries, 8);
        // It has the same mark, but neither the documents nor their number.
        if size == boundaries_at - 8 {
            return Err(Error::data("the index is cut short, or it is one of fairseq, which cannot be read"));
        } else if size < end {
            return Err(cut_short(format!("at byte {size}, and its {sequences} sequences need {end}")));
        } else if size != end && size != end + sequences {
            return Err(damaged(format!("it has {size} bytes, and its {sequences} sequences need {end}")));
        }
        let pair =
            Self { index, tokens, header, offsets_at, boundaries_at, modes_at: (size > end).then_some(end) };
        let last = pair.offsets(sequences.saturating_sub(1)..sequences)?;
        let (needed, size) = (last[last.len() - 1], pair.tokens.size().unwrap_or_default());
        if size != needed {
            let cause = format!("the file has {size} bytes, and {} describes {needed}", pair.index.name);
            let help = if size < needed {
                "if it is cut short, fetch it again"
            } else {
                "are the two from one run?"
            };
            return Err(Error::data(cause).at(&pair.tokens.name).with_help(help));
        }
        Ok(pair)
    }

    fn item_bytes(&self) -> u64 {
        self.header.item.primitive_width().expect("the items are numbers") as u64
    }

    /// The entries `range` of the array that starts at byte `start` of the index.
    fn read<T: ArrowNativeType>(&self, start: u64, range: Range<u64>) -> Result<ScalarBuffer<T>> {
        let byte = |entry| start + entry * size_of::<T>() as u64;
        Ok(aligned(&self.index.read_at(byte(range.start)..byte(range.end))?).into())
    }

    /// Where each of `sequences` starts, and where the last one ends. The lengths and the offsets must agree.
    fn offsets(&self, sequences: Range<u64>) -> Result<Vec<u64>> {
        let lengths = self.read::<i32>(HEADER_BYTES as u64, sequences.clone())?;
        let with_next = sequences.start..self.header.sequences.min(sequences.end + 1);
        let stated = self.read::<u64>(self.offsets_at, with_next)?;
        let mut offsets = vec![if sequences.start == 0 { 0 } else { stated[0] }];
        for (number, length) in (sequences.start + 1..).zip(&lengths) {
            let length = u64::try_from(*length)
                .map_err(|_| damaged(format!("sequence {number} has {length} tokens")))?;
            offsets.push(offsets[offsets.len() - 1].saturating_add(length * self.item_bytes()));
        }
        match (sequences.start + 1..)
            .zip(stated.iter().zip(&offsets))
            .find(|(_, (stated, own))| stated != own)
        {
            Some((number, _)) => {
                Err(damaged(format!("sequence {number} does not start where the one before it ends")))
            }
            None => Ok(offsets),
        }
    }

    /// Gives `visit` each of `documents`, with the number of sequences up to its end.
    fn each_document(
        &self,
        documents: Range<u64>,
        mut visit: impl FnMut(u64, u64) -> Result<()>,
    ) -> Result<()> {
        for first in documents.clone().step_by(MOST_ENTRIES) {
            let ends =
                self.read(self.boundaries_at, first + 1..documents.end.min(first + MOST_ENTRIES as u64) + 1)?;
            (first..).zip(&ends).try_for_each(|(document, end)| visit(document, *end))?;
        }
        Ok(())
    }

    /// For each part of `step` sequences, the documents that it touches. `None` if no document has several sequences.
    fn documents_of_parts(&self, step: u64) -> Result<Option<Vec<Range<u64>>>> {
        let (sequences, documents) = (self.header.sequences, self.header.boundaries.saturating_sub(1));
        let (mut parts, mut start, mut has_several) = (Vec::<Range<u64>>::new(), 0, false);
        if self
            .read::<u64>(self.boundaries_at, 0..self.header.boundaries.min(1))?
            .iter()
            .any(|first| *first != 0)
        {
            return Err(damaged("its first document does not start with its first sequence".into()));
        }
        self.each_document(0..documents, |document, end| {
            if !(start..=sequences).contains(&end) {
                return Err(damaged(format!(
                    "document {} ends before it starts, or after the last sequence",
                    document + 1
                )));
            }
            has_several |= end - std::mem::replace(&mut start, end) > 1;
            parts.last_mut().into_iter().for_each(|part| part.end = document + 1);
            parts.extend((parts.len() as u64..end.div_ceil(step)).map(|_| document..document + 1));
            Ok(())
        })?;
        // A writer that never ends a document has recorded none.
        if documents > 0 && start < sequences {
            return Err(damaged(format!("its documents hold only {start} of its {sequences} sequences")));
        }
        Ok(has_several.then_some(parts))
    }

    fn entries(&self, sequences: Range<u64>, documents: Option<Range<u64>>) -> Result<Entries> {
        let mut others = Vec::<(_, ArrayRef)>::new();
        if let Some(documents) = documents {
            let mut numbers = Vec::new();
            self.each_document(documents, |document, end| {
                let own = sequences.start + numbers.len() as u64..end.min(sequences.end);
                numbers.extend(own.map(|_| document.cast_signed()));
                Ok(())
            })?;
            others.push((DOCUMENT, Arc::new(Int64Array::from(numbers))));
        }
        if let Some(start) = self.modes_at {
            others.push((MODE, Arc::new(Int8Array::new(self.read(start, sequences.clone())?, None))));
        }
        let offsets = self.offsets(sequences.clone())?;
        if offsets[offsets.len() - 1] > self.tokens.size().unwrap_or_default() {
            return Err(damaged(format!("sequence {} ends after the last token", sequences.end)));
        }
        Ok(Entries { offsets, others })
    }

    fn contents(self: &Arc<Self>, options: &Arc<InputOptions>) -> Result<Contents> {
        let (sequences, size) = (self.header.sequences, self.tokens.size().unwrap_or_default());
        let step = scaled(sequences, PART_BYTES, size.max(PART_BYTES)).clamp(1, MOST_ENTRIES as u64);
        let documents = self.documents_of_parts(step).at(&self.index.name)?;
        let columns = [Some(TOKENS), documents.as_ref().map(|_| DOCUMENT), self.modes_at.map(|_| MODE)];
        let mut documents = documents.into_iter().flatten();
        let part = |number: u64| {
            let (pair, options, documents) = (self.clone(), options.clone(), documents.next());
            let own = number * step..sequences.min((number + 1) * step);
            let size = (own.end - own.start).max(1);
            let jobs = lazy(move || {
                let entries = Arc::new(pair.entries(own, documents).at(&pair.index.name)?);
                Ok(entries.chunks().into_iter().map(move |rows| {
                    let (pair, entries, options) = (pair.clone(), entries.clone(), options.clone());
                    let bytes = entries.offsets[rows.end] - entries.offsets[rows.start];
                    Ok(Job::new(bytes, move || pair.decode(&entries, rows, &options)))
                }))
            });
            Part { size, jobs }
        };
        // A pair without sequences has one part too, which gives the columns.
        let parts = (0..sequences.div_ceil(step).max(1)).map(part).collect();
        Ok(Contents { columns: Some(columns.into_iter().flatten().map(String::from).collect()), parts })
    }

    fn decode(&self, entries: &Entries, rows: Range<usize>, options: &InputOptions) -> Result<Decoded> {
        let offsets = &entries.offsets[rows.start..=rows.end];
        let (bytes, records) = (offsets[0]..offsets[rows.len()], rows.len() as u64);
        let mut decoded = Decoded { records, input_bytes: bytes.end - bytes.start, ..Decoded::default() };
        if records == 1 && decoded.input_bytes > options.longest_record() {
            decoded.reject(0, options.too_large(), Bytes::new());
            return Ok(decoded);
        }
        let count = |bytes: u64| usize::try_from(bytes / self.item_bytes()).unwrap_or(usize::MAX);
        let items = ArrayData::builder(self.header.item.clone()).len(count(decoded.input_bytes));
        let items = make_array(items.add_buffer(aligned(&self.tokens.read_at(bytes)?)).build()?);
        let lengths = OffsetBuffer::from_lengths(offsets.windows(2).map(|ends| count(ends[1] - ends[0])));
        let item = Arc::new(Field::new_list_field(self.header.item.clone(), true));
        let tokens: ArrayRef = Arc::new(ListArray::try_new(item, lengths, items, None)?);
        let others = entries.others.iter().map(|(name, array)| (*name, array.slice(rows.start, rows.len())));
        let columns = [(TOKENS, tokens)].into_iter().chain(others).filter(|(name, _)| options.wants(name));
        let columns = columns.map(|(name, array)| (Field::new(name, array.data_type().clone(), true), array));
        decoded.batches.push((Batch::from_columns(columns.collect(), rows.len())?, (0..records).collect()));
        Ok(decoded)
    }
}

impl Entries {
    /// There is at least one. A sequence that is longer than a chunk is alone in its own.
    fn chunks(&self) -> Vec<Range<usize>> {
        let (mut chunks, mut start, count) = (Vec::new(), 0, self.offsets.len() - 1);
        for row in 1..count {
            if self.offsets[row + 1] - self.offsets[start] > CHUNK_BYTES {
                chunks.push(std::mem::replace(&mut start, row)..row);
            }
        }
        chunks.push(start..count);
        chunks
    }
}

/// A copy that can be read as numbers of any width.
fn aligned(bytes: &[u8]) -> Buffer {
    Buffer::from_slice_ref(bytes)
}

fn damaged(cause: String) -> Error {
    Error::data(format!("the index is damaged: {cause}"))
}
