//! Copying the tokens of texts into sequences.

use std::ops::Range;
use std::sync::Arc;

use arrow_array::cast::AsArray;
use arrow_array::types::UInt8Type;
use arrow_array::{Array, ArrayRef, FixedSizeListArray, Int32Array, RecordBatch, UInt8Array, make_array};
use arrow_buffer::{MutableBuffer, NullBuffer};
use arrow_data::ArrayData;
use arrow_schema::{DataType, Field};
use shardctl_format::lists::{item_range, items};

use super::Packed;
use super::layout::{Segment, of_texts};
use crate::base::error::{Error, Result};

/// Some sequences whose texts are arriving.
pub(in crate::read::stream) struct Filling<'a> {
    packed: &'a Packed,
    rows: usize,
    /// Sorted by their texts.
    segments: Vec<Segment>,
    filled: usize,
    tokens: MutableBuffer,
    /// Empty if no mask is packed.
    mask: Vec<u8>,
}

/// The column of masks of some texts.
struct Masks<'a> {
    lists: &'a ArrayRef,
    /// For a row, its part of `values`.
    range: Box<dyn Fn(usize) -> Range<usize>>,
    /// A value that a byte cannot hold is null here.
    values: UInt8Array,
}

impl<'a> Masks<'a> {
    fn new(lists: &'a ArrayRef) -> Result<Self> {
        let values = arrow_cast::cast(&items(lists), &DataType::UInt8)?.as_primitive::<UInt8Type>().clone();
        Ok(Self { lists, range: item_range(lists), values })
    }
}

fn has_null(nulls: Option<&NullBuffer>, from: usize, length: usize) -> bool {
    nulls.is_some_and(|nulls| nulls.slice(from, length).null_count() > 0)
}

impl<'a> Filling<'a> {
    /// `rows` sequences that hold only padding.
    pub(super) fn new(packed: &'a Packed, rows: usize, mut segments: Vec<Segment>) -> Result<Self> {
        segments.sort_unstable_by_key(|segment| segment.text);
        let (count, pad) = (rows * packed.packing().length as usize, packed.0.pad.as_slice());
        if count > i32::MAX as usize / pad.len() {
            return Err(Error::usage("a column of one batch would hold over 2 GiB")
                .with_help("ask for fewer samples at a time"));
        }
        let mut tokens = MutableBuffer::from_len_zeroed(count * pad.len());
        if pad.iter().any(|byte| *byte != 0) {
            tokens.copy_from_slice(&pad.repeat(count));
        }
        let mask = vec![0; if packed.packing().mask { count } else { 0 }];
        Ok(Self { packed, rows, segments, filled: 0, tokens, mask })
    }

    /// The numbers of the texts that it needs, in order.
    pub(super) fn texts(&self) -> Vec<u64> {
        self.segments.chunk_by(|a, b| a.text == b.text).map(|of_one| of_one[0].text).collect()
    }

    /// Takes what it needs of `texts`, which lie in `records`.
    pub fn add(
        &mut self,
        records: &RecordBatch,
        texts: Range<u64>,
        row_of: impl Fn(u64) -> usize,
    ) -> Result<()> {
        let (packing, width) = (self.packed.packing(), self.packed.token_bytes());
        let (token_range, ids) = (item_range(records.column(0)), items(records.column(0)).to_data());
        let bytes = &ids.buffers()[0][ids.offset() * width..];
        let masks = records.columns().get(1).map(Masks::new).transpose()?;
        for segment in of_texts(&self.segments, texts) {
            let bad = |cause: &str| {
                let location = self.packed.source().store().locate("");
                Err(Error::data(format!("sample {} {cause}", segment.text)).at(location))
            };
            let (row, length) = (row_of(segment.text), segment.length as usize);
            let (whole, to) = (token_range(row), self.start_of(segment));
            let from = whole.start + segment.from as usize;
            if packing.kept(u32::try_from(whole.len()).unwrap_or(u32::MAX)) != segment.kept {
                return bad("does not have the number of tokens that is recorded for it");
            } else if has_null(ids.nulls(), from, length) {
                return bad("has a null among its tokens");
            }
            self.tokens[to * width..][..length * width]
                .copy_from_slice(&bytes[from * width..][..length * width]);
            if let Some(Masks { lists, range, values }) = &masks {
                let (own, mask) = (range(row), &mut self.mask[to..][..length]);
                let from = own.start + segment.from as usize;
                if lists.is_null(row) {
                    // A text without a mask is trained on as a whole.
                    mask.fill(1);
                } else if own.len() != whole.len() {
                    return bad(&format!("has {} tokens, and a mask of {}", whole.len(), own.len()));
                } else if has_null(values.nulls(), from, length) {
                    return bad("has a value in its mask that is not from 0 to 255");
                } else {
                    mask.copy_from_slice(&values.values()[from..][..length]);
                }
            }
            self.filled += 1;
        }
        Ok(())
    }

    /// Where `segment` starts among the tokens of all rows.
    fn start_of(&self, segment: &Segment) -> usize {
        segment.row as usize * self.packed.packing().length as usize + segment.to as usize
    }

    /// The sequences, and how many tokens of each are not padding.
    pub fn finish(self) -> Result<(RecordBatch, Vec<u32>)> {
        assert_eq!(self.filled, self.segments.len(), "each text of a sequence is read once");
        let packing = self.packed.packing();
        let (count, mut tokens) = (self.rows * packing.length as usize, vec![0; self.rows]);
        self.segments.iter().for_each(|segment| tokens[segment.row as usize] += segment.length);
        let positions = packing.positions.then(|| {
            let mut positions = vec![0; count];
            for segment in &self.segments {
                let own = &mut positions[self.start_of(segment)..][..segment.length as usize];
                own.iter_mut().zip(0..).for_each(|(position, number)| *position = number);
            }
            Arc::new(Int32Array::from(positions)) as ArrayRef
        });
        let ids =
            ArrayData::builder(self.packed.0.token_type.clone()).len(count).add_buffer(self.tokens.into());
        let mask = packing.mask.then(|| Arc::new(UInt8Array::from(self.mask)) as ArrayRef);
        let columns = [Some(make_array(ids.build()?)), mask, positions].into_iter().flatten();
        let columns = columns.map(|values| in_rows(values, packing.length)).collect::<Result<_>>()?;
        Ok((RecordBatch::try_new(self.packed.schema(), columns)?, tokens))
    }
}

/// `values` as sequences of `length`.
pub(super) fn in_rows(values: ArrayRef, length: u32) -> Result<ArrayRef> {
    let item = Arc::new(Field::new_list_field(values.data_type().clone(), true));
    Ok(Arc::new(FixedSizeListArray::try_new(item, length.cast_signed(), values, None)?))
}
