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
mod verbatim;

use std::collections::HashMap;
use std::ops::Range;
use std::sync::Arc;

use bytes::Bytes;
use cells::Cells;
pub(super) use document::parts;
use jiter::Peek;
use shardctl_format::limits::MAX_COLUMNS;
use syntax::Failure;
use tokens::Tokens;
use verbatim::Verbatim;

use super::{InputOptions, Piece, Reject};
use crate::base::batch::Batch;
use crate::base::error::Result;

const REPEATED_KEY: &str = "a key is repeated in one object, and its last value was kept";

/// Collects the records that lie in one buffer of JSON text.
pub(super) struct Records<'a> {
    text: &'a Bytes,
    options: &'a InputOptions,
    piece: Piece,
    table: Table,
    tape: Vec<u8>,
}

enum Values {
    Unwanted,
    Inferred(Cells),
    Declared(Verbatim),
}

/// The batch that is being filled.
#[derive(Default)]
struct Table {
    /// Each key in the order of its first appearance, with its values.
    columns: Vec<(String, Values)>,
    positions: HashMap<String, usize>,
    wanted: usize,
    /// The record of each row.
    records: Vec<u64>,
    text_bytes: usize,
}

impl<'a> Records<'a> {
    pub fn new(text: &'a Bytes, options: &'a InputOptions) -> Self {
        Self { text, options, piece: Piece::default(), table: Table::default(), tape: Vec::new() }
    }

    /// Adds the object in `range` of the text as record number `record`, or as a reject.
    pub fn push(&mut self, record: u64, range: Range<usize>) -> Result<()> {
        if range.len() as u64 > self.options.max_sample_size {
            self.piece.rejects.push(Reject::too_large(record, self.options, self.text.slice(range)));
            return Ok(());
        }
        let (row, columns) = (self.table.records.len(), self.table.columns.len());
        let tape = std::mem::take(&mut self.tape);
        let mut tokens = Tokens::new(&self.text[range.clone()], range.start, tape);
        let parsed =
            self.table.parse_row(&mut tokens, self.options).map_err(|failure| tokens.placed(failure));
        self.tape = tokens.jiter.into_tape();
        match parsed {
            Ok(repeated_keys) => {
                if repeated_keys > 0 {
                    *self.piece.remarks.entry(REPEATED_KEY.to_owned()).or_default() += repeated_keys;
                }
                self.table.records.push(record);
                self.table.text_bytes += range.len();
            }
            Err(failure) => {
                self.table.roll_back(row, columns);
                if matches!(failure, Failure::TooManyColumns) && row > 0 {
                    self.end_batch()?;
                    return self.push(record, range);
                }
                let is_utf8 = simdutf8::basic::from_utf8(&self.text[range.clone()]).is_ok();
                let (cause, help) = if is_utf8 { failure } else { Failure::NotUtf8 }.describe();
                self.piece.rejects.push(Reject { record, cause, help, raw: self.text.slice(range) });
            }
        }
        // Arrow spends bytes on every null, which must not add up where each row has other keys.
        if self.table.records.len() * self.table.wanted > self.table.text_bytes + (16 << 10) {
            self.end_batch()?;
        }
        Ok(())
    }

    /// The piece, which had `records` records in all.
    pub fn finish(mut self, records: u64) -> Result<Piece> {
        self.tape = Vec::new();
        self.end_batch()?;
        Ok(Piece { records, ..self.piece })
    }

    fn end_batch(&mut self) -> Result<()> {
        let Table { columns, records, .. } = std::mem::take(&mut self.table);
        if records.is_empty() {
            return Ok(());
        }
        let (mut arrays, mut mixed) = (Vec::new(), Vec::new());
        for (name, values) in columns {
            match values {
                Values::Unwanted => self.piece.other_columns.push(name),
                Values::Declared(texts) => arrays.push(texts.array(&name, records.len())?),
                Values::Inferred(cells) => {
                    let column = arrays::ParsedColumn::new(name, cells, self.text.clone());
                    arrays.push(column.array(0..records.len())?);
                    if !column.is_uniform() {
                        mixed.push((arrays.len() - 1, column));
                    }
                }
            }
        }
        let mut batch = Batch::from_columns(arrays, records.len())?;
        mixed.into_iter().for_each(|(position, column)| batch.set_retype(position, Arc::new(column)));
        self.piece.batches.push((batch, records));
        Ok(())
    }
}

impl Table {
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
                Values::Declared(texts) => repeated += u64::from(texts.parse(&mut tokens.jiter, row)?),
                Values::Inferred(cells) => repeated += u64::from(cells.parse(tokens, row)?),
                Values::Unwanted => tokens.jiter.next_skip()?,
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
        let values = match options.declared(key) {
            _ if !wanted => Values::Unwanted,
            Some(_) => Values::Declared(Verbatim::default()),
            None => Values::Inferred(Cells::default()),
        };
        self.columns.push((key.to_owned(), values));
        Ok(self.columns.len() - 1)
    }

    /// Forgets what a failed row added to a table of `columns` columns.
    fn roll_back(&mut self, row: usize, columns: usize) {
        for (name, values) in self.columns.drain(columns..) {
            self.positions.remove(&name);
            self.wanted -= usize::from(!matches!(values, Values::Unwanted));
        }
        for (_, values) in &mut self.columns {
            match values {
                Values::Unwanted => {}
                Values::Inferred(cells) => cells.roll_back(row),
                Values::Declared(texts) => texts.roll_back(row),
            }
        }
    }
}
