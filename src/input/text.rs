//! Plain text: one sample a line, empty lines included.

use std::sync::Arc;

use arrow_array::builder::StringBuilder;
use arrow_schema::{DataType, Field};
use bytes::Bytes;

use super::encoding::{NAME_THE_ENCODING, NOT_UTF8};
use super::source::Source;
use super::{InputOptions, Part, Piece, Reject, lines};
use crate::base::batch::Batch;
use crate::base::error::Result;

const COLUMN: &str = "text";
const BLANK_LINE: &str = "a blank line of text was kept as a sample";

pub(super) fn parts(source: &Source, options: &Arc<InputOptions>) -> Result<Vec<Part>> {
    Ok(lines::parts(source, options, decode))
}

fn decode(text: &Bytes, options: &InputOptions) -> Result<Piece> {
    let (mut piece, mut records) = (Piece::default(), Vec::new());
    let mut texts = StringBuilder::with_capacity(0, text.len());
    for range in lines::ranges(text) {
        let (record, raw) = (piece.records, || text.slice(range.clone()));
        match simdutf8::basic::from_utf8(&text[range.clone()]) {
            _ if range.len() as u64 > options.max_sample_size => {
                piece.rejects.push(Reject::too_large(record, options, raw()))
            }
            Ok(line) => {
                texts.append_value(line);
                records.push(record);
            }
            Err(_) => piece.rejects.push(Reject {
                record,
                cause: NOT_UTF8.into(),
                help: Some(NAME_THE_ENCODING),
                raw: raw(),
            }),
        }
        piece.records += 1;
    }
    let (texts, mut columns) = (texts.finish(), Vec::new());
    let blank = texts.iter().flatten().filter(|line| line.trim_ascii().is_empty()).count() as u64;
    piece.remarks.extend((blank > 0).then(|| (BLANK_LINE.into(), blank)));
    if options.wants(COLUMN) {
        columns.push((Field::new(COLUMN, DataType::Utf8, true), Arc::new(texts) as _));
    } else {
        piece.other_columns.push(COLUMN.into());
    }
    piece.batches.push((Batch::from_columns(columns, records.len())?, records));
    Ok(piece)
}
