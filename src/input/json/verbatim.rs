//! The values of a column that `--schema` casts, kept as they are written so that no digit is lost.

use std::sync::Arc;

use arrow_array::builder::BinaryBuilder;
use arrow_array::{ArrayRef, StringArray};
use arrow_schema::Field;
use jiter::Jiter;
use shardctl_format::{Column, Kind};

use super::syntax::{Failure, minify};
use crate::base::error::Result;

/// The JSON text of each row. It is empty where the row has none.
#[derive(Default)]
pub(super) struct Verbatim(Vec<Vec<u8>>);

impl Verbatim {
    /// Takes the next value for `row`. Says whether the row had one already.
    pub fn parse(&mut self, jiter: &mut Jiter<'_>, row: usize) -> Result<bool, Failure> {
        let (peek, start, mut text) = (jiter.peek()?, jiter.current_index(), Vec::new());
        jiter.known_skip(peek)?;
        minify(jiter.slice_to_current(start), &mut text)?;
        let repeated = self.0.len() > row;
        self.0.resize(row, Vec::new());
        self.0.push(text);
        Ok(repeated)
    }

    pub fn roll_back(&mut self, row: usize) {
        self.0.truncate(row);
    }

    pub fn array(&self, name: &str, rows: usize) -> Result<(Field, ArrayRef)> {
        let mut builder = BinaryBuilder::new();
        for row in 0..rows {
            builder.append_option(self.0.get(row).filter(|text| !matches!(&text[..], b"" | b"null")));
        }
        let field = Column::new(name, Kind::Json, Vec::new()).to_arrow();
        Ok((field, Arc::new(StringArray::try_from_binary(builder.finish())?)))
    }
}
