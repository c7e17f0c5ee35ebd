//! Plain text: one sample a line, empty lines included.

use std::sync::Arc;

use bytes::Bytes;

use super::encoding::{NAME_THE_ENCODING, NOT_UTF8};
use super::rows::{Rows, Value};
use super::source::Source;
use super::{InputOptions, Part, Piece, lines};
use crate::error::Result;

pub(super) fn parts(source: &Source, options: &Arc<InputOptions>) -> Result<Vec<Part>> {
    Ok(lines::parts(source, options, decode))
}

fn decode(text: &Bytes, options: &InputOptions) -> Result<Piece> {
    let mut rows = Rows::new(options);
    for line in lines::ranges(text).map(|range| &text[range]) {
        match simdutf8::basic::from_utf8(line) {
            _ if line.len() as u64 > options.max_sample_size => rows.reject_too_large(text.slice_ref(line)),
            Ok(line) => rows.push(vec![("text", Value::Text(line))])?,
            Err(_) => rows.reject(NOT_UTF8.into(), Some(NAME_THE_ENCODING), text.slice_ref(line)),
        }
    }
    rows.finish()
}
