//! JSON Lines: one object a line.

use bytes::Bytes;

use super::json::Records;
use super::{Decoded, InputOptions, lines};
use crate::base::error::Result;

pub(super) fn decode(text: &Bytes, options: &InputOptions) -> Result<Decoded> {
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
