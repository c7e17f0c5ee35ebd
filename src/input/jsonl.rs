//! JSON Lines: one object a line.

use std::sync::Arc;

use bytes::Bytes;

use super::json::Records;
use super::source::Source;
use super::{InputOptions, Part, Piece, lines};
use crate::base::error::Result;

pub(super) fn parts(source: &Source, options: &Arc<InputOptions>) -> Result<Vec<Part>> {
    Ok(lines::parts(source, options, decode))
}

fn decode(text: &Bytes, options: &InputOptions) -> Result<Piece> {
    let (mut records, mut line) = (Records::new(text, options), 0);
    for range in lines::ranges(text) {
        let length = text[range.clone()].trim_ascii_end().len();
        if length > 0 {
            records.push(line, range.start..range.start + length)?;
        }
        line += 1;
    }
    records.finish(line)
}
