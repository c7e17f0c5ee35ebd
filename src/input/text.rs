//! Plain text: one sample a line, empty lines included.

use std::sync::Arc;

use arrow_array::builder::StringBuilder;
use arrow_schema::{DataType, Field};
use bytes::Bytes;

use super::encoding::not_utf8;
use super::{Decoded, InputOptions, lines};
use crate::base::batch::Batch;
use crate::base::error::Result;

const COLUMN: &str = "text";
const BLANK_LINE: &str = "a blank line of text was kept as a sample";

pub(super) fn decode(text: &Bytes, options: &InputOptions) -> Result<Decoded> {
    let (mut decoded, mut records) = (Decoded::default(), Vec::new());
    let mut texts = StringBuilder::with_capacity(0, text.len());
    for range in lines::ranges(text) {
        let (record, raw) = (decoded.records, || text.slice(range.clone()));
        match simdutf8::basic::from_utf8(&text[range.clone()]) {
            _ if range.len() as u64 > options.max_sample_size => {
                decoded.reject(record, options.too_large(), raw())
            }
            Ok(line) => {
                texts.append_value(line);
                records.push(record);
            }
            Err(_) => decoded.reject(record, not_utf8(), raw()),
        }
        decoded.records += 1;
    }
    let (texts, mut columns) = (texts.finish(), Vec::new());
    let blank = texts.iter().flatten().filter(|line| line.trim_ascii().is_empty()).count() as u64;
    decoded.warn(BLANK_LINE, blank);
    if options.wants(COLUMN) {
        columns.push((Field::new(COLUMN, DataType::Utf8, true), Arc::new(texts) as _));
    } else {
        decoded.other_columns.push(COLUMN.into());
    }
    decoded.batches.push((Batch::from_columns(columns, records.len())?, records));
    Ok(decoded)
}
