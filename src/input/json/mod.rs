//! From JSON objects to Arrow batches, changing no value.
//!
//! Values are parsed into untyped [`Cells`] first. A column's type is chosen afterwards, from all
//! of its cells, and again for any stretch of them that becomes a block.

mod arrays;
mod cells;
mod document;
mod strings;
mod syntax;
mod tokens;

use std::collections::HashMap;
use std::ops::Range;
use std::sync::Arc;

use bytes::Bytes;
use cells::Cells;
pub(super) use document::input;
use jiter::Peek;
use shardctl_format::limits::MAX_COLUMNS;
use syntax::Failure;
use tokens::Tokens;

use super::{Decoded, InputOptions};
use crate::base::batch::Batch;
use crate::base::error::Result;

const REPEATED_KEY: &str = "a key is repeated in one object, and its last value was kept";

/// Collects the records that lie in one buffer of JSON text.
pub(super) struct Records<'a> {
    text: &'a Bytes,
    options: &'a InputOptions,
    decoded: Decoded,
    batch: OpenBatch,
    tape: Vec<u8>,
}

/// The batch that is being filled.
#[derive(Default)]
struct OpenBatch {
    /// Each key in the order of its first appearance, with its values if it is wanted.
    columns: Vec<(String, Option<Cells>)>,
    positions: HashMap<String, usize>,
    wanted: usize,
    /// The record of each row.
    records: Vec<u64>,
    text_bytes: usize,
}

impl<'a> Records<'a> {
    pub fn new(text: &'a Bytes, options: &'a InputOptions) -> Self {
        Self { text, options, decoded: Decoded::default(), batch: OpenBatch::default(), tape: Vec::new() }
    }

    /// Adds the object in `range` of the text as record number `record`, or as a reject.
    pub fn push(&mut self, record: u64, range: Range<usize>) -> Result<()> {
        if range.len() as u64 > self.options.max_sample_size {
            self.decoded.reject(record, self.options.too_large(), self.text.slice(range));
            return Ok(());
        }
        let (row, columns) = (self.batch.records.len(), self.batch.columns.len());
        let tape = std::mem::take(&mut self.tape);
        let mut tokens = Tokens::new(&self.text[range.clone()], range.start, tape);
        let parsed =
            self.batch.parse_row(&mut tokens, self.options).map_err(|failure| tokens.placed(failure));
        self.tape = tokens.jiter.into_tape();
        match parsed {
            Ok(repeated_keys) => {
                self.decoded.warn(REPEATED_KEY, repeated_keys);
                self.batch.records.push(record);
                self.batch.text_bytes += range.len();
            }
            Err(failure) => {
                self.batch.roll_back(row, columns);
                if matches!(failure, Failure::TooManyColumns) && row > 0 {
                    self.end_batch()?;
                    return self.push(record, range);
                }
                let is_utf8 = simdutf8::basic::from_utf8(&self.text[range.clone()]).is_ok();
                let failure = if is_utf8 { failure } else { Failure::NotUtf8 };
                self.decoded.reject(record, failure.into(), self.text.slice(range));
            }
        }
        // Arrow spends bytes on every null, which must not add up where each row has other keys.
        if self.batch.records.len() * self.batch.wanted > self.batch.text_bytes + (16 << 10) {
            self.end_batch()?;
        }
        Ok(())
    }

    /// Ends a chunk that had `records` records in all.
    pub fn finish(mut self, records: u64) -> Result<Decoded> {
        self.tape = Vec::new();
        self.end_batch()?;
        Ok(Decoded { records, ..self.decoded })
    }

    fn end_batch(&mut self) -> Result<()> {
        let OpenBatch { columns, records, .. } = std::mem::take(&mut self.batch);
        if records.is_empty() {
            return Ok(());
        }
        let (mut arrays, mut mixed) = (Vec::new(), Vec::new());
        for (name, cells) in columns {
            let Some(cells) = cells else {
                self.decoded.other_columns.push(name);
                continue;
            };
            let column = arrays::ParsedColumn::new(name, cells, self.text.clone());
            arrays.push(column.array(0..records.len())?);
            if !column.is_uniform() {
                mixed.push((arrays.len() - 1, column));
            }
        }
        let mut batch = Batch::from_columns(arrays, records.len())?;
        mixed.into_iter().for_each(|(position, column)| batch.set_retype(position, Arc::new(column)));
        self.decoded.batches.push((batch, records));
        Ok(())
    }
}

impl OpenBatch {
    /// Parses an object into the next row. Gives how many keys it repeats.
    fn parse_row(&mut self, tokens: &mut Tokens<'_>, options: &InputOptions) -> Result<u64, Failure> {
        let peek = tokens.jiter.peek()?;
        if peek != Peek::Object {
            tokens.jiter.known_skip(peek)?;
            return Err(Failure::NotAnObject);
        }
        let (row, mut repeated, mut expected) = (self.records.len(), 0, 0);
        let mut next = tokens.jiter.known_object()?;
        while let Some(key) = next {
            // Rows mostly have their keys in the same order.
            let position = match self.columns.get(expected) {
                Some((name, _)) if name == key => expected,
                _ => self.position(key, options)?,
            };
            match &mut self.columns[position].1 {
                Some(cells) => repeated += u64::from(cells.parse(tokens, row)?),
                None => tokens.jiter.next_skip()?,
            }
            expected = position + 1;
            next = tokens.jiter.next_key()?;
        }
        tokens.jiter.finish()?;
        Ok(repeated)
    }

    fn position(&mut self, key: &str, options: &InputOptions) -> Result<usize, Failure> {
        if let Some(position) = self.positions.get(key) {
            return Ok(*position);
        }
        let wanted = options.wants(key);
        if wanted && self.wanted == MAX_COLUMNS {
            return Err(Failure::TooManyColumns);
        }
        self.wanted += usize::from(wanted);
        self.positions.insert(key.to_owned(), self.columns.len());
        self.columns.push((key.to_owned(), wanted.then(|| Cells::new(options.declared(key).is_some()))));
        Ok(self.columns.len() - 1)
    }

    /// Forgets what a failed row added to a batch of `columns` columns.
    fn roll_back(&mut self, row: usize, columns: usize) {
        for (name, cells) in self.columns.drain(columns..) {
            self.positions.remove(&name);
            self.wanted -= usize::from(cells.is_some());
        }
        self.columns
            .iter_mut()
            .filter_map(|(_, cells)| cells.as_mut())
            .for_each(|cells| cells.roll_back(row));
    }
}
