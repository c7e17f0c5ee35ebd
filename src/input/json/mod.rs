//! From JSON objects to Arrow batches, changing no value.
//!
//! Values are parsed into untyped [`Cells`] first. A column's type is chosen afterwards, from all
//! of its cells, and again for any stretch of them that becomes a block.

mod arrays;
mod by_column;
mod cells;
mod document;
mod nesting;
mod shape;
mod strings;
mod syntax;
mod tokens;
mod walk;

use std::collections::HashMap;
use std::ops::Range;
use std::sync::Arc;

use bytes::Bytes;
use cells::Cells;
pub(super) use document::{input, needs_walking};
use jiter::Peek;
pub(super) use shape::has_bare_values;
use shardctl_format::limits::MAX_COLUMNS;
use syntax::Failure;
use tokens::Tokens;

use super::{Decoded, InputOptions};
use crate::base::batch::Batch;
use crate::base::error::{Error, Result};

const REPEATED_KEY: &str = "a key is repeated in one object, and its last value was kept";
const OWN_KEY: &str = "a record has a `key` of its own, which became `key_2`";
/// The column for the name of a record that is a member of an object.
const KEY: &str = "key";
/// The column for a record that is not an object.
const VALUE: &str = "value";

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
    /// How many records that have a name also had a member `key`.
    own_keys: u64,
}

impl<'a> Records<'a> {
    pub fn new(text: &'a Bytes, options: &'a InputOptions) -> Self {
        Self { text, options, decoded: Decoded::default(), batch: OpenBatch::default(), tape: Vec::new() }
    }

    /// Adds the object in `range` of the text as record number `record`, or as a reject.
    pub fn push(&mut self, record: u64, range: Range<usize>) -> Result<()> {
        self.add(record, None, range, false)
    }

    /// The same for an input whose records are not objects.
    pub fn push_value(&mut self, record: u64, range: Range<usize>) -> Result<()> {
        if self.text[range.clone()].trim_ascii_start().starts_with(b"{") {
            let error = Error::data("the first records are not objects, and a later one is");
            return Err(
                error.with_help("with --json-layout records, those that are not objects are bad records")
            );
        }
        self.add(record, None, range, true)
    }

    /// The same for any value, whose name is the string in `key`.
    fn push_member(&mut self, record: u64, key: Range<usize>, range: Range<usize>) -> Result<()> {
        self.add(record, Some(key), range.clone(), !self.text[range].starts_with(b"{"))
    }

    fn add(
        &mut self,
        record: u64,
        key: Option<Range<usize>>,
        range: Range<usize>,
        is_bare: bool,
    ) -> Result<()> {
        let (text, options) = (self.text, self.options);
        let raw = || match key.clone() {
            Some(key) => [b"{", &text[key], b":", &text[range.clone()], b"}"].concat().into(),
            None => text.slice(range.clone()),
        };
        if range.len() as u64 > options.max_sample_size {
            self.decoded.reject(record, options.too_large(), raw());
            return Ok(());
        } else if syntax::has_more_values(&text[range.clone()], options.max_values) {
            let error =
                Error::data(format!("the record has more than the limit of {} values", options.max_values));
            self.decoded.reject(record, error.with_help("--max-values raises the limit"), raw());
            return Ok(());
        }
        let (row, columns) = (self.batch.records.len(), self.batch.columns.len());
        let tape = std::mem::take(&mut self.tape);
        let mut tokens = Tokens::new(&text[range.clone()], range.start, tape);
        let name = |key: Range<usize>| {
            self.batch.parse_column(KEY, &mut Tokens::new(&text[key.clone()], key.start, Vec::new()), options)
        };
        let parsed = key.clone().map_or(Ok(()), name).and_then(|()| match is_bare {
            true => self.batch.parse_column(VALUE, &mut tokens, options).map(|()| 0),
            false => self.batch.parse_row(&mut tokens, key.is_some(), options),
        });
        let parsed = parsed.map_err(|failure| tokens.placed(failure));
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
                    return self.add(record, key, range, is_bare);
                }
                let is_utf8 = simdutf8::basic::from_utf8(&self.text[range.clone()]).is_ok();
                let failure = if is_utf8 { failure } else { Failure::NotUtf8 };
                self.decoded.reject(record, failure.into(), raw());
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
        let OpenBatch { columns, records, own_keys, .. } = std::mem::take(&mut self.batch);
        self.decoded.warn(OWN_KEY, own_keys);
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
    /// Parses all of `tokens` into one column of the next row.
    fn parse_column(
        &mut self,
        name: &str,
        tokens: &mut Tokens<'_>,
        options: &InputOptions,
    ) -> Result<(), Failure> {
        let position = self.position(name, options)?;
        self.parse_cell(position, tokens)?;
        Ok(tokens.jiter.finish()?)
    }

    /// Parses the next value into the next row. Says whether that had one in this column already.
    #[inline]
    fn parse_cell(&mut self, position: usize, tokens: &mut Tokens<'_>) -> Result<bool, Failure> {
        match self.columns.get_mut(position) {
            Some((_, Some(cells))) => cells.parse(tokens, self.records.len()),
            _ => Ok(tokens.jiter.next_skip().map(|()| false)?),
        }
    }

    /// Parses an object into the next row. Gives how many keys it repeats.
    fn parse_row(
        &mut self,
        tokens: &mut Tokens<'_>,
        has_name: bool,
        options: &InputOptions,
    ) -> Result<u64, Failure> {
        let peek = tokens.jiter.peek()?;
        if peek != Peek::Object {
            tokens.jiter.known_skip(peek)?;
            return Err(Failure::NotAnObject);
        }
        let (mut repeated, mut expected) = (0, 0);
        let mut next = tokens.jiter.known_object()?;
        while let Some(key) = next {
            // Rows mostly have their keys in the same order.
            let position = match self.columns.get(expected) {
                _ if has_name && key == KEY => {
                    self.own_keys += 1;
                    self.position("key_2", options)?
                }
                Some((name, _)) if name == key => expected,
                _ => self.position(key, options)?,
            };
            repeated += u64::from(self.parse_cell(position, tokens)?);
            expected = position + 1;
            next = tokens.jiter.next_key()?;
        }
        tokens.jiter.finish()?;
        Ok(repeated)
    }

    /// The place of a column, which is added if it is new. Unwanted ones beyond a limit are not, and lie past the end.
    fn position(&mut self, key: &str, options: &InputOptions) -> Result<usize, Failure> {
        if let Some(position) = self.positions.get(key) {
            return Ok(*position);
        }
        let wanted = options.wants(key);
        if wanted && self.wanted == MAX_COLUMNS {
            return Err(Failure::TooManyColumns);
        } else if !wanted && self.columns.len() >= 2 * MAX_COLUMNS {
            return Ok(self.columns.len());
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
