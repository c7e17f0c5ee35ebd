//! JSON Lines: one object a line.

use std::ops::Range;

use bytes::Bytes;

use super::json::Records;
use super::{Decoded, InputOptions, lines};
use crate::base::error::Result;

pub(super) fn decode(text: &Bytes, options: &InputOptions) -> Result<Decoded> {
    decode_with(Records::push, text, options)
}

/// For a file whose records are not objects.
pub(super) fn decode_values(text: &Bytes, options: &InputOptions) -> Result<Decoded> {
    decode_with(Records::push_value, text, options)
}

fn decode_with<'a>(
    push: impl Fn(&mut Records<'a>, u64, Range<usize>) -> Result<()>,
    text: &'a Bytes,
    options: &'a InputOptions,
) -> Result<Decoded> {
    let (mut records, mut line) = (Records::new(text, options), 0);
    for range in lines::ranges(text) {
        let length = text[range.clone()].trim_ascii_end().len();
        if length > 0 {
            push(&mut records, line, range.start..range.start + length)?;
        }
        line += 1;
    }
    records.finish(line)
}
